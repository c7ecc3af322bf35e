"""Summaries of a discrimination metric over the landmarks of a protocol."""

from collections.abc import Sequence

import numpy as np

from riskbench.metrics import Estimate, weighted_mean
from riskbench.metrics.combine import estimate_median
from riskbench.scoring.panel import NO_PREDICTIONS, SampleEstimate
from riskbench.scoring.tables import MetricResult


def summarise_landmarks(statistic: str, cells: Sequence[SampleEstimate]) -> MetricResult:
    """Summarise `cells`, one per landmark, omitting those with an undefined estimate.

    `statistic` is "median", or "pooled" for the mean weighted by cases. The summary is undefined if
    the model has no predictions at some landmark. The result counts each person once.
    """
    # A model that skips landmarks would be ranked on an easier or harder subset of them.
    unpredicted = [cell for cell in cells if NO_PREDICTIONS in cell.estimate.note.split("; ")]
    defined = [] if unpredicted else [cell for cell in cells if not np.isnan(cell.estimate.value)]
    included = defined or unpredicted or cells
    estimates = [cell.estimate for cell in included]
    rows = [cell.people.rows for cell in included]
    outcomes = [cell.people.outcomes for cell in included]
    if not defined:
        estimate = Estimate().with_notes(*(estimate.note for estimate in estimates))
    elif statistic == "median":
        estimate = estimate_median(estimates, rows)
    else:
        estimate = weighted_mean(
            estimates, [landmark.case * landmark.weight for landmark in outcomes], rows
        )
    notes = f"over {len(defined)} of {len(cells)} landmarks", *(cell.caveat for cell in included)
    notes += tuple(landmark.censoring_note for landmark in outcomes)
    person_count = int(np.count_nonzero(np.bincount(np.concatenate(rows))))
    return MetricResult(
        estimate.with_notes(*notes), person_count, sum(landmark.events for landmark in outcomes)
    )
