"""Cox's partial likelihood with delayed entry and sampling weights, in linear time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from riskbench import Bools, Floats, Ints

Ties = Literal["efron", "breslow"]

# Risk set sums are differences of cumulative sums, and lose precision below this fraction of the
# total hazard.
MIN_HAZARD_FRACTION = 1e-11
BATCH_SIZE = 8192


@dataclass(frozen=True, eq=False)
class AgeFollowUp:
    """Risk intervals on the age scale: person i is at risk in (`entry[i]`, `exit[i]`] years.

    `event` marks an event at `exit`, and `weight` is positive. All have shape (people,).
    """

    entry: Floats
    exit: Floats
    event: Bools
    weight: Floats


@dataclass(frozen=True, eq=False)
class LikelihoodPoint:
    """The partial likelihood evaluated at `coef`.

    Attributes:
        coef: The coefficients, shape (terms,).
        log_likelihood: The log partial likelihood.
        shift: The constant subtracted from the linear predictor to prevent overflow.
        hazard: Weight × exp(linear predictor − `shift`), shape (people,).
        denominator: The sum of `hazard` over each event's risk set, shape (events,).
    """

    coef: Floats
    log_likelihood: float
    shift: float
    hazard: Floats
    denominator: Floats


class Likelihood(ABC):
    """The log partial likelihood of `follow_up`, which must contain an event.

    Subclasses define the design matrix. Each of m tied events gets their mean weight. With Efron's
    method, j/m of the tied cases' hazard is removed from the risk set of the j-th of them. With
    Breslow's, none is.
    """

    def __init__(self, follow_up: AgeFollowUp, ties: Ties = "efron") -> None:
        cases = np.flatnonzero(follow_up.event)
        self._cases = cases[np.argsort(follow_up.exit[cases])]
        self.event_ages, self._first_tied, self._age_index, tie_count = np.unique(
            follow_up.exit[self._cases], return_index=True, return_inverse=True, return_counts=True
        )
        # Person i is at risk at event_ages[_entry_index[i]:_exit_index[i]].
        self._entry_index = _count_up_to(self.event_ages, follow_up.entry)
        self._exit_index = _count_up_to(self.event_ages, follow_up.exit)
        self._weight = follow_up.weight * (self._exit_index > self._entry_index)
        self._case_weight = follow_up.weight[self._cases]
        self.total_events = float(self._case_weight.sum())
        self._tie_count = tie_count
        self._mean_weight = (self._sum_by_age(self._case_weight) / tie_count)[self._age_index]
        tie_rank = np.arange(len(cases)) - self._first_tied[self._age_index]
        self._tie_fraction = tie_rank / tie_count[self._age_index] * (ties == "efron")

    @abstractmethod
    def compute_predictor(self, coef: Floats) -> Floats:
        """Return the linear predictor (people,) for `coef` (terms,)."""

    def evaluate_at(self, coef: Floats) -> LikelihoodPoint | None:
        """Evaluate the likelihood at `coef`; None if risk set sums would lose their precision."""
        predictor = self.compute_predictor(coef)
        shift = float(predictor.max())
        predictor -= shift
        hazard = self._weight * np.exp(predictor)
        size = len(self.event_ages) + 1
        change = np.bincount(self._exit_index, hazard, size) - np.bincount(
            self._entry_index, hazard, size
        )
        case_values = hazard[self._cases, None]
        denominator = self._sum_risk_sets(change.astype(float)[:, None], case_values)[:, 0]
        if not denominator.min() > max(MIN_HAZARD_FRACTION * hazard.sum(), 1e-100):
            return None
        value = self._case_weight @ predictor[self._cases] - self._mean_weight @ np.log(denominator)
        return LikelihoodPoint(coef, float(value), shift, hazard, denominator)

    def compute_expected_events(self, point: LikelihoodPoint) -> Floats:
        """Return each person's weighted cumulative hazard at `point`, shape (people,)."""
        steps = self._mean_weight / point.denominator
        return point.hazard * self._sum_while_at_risk(steps[:, None])[:, 0]

    def _sum_risk_sets(self, change: Floats, case_values: Floats) -> Floats:
        """Return each event's risk set sum, from `change`: exits minus entries before each age."""
        at_risk = np.cumsum(change[:0:-1], axis=0)[::-1]
        sums = at_risk.take(self._age_index, axis=0)
        sums -= self._tie_fraction[:, None] * self._sum_by_age(case_values)[self._age_index]
        return sums

    def _sum_while_at_risk(self, by_event: Floats) -> Floats:
        """Sum the rows of `by_event` over the events for which each person is at risk."""
        cumulative = np.cumsum(np.pad(self._sum_by_age(by_event), ((1, 0), (0, 0))), axis=0)
        sums = cumulative.take(self._exit_index, axis=0) - cumulative.take(
            self._entry_index, axis=0
        )
        sums[self._cases] -= self._sum_by_age(self._tie_fraction[:, None] * by_event)[
            self._age_index
        ]
        return sums

    def _sum_by_age(self, by_event: Floats) -> Floats:
        return np.add.reduceat(by_event, self._first_tied, axis=0)


class PartialLikelihood(Likelihood):
    """The likelihood of a dense, roughly standardised `x` (people, terms); exact derivatives."""

    def __init__(self, x: Floats, follow_up: AgeFollowUp, ties: Ties = "efron") -> None:
        super().__init__(follow_up, ties)
        self.x = np.ascontiguousarray(x, dtype=np.float64)
        self._entry_exit_index = (
            np.column_stack([self._entry_index, self._exit_index]).ravel().astype(np.int32)
        )

    def compute_predictor(self, coef: Floats) -> Floats:
        return self.x @ coef

    def compute_derivatives(self, point: LikelihoodPoint) -> tuple[Floats, Floats]:
        """Return the gradient (terms,) and the observed information (terms, terms) at `point`."""
        expected = self.compute_expected_events(point)
        gradient = self._case_weight @ self.x[self._cases] - expected @ self.x
        means = self._compute_risk_set_means(point)
        return gradient, compute_gram_matrix(self.x, expected) - compute_gram_matrix(
            means, self._mean_weight
        )

    def compute_baseline_steps(self, point: LikelihoodPoint) -> Floats:
        """Return the increment of the cumulative hazard at each of `event_ages`, for x = 0."""
        steps: Floats = self._sum_by_age(self._mean_weight / point.denominator) * np.exp(
            -point.shift
        )
        return steps

    def compute_score_residuals(self, point: LikelihoodPoint) -> Floats:
        """Return the weighted score residuals (people, terms), which sum to the gradient."""
        means = self._compute_risk_set_means(point)
        steps = means * (self._mean_weight / point.denominator)[:, None]
        residuals = point.hazard[:, None] * self._sum_while_at_risk(steps)
        residuals -= self.compute_expected_events(point)[:, None] * self.x
        mean_of_tied = (self._sum_by_age(means) / self._tie_count[:, None])[self._age_index]
        residuals[self._cases] += self._case_weight[:, None] * (self.x[self._cases] - mean_of_tied)
        return residuals

    def _compute_risk_set_means(self, point: LikelihoodPoint) -> Floats:
        """Return the hazard-weighted mean of x in each event's risk set, shape (events, terms)."""
        person_count = len(self.x)
        signed = np.column_stack([-point.hazard, point.hazard]).ravel()
        starts = np.arange(0, 2 * person_count + 1, 2, dtype=np.int32)
        transitions = sparse.csc_array(
            (signed, self._entry_exit_index, starts), (len(self.event_ages) + 1, person_count)
        )
        case_values = point.hazard[self._cases, None] * self.x[self._cases]
        return self._sum_risk_sets(transitions @ self.x, case_values) / point.denominator[:, None]


def _count_up_to(sorted_ages: Floats, ages: Floats) -> Ints:
    # Searching for sorted values is several times as fast, even including the sort.
    order = np.argsort(ages)
    counts = np.empty(len(ages), dtype=np.intp)
    counts[order] = np.searchsorted(sorted_ages, ages[order], side="right")
    return counts


def compute_gram_matrix(x: Floats, weight: Floats) -> Floats:
    """Return xᵀ diag(`weight`) x for `x` (rows, terms), in batches to avoid copying `x`."""
    root = np.sqrt(np.maximum(weight, 0))
    total = np.zeros((x.shape[1], x.shape[1]))
    for start in range(0, len(x), BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        block = x[rows] * root[rows, None]
        total += block.T @ block
    return total
