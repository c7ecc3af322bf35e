"""Entry points of the simulator, which convert simulated trajectories to cohort tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.phecodes import load_paper_endpoints
from riskbench.cohorts.simulated.diseases import load_disease_parameters
from riskbench.cohorts.simulated.measurements import draw_measurements
from riskbench.cohorts.simulated.trajectories import Lives, draw_trajectories
from riskbench.cohorts.synthetic import (
    build_diagnoses_table,
    make_numbered_labels,
    validate_size_and_seed,
)
from riskbench.cohorts.tables.cohort import from_tables
from riskbench.core.validation import validate_choice, validate_integer
from riskbench.data.cohort import OUTCOME_COLUMNS, Cohort, CohortSource

Population = Literal["volunteers", "source"]


def simulate(
    n: int = 10_000,
    seed: int = 0,
    diseases: int = 348,
    population: Population = "volunteers",
    join: Sequence[str] = (),
    covariates: Sequence[str] = (),
) -> Cohort:
    """Sample a cohort from one fixed population that resembles UK Biobank.

    Args:
        n: Number of people.
        seed: Random seed of the people. The population's parameters do not depend on it.
        diseases: Keep this many of the most frequent codes (5 to 348), and the endpoints that have
            one of them.
        population: `volunteers` has participation bias; `source` samples everyone invited.
        join: Files of additional people columns.
        covariates: Additional columns that models may see.

    Raises:
        UserError: A setting is out of range.
    """
    trajectories = lives_behind(n, seed, diseases, population)
    diagnoses = trajectories.diagnoses
    endpoints = load_paper_endpoints()
    settings = {"n": n, "seed": seed, "diseases": diseases, "population": population}
    cohort = from_tables(
        trajectories.people,
        build_diagnoses_table(
            trajectories.people, diagnoses.names, diagnoses.person, diagnoses.kind, diagnoses.age
        ),
        endpoints[endpoints["code"].isin(diagnoses.names)],
        source=CohortSource("simulated", simulated=True, settings=settings),
        join=join,
        covariates=covariates,
    )
    # A separate random stream, so that the people and diagnoses do not depend on these draws.
    rng = np.random.default_rng([seed, get_args(Population).index(population), 1])
    measurements = draw_measurements(rng, trajectories.people, trajectories.traits)
    return replace(cohort, measurements=measurements)


def lives_behind(n: int, seed: int, diseases: int, population: Population) -> Lives:
    """Return the people of `simulate` with the same arguments, including their latent state."""
    validate_size_and_seed(n, seed)
    parameters = load_disease_parameters()
    # The commonest code that belongs to an endpoint is the fifth.
    validate_integer("cohort.diseases", diseases, minimum=5, maximum=len(parameters.codes))
    populations = get_args(Population)
    validate_choice("cohort.population", population, populations)
    rng = np.random.default_rng([seed, populations.index(population)])
    trajectories = draw_trajectories(rng, n, population == "volunteers", parameters)
    trajectories.people.insert(0, "id", make_numbered_labels(f"{population[0]}{seed}-", n))
    selected_codes = [
        parameters.codes[disease] for disease in sorted(parameters.by_frequency[:diseases])
    ]
    return replace(trajectories, diagnoses=trajectories.diagnoses.select(selected_codes))


def reference_sample(n: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """Return the baseline columns of `n` people of the source population, drawn with `seed`."""
    people = lives_behind(n, seed, len(load_disease_parameters().codes), "source").people
    return people.drop(columns=["start_age", "weight", *OUTCOME_COLUMNS])
