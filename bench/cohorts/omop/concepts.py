"""Matching of OMOP rows to a measurement map, and expansion of the map by the vocabulary tables."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.cohorts.ehr.measurement_map import (
    CONCEPT_PREFIX,
    DrugClass,
    format_code_key,
    format_concept_key,
)
from riskbench.cohorts.omop.codes import CONCEPT_COLUMNS
from riskbench.cohorts.omop.export import OmopExport
from riskbench.core.arrays import Bools, Ints
from riskbench.io import values
from riskbench.io.table import Table

ANCESTOR_COLUMNS = ("ancestor_concept_id", "descendant_concept_id")
_DRUG_VOCABULARY = r"(?i)^RxNorm"


class DrugConcepts(NamedTuple):
    """By exposure, the `keys` of its drugs, and the exposures that the vocabulary `covers`."""

    keys: dict[str, set[str]]
    covered: set[str]


def list_concept_columns(prefix: str) -> tuple[str, str, str]:
    """Return a table's columns of standard concepts, source concepts and source values."""
    return f"{prefix}_concept_id", f"{prefix}_source_concept_id", f"{prefix}_source_value"


def match_rows(table: Table, columns: Sequence[str], index_by_key: Mapping[str, int]) -> Ints:
    """Return the index of each row's first key in `columns` that is in `index_by_key`, or -1."""
    row_indices = np.full(len(table), -1, np.int32)
    for column in filter(table.__contains__, columns):
        cells = values.to_categorical(table[column])
        format_key = format_concept_key if column.endswith("_id") else format_code_key
        indices = [index_by_key.get(format_key(label), -1) for label in cells.categories]
        column_indices = np.array([*indices, -1], np.int32)[cells.codes]
        row_indices = np.where(row_indices < 0, column_indices, row_indices)
    return row_indices


def find_concept_keys(export: OmopExport, code_keys: Collection[str]) -> dict[str, str]:
    """Return the concept key of each of `code_keys`, such as `loinc/2571-8`, in `concept`."""
    codes = pa.array([key.partition("/")[2] for key in code_keys], pa.large_string())

    def mark_requested_rows(table: Table) -> Bools:
        cells = pc.utf8_lower(values.normalize_strings(table["concept_code"]))
        return np.asarray(pc.is_in(cells, codes))

    files = export.find_files("concept") if code_keys else []
    return {
        key: format_concept_key(concept_id)
        for table in export.iter_tables(files, CONCEPT_COLUMNS, mark_requested_rows)
        for concept_id, vocabulary, code in _list_rows(table, CONCEPT_COLUMNS)
        if (key := format_code_key(f"{vocabulary}/{code}")) in code_keys
    }


def expand_drug_classes(
    export: OmopExport, drugs: Mapping[str, DrugClass], concept_keys: Mapping[str, str]
) -> DrugConcepts:
    """Return the drugs of each exposure, with the products that contain them.

    Products are the descendants in `concept_ancestor`, and the RxNorm concepts in `concept` whose
    names contain an ingredient's. `concept_keys` is the result of `find_concept_keys`.
    """
    keys = {
        name: drug.keys | {concept_keys[key] for key in drug.keys if key in concept_keys}
        for name, drug in drugs.items()
    }
    products = _find_products_by_name(export, drugs)
    ancestors = {key for name in drugs for key in keys[name] if key.startswith(CONCEPT_PREFIX)}
    index_by_key = dict.fromkeys(ancestors, 0)
    for table in export.iter_tables(
        export.find_files("concept_ancestor"),
        ANCESTOR_COLUMNS,
        lambda batch: match_rows(batch, ANCESTOR_COLUMNS[:1], index_by_key) >= 0,
    ):
        for ancestor, descendant in _list_rows(table, ANCESTOR_COLUMNS):
            for name in drugs:
                if format_concept_key(ancestor) in keys[name]:
                    products[name].add(format_concept_key(descendant))
    return DrugConcepts(
        {name: keys[name] | products[name] for name in drugs},
        {name for name in drugs if products[name]},
    )


def _find_products_by_name(
    export: OmopExport, drugs: Mapping[str, DrugClass]
) -> dict[str, set[str]]:
    """Return the keys of the RxNorm concepts that name an ingredient of each exposure."""
    patterns = {
        name: rf"(?i)\b({'|'.join(map(re.escape, sorted(drug.ingredients)))})\b"
        for name, drug in drugs.items()
        if drug.ingredients
    }
    columns = ("concept_id", "vocabulary_id", "concept_name")

    def mark_products(table: Table, pattern: str = "|".join(patterns.values())) -> Bools:
        if "concept_name" not in table:
            return np.zeros(len(table), bool)
        vocabularies = values.to_categorical(table["vocabulary_id"])
        is_product = values.match_categories(vocabularies, _DRUG_VOCABULARY)
        names = values.normalize_strings(table["concept_name"].filter(is_product))
        is_product[is_product] = values.match_strings(names, pattern)
        return is_product

    products: dict[str, set[str]] = {name: set() for name in drugs}
    files = export.find_files("concept") if patterns else []
    for table in export.iter_tables(files, columns, mark_products):
        for name, pattern in patterns.items():
            rows = _list_rows(table.filter_rows(mark_products(table, pattern)), columns[:1])
            products[name].update(format_concept_key(concept_id) for (concept_id,) in rows)
    return products


def _list_rows(table: Table, keys: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the text of the columns `keys`, in the rows that have all of them."""
    columns = (values.normalize_strings(table[key]).to_pylist() for key in keys)
    return [row for row in zip(*columns, strict=True) if all(row)]
