"""A command as a serialisable Hydra job, and the job's outcome."""

import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum, auto
from importlib import import_module
from pathlib import Path
from typing import Self

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from riskbench.cli import ERROR_PREFIX, get_exit_status
from riskbench.cli.messages import translate_errors
from riskbench.core.errors import ModelError, UserError
from riskbench.evaluation.model_calls import wrap_gpu_memory_errors
from riskbench.io.manifest import find_conflicts, move_to_backup

LOG_FILE, OUTCOME_FILE = "job.log", ".outcome.json"
#: The first line of `LOG_FILE`, which distinguishes it from a user's file of that name.
LOG_HEADER = "# riskbench job log\n"


class JobStatus(StrEnum):
    """A job's `status` in `sweep.json`. A partial job has results for only some of its models."""

    FINISHED = auto()
    PARTIAL = auto()
    FAILED = auto()


@dataclass(frozen=True)
class JobOutcome:
    """A job's `status`, its `exit_code` (0, 1 or 2) and its `error` message, empty on success."""

    status: JobStatus = JobStatus.FINISHED
    exit_code: int = 0
    error: str = ""

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        """Return the outcome of a job that raised `error`."""
        if not isinstance(error, UserError | ModelError):
            return cls(JobStatus.FAILED, 1, f"{type(error).__name__}: {error}")
        status = JobStatus.FAILED if getattr(error, "results", None) is None else JobStatus.PARTIAL
        return cls(status, get_exit_status(error), str(error))


UNFINISHED = JobOutcome(JobStatus.FAILED, 1, "The sweep stopped before this job had finished.")


@dataclass
class JobSpec:
    """One job: a run, or one fold of a run, which it writes to the cache for any process to score.

    Attributes:
        index: Hydra's job number.
        overrides: The Hydra overrides that define the job.
        directory: The absolute output directory.
        swept_settings: The value of each override that differs among a sweep's jobs, by key.
        outcome: `UNFINISHED` until the job has ended.
    """

    index: int
    overrides: list[str]
    directory: Path
    swept_settings: dict[str, str] = field(default_factory=dict)
    outcome: JobOutcome = UNFINISHED

    @property
    def name(self) -> str:
        """The job's label in messages, such as `1: seed=3`."""
        settings = " ".join(f"{key}={value}" for key, value in self.swept_settings.items())
        return f"{self.index}: {settings}".removesuffix(": ")

    def clear_files(self) -> None:
        """Delete an earlier job's log and outcome. Move any other `LOG_FILE` to a backup."""
        log_path, header = self.directory / LOG_FILE, LOG_HEADER.strip().encode()
        if log_path.is_file() and log_path.read_bytes().startswith(header):
            log_path.unlink()
        move_to_backup(self.directory, find_conflicts(self.directory, [LOG_FILE]))
        (self.directory / OUTCOME_FILE).unlink(missing_ok=True)

    def load_outcome(self) -> None:
        """Set `outcome` from the file that the job's `Worker` wrote, if there is one."""
        with suppress(OSError, ValueError):
            record = json.loads((self.directory / OUTCOME_FILE).read_text())
            self.outcome = JobOutcome(JobStatus(record.pop("status")), **record)


@dataclass(frozen=True)
class Command:
    """The subcommand `name`, which imports users' plug-ins from `launch_directory`."""

    name: str
    launch_directory: str

    @property
    def is_run(self) -> bool:
        """Whether this is `riskbench run`, the only command that has folds and a comparison."""
        return self.name == "run"

    def __call__(self, config: DictConfig) -> None:
        """Run the command with the composed `config`."""
        self.add_plugin_path()
        with translate_errors(), wrap_gpu_memory_errors(f"`{self.name}`"):
            if not self.is_run and config.get("fold") is not None:
                raise UserError(f"fold={config.fold} is a setting of `riskbench run` only.")
            import_module(f"riskbench.cli.{self.name}").execute_command(config)

    def add_plugin_path(self) -> None:
        """Append `launch_directory` to `sys.path`: last, so that it shadows no library."""
        if self.launch_directory not in sys.path:
            sys.path.append(self.launch_directory)


@dataclass(frozen=True)
class Worker:
    """Hydra's task function. It returns a failure as a `JobOutcome`, so other jobs continue.

    The output of `command` goes to `job.log`. If `in_process`, stderr (the progress bars) does not.
    """

    command: Command
    in_process: bool

    def __call__(self, config: DictConfig) -> JobOutcome:
        """Run the command with `config`, in the job's output directory."""
        directory, outcome = Path(HydraConfig.get().runtime.output_dir), JobOutcome()
        try:
            with translate_errors(), self._redirect_output(directory / LOG_FILE):
                self.command(config)
        except Exception as error:
            outcome = JobOutcome.from_error(error)
        # A launcher loses all return values if it is interrupted or any worker process is killed.
        with suppress(OSError):
            (directory / OUTCOME_FILE).write_text(json.dumps(asdict(outcome)))
        print(f"{outcome.status.capitalize()}: {directory}", file=sys.stderr, flush=True)
        return outcome

    @contextmanager
    def _redirect_output(self, log_path: Path) -> Iterator[None]:
        with (
            log_path.open("w", buffering=1, encoding="utf-8") as log,
            redirect_stdout(log),
            redirect_stderr(sys.stderr if self.in_process else log),
        ):
            log.write(LOG_HEADER)
            try:
                yield
            except Exception as error:
                is_expected = isinstance(error, UserError | ModelError)
                log.write(f"{ERROR_PREFIX}{error}\n" if is_expected else traceback.format_exc())
                raise
