"""A Gompertz hazard: exp(log_rate + Σ effect · trait + slope · (age − 60)) a year."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from riskbench.cohorts.simulated.effects import Effects
from riskbench.core.arrays import Floats

REFERENCE_AGE = 60.0


@dataclass(frozen=True)
class GompertzHazard:
    """A Gompertz proportional hazard.

    Attributes:
        log_rate: The log hazard per year at `REFERENCE_AGE`, with all traits 0.
        slope: The increase in log hazard per year of age.
        effects: Log hazard ratios by trait.
        sex: `female` or `male` if the hazard is zero for the other sex, else `both`.
    """

    log_rate: float
    slope: float
    effects: Effects
    sex: str = "both"

    def compute_rate(self, traits: Mapping[str, Floats], age: Floats) -> Floats:
        """Return each person's hazard per year at `age`, given `traits`; shape (person_count,)."""
        log_hazard = self.log_rate + self.slope * (age - REFERENCE_AGE)
        for name, effect in self.effects.items():
            log_hazard += effect * traits[name]
        hazard: Floats = np.exp(log_hazard)
        if self.sex == "both":
            return hazard
        return np.where(traits["male"] == (self.sex == "male"), hazard, 0.0)

    def integrate_over(self, years: Floats) -> Floats:
        """Return the cumulative hazard over `years`, for an initial hazard of 1."""
        return np.asarray(np.expm1(self.slope * years) / self.slope)

    def invert_integral(self, cumulative_hazard: Floats) -> Floats:
        """Return the years at which `integrate_over` reaches `cumulative_hazard`."""
        return np.asarray(np.log1p(self.slope * cumulative_hazard) / self.slope)
