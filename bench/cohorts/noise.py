"""A null cohort for detecting leakage: no predictor is associated with any outcome."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskbench.cohorts.synthetic import (
    build_diagnoses_table,
    draw_visits,
    make_numbered_labels,
    validate_size_and_seed,
)
from riskbench.cohorts.tables.cohort import from_tables
from riskbench.core.validation import validate_integer, validate_number
from riskbench.data.cohort import Cohort, CohortSource
from riskbench.data.measurements import Measurements

LOOKBACK_YEARS = 5.0
MAX_FOLLOW_UP_YEARS = 12.0
DEATH_RATE = LOSS_RATE = 0.01
VISIT_RATE = 0.2
MEASUREMENT_NAMES = ("exposure", "marker")


def noise(
    n: int = 10_000,
    seed: int = 0,
    diseases: int = 20,
    hazard: float = 0.04,
    join: Sequence[str] = (),
    covariates: Sequence[str] = (),
) -> Cohort:
    """Simulate a cohort in which every person has the same constant hazard of each disease.

    Death and censoring are independent of age, sex and diagnoses. So are the repeated measurements:
    a binary `exposure` and a continuous `marker`.

    Args:
        n: Number of people.
        seed: Random seed.
        diseases: Number of diseases, each of which is an endpoint.
        hazard: Hazard of each disease, per year.
        join: Files of additional people columns.
        covariates: Additional columns that models may see.
    """
    validate_size_and_seed(n, seed)
    validate_integer("cohort.diseases", diseases, minimum=1)
    validate_number("cohort.hazard", hazard, minimum=1e-6)
    rng = np.random.default_rng(seed)
    recruitment_age = rng.uniform(40, 70, n)
    start_age = recruitment_age - LOOKBACK_YEARS
    death_time = rng.exponential(1 / DEATH_RATE, n)
    censoring_time = np.minimum(rng.exponential(1 / LOSS_RATE, n), MAX_FOLLOW_UP_YEARS)
    end_age = recruitment_age + np.minimum(death_time, censoring_time)
    people = pd.DataFrame(
        {
            "id": make_numbered_labels("p", n),
            "sex": rng.choice(["female", "male"], n),
            "recruitment_age": recruitment_age,
            "start_age": start_age,
            "end_age": end_age,
            "died": death_time < censoring_time,
        }
    )
    codes = make_numbered_labels("disease_", diseases)
    ages = start_age[:, None] + rng.exponential(1 / hazard, (n, diseases))
    person, code_index = np.nonzero(ages <= end_age[:, None])
    settings = {"n": n, "seed": seed, "diseases": diseases, "hazard": hazard}
    cohort = from_tables(
        people,
        build_diagnoses_table(people, codes, person, code_index, ages[person, code_index]),
        source=CohortSource("noise", simulated=True, settings=settings),
        join=join,
        covariates=covariates,
    )
    return replace(cohort, measurements=_draw_measurements(rng, people))


def _draw_measurements(rng: np.random.Generator, people: pd.DataFrame) -> Measurements:
    """Draw both measurements at each visit, correlated within a person."""
    person, age = draw_visits(rng, people, VISIT_RATE)
    values = rng.standard_normal((2, len(people)))[:, person] + rng.normal(0, 0.5, (2, len(person)))
    values[0] = values[0] > 1
    kind = np.repeat([0, 1], len(person))
    return Measurements.from_entries(
        len(people), MEASUREMENT_NAMES, np.tile(person, 2), kind, np.tile(age, 2), values.ravel()
    )
