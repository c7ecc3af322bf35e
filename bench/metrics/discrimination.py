"""The time-dependent AUC, with and without censoring weights."""

import numpy as np
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats
from riskbench.metrics.estimate import Estimate, compute_bessel_factor
from riskbench.metrics.outcomes import Outcomes, divide_or_zero, explain_missing_contrast
from riskbench.metrics.ranking import Ranking, find_segment_edges, sort_within_groups


def auc(
    outcomes: Outcomes,
    risk: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    conservative: bool = False,
) -> Estimate:
    """Estimate the cumulative/dynamic AUC: the probability that a case outranks a control.

    Cases i have the event by the horizon. Controls j die first or reach the horizon.

        AUC = Σ v_i v_j [1(risk_i > risk_j) + 1(risk_i = risk_j) / 2] / Σ v_i v_j.

    The weights v assume censoring independent of the outcome, given any censoring covariates.

    Args:
        outcomes: The risk set.
        risk: Any score that increases with risk, shape (people,).
        groups: Labels, shape (people,), for the covariate-adjusted AUC: the mean of the AUCs within
            groups, weighted by their cases. A case thus has the same weight in a small group as in
            a large one. Cases whose group has no control are omitted, with a note.
        conservative: Treat the censoring weights as known in the standard error.

    Returns:
        The AUC, with a confidence interval on the logit scale. NaN without cases or controls.
    """
    pairs = CaseControlPairs(outcomes, outcomes.ipcw, risk, groups)
    if pairs.undefined_reason:
        return Estimate(note=pairs.undefined_reason)
    value, influence = pairs.compute_auc()
    if not conservative:
        influence += outcomes.compute_censoring_influence(influence, exact=False)
    influence *= compute_bessel_factor(outcomes.n)
    return pairs.build_estimate(value, influence).with_notes(outcomes.censoring_note)


def auc_binary(outcomes: Outcomes, risk: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """Estimate the AUC of the binary outcome, ignoring censoring.

    Cases have the event by the horizon. Everyone else is a control, even if censored earlier.
    The formula is that of `auc`, with sampling weights in place of censoring weights.

    Args:
        outcomes: The risk set.
        risk: Any score that increases with risk, shape (people,).
        groups: Labels, shape (people,), as in `auc`.

    Returns:
        The AUC, with DeLong's standard error and a confidence interval on the logit scale.
    """
    pairs = CaseControlPairs(outcomes, outcomes.weight, risk, groups)
    if pairs.undefined_reason:
        return Estimate(note=pairs.undefined_reason)
    value, influence = pairs.compute_auc()
    influence *= np.where(
        outcomes.case,
        compute_bessel_factor(pairs.case_count),
        compute_bessel_factor(pairs.control_count),
    )
    return pairs.build_estimate(value, influence)


class CaseControlPairs:
    """The case-control pairs within each group, weighted by `weight`.

    Cases are few, so the sorted people are aggregated into segments: those tied with a case, and
    those in between. If `undefined_reason` is not empty, the other attributes must not be used.

    Attributes:
        case_weights: Normalised over all groups, shape (cases,).
        case_segments: The index of each case's segment, shape (cases,).
        control_weights: Normalised within each group, shape (segments,).
        ranking: The `Ranking` of the segments.
    """

    def __init__(
        self, outcomes: Outcomes, weight: Floats, risk: ArrayLike, groups: ArrayLike | None
    ) -> None:
        self._order, score, group = sort_within_groups(risk, groups, outcomes.n)
        self.undefined_reason = explain_missing_contrast(outcomes, weight)
        if self.undefined_reason:
            return
        self._case_indices = case_indices = np.flatnonzero(outcomes.case[self._order])
        self._edges = edges = find_segment_edges(score, group, case_indices)
        self.case_segments = np.searchsorted(edges, case_indices, side="right") - 1
        self.ranking = ranking = Ranking(score[edges[:-1]], group[edges[:-1]])
        self._sorted_weights = weight[self._order]
        self.case_weights = self._sorted_weights[case_indices]
        self._sorted_weights[case_indices] = 0
        controls = np.add.reduceat(self._sorted_weights, edges[:-1])
        self._scale = ranking.broadcast_groups(divide_or_zero(1.0, ranking.sum_groups(controls)))
        self.case_weights *= self._scale[self.case_segments] > 0
        self.case_count = _count_true(self.case_weights > 0)
        self.control_count = _count_true(self._sorted_weights > 0)
        if not self.case_count:
            self.undefined_reason = "no case has a control in its group"
            return
        # Cases sum to 1 over all groups, and controls to 1 within each.
        self.case_weights /= self.case_weights.sum()
        self.control_weights = controls * self._scale
        self._case_mass = np.bincount(self.case_segments, self.case_weights, len(controls)).astype(
            float
        )
        omits_cases = self.case_count < outcomes.weighted_case_count
        self.note = "cases with no control in their group are left out" if omits_cases else ""

    def compute_auc(self) -> tuple[float, Floats]:
        """Return the AUC and its fixed-weight influence function (people,), in input order."""
        ranking, mass = self.ranking, self._case_mass
        placement_values = ranking.sum_below(self.control_weights)
        value = float(mass @ placement_values)
        # A control's influence is measured from the AUC of its own group.
        control_deviations = ranking.broadcast_groups(
            ranking.sum_groups(mass * (1 - placement_values))
        ) - ranking.sum_below(mass)
        sorted_influence = self._expand_to_controls(control_deviations)
        sorted_influence[self._case_indices] = self.case_weights * (
            placement_values[self.case_segments] - value
        )
        influence = np.empty(len(sorted_influence))
        influence[self._order] = sorted_influence
        return value, influence

    def compute_threshold_scale(self) -> float:
        """Return the standard error of a false positive rate p, divided by √(p(1 − p))."""
        group_case_weight = self.ranking.broadcast_groups(self.ranking.sum_groups(self._case_mass))
        return float(np.linalg.norm(self._expand_to_controls(group_case_weight)))

    def _expand_to_controls(self, segment_values: Floats) -> Floats:
        """Return the segment's value times each control's normalised weight, in sorted order."""
        values = np.repeat(segment_values * self._scale, np.diff(self._edges))
        return np.multiply(values, self._sorted_weights, out=values)

    def build_estimate(self, value: float, influence: Floats) -> Estimate:
        """Return `value` with a logit interval from `influence`, and notes on small counts."""
        estimate = Estimate.from_influence(value, influence, "logit").flag_few_cases(
            self.case_count
        )
        if self.control_count == 1:
            estimate = estimate.drop_interval("one control")
        return estimate.with_notes(self.note)


def _count_true(mask: Bools) -> int:
    return int(np.count_nonzero(mask))
