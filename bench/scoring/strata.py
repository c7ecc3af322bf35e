"""Subgroups for stratified evaluation.

An entry of `strata` is a column, whose distinct values are the levels, or a numeric column with
its bins: cut points as in `bmi:25:30`, or quantiles as in `bmi:quartiles`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools, Floats
from riskbench.core.columns import format_label, normalize_column_name
from riskbench.core.errors import UserError
from riskbench.data.cohort import Cohort
from riskbench.metrics.labels import label_intervals

MAX_LEVELS = 50
MISSING_LABEL = "(missing)"
BIN_SEPARATOR = ":"
QUANTILE_GROUP_COUNTS = {"median": 2, "tertiles": 3, "quartiles": 4, "quintiles": 5, "deciles": 10}


def build_strata(cohort: Cohort, entries: Sequence[str]) -> dict[str, Bools]:
    """Return a membership mask (people,) for each level of `entries`, keyed by `column=level`.

    Bins and numeric levels are in increasing order, and other levels in alphabetical order. People
    with a missing value form a last stratum.

    Raises:
        UserError: If a column or its bins are unusable, or it has more than `MAX_LEVELS` levels.
    """
    strata, columns = dict[str, Bools](), set[str]()
    for entry in dict.fromkeys(entries):
        column, bins = _parse_entry(cohort, entry)
        if column in columns:
            raise UserError(f"strata lists {column!r} twice, with different bins. Keep one.")
        columns.add(column)
        values = cohort.get_design_column(column, "strata")
        levels = _bin_values(values, bins, entry) if bins else _list_levels(cohort, column)
        strata |= {f"{column}={label}": members for label, members in levels.items()}
        if values.isna().any():
            strata[f"{column}={MISSING_LABEL}"] = values.isna().to_numpy()
    return strata


def list_unbinned_columns(cohort: Cohort, entries: Sequence[str]) -> list[str]:
    """Return the columns of `entries` whose distinct values are the strata's levels."""
    return [entry for entry in entries if not _parse_entry(cohort, entry)[1]]


def _parse_entry(cohort: Cohort, entry: str) -> tuple[str, list[str]]:
    """Split `entry` into its column, whose name may contain the separator, and its bins."""
    names, parts = (
        set(map(normalize_column_name, cohort.people.columns)),
        entry.split(BIN_SEPARATOR),
    )
    for count in range(len(parts), 1, -1):
        if normalize_column_name(column := BIN_SEPARATOR.join(parts[:count])) in names:
            return column, parts[count:]
    return parts[0].strip() if parts[1:] else entry, parts[1:]


def _list_levels(cohort: Cohort, column: str) -> dict[str, Bools]:
    labels = cohort.get_labels(column, "strata")
    is_numeric = pd.api.types.is_numeric_dtype(cohort.get_design_column(column, "strata"))
    levels = sorted(labels.dropna().unique(), key=float if is_numeric else str)
    if len(levels) > MAX_LEVELS:
        remedy = (
            f"Bin it by quantiles, as in strata=[{column}:quartiles], or give its cut points, as "
            f"in strata=[{column}:50:60]."
            if is_numeric
            else "Add a column that groups them."
        )
        raise UserError(
            f"strata: {column!r} has {len(levels):,} different values, and the limit is "
            f"{MAX_LEVELS}. {remedy}"
        )
    return {level: (labels == level).to_numpy(bool) for level in levels}


def _bin_values(column: "pd.Series[Any]", bins: Sequence[str], entry: str) -> dict[str, Bools]:
    """Return the members of each left-closed bin of `column`. Errors cite `entry`."""
    if not pd.api.types.is_numeric_dtype(column):
        raise UserError(f"strata: {entry} has bins, but the column {column.name!r} is not numeric.")
    values, is_known = column.to_numpy(float, na_value=np.nan), column.notna().to_numpy()
    if len(bins) == 1 and (group_count := QUANTILE_GROUP_COUNTS.get(bins[0].strip().lower())):
        cut_points = _compute_cut_points(values[np.isfinite(values)], group_count)
    else:
        cut_points = _parse_cut_points(bins, entry)
    # A value stored in single precision must equal the cut point that has the same decimals.
    limits = cut_points.astype(np.float32) if column.dtype == np.float32 else cut_points
    indices = np.searchsorted(limits, values, side="right")
    if len(np.unique(indices[is_known])) < 2:
        raise UserError(
            f"strata: {entry} puts everyone with a value in one bin. Check the units of "
            f"{column.name!r}, or use the column without bins."
        )
    labels = label_intervals([format_label(point) for point in cut_points.tolist()])
    return {label: is_known & (indices == index) for index, label in enumerate(labels)}


def _parse_cut_points(texts: Sequence[str], entry: str) -> Floats:
    with suppress(ValueError):
        cut_points = np.unique(np.array(texts, float))
        if np.isfinite(cut_points).all() and len(cut_points) < MAX_LEVELS:
            return cut_points
    raise UserError(
        f"strata: the bins of {entry} must be fewer than {MAX_LEVELS} cut points, as in "
        f"bmi:25:30, or one of {', '.join(QUANTILE_GROUP_COUNTS)}."
    )


def _compute_cut_points(values: Floats, group_count: int) -> Floats:
    """Return the distinct quantiles of `values` that leave no bin empty below them.

    An exact quantile is a person's value, so each is rounded to the decimal place of the second
    significant figure of the interquartile range.
    """
    if not len(values) or np.ptp(values) == 0:
        return np.empty(0)
    spread = np.ptp(np.quantile(values, [0.25, 0.75])) or values.std()
    decimals = 1 - int(np.floor(np.log10(spread)))
    quantiles = np.quantile(values, np.arange(1, group_count) / group_count, method="higher")
    cut_points = np.unique([round(quantile, decimals) + 0.0 for quantile in quantiles.tolist()])
    counts_below = np.searchsorted(np.sort(values), cut_points)
    is_useful = (np.diff(counts_below, prepend=0) > 0) & (counts_below < len(values))
    useful_points: Floats = cut_points[is_useful]
    return useful_points
