"""Parsing and validation of each diagnosis row's code against its stated vocabulary."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.cohorts.coding.codes import (
    is_phecode_column,
    normalize_phecode,
    parse_code_column,
    reject_numeric_icd9,
)
from riskbench.cohorts.coding.vocabulary_columns import (
    CANDIDATE_KEYS,
    PROCEDURE,
    VOCABULARY_KEYS,
    find_procedure_rows,
    find_vocabulary_keys,
    parse_vocabulary_columns,
)
from riskbench.cohorts.settings import ReaderSettings
from riskbench.core.arrays import Bools, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.core.notes import Note, Private
from riskbench.data import icd
from riskbench.data.provenance import TrainingProvenance
from riskbench.data.records import Code, Unmapped
from riskbench.io import limits, values
from riskbench.io.table import Table

COLUMNS = ("id", "code", "age", "date", "vocabulary", "cause_of_death", "in_history")
# The other columns that may state the vocabulary.
VOCABULARY_SYNONYMS = tuple(
    key for key in (*VOCABULARY_KEYS, *CANDIDATE_KEYS) if key not in COLUMNS
)
# The largest share of rows that may be excluded for a missing or wrong vocabulary.
MAX_INVALID_SHARE = 0.1
# Up to this many rows with malformed codes are excluded without an error, whatever their share.
MAX_MALFORMED_COUNT = 20
_NO_CODE, _NO_VOCABULARY = "no code", "no vocabulary"


@dataclass(frozen=True, eq=False)
class CodedRows:
    """The id and code of each row of the diagnoses table.

    Attributes:
        ids: The id of each row.
        codes: The distinct valid codes, sorted.
        kind: Each row's index into `codes`, or -1 if the row is excluded.
        exclusion_masks: The excluded rows by reason, each of shape (row_count,).
        unmapped_counts: The row count of each invalid or unsupported code.
    """

    ids: pd.Categorical
    codes: tuple[Code, ...]
    kind: Ints
    exclusion_masks: dict[str, Bools]
    unmapped_counts: Counter[Unmapped]

    def flag_causes_of_death(self) -> Bools:
        """Return a mask of the rows that record a cause of death."""
        return np.array([*(code.cause_of_death for code in self.codes), False])[self.kind]


def read_codes(table: Table, settings: ReaderSettings, fit: TrainingProvenance | None) -> CodedRows:
    """Parse the ids and codes of the diagnoses `table`, consistently with a saved `fit` if any.

    An ICD vocabulary must be stated, in the table or in `settings`. It is never inferred.

    Raises:
        UserError: Too many codes lack a vocabulary or are invalid in theirs, or ICD-9 codes were
            saved as numbers.
    """
    raw_codes = parse_code_column(table)
    limits.CODES.validate_count(table.name, len(raw_codes.categories))
    row_vocabularies = _mark_procedures(table, _read_vocabularies(table, raw_codes, settings, fit))
    reject_numeric_icd9(table, "code", raw_codes, row_vocabularies.isin([icd.ICD9, icd.ICD9CM]))
    # A blank vocabulary excludes a row only if other rows state one, and never in saved tables.
    needs_vocabulary = bool(row_vocabularies.notna().any()) and "in_history" not in table

    key = (
        (raw_codes.codes.astype(np.int32) + 1) * (len(row_vocabularies.categories) + 1)
        + row_vocabularies.codes
        + 1
    )
    for name, default in (("cause_of_death", False), ("in_history", True)):
        key *= 2
        key += _read_flag(table, name, default)
    encoded = pa.array(key).dictionary_encode()
    combination, keys = values.to_index_array(encoded.indices), encoded.dictionary
    texts, vocabularies = ["", *raw_codes.categories], ["", *row_vocabularies.categories]
    parsed_codes: list[Code | Unmapped] = []
    for entry in keys.to_pylist():
        text, vocabulary = divmod(entry // 4, len(vocabularies))
        code = Code(texts[text], vocabularies[vocabulary], bool(entry & 2), bool(entry & 1))
        parsed_codes.append(_normalize_code(code, needs_vocabulary))

    codes = sorted({entry for entry in parsed_codes if isinstance(entry, Code)})
    indices_by_code: dict[Code | Unmapped, int] = {code: index for index, code in enumerate(codes)}
    code_index = np.array([indices_by_code.get(entry, -1) for entry in parsed_codes], np.int32)[
        combination
    ]
    reasons = np.array([getattr(entry, "reason", "") for entry in parsed_codes], object)
    exclusion_masks: dict[str, Bools] = {
        Note("diagnoses with {reason}", reason=reason): (reasons == reason)[combination]
        for reason in sorted(set(reasons) - {""})
    }
    unmapped_counts: Counter[Unmapped] = Counter()
    for entry, row_count in zip(parsed_codes, np.bincount(combination).tolist(), strict=True):
        if isinstance(entry, Unmapped) and entry.reason != _NO_CODE:
            unmapped_counts[entry] += row_count
    _validate_unmapped_counts(table, unmapped_counts, int(np.count_nonzero(code_index >= 0)))
    return CodedRows(
        values.parse_ids(table), tuple(codes), code_index, exclusion_masks, unmapped_counts
    )


def _read_flag(table: Table, key: str, default: bool) -> Bools | bool:
    if key not in table:
        return default
    if pa.types.is_boolean(table[key].type):
        return np.asarray(table[key].fill_null(default))
    return np.asarray(np.nan_to_num(values.parse_flags(table, key), nan=default) == 1)


def _read_vocabularies(
    table: Table,
    raw_codes: pd.Categorical,
    settings: ReaderSettings,
    fit: TrainingProvenance | None,
) -> pd.Categorical:
    """Return each row's vocabulary: canonical if supported, else as written, or blank for none."""
    if fit and not fit.phecodes and not fit.icd_chapters:
        return values.make_missing_categorical(len(table))
    keys = find_vocabulary_keys(table)
    is_cm = icd.parse_vocabulary(settings.vocabulary) in (icd.ICD9CM, icd.ICD10CM)
    row_vocabularies = parse_vocabulary_columns(table, keys, numbers_are_cm=is_cm)
    if len(row_vocabularies.categories) > 100:
        raise UserError(f"{table.name}, column {keys[0]!r} does not hold names such as ICD10.")
    if "in_history" in table:
        return row_vocabularies
    if settings.vocabulary is not None:
        default = icd.parse_vocabulary(settings.vocabulary)
    elif settings.phecodes or (
        row_vocabularies.isna().all() and _should_assume_phecodes(table, raw_codes, settings, fit)
    ):
        default = icd.PHECODE
    else:
        return row_vocabularies
    return row_vocabularies.set_categories(sorted({*row_vocabularies.categories, default})).fillna(
        default
    )


def _mark_procedures(table: Table, vocabularies: pd.Categorical) -> pd.Categorical:
    """Return `vocabularies` with `PROCEDURE` on the ICD rows that `table` marks as procedures."""
    for is_procedure in find_procedure_rows(table).values():
        if (row_mask := is_procedure & vocabularies.isin(list(icd.REVISION_BY_VOCABULARY))).any():
            vocabularies = vocabularies.set_categories(
                sorted({*vocabularies.categories, PROCEDURE})
            )
            vocabularies[row_mask] = PROCEDURE
    return vocabularies


def _should_assume_phecodes(
    table: Table,
    raw_codes: pd.Categorical,
    settings: ReaderSettings,
    fit: TrainingProvenance | None,
) -> bool:
    """Decide whether a table that states no vocabulary holds PheCodes.

    With a saved `fit`, the data are not used, since a few new people's codes are too small a
    sample.
    """
    remedy = (
        "State it with cohort.vocabulary=ICD10, or a column vocabulary: "
        + icd.VOCABULARY_CHOICES
        + "."
    )
    if settings.phecode_maps or (fit and fit.icd_chapters):
        cause = "the fit was made from ICD codes" if fit else "cohort.phecode_maps needs one"
        table.reject_rows("code", raw_codes.notna(), f"no vocabulary, though {cause}", remedy)
    if fit and fit.phecodes:
        table.reject_rows(
            "code",
            values.match_categories(raw_codes, r"^[A-Za-z]\d\d"),
            "a code that is not a PheCode, as the fit's are",
            "For ICD codes, set cohort.vocabulary and cohort.phecode_maps.",
        )
    if settings.phecodes is not None:
        return settings.phecodes
    return fit.phecodes if fit else is_phecode_column(raw_codes)


def _normalize_code(code: Code, needs_vocabulary: bool) -> Code | Unmapped:
    text, vocabulary = code.text, code.vocabulary
    if not text:
        return Unmapped(text, vocabulary, _NO_CODE)
    if not vocabulary:
        return Unmapped(text, vocabulary, _NO_VOCABULARY) if needs_vocabulary else code
    if vocabulary == icd.PHECODE:
        return code._replace(text=normalize_phecode(text))
    if vocabulary not in icd.REVISION_BY_VOCABULARY:
        return Unmapped(text, vocabulary, describe_vocabulary(vocabulary))
    if clean_code := icd.normalize_code(text, vocabulary):
        return code._replace(text=clean_code)
    return Unmapped(text, vocabulary, f"a code that cannot be {vocabulary}")


def describe_vocabulary(name: str) -> Note:
    """Return the exclusion reason for the unsupported vocabulary `name`, which is not exported."""
    return Note("{name}", name=Private(f"the vocabulary {name}", "an unsupported vocabulary"))


def _validate_unmapped_counts(
    table: Table, unmapped_counts: Counter[Unmapped], usable_count: int
) -> None:
    by_frequency = [entry for entry, _ in unmapped_counts.most_common()]
    icd_like = [entry for entry in by_frequency if icd.find_matching_revisions(entry.code)]
    unstated = [entry for entry in icd_like if entry.reason == _NO_VOCABULARY]
    if (row_count := sum(unmapped_counts[entry] for entry in unstated)) > MAX_INVALID_SHARE * (
        usable_count + row_count
    ):
        raise UserError(
            f"{table.name}, column 'vocabulary': {row_count:,} codes such as "
            f"{unstated[0].code!r} have no vocabulary, and their format is ambiguous. "
            f"Fill it in, or set cohort.vocabulary for the blanks: {icd.VOCABULARY_CHOICES}."
        )
    malformed = [
        entry
        for entry in by_frequency
        if entry.vocabulary in icd.REVISION_BY_VOCABULARY and re.match(r"\w\d", entry.code)
    ]
    if (row_count := sum(unmapped_counts[entry] for entry in malformed)) > max(
        MAX_MALFORMED_COUNT, MAX_INVALID_SHARE * (usable_count + row_count)
    ):
        raise UserError(
            f"{table.name}, column 'code': {row_count:,} codes such as "
            f"{malformed[0].code!r} cannot be {malformed[0].vocabulary}. Give one code on each "
            "row, and its vocabulary in a column named vocabulary."
        )
    if unmapped_counts and not usable_count:
        raise UserError(
            f"{table.name} has no ICD code, only diagnoses with "
            f"{format_names(dict.fromkeys(entry.reason for entry in by_frequency), 3)}, such as "
            f"{by_frequency[0].code!r}. Give {icd.VOCABULARY_CHOICES} codes, and state which. "
            "Other codes are taken as they are from cohort=tables, if no vocabulary is stated."
        )
