"""The `riskbench inspect` command: summarises a cohort, its exclusions and its event counts."""

from collections import Counter
from pathlib import Path

import numpy as np
from omegaconf import DictConfig
from rich.console import Console

from riskbench.cli.config import JobSettings
from riskbench.cli.terminal import build_table, create_console, show_cohort_source
from riskbench.cohorts.coding.standard_endpoints import get_endpoint_labels
from riskbench.cohorts.tables.saving import save_tables, validate_output_directory
from riskbench.core.errors import format_names
from riskbench.data.cohort import OUTCOME_COLUMNS, RECRUITMENT_COLUMNS, Cohort
from riskbench.data.eligibility import EVENT, risk_set
from riskbench.evaluation.input_coverage import measure_input_coverage

MAX_LISTED_NAMES = 20
QUANTILES = (0, 0.5, 1)


def execute_command(config: DictConfig) -> None:
    """Print a summary of the cohort in `config`. With `save_tables`, also write its tables."""
    job, terminal = JobSettings.from_config(config, ["save_tables"]), create_console()
    save_path = job.resolved["save_tables"]
    tables_directory = None if save_path is None else Path(str(save_path)).expanduser()
    if tables_directory:
        validate_output_directory(tables_directory)
    cohort = job.read_cohort()
    show_cohort_source(terminal, cohort)
    terminal.print(build_table(["People", ""], _summarise_people(cohort)))
    _show_columns(terminal, cohort)
    _show_measurements(terminal, cohort)
    _show_unmapped(terminal, cohort)
    _show_endpoints(terminal, cohort, job)
    _show_models(terminal, cohort, job)
    if tables_directory:
        save_tables(cohort, tables_directory)
        terminal.print(f"\nTables (person-level data): {tables_directory}", soft_wrap=True)


def _summarise_people(cohort: Cohort) -> list[list[str]]:
    recruitment_ages = cohort.column("recruitment_age")
    continuous_variables = {
        "Age at recruitment": recruitment_ages,
        "Years of records before recruitment": recruitment_ages - cohort.start_ages,
        "Years of follow-up": cohort.column("end_age") - recruitment_ages,
        "Diagnoses per person": np.bincount(cohort.diagnoses.person, minlength=len(cohort)),
    }
    binary_variables = {"Female": ~cohort.is_male, "Died": cohort.people["died"].to_numpy(bool)}
    return [
        *(
            [name, _format_count_and_percent(mask.sum(), cohort)]
            for name, mask in binary_variables.items()
        ),
        *(
            [name, f"mean {values.mean():.1f}, from {values.min():.1f} to {values.max():.1f}"]
            for name, values in continuous_variables.items()
        ),
    ]


def _show_columns(terminal: Console, cohort: Cohort) -> None:
    """Print the people columns. Those with equal non-missing counts share a row."""
    recognised_columns = {*RECRUITMENT_COLUMNS, *OUTCOME_COLUMNS, *cohort.baseline_columns}
    if withheld_columns := [name for name in cohort.people if name not in recognised_columns]:
        terminal.print(
            "Columns withheld from models: "
            + format_names(map(str, withheld_columns), MAX_LISTED_NAMES)
        )
    if not cohort.baseline_columns:
        terminal.print("Baseline covariates: none")
        return
    names_by_count: dict[int, list[str]] = {}
    for name in cohort.baseline_columns:
        names_by_count.setdefault(cohort.people[name].count(), []).append(name)
    rows = [
        [", ".join(names_by_count[count]), _format_count_and_percent(count, cohort)]
        for count in sorted(names_by_count)[::-1]
    ]
    terminal.print(build_table(["Baseline covariates", "Non-missing"], rows))


def _show_measurements(terminal: Console, cohort: Cohort) -> None:
    """Print each repeated measurement's coverage and the distribution of its values."""
    measurements, rows = cohort.measurements, []
    for name, entries, person_count, baseline_count in zip(
        measurements.names,
        measurements.group_by_name(),
        measurements.count_people().tolist(),
        measurements.truncate_at(cohort.column("recruitment_age")).count_people().tolist(),
        strict=True,
    ):
        if person_count:
            values = measurements.value[entries]
            rows.append(
                [
                    name,
                    f"{len(values):,}",
                    _format_count_and_percent(person_count, cohort),
                    _format_count_and_percent(baseline_count, cohort),
                    *(f"{value:.4g}" for value in (values.mean(), *np.quantile(values, QUANTILES))),
                ]
            )
    if rows:
        headers = ["Repeated measurement", "Values", "People", "People by recruitment"]
        terminal.print(build_table([*headers, "Mean", "Minimum", "Median", "Maximum"], rows))


def _show_unmapped(terminal: Console, cohort: Cohort) -> None:
    if not cohort.records or not (unmapped := Counter(cohort.records.unmapped)):
        return
    top_entries = sorted(unmapped, key=lambda entry: (-unmapped[entry], entry))[:MAX_LISTED_NAMES]
    rows = [
        [entry.code[:60], entry.vocabulary, entry.reason, f"{unmapped[entry]:,}"]
        for entry in top_entries
    ]
    title = f"Most frequent unmapped codes (of {len(unmapped):,})"
    terminal.print(build_table([title, "Vocabulary", "Reason", "Rows"], rows, label_count=3))


def _show_endpoints(terminal: Console, cohort: Cohort, job: JobSettings) -> None:
    windows = list(dict.fromkeys(task.window for task in job.study.protocols[0].tasks))[:3]
    reasons = ["already diagnosed", *(["excluding code"] if len(cohort.exclusions) else [])]
    rows, labels = [], get_endpoint_labels(cohort.endpoints)
    for endpoint in cohort.endpoints:
        risk_sets = [risk_set(cohort, endpoint, window) for window in windows]
        event_counts = [
            np.count_nonzero((at_risk.status == EVENT) & (at_risk.time <= window.length))
            for at_risk, window in zip(risk_sets, windows, strict=True)
        ]
        counts = [
            *(risk_sets[0].exclusion_counts[reason] for reason in reasons),
            len(risk_sets[0].rows),
            *event_counts,
        ]
        rows.append([labels.get(endpoint.name, endpoint.name), *(f"{count:,}" for count in counts)])
    event_headers = [f"Events in ({window.start:g}, {window.stop:g}] y" for window in windows]
    terminal.print(
        build_table(["Endpoint", *map(str.capitalize, reasons), "At risk", *event_headers], rows)
    )


def _show_models(terminal: Console, cohort: Cohort, job: JobSettings) -> None:
    query, context = job.study.protocols[0].tasks[-1].queries[0], job.study.build_context()
    coverage_by_model = {
        name: measure_input_coverage(cohort, name, model, query, context)
        for name, model in job.models.items()
    }
    # For a trainable model the endpoint count is an upper bound: it may decline some once fitted.
    prefixes = {
        name: "up to " * job.models[name].learns
        for name in coverage_by_model
        if coverage_by_model[name].endpoints
    }
    rows = [
        [
            name,
            f"{prefixes.get(name, '')}{coverage.endpoints:,}",
            _format_count_and_percent(coverage.people, cohort),
        ]
        for name, coverage in coverage_by_model.items()
    ]
    terminal.print(build_table(["Model", "Endpoints", "People with predictions"], rows))
    for name, coverage in coverage_by_model.items():
        for obstacle in coverage.problems:
            terminal.print(f"  {name}: {obstacle}", soft_wrap=True)


def _format_count_and_percent(count: int, cohort: Cohort) -> str:
    return f"{count:,} ({count / len(cohort):.1%})"
