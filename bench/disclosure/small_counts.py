"""Redacts tables of metrics and curves, so that no small count can be derived from them.

Rounding the counts is insufficient, because a risk times a rounded denominator still gives the
exact case count. Risks are therefore exported only for the samples whose exact counts are safe,
which `DisclosableGroups` selects. Other samples keep only the metrics that do not reveal case
counts, such as the AUC.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools
from riskbench.disclosure.precision import SIGNIFICANT_DIGITS
from riskbench.disclosure.rules import DisclosureRule
from riskbench.scoring.metric_registry import RANKING_METRICS
from riskbench.scoring.scorer import OVERALL_STRATUM

ESTIMATE_COLUMNS = ["value", "se", "lower", "upper"]
GROUP_COLUMNS = ["endpoint", "task", "n", "events"]
CURVE_COLUMNS = ["model", "task", "endpoint"]
COUNT_FREE_METRICS = (*RANKING_METRICS, "cal_slope", "oe_ratio")
# For a sample of at most this many rounding steps, a risk's third digit would reveal its size.
MAX_STEPS_FOR_TWO_DIGITS = 200


class DisclosableGroups:
    """The samples, scored in `tasks`, whose absolute risks may be exported.

    No two samples of an endpoint differ by a small count of people, cases or non-cases under
    `rule`. Larger samples take precedence. `tables` have the columns of `metrics.csv`.
    """

    def __init__(self, tables: Sequence[pd.DataFrame], tasks: Sequence[str], rule: DisclosureRule):
        parts = [
            table.loc[
                (table["stratum"] == OVERALL_STRATUM) & table["task"].isin(tasks), GROUP_COLUMNS
            ]
            for table in tables
        ]
        groups = pd.concat([part for part in parts if len(part)] or parts[:1]).drop_duplicates()
        groups = groups[~has_small_count(groups, rule) & (groups["n"] > 0)]
        ranked = groups.sort_values(["n", "events"], ascending=False, kind="stable")
        groups_by_endpoint: dict[str, dict[tuple[str, int], int]] = {}
        for endpoint, task, n, events in ranked.itertuples(index=False):
            accepted = groups_by_endpoint.setdefault(endpoint, {})
            if not rule.is_small(
                np.abs(self._compute_differences(task, n, events, accepted))
            ).any():
                accepted[task, n] = events
        self._keys = [
            (endpoint, *key, count)
            for endpoint, endpoint_groups in groups_by_endpoint.items()
            for key, count in endpoint_groups.items()
        ]

    def match_rows(self, table: pd.DataFrame) -> Bools:
        """Return whether each row of `table` is an unstratified row of a disclosable sample."""
        is_match = (
            pd.MultiIndex.from_frame(table[GROUP_COLUMNS]).isin(self._keys) if self._keys else False
        )
        return is_match & (table["stratum"] == OVERALL_STRATUM).to_numpy()

    @staticmethod
    def _compute_differences(
        task: str, n: int, events: int, accepted: dict[tuple[str, int], int]
    ) -> list[int]:
        differences = []
        for (_, size), cases in accepted.items():
            differences += [size - n, cases - events, (size - cases) - (n - events)]
        # Differences of differences, such as the cases in years 2 to 10 among unscored people.
        for (other_task, size), cases in accepted.items():
            if (task, size) in accepted and (other_task, n) in accepted:
                differences.append(cases - accepted[other_task, n] - accepted[task, size] + events)
        return differences


def has_small_count(table: pd.DataFrame, rule: DisclosureRule) -> Bools:
    """Return whether each nonempty row has at most `rule.hide_up_to` cases or non-cases.

    Zero is included, so that suppression does not reveal that a row has any case.
    """
    n, events = table["n"].to_numpy(float), table["events"].to_numpy(float)
    smaller_count = np.minimum(events, n - events)
    return (n > 0) & (smaller_count <= rule.hide_up_to) & (rule.hide_up_to > 0)


def redact_metrics(
    table: pd.DataFrame,
    rule: DisclosureRule,
    disclosable_groups: DisclosableGroups | None = None,
    extra_mask: Bools | bool = False,
) -> pd.DataFrame:
    """Return `table`, with the columns of `metrics.csv`, rounded and suppressed under `rule`.

    No row is dropped. Metrics that reveal case counts remain only for `disclosable_groups`.
    `extra_mask` marks further rows to suppress.
    """
    if not rule.hide_up_to or table.empty:
        return table
    metric = table["metric"] if "metric" in table else pd.Series("observed_risk", table.index)
    is_disclosable = (
        disclosable_groups.match_rows(table) if disclosable_groups else np.zeros(len(table), bool)
    )
    is_safe = metric.isin(COUNT_FREE_METRICS).to_numpy() | (
        is_disclosable & (metric != "coverage").to_numpy()
    )
    is_suppressed = (
        has_small_count(table, rule)
        | _select_suppressed_strata(table, rule)
        | ((~is_safe | extra_mask) & (table["n"] > 0))
    )
    redacted = table.copy()
    needs_wider_interval = (metric == "oe_ratio").to_numpy() & ~is_disclosable & ~is_suppressed
    if "reference" not in table:
        redacted.loc[needs_wider_interval, ESTIMATE_COLUMNS] = _expand_intervals(
            table[needs_wider_interval], rule
        )
    digits = count_significant_digits(metric, table["n"], rule)
    for digit_count in np.unique(digits):
        rows = (digits == digit_count) & ~is_suppressed
        redacted.loc[rows, ESTIMATE_COLUMNS] = rule.round_significant(
            redacted.loc[rows, ESTIMATE_COLUMNS], digit_count
        )
    if "p_value" in table:
        redacted["p_value"] = rule.round_significant(table["p_value"].mask(is_suppressed))
    return suppress_rows(redacted, np.asarray(is_suppressed), ESTIMATE_COLUMNS, rule)


def redact_head_to_head(
    table: pd.DataFrame, rule: DisclosureRule, disclosable_groups: DisclosableGroups
) -> pd.DataFrame:
    """Return the rows of `head_to_head.csv` that may be exported: its ranking metric and its O/E.

    A model's O/E on a common sample, set against that on its own sample, gives the cases between
    the two. So it is kept only for `disclosable_groups`.
    """
    is_safe_ratio = (table["metric"] == "oe_ratio") & (
        disclosable_groups.match_rows(table) | (not rule.hide_up_to)
    )
    is_exported = (table["metric"].isin(RANKING_METRICS) | is_safe_ratio) & (table["n"] > 0)
    return redact_metrics(table[is_exported].copy(), rule, disclosable_groups)


def count_significant_digits(
    metric: "pd.Series[str]", people: "pd.Series[Any]", rule: DisclosureRule
) -> np.ndarray:
    """Return the significant figures that each row keeps, by its `metric` and number of `people`.

    `people` may be exact or rounded, with the same result.
    """
    digits = np.where(
        metric.isin(COUNT_FREE_METRICS), SIGNIFICANT_DIGITS, _count_risk_digits(people, rule)
    )
    return np.where(metric.isin(RANKING_METRICS), SIGNIFICANT_DIGITS + 1, digits)


def redact_calibration(
    bins: pd.DataFrame, rule: DisclosureRule, groups: pd.DataFrame
) -> pd.DataFrame:
    """Return the calibration `bins` with risks rounded and small bins suppressed under `rule`.

    `groups` has the `n` and `events` of each curve that may be exported. Others are dropped.
    """
    if not rule.hide_up_to:
        return bins
    bins = bins.merge(
        groups[[*CURVE_COLUMNS, "n"]].rename(columns={"n": "people"}), on=CURVE_COLUMNS
    )
    cases, non_cases = bins["events"].to_numpy(), (bins["n"] - bins["events"]).to_numpy()
    is_suppressed = has_small_count(bins, rule)
    risk_columns = ["mean_risk", "observed_risk", "lower", "upper"]
    for rows in bins.groupby(CURVE_COLUMNS, sort=False).indices.values():
        is_suppressed[rows] |= rule.select_suppressed_parts(cases[rows], non_cases[rows])
    bins[risk_columns] = round_risks(bins[risk_columns], bins.pop("people"), rule)
    return suppress_rows(bins, is_suppressed, risk_columns, rule)


def redact_decision_curves(
    points: pd.DataFrame, rule: DisclosureRule, groups: pd.DataFrame
) -> pd.DataFrame:
    """Return the decision curves' `points` that differ by no small count, without counts or CIs.

    `groups` is as in `redact_calibration`.
    """
    if not rule.hide_up_to:
        return points
    cumulative = points.assign(
        true_positives=points["events"], false_positives=points["n"] - points["events"]
    )
    selected = _filter_curve_points(
        cumulative.drop(columns=["n", "events"]).merge(groups, on=CURVE_COLUMNS), rule
    )
    # A curve with no interior point is uninformative, and is dropped.
    is_interior = (selected["true_positives"] > 0) & (
        selected["true_positives"] < selected["events"]
    )
    selected = selected[
        is_interior.groupby([selected[key] for key in CURVE_COLUMNS]).transform("any").astype(bool)
    ].copy()
    benefit_columns = ["net_benefit", "treat_all"]
    selected[benefit_columns] = round_risks(selected[benefit_columns], selected["n"], rule)
    return selected[[*CURVE_COLUMNS, "threshold", *benefit_columns]]


def redact_roc_curves(
    points: pd.DataFrame, rule: DisclosureRule, groups: pd.DataFrame
) -> pd.DataFrame:
    """Return the ROC curves' `points` that differ by no small count, without counts or CIs.

    `groups` is as in `redact_calibration`.
    """
    if not rule.hide_up_to:
        return points
    points = points.rename(columns={"events": "true_positives"}).merge(groups, on=CURVE_COLUMNS)
    false_positives = points["false_positive_rate"] * (points["n"] - points["events"])
    points = points.assign(false_positives=false_positives.round())
    # The end of a horizontal segment reveals one person's rank.
    interior_points = points[
        (points["true_positives"] > 0) & (points["true_positives"] < points["events"])
    ]
    selected = _filter_curve_points(interior_points, rule).drop_duplicates(
        [*CURVE_COLUMNS, "true_positives"]
    )
    rate_columns = ["false_positive_rate", "sensitivity"]
    return selected[[*CURVE_COLUMNS, *rate_columns]].round(
        {"false_positive_rate": 4, "sensitivity": 2}
    )


def _filter_curve_points(points: pd.DataFrame, rule: DisclosureRule) -> pd.DataFrame:
    counts = points[["true_positives", "false_positives"]].to_numpy(float)
    totals = np.column_stack([points["events"], points["n"] - points["events"]])
    is_selected = np.zeros(len(points), bool)
    for rows in points.groupby(CURVE_COLUMNS, sort=False).indices.values():
        is_selected[np.asarray(rows)[rule.select_curve_points(counts[rows], totals[rows])]] = True
    return points[is_selected].copy()


def _select_suppressed_strata(table: pd.DataFrame, rule: DisclosureRule) -> Bools:
    """Return the rows of strata to suppress, so that the total does not reveal a small stratum."""
    is_suppressed = np.zeros(len(table), bool)
    strata = np.flatnonzero(table["stratum"] != OVERALL_STRATUM)
    stratified = table.iloc[strata]
    keys = [
        stratified[name]
        for name in (*CURVE_COLUMNS, "reference", "metric", "weighted")
        if name in stratified
    ]
    cases = stratified["events"].to_numpy()
    non_cases = (stratified["n"] - stratified["events"]).to_numpy()
    masks_by_counts: dict[bytes, Bools] = {}
    column = stratified["stratum"].map(
        {name: name.partition("=")[0] for name in stratified["stratum"].unique()}
    )
    for rows in stratified.groupby([*keys, column], sort=False).indices.values():
        parts = np.array([cases[rows], non_cases[rows]])
        if parts.tobytes() not in masks_by_counts:
            masks_by_counts[parts.tobytes()] = rule.select_suppressed_parts(*parts)
        is_suppressed[strata[rows]] = masks_by_counts[parts.tobytes()]
    return is_suppressed & (table["n"] > 0).to_numpy()


def _expand_intervals(ratios: pd.DataFrame, rule: DisclosureRule) -> pd.DataFrame:
    """Widen each O/E interval to that of the lowest case count with the same rounded value.

    The exact width would reveal the case count.
    """
    cases, value = ratios["events"].to_numpy(float), ratios["value"]
    min_cases = np.maximum(rule.round_counts(cases) - rule.rounding_step // 2, rule.hide_up_to + 1)
    scale_factor = np.sqrt(np.maximum(cases / min_cases, 1))
    bounds = {
        bound: value * (ratios[bound] / value) ** scale_factor for bound in ("lower", "upper")
    }
    return ratios[ESTIMATE_COLUMNS].assign(se=ratios["se"] * scale_factor, **bounds)


def _count_risk_digits(people: "pd.Series[int]", rule: DisclosureRule) -> np.ndarray:
    sizes = rule.round_counts(people.to_numpy(float, na_value=np.nan))
    is_small = (sizes <= MAX_STEPS_FOR_TWO_DIGITS * rule.rounding_step) & (rule.hide_up_to > 0)
    return np.where(is_small, SIGNIFICANT_DIGITS - 1, SIGNIFICANT_DIGITS)


def round_risks(risks: pd.DataFrame, people: "pd.Series[int]", rule: DisclosureRule) -> np.ndarray:
    """Return `risks` (rows, columns) with the significant figures that `people` (rows,) allow."""
    has_two_digits = _count_risk_digits(people, rule)[:, None] == 2
    return np.where(
        has_two_digits, rule.round_significant(risks, 2), rule.round_significant(risks, 3)
    )


def suppress_rows(
    table: pd.DataFrame, is_suppressed: Bools, value_columns: list[str], rule: DisclosureRule
) -> pd.DataFrame:
    """Return `table` with `n` and `events` rounded, and the rows `is_suppressed` blanked."""
    is_suppressed = np.asarray(is_suppressed)
    counts = {
        name: pd.Series(
            np.where(is_suppressed, np.nan, rule.round_counts(table[name])), dtype="Int64"
        ).array
        for name in ("n", "events")
    }
    masked_values = {name: table[name].mask(is_suppressed) for name in value_columns}
    return table.assign(
        **counts, **masked_values, note=table["note"].mask(is_suppressed, rule.suppression_note)
    )
