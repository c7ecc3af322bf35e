"""Diagnoses as they were recorded, before their codes are grouped into diseases."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from riskbench.core.arrays import Ints
from riskbench.data.events import Events


class Code(NamedTuple):
    """A recorded diagnosis code.

    Attributes:
        text: An ICD code in upper case without a dot, or the original text if `vocabulary` is "".
        vocabulary: The canonical name of the vocabulary, or "".
        cause_of_death: Whether the record is a cause of death.
        in_history: False if the record counts for endpoints only.
    """

    text: str
    vocabulary: str = ""
    cause_of_death: bool = False
    in_history: bool = True


class Unmapped(NamedTuple):
    """A code that could not be parsed or mapped to a disease, and the reason."""

    code: str
    vocabulary: str
    reason: str


@dataclass(frozen=True, eq=False)
class CodedRecords:
    """The original codes behind a cohort's diagnoses.

    Attributes:
        codes: The distinct recorded codes.
        diseases: For each of `codes`, the diseases that it maps to.
        first_records: Each person's first record of each of `codes`.
        unmapped: The number of input rows of each code that could not be parsed or mapped.
    """

    codes: tuple[Code, ...]
    diseases: tuple[tuple[str, ...], ...]
    first_records: Events
    unmapped: Mapping[Unmapped, int]

    def take(self, rows: Ints) -> Self:
        """Return the records of the people at the distinct indices `rows`, in that order."""
        return replace(self, first_records=self.first_records.take(rows))
