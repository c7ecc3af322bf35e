"""Summation of a discrimination estimate's influence values within buckets of people."""

from collections.abc import Sequence

import numpy as np

from riskbench.core.arrays import Floats, Ints
from riskbench.metrics.estimate import FEW_CASES
from riskbench.scoring.influence import BUCKET_COUNT
from riskbench.scoring.panel import SampleEstimate
from riskbench.scoring.tables import MetricKey, MetricResult

#: Influence values are deviations from the estimate, so with few cases they understate its
#: variance, and a single case has none. The deviations are then taken from this typical AUC, or
#: from 0 for a difference. Any constant is conservative, and it cancels between models.
TYPICAL_AUC = 0.7


def sum_cell_influence(key: MetricKey, cell: SampleEstimate, buckets: Ints) -> MetricResult:
    """Return the result of `cell` with its `influence_sums`. `buckets` is (cohort people,)."""
    return _add_sums(
        key, cell.to_result(), cell.estimate.influence, buckets[cell.people.rows], [cell], buckets
    )


def sum_landmark_influence(
    key: MetricKey, summary: MetricResult, cells: Sequence[SampleEstimate], buckets: Ints
) -> MetricResult:
    """Return the `summary` of the landmarks `cells` with its `influence_sums`, if it is a mean."""
    if (influence := summary.estimate.influence) is None:
        return summary
    return _add_sums(key, summary, influence, buckets[: len(influence)], cells, buckets)


def _add_sums(
    key: MetricKey,
    result: MetricResult,
    influence: Floats | None,
    influence_buckets: Ints,
    cells: Sequence[SampleEstimate],
    buckets: Ints,
) -> MetricResult:
    if influence is None:
        return result
    sums = np.bincount(influence_buckets, influence, BUCKET_COUNT)
    if sum(cell.people.outcomes.weighted_case_count for cell in cells) < FEW_CASES:
        case_weights = np.zeros(BUCKET_COUNT)
        for people in (cell.people for cell in cells):
            is_case = people.outcomes.case
            np.add.at(case_weights, buckets[people.rows[is_case]], people.outcomes.weight[is_case])
        centre = TYPICAL_AUC if key.reference is None else 0
        sums += (result.estimate.value - centre) * case_weights / case_weights.sum()
    return result._replace(influence_sums=sums.astype(np.float32))
