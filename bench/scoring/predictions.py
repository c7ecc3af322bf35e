"""The interface through which scoring reads one model's predictions."""

from typing import Protocol

from riskbench.core.arrays import Floats
from riskbench.data.task import Task
from riskbench.modeling.model import RiskModel


class PredictionSource(Protocol):
    """One model's out-of-fold predictions. `endpoint` is an index into the cohort's endpoints."""

    name: str
    model: RiskModel

    def has_predictions(self, task: Task, endpoint: int) -> bool:
        """Return whether any fold predicted `endpoint` for `task`."""

    def compute_scores(self, task: Task, endpoint: int) -> Floats:
        """Return each person's score, of shape (person_count,), with NaN where there is none."""

    def get_decline_reason(self, task: Task, endpoint: int) -> str:
        """Return the model's reason for not predicting, or ""."""

    def get_caveat(self, task: Task, endpoint: int) -> str:
        """Return the note that accompanies the model's results, or ""."""
