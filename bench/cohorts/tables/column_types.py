"""Validation of the Arrow types of a table's columns."""

from collections.abc import Iterable

import pyarrow as pa

from riskbench.core.errors import UserError
from riskbench.core.patterns import match_patterns
from riskbench.io.table import Table


def reject_nested_columns(table: Table, patterns: Iterable[str]) -> None:
    """Raise `UserError` if a column of `table` that matches `patterns` holds lists or records."""
    is_checked = match_patterns(patterns, table.columns)
    for (key, cells), is_match in zip(table.columns.items(), is_checked, strict=True):
        if is_match and pa.types.is_nested(cells.type):
            raise UserError(
                f"{table.name}, column {key!r}: its type is {cells.type}. It needs one value per "
                "row, not lists or records. Flatten it (pandas' explode, tidyr::unnest)."
            )
