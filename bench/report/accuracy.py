"""Report sections on discrimination, calibration and net benefit."""

from collections.abc import Sequence

import pandas as pd

from riskbench.core.errors import format_names
from riskbench.report import curves, figures, ranking
from riskbench.report.figures import KEYS, MAX_FEATURED_ENDPOINTS, MAX_PANELS
from riskbench.report.metric_tables import add_metric_tables
from riskbench.report.page import Page
from riskbench.report.panel_layout import Box, Canvas, PlotPanel, Scale
from riskbench.report.view import ReportView, blank_repeats, describe_size, format_estimates
from riskbench.scoring.panel import MIN_BIN_COUNT

SAMPLE_SIZE_LABEL = "Events of n"
IN_COMMON_SAMPLE = "in the common sample of each endpoint's models"


def add_discrimination_section(page: Page, view: ReportView) -> None:
    """Add the headline metric by endpoint, ROC curves and the tables of all metrics to `page`."""
    page.add_section("Discrimination")
    _add_endpoint_selection_notes(page, view)
    tasks = view.tasks or view.metadata.drawn
    for start in range(0, len(tasks), MAX_PANELS):
        panel_tasks = tasks[start : start + MAX_PANELS]
        rows = view.by_endpoint_samples[view.by_endpoint_samples["task"].isin(panel_tasks)]
        caption = (
            "Discrimination by endpoint and model. The dashed line marks no discrimination "
            "(0.5). Arrows mark confidence intervals (CIs) that extend beyond the axis. "
            "Estimates with too few cases for a CI are given in the CSV file only. "
            f"{view.describe_samples(rows)}"
        )
        title = f"{view.metric_name} by endpoint"
        figure = figures.draw_discrimination(view, panel_tasks)
        page.add_figure("auc", figure, rows, caption, title=title)
    if len(view.estimated_endpoints) > len(view.endpoints):
        _add_endpoint_rank_figure(page, view, tasks[:MAX_PANELS])
    for task in view.curve_tasks[:1]:
        points = view.select_task("roc", task)
        # Fewer panels would repeat the head-to-head figure.
        if points["endpoint"].nunique() > MAX_FEATURED_ENDPOINTS and (
            roc_figure := figures.draw_roc_curves(view, task)
        ):
            caption = f"ROC curves, {IN_COMMON_SAMPLE}.{_describe_curve_markers(view)}"
            title = f"ROC curves: {view.describe_task(task)}"
            page.add_figure(f"roc_{task}", roc_figure, points, caption, title=title)
    add_metric_tables(page, view, tasks)


def add_head_to_head_section(page: Page, view: ReportView) -> None:
    """Add ROC curves and the headline metric in each endpoint's common sample to `page`."""
    page.add_section("Head-to-head comparison")
    tasks, rows = view.curve_tasks[:MAX_PANELS], figures.select_common_sample_rows(view)
    rows = rows[
        rows["endpoint"].isin(figures.select_head_to_head_endpoints(view))
        & rows["task"].isin(tasks)
    ]
    if panels := figures.build_head_to_head_panels(view, tasks):
        points = pd.concat([panel_points for _, panel_points in panels]).drop(columns="legend")
        # One grid row per task, if all tasks have the same endpoints.
        endpoint_count = points["endpoint"].nunique()
        column_count = (
            endpoint_count
            if endpoint_count > 1 and len(panels) == endpoint_count * points["task"].nunique()
            else 0
        )
        page.add_figure(
            "head_to_head",
            curves.draw_grid(curves.ROC, panels, view.styles, column_count),
            points,
            f"ROC curves and {view.metric_name}, {IN_COMMON_SAMPLE}."
            + _describe_curve_markers(view),
            title="ROC curves" + " in the common sample" * (len(view.results.models) > 1),
        )
    if len(estimates := rows.dropna(subset="value")):
        sizes = estimates.drop_duplicates(["task", "endpoint"])
        counts = zip(
            view.format_counts(sizes["events"]), view.format_counts(sizes["n"]), strict=True
        )
        sizes = sizes.assign(model=SAMPLE_SIZE_LABEL, cell=[" of ".join(pair) for pair in counts])
        cells = pd.concat([estimates.assign(cell=format_estimates(estimates)), sizes])
        wide = cells.pivot(index=["task", "model"], columns="endpoint", values="cell")
        order = pd.MultiIndex.from_product(
            [tasks, [*view.styles, SAMPLE_SIZE_LABEL]], names=["Task", "Model"]
        )
        wide = wide.reindex(order).dropna(how="all")
        wide = wide.rename(columns=view.labels.by_kind["endpoint"]).rename(
            view.labels.by_kind["task"], level="Task"
        )
        wide = wide.rename(view.labels.by_kind["model"], level="Model")
        labels = blank_repeats(wide.index.to_frame(), ["Task"])
        page.add_table(
            "head_to_head_values",
            rows,
            f"{view.metric_name} (95% CI), {IN_COMMON_SAMPLE}.",
            display_table=pd.concat([labels, wide], axis="columns"),
        )


def add_differences_section(page: Page, view: ReportView) -> None:
    """Add a forest plot of each model's paired differences from the reference to `page`."""
    page.add_section("Paired differences")
    if figure := figures.draw_differences(view):
        size = describe_size(figures.select_reference_differences(view))
        page.add_figure(
            "differences",
            figure,
            view.differences,
            f"Negative differences favour {view.reference_label}. Each difference is estimated "
            f"among participants with predictions from both models ({size}). CIs are not "
            "adjusted for multiple comparisons. The CSV file gives every pair of models.",
            title=f"Paired differences from {view.reference_label}",
        )


def add_calibration_section(page: Page, view: ReportView) -> None:
    """Add the O/E ratios and the calibration curves to `page`."""
    page.add_section("Calibration")
    rows = view.overall[view.overall["task"].isin(view.curve_tasks)]
    ratios = rows[rows["metric"] == "oe_ratio"]
    for start in range(0, len(view.curve_tasks), MAX_PANELS):
        tasks = view.curve_tasks[start : start + MAX_PANELS]
        if figure := figures.draw_oe_ratios(view, tasks):
            page.add_figure(
                "oe_ratio",
                figure,
                ratios[ratios["task"].isin(tasks)],
                "Ratio of observed to expected events, on a logarithmic scale. A ratio above 1 "
                "indicates underestimation of risk. Each model is evaluated among the participants "
                "for whom it gives a prediction.",
                title="Calibration-in-the-large",
            )
    page.add_list(list_calibration_notes(view, view.curve_tasks, view.results.endpoints))
    for task in view.curve_tasks:
        if figure := figures.draw_calibration(view, task):
            page.add_figure(
                f"calibration_{task}",
                figure,
                view.select_task("calibration", task),
                f"Points are the observed risk (95% CI) by decile of predicted risk, merged below "
                f"{MIN_BIN_COUNT} events.{describe_calibration_curves(view, task)} Values above "
                "the dashed line of identity indicate underestimation of risk. Axes are "
                "logarithmic where risks are small. Each model is evaluated among the participants "
                "for whom it gives a prediction.",
                title=f"Calibration: {view.describe_task(task)}",
            )
    keys_with_curve = set(view["calibration"][KEYS].itertuples(index=False))
    keys_without_curve = (
        set(ratios.dropna(subset="value")[KEYS].itertuples(index=False)) - keys_with_curve
    )
    if keys_without_curve and view.results.settings.hide_up_to:
        names = format_names(
            f"{view.labels.get('model', model)} for {view.labels.get('endpoint', endpoint)} "
            f"({view.describe_task(task)})"
            for model, task, endpoint in sorted(keys_without_curve)
        )
        page.add_note(
            "Calibration curves are suppressed, and the CI of the O/E ratio is slightly widened, "
            "where the participants or cases differ by a small count from those of another task "
            f"or model: {names}."
        )


def add_decision_curve_section(page: Page, view: ReportView) -> None:
    """Add the decision curves to `page`: of every task with few endpoints, else of the first."""
    page.add_section("Decision curves")
    has_few_endpoints = len(view.endpoints) <= MAX_FEATURED_ENDPOINTS
    for task in view.curve_tasks if has_few_endpoints else view.curve_tasks[:1]:
        if figure := figures.draw_decision_curves(view, task):
            points = figures.select_decision_points(view, task)
            exception = (
                " Where those curves are unavailable, a model with predictions for only part of "
                "the risk set has a separate panel."
            )
            page.add_figure(
                f"decision_{task}",
                figure,
                points,
                "Net benefit of treating participants at or above each risk threshold, "
                f"{IN_COMMON_SAMPLE}.{exception * bool(points['sample'].any())}"
                + _describe_curve_markers(view),
                title=f"Net benefit: {view.describe_task(task)}",
            )


def describe_calibration_curves(view: ReportView, task: str) -> str:
    """Return a caption's sentences on the smooth curves and risk distributions of `task`."""
    sentences = {
        curves.SMOOTH: " Smooth curves have shaded 95% CIs",
        curves.DISTRIBUTION: " Below each plot is the distribution of predicted risk",
    }
    return "".join(
        f"{text} (data/{table}.csv)."
        for table, text in sentences.items()
        if len(view.select_task(table, task))
    )


def list_calibration_notes(
    view: ReportView, tasks: Sequence[str], endpoints: Sequence[str]
) -> list[str]:
    """Return the notes on the O/E ratios of `tasks` and `endpoints`, as sentences by model.

    An example is that an endpoint differs from the outcome of a clinical score. Ratios with few
    cases or no confidence interval are omitted, since they are not interpreted.
    """
    rows = view.overall[view.overall["metric"] == "oe_ratio"].dropna(subset=["value", "lower"])
    rows = rows[ranking.has_enough_cases(rows)]
    rows = rows[rows["task"].isin(tasks) & rows["endpoint"].isin(endpoints) & (rows["note"] != "")]
    endpoints_by_note: dict[tuple[str, str], dict[str, None]] = {}
    for model, endpoint, notes in rows[["model", "endpoint", "note"]].to_numpy():
        for note in notes.split("; "):
            endpoints_by_note.setdefault((model, note), {})[endpoint] = None
    notes_by_subject: dict[str, list[str]] = {}
    for (model, note), note_endpoints in endpoints_by_note.items():
        subject = f"{view.labels.get('model', model)}, for {view.format_endpoints(note_endpoints)}"
        notes_by_subject.setdefault(subject, []).append(note)
    return [f"{subject}: {'; '.join(notes)}." for subject, notes in notes_by_subject.items()]


def _describe_curve_markers(view: ReportView) -> str:
    suppression_note = (
        " Points separated by few cases are suppressed for disclosure control, and the remaining "
        "points are joined by straight lines."
    )
    return f" {curves.MARKER_NOTE}{suppression_note if view.results.settings.hide_up_to else ''}"


def _add_endpoint_selection_notes(page: Page, view: ReportView) -> None:
    if len(view.estimated_endpoints) > len(view.endpoints):
        page.add_note(
            f"Figures by endpoint show the {len(view.endpoints)} of "
            f"{len(view.estimated_endpoints):,} endpoints with the most events. The CSV files "
            "give all endpoints, and `riskbench report --endpoints` plots others."
        )
    if unreported := [
        name for name in view.results.endpoints if name not in set(view.estimated_endpoints)
    ]:
        endpoints = view.format_endpoints(unreported, 30)
        page.add_note(f"No {view.metric_name} can be reported for: {endpoints}.")


def _add_endpoint_rank_figure(page: Page, view: ReportView, tasks: Sequence[str]) -> None:
    rows = view.comparison_sets
    rows = rows[rows["task"].isin(tasks) & (rows["comparison_set"] == 1)]
    ranks = rows.groupby(["task", "model"])["value"].rank(method="first", ascending=False)
    rows = rows.assign(rank=ranks).sort_values("rank")
    if rows.empty:
        return
    x, y = Scale.from_values([0, ranks.max()]), Scale.from_values(rows["value"])

    def draw_ranks(
        canvas: Canvas, box: Box, task_rows: pd.DataFrame, styles: curves.PlotStyles
    ) -> PlotPanel:
        panel = PlotPanel(canvas, box, x, y)
        panel.draw_reference_line([x.low, x.high], 0.5)
        for model, model_rows in task_rows.groupby("model"):
            panel.draw_markers(
                model_rows["rank"], model_rows["value"], styles[str(model)], size=1.2
            )
        return panel

    plot = curves.PlotType(draw_ranks, "Endpoint rank within model", view.metric_name, True)
    panels = [(view.describe_task(task), rows[rows["task"] == task]) for task in tasks]
    caption = (
        "Within a panel, all models are evaluated on the same endpoints and participants "
        f"({describe_size(rows)})."
    )
    title = f"{view.metric_name} across endpoints"
    page.add_figure(
        "auc_ranked", curves.draw_grid(plot, panels, view.styles), rows, caption, title=title
    )
