"""Settings common to all cohort readers; `conf/shared/reader.yaml` has the CLI defaults."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, Self

import pandas as pd

from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_integer
from riskbench.data import icd
from riskbench.io.table import DateOrder, DecimalMark, ParseOptions, Table, validate_optional_choice

File = str | Path


@dataclass(frozen=True, eq=False)
class ReaderSettings:
    """Validated settings, which a reader takes as keywords and passes to `from_tables`."""

    #: Additional columns that models may see.
    covariates: Sequence[str] = ()
    #: Files of additional people columns: `.sscore`, `.eigenvec`, or any table with ids.
    join: Sequence[File] = ()
    endpoints: File | pd.DataFrame | Table | None = None
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    #: The number that means female, if sex is a number.
    female: int | None = None
    #: Whether follow-up ends at the earlier of the end and death dates, where they differ.
    end_at_earlier: bool = False
    #: Whether codes with no vocabulary are PheCodes. None infers it from the data.
    phecodes: bool | None = None
    #: The vocabulary of the diagnoses that state none.
    vocabulary: str | None = None
    #: Maps from ICD codes to PheCodes: files, or directories of them.
    phecode_maps: Sequence[File] = ()
    #: The first letters of the ICD-10 codes that enter the history.
    chapters: str = "A-N"
    #: The codes that models see: `paper`, `all` or a file that lists them.
    diseases: File | None = None
    #: Models learn only the codes that this many of their training people have.
    min_cases: int | None = None
    #: By people column or measurement, the numbers that mean missing. [] says that all are real.
    missing_codes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    #: Whether the people are a subset of those in the diagnoses and joined tables.
    people_subset: bool = False
    #: The character encoding of all the cohort's text files. A byte-order mark is allowed.
    encoding: str = "utf-8"

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the settings from `keywords`. Readers call this before opening a large file.

        Raises:
            UserError: A keyword is unknown, a value is invalid, or a named file does not exist.
        """
        if unknown := sorted(set(keywords) - {setting.name for setting in fields(cls)}):
            raise UserError(
                f"There is no setting cohort.{unknown[0]}. Add --show-config to list the valid "
                "settings."
            )
        list_settings = {
            key: _as_tuple(keywords.get(key)) for key in ("covariates", "join", "phecode_maps")
        }
        codes = {"missing_codes": _parse_missing_codes(keywords.get("missing_codes"))}
        return cls(**{**keywords, **list_settings, **codes})

    def __post_init__(self) -> None:
        _ = self.parse_options
        validate_optional_choice("cohort.female", self.female, (0, 1, 2))
        validate_optional_choice("cohort.phecodes", self.phecodes, (True, False))
        validate_optional_choice("cohort.end_at_earlier", self.end_at_earlier, (True, False))
        validate_optional_choice("cohort.people_subset", self.people_subset, (True, False))
        if self.vocabulary is not None and not icd.parse_vocabulary(self.vocabulary):
            raise UserError(
                f"cohort.vocabulary must be {icd.VOCABULARY_CHOICES}, not {self.vocabulary!r}."
            )
        files_by_setting = {
            "join": self.join,
            "phecode_maps": self.phecode_maps,
            "diseases": [] if self.diseases in (None, "paper", "all") else [self.diseases],
            "endpoints": [self.endpoints],
        }
        for key, files in files_by_setting.items():
            for file in files:
                if not isinstance(file, pd.DataFrame | Table | None) and not _is_existing_path(
                    file
                ):
                    raise UserError(f"cohort.{key} names {file}, and there is no such file.")
        if self.min_cases is not None:
            validate_integer("cohort.min_cases", self.min_cases, minimum=1)
        ranges = re.findall("(.)-(.)", str(self.chapters))
        if not re.fullmatch("([A-Z](-[A-Z])?)+", str(self.chapters)) or any(
            first > last for first, last in ranges
        ):
            raise UserError(
                "cohort.chapters must be capital letters or ranges of them, such as A-N or A-NR, "
                f"not {self.chapters!r}."
            )

    @property
    def parse_options(self) -> ParseOptions:
        """The date order, decimal mark and encoding of the cohort's files."""
        return ParseOptions(self.date_order, self.decimal, encoding=self.encoding)


def _parse_missing_codes(value: object) -> dict[str, tuple[float, ...]]:
    """Return `cohort.missing_codes` under the columns' keys, or raise `UserError`."""
    if value is None:
        return {}
    if isinstance(value, Mapping):
        codes = {
            normalize_column_name(str(name)): _as_tuple(numbers) for name, numbers in value.items()
        }
        numbers = [code for column_codes in codes.values() for code in column_codes]
        if all(isinstance(code, Real) and not isinstance(code, bool) for code in numbers):
            return codes
    raise UserError(
        "cohort.missing_codes must give each column a list of numbers, such as "
        f"{{townsend:[-9,999]}}, not {value!r}."
    )


def _is_existing_path(file: object) -> bool:
    return isinstance(file, File) and Path(file).expanduser().exists()


def _as_tuple(value: object) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple) else (value,)
