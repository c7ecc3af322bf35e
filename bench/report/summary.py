"""The summary of a run's page: the opening table, the verdicts and the ranking tables."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from riskbench.core.errors import format_names
from riskbench.metrics.estimate import FEW_CASES
from riskbench.report import overview, ranking
from riskbench.report.censoring_notes import list_censoring_notes
from riskbench.report.page import Page
from riskbench.report.reference import describe_verdicts, tabulate_verdicts
from riskbench.report.set_summaries import (
    describe_limits,
    format_columns,
    join_calibration,
    refine_limits,
    summarize_sets,
)
from riskbench.report.stratum_comparison import StratumComparison, describe_comparisons
from riskbench.report.view import (
    ReportView,
    blank_repeats,
    format_estimates,
)
from riskbench.scoring.common_sample import format_sample_size
from riskbench.scoring.overview import SET_KEYS


def add_summary_section(
    page: Page, view: ReportView, stratum_comparisons: dict[str, StratumComparison]
) -> None:
    """Add the opening table to `page`, and then the verdicts and the ranking tables.

    `stratum_comparisons` is the result of `compare_within_strata`.
    """
    page.add_section("Summary")
    if not view.tasks:
        page.add_finding("No task of this run is prospective, so no model is ranked.")
        return
    rows, calibration = (
        overview.tabulate_endpoints(view),
        ranking.add_calibration_tests(view.overall),
    )
    if len(rows):
        overview.add_overview_table(page, view, rows)
    # Tasks without an estimate come last.
    main_task, *other_tasks = sorted(view.tasks, key=lambda task: task not in set(rows["task"]))
    rows_by_task = {task: rows[rows["task"] == task] for task in view.tasks}
    main_rows = rows_by_task[main_task]
    sentences = [
        *_describe_comparison(view, main_task, main_rows),
        *_describe_exceptions(view, main_task, main_rows),
        *_describe_ranking(view, main_rows),
        *_describe_calibration(view, calibration.merge(main_rows[["model", "task", "endpoint"]])),
    ]
    if sentences:
        page.add_finding(f"{view.describe_task(main_task)}. {' '.join(sentences)}")
    page.add_list(
        f"{view.describe_task(task)}. {text}"
        for task in other_tasks
        if (text := " ".join(_describe_comparison(view, task, rows_by_task[task])))
    )
    for introduction, model_sentences in describe_comparisons(view, stratum_comparisons):
        page.add_paragraph(introduction)
        page.add_list(model_sentences)
    _add_warnings(page, view)
    if len(rows):
        overview.add_endpoint_table(page, view, rows)
    selected = view.exclude_oracles(view.comparison_sets)
    leaders = ranking.find_leaders(selected[selected["task"].isin(view.tasks)], view.differences)
    _add_summary_table(page, view, leaders, calibration)
    if len(leaders):
        _add_leaders_table(page, view, leaders)


def _describe_comparison(view: ReportView, task: str, rows: pd.DataFrame) -> Iterator[str]:
    """Yield the sentences on `task`, whose `rows` come from `overview.tabulate_endpoints`."""
    if rows.empty:
        is_suppressing = view.results.settings.hide_up_to > 0
        condition = "is based on enough cases to be reported" if is_suppressing else "is defined"
        yield f"No {view.metric_name} {condition}."
        return
    paired = view.differences
    paired = paired[
        (paired["task"] == task)
        & (paired["reference"] == view.reference)
        & ~paired["model"].isin(view.oracle_models)
    ]
    get_label = partial(view.labels.get, "model")
    if len(paired):
        clauses = describe_verdicts(tabulate_verdicts(paired, ["model"]), "model", get_label, "for")
        subject = f"Compared with {view.reference_label}, the {view.metric_name}"
        yield f"{subject} is {'; '.join(clauses)}."


def _describe_exceptions(view: ReportView, task: str, rows: pd.DataFrame) -> Iterator[str]:
    """Yield sentences on the models without a difference, and on endpoints with few cases."""
    if rows.empty:
        return
    paired, get_label = view.differences, partial(view.labels.get, "model")
    paired = paired[(paired["task"] == task) & (paired["reference"] == view.reference)]
    compared = {view.reference, *paired["model"], *view.oracle_models}
    if others := [get_label(name) for name in rows["model"].unique() if name not in compared]:
        yield (
            f"Not compared with {view.reference_label}, for lack of a common sample: "
            f"{format_names(others)}."
        )
    first_rows = rows[(rows["comparison_set"] == 1) & (rows["model"] == rows["model"].iloc[0])]
    if len(first_rows) > 1 and (imprecise_count := (~ranking.has_enough_cases(first_rows)).sum()):
        yield (
            f"The mean is imprecise, with fewer than {FEW_CASES} cases for {imprecise_count:,} of "
            "the endpoints."
        )


def _describe_ranking(view: ReportView, rows: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence on the best model among a task's `rows`, if set 1 has more than two."""
    members = view.exclude_oracles(rows[rows["comparison_set"] == 1])
    if members["model"].nunique() <= 2:
        return
    best_model, *others = ranking.rank_models(members).index
    cells = members.loc[members["model"] == best_model, ["model", "task", "endpoint"]]
    paired = view.differences.merge(cells)
    significant = paired[paired["clear"]]
    margins = (2 * (significant["value"] > 0) - 1).groupby(significant["reference"]).sum()
    tied = [name for name in others if margins.get(name, 0) <= 0]
    tied_labels = format_names(view.labels.get_all("model", tied))
    scope = " of the first block" * bool((rows["comparison_set"] > 1).any())
    basis = ", in tests of single endpoints," * (len(cells) > 1)
    yield f"{view.labels.get('model', best_model)} ranks first, " + (
        f"but{basis} is not significantly better than {tied_labels}."
        if tied
        else f"and discriminates better than every other model{scope}."
    )


def _describe_calibration(view: ReportView, tests: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence on a task's `tests`, from `ranking.add_calibration_tests`, if it has any."""
    subjects, has_one_endpoint = [], tests["endpoint"].nunique() == 1
    for model, rows in view.exclude_oracles(tests).groupby("model", sort=False):
        if len(endpoints := rows.loc[rows["off"], "endpoint"].unique()):
            detail = (
                view.format_endpoints(endpoints)
                if len(endpoints) == 1
                else f"{len(endpoints):,} of {rows['endpoint'].nunique():,} endpoints"
            )
            label = view.labels.get("model", str(model))
            subjects.append(label + f" for {detail}" * (not has_one_endpoint))
    if subjects:
        yield f"Miscalibrated in O/E ratio or slope: {'; '.join(subjects)}."
    elif len(tests):
        yield "There is no significant miscalibration."


def _add_warnings(page: Page, view: ReportView) -> None:
    if failed := [name for name in view.metadata.model_notes if name not in view.results.models]:
        labels = ", ".join(view.labels.get_all("model", failed))
        page.add_finding(f"Models that failed and are excluded from the comparison: {labels}.")
    if (requested := view.results.settings.reference) not in (None, view.reference):
        page.add_finding(
            f"The reference model, {view.labels.get('model', requested or '')}, has no results in "
            f"this report, so {view.reference_label} is used instead."
        )
    page.add_list(list_censoring_notes(view.labels.apply(view.overall[["task", "note"]])))


def _tabulate_sets(
    view: ReportView, leaders: pd.DataFrame, calibration: pd.DataFrame
) -> pd.DataFrame:
    """Return a row for each task, comparison set and model, with the columns of `summary.csv`."""
    rows = view.comparison_sets
    table = summarize_sets(join_calibration(rows, view.samples))
    table = refine_limits(view, table, rows, "mean").assign(
        first=leaders.groupby(SET_KEYS).size(),
        clearly_first=leaders.groupby(SET_KEYS)["clear"].sum(),
    )
    # Calibration is tested on a model's own sample, so it counts only where that is the set's.
    keys = ["task", "model", "endpoint", "n"]
    tests = calibration.groupby(keys)["off"].any().astype(float)
    tested = rows[ranking.has_enough_cases(rows)].join(tests, on=keys).groupby(SET_KEYS)["off"]
    table["miscalibrated"] = tested.sum().where(tested.count() == tested.size()).astype("Int64")
    table = table.reset_index()
    is_ranked = table.groupby(SET_KEYS[:2])["first"].transform("count") > 0
    for name in ("first", "clearly_first"):
        counts = table[name].astype(float).fillna(0)
        table[name] = counts.where(is_ranked & ~table["model"].isin(view.oracle_models)).astype(
            "Int64"
        )
    return table


def _add_summary_table(
    page: Page, view: ReportView, leaders: pd.DataFrame, calibration: pd.DataFrame
) -> None:
    table = _tabulate_sets(view, leaders, calibration)
    rows = pd.concat([table[table["task"] == task] for task in view.tasks])
    labelled = view.labels.apply(rows)
    display_table = pd.DataFrame(
        {
            "Task": labelled["task"],
            "Set": rows["comparison_set"] if (rows["comparison_set"] > 1).any() else None,
            "Model": labelled["model"],
            "Endpoints": rows["endpoints"],
            "n": list(map(format_sample_size, rows["n_min"], rows["n_max"])),
            f"Mean {view.metric_name} (95% CI)": format_columns(rows, "mean", ".3f"),
            "Endpoints ranked first": rows["first"],
            "Significantly first": rows["clearly_first"],
            "Median O/E (95% CI)": format_columns(rows, "median_oe_ratio"),
            "Median calibration slope (95% CI)": format_columns(rows, "median_cal_slope"),
            "Miscalibrated": rows["miscalibrated"],
        }
    )
    is_filled = (display_table.notna() & (display_table.astype(str) != "")).any()
    page.add_table(
        "summary",
        table.assign(task=table["task"].map(view.metadata.get_task_label)).round(6),
        "Ranking across endpoints. Within a task and set, models are evaluated on the same "
        "endpoints and participants. A model is significantly first for an endpoint if each paired "
        f"difference has p < {ranking.SIGNIFICANCE_LEVEL} after Holm's adjustment. It is "
        "miscalibrated if its O/E ratio is outside 0.9 to 1.11, or its calibration slope outside "
        "0.8 to 1.25, and differs significantly from 1. Tests and medians exclude endpoints with "
        f"too few cases. {describe_limits(rows)}",
        display_table=blank_repeats(display_table, ["Task"]).loc[:, is_filled | rows.empty],
        collapsed=True,
    )


def _add_leaders_table(page: Page, view: ReportView, leaders: pd.DataFrame) -> None:
    # An endpoint may be in several comparison sets. Use the one with the most models.
    cell = ["task", "comparison_set", "endpoint"]
    leaders = leaders.join(view.comparison_sets.groupby(cell).size().rename("models"), on=cell)
    leaders = leaders.sort_values("models", ascending=False, kind="stable")
    leaders = leaders.drop_duplicates(["task", "endpoint"])
    order = leaders["task"].map(view.tasks.index)
    leaders = leaders.assign(order=order).sort_values(["order", "value"], ascending=[True, False])
    labelled = view.labels.apply(leaders)
    display_columns = {
        "Task": labelled["task"],
        "Endpoint": labelled["endpoint"],
        "n": view.format_sample_sizes(leaders["n"]),
        "First-ranked model": labelled["model"],
        "Second-ranked model": labelled["reference"],
        f"Paired difference in {view.metric_name} (95% CI)": format_estimates(leaders, "+z.3f"),
        "n (paired)": view.format_sample_sizes(leaders["n_paired"]),
        "Largest adjusted p": leaders["p_holm"].map(ranking.format_p_value),
        "Significant": leaders["clear"],
    }
    columns = ["task", "endpoint", "model", "reference", "value", "lower", "upper", "p_holm"]
    page.add_table(
        "leaders",
        leaders[[*columns, "clear", "n", "n_paired"]],
        f"The model with the highest {view.metric_name} for each endpoint, in the common sample "
        "of its models. The difference from the second-ranked model is estimated among "
        "participants with predictions from both. The p-value is the largest Holm-adjusted "
        "value over the comparisons with all other models, so it is significant only if all of "
        "them are.",
        display_table=blank_repeats(pd.DataFrame(display_columns), ["Task"]),
        collapsed=True,
    )
