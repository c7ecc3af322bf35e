"""Published clinical scores, as functions of a DataFrame and as models. For research only."""

from riskbench.models.scores.gail import Gail, gail_risk
from riskbench.models.scores.kidney import egfr_from_creatinine
from riskbench.models.scores.pce import Pce, pce_risk
from riskbench.models.scores.prevent import Prevent, prevent_risk

__all__ = [
    "Gail",
    "Pce",
    "Prevent",
    "egfr_from_creatinine",
    "gail_risk",
    "pce_risk",
    "prevent_risk",
]
