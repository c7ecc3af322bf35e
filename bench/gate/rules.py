"""The loss function and tolerance setting that the gate applies to each metric."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from riskbench.core.arrays import Floats
from riskbench.scoring.metric_registry import RANKING_METRICS

FELL, ROSE = "fell", "rose suspiciously"
MISCALIBRATED, LESS_ACCURATE = "worse calibration", "less accurate"


class GateRule(NamedTuple):
    """A limit on the increase in a loss between the baseline and the run.

    Attributes:
        metrics: The metrics that it applies to.
        finding: The label of a violation.
        setting: The name of the tolerance.
        loss: A function of the metric's values and the fraction of people with the event.
    """

    metrics: Collection[str]
    finding: str
    setting: str
    loss: Callable[[Floats, Floats], Floats]


def _compute_absolute_log(ratio: Floats, event_fraction: Floats) -> Floats:
    # With no events the ratio is 0 for any model, so it is floored to keep the log finite.
    positive_ratio = np.maximum(ratio, np.finfo(float).tiny)
    return abs(np.log(positive_ratio))


# Observed risk, mean risk and coverage have no rule: they would disclose counts, and any change in
# them also changes O/E or the risk set's checksum.
RULES = (
    GateRule(list(RANKING_METRICS), FELL, "fall", lambda value, event_fraction: -value),
    GateRule(list(RANKING_METRICS), ROSE, "rise", lambda value, event_fraction: value),
    GateRule(["oe_ratio"], MISCALIBRATED, "calibration", _compute_absolute_log),
    GateRule(
        ["cal_intercept"], MISCALIBRATED, "calibration", lambda value, event_fraction: np.abs(value)
    ),
    GateRule(
        ["cal_slope"], MISCALIBRATED, "calibration", lambda value, event_fraction: np.abs(value - 1)
    ),
    GateRule(
        ["ici"], MISCALIBRATED, "calibration", lambda value, event_fraction: value / event_fraction
    ),
    GateRule(["ipa"], LESS_ACCURATE, "fall", lambda value, event_fraction: -value),
    GateRule(
        ["brier"], LESS_ACCURATE, "fall", lambda value, event_fraction: value / event_fraction
    ),
)
GATED_METRICS = frozenset(metric for rule in RULES for metric in rule.metrics)
