"""Uno's and Harrell's concordance indices, truncated at the horizon."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.validation import validate_choice
from riskbench.metrics.estimate import Estimate
from riskbench.metrics.outcomes import Outcomes, divide_or_zero
from riskbench.metrics.ranking import Ranking, sort_within_groups

#: Limits on the periods in which a comparator's Cox weight is constant: their number, and the
#: change within one of the standard deviation of the log weights.
MAX_PERIODS, MAX_LOG_WEIGHT_CHANGE = 8, 0.05


def c_index(
    outcomes: Outcomes,
    risk: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    method: Literal["uno", "harrell"] = "uno",
) -> Estimate:
    """Estimate the probability that a case has a higher `risk` than someone event-free for longer.

    A case i has the event by the horizon. Its comparators j leave follow-up later, or at the same
    time without the event. Death counts as censoring here. With pair weights u,

        C = Σ u_ij [1(risk_i > risk_j) + 1(risk_i = risk_j) / 2] / Σ u_ij.

    Harrell's C has u_ij = w_i w_j, so it depends on the censoring distribution. Uno's C divides
    this by G(t_i−)², and assumes censoring independent of the outcome, given any censoring
    covariates. With a Cox censoring model, one factor of G is the case's and one the comparator's.
    The standard error treats G as known.

    Args:
        outcomes: The risk set.
        risk: Any score that increases with risk, shape (people,).
        groups: Labels, shape (people,). Only pairs within a group count, pooled over all groups.
        method: "uno" or "harrell".

    Returns:
        The index, with a confidence interval on the logit scale. NaN without a comparable pair.
    """
    validate_choice("method", method, ("uno", "harrell"))
    order, score, group = sort_within_groups(risk, groups, outcomes.n)
    if outcomes.undefined_reason or not outcomes.weighted_case_count:
        return Estimate(note=outcomes.undefined_reason or "no cases")
    all_case_weight = outcomes.weight * outcomes.case
    if method == "uno":
        all_case_weight = divide_or_zero(all_case_weight, outcomes.censoring_or_death_survival**2)
    concordant, comparable = np.zeros((2, outcomes.n))
    for in_period, case_weight, weight in _iter_weight_periods(
        outcomes, all_case_weight, method == "uno"
    ):
        stage = _assign_stages(outcomes.time, in_period)
        sums = _sum_pair_weights(stage[order], score, group, case_weight[order], weight[order])
        concordant += sums[0]
        comparable += sums[1]
    if not comparable.any():
        return Estimate(note="no case has anyone to be compared with")
    value = concordant.sum() / comparable.sum()
    influence = np.empty(outcomes.n)
    # Each pair is counted in the sums of both its members.
    influence[order] = (concordant - value * comparable) / (comparable.sum() / 2)
    case_count = int(np.count_nonzero(all_case_weight[order] * comparable))
    estimate = Estimate.from_influence(float(value), influence, "logit").flag_few_cases(case_count)
    return estimate.with_notes(outcomes.censoring_note if method == "uno" else outcomes.status_note)


def _iter_weight_periods(
    outcomes: Outcomes, case_weight: Floats, uses_ipcw: bool
) -> Iterator[tuple[Bools, Floats, Floats]]:
    """Yield each period's cases, and the pair weights of cases and comparators, all (people,).

    A comparator's Cox weight depends on the case's time. Its Kaplan-Meier part is exact, and is in
    `case_weight`. The rest is evaluated at the median case time of the period.
    """
    if not (uses_ipcw and outcomes.is_adjusted):
        yield outcomes.case, case_weight, outcomes.weight
        return
    time, rows = outcomes.time, np.flatnonzero(outcomes.case)
    case_weight = case_weight.copy()
    case_weight[rows] *= outcomes.compute_relative_weight(time * (case_weight > 0))[rows]
    log_weight_sd = outcomes.censoring_model.predict_hazard(outcomes.horizon).std()
    period_count = min(1 + int(log_weight_sd / MAX_LOG_WEIGHT_CHANGE), MAX_PERIODS)
    edges = np.quantile(time[rows], np.arange(1, period_count) / period_count)
    period = np.searchsorted(edges, time)
    for index in np.unique(period[case_weight > 0]):
        in_period = outcomes.case & (period == index)
        midpoint = np.minimum(time, np.median(time[in_period])) * (outcomes.weight > 0)
        weight = outcomes.weight * outcomes.compute_relative_weight(midpoint)
        yield in_period, case_weight * in_period, weight


def _assign_stages(time: Floats, case: Bools) -> Ints:
    """Return each person's stage, such that a case's comparators are those of a higher stage."""
    case_times = np.unique(time[case])
    # Most people outlast every case. A separate high bit removes them after the first pass.
    stage = np.full(len(time), 1 << len(case_times).bit_length())
    early_rows = np.flatnonzero((time < case_times[-1]) | case)
    case_time_counts = np.searchsorted(case_times, time[early_rows], side="right")
    stage[early_rows] = case_time_counts - case[early_rows]
    return stage


def _sum_pair_weights(
    stage: Ints, score: Floats, group: Ints, case_weight: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """Return the weight of each person's concordant pairs, and of all their comparable pairs.

    Inputs are sorted by group and score. The stages of a pair agree down to some bit, where the
    case has 0 and the comparator 1. So for each bit the pairs are those of an AUC, within blocks
    that share a group and all higher bits.
    """
    concordant, comparable = np.zeros(len(stage)), np.zeros(len(stage))
    rows, block = np.arange(len(stage)), group.astype(np.int64)
    for bit in reversed(range(int(stage.max()).bit_length())):
        is_late = (stage[rows] >> bit) & 1 == 1
        ranking = Ranking(score[rows], block)
        cases, comparators = case_weight[rows] * ~is_late, weight[rows] * is_late
        case_total = ranking.broadcast_groups(ranking.sum_groups(cases))
        comparator_total = ranking.broadcast_groups(ranking.sum_groups(comparators))
        comparable[rows] += cases * comparator_total + comparators * case_total
        concordant[rows] += cases * ranking.sum_below(comparators)
        concordant[rows] += comparators * (case_total - ranking.sum_below(cases))
        # A stable partition keeps blocks contiguous and sorted. A half without cases is dropped.
        halves = [
            np.flatnonzero(half) for half in (~is_late, is_late) if case_weight[rows[half]].any()
        ]
        remaining = np.concatenate(halves)
        rows, block = rows[remaining], (2 * block + is_late)[remaining]
    return concordant, comparable
