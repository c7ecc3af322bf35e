"""Sorting by group and score, and rank sums over all pairs within a group."""

import numpy as np
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.metrics.inputs import encode_groups, validate_numbers


def sort_within_groups(
    risk: ArrayLike, groups: ArrayLike | None, person_count: int
) -> tuple[Ints, Floats, Ints]:
    """Sort by group and then by increasing `risk`. Both have shape (person_count,).

    Returns:
        The sorting permutation, and the risks and integer group codes in that order.
    """
    score, group = validate_numbers("risk", risk, person_count), encode_groups(groups, person_count)
    if not person_count:
        return np.arange(0), score, group
    # Sorting integers is several times as fast as `argsort`. Each key packs the group, as many
    # leading bits of the score as fit, and the row index.
    row_bits, group_bits = person_count.bit_length(), int(group.max()).bit_length()
    keys = _extract_leading_bits(score, 63 - row_bits - group_bits)
    keys <<= row_bits
    keys |= np.arange(person_count)
    keys |= np.left_shift(group, 63 - group_bits, dtype=np.int64, casting="unsafe")
    keys.sort()
    order = keys & ((1 << row_bits) - 1)
    sorted_score = score[order]
    keys >>= row_bits
    same_key = keys[1:] == keys[:-1]
    if (same_key & (sorted_score[1:] < sorted_score[:-1])).any():
        colliding = np.flatnonzero(np.append(same_key, False) | np.append(False, same_key))
        resorted = colliding[np.lexsort((sorted_score[colliding], keys[colliding]))]
        order[colliding], sorted_score[colliding] = order[resorted], sorted_score[resorted]
    return order, sorted_score, keys >> (63 - group_bits - row_bits)


def _extract_leading_bits(score: Floats, bit_count: int) -> Ints:
    """Return integers below 2 ** `bit_count` that are non-decreasing in `score`."""
    # Adding 0 turns −0 into 0. A float's bit pattern increases with its magnitude.
    bit_patterns = (score + 0.0).view(np.int64)
    if bit_patterns.min() < 0:
        bit_patterns = np.where(
            bit_patterns < 0, -(bit_patterns & np.iinfo(np.int64).max), bit_patterns
        )
    shift = max((int(bit_patterns.max()) - int(bit_patterns.min())).bit_length() + 1 - bit_count, 0)
    bit_patterns >>= shift
    bit_patterns -= bit_patterns.min()
    return bit_patterns


def find_segment_edges(score: Floats, group: Ints, case_indices: Ints) -> Ints:
    """Return the edges that split sorted people by group and around the ties of `case_indices`."""
    new_group = group[1:] != group[:-1]
    tie_edges = _find_run_edges(new_group | (score[1:] != score[:-1]))
    next_edge = np.searchsorted(tie_edges, case_indices, side="right")
    edges = np.sort(
        np.concatenate([_find_run_edges(new_group), tie_edges[next_edge - 1], tie_edges[next_edge]])
    )
    return edges[np.append(True, edges[1:] > edges[:-1])]


class Ranking:
    """Rank sums over people sorted by `group` and increasing `score`. Arrays use that order."""

    def __init__(self, score: Floats, group: Ints) -> None:
        new_group = group[1:] != group[:-1]
        self._group_edges = _find_run_edges(new_group)
        self._group_sizes = np.diff(self._group_edges)
        new_score = new_group | (score[1:] != score[:-1])
        # Ties are indexed separately, since most scores have few.
        self._tied = np.flatnonzero(np.append(~new_score, False) | np.append(False, ~new_score))
        self._tie_edges = _find_run_edges(new_score[self._tied[1:] - 1])

    def sum_groups(self, weight: Floats) -> Floats:
        """Return the sum of `weight` (people,) in each group, shape (groups,)."""
        return np.add.reduceat(weight, self._group_edges[:-1])

    def broadcast_groups(self, group_values: Floats) -> Floats:
        """Return each person's entry of `group_values` (groups,), shape (people,)."""
        return np.repeat(group_values, self._group_sizes)

    def sum_below(self, weight: Floats) -> Floats:
        """Return, per person, their group's `weight` with a lower score plus half of that tied."""
        cumulative = np.zeros(len(weight) + 1)
        np.cumsum(weight, out=cumulative[1:])
        midranks = cumulative[:-1] + cumulative[1:]
        if len(self._tied):
            first, last = self._tied[self._tie_edges[:-1]], self._tied[self._tie_edges[1:] - 1]
            midranks[self._tied] = np.repeat(
                cumulative[first] + cumulative[last + 1], np.diff(self._tie_edges)
            )
        midranks /= 2
        midranks -= self.broadcast_groups(cumulative[self._group_edges[:-1]])
        return midranks


def _find_run_edges(changes: Bools) -> Ints:
    """Return the start index of each run, followed by the end of the last run."""
    return np.flatnonzero(np.concatenate([[True], changes, [True]]))
