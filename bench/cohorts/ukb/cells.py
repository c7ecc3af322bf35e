"""Sparse storage for multi-valued fields, whose many columns are mostly blank."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.core.arrays import Ints
from riskbench.io import values
from riskbench.io.table import Table

_EMPTY_INDICES = np.empty(0, np.int32)
_DICTIONARY_TYPE = pa.dictionary(pa.int32(), pa.large_string())
_QUOTES_OR_NONE = r"""^\s*(None$|['"])|['"]\s*$"""
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,\s]+)""")


class SparseCells(NamedTuple):
    """The non-null cells of one field.

    Attributes:
        row: Row index of each cell, shape (cell_count,).
        position: Position of each cell within the field, shape (cell_count,).
        text: Dictionary-encoded text of each cell.
        exported_positions: Every position that the file can hold, whether filled or not.
    """

    row: Ints
    position: Ints
    text: pa.Array
    exported_positions: frozenset[int]


@dataclass(eq=False)
class CellCollector:
    """Accumulates the non-null cells of one field over batches of rows.

    A value's position is that of its column, plus its list index if the cell holds a list.

    Attributes:
        column_positions: Position within the field, by column key.
        list_columns: Keys of the columns whose cells may be lists.
    """

    column_positions: Mapping[str, int]
    list_columns: frozenset[str]
    _row_count: int = 0
    _max_list_length: int = 0
    _rows: list[Ints] = field(default_factory=list)
    _positions: list[Ints] = field(default_factory=list)
    _text: list[pa.Array] = field(default_factory=list)

    def add_batch(self, batch: Table) -> None:
        """Append the non-null cells of `batch`, the next rows of the file."""
        for rows, positions, text in self._iter_nonnull_cells(batch):
            self._rows.append(np.add(rows, self._row_count, dtype=np.int32))
            self._positions.append(positions.astype(np.int32))
            self._text.append(text.cast(pa.large_string()).dictionary_encode())
        self._row_count += len(batch)

    def build_cells(self) -> SparseCells:
        """Return the cells of all the batches added."""
        text = pa.chunked_array(self._text, _DICTIONARY_TYPE).combine_chunks()
        # Strip the quotes of list items on the dictionary, once per distinct value.
        items = pc.replace_substring_regex(text.dictionary, _QUOTES_OR_NONE, "")
        return SparseCells(
            np.concatenate([_EMPTY_INDICES, *self._rows]),
            np.concatenate([_EMPTY_INDICES, *self._positions]),
            pa.DictionaryArray.from_arrays(text.indices, items),
            frozenset([*self.column_positions.values(), *range(self._max_list_length)]),
        )

    def _iter_nonnull_cells(self, batch: Table) -> Iterator[tuple[Ints, Ints, pa.Array]]:
        """Yield (rows, positions, text). Non-null blanks are detected later, in the dictionary."""
        for key in sorted(self.list_columns):
            lists = _parse_lists(batch[key])
            rows = pc.list_parent_indices(lists).to_numpy()
            positions = np.arange(len(rows)) - np.searchsorted(rows, np.arange(len(lists)))[rows]
            self._max_list_length = max(self._max_list_length, positions.max(initial=-1) + 1)
            items = lists.flatten()
            if pa.types.is_nested(batch[key].type):
                items = values.normalize_strings(items)
            yield rows, self.column_positions[key] + positions, items
        # Few people have values at high array indices, so those are all null in most batches.
        keys = [
            key
            for key in self.column_positions
            if key not in self.list_columns and batch[key].null_count < len(batch)
        ]
        if keys:
            cells = pa.concat_arrays(
                [
                    batch[key] if batch.delimiter else values.normalize_strings(batch[key])
                    for key in keys
                ]
            )
            valid_indices = np.flatnonzero(cells.is_valid())
            column, rows = valid_indices // len(batch), valid_indices % len(batch)
            yield (
                rows,
                np.array([self.column_positions[key] for key in keys])[column],
                cells.take(valid_indices),
            )


def _parse_lists(column: pa.Array) -> pa.Array:
    """Parse each cell of `column` from `A|B`, `["A","B"]`, `['A', 'B']` or `['A' 'B']`."""
    if pa.types.is_nested(column.type):
        return column
    cells = values.normalize_strings(column)
    bracketed = pc.starts_with(cells, "[").fill_null(False)
    if pc.any(bracketed).as_py():
        inner = pc.utf8_trim(cells, "[] ")
        pipe_separated = pc.replace_substring(inner, ",", "|")
        # Labels can contain commas, and NumPy separates items with spaces: tokenize both.
        has_labels = pc.and_(bracketed, pc.match_substring_regex(inner, r"[^,]\s|,\s+[a-z]"))
        has_labels = has_labels.fill_null(False)
        parsed = [
            "|".join(map("".join, _ITEM.findall(cell)))
            for cell in inner.filter(has_labels).to_pylist()
        ]
        pipe_separated = pc.replace_with_mask(
            pipe_separated, has_labels, pa.array(parsed, pipe_separated.type)
        )
        cells = pc.if_else(bracketed, pipe_separated, cells)
    return pc.split_pattern(cells, "|")
