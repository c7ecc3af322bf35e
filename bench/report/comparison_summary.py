"""The summary of a comparison of runs: its table, its findings and its figures by setting."""

from collections.abc import Iterator, Mapping

import pandas as pd

from riskbench.core.errors import format_names
from riskbench.disclosure.precision import format_ratios
from riskbench.io.run_directory import INFLUENCE_FILE
from riskbench.report.across_runs import Comparison
from riskbench.report.best_setting import Verdict
from riskbench.report.forest_plots import ForestPlot
from riskbench.report.mean_intervals import format_limits
from riskbench.report.page import Page
from riskbench.report.set_summaries import list_columns
from riskbench.report.style import PlotStyle
from riskbench.report.view import blank_repeats, format_quantity, format_values
from riskbench.scoring.common_sample import format_sample_size

MAX_SETS_DESCRIBED, MAX_MEMBERS_NAMED = 4, 6
MAX_PANELS, MAX_ROWS = 4, 60
DIFFERENCE_FORMAT = "+z.4f"
CAPTION = (
    "Within a task and comparison set, all rows are evaluated on the same endpoints and the same n "
    "participants per endpoint; values from different sets are not comparable. The CIs allow for "
    "the correlation between endpoints, and for seeds that reuse the same participants. "
    "Differences from the best row are paired, and their CIs are simultaneous over all pairs of "
    "rows (Bonferroni), which allows for selecting the best. A row is indistinguishable from the "
    "best if its CI includes 0, which does not show that they are equivalent. The SD is between "
    "seeds and is not a standard error. The CSV file gives every task."
)


def add_summary(page: Page, comparison: Comparison, has_failures: bool) -> pd.DataFrame:
    """Add the findings and the summary table to `page`, and return that table as text.

    The returned table has the names of tasks and models, and the page has their display names.
    """
    summary = comparison.summary
    findings = [describe_task(comparison, task) for task in comparison.tasks]
    page.add_finding(findings[0] if findings else "No task is prospective, so no model is ranked.")
    page.add_list(findings[1:])
    if has_failures:
        page.add_note("Some jobs failed. They are listed below and excluded from all means.")
    rows = summary[summary["task"].isin(comparison.tasks or summary["task"])]
    text_table, labelled = _format_summary(comparison, rows), comparison.labels.apply(rows)
    # Counts that all rows share go in the caption, so that the table fits the page.
    constants = {
        name: text_table[name].iloc[0]
        for name in ("Seeds", "Endpoints", "n")
        if name in text_table and text_table[name].nunique() == 1
    }
    page_table = text_table.assign(Task=labelled["task"], Model=labelled["model"])
    page.add_table(
        "summary",
        summary.assign(task=summary["task"].map(comparison.get_task_label))
        .drop(columns="variant")
        .round(5),
        "".join(f"{name}: {text}. " for name, text in constants.items()) + CAPTION,
        display_table=blank_repeats(page_table.drop(columns=list(constants)), ["Task"]),
    )
    if rows["mean_lower"].isna().any() or (rows["verdict"] == Verdict.UNKNOWN).any():
        page.add_note(_explain_missing_intervals(comparison))
    return text_table


def describe_task(comparison: Comparison, task: str) -> str:
    """Return the ranking within each comparison set, and why the sets are not ranked together."""
    rows, labels = comparison.summary[comparison.summary["task"] == task], comparison.labels
    is_ceiling = rows["model"].isin(comparison.oracle_models)
    oracles = [] if is_ceiling.all() else list(rows.loc[is_ceiling, "model"].unique())
    rows = rows[~rows["model"].isin(oracles)]
    sets = [members for _, members in rows.groupby("comparison_set")]
    heading = f"{labels.get('task', task)}:"
    sentences = [
        f"{name} is the oracle (upper bound) and is not ranked."
        for name in labels.get_all("model", oracles)
    ]
    if len(sets) == 1:
        return " ".join([heading, *_describe_set(comparison, sets[0]), *sentences])
    if rows["n_min"].isna().any():
        reason = (
            "a comparison was saved without its samples. Give riskbench report the sweep's or the "
            "runs' directories"
        )
    elif keys := comparison.list_population_differences(task):
        reason = (
            f"the runs differ in {format_names(keys)}, so their populations or outcomes may differ"
        )
    else:
        reason = "they lack a common sample on most endpoints or seeds"
    rankings = [
        " ".join(
            [f"In set {members['comparison_set'].iloc[0]},", *_describe_set(comparison, members)]
        )
        for members in sets
        if len(members) > 1
    ]
    if len(rankings) > MAX_SETS_DESCRIBED:
        rankings[MAX_SETS_DESCRIBED:] = ["The table gives the other sets."]
    unranked = f"The {len(sets):,} comparison sets are not ranked against each other: {reason}."
    return " ".join([heading, *rankings, unranked, *sentences])


def add_settings_section(
    page: Page, comparison: Comparison, styles: Mapping[str, PlotStyle]
) -> None:
    """Add the forest plots of the summary's means, and of their differences from the best."""
    page.add_section("By setting")
    tasks, metric = comparison.tasks[:MAX_PANELS], comparison.metric_name
    table = comparison.summary[comparison.summary["task"].isin(tasks)]
    if table.empty:
        return
    models = comparison.labels.apply(table)["model"]
    series = (models + ": " + table["variant"]).str.removesuffix(": ")
    if has_sets := bool((table["comparison_set"] > 1).any()):
        series = "Set " + table["comparison_set"].astype(str) + ": " + series
    rows = table.assign(series=series, hollow=table["verdict"] == Verdict.INDISTINGUISHABLE)
    names = list(rows.sort_values("comparison_set", kind="stable")["series"].unique())
    ranked = rows.drop_duplicates("series").sort_values(
        ["comparison_set", "mean"], ascending=[True, False]
    )
    plotted_series = set(ranked["series"][:MAX_ROWS])
    scope = " Points are comparable only within a panel and comparison set." * has_sets
    scope += f" Only the first {MAX_ROWS}, by set and rank, are shown." * (len(names) > MAX_ROWS)

    def add_plot(name: str, columns: list[str], title: str, axis_label: str, caption: str) -> None:
        value, lower, upper = (rows[column] for column in columns)
        forest_plot = ForestPlot(
            rows.assign(value=value, lower=lower, upper=upper),
            [name for name in names if name in plotted_series],
            {task: comparison.labels.get("task", task) for task in tasks},
            styles,
            axis_label,
            reference_value=0 if columns[0] == "difference" else None,
            hollow_label="indistinguishable from the best",
            key_columns=("series", "task", "model"),
        )
        data = table.drop(columns="variant")
        page.add_figure(name, forest_plot.to_figure(), data, caption + scope, title=title)

    has_intervals = bool(table["mean_lower"].notna().any())
    range_label = " (range across seeds)" * bool(table["seeds"].max() > 1)
    add_plot(
        "settings",
        list_columns("mean") if has_intervals else ["mean", "lowest", "highest"],
        f"Mean {metric} by setting",
        f"Mean {metric} across endpoints{' (95% CI)' if has_intervals else range_label}",
        f"The mean {metric} of each model and setting, as in the table above."
        + " Overlapping CIs do not imply that the paired difference is nonsignificant."
        * has_intervals,
    )
    if table["difference_lower"].notna().any():
        add_plot(
            "settings_differences",
            list_columns("difference"),
            "Difference from the best setting",
            f"Paired difference in mean {metric} (simultaneous 95% CI)",
            "Each model and setting minus the best, which is at 0 and has no CI.",
        )


def _format_summary(comparison: Comparison, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` of the summary as text, without the columns that would be blank."""
    differences = format_values(rows["difference"], DIFFERENCE_FORMAT)
    table = pd.DataFrame(
        {
            "Task": rows["task"].map(comparison.get_task_label),
            "Set": rows["comparison_set"].astype(str) if (rows["comparison_set"] > 1).any() else "",
            "Model": rows["model"],
            **{key: rows[key] for key in comparison.settings},
            "Seeds": rows["seeds"].astype(str),
            "Endpoints": rows["endpoints"].astype(str),
            "n": list(map(format_sample_size, rows["n_min"], rows["n_max"])),
            f"Mean {comparison.metric_name}": format_values(rows["mean"], ".3f"),
            "95% CI": _format_limits(rows, "mean", ".3f"),
            "Difference from best": differences.mask(rows["verdict"] == Verdict.BEST, ""),
            "Simultaneous 95% CI": _format_limits(rows, "difference", DIFFERENCE_FORMAT),
            "Verdict": rows["verdict"],
            "SD across seeds": format_values(rows["sd"], ".4f"),
            "Median O/E": format_ratios(rows["median_oe_ratio"]),
        }
    )
    return table.loc[:, (table != "").any()]


def _format_limits(rows: pd.DataFrame, name: str, format_spec: str) -> list[str]:
    return format_limits(rows[f"{name}_lower"], rows[f"{name}_upper"], format_spec)


def _explain_missing_intervals(comparison: Comparison) -> str:
    if names := [run.name for run in comparison.runs if not run.influence.by_key]:
        return (
            f"Some confidence intervals are blank, because they need each run's {INFLUENCE_FILE}, "
            f"which is unavailable for {format_quantity(len(names), 'run')}. An exported report "
            "has only the intervals that it showed, and a run of an earlier version has no such "
            "file. Give riskbench report the runs' directories, or repeat the runs."
        )
    return (
        "Some confidence intervals are blank, because no endpoint of the row has one: it has a "
        "single case, or perfect discrimination."
    )


def _describe_set(comparison: Comparison, members: pd.DataFrame) -> Iterator[str]:
    """Yield sentences on the best of a comparison set's `members` (summary rows), and the rest."""
    members = members.assign(is_best=members["verdict"] == Verdict.BEST).sort_values(
        ["is_best", "mean"], ascending=False, kind="stable"
    )
    pairs = comparison.labels.apply(members)[["model", "variant"]].to_numpy()
    names = [f"{model} ({variant})" if variant else model for model, variant in pairs]
    best, metric = members.iloc[0], comparison.metric_name
    estimate = f"{best['mean']:.3f} across {format_quantity(best['endpoints'], 'endpoint')}"
    if size := format_sample_size(best["n_min"], best["n_max"]):
        estimate += f" (n = {size})"
    if limits := _format_limits(members, "mean", ".3f")[0]:
        estimate += f", with a 95% CI of {limits}"
    if len(members) == 1:
        yield f"{names[0]} has a mean {metric} of {estimate}."
        return
    yield f"{names[0]} has the highest mean {metric}, {estimate}."
    second, verdicts = members.iloc[1], members["verdict"].tolist()
    tied = [n for n, v in zip(names, verdicts, strict=True) if v == Verdict.INDISTINGUISHABLE]
    if tied:
        yield f"It cannot be told apart from {format_names(tied, MAX_MEMBERS_NAMED)}."
    if worse_count := verdicts.count(Verdict.WORSE):
        others = "all" if worse_count == len(members) - 1 else f"{worse_count:,} of the"
        subject = f"{others} {len(members) - 1:,} others" if len(members) > 2 else names[1]
        yield f"It is significantly better than {subject}."
    if second["verdict"] != Verdict.INDISTINGUISHABLE:
        difference = best["mean"] - second["mean"]
        difference_text = "less than 0.001" if difference < 0.001 else f"{difference:.3f}"
        yield f"The second is {names[1]}, {difference_text} lower."
    if second["verdict"] == Verdict.UNKNOWN and best["seeds"] > 1:
        are_disjoint = best["lowest"] > second["highest"]
        yield f"Their ranges across seeds {'do not overlap' if are_disjoint else 'overlap'}."
