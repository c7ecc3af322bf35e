"""Font fallback, forest plots and decision curves."""

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image
from pypdf import PdfReader

from riskbench.report import curves, fonts
from riskbench.report.forest_plots import ForestPlot
from riskbench.report.page import open_page
from riskbench.report.panel_layout import Box, Canvas, clip_polyline
from riskbench.report.style import assign_styles
from tests.report.inspection import extract_text

STYLES = assign_styles(["m"])


@pytest.fixture
def single_system_font(tmp_path, monkeypatch):
    """The only installed font has 病, two ems wide, and is not in matplotlib's own list."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.qCurveTo((0, 0), (0, 800), (2000, 800), (2000, 0), None)
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "ill"], pen.glyph())
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord("病"): "ill"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (2000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Toy", "styleName": "Regular", "psName": "Toy"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "toy.ttf")
    (tmp_path / "broken.ttf").write_text("no font")
    paths = list(map(str, tmp_path.glob("*.ttf")))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    caches = fonts._list_system_fonts, fonts._find_family, fonts._measure_advance_width
    for cached_function in caches:
        cached_function.cache_clear()
    yield
    for cached_function in caches:
        cached_function.cache_clear()


def draw_text_figure(text):
    canvas = Canvas(3)
    canvas.draw_text(0.1, 0.2, text)
    return canvas.to_figure(0.4)


def test_system_fonts_are_fallbacks_and_missing_glyphs_warn_once(
    single_system_font, tmp_path, caplog, recwarn
):
    with open_page(tmp_path, "", simulated=False) as page:
        with_axes = Figure((2, 1))
        with_axes.subplots().set_yticks([0], ["a病"])
        figures = {
            "sheet": draw_text_figure("a病"),
            "axes": with_axes,
            "box": draw_text_figure("심"),
            "b": draw_text_figure("심"),
        }
        for name, figure in figures.items():
            page.add_figure(name, figure, pd.DataFrame(), "")
        assert fonts.measure_text_width("病", 72) == pytest.approx(2, abs=0.02)
    for name in ("sheet", "axes"):
        pdf_fonts = PdfReader(tmp_path / f"{name}.pdf").pages[0]["/Resources"]["/Font"].values()
        assert {font.get_object()["/BaseFont"][8:] for font in pdf_fonts} == {"DejaVuSans", "Toy"}
    (note,) = caplog.messages
    assert note.startswith("No installed font has 심, so")
    assert note in extract_text(tmp_path / "index.html")
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_font_subset_renders_like_the_complete_font(tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "_list_system_fonts", None)
    with open_page(tmp_path, "", simulated=False) as page:
        for name in ("subset", "complete"):
            page.add_figure(
                name, draw_text_figure("AVATAR To_y −0.5% <b>… $a$ (7)"), pd.DataFrame(), ""
            )
            page.subset_font = None
    subset_image, complete_image = (
        np.array(Image.open(tmp_path / f"{name}.png")) for name in ("subset", "complete")
    )
    assert subset_image.min() < 100
    assert np.array_equal(subset_image, complete_image)
    assert extract_text(tmp_path / "subset.pdf") == extract_text(tmp_path / "complete.pdf")


def test_estimate_from_few_cases_is_pale_and_does_not_set_the_scale():
    values = np.array([0.7, 0.8, 0.75, 0.05])
    table = pd.DataFrame({"value": values, "lower": values - 0.01, "upper": values + 0.01})
    table = table.assign(endpoint=list("abcd"), task="t", model="m", pale=[False] * 2 + [True] * 2)
    figure = ForestPlot(table, list("abcd"), {"t": ""}, STYLES, "AUC").to_figure()
    texts = [text.get_text() for text in (*figure.texts, *figure.legends[0].texts)]
    assert min(float(text) for text in texts if text[:2] == "0.") >= 0.65
    assert "fewer than 10 cases (imprecise)" in texts
    pale = [
        line
        for line in figure.findobj(Line2D)
        if line.get_mec() == STYLES["m"].pale[0] and line.get_linestyle() == "None"
    ]
    # The estimate outside the scale has an arrow, and no marker clamped to the axis limit.
    assert {line.get_marker(): len(line.get_xdata()) for line in pale} == {"o": 1, "<": 1}


def test_a_decision_curve_is_not_joined_across_a_wide_gap():
    threshold = np.array([0.02, 0.03, 0.15, 0.2, 0.25])
    net_benefit = (0.3 - threshold) / (1 - threshold)
    points = pd.DataFrame(
        {"threshold": threshold, "net_benefit": net_benefit, "treat_all": net_benefit}
    )
    canvas = Canvas(3)
    curves.draw_decision_panel(canvas, Box(0, 0, 2, 2), points.assign(model="m"), STYLES)
    (line,) = (
        artist
        for artist in canvas.to_figure(3).artists
        if artist.get_color() == STYLES["m"].colour and artist.get_linestyle() == "-"
    )
    assert list(np.flatnonzero(np.isnan(line.get_xdata()))) == [2, 6]


def test_a_clipped_line_has_the_length_of_its_part_inside_the_box():
    random, box = np.random.default_rng(0), Box(1, 1, 2, 2)
    for _ in range(50):
        # Whole numbers give horizontal, vertical and empty segments too.
        points = random.integers(0, 4, (6, 2)) * 1.3
        clipped = clip_polyline(points, box)
        assert not ((clipped < 1 - 1e-6) | (clipped > 3 + 1e-6)).any()
        samples = np.linspace(points[:-1], points[1:], 2001)
        fractions = ((samples >= 1) & (samples <= 3)).all(axis=2).mean(axis=0)
        expected = fractions @ np.hypot(*np.diff(points, axis=0).T)
        assert np.nansum(np.hypot(*np.diff(clipped, axis=0).T)) == pytest.approx(expected, abs=0.02)
