"""Result tables as CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

TEXT_COLUMNS = (
    *("id", "model", "reference", "protocol", "task", "endpoint", "stratum", "metric"),
    *("note", "step", "term", "stage", "reason", "variable", "level", "run", "sample", "component"),
)
FORMULA_PATTERN = re.compile(r"['=+\-@\t\r](?<!-(?=\d+\Z))")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` without its index, escaping spreadsheet formulas.

    A cell or header that a spreadsheet would evaluate is prefixed with an apostrophe.
    """
    escaped = table.copy(deep=False)
    for index, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column) and any(map(_is_formula, column.unique())):
            escaped.isetitem(index, list(map(_escape_formula, column)))
    header = [str(_escape_formula(name)) for name in table.columns]
    escaped.to_csv(path, index=False, header=header)


def write_csv_chunks(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the concatenation of `chunks` to `path`, quoting all text.

    This is a faster `write_csv` for millions of rows. Text columns must be categorical.
    """
    with path.open("wb") as file:
        for index, chunk in enumerate(chunks):
            text_columns = chunk.select_dtypes("category").items()
            escaped = chunk.assign(
                **{
                    str(name): column.cat.rename_categories(_escape_formula)
                    for name, column in text_columns
                }
            )
            arrow_table = pa.Table.from_pandas(escaped, preserve_index=False)
            pyarrow.csv.write_csv(
                arrow_table,
                file,
                pyarrow.csv.WriteOptions(include_header=not index, batch_size=1 << 20),
            )


def read_csv(path: Path) -> pd.DataFrame:
    """Read a table written by `write_csv`, restoring escaped text and exact floats.

    In the `TEXT_COLUMNS`, values such as `008.5` and `NA` remain strings.
    """
    converters = dict.fromkeys(TEXT_COLUMNS, _strip_escape)
    table = pd.read_csv(path, converters=converters, float_precision="round_trip", engine="c")
    for name in table.select_dtypes(["object", "string"]).columns.difference(list(TEXT_COLUMNS)):
        table[name] = table[name].map(
            lambda cell: _strip_escape(cell) if isinstance(cell, str) else cell
        )
    return table.rename(columns=_strip_escape)


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and FORMULA_PATTERN.match(cell) is not None


def _escape_formula[Cell](cell: Cell) -> Cell | str:
    return f"'{cell}" if _is_formula(cell) else cell


def _strip_escape(cell: str) -> str:
    return cell.removeprefix("'")
