"""Conversion of a health-record database, OMOP or MEDS, to the tables of a cohort."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.cohorts.ehr.deaths import add_implied_deaths
from riskbench.cohorts.ehr.demographics import combine_race_and_ethnicity, describe_missing_race
from riskbench.cohorts.ehr.measurement_map import MeasurementMap
from riskbench.cohorts.ehr.measurements import MeasurementColumns, build_measurement_columns
from riskbench.cohorts.ehr.optional_measurements import read_with_optional_measurements
from riskbench.cohorts.ehr.recruitment import RecruitmentRule, Timelines, apply_recruitment_rule
from riskbench.cohorts.ehr.results import SourceMeasurements
from riskbench.cohorts.ehr.source_codes import SourceDiagnoses
from riskbench.cohorts.lookup import add_default_endpoints, expand_ids, find_first_column
from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.tables.cohort import from_tables
from riskbench.cohorts.tables.follow_up import AGE_COLUMNS, DATE_COLUMNS, VITAL_STATUS
from riskbench.cohorts.tables.follow_up_synonyms import choose_age_tolerance
from riskbench.cohorts.tables.joins import ID_COLUMNS
from riskbench.cohorts.tables.people import apply_exclusions, find_people, make_no_usable_rows_error
from riskbench.cohorts.tables.unknown_ids import validate_id_overlap
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.columns import normalize_column_name
from riskbench.data.cohort import Cohort, CohortSource
from riskbench.data.provenance import TrainingProvenance
from riskbench.io import values
from riskbench.io.dates import DAYS_PER_YEAR, parse_day_ordinals, to_date_array
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import hash_file, read_header, read_table, require_file

PERSON_ID_COLUMNS = ("person_id", "subject_id", "id", "patient_id")
RECRUITMENT_DATE_COLUMNS = (
    *("recruitment_date", "index_date", "enrollment_date", "enrolment_date", "consent_date"),
    *("cohort_start_date", "prediction_time", "date"),
)
# Columns of the recruitment table that are not copied, since the reader derives them.
_RESERVED_COLUMNS = (
    *PERSON_ID_COLUMNS,
    *RECRUITMENT_DATE_COLUMNS,
    *DATE_COLUMNS,
    *AGE_COLUMNS,
    "died",
)


@dataclass(frozen=True, eq=False)
class Database:
    """The contents of a health-record database, before recruitment.

    Attributes:
        name: The format, `omop` or `meds`.
        directory: The database's directory.
        files: The files that were read, for hashing.
        ids: The person ids. `timelines`, `columns` and `recorded_on` are aligned with them.
        timelines: The days of birth, death and observation.
        columns: People columns, including sex, race and ethnicity.
        diagnoses: The diagnosis rows.
        exclusion_counts: Rows that the reader excluded, by reason.
        notes: Assumptions made by the reader.
        recorded_on: For some of `columns`, the day number on which each value was recorded.
        measurement_map: The map that `measurements` were read by, or None if none are read.
        measurements: The results and drug records.
    """

    name: str
    directory: Path
    files: Sequence[Path]
    ids: "pd.Index[str]"
    timelines: Timelines
    columns: Mapping[str, pa.Array]
    diagnoses: SourceDiagnoses
    exclusion_counts: Counter[str]
    notes: Sequence[str]
    recorded_on: Mapping[str, Floats] = field(default_factory=dict)
    measurement_map: MeasurementMap | None = None
    measurements: SourceMeasurements = field(default_factory=SourceMeasurements)


@dataclass(frozen=True, eq=False)
class _RecruitmentTable:
    """The recruitment table's dates and other columns, aligned with the database's people."""

    days: dict[str, Floats] = field(default_factory=dict)
    columns: dict[str, pa.Array] = field(default_factory=dict)
    unknown_id_count: int = 0
    row_count: int = 0
    delimiter: str | None = None
    is_dead: Bools | None = None

    def merge_deaths(self, timelines: Timelines) -> Timelines:
        """Return `timelines` with the table's deaths, whose dates take precedence."""
        if self.is_dead is None:
            return timelines
        day = self.days.get("death_date", timelines.death)
        death = np.where(np.isnan(day), timelines.death, day)
        return replace(
            timelines, death=death, dead=timelines.dead | self.is_dead | ~np.isnan(death)
        )


def build_ehr_cohort(
    database: Database,
    rule: RecruitmentRule,
    parse_options: ParseOptions,
    to_predict: TrainingProvenance | bool,
    **reader_settings: Any,
) -> Cohort:
    """Build the cohort that `rule` recruits from `database`.

    `parse_options` apply to the recruitment table. `to_predict` and `reader_settings` are as in
    `from_tables`.

    Raises:
        UserError: Too many ids are unknown, or no person or diagnosis is usable.
    """
    people_subset = bool(reader_settings.get("people_subset"))
    recruitment_table = (
        _read_recruitment_table(rule.table, database, parse_options)
        if rule.table
        else _RecruitmentTable()
    )
    if rule.table:
        validate_id_overlap(
            rule.table.name,
            recruitment_table.unknown_id_count,
            recruitment_table.row_count,
            people_subset,
        )
    timelines, records, death_notes = add_implied_deaths(
        recruitment_table.merge_deaths(database.timelines), database.diagnoses
    )
    recruitment = apply_recruitment_rule(rule, timelines, recruitment_table.days)
    included, people_exclusions = apply_exclusions(recruitment.exclusion_masks)
    name = f"The {database.name.upper()} data in {database.directory}"
    name += f" with {rule.table.name}" if rule.table else ""
    if not included.any():
        raise make_no_usable_rows_error(Table(name, {}, parse_options), "people", people_exclusions)

    ids, columns = pa.array(database.ids, pa.large_string()), dict(database.columns)
    for key, day in database.recorded_on.items():
        # Mask values recorded after recruitment: even their presence would leak a later visit.
        columns[key] = pc.if_else(day > recruitment.days["recruitment_date"], None, columns[key])
    race = combine_race_and_ethnicity(columns.pop("race"), columns.pop("ethnicity"))
    race_notes = (
        []
        if "race" in recruitment_table.columns
        else describe_missing_race(
            *(
                cells.filter(included)
                for cells in (race, database.columns["race"], database.columns["ethnicity"])
            )
        )
    )
    if race.null_count < len(race):
        columns["race"] = race
    columns |= recruitment_table.columns | {
        key: to_date_array(day) for key, day in recruitment.days.items()
    }
    people = {key: cells.filter(included) for key, cells in {"id": ids, **columns}.items()}

    unknown_count = int(np.count_nonzero(records.person < 0))
    validate_id_overlap(name, unknown_count, len(records.person), people_subset, "diagnosis rows")
    usable, diagnosis_exclusions = apply_exclusions(
        {
            "diagnoses with an unknown id": records.person < 0,
            "diagnoses of people left out": ~included[records.person],
        }
    )
    records = records.filter_rows(usable)
    if not usable.any() and not to_predict:
        raise make_no_usable_rows_error(
            Table(name, {}, parse_options), "diagnoses", diagnosis_exclusions
        )
    diagnoses = {
        "id": expand_ids(people["id"], (np.cumsum(included) - 1)[records.person]),
        "date": to_date_array(records.day),
    }
    code_index = pa.array(records.kind.astype(np.int32))
    for key in ("code", "vocabulary"):
        cells = pa.array([getattr(label, key) or "" for label in records.labels], pa.large_string())
        diagnoses[key] = pa.DictionaryArray.from_arrays(code_index, cells)
    if any(causes := [label.cause_of_death for label in records.labels]):
        diagnoses["cause_of_death"] = pa.array(causes).take(code_index)

    measurements = MeasurementColumns(None, Counter(), [])
    if measurement_map := database.measurement_map:
        measurements = build_measurement_columns(
            database.measurements,
            measurement_map,
            records,
            recruitment.days,
            included,
            people["id"],
            {*people, *_list_joined_columns(ReaderSettings.from_keywords(reader_settings))},
        )

    exclusion_counts = (
        Counter(people_exclusions) + database.exclusion_counts + Counter(diagnosis_exclusions)
    )
    exclusion_counts["rows of the recruitment table with an unknown id"] = (
        recruitment_table.unknown_id_count
    )
    hashes = {os.path.relpath(file, database.directory): hash_file(file) for file in database.files}
    if rule.table:
        hashes[f"recruitment/{rule.table.name}"] = hash_file(rule.table)
    if measurement_map:
        hashes |= measurement_map.hashes
    notes = (*database.notes, *death_notes, *recruitment.notes, *race_notes)

    is_optional = measurement_map is not None and not measurement_map.is_required

    def build_cohort(with_measurements: bool) -> Cohort:
        used = measurements if with_measurements else MeasurementColumns(None, Counter(), [])
        return from_tables(
            Table(name, people, parse_options, recruitment_table.delimiter),
            Table(name, diagnoses, parse_options),
            measurements=Table(name, used.columns, parse_options) if used.columns else None,
            source=CohortSource(
                database.name,
                hashes=hashes,
                dropped_counts=exclusion_counts + used.exclusion_counts,
                notes=(*notes, *used.notes),
            ),
            to_predict=to_predict,
            source_ids=database.ids,
            skip_invalid_measurements=is_optional,
            **add_default_endpoints(database.directory, reader_settings),
        )

    if measurements.columns and is_optional:
        return read_with_optional_measurements(build_cohort, "the database")
    return build_cohort(True)


def find_person_indices(table: Table, ids: "pd.Index[str]") -> Ints:
    """Return the index in `ids` of each row of `table`, or -1 for an unknown id."""
    key = find_first_column(table, PERSON_ID_COLUMNS)
    return find_people(table, values.parse_ids(table, key), ids, ids, key=key)[0]


def find_person_rows(table: Table, ids: "pd.Index[str]", remedy: str) -> tuple[pa.Array, int]:
    """Return the row index in `table` of each of `ids`, or null, and the unmatched row count.

    Raises:
        UserError: A person has several rows. The message ends with `remedy`.
    """
    person = find_person_indices(table, ids)
    values.reject_duplicate_ids(table, find_first_column(table, PERSON_ID_COLUMNS), person, remedy)
    row = np.full(len(ids) + 1, -1)
    row[person] = np.arange(len(person))
    return pa.array(row[:-1], mask=row[:-1] < 0), int((person < 0).sum())


def _list_joined_columns(settings: ReaderSettings) -> list[str]:
    return [
        normalize_column_name(header)
        for file in settings.join
        for header in read_header(require_file("cohort.join", file), ID_COLUMNS, settings.encoding)
    ]


def _read_recruitment_table(
    path: Path, database: Database, parse_options: ParseOptions
) -> _RecruitmentTable:
    table = read_table(path, (*PERSON_ID_COLUMNS, *RECRUITMENT_DATE_COLUMNS), parse_options)
    row, unknown_id_count = find_person_rows(
        table, database.ids, "Keep one recruitment date for each person."
    )
    key = find_first_column(table, RECRUITMENT_DATE_COLUMNS)
    days_by_column = parse_day_ordinals(
        table, [key, *(name for name in ("start_date", "end_date", "death_date") if name in table)]
    )
    days_by_column["recruitment_date"] = days_by_column.pop(key)
    row_indices = values.to_index_array(row)
    days = {key: np.append(day, np.nan)[row_indices] for key, day in days_by_column.items()}
    birth, death = database.timelines.birth, database.timelines.death
    if "death_date" in days:
        death = np.where(np.isnan(days["death_date"]), death, days["death_date"])
    for prefix in ("start", "end"):
        if f"{prefix}_age" in table and f"{prefix}_date" not in table:
            ages = np.append(values.parse_numbers(table, f"{prefix}_age"), np.nan)[row_indices]
            day = birth + np.round(ages * DAYS_PER_YEAR)
            # A rounded end_age must not censor a person just before their death.
            is_at_death = np.abs(death - day) <= choose_age_tolerance(ages) * DAYS_PER_YEAR
            days[f"{prefix}_date"] = np.where(is_at_death & (prefix == "end"), death, day)
    is_dead = np.zeros(len(row_indices), bool)
    if "died" in table:
        is_dead = np.append(values.parse_flags(table, "died", VITAL_STATUS), 0)[row_indices] == 1
        if "end_date" in days:
            days["death_date"] = np.where(is_dead & np.isnan(death), days["end_date"], death)
    return _RecruitmentTable(
        days,
        {
            key: cells.take(row)
            for key, cells in table.columns.items()
            if key not in _RESERVED_COLUMNS
        },
        unknown_id_count,
        len(table),
        table.delimiter,
        is_dead,
    )
