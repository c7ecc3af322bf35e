"""Decoding of a field's cells into numbers, ordinal days or ICD codes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.cohorts.coding.codes import reject_numeric_icd9
from riskbench.cohorts.tables.baseline import ColumnValues
from riskbench.cohorts.tables.people import infer_female_code, read_sex
from riskbench.cohorts.ukb.codings import NONRESPONSE_CODES
from riskbench.cohorts.ukb.fields import Field, FieldKind
from riskbench.core.arrays import Floats
from riskbench.data import icd
from riskbench.io import values
from riskbench.io.dates import parse_day_ordinals
from riskbench.io.table import Table

#: Sentinel day for the special dates that mean "unknown", "before birth", "in the future", etc.
PLACEHOLDER = -1.0
_PLACEHOLDERS = (
    *("1900-01-01", "1901-01-01", "1909-09-09", "2037-07-07"),
    *("1800-01-01", "1801-01-01"),  # used in hospital episodes
)
_PLACEHOLDER_LABEL = r"(?i)^Code has .*date.*"
#: Sentinel day for a record that coding 819 dates at birth, or in the year of birth.
AT_BIRTH = -2.0
_AT_BIRTH_DATES = ("1902-02-02", "1903-03-03")
_AT_BIRTH_LABEL = r"(?i)^Code has event date (matching|after) .*birth.*"


def read_days(table: Table, keys: Sequence[str]) -> dict[str, Floats]:
    """Return the ordinal days in the columns `keys` of `table`, by key.

    Special dates and their labels become `PLACEHOLDER` or `AT_BIRTH`. Both sentinels are
    negative, real days are positive, and blank cells are NaN.
    """
    columns = {}
    for key in keys:
        cells = values.to_categorical(table[key], rewrite=(_AT_BIRTH_LABEL, _AT_BIRTH_DATES[0]))
        cells = values.to_categorical(
            to_arrow_text(cells), rewrite=(_PLACEHOLDER_LABEL, _PLACEHOLDERS[0])
        )
        columns[key] = to_arrow_text(cells)
    days_by_key = parse_day_ordinals(replace(table, columns=columns), keys)
    for sentinel, dates in ((PLACEHOLDER, _PLACEHOLDERS), (AT_BIRTH, _AT_BIRTH_DATES)):
        ordinals = [date.fromisoformat(iso_date).toordinal() for iso_date in dates]
        for day in days_by_key.values():
            day[np.isin(day, ordinals)] = sentinel
    return days_by_key


def to_arrow_text(cells: pd.Categorical) -> pa.Array:
    """Convert `cells` to an Arrow dictionary array of strings."""
    positions = pa.array(cells.codes, mask=cells.codes < 0)
    return pa.DictionaryArray.from_arrays(positions, pa.array(cells.categories, pa.large_string()))


def read_codes(table: Table, key: str, vocabulary: str) -> pd.Categorical:
    """Return the ICD codes in column `key` without labels or dots, comparable across files."""
    cells = values.to_categorical(table[key], rewrite=(r"(?s)\s.*", ""))
    if vocabulary == icd.ICD9:
        reject_numeric_icd9(table, key, cells, cells.notna())
    return values.map_categories(cells, lambda code: icd.normalize_code(code, vocabulary) or code)


def require_text_columns(table: Table, icd9_keys: Iterable[str]) -> None:
    """Raise `UserError` if a column in `icd9_keys` is numeric, and so lost leading zeros."""
    for key in icd9_keys:
        if values.is_typed_number(table[key]):
            cells = values.to_categorical(table[key])
            reject_numeric_icd9(table, key, cells, cells.notna())


def read_numbers(table: Table, key: str, field: Field, female: int | None = None) -> Floats:
    """Decode column `key` of `table`, for a `field` that holds neither dates nor ICD codes.

    Returns:
        Shape (row_count,), with NaN for missing values. For sex, 1 is male and 0 is female;
        `female` is the file's code for female, if stated.
    """
    if field.coding:
        return field.coding.read_column(table, key)
    if field.kind is FieldKind.SEX:
        sex = read_sex(table, infer_female_code(table, female, key), key)
        return np.where(sex.isna(), np.nan, sex == "male")
    if field.kind is FieldKind.FLAG:
        return np.where(values.to_categorical(table[key]).isna(), np.nan, 1.0)
    if field.kind is FieldKind.NUMBER:
        return values.parse_numbers(table, key)
    amounts = values.parse_numbers(table, key, NONRESPONSE_CODES)
    return np.where(amounts < 0, np.nan, amounts)


def read_untyped_field(table: Table, key: str) -> ColumnValues:
    """Decode column `key` as numbers if every cell is numeric, and otherwise as text."""
    numbers, is_unparsed = values.try_parse_numbers(table, key, NONRESPONSE_CODES)
    if is_unparsed.any():
        answers = values.map_categories(
            values.to_categorical(table[key]),
            lambda cell: None if cell.lower() in NONRESPONSE_CODES else cell,
        )
        return np.asarray(answers, object)
    # In a continuous field, such as a deprivation index, -1 is a value and not non-response.
    if not np.nan_to_num(numbers % 1).any():
        numbers[np.isin(numbers, list(NONRESPONSE_CODES.values()))] = np.nan
    return numbers
