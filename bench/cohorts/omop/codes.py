"""Diagnosis codes of OMOP tables, from the source concept or else the source value."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.cohorts.coding.codes import parse_code_column, reject_numeric_icd9
from riskbench.cohorts.ehr.source_codes import (
    SNOMED,
    TEXT,
    VOCABULARY_COLUMNS,
    SourceCode,
    classify_code_format,
    find_distinct_rows,
    list_vocabulary_columns,
    normalize_vocabulary,
    parse_prefixed_code,
    read_vocabulary_names,
)
from riskbench.cohorts.lookup import find_first_column
from riskbench.cohorts.omop.export import OmopExport
from riskbench.cohorts.settings import ReaderSettings
from riskbench.core.arrays import Bools, Ints
from riskbench.data import icd
from riskbench.io import values
from riskbench.io.table import Table

CONCEPT_COLUMNS = ("concept_id", "vocabulary_id", "concept_code")
# Patterns of the concept ids that mark a condition as a cause of death, as CDM 6 stores causes.
# Statuses: any, contributory, immediate and underlying cause. Types: death certificate.
CAUSE_OF_DEATH_CONCEPTS = {
    "condition_status_concept_id": r"^(32891|32894|32897|32911)(\.0)?$",
    "condition_type_concept_id": r"^(32815|38003570)(\.0)?$",
}


class CodeColumns(NamedTuple):
    """The columns that hold a table's codes and dates.

    Attributes:
        concept: The source concept id column.
        value: Candidate source value columns, in order of precedence.
        date: Candidate date columns, in order of precedence.
    """

    concept: str
    value: tuple[str, ...]
    date: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """All the column keys to read, including the vocabulary columns."""
        return (self.concept, *self.value, *self.date, *VOCABULARY_COLUMNS)


CONDITION = CodeColumns(
    "condition_source_concept_id",
    ("source_concept_code", "icd", "concept_code", "code", "condition_source_value"),
    ("condition_start_date", "condition_start_datetime", "date"),
)
OBSERVATION = CodeColumns(
    "observation_source_concept_id",
    ("source_concept_code", "observation_source_value"),
    ("observation_date", "observation_datetime"),
)
DEATH = CodeColumns(
    "cause_source_concept_id", ("cause_source_value",), ("death_date", "death_datetime")
)


def read_concepts(export: OmopExport, used_ids: Iterable[str]) -> dict[str, SourceCode]:
    """Return the labels of all ICD concepts and of the concepts in `used_ids`, by concept id."""
    requested_ids = pa.array(list(used_ids), pa.large_string())

    def mark_needed_rows(table: Table) -> Bools:
        is_used = pc.is_in(_normalize_concept_ids(table), requested_ids)
        return np.asarray(is_used) | _mark_icd_vocabulary(table, "vocabulary_id")

    concepts: dict[str, SourceCode] = {}
    for table in export.iter_tables(
        export.find_files("concept"), CONCEPT_COLUMNS, mark_needed_rows
    ):
        source_concepts = _normalize_concept_ids(table).to_pylist()
        vocabularies, codes = (
            values.normalize_strings(table[key]).to_pylist() for key in CONCEPT_COLUMNS[1:]
        )
        concepts |= dict(zip(source_concepts, map(SourceCode, codes, vocabularies), strict=True))
    # Concept 0 means "no matching concept".
    concepts.pop("0", None)
    return concepts


def select_icd_concepts(concepts: Mapping[str, SourceCode]) -> set[str]:
    """Return the ids of the `concepts` whose vocabulary is an ICD revision."""
    names = set(filter(_is_icd_vocabulary, {label.vocabulary for label in concepts.values()}))
    return {concept_id for concept_id, label in concepts.items() if label.vocabulary in names}


def read_concept_ids(table: Table, layout: CodeColumns) -> pd.Categorical:
    """Return the source concept id of each row of `table`; all blank without that column."""
    return (
        values.parse_ids(table, layout.concept)
        if layout.concept in table
        else values.make_missing_categorical(len(table))
    )


def mark_icd_rows(table: Table, icd_concepts: Collection[str]) -> Bools:
    """Return a mask of the rows of an `observation` table that may be ICD diagnoses.

    Most observations are not diagnoses, and a dotless code such as G0439 may be a procedure. A
    row therefore needs a concept in `icd_concepts`, an ICD vocabulary, or a dotted ICD-10 code.
    """
    source_concepts = read_concept_ids(table, OBSERVATION)
    is_icd = np.array(
        [*(concept_id in icd_concepts for concept_id in source_concepts.categories), False]
    )[source_concepts.codes]
    for key in list_vocabulary_columns(table):
        is_icd |= _mark_icd_vocabulary(table, key)
    for key in filter(table.__contains__, OBSERVATION.value):
        is_icd |= values.match_categories(
            values.to_categorical(table[key]), r"^[A-Za-z]\d\d\d?\.\w{1,4}$"
        )
    return is_icd


def read_code_labels(
    table: Table,
    layout: CodeColumns,
    source_concepts: pd.Categorical,
    concepts: Mapping[str, SourceCode],
    settings: ReaderSettings,
) -> tuple[list[SourceCode], Ints]:
    """Resolve the code and vocabulary of each row of `table`.

    Args:
        table: A condition, observation or death table.
        layout: Its code columns.
        source_concepts: Source concept id of each row.
        concepts: Labels by concept id.
        settings: Supplies the default vocabulary.

    Returns:
        The labels, and each row's index into them, shape (row_count,).

    Raises:
        UserError: A condition table has no code column, or ICD-9 codes are stored as numbers.
    """
    if layout is CONDITION and not (concepts and layout.concept in table):
        find_first_column(table, layout.value[::-1])
    keys = [key for key in layout.value if key in table]
    columns = [
        source_concepts if concepts else values.make_missing_categorical(len(table)),
        read_vocabulary_names(table),
        *(parse_code_column(table, key) for key in keys),
    ]
    label_index, representative_rows = find_distinct_rows([cells.codes for cells in columns])
    distinct = [
        np.array([*cells.categories, None])[cells.codes[representative_rows]] for cells in columns
    ]
    labels = [
        _resolve_label(concepts.get(concept_id), name, next(filter(None, texts), None), settings)
        for concept_id, name, *texts in zip(*distinct, strict=True)
    ]
    for key, cells in zip(keys[:1], columns[2:], strict=False):
        if values.is_typed_number(table[key]):
            is_unmapped = ~columns[0].isin(list(concepts)) & ~values.match_categories(
                cells, r"^\d{6}"
            )
            reject_numeric_icd9(table, key, cells, is_unmapped)
    causes = [label._replace(cause_of_death=True) for label in labels]
    if layout is DEATH:
        return causes, label_index
    is_cause = match_concept_ids(table, CAUSE_OF_DEATH_CONCEPTS)
    if is_cause.any():
        return labels + causes, label_index + is_cause * len(labels)
    return labels, label_index


def match_concept_ids(table: Table, patterns: Mapping[str, str]) -> Bools:
    """Return a mask of the rows in which a column matches its regular expression in `patterns`."""
    matches = np.zeros(len(table), dtype=bool)
    for key in filter(table.__contains__, patterns):
        matches |= values.match_categories(values.to_categorical(table[key]), patterns[key])
    return matches


def _resolve_label(
    concept: SourceCode | None, vocabulary: str | None, text: str | None, settings: ReaderSettings
) -> SourceCode:
    stated = concept or SourceCode(text, vocabulary)
    label = stated._replace(vocabulary=normalize_vocabulary(stated.vocabulary, settings))
    # Some sites put the standard concept in the source concept column.
    if text and label.vocabulary in (None, SNOMED):
        parsed_label = parse_prefixed_code(text, settings) or SourceCode(text)
        if (
            not label.vocabulary
            or parsed_label.vocabulary
            or classify_code_format(text) not in (SNOMED, TEXT)
        ):
            return parsed_label
    return label


def _normalize_concept_ids(table: Table) -> pa.Array:
    return pc.replace_substring_regex(values.normalize_strings(table["concept_id"]), r"\.0+$", "")


def _mark_icd_vocabulary(table: Table, key: str) -> Bools:
    names = values.to_categorical(table[key])
    return np.asarray(np.array([*map(_is_icd_vocabulary, names.categories), False])[names.codes])


def _is_icd_vocabulary(vocabulary: str | None) -> bool:
    return normalize_vocabulary(vocabulary, ReaderSettings()) in icd.REVISION_BY_VOCABULARY
