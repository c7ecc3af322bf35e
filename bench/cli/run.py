"""The `riskbench run` command: fits, predicts, scores and writes a run directory."""

from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from traceback import format_exception
from typing import Any

from omegaconf import DictConfig
from rich.console import Console

from riskbench.cache import CacheError
from riskbench.cli.config import JobSettings, get_output_directory
from riskbench.cli.rerun import RunCache
from riskbench.cli.terminal import (
    create_console,
    create_progress_bars,
    show_cache,
    show_cohort_source,
    show_notes,
    show_shortfalls,
    show_summary,
)
from riskbench.core.errors import UserError
from riskbench.core.monitor import Monitor
from riskbench.csv_tables import read_csv, write_csv, write_csv_chunks
from riskbench.data.cohort import Cohort
from riskbench.design.column_notes import add_design_notes
from riskbench.evaluation.evaluator import CacheStats, ModelsFailed, fill_cache, run_evaluation
from riskbench.evaluation.prediction_files import write_predictions
from riskbench.gate.risk_sets import build_gate_record
from riskbench.io.run_directory import stage_run
from riskbench.report import RunMetadata, validate_report_settings, write_report
from riskbench.report.job_reports import choose_report_name, move_report


@dataclass
class RunOutcome:
    """A computed or restored run.

    Attributes:
        result_record: The entries of `run.json` that derive from the results.
        cache_stats: The fit counts of each model, by name.
        failure: The error, if some of the models failed.
        notes: Messages to print after the results.
    """

    result_record: dict[str, Any]
    cache_stats: dict[str, CacheStats]
    failure: ModelsFailed | None = None
    notes: list[str] = field(default_factory=list)


def execute_command(config: DictConfig) -> None:
    """Evaluate the models in `config`, or restore the run from the cache, and print a summary.

    If `config.fold` is a number, only that fold is fitted and cached.

    Raises:
        UserError: If a setting or an input is invalid.
        ModelsFailed: If a model fails. The other models' results are written first.
    """
    output_directory = get_output_directory()
    terminal = create_console()
    bars = create_progress_bars()
    job = JobSettings.from_config(config, lazy=True)
    if job.cache is not None:
        job.cache.prepare_directory()
    run_cache = RunCache.from_job(job)
    # Settings with a cached run are known to be valid, so their models need not be instantiated.
    if run_cache is None or not run_cache.has_runs():
        job.set_up_models()
    if job.fold is not None:
        _run_fold(job, job.fold, terminal)
        return
    monitor = Monitor(bars)
    with stage_run(output_directory, job.resolved) as (staging_directory, record):
        with monitor.measure_stage("read"):
            cohort = _read_cohort(job)
        show_cohort_source(terminal, cohort)
        if (outcome := _restore_run(run_cache, cohort, staging_directory, monitor)) is None:
            with bars:
                outcome = _compute_run(job, cohort, staging_directory, monitor, record)
            _store_run(run_cache, cohort, staging_directory, outcome)
        is_simulated, hide_up_to = cohort.source.simulated, job.report.hide_up_to
        report_name = choose_report_name(
            output_directory, simulated=is_simulated, hide_up_to=hide_up_to
        )
        move_report(staging_directory, report_name)
        write_csv(monitor.summarize_timings(), staging_directory / "timings.csv")
        record |= outcome.result_record
        record["fits"] = {
            name: {"all": stats.fits, "reused": stats.reused}
            for name, stats in outcome.cache_stats.items()
        }
    _show_results(terminal, output_directory, outcome, job.report.reference)
    terminal.print(
        f"\nResults: {output_directory}\nReport:  {output_directory / report_name / 'index.html'}",
        soft_wrap=True,
    )
    if job.cache is not None:
        show_cache(terminal, job.cache, outcome.cache_stats)
    show_notes(terminal, outcome.notes)
    if outcome.failure:
        raise outcome.failure


def _read_cohort(job: JobSettings) -> Cohort:
    """Fold jobs and the scoring job must read equal cohorts, since cache keys cover the notes."""
    cohort = job.read_cohort()
    validate_report_settings(job.report, cohort, job.study, list(map(str, job.resolved["models"])))
    return add_design_notes(cohort, job.study.split, job.study.weights)


def _run_fold(job: JobSettings, fold: int, terminal: Console) -> None:
    if job.cache is None:
        raise UserError("A job for one fold only fills the cache, so it needs a cache.dir.")
    cohort = _read_cohort(job)
    show_cohort_source(terminal, cohort)
    with create_progress_bars() as bars:
        cache_stats = fill_cache(cohort, job.models, job.study, fold, job.cache, Monitor(bars))
    show_cache(terminal, job.cache, cache_stats)
    if uncached_models := [name for name, stats in cache_stats.items() if stats.uncacheable_reason]:
        show_notes(
            terminal, [f"The scoring job will fit every fold of {', '.join(uncached_models)}."]
        )
    terminal.print(f"Fold {fold} is in the cache. Run again without `fold` to score and report.")


def _compute_run(
    job: JobSettings,
    cohort: Cohort,
    staging_directory: Path,
    monitor: Monitor,
    record: dict[str, Any],
) -> RunOutcome:
    save_predictions = partial(
        write_predictions, staging_directory / "predictions", job.saved_tasks
    )
    failure = None
    try:
        results = run_evaluation(
            cohort,
            job.models,
            job.study,
            cache=job.cache,
            monitor=monitor,
            on_predictions=save_predictions,
        )
    except ModelsFailed as error:
        record["failed_models"] = {
            name: "".join(format_exception(model_error))
            for name, model_error in error.errors.items()
        }
        if error.results is None:
            raise
        results, failure = error.results, error
    for name, table in results.tables.items():
        if name == "coefficients":  # up to millions of rows
            write_csv_chunks([table], staging_directory / f"{name}.csv")
        else:
            write_csv(table, staging_directory / f"{name}.csv")
    results.influence.save(staging_directory)
    with monitor.measure_stage("report"):
        progress = monitor.make_progress_callback("report")
        failed_models = list(failure.errors if failure else ())
        metadata = RunMetadata.from_run(cohort, job.study, results, failed_models, job.resolved)
        write_report(
            staging_directory / "report", results.tables, metadata, job.report, results.influence
        )
        progress(1)
    result_record = {
        "input_hashes": results.input_hashes,
        "input_notes": cohort.source.notes,
        "model_notes": results.notes,
        "skipped_models": results.skipped,
        "device": results.device,
        "about": asdict(metadata),
        **build_gate_record(cohort, job.study),
    }
    return RunOutcome(result_record, results.work, failure)


def _store_run(
    run_cache: RunCache | None, cohort: Cohort, staging_directory: Path, outcome: RunOutcome
) -> None:
    if run_cache is not None and outcome.failure is None:
        fit_counts = {name: stats.fits for name, stats in outcome.cache_stats.items()}
        try:
            run_cache.store_run(
                cohort,
                staging_directory,
                {"found": outcome.result_record, "fits": fit_counts},
                outcome.cache_stats,
            )
        except CacheError as error:
            # Not fatal: the results are complete without the cached copy.
            outcome.notes.append(str(error))


def _restore_run(
    run_cache: RunCache | None, cohort: Cohort, staging_directory: Path, monitor: Monitor
) -> RunOutcome | None:
    if run_cache is None or (record := run_cache.restore_run(cohort, staging_directory)) is None:
        return None
    for name in record["fits"]:
        monitor.record_empty_stage("fit", name)
        monitor.record_empty_stage("predict", name)
    monitor.record_empty_stage("score")
    monitor.record_empty_stage("report")
    cache_stats = {
        name: CacheStats(fit_count, fit_count, "", {}) for name, fit_count in record["fits"].items()
    }
    return RunOutcome(record["found"], cache_stats)


def _show_results(
    terminal: Console, output_directory: Path, outcome: RunOutcome, reference: str | None
) -> None:
    metadata = RunMetadata(**outcome.result_record["about"])
    show_summary(terminal, output_directory, metadata, reference)
    show_shortfalls(terminal, read_csv(output_directory / "shortfalls.csv").itertuples(index=False))
    notes = outcome.result_record["model_notes"].items()
    show_notes(terminal, [f"{name}: {note}" for name, model_notes in notes for note in model_notes])
