"""One plotting function for each table of the genetic analyses."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from riskbench.analyses.genetics.loci import GENOME_WIDE_THRESHOLD
from riskbench.analyses.genetics.results import get_chromosome_sort_key
from riskbench.analyses.names import truncate_text
from riskbench.analyses.plotting import choose_column_count, create_figure, pivot_in_order
from riskbench.report.fonts import measure_text_width
from riskbench.report.style import BAND_COLOUR, COLOURS, FIGURE_WIDTH, GREY, LIGHT_GREY, TEXT_COLOUR

BLUE, ORANGE, LIGHT_BLUE = COLOURS[0], COLOURS[1], COLOURS[5]
COLOUR_BY_TRAIT_KIND = {"signature": BLUE, "disease": ORANGE}
MINUS_LOG_P = "−log₁₀ P"
MAX_PEAK_LABELS, MAX_COMBINATIONS, MAX_SETS = 12, 20, 45
MAX_ROWS, MAX_COLUMNS = 40, 30
MAX_LABEL_LENGTH, CELL_INCHES = 55, 0.17


def manhattan_figure(points: pd.DataFrame, threshold: float = GENOME_WIDE_THRESHOLD) -> Figure:
    """Plot `manhattan_points`. Rows with a `label` are marked, and the top ones are labelled."""
    figure = create_figure(2.3)
    panel = figure.subplots()
    spans = points.groupby("chromosome")["megabase"].agg(["min", "max"])
    spans = spans.loc[sorted(spans.index, key=get_chromosome_sort_key)]
    lengths = spans["max"] - spans["min"]
    widths = lengths + (lengths.sum() or 1) * 0.004
    starts, total = widths.cumsum() - widths, widths.sum()
    x = points["megabase"] + points["chromosome"].map(starts - spans["min"])
    for parity, colour in enumerate((BLUE, LIGHT_BLUE)):
        is_selected = points["chromosome"].isin(spans.index[parity::2])
        panel.plot(
            x[is_selected],
            points["log10p"][is_selected],
            ".",
            color=colour,
            mew=0,
            ms=4.5,
            rasterized=True,
        )
    log10_threshold = -np.log10(threshold)
    panel.axhline(log10_threshold, color=GREY, linewidth=0.6, linestyle="--")
    leads = points.assign(x=x, label=points.get("label")).dropna(subset="label")
    panel.plot(leads["x"], leads["log10p"], "D", color=ORANGE, mew=0, ms=3.5)
    y_max = max(points["log10p"].max(), log10_threshold) * 1.18
    _label_peaks(panel, leads, total, y_max)
    ticks = _select_spaced_ticks((starts + lengths / 2).tolist(), 0.022 * total)
    panel.set_xticks((starts + lengths / 2).iloc[ticks], spans.index[ticks])
    panel.set(xlim=(-0.01 * total, 1.005 * total), ylim=(0, y_max))
    panel.set(xlabel="Chromosome", ylabel=MINUS_LOG_P)
    return figure


def qq_figure(points: pd.DataFrame) -> Figure:
    """Plot `qq_points`, with one panel per value of an optional `trait` column."""
    traits = list(points.assign(trait=points.get("trait", "")).groupby("trait", sort=False))
    columns = choose_column_count(len(traits))
    rows = -(-len(traits) // columns)
    figure = create_figure(0.5 + 1.45 * rows, min(FIGURE_WIDTH, 0.8 + 2.1 * columns))
    for index, (trait, trait_points) in enumerate(traits):
        panel = figure.add_subplot(rows, columns, index + 1)
        panel.fill_between(
            trait_points["expected"],
            trait_points["lower"],
            trait_points["upper"],
            color=LIGHT_GREY,
            linewidth=0,
        )
        panel.plot(trait_points["expected"], trait_points["expected"], color=GREY, linewidth=0.6)
        panel.plot(
            trait_points["expected"], trait_points["observed"], ".", color=BLUE, mew=0, ms=4.5
        )
        panel.text(
            0.05, 0.9, f"λ = {trait_points['inflation'].iloc[0]:.3f}", transform=panel.transAxes
        )
        panel.set_title(str(trait).replace(" / ", " /\n"), size=7)
        panel.set(xlim=(0, None), ylim=(0, None))
    figure.supxlabel(f"Expected {MINUS_LOG_P}", size=7)
    figure.supylabel(f"Observed {MINUS_LOG_P}", size=7)
    return figure


def lead_figure(table: pd.DataFrame, threshold: float = GENOME_WIDE_THRESHOLD) -> Figure:
    """Plot `lead_cells` as a heatmap, with a star where P is below `threshold`."""
    grid = _pivot_cells(table, "lead", "trait", "log10p")
    log10_threshold = -np.log10(threshold)
    figure, panel, cells = _create_heatmap(grid, "Blues", (0, 2 * log10_threshold))
    row, column = np.nonzero(grid.to_numpy() > log10_threshold)
    panel.plot(column + 0.5, row + 0.5, "*", color="white", mew=0, ms=6)
    panel.axvline(1, color="white", linewidth=3)
    panel.get_xticklabels()[0].set_fontweight("bold")
    _add_colour_bar(figure, panel, cells, MINUS_LOG_P, "max")
    return figure


def upset_figure(overlaps: pd.DataFrame) -> Figure:
    """Plot the most frequent combinations of traits among the loci of `overlaps`.

    upsetplot 0.9 cannot draw its counts with NumPy 2.4, nor its dots with copy-on-write pandas.
    """
    membership = pd.crosstab(overlaps["locus"], [overlaps["kind"], overlaps["trait"]]) > 0
    patterns, counts = np.unique(membership.to_numpy(), axis=0, return_counts=True)
    order = np.lexsort((patterns.sum(axis=1), -counts))[:MAX_COMBINATIONS]
    within_limit = np.logical_or.accumulate(patterns[order]).sum(axis=1) <= MAX_SETS
    order = order[: max(within_limit.sum(), 1)]
    sizes, kinds = membership.sum().to_numpy(), membership.columns.get_level_values(0)
    sets = [
        int(set_index)
        for set_index in np.lexsort((-sizes, kinds != "signature"))
        if patterns[order, set_index].any()
    ]
    names = [
        truncate_text(str(name), MAX_LABEL_LENGTH)
        for name in membership.columns.get_level_values(1)[sets]
    ]
    colours, rows = [COLOUR_BY_TRAIT_KIND[kind] for kind in kinds[sets]], np.arange(len(sets))
    widths, heights = (0.9, max(0.14 * len(order), 0.8)), (1.1, max(CELL_INCHES * len(sets), 0.4))
    figure = create_figure(sum(heights) + 0.55, sum(widths) + _measure_max_width(names) + 0.5)
    grid = figure.add_gridspec(2, 2, width_ratios=widths, height_ratios=heights)
    dots = figure.add_subplot(grid[1, 1])
    intersection_panel, set_panel = figure.add_subplot(grid[0, 1]), figure.add_subplot(grid[1, 0])
    for row in rows[::2]:
        dots.axhspan(row - 0.5, row + 0.5, color=BAND_COLOUR, linewidth=0, zorder=0)
    for column, pattern in enumerate(patterns[order][:, sets]):
        dots.plot([column] * 2, rows[pattern][[0, -1]], color=TEXT_COLOUR, zorder=1)
        dots.scatter([column] * len(rows), rows, 30, np.where(pattern, colours, LIGHT_GREY), lw=0)
    intersection_panel.bar_label(
        intersection_panel.bar(range(len(order)), counts[order], 0.65, color=TEXT_COLOUR), padding=1
    )
    set_panel.barh(rows, sizes[sets], 0.6, color=colours)
    x_limits, y_limits = (-0.6, len(order) - 0.4), (len(sets) - 0.5, -0.5)
    dots.set(
        xlim=x_limits, ylim=y_limits, xticks=[], yticks=rows, yticklabels=names, frame_on=False
    )
    dots.tick_params(length=0)
    intersection_panel.set(xlim=x_limits, ylim=(0, counts.max() * 1.15), xticks=[], ylabel="Loci")
    set_panel.set(xlim=(sizes.max(), 0), ylim=y_limits, yticks=[], xlabel="Loci per trait")
    set_panel.spines["left"].set_visible(False)
    for axis in (intersection_panel.yaxis, set_panel.xaxis):
        axis.set_major_locator(MaxNLocator(3, integer=True))
    return figure


def heritability_figure(table: pd.DataFrame) -> Figure:
    """Plot the h² of `heritability` with 95% intervals, for signatures and then diseases."""
    figure = create_figure(0.9 + CELL_INCHES * len(table), FIGURE_WIDTH * 0.8)
    panel, table = figure.subplots(), table.reset_index(drop=True)
    panel.axvline(0, color=GREY, linewidth=0.6, linestyle="--")
    for (kind, estimates), marker in zip(table.groupby("kind", sort=False), "os", strict=False):
        colour = COLOUR_BY_TRAIT_KIND[str(kind)]
        panel.hlines(estimates.index, estimates["lower"], estimates["upper"], color=colour)
        panel.plot(
            estimates["h2"],
            estimates.index,
            marker,
            color=colour,
            ms=4,
            label=f"{kind}s".capitalize(),
        )
    panel.set_yticks(
        table.index, [truncate_text(name, MAX_LABEL_LENGTH) for name in table["trait"]]
    )
    panel.set(ylim=(len(table) - 0.5, -0.5), xlabel="Observed-scale h² (95% CI)")
    panel.tick_params(axis="y", length=0)
    panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


def burden_figure(table: pd.DataFrame) -> Figure:
    """Plot `log10p` by `gene` and `signature`, with a star where `significant` is true."""
    table = table.sort_values("log10p", ascending=False)
    grid = _pivot_cells(table, "gene", "signature", "log10p")
    figure, panel, cells = _create_heatmap(grid, "Blues", (0, 12))
    row, column = np.nonzero(
        _pivot_cells(table, "gene", "signature", "significant").to_numpy() == 1
    )
    panel.plot(column + 0.5, row + 0.5, "*", color="white", mew=0, ms=6)
    _add_colour_bar(figure, panel, cells, MINUS_LOG_P, "max")
    return figure


def three_way_figure(table: pd.DataFrame) -> Figure:
    """Plot `r` by `gene` and `signature` as a heatmap."""
    grid = _pivot_cells(table, "gene", "signature", "r")
    figure, panel, cells = _create_heatmap(grid, "RdBu_r", (-1, 1), cell_width=0.25)
    for (row, column), r in np.ndenumerate(grid.to_numpy()):
        if np.isfinite(r):
            text, colour = f"{r:z.2f}".replace("-", "−"), "white" if abs(r) > 0.6 else TEXT_COLOUR
            panel.text(column + 0.5, row + 0.5, text, c=colour, size=5, ha="center", va="center")
    _add_colour_bar(figure, panel, cells, "Correlation", "neither")
    return figure


def _label_peaks(panel: Axes, leads: pd.DataFrame, width: float, height: float) -> None:
    """Label the most significant `leads`, omitting labels that would overlap."""
    label_boxes: list[tuple[float, float, float]] = []
    top_leads = leads.nlargest(MAX_PEAK_LABELS, "log10p")
    for x, y, label in top_leads[["x", "log10p", "label"]].to_numpy():
        name = truncate_text(label, 20)
        half_width = (_measure_max_width([name]) / 2 + 0.04) / (FIGURE_WIDTH - 0.6) * width
        x = min(max(x, half_width), width - half_width)
        if all(
            abs(x - other_x) > half_width + other_half or abs(y - other_y) > 0.08 * height
            for other_x, other_y, other_half in label_boxes
        ):
            panel.text(x, y + 0.025 * height, name, ha="center", va="bottom", size=6.5)
            label_boxes.append((x, y, half_width))


def _select_spaced_ticks(positions: Sequence[float], min_spacing: float) -> list[int]:
    selected = [0]
    for index, position in enumerate(positions):
        if position - positions[selected[-1]] >= min_spacing:
            selected.append(index)
    return selected


def _pivot_cells(table: pd.DataFrame, rows: str, columns: str, values: str) -> pd.DataFrame:
    return pivot_in_order(table, rows, columns, values).astype(float).iloc[:MAX_ROWS, :MAX_COLUMNS]


def _create_heatmap(
    grid: pd.DataFrame,
    colormap_name: str,
    limits: tuple[float, float],
    cell_width: float = CELL_INCHES,
) -> tuple[Figure, Axes, QuadMesh]:
    """Draw `grid` with a fixed cell size, and missing values in grey."""
    rows, columns = (
        [truncate_text(str(name), MAX_LABEL_LENGTH) for name in axis] for axis in grid.axes
    )
    width, height = cell_width * len(columns), CELL_INCHES * len(rows)
    label_extents = [_measure_max_width([name]) * 0.75 for name in columns]
    left = (
        max(
            _measure_max_width(rows),
            *(extent - cell_width * i for i, extent in enumerate(label_extents)),
        )
        + 0.2
    )
    bottom = max(max(label_extents) + 0.25, 1 - height)
    size = max(left + width + 0.8, FIGURE_WIDTH * 0.8), bottom + height + 0.15
    figure = Figure(figsize=size)
    panel = figure.add_axes((left / size[0], bottom / size[1], width / size[0], height / size[1]))
    palette = colormaps[colormap_name].with_extremes(bad="#bbbbbb")
    low, high = limits
    cells = panel.pcolormesh(grid.to_numpy(), cmap=palette, vmin=low, vmax=high, ec="white", lw=0.4)
    tick_positions = np.arange(len(columns)) + 0.5
    panel.set_xticks(tick_positions, columns, rotation=45, ha="right", rotation_mode="anchor")
    panel.set_yticks(np.arange(len(rows)) + 0.5, rows)
    panel.set(ylim=(len(rows), 0), frame_on=False)
    panel.tick_params(length=0)
    return figure, panel, cells


def _add_colour_bar(figure: Figure, panel: Axes, cells: QuadMesh, label: str, extend: str) -> None:
    (width, height), box = figure.get_size_inches(), panel.get_position()
    bar = figure.add_axes(
        (box.x1 + 0.15 / width, box.y1 - 0.85 / height, 0.08 / width, 0.85 / height)
    )
    figure.colorbar(cells, bar, label=label, extend=extend, ticks=MaxNLocator(4, integer=True))


def _measure_max_width(labels: Sequence[str]) -> float:
    return max(map(measure_text_width, labels))
