"""The Brier score and the index of prediction accuracy."""

from numpy.typing import ArrayLike

from riskbench.core.arrays import Floats
from riskbench.metrics.estimate import Estimate, compute_bessel_factor
from riskbench.metrics.inputs import validate_probabilities
from riskbench.metrics.outcomes import Outcomes, explain_missing_contrast


def brier(outcomes: Outcomes, risk: ArrayLike, *, conservative: bool = False) -> Estimate:
    """Estimate the Brier score at the horizon: Σ v (Y − risk)² / Σ w. Lower is better.

    Cases (Y = 1) have the event by the horizon. Controls die first or reach the horizon.
    The weights v assume censoring independent of the outcome, given any censoring covariates.

    Args:
        outcomes: The risk set.
        risk: Predicted probabilities of the event by the horizon, shape (people,).
        conservative: Treat the censoring weights as known in the standard error.

    Returns:
        The score, with a confidence interval on the logit scale.
    """
    risk = validate_probabilities("risk", risk, outcomes.n)
    if outcomes.undefined_reason:
        return Estimate(note=outcomes.undefined_reason)
    estimate = Estimate.from_influence(
        *_estimate_squared_error(outcomes, risk, conservative), "logit"
    )
    return estimate.flag_few_cases(outcomes.weighted_case_count).with_notes(outcomes.censoring_note)


def ipa(outcomes: Outcomes, risk: ArrayLike) -> Estimate:
    """Estimate the index of prediction accuracy: 1 − Brier score / null Brier score.

    The null model predicts the observed risk for everyone. The index is 1 for a perfect model, 0
    for an uninformative one and negative for a harmful one.
    Cases, controls and the censoring assumption are those of `brier`.

    Args:
        outcomes: The risk set.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        The index, with a confidence interval from log(1 − IPA). NaN without cases or controls.
    """
    risk = validate_probabilities("risk", risk, outcomes.n)
    if reason := explain_missing_contrast(outcomes, outcomes.ipcw):
        return Estimate(note=reason)
    model_brier, model_influence = _estimate_squared_error(outcomes, risk)
    # The observed risk minimises the null model's error, so estimating it adds no influence.
    null_brier, null_influence = _estimate_squared_error(outcomes, outcomes.cumulative_incidence[0])
    brier_ratio = model_brier / null_brier
    influence = (brier_ratio * null_influence - model_influence) / null_brier
    ratio_estimate = Estimate.from_influence(brier_ratio, influence, "log")
    estimate = Estimate(
        1 - brier_ratio,
        ratio_estimate.se,
        1 - ratio_estimate.upper,
        1 - ratio_estimate.lower,
        ratio_estimate.note,
        influence=influence,
    )
    return estimate.flag_few_cases(outcomes.weighted_case_count).with_notes(outcomes.censoring_note)


def _estimate_squared_error(
    outcomes: Outcomes, risk: Floats | float, conservative: bool = False
) -> tuple[float, Floats]:
    errors = (outcomes.case.astype(float) - risk) ** 2
    mean, influence = outcomes.estimate_mean(errors, exact=False, conservative=conservative)
    return mean, influence * compute_bessel_factor(outcomes.n)
