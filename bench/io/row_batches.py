"""Compaction and concatenation of row batches.

Strings use several times the memory of typed values, and allocation costs more than parsing.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from riskbench.core.patterns import match_patterns
from riskbench.io import values
from riskbench.io.limits import SizeLimit
from riskbench.io.table import Table

_ID_KEY_PATTERN, _DATE_KEY_PATTERN = re.compile(r"(.*[._])?e?id"), re.compile(r"(.*_)?date")


def concatenate_batches(batches: Iterable[Table], limit: SizeLimit | None = None) -> Table:
    """Concatenate one or more `batches`, copying one column at a time to bound peak memory.

    Raises `UserError` as soon as the row count exceeds `limit`.
    """
    chunks: dict[str, list[pa.Array]] = {}
    row_count = 0
    for batch in batches:
        row_count += len(batch)
        if limit:
            limit.validate_count(batch.name, row_count)
        for key, cells in batch.columns.items():
            chunks.setdefault(key, []).append(cells)
    table = replace(
        batch, columns={key: _concatenate_chunks(chunks.pop(key)) for key in list(chunks)}
    )
    pa.default_memory_pool().release_unused()
    return table


def compact_batch(
    batch: Table, numeric: Collection[str] = (), repeating: Collection[str] = ()
) -> Table:
    """Return `batch` with its id, date and `numeric` columns cast where no information is lost.

    The `repeating` columns are dictionary-encoded. Both arguments are patterns of column keys.
    """

    def compact_column(key: str, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():
            return cells
        if match_patterns(numeric, [key]):
            return values.try_cast_to_float(batch, key)
        with suppress(pa.ArrowInvalid):
            if _ID_KEY_PATTERN.fullmatch(key) and _has_no_leading_zeros(cells):
                return values.cast_column(cells, pa.int64())
            if _DATE_KEY_PATTERN.fullmatch(key):
                return values.cast_column(cells, pa.date32())
        return cells.dictionary_encode() if match_patterns(repeating, [key]) else cells

    return replace(
        batch, columns={key: compact_column(key, cells) for key, cells in batch.columns.items()}
    )


def _has_no_leading_zeros(cells: pa.Array) -> bool:
    """Return whether every cell would keep its zeros if cast to an integer."""
    starts_with_zero = pc.or_(pc.starts_with(cells, "0"), pc.starts_with(cells, "-0"))
    return not pc.any(pc.not_equal(cells.filter(starts_with_zero), "0")).as_py()


def _concatenate_chunks(chunks: list[pa.Array]) -> pa.Array:
    """Concatenate `chunks`, as strings if their types differ."""
    if len(chunks) == 1:
        return chunks[0]
    data_type = chunks[0].type
    if any(chunk.type != data_type for chunk in chunks):
        return pa.concat_arrays(list(map(values.normalize_strings, chunks)))
    # The result can overflow 32-bit string offsets, or a dictionary's index type.
    if data_type == pa.string():
        data_type = pa.large_string()
    elif pa.types.is_dictionary(data_type):
        data_type = pa.dictionary(pa.int32(), data_type.value_type)
    return pa.concat_arrays([chunk.cast(data_type) for chunk in chunks])
