"""People's risk intervals and first diagnoses, in the form that both estimators use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from riskbench import TIME_TOLERANCE, Bools, Endpoint, Events, Floats, Ints
from riskbench.models.aladynoulli.age_grid import AgeGrid

SEXES = ("female", "male")


def get_endpoint_sexes(endpoints: Sequence[Endpoint]) -> Bools:
    """Return whether each sex is at risk of each endpoint, as (sexes, endpoints)."""
    return np.array([[endpoint.sex in (None, sex) for endpoint in endpoints] for sex in SEXES])


def concatenate_columns(first: Iterable[Any], second: Iterable[Any]) -> list[Any]:
    """Concatenate each array of `first` with the corresponding array of `second`."""
    return [np.concatenate(parts) for parts in zip(first, second, strict=True)]


class Gaps(NamedTuple):
    """Age intervals `(start, stop]` in which `person` is observed but not at risk of `row`."""

    person: Ints
    row: Ints
    start: Floats
    stop: Floats


@dataclass(frozen=True, eq=False)
class RiskRecords:
    """Follow-up and events. A person is at risk of a row over `(start, stop]`, until its event.

    Attributes:
        sex: Each person's index in `SEXES`.
        start: Entry ages.
        stop: Exit ages.
        events: First occurrences. `events.names` label the rows of φ.
        recruitment_age: If set, the last row is death, with no time at risk before this age.
    """

    sex: Ints
    start: Floats
    stop: Floats
    events: Events
    recruitment_age: Floats | None = None

    @classmethod
    def from_people(
        cls, people: pd.DataFrame, events: Events, stop: Floats, bands: AgeGrid
    ) -> Self:
        """Build records from `start_age`, or the grid's start if later, to the ages in `stop`."""
        start = np.maximum(people["start_age"].to_numpy(float), bands.first)
        sex = (people["sex"] == SEXES[1]).to_numpy().astype(np.int64)
        return cls(sex, start, np.maximum(start, stop), events.truncate_at(stop))

    def __len__(self) -> int:
        return len(self.sex)

    @property
    def row_count(self) -> int:
        return len(self.events.names)

    @property
    def is_incident(self) -> Bools:
        """Whether each event is after entry. The others are prevalent."""
        return self.events.age > self.start[self.events.person] + TIME_TOLERANCE

    def with_death(self, recruitment_age: Floats, died: Bools) -> Self:
        """Return records with a last row for death, which occurs at `stop` where `died`."""
        death_indices = np.flatnonzero(
            died & (self.stop > np.maximum(self.start, recruitment_age) + TIME_TOLERANCE)
        )
        events = replace(
            self.events,
            names=(*self.events.names, "death"),
            person=np.concatenate([self.events.person, death_indices]),
            kind=np.concatenate([self.events.kind, np.full(len(death_indices), self.row_count)]),
            age=np.concatenate([self.events.age, self.stop[death_indices]]),
        )
        return replace(self, events=events, recruitment_age=recruitment_age)

    def filter_by_sex(self, allowed: Bools) -> Self:
        """Return records without the events for which `allowed` (sexes, rows) is false."""
        keep = allowed[self.sex[self.events.person], self.events.kind]
        return replace(self, events=self.events.filter_entries(keep))

    def find_gaps(self) -> Gaps:
        """Return the time not at risk: after each event and, for death, before recruitment."""
        person = self.events.person
        start = np.clip(self.events.age, self.start[person], self.stop[person])
        after_event = Gaps(person, self.events.kind, start, self.stop[person])
        if self.recruitment_age is None:
            return after_event
        immortal = Gaps(
            np.arange(len(self)),
            np.full(len(self), self.row_count - 1),
            self.start,
            np.clip(self.recruitment_age, self.start, self.stop),
        )
        return Gaps(*concatenate_columns(after_event, immortal))

    def split_groups(self, groups: Sequence[Ints]) -> list[Self]:
        """Return the records of each disjoint group of row indices, in one pass over the events."""
        group, index_in_group = np.full(len(self), len(groups)), np.zeros(len(self), dtype=np.int64)
        for index, people in enumerate(groups):
            group[people], index_in_group[people] = index, np.arange(len(people))
        events = self.events
        # The narrowest type sorts fastest.
        event_group = group.astype(np.min_scalar_type(len(groups)))[events.person]
        order = np.argsort(event_group, kind="stable")
        ends = np.bincount(event_group, minlength=len(groups) + 1).cumsum()[:-1]
        return [
            replace(
                self,
                sex=self.sex[people],
                start=self.start[people],
                stop=self.stop[people],
                events=Events(
                    len(people),
                    events.names,
                    index_in_group[events.person[event_indices]],
                    events.kind[event_indices],
                    events.age[event_indices],
                ),
                recruitment_age=None
                if self.recruitment_age is None
                else self.recruitment_age[people],
            )
            for people, event_indices in zip(groups, np.split(order, ends), strict=False)
        ]

    def group_people(self, people: Ints, max_size: int) -> list[Ints]:
        """Partition the indices `people` by sex and exit age into groups of at most `max_size`."""
        groups: list[Ints] = []
        for sex in range(len(SEXES)):
            if len(same_sex := people[self.sex[people] == sex]):
                same_sex = same_sex[np.argsort(self.stop[same_sex], kind="stable")]
                groups += np.array_split(same_sex, -(-len(same_sex) // max_size))
        return groups

    def split_tiles(self, max_size: int) -> list[tuple[Ints, Self]]:
        """Partition everyone with `group_people`, and return each group's indices and records."""
        groups = self.group_people(np.arange(len(self)), max_size)
        return list(zip(groups, self.split_groups(groups), strict=True))
