"""Tasks, which pair an outcome window with queries, and protocols, which group tasks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from riskbench.core.arrays import TIME_TOLERANCE, Floats
from riskbench.data.query import Query, Window


@dataclass(frozen=True)
class Task:
    """One unit of scoring: an outcome window, and the queries that give each person's score.

    Attributes:
        name: The task's name in results and file names.
        window: The outcome window, in years after recruitment.
        queries: The predictions that make up the score, in chronological order.
    """

    name: str
    window: Window
    queries: tuple[Query, ...]

    @property
    def is_prospective(self) -> bool:
        """Whether every history ends by the start of the outcome window."""
        return all(query.cutoff <= self.window.start + TIME_TOLERANCE for query in self.queries)

    @property
    def ranks_only(self) -> bool:
        """Whether the score is not the risk over `window`, so that only ranking metrics apply."""
        query_windows = [np.add(query.window, query.cutoff) for query in self.queries]
        return len(query_windows) != 1 or not np.allclose(
            query_windows[0], self.window, rtol=0, atol=TIME_TOLERANCE
        )

    def combine_risks(self, risks: Iterable[Floats], follow_up: Floats) -> Floats:
        """Return each person's score, 1 − Π(1 − risk) over `queries`.

        Args:
            risks: One array of shape (person_count,) per query.
            follow_up: Years from recruitment to the end of follow-up, shape (person_count,). After
                that time, a person's last risk is carried forward.
        """
        query_risks = zip(self.queries, risks, strict=True)
        _, cumulative_risk = _, latest_risk = next(query_risks)
        for query, risk in query_risks:
            latest_risk = np.where(follow_up > query.cutoff + TIME_TOLERANCE, risk, latest_risk)
            cumulative_risk = cumulative_risk + (1 - cumulative_risk) * latest_risk
        return cumulative_risk


@dataclass(frozen=True)
class Protocol:
    """A named group of tasks.

    Attributes:
        name: The protocol's name in settings and results.
        tasks: The tasks to score.
        summaries: Summaries of the ranking metrics over `tasks`, each reported as the task
            `<name>_<summary>`.
    """

    name: str
    tasks: tuple[Task, ...]
    summaries: tuple[Literal["median", "pooled"], ...] = ()
