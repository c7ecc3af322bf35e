"""The join of an export's wide files on participant id."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskbench.cohorts.ukb.fields import Field, select_visit
from riskbench.cohorts.ukb.wide import FieldEntries, WideFile
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.io.table import format_count


class UkbExport:
    """The wide files of an export, joined on participant id.

    Files may partition the fields, the people or both, and must agree where they overlap. The
    `pop_` methods release a field's values, so that a large export is not held twice in memory.

    Attributes:
        ids: The distinct participant ids. Per-person arrays follow this order.
        missing_id_count: Number of rows with a blank id.
    """

    def __init__(self, files: Sequence[WideFile]) -> None:
        self._files, self._visit = files, 0
        self.ids = pd.Index(
            pd.unique(np.concatenate([file.ids.categories for file in files])), dtype=object
        )
        self._person_indices = [
            np.append(self.ids.get_indexer(file.ids.categories), -1).astype(np.int32)[
                file.ids.codes
            ]
            for file in files
        ]
        self.missing_id_count = sum(int((person < 0).sum()) for person in self._person_indices)
        self._field_visits = [
            {(column.field, column.instance) for column in file.scalars}
            | {(field.id, field.visit) for field in file.entries}
            for file in files
        ]

    def select_visit(self, visit: int) -> Self:
        """Return a view whose methods read the visit with index `visit` instead of recruitment."""
        view = copy(self)
        view._visit = visit
        return view

    @property
    def _field_ids(self) -> list[set[int]]:
        """The ids of the fields that each file has at the selected visit."""
        return [
            {field_id for field_id, visit in pairs if visit == self._visit}
            for pairs in self._field_visits
        ]

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, field: Field) -> bool:
        return any(field.id in field_ids for field_ids in self._field_ids)

    def is_in_separate_files(self, field: Field, other: Field) -> bool:
        """Return whether no file contains both `field` and `other`."""
        return not any({field.id, other.id} <= field_ids for field_ids in self._field_ids)

    def mark_listed_people(self, field: Field) -> Bools:
        """Return a mask of the people who have a row in a file that contains `field`."""
        listed = np.zeros(len(self) + 1, bool)
        for field_ids, person in zip(self._field_ids, self._person_indices, strict=True):
            listed[person] |= field.id in field_ids
        return listed[:-1]

    def require_same_ids(self, field: Field) -> None:
        """Raise `UserError` if a file shares too few ids with the files that contain `field`."""
        listed = self.mark_listed_people(field)
        for file, person in zip(self._files, self._person_indices, strict=True):
            require_id_overlap(
                file.name, int(listed[person[person >= 0]].sum()), len(person), listed
            )

    def pop_arrays(self, field: Field) -> dict[int, Floats]:
        """Remove and return `field` by array index, each of shape (person_count,)."""
        columns = {
            column
            for file in self._files
            for column in file.scalars
            if (column.field, column.instance) == (field.id, self._visit)
        }
        return {
            column.array: self._merge_columns(
                str(field), [file.scalars.pop(column, None) for file in self._files]
            )
            for column in sorted(columns)
        }

    def pop_scalar(self, field: Field) -> Floats:
        """Remove and return `field`, shape (person_count,); all NaN if it was not exported."""
        return next(iter(self.pop_arrays(field).values()), np.full(len(self), np.nan))

    def pop_extra_column(self, name: str) -> NDArray[Any]:
        """Remove and return the user-requested column `name`, shape (person_count,)."""
        return self._merge_columns(repr(name), [file.extra.pop(name, None) for file in self._files])

    def pop_entries(self, field: Field) -> FieldEntries:
        """Remove and return the multi-valued `field`, with person indices as its `row`."""
        parts = []
        for file, person in zip(self._files, self._person_indices, strict=True):
            if part := file.entries.pop(select_visit(field, self._visit), None):
                row = person[part.row]
                has_id = row >= 0 if self.missing_id_count else slice(None)
                row, position, value = row[has_id], part.position[has_id], part.value[has_id]
                parts.append(replace(part, row=row, position=position, value=value))
        empty = np.empty(0, np.int32)
        empty_entries = FieldEntries(empty, empty, empty, pd.Index([], dtype=object), frozenset())
        return reduce(_concatenate_entries, parts) if parts else empty_entries

    def reject_conflicts(self, description: str, people: Ints) -> None:
        """Raise `UserError` unless `people`, the indices with conflicting values, is empty."""
        if len(people):
            raise UserError(
                f"The files of cohort.path disagree on {description} for "
                f"{format_count(len(np.unique(people)), 'participant')}, such as "
                f"{self.ids[people[0]]}. Keep each field from one release only."
            )

    def _merge_columns(
        self, description: str, columns: Sequence[NDArray[Any] | None]
    ) -> NDArray[Any]:
        parts = [
            (cells, person)
            for cells, person in zip(columns, self._person_indices, strict=True)
            if cells is not None
        ]
        joined = np.full(len(self), np.nan, np.result_type(*(cells for cells, _ in parts)))
        for index, (cells, person) in enumerate(parts):
            has_value = (person >= 0) & ~pd.isna(cells)
            person, cells = person[has_value], cells[has_value]
            if index:
                earlier = joined[person]
                self.reject_conflicts(description, person[~pd.isna(earlier) & (earlier != cells)])
            joined[person] = cells
        return joined


def require_id_overlap(file_name: str, shared_count: int, id_count: int, listed: Bools) -> None:
    """Raise `UserError` if a file appears to come from another UK Biobank application.

    Applications draw ids from the same range, so some match by chance. At least half of the
    smaller set must match.

    Args:
        file_name: The file, for the message.
        shared_count: Number of its ids that are among the reference people.
        id_count: Number of ids in the file.
        listed: Mask of the reference people.
    """
    if shared_count < min(id_count, int(listed.sum())) / 2:
        raise UserError(
            f"{file_name}: only {shared_count:,} of its {id_count:,} ids belong to the "
            "participants whose sex was exported. Ids differ between applications: export every "
            "file from the same one."
        )


def _concatenate_entries(first: FieldEntries, second: FieldEntries) -> FieldEntries:
    labels, value = first.labels.append(second.labels).unique(), second.value
    if len(second.labels):
        value = labels.get_indexer(second.labels)[value]
    return FieldEntries(
        np.concatenate([first.row, second.row]),
        np.concatenate([first.position, second.position]),
        np.concatenate([first.value, value]),
        labels,
        first.exported_positions | second.exported_positions,
    )
