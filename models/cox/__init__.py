"""Cox regression with age as the time scale, and absolute risk with death competing."""

from riskbench.models.cox.history_model import CoxHistory
from riskbench.models.cox.model import Cox

__all__ = ["Cox", "CoxHistory"]
