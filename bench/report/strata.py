"""The section on performance within strata, such as ancestry groups."""

import pandas as pd

from riskbench.metrics.estimate import FEW_CASES
from riskbench.report import figures, ranking
from riskbench.report.page import Page
from riskbench.report.reference import VERDICT_LABELS
from riskbench.report.set_summaries import format_columns, join_calibration, summarize_sets
from riskbench.report.stratum_comparison import (
    StratumComparison,
    list_strata,
    select_heterogeneity_tests,
    select_stratum_rows,
)
from riskbench.report.view import (
    CONSERVATIVE_LIMITS,
    ReportView,
    blank_repeats,
    format_estimates,
    format_values,
)
from riskbench.scoring.common_sample import (
    format_sample_size,
    label_samples,
    select_comparison_sets,
)

#: The number of variables that get figures.
MAX_FIGURES = 4
MAX_EXPANDED_ROWS = 24
DERIVED_COLUMNS = ["column", "group"]


def add_strata_section(
    page: Page, view: ReportView, comparisons: dict[str, StratumComparison]
) -> None:
    """Add each stratification variable's figures, tables and `comparisons` to `page`."""
    rows, task = select_stratum_rows(view, "metrics"), view.main_task
    page.add_section("Ancestry and other strata" if "ancestry" in set(rows["column"]) else "Strata")
    for index, (key, variable_rows) in enumerate(rows.groupby("column", sort=False)):
        variable, task_rows = str(key), variable_rows[variable_rows["task"] == task]
        page.add_heading(view.labels.get("variable", variable))
        if (comparison := comparisons.get(variable)) is not None:
            _add_verdict_table(page, view, variable, comparison)
        if index < MAX_FIGURES:
            _add_figures(page, view, variable, task_rows, comparison)
        _add_heterogeneity_table(page, view, variable)
        display_table = _summarize_strata(view, task_rows, task)
        page.add_table(
            f"strata_{variable}_metrics",
            variable_rows.drop(columns=DERIVED_COLUMNS),
            f"Performance by stratum: {view.describe_task(task)}. It covers "
            f"{_describe_testable_endpoints(view)}. Within a "
            "stratum and comparison set, models are evaluated on the same endpoints and "
            f"participants. The difference from overall is the {view.metric_name} minus that in "
            f"the whole cohort for the same endpoints.{_describe_limits(view)} The CSV file gives "
            "every metric.",
            display_table=display_table,
            collapsed=len(display_table) > MAX_EXPANDED_ROWS,
        )


def _add_figures(
    page: Page,
    view: ReportView,
    variable: str,
    task_rows: pd.DataFrame,
    comparison: StratumComparison | None,
) -> None:
    subject = f"by {view.labels.get('variable', variable)}: {view.describe_task(view.main_task)}"
    selection_note = f"Each stratum shows {_describe_testable_endpoints(view)}."
    if len(view.endpoints) > figures.MAX_PANELS:
        selection_note += f" At most {figures.MAX_STRATUM_PANELS} strata have a panel."
    if comparison and (figure := figures.draw_subgroup_differences(view, variable)):
        page.add_figure(
            f"strata_{variable}_differences",
            figure,
            comparison.differences.drop(columns=DERIVED_COLUMNS),
            f"Negative differences favour {view.reference_label}. {selection_note}",
            title=f"Paired differences {subject}",
        )
    if figure := figures.draw_subgroups(view, variable):
        page.add_figure(
            f"strata_{variable}",
            figure,
            task_rows[task_rows["metric"] == view.metadata.headline].drop(columns=DERIVED_COLUMNS),
            "Discrimination within each stratum, without refitting. Any hollow points are based on "
            f"part of the risk set and are not comparable with the others. {selection_note}",
            title=f"{view.metric_name} {subject}",
        )


def _describe_testable_endpoints(view: ReportView) -> str:
    if limit := view.results.settings.hide_up_to:
        min_cases = max(limit + 1, FEW_CASES)
        return (
            f"the endpoints with {min_cases} cases or more in the stratum, unless suppressed to "
            "protect a smaller stratum"
        )
    return f"the endpoints with {FEW_CASES} cases or more in the stratum"


def _describe_limits(view: ReportView) -> str:
    return f" {CONSERVATIVE_LIMITS}" * (len(view.results.endpoints) > 1)


def _add_verdict_table(
    page: Page, view: ReportView, variable: str, comparison: StratumComparison
) -> None:
    table = comparison.verdicts
    task = table["task"].iloc[0]
    rows = table[table["task"] == task]
    tests, labelled = select_heterogeneity_tests(view, variable, task), view.labels.apply(rows)
    p_values = tests[tests["reference"] == view.reference].groupby("model")["p_holm"].min()
    has_means = bool((rows["endpoints"] > 1).any())
    difference = "Mean difference" if has_means else "Difference"
    columns = {
        "Model": labelled["model"],
        "Stratum": labelled["stratum"],
        "Endpoints": rows["endpoints"],
        "n": list(map(format_sample_size, rows["n_min"], rows["n_max"])),
        f"{difference} in {view.metric_name} (95% CI)": format_estimates(
            rows.assign(value=rows["mean_difference"]), "+z.3f"
        ),
        f"Compared with {view.reference_label}": rows["verdict"].replace(VERDICT_LABELS),
        "Endpoints higher / lower": rows["better"].astype(str) + " / " + rows["worse"].astype(str),
        f"{'Smallest p' if has_means else 'p'} for heterogeneity": (
            rows["model"].map(p_values).astype(float).mask(rows["model"].duplicated())
        ).map(ranking.format_p_value),
    }
    omitted = [] if has_means else ["Endpoints", "Endpoints higher / lower"]
    page.add_table(
        f"strata_{variable}_verdicts",
        table.drop(columns="stratum"),
        f"{view.describe_task(task)}, for {_describe_testable_endpoints(view)}. Each difference is "
        "estimated among the n participants with predictions from both models, and is "
        f"statistically significant if p < {ranking.SIGNIFICANCE_LEVEL} after Holm's adjustment "
        "across endpoints and strata. Only the test of heterogeneity shows that it varies between "
        f"strata.{f' {CONSERVATIVE_LIMITS}' * has_means} The CSV file gives the other horizons.",
        display_table=blank_repeats(pd.DataFrame(columns).drop(columns=omitted), ["Model"]),
    )


def _add_heterogeneity_table(page: Page, view: ReportView, variable: str) -> None:
    tests = select_heterogeneity_tests(view, variable, view.main_task)
    if tests.empty:
        return
    labelled = view.labels.apply(tests)
    subjects = {"": view.metric_name, view.reference: f"Difference from {view.reference_label}"}
    columns = {
        "Endpoint": labelled["endpoint"],
        "Model": labelled["model"],
        "Quantity": tests["reference"].map(subjects),
        "Chi-squared": format_values(tests["statistic"], ".3g"),
        "Degrees of freedom": format_values(tests["df"].astype(float), ".0f"),
        "p": tests["p_value"].map(ranking.format_p_value),
        "Adjusted p": tests["p_holm"].map(ranking.format_p_value),
    }
    page.add_table(
        f"strata_{variable}_heterogeneity",
        tests,
        f"Tests of heterogeneity across strata: {view.describe_task(view.main_task)}. Holm's "
        "adjustment is across endpoints",
        display_table=blank_repeats(pd.DataFrame(columns), ["Endpoint"]),
        collapsed=True,
    )


def _summarize_strata(view: ReportView, rows: pd.DataFrame, task: str) -> pd.DataFrame:
    overall = view.headline[view.headline["task"] == task].set_index(["model", "endpoint"])
    rows = label_samples(rows[ranking.has_enough_cases(rows)])
    headline = rows[rows["metric"] == view.metadata.headline]
    selected = select_comparison_sets(headline, within=["stratum"], unranked=view.oracle_models)
    selected = join_calibration(selected, rows, ["stratum"])
    selected = selected.join(overall["value"].rename("overall"), on=["model", "endpoint"])
    keys = [selected[name] for name in ("stratum", "comparison_set", "model")]
    gaps = (selected["value"] - selected["overall"]).groupby(keys).mean()
    table = summarize_sets(selected, "stratum").assign(gap=gaps).reset_index()
    table = table.sort_values(
        "stratum", key=lambda names: names.map(list_strata(view).index), kind="stable"
    )
    labelled = view.labels.apply(table)
    mean, median = ("Mean ", "Median ") if (table["endpoints"] > 1).any() else ("", "")
    columns = {
        "Stratum": labelled["stratum"],
        "Set": table["comparison_set"],
        "Model": labelled["model"],
        "Endpoints": table["endpoints"],
        "n": list(map(format_sample_size, table["n_min"], table["n_max"])),
        f"{mean}{view.metric_name} (95% CI)": format_columns(table, "mean", ".3f"),
        "Difference from overall": format_values(table["gap"], "+z.3f"),
        f"{median}O/E (95% CI)": format_columns(table, "median_oe_ratio"),
    }
    omitted = ["Set"] * bool((table["comparison_set"] == 1).all())
    omitted += ["Endpoints"] * (len(view.results.endpoints) == 1)
    return blank_repeats(pd.DataFrame(columns), ["Stratum"]).drop(columns=omitted)
