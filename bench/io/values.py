"""Conversion of cells to text, numbers and categories. Invalid or ambiguous cells raise errors.

Arrow converts the numbers. Thousands separators are validated here, because Arrow rejects them and
`pandas.read_csv(thousands=",")` reads `1,5` as 15. Returned arrays have one element per row.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from string import ascii_letters

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.io.table import DecimalMark, Table

# Case-sensitive, and without "none": NAT is an ancestry, and a family history of none means no.
MISSING = (
    *("", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"),
    *("NULL", "null", r"\N", ".", "-", "–", "—", "?"),
    *(f".{letter}" for letter in ascii_letters + "_"),  # Stata's and SAS's special missing values
)
YES_NO = {
    **dict.fromkeys(("yes", "y", "true", "t", "1"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f", "0"), 0.0),
}

#: SAS exports the special missing values `.A` to `.Z` and `._` without the period.
SAS_MISSING_PATTERN = r"^[A-Z_]$"
# A column of integers with up to this many distinct values may be categorical.
MAX_CODED_LEVELS = 12

_CHUNK_ROWS = 1 << 15
_INEXACT_ID_PATTERN = r"^-?(\d([.,]\d+[eE]\+?|[eE]\+)\d+|\d{16,}\.0+)$"
_SHORT_EXPONENT_PATTERN = r"^-?[1-9]e\d\d?$"
_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_DECIMAL_AND_GROUP_SEPARATORS: dict[DecimalMark, tuple[str, str]] = {
    "point": (".", ","),
    "comma": (",", "."),
}


def normalize_strings(column: pa.Array) -> pa.Array:
    """Return `column` as trimmed strings, null where missing. Integral floats lose their `.0`."""
    if pa.types.is_dictionary(column.type):
        return normalize_strings(column.dictionary).take(column.indices)
    cells = column.cast(pa.large_string())
    if pa.types.is_integer(column.type):
        return cells
    if pa.types.is_floating(column.type):
        values = column.to_numpy(zero_copy_only=False)
        # Larger floats have lost precision, and keep a format that `parse_ids` rejects.
        is_exact = np.abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1)
        is_integral = is_exact & (values == np.floor(values))
        cells = pc.if_else(
            is_integral, np.where(is_integral, values, 0).astype(np.int64).astype(str), cells
        )
    cells = pc.utf8_trim_whitespace(cells)
    # The parser retains quotes after a space, and in a spreadsheet's ="008.5".
    if pc.any(pc.ends_with(cells, '"')).as_py():
        cells = pc.replace_substring_regex(cells, r'^=?"\s*([^"]*?)\s*"$', r"\1")
    return pc.if_else(pc.is_in(cells, pa.array(MISSING, cells.type)), None, cells)


def match_strings(cells: pa.Array, pattern: str) -> Bools:
    """Return whether each string in `cells` contains the regular expression `pattern`."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def to_categorical(column: pa.Array, rewrite: tuple[str, str] | None = None) -> pd.Categorical:
    """Return `normalize_strings(column)` as a categorical, converting each unique value once.

    `rewrite` is a regular expression and its replacement, applied to the labels.
    """
    encoded = column if pa.types.is_dictionary(column.type) else _encode_dictionary(column)
    unique_values, codes = normalize_strings(encoded.dictionary), to_index_array(encoded.indices)
    if rewrite:
        unique_values = pc.replace_substring_regex(unique_values, *rewrite)
    # Unique integers remain unique, so large id columns skip the second encoding pass.
    if rewrite or not pa.types.is_integer(column.type):
        normalized = unique_values.dictionary_encode()
        if len(normalized.dictionary) < len(unique_values):
            codes = np.append(to_index_array(normalized.indices), np.int32(-1))[codes]
        unique_values = normalized.dictionary
    labels = pd.Index(unique_values.to_numpy(zero_copy_only=False), dtype=object)
    return pd.Categorical.from_codes(codes, labels)


def _encode_dictionary(column: pa.Array) -> pa.Array:
    """Return `column.dictionary_encode()`, by direct addressing if it holds dense integers.

    Arrow's hash table of 500,000 ids exceeds the processor cache, so its cost per row grows with
    the cohort. A lookup array is a tenth of its size.
    """
    row_count = len(column)
    if column.type not in (pa.int32(), pa.int64()) or column.null_count or not row_count:
        return column.dictionary_encode()
    numbers = column.to_numpy()
    minimum, maximum = int(numbers.min()), int(numbers.max())
    if maximum - minimum >= row_count:
        return column.dictionary_encode()
    lookup, chunk_uniques = np.full(maximum - minimum + 1, -1, np.int32), []
    indices, unique_count = np.empty(row_count, np.int32), 0
    for start in range(0, row_count, _CHUNK_ROWS):
        offsets = numbers[start : start + _CHUNK_ROWS] - minimum
        chunk_indices = lookup.take(offsets)
        new_rows = np.flatnonzero(chunk_indices < 0)
        new_offsets = pd.unique(offsets[new_rows])
        lookup[new_offsets] = np.arange(unique_count, unique_count + len(new_offsets))
        chunk_indices[new_rows] = lookup[offsets[new_rows]]
        indices[start : start + _CHUNK_ROWS] = chunk_indices
        chunk_uniques.append(new_offsets + minimum)
        unique_count += len(new_offsets)
    return pa.DictionaryArray.from_arrays(indices, np.concatenate(chunk_uniques), safe=False)


def to_index_array(indices: pa.Array) -> Ints:
    """Return Arrow `indices` as a NumPy array, with -1 for null."""
    return np.asarray(indices.cast(pa.int32()).fill_null(-1) if indices.null_count else indices)


def make_missing_categorical(count: int) -> pd.Categorical:
    """Return a categorical of `count` missing values, to represent an absent column."""
    return pd.Categorical.from_codes(np.full(count, -1, np.int8), pd.Index([], dtype=object))


def map_categories(cells: pd.Categorical, map_label: Callable[[str], str | None]) -> pd.Categorical:
    """Apply `map_label` to the categories. Equal results are merged, and None becomes missing."""
    mapped_labels = pd.Categorical([map_label(label) for label in cells.categories])
    codes = np.append(mapped_labels.codes, np.int8(-1))[cells.codes]
    return pd.Categorical.from_codes(codes, mapped_labels.categories)


def match_categories(cells: pd.Categorical, pattern: str) -> Bools:
    """Return whether each cell of a categorical contains the regular expression `pattern`."""
    label_matches = match_strings(pa.array(cells.categories, pa.large_string()), pattern)
    return (
        np.append(label_matches, False)[cells.codes]
        if label_matches.any()
        else np.zeros(len(cells), bool)
    )


def parse_ids(table: Table, key: str = "id") -> pd.Categorical:
    """Return column `key` as text ids, with exact scientific notation (`1e+05`) expanded.

    Raises `UserError` for an id that has lost precision.
    """
    column = table[key]
    if pa.types.is_integer(getattr(column, "dictionary", column).type):
        return to_categorical(column)
    # pandas writes integer ids as 1001.0 if any id is missing.
    cells = to_categorical(column, rewrite=(r"^(-?\d{1,15})\.0+$", r"\1"))
    lost_precision = match_categories(cells, rf"{_INEXACT_ID_PATTERN}|{_SHORT_EXPONENT_PATTERN}")
    if lost_precision.any():
        # readr's `1e5` could also be a hexadecimal id, so it is expanded only among numbers.
        is_text = match_categories(cells, r"[^\d.,eE+-]").any()
        cells = map_categories(
            cells,
            lambda label: (
                label
                if is_text and re.match(_SHORT_EXPONENT_PATTERN, label)
                else _expand_exact_id(label)
            ),
        )
        lost_precision = match_categories(cells, _INEXACT_ID_PATTERN)
    if pa.types.is_floating(column.type):
        limit = 2.0 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
        lost_precision |= np.abs(column.to_numpy(zero_copy_only=False)) >= limit
    table.reject_rows(
        key,
        lost_precision,
        "an id that has lost digits",
        "Export the ids again, as text or integers.",
    )
    return cells


def _expand_exact_id(label: str) -> str:
    """Return `label` as an integer if it is in scientific notation and unrounded, else unchanged.

    It is unrounded if the mantissa has every digit, or if it is written as R writes it: with a
    lower-case `e` and no trailing zero, and shorter than the integer. Excel rounds to forms such as
    `1.23457E+11` and `1.20E+07`, and Stata to `1.23e+07`.
    """
    if not re.fullmatch(rf"{_INEXACT_ID_PATTERN}|{_SHORT_EXPONENT_PATTERN}", label):
        return label
    mantissa, exponent = label.lstrip("-").lower().partition("e")[::2]
    digits = re.sub("[.,]", "", mantissa)
    if not 0 < len(exponent) <= 4 or int(exponent) >= 15:  # R writes 15 significant digits
        return label
    number, integer_length = Decimal(label.replace(",", ".")), int(exponent) + 1
    is_r_format = (
        "e" in label
        and not digits.endswith("0")
        and (len(digits) <= 2 or len(label.lstrip("-")) < integer_length)
    )
    is_exact = number == int(number) and (len(digits) >= integer_length or is_r_format)
    return str(int(number)) if is_exact else label


def reject_duplicate_ids(table: Table, key: str, person: Ints, remedy: str) -> None:
    """Raise `UserError` with `remedy` if `person` (index per row, -1 if none) has duplicates."""
    is_duplicate = pd.Series(person).duplicated().to_numpy() & (person >= 0)
    table.reject_rows(key, is_duplicate, "a duplicate id", remedy)


def parse_choices(
    table: Table, key: str, meanings: Mapping[str, str], remedy: str
) -> pd.Categorical:
    """Map lower-cased column `key` through `meanings`; unknown values raise with `remedy`."""
    cells = to_categorical(table[key])
    mapped_cells = map_categories(
        cells, lambda label: meanings.get(label.lower().removesuffix(".0"))
    )
    table.reject_rows(key, mapped_cells.isna() & ~cells.isna(), "an unknown value", remedy)
    return mapped_cells


def parse_flags(table: Table, key: str, words: Mapping[str, float] = YES_NO) -> Floats:
    """Return column `key` as 1, 0 or NaN (missing). `words` maps lower-case labels to 1 or 0."""
    values, is_invalid = try_parse_numbers(table, key, words)
    is_invalid |= ~np.isnan(values) & (values != 0) & (values != 1)
    table.reject_rows(
        key, is_invalid, "neither yes nor no", "Write yes or no, true or false, or 1 or 0."
    )
    return values


def parse_numbers(table: Table, key: str, words: Mapping[str, float] | None = None) -> Floats:
    """Return column `key` as finite floats, NaN if missing. `words` maps labels to numbers."""
    values, is_invalid = try_parse_numbers(table, key, words)
    table.reject_rows(
        key,
        is_invalid | np.isinf(values),
        "something other than a finite number",
        "Write a plain number, or leave the cell blank.",
    )
    return values


def try_parse_numbers(
    table: Table, key: str, words: Mapping[str, float] | None = None
) -> tuple[Floats, Bools]:
    """Return column `key` as floats, and a mask of cells that are neither numeric nor missing."""
    column = try_cast_to_float(table, key)
    if is_typed_number(column):
        return _to_floats(column), np.zeros(len(column), dtype=bool)
    cells = _normalize_separators(table, key, normalize_strings(column))
    values = _to_floats(pc.if_else(match_strings(cells, _NUMBER_PATTERN), cells, None))
    if words:
        word_indices = pc.index_in(pc.utf8_lower(cells), pa.array(list(words), cells.type))
        values = np.fmax(values, _to_floats(pa.array(list(words.values())).take(word_indices)))
    is_invalid = np.asarray(cells.is_valid()) & np.isnan(values)
    if is_invalid.any() and _is_measurement(values):
        is_invalid &= ~match_strings(cells, SAS_MISSING_PATTERN)
    return values, is_invalid


def _is_measurement(values: Floats) -> bool:
    """Return whether `values` have fractions or many levels, so that a letter is not a level."""
    levels = np.unique(values[np.isfinite(values)])
    return len(levels) > MAX_CODED_LEVELS or bool((levels % 1).any())


def try_cast_to_float(table: Table, key: str) -> pa.Array:
    """Return column `key` as float64 if Arrow can cast every cell, and otherwise unchanged."""
    column = table[key]
    if not is_typed_number(column) and _is_decimal_point_expected(table):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return cast_column(column, pa.float64())
    return column


def cast_column(column: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Cast `column` to `data_type`. A sample is cast first, since a failing full cast is slow."""
    column[:100].cast(data_type)
    return column.cast(data_type)


def is_typed_number(column: pa.Array) -> bool:
    """Return whether `column` has an integer, floating-point, boolean or decimal type."""
    type_checks = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_decimal,
    )
    return any(has_type(column.type) for has_type in type_checks)


def _to_floats(column: pa.Array) -> Floats:
    cells = column.cast(pa.float64(), safe=False)
    return np.asarray(cells.to_numpy(zero_copy_only=False, writable=True))


def _is_decimal_point_expected(table: Table) -> bool:
    return table.delimiter != ";" and table.parse_options.decimal != "comma"


def _normalize_separators(table: Table, key: str, cells: pa.Array) -> pa.Array:
    """Return `cells` with decimal points and without thousands separators."""
    if match_strings(cells, r"[^\d.eE+-]").any():
        cells = pc.replace_substring(cells, "−", "-")
        is_space_grouped = match_strings(cells, r"^[+-]?\d{1,3}(\pZ\d{3})+([.,]\d*)?$")
        cells = pc.if_else(is_space_grouped, pc.replace_substring_regex(cells, r"\pZ", ""), cells)
    elif _is_decimal_point_expected(table):
        return cells
    mark, separator = _DECIMAL_AND_GROUP_SEPARATORS[
        table.parse_options.decimal or _infer_decimal_mark(table, key, cells)
    ]
    is_grouped = match_strings(
        cells, rf"^[+-]?[1-9]\d{{0,2}}([{separator}]\d{{3}})+([{mark}]\d*)?$"
    )
    # A misplaced thousands separator becomes "!", so that the cell fails numeric parsing.
    cells = pc.if_else(
        is_grouped,
        pc.replace_substring(cells, separator, ""),
        pc.replace_substring(cells, separator, "!"),
    )
    return pc.replace_substring(cells, mark, ".")


def _infer_decimal_mark(table: Table, key: str, cells: pa.Array) -> DecimalMark:
    """Return the mark of most unambiguous cells, or else the default for the file's delimiter."""
    is_ambiguous = match_strings(cells, r"^[+-]?[1-9]\d{0,2}([.,]\d{3})+$")
    mark_counts = {
        name: int(
            (match_strings(cells, rf"^[+\d.,-]*[{mark}]\d+([eE][+-]?\d+)?$") & ~is_ambiguous).sum()
        )
        for name, (mark, _) in _DECIMAL_AND_GROUP_SEPARATORS.items()
    }
    default_mark: DecimalMark = "comma" if table.delimiter == ";" else "point"
    inferred_mark = (
        max(mark_counts, key=mark_counts.__getitem__) if any(mark_counts.values()) else default_mark
    )
    if inferred_mark != default_mark or not mark_counts[default_mark]:
        setting = f"{table.parse_options.section}.decimal"
        table.reject_rows(
            key,
            is_ambiguous
            & match_strings(cells, f"[{_DECIMAL_AND_GROUP_SEPARATORS[inferred_mark][1]}]"),
            "a separator that could be either a decimal mark or a thousands separator",
            f"Set {setting}=point or {setting}=comma.",
        )
    return inferred_mark
