"""Assembly of a cohort's tables from a UK Biobank export."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from riskbench.cohorts.ehr.optional_measurements import read_with_optional_measurements
from riskbench.cohorts.settings import File, ReaderSettings
from riskbench.cohorts.tables.baseline import ColumnValues
from riskbench.cohorts.tables.cohort import from_tables
from riskbench.cohorts.tables.people import apply_exclusions, make_no_usable_rows_error
from riskbench.cohorts.tables.source_ends import REGISTRY_END_COLUMN
from riskbench.cohorts.tables.unknown_ids import validate_id_overlap
from riskbench.cohorts.ukb import follow_up
from riskbench.cohorts.ukb.baseline import label_codes, read_baseline_columns
from riskbench.cohorts.ukb.codings import CENTRES
from riskbench.cohorts.ukb.diagnoses import iter_causes_of_death, iter_dated_diagnoses
from riskbench.cohorts.ukb.diagnosis_rows import EXPORT_NAME, DiagnosisRows, build_diagnoses_table
from riskbench.cohorts.ukb.export import UkbExport
from riskbench.cohorts.ukb.family import IllnessesByEndpoint, read_family_history, resolve_illnesses
from riskbench.cohorts.ukb.field_selection import (
    DEATH_SOURCES,
    resolve_extra_columns,
    select_fields,
)
from riskbench.cohorts.ukb.fields import CENTRE, SEX
from riskbench.cohorts.ukb.layout import find_layouts
from riskbench.cohorts.ukb.nations import (
    ICD10_RECORDS_START,
    NATIONS,
    RECORDS_START,
    DatesByNation,
    map_centres_to_nations,
    parse_nation_dates,
    require_censoring_dates,
)
from riskbench.cohorts.ukb.records import RecordTables
from riskbench.cohorts.ukb.source_ends import parse_source_ends, resolve_censoring_days
from riskbench.cohorts.ukb.visits import read_later_visits
from riskbench.cohorts.ukb.wide import read_wide_file
from riskbench.core.arrays import Floats
from riskbench.core.errors import format_names
from riskbench.data.cohort import Cohort, CohortSource
from riskbench.data.provenance import TrainingProvenance
from riskbench.io import values
from riskbench.io.concurrency import run_concurrently
from riskbench.io.dates import DAYS_PER_YEAR, to_date_array
from riskbench.io.row_batches import compact_batch
from riskbench.io.table import ParseOptions, Table, validate_optional_choice
from riskbench.io.table_files import hash_file


def read_ukb(
    path: File | Sequence[File],
    censor: DatesByNation = None,
    *,
    records_start: DatesByNation = None,
    sources: Sequence[str] | None = None,
    source_ends: Mapping[str, DatesByNation] | None = None,
    fields: Mapping[str, int | str] | None = None,
    family_history: IllnessesByEndpoint | None = None,
    read_measurements: bool | None = None,
    to_predict: TrainingProvenance | bool = False,
    **shared: Any,
) -> Cohort:
    """Read a cohort from a UK Biobank export.

    Args:
        path: A file, a directory, or a list of them.
        censor: Administrative censoring date, the end of the hospital records: one date, or a
            mapping from `england`, `scotland` and `wales`. Required unless `to_predict` is set.
        records_start: Start of the hospital records, in the same form as `censor`.
        sources: Diagnosis sources. By default, all in the export except first occurrences.
        source_ends: The end of `death`, `cancer` and `first_occurrences`, each in the same form as
            `censor`. An end that is not given is estimated from the source's records.
        fields: Additional fields to read, by output column name.
        family_history: Relatives' illnesses (codes or labels), by endpoint.
        read_measurements: Whether later visits are read, as repeated measurements. None reads them
            unless they are invalid, in which case a note gives the error.
        to_predict: If set, read for prediction: outcomes and later visits are not read.
        **shared: The settings common to all cohort readers.

    Returns:
        The cohort, with exclusion counts and notes in its `source`.

    Raises:
        UserError: A setting is invalid, a required field is missing, or the files conflict.
    """
    validate_optional_choice("cohort.read_measurements", read_measurements, (True, False))
    read = partial(
        _read_export,
        path=path,
        censor=censor,
        records_start=records_start,
        sources=sources,
        source_ends=source_ends,
        fields=fields,
        family_history=family_history,
        to_predict=to_predict,
        **shared,
    )
    if read_measurements is None and not to_predict:
        return read_with_optional_measurements(read, "later visits")
    return read(bool(read_measurements) and not to_predict)


def _read_export(
    with_later_visits: bool,
    /,
    *,
    path: File | Sequence[File],
    censor: DatesByNation,
    records_start: DatesByNation,
    sources: Sequence[str] | None,
    source_ends: Mapping[str, DatesByNation] | None,
    fields: Mapping[str, int | str] | None,
    family_history: IllnessesByEndpoint | None,
    to_predict: TrainingProvenance | bool,
    **shared: Any,
) -> Cohort:
    settings = ReaderSettings.from_keywords(shared)
    first_days = parse_nation_dates(
        "cohort.records_start", records_start, settings.parse_options, RECORDS_START
    )
    last_days = parse_nation_dates("cohort.censor", censor, settings.parse_options)
    if not to_predict:
        require_censoring_dates(first_days, last_days)
    stated_days = parse_source_ends(source_ends, settings.parse_options)
    illnesses = resolve_illnesses(family_history)
    layouts, other_files = find_layouts(path, settings.encoding)
    selection = select_fields(layouts, sources, not to_predict, with_later_visits)
    if "hospital" in selection.sources and not selection.has_icd9:
        first_days = parse_nation_dates(
            "cohort.records_start", records_start, settings.parse_options, ICD10_RECORDS_START
        )
    extra = resolve_extra_columns(fields, settings.covariates, layouts)
    if settings.endpoints is None and (
        endpoint_files := [file for file in other_files if _is_endpoints_file(file)]
    ):
        shared["endpoints"] = endpoint_files[0]
        other_files.remove(endpoint_files[0])

    wide_layouts = [layout for layout in layouts if selection.is_file_needed(layout, extra)]
    export, hashes = run_concurrently(
        lambda: UkbExport(
            [read_wide_file(layout, selection.fields, extra, settings) for layout in wide_layouts]
        ),
        lambda: {layout.path: hash_file(layout.path) for layout in wide_layouts},
    )
    export.require_same_ids(SEX)
    records = RecordTables(layouts, export.ids, settings.parse_options)
    notes = list(selection.notes)
    centre = export.pop_scalar(CENTRE)
    timelines = follow_up.read_timelines(
        export, records, map_centres_to_nations(centre), notes, not to_predict
    )
    diagnosis_parts, columns = run_concurrently(
        partial(_read_diagnoses, export, records, selection.sources, timelines),
        partial(_build_people_columns, export, centre, illnesses, list(extra)),
        len(export),
    )
    notes += follow_up.iter_data_warnings(
        diagnosis_parts, timelines.nation, first_days, selection.has_icd9
    )
    if not to_predict:
        censoring = resolve_censoring_days(
            last_days, stated_days, selection.sources, diagnosis_parts, timelines, notes
        )
        last_days = censoring.all_endpoints
        notes += follow_up.iter_loss_assumptions(export, timelines, last_days)
        if not np.isnan(censoring.cancer).all():
            end_day = timelines.expand_nation_days(censoring.cancer)
            end_age = (end_day - timelines.birth) / DAYS_PER_YEAR
            columns[REGISTRY_END_COLUMN] = pa.array(end_age, from_pandas=True)

    included, person_exclusion_counts = apply_exclusions(
        {
            "people who have withdrawn": values.match_strings(
                pa.array(export.ids, pa.string()), "^-"
            ),
            **follow_up.find_unknown_follow_up(export, records, timelines, diagnosis_parts, notes),
        }
    )
    if not included.any():
        raise make_no_usable_rows_error(
            Table(EXPORT_NAME, {}, settings.parse_options), "people", person_exclusion_counts
        )
    days = timelines.compute_dates(first_days, None if to_predict else last_days)
    columns |= {key: to_date_array(day) for key, day in days.items()}
    people = compact_batch(Table(EXPORT_NAME, columns, ParseOptions()))
    people = people if included.all() else people.filter_rows(included)
    hashes |= {layout.path: hash_file(layout.path) for layout in records.used_layouts}
    diagnoses, exclusion_counts = build_diagnoses_table(diagnosis_parts, people["id"], included)
    unknown_count = sum(int((part.person < 0).sum()) for part in diagnosis_parts)
    row_count, ids = sum(len(part.person) for part in diagnosis_parts), export.ids
    validate_id_overlap(
        EXPORT_NAME, unknown_count, row_count, settings.people_subset, "diagnosis rows"
    )
    exclusion_counts.update(
        {"people with no id": export.missing_id_count, **person_exclusion_counts}
    )
    is_female = values.match_strings(columns["sex"].cast(pa.string()), "^female")
    measurements, visit_exclusion_counts = read_later_visits(
        export, is_female, included, people["id"]
    )
    exclusion_counts.update(visit_exclusion_counts)
    if (
        unread_files := [layout.path for layout in layouts if layout.path not in hashes]
        + other_files
    ):
        notes.append(f"No field was read from: {format_names(file.name for file in unread_files)}.")

    del export, diagnosis_parts, columns
    pa.default_memory_pool().release_unused()
    source = CohortSource(
        "ukb",
        hashes=_index_hashes_by_name(hashes),
        dropped_counts=+exclusion_counts,
        notes=tuple(notes),
    )
    return from_tables(
        people,
        diagnoses,
        measurements=Table(EXPORT_NAME, measurements, ParseOptions()) if measurements else None,
        source=source,
        to_predict=to_predict,
        source_ids=ids,
        **shared,
    )


def _is_endpoints_file(file: Path) -> bool:
    return file.name.lower().startswith("endpoints.")


def _read_diagnoses(
    export: UkbExport,
    records: RecordTables,
    sources: Sequence[str],
    timelines: follow_up.ParticipantTimelines,
) -> list[DiagnosisRows]:
    diagnosis_parts = [
        *iter_dated_diagnoses(export, timelines.birth),
        *iter_causes_of_death(export, timelines.death),
    ]
    if "hospital" in sources:
        diagnosis_parts += records.iter_hospital_diagnoses()
    if set(DEATH_SOURCES) & set(sources):
        diagnosis_parts += (
            part for part in records.iter_causes_of_death(timelines.death) if part.source in sources
        )
    return diagnosis_parts


def _build_people_columns(
    export: UkbExport, centre: Floats, illnesses: Mapping[str, Sequence[int]], extra: Sequence[str]
) -> dict[str, pa.Array]:
    """Return the columns of the people table, except its dates."""
    male = export.pop_scalar(SEX)
    columns: dict[str, ColumnValues] = {
        "id": export.ids.to_numpy(),
        "sex": label_codes(male, {0: "female", 1: "male"}),
        "centre": label_codes(centre, CENTRES.labels),
        "nation": label_codes(
            map_centres_to_nations(centre), dict(enumerate(map(str.title, NATIONS)))
        ),
        **read_baseline_columns(export),
        **read_family_history(export, illnesses, is_female=male == 0),
        **{name: export.pop_extra_column(name) for name in extra},
    }
    return {key: pa.array(cells, from_pandas=True) for key, cells in columns.items()}


def _index_hashes_by_name(hashes: Mapping[Path, str]) -> dict[str, str]:
    """Key `hashes` by file name, or by full path where two files share a name."""
    name_counts = Counter(file.name for file in hashes)
    return {
        file.name if name_counts[file.name] == 1 else str(file): digest
        for file, digest in hashes.items()
    }
