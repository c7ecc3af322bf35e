"""The test of heterogeneity of an estimate across independent groups, such as strata."""

from collections.abc import Sequence
from math import inf, isfinite, nan
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, fdtrc, logit

from riskbench.metrics.estimate import ROUNDING_TOLERANCE, Estimate


class HeterogeneityTest(NamedTuple):
    """A chi-squared `statistic` on `df` degrees of freedom. `note` explains a NaN."""

    statistic: float = nan
    df: float = nan
    p_value: float = nan
    note: str = ""


class GroupSummary(NamedTuple):
    """One group's `value` and `variance` on the test's scale, and the variance's own `df`."""

    value: float
    variance: float
    df: float

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> Self | None:
        """Return `estimate` on its `scale`, or None if it has no positive standard error."""
        value, se = estimate.value, estimate.se
        if not (isfinite(value) and ROUNDING_TOLERANCE < se < inf):
            return None
        if estimate.scale == "log":
            value, se = float(np.log(value)), se / value
        elif estimate.scale == "logit":
            value, se = float(logit(value)), se / (value * (1 - value))
        if estimate.influence is None:
            return cls(value, se**2, inf)
        # Satterthwaite's approximation. The squared influences are the terms of the variance.
        terms = np.square(estimate.influence / estimate.se)
        relative_variance = float(terms @ terms) - 1 / len(terms)
        return cls(value, se**2, 2 / max(relative_variance, ROUNDING_TOLERANCE))


def heterogeneity(estimates: Sequence[Estimate]) -> HeterogeneityTest:
    """Test whether a metric, or a paired difference, is the same in groups of different people.

    This is Cochran's Q on the scale of the estimates' confidence intervals, with Welch's correction
    for estimated variances, without which it rejects too often in small groups.

    Args:
        estimates: One per group. Those without a positive standard error are omitted, with a note.

    Returns:
        The test. `statistic` is the chi-squared quantile of Welch's p-value, which tends to Q.
    """
    return compare_groups([GroupSummary.from_estimate(estimate) for estimate in estimates])


def compare_groups(summaries: Sequence[GroupSummary | None]) -> HeterogeneityTest:
    """Return the test of `heterogeneity` from the `summaries` of groups. None is omitted."""
    included = [summary for summary in summaries if summary is not None]
    if (group_count := len(included)) < 2:
        return HeterogeneityTest(note="too few groups have enough cases and a standard error")
    values, variances, variance_df = np.array(included).T
    weights = (1 / variances) / (1 / variances).sum()
    q = float((np.square(values - weights @ values) / variances).sum())
    noise = float((np.square(1 - weights) / variance_df).sum()) / (group_count**2 - 1)
    df = group_count - 1
    f_statistic = q / df / (1 + 2 * (group_count - 2) * noise)
    p_value = float(fdtrc(df, 1 / max(3 * noise, 1e-8), f_statistic))
    note = "groups with few cases or no standard error are omitted" * (group_count < len(summaries))
    return HeterogeneityTest(float(chdtri(df, p_value)) if p_value else q, df, p_value, note)
