"""The result rows at clinical risk thresholds: classification, net benefit and reclassification."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from riskbench import metrics
from riskbench.core.arrays import Floats
from riskbench.metrics import Estimate
from riskbench.metrics.decision import choose_thresholds
from riskbench.scoring.metric_registry import (
    PAIRED_THRESHOLD_METRICS,
    RECLASSIFICATION_METRICS,
    THRESHOLD_METRICS,
)
from riskbench.scoring.panel import NO_PREDICTIONS, SampleEstimate, ScoredPeople, ScoringPanel
from riskbench.scoring.tables import MetricKey, ResultTables, RowLocation


def list_decision_thresholds(people: ScoredPeople, clinical_thresholds: Sequence[float]) -> Floats:
    """Return the thresholds that all decision curves on the risk set `people` share, in order."""
    return np.union1d(choose_thresholds(people.observed_risk.value), clinical_thresholds)


class ThresholdScorer:
    """Adds the rows of `panel` at the increasing `thresholds` to `tables`, under `location`."""

    def __init__(
        self,
        tables: ResultTables,
        location: RowLocation,
        panel: ScoringPanel,
        thresholds: Sequence[float],
    ) -> None:
        self._tables, self._location = tables, location
        self._panel, self._thresholds = panel, thresholds

    def add_rows(self) -> Iterator[tuple[MetricKey, SampleEstimate]]:
        """Add the rows of every model and pair of models, and yield the estimates of the NRI."""
        for threshold, metric in product(self._thresholds, THRESHOLD_METRICS):
            self._add_threshold_metric("thresholds", metric, threshold, PAIRED_THRESHOLD_METRICS)
        for model, reference in combinations(self._panel.absolute_risk_models, 2):
            yield from self._add_reclassification(model, reference)

    def add_common_sample_rows(self) -> None:
        """Add every model's rows to `head_to_head_thresholds`, for a panel of a common sample."""
        for threshold, metric in product(self._thresholds, THRESHOLD_METRICS):
            self._add_threshold_metric("head_to_head_thresholds", metric, threshold, ())

    def _add_threshold_metric(
        self, table: str, metric: str, threshold: float, paired_metrics: Sequence[str]
    ) -> None:
        panel, estimates = self._panel, dict[tuple[str, ScoredPeople], Estimate]()

        def get_estimate(model: str, people: ScoredPeople) -> Estimate:
            if (model, people) not in estimates:
                risk = panel.get_scores(model, people)
                estimates[model, people] = THRESHOLD_METRICS[metric](
                    people.outcomes, risk, threshold
                )
            return estimates[model, people]

        models = panel.absolute_risk_models
        pairs = combinations(models, 2) if metric in paired_metrics else ()
        for model in models:
            cell = self._build_cell(get_estimate(model, panel.select_covered(model)), model)
            self._add_row(table, MetricKey(metric, model), cell, threshold)
        for pair in pairs:
            people = panel.select_covered(*pair)
            paired = metrics.difference(*(get_estimate(name, people) for name in pair))
            cell = self._build_cell(paired, *pair)
            self._add_row("threshold_comparisons", MetricKey(metric, *pair), cell, threshold)

    def _add_reclassification(
        self, model: str, reference: str
    ) -> Iterator[tuple[MetricKey, SampleEstimate]]:
        people = self._panel.select_covered(model, reference)
        risks = self._panel.get_scores(model, people), self._panel.get_scores(reference, people)
        outcomes = people.outcomes
        for metric, estimate_nri in RECLASSIFICATION_METRICS.items():
            metric_key = MetricKey(metric, model, reference)
            nri = estimate_nri(outcomes, *risks, self._thresholds)
            cell = self._build_cell(nri, model, reference)
            self._add_row("reclassification", metric_key, cell)
            yield metric_key, cell
        if not outcomes.n:
            return
        table = metrics.reclassification_table(outcomes, *risks, self._thresholds)
        table = table.assign(reference=reference, n=outcomes.n, events=outcomes.events)
        # With the models exchanged, the labels stay and each cell takes its mirror image's values.
        category_count = len(self._thresholds) + 1
        mirrored = np.arange(len(table)).reshape(2, category_count, -1).swapaxes(1, 2).ravel()
        labels = {name: table[name].to_numpy() for name in ("reference_category", "category")}
        transposed = table.iloc[mirrored].assign(reference=model, **labels)
        self._tables.add_curve(self._location, model, "reclassification_table", table)
        self._tables.add_curve(self._location, reference, "reclassification_table", transposed)

    def _build_cell(self, estimate: Estimate, *models: str) -> SampleEstimate:
        people = self._panel.select_covered(*models)
        if self._panel.people.outcomes.n and not people.outcomes.n:
            estimate = Estimate(note=NO_PREDICTIONS)
        return SampleEstimate(estimate, people, self._panel.build_caveat(*models))

    def _add_row(
        self, table: str, key: MetricKey, cell: SampleEstimate, threshold: float | None = None
    ) -> None:
        self._tables.add_metric(self._location, key, cell.to_result(), table, threshold)
