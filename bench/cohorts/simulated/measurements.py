"""Simulation of repeated measurements of the risk factors, before and after recruitment.

A value depends only on the person's traits at recruitment and on independent noise, and visits are
independent of health. So the measurements add no information to what the oracle conditions on.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from riskbench.cohorts.simulated.people import Traits, convert_clinical_traits
from riskbench.cohorts.synthetic import draw_visits
from riskbench.core.arrays import Floats, Ints
from riskbench.data.measurements import Measurements
from riskbench.data.units import PLAUSIBLE_RANGES

VISIT_RATE = 0.15  # per year
#: The measurements that are taken together, and their probability at a visit.
PANELS = {
    ("sbp_mmhg", "bp_treated"): 0.7,
    ("total_chol_mgdl", "hdl_mgdl", "statin"): 0.35,
    ("bmi",): 0.4,
    ("smoker",): 0.4,
    ("egfr",): 0.35,
    ("hba1c_pct",): 0.2,
    ("uacr_mg_g",): 0.05,
}


class Drift(NamedTuple):
    """The change in a continuous trait, in its standard deviations.

    Attributes:
        mean_slope: The mean change per year.
        slope_deviation: The standard deviation of the people's slopes.
        noise_deviation: The standard deviation of one value around the person's trend.
    """

    mean_slope: float
    slope_deviation: float
    noise_deviation: float


class Transitions(NamedTuple):
    """The yearly rates at which a binary trait first differs from its value at recruitment.

    Each pair is for the people with 0 and with 1 at recruitment.
    """

    before: tuple[float, float]
    after: tuple[float, float]


DRIFTS = {
    "bmi": Drift(0.0, 0.025, 0.15),
    "sbp": Drift(0.039, 0.03, 0.5),
    "chol": Drift(0.0, 0.03, 0.4),
    "hdl": Drift(0.0, 0.02, 0.3),
    "hba1c": Drift(0.024, 0.03, 0.35),
    "egfr": Drift(-0.053, 0.03, 0.35),
    "uacr": Drift(0.01, 0.03, 0.6),
}
TRANSITIONS = {
    "smoker": Transitions(before=(0.005, 0.01), after=(0.001, 0.04)),
    "bp_treated": Transitions(before=(0.001, 0.08), after=(0.015, 0.005)),
    "statin": Transitions(before=(0.001, 0.1), after=(0.018, 0.01)),
}


def draw_measurements(
    rng: np.random.Generator, people: pd.DataFrame, traits: Traits
) -> Measurements:
    """Draw the `PANELS` at random visits of `people`, who have the true `traits` at recruitment."""
    person, age = draw_visits(rng, people, VISIT_RATE)
    years = age - people["recruitment_age"].to_numpy(float)[person]
    current = {"diabetes": traits["diabetes"][person]}
    for name, drift in DRIFTS.items():
        slope = rng.normal(drift.mean_slope, drift.slope_deviation, len(people))
        noise = rng.normal(0, drift.noise_deviation, len(person))
        current[name] = traits[name][person] + slope[person] * years + noise
    for name, transitions in TRANSITIONS.items():
        current[name] = _draw_states(rng, transitions, traits[name], person, years)
    columns = convert_clinical_traits(current) | {"smoker": current["smoker"]}

    visits_by_name: dict[str, Ints] = {}
    for panel, probability in PANELS.items():
        is_taken = rng.random(len(age)) < probability
        for name in panel:
            # A missing baseline value means that none was known at recruitment.
            has_baseline = people[name].notna().to_numpy()[person]
            visits_by_name[name] = np.flatnonzero(is_taken & (has_baseline | (years > 0)))
    names = sorted(visits_by_name)
    visits = np.concatenate([visits_by_name[name] for name in names])
    kind = np.repeat(np.arange(len(names)), [len(visits_by_name[name]) for name in names])
    values = [
        columns[name][visits_by_name[name]].clip(*PLAUSIBLE_RANGES.get(name, (0, 1)))
        for name in names
    ]
    return Measurements.from_entries(
        len(people), names, person[visits], kind, age[visits], np.concatenate(values)
    )


def _draw_states(
    rng: np.random.Generator, rates: Transitions, baseline: Floats, person: Ints, years: Floats
) -> Floats:
    """Return a binary trait of each `person` at `years` after recruitment, given its `baseline`."""
    years_before, years_after = (
        rng.exponential(size=len(baseline)) / np.where(baseline, *pair[::-1]) for pair in rates
    )
    is_changed = (years < -years_before[person]) | (years > years_after[person])
    return np.where(is_changed, 1 - baseline[person], baseline[person])
