"""The report that compares several runs by the settings that varied."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from riskbench.disclosure.rules import DisclosureRule
from riskbench.report import directories, mean_intervals
from riskbench.report.across_runs import Comparison, choose_shared_metric, stack_metrics
from riskbench.report.comparison_summary import MAX_PANELS, add_settings_section, add_summary
from riskbench.report.forest_plots import ForestPlot
from riskbench.report.job_reports import find_report_directory
from riskbench.report.job_settings import label_private_settings, redact_failures
from riskbench.report.metadata import RunMetadata
from riskbench.report.page import Page, open_page
from riskbench.report.runs import (
    RUN,
    ComparedRun,
    list_varied_keys,
    redact_runs,
    tabulate_variants,
)
from riskbench.report.style import PlotStyle, assign_styles
from riskbench.report.view import (
    MAX_PLOTTED_ENDPOINTS,
    PARTIAL_SAMPLE_LABEL,
    format_quantity,
)
from riskbench.scoring.common_sample import (
    WHOLE_RISK_SET,
    select_common_samples,
)

KIND = "comparison"
MAX_FIGURES = 3


def write_comparison(
    directory: Path, run_directories: Sequence[Path], failed: Mapping[str, str]
) -> pd.DataFrame:
    """Write the comparison of a sweep's runs, replacing any report in `directory`.

    Args:
        directory: The output directory.
        run_directories: The directories of the finished runs.
        failed: The unredacted error message of each failed job, by job name.

    Returns:
        The summary table, formatted as text.
    """
    # A directory that is named after its settings may contain a private path.
    names = [
        run.name if run.name.isdigit() else f"#{index}" for index, run in enumerate(run_directories)
    ]
    runs = list(map(ComparedRun.from_report, names, map(find_report_directory, run_directories)))
    runs = label_private_settings(runs, run_directories)
    return compare_runs(directory, runs, redact_failures(failed, runs), is_managed=True)


def compare_runs(
    directory: Path,
    runs: Sequence[ComparedRun],
    failed: Mapping[str, str],
    metric: str | None = None,
    *,
    plot_all_endpoints: bool = False,
    styles: Mapping[str, PlotStyle] | None = None,
    is_managed: bool = False,
) -> pd.DataFrame:
    """Write the comparison of `runs` to `directory`, and return its summary table as text.

    Args:
        directory: The output directory.
        runs: The runs to compare. Disclosure control across runs is applied here.
        failed: The failed jobs, from `redact_failures`.
        metric: The discrimination metric. The default is one that all runs have.
        plot_all_endpoints: Whether to plot every endpoint, as when the user selected them.
        styles: Each model's plot style. The default is assigned in order.
        is_managed: Whether riskbench owns `directory`; see `directories.replace_report`.

    Raises:
        UserError: The runs share no metric, or an unrelated file would be replaced.
    """
    runs = redact_runs(runs)
    simulated = {run.metadata.simulated for run in runs}
    label = "Some cohorts are simulated" if len(simulated) > 1 else simulated == {True}
    comparison = Comparison(runs, metric or choose_shared_metric(runs)) if runs else None
    display_table = pd.DataFrame()
    with directories.replace_report(directory, is_managed=is_managed) as staging_directory:
        with open_page(
            staging_directory,
            f"{format_quantity(len(runs), 'run')} compared",
            simulated=label,
            manuscript_sections=("Summary", "Failed jobs", "Runs"),
        ) as page:
            page.add_section("Summary")
            if comparison is not None and len(comparison.summary):
                display_table = add_summary(page, comparison, bool(failed))
            else:
                page.add_finding("No run has results that can be reported.")
            _add_failures_section(page, runs, failed)
            if comparison is not None:
                styles = {
                    name: style._replace(label=comparison.labels.get("model", name))
                    for name, style in (styles or assign_styles(comparison.values["model"])).items()
                }
                add_settings_section(page, comparison, styles)
                _add_endpoints_section(page, comparison, styles, plot_all_endpoints)
                _add_runs_section(page, comparison)
                page.add_list(_collect_notes(runs))
        _save_comparison(staging_directory, comparison, failed)
    return display_table


def load_comparison(directory: Path) -> tuple[list[ComparedRun], dict[str, str]]:
    """Return the runs and the failed jobs of the comparison report in `directory`."""
    record = directories.read_record(directory)
    with directories.wrap_read_errors(directory / directories.RECORD):
        metrics = directories.load_table(directory, "metrics", record["tables"]["metrics"])
        checksum = record["tables"].get(mean_intervals.TABLE)
        intervals = mean_intervals.parse_intervals(
            directories.load_table(directory, mean_intervals.TABLE, checksum) if checksum else None
        )
        runs = [
            ComparedRun(
                **{key: value for key, value in run_record.items() if key != "about"},
                metadata=RunMetadata(**run_record["about"]),
                metrics=metrics.loc[metrics["number"] == number].drop(columns="number"),
                saved_intervals=intervals,
            )
            for number, run_record in enumerate(record["runs"])
        ]
        return runs, dict(record["failed"])


def _collect_notes(runs: Sequence[ComparedRun]) -> list[str]:
    """Return each distinct note of `runs`, with the names of its runs unless all have it."""
    names_by_note: dict[str, list[str]] = {}
    for run in runs:
        for note in dict.fromkeys(run.metadata.input_notes):
            names_by_note.setdefault(note, []).append(run.name)
    return [
        note if len(names) == len(runs) else f"Run {', '.join(names)}: {note}"
        for note, names in names_by_note.items()
    ]


def _add_failures_section(
    page: Page, runs: Sequence[ComparedRun], failed: Mapping[str, str]
) -> None:
    page.add_section("Failed jobs")
    rows = list(failed.items())
    varied = tabulate_variants(runs)
    for number, run in enumerate(runs):
        settings = {**{key: varied[key][number] for key in varied}, "seed": run.seed[0]}
        name = f"{run.name}: {' '.join(f'{k}={value}' for k, value in settings.items() if value)}"
        rows += [(name, f"The model {model} failed.") for model in run.metadata.model_notes]
    if rows:
        table = pd.DataFrame(rows, columns=["job", "reason"])
        caption = "Private settings are not shown. Each job's directory has the error message."
        page.add_table("failed", table, caption, display_table=table.rename(columns=str.capitalize))


def _add_endpoints_section(
    page: Page, comparison: Comparison, styles: Mapping[str, PlotStyle], plot_all_endpoints: bool
) -> None:
    page.add_section("By endpoint")
    values = select_common_samples(comparison.samples, ["number"])
    values = values.assign(
        variant=[comparison.variant_labels[n] for n in values["number"]],
        hollow=values["sample"] != WHOLE_RISK_SET,
    )
    grouped = values.groupby(["task", "endpoint", "model", "variant"], sort=False)
    aggregated = grouped.agg(
        seeds=("value", "size"),
        value=("value", "mean"),
        n_min=("n", "min"),
        n_max=("n", "max"),
        hollow=("hollow", "any"),
    )
    has_replicates = len(set(comparison.variant_labels)) < len(comparison.runs)
    for end, extreme in {"lower": "min", "upper": "max"}.items():
        aggregated[end] = grouped["value"].agg(extreme) if has_replicates else grouped[end].first()
    names = list(dict.fromkeys(comparison.variant_labels))
    interval_label = "range across seeds" if has_replicates else "95% CI"
    for task in comparison.tasks[:2]:
        table = aggregated.xs(task, drop_level=False).reset_index()
        ranked = table.groupby("endpoint", sort=False)["value"].agg(["size", "max"])
        # Event counts are not exported, so the width of the interval is their proxy.
        task_values = values[values["task"] == task]
        widths = (
            (task_values["upper"] - task_values["lower"])
            .groupby(task_values["endpoint"])
            .median()
            .fillna(1)
        )
        selected = (
            widths.index if plot_all_endpoints else widths.nsmallest(MAX_PLOTTED_ENDPOINTS).index
        )
        endpoints = list(
            ranked.loc[selected, "max"].sort_values(ascending=False, kind="stable").index
        )
        for start in range(0, min(len(names), MAX_PANELS * MAX_FIGURES), MAX_PANELS):
            forest_plot = ForestPlot(
                table,
                endpoints,
                {name: name.replace(", ", "\n", 3) for name in names[start : start + MAX_PANELS]},
                styles,
                f"{comparison.metric_name} ({interval_label})",
                reference_value=0.5,
                hollow_label=PARTIAL_SAMPLE_LABEL,
                key_columns=("endpoint", "variant", "model"),
                row_labels=comparison.labels.by_kind["endpoint"],
            )
            is_complete = len(endpoints) == len(ranked) and len(names) <= MAX_PANELS
            caption = (
                "Each panel shows one setting, with its models evaluated in their common sample "
                "where one exists. Participants may differ between panels; the CSV file gives n."
            )
            caption += " A single seed has no range." * bool(
                has_replicates and table["seeds"].min() == 1
            )
            caption += "" if is_complete else " The CSV file gives every endpoint and setting."
            title = f"{comparison.metric_name} by endpoint: {comparison.labels.get('task', task)}"
            page.add_figure(
                f"endpoints_{task}",
                forest_plot.to_figure(),
                table.rename(columns={"hollow": "partial"}),
                caption,
                title=title,
            )


def _add_runs_section(page: Page, comparison: Comparison) -> None:
    page.add_section("Runs")
    rules = [DisclosureRule(run.hide_up_to) for run in comparison.runs]
    varied = {
        k: [run.settings.get(k, "") for run in comparison.runs]
        for k in list_varied_keys(comparison.runs)
    }
    runs = pd.DataFrame(varied).assign(
        seed=[run.seed[0] or "" for run in comparison.runs],
        cohort=[run.metadata.cohort for run in comparison.runs],
        simulated=[run.metadata.simulated for run in comparison.runs],
        people=[
            rule.format_rounded_count(run.metadata.people)
            for rule, run in zip(rules, comparison.runs, strict=True)
        ],
    )
    runs.insert(0, RUN, [run.name for run in comparison.runs])
    display_table = runs.rename(columns={"people": "participants"})
    page.add_table(
        "runs", runs, "The runs and the settings that varied.", display_table=display_table
    )
    if limit := min((rule.hide_up_to for rule in rules if rule.hide_up_to), default=0):
        page.add_note(
            f"For real cohorts: {DisclosureRule(limit).description} "
            "O/E ratios are reported only for the "
            "first study population of each cohort. For the others, an n of 1,000 or more is "
            "rounded to two significant figures."
        )


def _save_comparison(
    directory: Path, comparison: Comparison | None, failed: Mapping[str, str]
) -> None:
    runs = comparison.runs if comparison else []
    # An unused entry of `report.labels` may name a suppressed level or endpoint.
    labels = dict(comparison.labels.overrides) if comparison else {}
    run_records = [
        {
            "name": r.name,
            "about": asdict(r.metadata),
            "hide_up_to": r.hide_up_to,
            "source": r.source,
            "is_weighted": r.is_weighted,
            "labels": labels,
        }
        for r in runs
    ]
    tables = {"metrics": stack_metrics(runs)}
    if comparison:
        tables[mean_intervals.TABLE] = comparison.intervals.to_frame()
    directories.save_tables(directory, KIND, tables, runs=run_records, failed=failed)
