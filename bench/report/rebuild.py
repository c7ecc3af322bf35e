"""Rebuilding and comparing the reports of finished runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from riskbench.core.errors import UserError, format_names
from riskbench.core.validation import validate_choice
from riskbench.report import comparison, directories
from riskbench.report.job_reports import move_report
from riskbench.report.job_settings import label_private_settings
from riskbench.report.labels import Labels
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.reference import validate_reference
from riskbench.report.run_page import write_page
from riskbench.report.runs import ComparedRun, label_runs
from riskbench.report.sources import ReportSource, derive_names, read_source
from riskbench.report.style import assign_styles
from riskbench.scoring.metric_registry import RANKING_METRICS


class RebuiltReport(NamedTuple):
    """The result of `rebuild`.

    Attributes:
        page: The path of `index.html`.
        table: A comparison's summary table, formatted as text. It is empty for a single run.
        failed: A comparison's failed jobs, with redacted reasons.
    """

    page: Path
    table: pd.DataFrame
    failed: dict[str, str]


def rebuild(
    paths: Sequence[Path | str],
    out: Path | str | None = None,
    *,
    endpoints: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    metric: str | None = None,
    hide_up_to: int | None = None,
    reference: str | None = None,
    display_names: Mapping[str, str] | None = None,
) -> RebuiltReport:
    """Rebuild the report of one run, or compare several runs and sweeps.

    Args:
        paths: The directories of runs, sweeps or exported reports.
        out: The output directory. By default, a single path with no other option is rebuilt in
            place, and anything else goes to a new directory under `outputs/reports`.
        endpoints: The endpoints to keep. The default is all.
        models: The models to keep. The default is all.
        labels: A name for each of `paths`.
        metric: The discrimination metric of a comparison.
        hide_up_to: The largest count to suppress. It needs the runs' exact tables.
        reference: The model with which a single run's other models are compared.
        display_names: Labels by name, added to the runs' `report.labels`.

    Returns:
        The page's path and, for a comparison, its summary table and failed jobs.

    Raises:
        UserError: A path has no readable results, or an option does not apply to them.
    """
    input_paths = [Path(path) for path in paths]
    if labels is not None and len(labels) != len(input_paths):
        raise UserError(
            f"--labels needs one name for each directory: {len(input_paths)}, not {len(labels)}."
        )
    names = list(labels or derive_names(input_paths))
    sources = [
        read_source(path, name, hide_up_to) for path, name in zip(input_paths, names, strict=True)
    ]
    if len({source.report.resolve() for source in sources}) < len(sources):
        raise UserError("The same run or sweep is given twice.")
    options = endpoints, models, labels, metric, reference, display_names
    is_unmodified = len(sources) == 1 and not any(options) and hide_up_to is None
    if (
        out is not None
        and not is_unmodified
        and Path(out).resolve() in {s.report.resolve() for s in sources}
    ):
        raise UserError(f"--out {out} is a report that is being read. Choose another directory.")
    timestamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    directory = Path(
        out or (sources[0].report if is_unmodified else Path("outputs", "reports", timestamp))
    )
    is_managed = is_unmodified and out is None
    for report in sources[0].job_reports if is_managed else ():
        move_report(report.parent, report.name)
    if len(sources) == 1 and (results := sources[0].results) is not None:
        if metric is not None:
            raise UserError(
                "--metric is for comparisons. A run's report shows its metrics.headline."
            )
        endpoints = _resolve_names("endpoint", endpoints, results.endpoints)
        models = _resolve_names("model", models, results.models)
        validate_reference("--reference", reference, models or results.models)
        results = _override_settings(results, reference, display_names or {})
        with directories.replace_report(directory, is_managed=is_managed) as staging_directory:
            write_page(staging_directory, results, endpoints, models)
        return RebuiltReport(directory / "index.html", pd.DataFrame(), {})
    merged = _merge_sources(directory, sources, names, labelled=labels is not None)
    runs, failed = merged.runs, merged.failed
    if len(sources) == 1 and sources[0].error:
        raise UserError(f"{input_paths[0]} has no results: {sources[0].error}")
    if reference:
        raise UserError("--reference is for a single run. A comparison uses its best row.")
    available = {
        column: list(dict.fromkeys(name for run in runs for name in run.metrics[column].unique()))
        for column in ("endpoint", "model")
    }
    for column, requested in {"endpoint": endpoints, "model": models}.items():
        if selected := _resolve_names(column, requested, available[column]):
            runs = [replace(r, metrics=r.metrics[r.metrics[column].isin(selected)]) for r in runs]
    if metric is not None:
        validate_choice("--metric", metric, RANKING_METRICS)
        if runs_without_metric := [
            r.name for r in runs if len(r.metrics) and metric not in set(r.metrics["metric"])
        ]:
            raise UserError(
                f"--metric: these runs have no {metric}: {format_names(runs_without_metric)}."
            )
    if display_names:
        runs = [replace(run, labels={**run.labels, **display_names}) for run in runs]
        _validate_display_names(label_runs(runs), display_names)
    styles, plot_all_endpoints = assign_styles(available["model"]), bool(endpoints)
    table = comparison.compare_runs(
        directory,
        runs,
        failed,
        metric,
        plot_all_endpoints=plot_all_endpoints,
        styles=styles,
        is_managed=is_managed,
    )
    return RebuiltReport(directory / "index.html", table, failed)


def _override_settings(
    results: RedactedResults, reference: str | None, display_names: Mapping[str, str]
) -> RedactedResults:
    """Return `results` with another `reference`, unless that is None, and further labels."""
    settings = replace(
        results.settings,
        reference=reference or results.settings.reference,
        labels={**(results.settings.labels or {}), **display_names},
    )
    results = replace(results, settings=settings)
    if display_names:
        _validate_display_names(Labels.from_results(results), display_names)
    return results


def _validate_display_names(labels: Labels, display_names: Mapping[str, str]) -> None:
    labels.validate_distinct("--display-name")
    if unknown_names := [name for name in display_names if name not in labels.overrides]:
        raise UserError(
            f"--display-name: nothing in the report is named {format_names(unknown_names)}."
        )


def _merge_sources(
    report: Path, sources: Sequence[ReportSource], names: Sequence[str], labelled: bool
) -> ReportSource:
    runs, failed = list[ComparedRun](), dict[str, str]()
    for source, name in zip(sources, names, strict=True):
        prefix = f"{name}/" if len(sources) > 1 and source.results is None else ""
        runs += [
            replace(run, name=prefix + run.name, source=name if labelled else run.source)
            for run in source.runs
        ]
        failed |= {
            job if job == name else prefix + job: reason for job, reason in source.failed.items()
        }
    origins = [origin for source in sources for origin in source.origins]
    return ReportSource(report, label_private_settings(runs, origins), failed)


def _resolve_names(
    kind: str, requested: Sequence[str] | None, available: Sequence[str]
) -> list[str] | None:
    """Match `requested` names, which may be comma-separated, to `available`, ignoring case."""
    if not requested:
        return None
    by_lowercase, selected = {name.lower(): name for name in available}, []
    for text in requested:
        for name in [text] if text.lower() in by_lowercase else text.strip("[]").split(","):
            matched_name = name if name in available else by_lowercase.get(name.strip().lower())
            if matched_name is None and name.strip():
                suggestions = get_close_matches(name, available, 1)
                hint = (
                    f"Did you mean {suggestions[0]}?"
                    if suggestions
                    else f"There are: {format_names(available, 30)}."
                )
                raise UserError(f"--{kind}s: there are no results for {name!r}. {hint}")
            selected += [matched_name] if matched_name else []
    return selected or None
