"""The rows of the `head_to_head` tables: every model's results on their common sample."""

from collections import defaultdict

from riskbench.core.arrays import Ints
from riskbench.data.query import Query, Window
from riskbench.data.task import Protocol, Task
from riskbench.scoring.bucketing import sum_cell_influence, sum_landmark_influence
from riskbench.scoring.clinical_utility import ThresholdScorer, list_decision_thresholds
from riskbench.scoring.metric_registry import Metrics
from riskbench.scoring.panel import SampleEstimate, ScoringPanel
from riskbench.scoring.summaries import summarise_landmarks
from riskbench.scoring.tables import MetricKey, ResultTables, RowLocation

TABLE = "head_to_head"
CALIBRATION_METRICS = ("observed_risk", "mean_risk", "oe_ratio")


class HeadToHead:
    """Adds one endpoint's common-sample rows to `tables`, where model coverage differs.

    `buckets` is `ScoringSample.buckets`.
    """

    def __init__(self, tables: ResultTables, metrics: Metrics, buckets: Ints) -> None:
        self._tables, self._metrics, self._buckets = tables, metrics, buckets
        self._restricted: set[tuple[Window, tuple[Query, ...]]] = set()
        self._landmark_cells: dict[str, list[SampleEstimate]] = defaultdict(list)

    def is_restricted(self, task: Task) -> bool:
        """Return whether an equal task was added, and its common sample omitted anyone."""
        return (task.window, task.queries) in self._restricted

    def add_task(
        self, location: RowLocation, protocol: Protocol, task: Task, panel: ScoringPanel
    ) -> None:
        """Score the task on the common sample of `panel`, which holds its whole risk set."""
        common, headline = panel.restrict_to_common_sample(), self._metrics.headline
        if protocol.summaries:
            for model in (common or panel).models:
                self._landmark_cells[model].append(
                    (common or panel).estimate_metric(model, headline)
                )
        if common is None:
            return
        self._restricted.add((task.window, task.queries))
        for model in common.models:
            for metric in self._metrics.select_names(protocol, task):
                if metric in (headline, *CALIBRATION_METRICS):
                    key, cell = MetricKey(metric, model), common.estimate_metric(model, metric)
                    result = (
                        sum_cell_influence(key, cell, self._buckets)
                        if metric == headline
                        else cell.to_result()
                    )
                    self._tables.add_metric(location, key, result, TABLE)
            if protocol.name in self._metrics.detailed:
                curve = common.compute_roc_curve(model)
                self._tables.add_curve(location, model, "head_to_head_roc", curve)
        if protocol.name in self._metrics.detailed and not task.ranks_only:
            thresholds = list_decision_thresholds(panel.people, self._metrics.thresholds)
            for model in common.absolute_risk_models:
                curve = common.compute_decision_curve(model, thresholds)
                self._tables.add_curve(location, model, "head_to_head_decision", curve)
            scorer = ThresholdScorer(self._tables, location, common, self._metrics.thresholds)
            scorer.add_common_sample_rows()

    def add_summaries(self, location: RowLocation, protocol: Protocol) -> None:
        """Summarise over landmarks, once all the protocol's tasks are added.

        `location` is that of any of those tasks.
        """
        landmark_cells, self._landmark_cells = self._landmark_cells, defaultdict(list)
        if not any(map(self.is_restricted, protocol.tasks)):
            return
        for statistic in protocol.summaries:
            summary_location = location._replace(task=f"{protocol.name}_{statistic}")
            for model, cells in landmark_cells.items():
                if len(cells) == len(protocol.tasks):
                    key = MetricKey(self._metrics.headline, model)
                    summary = summarise_landmarks(statistic, cells)
                    result = sum_landmark_influence(key, summary, cells, self._buckets)
                    self._tables.add_metric(summary_location, key, result, TABLE)
