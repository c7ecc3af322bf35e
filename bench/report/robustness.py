"""Report sections on the landmark, rolling-risk and washout analyses."""

import pandas as pd

from riskbench.report import curves, ranking
from riskbench.report.page import Page
from riskbench.report.view import (
    CONSERVATIVE_LIMITS,
    ReportView,
    blank_repeats,
    compute_common_means,
    describe_means,
    fill_limits,
    format_estimates,
)

LANDMARK_LABEL = "Landmark time (years)"


def add_landmark_section(page: Page, view: ReportView) -> None:
    """Add the headline metric by landmark time to `page`, if the run has `dynamic` tasks."""
    page.add_section("Landmark analysis")
    rows = view.select_protocol("dynamic", view.by_endpoint_samples)
    if panels := view.split_by_endpoint(
        rows[ranking.has_enough_cases(rows)].dropna(subset="value")
    ):
        draw = curves.make_trend_drawer(
            pd.concat([endpoint_rows for _, endpoint_rows in panels]), "start"
        )
        page.add_figure(
            "landmarks",
            curves.draw_grid(
                curves.PlotType(draw, LANDMARK_LABEL, view.metric_name, True), panels, view.styles
            ),
            rows,
            "Discrimination of 1-year risk (95% CI) at yearly landmark times after recruitment. "
            "The CSV file also gives the landmarks with too few cases to plot. "
            f"{view.describe_samples(rows)}",
            title=f"1-year {view.metric_name} by landmark",
        )
    elif len(rows):
        page.add_note("No landmark has enough cases to plot.")


def add_rolling_section(page: Page, view: ReportView) -> None:
    """Add the tasks that are not prospective to `page`, beside the pooled landmark tasks."""
    page.add_section("Rolling risk")
    if not view.metadata.not_prospective:
        return
    labels = view.labels.get_all("task", view.metadata.not_prospective)
    page.add_paragraph(
        f"{', '.join(labels)}: the predictors are "
        "updated during the outcome window, so this look-ahead bias gives discrimination above "
        "0.5 even for random data. It is reported for comparison with Urbut et al. and is "
        "excluded from all rankings. Its prospective counterpart is the landmark analysis."
    )
    tasks = [*view.metadata.not_prospective, *(t for t in view.tasks if t.endswith("_pooled"))]
    rows = view.by_endpoint_samples[view.by_endpoint_samples["task"].isin(tasks)]
    caption = "A difference between the panels does not indicate better prediction. " * (
        len(tasks) > 1
    )
    caption += view.describe_samples(rows)
    title = "Rolling risk (not prospective)"
    page.add_figure(
        "rolling", view.build_forest_plot(rows, tasks).to_figure(), rows, caption, title=title
    )


def add_washout_section(page: Page, view: ReportView) -> None:
    """Add the headline metric by washout period to `page`, if the run has washout tasks."""
    page.add_section("Washout")
    rows = _select_washout_rows(view, view.by_endpoint_samples)
    if rows.empty:
        return
    means = pd.concat(
        compute_common_means(panel_rows, "months", view.oracle_models).assign(panel=panel)
        for panel, panel_rows in _select_washout_rows(view, view.headline_samples).groupby(
            "panel", sort=False
        )
    )
    if len(means):
        draw = curves.make_trend_drawer(means, "months", share_x=False)
        plot = curves.PlotType(draw, "Washout period (months)", f"Mean {view.metric_name}")
        panels = [
            (_format_panel_title(str(key)), panel_rows)
            for key, panel_rows in means.groupby("panel", sort=False)
        ]
        page.add_figure(
            "washout",
            curves.draw_grid(plot, panels, view.styles, column_count=min(len(panels), 4)),
            means,
            "Diagnoses shortly before an outcome may be prodromal (reverse causation), and a "
            "steep decline indicates that a model relies on them. Within a panel, models are "
            "evaluated on the same participants, and on the endpoints with an estimate at every "
            "washout period "
            f"({'; '.join(describe_means(panel_rows) for _, panel_rows in panels)}). "
            f"Bars are 95% CIs. {CONSERVATIVE_LIMITS} The table gives all models.",
            title=f"{view.metric_name} by washout period",
        )
    keys = ["panel", "endpoint", "model"]
    cells = fill_limits(rows, 0, 1).groupby([*keys, "months"], sort=False)
    estimates = cells[["value", "lower", "upper"]].mean().dropna(subset="value")
    wide = pd.Series(format_estimates(estimates), estimates.index, object).unstack()
    wide = wide.sort_index(axis="columns").rename(columns="{:g} months".format).reset_index()
    wide["panel"] = [_format_panel_title(name).replace("\n", ", ") for name in wide["panel"]]
    display_table = blank_repeats(view.labels.apply(wide), keys[:2]).rename(columns=str.capitalize)
    table = rows.assign(panel=rows["panel"].str.replace("\n", ", "))
    caption = f"{view.metric_name} (95% CI) by endpoint and washout period. "
    caption += view.describe_samples(rows)
    page.add_table(
        "washout_by_endpoint", table, caption, display_table=display_table, collapsed=True
    )


def _format_panel_title(panel: str) -> str:
    """Return the display title for a value of the exported `panel` column."""
    title = panel.replace("History hidden", "Recent history excluded")
    title = title.replace("over landmarks", "across landmarks")
    return title.replace("First outcomes left out", "Early outcomes excluded")


def _select_washout_rows(view: ReportView, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the `rows` of the washout tasks and their baselines, with `panel` and `months`."""
    baseline_rows, parts = view.select_protocol("recruitment", rows), []
    for stop, washout_rows in view.select_protocol("washout_months", rows).groupby("stop"):
        washout_rows = pd.concat([baseline_rows[baseline_rows["stop"] == stop], washout_rows])
        panel = f"History hidden\n{stop:g}-year risk"
        parts.append(washout_rows.assign(panel=panel, months=0 - 12 * washout_rows["cutoff"]))
    if len(washout_rows := view.select_protocol("washout_years", rows)):
        # Only the landmarks that have every washout, so that the means are comparable.
        estimated_tasks = washout_rows["task"].where(washout_rows["value"].notna())
        washout_counts = estimated_tasks.groupby(
            [washout_rows[k] for k in ("endpoint", "model", "start")]
        ).transform("nunique")
        washout_rows = washout_rows[
            washout_counts == washout_rows.groupby("start")["task"].transform("nunique")
        ]
        panel = "History hidden\n1-year risk, over landmarks"
        parts.append(
            washout_rows.assign(
                panel=panel, months=12 * (washout_rows["start"] - washout_rows["cutoff"])
            )
        )
    for stop, washout_rows in view.select_protocol("washout_first_year", rows).groupby("stop"):
        washout_rows = pd.concat([baseline_rows[baseline_rows["stop"] == stop], washout_rows])
        panel = f"First outcomes left out\nrisk to year {stop:g}"
        parts.append(washout_rows.assign(panel=panel, months=12 * washout_rows["start"]))
    return pd.concat(parts, ignore_index=True).round({"months": 6}) if parts else pd.DataFrame()
