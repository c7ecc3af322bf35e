"""Figures of many small panels, drawn without Matplotlib Axes.

A report has hundreds of panels. An Axes for each makes it about 70% slower to draw, and about 110%
with constrained layout. So a panel is only a rectangle on a canvas, and the lines and markers of
all panels share a few artists. Canvas coordinates are inches from the top left corner; font sizes,
line widths and marker sizes are points.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from riskbench.core.arrays import Floats
from riskbench.report.fonts import measure_text_width, select_families
from riskbench.report.style import FONT_SIZE, GREY, SMALL_FONT_SIZE, TEXT_COLOUR, PlotStyle

#: In inches: the length of a tick mark, and the height of a line of text.
TICK_LENGTH, LINE_HEIGHT = 0.035, 0.115
DASHED = (0, (3, 2))
AREA_OPACITY = 0.14
#: Separates lines within one path, which is much faster to draw than many paths.
LINE_BREAK = np.full((1, 2), np.nan)
#: In points. A title is reduced to this size before it is elided.
MIN_TITLE_SIZE = 5


class Box(NamedTuple):
    """A rectangle in canvas coordinates."""

    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height


@dataclass(frozen=True)
class Scale:
    """An axis from `low` to `high`, linear or `log`. `percent` labels `ticks` as percentages."""

    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False
    percent: bool = False

    @classmethod
    def from_values(
        cls, values: ArrayLike, *, log: bool = False, percent: bool = False, tick_count: int = 5
    ) -> Self:
        """Return a scale that spans the finite `values` plus 5%, with about `tick_count` ticks."""
        valid = np.ravel(np.asarray(values, float))
        valid = valid[np.isfinite(valid) & ((valid > 0) | (not log))]
        valid = valid if len(valid) else np.array([0.5, 1])
        low, high = (np.log10 if log else np.positive)([valid.min(), valid.max()])
        margin = 0.05 * (high - low) or 0.05 * abs(high) or 0.05
        low, high = low - margin, high + margin
        if log:
            low, high = 10**low, 10**high
        tick_values = _locate_log_ticks(low, high, tick_count) if log else []
        if len(tick_values) < 2:
            candidates = MaxNLocator(tick_count, steps=[1, 2, 5, 10]).tick_values(low, high)
            tick_values = [round(tick, 12) for tick in candidates if low <= tick <= high]
        return cls(low, high, tick_values, log, percent)

    def normalize_values(self, values: ArrayLike) -> Floats:
        """Return `values`, in the same shape, normalised so that `low` is 0 and `high` is 1."""
        values, limits = np.asarray(values, float), np.array([self.low, self.high])
        if self.log:
            values, limits = np.log(np.maximum(values, 1e-300)), np.log(limits)
        return (values - limits[0]) / (limits[1] - limits[0])

    def extend_low(self, fraction: float) -> Self:
        """Return a scale whose lowest `fraction` is below this one's range, with the same ticks."""
        ratio = fraction / (1 - fraction)
        if self.log:
            return replace(self, low=self.low * (self.low / self.high) ** ratio)
        return replace(self, low=self.low - (self.high - self.low) * ratio)

    def format_tick(self, tick: float) -> str:
        """Return the label of `tick`. On a linear scale, non-zero labels have equal precision."""
        text = f"{100 * tick:.4g}%" if self.percent else f"{tick + 0:.4g}"
        if tick and not (self.log or self.percent):
            decimals = max(len(np.format_float_positional(t).partition(".")[2]) for t in self.ticks)
            text = f"{tick:.{decimals}f}"
        return text.replace("-", "−")


def _locate_log_ticks(low: float, high: float, max_count: int) -> list[float]:
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for multiples in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [tick for tick in np.outer(powers, multiples).ravel() if low <= tick <= high]
        if len(ticks) <= max_count:
            break
    return ticks[:: -(-len(ticks) // max_count) or 1]


def truncate_text(text: str, width: float, size: float = FONT_SIZE) -> str:
    """Return `text` on one line, with its middle elided to fit `width` inches at font `size`."""
    label = text = " ".join(text.split())
    for end_length in range(min(len(text) // 2, 60), 0, -1):
        if measure_text_width(label, size) <= width:
            break
        label = f"{text[:end_length]}…{text[-end_length:]}"
    return label


def wrap_text(text: str, width: float) -> str:
    """Return `text`, broken before a parenthesis, or after the last word within `width` inches."""
    if "\n" in text or measure_text_width(text) <= width:
        return text
    name, bracket, qualifier = text.partition(" (")
    if bracket and max(map(measure_text_width, (name, qualifier))) <= width:
        return f"{name}\n({qualifier}"
    breaks = [match.end() for match in re.finditer("[ _/]", text)]
    index = max((end for end in breaks if measure_text_width(text[:end]) <= width), default=0)
    return f"{text[:index]}\n{text[index:]}" if index else text


def clip_polyline(points: Floats, box: Box) -> Floats:
    """Return the parts of the line through `points` (n, 2) inside `box`, separated by NaN rows."""
    low, high = np.array(box[:2]), np.array([box.right, box.bottom])
    if not ((points < low) | (points > high)).any():
        return points
    starts, steps = points[:-1], np.diff(points, axis=0)
    # The Liang-Barsky algorithm. A step of 0 gives infinite crossings, of the appropriate signs.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.sort([(low - 1e-9 - starts) / steps, (high + 1e-9 - starts) / steps], axis=0)
    first, last = crossings[0].max(axis=1).clip(0, 1), crossings[1].min(axis=1).clip(0, 1)
    segments = (
        starts[:, None] + np.column_stack([first, last, last * np.nan])[..., None] * steps[:, None]
    )
    is_inside = first < last
    is_continued = is_inside & (last == 1) & np.append(is_inside[1:] & (first[1:] == 0), False)
    is_end = is_inside & ~is_continued
    vertices: Floats = segments[np.column_stack([is_inside, is_end, is_end])]
    return vertices


class Canvas:
    """A figure `width` inches wide. Draw from the top down, then call `to_figure`."""

    def __init__(self, width: float) -> None:
        self.width, self._figure, self._canvas_to_figure = width, Figure(), Affine2D()
        self._transform = self._canvas_to_figure + self._figure.transFigure
        self._lines: dict[tuple[int, str, float, Any], list[Floats]] = defaultdict(list)
        self._areas: dict[str, list[Path]] = defaultdict(list)
        self._markers: dict[tuple[PlotStyle, bool, float], list[Floats]] = defaultdict(list)

    def draw_text(
        self, x: float, y: float, text: str, size: float = FONT_SIZE, **style: Any
    ) -> None:
        """Draw `text` at (`x`, `y`) and font `size`. `style` has Matplotlib `Text` properties."""
        style = {"va": "center_baseline", "color": TEXT_COLOUR, **style}
        self._figure.text(x, y, text, size=size, transform=self._transform, zorder=5, **style)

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
        """Join `points`, of shape (n, 2), at the z-order `layer`, clipped to `clip_box`."""
        vertices = np.asarray(points, float)
        vertices = clip_polyline(vertices, clip_box) if clip_box else vertices
        self._lines[layer, colour, width, dashes] += [vertices, LINE_BREAK]

    def draw_area(self, points: Floats, colour: str) -> None:
        """Fill the polygon `points`, of shape (n, 2), with translucent `colour` behind the data."""
        self._areas[colour].append(Path(points))

    def draw_markers(
        self, points: ArrayLike, style: PlotStyle, hollow: bool = False, size: float = 3
    ) -> None:
        """Draw a marker of `style` at each of `points`, of shape (n, 2) or (2,)."""
        self._markers[style, hollow, size].append(np.reshape(points, (-1, 2)))

    def draw_rectangle(self, box: Box, fill: str, edge: str = "none") -> None:
        """Draw `box` behind everything else, in the colours `fill` and `edge`."""
        style: dict[str, Any] = {"fc": fill, "ec": edge, "lw": 0.6, "zorder": 0}
        self._figure.add_artist(Rectangle(box[:2], *box[2:], transform=self._transform, **style))

    def draw_legend(
        self,
        top: float,
        styles: Mapping[str, PlotStyle],
        hollow: str = "",
        pale: str = "",
        lines: Mapping[str, Any] | None = None,
    ) -> float:
        """Add a centred legend of `styles` below `top`, and return the y coordinate of its bottom.

        `hollow` and `pale`, if given, are the labels of hollow and pale markers. `lines` has the
        dash patterns of grey lines, by label.
        """
        entries = [(style.label or name, style, False) for name, style in styles.items()]
        entries += [(hollow, PlotStyle(GREY, "o"), True)] if hollow else []
        entries += [(pale, PlotStyle(GREY, "o").pale, False)] if pale else []
        labels = [truncate_text(name, self.width - 0.6) for name, _, _ in entries]
        handles = [_create_markers([], [], style, is_hollow, 4) for _, style, is_hollow in entries]
        for label, dashes in (lines or {}).items():
            labels.append(label)
            handles.append(Line2D([], [], color=GREY, linewidth=0.6, linestyle=dashes))
        legend = self._figure.legend(
            handles,
            labels,
            loc="upper center",
            bbox_to_anchor=(self.width / 2, top),
            bbox_transform=self._transform,
            ncols=_count_legend_columns(labels, self.width - (0.5 if lines else 0.2)),
            prop={"family": select_families("".join(labels)), "size": FONT_SIZE},
            labelcolor=TEXT_COLOUR,
            borderaxespad=0,
            handlelength=1.3 if lines else 0.8,
            handletextpad=0.5,
            columnspacing=1.5,
        )
        return top + legend.get_window_extent().height / self._figure.dpi + 0.03

    def to_figure(self, height: float) -> Figure:
        """Return the finished figure, `height` inches tall. Call it once."""
        self._figure.set_size_inches(self.width, height)
        self._canvas_to_figure.scale(1 / self.width, -1 / height).translate(0, 1)
        for colour, paths in self._areas.items():
            area = PathPatch(Path.make_compound_path(*paths), fc=colour, lw=0, alpha=AREA_OPACITY)
            area.set(transform=self._transform, zorder=0.5, snap=False)
            self._figure.add_artist(area)
        for (layer, colour, width, dashes), vertices in self._lines.items():
            x, y = np.concatenate(vertices).T
            line = Line2D(x, y, lw=width, ls=dashes, color=colour, solid_capstyle="butt")
            line.set(transform=self._transform, zorder=layer, snap=False)
            self._figure.add_artist(line)
        for marker_key, point_arrays in self._markers.items():
            x, y = np.concatenate(point_arrays).T
            markers = _create_markers(x, y, *marker_key)
            markers.set(transform=self._transform, zorder=4)
            self._figure.add_artist(markers)
        return self._figure


def _create_markers(
    x: ArrayLike, y: ArrayLike, style: PlotStyle, hollow: bool, size: float
) -> Line2D:
    """Return unconnected markers. Squares and diamonds are reduced to match the others' area."""
    properties: dict[str, Any] = {"mfc": "white" if hollow else style.colour, "mec": style.colour}
    properties |= {"marker": style.marker, "ms": size * (0.85 if style.marker in "sD" else 1)}
    return Line2D(x, y, linestyle="none", markeredgewidth=0.6, snap=False, **properties)


def _count_legend_columns(labels: Sequence[str], max_width: float) -> int:
    """Return the column count that gives `labels` the fewest rows within `max_width` inches."""
    entry_widths = np.array([measure_text_width(label) + 0.28 for label in labels])
    for row_count in range(1, len(labels)):
        # Matplotlib fills a legend column by column.
        columns = np.array_split(entry_widths, -(-len(labels) // row_count))
        if sum(column.max() for column in columns) <= max_width:
            return len(columns)
    return 1


@dataclass(frozen=True)
class PlotPanel:
    """A `box` on a `canvas`, whose methods take data coordinates on the scales `x` and `y`."""

    canvas: Canvas
    box: Box
    x: Scale
    y: Scale

    def to_canvas(self, x: ArrayLike, y: ArrayLike) -> Floats:
        """Return the canvas coordinates of `x` and `y`, broadcast together, in shape (..., 2)."""
        canvas_x = self.box.left + self.box.width * self.x.normalize_values(x)
        canvas_y = self.box.bottom - self.box.height * self.y.normalize_values(y)
        return np.stack(np.broadcast_arrays(canvas_x, canvas_y), axis=-1)

    def draw_line(
        self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 0.9, dashes: Any = "solid"
    ) -> None:
        """Draw a curve through (`x`, `y`), clipped to the panel."""
        self.canvas.draw_line(
            self.to_canvas(x, y), colour, width, dashes, layer=3, clip_box=self.box
        )

    def draw_band(self, x: Floats, lower: Floats, upper: Floats, colour: str) -> None:
        """Shade the area between `lower` and `upper` along `x`, clamped to the panel."""
        is_defined = np.isfinite(x + lower + upper)
        if is_defined.any():
            edges = self.to_canvas(x, lower)[is_defined], self.to_canvas(x, upper)[is_defined][::-1]
            limits = self.box[:2], (self.box.right, self.box.bottom)
            self.canvas.draw_area(np.clip(np.concatenate(edges), *limits), colour)

    def draw_reference_line(self, x: ArrayLike, y: ArrayLike) -> None:
        """Draw a dashed reference line through (`x`, `y`), behind the data."""
        self.canvas.draw_line(self.to_canvas(x, y), GREY, 0.5, DASHED, layer=1, clip_box=self.box)

    def draw_error_bars(
        self, starts: Floats, ends: Floats, colour: str, width: float = 0.7
    ) -> None:
        """Draw clipped error bars from `starts` to `ends`: canvas coordinates, of shape (n, 2)."""
        low, high = self.box[:2], (self.box.right, self.box.bottom)
        path = np.stack([starts, ends, np.full_like(starts, np.nan)], axis=1)
        path = path[np.isfinite(path[:, :2]).all(axis=(1, 2))]
        if len(path):
            self.canvas.draw_line(np.clip(path.reshape(-1, 2), low, high), colour, width, layer=3)

    def draw_markers(
        self, x: ArrayLike, y: ArrayLike, style: PlotStyle, hollow: bool = False, size: float = 3
    ) -> None:
        """Draw a marker of `style` at each (`x`, `y`), clamped to the panel. NaN is skipped."""
        points = np.clip(self.to_canvas(x, y), self.box[:2], (self.box.right, self.box.bottom))
        self.canvas.draw_markers(points[np.isfinite(points).all(axis=-1)], style, hollow, size)

    def draw_x_axis(self, labelled: bool = True, name: str = "") -> None:
        """Draw the x axis, its label `name` and, if `labelled`, tick labels that do not overlap."""
        box = self.box
        self.canvas.draw_line([(box.left, box.bottom), (box.right, box.bottom)])
        min_label_x = 0.0
        for tick, (x, y) in zip(
            self.x.ticks, self.to_canvas(self.x.ticks, self.y.low), strict=True
        ):
            self.canvas.draw_line([(x, y), (x, y + TICK_LENGTH)])
            label = self.x.format_tick(tick)
            half_width = measure_text_width(label, SMALL_FONT_SIZE) / 2
            if labelled and x - half_width >= min_label_x:
                self.canvas.draw_text(x, y + 0.095, label, SMALL_FONT_SIZE, ha="center")
                min_label_x = x + half_width + 0.03
        if name:
            label = truncate_text(name, box.width + 0.3)
            self.canvas.draw_text(box.left + box.width / 2, box.bottom + 0.24, label, ha="center")

    def draw_y_axis(self, labelled: bool = True, name: str = "") -> None:
        """Draw the y axis, its label `name` and, if `labelled`, tick labels."""
        box = self.box
        self.canvas.draw_line([(box.left, box.top), (box.left, box.bottom)])
        for tick, (x, y) in zip(
            self.y.ticks, self.to_canvas(self.x.low, self.y.ticks), strict=True
        ):
            self.canvas.draw_line([(x - TICK_LENGTH, y), (x, y)])
            if labelled:
                label = self.y.format_tick(tick)
                self.canvas.draw_text(
                    x - TICK_LENGTH - 0.015, y, label, SMALL_FONT_SIZE, ha="right"
                )
        if name:
            centre_y = box.top + box.height / 2
            self.canvas.draw_text(
                box.left - 0.42, centre_y, name, ha="center", va="center", rotation=90
            )

    def draw_title(self, text: str, overhang: float = 0.25) -> None:
        """Draw `text` above the panel, at most `overhang` inches wider. Later lines are smaller."""
        box, lines = self.box, text.split("\n")
        for index, line in enumerate(lines):
            size: float = SMALL_FONT_SIZE if index else FONT_SIZE
            if (width := measure_text_width(line, size)) > box.width + overhang:
                size = max(size * (box.width + overhang) / width - 0.05, MIN_TITLE_SIZE)
            y = box.top - 0.09 - LINE_HEIGHT * (len(lines) - 1 - index)
            label = truncate_text(line, box.width + overhang, size)
            self.canvas.draw_text(box.left + box.width / 2, y, label, size, ha="center")

    def draw_placeholder(self, text: str) -> None:
        """Draw the placeholder `text` in the centre of an empty panel."""
        centre = self.box.left + self.box.width / 2, self.box.top + self.box.height / 2
        self.canvas.draw_text(*centre, text, SMALL_FONT_SIZE, ha="center", va="center", color=GREY)
