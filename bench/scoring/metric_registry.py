"""The metrics that a run can report, and the settings that select them for each task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import get_args

from riskbench import metrics
from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice, validate_list
from riskbench.data.task import Protocol, Task
from riskbench.metrics import Estimate, Outcomes
from riskbench.metrics.censoring import CensoringMethod

RANKING_METRICS: dict[str, Callable[[Outcomes, Floats, Ints], Estimate]] = {
    "auc": metrics.auc,
    "auc_binary": metrics.auc_binary,
    # The scorer passes groups of equal sex and age band.
    "auc_matched": metrics.auc,
    "c_index": metrics.c_index,
}
ABSOLUTE_RISK_METRICS: dict[str, Callable[[Outcomes, Floats], Estimate]] = {
    "brier": metrics.brier,
    "ipa": metrics.ipa,
    "mean_risk": metrics.mean_risk,
    "oe_ratio": metrics.oe_ratio,
    "cal_intercept": metrics.cal_intercept,
    "cal_slope": metrics.cal_slope,
    "ici": metrics.ici,
}
# These describe the people predicted rather than the predictions, so they have no paired form.
DESCRIPTIVE_METRICS = ("observed_risk", "coverage")
ALL_METRICS = (*RANKING_METRICS, *ABSOLUTE_RISK_METRICS, *DESCRIPTIVE_METRICS)
#: The metrics of `thresholds.csv`, at each of `metrics.thresholds`.
THRESHOLD_METRICS: dict[str, Callable[[Outcomes, Floats, float], Estimate]] = {
    "sensitivity": metrics.sensitivity,
    "specificity": metrics.specificity,
    "ppv": metrics.ppv,
    "npv": metrics.npv,
    "net_benefit": metrics.net_benefit,
    "high_risk_proportion": metrics.high_risk_proportion,
}
#: Those with paired differences, in `threshold_comparisons.csv`.
PAIRED_THRESHOLD_METRICS = ("sensitivity", "specificity", "net_benefit")
#: The metrics of `reclassification.csv`, which take a model's risks and then the reference's.
RECLASSIFICATION_METRICS: dict[
    str, Callable[[Outcomes, Floats, Floats, Sequence[float]], Estimate]
] = {"nri_event": metrics.nri_event, "nri_nonevent": metrics.nri_nonevent}
#: The name of each metric in reports.
METRIC_LABELS = {
    "auc": "AUC",
    "auc_binary": "AUC (binary)",
    "auc_matched": "AUC (matched)",
    "c_index": "C-index",
    "brier": "Brier score",
    "ipa": "Index of prediction accuracy",
    "mean_risk": "Mean predicted risk",
    "observed_risk": "Observed risk",
    "oe_ratio": "O/E ratio",
    "cal_intercept": "Calibration intercept",
    "cal_slope": "Calibration slope",
    "ici": "Integrated calibration index",
    "coverage": "Proportion with a prediction",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "net_benefit": "Net benefit",
    "high_risk_proportion": "Classified as high-risk",
    "nri_event": "Event NRI",
    "nri_nonevent": "Non-event NRI",
}


@dataclass(frozen=True)
class Metrics:
    """The `metrics` settings of a study.

    Attributes:
        headline: The discrimination metric that every task gets, and summaries and figures show.
        detailed: The protocols that get the `full` metrics, strata and curves.
        full: The metrics of the `detailed` protocols.
        brief: The metrics of the other protocols.
        censoring: The model behind all censoring weights, in scoring and in recalibration: "cox" on
            the covariates known at the landmark, or "km" for the marginal Kaplan-Meier curve.
        thresholds: Clinical risk thresholds, as probabilities, for the threshold metrics and
            reclassification of the `detailed` protocols. They are stored sorted and distinct.

    Raises:
        UserError: If a metric or the censoring method is unknown, or a threshold is not in (0, 1).
    """

    headline: str = "auc"
    detailed: Sequence[str] = ("recruitment",)
    full: Sequence[str] = ALL_METRICS
    brief: Sequence[str] = ("auc", "observed_risk", "mean_risk", "oe_ratio")
    censoring: CensoringMethod = "cox"
    thresholds: Sequence[float] = ()

    def __post_init__(self) -> None:
        validate_choice("censoring", self.censoring, get_args(CensoringMethod))
        validate_choice("headline", self.headline, RANKING_METRICS)
        validate_list("detailed", self.detailed, str)
        for key, names in {"full": self.full, "brief": self.brief}.items():
            validate_list(key, names)
            for name in names:
                if name in (*THRESHOLD_METRICS, *RECLASSIFICATION_METRICS):
                    raise UserError(
                        f"{key} lists {name}, which needs risk thresholds. Remove it, and set "
                        "them with, for example, metrics.thresholds=[0.075,0.2]."
                    )
                validate_choice(f"Each of {key}", name, ALL_METRICS)
        validate_list("thresholds", self.thresholds)
        for threshold in list[object](self.thresholds):
            if not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
                raise UserError(
                    f"Each of thresholds must be a probability above 0 and below 1, not "
                    f"{threshold!r}. For 7.5% and 20%, write metrics.thresholds=[0.075,0.2]."
                )
        object.__setattr__(self, "thresholds", tuple(sorted(set(map(float, self.thresholds)))))

    def select_names(self, protocol: Protocol, task: Task) -> list[str]:
        """Return the names of the metrics to report for `task` of `protocol`, in output order."""
        requested = {self.headline, *(self.full if protocol.name in self.detailed else self.brief)}
        applicable = (*RANKING_METRICS, "coverage") if task.ranks_only else ALL_METRICS
        return [name for name in applicable if name in requested]
