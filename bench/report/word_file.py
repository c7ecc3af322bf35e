"""A writer of Word files with paragraphs and journal-style tables.

python-docx provides the package and the styles. The body is built as one XML string, because its
API for cells takes 90 µs per cell, and a report can have tens of thousands.
"""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from html import escape
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from riskbench.report.table_layout import CELL_MARGIN, FONT_SIZE, PAGE_MARGIN, PAGE_SIZE

if TYPE_CHECKING:
    from docx.document import Document

FONT = "Times New Roman"
TWIPS_PER_POINT = 20
#: A table with at most this many rows is kept on one page.
MAX_UNBROKEN_ROWS = 24
#: The characters that XML cannot hold, and the other control characters.
CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
#: The parts of python-docx's template that are kept. The others include its author and dates.
RETAINED_RELATIONSHIPS = ("/officeDocument", "/styles", "/settings", "/numbering", "/theme")
RULE = 'w:val="single" w:sz="6" w:space="0" w:color="000000"'


class Style(StrEnum):
    """The paragraph styles, by name."""

    TITLE = "Title"
    HEADING = "Heading 1"
    SUBHEADING = "Heading 2"
    TEXT = "Body Text"
    BULLET = "List Bullet"
    CAPTION = "Caption"
    CELL = "Table Text"
    NUMBER = "Table Number"
    NOTE = "Table Note"


#: The font size, and the space before and after, in points.
STYLE_DIMENSIONS = {
    Style.TITLE: (16, 0, 12),
    Style.HEADING: (13, 16, 6),
    Style.SUBHEADING: (11, 12, 4),
    Style.TEXT: (11, 0, 8),
    Style.BULLET: (11, 0, 6),
    Style.CAPTION: (9.5, 14, 5),
    Style.CELL: (FONT_SIZE, 1, 1),
    Style.NUMBER: (FONT_SIZE, 1, 1),
    Style.NOTE: (FONT_SIZE, 3, 6),
}


class WordFile:
    """A document that is built in reading order, with `page_header` on every page.

    All text is literal: it is never interpreted as markup or as a field.
    """

    def __init__(self, page_header: str) -> None:
        self._page_header, self._is_landscape = page_header, False
        self._elements: list[str] = []

    def add_paragraph(self, text: str, style: Style = Style.TEXT, *, bold_prefix: str = "") -> None:
        """Add a paragraph of `bold_prefix` and then `text`."""
        runs = _format_run(bold_prefix, is_bold=True) + _format_run(text)
        self._elements.append(f"<w:p><w:pPr>{_format_style(style)}</w:pPr>{runs}</w:p>")

    def set_orientation(self, *, is_landscape: bool, new_page: bool = False) -> None:
        """Continue in this orientation, on a new page if it changes or `new_page` is set."""
        if new_page or is_landscape != self._is_landscape:
            # The properties of a section belong to its last paragraph.
            properties = f"{self._format_section()}</w:pPr>"
            self._elements[-1] = self._elements[-1].replace("</w:pPr>", properties, 1)
            self._is_landscape = is_landscape

    def add_table(
        self,
        headers: Sequence[str],
        rows: Sequence[Sequence[str]],
        is_numeric: Sequence[bool],
        widths: Mapping[int, float],
        note: str,
    ) -> None:
        """Add a table with horizontal rules and a header row that repeats on every page.

        Args:
            headers: The header of each column.
            rows: The text of each cell, by row.
            is_numeric: Whether each column is aligned to the right.
            widths: The columns to include, as widths in points by index.
            note: The paragraph below the table.
        """
        twips = {index: int(width * TWIPS_PER_POINT) for index, width in widths.items()}

        def format_cell_starts(cell_properties: str, keeps_with_next: bool) -> dict[int, str]:
            return {
                index: f'<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/>{cell_properties}'
                f"</w:tcPr><w:p><w:pPr>"
                f"{_format_style(Style.NUMBER if is_numeric[index] else Style.CELL)}"
                f"{'<w:keepNext/>' * keeps_with_next}</w:pPr>"
                for index, width in twips.items()
            }

        def format_row(row: Sequence[str], starts: dict[int, str], is_header: bool = False) -> str:
            cells = "".join(
                f"{start}{_format_run(row[index], is_bold=is_header)}</w:p></w:tc>"
                for index, start in starts.items()
            )
            properties = "<w:cantSplit/>" + "<w:tblHeader/>" * is_header
            return f"<w:tr><w:trPr>{properties}</w:trPr>{cells}</w:tr>"

        header_properties = (
            f'<w:tcBorders><w:bottom {RULE}/></w:tcBorders><w:vAlign w:val="bottom"/>'
        )
        unbroken_starts, breakable_starts = (
            format_cell_starts("", True),
            format_cell_starts("", False),
        )
        break_indices = _find_page_breaks(rows)
        body = "".join(
            format_row(row, breakable_starts if index in break_indices else unbroken_starts)
            for index, row in enumerate(rows)
        )
        margin = f'w:w="{int(CELL_MARGIN * TWIPS_PER_POINT)}" w:type="dxa"'
        grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in twips.values())
        self._elements.append(
            f'<w:tbl><w:tblPr><w:tblW w:w="{sum(twips.values())}" w:type="dxa"/>'
            f"<w:tblBorders><w:top {RULE}/><w:bottom {RULE}/></w:tblBorders>"
            f'<w:tblLayout w:type="fixed"/>'
            f"<w:tblCellMar><w:left {margin}/><w:right {margin}/></w:tblCellMar></w:tblPr>"
            f"<w:tblGrid>{grid}</w:tblGrid>"
            f"{format_row(headers, format_cell_starts(header_properties, True), True)}"
            f"{body}</w:tbl>"
        )
        self.add_paragraph(note, Style.NOTE)

    def save(self, path: Path) -> None:
        """Write the file to `path`. The same content always gives the same bytes."""
        from docx.oxml.ns import nsdecls
        from docx.oxml.parser import parse_xml

        document, buffer = _create_document(), BytesIO()
        content = "".join([*self._elements, self._format_section()])
        body = parse_xml(f"<w:body {nsdecls('w')}>{content}</w:body>")
        document.element.replace(document.element.body, body)
        # Later sections inherit the header and footer of the first.
        section = document.sections[0]
        if self._page_header:
            section.header.paragraphs[0].text = _clean_text(self._page_header)
        page_number = f'<w:fldSimple {nsdecls("w")} w:instr="PAGE">{_format_run("1")}</w:fldSimple>'
        section.footer.paragraphs[0].paragraph_format.element.append(parse_xml(page_number))
        document.save(buffer)
        # python-docx stamps each member with the current time, and `ZipInfo` has a fixed one.
        with ZipFile(buffer) as source, ZipFile(path, "w") as archive:
            for name in source.namelist():
                archive.writestr(ZipInfo(name), source.read(name), ZIP_DEFLATED)

    def _format_section(self) -> str:
        width, height, margin = (
            round(length * TWIPS_PER_POINT)
            for length in (*sorted(PAGE_SIZE, reverse=self._is_landscape), PAGE_MARGIN)
        )
        orientation = "landscape" if self._is_landscape else "portrait"
        margins = " ".join(f'w:{side}="{margin}"' for side in ("top", "right", "bottom", "left"))
        return (
            f'<w:sectPr><w:pgSz w:w="{width}" w:h="{height}" w:orient="{orientation}"/>'
            f'<w:pgMar {margins} w:header="{margin // 2}" w:footer="{margin // 2}" w:gutter="0"/>'
            "</w:sectPr>"
        )


def _find_page_breaks(rows: Sequence[Sequence[str]]) -> set[int]:
    """Return the indices of the rows after which a page may end.

    Rows with a blank first cell stay with the row that labels them, unless there are many.
    """
    if len(rows) <= MAX_UNBROKEN_ROWS:
        return set()
    starts = [0, *(index for index, row in enumerate(rows) if row[0]), len(rows)]
    breaks = {
        index
        for start, stop in pairwise(starts)
        for index in range(start if stop - start > MAX_UNBROKEN_ROWS // 2 else stop - 1, stop)
    }
    return breaks.intersection(range(1, len(rows) - 2))


def _create_document() -> "Document":
    """Return an empty document that has each `Style`, and no properties."""
    import docx
    from docx.enum.style import WD_STYLE_TYPE
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Pt

    document = docx.Document()
    for relationships in (document.part.package.rels, document.part.rels):
        for key, relationship in list(relationships.items()):
            if not relationship.reltype.endswith(RETAINED_RELATIONSHIPS):
                del relationships[key]
    styles = document.styles
    for style in list(styles):
        if style.name not in ("Normal", "Normal Table", "Header", "Footer", Style.BULLET):
            style.delete()
    styles["Normal"].font.name, styles["Normal"].font.size = FONT, Pt(10)
    styles["Footer"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    for name, (size, before, after) in STYLE_DIMENSIONS.items():
        if name not in styles:
            is_built_in = name not in (Style.CELL, Style.NUMBER, Style.NOTE)
            styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH, is_built_in).base_style = styles[
                "Normal"
            ]
        font, paragraph = styles[name].font, styles[name].paragraph_format
        is_heading = name in (Style.TITLE, Style.HEADING, Style.SUBHEADING)
        font.size, font.bold = Pt(size), is_heading
        paragraph.space_before, paragraph.space_after = Pt(before), Pt(after)
        paragraph.line_spacing = 1.15 if name in (Style.TEXT, Style.BULLET) else 1
        paragraph.keep_with_next = paragraph.keep_together = is_heading or name is Style.CAPTION
    styles[Style.NUMBER].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    return document


def _format_style(style: Style) -> str:
    return f'<w:pStyle w:val="{style.replace(" ", "")}"/>'


def _format_run(text: str, *, is_bold: bool = False) -> str:
    if not text:
        return ""
    content = escape(_clean_text(text), quote=False)
    properties = "<w:rPr><w:b/></w:rPr>" * is_bold
    return f'<w:r>{properties}<w:t xml:space="preserve">{content}</w:t></w:r>'


def _clean_text(text: str) -> str:
    """Return `text` with spaces for tabs and line breaks, and U+FFFD for other control codes."""
    return CONTROL_CHARACTERS.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)
