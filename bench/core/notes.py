"""Notes whose fields are marked public or private, so that a report can quote them safely."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Private:
    """A field of a `Note` that stays in the workspace, such as a count, an id, a code or a path.

    `replacement` is the text that is substituted for `value` in a report. With None, the entire
    note is omitted from the report.
    """

    value: object
    replacement: str | None = None


class Note(str):
    """A `str.format` template with named fields, which are public unless wrapped in `Private`.

    The string itself is the full text, for the terminal and the run directory. `public_text` is
    what a report shows, or "" for nothing. A field may be another `Note`. Concatenation gives a
    plain string, so nest notes instead.

    >>> note = Note("{count} rows exceed {limit}.", count=Private(7, "Some"), limit=80)
    >>> note, note.public_text
    ('7 rows exceed 80.', 'Some rows exceed 80.')
    """

    public_text: str

    def __new__(cls, template: str, /, **fields: object) -> Self:
        values = {
            name: field.value if isinstance(field, Private) else field
            for name, field in fields.items()
        }
        public_values = {name: _get_public_value(field) for name, field in fields.items()}
        note = super().__new__(cls, template.format_map(values))
        is_omitted = any(value is None for value in public_values.values())
        note.public_text = "" if is_omitted else template.format_map(public_values)
        return note

    @classmethod
    def from_texts(cls, text: str, public_text: str) -> Self:
        """Restore a note from its full `text` and its `public_text`."""
        note = super().__new__(cls, text)
        note.public_text = public_text
        return note

    def __str__(self) -> str:
        """Return the note itself, so that `str(note)` keeps `public_text`."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_texts, (str.__str__(self), self.public_text)


def collect_public_texts(content: object) -> dict[str, str]:
    """Map the full text of each `Note` in nested lists, tuples and mappings to its public text.

    JSON and CSV store a note as a plain string. Store this mapping beside it.
    """
    return {str.__str__(note): note.public_text for note in _find_notes(content)}


class _Replacement(str):
    """Text that ignores the format specification of the value that it replaces."""

    def __format__(self, format_spec: str) -> str:
        return self


def _get_public_value(field: object) -> object:
    """Return what a report shows for `field`, or None if its note must be omitted."""
    if isinstance(field, Private):
        return None if field.replacement is None else _Replacement(field.replacement)
    if isinstance(field, Note):
        return field.public_text or None
    return "None" if field is None else field


def _find_notes(content: object) -> Iterator[Note]:
    if isinstance(content, Note):
        yield content
    elif isinstance(content, Mapping):
        yield from _find_notes([*content, *content.values()])
    elif isinstance(content, list | tuple):
        for item in filter(None, content):
            yield from _find_notes(item)
