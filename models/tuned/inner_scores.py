"""Scoring of candidate models on the held-out people of an inner cross-validation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from riskbench import (
    Cohort,
    Context,
    Floats,
    Ints,
    LandmarkCovariates,
    Query,
    RiskModel,
    Window,
    group_windows_by_cutoff,
    risk_set,
)
from riskbench.metrics import (
    Estimate,
    Outcomes,
    auc,
    auc_binary,
    brier,
    c_index,
    ici,
    ipa,
    observed_risk,
)
from riskbench.models.cross_fitting import predict_validated

#: An endpoint and query with fewer cases is left out of the mean, unless all have fewer.
MIN_CASES = 10


class SelectionMetric(NamedTuple):
    """A metric's `function`, its `sign` (1 if higher is better), and whether it only ranks."""

    function: Callable[[Outcomes, Floats], Estimate]
    sign: int
    ranks_only: bool


SELECTION_METRICS = {
    "auc": SelectionMetric(auc, 1, True),
    "auc_binary": SelectionMetric(auc_binary, 1, True),
    "c_index": SelectionMetric(c_index, 1, True),
    "ipa": SelectionMetric(ipa, 1, False),
    "brier": SelectionMetric(brier, -1, False),
    "ici": SelectionMetric(ici, -1, False),
}


class InnerValidationSet:
    """The held-out people of one inner fold, with one risk set per query and endpoint.

    Args:
        held_out: The people, with complete follow-up and the run's weights.
        endpoint_indices: The endpoints to score, as indices into `held_out.endpoints`.
        context: The queries to score, and the handling of death and censoring.
        metric: The metric to compute.

    Attributes:
        case_counts: Shape (query_count, len(endpoint_indices)); 0 where the metric is undefined.
    """

    def __init__(
        self,
        held_out: Cohort,
        endpoint_indices: Sequence[int],
        context: Context,
        metric: SelectionMetric,
    ) -> None:
        self._endpoints, self._endpoint_indices = held_out.endpoints, endpoint_indices
        self._queries, self._metric = context.queries, metric
        self._windows = group_windows_by_cutoff(context.queries)
        self._histories = {cutoff: held_out.history(cutoff) for cutoff in self._windows}
        self._risk_sets: dict[tuple[int, int], tuple[Ints, Outcomes]] = {}
        self.case_counts = np.zeros((len(context.queries), len(endpoint_indices)))
        censoring = LandmarkCovariates(held_out, context.censoring)
        for cell in np.ndindex(len(context.queries), len(endpoint_indices)):
            query, endpoint = context.queries[cell[0]], self._endpoints[endpoint_indices[cell[1]]]
            window = Window(query.cutoff + query.window.start, query.cutoff + query.window.stop)
            people = risk_set(held_out, endpoint, window, context.death)
            outcomes = Outcomes(
                people.time,
                people.status,
                window.length,
                held_out.weights[people.rows],
                censoring_covariates=censoring.select_people(people.rows, window.start),
                status_coding="0/1/2",
            )
            if outcomes.events and not outcomes.undefined_reason:
                self._risk_sets[cell[0], cell[1]] = people.rows, outcomes
                self.case_counts[cell] = outcomes.events

    def score_model(self, model: RiskModel) -> tuple[Floats, Floats]:
        """Return the fitted model's metric and its coverage, each in the shape of `case_counts`.

        A person without a prediction gets an uninformative one, so that all candidates are scored
        on the same people, and none gains by omitting some. An undefined metric is NaN.
        """
        values, coverage = np.full(self.case_counts.shape, np.nan), np.zeros(self.case_counts.shape)
        for cutoff, windows in self._windows.items():
            risks = predict_validated(model, self._histories[cutoff], windows, self._endpoints)
            columns = {Query(cutoff, window): column for column, window in enumerate(windows)}
            for cell, (rows, outcomes) in self._risk_sets.items():
                if (column := columns.get(self._queries[cell[0]])) is not None:
                    risk = risks[rows, self._endpoint_indices[cell[1]], column]
                    coverage[cell] = np.mean(~np.isnan(risk))
                    values[cell] = self._compute_metric(outcomes, risk)
        return values, coverage

    def _compute_metric(self, outcomes: Outcomes, risk: Floats) -> float:
        if (is_missing := np.isnan(risk)).any():
            is_ranked = self._metric.ranks_only and not is_missing.all()
            risk[is_missing] = np.nanmedian(risk) if is_ranked else observed_risk(outcomes).value
        return self._metric.function(outcomes, risk).value


def average_scores(values: Floats, coverage: Floats, case_counts: Floats) -> tuple[Floats, int]:
    """Pool each query and endpoint over folds, weighted by cases, and return their mean.

    Only the risk sets in which every candidate has a value, and any has a prediction, count.

    Args:
        values: Shape (candidate_count, fold_count, query_count, endpoint_count).
        coverage: The proportions with a prediction, in the same shape.
        case_counts: Shape (fold_count, query_count, endpoint_count).

    Returns:
        Each candidate's score, NaN if no risk set counts; and the most cases behind any one term.
    """
    weights = case_counts * np.isfinite(values).all(axis=0) * coverage.any(axis=0)
    totals = weights.sum(axis=0)
    if not totals.any():
        return np.full(len(values), np.nan), 0
    is_counted = totals >= (MIN_CASES if totals.max() >= MIN_CASES else 1)
    weighted_sums = (np.nan_to_num(values) * weights).sum(axis=1)
    return (weighted_sums[:, is_counted] / totals[is_counted]).mean(axis=1), int(totals.max())
