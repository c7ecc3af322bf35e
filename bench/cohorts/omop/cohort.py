"""Cohort assembly from OMOP CDM 5.3, 5.4 or 6.0 tables, or from All of Us query results."""

from collections import Counter
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskbench.cohorts.ehr.database import Database, build_ehr_cohort, find_person_indices
from riskbench.cohorts.ehr.measurement_map import MeasurementMap
from riskbench.cohorts.ehr.recruitment import (
    ObservationPeriods,
    RecruitmentRule,
    Timelines,
    find_first_days,
    find_last_days,
)
from riskbench.cohorts.ehr.results import SourceMeasurements
from riskbench.cohorts.ehr.source_codes import SourceDiagnoses, resolve_vocabularies
from riskbench.cohorts.lookup import resolve_cohort_file
from riskbench.cohorts.omop.codes import (
    CAUSE_OF_DEATH_CONCEPTS,
    CONDITION,
    DEATH,
    OBSERVATION,
    mark_icd_rows,
    match_concept_ids,
    read_code_labels,
    read_concept_ids,
    read_concepts,
    select_icd_concepts,
)
from riskbench.cohorts.omop.export import OmopExport, read_first_available_day
from riskbench.cohorts.omop.measurements import MeasurementReader
from riskbench.cohorts.omop.people import PersonTable, read_persons
from riskbench.cohorts.settings import ReaderSettings
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice
from riskbench.data.cohort import Cohort
from riskbench.data.provenance import TrainingProvenance
from riskbench.io import values
from riskbench.io.dates import parse_day_ordinals
from riskbench.io.table import Table
from riskbench.io.table_files import require_directory

CONDITION_TABLES = ("condition_occurrence", "condition", "diagnoses", "icd_events", "icd")
PERIOD_COLUMNS = ("observation_period_start_date", "observation_period_end_date")
VISIT_START = ("visit_start_date", "visit_start_datetime")
VISIT_END = ("visit_end_date", "visit_end_datetime")
# The concept "Patient died", under the column names of CDM 5.3 and 6.0, and of CDM 5.4.
DISCHARGED_DEAD = dict.fromkeys(
    ("discharge_to_concept_id", "discharged_to_concept_id"), r"^4216643(\.0)?$"
)
# Below this fraction of ICD-coded rows, most diagnoses would be missed.
MIN_ICD_FRACTION = 0.1
_REMEDY = (
    "Export the ICD codes that the site recorded: condition_source_value, or "
    "condition_source_concept_id with the concept table."
)


def read_omop(
    path: str | Path,
    *,
    diagnoses: str | Path | None = None,
    exact_drugs: bool = False,
    to_predict: TrainingProvenance | bool = False,
    **options: Any,
) -> Cohort:
    """Read a cohort from OMOP tables.

    Args:
        path: The directory that holds the tables.
        diagnoses: A file to read instead of `condition_occurrence`.
        exact_drugs: Whether the measurement map lists drugs as `drug_exposure` records them, so
            that the vocabulary tables are not required to find their products.
        to_predict: If set, read for prediction: the end of follow-up is not required.
        **options: Exactly one of `recruitment_date`, `years_after_first_record` and
            `recruitment_table`; `records_end` and `observed_until`; `read_measurements`,
            `measurement_map`, `default_map` and `exposure_days`; and the settings common to all
            cohort readers.

    Returns:
        The recruited people, their diagnoses and their measurements.

    Raises:
        UserError: A setting is invalid, a required table is missing or malformed, or too few
            conditions have ICD codes.
    """
    rule, shared = RecruitmentRule.extract_from_settings(not to_predict, **options)
    measurement_map, shared = MeasurementMap.extract_from_settings(**shared)
    validate_choice("cohort.exact_drugs", exact_drugs, (True, False))
    settings = ReaderSettings.from_keywords(shared)
    export = OmopExport(require_directory(path, "the OMOP tables"), settings.parse_options)
    condition_files = _find_condition_files(export, diagnoses)
    persons = read_persons(export)
    ids = persons.ids
    exclusion_counts = Counter(persons.exclusion_counts)
    notes = list(persons.notes)

    death_files = [*export.find_files("death"), *export.find_files("aou_death")]
    death_columns = (*DEATH.columns, "primary_death_record", "cause_concept_id")
    death_tables = list(export.iter_tables(death_files, death_columns))
    death, is_dead = _read_deaths(death_tables, ids, exclusion_counts)
    death = np.where(np.isnan(death), persons.death, death)
    is_dead = is_dead | ~np.isnan(persons.death)
    records = _read_diagnoses(export, condition_files, death_tables, ids, settings)
    if export.find_files("observation") and not export.find_files("concept"):
        notes.append(
            "With no concept table, a code in observation is read only if its vocabulary is "
            "stated, or it has a letter and a dot, like Z85.3."
        )
    first_day, last_day, implied_death = _compute_record_span(export, persons, records)
    records, unread_counts, data_warnings = resolve_vocabularies(
        records, settings, to_predict, condition_files[0].name, _REMEDY, MIN_ICD_FRACTION
    )
    periods = _read_observation_periods(export, ids, exclusion_counts)
    timelines = Timelines(
        persons.birth,
        death,
        is_dead,
        first_day,
        last_day,
        periods,
        persons.earliest_birth,
        implied_death,
    )
    measurements = SourceMeasurements()
    if measurement_map:
        measurements = MeasurementReader(
            export, ids, measurement_map, exact_drugs, settings.people_subset
        ).read_measurements()
    database = Database(
        "omop",
        export.directory,
        export.used_files,
        ids,
        timelines,
        persons.columns,
        records,
        exclusion_counts + unread_counts,
        notes + data_warnings,
        measurement_map=measurement_map,
        measurements=measurements,
    )
    return build_ehr_cohort(database, rule, settings.parse_options, to_predict, **shared)


def _find_condition_files(export: OmopExport, file_name: str | Path | None) -> list[Path]:
    if file_name is not None:
        return [resolve_cohort_file(export.directory, "cohort.diagnoses", file_name)]
    for name in CONDITION_TABLES:
        if files := export.find_files(name):
            return files
    raise UserError(
        f"{export.directory} has no condition_occurrence table. Add it, or name a query's result "
        "with cohort.diagnoses=FILE: the columns person_id, date, ICD and vocabulary_id."
    )


def _read_diagnoses(
    export: OmopExport,
    conditions: list[Path],
    deaths: list[Table],
    ids: "pd.Index[str]",
    settings: ReaderSettings,
) -> SourceDiagnoses:
    """Read the diagnoses in the condition, death and observation tables."""
    columns = (*CONDITION.columns, *CAUSE_OF_DEATH_CONCEPTS)
    tables = [(table, CONDITION) for table in export.iter_tables(conditions, columns)]
    tables += [(table, DEATH) for table in deaths]
    source_concepts = [read_concept_ids(*table_and_layout) for table_and_layout in tables]
    concepts = read_concepts(
        export,
        {
            concept_id
            for table_concepts in source_concepts
            for concept_id in table_concepts.categories
        },
    )
    row_filter = partial(mark_icd_rows, icd_concepts=select_icd_concepts(concepts))
    for table in export.iter_tables(
        export.find_files("observation"), OBSERVATION.columns, row_filter
    ):
        tables.append((table, OBSERVATION))
        source_concepts.append(read_concept_ids(table, OBSERVATION))
    parts = []
    while tables:
        table, layout = tables.pop()
        labels, label_index = read_code_labels(
            table, layout, source_concepts.pop(), concepts, settings
        )
        # Causes of death are dated later, by the person's resolved day of death.
        day = (
            np.full(len(table), np.nan)
            if layout is DEATH
            else read_first_available_day(table, layout.date)
        )
        part = SourceDiagnoses(labels, label_index, find_person_indices(table, ids), day)
        if layout is DEATH:
            has_code = np.array([bool(label.code) for label in labels], dtype=bool)
            # A cause with only a standard concept is retained, to be counted as having no code.
            has_concept = match_concept_ids(table, {"cause_concept_id": r"^[1-9]"})
            part = part.filter_rows(has_code[label_index] | has_concept)
        parts.append(part)
    return SourceDiagnoses.from_parts(parts)


def _read_observation_periods(
    export: OmopExport, ids: "pd.Index[str]", exclusion_counts: Counter[str]
) -> ObservationPeriods | None:
    parts = []
    for table in export.iter_tables(export.find_files("observation_period"), PERIOD_COLUMNS):
        days_by_key = parse_day_ordinals(table, PERIOD_COLUMNS)
        start, end = (days_by_key[key] for key in PERIOD_COLUMNS)
        remedy = "Correct or remove them, and check cohort.date_order."
        table.reject_rows(PERIOD_COLUMNS[1], end < start, "an end before the start", remedy)
        person = find_person_indices(table, ids)
        usable = (person >= 0) & ~np.isnan(start)
        exclusion_counts["observation periods with an unknown id or no start"] += int(
            (~usable).sum()
        )
        # A period with no end is ongoing.
        end = np.nan_to_num(end, nan=date.max.toordinal())
        parts.append((person[usable], start[usable], end[usable]))
    if not sum(len(person) for person, _, _ in parts):
        return None
    person, start, end = map(np.concatenate, zip(*parts, strict=True))
    return ObservationPeriods(person, start, end)


def _compute_record_span(
    export: OmopExport, persons: PersonTable, records: SourceDiagnoses
) -> tuple[Floats, Floats, Floats]:
    """Return each person's days of first and last diagnosis or visit, and of discharge as dead."""
    ids, earliest_birth = persons.ids, np.fmin(persons.earliest_birth, persons.birth)

    def find_first_day(person: Ints, day: Floats) -> Floats:
        """Ignore days before birth: 1900-01-01 would make the whole life count as observed."""
        return find_first_days(
            len(ids), person, np.where(day < earliest_birth[person], np.nan, day)
        )

    first = find_first_day(records.person, records.day)
    last = find_last_days(len(ids), records.person, records.day)
    death = np.full(len(ids), np.nan)
    for table in export.iter_tables(
        export.find_files("visit_occurrence"), (*VISIT_START, *VISIT_END, *DISCHARGED_DEAD)
    ):
        person = find_person_indices(table, ids)
        first = np.fmin(first, find_first_day(person, read_first_available_day(table, VISIT_START)))
        end = read_first_available_day(table, VISIT_END + VISIT_START)
        last = np.fmax(last, find_last_days(len(ids), person, end))
        is_fatal = match_concept_ids(table, DISCHARGED_DEAD)
        death = np.fmax(death, find_last_days(len(ids), person[is_fatal], end[is_fatal]))
    return first, last, death


def _read_deaths(
    tables: list[Table], ids: "pd.Index[str]", exclusion_counts: Counter[str]
) -> tuple[Floats, Bools]:
    """Return the day of death (All of Us's primary record, else the earliest) and a death mask."""
    death = primary = np.full(len(ids), np.nan)
    is_dead = np.zeros(len(ids), dtype=bool)
    for table in tables:
        person, day = find_person_indices(table, ids), read_first_available_day(table, DEATH.date)
        death = np.fmin(death, find_first_days(len(ids), person, day))
        if "primary_death_record" in table:
            is_primary = values.parse_flags(table, "primary_death_record") == 1
            primary = np.fmin(
                primary, find_first_days(len(ids), person[is_primary], day[is_primary])
            )
        known_people = person[person >= 0]
        is_dead[known_people] = True
        exclusion_counts["death records with an unknown id"] += len(person) - len(known_people)
        exclusion_counts["further death records of one person"] += len(known_people) - len(
            np.unique(known_people)
        )
    return np.where(np.isnan(primary), death, primary), is_dead
