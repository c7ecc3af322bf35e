"""The groups by which baseline characteristics are split: each endpoint's outcome in one task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.data.eligibility import EVENT, risk_set
from riskbench.data.task import Task

if TYPE_CHECKING:
    from riskbench.data.cohort import Cohort

#: The groups of an endpoint, which partition the study population.
OUTCOMES = HAS_EVENT, NO_EVENT, NOT_AT_RISK = "event", "no event", "not at risk"
#: Only this many endpoints, those with the most events, are split.
MAX_SPLIT_ENDPOINTS = 36
QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True, eq=False)
class OutcomeGroups:
    """Each person's index into `OUTCOMES` in `task`: an array (person_count,) by endpoint name."""

    task: str
    indices: dict[str, Ints]

    @classmethod
    def from_cohort(cls, cohort: "Cohort", task: Task | None) -> Self:
        """Group the people of `cohort` by their outcome in `task`. None gives no groups."""
        if task is None:
            return cls("", {})
        indices: dict[str, Ints] = {}
        for endpoint in cohort.endpoints:
            at_risk = risk_set(cohort, endpoint, task.window)
            is_case = (at_risk.status == EVENT) & (
                at_risk.time <= task.window.length + TIME_TOLERANCE
            )
            indices[endpoint.name] = np.full(len(cohort), OUTCOMES.index(NOT_AT_RISK), np.int8)
            indices[endpoint.name][at_risk.rows] = np.where(
                is_case, OUTCOMES.index(HAS_EVENT), OUTCOMES.index(NO_EVENT)
            )
        event_counts = {
            name: int(np.count_nonzero(values == OUTCOMES.index(HAS_EVENT)))
            for name, values in indices.items()
        }
        names = sorted(indices, key=lambda name: -event_counts[name])[:MAX_SPLIT_ENDPOINTS]
        return cls(task.name, {name: indices[name] for name in indices if name in names})

    def count_levels(self, levels: Ints, level_count: int) -> dict[str, list[list[int]]]:
        """Return, by endpoint, the counts of shape (outcome_count, level_count).

        `levels` has each person's level, from 0 to `level_count` - 1.
        """
        outcome_count = len(OUTCOMES)
        offsets = levels * outcome_count
        return {
            name: np.bincount(offsets + indices, minlength=level_count * outcome_count)
            .reshape(level_count, outcome_count)
            .T.tolist()
            for name, indices in self.indices.items()
        }

    def summarize_values(self, values: Floats) -> dict[str, list[list[Any]]]:
        """Return, by endpoint, a list for each outcome: its missing count, known count, quartiles.

        `values` has shape (person_count,), with NaN where missing.
        """
        order = np.argsort(values)
        known_count = np.count_nonzero(~np.isnan(values))
        sorted_values, summaries = values[order[:known_count]], dict[str, list[list[Any]]]()
        for name, indices in self.indices.items():
            sorted_indices = indices[order]
            missing_counts = np.bincount(sorted_indices[known_count:], minlength=len(OUTCOMES))
            summaries[name] = []
            for outcome, missing_count in enumerate(missing_counts.tolist()):
                members = sorted_values[sorted_indices[:known_count] == outcome]
                summaries[name].append([missing_count, len(members), *compute_quartiles(members)])
        return summaries


def compute_quartiles(sorted_values: Floats) -> list[float | None]:
    """Return the linearly interpolated quartiles of `sorted_values`, or None if there are none."""
    quartiles: list[float | None] = []
    last_index = len(sorted_values) - 1
    if last_index < 0:
        return [None] * len(QUARTILES)
    # np.quantile would partition again, for each of thousands of groups.
    for probability in QUARTILES:
        index, fraction = divmod(probability * last_index, 1)
        low, high = sorted_values[int(index)], sorted_values[min(int(index) + 1, last_index)]
        quartiles.append(float(low + fraction * (high - low)))
    return quartiles
