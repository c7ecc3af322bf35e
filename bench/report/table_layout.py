"""The orientation and column widths of a table on A4 paper. All lengths are in points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PAGE_SIZE, PAGE_MARGIN = (595.3, 841.9), 56.7
PORTRAIT_WIDTH, LANDSCAPE_WIDTH = (length - 2 * PAGE_MARGIN for length in PAGE_SIZE)
FONT_SIZE, CELL_MARGIN = 8.5, 3.5
#: A longer word is broken, so that one cell cannot push the other columns off the page.
MAX_WORD_WIDTH = 150
#: Text wraps to no less than this width, or to more if it would take over `MAX_LINE_COUNT` lines.
MIN_TEXT_WIDTH, MAX_LINE_COUNT = 75, 3
#: Upper bounds on the widths of Times New Roman, in ems. Any other character counts as 1.
CHARACTER_WIDTHS = {
    **dict.fromkeys("0123456789bdghknopquvxy_*–$#", 0.5),
    **dict.fromkeys("acesz?", 0.45),
    **dict.fromkeys(" .,", 0.25),
    **dict.fromkeys("fijlrtI:;'()[]/-", 0.34),
    **dict.fromkeys("+−±<>=≤≥", 0.57),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZwm", 0.78),
}
BOLD_WIDTH_RATIO = 1.12


class TableLayout(NamedTuple):
    """A table's orientation, and for each of its `parts`, the widths by column index.

    There are several parts if the columns do not fit across a landscape page.
    """

    is_landscape: bool
    parts: list[dict[int, float]]


def compute_table_layout(
    headers: Sequence[str], rows: Sequence[Sequence[str]], is_numeric: Sequence[bool]
) -> TableLayout:
    """Return a layout in which no cell of a numeric column wraps.

    Each part repeats the leading text columns, which identify a row.
    """
    columns = [{row[index] for row in rows} for index in range(len(headers))]
    bounds = list(map(_compute_width_bounds, headers, columns, is_numeric))
    minimum, preferred = np.array(bounds).reshape(-1, 2).T
    is_landscape = bool(minimum.sum() > PORTRAIT_WIDTH)
    available = LANDSCAPE_WIDTH if is_landscape else PORTRAIT_WIDTH
    is_key = ~np.logical_or.accumulate(is_numeric) & (minimum.cumsum() <= available / 2)
    key_count = max(int(is_key.sum()), 1)
    groups = [list(range(min(key_count, len(headers))))]
    for index in range(key_count, len(headers)):
        if minimum[[*groups[-1], index]].sum() > available:
            groups.append(list(range(key_count)))
        groups[-1].append(index)
    parts = []
    for group in groups:
        widths, deficits = minimum[group], preferred[group] - minimum[group]
        # Columns share the spare width equally, and one that needs less passes the rest on.
        for rank, column in enumerate(np.argsort(deficits, kind="stable")):
            widths[column] += min(
                deficits[column], (available - widths.sum()) / (len(group) - rank)
            )
        # A table that nearly fills the line is aligned with both margins.
        widths *= min(available / max(widths.sum(), 1), 1.25)
        parts.append(dict(zip(group, widths.tolist(), strict=True)))
    return TableLayout(is_landscape, parts)


def _compute_width_bounds(header: str, cells: set[str], is_numeric: bool) -> tuple[float, float]:
    """Return a column's minimum width, and the width for unwrapped cells and a two-line header."""
    header_width = BOLD_WIDTH_RATIO * _estimate_width(header)
    cell_width = max(map(_estimate_width, cells), default=0)
    word_widths = [BOLD_WIDTH_RATIO * _estimate_width(word) for word in header.split()]
    if is_numeric:
        wrapped_width = cell_width
    else:
        word_widths += map(_estimate_width, set(" ".join(cells).split()))
        wrapped_width = max(min(cell_width, MIN_TEXT_WIDTH), cell_width / MAX_LINE_COUNT)
    minimum = min(max(wrapped_width, header_width / MAX_LINE_COUNT, *word_widths), MAX_WORD_WIDTH)
    preferred = min(max(minimum, cell_width, 0.6 * header_width), LANDSCAPE_WIDTH)
    padding = 2 * CELL_MARGIN + 1
    return minimum + padding, preferred + padding


def _estimate_width(text: str) -> float:
    return FONT_SIZE * sum([CHARACTER_WIDTHS.get(character, 1) for character in text])
