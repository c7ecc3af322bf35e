"""Forest plots: point estimates with intervals, in rows and panels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from riskbench.metrics.estimate import FEW_CASES
from riskbench.report.fonts import measure_text_width
from riskbench.report.panel_layout import (
    LINE_HEIGHT,
    Box,
    Canvas,
    PlotPanel,
    Scale,
    truncate_text,
    wrap_text,
)
from riskbench.report.style import BAND_COLOUR, FIGURE_WIDTH, PlotStyle

PANEL_GAP, MAX_PANEL_WIDTH, MAX_LABEL_WIDTH = 0.16, 3.0, 2.4
#: In inches. Row spacing is reduced, down to a minimum, to fit this height.
PAGE_HEIGHT = 8.0
#: The fraction by which a scale may extend at either end to include an interval's limits.
MAX_SCALE_EXTENSION = 0.12
FLAG_COLUMNS = ["hollow", "pale"]


@dataclass(frozen=True, eq=False)
class ForestPlot:
    """A forest plot with one or more panels.

    Attributes:
        table: The estimates, with the columns `value`, `lower` and `upper`, and optionally the
            flags `hollow` and `pale`. Pale estimates have few cases and do not set the scale.
        rows: The row keys, from top to bottom.
        panels: The panel titles by key, from left to right. A title may have several lines.
        styles: The plot style of each series.
        axis_label: The label of the x axis.
        reference_value: The x value of a dashed reference line, if any.
        hollow_label: The legend label of hollow markers.
        log: Whether the x axis is logarithmic.
        percent: Whether tick labels are percentages.
        key_columns: The columns of `table` that give an estimate's row, panel and series.
        row_labels: The label of each row key that is not its own label.
    """

    table: pd.DataFrame
    rows: Sequence[str]
    panels: Mapping[str, str]
    styles: Mapping[str, PlotStyle]
    axis_label: str
    reference_value: float | None = None
    hollow_label: str = ""
    log: bool = False
    percent: bool = False
    key_columns: tuple[str, str, str] = ("endpoint", "task", "model")
    row_labels: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def plotted_rows(self) -> pd.DataFrame:
        """The rows of `table` that are plotted, with both flag columns."""
        table, (row, panel, series) = self.table, self.key_columns
        is_requested = table[row].isin(self.rows) & table[panel].isin(self.panels)
        estimates = table[
            is_requested
            & table[series].isin(self.styles)
            & (table["value"] > (0 if self.log else -np.inf))
        ]
        return estimates.assign(**{name: False for name in FLAG_COLUMNS if name not in estimates})

    @property
    def flag_labels(self) -> tuple[str, str]:
        """The legend labels of hollow and pale markers, each empty if there is no such marker."""
        hollow, pale = self.plotted_rows[FLAG_COLUMNS].any()
        return self.hollow_label * bool(hollow), f"fewer than {FEW_CASES} cases (imprecise)" * bool(
            pale
        )

    def to_figure(self) -> Figure:
        """Return the plot as a figure, with its legend."""
        plotted = self.plotted_rows
        required_width = self._measure_label_width() + len(self.panels) * (
            MAX_PANEL_WIDTH + PANEL_GAP
        )
        canvas = Canvas(float(np.clip(required_width, 4.6, FIGURE_WIDTH)))
        bottom = self.draw_panels(canvas, 0, canvas.width, 0)
        legend_styles = {
            name: style
            for name, style in self.styles.items()
            if name in set(plotted[self.key_columns[2]])
        }
        return canvas.to_figure(canvas.draw_legend(bottom, legend_styles, *self.flag_labels))

    def draw_panels(
        self, canvas: Canvas, left: float, right: float, top: float, min_height: float = 0
    ) -> float:
        """Draw the plot between `left` and `right` below `top`, and return its bottom coordinate.

        The rows together are at least `min_height` tall. All values are in inches.
        """
        plotted, (row, column, series_column) = self.plotted_rows, self.key_columns
        present = set(zip(plotted[row], plotted[series_column], strict=True))
        series_by_row = {
            r: [name for name in self.styles if (r, name) in present] for r in self.rows
        }
        series_by_row = {
            name: row_series for name, row_series in series_by_row.items() if row_series
        }
        pitch = float(
            np.clip((PAGE_HEIGHT - 0.05 * len(series_by_row)) / max(len(present), 1), 0.036, 0.075)
        )
        labels = [self._labels[name] for name in series_by_row]
        row_contents = zip(series_by_row.values(), labels, strict=True)
        heights = np.array(
            [
                max(len(row_series) * pitch + 0.05, len(lines) * LINE_HEIGHT + 0.035)
                for row_series, lines in row_contents
            ]
            or [0.4]
        )
        heights *= max(max(min_height, 0.4) / heights.sum(), 1)
        edges = np.concatenate([[0], np.cumsum(heights)])
        y_positions = {
            (name, series): (edges[i] + edges[i + 1]) / 2 + (k - (len(row_series) - 1) / 2) * pitch
            for i, (name, row_series) in enumerate(series_by_row.items())
            for k, series in enumerate(row_series)
        }
        start = left + self._measure_label_width()
        width = (right - start) / len(self.panels) - PANEL_GAP
        titles = {
            key: wrap_text(title, width + PANEL_GAP - 0.04) for key, title in self.panels.items()
        }
        top += 0.22 + 0.12 * max(title.count("\n") for title in titles.values())
        for i, lines in enumerate(labels):
            if i % 2 == 0:
                band = Box(left + 0.04, top + edges[i], right - left - 0.1, heights[i])
                canvas.draw_rectangle(band, BAND_COLOUR)
            first_line_y = top + edges[i] + (heights[i] - (len(lines) - 1) * LINE_HEIGHT) / 2
            for k, line in enumerate(lines):
                canvas.draw_text(start - 0.08, first_line_y + k * LINE_HEIGHT, line, ha="right")
        x, y = self._build_scale(plotted, 5 if width > 1.5 else 4), Scale(edges[-1], 0, ())
        for index, (key, title) in enumerate(titles.items()):
            panel = PlotPanel(
                canvas, Box(start + index * (width + PANEL_GAP), top, width, edges[-1]), x, y
            )
            panel.draw_title(title, PANEL_GAP - 0.04)
            panel.draw_x_axis()
            for tick in x.ticks:
                canvas.draw_line(panel.to_canvas(tick, [y.low, y.high]), "#e2e2e2", 0.4, layer=1)
            if self.reference_value is not None:
                panel.draw_reference_line(self.reference_value, [y.low, y.high])
            panel_rows = plotted[plotted[column] == key]
            if panel_rows.empty:
                panel.draw_placeholder("No\nestimate")
            for (series, hollow, pale), estimates in panel_rows.groupby(
                [series_column, *FLAG_COLUMNS], sort=False
            ):
                marker_y = [y_positions[row_key, str(series)] for row_key in estimates[row]]
                style = self.styles[str(series)]
                style = style.pale if pale else style
                panel.draw_error_bars(
                    panel.to_canvas(estimates["lower"], marker_y),
                    panel.to_canvas(estimates["upper"], marker_y),
                    style.colour,
                )
                for is_truncated, edge, arrow in (
                    (estimates["lower"] < x.low, x.low, "<"),
                    (estimates["upper"] > x.high, x.high, ">"),
                ):
                    if is_truncated.any():
                        panel.draw_markers(
                            edge,
                            np.array(marker_y)[is_truncated],
                            PlotStyle(style.colour, arrow),
                            size=1.8,
                        )
                visible_values = estimates["value"].where(estimates["value"].between(x.low, x.high))
                panel.draw_markers(
                    visible_values, marker_y, style, bool(hollow), min(3.4, 62 * pitch)
                )
        canvas.draw_text(
            (start + right - PANEL_GAP) / 2, top + edges[-1] + 0.24, self.axis_label, ha="center"
        )
        return top + edges[-1] + 0.36

    @cached_property
    def _labels(self) -> dict[str, list[str]]:
        """Each plotted row's label, as one or two lines."""
        lines = {
            name: wrap_text(" ".join(self.row_labels.get(name, name).split()), MAX_LABEL_WIDTH)
            for name in self.plotted_rows[self.key_columns[0]].unique()
        }
        return {
            k: [truncate_text(line, MAX_LABEL_WIDTH) for line in v.split("\n")]
            for k, v in lines.items()
        }

    def _measure_label_width(self) -> float:
        widths = (measure_text_width(line) for lines in self._labels.values() for line in lines)
        return max(widths, default=0) + 0.18

    def _build_scale(self, plotted: pd.DataFrame, tick_count: int) -> Scale:
        plotted = plotted if plotted["pale"].all() else plotted[~plotted["pale"]]
        # A few very wide intervals are truncated, so that they do not compress the others.
        tail_fraction = 0.1 if len(plotted) > 20 else 0
        limits = (
            plotted["lower"].quantile(tail_fraction),
            plotted["upper"].quantile(1 - tail_fraction),
        )
        values = np.array([*plotted["value"], *limits, self.reference_value], float)
        all_limits = plotted[["lower", "upper"]].to_numpy(float).ravel()
        is_near = (
            np.abs(Scale.from_values(values, log=self.log).normalize_values(all_limits) - 0.5)
            < 0.5 + MAX_SCALE_EXTENSION
        )
        values = np.append(values, all_limits[is_near])
        return Scale.from_values(values, log=self.log, percent=self.percent, tick_count=tick_count)
