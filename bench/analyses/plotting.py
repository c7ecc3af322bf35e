"""Matplotlib helpers shared by the analysis figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from riskbench.analyses.names import HEALTHY, truncate_text
from riskbench.report.style import BAND_COLOUR, COLOURS, FIGURE_WIDTH, GREY, LIGHT_GREY, MARKERS

DIVERGING, SEQUENTIAL = "RdBu_r", "Blues"
ROW_INCHES = 0.135
MAX_LABEL_LENGTH = 58
MAX_LABELS, MAX_COLOURED_SIGNATURES = 60, 6


def create_figure(height: float, width: float = FIGURE_WIDTH) -> Figure:
    """Create a constrained-layout figure of `height` by `width` inches."""
    return Figure(figsize=(width, height), layout="constrained")


def choose_column_count(panel_count: int) -> int:
    """Return at most four columns, or three where that fills the rows better."""
    return 3 if panel_count in (5, 6, 9) else min(panel_count, 4)


def create_panel_grid(
    figure: Figure, panel_count: int, column_count: int, **subplot_options: Any
) -> list[Axes]:
    """Add `panel_count` panels to `figure` in `column_count` columns; return them in row order."""
    panels = list(
        figure.subplots(
            -(-panel_count // column_count), column_count, squeeze=False, **subplot_options
        ).flat
    )
    for index in range(panel_count, len(panels)):
        panels[index].remove()
        if index >= column_count:
            panels[index - column_count].tick_params(labelbottom=True)
    return panels[:panel_count]


def pivot_in_order(table: pd.DataFrame, rows: str, columns: str, values: str) -> pd.DataFrame:
    """Pivot `table`, keeping `rows` and `columns` in order of first appearance."""
    pivoted = table.pivot(index=rows, columns=columns, values=values)
    return pivoted.reindex(index=table[rows].unique(), columns=table[columns].unique())


def create_symmetric_norm(
    values: pd.DataFrame, centre: float = 0.0, min_half_range: float = 1e-3
) -> Normalize:
    """Return a colour scale symmetric about `centre`; `min_half_range` keeps noise pale."""
    half_range = np.nanmax(np.abs(values.to_numpy(float) - centre), initial=min_half_range)
    return Normalize(centre - half_range, centre + half_range)


def draw_heatmap(
    panel: Axes,
    cells: pd.DataFrame,
    scale: Normalize,
    label: str,
    colormap_name: str = DIVERGING,
    texts: pd.DataFrame | None = None,
) -> None:
    """Draw `cells` on `panel`, with missing values in grey and optional cell `texts`.

    Column labels are rotated if they would overlap. An empty `label` omits the colour bar.
    """
    values = cells.to_numpy(float)
    palette = colormaps[colormap_name].with_extremes(bad=LIGHT_GREY)
    image = panel.imshow(values, palette, scale, aspect="auto", interpolation="none")
    label_rows(panel, list(cells.index))
    names = [truncate_text(str(name), MAX_LABEL_LENGTH) for name in cells.columns]
    if len(names) > MAX_LABELS:
        panel.set_xticks([])
    elif len(names) * max(len(line) for name in names for line in name.split("\n")) <= 50:
        panel.set_xticks(range(len(names)), names)
    else:
        panel.set_xticks(range(len(names)), names, rotation=90, size=6)
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    for (row, column), text in np.ndenumerate([] if texts is None else texts.to_numpy()):
        if isinstance(text, str) and text:
            is_dark = np.dot(palette(scale(values[row, column]))[:3], [0.3, 0.6, 0.1]) < 0.5
            text_options: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False}
            panel.text(
                column, row, text, color="white" if is_dark else "black", size=6, **text_options
            )
    if not label:
        return
    bar = panel.figure.colorbar(image, ax=panel, label=label, shrink=0.7, aspect=25, pad=0.02)
    bar.outline.set_visible(False)
    bar.ax.yaxis.set_major_locator(MaxNLocator(5, symmetric=scale.vmin == -(scale.vmax or 0)))


def label_rows(panel: Axes, names: Sequence[object]) -> None:
    """Label the y axis of `panel` with truncated `names`, from top to bottom."""
    labels = [truncate_text(str(name), MAX_LABEL_LENGTH) for name in names]
    panel.set_yticks(range(len(names)), labels, size=6.5)
    panel.set_ylim(len(names) - 0.5, -0.5)


def plot_dots(table: pd.DataFrame, rows: str, axes: Mapping[str, Mapping[str, str]]) -> Figure:
    """Plot one panel per entry of `axes`, which maps axis labels to {column: legend label}."""
    figure = create_figure(0.9 + ROW_INCHES * len(table))
    panels = create_panel_grid(figure, len(axes), len(axes), sharey=True)
    for panel, (label, columns) in zip(panels, axes.items(), strict=True):
        for row in range(0, len(table), 2):
            panel.axhspan(row - 0.5, row + 0.5, color=BAND_COLOUR, linewidth=0)
        for (column, name), colour, marker in zip(columns.items(), COLOURS, MARKERS, strict=False):
            # Hollow markers keep coincident points visible.
            marker_style: dict[str, Any] = {"color": colour, "mfc": "none", "mew": 0.8, "ms": 4}
            panel.plot(table[column], range(len(table)), marker, label=name, **marker_style)
        panel.set_xlabel(label)
        panel.xaxis.set_major_locator(MaxNLocator(8 // len(axes), steps=[1, 2, 5, 10]))
        panel.tick_params(axis="y", length=0)
        if len(columns) > 1:
            panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(columns))
    label_rows(panels[0], list(table[rows]))
    return figure


def plot_deviation_curves(
    table: pd.DataFrame,
    group_column: str,
    time_column: str,
    prefix: str = "",
    colour_reference: pd.DataFrame | None = None,
) -> Figure:
    """Plot `deviation` against `time_column`, with one panel per value of `group_column`.

    The signatures with the largest deviations, in `colour_reference` if given, are coloured. The
    healthy signature would dominate the scale, so only its mean is printed.
    """
    is_healthy = table["signature"] == HEALTHY
    healthy, table = table[is_healthy].groupby(group_column)["deviation"].mean(), table[~is_healthy]
    groups = dict(list(table.groupby(group_column, sort=False)))
    columns = len(groups) if len(groups) <= 5 else 4
    figure = create_figure(0.8 + 2 * -(-len(groups) // columns))
    ranked = table if colour_reference is None else colour_reference
    max_deviation = ranked["deviation"].abs().groupby(ranked["signature"], sort=False).max()
    colours = assign_colours(max_deviation.drop(HEALTHY, errors="ignore"))
    panels = create_panel_grid(figure, len(groups), columns, sharex=True, sharey=True)
    for index, (panel, (group, group_table)) in enumerate(zip(panels, groups.items(), strict=True)):
        curves = pivot_in_order(group_table, time_column, "signature", "deviation")
        others = curves.drop(columns=list(colours))
        if others.size:
            panel.plot(others, color=LIGHT_GREY, linewidth=0.7)[0].set_label("Other signatures")
        panel.axhline(0, color=GREY, linewidth=0.6)
        for name, colour in colours.items():
            panel.plot(curves[name], color=colour, linewidth=1.3, label=name)
        title = truncate_text(prefix + str(group), 90 // columns)
        subtitle = f"n = {group_table['n'].iloc[0]:,}\nHealthy {healthy[group]:+z.3f}".replace(
            "-", "−"
        )
        panel.set_title(f"{title}\n{subtitle}", size=7)
        panel.set_xlabel("Age" if time_column == "age" else "Years before the event")
        if index % columns == 0:
            panel.set_ylabel("θ minus the reference")
    if time_column != "age":
        panels[0].set_xticks(curves.index)
        panels[0].invert_xaxis()
    handles, labels = panels[0].get_legend_handles_labels()
    grey_line_count = len(handles) - len(colours)
    order = (
        [*handles[grey_line_count:], *handles[:grey_line_count]],
        [*labels[grey_line_count:], *labels[:grey_line_count]],
    )
    figure.legend(*order, loc="outside lower center", ncols=2, fontsize=6.5)
    return figure


def assign_colours(sizes: "pd.Series[float]") -> dict[str, str]:
    """Assign colours to the signatures with the largest `sizes`.

    If all signatures get a colour, they keep the fit's order, so that colours match across figures.
    """
    largest = (
        sizes if len(sizes) <= MAX_COLOURED_SIGNATURES else sizes.nlargest(MAX_COLOURED_SIGNATURES)
    )
    return dict(zip(largest.index, COLOURS, strict=False))


def start_x_axis_at_zero(panel: Axes) -> None:
    """Start the x axis of `panel` at zero, with a 5% right margin."""
    panel.set_xlim(0, 1.05 * panel.get_xlim()[1])


def set_log_rate_axis(panel: Axes) -> None:
    """Give `panel` a logarithmic y axis with decimal tick labels."""
    panel.set_yscale("log")
    low, high = panel.get_ylim()
    steps = (1, 2, 5) if high / low < 30 else (1,)
    panel.yaxis.set_major_locator(LogLocator(subs=steps, numticks=6))
    panel.yaxis.set_minor_locator(NullLocator())
    panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))


def add_legend_above(panel: Axes) -> None:
    """Put a legend in the title area of `panel`, labelled by each line's gid.

    Matplotlib would omit a line whose label begins with an underscore.
    """
    lines = [line for line in panel.lines if line.get_gid()]
    names = [truncate_text(str(line.get_gid()), 32) for line in lines]
    spacing: dict[str, Any] = {"labelspacing": 0.15, "handlelength": 1, "borderaxespad": 0}
    position: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (-0.04, 1)}
    panel.legend(lines, names, fontsize=5.5, **position, **spacing).set_in_layout(False)
    panel.set_title(" ", y=1, pad=20)
