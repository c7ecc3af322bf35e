"""Accuracy of classifying people as high-risk, where predicted risk is at or above a threshold.

Cases have the event by the horizon. Controls die first or reach the horizon. Each metric is a
proportion of `Outcomes.ipcw`, so without censoring or sampling weights it is a ratio of counts.
"""

import numpy as np
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools
from riskbench.metrics.estimate import FEW_CASES, FEW_CASES_NOTE, Estimate
from riskbench.metrics.inputs import validate_probabilities, validate_thresholds
from riskbench.metrics.outcomes import Outcomes, compute_effective_size


def sensitivity(outcomes: Outcomes, risk: ArrayLike, threshold: float) -> Estimate:
    """Estimate the proportion of cases with `risk` ≥ `threshold`.

    Args:
        outcomes: The risk set.
        risk: Predicted probabilities of the event by the horizon, shape (people,).
        threshold: The threshold probability, in [0, 1).

    Returns:
        The proportion, with a confidence interval on the logit scale, or Wilson's at 0 and 1.
    """
    is_high_risk = _classify_risks(outcomes, risk, threshold)
    return estimate_proportion(outcomes, is_high_risk, outcomes.case, "no cases")


def specificity(outcomes: Outcomes, risk: ArrayLike, threshold: float) -> Estimate:
    """Estimate the proportion of controls with `risk` < `threshold`. See `sensitivity`."""
    is_high_risk = _classify_risks(outcomes, risk, threshold)
    return estimate_proportion(outcomes, ~is_high_risk, ~outcomes.case, "no controls")


def ppv(outcomes: Outcomes, risk: ArrayLike, threshold: float) -> Estimate:
    """Estimate the positive predictive value: the cumulative incidence at `risk` ≥ `threshold`.

    The arguments and the confidence interval are those of `sensitivity`.
    """
    is_high_risk = _classify_risks(outcomes, risk, threshold)
    reason = "nobody with a known outcome is at or above the threshold"
    return estimate_proportion(outcomes, outcomes.case, is_high_risk, reason)


def npv(outcomes: Outcomes, risk: ArrayLike, threshold: float) -> Estimate:
    """Estimate the negative predictive value: the proportion of controls at `risk` < `threshold`.

    The arguments and the confidence interval are those of `sensitivity`.
    """
    is_high_risk = _classify_risks(outcomes, risk, threshold)
    reason = "nobody with a known outcome is below the threshold"
    return estimate_proportion(outcomes, ~outcomes.case, ~is_high_risk, reason)


def high_risk_proportion(outcomes: Outcomes, risk: ArrayLike, threshold: float) -> Estimate:
    """Estimate the proportion of the risk set with `risk` ≥ `threshold`. See `sensitivity`.

    It uses the sampling weights but not follow-up, so it makes no assumption about censoring.
    """
    is_high_risk = _classify_risks(outcomes, risk, threshold)
    if outcomes.total_weight == 0:
        return Estimate(note=outcomes.undefined_reason)
    value = float(outcomes.weight[is_high_risk].sum() / outcomes.total_weight)
    influence = outcomes.normalized_weight * (is_high_risk - value)
    return Estimate.from_proportion(value, influence, compute_effective_size(outcomes.weight))


def estimate_proportion(
    outcomes: Outcomes, numerator: Bools, denominator: Bools, empty_reason: str
) -> Estimate:
    """Estimate the `ipcw` proportion of the people in `denominator` who are in `numerator`.

    Both masks have shape (people,). `empty_reason` is the note if `denominator` has no weight.
    """
    if outcomes.undefined_reason:
        return Estimate(note=outcomes.undefined_reason)
    rows = np.flatnonzero(denominator & (outcomes.ipcw > 0))
    if not len(rows):
        return Estimate(note=empty_reason).with_notes(outcomes.status_note)
    estimate = Estimate.from_proportion(
        *outcomes.estimate_conditional_mean(numerator, rows),
        compute_effective_size(outcomes.ipcw[rows]),
    )
    caveat = FEW_CASES_NOTE if len(rows) < FEW_CASES else ""
    return estimate.with_notes(caveat, outcomes.censoring_note)


def _classify_risks(outcomes: Outcomes, risk: ArrayLike, threshold: float) -> Bools:
    """Return whether each person is high-risk, shape (people,)."""
    (threshold,) = validate_thresholds([threshold])
    return validate_probabilities("risk", risk, outcomes.n) >= threshold
