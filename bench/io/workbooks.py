"""Reader for Excel workbooks. openpyxl parses the file; the table is located by its header."""

import re
from collections.abc import Collection, Sequence
from datetime import date
from itertools import zip_longest
from typing import Any, BinaryIO

import pyarrow as pa

from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.io.table import DecimalMark
from riskbench.io.values import MISSING

type Row = Sequence[object]

MAX_TITLE_ROWS = 50
# Excel stores 15 significant digits.
MAX_EXACT_NUMBER = 10**15 - 1
_MISSING_STRINGS = frozenset(MISSING)
_TEXT_DATE_PATTERN = re.compile(r"\d\d?\W\d\d?\W\d{4}\b")


def read_workbook(
    file: BinaryIO,
    file_name: str,
    expected: Collection[str],
    names: Sequence[str] | None,
    decimal: DecimalMark | None,
) -> list[tuple[str, pa.Array]]:
    """Return the (header, column) pairs of the sheet whose header has the most `expected` keys.

    `names` are the column names of a sheet without a header. `decimal` is the mark with which
    numbers are formatted in a column that also has text.

    Raises:
        UserError: All sheets are empty, several match equally, a formula has no saved result, or
            Excel converted dates wrongly.
    """
    sheets, unsaved_formulas = _load_sheets(file)
    if not sheets:
        raise UserError(f"{file_name} is empty. It needs a header and a row for each record.")
    headers = {title: _find_header_row(rows, expected) for title, rows in sheets.items()}
    max_match_count = max(match_count for match_count, _ in headers.values())
    titles = [title for title in sheets if headers[title][0] == max_match_count]
    if len(titles) > 1 and (max_match_count or names is not None):
        raise UserError(
            f"{file_name} has more than one sheet that could be the table: "
            f"{format_names(titles)}. Save the table as a workbook with one sheet."
        )
    if references := unsaved_formulas.get(titles[0]):
        raise UserError(
            f"{file_name}, sheet {titles[0]!r}, has formulas without a saved result: "
            f"{format_names(references, 3)}. Recalculate and save it in Excel, or write values."
        )
    rows = sheets[titles[0]][headers[titles[0]][1] :] if names is None else sheets[titles[0]]
    columns = [cells for cells in zip_longest(*rows) if not all(map(_is_blank, cells))]
    if names is None:
        names = ["" if cells[0] is None else str(cells[0]) for cells in columns]
        columns = [cells[1:] for cells in columns]
    return [
        (name, _convert_column(f"{file_name}, column {name!r}", cells, decimal))
        for name, cells in zip(names, columns, strict=True)
    ]


def _load_sheets(file: BinaryIO) -> tuple[dict[str, list[Row]], dict[str, list[str]]]:
    """Return, by sheet title, the non-empty rows and the references of formulas without a result.

    Hidden and empty sheets are omitted. Only a sheet with formulas is parsed twice.
    """
    import openpyxl

    sheets: dict[str, list[Row]] = {}
    unsaved_formulas: dict[str, list[str]] = {}
    for sheet in openpyxl.load_workbook(file, read_only=True).worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # some writers store a wrong range, which would truncate rows
        rows = list(sheet.rows)
        formulas = {cell.coordinate for row in rows for cell in row if cell.data_type == "f"}
        if formulas:
            results = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet.title]
            results.reset_dimensions()
            rows = list(results.rows)
            unsaved_formulas[sheet.title] = _list_unsaved_formulas(rows, formulas)
        row_values = ([cell.value for cell in row] for row in rows)
        sheets[sheet.title] = [row for row in row_values if not all(map(_is_blank, row))]
    return {title: rows for title, rows in sheets.items() if rows}, unsaved_formulas


def _list_unsaved_formulas(rows: Sequence[Sequence[Any]], formulas: Collection[str]) -> list[str]:
    """Return the cell references among `formulas` that have no saved result in `rows`."""
    blank_cells = [
        cell
        for row in rows
        for cell in row
        if cell.value is None and getattr(cell, "coordinate", None) in formulas
    ]
    # The type `str` marks the result "", unless the sheet was never calculated.
    is_calculated = len(blank_cells) < len(formulas)
    return [cell.coordinate for cell in blank_cells if cell.data_type != "str" or not is_calculated]


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _find_header_row(rows: list[Row], expected: Collection[str]) -> tuple[int, int]:
    """Return the highest count of `expected` keys in a row, and the first such row's index."""
    match_counts = [
        len({normalize_column_name(str(cell)) for cell in row}.intersection(expected))
        for row in rows[:MAX_TITLE_ROWS]
    ]
    return max(match_counts), match_counts.index(max(match_counts))


def _convert_column(label: str, cells: Row, decimal: DecimalMark | None) -> pa.Array:
    """Return `cells` as numbers if all are numeric or missing, and otherwise as text."""
    cells = [
        None if isinstance(cell, str) and cell.strip() in _MISSING_STRINGS else cell
        for cell in cells
    ]
    present = [cell for cell in cells if cell is not None]
    if present and all(map(_is_exact_number, present)):
        return pa.array(cells)
    days = [cell.day for cell in present if isinstance(cell, date)]
    text_dates = (cell for cell in present if _TEXT_DATE_PATTERN.match(str(cell)))
    # With the other locale's order, Excel converts only dates whose day could be a month.
    if days and max(days) <= 12 and (example := next(text_dates, None)):
        raise UserError(
            f"{label}: some dates are text, such as {example!r}, and Excel may have swapped the "
            "day and month of the others. Use the original file, or import the dates as text."
        )
    return pa.array([_format_cell(cell, decimal) for cell in cells], pa.string())


def _is_exact_number(cell: object) -> bool:
    return (
        isinstance(cell, int | float)
        and not isinstance(cell, bool)
        and abs(cell) <= MAX_EXACT_NUMBER
    )


def _format_cell(cell: object, decimal: DecimalMark | None) -> str | None:
    if isinstance(cell, date):
        return cell.isoformat()[:10]
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        return None if cell is None else str(cell)
    text = str(cell) if _is_exact_number(cell) else f"{cell:.14E}"  # `parse_ids` rejects the latter
    return text.replace(".", ",") if decimal == "comma" else text
