"""Prediction windows, and the queries that pair them with a history cut-off."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count, pairwise, takewhile
from typing import NamedTuple

from riskbench.core.arrays import TIME_TOLERANCE

# Early intervals are shorter, since hazards change fastest while recent diagnoses' effects decay.
INITIAL_EDGES, INTERVAL_YEARS = (0, 1, 2, 3, 5), 2.5


class Window(NamedTuple):
    """The half-open interval `(start, stop]`, in years after a cut-off or after recruitment."""

    start: float
    stop: float

    @property
    def length(self) -> float:
        """The duration in years."""
        return self.stop - self.start

    def split_intervals(self) -> tuple["Window", ...]:
        """Partition the window into intervals in which competing hazards are nearly proportional.

        The edges are fixed relative to `start`, so windows with the same start share them.
        """
        later_offsets = (INITIAL_EDGES[-1] + INTERVAL_YEARS * step for step in count(1))
        offsets = takewhile(
            lambda offset: offset < self.length - TIME_TOLERANCE,
            chain(INITIAL_EDGES, later_offsets),
        )
        edges = [*(self.start + offset for offset in offsets), self.stop]
        return tuple(Window(*bounds) for bounds in pairwise(edges))


@dataclass(frozen=True, order=True)
class Query:
    """A request for the absolute risk in `window`, given alive and event-free at its start.

    Attributes:
        cutoff: The end of the history, in years after recruitment.
        window: The prediction window, in years after the cut-off.
    """

    cutoff: float
    window: Window


def group_windows_by_cutoff(queries: Iterable[Query]) -> dict[float, list[Window]]:
    """Return the sorted distinct windows of `queries` by cut-off, one `predict` call each."""
    windows: dict[float, list[Window]] = {}
    for query in sorted(set(queries)):
        windows.setdefault(query.cutoff, []).append(query.window)
    return windows
