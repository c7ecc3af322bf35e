"""A study from Python: the command line's evaluation, and the metadata for its report."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from riskbench.cache import Cache
from riskbench.core.monitor import Monitor
from riskbench.data.cohort import Cohort
from riskbench.design.column_notes import add_design_notes
from riskbench.design.selection import Eligibility
from riskbench.evaluation.evaluator import Evaluation, ModelsFailed, Study, run_evaluation
from riskbench.evaluation.predictions import OutOfFoldPredictions
from riskbench.modeling.model import RiskModel
from riskbench.report import RunMetadata
from riskbench.results.results import Results
from riskbench.results.settings import build_config, format_filter_by_threshold
from riskbench.scoring.sample import ScoringSample


def evaluate(
    cohort: Cohort,
    models: Mapping[str, RiskModel],
    study: Study | None = None,
    *,
    eligibility: Eligibility | None = None,
    cache: Cache | str | Path | None = None,
    monitor: Monitor | None = None,
    on_predictions: Callable[[ScoringSample, OutOfFoldPredictions], None] | None = None,
) -> Results:
    """Fit `models` by fold, predict out of sample, and score the predictions.

    Settings and models are validated before any model is trained.

    Args:
        cohort: The people, with complete follow-up.
        models: Unfitted models by name. Copies are fitted, so they are not modified.
        study: The protocols, split, weights and metrics. None is the default `Study`.
        eligibility: The criteria that select the study population, which Methods then states.
        cache: A cache, or its directory, that stores each fold's predictions for later runs.
        monitor: Receives progress and timings.
        on_predictions: Called with the scored sample and each model's predictions. Their files may
            be deleted when `evaluate` returns.

    Returns:
        The result tables and the models' notes, with methods that summarise, plot and report them.

    Raises:
        UserError: If the cohort, a setting or a model's configuration is invalid.
        ModelsFailed: If a model fails. It is raised after the other models have been scored.
    """
    study, eligibility = study or Study(), eligibility or Eligibility()
    cohort = eligibility(cohort)

    def build_results(evaluation: Evaluation, failed_models: Collection[str]) -> Results:
        config = build_config(models, study, eligibility)
        annotated_cohort = add_design_notes(cohort, study.split, study.weights)
        return Results(
            **vars(evaluation),
            _metadata=RunMetadata.from_run(
                annotated_cohort, study, evaluation, list(failed_models), config
            ),
            _filter_texts=format_filter_by_threshold(cohort, config),
        )

    try:
        evaluation = run_evaluation(
            cohort, models, study, cache=cache, monitor=monitor, on_predictions=on_predictions
        )
    except ModelsFailed as error:
        if error.results is None:
            raise
        results = build_results(error.results, error.errors)
        raise ModelsFailed(error.errors, results) from error.__cause__
    return build_results(evaluation, ())
