"""Parsing of the people table's optional columns, and selection of those that models see."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from riskbench.cohorts.tables.follow_up import DATE_COLUMNS
from riskbench.core.arrays import Floats
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.core.notes import Note, Private
from riskbench.core.patterns import match_patterns
from riskbench.data.coded_inputs import GAIL_NULLIPAROUS
from riskbench.data.cohort import OUTCOME_COLUMNS, RECRUITMENT_COLUMNS
from riskbench.data.missing_codes import find_missing_codes, match_codes
from riskbench.data.record_start import CALENDAR_COLUMN
from riskbench.data.units import PLAUSIBLE_RANGES, UNIT_PAIRS, find_implausible, has_other_unit
from riskbench.io import values
from riskbench.io.table import Table, format_count

ColumnValues = NDArray[np.generic]

FAMILY_HISTORY_PREFIX = "family_history_"
TEXT_COLUMNS = ("ancestry", "race")
BINARY_COLUMNS = (
    "bp_treated",
    "statin",
    "smoker",
    "diabetes",
    "family_history",
    f"{FAMILY_HISTORY_PREFIX}*",
)
UNIT_PAIRS_BY_COLUMN = {
    column: measurement for measurement in UNIT_PAIRS.values() for column in measurement.columns
}
NUMERIC_COLUMNS = ("prs_*", "pc_*", *PLAUSIBLE_RANGES)
ALWAYS_VISIBLE = (*TEXT_COLUMNS, *BINARY_COLUMNS, *NUMERIC_COLUMNS)
NEVER_VISIBLE = (
    "id",
    "split",
    "weight",
    "death_age",
    "age_at_death",
    *OUTCOME_COLUMNS,
    *DATE_COLUMNS,
    CALENDAR_COLUMN,
)

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}


def select_visible_columns(table: Table, covariates: Sequence[str]) -> list[str]:
    """Return the sorted optional columns that models see: the known ones and `covariates`.

    Raises:
        UserError: A pattern in `covariates` matches no column, or one of `NEVER_VISIBLE`.
    """
    patterns = [normalize_column_name(str(name)) for name in covariates]
    for pattern in patterns:
        if forbidden := _filter_keys([pattern], NEVER_VISIBLE):
            raise UserError(
                f"cohort.covariates may not include {forbidden[0]!r}: models do not see ids, "
                "dates, the split, sampling weights or how follow-up ended. Remove it from the "
                "list."
            )
        if not _filter_keys([pattern], [*table.columns, *RECRUITMENT_COLUMNS]):
            raise table.make_missing_column_error(f"{pattern!r}, which cohort.covariates lists")
    return _filter_keys([*ALWAYS_VISIBLE, *patterns], list_optional_columns(table))


def list_optional_columns(table: Table) -> list[str]:
    """Return the optional columns of `table`, sorted so that file order has no effect."""
    return sorted(set(table.columns) - {*RECRUITMENT_COLUMNS, *OUTCOME_COLUMNS, *DATE_COLUMNS})


def read_column(
    table: Table,
    key: str,
    visible: bool,
    missing_codes: Mapping[str, Sequence[float]],
    notes: list[str],
) -> ColumnValues:
    """Parse the column `key`: numbers and binary values as floats, anything else as text.

    Args:
        table: The people table or a joined table.
        key: The column's normalised name.
        visible: Whether models see the column.
        missing_codes: By column, the numbers that become NaN, as implausible measurements do.
        notes: Counts of the values set to NaN are appended to this list.

    Raises:
        UserError: A value is invalid, a measurement is in another unit, or a `visible` column has
            evident missing-value codes and no entry in `missing_codes`.
    """
    if codes := tuple(missing_codes.get(key, ())):
        table = _mask_missing_codes(table, key, codes, notes)
    cells = _parse_column(table, key, visible)
    if cells.dtype != float:
        return cells
    numbers = np.asarray(cells, float)
    if key in PLAUSIBLE_RANGES:
        _mask_implausible_values(table, key, numbers, notes)
    if visible and key not in missing_codes and (evident_codes := list_evident_codes(key, numbers)):
        table.reject_rows(
            key,
            match_codes(numbers, tuple(evident_codes)),
            "what looks like a missing-value code",
            format_missing_code_remedy(key, evident_codes),
        )
    return numbers


def list_evident_codes(key: str, numbers: Floats) -> list[float]:
    """Return the conventional missing-value codes that are outliers in the column `key`."""
    if _filter_keys(BINARY_COLUMNS, [key]):
        return []
    return find_missing_codes(
        numbers[numbers != GAIL_NULLIPAROUS] if key == "age_first_birth" else numbers
    )


def format_codes(codes: Sequence[float]) -> str:
    """Return `codes` as they are written in `cohort.missing_codes`, without the brackets."""
    return ",".join(f"{code:.10g}" for code in codes)


def format_missing_code_remedy(key: str, codes: Sequence[float]) -> str:
    """Return the settings that declare the evident `codes` of `key` missing, or else valid."""
    return (
        "To read such values as missing, set "
        f"'cohort.missing_codes={{{key}:[{format_codes(codes)}]}}'. "
        f"If they are real, set 'cohort.missing_codes={{{key}:[]}}'."
    )


def _mask_missing_codes(
    table: Table, key: str, codes: tuple[float, ...], notes: list[str]
) -> Table:
    """Return `table` with null for the `codes` in column `key`, whatever its type."""
    is_code = match_codes(values.try_parse_numbers(table, key)[0], codes)
    if not is_code.any():
        return table
    rows = format_count(int(is_code.sum()), "row")
    template = "{key} has one of cohort.missing_codes in {rows}, where it is taken as missing."
    notes.append(Note(template, key=key, rows=Private(rows, "some rows")))
    blanked = table[key].take(pa.array(np.arange(len(is_code)), mask=is_code))
    return replace(table, columns={**table.columns, key: blanked})


def _mask_implausible_values(table: Table, key: str, numbers: Floats, notes: list[str]) -> None:
    """Set the implausible `numbers` of a known measurement to NaN, or refuse another unit."""
    if key in UNIT_PAIRS_BY_COLUMN:
        UNIT_PAIRS_BY_COLUMN[key].validate_unit(key, numbers)
    implausible, (low, high) = find_implausible(key, numbers), PLAUSIBLE_RANGES[key]
    if not implausible.any():
        return
    if has_other_unit(key, numbers):
        remedy = "Convert the column to its unit, or rename it."
        table.reject_rows(key, implausible, f"a value outside {low:g} to {high:g}", remedy)
    numbers[implausible] = np.nan
    notes.append(
        Note(
            "{key} is a missing-value code or outside {limits} in {rows}, where it is taken as "
            "missing.",
            key=key,
            limits=f"{low:g} to {high:g}",
            rows=Private(format_count(int(implausible.sum()), "row"), "some rows"),
        )
    )


def _parse_column(table: Table, key: str, visible: bool) -> ColumnValues:
    if key == "split":
        return np.asarray(values.parse_choices(table, key, _SPLITS, "Write train or test."), object)
    if key in TEXT_COLUMNS:
        return _parse_levels(table, key)
    if _filter_keys(BINARY_COLUMNS, [key]):
        return values.parse_flags(table, key)
    if _filter_keys([*NUMERIC_COLUMNS, "weight"], [key]):
        return values.parse_numbers(table, key, values.YES_NO if key == "hyperplasia" else None)
    return _parse_covariate(table, key) if visible else _parse_hidden_column(table, key)


def map_family_history_names(keys: Iterable[str], endpoints: Iterable[str]) -> dict[str, str]:
    """Map the family-history columns among `keys` to names with the spelling of `endpoints`."""
    names = {
        normalize_column_name(FAMILY_HISTORY_PREFIX + name): FAMILY_HISTORY_PREFIX + name
        for name in endpoints
    }
    return {key: names[key] for key in keys if key in names}


def _filter_keys(patterns: Iterable[str], keys: Sequence[str]) -> list[str]:
    return [
        key for key, is_match in zip(keys, match_patterns(patterns, keys), strict=True) if is_match
    ]


def _parse_levels(table: Table, key: str) -> ColumnValues:
    """Parse text, merging levels that differ only in case under the most frequent spelling."""
    cells = values.to_categorical(table[key])
    label_counts = pd.Series(cells).value_counts().items()
    canonical_labels = {
        str(label).lower(): str(label)
        for label, _ in sorted(label_counts, key=lambda level: (level[1], str(level[0])))
    }
    return np.asarray(
        values.map_categories(cells, lambda label: canonical_labels[label.lower()]), object
    )


def _parse_covariate(table: Table, key: str) -> ColumnValues:
    """Parse binary values, numbers or text. A mostly numeric column must be entirely numeric."""
    if pa.types.is_temporal(table[key].type) or "date" in key.split("_"):
        raise UserError(
            f"cohort.covariates may not include {key!r}, which holds dates. If it was known at "
            "recruitment, give it as an age or another number."
        )
    flags, is_unparsed = values.try_parse_numbers(table, key, values.YES_NO)
    if not is_unparsed.any() and np.isin(flags[~np.isnan(flags)], (0, 1)).all():
        return flags
    numbers, is_unparsed = values.try_parse_numbers(table, key)
    mostly_numbers = (~np.isnan(numbers)).sum() >= is_unparsed.sum()
    return values.parse_numbers(table, key) if mostly_numbers else _parse_levels(table, key)


def _parse_hidden_column(table: Table, key: str) -> ColumnValues:
    """Parse a column for strata, groups or weighting, without rejecting any value."""
    column = table[key]
    if pa.types.is_nested(column.type) or pa.types.is_floating(column.type):
        return np.array(column.to_numpy(zero_copy_only=False))
    cells = values.to_categorical(column)
    # Family ids and the like would lose their leading zeros or last digits as numbers.
    is_text = values.match_categories(cells, r"^-?(0\d|\d{16})").any()
    if not values.is_typed_number(column):
        is_text |= values.match_categories(cells, r"^\D*$").any()
    if not is_text:
        try:
            numbers, is_unparsed = values.try_parse_numbers(table, key)
        except UserError:
            pass
        else:
            if not is_unparsed.any():
                is_integer = np.isfinite(numbers).all() and (numbers == np.floor(numbers)).all()
                return numbers.astype(np.int64) if is_integer else numbers
    return np.asarray(cells, object)
