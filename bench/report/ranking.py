"""Rankings of models, significance tests of their differences, and tests of calibration."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from riskbench.metrics.estimate import FEW_CASES

SIGNIFICANCE_LEVEL = 0.05
# In a large cohort any deviation is significant, so miscalibration must also exceed these limits.
CALIBRATION_LIMITS = {"oe_ratio": (0.9, 1 / 0.9), "cal_slope": (0.8, 1 / 0.8)}
PAIR_KEYS = ["task", "model", "reference"]


def compute_holm_p_values(
    z: "pd.Series[float]", families: Sequence["pd.Series[str]"]
) -> "pd.Series[float]":
    """Return two-sided p-values for the statistics `z`, with Holm's adjustment within each family.

    `families` are the grouping keys, aligned with `z`. NaN is not counted as a test, and stays NaN.
    """
    return adjust_p_values(pd.Series(2 * ndtr(-z.abs().to_numpy(float)), z.index), families)


def adjust_p_values(
    p_values: "pd.Series[float]", families: Sequence["pd.Series[str]"]
) -> "pd.Series[float]":
    """Return `p_values` with Holm's adjustment. See `compute_holm_p_values`."""
    p = p_values.dropna().sort_values(kind="stable")
    keys = [family.loc[p.index] for family in families]
    remaining = p.groupby(keys).cumcount(ascending=False) + 1
    return (p * remaining).groupby(keys).cummax().clip(upper=1).reindex(p_values.index)


def format_p_value(p: float, equals: str = "") -> str:
    """Return `p` as text, "" if NaN. `equals` precedes a value that is not an upper bound."""
    if p < SIGNIFICANCE_LEVEL <= round(p, 3):
        return f"< {SIGNIFICANCE_LEVEL:.3f}"
    return "" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def has_enough_cases(table: pd.DataFrame) -> "pd.Series[bool]":
    """Return whether each row of `table` has at least `FEW_CASES` events.

    With fewer, a standard error can be near 0 by chance, and tests are unreliable.
    """
    return table["events"].fillna(0).astype(int) >= FEW_CASES


def add_difference_tests(paired: pd.DataFrame) -> pd.DataFrame:
    """Return the `paired` differences with `p_holm` and `clear` (statistically significant).

    Holm's adjustment is across the rows of each task and pair of models.
    """
    z = (paired["value"] / paired["se"]).mask((paired["value"] == 0) & (paired["se"] == 0), 0)
    p = compute_holm_p_values(
        z.where(has_enough_cases(paired)), [paired[name] for name in PAIR_KEYS]
    )
    return paired.assign(p_holm=p, clear=p < SIGNIFICANCE_LEVEL)


def find_leaders(selected: pd.DataFrame, differences: pd.DataFrame) -> pd.DataFrame:
    """Return, for each task, comparison set and endpoint, the model with the highest value.

    `selected` has the rows of the comparison sets, and `differences` have tests. A row is the
    leader's paired difference from the runner-up, its `reference`, with the largest `p_holm`
    against any member of the set. It is `clear` only if the leader is significantly higher than
    each. `n` is the size of the set's sample, and `n_paired` that of the difference.
    """
    cell = ["task", "comparison_set", "endpoint"]
    ordered = selected.sort_values("value", ascending=False, kind="stable")
    is_first = ~ordered.duplicated(cell)
    others = ordered.loc[~is_first, [*cell, "model"]].rename(columns={"model": "reference"})
    pairs = others.merge(ordered.loc[is_first, [*cell, "model", "n"]], on=cell)
    pairs = pairs.merge(
        differences.rename(columns={"n": "n_paired"}), "left", [*PAIR_KEYS, "endpoint"]
    )
    pairs = pairs.assign(
        clear=(pairs["p_holm"] < SIGNIFICANCE_LEVEL) & (pairs["value"] > 0),
        p_holm=pairs["p_holm"].fillna(1),
    )
    by_cell = pairs.groupby(cell, sort=False)
    pairs = pairs.assign(
        clear=by_cell["clear"].transform("all"), p_holm=by_cell["p_holm"].transform("max")
    )
    return pairs.drop_duplicates(cell)


def rank_models(members: pd.DataFrame) -> "pd.Series[float]":
    """Return the mean `value` of each model of one comparison set, from highest to lowest."""
    means = members.groupby("model", sort=False)["value"].mean()
    return means.sort_values(ascending=False, kind="stable")


def add_calibration_tests(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the testable O/E and calibration slope rows of `metrics`, with `p_holm` and `off`.

    `off` marks miscalibration: the value is outside `CALIBRATION_LIMITS` and differs significantly
    from 1. O/E is tested on the log scale.
    """
    rows = metrics[
        metrics["metric"].isin(CALIBRATION_LIMITS) & (metrics["se"] > 0) & has_enough_cases(metrics)
    ]
    value, is_ratio = rows["value"], rows["metric"] == "oe_ratio"
    deviation = (value * np.log(value.where(is_ratio & (value > 0)))).where(is_ratio, value - 1)
    p = compute_holm_p_values(
        deviation / rows["se"], [rows[name] for name in ("task", "model", "metric")]
    )
    low, high = (
        rows["metric"].map({k: v[end] for k, v in CALIBRATION_LIMITS.items()}) for end in (0, 1)
    )
    return rows.assign(p_holm=p, off=(p < SIGNIFICANCE_LEVEL) & ~value.between(low, high))
