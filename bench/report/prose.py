"""Helpers for the sentences of Methods."""

from collections.abc import Iterable

from riskbench.report.cross_references import Reference, RichText
from riskbench.report.page import Page


def join_names(names: Iterable[str], conjunction: str = "and") -> str:
    """Return `names` as "a, b and c"."""
    items = list(names)
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_placeholder(request: str) -> str:
    """Return a marked `request` for text that only the author can write."""
    return f"[Author: {request}]"


def add_sentences(page: Page, sentences: Iterable[str | RichText]) -> None:
    """Add `sentences` to `page` as one paragraph, unless there are none."""
    parts: list[str | Reference] = []
    for sentence in sentences:
        parts += [" ", *([sentence] if isinstance(sentence, str) else sentence)]
    if parts:
        page.add_paragraph(parts[1:])
