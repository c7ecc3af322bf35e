"""The scoring loop over endpoints, protocols, tasks and strata."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools
from riskbench.core.threads import parallel
from riskbench.data.query import Query, Window
from riskbench.data.task import Protocol, Task
from riskbench.metrics import Outcomes, observed_risk
from riskbench.scoring.bucketing import sum_cell_influence, sum_landmark_influence
from riskbench.scoring.clinical_utility import ThresholdScorer, list_decision_thresholds
from riskbench.scoring.head_to_head import HeadToHead
from riskbench.scoring.heterogeneity import HeterogeneityTests
from riskbench.scoring.influence import InfluenceSums
from riskbench.scoring.metric_registry import DESCRIPTIVE_METRICS, RANKING_METRICS, Metrics
from riskbench.scoring.panel import ModelScores, SampleEstimate, ScoredPeople, ScoringPanel
from riskbench.scoring.predictions import PredictionSource
from riskbench.scoring.sample import ScoringSample
from riskbench.scoring.summaries import summarise_landmarks
from riskbench.scoring.tables import MetricKey, MetricResult, ResultTables, RowLocation

OVERALL_STRATUM = "all"
NOT_PROSPECTIVE = "not prospective"
# With fewer people, time is spent in the interpreter, where threads do not run in parallel.
MIN_PEOPLE_PER_THREAD = 20_000


def score_models(
    sample: ScoringSample,
    models: Sequence[PredictionSource],
    strata: Mapping[str, Bools],
    metrics: Metrics,
    protocols: Sequence[Protocol],
    progress: Callable[[float], None],
) -> tuple[dict[str, pd.DataFrame], InfluenceSums]:
    """Score every model on every endpoint and task, with endpoints in parallel threads.

    Args:
        sample: The cohort and its design.
        models: Each model's out-of-fold predictions.
        strata: Membership masks of shape (cohort people,), by stratum name.
        metrics: The metrics to report.
        protocols: The protocols whose tasks are scored.
        progress: Called with the fraction of endpoints completed.

    Returns:
        The result tables by name, and the influence sums of their discrimination estimates.
    """
    tables, endpoint_count = ResultTables(), len(sample.cohort.endpoints)
    # Computed before the threads start, so that they share one copy.
    _ = sample.covariates, sample.buckets

    def score_endpoint(endpoint: int) -> ResultTables:
        return _EndpointScorer(sample, models, strata, metrics, endpoint).score_protocols(protocols)

    with parallel(min(endpoint_count, len(sample.cohort) // MIN_PEOPLE_PER_THREAD)) as map_parallel:
        for completed_count, endpoint_tables in enumerate(
            map_parallel(score_endpoint, range(endpoint_count)), 1
        ):
            tables.append_tables(endpoint_tables)
            progress(completed_count / endpoint_count)
    return tables.to_frames(), tables.get_influence_sums()


class _EndpointScorer:
    """Scores one endpoint."""

    def __init__(
        self,
        sample: ScoringSample,
        models: Sequence[PredictionSource],
        strata: Mapping[str, Bools],
        metrics: Metrics,
        endpoint: int,
    ) -> None:
        self._sample, self._models, self._strata, self._metrics = sample, models, strata, metrics
        self._endpoint, self._endpoint_name = endpoint, sample.cohort.endpoints[endpoint].name
        self._tables = ResultTables()
        self._head_to_head = HeadToHead(self._tables, metrics, sample.buckets)
        self._at_risk: dict[Window, tuple[ScoredPeople, dict[str, int]]] = {}
        # Protocols overlap: the first year after recruitment is also the first landmark.
        self._results: dict[tuple[Window, tuple[Query, ...], str, MetricKey], MetricResult] = {}

    def score_protocols(self, protocols: Sequence[Protocol]) -> ResultTables:
        for protocol in protocols:
            landmarks: dict[tuple[str, MetricKey], list[SampleEstimate]] = defaultdict(list)
            for task in protocol.tasks:
                if task.window not in self._at_risk:
                    self._at_risk[task.window] = self._sample.build_scored_people(
                        self._endpoint, task.window
                    )
                people, exclusion_counts = self._at_risk[task.window]
                location = RowLocation(
                    protocol.name,
                    task.name,
                    self._endpoint_name,
                    OVERALL_STRATUM,
                    _get_task_note([task]),
                )
                self._tables.add_flow(location, {**exclusion_counts, "scored": len(people.rows)})
                if not self._copy_cached_results(location, protocol, task):
                    for key, cell in self._score_strata(location, protocol, task, people):
                        landmarks[key].append(cell)
            self._add_summaries(protocol, landmarks)
            self._head_to_head.add_summaries(location, protocol)
        return self._tables

    def _copy_cached_results(self, location: RowLocation, protocol: Protocol, task: Task) -> bool:
        """Copy the task's rows from an equal earlier task if possible; return whether it was."""
        metric_keys = self._list_metric_keys(protocol, task)
        keys = [
            (task.window, task.queries, OVERALL_STRATUM, metric_key) for metric_key in metric_keys
        ]
        needs_panel = protocol.summaries or protocol.name in self._metrics.detailed
        needs_panel = needs_panel or self._head_to_head.is_restricted(task)
        if needs_panel or not all(key in self._results for key in keys):
            return False
        for metric_key, key in zip(metric_keys, keys, strict=True):
            self._tables.add_metric(location, metric_key, self._results[key])
        return True

    def _score_strata(
        self, location: RowLocation, protocol: Protocol, task: Task, people: ScoredPeople
    ) -> Iterator[tuple[tuple[str, MetricKey], SampleEstimate]]:
        """Add the task's rows, and yield the estimates that its protocol's summaries need."""
        model_scores = {
            model.name: _get_model_scores(model, task, self._endpoint) for model in self._models
        }
        heterogeneity = HeterogeneityTests()
        for stratum, members in self._iter_strata(protocol, people):
            panel = ScoringPanel(members, model_scores)
            for metric_key, cell in self._score_panel(
                location._replace(stratum=stratum), protocol, task, panel
            ):
                if stratum != OVERALL_STRATUM:
                    outcomes = cell.people.outcomes
                    result = MetricResult(cell.estimate, outcomes.n, outcomes.events)
                    heterogeneity.add_level(stratum, metric_key, result)
                if protocol.summaries and metric_key.metric in RANKING_METRICS:
                    yield (stratum, metric_key), cell
        heterogeneity.add_rows(self._tables, location)

    def _list_metric_keys(self, protocol: Protocol, task: Task) -> list[MetricKey]:
        models, metric_keys = [model.name for model in self._models], []
        for metric in self._metrics.select_names(protocol, task):
            metric_keys += [MetricKey(metric, model) for model in models]
            if metric not in DESCRIPTIVE_METRICS:
                metric_keys += [MetricKey(metric, *pair) for pair in combinations(models, 2)]
        return metric_keys

    def _iter_strata(
        self, protocol: Protocol, people: ScoredPeople
    ) -> Iterator[tuple[str, ScoredPeople]]:
        yield OVERALL_STRATUM, people
        if protocol.name in self._metrics.detailed:
            for stratum, members in self._strata.items():
                yield stratum, people.select_people(members[people.rows])

    def _score_panel(
        self, location: RowLocation, protocol: Protocol, task: Task, panel: ScoringPanel
    ) -> Iterator[tuple[MetricKey, SampleEstimate]]:
        """Add the rows of one task and stratum, and yield their estimates."""
        for metric_key in self._list_metric_keys(protocol, task):
            metric, model, reference = metric_key
            if reference is None:
                cell = panel.estimate_metric(model, metric)
            else:
                cell = panel.estimate_difference(model, reference, metric)
            # The sums of most differences are the difference of the two models' sums.
            if self._needs_sums(location.stratum, metric_key) and not (
                reference is not None and panel.has_same_pairs(model, reference)
            ):
                result = sum_cell_influence(metric_key, cell, self._sample.buckets)
            else:
                result = cell.to_result()
            self._results[task.window, task.queries, location.stratum, metric_key] = result
            self._tables.add_metric(location, metric_key, result)
            yield metric_key, cell
        if protocol.name in self._metrics.detailed:
            self._add_incidence(location, panel.people)
            for model in panel.models:
                self._tables.add_curve(location, model, "roc", panel.compute_roc_curve(model))
            if not task.ranks_only:
                self._add_absolute_risk_curves(location, panel)
                if thresholds := self._metrics.thresholds:
                    yield from ThresholdScorer(self._tables, location, panel, thresholds).add_rows()
        if location.stratum == OVERALL_STRATUM:
            self._head_to_head.add_task(location, protocol, task, panel)

    def _needs_sums(self, stratum: str, key: MetricKey) -> bool:
        """Return whether a report may average the estimate `key` across endpoints or seeds."""
        if key.reference is not None:
            return stratum == OVERALL_STRATUM and key.metric == self._metrics.headline
        return stratum == OVERALL_STRATUM and key.metric in RANKING_METRICS

    def _add_absolute_risk_curves(self, location: RowLocation, panel: ScoringPanel) -> None:
        thresholds = list_decision_thresholds(panel.people, self._metrics.thresholds)
        for model in panel.absolute_risk_models:
            for kind, curve in panel.iter_calibration_curves(model):
                self._tables.add_curve(location, model, kind, curve)
            curve = panel.compute_decision_curve(model, thresholds)
            self._tables.add_curve(location, model, "decision", curve)

    def _add_summaries(
        self, protocol: Protocol, landmarks: Mapping[tuple[str, MetricKey], list[SampleEstimate]]
    ) -> None:
        for statistic in protocol.summaries:
            task, task_note = f"{protocol.name}_{statistic}", _get_task_note(protocol.tasks)
            location = RowLocation(
                protocol.name, task, self._endpoint_name, OVERALL_STRATUM, task_note
            )
            heterogeneity = HeterogeneityTests()
            for (stratum, metric_key), cells in landmarks.items():
                # The median of differences is not the difference of the medians.
                if metric_key.reference is None or statistic != "median":
                    result = summarise_landmarks(statistic, cells)
                    if self._needs_sums(stratum, metric_key):
                        buckets = self._sample.buckets
                        result = sum_landmark_influence(metric_key, result, cells, buckets)
                    self._tables.add_metric(location._replace(stratum=stratum), metric_key, result)
                    if stratum != OVERALL_STRATUM and statistic != "median":
                        heterogeneity.add_level(stratum, metric_key, result)
            heterogeneity.add_rows(self._tables, location)

    def _add_incidence(self, location: RowLocation, people: ScoredPeople) -> None:
        """In a weighted run, add the observed risk with and without sampling weights."""
        scored_outcomes, weights = people.outcomes, self._sample.weights.values
        if np.ptp(weights):
            for weighted, weight in {False: None, True: weights[people.rows]}.items():
                outcomes = Outcomes(
                    scored_outcomes.time,
                    scored_outcomes.status,
                    scored_outcomes.horizon,
                    weight,
                    censoring_covariates=scored_outcomes.censoring_covariates,
                    status_coding="0/1/2",
                )
                risk = observed_risk(outcomes)
                self._tables.add_incidence(
                    location,
                    weighted,
                    MetricResult(risk, scored_outcomes.n, scored_outcomes.events),
                )


def _get_model_scores(predictions: PredictionSource, task: Task, endpoint: int) -> ModelScores:
    model = predictions.model
    scores = (
        predictions.compute_scores(task, endpoint)
        if predictions.has_predictions(task, endpoint)
        else None
    )
    declined = predictions.get_decline_reason(task, endpoint)
    return ModelScores(
        scores, model.learns, model.ranks_only, declined, predictions.get_caveat(task, endpoint)
    )


def _get_task_note(tasks: Iterable[Task]) -> str:
    return "" if all(task.is_prospective for task in tasks) else NOT_PROSPECTIVE
