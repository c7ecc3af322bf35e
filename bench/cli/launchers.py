"""Runs jobs on a Hydra launcher, with thread limits, so that a killed job fails alone."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from enum import StrEnum
from itertools import batched
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import env_override
from hydra.types import HydraContext
from joblib import cpu_count, effective_n_jobs
from joblib.externals.loky import get_reusable_executor
from omegaconf import DictConfig, OmegaConf

from riskbench.cli.hydra_app import has_basic_launcher
from riskbench.cli.jobs import (
    LOG_FILE,
    OUTCOME_FILE,
    UNFINISHED,
    Command,
    JobOutcome,
    JobSpec,
    JobStatus,
    Worker,
)
from riskbench.core.errors import UserError
from riskbench.core.threads import get_thread_count
from riskbench.core.validation import validate_integer

THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
KILLED_MESSAGE = "Its process was killed, possibly for exceeding a memory or time limit."


class LauncherTarget(StrEnum):
    """The `hydra.launcher._target_` of the launchers whose concurrency is known."""

    JOBLIB = "hydra_plugins.hydra_joblib_launcher.joblib_launcher.JoblibLauncher"
    LOCAL = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher"
    SLURM = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"


SUBMITIT_CLUSTERS = {LauncherTarget.LOCAL: "local", LauncherTarget.SLURM: "slurm"}


class Launcher:
    """Runs `command` on the launcher that `config` selects, within Hydra's `context`."""

    def __init__(self, config: DictConfig, context: HydraContext, command: Command) -> None:
        self._settings, self._target = config.hydra.launcher, config.hydra.launcher["_target_"]
        self._max_batch_size = config.hydra.sweeper.get("max_batch_size")
        if self._max_batch_size is not None:
            validate_integer("hydra.sweeper.max_batch_size", self._max_batch_size)
        worker = Worker(command, in_process=has_basic_launcher(config))
        self._plugin = Plugins.instance().instantiate_launcher(context, worker, config)

    def run_jobs(self, jobs: Sequence[JobSpec]) -> None:
        """Run `jobs` and set their outcomes. If interrupted, set those of the jobs that ended."""
        for job in jobs:
            job.clear_files()
        batch_size, threads = self._allocate_cores(
            min(len(jobs), self._max_batch_size or len(jobs))
        )
        limits = dict.fromkeys(THREAD_LIMIT_VARIABLES, str(threads)) if threads else {}
        try:
            with env_override(limits):
                for batch in batched(jobs, batch_size):
                    self._launch_batch(batch)
        finally:
            if self._target == LauncherTarget.JOBLIB:
                # Reused workers would keep a stale working directory and stale plug-in modules.
                get_reusable_executor(reuse=True).shutdown(kill_workers=True)
            for job in jobs:
                job.load_outcome()
                if job.outcome is not UNFINISHED:
                    (job.directory / OUTCOME_FILE).unlink(missing_ok=True)

    def _allocate_cores(self, job_count: int) -> tuple[int, int | None]:
        """Return the batch size for `job_count` jobs, and the threads per job (None: no limit)."""
        requested_cpus, core_count = self._settings.get("cpus_per_task"), cpu_count()
        match self._target:
            case LauncherTarget.JOBLIB:
                worker_count = min(job_count, effective_n_jobs(self._settings.n_jobs))
                return job_count, max(1, min(get_thread_count(), core_count // worker_count))
            case LauncherTarget.LOCAL:
                # It has no queue, and starts a whole batch at once.
                threads = requested_cpus or max(1, min(get_thread_count(), core_count // job_count))
                return max(1, core_count // threads), threads
            case LauncherTarget.SLURM:
                return job_count, requested_cpus or self._settings.cpus_per_gpu or 1
        return job_count, None

    def _launch_batch(self, jobs: Sequence[JobSpec]) -> None:
        # Hydra joins the subdirectory to hydra.sweep.dir, which leaves an absolute path unchanged.
        paths = [QuotedString(str(job.directory), Quote.single).with_quotes() for job in jobs]
        overrides = [
            [*job.overrides, f"hydra.sweep.subdir={path}"]
            for job, path in zip(jobs, paths, strict=True)
        ]
        try:
            if cluster := SUBMITIT_CLUSTERS.get(self._target):
                outcomes = _run_job_array(self._plugin, cluster, overrides, jobs[0].index)
            else:
                job_returns = self._plugin.launch(overrides, jobs[0].index)
                outcomes = [job_return.return_value for job_return in job_returns]
        except BrokenExecutor:
            self._retry_unfinished(jobs)
        except RuntimeError as error:
            raise UserError(f"The jobs could not be launched: {error}") from error
        else:
            for job, outcome in zip(jobs, outcomes, strict=True):
                job.outcome = outcome

    def _retry_unfinished(self, jobs: Sequence[JobSpec]) -> None:
        """A killed worker ends joblib's whole pool. Rerun the interrupted `jobs` one at a time."""
        if len(jobs) == 1:
            jobs[0].outcome = JobOutcome(JobStatus.FAILED, 1, KILLED_MESSAGE)
        for job in jobs:
            job.load_outcome()
        unfinished = [job for job in jobs if job.outcome is UNFINISHED]
        interrupted = [job for job in unfinished if (job.directory / LOG_FILE).exists()]
        for job in interrupted or unfinished:
            self._launch_batch([job])
        if pending := [job for job in unfinished if job.outcome is UNFINISHED]:
            self._launch_batch(pending)


def _run_job_array(
    plugin: Any, cluster: str, overrides: Sequence[list[str]], first_index: int
) -> list[JobOutcome]:
    """Submit a job for each list of `overrides` to `cluster`, and return their outcomes in order.

    `plugin` is Hydra's submitit launcher. Its own `launch` raises at the first killed job, and
    returns no handle with which to wait for the others.
    """
    import submitit
    from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

    shared_keys = OmegaConf.structured(BaseQueueConf)
    parameters = {
        key if key in shared_keys else f"{cluster}_{key}": value
        for key, value in plugin.params.items()
    }
    executor = submitit.AutoExecutor(
        parameters.pop("submitit_folder"),
        cluster,
        slurm_max_num_timeout=parameters.pop("slurm_max_num_timeout", 0),
    )
    executor.update_parameters(**parameters)
    if (mode := plugin.config.hydra.sweep.get("mode")) is not None:
        sweep_directory = Path(str(plugin.config.hydra.sweep.dir))
        sweep_directory.mkdir(parents=True, exist_ok=True)
        sweep_directory.chmod(int(str(mode), 8))
    arguments = [
        (job_overrides, "hydra.sweep.dir", index, str(index), Singleton.get_state())
        for index, job_overrides in enumerate(overrides, first_index)
    ]
    outcomes = []
    for job in executor.map_array(plugin, *zip(*arguments, strict=True)):
        try:
            outcomes.append(job.results()[0].return_value)
        except RuntimeError:
            message = f"{KILLED_MESSAGE} See {job.paths.stderr}"
            outcomes.append(JobOutcome(JobStatus.FAILED, 1, message))
    return outcomes
