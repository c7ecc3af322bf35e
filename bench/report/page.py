"""A self-contained HTML page, whose figures are also saved as PDF, PNG and CSV files."""

import logging
import re
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import matplotlib.style
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from riskbench.core.errors import format_names
from riskbench.csv_tables import write_csv
from riskbench.report.cross_references import Reference, RichText
from riskbench.report.fonts import create_subset_font, measure_text_width, set_fonts
from riskbench.report.manuscript import MANUSCRIPT_FILE, write_manuscript
from riskbench.report.panel_layout import truncate_text
from riskbench.report.style import COLOURS, GREY, RC_PARAMS

SIMULATED = "Simulated cohort"
DOTS_PER_INCH, PIXELS_PER_INCH = 200, 135
HEADER_INCHES, TITLE_SIZE = 0.24, 8.5
MAX_TABLE_ROWS = 400
# Matches the cells to align right: numbers, optionally with an interval or a percentage.
NUMERIC = re.compile(r"(?:[-+−<≤\d.,%()± ]|to|about|or fewer|hidden|suppressed|e-)*")


def sanitize_file_name(name: str) -> str:
    """Return `name` as a portable file stem of at most 80 characters, with no path separator."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:80] or "unnamed"


@dataclass
class Page:
    """An HTML page that is built in reading order, and writes its files to `directory`.

    All text is escaped, and never interpreted as markup.
    """

    directory: Path
    #: The label in the corner of every figure. It is empty unless a cohort is simulated.
    label: str
    subset_font: Path | None = None
    sections: list[dict[str, Any]] = field(
        default_factory=lambda: [{"title": "", "is_appendix": False, "blocks": []}]
    )
    #: The characters in the figures that no installed font has.
    missing_glyphs: set[str] = field(default_factory=set)
    _stems: set[str] = field(default_factory=set)
    _references: dict[str, Reference] = field(default_factory=dict)

    def add_section(self, title: str, *, is_appendix: bool = False) -> None:
        """Start a section headed `title`. A section without content is omitted.

        The Word document ends with the appendices, each with its text and tables.
        """
        anchor = sanitize_file_name(title).lower()
        self.sections.append(
            {"title": title, "anchor": anchor, "is_appendix": is_appendix, "blocks": []}
        )

    def add_heading(self, text: str) -> None:
        """Add `text` as a subheading."""
        section = self.sections[-1]
        anchor = f"section-{len(self.sections)}-{len(section['blocks'])}"
        self._add_block("heading", text=text, anchor=anchor)
        label = f"{section['title']}: {text}"
        self._references[label] = Reference(anchor, label)

    def add_paragraph(self, text: str | RichText) -> None:
        """Add `text` as a paragraph."""
        self._add_block("text", text=text)

    def add_finding(self, text: str) -> None:
        """Add `text` as a highlighted paragraph."""
        self._add_block("answer", text=text)

    def add_note(self, text: str) -> None:
        """Add `text` as a paragraph in small type."""
        self._add_block("aside", text=text)

    def add_list(self, texts: Iterable[str]) -> None:
        """Add `texts` as a bulleted list, unless there are none."""
        if items := list(texts):
            self._add_block("items", texts=items)

    def add_table(
        self,
        name: str,
        table: pd.DataFrame,
        caption: str = "",
        *,
        display_table: pd.DataFrame | None = None,
        collapsed: bool = False,
    ) -> None:
        """Save `table` as a CSV file, and add its first `MAX_TABLE_ROWS` rows to the page.

        Args:
            name: The file stem, which is sanitized and made unique.
            table: The data to save.
            caption: The table's caption.
            display_table: A formatted table to show instead of `table`. A cell that is a list is
                `RichText`.
            collapsed: Whether the table is hidden until its caption is clicked.
        """
        stem = self._allocate_stem(name)
        display_table = table if display_table is None else display_table
        write_csv(table, self.directory / f"{stem}.csv")
        columns = [
            list(map(_format_cell, column))
            for _, column in display_table.head(MAX_TABLE_ROWS).items()
        ]
        self._add_block(
            "table",
            stem=stem,
            anchor=self._register_file(f"{stem}.csv"),
            caption=caption,
            collapsed=collapsed,
            headers=list(map(str, display_table.columns)),
            numeric=[
                all(isinstance(cell, str) and NUMERIC.fullmatch(cell) for cell in column)
                for column in columns
            ],
            rows=list(zip(*columns, strict=True)),
            cut=len(display_table) > MAX_TABLE_ROWS,
        )

    def add_figure(
        self, name: str, figure: Figure, table: pd.DataFrame, caption: str, *, title: str = ""
    ) -> None:
        """Save `figure` as PDF and PNG files and its data as a CSV file, and embed the PNG.

        Args:
            name: The file stem, which is sanitized and made unique.
            figure: The figure. A header with `title` and the page's label is added above it.
            table: The plotted data.
            caption: The caption on the page.
            title: The title in the header, and the image's alternative text.
        """
        stem, (width, height) = self._allocate_stem(name), figure.get_size_inches()
        write_csv(table, self.directory / f"{stem}.csv")
        header_height = HEADER_INCHES if title or self.label else 0
        middle, edge = 1 + header_height / 2 / height, 0.06 / width
        elided_title = truncate_text(
            title, width - measure_text_width(self.label) - 0.25, TITLE_SIZE
        )
        figure.text(edge, middle, elided_title, size=TITLE_SIZE, va="center", in_layout=False)
        label_style: dict[str, Any] = {
            "ha": "right",
            "va": "center",
            "color": GREY,
            "in_layout": False,
        }
        figure.text(1 - edge, middle, self.label, **label_style)
        self.missing_glyphs |= set_fonts(figure, self.subset_font)
        box = Bbox.from_bounds(0, 0, width, height + header_height)
        pdf, png = self.directory / f"{stem}.pdf", self.directory / f"{stem}.png"
        figure.savefig(png, bbox_inches=box, dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
        # The layout is final, and computing it again would double the time.
        figure.set_layout_engine(None)
        figure.savefig(pdf, bbox_inches=box, dpi=DOTS_PER_INCH, metadata={"CreationDate": None})
        image, pixel_width = b64encode(png.read_bytes()).decode(), round(width * PIXELS_PER_INCH)
        self._add_block(
            "figure",
            stem=stem,
            anchor=self._register_file(pdf.name),
            image=image,
            width=pixel_width,
            caption=caption,
            title=title,
        )

    def find_references(self, *patterns: str) -> list[Reference]:
        """Return references to the content so far whose label matches one of the glob `patterns`.

        The label of a table is its CSV file, that of a figure its PDF file, and that of a
        subheading is "Section: Subheading".
        """
        return [
            reference
            for pattern in patterns
            for label, reference in self._references.items()
            if fnmatchcase(label, pattern)
        ]

    def _register_file(self, name: str) -> str:
        """Make the table or figure saved as `name` a target of references, and return its id."""
        self._references[name] = Reference(name, name)
        return name

    def _add_block(self, kind: str, **content: object) -> None:
        self.sections[-1]["blocks"].append({"kind": kind, **content})

    def _allocate_stem(self, name: str) -> str:
        stem, copy_number = sanitize_file_name(name), 1
        while stem.lower() in self._stems:
            copy_number += 1
            stem = f"{sanitize_file_name(name)}_{copy_number}"
        self._stems.add(stem.lower())
        return stem


@contextmanager
def open_page(
    directory: Path, title: str, *, simulated: bool | str, manuscript_sections: Sequence[str] = ()
) -> Iterator[Page]:
    """Yield a `Page`, and write `index.html` on exit. The report's Matplotlib style is active.

    Args:
        directory: The output directory, created if it is missing.
        title: The page's title.
        simulated: True labels the page and every figure as simulated. A string is used as the
            label.
        manuscript_sections: If there are any, a Word document is also written, with the text of
            the sections that have these titles, and every table.
    """
    directory.mkdir(parents=True, exist_ok=True)
    style: dict[str, Any] = {**RC_PARAMS, "axes.prop_cycle": f"cycler(color={list(COLOURS)})"}
    style_context = matplotlib.style.context(["default", style])
    with style_context, create_subset_font() as font, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        page = Page(directory, SIMULATED if simulated is True else simulated or "", font)
        yield page
    if page.missing_glyphs:
        note = (
            f"No installed font has {format_names(sorted(page.missing_glyphs), 5)}, so figures "
            "show boxes instead. Install one that does, such as Noto, and rebuild the report."
        )
        page.sections[0]["blocks"].append({"kind": "aside", "text": note})
        logging.getLogger(__name__).warning(note)
    environment = Environment(
        loader=PackageLoader("riskbench.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = [section for section in page.sections if section["blocks"]]
    manuscript_file = MANUSCRIPT_FILE if manuscript_sections else ""
    if manuscript_file:
        path = directory / manuscript_file
        write_manuscript(path, title, page.label, sections, manuscript_sections)
    html = environment.get_template("page.html.jinja").render(
        title=title, label=page.label, sections=sections, manuscript_file=manuscript_file
    )
    (directory / "index.html").write_text(html, encoding="utf-8")


def _format_cell(value: Any) -> str | RichText:
    if isinstance(value, str | list):
        return value
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1e6 else f"{value:.1e}"
    return f"{value:,}" if isinstance(value, int) else str(value)
