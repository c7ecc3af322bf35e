"""Calibration metrics from logistic regression of case status on the predicted log odds.

Cases have the event by the horizon. Controls die first or reach the horizon. Regressions are
weighted by `Outcomes.ipcw`, which assumes censoring independent of the outcome, given any
censoring covariates. Risks within `MIN_RISK` of 0 or 1 are clipped, with a note.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from riskbench.core.arrays import Floats
from riskbench.metrics.estimate import Estimate
from riskbench.metrics.inputs import validate_probabilities
from riskbench.metrics.logistic import fit_logistic
from riskbench.metrics.outcomes import Outcomes, explain_missing_contrast

MIN_RISK = 1e-9
SEPARATION_NOTE = "the risks separate cases from controls, so the regression has no maximum"


def cal_intercept(outcomes: Outcomes, risk: ArrayLike) -> Estimate:
    """Estimate the calibration intercept: a in logit P(case) = a + logit(`risk`).

    It is 0 for a calibrated model, and positive if risks are too low.
    Cases, controls and the censoring assumption are those of `observed_risk`.

    Args:
        outcomes: The risk set, whose `ipcw` weights the regression.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        The intercept, with a sandwich standard error. NaN without cases or controls.
    """
    log_odds, note = compute_log_odds(outcomes, risk)
    if reason := explain_missing_contrast(outcomes, outcomes.ipcw):
        return Estimate(note=reason)
    fit = fit_logistic(outcomes, np.ones((1, outcomes.n)), np.zeros(1), offset=log_odds)
    return _extract_coefficient(outcomes, fit, 0).with_notes(note)


def cal_slope(outcomes: Outcomes, risk: ArrayLike) -> Estimate:
    """Estimate the calibration slope: b in logit P(case) = a + b logit(`risk`).

    It is 1 for a calibrated model, and below 1 if risks are too extreme.
    Cases, controls and the censoring assumption are those of `observed_risk`.

    Args:
        outcomes: The risk set, whose `ipcw` weights the regression.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        The slope, with a sandwich standard error. NaN without cases or controls, or if `risk` is
        constant or separates them completely.
    """
    return _fit_calibration_line(outcomes, risk, term_index=1)


def cal_joint_intercept(outcomes: Outcomes, risk: ArrayLike) -> Estimate:
    """Estimate the intercept a of the regression in `cal_slope`, from the same arguments."""
    return _fit_calibration_line(outcomes, risk, term_index=0)


def _fit_calibration_line(outcomes: Outcomes, risk: ArrayLike, term_index: int) -> Estimate:
    log_odds, note = compute_log_odds(outcomes, risk)
    if reason := explain_missing_contrast(outcomes, outcomes.ipcw):
        return Estimate(note=reason)
    if np.ptp(log_odds[outcomes.ipcw > 0]) < 1e-6:
        return Estimate(note="every predicted risk is the same")
    terms = np.stack([np.ones(outcomes.n), log_odds])
    fit = fit_logistic(outcomes, terms, np.array([compute_observed_log_odds(outcomes), 0]))
    return _extract_coefficient(outcomes, fit, term_index).with_notes(note)


def _extract_coefficient(
    outcomes: Outcomes, fit: tuple[Floats, Floats] | None, term_index: int
) -> Estimate:
    if fit is None:
        return Estimate(note=SEPARATION_NOTE)
    coef, influence = fit
    estimate = Estimate.from_influence(coef[term_index], influence[term_index])
    return estimate.flag_few_cases(outcomes.weighted_case_count).with_notes(outcomes.censoring_note)


def compute_log_odds(outcomes: Outcomes, risk: ArrayLike) -> tuple[Floats, str]:
    """Return logit(`risk`), and a note if any risk was clipped to keep it finite."""
    risk = validate_probabilities("risk", risk, outcomes.n)
    clipped = np.clip(risk, MIN_RISK, 1 - MIN_RISK)
    note = f"risks within {MIN_RISK:g} of 0 or 1 are moved to that distance"
    return logit(clipped), note if (clipped != risk).any() else ""


def compute_observed_log_odds(outcomes: Outcomes) -> float:
    """Return the log of the `ipcw` of the cases over that of the controls."""
    return float(np.log(outcomes.ipcw[outcomes.case].sum() / outcomes.ipcw[~outcomes.case].sum()))
