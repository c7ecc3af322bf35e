"""A wrapper that selects a model's settings by inner cross-validation, and refits the best."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from riskbench import (
    Bools,
    CandidateScore,
    Coefficients,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    ModelDescription,
    Note,
    Private,
    Query,
    RiskModel,
    Saveable,
    SavedState,
    TrainingProvenance,
    UserError,
    Window,
    hash_to_uniform,
    match_patterns,
    require_saveable,
    validate_choice,
    validate_integer,
    validate_list,
)
from riskbench.models.cox import Cox
from riskbench.models.cross_fitting import fit_copy, list_inner_splits
from riskbench.models.tuned.inner_scores import (
    SELECTION_METRICS,
    InnerValidationSet,
    average_scores,
)
from riskbench.models.tuned.search_space import (
    ModelFactory,
    build_candidate,
    format_settings,
    list_settings,
)

DEFAULT_GRID = {"ridge": [0, 10, 100]}
#: Errors that a candidate's settings can cause, such as divergence. Any other stops the search.
CANDIDATE_ERRORS = (UserError, ArithmeticError, np.linalg.LinAlgError)
#: The keys of a saved fit's state.
SAVED_ATTRIBUTES = (
    *("best_model", "best_settings", "settings", "metric", "folds", "ranks_only"),
    *("_is_selected", "_ignores_weights"),
)


class Tuned(Saveable):
    """Selects among settings of `model` by cross-validation within the training people.

    Args:
        model: A model's class, or another callable that takes the parameters of `grid`, such as a
            `functools.partial` that fixes the rest. None is `Cox`.
        grid: By parameter, a list of values or a range: `{"uniform": [low, high]}`, `log_uniform`
            or `integer`. `a.b` is the parameter `b` of the argument `a`, such as an estimator.
            None, only without `model`, is `DEFAULT_GRID`.
        samples: The number of random candidates. None is every combination, or 20 with a range.
        metric: A key of `SELECTION_METRICS`. It is averaged over endpoints and queries.
        folds: The number of inner folds.
        endpoints: The endpoints to select on. A final `*` is a wildcard.
        max_tasks: At most this many of the run's queries, evenly spaced, are scored.
        max_people: At most this many held-out people are scored, over all inner folds.
        seed: The seed of the random candidates. The inner folds and the fits use the run's.

    Attributes:
        candidates: The unfitted models.
        settings: The values of the searched parameters of each, as JSON values.
        best_model: After `fit`, the best candidate, refitted to all training people.
        best_settings: Its `settings`.

    Raises:
        UserError: If a setting is invalid, or `model` rejects a parameter or a value of `grid`.
    """

    storage_name = "tuned"
    # The inner scores are weighted even if the candidates' fits are not.
    takes_weights = True

    def __init__(
        self,
        model: ModelFactory | None = None,
        grid: Mapping[str, Any] | None = None,
        samples: int | None = None,
        metric: str = "auc",
        folds: int = 3,
        endpoints: Sequence[str] = ("*",),
        max_tasks: int = 12,
        max_people: int = 30_000,
        seed: int = 0,
    ) -> None:
        if isinstance(model, RiskModel) or not (model is None or callable(model)):
            raise UserError(
                "model must be a model's class, such as Cox, or a functools.partial of it that "
                f"fixes other settings; not {model!r}."
            )
        validate_choice("metric", metric, SELECTION_METRICS)
        validate_integer("folds", folds, 2, 100)
        validate_list("endpoints", endpoints, str, allow_empty=False)
        validate_integer("max_tasks", max_tasks)
        validate_integer("max_people", max_people, 100)
        validate_integer("seed", seed, 0)
        grid = DEFAULT_GRID if model is None and grid is None else grid
        settings = list_settings(grid or {}, samples, seed)
        self.candidates = [build_candidate(model or Cox, values) for values in settings]
        self.settings: list[dict[str, Any]] = json.loads(json.dumps(settings, default=_to_json))
        self.metric, self.folds, self.endpoints = metric, folds, tuple(endpoints)
        self.max_tasks, self.max_people = max_tasks, max_people
        self.ranks_only = self.candidates[0].ranks_only
        self.knows_true_risks = any(candidate.knows_true_risks for candidate in self.candidates)
        if any(candidate.ranks_only != self.ranks_only for candidate in self.candidates):
            raise UserError("grid mixes candidates that give risks with others that only rank.")
        if self.ranks_only and not SELECTION_METRICS[metric].ranks_only:
            raise UserError(f"metric={metric} needs risks, and the model only ranks people.")

    def check(self, layout: Cohort) -> None:
        for pattern in self.endpoints:
            if not match_patterns([pattern], layout.onsets.names).any():
                raise UserError(f"endpoints lists {pattern}, which matches no endpoint.")
        for candidate in self.candidates:
            candidate.check(layout)

    def check_people(self, history: History) -> None:
        for candidate in self.candidates:
            candidate.check_people(history)

    def list_saved_fits(self) -> list[TrainingProvenance]:
        return [fit for candidate in self.candidates for fit in candidate.list_saved_fits()]

    def fit(self, train: Cohort, context: Context) -> None:
        """Score each candidate in `folds` inner folds, and fit the best to all of `train`."""
        scores, case_count = self._cross_validate(train, context)
        if case_count:
            best_index = int(np.nanargmax(SELECTION_METRICS[self.metric].sign * scores))
            self.best_settings = self.settings[best_index]
            text = Private(format_settings(self.best_settings), "its settings")
            context.note(Note("Inner cross-validation selected {text}.", text=text))
        else:
            best_index, self.best_settings = 0, self.settings[0]
        self._is_selected = bool(case_count)
        self._scores = [
            CandidateScore(settings, self.metric, score, case_count, index == best_index)
            for index, (settings, score) in enumerate(
                zip(self.settings, scores.tolist(), strict=True)
            )
        ]
        self.best_model = fit_copy(
            self.candidates[best_index], train, np.arange(len(train)), context, context.note
        )
        is_weighted = self.best_model.takes_weights or not self.best_model.learns
        self._ignores_weights = not is_weighted and bool(np.ptp(train.weights) > 0)

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        return self.best_model.predict(history, windows)

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        return self.best_model.declines(endpoint, query)

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        remarks = [
            f"not tuned: no inner fold has a defined {self.metric}, so the first candidate is used"
            * (not self._is_selected),
            "fitted without weights" * self._ignores_weights,
            self.best_model.remarks(endpoint, query),
        ]
        return "; ".join(filter(None, remarks)) or None

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        return self.best_model.shortfalls(history)

    def measure_input_ages(self, history: History) -> Mapping[str, Floats]:
        return self.best_model.measure_input_ages(history)

    def list_candidate_scores(self) -> Sequence[CandidateScore]:
        return self._scores

    def describe(self) -> ModelDescription:
        description = self.best_model.describe()
        selection = (
            f"Its settings were selected from {len(self.settings):,} candidates by the mean "
            f"{self.metric} in a {self.folds}-fold cross-validation within each training set, and "
            "can differ between folds."
        )
        return replace(description, method=f"{description.method} {selection}".strip())

    def get_coefficients(self) -> Sequence[Coefficients]:
        return self.best_model.get_coefficients()

    def get_reference_values(self) -> Mapping[str, float | None]:
        return self.best_model.get_reference_values()

    def check_saveable(self) -> None:
        for candidate in self.candidates:
            require_saveable("model", candidate)

    def can_predict(self, query: Query) -> bool:
        return isinstance(self.best_model, Saveable) and self.best_model.can_predict(query)

    def export_state(self) -> SavedState:
        return {name: getattr(self, name) for name in SAVED_ATTRIBUTES}

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        model = cls()
        for name in SAVED_ATTRIBUTES:
            setattr(model, name, state[name])
        model.candidates, model._scores = [model.best_model], []
        return model

    def _cross_validate(self, train: Cohort, context: Context) -> tuple[Floats, int]:
        """Return each candidate's score, NaN if it failed, and the most cases behind a term."""
        queries = sorted(set(context.queries))
        positions = np.linspace(0, len(queries) - 1, min(len(queries), self.max_tasks))
        context = replace(context, queries=tuple(queries[round(index)] for index in positions))
        endpoint_names = [endpoint.name for endpoint in train.endpoints]
        endpoint_indices = np.flatnonzero(match_patterns(self.endpoints, endpoint_names)).tolist()
        priority = hash_to_uniform(train.people["id"], context.seed, "tuned sample")
        is_scored = priority <= np.sort(priority)[: self.max_people][-1]
        splits = list_inner_splits(train, self.folds, context.seed, "tuned")
        shape = len(self.candidates), len(splits), len(context.queries), len(endpoint_indices)
        values, coverage, case_counts = np.zeros(shape), np.zeros(shape), np.zeros(shape[1:])
        errors: dict[int, Exception] = {}
        for fold, (training_rows, held_out_rows) in enumerate(splits):
            held_out = train.take(held_out_rows[is_scored[held_out_rows]])
            validation_set = InnerValidationSet(
                held_out, endpoint_indices, context, SELECTION_METRICS[self.metric]
            )
            case_counts[fold] = validation_set.case_counts
            for index, candidate in enumerate(self.candidates):
                if index in errors or not case_counts[fold].any():
                    continue
                try:
                    fitted = fit_copy(candidate, train, training_rows, context)
                    values[index, fold], coverage[index, fold] = validation_set.score_model(fitted)
                except CANDIDATE_ERRORS as error:
                    errors[index] = error
                context.progress((fold * shape[0] + index + 1) / (shape[1] * shape[0] + 1))
        if len(errors) == len(self.candidates):
            raise errors[0]
        for index, failure in errors.items():
            text = Private(f"{format_settings(self.settings[index])}: {failure}", "see run.json.")
            context.note(Note("A candidate failed, and cannot be selected: {text}", text=text))
        is_valid = ~np.isin(np.arange(len(self.candidates)), list(errors))
        scores = np.full(len(self.candidates), np.nan)
        scores[is_valid], case_count = average_scores(
            values[is_valid], coverage[is_valid], case_counts
        )
        return scores, case_count


def _to_json(value: object) -> object:
    """Return a stable label for a value that JSON lacks, without a memory address."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    text = repr(value)
    return getattr(value, "__name__", type(value).__name__) if " at 0x" in text else text
