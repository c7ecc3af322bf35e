"""Validation and assembly of a cohort from tables: the final step of every reader."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskbench.cohorts.coding import vocabularies
from riskbench.cohorts.coding.endpoint_codes import CodeIndex
from riskbench.cohorts.coding.endpoints import build_default_endpoints, read_endpoints
from riskbench.cohorts.coding.grouping import NO_PHECODE, CodeGrouping
from riskbench.cohorts.settings import File, ReaderSettings
from riskbench.cohorts.tables import data_warnings
from riskbench.cohorts.tables.baseline import (
    ALWAYS_VISIBLE,
    NUMERIC_COLUMNS,
    map_family_history_names,
)
from riskbench.cohorts.tables.column_types import reject_nested_columns
from riskbench.cohorts.tables.diagnoses import read_diagnoses
from riskbench.cohorts.tables.joins import read_joined_tables
from riskbench.cohorts.tables.measurement_files import (
    find_measurements_file,
    read_measurements_file,
)
from riskbench.cohorts.tables.measurement_names import read_measurement_names
from riskbench.cohorts.tables.measurements import ParsedMeasurements, read_measurements
from riskbench.cohorts.tables.migration import migrate_people
from riskbench.cohorts.tables.people import make_no_usable_rows_error, read_people
from riskbench.cohorts.tables.saving import apply_saved_settings
from riskbench.cohorts.tables.source_ends import pop_source_end_ages, reject_unmatched_end_columns
from riskbench.core.arrays import Ints
from riskbench.core.errors import UserError
from riskbench.data import icd
from riskbench.data.cohort import RECRUITMENT_COLUMNS, Cohort, CohortSource
from riskbench.data.events import Events
from riskbench.data.fingerprint import compute_people_digest
from riskbench.data.measurements import Measurements
from riskbench.data.provenance import TrainingProvenance
from riskbench.data.records import CodedRecords, Unmapped
from riskbench.io import limits
from riskbench.io.concurrency import run_concurrently
from riskbench.io.row_batches import compact_batch
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import (
    find_table,
    hash_file,
    read_table,
    require_directory,
    require_file,
)
from riskbench.io.table_search import make_absent_table_error

# Column names that distinguish each table's header row from a title line above it.
HEADERS = {
    "people": ("id", "sex", "recruitment_age", "end_age", "died", "birth_date", "end_date"),
    "diagnoses": (*vocabularies.COLUMNS, *vocabularies.VOCABULARY_SYNONYMS),
    "endpoints": ("endpoint", "code", "sex", "role", "vocabulary"),
}
_PEOPLE_TIMES = ("start_age", "start_date", "recruitment_date", "death_age", "death_date")
_DEFAULT_SOURCE = CohortSource("tables")


def read_tables(
    path: str | Path, *, to_predict: TrainingProvenance | bool = False, **reader_settings: Any
) -> Cohort:
    """Read the people, diagnoses and optional endpoints and measurements tables in `path`.

    `to_predict` and `reader_settings` are as in `from_tables`. Saved tables supply defaults for the
    settings, and those in format 1 are migrated.

    Raises:
        UserError: A setting is invalid, or a table is missing or invalid.
    """
    settings = ReaderSettings.from_keywords(reader_settings)
    directory = require_directory(path, "the people and diagnoses tables")
    files = {name: file for name in HEADERS if (file := find_table(directory, name))}
    for name in ("people", "diagnoses"):
        if name not in files:
            raise make_absent_table_error(directory, name)
    settings, whole_years, format_version = apply_saved_settings(directory, settings)
    parse_options, endpoints = settings.parse_options, settings.endpoints
    if endpoints is not None:
        files.pop("endpoints", None)
    elif "endpoints" in files:
        endpoints = read_table(files["endpoints"], HEADERS["endpoints"], parse_options)
    # Otherwise the default endpoints would be scored in place of the user's.
    elif ignored_files := sorted(directory.glob("[eE]ndpoint*.*")):
        raise UserError(
            f"{ignored_files[0]} would not be read. Save it as endpoints.csv, or move it."
        )
    if measurements_file := find_measurements_file(directory, settings.join):
        files["measurements"] = measurements_file
    # The files are hashed on the thread that reads the smaller table.
    people_and_hashes, record_tables = run_concurrently(
        lambda: (
            _read_people_table(files["people"], parse_options),
            {file.name: hash_file(file) for file in files.values()},
        ),
        lambda: (
            _read_diagnoses_table(files["diagnoses"], parse_options),
            read_measurements_file(measurements_file, parse_options) if measurements_file else None,
        ),
    )
    (people, hashes), (diagnoses, measurements) = people_and_hashes, record_tables
    del record_tables
    notes: list[str] = []
    if format_version == 1 and files["people"].suffix == ".parquet":
        people, settings, notes = migrate_people(files["people"], people, settings)
    if not len(diagnoses) and not to_predict:
        raise make_no_usable_rows_error(diagnoses, "diagnoses", {})
    if measurements is not None and not len(measurements) and not to_predict:
        raise make_no_usable_rows_error(measurements, "measurements", {}, "Remove the file.")
    return from_tables(
        people,
        diagnoses,
        measurements=measurements,
        source=replace(_DEFAULT_SOURCE, hashes=hashes, whole_years=whole_years, notes=tuple(notes)),
        to_predict=to_predict,
        **{**vars(settings), "endpoints": endpoints},
    )


def from_tables(
    people: pd.DataFrame | Table,
    diagnoses: pd.DataFrame | Table,
    endpoints: pd.DataFrame | Table | File | None = None,
    *,
    measurements: pd.DataFrame | Table | None = None,
    source: CohortSource = _DEFAULT_SOURCE,
    to_predict: TrainingProvenance | bool = False,
    source_ids: "pd.Index[str] | None" = None,
    skip_invalid_measurements: bool = False,
    **reader_settings: Any,
) -> Cohort:
    """Validate the tables and build a cohort. `docs/data.md` specifies the columns.

    Args:
        people: One row per person.
        diagnoses: One row per recorded diagnosis.
        endpoints: The endpoints table or its path. None selects the default endpoints.
        measurements: One row per value, with `id`, `name`, `value`, and `age` or `date`. See
            `docs/measurements.md`.
        source: The reader's provenance, to which hashes, exclusion counts and notes are added.
        to_predict: If true, `people` needs no outcome columns and nothing after recruitment is
            read. A saved fit's `frozen` also supplies its endpoints and code grouping.
        source_ids: All ids of the export, if the reader excluded some from `people`.
        skip_invalid_measurements: If true, a measurement whose values would raise `UserError` is
            excluded, and a note gives the error.
        **reader_settings: The fields of `ReaderSettings`.

    Returns:
        The cohort, sorted by id as text. `source.dropped_counts` has the excluded rows by reason.

    Raises:
        UserError: A setting or value is invalid, a limit is exceeded, or no row is usable.
    """
    settings = ReaderSettings.from_keywords(reader_settings)
    fit = to_predict if isinstance(to_predict, TrainingProvenance) else None
    limits.PEOPLE.validate_count("The cohort", len(people))
    limits.DIAGNOSES.validate_count("The cohort", len(diagnoses))
    joined = read_joined_tables(settings.join, settings.parse_options)
    hashes = {**source.hashes, **joined.hashes}
    if isinstance(endpoints, str | Path):
        path = require_file("cohort.endpoints", endpoints)
        hashes[f"endpoints/{path.name}"] = hash_file(path)
        endpoints = read_table(path, HEADERS["endpoints"], settings.parse_options)
    people = _as_table("people", people, settings)
    diagnoses = _as_table("diagnoses", diagnoses, settings)
    reject_nested_columns(people, (*HEADERS["people"], *_PEOPLE_TIMES, *ALWAYS_VISIBLE))
    reject_nested_columns(diagnoses, vocabularies.COLUMNS)
    is_saved = "in_history" in diagnoses
    measurement_table = measurement_names = None
    if measurements is not None and len(measurements):
        limits.MEASUREMENTS.validate_count("The cohort", len(measurements))
        measurement_table = _as_table("measurements", measurements, settings)
        measurement_names = read_measurement_names(measurement_table)
    parsed_people, coded_rows = run_concurrently(
        partial(
            read_people,
            people,
            joined.tables,
            settings,
            not to_predict,
            source_ids,
            is_saved,
            list(measurement_names.cells.categories) if measurement_names else [],
        ),
        partial(vocabularies.read_codes, diagnoses, settings, fit),
        len(people),
    )
    frame, notes = parsed_people.frame, [*source.notes, *joined.notes, *parsed_people.notes]

    grouping = CodeGrouping.from_codes(
        coded_rows.codes, settings, fit, prepared="in_history" in diagnoses
    )
    parsed_diagnoses, people_digest = run_concurrently(
        partial(
            read_diagnoses,
            diagnoses,
            coded_rows,
            parsed_people,
            not to_predict,
            settings.people_subset,
            notes,
        ),
        partial(compute_people_digest, frame[list(RECRUITMENT_COLUMNS)]),
        len(people),
    )
    first_occurrences, row_counts, exclusion_counts = parsed_diagnoses
    parsed_measurements = ParsedMeasurements(Measurements.create_empty(len(frame)), {}, [])
    if measurement_table and measurement_names:
        parsed_measurements = read_measurements(
            measurement_table,
            measurement_names,
            parsed_people,
            first_occurrences.age,
            settings,
            not to_predict,
            source.whole_years,
            skip_invalid_measurements,
        )
        notes += parsed_measurements.notes
    records = _build_coded_records(coded_rows, first_occurrences, row_counts, grouping)
    history, history_exclusions = grouping.build_history(
        records, (frame["sex"] == "male").to_numpy()
    )
    if history_exclusions and not len(history) and not to_predict:
        raise make_no_usable_rows_error(
            diagnoses, "diagnoses", history_exclusions, "Check the cohort's settings."
        )

    if fit:
        definitions = fit.endpoints
    elif endpoints is None:
        definitions, endpoint_notes = build_default_endpoints(history, grouping)
        notes += endpoint_notes if not source.simulated else []
    else:
        definitions = read_endpoints(_as_table("endpoints", endpoints, settings), grouping)
    index = CodeIndex(records)
    new_names = map_family_history_names(
        parsed_people.baseline_columns, (endpoint.name for endpoint in definitions)
    )
    frame.columns = pd.Index([new_names.get(key, key) for key in frame.columns])  # without a copy
    source_end_ages = pop_source_end_ages(
        frame, parsed_people.baseline_columns, definitions, records, index
    )
    if not is_saved:  # saved tables may be read with other endpoints
        reject_unmatched_end_columns(frame.columns)
    cohort = Cohort(
        people=frame,
        baseline_columns=tuple(new_names.get(key, key) for key in parsed_people.baseline_columns),
        diagnoses=history,
        endpoints=definitions,
        onsets=index.find_first_occurrences(
            {endpoint.name: endpoint.codes for endpoint in definitions}
        ),
        exclusions=index.find_first_occurrences(
            {endpoint.name: endpoint.exclude for endpoint in definitions}
        ),
        weights=np.ones(len(frame)),
        source=source,
        measurements=parsed_measurements.measurements,
        min_cases=settings.min_cases or 1,
        records=None if _is_redundant(records, history) else records,
        source_end_ages={} if to_predict else source_end_ages,
    )
    notes += grouping.iter_notes(records)
    if grouping.prepared and (settings.vocabulary or settings.phecode_maps):
        notes.append(
            "The column in_history fixes the history, so cohort.vocabulary and "
            "cohort.phecode_maps are not used."
        )
    if not to_predict:
        notes += data_warnings.iter_code_warnings(records, endpoints is not None)
        notes += data_warnings.iter_endpoint_warnings(cohort, records, index, endpoints is not None)
        notes += data_warnings.iter_follow_up_warnings(cohort)
    source = replace(
        source,
        hashes=hashes | grouping.hashes,
        dropped_counts=dict(
            sum(
                map(
                    Counter,
                    (
                        source.dropped_counts,
                        parsed_people.exclusion_counts,
                        exclusion_counts,
                        history_exclusions,
                        parsed_measurements.exclusion_counts,
                    ),
                ),
                Counter(),
            )
        ),
        notes=tuple(notes),
        phecodes=grouping.phecodes,
        icd_chapters=grouping.chapters if grouping.revisions else "",
        people_digest=people_digest,
        train_digest=compute_people_digest(frame[frame["split"] == "train"])
        if "split" in frame
        else "",
    )
    return replace(cohort, source=source)


def _read_people_table(file: Path, parse_options: ParseOptions) -> Table:
    compact = partial(compact_batch, numeric=NUMERIC_COLUMNS)
    return read_table(file, HEADERS["people"], parse_options, limit=limits.PEOPLE, compact=compact)


def _read_diagnoses_table(file: Path, parse_options: ParseOptions) -> Table:
    columns = HEADERS["diagnoses"]
    compact = partial(compact_batch, numeric=["age"], repeating=set(columns) - {"id"})
    return read_table(
        file, columns, parse_options, columns, limit=limits.DIAGNOSES, compact=compact
    )


def _as_table(name: str, table: pd.DataFrame | Table, settings: ReaderSettings) -> Table:
    if isinstance(table, Table):
        return table
    return Table.from_frame(f"The {name} table", table, settings.parse_options)


def _build_coded_records(
    rows: vocabularies.CodedRows,
    first_occurrences: Events,
    row_counts: Ints,
    grouping: CodeGrouping,
) -> CodedRecords:
    used_indices = np.flatnonzero(row_counts)
    codes = tuple(rows.codes[code_index] for code_index in used_indices)
    diseases, unmapped = tuple(map(grouping.map_code, codes)), rows.unmapped_counts.copy()
    for code, code_diseases, count in zip(
        codes, diseases, row_counts[used_indices].tolist(), strict=True
    ):
        if (
            code.in_history
            and not code_diseases
            and grouping.get_exclusion_reason(code) == NO_PHECODE
        ):
            dotted_code = icd.format_dotted_code(code.text, code.vocabulary)
            unmapped[Unmapped(dotted_code, code.vocabulary, NO_PHECODE)] += count
    return CodedRecords(codes, diseases, first_occurrences, unmapped)


def _is_redundant(records: CodedRecords, history: Events) -> bool:
    """Return whether `records` holds no information beyond `history`."""
    has_only_plain_codes = all(
        code.vocabulary not in icd.REVISION_BY_VOCABULARY and not code.cause_of_death
        for code in records.codes
    )
    return (
        has_only_plain_codes and not records.unmapped and len(records.first_records) == len(history)
    )
