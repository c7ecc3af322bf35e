"""The Word document of a page: selected sections' text, and all tables, numbered."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from riskbench.report.cross_references import flatten_text
from riskbench.report.table_layout import compute_table_layout
from riskbench.report.word_file import Style, WordFile

MANUSCRIPT_FILE = "methods_and_tables.docx"
#: The start of the file stems of the baseline characteristics, which journals expect as Table 1.
BASELINE_STEM = "characteristics"

type Block = Mapping[str, Any]


class _Table(NamedTuple):
    """A table's `block`, and its caption as a `title` and a `legend`."""

    block: Block
    title: str
    legend: str


def write_manuscript(
    path: Path, title: str, label: str, sections: Sequence[Block], text_sections: Sequence[str]
) -> None:
    """Write the Word document of a page to `path`.

    It has the text, the main tables, the collapsed ones as supplementary, and the appendices.

    Args:
        path: The output file.
        title: The page's title.
        label: The label for the header of every page, or "".
        sections: `Page.sections`.
        text_sections: The titles of the sections whose text is included, in order.
    """
    tables = [
        table
        for section in sections
        if not section["is_appendix"]
        for table in _iter_tables(section)
    ]
    tables.sort(key=lambda table: not table.block["stem"].startswith(BASELINE_STEM))
    groups = {
        ("Tables", ""): [table for table in tables if not table.block["collapsed"]],
        ("Supplementary tables", "S"): [table for table in tables if table.block["collapsed"]],
    }
    appendices = [section for section in sections if section["is_appendix"]]
    appendix_tables = [table for section in appendices for table in _iter_tables(section)]
    numbers = {
        table.block["anchor"]: f"Table {prefix}{number}"
        for (_, prefix), group in [*groups.items(), (("", "A"), appendix_tables)]
        for number, table in enumerate(group, start=1)
    }
    writer = _ManuscriptWriter(WordFile(label), numbers)
    writer.file.add_paragraph(title, Style.TITLE)
    for section_title in text_sections:
        for section in sections:
            if section["title"] == section_title:
                writer.add_text(section)
    for (heading, _), group in groups.items():
        writer.add_tables(group, {"title": heading, "blocks": []})
    for section in appendices:
        writer.add_tables(list(_iter_tables(section)), section)
    writer.file.save(path)


class _ManuscriptWriter(NamedTuple):
    """Adds a page's blocks to `file`. `numbers` has each table's name, by anchor."""

    file: WordFile
    numbers: Mapping[str, str]

    def add_text(self, section: Block, *, is_heading_required: bool = False) -> None:
        """Add the title and the text of `section`. Without text, the title is optional."""
        blocks = [block for block in section["blocks"] if block["kind"] not in ("table", "figure")]
        # A subheading may have had only tables and figures.
        blocks = [
            block
            for block, following in pairwise([*blocks, {"kind": "heading"}])
            if not block["kind"] == following["kind"] == "heading"
        ]
        if blocks or is_heading_required:
            self.file.add_paragraph(section["title"], Style.HEADING)
        for block in blocks:
            style = {"heading": Style.SUBHEADING, "items": Style.BULLET}.get(block["kind"])
            for text in block["texts"] if style is Style.BULLET else [block["text"]]:
                self.file.add_paragraph(flatten_text(text, self.numbers), style or Style.TEXT)

    def add_tables(self, tables: Sequence[_Table], introduction: Block) -> None:
        """Add any `tables` on a new page, after the text of the section `introduction`."""
        for index, (block, title, legend) in enumerate(tables):
            rows = [[flatten_text(cell, self.numbers) for cell in row] for row in block["rows"]]
            layout = compute_table_layout(block["headers"], rows, block["numeric"])
            self.file.set_orientation(is_landscape=layout.is_landscape, new_page=not index)
            if not index:
                self.add_text(introduction, is_heading_required=True)
            number = self.numbers[block["anchor"]]
            truncation_note = f"Only the first {len(rows):,} rows are shown. " * block["cut"]
            for part_index, widths in enumerate(layout.parts):
                self.file.add_paragraph(
                    f" {legend}." if legend and not part_index else "",
                    Style.CAPTION,
                    bold_prefix=f"{number}, continued." if part_index else f"{number}. {title}.",
                )
                note = f"{truncation_note}CSV file: {block['stem']}.csv."
                self.file.add_table(block["headers"], rows, block["numeric"], widths, note)


def _iter_tables(section: Block) -> Iterator[_Table]:
    """Yield the tables of `section`.

    The caption of a collapsed table starts with its title. Any other is titled by its headings.
    """
    subheading = ""
    for block in section["blocks"]:
        if block["kind"] == "heading":
            subheading = block["text"]
        elif block["kind"] == "table":
            legend, titles = block["caption"].removesuffix("."), [section["title"], subheading]
            if block["collapsed"]:
                title, _, legend = legend.partition(". ")
                titles = [subheading, title]
            yield _Table(block, ": ".join(filter(None, titles)), legend)
