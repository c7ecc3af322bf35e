"""Reading of a cohort without its measurements, if they alone are invalid."""

from collections.abc import Callable
from dataclasses import replace

from riskbench.core.errors import UserError
from riskbench.core.notes import Note, Private
from riskbench.data.cohort import Cohort


def describe_skipped_measurements(source_name: str, error: UserError) -> Note:
    """Return the note that no measurements are read from `source_name`, because of `error`."""
    template = "No repeated measurements are read from {source}.{cause}"
    return Note(template, source=source_name, cause=Private(f" {error}", ""))


def read_with_optional_measurements(read: Callable[[bool], Cohort], source_name: str) -> Cohort:
    """Return `read(True)`, or else `read(False)` with a note of the first call's `UserError`.

    The argument of `read` is whether to read measurements. An error in other data propagates.
    """
    try:
        return read(True)
    except UserError as error:
        note = describe_skipped_measurements(source_name, error)
    cohort = read(False)
    return replace(cohort, source=replace(cohort.source, notes=(*cohort.source.notes, note)))
