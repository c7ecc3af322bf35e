"""Out-of-fold predictions, stored on disk because they reach many gigabytes."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from riskbench.cache.digest import compute_digest
from riskbench.cache.model_cache import CachedMemo, ModelCache
from riskbench.cache.store import CacheEntry
from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.core.monitor import Monitor
from riskbench.core.notes import collect_public_texts
from riskbench.data.query import Query, group_windows_by_cutoff
from riskbench.data.task import Task
from riskbench.design.splits import TRAIN_ONLY_FOLD
from riskbench.evaluation.constant_risks import flag_constant_risks
from riskbench.evaluation.input_ages import InputAgeCounter
from riskbench.evaluation.model_calls import (
    count_shortfalls,
    fit_model,
    get_fitting_weights,
    predict_windows,
    wrap_model_errors,
)
from riskbench.evaluation.specification import store_specification
from riskbench.evaluation.tuning import list_candidate_records
from riskbench.evaluation.unsupported import select_specific_reason
from riskbench.modeling.model import Context, Memo, RiskModel
from riskbench.scoring.sample import ScoringSample

EXTRAPOLATION_NOTE = "extrapolated: the window ends after the longest training follow-up"


class OutOfFoldPredictions:
    """One model's out-of-fold predictions for every query of a study.

    Methods take `endpoint` as an index into the cohort's endpoints.

    Attributes:
        name: The model's name.
        model: The unfitted model.
        entries: The cache entry of each fold, filled by `compute_folds`.
    """

    def __init__(
        self, name: str, model: RiskModel, sample: ScoringSample, context: Context
    ) -> None:
        self.name, self.model = name, model
        self.entries: dict[int, CacheEntry] = {}
        cohort, folds = self._cohort, self._folds = sample.cohort, sample.folds
        self._context = replace(context, batches=folds.batch)
        ignores_weights = model.learns and not model.takes_weights and np.ptp(cohort.weights) > 0
        self._weighting_note = "fitted without weights" if ignores_weights else ""
        self._follow_up = cohort.column("end_age") - cohort.column("recruitment_age")
        self._training_years = folds.compute_training_years(cohort) if model.learns else None
        self._query_indices = {query: index for index, query in enumerate(context.queries)}
        # A fixed model predicts all scored people in one call, stored under the first fold.
        self._held_out_rows: dict[int, Ints] = (
            {fold: np.flatnonzero(folds.fold == fold) for fold in folds.scored_folds}
            if model.learns
            else {folds.scored_folds[0]: np.flatnonzero(folds.fold != TRAIN_ONLY_FOLD)}
        )

    def compute_folds(
        self,
        model_cache: ModelCache,
        data_digest: str,
        monitor: Monitor,
        selected_fold: int | None = None,
    ) -> None:
        """Load each fold's predictions from `model_cache`, or fit and predict it.

        Args:
            model_cache: The model's cache, or its temporary store if it is not cached.
            data_digest: A digest of the cohort and the folds.
            monitor: Receives progress and timings.
            selected_fold: The only fold to compute, or None for all.

        Raises:
            ModelError: If the model raises or returns invalid risks.
        """
        context = self._context
        folds = [fold for fold in self._held_out_rows if selected_fold in (None, fold)]
        settings = context.queries, context.seed, context.device, context.death, context.censoring
        study_digest = compute_digest(
            data_digest, get_fitting_weights(self.model, self._cohort), settings
        )
        memo = CachedMemo(model_cache, study_digest) if model_cache.is_cached else Memo()
        # The first pass skips folds that another run has locked, and the second waits for them.
        for wait in (False, True):
            for fold in [fold for fold in folds if fold not in self.entries]:
                compute_entry = partial(self._fit_and_predict, fold, memo, monitor, len(folds))
                entry = model_cache.get_or_create_entry(
                    compute_digest(study_digest, fold), compute_entry, wait
                )
                if entry is not None:
                    self.entries[fold] = entry
                    monitor.make_progress_callback(self.name)(len(self.entries) / len(folds))
        self.entries = dict(sorted(self.entries.items()))
        monitor.record_empty_stage("fit", self.name)
        monitor.record_empty_stage("predict", self.name)

    @property
    def notes(self) -> list[str]:
        """The model's distinct notes, over all folds."""
        return list(
            dict.fromkeys(note for entry in self.entries.values() for note in entry.record["notes"])
        )

    @property
    def shortfalls(self) -> Counter[str]:
        """The number of people with a missing or out-of-range input, by reason."""
        counts: Counter[str] = Counter()
        for entry in self.entries.values():
            counts.update(entry.record["shortfalls"])
        return counts

    def has_predictions(self, task: Task, endpoint: int) -> bool:
        """Return whether any fold predicted `endpoint` for `task`."""
        records = (
            entry.record["answers"][self._query_indices[task.queries[0]]]
            for entry in self.entries.values()
        )
        return not self._is_incompatible(task) and not all(
            record["declined"][endpoint] for record in records
        )

    def explain_total_decline(self) -> str:
        """Return why every fold declined every query and endpoint, or "" if any is predicted."""
        reasons = [
            reason
            for entry in self.entries.values()
            for record in entry.record["answers"]
            for reason in record["declined"]
        ]
        return select_specific_reason(reasons) if reasons and all(reasons) else ""

    def compute_scores(self, task: Task, endpoint: int) -> Floats:
        """Return the scores for `task`, shape (person_count,), with NaN where there is none."""
        if not self.has_predictions(task, endpoint):
            return np.full(len(self._cohort), np.nan)
        return task.combine_risks(
            (self._read_risks(query, endpoint) for query in task.queries), self._follow_up
        )

    def get_decline_reason(self, task: Task, endpoint: int) -> str:
        """Return a reason for which some fold declined `endpoint` in `task`, or ""."""
        if self._is_incompatible(task):
            return "a model that only ranks has no risks to compound"
        return next(filter(None, self._collect_texts("declined", task, endpoint)), "")

    def get_caveat(self, task: Task, endpoint: int) -> str:
        """Return the note that accompanies the results for `task` and `endpoint`, or ""."""
        remarks = [self._weighting_note, *self._collect_texts("remarks", task, endpoint)]
        if self._training_years and task.window.stop > self._training_years + TIME_TOLERANCE:
            remarks.insert(0, EXTRAPOLATION_NOTE)
        return "; ".join(dict.fromkeys(filter(None, remarks)))

    def _is_incompatible(self, task: Task) -> bool:
        return self.model.ranks_only and len(task.queries) > 1

    def _collect_texts(self, key: str, task: Task, endpoint: int) -> list[str]:
        """Return, per query, the last non-empty text that any fold stored under `key`."""
        texts = []
        fold_records = [entry.record["answers"] for entry in reversed(self.entries.values())]
        for query in task.queries:
            candidates = (
                records[self._query_indices[query]][key][endpoint] for records in fold_records
            )
            texts.append(next(filter(None, candidates), ""))
        return texts

    def _fit_and_predict(
        self, fold: int, memo: Memo, monitor: Monitor, fold_count: int, output_directory: Path
    ) -> dict[str, Any]:
        """Fit a fresh copy of the model to the other folds, and write its risks for this one."""
        label, notes, step_index = f"models.{self.name}", list[str](), 2 * len(self.entries)
        if isinstance(memo, CachedMemo):
            memo.notes = notes
        context = replace(
            self._context,
            memo=memo,
            note=lambda text: notes.append(str(text)),
            progress=monitor.make_progress_callback(self.name, step_index, 2 * fold_count),
        )
        training_rows = self._folds.select_training_rows(fold)[: None if self.model.learns else 0]
        with monitor.measure_stage("fit", self.name), wrap_model_errors(label, "fit"):
            model = deepcopy(self.model)
            fit_model(model, self._cohort, training_rows, context)
        progress = monitor.make_progress_callback(self.name, step_index + 1, 2 * fold_count)
        query_records = {}
        with monitor.measure_stage("predict", self.name):
            held_out = self._cohort.select_validation_set(self._held_out_rows[fold], training_rows)
            input_ages = InputAgeCounter(label, model, self._follow_up[self._held_out_rows[fold]])
            for cutoff, windows in group_windows_by_cutoff(context.queries).items():
                history = held_out.history(cutoff)
                for query, prediction in predict_windows(
                    label, model, history, windows, held_out.endpoints
                ):
                    prediction = flag_constant_risks(prediction, held_out, notes)
                    (output_directory / f"{self._query_indices[query]}.risks").write_bytes(
                        prediction.risks.data
                    )
                    input_ages.add_query(self._query_indices[query], query, history, prediction)
                    texts = {"declined": prediction.decline_reasons, "remarks": prediction.remarks}
                    query_records[query] = {"type": prediction.risks.dtype.str, **texts}
                progress(len(query_records) / len(context.queries))
            input_ages.write_file(output_directory)
            shortfall_counts = count_shortfalls(label, model, held_out.history())
        outputs = [query_records[query] for query in context.queries]
        record = {
            "answers": outputs,
            "notes": notes,
            "shortfalls": shortfall_counts,
            "candidates": list_candidate_records(label, model),
            "description": store_specification(label, model, output_directory),
        }
        return {**record, "public_texts": collect_public_texts(record)}

    def _read_risks(self, query: Query, endpoint: int) -> Floats:
        risk, query_index = np.full(len(self._cohort), np.nan), self._query_indices[query]
        for fold, entry in self.entries.items():
            rows, record = self._held_out_rows[fold], entry.record["answers"][query_index]
            dtype, decline_reasons = np.dtype(record["type"]), record["declined"]
            if not decline_reasons[endpoint]:
                byte_offset = decline_reasons[:endpoint].count("") * len(rows) * dtype.itemsize
                path = entry.directory / f"{query_index}.risks"
                risk[rows] = np.fromfile(path, dtype, len(rows), offset=byte_offset)
        return risk
