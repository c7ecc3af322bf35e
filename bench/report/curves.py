"""Panels of ROC, calibration, decision and trend curves, and grids of such panels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from riskbench.core.arrays import Bools, Floats
from riskbench.report.fonts import measure_text_width
from riskbench.report.panel_layout import (
    DASHED,
    Box,
    Canvas,
    PlotPanel,
    Scale,
    truncate_text,
    wrap_text,
)
from riskbench.report.style import FIGURE_WIDTH, GREY, LIGHT_GREY, SMALL_FONT_SIZE, PlotStyle

PlotStyles = Mapping[str, PlotStyle]
#: Draws one panel's data in a box. The caller draws the axes and the title.
DrawFunction = Callable[[Canvas, Box, pd.DataFrame, PlotStyles], PlotPanel]
#: Up to this many points, a curve has a marker at each, since the segments are interpolated.
MAX_MARKED_POINTS = 8
MARKER_NOTE = "A single marker on a curve identifies the model."
#: The tables whose rows a calibration panel draws.
BINS, SMOOTH, DISTRIBUTION = "calibration", "calibration_smooth", "risk_distribution"
#: The fraction of a calibration panel's height that the distribution of risk takes.
DISTRIBUTION_HEIGHT = 0.17
RATE_SCALE = Scale(0, 1.005, (0, 0.5, 1))


class PlotType(NamedTuple):
    """A type of panel.

    Attributes:
        draw: The function that draws a panel's data.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        has_shared_axes: Whether all panels have the same scales, so that only those at the edges of
            a grid need tick labels.
        legend_lines: The dash patterns of the panels' grey lines, by legend label.
    """

    draw: DrawFunction
    x_label: str
    y_label: str
    has_shared_axes: bool = False
    legend_lines: Mapping[str, Any] | None = None


def draw_grid(
    plot: PlotType,
    panels: Sequence[tuple[str, pd.DataFrame]],
    styles: PlotStyles,
    column_count: int = 0,
) -> Figure:
    """Return a figure with a panel of type `plot` for each (title, rows) pair in `panels`.

    `styles` maps models to plot styles. If `column_count` is 0, it follows from the panel count.
    """
    panel_count = len(panels)
    column_count = column_count or (
        panel_count if panel_count <= 3 else 2 if panel_count == 4 else 3 if panel_count <= 9 else 0
    )
    column_count = column_count or (4 if panel_count <= 16 else 5 if panel_count <= 25 else 6)
    left, spacing = 0.62, 0.16 if plot.has_shared_axes and column_count > 3 else 0.36
    side = min(
        (FIGURE_WIDTH - left - 0.14 + spacing) / column_count - spacing,
        2.1 if panel_count > 2 else 2.9,
    )
    grid_width = column_count * (side + spacing) - spacing
    canvas = Canvas(max(left + grid_width + 0.14, 4.6))
    left += (canvas.width - left - grid_width - 0.14) / 2
    panels = [(wrap_text(title, side + spacing - 0.05), rows) for title, rows in panels]
    title_height = 0.34 if any("\n" in title for title, _ in panels) else 0.22
    pitch = title_height + side + (0.06 if plot.has_shared_axes else 0.18)
    for index, (title, rows) in enumerate(panels):
        row, column = divmod(index, column_count)
        box = Box(left + column * (side + spacing), row * pitch + title_height, side, side)
        panel = plot.draw(canvas, box, rows, styles)
        panel.draw_title(title, spacing - 0.05)
        panel.draw_x_axis(not plot.has_shared_axes or index + column_count >= panel_count)
        panel.draw_y_axis(not plot.has_shared_axes or column == 0)
    bottom = (panel_count - 1) // column_count * pitch + title_height + side
    canvas.draw_text(left + grid_width / 2, bottom + 0.26, plot.x_label, ha="center")
    canvas.draw_text(
        left - 0.48,
        (title_height + bottom) / 2,
        plot.y_label,
        ha="center",
        va="center",
        rotation=90,
    )
    plotted_models = {model for _, rows in panels for model in rows["model"].unique()}
    legend_styles = {model: style for model, style in styles.items() if model in plotted_models}
    return canvas.to_figure(
        canvas.draw_legend(bottom + 0.38, legend_styles, lines=plot.legend_lines)
    )


def draw_roc_panel(canvas: Canvas, box: Box, points: pd.DataFrame, styles: PlotStyles) -> PlotPanel:
    """Draw each model's ROC `points` in `box`, with the text of any `legend` column in a corner."""
    panel = PlotPanel(canvas, box, RATE_SCALE, RATE_SCALE)
    panel.draw_reference_line([0, 1], [0, 1])
    for style, (x, y) in _iter_model_series(points, styles, "false_positive_rate", "sensitivity"):
        panel.draw_line(
            [0, *x, 1], [0, *y, 1], style.colour, 0.9 if len(x) > MAX_MARKED_POINTS else 0.5
        )
        if len(x) <= MAX_MARKED_POINTS:
            panel.draw_markers(x, y, style, size=2)
        else:
            _mark_curve(panel, x, y, style, styles)
    if "legend" in points:
        legends = dict(zip(points["model"], points["legend"], strict=True))
        models = [name for name in reversed(list(styles)) if name in legends]
        # A long list would cross the diagonal, unless its widest entries are the lowest.
        if len(models) > 3:
            models.sort(key=lambda name: -measure_text_width(legends[name].replace("\t", " ")))
        for index, model in enumerate(models):
            legend_y = box.bottom - 0.07 - 0.092 * index
            name, _, value = legends[model].rpartition("\t")
            # Lower legend entries are further from the diagonal, so they can be wider.
            max_width = box.width - min(0.5 + 0.092 * index, 0.8)
            label = f"{truncate_text(name, max_width, SMALL_FONT_SIZE)} {value}"
            canvas.draw_text(box.right - 0.1, legend_y, label, SMALL_FONT_SIZE, ha="right")
            canvas.draw_markers([box.right - 0.04, legend_y], styles[model])
    return panel


def draw_calibration_panel(
    canvas: Canvas, box: Box, points: pd.DataFrame, styles: PlotStyles
) -> PlotPanel:
    """Draw each model's calibration `points` in `box`, on log axes if any bin's risk is below 5%.

    The column `curve` names each row's table: `BINS`, or optionally `SMOOTH` or `DISTRIBUTION`.
    """
    tables = points["curve"].to_numpy()

    def list_series(table: str, *columns: str) -> list[tuple[PlotStyle, list[Floats]]]:
        is_selected = tables == table
        if not is_selected.any():
            return []
        return list(_iter_model_series(points, styles, *columns, mask=is_selected))

    bins = list_series(BINS, "mean_risk", "observed_risk", "lower", "upper")
    smooth = list_series(SMOOTH, "predicted", "observed", "lower", "upper")
    histograms = list_series(DISTRIBUTION, "lower", "upper", "proportion")
    bin_values = np.hstack([columns for _, columns in bins])
    log = bool(np.nanmin(bin_values[:2]) < 0.05)
    values = np.hstack([bin_values.ravel(), *(columns[0] for _, columns in smooth)])
    # A log axis would otherwise give most of its length to risks that are far below every bin's.
    values = values[values >= np.nanmin(bin_values) / 2] if log else values
    scale = Scale.from_values(values, log=log, percent=True, tick_count=3 if box.width < 1.2 else 5)
    strip_fraction = DISTRIBUTION_HEIGHT * bool(histograms)
    panel = PlotPanel(canvas, box._replace(height=box.height * (1 - strip_fraction)), scale, scale)
    panel.draw_reference_line([scale.low, scale.high], [scale.low, scale.high])
    for style, (x, y, lower, upper) in smooth:
        panel.draw_band(x, lower, upper, style.colour)
        panel.draw_line(x, y, style.colour, 0.7 if box.width < 1.2 else 1)
    smoothed_styles = [style for style, _ in smooth]
    for style, (x, y, lower, upper) in bins:
        limits = panel.to_canvas(x, lower), panel.to_canvas(x, upper)
        panel.draw_error_bars(*limits, style.colour, 0.3)
        if style not in smoothed_styles:
            panel.draw_line(x, y, style.colour, 0.7)
        panel.draw_markers(x, y, style, size=1.6 if box.width < 1.2 else 2.6)
    if histograms:
        strip = Box(box.left, panel.box.bottom, box.width, box.height * strip_fraction)
        _draw_histograms(PlotPanel(canvas, strip, scale, Scale(0, 1.15, ())), histograms)
    # The returned panel has the axes, which span the strip too.
    return PlotPanel(canvas, box, scale, scale.extend_low(strip_fraction))


def _draw_histograms(strip: PlotPanel, histograms: list[tuple[PlotStyle, list[Floats]]]) -> None:
    """Draw each series of lower limits, upper limits and proportions, as a density along x."""
    outlines = []
    for style, (lower, upper, proportion) in histograms:
        edges = np.column_stack([lower, upper])
        widths = np.diff(strip.x.normalize_values(edges)).ravel()
        is_visible = (upper > strip.x.low) & (lower < strip.x.high) & (proportion >= 0)
        if not is_visible.any():
            continue
        edges = np.clip(edges[is_visible], strip.x.low, strip.x.high)
        density = proportion[is_visible] / widths[is_visible]
        x, y = np.repeat(edges.ravel(), 2), np.outer(density, [0, 1, 1, 0]).ravel()
        # Adjacent bars share one step, and only a gap returns to the baseline.
        is_adjacent = np.append(edges[1:, 0] == edges[:-1, 1], False)
        is_corner = np.ones((len(edges), 4), bool)
        is_corner[:, 3], is_corner[:, 0] = ~is_adjacent, ~np.roll(is_adjacent, 1)
        outlines.append((style, x[is_corner.ravel()], y[is_corner.ravel()]))
    max_density = max((y.max() for _, _, y in outlines), default=0) or 1
    strip.canvas.draw_line(
        strip.to_canvas([strip.x.low, strip.x.high], strip.y.high), LIGHT_GREY, 0.4
    )
    for style, x, y in outlines:
        strip.canvas.draw_area(strip.to_canvas(x, y / max_density), style.colour)
        strip.canvas.draw_line(strip.to_canvas(x, y / max_density), style.colour, 0.4)


def draw_decision_panel(
    canvas: Canvas, box: Box, points: pd.DataFrame, styles: PlotStyles
) -> PlotPanel:
    """Draw each model's net benefit `points` in `box`, with the treat-all and treat-none curves."""
    tick_count = 3 if box.width < 1.2 else 4 if box.width < 2.5 else 7
    max_net_benefit = np.nanmax(points[["net_benefit", "treat_all"]])
    x = Scale.from_values(points["threshold"], log=True, percent=True, tick_count=tick_count)
    y = Scale.from_values(
        np.array([-0.1, 1]) * 100 * max(float(max_net_benefit), 1e-6), tick_count=tick_count + 1
    )
    panel, first_point = PlotPanel(canvas, box, x, y), points.iloc[points["threshold"].argmin()]
    risk = first_point["treat_all"] * (1 - first_point["threshold"]) + first_point["threshold"]
    thresholds = np.geomspace(x.low, min(x.high, 0.99), 40)
    panel.draw_line([x.low, x.high], 0, GREY, 0.5)
    panel.draw_line(thresholds, 100 * (risk - thresholds) / (1 - thresholds), GREY, 0.6, DASHED)
    # Disclosure control drops the column `n` from the curves that it thins.
    is_thinned = "n" not in points
    for style, (threshold, net_benefit) in _iter_model_series(
        points, styles, "threshold", "net_benefit"
    ):
        # A straight line across a wide gap would fall below the treat-all curve.
        gaps = np.flatnonzero(threshold[1:] > 2 * threshold[:-1]) + 1
        for segment in np.split(np.arange(len(net_benefit)), gaps):
            panel.draw_line(
                threshold[segment],
                100 * net_benefit[segment],
                style.colour,
                0.5 if is_thinned else 0.9,
            )
        if is_thinned:
            is_visible = 100 * net_benefit >= y.low
            panel.draw_markers(
                threshold[is_visible], 100 * net_benefit[is_visible], style, size=1.6
            )
        else:
            _mark_curve(panel, threshold, 100 * net_benefit, style, styles)
    return panel


def make_trend_drawer(all_points: pd.DataFrame, column: str, share_x: bool = True) -> DrawFunction:
    """Return a function that draws `value` and its CI against `column` for each model.

    The y scale spans `all_points`, the rows of all panels. If `share_x`, so does the x scale.
    """
    # The widest CIs are truncated, so that they do not compress the other values.
    limits = all_points["lower"].quantile(0.1), all_points["upper"].quantile(0.9)
    y = Scale.from_values([*all_points["value"], *limits], tick_count=4)
    all_steps = np.unique(all_points[column])

    def draw_trend(canvas: Canvas, box: Box, points: pd.DataFrame, styles: PlotStyles) -> PlotPanel:
        steps = all_steps if share_x else np.unique(points[column])
        x = Scale.from_values(steps)
        x = replace(x, ticks=list(steps)) if len(steps) <= 5 else x
        panel = PlotPanel(canvas, box, x, y)
        panel.draw_reference_line([x.low, x.high], 0.5)
        series = list(
            _iter_model_series(
                points.sort_values(column), styles, column, "value", "lower", "upper"
            )
        )
        for index, (style, (step, value, lower, upper)) in enumerate(series):
            # The models are offset, so that their CIs do not hide each other.
            step = step + (x.high - x.low) * 0.05 * ((len(series) - 1) / 2 - index) / len(series)
            limits = panel.to_canvas(step, lower), panel.to_canvas(step, upper)
            panel.draw_error_bars(*limits, style.pale.colour, 0.35)
            panel.draw_line(step, value, style.colour, 0.7)
            panel.draw_markers(step, value, style, size=1.6 if box.width < 1.2 else 2.8)
        return panel

    return draw_trend


def _mark_curve(
    panel: PlotPanel, x: Floats, y: Floats, style: PlotStyle, styles: PlotStyles
) -> None:
    """Draw one marker on a curve, staggered by model so that overlapping curves stay visible."""
    points = panel.to_canvas(x, y)
    arc_lengths = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
    marker_arc_length = arc_lengths[-1] * (
        0.15 + 0.7 * (list(styles.values()).index(style) + 0.5) / len(styles)
    )
    marker_x, marker_y = (
        np.interp(marker_arc_length, arc_lengths, coordinates) for coordinates in points.T
    )
    if marker_y <= panel.box.bottom:
        panel.canvas.draw_markers(
            [marker_x, marker_y], style, size=2 if panel.box.width < 1.2 else 3
        )


def _iter_model_series(
    table: pd.DataFrame, styles: PlotStyles, *columns: str, mask: Bools | bool = True
) -> Iterator[tuple[PlotStyle, list[Floats]]]:
    """Yield each model's style and `columns` where `mask`, with the first model last (on top)."""
    models: Any = table["model"].to_numpy()
    values = [table[name].to_numpy(float) for name in columns]
    for model in reversed(list(styles)):
        if (is_model := (models == model) & mask).any():
            yield styles[model], [column[is_model] for column in values]


ROC = PlotType(draw_roc_panel, "1 − specificity", "Sensitivity", has_shared_axes=True)
CALIBRATION = PlotType(draw_calibration_panel, "Predicted risk", "Observed risk")
DECISION = PlotType(
    draw_decision_panel,
    "Risk threshold (logarithmic scale)",
    "Net benefit per 100 participants",
    legend_lines={"Treat all": DASHED, "Treat none": "solid"},
)
