"""Prospective evaluation: split a cohort, fit models, predict out of fold, and score."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import gettempdir
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from riskbench.cache import Cache
from riskbench.cache.digest import compute_cohort_digest, compute_digest
from riskbench.cache.model_cache import ModelCache
from riskbench.core.atomic_writes import create_staging_directory
from riskbench.core.device import resolve_device
from riskbench.core.errors import ModelError, UserError, format_names
from riskbench.core.monitor import Monitor
from riskbench.core.validation import validate_choice, validate_integer, validate_list
from riskbench.data.cohort import Cohort
from riskbench.data.eligibility import DeathHandling
from riskbench.data.task import Protocol, Task
from riskbench.design.column_notes import warn_unused_columns
from riskbench.design.description import StudyDesign
from riskbench.design.protocols import recruitment
from riskbench.design.splits import TRAIN_ONLY_FOLD, Folds, KFold, Split
from riskbench.design.training_overlap import check_training_overlap
from riskbench.design.weights import Unweighted, Weighting
from riskbench.evaluation.input_ages import tabulate_input_ages
from riskbench.evaluation.model_calls import wrap_check_errors
from riskbench.evaluation.predictions import OutOfFoldPredictions
from riskbench.evaluation.specification import merge_descriptions, read_coefficients
from riskbench.evaluation.tuning import tabulate_candidates
from riskbench.evaluation.unsupported import find_unsupported_models
from riskbench.modeling.model import Context, RiskModel
from riskbench.modeling.specification import ModelDescription
from riskbench.scoring.influence import InfluenceSums
from riskbench.scoring.inverted_risks import list_inversion_notes
from riskbench.scoring.metric_registry import Metrics
from riskbench.scoring.sample import ScoringSample
from riskbench.scoring.scorer import score_models
from riskbench.scoring.strata import build_strata

# Names of models and tasks become file names.
FILE_NAME_PATTERN = re.compile(r"\w[\w.+-]*")


@dataclass(frozen=True)
class Study:
    """The design of a model comparison. The fields are the settings of the same names.

    Attributes:
        protocols: The tasks to score. The default is the 1- and 10-year risk from recruitment.
        split: Maps a cohort and a seed to folds. The default is 5-fold cross-validation.
        weights: Maps a cohort and a seed to sampling weights. The default is unweighted.
        strata: People columns, each level of which is also scored separately. A numeric column is
            binned with cut points or quantiles, as in `bmi:25:30` or `bmi:quartiles`.
        death: `compete` treats death as a competing event, and `censor` as censoring.
        metrics: The metrics to compute, and the censoring model.
        seed: The seed of the split, the weights and the models.
        device: `cpu`, `cuda`, or `auto` for a GPU if one is available.
        skip_unsupported: Whether to leave out a model whose `check` rejects the cohort, or that
            declines every endpoint. `Results.skipped` gives the reasons.

    Raises:
        UserError: If a setting is invalid.
    """

    protocols: Sequence[Protocol] = field(default_factory=lambda: [recruitment()])
    split: Split = field(default_factory=KFold)
    weights: Weighting = field(default_factory=Unweighted)
    strata: Sequence[str] = ()
    death: DeathHandling = "compete"
    metrics: Metrics = field(default_factory=Metrics)
    seed: int = 0
    device: str = "auto"
    skip_unsupported: bool = False

    def __post_init__(self) -> None:
        validate_list("protocols", self.protocols, allow_empty=False)
        validate_list("strata", self.strata, str)
        validate_choice("death", self.death, get_args(DeathHandling))
        validate_choice("device", self.device, ("auto", "cpu", "cuda"))
        validate_choice("skip_unsupported", self.skip_unsupported, (True, False))
        validate_integer("seed", self.seed, 0, 2**31 - 1)
        if (self.strata or self.metrics.thresholds) and not any(
            protocol.name in self.metrics.detailed for protocol in self.protocols
        ):
            scope = "by strata" if self.strata else "at metrics.thresholds"
            raise UserError(
                f"Only the protocols in metrics.detailed are scored {scope}, and this run has "
                f"none of them. Add metrics.detailed=[{self.protocols[0].name}]."
            )
        _validate_file_names("task", [task.name for task in self.tasks])

    def __repr__(self) -> str:
        tasks = format_names([task.name for task in self.tasks], 4)
        settings = (
            f"{name}={value!r}" for name, value in vars(self).items() if name != "protocols"
        )
        return f"<Study of {tasks}: {', '.join(settings)}>"

    @property
    def tasks(self) -> list[Task]:
        """The tasks of all protocols, in order."""
        return [task for protocol in self.protocols for task in protocol.tasks]

    def build_context(self) -> Context:
        """Return the `Context` for a fit, with the distinct queries and the resolved device."""
        queries = tuple(sorted({query for task in self.tasks for query in task.queries}))
        device = resolve_device(self.device)
        return Context(queries, self.seed, device, self.death, censoring=self.metrics.censoring)


@dataclass(frozen=True)
class CacheStats:
    """One model's use of the cache.

    Attributes:
        fits: The number of fits.
        reused: The number of those that were read from the cache.
        uncacheable_reason: Why the model cannot be cached, or "".
        input_hashes: The hash of each input file that the model declares.
    """

    fits: int
    reused: int
    uncacheable_reason: str
    input_hashes: dict[str, str]

    @classmethod
    def from_predictions(cls, predictions: OutOfFoldPredictions, model_cache: ModelCache) -> Self:
        """Count the fits of `predictions`, which were computed through `model_cache`."""
        entries = predictions.entries.values()
        reused_count = sum(entry.reused for entry in entries)
        return cls(
            len(entries), reused_count, model_cache.uncacheable_reason, model_cache.key.input_hashes
        )


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The exact results of a study. docs/outputs.md gives the columns of each table.

    Attributes:
        metrics: Estimates and confidence intervals by model, task, endpoint, stratum and metric.
        comparisons: Paired differences between models.
        head_to_head: Metrics on the people whom all compared models predict.
        head_to_head_roc: ROC curves on those people.
        head_to_head_decision: Decision curves on those people.
        head_to_head_thresholds: The metrics of `thresholds` on those people.
        thresholds: Sensitivity, specificity, predictive values and net benefit at each threshold.
        threshold_comparisons: Paired differences between models at each threshold.
        reclassification: The net reclassification improvement among events and non-events.
        reclassification_table: The cross-table of each pair of models' risk categories.
        heterogeneity: Tests of heterogeneity across the levels of each stratum variable.
        calibration: Calibration curves, by decile of predicted risk.
        calibration_smooth: Smooth calibration curves.
        risk_distribution: Histograms of predicted risk.
        roc: ROC curves.
        decision: Decision curves.
        flow: The participant flow: numbers of people excluded and scored.
        incidence: Observed cumulative incidence.
        balance: Covariate balance of participation weights.
        shortfalls: The number of people with a missing or out-of-range input, by model and reason.
        input_ages: The time since the inputs were measured, by model, task and input.
        tuning: The inner score of each candidate's settings, by model and fold.
        coefficients: Each fold's hazard ratios, direct effects and stack weights.
        notes: Each model's notes, by model name.
        device: The device used, `cpu` or `cuda`.
        effective_size: Kish's effective sample size, or None if all weights are equal.
        input_hashes: The SHA-256 of each input file of the cohort and the weights.
        work: Each model's use of the cache, by model name.
        public_texts: The public text of each `Note` of the models, by its full text.
        design: The validation scheme and the kind of each model.
        influence: Person-level sums, from which reports compute the CIs of means across endpoints.
        skipped: Why each model was left out under `Study.skip_unsupported`, by name.
        descriptions: Each model's method, and the predictors that it used in any fold, by name.
    """

    metrics: pd.DataFrame
    comparisons: pd.DataFrame
    head_to_head: pd.DataFrame
    head_to_head_roc: pd.DataFrame
    head_to_head_decision: pd.DataFrame
    head_to_head_thresholds: pd.DataFrame
    thresholds: pd.DataFrame
    threshold_comparisons: pd.DataFrame
    reclassification: pd.DataFrame
    reclassification_table: pd.DataFrame
    heterogeneity: pd.DataFrame
    calibration: pd.DataFrame
    calibration_smooth: pd.DataFrame
    risk_distribution: pd.DataFrame
    roc: pd.DataFrame
    decision: pd.DataFrame
    flow: pd.DataFrame
    incidence: pd.DataFrame
    balance: pd.DataFrame
    shortfalls: pd.DataFrame
    input_ages: pd.DataFrame
    tuning: pd.DataFrame
    coefficients: pd.DataFrame
    notes: dict[str, list[str]]
    device: str
    effective_size: float | None
    input_hashes: dict[str, str]
    work: dict[str, CacheStats] = field(default_factory=dict)
    public_texts: dict[str, str] = field(default_factory=dict)
    design: StudyDesign = field(default_factory=StudyDesign)
    influence: InfluenceSums = field(default_factory=InfluenceSums, repr=False)
    skipped: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, ModelDescription] = field(default_factory=dict)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The data frames among the attributes, by name."""
        return {
            name: value for name, value in vars(self).items() if isinstance(value, pd.DataFrame)
        }


class ModelsFailed(ModelError):
    """One or more models failed during `evaluate`.

    Attributes:
        errors: The error of each failed model, by name.
        results: The `Results` of the other models, or None if all failed. From
            `run_evaluation`, it is their `Evaluation`.
    """

    def __init__(self, errors: dict[str, ModelError], results: Any) -> None:
        super().__init__(errors, results)
        self.errors, self.results = errors, results

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors.values()))


def run_evaluation(
    cohort: Cohort,
    models: Mapping[str, RiskModel],
    study: Study | None = None,
    *,
    cache: Cache | str | Path | None = None,
    monitor: Monitor | None = None,
    on_predictions: Callable[[ScoringSample, OutOfFoldPredictions], None] | None = None,
) -> Evaluation:
    """Fit `models` by fold, predict out of sample, and score the predictions.

    The arguments and the errors are those of `riskbench.evaluate`, which adds the report's
    metadata.
    """
    study, monitor, store = study or Study(), monitor or Monitor(), _open_cache(cache)
    warn_unused_columns(cohort, study.split, study.weights)
    strata = build_strata(cohort, study.strata)
    with _predict_folds(cohort, models, study, store, monitor) as run:
        sample, all_predictions, failures = run.sample, run.predictions, run.failures
        if not all_predictions and not failures:
            raise _describe_all_skipped(run.skipped)
        if not all_predictions:
            raise ModelsFailed(failures, None) from next(iter(failures.values()))
        with monitor.measure_stage("score"):
            progress = monitor.make_progress_callback("scoring")
            tables, influence = score_models(
                sample, all_predictions, strata, study.metrics, study.protocols, progress
            )
            if on_predictions is not None:
                for predictions in all_predictions:
                    on_predictions(sample, predictions)
        entries = {predictions.name: predictions.entries for predictions in all_predictions}
        tables["input_ages"] = tabulate_input_ages(entries, run.context.queries, study.tasks)
        tables["tuning"] = tabulate_candidates(entries)
        tables["coefficients"] = read_coefficients(entries, models)
    models = {name: model for name, model in models.items() if name not in run.skipped}
    enrolment, weights = _build_enrolment_flow(cohort, sample.folds), sample.weights
    tables["flow"] = pd.concat([enrolment, tables["flow"]], ignore_index=True)
    shortfall_rows = [
        (predictions.name, *count)
        for predictions in all_predictions
        for count in predictions.shortfalls.items()
        if count[1]
    ]
    tables["shortfalls"] = pd.DataFrame(shortfall_rows, columns=["model", "reason", "people"])
    notes = {
        predictions.name: predictions.notes for predictions in all_predictions if predictions.notes
    }
    notes |= {name: [f"Skipped: {reason}"] for name, reason in run.skipped.items()}
    for name, note in run.overlap_notes.items():
        notes.setdefault(name, []).append(note)
    for name, model in models.items():
        if not model.learns and (inversion_notes := list_inversion_notes(tables["metrics"], name)):
            notes.setdefault(name, []).extend(inversion_notes)
    design = StudyDesign.from_study(study.split, study.weights, models)
    results = Evaluation(
        **tables,
        influence=influence,
        balance=weights.balance,
        notes=notes,
        device=run.context.device,
        effective_size=weights.effective_size if np.ptp(weights.values) else None,
        input_hashes={**cohort.source.hashes, **weights.input_hashes},
        work=run.cache_stats,
        public_texts={
            text: public_text
            for predictions in all_predictions
            for entry in predictions.entries.values()
            for text, public_text in entry.record["public_texts"].items()
        },
        design=design.add_fold_details(cohort, sample.folds),
        skipped=run.skipped,
        descriptions={name: merge_descriptions(folds) for name, folds in entries.items()},
    )
    if failures:
        raise ModelsFailed(failures, results) from next(iter(failures.values()))
    return results


def fill_cache(
    cohort: Cohort,
    models: Mapping[str, RiskModel],
    study: Study,
    fold: int,
    cache: Cache | str | Path,
    monitor: Monitor | None = None,
) -> dict[str, CacheStats]:
    """Fit and predict one `fold`, and store it in `cache` for a later `evaluate`.

    A model that cannot be cached is skipped, and `evaluate` fits all its folds. The other arguments
    and the errors are those of `evaluate`.

    Returns:
        Each model's use of the cache, by name.
    """
    with _predict_folds(
        cohort, models, study, _open_cache(cache), monitor or Monitor(), fold
    ) as run:
        if run.failures:
            raise ModelsFailed(run.failures, None) from next(iter(run.failures.values()))
        return run.cache_stats


def check_models(
    cohort: Cohort,
    models: Mapping[str, RiskModel],
    context: Context | None = None,
) -> dict[str, ModelError]:
    """Run each model's checks on `cohort` and, given a `context`, prepare fixed models.

    Returns:
        By name, the errors of the models that crashed, which need not stop the others.

    Raises:
        UserError: If a model's name or type is invalid, or it rejects `cohort` or `context`.
    """
    errors: dict[str, ModelError] = {}
    validate_list("models", list(models), allow_empty=False)
    _validate_file_names("model", list(models))
    layout, history = cohort.get_layout(), cohort.history()
    for name, model in models.items():
        if not isinstance(model, RiskModel):
            raise UserError(f"models.{name} is not a riskbench.RiskModel, but {model!r}.")
        try:
            with wrap_check_errors(f"models.{name}", "its checks"):
                model_copy = deepcopy(model)
                model_copy.check(layout)
                model_copy.check_people(history)
                # A fixed model's `fit` is fast, and is where it can reject the queries.
                if context is not None and not model.learns:
                    model_copy.fit(layout, replace(context, baseline_history=history))
        except ModelError as error:
            errors[name] = error
    return errors


@dataclass(frozen=True, eq=False)
class _PredictionRun:
    """The out-of-fold predictions of all models, before scoring."""

    sample: ScoringSample
    context: Context
    predictions: list[OutOfFoldPredictions]
    cache_stats: dict[str, CacheStats]
    failures: dict[str, ModelError]
    overlap_notes: dict[str, str]
    skipped: dict[str, str]


@contextmanager
def _predict_folds(
    cohort: Cohort,
    models: Mapping[str, RiskModel],
    study: Study,
    cache: Cache | None,
    monitor: Monitor,
    fold: int | None = None,
) -> Iterator[_PredictionRun]:
    """Yield predictions for all folds, or for `fold`. Uncached files are deleted on exit."""
    cohort.validate_time_resolution(study.tasks)
    context = study.build_context()
    skipped = find_unsupported_models(cohort, models) if study.skip_unsupported else {}
    models = {name: model for name, model in models.items() if name not in skipped}
    if skipped and not models:
        raise _describe_all_skipped(skipped)
    with create_staging_directory(Path(gettempdir())) as temporary_directory:
        model_caches = {
            name: ModelCache(cache, temporary_directory, model) for name, model in models.items()
        }
        failures = check_models(cohort, models, context)
        folds = study.split(cohort, study.seed)
        censored_cohort = folds.censor_training_people(cohort)
        weights = study.weights(censored_cohort, study.seed)
        fitting_cohort = replace(censored_cohort, weights=weights.fitting, groups=folds.groups)
        sample = ScoringSample(fitting_cohort, folds, weights, study.death, study.metrics.censoring)
        overlap_notes = check_training_overlap(cohort, folds, models)
        if fold is not None and fold not in folds.scored_folds:
            fold_names = format_names(map(str, folds.scored_folds))
            raise UserError(f"There is no fold={fold}. This split scores the folds {fold_names}.")
        data_digest = compute_digest(compute_cohort_digest(cohort), folds) if cache else ""
        run = _PredictionRun(sample, context, [], {}, failures, overlap_notes, skipped)
        for name in [name for name in models if name not in failures]:
            predictions = OutOfFoldPredictions(name, models[name], sample, context)
            model_cache = model_caches[name]
            try:
                # A single fold is useful only if it is cached.
                if fold is None or model_cache.is_cached:
                    predictions.compute_folds(model_cache, data_digest, monitor, fold)
                if study.skip_unsupported and (reason := predictions.explain_total_decline()):
                    skipped[name] = reason
                else:
                    run.predictions.append(predictions)
                run.cache_stats[name] = CacheStats.from_predictions(predictions, model_cache)
            except ModelError as error:
                failures[name] = error
        yield run


def _describe_all_skipped(reasons: Mapping[str, str]) -> UserError:
    lines = "".join(f"\nmodels.{name}: {reason}" for name, reason in reasons.items())
    return UserError(f"skip_unsupported=true leaves no model to evaluate.{lines}")


def _open_cache(cache: Cache | str | Path | None) -> Cache | None:
    store = Cache(cache) if isinstance(cache, str | Path) else cache
    if store is not None:
        store.prepare_directory()
    return store


def _build_enrolment_flow(cohort: Cohort, folds: Folds) -> pd.DataFrame:
    """Return the study-level rows of the participant flow, which precede those of the tasks."""
    steps = {
        **cohort.source.excluded_counts,
        "in the study": len(cohort),
        "used for training only": int(np.count_nonzero(folds.fold == TRAIN_ONLY_FOLD)),
    }
    columns = {"task": "", "endpoint": "", "step": list(steps), "people": list(steps.values())}
    return pd.DataFrame(columns).assign(note="")


def _validate_file_names(kind: str, names: Sequence[str]) -> None:
    seen_names = set()
    for name in names:
        if not FILE_NAME_PATTERN.fullmatch(name):
            raise UserError(
                f"The {kind} name {name!r} may contain only letters, digits and _ . + -"
            )
        if name.lower() in seen_names:
            raise UserError(f"There are two {kind}s named {name!r}. Rename or remove one.")
        seen_names.add(name.lower())
