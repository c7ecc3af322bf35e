"""Atomic writing of a run directory, and its status record `run.json`."""

import errno
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from riskbench.core.atomic_writes import (
    create_staging_directory,
    describe_os_error,
    write_text_atomically,
)
from riskbench.core.errors import UserError
from riskbench.core.version import VERSION
from riskbench.io.manifest import publish_outputs
from riskbench.io.unlisted_outputs import migrate_run

FORMAT_VERSION = 1
RECORD, SWEEP_RECORD = "run.json", "sweep.json"
INFLUENCE_FILE = "influence.arrow"
SUPERSEDED_MESSAGE = "A later run was started here, and has not replaced these results."
#: The tables that a run directory of an earlier version may lack.
OPTIONAL_TABLES = (
    *("head_to_head_decision", "calibration_smooth", "risk_distribution", "heterogeneity"),
    *("thresholds", "threshold_comparisons", "reclassification", "reclassification_table"),
    *("head_to_head_thresholds", "input_ages", "tuning"),
)
TABLES = (
    "metrics",
    "comparisons",
    "head_to_head",
    "head_to_head_roc",
    "calibration",
    "roc",
    "decision",
    "flow",
    "incidence",
    "balance",
    "shortfalls",
    *OPTIONAL_TABLES,
)
DIRECTORIES = ("predictions", "report", "private_report")
CONTENTS = (
    *(f"{name}.csv" for name in (*TABLES, "coefficients", "timings")),
    INFLUENCE_FILE,
    *DIRECTORIES,
)
DISK_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "torch", "hydra-core")


@contextmanager
def stage_run(
    directory: Path,
    config: Mapping[str, Any],
    contents: Sequence[str] = CONTENTS,
    command: str = "run",
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Stage a command's outputs, and on success publish them to `directory`.

    They replace those of an earlier run of the same `command`, and users' files are preserved. On
    failure, the earlier run's results are unchanged.

    Args:
        directory: The output directory.
        config: The resolved config, which is recorded in `run.json`.
        contents: The top-level names of the command's outputs.
        command: The name of the command.

    Yields:
        A temporary directory for the outputs, and the mutable record that becomes `run.json`.

    Raises:
        UserError: If `directory` has one of `contents` from another source, or the disk is full or
            read-only.
    """
    existing_names = [name for name in (*contents, RECORD) if (directory / name).exists()]
    if existing_names and _read_command(directory) != command:
        raise UserError(
            f"{directory} has a {existing_names[0]} that is not from a riskbench {command}, and "
            "it would be replaced. Choose another hydra.run.dir."
        )
    versions = {"python": python_version(), "riskbench": VERSION}
    versions |= {name: version(name) for name in LIBRARIES}
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "command": command}
    record |= {"config": config, "versions": versions}
    has_results = bool(set(existing_names) - {RECORD})
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not has_results:
            write_text_atomically(directory / RECORD, _format_record("running", record))
        with create_staging_directory(directory) as temporary:
            (staging := temporary / "results").mkdir()
            yield staging, record
            status = "partial" if {"failed", "failed_models"} & set(record) else "finished"
            (temporary / RECORD).write_text(_format_record(status, record), encoding="utf-8")
            migrate_run(directory, read_record(directory), contents)
            write_text_atomically(directory / RECORD, _format_record("running", record))
            publish_outputs(staging, directory, contents)
            (temporary / RECORD).replace(directory / RECORD)
    except BaseException as error:
        if has_results:
            _record_failed_rerun(directory, _format_error(error))
        else:
            with suppress(OSError):
                write_text_atomically(
                    directory / RECORD,
                    _format_record("failed", {**record, "error": _format_error(error)}),
                )
        if isinstance(error, OSError) and error.errno in DISK_ERROR_CODES:
            raise UserError(
                f"The results cannot be written to {directory}: {describe_os_error(error)}. "
                "Free disk space, or choose another hydra.run.dir."
            ) from error
        raise


@contextmanager
def mark_runs_superseded(directories: Sequence[Path]) -> Iterator[None]:
    """Mark earlier runs in `directories` as superseded, however the enclosed run ends.

    Their results remain, with `failed_rerun` in `run.json`, until `stage_run` replaces them.
    """
    run_directories = [directory for directory in directories if _read_command(directory) == "run"]
    for directory in run_directories:
        _record_failed_rerun(directory, SUPERSEDED_MESSAGE)
    try:
        yield
    except BaseException as error:
        for directory in filter(_read_command, run_directories):
            if read_record(directory).get("failed_rerun") == SUPERSEDED_MESSAGE:
                _record_failed_rerun(directory, _format_error(error))
        raise


def list_sweep_jobs(directory: Path) -> dict[Path, str]:
    """Return the swept settings of each job by its directory; empty if `directory` is no sweep."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        jobs = json.loads((directory / SWEEP_RECORD).read_text(encoding="utf-8"))["jobs"]
        return {
            directory / job["folder"]: " ".join(map("=".join, job["settings"].items()))
            for job in jobs
        }
    return {}


def validate_sweep_files(directory: Path) -> None:
    """Raise `UserError` if a sweep in `directory` would overwrite a file of the user's."""
    markers = {SWEEP_RECORD: b'"format_version"', "multirun.yaml": b"riskbench"}
    for name, marker in markers.items():
        if (directory / name).is_file() and marker not in (directory / name).read_bytes():
            raise UserError(
                f"hydra.sweep.dir={directory} has a {name} that is not from a sweep, and it would "
                "be replaced. Choose another directory."
            )


def read_record(directory: Path) -> dict[str, Any]:
    """Return the parsed `run.json` of `directory`."""
    record: dict[str, Any] = json.loads((directory / RECORD).read_text(encoding="utf-8"))
    return record


def _record_failed_rerun(directory: Path, message: str) -> None:
    with suppress(OSError):
        record = {**read_record(directory), "failed_rerun": message}
        write_text_atomically(directory / RECORD, _format_record(record.pop("status"), record))


def _format_record(status: str, record: Mapping[str, Any]) -> str:
    return (
        json.dumps({"status": status, **record}, indent=2, ensure_ascii=False, default=str) + "\n"
    )


def _format_error(error: BaseException) -> str:
    return str(error) or type(error).__name__


def _read_command(directory: Path) -> str | None:
    with suppress(OSError, ValueError, TypeError):
        if {"format_version", "status", "config"} <= set(record := read_record(directory)):
            return str(record.get("command", "run"))
    return None
