"""Placement and text of legends on a canvas."""

import pandas as pd
import pytest
from pypdf import PdfReader

from riskbench.report.page import open_page
from riskbench.report.panel_layout import Canvas
from riskbench.report.style import assign_styles
from tests.report.inspection import extract_text


def draw_legend(names, width=4.6):
    canvas = Canvas(width)
    return canvas.to_figure(canvas.draw_legend(0.5, assign_styles(names)))


@pytest.mark.parametrize(
    "names",
    [["cox"], [f"model_{'x' * index}" for index in range(23)], ["a", "W" * 200, "b", "c"]],
)
def test_a_legend_lies_within_the_figure_and_below_its_top(names):
    figure = draw_legend(names)
    (legend,) = figure.legends
    bounds = legend.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
    assert len(legend.get_texts()) == len(names)
    assert 0 <= bounds.x0 < bounds.x1 <= 4.6
    assert 0 <= bounds.y0 < 0.1
    assert bounds.y1 == pytest.approx(figure.get_figheight() - 0.5)


def test_legend_labels_stay_editable_text(tmp_path):
    names = ["_private", "$a_b$", r"$\undefined$"]
    with open_page(tmp_path, "", simulated=False) as page:
        page.add_figure("legend", draw_legend(names), pd.DataFrame(), "")
        page.add_figure("empty", draw_legend([]), pd.DataFrame(), "")
    assert extract_text(tmp_path / "legend.pdf").split() == names
    fonts = PdfReader(tmp_path / "legend.pdf").pages[0]["/Resources"]["/Font"].values()
    assert {font.get_object()["/Subtype"] for font in fonts} == {"/Type0"}
