"""Reclassification between the risk categories of two models.

Thresholds define the categories, and a risk equal to a threshold is in the category above it.
Events are the cases of `Outcomes`, and non-events are its controls, who include competing deaths.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.metrics.classification import estimate_proportion
from riskbench.metrics.combine import add_p_value
from riskbench.metrics.estimate import FEW_CASES, Estimate, compute_wilson_margin
from riskbench.metrics.inputs import validate_probabilities, validate_thresholds
from riskbench.metrics.labels import format_percentage, label_intervals
from riskbench.metrics.outcomes import Outcomes, compute_effective_size

EVENT, NONEVENT = "event", "nonevent"
EMPTY_REASONS = {EVENT: "no cases", NONEVENT: "no controls"}
CELL_COLUMNS = ["outcome", "reference_category", "category"]
COLUMNS = [*CELL_COLUMNS, "value", "se", "lower", "upper", "people", "note"]


def nri_event(
    outcomes: Outcomes, risk: ArrayLike, reference_risk: ArrayLike, thresholds: ArrayLike
) -> Estimate:
    """Estimate the categorical net reclassification improvement (NRI) among events.

    It is P(up | case) − P(down | case), where up means that `risk` is in a higher category than
    `reference_risk`. The proportions are weighted by `Outcomes.ipcw`.

    Args:
        outcomes: The risk set.
        risk: The new model's probabilities of the event by the horizon, shape (people,).
        reference_risk: The reference model's, on the same people.
        thresholds: The limits between categories, as probabilities in any order.

    Returns:
        The NRI, in [−1, 1], with a Wald confidence interval and a two-sided `p_value`.
    """
    categories, reference, _ = _assign_categories(outcomes, risk, reference_risk, thresholds)
    return _estimate_net_improvement(outcomes, np.sign(categories - reference), EVENT)


def nri_nonevent(
    outcomes: Outcomes, risk: ArrayLike, reference_risk: ArrayLike, thresholds: ArrayLike
) -> Estimate:
    """Estimate the NRI among non-events: P(down | control) − P(up | control). See `nri_event`."""
    categories, reference, _ = _assign_categories(outcomes, risk, reference_risk, thresholds)
    return _estimate_net_improvement(outcomes, np.sign(reference - categories), NONEVENT)


def reclassification_table(
    outcomes: Outcomes, risk: ArrayLike, reference_risk: ArrayLike, thresholds: ArrayLike
) -> pd.DataFrame:
    """Cross-tabulate the risk categories of two models. The arguments are those of `nri_event`.

    Returns:
        One row per cell, with `COLUMNS`, ordered by `CELL_COLUMNS` with increasing categories.
        `value` is the `ipcw` proportion of the events, or of the non-events, in the cell. `people`
        is the unweighted count, in which those censored before the horizon are non-events.
    """
    categories, reference, limits = _assign_categories(outcomes, risk, reference_risk, thresholds)
    labels = label_intervals([format_percentage(limit) for limit in limits])
    cells, rows = reference * len(labels) + categories, []
    for outcome, has_outcome in {EVENT: outcomes.case, NONEVENT: ~outcomes.case}.items():
        for index, label_pair in enumerate(product(labels, labels)):
            in_cell = (cells == index) & has_outcome
            cell = estimate_proportion(outcomes, in_cell, has_outcome, EMPTY_REASONS[outcome])
            interval, count = (cell.lower, cell.upper), np.count_nonzero(in_cell)
            rows.append((outcome, *label_pair, cell.value, cell.se, *interval, count, cell.note))
    return pd.DataFrame(rows, columns=COLUMNS)


def _assign_categories(
    outcomes: Outcomes, risk: ArrayLike, reference_risk: ArrayLike, thresholds: ArrayLike
) -> tuple[Ints, Ints, Floats]:
    """Return each person's category index under both models, and the sorted distinct thresholds."""
    limits = np.unique(validate_thresholds(np.atleast_1d(thresholds)))
    if not len(limits):
        raise UserError("`thresholds` must not be empty, since they define the risk categories.")
    categories, reference = (
        np.searchsorted(limits, validate_probabilities(name, values, outcomes.n), side="right")
        for name, values in {"risk": risk, "reference_risk": reference_risk}.items()
    )
    return categories, reference, limits


def _estimate_net_improvement(outcomes: Outcomes, improvement: Ints, outcome: str) -> Estimate:
    """Return the mean of `improvement` (people,), each −1, 0 or 1, among those with `outcome`."""
    if outcomes.undefined_reason:
        return Estimate(note=outcomes.undefined_reason)
    rows = np.flatnonzero((outcomes.case == (outcome == EVENT)) & (outcomes.ipcw > 0))
    if not len(rows):
        return Estimate(note=EMPTY_REASONS[outcome]).with_notes(outcomes.status_note)
    estimate = Estimate.from_influence(*outcomes.estimate_conditional_mean(improvement, rows))
    if not improvement.any():
        return add_p_value(estimate).with_notes("nobody is reclassified", outcomes.censoring_note)
    if np.ptp(improvement[rows]):
        estimate = add_p_value(estimate)
        estimate = replace(
            estimate, lower=max(estimate.lower, -1.0), upper=min(estimate.upper, 1.0)
        )
    else:
        # The standard error is 0, but some people may move otherwise than all those observed.
        value = float(improvement[rows[0]])
        margin = compute_wilson_margin(compute_effective_size(outcomes.ipcw[rows]))
        lower, upper = ((1 - margin) * value + margin * end for end in (-1, 1))
        p_value = np.nan if value else 1.0
        estimate = replace(estimate, value=value, se=0.0, lower=lower, upper=upper, p_value=p_value)
    is_rough = np.count_nonzero(improvement[rows]) < FEW_CASES
    caveat = "few people are reclassified, so the interval is rough" if is_rough else ""
    return estimate.with_notes(caveat, outcomes.censoring_note)
