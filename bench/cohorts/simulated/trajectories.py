"""Simulation of disease episodes, their records, death and censoring.

Given a person's traits, each disease's episodes are a Poisson process, and all are independent of
each other and of death. Episodes recur, though only a code's first record is kept. `truth.py`
depends on these assumptions.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskbench.cohorts.simulated.diseases import DEATH_HAZARD, DiseaseParameters
from riskbench.cohorts.simulated.people import Traits, draw_people
from riskbench.core.arrays import Floats, Ints
from riskbench.data.events import Events
from riskbench.data.record_start import CALENDAR_COLUMN

MIN_RECORD_AGE, MAX_RECORD_AGE = 30.0, 82.0
LOOKBACK_YEARS_RANGE = (8.0, 12.0)
FOLLOW_UP_YEARS_RANGE = (12.5, 15.5)
LOSS_RATE = 0.001
RECORDS_END_YEAR = 2023


class CascadeTriggers(NamedTuple):
    """The episodes of a disease that has a cascade. `sequel_age` is infinite if none followed."""

    person: Ints
    age: Floats
    sequel_age: Floats


@dataclass(frozen=True, eq=False)
class Lives:
    """The observed `people` and `diagnoses`, and the latent state that generated them.

    `triggers` holds the episodes of each disease that has a cascade, by disease index.
    """

    people: pd.DataFrame
    diagnoses: Events
    diseases: DiseaseParameters
    traits: Traits
    triggers: Mapping[int, CascadeTriggers]


def draw_trajectories(
    rng: np.random.Generator, n: int, volunteers: bool, diseases: DiseaseParameters
) -> Lives:
    """Draw `n` people as in `draw_people`, with their follow-up and diagnoses of `diseases`."""
    people, traits = draw_people(rng, n, volunteers)
    add_follow_up(rng, people, traits)
    start_age, end_age = people["start_age"].to_numpy(), people["end_age"].to_numpy()
    male = traits["male"].astype(int)
    triggers: dict[int, CascadeTriggers] = {}
    records: list[tuple[Ints, Ints, Floats]] = []
    for disease, hazard in enumerate(diseases.hazards):
        first_age = start_age - diseases.unrecorded_years[disease]
        integrated_baseline = hazard.integrate_over(end_age - first_age)
        person = np.repeat(
            np.arange(n), rng.poisson(hazard.compute_rate(traits, first_age) * integrated_baseline)
        )
        age = first_age[person] + hazard.invert_integral(
            integrated_baseline[person] * rng.random(len(person))
        )
        records += _draw_records(rng, diseases.record_probabilities[:, disease], male, person, age)
        if cascade := diseases.cascades.get(disease):
            has_sequel = rng.random(len(age)) < cascade.probability
            sequel_age = np.where(
                has_sequel, age + rng.exponential(1 / cascade.rate, len(age)), np.inf
            )
            triggers[disease] = CascadeTriggers(person, age, sequel_age)
            is_observed = sequel_age <= end_age[person]
            probabilities = diseases.record_probabilities[:, diseases.get_sequel_index(disease)]
            records += _draw_records(
                rng, probabilities, male, person[is_observed], sequel_age[is_observed]
            )
    person, code_index, age = (np.concatenate(parts) for parts in zip(*records, strict=True))
    age = np.clip(age, start_age[person], end_age[person])
    diagnoses = _select_first_records(Events(n, diseases.codes, person, code_index, age))
    # People with a prior diagnosis of type 2 diabetes report diabetes at recruitment.
    people.loc[diagnoses.ages_at("250.2") <= people["recruitment_age"], "diabetes"] = 1.0
    return Lives(people, diagnoses, diseases, traits, triggers)


def add_follow_up(rng: np.random.Generator, people: pd.DataFrame, traits: Traits) -> None:
    """Add `start_age`, `end_age` and `died`. Everyone is alive at recruitment."""
    n, age = len(people), people["recruitment_age"].to_numpy()
    death_time = DEATH_HAZARD.invert_integral(
        rng.exponential(size=n) / DEATH_HAZARD.compute_rate(traits, age)
    )
    potential_years = rng.uniform(*FOLLOW_UP_YEARS_RANGE, n)
    people[CALENDAR_COLUMN] = RECORDS_END_YEAR - potential_years
    censoring_time = np.minimum(potential_years, rng.exponential(1 / LOSS_RATE, n))
    censoring_age = np.minimum(age + censoring_time, MAX_RECORD_AGE)
    people["start_age"] = np.maximum(age - rng.uniform(*LOOKBACK_YEARS_RANGE, n), MIN_RECORD_AGE)
    people["end_age"] = np.minimum(age + death_time, censoring_age)
    people["died"] = age + death_time < censoring_age


def _draw_records(
    rng: np.random.Generator, probabilities: Floats, male: Ints, person: Ints, age: Floats
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Yield the person indices, code indices and ages of the records that episodes produce.

    `probabilities` has shape (2, code_count), female first.
    """
    for code in np.flatnonzero(probabilities.any(axis=0)):
        recorded = rng.random(len(person)) < probabilities[male[person], code]
        yield person[recorded], np.full(recorded.sum(), code), age[recorded]


def _select_first_records(records: Events) -> Events:
    pair_keys = records.person * len(records.names) + records.kind
    order = np.lexsort((records.age, pair_keys))
    is_first = np.zeros(len(records), dtype=bool)
    is_first[order[np.diff(pair_keys[order], prepend=-1) > 0]] = True
    return records.filter_entries(is_first)
