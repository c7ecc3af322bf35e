"""Metrics of predicted risk at a horizon, under right censoring and competing death.

Metrics are functions of an `Outcomes` and plain arrays, and return an `Estimate` or a curve.
An estimate that the data cannot define is NaN with a note; an invalid argument raises `UserError`.
Formulas use Y for `Outcomes.case`, w for `Outcomes.weight` and v for `Outcomes.ipcw`.
"""

from riskbench.metrics.accuracy import brier, ipa
from riskbench.metrics.calibration import (
    calibration_curve,
    mean_risk,
    observed_risk,
    oe_ratio,
    risk_distribution,
)
from riskbench.metrics.classification import (
    high_risk_proportion,
    npv,
    ppv,
    sensitivity,
    specificity,
)
from riskbench.metrics.combine import difference, weighted_mean
from riskbench.metrics.concordance import c_index
from riskbench.metrics.decision import decision_curve, net_benefit
from riskbench.metrics.discrimination import auc, auc_binary
from riskbench.metrics.estimate import Estimate
from riskbench.metrics.group_comparison import heterogeneity
from riskbench.metrics.outcomes import Outcomes
from riskbench.metrics.recalibration import cal_intercept, cal_joint_intercept, cal_slope
from riskbench.metrics.reclassification import nri_event, nri_nonevent, reclassification_table
from riskbench.metrics.roc import roc_curve
from riskbench.metrics.smooth_calibration import ici, smooth_calibration_curve

__all__ = [
    "Estimate",
    "Outcomes",
    "auc",
    "auc_binary",
    "brier",
    "c_index",
    "cal_intercept",
    "cal_joint_intercept",
    "cal_slope",
    "calibration_curve",
    "decision_curve",
    "difference",
    "heterogeneity",
    "high_risk_proportion",
    "ici",
    "ipa",
    "mean_risk",
    "net_benefit",
    "npv",
    "nri_event",
    "nri_nonevent",
    "observed_risk",
    "oe_ratio",
    "ppv",
    "reclassification_table",
    "risk_distribution",
    "roc_curve",
    "sensitivity",
    "smooth_calibration_curve",
    "specificity",
    "weighted_mean",
]
