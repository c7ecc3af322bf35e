"""Terminal output of `riskbench check`. CI logs are shared, so it is limited to baseline data."""

from collections.abc import Iterator

import pandas as pd
from rich.console import Console

from riskbench.cli.terminal import build_table, create_console
from riskbench.core.errors import format_names
from riskbench.gate.baseline import LABEL_COLUMNS
from riskbench.gate.compare import BECAME_UNDEFINED, CHANGED, MISSING, NEW, Verdict
from riskbench.gate.rules import ROSE
from riskbench.io.table import format_count
from riskbench.scoring.scorer import OVERALL_STRATUM

MAX_ROWS, MAX_MEANS = 12, 40
ADVICE = {
    ROSE: "This suggests data leakage. Check that the model uses no data from after the cut-off.",
    CHANGED: "These values are not compared. Check the data, endpoints, eligibility and split.",
}


def show_verdict(verdict: Verdict, baseline: str, *, updated: bool, show_all: bool) -> None:
    """Print the mean estimates, the changes, the failures and the conclusion of `verdict`.

    Args:
        verdict: The comparison of a run with its baseline.
        baseline: The path of the baseline file.
        updated: Whether the run has just replaced the baseline.
        show_all: Whether to print every row, instead of truncating the tables.
    """
    terminal, max_rows = create_console(), None if show_all else MAX_ROWS
    if verdict.fault:
        terminal.print(f"FAILED: {verdict.fault}", soft_wrap=True)
        return
    _show_means(terminal, verdict, None if show_all else MAX_MEANS)
    _show_tolerated_changes(terminal, verdict, show_all)
    for finding, rows in verdict.failures.groupby("finding", sort=False):
        if finding in (MISSING, CHANGED, BECAME_UNDEFINED):
            _show_table(terminal, str(finding), _merge_rows(rows), max_rows)
        elif finding != NEW:
            _show_table(terminal, str(finding), rows.drop(columns=["finding", "note"]), max_rows)
    _show_table(terminal, NEW, _merge_rows(verdict.new.assign(note="")), max_rows)
    for line in _format_conclusion(verdict, baseline, updated):
        terminal.print(line, soft_wrap=True)


def _show_means(terminal: Console, verdict: Verdict, max_rows: int | None) -> None:
    rows = verdict.compared
    rows = rows[(rows["metric"] == verdict.headline) & (rows["stratum"] == OVERALL_STRATUM)]
    groups = rows.groupby(["task", "model"])
    means = groups[["baseline", "run"]].mean().assign(endpoints=groups.size()).reset_index()
    means = _add_change_column(means[["task", "model", "endpoints", "baseline", "run"]])
    if max_rows and len(means) > max_rows:
        means = means.sort_values("change", key=abs, ascending=False)
    _show_table(terminal, f"mean {verdict.headline}", means, max_rows)


def _show_tolerated_changes(terminal: Console, verdict: Verdict, show_all: bool) -> None:
    """Print the largest changes within tolerance: in the headline metric, unless `show_all`."""
    rows = _add_change_column(verdict.compared)
    is_failure = rows.set_index(LABEL_COLUMNS).index.isin(
        verdict.failures.set_index(LABEL_COLUMNS).index
    )
    rows = rows[~is_failure & (rows["change"] != 0)].sort_values("change", key=abs, ascending=False)
    selected_rows = rows if show_all else rows[rows["metric"] == verdict.headline]
    _show_table(
        terminal, "moved within tolerance", selected_rows, None if show_all else MAX_ROWS // 2
    )


def _add_change_column(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(change=(rows["run"] - rows["baseline"]).astype(float))


def _merge_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Merge rows that differ in only one label, so that a dropped endpoint takes one line."""
    rows = rows[[*LABEL_COLUMNS, "note"]]
    for key in ("metric", "model", "task", "stratum", "endpoint"):
        other_columns = [column for column in rows if column != key]
        joined = rows.groupby(other_columns, sort=False)[key].agg(
            lambda names: format_names(names, 3)
        )
        rows = joined.reset_index()[[*LABEL_COLUMNS, "note"]]
    return rows


def _show_table(terminal: Console, title: str, rows: pd.DataFrame, max_rows: int | None) -> None:
    if rows.empty:
        return
    default_values = {"stratum": OVERALL_STRATUM, "note": ""}
    rows = rows[
        [
            key
            for key in rows
            if key not in default_values or (rows[key] != default_values[key]).any()
        ]
    ]
    cells = [
        [_format_cell(*item) for item in row.items()] for row in rows[:max_rows].to_dict("records")
    ]
    label_count = sum(key in (*LABEL_COLUMNS, "note") for key in rows)
    terminal.print(title[0].upper() + title[1:])
    terminal.print(build_table([str(key).capitalize() for key in rows], cells, label_count))
    if len(rows) > len(cells):
        terminal.print(f"  And {len(rows) - len(cells):,} more, which --all lists.\n")
    if title in ADVICE:
        terminal.print(f"  {ADVICE[title]}\n", soft_wrap=True)


def _format_cell(column: object, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{round(value, 4) + 0:{'+' if column == 'change' else ''}.4f}"


def _format_conclusion(verdict: Verdict, baseline: str, updated: bool) -> Iterator[str]:
    settings = ", ".join(f"{key}={value:g}" for key, value in sorted(verdict.settings.items()))
    yield f"Settings: {settings}"
    if verdict.unchecked:
        yield (
            f"Not compared: {format_count(verdict.unchecked, 'value')}, suppressed or below "
            "min_events. Their risk sets are the same."
        )
    if verdict.censoring_change:
        previous, current = verdict.censoring_change
        advice = (
            f"For comparable estimates, rerun with metrics.censoring={previous}. If that passes, "
            "accept this run with --update."
        )
        yield (
            f"The baseline used metrics.censoring={previous} and this run "
            f"metrics.censoring={current}, which can move values without any change to a model. "
            f"{f'The baseline now uses {current}.' if updated else advice}"
        )
    counts = verdict.failures["finding"].value_counts(sort=False)
    findings = ", ".join(f"{finding} ({count:,})" for finding, count in counts.items())
    if updated:
        yield f"Wrote {baseline}{f', accepting: {findings}' if findings else ''}. Commit it."
    elif findings:
        yield f"FAILED against {baseline}: {findings}. If intended, accept it with --update."
    else:
        changed_count = (verdict.compared["baseline"] != verdict.compared["run"]).sum()
        compared = format_count(len(verdict.compared), "value")
        yield f"Passed: {compared} compared, and {changed_count:,} moved."
        if len(verdict.new):
            yield f"Not gated until you --update: {format_count(len(verdict.new), 'new row')}."
