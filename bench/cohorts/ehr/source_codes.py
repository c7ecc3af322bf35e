"""Diagnosis rows of health-record databases, and inference of each code's vocabulary."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from riskbench.cohorts.coding.codes import is_phecode_column
from riskbench.cohorts.coding.vocabularies import describe_vocabulary
from riskbench.cohorts.coding.vocabulary_columns import (
    CANDIDATE_KEYS,
    VOCABULARY_KEYS,
    find_vocabulary_keys,
)
from riskbench.cohorts.settings import ReaderSettings
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.core.notes import Note
from riskbench.data import icd
from riskbench.data.provenance import TrainingProvenance
from riskbench.io import values
from riskbench.io.table import Table, format_count

# With this many rows of one ICD revision and none of the other, ambiguous codes take that revision.
MIN_REVISION_ROW_COUNT = 100
SNOMED, TEXT = "SNOMED", "text"
# In order of precedence: beside a source vocabulary, `vocabulary_id` is the standard concept's.
_SOURCE_VOCABULARY_KEYS = tuple(key for key in CANDIDATE_KEYS if "source_vocabulary" in key)
VOCABULARY_COLUMNS = (*VOCABULARY_KEYS, *CANDIDATE_KEYS)

_SUPPORTED_VOCABULARIES = (*icd.REVISION_BY_VOCABULARY, icd.PHECODE)
_VOCABULARY_ALIASES = {
    **dict.fromkeys(("ICD10GM", "ICD10CN", "ICD10CA", "ICD10AM", "CIM10", "KCD7"), icd.ICD10),
    **dict.fromkeys(("SNOMED", "SNOMEDCT", "SNOMEDCTUS"), SNOMED),
}
# ICD-9's E codes end at E030 and start again at E800. ICD-10 has no E81 or E82, and ends at E90.
_NOT_ICD9, _NOT_ICD10 = re.compile(r"E03[1-9]|E\d{5}"), re.compile(r"E8[12]|E9")
_PREFIXED_CODE_PATTERN = re.compile(
    r"(?:ICD[/:]+(?P<revision>9|10)|(?P<name>ICD[-_ ]?(?:9|10)(?:[-_ ]?(?:CM|WHO|GM|CN|CA|AM))?"
    r"|CIM10|KCD7|PheCodeX?|SNOMED(?:[-_ ]?CT)?))[/:]+\s*(?P<code>[^/:]*)",
    re.IGNORECASE,
)
_AMBIGUOUS = "both"
_EXCLUSION_REASONS = {
    "": "no code",
    _AMBIGUOUS: "a code that could be either ICD-9 or ICD-10",
    SNOMED: "a SNOMED code, or another long number",
    TEXT: "text that is not an ICD code",
}


class SourceCode(NamedTuple):
    """A code, and its vocabulary if the data states one."""

    code: str | None
    vocabulary: str | None = None
    cause_of_death: bool = False


@dataclass(frozen=True, eq=False)
class SourceDiagnoses:
    """Diagnosis rows: `person[j]` (-1 if unknown) had `labels[kind[j]]` on day number `day[j]`."""

    labels: Sequence[SourceCode]
    kind: Ints
    person: Ints
    day: Floats

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts`, merging equal labels."""
        indices_by_label: dict[SourceCode, int] = {}
        code_indices = [
            np.array(
                [
                    indices_by_label.setdefault(label, len(indices_by_label))
                    for label in part.labels
                ],
                int,
            )[part.kind]
            for part in parts
        ]
        return cls(
            list(indices_by_label),
            np.concatenate(code_indices),
            np.concatenate([part.person for part in parts]),
            np.concatenate([part.day for part in parts]),
        )

    def filter_rows(self, mask: Bools) -> Self:
        """Return the rows where `mask` is true."""
        return replace(self, kind=self.kind[mask], person=self.person[mask], day=self.day[mask])


def find_distinct_rows(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Number the distinct rows of one or more `columns` of integers that are -1 or more.

    Returns:
        Each row's number, shape (row_count,), and the index of a row that has each number.
    """
    group = np.zeros(len(columns[0]), dtype=np.int64)
    for codes in columns:
        if (maximum := int(codes.max(initial=-1))) > codes.min(initial=maximum):
            group = pd.factorize(group * (maximum + 2) + codes + 1)[0]
    representative_rows = np.empty(group.max(initial=-1) + 1, dtype=np.int64)
    representative_rows[group] = np.arange(len(group))
    return group, representative_rows


def list_vocabulary_columns(table: Table) -> list[str]:
    """Return the keys of the columns of `table` that state a vocabulary, in order of precedence.

    An ambiguous column, such as `source` or `icd`, is included only if it names vocabularies.
    """
    keys = (*_SOURCE_VOCABULARY_KEYS, "vocabulary_id", *VOCABULARY_KEYS)
    present_keys = [key for key in dict.fromkeys(keys) if key in table]
    other_columns = {key: cells for key, cells in table.columns.items() if key not in keys}
    return present_keys + find_vocabulary_keys(replace(table, columns=other_columns))


def read_vocabulary_names(table: Table) -> pd.Categorical:
    """Return each row's first non-blank value among the vocabulary columns of `table`."""
    columns = [table[key] for key in list_vocabulary_columns(table)]
    if len(columns) > 1:
        columns = [pc.coalesce(*map(values.normalize_strings, columns))]
    if not columns:
        return values.make_missing_categorical(len(table))
    return values.to_categorical(columns[0])


def normalize_vocabulary(name: str | None, settings: ReaderSettings) -> str | None:
    """Return the canonical form of the vocabulary `name`, such as `ICD10CM` for `ICD-10-CM`.

    A blank and OMOP's vocabulary `None` give None. An unknown name is unchanged.
    """
    key = re.sub(r"\.0$|[\W_]", "", (name or "").upper())
    if key in ("", "NONE"):
        return None
    if key in ("9", "10"):
        return _choose_edition(f"ICD{key}", settings)
    return icd.parse_vocabulary(key) or _VOCABULARY_ALIASES.get(key, name)


def parse_prefixed_code(text: str, settings: ReaderSettings) -> SourceCode | None:
    """Parse a code prefixed by its vocabulary (`ICD10CM/E11.9`, `ICD//9//250`), or return None."""
    if parts := _PREFIXED_CODE_PATTERN.fullmatch(text):
        return SourceCode(
            parts["code"], normalize_vocabulary(parts["revision"] or parts["name"], settings)
        )
    return None


def classify_code_format(code: str) -> str:
    """Classify the format of `code` as `ICD9`, `ICD10`, `both`, `SNOMED` or `text`.

    The position of a dot matters: E85.0 is ICD-10, E850.0 is ICD-9, and E850 fits both.
    """
    code = code.upper()
    if re.fullmatch(r"[1-9]\d{5,17}", code):
        return SNOMED
    match icd.find_matching_revisions(code):
        case [revision] if not re.match(r"\d+\s", code):
            return revision
        case [_, _] if _NOT_ICD9.match(code):
            return icd.ICD10
        case [_, _]:
            return icd.ICD9 if _NOT_ICD10.match(code) else _AMBIGUOUS
    return TEXT


def resolve_vocabularies(
    diagnoses: SourceDiagnoses,
    settings: ReaderSettings,
    to_predict: TrainingProvenance | bool,
    location: str,
    remedy: str,
    min_supported_share: float,
) -> tuple[SourceDiagnoses, Counter[str], list[str]]:
    """Assign a vocabulary to each code, and keep the rows with ICD codes or PheCodes.

    Args:
        diagnoses: The rows, with or without stated vocabularies.
        settings: The reader's settings.
        to_predict: As in `from_tables`. A saved fit determines whether codes are PheCodes.
        location: The table or column to name in errors.
        remedy: The advice that ends an error message.
        min_supported_share: The share of supported rows, among them and those of any one
            unsupported vocabulary, at or below which an error is raised.

    Returns:
        The supported rows, counts of the other rows by reason, and notes.

    Raises:
        UserError: Too few rows are supported.
    """
    row_counts = np.bincount(diagnoses.kind, minlength=len(diagnoses.labels)).tolist()
    phecodes = _has_phecodes(diagnoses, settings, to_predict)
    forms = [
        label.vocabulary or (icd.PHECODE if phecodes else classify_code_format(label.code))
        if label.code
        else ""
        for label in diagnoses.labels
    ]
    counts_by_form: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, form, count in zip(diagnoses.labels, forms, row_counts, strict=True):
        counts_by_form[form][label.code or ""] += count
    fallback_vocabulary = icd.parse_vocabulary(settings.vocabulary) or _infer_single_revision(
        counts_by_form, settings
    )
    vocabulary_by_form = {
        revision: _choose_edition(revision, settings) for revision in (icd.ICD9, icd.ICD10)
    }
    vocabulary_by_form[_AMBIGUOUS] = fallback_vocabulary or _AMBIGUOUS
    labels = [
        label if label.vocabulary else label._replace(vocabulary=vocabulary_by_form.get(form, form))
        for label, form in zip(diagnoses.labels, forms, strict=True)
    ]
    usable = np.array(
        [bool(label.code) and label.vocabulary in _SUPPORTED_VOCABULARIES for label in labels], bool
    )
    supported_rows = replace(diagnoses, labels=labels).filter_rows(usable[diagnoses.kind])
    supported_forms = (
        (*_SUPPORTED_VOCABULARIES, _AMBIGUOUS) if fallback_vocabulary else _SUPPORTED_VOCABULARIES
    )
    unsupported = {
        form: +code_counts
        for form, code_counts in counts_by_form.items()
        if form not in supported_forms and code_counts.total()
    }

    notes = list(
        _check_unsupported_codes(
            unsupported, len(supported_rows.kind), location, remedy, min_supported_share
        )
    )
    inferred_count = sum(
        count
        for label, form, count in zip(diagnoses.labels, forms, row_counts, strict=True)
        if not label.vocabulary and form in vocabulary_by_form
    )
    if inferred_count and settings.vocabulary is None:
        notes.insert(
            0,
            f"No vocabulary is stated for the codes in {format_count(inferred_count, 'row')}. "
            "A code is assigned to ICD-9 or ICD-10 where only that revision has its format."
            + (
                f" The rest are {fallback_vocabulary}, like all others."
                if fallback_vocabulary and counts_by_form[_AMBIGUOUS]
                else ""
            ),
        )
    exclusion_counts = {
        Note(
            "diagnoses with {reason}",
            reason=_EXCLUSION_REASONS.get(form, describe_vocabulary(form)),
        ): code_counts.total()
        for form, code_counts in sorted(unsupported.items())
    }
    return supported_rows, Counter(exclusion_counts), notes


def _check_unsupported_codes(
    unsupported: Mapping[str, Counter[str]],
    supported_count: int,
    location: str,
    remedy: str,
    min_supported_share: float,
) -> Iterator[str]:
    """Raise `UserError` if too few rows are supported; otherwise yield notes on the others."""
    for form, code_counts in sorted(
        unsupported.items(), key=lambda item: (item[0] == TEXT, -item[1].total())
    ):
        count = code_counts.total()
        examples = format_names(
            sorted(code_counts, key=lambda code: (-code_counts[code], code))[:3]
        )
        rows = format_count(count, "row")
        exceeds_limit = supported_count <= min_supported_share * (supported_count + count)
        if form == _AMBIGUOUS:
            problem = (
                f"{rows} with a code that could be either ICD-9 or ICD-10, such as {examples}. To "
                "read them, state each row's vocabulary in the data, or one for all of them with "
                "cohort.vocabulary."
            )
            if exceeds_limit:
                raise UserError(f"{location}: {problem}")
            yield f"Excluded: {problem}"
        elif form == TEXT:
            if not supported_count:
                raise UserError(f"{location}: no ICD code, only text such as {examples}. {remedy}")
        elif form and exceeds_limit:
            raise UserError(
                f"{location}: the diagnoses are {form} codes ({rows}, such as {examples}), and "
                f"{supported_count:,} are ICD codes. Endpoints and PheCodes are defined by "
                f"ICD-9 and ICD-10, and {form} is not mapped to them. {remedy}"
            )
        elif form and count > supported_count / 10:
            yield (
                f"{count / (count + supported_count):.0%} of the coded rows are {form}, "
                "which is not read. A disease that is recorded only that way is missed."
            )
    if not supported_count and "" in unsupported:
        raise UserError(f"{location}: every code is blank. {remedy}")


def _choose_edition(revision: str, settings: ReaderSettings) -> str:
    """Return the CM edition, as most such databases are American, unless `settings` name WHO's."""
    return revision if icd.parse_vocabulary(settings.vocabulary) == revision else f"{revision}CM"


def _has_phecodes(
    diagnoses: SourceDiagnoses, settings: ReaderSettings, to_predict: TrainingProvenance | bool
) -> bool:
    """Return whether the codes without a vocabulary are PheCodes, whose format is ICD-9's."""
    if settings.vocabulary is not None:
        return icd.parse_vocabulary(settings.vocabulary) == icd.PHECODE
    if settings.phecodes is not None:
        return settings.phecodes
    if isinstance(to_predict, TrainingProvenance):
        return to_predict.phecodes and not to_predict.icd_chapters
    if settings.phecode_maps or any(label.vocabulary for label in diagnoses.labels):
        return False
    return is_phecode_column(
        pd.Categorical([label.code for label in diagnoses.labels])[diagnoses.kind]
    )


def _infer_single_revision(
    counts_by_form: Mapping[str, Counter[str]], settings: ReaderSettings
) -> str | None:
    row_counts: Counter[str] = Counter()
    for vocabulary, revision in icd.REVISION_BY_VOCABULARY.items():
        row_counts[revision] += counts_by_form.get(vocabulary, Counter()).total()
    match list((+row_counts).items()):
        case [(revision, count)] if count >= MIN_REVISION_ROW_COUNT:
            return _choose_edition(revision, settings)
    return None
