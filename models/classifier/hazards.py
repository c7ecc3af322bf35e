"""The fitted hazards of all causes, and the absolute risks that follow from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from riskbench import TIME_TOLERANCE, Floats, History, SavedState, Window, parallel
from riskbench.models.classifier.design import Design, Terms
from riskbench.models.classifier.estimators import predict_log_odds
from riskbench.models.classifier.features import HistoryFeatures
from riskbench.models.classifier.sampling import DEATH
from riskbench.models.classifier.scores import SCORE_NAMES, Scores
from riskbench.models.classifier.trees import BoostedModel
from riskbench.models.landmark import integrate_hazards

#: The estimator is called with about this many rows at a time.
BATCH_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Inputs:
    """The encoder of the estimator's input for a pool of causes.

    Attributes:
        design: The encoder of the dense terms.
        scores: The scores of all causes, or None to omit them.
        causes: The names of the pool's causes, by their index in `scores`.
    """

    design: Design
    scores: Scores | None
    causes: dict[int, str]

    @property
    def names(self) -> list[str]:
        """The name of each column: the dense terms, any scores, and an indicator per cause."""
        indicators = [f"endpoint={name}" if name else "death" for name in self.causes.values()]
        score_names = () if self.scores is None else SCORE_NAMES
        return [*self.design.names, *score_names, *indicators]

    def iter_batches(self, terms: Terms, causes: list[int]) -> Iterator[tuple[list[int], Floats]]:
        """Yield some of `causes`, with the rows of `terms` for each: (causes x rows, features)."""
        row_count, term_count = terms.dense.shape
        scores = None if self.scores is None else self.scores(terms, causes)
        indicators = np.equal.outer(causes, list(self.causes))[:, None]
        batch_size = max(BATCH_ROWS // max(row_count, 1), 1)
        for offset in range(0, len(causes), batch_size):
            batch = slice(offset, offset + batch_size)
            x = np.empty((len(causes[batch]), row_count, len(self.names)), np.float32)
            x[:, :, :term_count], x[:, :, -len(self.causes) :] = terms.dense, indicators[batch]
            if scores is not None:
                x[:, :, term_count : -len(self.causes)] = scores[batch]
            yield causes[batch], x.reshape(-1, x.shape[2])


@dataclass(frozen=True, eq=False)
class PoolFit:
    """The classifier of a pool of causes.

    Attributes:
        causes: The names of the causes, by their index in `Hazards`.
        estimator: The fitted classifier.
        intercept: The intercept of the line that recalibrates the estimator's log-odds.
        slope: Its slope.
    """

    causes: dict[int, str]
    estimator: Any
    intercept: float = 0.0
    slope: float = 1.0


@dataclass(frozen=True, eq=False)
class Hazards:
    """Piecewise constant hazards, each a classifier's odds times a cause's `hazard_per_odds`.

    Attributes:
        design: The encoder of histories and intervals.
        scores: The cause-specific scores, or None.
        pools: The fitted classifiers.
        hazard_per_odds: Per year, shape (cause_count,).
    """

    design: Design
    scores: Scores | None
    pools: Sequence[PoolFit]
    hazard_per_odds: Floats

    @property
    def cause_indices(self) -> dict[str, int]:
        """The index of each cause that has a classifier, by name. The name of death is ""."""
        return {name: index for pool in self.pools for index, name in pool.causes.items()}

    def compute_risks(
        self, history: History, windows: Sequence[Window], endpoint_names: Sequence[str]
    ) -> Floats:
        """Return the risks (people, endpoints, windows), with NaN for an unfitted endpoint."""
        risks = np.full((len(history), len(endpoint_names), len(windows)), np.nan, np.float32)
        indices, starts = self.cause_indices, self.design.edges[:-1]
        columns = [index for index, name in enumerate(endpoint_names) if name in indices]
        if not (len(history) and windows and columns):
            return risks
        first, last = min(start for start, _ in windows), max(stop for _, stop in windows)
        stops = np.append(starts[1:], np.inf)
        intervals = np.flatnonzero((starts < max(last, TIME_TOLERANCE)) & (stops > max(first, 0)))
        edges = np.append(starts[intervals], stops[intervals[-1]])
        encoded, chunk_size = self.design.encode_history(history), BATCH_ROWS // len(intervals)
        with parallel(1):
            for offset in range(0, len(history), chunk_size):
                rows = np.arange(offset, min(offset + chunk_size, len(history)))
                terms = self.design.expand_rows(
                    encoded, rows.repeat(len(intervals)), np.tile(intervals, len(rows))
                )
                rates = self._predict_rates(terms).reshape(-1, len(rows), len(intervals))
                event = rates[[indices[endpoint_names[column]] for column in columns]]
                death: Floats | float = rates[indices[DEATH.name]] if DEATH.name in indices else 0.0
                for index, window in enumerate(windows):
                    risk = integrate_hazards(event, death, edges, window)
                    risks[rows[:, None], columns, index] = risk.T
        return risks

    def export_state(self) -> SavedState:
        """Return the plain values of hazards whose estimators are all `BoostedModel`."""
        return vars(self) | {
            "design": vars(self.design) | {"features": vars(self.design.features)},
            "scores": self.scores and vars(self.scores),
            "pools": [
                vars(pool) | {"estimator": pool.estimator.export_state()} for pool in self.pools
            ],
        }

    @classmethod
    def import_state(cls, state: SavedState) -> Self:
        """Invert `export_state`."""
        features = HistoryFeatures(**state["design"]["features"])
        return cls(
            Design(**state["design"] | {"features": features}),
            state["scores"] and Scores(**state["scores"]),
            [
                PoolFit(**pool | {"estimator": BoostedModel.import_state(pool["estimator"])})
                for pool in state["pools"]
            ],
            state["hazard_per_odds"],
        )

    def _predict_rates(self, terms: Terms) -> Floats:
        """Return the hazards per year, shape (causes, rows)."""
        log_odds = np.zeros((len(self.hazard_per_odds), len(terms.dense)))
        for pool in self.pools:
            inputs = Inputs(self.design, self.scores, pool.causes)
            for causes, x in inputs.iter_batches(terms, list(pool.causes)):
                output = predict_log_odds(pool.estimator, x, inputs.names)
                log_odds[causes] = pool.intercept + pool.slope * output.reshape(len(causes), -1)
        return np.exp(log_odds) * self.hazard_per_odds[:, None]
