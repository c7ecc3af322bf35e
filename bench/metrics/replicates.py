"""Confidence intervals for a mean over seeds, and for differences from the best of many means."""

from dataclasses import dataclass
from math import comb, inf, sqrt
from typing import Self

import numpy as np
from scipy.special import stdtrit

from riskbench.core.arrays import Floats
from riskbench.metrics.estimate import ROUNDING_TOLERANCE, Z_95, Estimate, Scale


@dataclass(frozen=True, eq=False)
class Replicates:
    """One statistic under each of several seeds, whose people may be the same or different.

    Attributes:
        values: Shape (seeds,).
        influence: The influence of each independent group of people, shape (seeds, groups).
    """

    values: Floats
    influence: Floats

    def subtract(self, other: Self) -> Self:
        """Return the paired differences from `other`, which has the same seeds and groups."""
        return type(self)(self.values - other.values, self.influence - other.influence)

    def estimate_mean(self, scale: Scale = "identity", family_size: int = 2) -> Estimate:
        """Estimate the mean over seeds, with a 95% confidence interval on `scale`.

        The variance has two components. The sampling variance is that of the mean influence, so
        seeds reduce it only if they have different people. The other is any variance between seeds
        beyond what their influence values explain, as from random initialisation; Student's t with
        Satterthwaite's degrees of freedom allows for its being estimated from few seeds.

        For a difference, the intervals of all pairs among `family_size` means hold simultaneously,
        by Bonferroni's correction.
        """
        seed_count, mean_influence = len(self.values), self.influence.mean(axis=0)
        variance, degrees_of_freedom = float(mean_influence @ mean_influence), inf
        if seed_count > 1:
            residuals = self.influence - mean_influence
            explained = float(np.vdot(residuals, residuals)) / (seed_count - 1)
            excess = (float(self.values.var(ddof=1)) - explained) / seed_count
            if excess > ROUNDING_TOLERANCE**2:
                variance += excess
                degrees_of_freedom = (seed_count - 1) * (variance / excess) ** 2
        probability = 1 - 0.025 / comb(family_size, 2)
        critical_value = float(stdtrit(min(degrees_of_freedom, 1e9), probability))
        value, se = float(self.values.mean()), sqrt(variance)
        limits = Estimate.from_influence(value, np.array([se * critical_value / Z_95]), scale)
        return Estimate(value, se, limits.lower, limits.upper)
