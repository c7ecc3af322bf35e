"""Reader for OMOP's `measurement`, `observation` and `drug_exposure` tables."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskbench.cohorts.ehr.database import PERSON_ID_COLUMNS
from riskbench.cohorts.ehr.measurement_map import MeasurementMap
from riskbench.cohorts.ehr.optional_measurements import describe_skipped_measurements
from riskbench.cohorts.ehr.results import SourceMeasurements, SourceResults
from riskbench.cohorts.lookup import find_first_column
from riskbench.cohorts.omop.codes import match_concept_ids
from riskbench.cohorts.omop.concepts import (
    expand_drug_classes,
    find_concept_keys,
    list_concept_columns,
    match_rows,
)
from riskbench.cohorts.omop.export import OmopExport, read_first_available_day
from riskbench.cohorts.tables.unknown_ids import validate_id_overlap
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.core.notes import Note, Private
from riskbench.io import limits, values
from riskbench.io.table import Table

NUMBER = "value_as_number"
UNIT_COLUMNS = ("unit_concept_id", "unit_source_value")
ANSWER_COLUMNS = (
    *("value_as_concept_id", "value_source_concept_id", "value_as_string", "value_source_value"),
)
# The operators <=, >=, < and >.
BOUND_OPERATORS = {"operator_concept_id": r"^(4171754|4171755|4171756|4172704)(\.0)?$"}
#: Above this share of drug rows without a standard concept, most exposure would be missed.
MAX_UNCODED_DRUG_SHARE = 0.5
_NO_CONCEPT = "0"


class _Layout(NamedTuple):
    """A table's `name`, and the prefixes of its concept and date columns."""

    name: str
    concept_prefix: str
    date_prefix: str


MEASUREMENT = _Layout("measurement", "measurement", "measurement")
OBSERVATION = _Layout("observation", "observation", "observation")
DRUG_EXPOSURE = _Layout("drug_exposure", "drug", "drug_exposure_start")


class _MatchedRows(NamedTuple):
    """A chunk of rows that are in the map, with each one's index in it, person and day number."""

    table: Table
    map_index: Ints
    person: Ints
    day: Floats


@dataclass(frozen=True, eq=False)
class MeasurementReader:
    """Reads the rows of `export` that are in `measurement_map`, with bounded memory for the rest.

    Attributes:
        export: The tables.
        ids: The person ids.
        measurement_map: What to read.
        exact_drugs: The value of `cohort.exact_drugs`.
        people_subset: The value of `cohort.people_subset`.
    """

    export: OmopExport
    ids: "pd.Index[str]"
    measurement_map: MeasurementMap
    exact_drugs: bool
    people_subset: bool

    def read_measurements(self) -> SourceMeasurements:
        """Return the results and drug records of all three tables.

        Raises:
            UserError: A table is malformed, and the map's `is_required` is set.
        """
        source = SourceMeasurements()
        readers: dict[_Layout, Callable[[_Layout], SourceMeasurements]] = {}
        if self.measurement_map.results:
            readers |= dict.fromkeys((MEASUREMENT, OBSERVATION), self._read_results)
        if self.measurement_map.drugs:
            readers[DRUG_EXPOSURE] = self._read_drugs
        for layout, read_table in readers.items():
            try:
                if self.export.find_files(layout.name):
                    source.extend(read_table(layout))
            except UserError as error:
                if self.measurement_map.is_required:
                    raise
                source.notes.append(describe_skipped_measurements(layout.name, error))
        return source

    @cached_property
    def _concept_keys(self) -> dict[str, str]:
        return find_concept_keys(self.export, self.measurement_map.custom_codes)

    def _read_results(self, layout: _Layout) -> SourceMeasurements:
        rules_by_key = _add_concept_keys(self.measurement_map.results, self._concept_keys)
        answers = {
            name: _add_concept_keys(values_by_key, self._concept_keys)
            for name, values_by_key in self.measurement_map.answers.items()
        }
        rules, source, unmapped = list(rules_by_key.values()), SourceMeasurements(), Counter[str]()
        columns = (NUMBER, *UNIT_COLUMNS, *ANSWER_COLUMNS, *BOUND_OPERATORS)
        for table, rule_index, person, day in self._iter_rows(
            layout, columns, list(rules_by_key), unmapped
        ):
            number = np.full(len(table), np.nan)
            if NUMBER in table:
                number = values.try_parse_numbers(table, NUMBER)[0]
            units, labels = (
                [values.to_categorical(table[key]) for key in keys if key in table]
                for keys in (UNIT_COLUMNS, ANSWER_COLUMNS)
            )
            is_bound = match_concept_ids(table, BOUND_OPERATORS)
            source.add_results(
                SourceResults(rules, rule_index, person, day, number, units, labels, is_bound),
                answers,
            )
        _report_unmapped(source, layout, unmapped)
        return source

    def _read_drugs(self, layout: _Layout) -> SourceMeasurements:
        drugs = expand_drug_classes(self.export, self.measurement_map.drugs, self._concept_keys)
        keys = sorted(set().union(*drugs.keys.values()))
        is_member = {
            name: np.array([key in members for key in keys], bool)
            for name, members in drugs.keys.items()
        }
        no_records = np.empty(0, np.int32), np.empty(0)
        sources = {name: SourceMeasurements(exposures={name: [no_records]}) for name in is_member}
        unmapped, matched_count = Counter[str](), 0
        for _, key_index, person, day in self._iter_rows(layout, (), keys, unmapped):
            matched_count += len(key_index)
            for name, name_source in sources.items():
                rows = is_member[name][key_index]
                name_source.add_drug_records(name, person[rows], day[rows])
        if not (row_count := matched_count + unmapped.total()):
            raise UserError(f"{layout.name} has no rows, so nobody's exposure is known.")
        if not self.exact_drugs and unmapped[_NO_CONCEPT] > MAX_UNCODED_DRUG_SHARE * row_count:
            raise UserError(
                f"{unmapped[_NO_CONCEPT]:,} of the {row_count:,} rows of {layout.name} have no "
                "concept id. List their source values in cohort.measurement_map, and set "
                "cohort.exact_drugs=true."
            )
        source = SourceMeasurements()
        # An unmatched row could be a product of any ingredient, unless the vocabulary lists those.
        known = set(sources) if self.exact_drugs or not unmapped else drugs.covered
        for name in sorted(known):
            source.extend(sources[name])
        if unknown := sorted(set(sources) - known):
            template = (
                "Drug exposure ({names}) is not read, since the export does not list those drugs' "
                "products. Add concept_ancestor or concept. If drug_exposure records ingredients, "
                "or cohort.measurement_map lists every product, set cohort.exact_drugs=true."
            )
            source.notes.append(Note(template, names=format_names(unknown)))
        if known:
            _report_unmapped(source, layout, unmapped)
        else:
            source.exclusion_counts[f"rows of {layout.name} that cannot be classified"] = row_count
        return source

    def _iter_rows(
        self, layout: _Layout, columns: Sequence[str], keys: Sequence[str], unmapped: Counter[str]
    ) -> Iterator[_MatchedRows]:
        """Yield `columns` of the rows that have one of `keys`. Count the others in `unmapped`."""
        concept_columns = list_concept_columns(layout.concept_prefix)
        date_columns = (f"{layout.date_prefix}_date", f"{layout.date_prefix}_datetime")
        index_by_key = {key: index for index, key in enumerate(keys)}

        def mark_mapped_rows(batch: Table) -> Bools:
            is_mapped = match_rows(batch, concept_columns, index_by_key) >= 0
            is_counted = ~is_mapped
            if layout is OBSERVATION:  # most of its rows are not measurements of any kind
                is_counted &= match_concept_ids(batch, {ANSWER_COLUMNS[0]: "^[1-9]"}) | (
                    NUMBER in batch and np.asarray(batch[NUMBER].is_valid())
                )
            else:
                find_first_column(batch, concept_columns)
            unmapped.update(_count_concepts(batch, concept_columns[0], is_counted))
            return is_mapped

        unknown_count = row_count = 0
        for table in self.export.iter_chunks(
            self.export.find_files(layout.name),
            (*concept_columns, *date_columns, *columns),
            mark_mapped_rows,
        ):
            ids = values.parse_ids(table, find_first_column(table, PERSON_ID_COLUMNS))
            person = np.append(self.ids.get_indexer(ids.categories), -1).astype(np.int32)[ids.codes]
            unknown_count, row_count = unknown_count + int((person < 0).sum()), row_count + len(ids)
            limits.MEASUREMENTS.validate_count(layout.name, row_count)
            map_index = match_rows(table, concept_columns, index_by_key)
            yield _MatchedRows(
                table, map_index, person, read_first_available_day(table, date_columns)
            )
        validate_id_overlap(layout.name, unknown_count, row_count, self.people_subset, "rows")


def _add_concept_keys[Value](
    values_by_key: Mapping[str, Value], concept_keys: Mapping[str, str]
) -> dict[str, Value]:
    """Return `values_by_key`, also indexed by the concept keys of its codes."""
    return dict(values_by_key) | {
        concept_key: values_by_key[key]
        for key, concept_key in concept_keys.items()
        if key in values_by_key
    }


def _count_concepts(table: Table, key: str, rows: Bools) -> Counter[str]:
    """Return the number of `rows` by the concept id in column `key`, which is 0 where blank."""
    counts = Counter({_NO_CONCEPT: int(rows.sum())})
    if key in table:
        cells = pd.Series(values.to_categorical(table[key].filter(rows), (r"\.0$", "")))
        counts[_NO_CONCEPT] = int(cells.isna().sum())
        counts.update({str(label): int(count) for label, count in cells.value_counts().items()})
    return +counts


def _report_unmapped(source: SourceMeasurements, layout: _Layout, counts: Counter[str]) -> None:
    """Add to `source` the `counts` of unmapped rows, and a note that names the commonest."""
    if not counts:
        return
    reason = Note("rows of {table} whose concept is not in the measurement map", table=layout.name)
    source.exclusion_counts[reason] = counts.total()
    commonest = sorted(counts, key=lambda concept_id: (-counts[concept_id], concept_id))
    source.notes.append(
        Note(
            "Concept ids of {table} that are not read, with their row counts: {concepts}. Add any "
            "of them to cohort.measurement_map.",
            table=layout.name,
            concepts=Private(format_names(f"{key} ({counts[key]:,})" for key in commonest)),
        )
    )
