"""The time-dependent ROC curve, on a fixed grid of false positive rates."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskbench.core.arrays import Floats
from riskbench.core.validation import validate_integer
from riskbench.metrics.discrimination import CaseControlPairs
from riskbench.metrics.outcomes import Outcomes, divide_or_zero

COLUMNS = ["false_positive_rate", "sensitivity", "lower", "upper", "events", "note"]
# Exceeds the rounding error of a sum over millions of controls; far below one control's weight.
RATE_TOLERANCE = 1e-10
CELLS_PER_BATCH = 50_000


def roc_curve(
    outcomes: Outcomes, risk: ArrayLike, groups: ArrayLike | None = None, points: int = 101
) -> pd.DataFrame:
    """Estimate the sensitivity at fixed false positive rates.

    Cases, controls and the censoring assumption are those of `auc`, which is the area under the
    full curve. Tied risks are interpolated linearly.

    Args:
        outcomes: The risk set.
        risk: Any score that increases with risk, shape (people,).
        groups: Labels, shape (people,). Each group has a separate threshold for each rate.
        points: The number of false positive rates. They are denser near 0.

    Returns:
        One row per rate, with `COLUMNS`, or no rows if `auc` is undefined. `events` counts the
        detected cases. Confidence intervals are pointwise and approximate.
    """
    validate_integer("points", points, 2)
    pairs = CaseControlPairs(outcomes, outcomes.ipcw, risk, groups)
    if pairs.undefined_reason:
        return pd.DataFrame(columns=COLUMNS)
    case_weights = pairs.case_weights[pairs.case_weights > 0]
    segments = pairs.case_segments[pairs.case_weights > 0]
    # A case's detected fraction rises from 0 at `first_rate` to 1 at `first_rate + tied`.
    tied = pairs.control_weights[segments]
    first_rate = 1 - pairs.ranking.sum_below(pairs.control_weights)[segments] - tied / 2

    def compute_detection(rates: Floats) -> Floats:
        """Return the detected fraction of each case, shape (rates, cases)."""
        excess = rates[:, None] - first_rate
        return np.where(excess >= tied - RATE_TOLERANCE, 1, np.maximum(excess, 0) * slope)

    slope, rows = divide_or_zero(1.0, tied), []
    scale, grid = pairs.compute_threshold_scale(), np.linspace(0, 1, points) ** 2
    for rates in np.array_split(
        grid, min(points, 1 + points * len(case_weights) // CELLS_PER_BATCH)
    ):
        detected = compute_detection(rates)
        sensitivity, events = detected @ case_weights, detected.sum(1).round().astype(int)
        case_se = np.linalg.norm(case_weights * (detected - sensitivity[:, None]), axis=1)
        # Thresholds are estimated from the controls, which adds the change in sensitivity over one
        # standard error of the false positive rate.
        rate_se = scale * np.sqrt(rates * (1 - rates))
        threshold_se = (
            (compute_detection(rates + rate_se) - compute_detection(rates - rate_se))
            @ case_weights
            / 2
        )
        for rate, value, event_count, *errors in zip(
            rates, sensitivity, events, case_se, threshold_se, strict=True
        ):
            point = pairs.build_estimate(value, np.array(errors)).with_notes(
                outcomes.censoring_note
            )
            rows.append((rate, point.value, point.lower, point.upper, event_count, point.note))
    return pd.DataFrame(rows, columns=COLUMNS)
