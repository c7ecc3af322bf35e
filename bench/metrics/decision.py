"""Net benefit and decision curve analysis."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats
from riskbench.core.validation import validate_choice
from riskbench.metrics.calibration import observed_risk
from riskbench.metrics.estimate import Estimate
from riskbench.metrics.inputs import validate_probabilities, validate_thresholds
from riskbench.metrics.outcomes import Outcomes

NetBenefitMethod = Literal["ipcw", "aalen_johansen"]

COLUMNS = ["threshold", "n", "events", "net_benefit", "lower", "upper", "treat_all", "note"]
ROUND_THRESHOLDS = np.outer(10.0 ** np.arange(-6, 0), [1, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5]).round(9)


def net_benefit(
    outcomes: Outcomes, risk: ArrayLike, threshold: float, *, method: NetBenefitMethod = "ipcw"
) -> Estimate:
    """Estimate the net benefit of treating those with `risk` ≥ `threshold`, per person at risk.

    With p the threshold, net benefit = (true positives − false positives × p / (1 − p)) / Σ w.
    True positives are treated cases, who have the event by the horizon. False positives are treated
    controls, who die first or reach the horizon. Both are sums of censoring weights.

    Args:
        outcomes: The risk set.
        risk: Predicted probabilities of the event by the horizon, shape (people,).
        threshold: The threshold probability, in [0, 1).
        method: "ipcw" uses the censoring model of the whole risk set. "aalen_johansen" refits it
            among the positives, which is slower and noisier, but assumes independent censoring only
            within that group.

    Returns:
        The net benefit, with a Wald confidence interval.
    """
    (threshold,) = _validate_thresholds([threshold], method)
    positive = validate_probabilities("risk", risk, outcomes.n) >= threshold
    return _estimate_net_benefit(outcomes, positive, threshold, method)


def decision_curve(
    outcomes: Outcomes,
    risk: ArrayLike,
    thresholds: ArrayLike | None = None,
    *,
    method: NetBenefitMethod = "ipcw",
) -> pd.DataFrame:
    """Estimate `net_benefit` at each threshold, and that of treating all. Treating none has 0.

    Args:
        outcomes: The risk set.
        risk: Predicted probabilities of the event by the horizon, shape (people,).
        thresholds: Threshold probabilities in [0, 1). The default is round numbers from a tenth of
            the observed risk to ten times it, so that all models share them.
        method: As in `net_benefit`.

    Returns:
        One row per threshold, with `COLUMNS`. `n` counts the positives, and `events` their cases.
    """
    risk = validate_probabilities("risk", risk, outcomes.n)
    observed = observed_risk(outcomes).value
    if thresholds is None:
        thresholds = choose_thresholds(observed)
    # Kaplan-Meier weights sum to the size of the risk set; Cox weights do so only on average.
    weight_ratio = outcomes.ipcw.sum() / outcomes.total_weight if outcomes.is_adjusted else 1.0
    rows = []
    for threshold in _validate_thresholds(thresholds, method):
        positive = risk >= threshold
        estimate = _estimate_net_benefit(outcomes, positive, threshold, method)
        counts = np.count_nonzero(positive), np.count_nonzero(positive & outcomes.case)
        treat_all = (observed - weight_ratio * threshold) / (1 - threshold)
        rows.append(
            (
                threshold,
                *counts,
                estimate.value,
                estimate.lower,
                estimate.upper,
                treat_all,
                estimate.note,
            )
        )
    return pd.DataFrame(rows, columns=COLUMNS)


def choose_thresholds(observed: float) -> Floats:
    """Return the round thresholds from a tenth of the `observed` risk to ten times it."""
    in_range = (observed / 10 <= ROUND_THRESHOLDS) & (observed * 10 >= ROUND_THRESHOLDS)
    thresholds: Floats = ROUND_THRESHOLDS[in_range]
    return thresholds


def _estimate_net_benefit(
    outcomes: Outcomes, positive: Bools, threshold: float, method: NetBenefitMethod
) -> Estimate:
    if outcomes.undefined_reason:
        return Estimate(note=outcomes.undefined_reason)
    benefit = positive * (outcomes.case - np.float64(threshold)) / (1 - threshold)
    weight = outcomes.weight * positive
    if method == "ipcw" or not weight.any():
        value, influence = outcomes.estimate_mean(benefit)
    else:
        positives = outcomes.take_rows(positive)
        if positives.undefined_reason:
            return Estimate(note=f"among the positives, {positives.undefined_reason}")
        mean_benefit, benefit_influence = positives.estimate_mean(benefit[positive])
        positive_fraction = positives.total_weight / outcomes.total_weight
        value = positive_fraction * mean_benefit
        influence = (weight * mean_benefit - outcomes.weight * value) / outcomes.total_weight
        influence[positive] += positive_fraction * benefit_influence
    estimate = Estimate.from_influence(value, influence).with_notes(outcomes.censoring_note)
    if not weight.any():
        return estimate
    # The cases among the positives determine the sampling error.
    case_count = int(np.count_nonzero(weight[outcomes.case] > 0))
    # Without any, another model's true positives determine that of a difference.
    return replace(estimate.flag_few_cases(case_count, min_cases=1), is_pairable=not case_count)


def _validate_thresholds(thresholds: ArrayLike, method: NetBenefitMethod) -> Floats:
    validate_choice("method", method, get_args(NetBenefitMethod))
    return validate_thresholds(thresholds)
