"""Reader for a wide file: one row per participant, one or more columns per field."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.tables import baseline
from riskbench.cohorts.tables.people import DUPLICATE_ID_REMEDY
from riskbench.cohorts.ukb import decoding, fields
from riskbench.cohorts.ukb.cells import CellCollector, SparseCells
from riskbench.cohorts.ukb.fields import Field, FieldKind
from riskbench.cohorts.ukb.headers import ID_KEYS, FieldColumn
from riskbench.cohorts.ukb.layout import FileLayout
from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.data import icd
from riskbench.io import limits, values
from riskbench.io.concurrency import prefetch_items, run_concurrently
from riskbench.io.row_batches import compact_batch, concatenate_batches
from riskbench.io.table import Table
from riskbench.io.table_files import read_batches

VOCABULARIES = {FieldKind.ICD9: icd.ICD9, FieldKind.ICD10: icd.ICD10}


@dataclass(frozen=True, eq=False)
class FieldEntries:
    """The decoded values of a multi-valued field.

    Attributes:
        row: Row index of each value, shape (value_count,).
        position: Position of each value within the field, shape (value_count,).
        value: Numbers, ordinal days or indices into `labels`, shape (value_count,).
        labels: The distinct ICD codes; empty for other kinds of field.
        exported_positions: The positions that the file has columns for.
    """

    row: Ints
    position: Ints
    value: NDArray[Any]
    labels: "pd.Index[str]"
    exported_positions: frozenset[int]


@dataclass(frozen=True, eq=False)
class WideFile:
    """The decoded contents of one wide file.

    Attributes:
        name: The file name.
        ids: Participant id of each row.
        scalars: Single-valued columns, each of shape (row_count,).
        entries: Multi-valued fields.
        extra: User-requested columns by name, each of shape (row_count,).
    """

    name: str
    ids: pd.Categorical
    scalars: dict[FieldColumn, Floats]
    entries: dict[Field, FieldEntries]
    extra: dict[str, baseline.ColumnValues]


def read_wide_file(
    layout: FileLayout,
    selected_fields: Sequence[Field],
    extra: Mapping[str, FieldColumn],
    settings: ReaderSettings,
) -> WideFile:
    """Read and decode only the `selected_fields` and `extra` columns that `layout` has."""
    keys = {
        field: field_keys
        for field in selected_fields
        if (field_keys := layout.get_field_keys(field))
    }
    collectors = {
        field: _make_collector(field, keys[field])
        for field in keys
        if field.kind in fields.MULTI_VALUED
    }
    scalar_keys = {
        column: key for field in keys.keys() - collectors for column, key in keys[field].items()
    }
    extra_keys = {
        name: layout.columns[column] for name, column in extra.items() if column in layout.columns
    }
    kinds = {key: fields.BY_ID[column.field].kind for column, key in scalar_keys.items()}
    numeric = {key for key, kind in kinds.items() if kind in (FieldKind.NUMBER, FieldKind.AMOUNT)}
    table = _read_columns(
        layout, [*scalar_keys.values(), *extra_keys.values()], numeric, collectors, settings
    )

    cells_by_field = {field: collectors.pop(field).build_cells() for field in list(collectors)}
    date_columns = {key: table[key] for key, kind in kinds.items() if kind is FieldKind.DATE}
    date_columns |= {
        _format_column_range(keys[field]): cells_by_field[field].text
        for field in cells_by_field
        if field.kind is FieldKind.DATES
    }
    ids, days = run_concurrently(
        partial(_read_ids, table, layout.id_key),
        partial(decoding.read_days, replace(table, columns=date_columns), sorted(date_columns)),
    )

    entries = {}
    for field in list(cells_by_field):
        sparse_cells, name = cells_by_field.pop(field), _format_column_range(keys[field])
        cell_ids = pa.DictionaryArray.from_arrays(sparse_cells.row, table[layout.id_key])
        cells = replace(table, columns={"id": cell_ids, name: sparse_cells.text})
        entries[field] = _decode_entries(field, sparse_cells, cells, name, days.pop(name, None))

    extras = {name: decoding.read_untyped_field(table, key) for name, key in extra_keys.items()}
    numbers, columns = {}, dict(table.columns)
    table = replace(table, columns=columns)
    for column, key in sorted(scalar_keys.items()):
        field = fields.BY_ID[column.field]
        numbers[column] = (
            days[key] if key in days else decoding.read_numbers(table, key, field, settings.female)
        )
        del columns[key]
    return WideFile(table.name, ids, numbers, entries, extras)


def _read_ids(table: Table, key: str) -> pd.Categorical:
    ids = values.parse_ids(table, key)
    values.reject_duplicate_ids(table, key, ids.codes, DUPLICATE_ID_REMEDY)
    return ids


def _decode_entries(
    field: Field, sparse_cells: SparseCells, cells: Table, key: str, days: Floats | None
) -> FieldEntries:
    value: NDArray[Any]
    labels: pd.Index[str] = pd.Index([], dtype=object)
    if field.kind in VOCABULARIES:
        codes = decoding.read_codes(cells, key, VOCABULARIES[field.kind])
        value, labels, has_value = codes.codes, codes.categories, ~codes.isna()
    else:
        value = decoding.read_numbers(cells, key, field) if days is None else days
        has_value = ~np.isnan(value)
    rows = slice(None) if has_value.all() else has_value
    return FieldEntries(
        sparse_cells.row[rows],
        sparse_cells.position[rows],
        value[rows],
        labels,
        sparse_cells.exported_positions,
    )


def _read_columns(
    layout: FileLayout,
    scalar_keys: Sequence[str],
    numeric_keys: Collection[str],
    collectors: Mapping[Field, CellCollector],
    settings: ReaderSettings,
) -> Table:
    """Read the id and `scalar_keys` columns, in one pass that also fills `collectors`.

    The `numeric_keys` columns are converted while the next batch is parsed.
    """
    retained_keys = (layout.id_key, *scalar_keys)
    required_keys = {
        *retained_keys,
        *(key for collector in collectors.values() for key in collector.column_positions),
    }

    def reduce_batch(batch: Table) -> Table:
        for field, collector in collectors.items():
            if field.kind is FieldKind.ICD9:
                decoding.require_text_columns(batch, collector.column_positions)
            collector.add_batch(batch)
        return compact_batch(
            replace(batch, columns={key: batch[key] for key in retained_keys}), numeric_keys
        )

    batches = read_batches(layout.path, ID_KEYS, settings.parse_options, required_keys)
    table = concatenate_batches(map(reduce_batch, prefetch_items(batches)), limits.PEOPLE)
    if not len(table):
        raise UserError(f"{table.name} has a header but no rows. Export it again.")
    return table


def _make_collector(field: Field, keys: Mapping[FieldColumn, str]) -> CellCollector:
    can_hold_lists = not field.has_record_instances and field is not fields.FIRST_OCCURRENCES
    return CellCollector(
        {key: _get_position(field, column) for column, key in keys.items()},
        frozenset(key for column, key in keys.items() if can_hold_lists and not column.array),
    )


def _get_position(field: Field, column: FieldColumn) -> int:
    """Return the index that pairs a code with its date: a registry's instance, else the array."""
    return column.instance if field.has_record_instances else column.array


def _format_column_range(keys: Mapping[FieldColumn, str]) -> str:
    first, last = keys[min(keys)], keys[max(keys)]
    return first if first == last else f"{first} to {last}"
