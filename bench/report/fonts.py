"""Font selection: DejaVu Sans, then installed fonts for the characters that it lacks.

Matplotlib falls back along a list of font families. This module chooses the list.
"""

import string
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools import subset  # type: ignore[import-untyped]
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, FontProperties, fontManager
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from riskbench.report.style import FONT_SIZE

DEFAULT_FAMILY = "DejaVu Sans"
SUBSET_CHARACTERS = frozenset(string.printable + "−…")


@contextmanager
def create_subset_font() -> Iterator[Path]:
    """Yield the path of a temporary DejaVu Sans that has only `SUBSET_CHARACTERS`.

    Matplotlib subsets the font for every PDF, and starting from the complete font makes a report
    about 70% slower.
    """
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, "subset.ttf")
        path.write_bytes(_build_font_subset())
        yield path


def set_fonts(figure: Figure, subset_path: Path | None = None) -> set[str]:
    """Set the fonts of all text in `figure`, and return the characters that no font has.

    `subset_path`, from `create_subset_font`, is used if it has all of the figure's characters.
    """
    texts = figure.findobj(Text)
    characters = {character for text in texts for character in text.get_text()}
    # An Axes creates its tick labels only when it is drawn, so their characters are unknown.
    if subset_path and characters <= SUBSET_CHARACTERS and not figure.axes:
        for text in texts:
            text.get_fontproperties().set_file(subset_path)
    elif len(families := select_families(characters)) > 1:
        for text in texts:
            text.set_fontfamily(families)
    return {character for character in characters if _find_family(character) is None}


def select_families(characters: Iterable[str]) -> list[str]:
    """Return the font families that cover `characters`, in Matplotlib's fallback order."""
    families = filter(None, map(_find_family, sorted(characters)))
    return list(dict.fromkeys([DEFAULT_FAMILY, *families]))


def measure_text_width(text: str, size: float = FONT_SIZE) -> float:
    """Return the width in inches of `text` at a font `size` in points, ignoring kerning."""
    return size * sum(map(_measure_advance_width, text))


@cache
def _measure_advance_width(character: str) -> float:
    """Return the advance width in inches per point of font size. Whitespace counts as an n."""
    glyph = "n" if character.isspace() or not character.isprintable() else character
    font = FontProperties(family=select_families(glyph), size=100)
    with_glyph, without_glyph = (
        text_to_path.get_text_width_height_descent(text, font, False)[0]
        for text in (f"|{glyph}|", "||")
    )
    return (with_glyph - without_glyph) / 100 / 72


@cache
def _find_family(character: str) -> str | None:
    """Return the first font family that has `character`, or None."""

    def has_glyph(path: str) -> bool:
        return bool(font_manager.get_font(path).get_char_index(ord(character)))

    if not character.isprintable() or has_glyph(font_manager.findfont(DEFAULT_FAMILY)):
        return DEFAULT_FAMILY
    return next((font.name for font in _list_system_fonts() if has_glyph(font.fname)), None)


@cache
def _list_system_fonts() -> list[FontEntry]:
    """Return the installed fonts in Matplotlib's font list, upright regular sans-serif first."""
    paths = set(font_manager.findSystemFonts())
    # Matplotlib caches its list on disk, and does not notice fonts that are installed later.
    for path in paths - {font.fname for font in fontManager.ttflist}:
        # It cannot load some fonts, such as colour emoji.
        with suppress(OSError, RuntimeError):
            fontManager.addfont(path)
    # macOS's LastResort font has a placeholder for every character.
    fonts = [f for f in fontManager.ttflist if f.fname in paths and "LastResort" not in f.name]
    return sorted(
        fonts, key=lambda f: (f.style != "normal", f.weight != 400, "Sans" not in f.name, f.fname)
    )


@cache
def _build_font_subset() -> bytes:
    options = subset.Options(name_IDs=["*"], glyph_names=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "GPOS", "GSUB", "MATH"]
    subsetter, buffer = subset.Subsetter(options), BytesIO()
    subsetter.populate(text="".join(SUBSET_CHARACTERS))
    with subset.load_font(font_manager.findfont(DEFAULT_FAMILY), options) as font:
        subsetter.subset(font)
        font.save(buffer)
    return buffer.getvalue()
