"""A sparse table of repeated measurements, in coordinate format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints

_BLOCK_SIZE, _INDEX_BITS = 1 << 13, 32
_INDEX_MASK = (1 << _INDEX_BITS) - 1


class MeasurementSummary(NamedTuple):
    """Summaries of each person's values. The arrays have shape (person_count, name_count).

    Attributes:
        latest: The most recent value, or NaN if there is none.
        latest_age: The age in years at that value, or NaN.
        mean: The mean of all values, or NaN.
        value_count: The number of values.
    """

    latest: Floats
    latest_age: Floats
    mean: Floats
    value_count: Floats

    def merge(self, other: "MeasurementSummary") -> "MeasurementSummary":
        """Return the summary of both sets of values. At equal ages, `self` has the latest."""
        is_newer = (other.latest_age > self.latest_age + TIME_TOLERANCE) | (self.value_count == 0)
        value_count = self.value_count + other.value_count
        total = np.nan_to_num(self.mean) * self.value_count
        total += np.nan_to_num(other.mean) * other.value_count
        return MeasurementSummary(
            np.where(is_newer, other.latest, self.latest),
            np.where(is_newer, other.latest_age, self.latest_age),
            total / np.where(value_count > 0, value_count, np.nan),
            value_count,
        )


@dataclass(frozen=True, eq=False)
class Measurements:
    """Repeated values: in entry j, `person[j]` had `value[j]` of `names[kind[j]]` at `age[j]`.

    The entries of one person and name are adjacent, in order of increasing age. `from_entries`
    establishes that order, and the methods preserve it.

    Attributes:
        n_people: The number of rows in the corresponding people table.
        names: The measurements' names, which include their units, such as `hdl_mgdl`.
        person: Row indices in the people table, shape (entry_count,).
        kind: Indices into `names`, shape (entry_count,).
        age: Ages in years, shape (entry_count,).
        value: Finite values, shape (entry_count,).
    """

    n_people: int
    names: tuple[str, ...]
    person: Ints
    kind: Ints
    age: Floats
    value: Floats

    @classmethod
    def create_empty(cls, n_people: int) -> Self:
        """Return a table without names or entries, for `n_people` people."""
        indices, numbers = np.empty(0, np.int32), np.empty(0)
        return cls(n_people, (), indices, indices, numbers, numbers)

    @classmethod
    def from_entries(
        cls,
        n_people: int,
        names: Sequence[str],
        person: Ints,
        kind: Ints,
        age: Floats,
        value: Floats,
    ) -> Self:
        """Sort entries given in any order. The arguments are the attributes of the same names.

        The distinct values of one person, name and age are averaged, so that neither the order of
        rows nor a repeated row changes the result. If they are just 0 and 1, as when one course of
        a drug ends on the day that the next starts, the result is 1.
        """
        if not len(age):
            return replace(cls.create_empty(n_people), names=tuple(names))
        # A lexsort of all entries is bound by cache misses. So they are first grouped by person,
        # with one integer sort of (person, index), and then sorted in blocks of whole people.
        order = person.astype(np.int64) << _INDEX_BITS
        order |= np.arange(len(age), dtype=np.uint32)
        order.sort()
        starts = np.unique(np.searchsorted(order, order[::_BLOCK_SIZE] & ~_INDEX_MASK))
        columns = [np.empty(len(age), dtype) for dtype in (np.int32, np.int32, float, float)]
        size = 0
        for keys in np.split(order, starts[1:]):
            rows = keys & _INDEX_MASK
            series = (keys >> _INDEX_BITS) * len(names) + kind[rows]
            series, *numbers = _sort_and_average(series, age[rows], value[rows])
            for column, part in zip(
                columns, (*np.divmod(series, len(names)), *numbers), strict=True
            ):
                column[size : size + len(part)] = part
            size += len(series)
        return cls(n_people, tuple(names), *(column[:size] for column in columns))

    def __len__(self) -> int:
        return len(self.age)

    def count_people(self) -> Ints:
        """Return the number of people with a value of each of `names`, shape (len(names),)."""
        return np.bincount(self.kind[self._find_series_starts()], minlength=len(self.names))

    def group_by_name(self) -> list[Ints]:
        """Return the indices of the entries of each of `names`."""
        return group_indices(self.kind, len(self.names))

    def filter_entries(self, mask: Bools) -> Self:
        """Return the entries selected by the boolean `mask`, of shape (entry_count,)."""
        indices = np.flatnonzero(mask)
        return replace(
            self,
            person=self.person[indices],
            kind=self.kind[indices],
            age=self.age[indices],
            value=self.value[indices],
        )

    def truncate_at(self, cutoff_ages: Floats) -> Self:
        """Return the entries at or before `cutoff_ages`, which has shape (n_people,)."""
        return self.filter_entries(self.age <= (cutoff_ages + TIME_TOLERANCE)[self.person])

    def take(self, rows: Ints) -> Self:
        """Return the entries of the distinct people in `rows`, renumbered in that order."""
        order, bounds = self._person_index
        starts, counts = bounds[:-1][rows], np.diff(bounds)[rows]
        indices = np.repeat(starts - (np.cumsum(counts) - counts), counts)
        indices += np.arange(len(indices))
        indices = indices if order is None else order[indices]
        person = np.repeat(np.arange(len(rows), dtype=np.int32), counts)
        columns = self.kind[indices], self.age[indices], self.value[indices]
        return type(self)(len(rows), self.names, person, *columns)

    def select(self, names: Sequence[str]) -> Self:
        """Return the entries for `names`, with `kind` indexing them. Unknown names have none."""
        if tuple(names) == self.names:
            return self
        new_kind = pd.Index(list(names), dtype=object).get_indexer(pd.Index(self.names))
        kind = new_kind.astype(np.int32)[self.kind]
        return replace(self, names=tuple(names), kind=kind).filter_entries(kind >= 0)

    def drop_unused_names(self) -> Self:
        """Return the table without the names that have no entries."""
        counts = np.bincount(self.kind, minlength=len(self.names))
        return self.select([self.names[kind] for kind in np.flatnonzero(counts)])

    def summarize(self) -> MeasurementSummary:
        """Summarise each person's values of each of `names`, in time linear in the entries."""
        shape = self.n_people, len(self.names)
        latest, latest_age, mean = (np.full(shape, np.nan) for _ in range(3))
        summary = MeasurementSummary(latest, latest_age, mean, np.zeros(shape))
        if len(self):
            starts = self._find_series_starts()
            stops = np.append(starts[1:], len(self))
            cells = self.person[starts], self.kind[starts]
            latest[cells], latest_age[cells] = self.value[stops - 1], self.age[stops - 1]
            mean[cells] = np.add.reduceat(self.value, starts) / (stops - starts)
            summary.value_count[cells] = stops - starts
        return summary

    @cached_property
    def _person_index(self) -> tuple[Ints | None, Ints]:
        """The order of the entries by person (None if they have it), and each person's bounds."""
        is_sorted = (self.person[1:] >= self.person[:-1]).all()
        order = None if is_sorted else np.argsort(self.person, kind="stable")
        return order, np.append(0, np.cumsum(np.bincount(self.person, minlength=self.n_people)))

    def _find_series_starts(self) -> Ints:
        """Return the index of the first entry of each person and name."""
        return np.flatnonzero(_mark_changes(self.person) | _mark_changes(self.kind))


def group_indices(groups: Ints, group_count: int) -> list[Ints]:
    """Return the increasing indices at which `groups` equals 0, 1, ..., `group_count` - 1."""
    # NumPy sorts integers of up to 16 bits in linear time.
    order = np.argsort(groups.astype(np.min_scalar_type(group_count)), kind="stable")
    return [*np.split(order, np.cumsum(np.bincount(groups, minlength=group_count)))[:-1]]


def _sort_and_average(series: Ints, age: Floats, value: Floats) -> tuple[Ints, Floats, Floats]:
    """Sort by `series` and `age`, and average the distinct values of each pair."""
    # Two unstable sorts, which NumPy vectorises, take a third of the time of `np.lexsort`.
    order = np.argsort(age)
    order = order[np.argsort((series[order] - series.min()) * len(age) + np.arange(len(age)))]
    series, age, value = series[order], age[order], value[order]
    is_first = _mark_changes(series) | _mark_changes(age)
    if is_first.all():
        return series, age, value
    group = np.cumsum(is_first) - 1
    tied = np.flatnonzero(np.bincount(group)[group] > 1)
    value[tied] = value[tied[np.lexsort((value[tied], group[tied]))]]
    is_distinct = is_first | _mark_changes(value)
    counts = np.bincount(group[is_distinct])
    mean = np.bincount(group[is_distinct], value[is_distinct]) / counts
    mean[(counts == 2) & (value[is_first] == 0) & (mean == 0.5)] = 1
    return series[is_first], age[is_first], mean


def _mark_changes(values: Floats | Ints) -> Bools:
    """Return whether each of `values` is the first, or differs from its predecessor."""
    is_changed = np.ones(len(values), bool)
    is_changed[1:] = values[1:] != values[:-1]
    return is_changed
