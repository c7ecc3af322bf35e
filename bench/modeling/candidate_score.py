"""What a model that selects its own settings reports about each candidate."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class CandidateScore(NamedTuple):
    """One candidate of a search within the training people, as a row of `tuning.csv`.

    Attributes:
        settings: The values of the searched parameters, as JSON values.
        metric: The name of the selection metric.
        score: Its value, or NaN if the candidate failed or the metric is undefined.
        events: The most cases behind any one term of `score`, for disclosure control.
        selected: Whether the fitted model uses this candidate.
    """

    settings: Mapping[str, Any]
    metric: str
    score: float
    events: int
    selected: bool
