"""The censoring model of one risk set: G(t | x), the probability of remaining uncensored."""

from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import chdtri

from riskbench.core.arrays import Bools, Floats
from riskbench.metrics.censoring_covariates import CensoringCovariates
from riskbench.metrics.cox import CensoringCoxFit, CensoringInterval, maximize_likelihood

CensoringMethod = Literal["cox", "km"]

MIN_CENSORED_PER_TERM = 5
#: Omitting terms with the score statistic X² moves an estimate by at most about
#: sqrt(X² x proportion censored) standard errors. Below this many, they are omitted.
NEGLIGIBLE_BIAS = 0.25
#: The family-wise error rate of the score tests that select candidate covariates.
SELECTION_LEVEL = 0.05
MAX_SELECTED, MAX_SELECTION_ROUNDS = 10, 3
#: The level at each censoring time of the test of proportional hazards; about 0.01 over all times.
CHANGE_POINT_LEVEL = 2e-4
#: Follow-up is split into at most 2 ** MAX_SPLIT_DEPTH intervals.
MAX_SPLIT_DEPTH = 3
#: A probability of remaining uncensored below this value gives an extreme weight.
MIN_PROBABILITY = 0.05
#: The proportion of the risk set that may lack positivity.
MAX_UNSUPPORTED = 0.01
#: Without positivity, the weights are rescaled after this many quantiles of the censoring times.
RESCALING_COUNT = 64


class CensoringWarning(Enum):
    """A reason to distrust the weights. Values have no digits, which exported notes mask."""

    EXTREME_WEIGHTS = (
        "extreme censoring weights: the probability of remaining uncensored is below five percent "
        "for some people"
    )
    NO_POSITIVITY = (
        "positivity violation: a subgroup is never followed to the horizon, so its outcomes are "
        "extrapolated from other people"
    )


@dataclass(frozen=True, eq=False)
class CensoringModel:
    """Cox `fits` for consecutive intervals of follow-up. With none, Kaplan-Meier weights apply.

    `rescaling` is set where positivity fails. It has increasing times, and the log of a factor on
    everyone's weight before the first of them and after each.
    """

    fits: tuple[CensoringCoxFit, ...] = ()
    rescaling: tuple[Floats, Floats] | None = None

    def invert_probability(self, time: Floats, observed: Bools) -> Floats:
        """Return 1 / G just before each exit `time` or the horizon where `observed`, and else 0."""
        hazard = np.sum([fit.cumulative_hazard for fit in self.fits], axis=0)
        hazard += self._get_log_factor(time)
        inverse: Floats = np.exp(hazard, out=np.zeros(len(hazard)), where=observed)
        return inverse

    def predict_hazard(self, time: Floats | float) -> Floats:
        """Return -log G(`time`- | x) for each person, shape (people,)."""
        hazard: Floats = np.sum([fit.predict_hazard(time) for fit in self.fits], axis=0)
        return hazard + self._get_log_factor(time)

    def _get_log_factor(self, time: Floats | float) -> Floats | float:
        if self.rescaling is None:
            return 0.0
        times, log_factors = self.rescaling
        return log_factors[np.searchsorted(times, time)]

    def compute_influence(self, summands: Floats) -> Floats:
        """Return each person's influence through G on the sum of `summands`, each ∝ its IPCW."""
        influence = self.fits[0].compute_influence(summands)
        for fit in self.fits[1:]:
            influence += fit.compute_influence(summands)
        return influence


def fit_censoring_model(
    time: Floats, censored: Bools, weight: Floats, horizon: float, covariates: CensoringCovariates
) -> CensoringModel:
    """Fit a piecewise Cox model of the censoring hazard. docs/metrics.md gives the steps.

    Args:
        time: Follow-up times, shape (people,).
        censored: Whether each person is censored before `horizon`, shape (people,).
        weight: Sampling weights, shape (people,).
        horizon: The end of the modelled follow-up, in the units of `time`.
        covariates: The required and candidate covariates.

    Returns:
        The model. It has no fits if too few people are censored or adjustment is negligible.
    """
    censored_weight = weight[censored & (weight > 0)]
    if len(censored_weight) < MIN_CENSORED_PER_TERM * len(covariates.required):
        return CensoringModel()
    # On this scale the information is that of the effective number of censored people.
    weight = weight * (censored_weight.sum() / (censored_weight @ censored_weight))
    build_interval = partial(CensoringInterval, time, censored, weight)
    if (fit := _select_terms(build_interval(0.0, horizon), covariates)) is None:
        return CensoringModel()
    model = CensoringModel(_split_follow_up(fit, build_interval))
    # Positivity fails for people whose G(horizon | x) is extreme, and is below that of everyone
    # who reaches the horizon.
    hazard = model.predict_hazard(horizon)
    supported = hazard[(time >= horizon) & (weight > 0)].max(initial=-np.log(MIN_PROBABILITY))
    if weight[censored & (hazard > supported)].sum() > MAX_UNSUPPORTED * weight.sum():
        return _rescale_weights(model, time, censored, weight)
    return model


def _select_terms(
    interval: CensoringInterval, covariates: CensoringCovariates
) -> CensoringCoxFit | None:
    """Fit the required covariates and the predictive candidates; None if all are negligible."""
    rows, weight = interval.censored_rows, interval.weight
    negligible = NEGLIGIBLE_BIAS**2 * weight.sum() / weight[rows].sum()
    design = covariates.build_design([], rows)
    fit = CensoringCoxFit(interval, design, np.zeros(len(design)))
    if is_adjusted := bool(len(design) and fit.score_statistic > negligible):
        fit = maximize_likelihood(fit)
    candidate_count, selected = covariates.candidates.shape[1], list[int]()
    limit = min(MAX_SELECTED, len(rows) // MIN_CENSORED_PER_TERM - len(covariates.required))
    for _ in range(MAX_SELECTION_ROUNDS if candidate_count else 0):
        statistics = covariates.score_candidates(fit.residuals, rows, weight)
        statistics[selected] = 0
        threshold = max(negligible, chdtri(1, SELECTION_LEVEL / candidate_count))
        strongest = np.argsort(-statistics, kind="stable")[: limit - len(selected)]
        # A much weaker covariate may only be correlated with the strongest, so it is retested in
        # the next round.
        added = strongest[statistics[strongest] > max(threshold, statistics.max() / 10)]
        if not len(added):
            break
        selected += added.tolist()
        fit, is_adjusted = _refit_design(fit, covariates.build_design(selected, rows)), True
    return fit if is_adjusted else None


def _refit_design(fit: CensoringCoxFit, design: Floats) -> CensoringCoxFit:
    """Fit `design`, starting from the coefficients that best reproduce the predictor of `fit`."""
    rows = fit.interval.censored_rows
    terms, predictor = design.take(rows, axis=1), fit.coefficients @ fit.design.take(rows, axis=1)
    start = np.linalg.lstsq(terms @ terms.T, terms @ predictor, rcond=1e-6)[0]
    return maximize_likelihood(CensoringCoxFit(fit.interval, design, start))


def _split_follow_up(
    fit: CensoringCoxFit, build_interval: partial[CensoringInterval], depth: int = MAX_SPLIT_DEPTH
) -> tuple[CensoringCoxFit, ...]:
    """Refit on each side of a change point, recursively, where hazards are not proportional.

    Dropout followed by administrative censoring is the usual cause.
    """
    term_count = len(fit.design)
    statistic, time = fit.find_change_point(2 * MIN_CENSORED_PER_TERM * term_count)
    if not depth or statistic < chdtri(term_count, CHANGE_POINT_LEVEL):
        return (fit,)
    fits: tuple[CensoringCoxFit, ...] = ()
    for bounds in ((fit.interval.start, time), (time, fit.interval.stop)):
        interval_fit = maximize_likelihood(
            CensoringCoxFit(build_interval(*bounds), fit.design, np.zeros(term_count))
        )
        fits += _split_follow_up(interval_fit, build_interval, depth - 1)
    return fits


def _rescale_weights(
    model: CensoringModel, time: Floats, censored: Bools, weight: Floats
) -> CensoringModel:
    """Return `model` with weights rescaled over time, so that they sum to the risk set's size.

    Otherwise a subgroup that is entirely censored would count as free of later events. This gives
    it the hazards of those who remain, as a Kaplan-Meier curve with time-varying weights does.
    """
    observed = ~censored & (weight > 0)
    ipcw = weight * model.invert_probability(time, observed)
    levels = np.linspace(0, 1, RESCALING_COUNT)
    times = np.unique(np.quantile(time[censored & (weight > 0)], levels, method="lower"))
    exit_weights = np.bincount(np.searchsorted(times, time), ipcw, len(times) + 1)
    factors, remaining = [1.0], weight.sum()
    for boundary, exit_weight in zip(times, exit_weights, strict=False):
        remaining -= factors[-1] * exit_weight
        at_risk = (time > boundary) & (weight > 0)
        hazard = model.predict_hazard(np.nextafter(boundary, np.inf))[at_risk]
        # A factor below 1 would only correct noise, and `remaining` could make it negative.
        factors.append(max(remaining / (weight[at_risk] @ np.exp(hazard)), 1.0))
    return CensoringModel(model.fits, (times, np.log(factors)))
