"""Text with cross-references, which the page links and the Word document numbers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Reference(NamedTuple):
    """A cross-reference to the element of a page whose id is `anchor`, shown as `label`."""

    anchor: str
    label: str


type RichText = Sequence[str | Reference]


def join_references(references: Iterable[Reference]) -> list[str | Reference]:
    """Return the distinct `references`, separated by semicolons."""
    parts: list[str | Reference] = []
    for reference in dict.fromkeys(references):
        parts += ["; ", reference]
    return parts[1:]


def append_citation(sentence: str, references: Sequence[Reference]) -> RichText:
    """Return `sentence` with any `references` in parentheses before its full stop."""
    if not references:
        return [sentence]
    return [f"{sentence.removesuffix('.')} (", *join_references(references), ")."]


def flatten_text(text: str | RichText, labels: Mapping[str, str] | None = None) -> str:
    """Return `text` as a string. `labels`, by anchor, replace the references' own."""
    if isinstance(text, str):
        return text
    return "".join(
        part if isinstance(part, str) else (labels or {}).get(part.anchor, part.label)
        for part in text
    )
