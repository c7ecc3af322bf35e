"""Detection and parsing of the columns that state the vocabulary of a table's codes."""

import re
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.core.arrays import Bools
from riskbench.data import icd
from riskbench.io import values
from riskbench.io.table import Table

#: Columns that always hold a vocabulary, whatever their values.
VOCABULARY_KEYS = (
    *("vocabulary", "vocabulary_id", "vocabulary_name", "vocab", "vocab_id", "code_vocabulary"),
    *("code_system", "codesystem", "coding_system", "codingsystem", "coding_system_name"),
    *("terminology", "icd_version", "icdversion", "icd_ver", "icd_revision"),
)
# Columns in which 9 and 10 are ICD revisions, if they have no other values.
_REVISION_KEYS = (
    *("flag", "icd_flag", "icd", "icd_type", "version", "revision", "code_version", "dx_version"),
    *("code_type", "codetype", "dx_type", "dx_codetype", "diagnosis_type", "diag_type"),
)
# Columns that usually name a data source, such as hospital or ctv3, whose codes may be mapped.
_PROVENANCE_KEYS = ("source", "code_source")
#: Columns that hold a vocabulary in some sources, and something else in others.
CANDIDATE_KEYS = (
    *_REVISION_KEYS,
    *("system", "coding", "code_set", "codeset", "classification", "ontology", "scheme", "type"),
    *(
        "coding_scheme",
        "code_format",
        "diagnosis_code_format",
    ),
    *("source_vocabulary", "source_vocabulary_id", "condition_source_vocabulary_id"),
    *_PROVENANCE_KEYS,
)
PROCEDURE = "procedure"
_CODE_TYPE_KEYS = ("code_type", "codetype", "type")
# Names of unsupported vocabularies, in lower case without punctuation.
_UNSUPPORTED_PATTERN = re.compile(
    r"(opcs\d*|snomed(ct)?|sct|read(v?[23])?|ctv3|cpt4?|hcpcs|atc|bnf|dmd|loinc|rxnorm|ndc|icpc2?"
    r"|icdo\d?|icd(7|8|11)|icd(9|10)(cm)?(pcs|proc|procedures?|am|ca|gm))(codes?)?"
)
_REVISION_PATTERN = re.compile(r"(0?9|10)(\.0)?")


def find_vocabulary_keys(table: Table, candidate_keys: Iterable[str] = CANDIDATE_KEYS) -> list[str]:
    """Return the keys of the columns of `table` that state a vocabulary.

    These are the `VOCABULARY_KEYS` that are not blank, or else the `candidate_keys` whose values
    name a vocabulary.
    """
    return [
        key for key in VOCABULARY_KEYS if key in table and table[key].null_count < len(table)
    ] or [key for key in candidate_keys if key in table and _has_vocabulary_names(table, key)]


def parse_vocabulary_columns(
    table: Table, keys: list[str], numbers_are_cm: bool = False
) -> pd.Categorical:
    """Return each row's vocabulary: canonical if supported, else as written, or missing.

    Args:
        table: A table of codes.
        keys: The result of `find_vocabulary_keys`. Later columns fill the blanks of earlier ones.
        numbers_are_cm: Whether a bare 9 or 10 denotes the clinical modification.

    Raises:
        UserError: Two columns state different vocabularies for a row, other than two editions of
            one ICD revision, of which the first column's is used.
    """
    parse_label = partial(_parse_label, numbers_are_cm=numbers_are_cm)
    columns = [
        values.map_categories(values.to_categorical(table[key]), parse_label) for key in keys
    ]
    if len(columns) < 2:
        return columns[0] if columns else values.make_missing_categorical(len(table))
    labels = sorted({label for column in columns for label in column.categories})
    revisions = np.array([*(icd.REVISION_BY_VOCABULARY.get(label, label) for label in labels), ""])
    revision_ids = np.unique(revisions, return_inverse=True)[1]
    merged, *others = (column.set_categories(labels).codes for column in columns)
    for key, codes in zip(keys[1:], others, strict=True):
        table.reject_rows(
            key,
            (merged >= 0) & (codes >= 0) & (revision_ids[merged] != revision_ids[codes]),
            f"a vocabulary that contradicts the column {keys[0]!r}",
            "Keep only the column that states the vocabulary of the codes.",
        )
        merged = np.where(merged >= 0, merged, codes)
    return pd.Categorical.from_codes(merged, pd.Index(labels, dtype=object))


def find_procedure_rows(table: Table) -> dict[str, Bools]:
    """Return, by the key of each code type column, a mask of the rows that it marks as procedures.

    Procedure codes share the syntax of ICD diagnoses: K253 is a valve replacement in OPCS-4.
    """
    return {
        key: values.match_categories(
            values.to_categorical(table[key]), r"(?i)^(proc|procedures?|px|operations?)$"
        )
        for key in _CODE_TYPE_KEYS
        if key in table and not pa.types.is_nested(table[key].type)
    }


def _parse_label(label: str, numbers_are_cm: bool) -> str:
    vocabulary = icd.parse_vocabulary(label) or label
    return (
        f"{vocabulary}CM" if numbers_are_cm and _REVISION_PATTERN.fullmatch(label) else vocabulary
    )


def _is_vocabulary_name(label: str) -> bool:
    is_supported = icd.parse_vocabulary(label) and not _REVISION_PATTERN.fullmatch(label)
    return bool(is_supported or _UNSUPPORTED_PATTERN.fullmatch(re.sub(r"[\W_]", "", label.lower())))


def _has_vocabulary_names(table: Table, key: str) -> bool:
    """Return whether the values of the column `key` are vocabulary names or ICD revisions.

    One name suffices in `CANDIDATE_KEYS`. Any other column needs names in half of its distinct
    values, since DMD or SCT may abbreviate a disease, and `_PROVENANCE_KEYS` in all.
    """
    if pa.types.is_nested(table[key].type):
        return False
    labels = list(values.to_categorical(table[key]).categories)
    min_share = 1 if key in _PROVENANCE_KEYS else 0 if key in CANDIDATE_KEYS else 0.5
    if sum(map(_is_vocabulary_name, labels)) >= max(1, min_share * len(labels)):
        return True
    # PCORnet's dx_type has SM (SNOMED CT) and other text beside 09 and 10.
    numbers = [label for label in labels if label[:1].isdigit()]
    return (
        key in _REVISION_KEYS and bool(numbers) and all(map(_REVISION_PATTERN.fullmatch, numbers))
    )
