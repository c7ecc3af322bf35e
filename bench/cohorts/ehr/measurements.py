"""Assembly of a health-record database's measurements table, once recruitment is known."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from math import inf
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from riskbench.cohorts.ehr.exposures import (
    compute_exposure,
    list_status_days,
    select_condition_records,
)
from riskbench.cohorts.ehr.measurement_map import MeasurementMap
from riskbench.cohorts.ehr.results import MeasurementRows, SourceMeasurements
from riskbench.cohorts.ehr.source_codes import SourceDiagnoses
from riskbench.cohorts.lookup import expand_ids
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import format_names
from riskbench.core.notes import Note
from riskbench.io.dates import to_date_array


class MeasurementColumns(NamedTuple):
    """The columns of the measurements table (None if it has no rows), exclusions and notes."""

    columns: dict[str, pa.Array] | None
    exclusion_counts: Counter[str]
    notes: list[str]


def build_measurement_columns(
    source: SourceMeasurements,
    measurement_map: MeasurementMap,
    diagnoses: SourceDiagnoses,
    days: Mapping[str, Floats],
    included: Bools,
    included_ids: pa.Array,
    people_columns: Collection[str],
) -> MeasurementColumns:
    """Derive the exposures and conditions, and merge them with the results of recruited people.

    Args:
        source: The reader's results and drug records. Its results are released.
        measurement_map: The map that they were read by.
        diagnoses: The diagnosis rows of the recruited people.
        days: The people table's date columns as day numbers, each of shape (person_count,).
        included: Whether each of the database's people is recruited.
        included_ids: The ids of those who are.
        people_columns: The keys of the people columns that the user supplies.
    """
    exclusion_counts, notes = source.count_exclusions(), list(source.iter_notes())
    parts, source.parts = source.parts, []
    result_names = {name for part in parts for name in part.names}
    records: dict[str, tuple[Ints, Floats, float]] = {}
    for name, record_parts in source.exposures.items():
        people, record_days = zip(*record_parts, strict=True)
        duration = float(measurement_map.exposure_days)
        records[name] = np.concatenate(people), np.concatenate(record_days), duration
    # Conditions alone would only repeat the diagnosis history.
    for name, codes in measurement_map.diagnoses.items():
        if result_names or source.exposures or name in measurement_map.custom_names:
            records[name] = (*select_condition_records(diagnoses, codes), inf)
    records = {name: rows for name, rows in records.items() if name not in result_names}
    notes += _iter_notes(measurement_map, source, result_names, records)

    recruitment = days["recruitment_date"]
    end = np.where(included, days.get("end_date", recruitment), np.nan)
    if records:
        status_person, status_day = list_status_days(days["start_date"], recruitment, end)
    for name, (person, day, duration) in records.items():
        # A date before birth is a placeholder.
        is_usable = (day >= days["birth_date"][person]) & (day <= end[person])
        if name in source.exposures:
            template = "records of {name} before birth, after follow-up or of people left out"
            exclusion_counts[Note(template, name=name)] = int(np.count_nonzero(~is_usable))
        # The absence of a record must not override what the user states at recruitment.
        stop = 0 if name in people_columns else None
        person, day, value = compute_exposure(
            person[is_usable], day[is_usable], duration, status_person[:stop], status_day[:stop]
        )
        rows = np.flatnonzero(day <= end[person])
        kind = np.zeros(len(rows), np.int32)
        parts.append(MeasurementRows([name], kind, person[rows], day[rows], value[rows]))
    columns = merge_measurement_rows(parts, included, included_ids, exclusion_counts)
    return MeasurementColumns(columns, exclusion_counts, notes)


def merge_measurement_rows(
    parts: list[MeasurementRows],
    included: Bools,
    included_ids: pa.Array,
    exclusion_counts: Counter[str],
) -> dict[str, pa.Array] | None:
    """Return the columns of a measurements table, or None if it has no rows. Empties `parts`.

    `included` masks the people that `parts` index, and `included_ids` are the ids of those in the
    mask. The rows of the others are counted in `exclusion_counts`.
    """
    names = sorted({name for part in parts for name in part.names})
    name_indices = {name: index for index, name in enumerate(names)}
    included_index = (np.cumsum(included) - 1).astype(np.int32)
    chunks: dict[str, list[pa.Array]] = {"id": [], "name": [], "date": [], "value": []}
    while parts:
        part = parts.pop()
        rows = np.flatnonzero(included[part.person])
        exclusion_counts["measurements of people left out"] += len(part.person) - len(rows)
        kind = np.array([name_indices[name] for name in part.names], np.int32)[part.kind[rows]]
        chunks["id"].append(pa.array(included_index[part.person[rows]]))
        chunks["name"].append(pa.array(kind))
        chunks["date"].append(to_date_array(part.day[rows]))
        chunks["value"].append(pa.array(part.value[rows]))
    if not sum(map(len, chunks["id"])):
        return None
    columns = {key: pa.concat_arrays(chunks.pop(key)) for key in list(chunks)}
    columns["id"] = expand_ids(included_ids, columns["id"].to_numpy())
    columns["name"] = pa.DictionaryArray.from_arrays(columns["name"], names)
    return columns


def _iter_notes(
    measurement_map: MeasurementMap,
    source: SourceMeasurements,
    result_names: Collection[str],
    derived_names: Collection[str],
) -> Iterator[str]:
    """Yield the definitions of the derived measurements, and a warning about unmatched names."""
    if exposures := sorted(name for name in derived_names if name in source.exposures):
        yield Note(
            "Drug exposure ({names}) is a record in the previous {days} days. People without one "
            "count as unexposed.",
            names=", ".join(exposures),
            days=measurement_map.exposure_days,
        )
    if conditions := sorted(set(derived_names) - set(exposures)):
        yield Note(
            "As a measurement, a condition ({names}) is present from its first diagnosis.",
            names=", ".join(conditions),
        )
    exposed = {name for name in exposures if any(len(day) for _, day in source.exposures[name])}
    expected = measurement_map.custom_names | set(exposures)
    if unmatched := sorted(expected - {*result_names, *exposed, *conditions}):
        yield Note(
            "No usable record matches {names}. Check the export and cohort.measurement_map.",
            names=format_names(unmatched),
        )
