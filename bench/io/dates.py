"""Conversion of cells to day ordinals (`date.toordinal`). The time of day is ignored.

Arrow parses ISO 8601 columns. Other formats are tokenized here: `pandas.to_datetime` completes
partial dates and overrides `dayfirst`, and `strptime` reads month names in the process's locale.
"""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.core.arrays import Floats
from riskbench.io.table import DateOrder, Table
from riskbench.io.values import (
    SAS_MISSING_PATTERN,
    cast_column,
    match_categories,
    to_categorical,
    to_index_array,
)

DAYS_PER_YEAR = 365.25
_MIN_YEAR = 1000
_EPOCH_ORDINAL = float(date(1970, 1, 1).toordinal())

# Not from `calendar`, whose names follow the locale.
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(MONTH_NAMES, start=1)
    for length in (3, 4, None)
}
_TIME_PATTERN = r"(T|[,:]?\s*\s|:)\d{1,2}:\d{2}.*$"
_YEAR_LAST_PATTERN = r"^(\d\d?)\W+(\d\d?)\W+\d{4}$"
_DAY_FIRST_PATTERN = r"^(1[3-9]|[23]\d)\W+\d\d?\W+\d{4}$"
_MONTH_FIRST_PATTERN = r"^\d\d?\W+(1[3-9]|[23]\d)\W+\d{4}$"


def parse_day_ordinals(table: Table, keys: Sequence[str]) -> dict[str, Floats]:
    """Return the day ordinals of each date column in `keys`, shape (rows,), with NaN for missing.

    Unless `date_order` is set, it is inferred from all the columns together. Raises `UserError`
    for an invalid date or an ambiguous order.
    """
    parsed = {
        key: ordinals for key in keys if (ordinals := _parse_iso_dates(table[key])) is not None
    }
    columns = {
        key: to_categorical(_truncate_timestamps(table[key]), (_TIME_PATTERN, ""))
        for key in keys
        if key not in parsed
    }
    order = table.parse_options.date_order or _infer_date_order(table, columns)
    for key, cells in columns.items():
        unique_ordinals = [_parse_date(label, order) for label in cells.categories]
        parsed[key] = np.array([*unique_ordinals, np.nan])[cells.codes]
        table.reject_rows(
            key,
            np.isnan(parsed[key]) & ~cells.isna() & ~match_categories(cells, SAS_MISSING_PATTERN),
            "something other than a full date",
            f"Write dates as 2010-03-25 or {'03/25' if order == 'mdy' else '25/03'}/2010, with "
            "four digits for the year, or leave the cell blank.",
        )
    return {key: parsed[key] for key in keys}


def to_date_array(ordinals: Floats) -> pa.Array:
    """Convert day `ordinals` to an Arrow date32 array, with null for NaN."""
    with np.errstate(invalid="ignore"):  # NaN is masked
        epoch_days = ordinals.astype(np.int32) - int(_EPOCH_ORDINAL)
    return pa.array(epoch_days, pa.date32(), mask=np.isnan(ordinals))


def _truncate_timestamps(column: pa.Array) -> pa.Array:
    return column.cast(pa.date32()) if pa.types.is_timestamp(column.type) else column


def _parse_iso_dates(column: pa.Array) -> Floats | None:
    """Return day ordinals if Arrow can cast every cell to a date, and otherwise None."""
    try:
        if pa.types.is_dictionary(column.type):
            unique_ordinals = _parse_iso_dates(column.dictionary)
            rows = to_index_array(column.indices)
            return None if unique_ordinals is None else np.append(unique_ordinals, np.nan)[rows]
        if not pa.types.is_date(_truncate_timestamps(column[:0]).type):
            column = column.cast(pa.large_string())
        epoch_days = (
            cast_column(column, pa.date32()).cast(pa.int32()).to_numpy(zero_copy_only=False)
        )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    ordinals: Floats = epoch_days + _EPOCH_ORDINAL
    return None if (ordinals < date(_MIN_YEAR, 1, 1).toordinal()).any() else ordinals


def _infer_date_order(table: Table, columns: dict[str, pd.Categorical]) -> DateOrder:
    """Infer the order from fields above 12. Raises `UserError` if ambiguous or inconsistent."""
    day_first = any(match_categories(cells, _DAY_FIRST_PATTERN).any() for cells in columns.values())
    month_first = any(
        match_categories(cells, _MONTH_FIRST_PATTERN).any() for cells in columns.values()
    )
    setting = f"{table.parse_options.section}.date_order"
    for key, cells in columns.items():
        if day_first and month_first:
            table.reject_rows(
                key,
                match_categories(cells, _MONTH_FIRST_PATTERN),
                "the month first, where other dates have the day first",
                "Use one format for all dates, preferably 2010-03-25.",
            )
        elif not day_first and not month_first:
            table.reject_rows(
                key,
                match_categories(cells, _YEAR_LAST_PATTERN),
                "a date that could have either the day or the month first",
                f"Set {setting}=dmy or {setting}=mdy.",
            )
    return "mdy" if month_first else "dmy"


def _parse_date(label: str, order: DateOrder) -> float:
    """Return the day ordinal of `label`, or NaN if it is not a complete, valid date."""
    label = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", label.lower())
    label = re.sub(r"(?<=\d)(st|nd|rd|th)\b|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", label)
    match re.findall(r"\d+|[^\W\d]+", label):
        case [year, month, day] if len(year) == 4 and year.isdigit():
            pass
        case [month, day, year] if month in _MONTH_NUMBERS or (order == "mdy" and day.isdigit()):
            pass
        case [day, month, year]:
            pass
        case _:
            return np.nan
    try:
        parsed = date(int(year), _MONTH_NUMBERS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        return np.nan
    # Birth years span more than a century, so two-digit years are ambiguous.
    return parsed.toordinal() if parsed.year >= _MIN_YEAR else np.nan
