"""The report's figures on Matplotlib Axes, in data coordinates, so that users can restyle them.

The report draws on a `Canvas` without Axes, which is faster.
"""

import textwrap
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from riskbench.core.arrays import Floats
from riskbench.report.curves import PlotStyles, PlotType
from riskbench.report.figures import Panels
from riskbench.report.fonts import set_fonts
from riskbench.report.forest_plots import FLAG_COLUMNS, PAGE_HEIGHT, ForestPlot
from riskbench.report.panel_layout import (
    AREA_OPACITY,
    DASHED,
    Box,
    Canvas,
    PlotPanel,
    Scale,
    wrap_text,
)
from riskbench.report.style import (
    BAND_COLOUR,
    FIGURE_WIDTH,
    GREY,
    RC_PARAMS,
    TEXT_COLOUR,
    PlotStyle,
)
from riskbench.report.view import ReportView

DOTS_PER_INCH = 150
#: In inches: the side of a curve's panel, and the height of the titles, x axis and legend.
PANEL_SIDE, MARGIN_HEIGHT = 2.3, 1.1


class NotebookFigure(Figure):
    """A figure that Jupyter displays whether or not pyplot is imported."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


class AxesForestPlot(ForestPlot):
    """A forest plot with an Axes per panel. The y coordinate is the index of the row."""

    @rc_context(RC_PARAMS)
    def to_figure(self) -> Figure:
        plotted, (row, panel, series) = self.plotted_rows, self.key_columns
        rows = [name for name in self.rows if name in set(plotted[row])]
        styles = {name: s for name, s in self.styles.items() if name in set(plotted[series])}
        height = min(len(rows) * (0.09 * len(styles) + 0.1), 1.5 * PAGE_HEIGHT)
        width = min(2 + 3 * len(self.panels), FIGURE_WIDTH)
        figure = _create_figure(width, max(height, 0.6) + MARGIN_HEIGHT)
        grid = figure.subplots(1, len(self.panels), sharex=True, sharey=True, squeeze=False)[0]
        values = [*plotted[["value", "lower", "upper"]].to_numpy(float).flat, self.reference_value]
        scale = Scale.from_values(np.array(values, float), log=self.log, percent=self.percent)
        indices = {name: index for index, name in enumerate(rows)}
        offsets = dict(zip(styles, np.linspace(-0.45, 0.45, len(styles) + 2)[1:], strict=False))
        panel_width = (width - self._measure_label_width()) / len(grid) - 0.1
        for axes, (key, title) in zip(grid, self.panels.items(), strict=True):
            for index in range(0, len(rows), 2):
                axes.axhspan(index - 0.5, index + 0.5, color=BAND_COLOUR, linewidth=0, zorder=0)
            if self.reference_value is not None:
                axes.axvline(self.reference_value, color=GREY, linewidth=0.5, linestyle=DASHED)
            groups = plotted[plotted[panel] == key].groupby([series, *FLAG_COLUMNS], sort=False)
            for (name, hollow, pale), estimates in groups:
                style = styles[str(name)].pale if pale else styles[str(name)]
                y = estimates[row].map(indices).to_numpy(float) + offsets[str(name)]
                value, lower, upper = estimates[["value", "lower", "upper"]].to_numpy(float).T
                axes.hlines(y, lower, upper, style.colour, linewidth=0.7, label=style.label)
                axes.plot(value, y, label=style.label, **_get_marker(style, bool(hollow), 3.4))
            axes.set_title(wrap_text(title, panel_width))
            axes.set_xlabel(textwrap.fill(self.axis_label, max(int(17 * panel_width), 12)))
            axes.tick_params(axis="y", length=0)
            axes.spines["left"].set_visible(False)
        _set_scale(grid[0], "x", scale)
        labels = ["\n".join(self._labels[name]) for name in rows]
        grid[0].set_yticks(range(len(rows)), labels, parse_math=False)
        grid[0].set_ylim(max(len(rows), 1) - 0.5, -0.5)
        grey, (hollow_label, pale_label) = PlotStyle(GREY, "o"), self.flag_labels
        flags = {hollow_label: _get_marker(grey, True), pale_label: _get_marker(grey.pale)}
        _add_legend(figure, styles, {label: style for label, style in flags.items() if label})
        return figure


class AxesView(ReportView):
    """A view whose forest plots have Axes."""

    def build_forest_plot(self, table: Any, tasks: Sequence[str], **options: Any) -> ForestPlot:
        return AxesForestPlot(**vars(super().build_forest_plot(table, tasks, **options)))


class _RecordingCanvas(Canvas):
    """Records what a `PlotType` draws in one panel, to draw it again on an Axes."""

    def __init__(self) -> None:
        self.lines: list[tuple[Floats, dict[str, Any]]] = []
        self.areas: list[tuple[Floats, str]] = []

    def draw_line(
        self,
        points: ArrayLike,
        colour: str = TEXT_COLOUR,
        width: float = 0.6,
        dashes: Any = "solid",
        *,
        layer: int = 2,
        clip_box: Box | None = None,
    ) -> None:
        style = {"color": colour, "linewidth": width, "linestyle": dashes, "zorder": layer}
        self.lines.append((np.asarray(points, float), style))

    def draw_area(self, points: Floats, colour: str) -> None:
        self.areas.append((points, colour))

    def draw_markers(
        self, points: ArrayLike, style: PlotStyle, hollow: bool = False, size: float = 3
    ) -> None:
        self.lines.append((np.reshape(points, (-1, 2)), _get_marker(style, hollow, size)))

    def draw_on_axes(self, axes: Axes, panel: PlotPanel, styles: PlotStyles) -> None:
        """Draw the recorded artists of `panel`. Those of a model have its label."""
        labels = {style.colour: style.label for style in styles.values()}
        for points, colour in self.areas:
            x, y = _convert_to_data(panel, points)
            axes.fill(x, y, color=colour, alpha=AREA_OPACITY, linewidth=0, label=labels.get(colour))
        for points, style in self.lines:
            axes.plot(*_convert_to_data(panel, points), label=labels.get(style["color"]), **style)
        _set_scale(axes, "x", panel.x)
        _set_scale(axes, "y", panel.y)


@rc_context(RC_PARAMS)
def draw_axes_grid(plot: PlotType, panels: Panels, styles: PlotStyles) -> Figure:
    """Return the figure of `curves.draw_grid`, with an Axes for each title and rows in `panels`."""
    column_count = len(panels) if len(panels) <= 3 else int(np.ceil(np.sqrt(len(panels))))
    row_count = -(-len(panels) // column_count)
    width = max(PANEL_SIDE * column_count + 0.3, 3.6)
    side = (width - 0.3) / column_count
    figure = _create_figure(width, side * row_count + MARGIN_HEIGHT / 2)
    for index, (title, rows) in enumerate(panels):
        axes, canvas = figure.add_subplot(row_count, column_count, index + 1), _RecordingCanvas()
        canvas.draw_on_axes(axes, plot.draw(canvas, Box(0, 0, side, side), rows, styles), styles)
        axes.set_title(wrap_text(title, side - 0.6))
        axes.set_xlabel(plot.x_label * (index + column_count >= len(panels)))
        axes.set_ylabel(plot.y_label * (index % column_count == 0))
    models = {model for _, rows in panels for model in rows["model"].unique()}
    lines = {
        label: {"color": GREY, "linewidth": 0.6, "linestyle": dashes}
        for label, dashes in (plot.legend_lines or {}).items()
    }
    _add_legend(figure, {name: style for name, style in styles.items() if name in models}, lines)
    return figure


@rc_context(RC_PARAMS)
def add_title(figure: Figure, title: str) -> Figure:
    """Return `figure` with `title`, unless that is empty, and with fonts for all of its text."""
    if title:
        figure.suptitle(title)
    set_fonts(figure)
    return figure


def _create_figure(width: float, height: float) -> Figure:
    return NotebookFigure((width, height), DOTS_PER_INCH, layout="constrained")


def _get_marker(style: PlotStyle, hollow: bool = False, size: float = 4) -> dict[str, Any]:
    """Return the `Line2D` properties of unconnected markers."""
    properties: dict[str, Any] = {"color": style.colour, "marker": style.marker, "zorder": 4}
    properties |= {"linestyle": "none", "markersize": size, "markeredgewidth": 0.6}
    return properties | {"markerfacecolor": "white" if hollow else "auto"}


def _add_legend(figure: Figure, styles: PlotStyles, others: dict[str, dict[str, Any]]) -> None:
    """Add a legend of the models' `styles`, and of `others`: `Line2D` properties by label."""
    entries = [(style.label or name, _get_marker(style)) for name, style in styles.items()]
    if entries := [*entries, *others.items()]:
        labels = [label for label, _ in entries]
        handles = [Line2D([], [], label=label, **properties) for label, properties in entries]
        column_count = int(figure.get_figwidth() / (0.055 * max(map(len, labels)) + 0.5))
        figure.legend(handles, labels, loc="outside lower center", ncols=max(column_count, 1))


def _convert_to_data(panel: PlotPanel, points: Floats) -> list[Floats]:
    """Return the x and y values of canvas `points`, of shape (n, 2): the inverse of `to_canvas`."""
    box = panel.box
    fractions = (points[:, 0] - box.left) / box.width, (box.bottom - points[:, 1]) / box.height
    return [
        scale.low * (scale.high / scale.low) ** fraction
        if scale.log
        else scale.low + (scale.high - scale.low) * fraction
        for scale, fraction in zip((panel.x, panel.y), fractions, strict=True)
    ]


def _set_scale(axes: Axes, name: str, scale: Scale) -> None:
    """Give the axis `name`, "x" or "y", the limits and tick labels of `scale`."""
    axes.set(**{f"{name}scale": "log" if scale.log else "linear"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    if scale.log:
        axis.set_ticks(scale.ticks)
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(_format_percent if scale.percent else _format_tick))
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if scale.percent:
            axis.set_major_formatter(PercentFormatter(1))
    axes.set(**{f"{name}lim": (scale.low, scale.high)})


def _format_tick(value: float, position: int | None) -> str:
    return f"{value:.4g}"


def _format_percent(value: float, position: int | None) -> str:
    return f"{100 * value:.4g}%"
