"""Readers of a cohort's auxiliary files: the reference sample and the withdrawn ids."""

from pathlib import Path

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.data.endpoint import SEX_BY_LABEL
from riskbench.io import values
from riskbench.io.compression import strip_compression
from riskbench.io.r_objects import VECTOR_HEADER
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import DELIMITERS, hash_file, open_text, read_table, require_file

# A value this many cohort ranges outside the cohort's range is a total or a missing-value code.
MAX_RANGE_MULTIPLE = 10
# A level that is absent from the reference despite a higher expected count is misspelled there.
MAX_EXPECTED_ABSENT_COUNT = 20


def read_reference(
    reference: str | Path | pd.DataFrame, cohort_columns: pd.DataFrame, parse_options: ParseOptions
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read the weighting variables from a sample of the source population.

    Args:
        reference: The table or its path (`weights.reference`).
        cohort_columns: The cohort's values of those variables, which fix their types and level
            spellings.
        parse_options: How to parse the table.

    Returns:
        The columns under the cohort's names, and the file's hash by name (none for a DataFrame).

    Raises:
        UserError: A column is absent or blank, or its range or levels do not match the cohort's.
    """
    if isinstance(reference, pd.DataFrame):
        table, hashes = Table.from_frame("weights.reference", reference, parse_options), {}
    else:
        path = require_file("weights.reference", reference)
        table = read_table(
            path, [normalize_column_name(name) for name in cohort_columns.columns], parse_options
        )
        hashes = {f"reference/{path.name}": hash_file(path)}
    reference_columns = pd.DataFrame(index=range(len(table)))
    for name in cohort_columns.columns:
        key, cohort_values = normalize_column_name(name), cohort_columns[name].dropna()
        if cohort_values.empty or values.to_categorical(table[key]).isna().all():
            table_name = "the cohort" if cohort_values.empty else table.name
            raise UserError(f"weights.variables: {name!r} is blank throughout {table_name}.")
        if key == "sex":
            reference_columns[name] = np.asarray(
                values.parse_choices(table, key, SEX_BY_LABEL, "Write female or male.")
            )
        elif pd.api.types.is_numeric_dtype(cohort_values):
            reference_columns[name] = _read_reference_numbers(
                cohort_values.to_numpy(float), table, key
            )
        else:
            reference_columns[name] = np.asarray(
                _read_reference_levels(cohort_values, table, key), object
            )
    return reference_columns, hashes


def read_withdrawn(file: str | Path) -> tuple[set[str], dict[str, str]]:
    """Return the withdrawn ids in `file`, and the file's hash by name.

    `file` is a table with an `id` column, a single column, or a headerless list of ids.
    """
    path = require_file("eligibility.withdrawn", file)
    hashes = {f"withdrawn/{path.name}": hash_file(path)}
    if not path.stat().st_size:
        return set(), hashes
    table, key = read_table(path, ["id"], ParseOptions()), "id"
    if key not in table:
        if len(table.columns) != 1:
            raise table.make_missing_column_error("'id'")
        key, suffix = next(iter(table.columns)), strip_compression(path).suffix
        if suffix == ".xlsx" and key not in ("eid", VECTOR_HEADER):
            table, key = read_table(path, (), ParseOptions(), names=["id"]), "id"
        elif table.delimiter and key != VECTOR_HEADER:
            table, key = _read_headerless_ids(path), "id"
    return set(values.parse_ids(table, key).categories), hashes


def _read_reference_numbers(cohort_values: Floats, table: Table, key: str) -> Floats:
    numbers = values.parse_numbers(table, key, values.YES_NO)
    low, high = cohort_values.min(), cohort_values.max()
    excess = np.maximum(low - numbers, numbers - high)
    table.reject_rows(
        key,
        (excess > MAX_RANGE_MULTIPLE * (high - low)) & (high > low),
        f"a number far outside the cohort's {low:g} to {high:g}",
        "Use the cohort's unit, remove totals, and leave unknown values blank.",
    )
    return numbers


def _read_reference_levels(
    cohort_values: "pd.Series[str]", table: Table, key: str
) -> pd.Categorical:
    """Respell the levels of column `key` as in `cohort_values`, and reject absent common ones.

    People whose level the reference spells differently would get a weight near zero.
    """
    shares = cohort_values.value_counts(normalize=True)
    levels_by_lowercase = {level.lower(): level for level in shares.index}
    cells = values.map_categories(
        values.to_categorical(table[key]), lambda cell: levels_by_lowercase.get(cell.lower(), cell)
    )
    absent_shares = shares[~shares.index.isin(cells.categories)]
    if (
        len(absent_shares) == len(shares)
        or absent_shares.max() * cells.notna().sum() > MAX_EXPECTED_ABSENT_COUNT
    ):
        raise UserError(
            f"{table.name} has no row whose {key} is {absent_shares.index[0]!r}, "
            "which is common in the cohort. "
            f"Use the cohort's spelling: {', '.join(shares.index[:10])}."
        )
    return cells


def _read_headerless_ids(path: Path) -> Table:
    """Read one id per line, including the first, but skip UK Biobank's header `eid`."""
    with open_text(path, None) as stream:
        lines = stream.read().decode("utf-8-sig").splitlines()
    cells = pd.Series(lines, dtype=str).str.strip(f'" {DELIMITERS}')
    id_frame = pd.DataFrame({"id": cells[cells.str.lower() != "eid"]})
    table = Table.from_frame(path.name, id_frame, ParseOptions())
    has_delimiter = values.match_strings(table["id"], f"[{DELIMITERS}]")
    table.reject_rows(
        "id", has_delimiter, "more than one value", "Write one id a line, without separators."
    )
    return table
