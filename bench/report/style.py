"""The colours, sizes and Matplotlib settings of all figures."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any, NamedTuple, Self

# Okabe and Ito's colours and three of Tol's, chosen for colour vision deficiency.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
# One fewer than the colours, so that a pair of colour and marker repeats only after 90 names.
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">")
TEXT_COLOUR, GREY, LIGHT_GREY, BAND_COLOUR = "#1a1a1a", "#777777", "#dddddd", "#f4f4f4"
#: A journal's full text width, in inches.
FIGURE_WIDTH = 7.2
#: Font sizes, in points.
FONT_SIZE, SMALL_FONT_SIZE = 7, 6
RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,
    # Hinting has little effect at print resolution, and slows the rendering of every glyph.
    "text.hinting": "no_hinting",
    "axes.formatter.use_mathtext": False,
    "font.size": FONT_SIZE,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    # TrueType, so that text stays editable.
    "pdf.fonttype": 42,
}


class PlotStyle(NamedTuple):
    """A series' `colour`, as `#rrggbb`, its Matplotlib `marker`, and any `label` for legends."""

    colour: str
    marker: str
    label: str = ""

    @property
    def pale(self) -> Self:
        """The same marker, with the colour at 45% opacity on white."""
        channels = (round(255 - 0.45 * (255 - value)) for value in bytes.fromhex(self.colour[1:]))
        return self._replace(colour=f"#{bytes(channels).hex()}")


def assign_styles(names: Iterable[str]) -> dict[str, PlotStyle]:
    """Return a colour and a marker for each distinct name in `names`, assigned in order."""
    return dict(
        zip(dict.fromkeys(names), map(PlotStyle, cycle(COLOURS), cycle(MARKERS)), strict=False)
    )
