"""Penalised IPCW logistic regression of outcomes on predicted log-odds.

The intercept and slope are shrunk toward the identity. A run fits thousands of regressions, so
people are first aggregated into narrow bins of log-odds and of time.
"""

import numpy as np
from scipy.special import expit

from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.data.eligibility import CENSORED, EVENT, RiskSet
from riskbench.metrics.censoring import fit_censoring_model
from riskbench.metrics.censoring_covariates import CensoringCovariates

# Prior standard deviations of the corrections to the intercept and slope, on the log-odds scale.
PRIOR_SD = np.array([0.3, 0.12])
MIN_SLOPE = 0.05
# Without a Cox censoring model, Kaplan-Meier weights are estimated within groups of similar risk.
MAX_CENSORING_GROUPS, MIN_GROUP_SIZE = 4, 500
BINS_PER_LOGIT, TIME_BIN_COUNT = 32, 256


def compute_log_odds(risk: Floats) -> Floats:
    """Return the logit of `risk`, clipped so that it is finite."""
    clipped = np.clip(risk, 1e-12, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))


def fit_calibration_line(
    risk: Floats,
    at_risk: RiskSet,
    weight: Floats,
    horizon: float,
    case_weight: float,
    covariates: CensoringCovariates | None,
) -> tuple[float, float] | None:
    """Fit a calibration intercept and slope among the people with a positive `risk`.

    Args:
        risk: The predicted risks by `horizon`, shape (at_risk_count,).
        at_risk: The risk set, with follow-up times and statuses.
        weight: Sampling weights, shape (at_risk_count,).
        horizon: Years from the window's start.
        case_weight: A factor on the weights of cases.
        covariates: The covariates of a Cox censoring model, to which the log-odds of `risk` are
            added. None selects Kaplan-Meier weights.

    Returns:
        (intercept, slope), or None if there is no prediction or `horizon` is beyond all follow-up.
    """
    time, status, has_prediction = at_risk.time, at_risk.status, risk > 0
    if not has_prediction.all():
        risk, time, weight = (values[has_prediction] for values in (risk, time, weight))
        status = status[has_prediction]
        covariates = covariates and covariates.take_rows(has_prediction)
    if not weight.any():
        return None
    score = compute_log_odds(risk)
    risk_bins = ((score - score.min()) * BINS_PER_LOGIT).astype(np.intp)
    bin_sizes = np.bincount(risk_bins)
    bin_scores = np.bincount(risk_bins, score) / np.maximum(bin_sizes, 1)
    is_censored = (status == CENSORED) & (time < horizon - TIME_TOLERANCE)
    if covariates and is_censored.any() and weight[time >= horizon - TIME_TOLERANCE].any():
        time = np.where(np.abs(time - horizon) <= TIME_TOLERANCE, horizon, time)
        model = fit_censoring_model(
            time, is_censored, weight, horizon, covariates.add_required(score)
        )
        if model.fits:
            ipcw = weight * model.invert_probability(time, ~is_censored & (weight > 0))
            is_case = (status == EVENT) & (time <= horizon)
            ipcw[is_case] *= case_weight
            ipcw *= min(1, ipcw.sum() / (ipcw @ ipcw))
            cases, totals = np.bincount(risk_bins, ipcw * is_case), np.bincount(risk_bins, ipcw)
            return _fit_penalized_logistic(bin_scores, cases.astype(float), totals.astype(float))
    exit_rows = np.flatnonzero(time <= horizon + TIME_TOLERANCE)
    exit_rows = exit_rows[
        (status[exit_rows] != CENSORED) | (time[exit_rows] < horizon - TIME_TOLERANCE)
    ]
    time_bins = np.minimum(time[exit_rows] * (TIME_BIN_COUNT / horizon), TIME_BIN_COUNT - 1).astype(
        np.intp
    )
    is_observed = status[exit_rows] != CENSORED
    exit_bins = risk_bins[exit_rows]
    exit_weights = weight[exit_rows]
    survivor_weights = weight.copy()
    survivor_weights[exit_rows] = 0
    survivor_totals, squared_weight_totals = (
        np.bincount(risk_bins, values) for values in (survivor_weights, survivor_weights**2)
    )

    for group_count in (np.clip(len(risk) // MIN_GROUP_SIZE, 1, MAX_CENSORING_GROUPS), 1):
        group = (np.cumsum(bin_sizes) - bin_sizes) * group_count // len(risk)
        group_survivor_totals = np.bincount(group, survivor_totals).astype(float)
        uncensored = _estimate_censoring_survival(
            group_survivor_totals,
            group[exit_bins],
            time_bins,
            exit_weights,
            exit_weights * ~is_observed,
        )
        if uncensored is not None:
            break
    else:
        return None
    ipcw = exit_weights * is_observed / uncensored[group[exit_bins], time_bins]
    uncensored_at_horizon = uncensored[group, -1]
    is_case = status[exit_rows] == EVENT
    ipcw[is_case] *= case_weight
    totals = survivor_totals / uncensored_at_horizon + np.bincount(exit_bins, ipcw, len(bin_sizes))
    cases = np.bincount(exit_bins, ipcw * is_case, len(bin_sizes)).astype(float)
    # Scale the counts down to Kish's effective sample size.
    efficiency = min(
        1, totals.sum() / (squared_weight_totals @ uncensored_at_horizon**-2 + ipcw @ ipcw)
    )
    return _fit_penalized_logistic(bin_scores, efficiency * cases, efficiency * totals)


def _estimate_censoring_survival(
    survivor_totals: Floats,
    group: Ints,
    time_bins: Ints,
    exit_weights: Floats,
    censored_weights: Floats,
) -> Floats | None:
    """Return the Kaplan-Meier probability of remaining uncensored, by risk group.

    The shape is (group_count, TIME_BIN_COUNT + 1): the start of each time bin, then the horizon.
    Returns None if censoring empties a group before the horizon.
    """
    cell, shape = group * TIME_BIN_COUNT + time_bins, (len(survivor_totals), TIME_BIN_COUNT)
    exit_totals, censored_totals = (
        np.bincount(cell, weights, np.prod(shape)).reshape(shape)
        for weights in (exit_weights, censored_weights)
    )
    if (censored_totals.any(1) & (survivor_totals == 0)).any():
        return None
    remaining_totals = (
        survivor_totals[:, None] + exit_totals.sum(1, keepdims=True) - exit_totals.cumsum(1)
    )
    uncensored = np.ones((len(survivor_totals), TIME_BIN_COUNT + 1))
    np.cumprod(
        1 - censored_totals / np.maximum(remaining_totals + censored_totals, 1e-300),
        axis=1,
        out=uncensored[:, 1:],
    )
    return uncensored


def _fit_penalized_logistic(score: Floats, cases: Floats, totals: Floats) -> tuple[float, float]:
    """Return the posterior mode of (intercept, slope) for binned counts, by Newton's method."""
    # Centring makes the intercept and slope estimates nearly uncorrelated.
    variances = totals * expit(score) * expit(-score)
    centre = variances @ score / variances.sum()
    design = np.stack([np.ones_like(score), score - centre])
    correction, prior_precision = np.zeros(2), np.diag(PRIOR_SD**-2)
    for _ in range(50):
        fitted = expit(score + correction @ design)
        gradient = design @ (cases - totals * fitted) - prior_precision @ correction
        information = (design * (totals * fitted * (1 - fitted))) @ design.T + prior_precision
        step = np.linalg.solve(information, gradient)
        max_step = np.abs(step).max()
        correction += step / max(1, max_step)
        if max_step < 1e-4:
            break
    slope = max(1 + correction[1], MIN_SLOPE)
    return correction[0] + centre * (1 - slope), slope
