"""Reading the inputs of `riskbench report`: runs, sweeps and their exported reports."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from riskbench.core.errors import UserError
from riskbench.csv_tables import read_csv
from riskbench.disclosure.settings import ReportSettings
from riskbench.io import run_directory
from riskbench.io.run_directory import SWEEP_RECORD
from riskbench.report import comparison, directories
from riskbench.report.job_reports import (
    PRIVATE_REPORT,
    REPORT,
    choose_report_name,
    find_report_directory,
)
from riskbench.report.job_settings import redact_failures
from riskbench.report.metadata import EXPORT_RULES, RunMetadata
from riskbench.report.migration import migrate_results, migrate_run, migrate_settings
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.runs import ComparedRun
from riskbench.scoring.influence import InfluenceSums

SWEEP_FORMAT = 1


@dataclass(frozen=True, eq=False)
class ReportSource:
    """The runs read from one input directory.

    Attributes:
        report: The directory in which the input's report belongs.
        runs: The runs that have results.
        failed: The redacted reason for each failed job, by job name.
        results: The redacted results, if the input is a single run.
        origins: The directory from which each of `runs` was read.
        job_reports: The directories in which the reports of a sweep's jobs belong.
        error: The unredacted reason that a single run has no results.
    """

    report: Path
    runs: list[ComparedRun]
    failed: dict[str, str] = field(default_factory=dict)
    results: RedactedResults | None = None
    origins: list[Path] = field(default_factory=list)
    job_reports: list[Path] = field(default_factory=list)
    error: str = ""


def read_source(directory: Path, name: str, hide_up_to: int | None = None) -> ReportSource:
    """Read a run, a sweep or an exported report, preferring a run's exact tables.

    Args:
        directory: The input directory.
        name: The name to give a single run.
        hide_up_to: The largest count to suppress, instead of the run's setting.

    Raises:
        UserError: `directory` is none of these, or `hide_up_to` is set and it has no exact tables.
    """
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory. Give that of a run, a sweep or a report.")
    candidates = directory, find_report_directory(directory)
    report = next((path for path in candidates if (path / directories.RECORD).is_file()), None)
    has_runs = any(any(directory.glob(f"*/{name}")) for name in (REPORT, PRIVATE_REPORT))
    # An export may include run.json or the sweep's record without the files that it describes.
    if (directory / SWEEP_RECORD).is_file() and (report is None or has_runs):
        return _read_sweep(directory, hide_up_to)
    if (directory / run_directory.RECORD).is_file() and (
        report is None or any(directory.glob("*.csv"))
    ):
        results = _read_run(directory, hide_up_to)
        if isinstance(results, str):
            return ReportSource(
                directory / REPORT, [], redact_failures({name: results}, []), error=results
            )
        results = replace(results, influence=InfluenceSums.load(directory))
        simulated, limit = results.metadata.simulated, results.settings.hide_up_to
        report = find_report_directory(directory)
        if report.name == REPORT:
            report = directory / choose_report_name(
                directory, simulated=simulated, hide_up_to=limit
            )
        runs = [ComparedRun.from_results(name, results)]
        return ReportSource(
            report, runs, results=results, origins=[directory], job_reports=[report]
        )
    if report is None:
        hint = f" To compare the runs inside it, give {directory / '*'}." if has_runs else ""
        raise UserError(
            f"{directory} is not a run, a sweep or the report of one: it has no "
            f"{run_directory.RECORD}, {SWEEP_RECORD} or {directories.RECORD}.{hint}"
        )
    if hide_up_to is not None:
        raise UserError(
            f"--hide-up-to needs the run's own tables, and {directory} is only a report."
        )
    if directories.read_record(report).get("kind") == comparison.KIND:
        runs, failed = comparison.load_comparison(report)
        if not runs or any(run.metadata.export_rules < EXPORT_RULES for run in runs):
            runs = [replace(run, metadata=migrate_settings(run.metadata)) for run in runs]
            failed = redact_failures(failed, runs)
        return ReportSource(report, runs, failed, origins=[report] * len(runs))
    results = migrate_results(directories.load_results(report))
    # The exact settings are beside a report that is still in its run directory.
    is_in_run = report.resolve() == find_report_directory(report.resolve().parent)
    origin = report.resolve().parent if is_in_run else report
    results = replace(results, influence=InfluenceSums.load(origin))
    return ReportSource(
        report, [ComparedRun.from_results(name, results)], results=results, origins=[origin]
    )


def derive_names(paths: Sequence[Path]) -> list[str]:
    """Return the shortest suffixes that distinguish `paths`, ignoring a final `report`."""
    parts = [path.resolve().parts for path in paths]
    parts = [
        path_parts[:-1] if path_parts[-1] in (REPORT, PRIVATE_REPORT) else path_parts
        for path_parts in parts
    ]
    for depth in (1, 2, 3):
        names = ["/".join(path_parts[1:][-depth:]) for path_parts in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{path_parts[-1]} ({number})" for number, path_parts in enumerate(parts, start=1)]


def _read_run(directory: Path, hide_up_to: int | None) -> RedactedResults | str:
    """Return the redacted results of the run in `directory`, or the reason that it has none."""
    record = directories.read_versioned_record(
        directory / run_directory.RECORD, run_directory.FORMAT_VERSION
    )
    if (command := record.get("command", "run")) != "run":
        raise UserError(f"{directory} is from `riskbench {command}`, and not from a run.")
    if record.get("status") not in ("finished", "partial"):
        return str(record.get("error", "The run has not finished."))
    if "failed_rerun" in record:
        warning = "%s has the results from before a rerun that failed or has not ended."
        logging.getLogger(__name__).warning(warning, directory)
    with directories.wrap_read_errors(directory / run_directory.RECORD):
        metadata, report_config = RunMetadata(**record["about"]), record["config"]["report"]
        settings = ReportSettings(
            report_config["hide_up_to"],
            report_config["published"],
            report_config.get("public_settings", ()),
            report_config.get("reference"),
            report_config.get("labels"),
        )
    tables = {}
    for name in run_directory.TABLES:
        with directories.wrap_read_errors(path := directory / f"{name}.csv"):
            if name not in run_directory.OPTIONAL_TABLES or path.exists():
                tables[name] = read_csv(path)
    if hide_up_to is not None:
        settings = replace(settings, hide_up_to=hide_up_to)
    with directories.wrap_read_errors(directory):
        return RedactedResults.from_tables(
            tables, migrate_run(metadata, record, tables["metrics"]), settings
        )


def _read_sweep(directory: Path, hide_up_to: int | None) -> ReportSource:
    record = directories.read_versioned_record(directory / SWEEP_RECORD, SWEEP_FORMAT)
    sources, failed = list[ReportSource](), dict[str, str]()
    with directories.wrap_read_errors(directory / SWEEP_RECORD):
        jobs = [
            (job["folder"], job["settings"], job["status"], job["error"]) for job in record["jobs"]
        ]
    for number, (job_directory, settings, status, error) in enumerate(jobs):
        if status == "failed":
            failed[f"{number}: {' '.join(f'{k}={v}' for k, v in settings.items())}"] = error
        else:
            sources.append(read_source(directory / job_directory, str(number), hide_up_to))
            failed |= sources[-1].failed
    runs = [run for source in sources for run in source.runs]
    return ReportSource(
        directory / REPORT,
        runs,
        redact_failures(failed, runs),
        origins=[origin for source in sources for origin in source.origins],
        job_reports=[report for source in sources for report in source.job_reports],
    )
