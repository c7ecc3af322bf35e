"""`RiskModel` adapters for the regression estimators of lifelines and scikit-survival."""

from riskbench.models.adapters.lifelines_adapter import Lifelines
from riskbench.models.adapters.sksurv_adapter import Sksurv

__all__ = ["Lifelines", "Sksurv"]
