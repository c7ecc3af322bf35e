"""Dependence between diagnoses: same-day codes, and cascades over weeks to months."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats

# An episode records each other code of its family, such as 411.x, with this probability times
# that code's share of the family's cases.
FAMILY_PROBABILITY = 0.5
# Diabetes and hypertension recur so often that the default would inflate their rarer codes.
RECURRING_FAMILIES, RECURRING_PROBABILITY = (250, 401), 0.1
# The probability that an episode of the first code records the second too, across families.
SAME_DAY_PROBABILITIES = {
    ("411.2", "427.42"): 0.03,
    ("411.4", "272.11"): 0.25,
    ("411.4", "401.1"): 0.25,
    ("428.2", "416"): 0.1,
    ("433.21", "342"): 0.15,
    ("250.7", "250.23"): 0.1,
    ("585.3", "401.22"): 0.05,
    ("480.11", "507"): 0.12,
    ("994.2", "585.1"): 0.2,
    ("591", "041.4"): 0.08,
    ("530.14", "550.2"): 0.35,
    ("562.1", "455"): 0.12,
    ("296.22", "300.1"): 0.12,
    ("174.11", "198.1"): 0.15,
    ("153.2", "198.1"): 0.15,
}


class Cascade(NamedTuple):
    """With `probability`, an episode causes an episode of `code` after an exponential delay."""

    code: str
    probability: float
    mean_months: float

    @property
    def rate(self) -> float:
        """The rate of the exponential delay, per year."""
        return 12 / self.mean_months


# By triggering code. An episode that results from a cascade triggers no further cascade.
CASCADES = {
    "411.3": Cascade("411.4", 0.2, 3),
    "411.1": Cascade("411.2", 0.15, 1),
    "411.2": Cascade("428.2", 0.06, 3),
    "272.11": Cascade("411.4", 0.04, 5),
    "401.1": Cascade("411.3", 0.015, 5),
    "414": Cascade("411.8", 0.5, 5),
    "426.32": Cascade("411.8", 0.4, 5),
    "443.9": Cascade("411.2", 0.25, 6),
    "530.1": Cascade("411.3", 0.12, 4),
    "427.5": Cascade("427.2", 0.5, 4),
    "394.2": Cascade("427.2", 0.35, 5),
    "427.11": Cascade("427.2", 0.4, 5),
    "427.2": Cascade("433.21", 0.025, 4),
    "416": Cascade("428.1", 0.2, 4),
    "433.1": Cascade("433.31", 0.4, 3),
    "278.1": Cascade("250.2", 0.12, 6),
    "585.1": Cascade("585.3", 0.2, 4),
    "519.8": Cascade("480.11", 0.15, 1.5),
    "318": Cascade("496", 0.08, 6),
    "507": Cascade("165.1", 0.08, 3),
    "611.3": Cascade("174.11", 0.6, 3),
    "610.4": Cascade("174.11", 0.5, 6),
    "600": Cascade("185", 0.1, 5),
    "596": Cascade("189.21", 0.07, 4),
    "280.1": Cascade("153.2", 0.07, 4),
    "578.8": Cascade("153.3", 0.03, 3),
    "558": Cascade("555.2", 0.035, 4),
    "578.9": Cascade("285", 0.1, 1),
    "153.2": Cascade("198.4", 0.2, 6),
    "165.1": Cascade("198.6", 0.2, 4),
    "242": Cascade("244.1", 0.2, 6),
    "300.1": Cascade("296.22", 0.1, 4),
    "743.9": Cascade("743.11", 0.2, 6),
    "574.1": Cascade("577.1", 0.04, 2),
    "594.8": Cascade("594.3", 0.25, 0.5),
    "627.1": Cascade("182", 0.04, 1.5),
}


def compute_same_day_probabilities(diseases: pd.DataFrame) -> Floats:
    """Return a matrix whose entry (d, c) is the probability that an episode of d records c.

    `diseases` has the columns `phecode` and `ukb_cases`, and gives the order of both axes.
    """
    codes = pd.Index(diseases["phecode"])
    family = diseases["phecode"].astype(float).astype(int).to_numpy()
    related_cases = (family[:, None] == family) * diseases["ukb_cases"].to_numpy(float)
    family_probability = np.where(
        np.isin(family, RECURRING_FAMILIES), RECURRING_PROBABILITY, FAMILY_PROBABILITY
    )
    probabilities: Floats = (
        family_probability * related_cases / related_cases.sum(axis=1, keepdims=True)
    )
    for (code, linked_code), probability in SAME_DAY_PROBABILITIES.items():
        probabilities[codes.get_loc(code), codes.get_loc(linked_code)] = probability
    np.fill_diagonal(probabilities, 1.0)
    return probabilities
