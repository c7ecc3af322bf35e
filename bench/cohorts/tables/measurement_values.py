"""Parsing of the measurements' `value` column, and validation of each measurement's values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.cohorts.tables.baseline import (
    UNIT_PAIRS_BY_COLUMN,
    format_missing_code_remedy,
    list_evident_codes,
)
from riskbench.cohorts.tables.measurement_names import is_binary_name
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.data.missing_codes import match_codes
from riskbench.data.units import PLAUSIBLE_RANGES, find_implausible, has_other_unit
from riskbench.io import values
from riskbench.io.table import Table

#: The column of the cells that are not plain numbers. No normalised header has a space.
_TEXT_KEY = "value (as text)"
# `1.234` is not plain: beside decimal commas, its point may be a thousands separator.
_PLAIN_PATTERN = r"^-?(\d+|\d*\.(\d\d?|\d{4,}))$"
_LIMIT_PATTERN = r"^([<>]=?|[≤≥])\s*"
_BINARY_REMEDY = "Write yes or no, or 1 or 0. Give each level of a category its own name."


class CellType(IntEnum):
    """How a cell of `value` is written."""

    NUMBER = 0  # or blank
    LIMIT = 1  # <5
    FLAG = 2  # yes
    TEXT = 3


def split_value_column(table: Table) -> Table:
    """Return `table` with the plain numbers of `value` as floats, and its other cells encoded.

    A few words among millions of numbers would otherwise keep the whole column as strings.
    """
    if _TEXT_KEY in table:
        return table
    cells = values.try_cast_to_float(table, "value")
    if values.is_typed_number(cells):
        texts = pa.nulls(len(cells), pa.dictionary(pa.int32(), pa.large_string()))
    else:
        cells = cells.cast(pa.large_string())
        is_plain = values.match_strings(cells, _PLAIN_PATTERN)
        plain_table = replace(table, columns={"value": pc.if_else(is_plain, cells, None)})
        plain_cells = values.try_cast_to_float(plain_table, "value")
        # In a table with decimal commas, no cell is cast.
        is_plain &= values.is_typed_number(plain_cells)
        texts = pc.if_else(is_plain, None, cells).dictionary_encode()
        cells = pc.if_else(is_plain, plain_cells, None)
    numbers = cells.cast(pa.float64(), safe=False)
    return replace(table, columns={**table.columns, "value": numbers, _TEXT_KEY: texts})


def parse_values(table: Table) -> tuple[Floats, Ints]:
    """Return each row's number (NaN if it has none) and its `CellType`.

    `table` is the result of `split_value_column`.
    """
    numbers = table["value"].to_numpy(zero_copy_only=False)
    if (texts := table[_TEXT_KEY]).null_count == len(texts):
        return numbers, np.zeros(len(numbers), np.int8)
    labels = values.normalize_strings(texts.dictionary)
    bare_labels = pc.replace_substring_regex(labels, _LIMIT_PATTERN, "")
    parsed, _ = values.try_parse_numbers(replace(table, columns={"value": bare_labels}), "value")
    words = pd.Series(pc.utf8_lower(labels).to_numpy(zero_copy_only=False), dtype=object)
    flags = words.map(values.YES_NO).to_numpy(float)
    cell_types = np.select(
        [~np.isnan(parsed), ~np.isnan(flags), np.asarray(labels.is_valid())],
        [values.match_strings(labels, _LIMIT_PATTERN), CellType.FLAG, CellType.TEXT],
    )
    index = values.to_index_array(texts.indices)
    text_numbers = np.append(np.where(np.isnan(parsed), flags, parsed), np.nan)[index]
    np.fmax(text_numbers, numbers, out=text_numbers)
    return text_numbers, np.append(cell_types, CellType.NUMBER).astype(np.int8)[index]


def find_invalid_values(
    table: Table,
    rows: Ints,
    name: str,
    numbers: Floats,
    cell_types: Ints,
    missing_codes: Mapping[str, Sequence[float]],
) -> dict[str, Bools]:
    """Return masks, by reason, of the values of one measurement that must be excluded.

    Args:
        table: The result of `split_value_column`, for error messages.
        rows: The measurement's row indices in `table`. The masks have this shape.
        name: The measurement's name.
        numbers: The number in each of `rows`, from `parse_values`.
        cell_types: The `CellType` of each of `rows`.
        missing_codes: The value of `cohort.missing_codes`.

    Raises:
        UserError: The values are mostly text or in another unit, a binary variable has another
            value, or there are evident missing-value codes and no entry in `missing_codes`.
    """

    def reject_values(is_invalid: Bools, problem: str, remedy: str) -> None:
        if is_invalid.any():
            selected = {key: cells.take(rows) for key, cells in table.columns.items()}
            as_text = selected["value"].cast(pa.large_string())
            selected["value"] = pc.coalesce(selected[_TEXT_KEY].dictionary_decode(), as_text)
            named_table = replace(table, name=f"{table.name}, name {name!r}", columns=selected)
            named_table.reject_rows("value", is_invalid, problem, remedy)

    is_code = match_codes(numbers, tuple(missing_codes.get(name, ())))
    is_text = cell_types == CellType.TEXT
    is_number = np.isfinite(numbers) & ~is_code
    is_not_binary = is_number & (numbers != 0) & (numbers != 1)
    if is_binary_name(name):
        # Excluding a level such as "former" would carry the previous value forward.
        reject_values(is_text | is_not_binary, "neither yes nor no", _BINARY_REMEDY)
    elif is_not_binary.any():
        is_text |= cell_types == CellType.FLAG  # among quantities, N is not 0
        is_number &= ~is_text
    if np.count_nonzero(is_text) > np.count_nonzero(is_number):
        remedy = "Most of its values are not numbers. Code them as numbers, or remove its rows."
        reject_values(is_text, "text", remedy)

    is_implausible = np.isinf(numbers)
    valid_numbers = np.where(is_number, numbers, np.nan)
    if name in PLAUSIBLE_RANGES:
        if name in UNIT_PAIRS_BY_COLUMN:
            label = f"{table.name}: the measurement"
            UNIT_PAIRS_BY_COLUMN[name].validate_unit(name, valid_numbers, label)
        is_implausible |= find_implausible(name, valid_numbers)
        if is_implausible.any() and has_other_unit(name, valid_numbers):
            problem = "a value outside {:g} to {:g}".format(*PLAUSIBLE_RANGES[name])
            reject_values(is_implausible, problem, "Convert the values to its unit, or rename it.")
        valid_numbers[is_implausible] = np.nan
    if name not in missing_codes and (codes := list_evident_codes(name, valid_numbers)):
        reject_values(
            match_codes(valid_numbers, tuple(codes)),
            "what looks like a missing-value code",
            format_missing_code_remedy(name, codes),
        )
    return {
        "with a non-numeric value": is_text,
        "with no value": np.isnan(numbers),
        "with one of cohort.missing_codes": is_code,
        "with an implausible value": is_implausible,
    }
