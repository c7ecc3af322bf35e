"""Splits a command into jobs: a sweep's runs and their folds. Records and compares the runs.

Hydra expands the sweep and runs the jobs. Its sweeper's loop is not used, because it stops at the
first killed job and cannot run fold jobs before the job that scores them.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from riskbench.cli import ERROR_PREFIX
from riskbench.cli.config import JobSettings
from riskbench.cli.hydra_app import expand_sweep, get_overrides
from riskbench.cli.jobs import LOG_FILE, LOG_HEADER, UNFINISHED, Command, JobSpec, JobStatus
from riskbench.cli.launchers import Launcher
from riskbench.cli.messages import translate_errors
from riskbench.cli.terminal import create_console, show_cache, show_comparison, show_notes
from riskbench.cli.text_overrides import unquote_number
from riskbench.core.atomic_writes import write_text_atomically
from riskbench.core.errors import ModelError, UserError
from riskbench.design.splits import ColumnSplit, KFold
from riskbench.io.run_directory import (
    RECORD,
    SWEEP_RECORD,
    mark_runs_superseded,
    read_record,
    validate_sweep_files,
)

FORMAT_VERSION = 1
ERROR_BY_EXIT_CODE = {1: ModelError, 2: UserError}


def run_sweep(config: DictConfig, context: HydraContext, command: Command) -> None:
    """Run `command` for each combination of the values that `config` sweeps, and compare the runs.

    Raises `UserError` if every failed job had invalid input, and `ModelError` for other failures.
    """
    directory, terminal = Path(str(config.hydra.sweep.dir)).absolute(), create_console()
    jobs, job_configs = _create_jobs(config, context, directory)
    launcher = Launcher(config, context, command)
    command.add_plugin_path()
    folds = [job_config.get("fold") for job_config in job_configs]
    runs = [job for job in jobs if command.is_run and not isinstance(folds[job.index], int)]
    directory.mkdir(parents=True, exist_ok=True)
    validate_sweep_files(directory)
    if runs:
        _validate_sweep_directory(directory)
    write_text_atomically(directory / "multirun.yaml", OmegaConf.to_yaml(config))
    terminal.print(
        f"Jobs, in {directory}:", *(job.name for job in jobs), sep="\n  ", soft_wrap=True
    )
    try:
        if runs:
            _write_sweep_record(directory, runs)
        with mark_runs_superseded([run.directory for run in runs]):
            _run_folds(launcher, [run for run in runs if folds[run.index] == "all"], job_configs)
            launcher.run_jobs(jobs)
    finally:
        if any(run.outcome is not UNFINISHED for run in runs):
            _write_sweep_record(directory, runs)
            _compare_runs(directory, runs, job_configs)
    if command.is_run and not runs:
        terminal.print("These jobs only fill the cache. Run again without `fold` for the results.")
    if failed_jobs := [job for job in jobs if job.outcome.exit_code]:
        details = "".join(f"\n  Job {job.name}\n    {job.outcome.error}" for job in failed_jobs)
        error_type = ERROR_BY_EXIT_CODE[min(job.outcome.exit_code for job in failed_jobs)]
        raise error_type(f"{len(failed_jobs)} of {len(jobs)} jobs failed.{details}")


def run_on_launcher(config: DictConfig, context: HydraContext, command: Command) -> None:
    """Run `command` once, in `hydra.run.dir`: a job for each fold, then one that scores them.

    If `config.fold` is a number, that fold is the only job. Raises the last job's error.
    """
    HydraConfig.instance().set_config(config)
    run = JobSpec(0, get_overrides(config, "task"), Path(str(config.hydra.run.dir)).absolute())
    launcher = Launcher(config, context, command)
    command.add_plugin_path()
    with read_write(config.hydra):
        # Launchers create this directory.
        config.hydra.sweep.dir = "${hydra.run.dir}"
    if config.get("fold") in (None, "all"):
        _run_folds(launcher, [run], [config])
    # Scoring is a job too: it may need the memory and the device that the folds had.
    launcher.run_jobs([run])
    with suppress(OSError):
        log = (run.directory / LOG_FILE).read_text(encoding="utf-8").removeprefix(LOG_HEADER)
        print(log.removesuffix(f"{ERROR_PREFIX}{run.outcome.error}\n"), end="")
    if run.outcome.exit_code:
        raise ERROR_BY_EXIT_CODE[run.outcome.exit_code](run.outcome.error)


def _create_jobs(
    config: DictConfig, context: HydraContext, directory: Path
) -> tuple[list[JobSpec], list[DictConfig]]:
    """Return the sweep's jobs and their configs, composed now so that errors precede any fit."""
    combinations = expand_sweep(config, context)
    shared_overrides = set(combinations[0]).intersection(*combinations)
    jobs: list[JobSpec] = []
    job_configs: list[DictConfig] = []
    for index, overrides in enumerate(combinations):
        job_config = context.config_loader.load_sweep_config(config, overrides)
        with open_dict(job_config):
            job_config.hydra.job.id = job_config.hydra.job.num = index
        HydraConfig.instance().set_config(job_config)
        swept = [
            text.lstrip("+").split("=", 1) for text in overrides if text not in shared_overrides
        ]
        job_directory = Path(os.path.normpath(directory / str(job_config.hydra.sweep.subdir)))
        if job_directory in (directory, *(job.directory for job in jobs)):
            raise UserError(
                f"hydra.sweep.subdir must be unique to each job, but job {index} would share "
                f"{job_directory}."
            )
        swept_settings = {key: unquote_number(value) for key, value in swept}
        jobs.append(JobSpec(index, overrides, job_directory, swept_settings))
        job_configs.append(job_config)
    return jobs, job_configs


def _run_folds(
    launcher: Launcher, runs: Sequence[JobSpec], job_configs: Sequence[DictConfig]
) -> None:
    """Fill the cache with a job for each fold of `runs`. A run's own job retries a failed fold."""
    fold_jobs: list[JobSpec] = []
    for run in runs:
        for fold in _list_folds(job_configs[run.index]):
            overrides = [*run.overrides, f"++fold={fold}"]
            fold_jobs.append(JobSpec(len(fold_jobs), overrides, run.directory / f"folds/{fold}"))
        run.overrides.append("++fold=null")
    if fold_jobs:
        print(f"Fitting {len(fold_jobs)} folds as jobs.", file=sys.stderr, flush=True)
        launcher.run_jobs(fold_jobs)


def _list_folds(job_config: DictConfig) -> list[int]:
    """Return the run's scored folds; none if `job_config` is invalid, which its job will report."""
    try:
        job = _parse_config(job_config)
        split = job.study.split
        if isinstance(split, KFold | ColumnSplit):
            folds = list(range(split.folds if isinstance(split, KFold) else 1))
        else:
            folds = split(job.read_cohort(), job.study.seed).scored_folds
    except UserError:
        return []
    if job.cache is None:
        raise UserError(
            "Fold jobs store predictions in the cache: they need a cache.dir, not null."
        )
    job.cache.prepare_directory()
    return folds


def _parse_config(job_config: DictConfig) -> JobSettings:
    HydraConfig.instance().set_config(job_config)
    task_keys = [str(key) for key in job_config if key != "hydra"]
    with translate_errors():
        return JobSettings.from_config(OmegaConf.masked_copy(job_config, task_keys), lazy=True)


def _validate_sweep_directory(directory: Path) -> None:
    for name in ("report", RECORD):
        if (directory / name).exists() and not (directory / SWEEP_RECORD).exists():
            raise UserError(
                f"hydra.sweep.dir={directory} has a {name} that is not from a sweep. Choose "
                "another directory."
            )


def _write_sweep_record(directory: Path, runs: Sequence[JobSpec]) -> None:
    entries = [
        {
            "folder": os.path.relpath(run.directory, directory),
            "settings": run.swept_settings,
            "status": run.outcome.status,
            "error": run.outcome.error,
        }
        for run in runs
    ]
    record = {"format_version": FORMAT_VERSION, "jobs": entries}
    write_text_atomically(directory / SWEEP_RECORD, json.dumps(record, indent=2) + "\n")


def _compare_runs(
    directory: Path, runs: Sequence[JobSpec], job_configs: Sequence[DictConfig]
) -> None:
    from riskbench.report.comparison import write_comparison

    scored_runs = [run for run in runs if run.outcome.status is not JobStatus.FAILED]
    errors = {run.name: run.outcome.error for run in runs if run not in scored_runs}
    report, terminal = directory / "report", create_console()
    summary = write_comparison(report, [run.directory for run in scored_runs], errors)
    notes = (note for run in scored_runs for note in read_record(run.directory)["input_notes"])
    show_notes(terminal, dict.fromkeys(notes))
    show_comparison(terminal, summary)
    terminal.print(f"Results: {directory}\nReport:  {report / 'index.html'}", soft_wrap=True)
    caches = [_parse_config(job_configs[run.index]).cache for run in scored_runs]
    for cache in {cache.directory: cache for cache in caches if cache}.values():
        show_cache(terminal, cache)
