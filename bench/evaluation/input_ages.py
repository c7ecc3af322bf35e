"""The time since models' inputs were measured, counted by fold and summarised by task."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from riskbench.cache.store import CacheEntry
from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.data.history import History
from riskbench.data.query import Query
from riskbench.data.task import Task
from riskbench.evaluation.model_calls import Prediction, wrap_model_errors
from riskbench.modeling.model import RiskModel

COLUMNS = [
    *("model", "task", "input", "people", "missing"),
    *("median_years", "lower_quartile", "upper_quartile"),
]
FILE_NAME = "input_ages.parquet"
# Folds store histograms, from which quantiles over all folds follow. Bin 0 is a missing value.
BINS_PER_YEAR, MAX_YEARS = 100, 150


class InputAgeCounter:
    """Counts the ages of one fitted model's inputs, among the people whom it predicts.

    Args:
        label: The model's name in error messages.
        model: The fitted model.
        follow_up: Each held-out person's years of follow-up, shape (person_count,).
    """

    def __init__(self, label: str, model: RiskModel, follow_up: Floats) -> None:
        self._label, self._model, self._follow_up = label, model, follow_up
        self._cutoff, self._bins = np.nan, dict[str, Ints]()
        self._histograms: list[pd.DataFrame] = []

    def add_query(
        self, query_index: int, query: Query, history: History, prediction: Prediction
    ) -> None:
        """Count the people who have a `prediction`, and are followed at the window's start."""
        if not len(prediction.risks):
            return
        if history.offset != self._cutoff:
            self._cutoff, self._bins = history.offset, self._measure_bins(history)
        if not self._bins:
            return
        is_counted = self._follow_up > query.cutoff + query.window.start + TIME_TOLERANCE
        is_counted &= ~np.isnan(prediction.risks).all(axis=0)
        for name, bins in self._bins.items():
            counts = np.bincount(bins[is_counted])
            used_bins = np.flatnonzero(counts)
            columns = {"bin": used_bins, "count": counts[used_bins]}
            self._histograms.append(pd.DataFrame({"query": query_index, "input": name, **columns}))

    def write_file(self, directory: Path) -> None:
        """Write the histograms to `directory`, if there are any."""
        if histograms := [histogram for histogram in self._histograms if len(histogram)]:
            pd.concat(histograms).to_parquet(directory / FILE_NAME, index=False)

    def _measure_bins(self, history: History) -> dict[str, Ints]:
        bins: dict[str, Ints] = {}
        with wrap_model_errors(self._label, "measure_input_ages"):
            for name, ages in self._model.measure_input_ages(history).items():
                years = np.reshape(ages, len(history)).clip(0, MAX_YEARS)
                indices = np.round(years * BINS_PER_YEAR) + 1
                bins[str(name)] = np.nan_to_num(indices).astype(np.int64)
        return bins


def tabulate_input_ages(
    entries: Mapping[str, Mapping[int, CacheEntry]], queries: Sequence[Query], tasks: Sequence[Task]
) -> pd.DataFrame:
    """Return one row per model, input and task with a single query, in `COLUMNS`.

    `entries` are the cache entries by model and fold, and `queries` are those of their `Context`.
    """
    rows = []
    for model, fold_entries in entries.items():
        paths = (entry.directory / FILE_NAME for entry in fold_entries.values())
        if not (tables := [pd.read_parquet(path) for path in paths if path.exists()]):
            continue
        table = pd.concat(tables)
        for task in (task for task in tasks if len(task.queries) == 1):
            histograms = table[table["query"] == queries.index(task.queries[0])]
            for name, histogram in histograms.groupby("input", sort=False):
                counts = np.bincount(histogram["bin"], histogram["count"]).astype(np.int64)
                quartiles = _compute_quartiles(counts[1:])
                rows.append((model, task.name, name, counts.sum(), counts[0], *quartiles))
    return pd.DataFrame(rows, columns=COLUMNS)


def _compute_quartiles(counts: Ints) -> list[float]:
    """Return the median and the lower and upper quartiles in years, from the `counts` by bin."""
    if not counts.any():
        return [np.nan] * 3
    bins = np.repeat(np.arange(len(counts)), counts)
    return [float(value) / BINS_PER_YEAR for value in np.quantile(bins, [0.5, 0.25, 0.75])]
