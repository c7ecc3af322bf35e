"""Cox regression of the censoring hazard in one interval of follow-up, with Efron's ties.

Efron's method treats the d people censored at one time as d steps. At step k = 0, ..., d - 1 each
of them counts 1 - k / d times in the risk set. Arrays `by_step` have one entry per censored person.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskbench.core.arrays import Bools, Floats

MAX_ITERATIONS = 30
MAX_STEP_HALVINGS = 20
#: Newton's method stops once the score statistic of the remaining step is below this value.
CONVERGENCE_TOLERANCE = 1e-7
#: Eigenvalues of the information below this fraction of the largest belong to collinear terms.
RANK_TOLERANCE = 1e-9
#: A linear predictor this far below its maximum has a hazard ratio of 0 for every purpose.
MAX_LOG_HAZARD_RATIO = 200.0


class CensoringInterval:
    """The risk sets at the censoring times of one interval of follow-up.

    All arrays have shape (people,). `time` is the end of follow-up, `censored` marks those who are
    censored before the horizon, and `weight` is the sampling weight. The interval is
    [`start`, `stop`), and must contain a censoring time of positive weight. At a tie, events and
    deaths leave the risk set first.
    """

    def __init__(
        self, time: Floats, censored: Bools, weight: Floats, start: float, stop: float
    ) -> None:
        self.weight, self.start, self.stop = weight, start, stop
        rows = np.flatnonzero(censored & (weight > 0) & (time >= start) & (time < stop))
        #: By step: the row of the censored person.
        self.censored_rows = rows[np.argsort(time[rows], kind="stable")]
        self.times, self.first_step, self.tie_count = np.unique(
            time[self.censored_rows], return_index=True, return_counts=True
        )
        self.time_index = np.repeat(np.arange(len(self.times)), self.tie_count)
        self.tie_fraction = (
            np.arange(len(rows)) - self.first_step[self.time_index]
        ) / self.tie_count[self.time_index]
        self.step_weight = self.average_ties(weight[self.censored_rows])[self.time_index]
        # Most people outlast every censoring time, so only the others are listed.
        outlasts = time > self.times[-1]
        self._outlasts = outlasts.astype(float)
        self._exit_rows = np.flatnonzero(~outlasts)
        # The number of `times` at which each listed person is at risk.
        self._exit_index = np.searchsorted(self.times, time[self._exit_rows])
        self._exit_index[np.searchsorted(self._exit_rows, self.censored_rows)] += 1

    def average_ties(self, by_step: Floats) -> Floats:
        """Return the mean of `by_step` over the steps of each time, along the last axis."""
        means: Floats = np.add.reduceat(by_step, self.first_step, axis=-1) / self.tie_count
        return means

    def sum_at_risk(self, values: Floats, design: Floats | None = None) -> Floats:
        """Sum `values` (people,), times each row of `design` if given, over each step's risk set.

        Returns shape (1, steps), or (terms, steps) with a `design` of shape (terms, people).
        """
        exits, tied = values[None, self._exit_rows], values[None, self.censored_rows]
        if design is None:
            remaining = np.einsum("i,i", values, self._outlasts)[None]
        else:
            remaining = design @ (values * self._outlasts)
            exits = exits * design.take(self._exit_rows, axis=1)
            tied = tied * design.take(self.censored_rows, axis=1)
        time_sums = np.empty((len(exits), len(self.times)))
        for sums, row in zip(time_sums, exits, strict=True):
            sums[::-1] = np.bincount(self._exit_index, row, len(self.times) + 1)[:0:-1].cumsum()
        time_sums += remaining[:, None]
        if len(self.times) == len(self.censored_rows):
            return time_sums
        tied = np.add.reduceat(tied, self.first_step, axis=1)
        return time_sums[:, self.time_index] - self.tie_fraction * tied[:, self.time_index]

    def accumulate_steps(self, by_step: Floats) -> Floats:
        """Return each person's sum of `by_step` over the steps at which they are at risk."""
        cumulative = np.append(0.0, np.add.reduceat(by_step, self.first_step).cumsum())
        sums = np.full(len(self.weight), cumulative[-1])
        sums[self._exit_rows] = cumulative[self._exit_index]
        tie_correction = np.add.reduceat(by_step * self.tie_fraction, self.first_step)
        sums[self.censored_rows] -= tie_correction[self.time_index]
        return sums


@dataclass(frozen=True, eq=False)
class CensoringCoxFit:
    """The model at `coefficients` (terms,), for a `design` of shape (terms, people)."""

    interval: CensoringInterval
    design: Floats
    coefficients: Floats

    @cached_property
    def hazard_ratio(self) -> Floats:
        """Each person's hazard relative to the highest, shape (people,)."""
        if not self.coefficients.any():
            return np.ones(self.design.shape[1])
        predictor = self.coefficients @ self.design
        predictor -= predictor.max()
        return np.exp(np.maximum(predictor, -MAX_LOG_HAZARD_RATIO, out=predictor), out=predictor)

    @cached_property
    def hazard_steps(self) -> Floats:
        """The increments of the cumulative baseline hazard, by step."""
        return self.interval.step_weight / self._risk_sum

    @cached_property
    def cumulative_hazard(self) -> Floats:
        """Each person's cumulative censoring hazard while at risk, shape (people,)."""
        return self.hazard_ratio * self.interval.accumulate_steps(self.hazard_steps)

    @cached_property
    def residuals(self) -> Floats:
        """The weighted martingale residuals, shape (people,)."""
        residuals = -self.cumulative_hazard
        residuals[self.interval.censored_rows] += 1
        return np.multiply(residuals, self.interval.weight, out=residuals)

    @cached_property
    def log_likelihood(self) -> float:
        """The log partial likelihood."""
        rows = self.interval.censored_rows
        censored = self.interval.weight[rows] @ np.log(self.hazard_ratio[rows])
        return float(censored - self.interval.step_weight @ np.log(self._risk_sum))

    @cached_property
    def score(self) -> Floats:
        """The gradient of `log_likelihood`, shape (terms,)."""
        return self.design @ self.residuals

    @cached_property
    def covariance(self) -> Floats:
        """The pseudo-inverse of the information, shape (terms, terms)."""
        scaled = self.design * np.sqrt(self.interval.weight * self.cumulative_hazard)
        means = self._term_means
        information = scaled @ scaled.T - (means * self.interval.step_weight) @ means.T
        values, vectors = np.linalg.eigh(information)
        # Terms have unit scale, so the total weight bounds the rounding error of the difference.
        estimable = values > RANK_TOLERANCE * max(values[-1], self.interval.step_weight.sum())
        covariance: Floats = (vectors[:, estimable] / values[estimable]) @ vectors[:, estimable].T
        return covariance

    @property
    def score_statistic(self) -> float:
        """The chi-squared statistic against the hypothesis that `coefficients` are correct."""
        return float(self.score @ self.covariance @ self.score)

    def predict_hazard(self, time: Floats | float) -> Floats:
        """Return each person's cumulative hazard in the interval, just before `time`."""
        first_step = np.append(self.interval.first_step, len(self.hazard_steps))
        baseline = np.append(0.0, self.hazard_steps.cumsum())[first_step]
        hazard: Floats = self.hazard_ratio * baseline[np.searchsorted(self.interval.times, time)]
        return hazard

    def compute_influence(self, summands: Floats) -> Floats:
        """Return each person's influence on the sum of `summands` through this fit.

        `summands` (people,) must be proportional to exp(`cumulative_hazard`), and 0 for the
        censored. Both the baseline hazard and the coefficients contribute.
        """
        interval, steps = self.interval, self.hazard_steps
        at_risk_sums = interval.sum_at_risk(summands * self.hazard_ratio)[0]
        gradient = self.design @ (summands * self.cumulative_hazard)
        direction = self.covariance @ (gradient - self._term_means @ (at_risk_sums * steps))
        step_derivative = at_risk_sums / self._risk_sum - direction @ self._term_means
        influence: Floats = (direction @ self.design) * self.residuals
        influence -= self._weighted_ratio * interval.accumulate_steps(step_derivative * steps)
        rows = interval.censored_rows
        influence[rows] += (
            interval.weight[rows] * interval.average_ties(step_derivative)[interval.time_index]
        )
        return influence

    def find_change_point(self, min_censored: int) -> tuple[float, float]:
        """Test proportional hazards against coefficients that change at one censoring time.

        Returns the largest chi-squared statistic of the cumulative Schoenfeld residuals, among the
        times with `min_censored` censored people on each side, and that time; (0, inf) if none.
        """
        interval = self.interval
        rows, first_step = interval.censored_rows, interval.first_step
        is_candidate = (first_step >= min_censored) & (first_step <= len(rows) - min_censored)
        if not is_candidate.any():
            return 0.0, np.inf
        residuals = self.design.take(rows, axis=1) * interval.weight[rows]
        residuals -= self._term_means * interval.step_weight
        last_step = first_step[is_candidate] - 1
        fraction = interval.step_weight.cumsum()[last_step] / interval.step_weight.sum()
        bridge = residuals.cumsum(axis=1)[:, last_step] - np.outer(residuals.sum(axis=1), fraction)
        statistics = (bridge * (self.covariance @ bridge)).sum(axis=0) / (fraction * (1 - fraction))
        best = np.argmax(statistics)
        return float(statistics[best]), float(interval.times[is_candidate][best])

    @cached_property
    def _weighted_ratio(self) -> Floats:
        return self.interval.weight * self.hazard_ratio

    @cached_property
    def _risk_sum(self) -> Floats:
        risk_sum: Floats = self.interval.sum_at_risk(self._weighted_ratio)[0]
        return risk_sum

    @cached_property
    def _term_means(self) -> Floats:
        """The hazard-weighted mean of each term in each step's risk set, shape (terms, steps)."""
        return self.interval.sum_at_risk(self._weighted_ratio, self.design) / self._risk_sum


def maximize_likelihood(fit: CensoringCoxFit) -> CensoringCoxFit:
    """Run Newton's method with step halving from `fit`, and return the fit at the maximum.

    Where a term separates the censored from the others, the result is close to the limit.
    """
    for _ in range(MAX_ITERATIONS):
        if fit.score_statistic < CONVERGENCE_TOLERANCE:
            break
        step = fit.covariance @ fit.score
        for halvings in range(MAX_STEP_HALVINGS):
            coefficients = fit.coefficients + step / 2**halvings
            trial = CensoringCoxFit(fit.interval, fit.design, coefficients)
            if trial.log_likelihood > fit.log_likelihood:
                break
        else:
            break
        fit = trial
    return fit
