"""Detection of the models that a cohort or the installation cannot support."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

from riskbench.core.arrays import Floats
from riskbench.core.errors import ModelError, UserError
from riskbench.data.cohort import Cohort
from riskbench.data.history import History
from riskbench.data.query import Window
from riskbench.evaluation.model_calls import wrap_model_errors
from riskbench.modeling.model import Context, RiskModel


class UnavailableModel(RiskModel):
    """Replaces a model that cannot be instantiated here, and rejects every cohort with `reason`."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def check(self, layout: Cohort) -> None:
        raise UserError(self.reason)

    def fit(self, train: Cohort, context: Context) -> None:
        raise UserError(self.reason)

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        raise UserError(self.reason)


def find_unsupported_models(cohort: Cohort, models: Mapping[str, RiskModel]) -> dict[str, str]:
    """Return, by name, the message of each model whose `check` raises `UserError` for `cohort`.

    Any other fault is left for `check_models` to report.
    """
    reasons, layout = {}, cohort.get_layout()
    for name, model in models.items():
        try:
            with wrap_model_errors(f"models.{name}", "its checks"):
                deepcopy(model).check(layout)
        except ModelError as error:
            if isinstance(error.__cause__, UserError):
                reasons[name] = str(error.__cause__)
    return reasons


def select_specific_reason(reasons: Sequence[str]) -> str:
    """Return the rarest of a model's decline `reasons`.

    A score declines most endpoints as out of scope, so the rarest reason is the useful one.
    """
    return min(dict.fromkeys(reasons), key=reasons.count)
