"""Redacts the histograms of predicted risk and the smooth calibration curves."""

import numpy as np
import pandas as pd

from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.small_counts import CURVE_COLUMNS, round_risks


def redact_risk_distribution(
    bins: pd.DataFrame, rule: DisclosureRule, groups: pd.DataFrame
) -> pd.DataFrame:
    """Return the `bins` with more than a small count, each as a ratio of rounded counts.

    Empty bins are dropped too, so a gap does not show whether anyone has that risk. `groups` has
    the `n` of each histogram that may be exported. Others are dropped.
    """
    if not rule.hide_up_to or bins.empty:
        return bins
    bins = _join_sample_sizes(bins[bins["n"] > rule.hide_up_to], groups)
    people = bins.pop("people")
    weighted_counts = np.maximum(bins["proportion"] * people, rule.hide_up_to + 1)
    proportions = rule.round_counts(weighted_counts) / rule.round_counts(people)
    return bins.assign(
        proportion=rule.round_significant(proportions), n=rule.round_counts(bins["n"])
    )


def redact_smooth_calibration(
    points: pd.DataFrame, bins: pd.DataFrame, rule: DisclosureRule, groups: pd.DataFrame
) -> pd.DataFrame:
    """Return the rounded `points` that have more than a small count of people on either side.

    `bins` are the exact histograms of the same samples. `groups` is as for those.
    """
    if not rule.hide_up_to or points.empty:
        return points
    counts = bins.groupby(CURVE_COLUMNS, sort=False)["n"]
    at_or_below = counts.cumsum()
    at_or_above = counts.transform("sum") - at_or_below + bins["n"]
    limits = bins.assign(
        first=bins["upper"].where(at_or_below > rule.hide_up_to),
        last=bins["lower"].where(at_or_above > rule.hide_up_to),
    )
    ranges = limits.groupby(CURVE_COLUMNS).agg({"first": "min", "last": "max"})
    points = _join_sample_sizes(points, groups).join(ranges, on=CURVE_COLUMNS)
    is_interior = points["predicted"].between(points.pop("first"), points.pop("last"))
    points, columns = points[is_interior].copy(), ["observed", "lower", "upper"]
    points[columns] = round_risks(points[columns], points.pop("people"), rule)
    return points.assign(predicted=rule.round_significant(points["predicted"]))


def _join_sample_sizes(rows: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    sizes = groups[[*CURVE_COLUMNS, "n"]].rename(columns={"n": "people"})
    return rows.merge(sizes, on=CURVE_COLUMNS)
