"""A sparse table of first occurrences, in coordinate format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Events:
    """First occurrences: in entry j, `person[j]` first had `names[kind[j]]` at `age[j]`.

    There is at most one entry per person and name. The order of entries is unspecified.

    Attributes:
        n_people: The number of rows in the corresponding people table.
        names: The codes or endpoint names.
        person: Row indices in the people table, shape (entry_count,).
        kind: Indices into `names`, shape (entry_count,).
        age: Ages in years, shape (entry_count,).
    """

    n_people: int
    names: tuple[str, ...]
    person: Ints
    kind: Ints
    age: Floats

    def __len__(self) -> int:
        return len(self.age)

    def count_people(self) -> Ints:
        """Return the number of people with each of `names`, shape (len(names),)."""
        return np.bincount(self.kind, minlength=len(self.names))

    def count_recent(self, cutoff_ages: Floats, spans: Iterable[float]) -> Ints:
        """Count each person's entries of under each of `spans` years before their cut-off.

        `cutoff_ages` has shape (n_people,), and the result (n_people, span_count). Later entries
        count too: remove them with `truncate_at`.
        """
        years_since = cutoff_ages[self.person] - self.age
        people = (self.person[years_since < span - TIME_TOLERANCE] for span in spans)
        return np.column_stack([np.bincount(rows, minlength=self.n_people) for rows in people])

    def ages_at(self, name: str) -> Floats:
        """Return each person's age at `name`, shape (n_people,), with inf if it never occurs."""
        ages = np.full(self.n_people, np.inf)
        if name in self.names:
            entries = np.flatnonzero(self.kind == self.names.index(name))
            ages[self.person[entries]] = self.age[entries]
        return ages

    def filter_entries(self, mask: Bools) -> Self:
        """Return the entries selected by the boolean `mask`, of shape (entry_count,)."""
        indices = np.flatnonzero(mask)
        return replace(
            self, person=self.person[indices], kind=self.kind[indices], age=self.age[indices]
        )

    def truncate_at(self, cutoff_ages: Floats) -> Self:
        """Return the entries at or before `cutoff_ages`, which has shape (n_people,)."""
        return self.filter_entries(self.age <= cutoff_ages[self.person] + TIME_TOLERANCE)

    def take(self, rows: Ints) -> Self:
        """Return the entries of the distinct people in `rows`, renumbered in that order."""
        new_row = np.full(self.n_people, -1)
        new_row[rows] = np.arange(len(rows))
        person = new_row[self.person]
        return replace(self, n_people=len(rows), person=person).filter_entries(person >= 0)

    def select(self, names: Sequence[str]) -> Self:
        """Return the entries for `names`, with `kind` indexing them. Unknown names have none."""
        kind = pd.Index(list(names), dtype=object).get_indexer(pd.Index(self.names))[self.kind]
        return replace(self, names=tuple(names), kind=kind).filter_entries(kind >= 0)

    def drop_rare_names(self, min_count: int = 1) -> Self:
        """Return the events without the names that fewer than `min_count` people have."""
        return self.select(
            [self.names[kind] for kind in np.flatnonzero(self.count_people() >= min_count)]
        )
