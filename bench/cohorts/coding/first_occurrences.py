"""Reduction of repeated records to first occurrences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from riskbench.core.arrays import Floats, Ints
from riskbench.data.events import Events


def _sort_keys(keys: Ints) -> Ints:
    """Sort `keys` in place, and return their original row indices.

    Packing key and index into one integer sorts three times as fast as `argsort`.
    """
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        rows = np.argsort(keys)
        keys[:] = keys[rows]
        return rows
    rows = np.arange(len(keys), dtype=np.int32)
    keys <<= index_bits
    keys |= rows
    keys.sort()
    np.bitwise_and(keys, (1 << index_bits) - 1, out=rows, casting="unsafe")
    keys >>= index_bits
    return rows


def _find_min_ages(keys: Ints, age: Floats) -> tuple[Ints, Floats]:
    """Return the sorted distinct `keys` and the minimum `age` of each. Overwrites `keys`."""
    age = age[_sort_keys(keys)]
    is_first = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
    repeats = np.flatnonzero(~is_first)
    if not len(repeats):
        return keys, age
    repeat_ages, age = age[repeats], age[is_first]
    np.minimum.at(age, repeats - np.arange(1, len(repeats) + 1), repeat_ages)
    return keys[is_first], age


def find_first_occurrences(
    person_count: int, names: tuple[str, ...], person: Ints, code_index: Ints, age: Floats
) -> Events:
    """Return the earliest entry for each person and name, ordered by name and then by person.

    Args:
        person_count: Number of people in the cohort.
        names: The code names.
        person: Person index of each entry, shape (entry_count,).
        code_index: Index into `names` of each entry.
        age: Age at each entry, in years.
    """
    pair_keys: Ints = np.multiply(code_index, person_count, dtype=np.int64)
    pair_keys += person
    pair_keys, age = _find_min_ages(pair_keys, age)
    code_index = pair_keys // person_count
    return Events(
        person_count, names, np.remainder(pair_keys, person_count, out=pair_keys), code_index, age
    )


def group_events(events: Events, members: Mapping[str, Sequence[int]]) -> Events:
    """Return each person's first event in each group of codes.

    Args:
        events: Ordered by name and then by person, as the result is.
        members: By group name, indices into `events.names`.
    """
    if list(members.values()) == [[code_index] for code_index in range(len(events.names))]:
        return replace(events, names=tuple(members))
    bounds = np.searchsorted(events.kind, np.arange(len(events.names) + 1))
    people: list[Ints] = [np.empty(0, np.int64)]
    ages: list[Floats] = [np.empty(0)]
    for code_indices in members.values():
        slices = [
            slice(0, 0),
            *(slice(bounds[code_index], bounds[code_index + 1]) for code_index in code_indices),
        ]
        person, age = _find_min_ages(
            np.concatenate([events.person[rows] for rows in slices], dtype=np.int64),
            np.concatenate([events.age[rows] for rows in slices]),
        )
        people.append(person)
        ages.append(age)
    code_index = np.repeat(
        np.arange(len(members)), [len(group_people) for group_people in people[1:]]
    )
    return Events(
        events.n_people, tuple(members), np.concatenate(people), code_index, np.concatenate(ages)
    )
