"""The outcomes of one risk set, and their inverse probability of censoring weights (IPCW)."""

from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice
from riskbench.metrics.censoring import (
    MIN_PROBABILITY,
    CensoringModel,
    CensoringWarning,
    fit_censoring_model,
)
from riskbench.metrics.censoring_covariates import CensoringCovariates
from riskbench.metrics.inputs import require_all, validate_numbers

StatusCoding = Literal["0/1/2", "1/2"]
AMBIGUOUS_STATUS_NOTE = (
    "status has 2 but no 0, as in R's coding 1 = censored, 2 = event, and was read as 1 = event, "
    "2 = death: pass status_coding='1/2' for R's coding, or '0/1/2' to confirm"
)


class Outcomes:
    """One risk set, followed to a horizon. Build it once, for all models and metrics.

    Cases have the event at or before the horizon. Controls die first or reach the horizon, which
    includes those censored exactly at it. People censored earlier are neither.

    G is the probability of remaining uncensored; at a tie, events and deaths precede censoring.
    `ipcw` is weight / G(time−) for an event or death by the horizon, weight / G(horizon) for those
    who reach it, and 0 for the censored. This assumes that censoring is independent of predicted
    risk and outcome, given `censoring_covariates`.

    Args:
        time: Follow-up times, shape (people,).
        status: What ended follow-up: censoring (0), the event (1) or death (2), shape (people,).
        horizon: The prediction horizon, in the units of `time`.
        weight: Non-negative sampling weights, shape (people,). The default is 1.
        censoring_covariates: Shape (people,) or (people, covariates), for a Cox model of G. Without
            them, G is the Kaplan-Meier curve.
        status_coding: "0/1/2" as above, or "1/2" for R's censoring (1) and event (2). None is
            "0/1/2", with a note on each estimate if `status` is valid in both.

    Attributes:
        status_note: That note, or "".
        n: The number of people.
        case: Whether each person is a case, shape (people,). All arrays are in input order.
        events: The number of cases.
        undefined_reason: Why no outcome-dependent metric can be estimated, or "".

    Raises:
        UserError: If an argument has an invalid shape or value.
    """

    def __init__(
        self,
        time: ArrayLike,
        status: ArrayLike,
        horizon: float,
        weight: ArrayLike | None = None,
        *,
        censoring_covariates: ArrayLike | CensoringCovariates | None = None,
        status_coding: StatusCoding | None = None,
    ) -> None:
        if not (isinstance(horizon, int | float | np.number) and 0 < horizon < np.inf):
            raise UserError(f"`horizon` must be a positive number, not {horizon!r}.")
        time = validate_numbers("time", time)
        require_all("time", time >= 0, "not be negative")
        self.n = len(time)
        status = validate_numbers("status", status, self.n)
        if status_coding is not None:
            validate_choice("status_coding", status_coding, ("0/1/2", "1/2"))
        if status_coding == "1/2":
            require_all("status", (status == 1) | (status == 2), "be 1 (censored) or 2 (event)")
            status = status - 1
        is_ambiguous = status_coding is None and status.all() and (status == 2).any()
        self.status_note = AMBIGUOUS_STATUS_NOTE if is_ambiguous else ""
        require_all(
            "status",
            (status == 0) | (status == 1) | (status == 2),
            "be 0 (censored), 1 (event) or 2 (death)",
        )
        self.weight = (
            np.ones(self.n) if weight is None else validate_numbers("weight", weight, self.n)
        )
        require_all("weight", self.weight >= 0, "not be negative")
        self.censoring_covariates = (
            censoring_covariates
            if censoring_covariates is None or isinstance(censoring_covariates, CensoringCovariates)
            else CensoringCovariates.from_array(censoring_covariates, self.n)
        )

        self.horizon = float(horizon)
        self.time: Floats = np.where(
            np.abs(time - self.horizon) <= TIME_TOLERANCE, self.horizon, time
        )
        self.status: Ints = status.astype(np.int8)
        self.total_weight = float(self.weight.sum())
        self.case: Bools = (self.status == 1) & (self.time <= self.horizon)
        self.events = int(self.case.sum())
        #: The number of cases with a positive weight.
        self.weighted_case_count = int(np.count_nonzero(self.weight[self.case]))
        is_censored: Bools = (self.status == 0) & (self.time < self.horizon)
        self._is_censored = is_censored

        # The arrays below have one slot per distinct exit time, and a last slot for everyone who
        # reaches the horizon. That is most people, so only the rows of the others are listed.
        exits = is_censored | ((self.status > 0) & (self.time <= self.horizon))
        self._exit_rows = np.flatnonzero(exits)
        self._reaches_horizon, self._exit_is_censored = (
            (~exits).astype(float),
            is_censored[self._exit_rows],
        )
        self._times, self._slot = np.unique(self.time[self._exit_rows], return_inverse=True)
        self._slot_count = len(self._times) + 1
        exit_weight = self._sum_by_slot(self.weight)
        self._censored_weight = self._sum_by_slot(self.weight * is_censored)
        self._remaining_weight = _sum_later_slots(exit_weight)
        self._at_risk = self._remaining_weight + exit_weight

        self._marginal_survival = self._compute_kaplan_meier(self._censored_weight)
        #: The Kaplan-Meier estimate of G(horizon).
        self.censoring_survival = float(self._marginal_survival[-1])
        self.undefined_reason = self._explain_undefined()

    @cached_property
    def censoring_model(self) -> CensoringModel:
        """The Cox model of censoring, fitted on first use."""
        if (
            self.censoring_covariates is None
            or self.undefined_reason
            or not self._exit_is_censored.any()
        ):
            return CensoringModel()
        return fit_censoring_model(
            self.time, self._is_censored, self.weight, self.horizon, self.censoring_covariates
        )

    @property
    def is_adjusted(self) -> bool:
        """Whether G depends on covariates. If not, it is the Kaplan-Meier curve."""
        return bool(self.censoring_model.fits)

    @cached_property
    def ipcw(self) -> Floats:
        """The sampling weight times the inverse probability of censoring weight, (people,)."""
        if self.is_adjusted:
            observed = ~self._is_censored & (self.weight > 0)
            return self.weight * self.censoring_model.invert_probability(self.time, observed)
        inverse = divide_or_zero(1.0, self._marginal_survival)
        return self._expand_weighted(inverse[self._slot] * ~self._exit_is_censored, inverse[-1])

    @cached_property
    def max_censoring_weight(self) -> float:
        """The largest 1 / G of any person who is not censored. Weights are never truncated."""
        return float(divide_or_zero(self.ipcw, self.weight).max(initial=0))

    @cached_property
    def censoring_warning(self) -> CensoringWarning | None:
        """Why the weights are unreliable, if they are. None without `censoring_covariates`."""
        if self.censoring_covariates is None or self.undefined_reason:
            return None
        if self.censoring_model.rescaling:
            return CensoringWarning.NO_POSITIVITY
        is_extreme = self.max_censoring_weight > 1 / MIN_PROBABILITY
        return CensoringWarning.EXTREME_WEIGHTS if is_extreme else None

    @property
    def censoring_note(self) -> str:
        """`status_note` and the text of `censoring_warning`, for each estimate that uses `ipcw`."""
        warning_text = self.censoring_warning.value if self.censoring_warning else ""
        return "; ".join(filter(None, (self.status_note, warning_text)))

    def compute_relative_weight(self, time: Floats) -> Floats:
        """Return Kaplan-Meier G(`time`-) / G(`time`- | x), (people,). It needs `is_adjusted`."""
        marginal = self._marginal_survival[np.searchsorted(self._times, time)]
        return marginal * np.exp(self.censoring_model.predict_hazard(time))

    @cached_property
    def censoring_or_death_survival(self) -> Floats:
        """The Kaplan-Meier G(time−) with death counted as censoring, shape (people,)."""
        by_slot = self._compute_kaplan_meier(self._sum_by_slot(self.weight * ~self.case))
        return self._expand_to_people(by_slot[self._slot], by_slot[-1])

    @cached_property
    def cumulative_incidence(self) -> tuple[float, Floats]:
        """The cumulative incidence and its influence function, cached for all models."""
        return self.estimate_mean(self.case)

    @cached_property
    def normalized_weight(self) -> Floats:
        """The sampling weights normalised to sum to 1, shape (people,)."""
        return self.weight / self.total_weight

    def compute_censoring_influence(self, terms: Floats, *, exact: bool) -> Floats:
        """Return each person's influence, through the estimate of G, on the sum of `terms`.

        Args:
            terms: Summands proportional to `ipcw`, shape (people,).
            exact: Use the derivative of the Kaplan-Meier curve, instead of the large-sample form of
                R's riskRegression. They differ only with many tied times. A Cox model ignores this.
        """
        if self.is_adjusted:
            return self.censoring_model.compute_influence(terms)
        later_sums = _sum_later_slots(self._sum_by_slot(terms))
        jump_term = divide_or_zero(later_sums, self._remaining_weight if exact else self._at_risk)
        exposed = self._remaining_weight + self._censored_weight if exact else self._at_risk
        compensator_steps = jump_term * divide_or_zero(self._censored_weight, exposed)
        compensator = np.cumsum(compensator_steps)
        uncensored_influence = compensator_steps - compensator if exact else -compensator
        exit_values = np.where(
            self._exit_is_censored,
            (jump_term - compensator)[self._slot],
            uncensored_influence[self._slot],
        )
        return self._expand_weighted(exit_values, uncensored_influence[-1])

    def estimate_mean(
        self, values: Floats | Bools, *, exact: bool = True, conservative: bool = False
    ) -> tuple[float, Floats]:
        """Return the IPCW mean of `values` (people,), and its influence function (people,).

        `conservative` treats G as known. `exact` is as in `compute_censoring_influence`.
        """
        terms = self.ipcw * values
        terms /= self.total_weight
        mean = float(terms.sum())
        influence = self.normalized_weight * -mean
        influence += terms
        if not conservative:
            influence += self.compute_censoring_influence(terms, exact=exact)
        return mean, influence

    def estimate_conditional_mean(
        self, values: Floats | Ints | Bools, rows: Ints
    ) -> tuple[float, Floats]:
        """Return the IPCW mean of `values` (people,) in `rows`, and its influence (people,).

        G is that of the whole risk set. `rows` must have a positive sum of `ipcw`.
        """
        normalized_weight = self.ipcw[rows] / self.ipcw[rows].sum()
        mean = float(normalized_weight @ values[rows])
        influence = np.zeros(self.n)
        influence[rows] = normalized_weight * (values[rows] - mean)
        influence += self.compute_censoring_influence(influence, exact=True)
        return mean, influence

    def take_rows(self, rows: Ints | Bools) -> "Outcomes":
        """Return the people in `rows` as a risk set with a separately fitted censoring model."""
        return self._take_subset(
            rows, self.censoring_covariates and self.censoring_covariates.take_rows(rows)
        )

    def take_unadjusted(self, rows: Ints | Bools) -> "Outcomes":
        """Return the people in `rows` as a risk set with their own Kaplan-Meier weights."""
        return self._take_subset(rows, None)

    def _take_subset(
        self, rows: Ints | Bools, covariates: CensoringCovariates | None
    ) -> "Outcomes":
        subset = Outcomes(
            self.time[rows],
            self.status[rows],
            self.horizon,
            self.weight[rows],
            censoring_covariates=covariates,
        )
        subset.status_note = self.status_note  # the coding is a property of the whole risk set
        return subset

    def _sum_by_slot(self, values: Floats) -> Floats:
        sums = np.bincount(self._slot, values[self._exit_rows], self._slot_count).astype(
            float, copy=False
        )
        sums[-1] = np.einsum("i,i", values, self._reaches_horizon)
        return sums

    def _expand_to_people(self, exit_values: Floats, horizon_value: float) -> Floats:
        values = np.full(self.n, horizon_value)
        values[self._exit_rows] = exit_values
        return values

    def _expand_weighted(self, exit_values: Floats, horizon_value: float) -> Floats:
        values = self._expand_to_people(exit_values, horizon_value)
        return np.multiply(values, self.weight, out=values)

    def _compute_kaplan_meier(self, censored: Floats) -> Floats:
        hazard = divide_or_zero(censored, self._remaining_weight + censored)
        return np.concatenate([[1.0], np.cumprod(1 - hazard[:-1])])

    def _explain_undefined(self) -> str:
        if self.total_weight == 0:
            return "nobody is at risk"
        # G stays positive if the last exit is an event, so G alone cannot detect this case.
        if self._censored_weight.any() and not self.weight[self.time >= self.horizon].any():
            return "the horizon is past all follow-up"
        return ""


def divide_or_zero(numerator: Floats | float, denominator: Floats) -> Floats:
    """Return `numerator` / `denominator`, and 0 where the denominator is not positive."""
    quotient = np.zeros(len(denominator))
    return np.divide(numerator, denominator, out=quotient, where=denominator > 0)


def compute_effective_size(weight: Floats) -> float:
    """Return Kish's effective sample size of `weight` (people,), which must not be all 0."""
    return float(weight.sum() ** 2 / (weight @ weight))


def explain_missing_contrast(outcomes: Outcomes, weight: Floats) -> str:
    """Return why cases cannot be compared with controls under `weight`, or "" if they can."""
    if outcomes.undefined_reason:
        return outcomes.undefined_reason
    if not outcomes.weighted_case_count:
        return "; ".join(filter(None, ("no cases", outcomes.status_note)))
    return "" if np.count_nonzero(weight > 0) > outcomes.weighted_case_count else "no controls"


def _sum_later_slots(values: Floats) -> Floats:
    return np.append(np.cumsum(values[:0:-1])[::-1], 0.0)
