"""The Word document has the page's tables and text, literally and reproducibly."""

import re
import time
from zipfile import ZipFile

import docx
import numpy as np
import pandas as pd
import pytest
from docx.enum.section import WD_ORIENT

from riskbench.report import table_layout
from riskbench.report.cross_references import append_citation
from riskbench.report.page import MAX_TABLE_ROWS, open_page
from tests.report.inspection import extract_text, find_leaks

LITERAL_TEXTS = [
    "<w:b/> & </w:t></w:r>",
    '{ INCLUDETEXT "notes.txt" }',
    "</w:pPr> &amp; ]]>",
    "=1+1",
    "糖尿病",
]


def write_document(directory, *tables, text="Text.", simulated=False):
    """Write a page with `tables` and a Methods section, and return the path of its document."""
    with open_page(directory, text, simulated=simulated, manuscript_sections=["Methods"]) as page:
        page.add_section("Results")
        page.add_paragraph("Only on the page.")
        for name, table, collapsed in tables:
            page.add_table(name, table, f"About {text}", collapsed=collapsed)
        page.add_section("Methods")
        page.add_heading(text)
        page.add_paragraph(append_citation("See.", page.find_references("*.csv")))
        page.add_list([text])
    return directory / "methods_and_tables.docx"


def read_cells(table):
    return [[cell.text for cell in row.cells] for row in table.rows]


def test_tables_are_numbered_and_cited_with_the_characteristics_first(tmp_path):
    tables = [
        (name, pd.DataFrame({"name": [name], "n": [1500]}), name == "details")
        for name in ("overview", "details", "characteristics")
    ]
    document = docx.Document(write_document(tmp_path, *tables, simulated=True))
    assert list(map(read_cells, document.tables)) == [
        [["name", "n"], [name, "1,500"]] for name in ("characteristics", "overview", "details")
    ]
    assert [p.text for p in document.paragraphs if p.style.name == "Caption"] == [
        "Table 1. Results. About Text.",
        "Table 2. Results. About Text.",
        "Table S1. About Text.",
    ]
    texts = [paragraph.text for paragraph in document.paragraphs]
    assert "See (Table 2; Table S1; Table 1)." in texts
    assert "Only on the page." not in texts
    assert {section.header.paragraphs[0].text for section in document.sections} == {
        "Simulated cohort"
    }
    assert all(len(table._tbl.xpath("w:tr[1]//w:tblHeader")) == 1 for table in document.tables)
    assert 'href="methods_and_tables.docx"' in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [*((text, text) for text in LITERAL_TEXTS), ("a\x13b\x15\x00\tc\n", "a\ufffdb\ufffd\ufffd c ")],
)
def test_text_is_literal_everywhere(tmp_path, text, expected):
    table = "a", pd.DataFrame({text: [text]}), False
    document = docx.Document(write_document(tmp_path, table, text=text, simulated=text))
    assert read_cells(document.tables[0]) == [[expected], [expected]]
    assert [paragraph.text for paragraph in document.paragraphs].count(expected) == 3
    assert document.sections[0].header.paragraphs[0].text == expected
    assert not document.element.xpath("//w:fldSimple | //w:fldChar | //w:instrText | //w:hyperlink")


def test_the_file_is_reproducible_and_has_no_properties(tmp_path, monkeypatch):
    first = write_document(tmp_path / "a")
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert write_document(tmp_path / "b").read_bytes() == first.read_bytes()
    with ZipFile(first) as archive:
        assert not [name for name in archive.namelist() if name.startswith("docProps")]


def test_wide_tables_are_split_in_landscape_and_long_ones_are_truncated(tmp_path):
    estimates = {f"metric {index}": ["0.712 (0.690 to 0.734)"] for index in range(12)}
    wide = pd.DataFrame({"Model": ["Cox"], **estimates})
    long = pd.DataFrame({"row": range(MAX_TABLE_ROWS + 1)})
    path = write_document(tmp_path, ("wide", wide, False), ("long", long, True))
    document = docx.Document(path)
    first, second = (read_cells(table)[0] for table in document.tables[:2])
    assert (second[0], first + second[1:]) == ("Model", list(wide.columns))
    assert [section.orientation for section in document.sections] == [
        WD_ORIENT.PORTRAIT,
        WD_ORIENT.LANDSCAPE,
        WD_ORIENT.PORTRAIT,
    ]
    assert len(document.tables[2].rows) == MAX_TABLE_ROWS + 1
    assert "Only the first 400 rows are shown. CSV file: long.csv" in extract_text(path)


def test_every_column_is_within_the_margins():
    random = np.random.default_rng(0)
    for _ in range(200):
        count = random.integers(1, 25)
        headers, cells = (
            [" ".join(["W" * random.integers(0, 30)] * random.integers(1, 9)) for _ in range(count)]
            for _ in range(2)
        )
        layout = table_layout.compute_table_layout(headers, [cells], random.random(count) < 0.5)
        available = 728.5 if layout.is_landscape else 481.9
        assert set().union(*layout.parts) == set(range(count))
        assert all(sum(part.values()) <= available + 1e-6 for part in layout.parts)


def test_the_disclosure_check_reads_the_document(tmp_path):
    path = write_document(tmp_path, ("a", pd.DataFrame({"a": ["7 people"]}), False), text="P4711")
    for other in set(tmp_path.iterdir()) - {path}:
        other.unlink()
    messages = " ".join(find_leaks(tmp_path, ["P4711"]))
    assert re.search(r"methods_and_tables.docx: id P4711.*7 people", messages)
