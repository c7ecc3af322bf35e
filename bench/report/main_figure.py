"""The multi-panel summary figure of a run, modelled on Fig. 5 of the ALADYNOULLI paper."""

from itertools import groupby

import pandas as pd

from riskbench.report import curves
from riskbench.report.accuracy import (
    IN_COMMON_SAMPLE,
    describe_calibration_curves,
    list_calibration_notes,
)
from riskbench.report.figures import build_head_to_head_panels, select_calibration_points
from riskbench.report.forest_plots import FLAG_COLUMNS
from riskbench.report.page import Page
from riskbench.report.panel_layout import Box, Canvas
from riskbench.report.ranking import has_enough_cases
from riskbench.report.robustness import LANDMARK_LABEL
from riskbench.report.style import FIGURE_WIDTH
from riskbench.report.view import (
    CONSERVATIVE_LIMITS,
    ReportView,
    compute_common_means,
    describe_means,
    format_quantity,
)

PANEL_SIZE, PANEL_PITCH, FOREST_PLOT_WIDTH = 1.42, 2.16, 5.05
SidePanel = tuple[curves.PlotType, str, pd.DataFrame, str]


def add_main_figure(page: Page, view: ReportView) -> None:
    """Add the figure `fig5` to `page`, if it would show at least 6 endpoints and one curve."""
    tasks = view.tasks[:2]
    forest_plot = view.build_forest_plot(view.by_endpoint_samples, tasks)
    side_panels = _build_side_panels(view)
    # With few endpoints, this figure would only repeat those of the later sections.
    if forest_plot.plotted_rows["endpoint"].nunique() < 6 or not side_panels:
        return
    canvas, letters = Canvas(FIGURE_WIDTH), "abcde"
    bottom = forest_plot.draw_panels(
        canvas,
        0,
        FOREST_PLOT_WIDTH,
        0,
        min_height=len(side_panels) * PANEL_PITCH - PANEL_PITCH + PANEL_SIZE,
    )
    canvas.draw_text(0.06, 0.13, letters[0], 10)
    pitch = (
        max(PANEL_PITCH, (bottom - 0.7 - PANEL_SIZE) / max(len(side_panels) - 1, 1))
        if len(side_panels) > 2
        else PANEL_PITCH
    )
    for index, (plot, title, rows, _) in enumerate(side_panels):
        box = Box(FIGURE_WIDTH - PANEL_SIZE - 0.14, 0.34 + index * pitch, PANEL_SIZE, PANEL_SIZE)
        panel = plot.draw(canvas, box, rows, view.styles)
        panel.draw_title(title)
        panel.draw_x_axis(name=plot.x_label)
        panel.draw_y_axis(name=plot.y_label)
        canvas.draw_text(FOREST_PLOT_WIDTH + 0.08, box.top - 0.21, letters[index + 1], 10)
    tables = [
        forest_plot.plotted_rows.drop(columns=FLAG_COLUMNS),
        *(part[2] for part in side_panels),
    ]
    table = pd.concat([t.assign(panel=k) for k, t in zip(letters, tables, strict=False)])
    styles = {name: style for name, style in view.styles.items() if name in set(table["model"])}
    height = canvas.draw_legend(bottom, styles, *forest_plot.flag_labels)
    captions = [
        f"{view.metric_name} for each endpoint. The dashed line marks no discrimination (0.5). "
        + view.describe_samples(forest_plot.plotted_rows),
        *(part[3] for part in side_panels),
    ]
    caption_groups = groupby(zip(letters, captions, strict=False), key=lambda pair: pair[1])
    page.add_figure(
        "fig5",
        canvas.to_figure(height),
        table.drop(columns="legend", errors="ignore"),
        " ".join(f"({', '.join(k for k, _ in group)}) {text}" for text, group in caption_groups),
        title="Discrimination and calibration",
    )


def _build_side_panels(view: ReportView) -> list[SidePanel]:
    """Return the plot type, title, rows and caption of each panel beside the forest plot."""
    side_panels: list[SidePanel] = []
    if view.curve_tasks:
        task = view.curve_tasks[0]
        for title, rows in build_head_to_head_panels(view, [task])[:2]:
            caption = f"ROC curves, {IN_COMMON_SAMPLE}. {curves.MARKER_NOTE}"
            side_panels.append((curves.ROC, title, rows, caption))
        bins = select_calibration_points(view, task)
        by_frequency = view.event_counts.sort_values(ascending=False, kind="stable").index
        endpoints_with_bins = [
            e for e in (*view.featured_endpoints, *by_frequency) if e in set(bins["endpoint"])
        ]
        for endpoint in endpoints_with_bins[:1]:
            rows = bins[bins["endpoint"] == endpoint]
            description = (
                "Calibration (95% CI), among the participants for whom each model gives a "
                f"prediction.{describe_calibration_curves(view, task)}"
            )
            caption = " ".join([description, *list_calibration_notes(view, [task], [endpoint])])
            title = f"{view.labels.get('endpoint', endpoint)}\n{view.describe_task(task)}"
            side_panels.append((curves.CALIBRATION, title, rows, caption))
    landmark_rows = view.select_protocol("dynamic", view.headline_samples)
    means = compute_common_means(
        landmark_rows[has_enough_cases(landmark_rows)], "start", view.oracle_models
    )
    if means["start"].nunique() > 1:
        plot = curves.PlotType(
            curves.make_trend_drawer(means, "start"),
            LANDMARK_LABEL,
            f"Mean 1-year {view.metric_name}",
        )
        endpoint_count = means["endpoints"].max()
        title = f"Landmark analysis\n{format_quantity(endpoint_count, 'endpoint')}"
        caption = (
            f"Mean 1-year {view.metric_name} by landmark time, across the endpoints with enough "
            "cases at every landmark. All models are evaluated on the same participants "
            f"({describe_means(means)}). {CONSERVATIVE_LIMITS}"
        )
        side_panels.append((plot, title, means, caption))
    return side_panels
