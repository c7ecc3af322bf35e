"""An input table of unparsed Arrow columns, and the options for parsing it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.core.arrays import Bools
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice

DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal["point", "comma"]
ID_KEYS = ("id", "eid", "f.eid", "participant.eid", "person_id", "subject_id")


@dataclass(frozen=True)
class ParseOptions:
    """Options for parsing a table. `date_order` and `decimal` are inferred where they are None.

    `section` is the config section of those two settings, for error messages. `encoding` is
    `cohort.encoding`, or None for a file outside the cohort's settings, which must be UTF-8.
    """

    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    section: str = "cohort"
    encoding: str | None = None

    def __post_init__(self) -> None:
        validate_optional_choice(f"{self.section}.date_order", self.date_order, ("dmy", "mdy"))
        validate_optional_choice(f"{self.section}.decimal", self.decimal, ("point", "comma"))
        if self.encoding is not None:
            try:
                "".encode(self.encoding)  # unlike codecs.lookup, rejects binary codecs such as hex
            except (LookupError, TypeError, ValueError) as error:
                raise UserError(
                    "cohort.encoding must be a text encoding such as utf-8, cp1252 or utf-16, "
                    f"not {self.encoding!r}."
                ) from error


@dataclass(frozen=True, eq=False)
class Table:
    """Arrow columns indexed by `normalize_column_name`. `name` labels it in error messages."""

    name: str
    columns: Mapping[str, pa.Array]
    parse_options: ParseOptions
    delimiter: str | None = None

    @classmethod
    def from_columns(
        cls,
        name: str,
        columns: Iterable[tuple[str, pa.Array]],
        parse_options: ParseOptions,
        delimiter: str | None = None,
    ) -> Self:
        """Build a table from (header, column) pairs, dropping unnamed columns (R row names)."""
        columns_by_key: dict[str, pa.Array] = {}
        for header, column in columns:
            if (key := normalize_column_name(header)) in columns_by_key:
                raise UserError(f"{name} has two columns named {key!r}. Rename or remove one.")
            if key:
                columns_by_key[key] = column
        return cls(name, columns_by_key, parse_options, delimiter)

    @classmethod
    def from_frame(cls, name: str, frame: pd.DataFrame, parse_options: ParseOptions) -> Self:
        """Build a table from the columns of `frame`, ignoring its index."""
        return cls.from_columns(
            name,
            ((str(key), convert_to_arrow(cells)) for key, cells in frame.items()),
            parse_options,
        )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, key: str) -> bool:
        return key in self.columns

    def __getitem__(self, key: str) -> pa.Array:
        if key not in self:
            raise self.make_missing_column_error(repr(key))
        return self.columns[key]

    def filter_rows(self, row_mask: Bools) -> Self:
        """Return the rows where `row_mask`, of shape (rows,), is true."""
        arrow_mask = pa.array(row_mask)
        return replace(
            self, columns={key: cells.filter(arrow_mask) for key, cells in self.columns.items()}
        )

    def make_missing_column_error(self, expected: str) -> UserError:
        """Return the error for a missing column, which `expected` describes."""
        column_names = ", ".join(list(self.columns)[:30]) or "none"
        return UserError(
            f"{self.name} has no column {expected}. Add or rename one; "
            f"its columns are: {column_names}."
        )

    def reject_rows(self, key: str, is_invalid: Bools, problem: str, remedy: str) -> None:
        """Raise `UserError` with `problem` and `remedy` if any row of column `key` `is_invalid`."""
        if not is_invalid.any():
            return
        row = int(np.argmax(is_invalid))
        cell = self[key][row].as_py()
        example = "a blank" if cell is None else repr(str(cell))
        id_key = next((name for name in ID_KEYS if name in self), key)
        if id_key != key:
            example += f" (id {self[id_key][row].as_py()})"
        raise UserError(
            f"{self.name}, column {key!r}: {format_count(int(is_invalid.sum()), 'row')} "
            f"with {problem}, such as {example}. {remedy}"
        )


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in "3 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def validate_optional_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise `UserError` unless `value`, of the setting `name`, is None or one of `choices`."""
    if value is not None:
        validate_choice(name, value, choices)


def convert_to_arrow(cells: "pd.Series[Any]") -> pa.Array:
    """Return `cells` as an Arrow array; as strings if their types are mixed."""
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of mixed types
        column = pa.array(cells.astype(str).where(cells.notna()), from_pandas=True)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
