"""Validation of the measurements table, with excluded rows counted by reason and name."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.tables.diagnoses import read_row_ages
from riskbench.cohorts.tables.measurement_names import (
    EXACT_AGE,
    MeasurementNames,
    is_standard_name,
    list_unrecognised_inputs,
)
from riskbench.cohorts.tables.measurement_values import (
    CellType,
    find_invalid_values,
    parse_values,
    split_value_column,
)
from riskbench.cohorts.tables.people import (
    ParsedPeople,
    apply_exclusions,
    find_people,
    make_no_usable_rows_error,
    validate_table_ids,
)
from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.core.notes import Note, Private
from riskbench.data.measurements import Measurements, group_indices
from riskbench.io import values
from riskbench.io.dates import DAYS_PER_YEAR
from riskbench.io.table import Table

#: The measurements whose ages are whole were dated by year, if together they have this many ages.
MIN_WHOLE_AGES = 10
MAX_LISTED_NAMES = 20
_NO_NAME = "no name"
_REPEATS = "merged with another of the same person, name and age"
LIMITS_NOTE = "Values beyond a detection limit, such as <5, are read as that limit: {names}."
_WHOLE_YEARS_NOTE = (
    "Measurements with ages in whole years count from the last day of that year of age, so that "
    "no later value precedes a cut-off: {names}. If the ages are exact, name the column "
    f"{EXACT_AGE}."
)
_UNIT_NOTE = (
    "The clinical scores do not use these measurements, whose names state no unit that they know "
    "(as in hdl_mgdl or sbp_mmhg): {names}."
)


class ParsedMeasurements(NamedTuple):
    """The usable measurements, the excluded row counts by reason, and notes with their names."""

    measurements: Measurements
    exclusion_counts: dict[str, int]
    notes: list[str]


class _RowCounts(NamedTuple):
    """Row counts by measurement name: `excluded` by reason, and `noted` by note template.

    `errors` collects those of the measurements that are excluded whole. If it is None, they raise.
    """

    excluded: defaultdict[str, Counter[str]]
    noted: defaultdict[str, Counter[str]]
    errors: list[UserError] | None

    def sum_exclusions(self) -> dict[str, int]:
        return {f"measurements {key}": counts.total() for key, counts in self.excluded.items()}

    def list_notes(self) -> list[Note]:
        templates = {f"Measurements {key}: {{names}}.": n for key, n in self.excluded.items()}
        return [
            Note(template, names=format_counts(+counts))
            for template, counts in (templates | self.noted).items()
            if counts.total()
        ] + [
            Note("A measurement is not read.{cause}", cause=Private(f" {error}", ""))
            for error in (self.errors or [])[:MAX_LISTED_NAMES]
        ]


def read_measurements(
    table: Table,
    names: MeasurementNames,
    people: ParsedPeople,
    diagnosis_ages: Floats,
    settings: ReaderSettings,
    has_outcomes: bool,
    whole_years: bool,
    skip_invalid: bool,
) -> ParsedMeasurements:
    """Exclude the unusable rows of the measurements `table`, and sort the others.

    Args:
        table: The measurements table.
        names: The name of each of its rows.
        people: The parsed people table.
        diagnosis_ages: The ages of the cohort's diagnoses, which show its time resolution.
        settings: The reader's settings.
        has_outcomes: If false, follow-up ends at recruitment, and it is no error if all rows are
            later.
        whole_years: Whether the cohort's diagnoses are known only to the year.
        skip_invalid: Whether a measurement with invalid values is excluded, instead of an error.

    Raises:
        UserError: Ids do not match the people's, ages or values are invalid, or no row is usable.
    """
    # Where all times are whole years, a cut-off includes its whole year, of diagnoses too.
    recruitment_ages = people.frame["recruitment_age"].to_numpy(float)
    is_consistent = _is_whole(recruitment_ages) and _is_whole(diagnosis_ages)
    min_whole_ages = 1 if whole_years else np.inf if is_consistent else MIN_WHOLE_AGES
    if EXACT_AGE in table:
        columns = {key: cells for key, cells in table.columns.items() if key != "date"}
        table, min_whole_ages = replace(table, columns=columns | {"age": table[EXACT_AGE]}), np.inf
    late_reason = "after " + ("the end of follow-up" if has_outcomes else "recruitment")
    counts = _RowCounts(defaultdict(Counter), defaultdict(Counter), [] if skip_invalid else None)
    person, kind, age, value = _select_usable_rows(
        split_value_column(table), names, people, settings, min_whole_ages, late_reason, counts
    )
    if not len(age) and (has_outcomes or late_reason not in counts.excluded):
        raise make_no_usable_rows_error(table, "measurements", counts.sum_exclusions())

    labels = list(names.cells.categories)
    row_counts = np.bincount(kind, minlength=len(labels))
    used_names = [labels[index] for index in np.flatnonzero(row_counts)]
    kind = (np.cumsum(row_counts > 0) - 1).astype(kind.dtype)[kind]
    measurements = Measurements.from_entries(
        len(people.frame), used_names, person, kind, age, value
    )
    del person, kind, age, value

    entry_counts = np.bincount(measurements.kind, minlength=len(used_names))
    for name, count in zip(used_names, row_counts[row_counts > 0] - entry_counts, strict=True):
        if count:
            counts.excluded[_REPEATS][name] = int(count)
    for name in list_unrecognised_inputs(used_names):
        counts.noted[_UNIT_NOTE][name] = int(entry_counts[used_names.index(name)])
    return ParsedMeasurements(measurements, counts.sum_exclusions(), [*counts.list_notes()])


def _select_usable_rows(
    table: Table,
    names: MeasurementNames,
    people: ParsedPeople,
    settings: ReaderSettings,
    min_whole_ages: float,
    late_reason: str,
    counts: _RowCounts,
) -> tuple[Ints, Ints, Floats, Floats]:
    """Return the person index, name index, age and value of usable rows. Adds to `counts`."""
    ids = values.parse_ids(table)
    person, is_listed = find_people(table, ids, pd.Index(people.frame["id"]), people.listed_ids)
    validate_table_ids(table, ids, is_listed, settings.people_subset)
    has_no_id = ids.isna()
    del ids
    time_key, is_undated, age = read_row_ages(table, person, people)
    value, cell_types = parse_values(table)
    last_ages = people.frame["end_age"].to_numpy(float) + TIME_TOLERANCE
    is_usable = np.zeros(len(table), bool)
    labels = [_NO_NAME, *names.cells.categories]
    groups = group_indices(names.cells.codes + 1, len(labels))
    if time_key == "age":
        recruitment_ages = people.frame["recruitment_age"].to_numpy(float)
        whole_rows = [_select_whole_ages(rows, age, person, recruitment_ages) for rows in groups]
        if len(np.unique(age[np.concatenate(whole_rows)])) >= min_whole_ages:
            for name, rows in zip(labels, whole_rows, strict=True):
                age[rows] += 1 - 1 / DAYS_PER_YEAR
                counts.noted[_WHOLE_YEARS_NOTE][name] = len(rows)
        del whole_rows
    for name, rows in zip(labels, groups, strict=True):
        name_ages, name_people = age[rows], person[rows]
        is_valid, exclusion_counts = apply_exclusions(
            {
                "with no id": has_no_id[rows],
                "with an unknown id": ~is_listed[rows],
                "of people left out": name_people < 0,
                "with no name": np.full(len(rows), name == _NO_NAME),
                "with an unknown unit": np.full(len(rows), name in names.unknown_units),
                f"with no {time_key}": is_undated[rows],
                "of people with no birth date": np.isnan(name_ages),
                "before birth": name_ages < 0,
                late_reason: name_ages > last_ages[name_people],
            }
        )
        del name_ages, name_people
        valid_rows = rows[is_valid]
        name_types = cell_types[valid_rows]
        try:
            masks = find_invalid_values(
                table, valid_rows, name, value[valid_rows], name_types, settings.missing_codes
            )
        except UserError as error:
            if counts.errors is None:
                raise
            counts.errors.append(error.with_traceback(None))
            masks = {"of a name with invalid values": np.ones(len(valid_rows), bool)}
        is_valid, value_counts = apply_exclusions(masks)
        is_usable[valid_rows] = is_valid
        limit_count = np.count_nonzero(name_types[is_valid] == CellType.LIMIT)
        counts.noted[LIMITS_NOTE][name] = int(limit_count)
        for reason, count in (exclusion_counts | value_counts).items():
            counts.excluded[reason][name] = count
    del groups, rows
    age = age[is_usable]
    return person[is_usable], names.cells.codes[is_usable], age, value[is_usable]


def _is_whole(ages: Floats) -> bool:
    """Return whether no age has a fraction. NaN is ignored."""
    return not any((np.floor(part) < part).any() for part in (ages[:100], ages))


def _select_whole_ages(rows: Ints, age: Floats, person: Ints, recruitment_ages: Floats) -> Ints:
    """Return the `rows` of one measurement with a whole `age`, or none if it has exact ages too.

    Baseline values may have the exact `recruitment_ages` where all others are dated by year.
    """
    for subset in (rows[:100], rows):  # most tables are decided by their first rows
        ages, people = age[subset], person[subset]
        is_baseline = (np.abs(ages - recruitment_ages[people]) <= TIME_TOLERANCE) | (people < 0)
        if not _is_whole(ages[~is_baseline]):
            return np.empty(0, rows.dtype)
    is_exact = is_baseline & (not _is_whole(ages))
    whole_rows: Ints = rows[~is_exact & (ages >= 0)]
    return whole_rows


def format_counts(counts: Counter[str]) -> Private:
    """Format row `counts` by name. A report gets no count, and only riskbench's own names."""
    names = sorted(counts, key=lambda name: (-counts[name], name))
    text = format_names((f"{name} ({counts[name]:,})" for name in names), MAX_LISTED_NAMES)
    public_names = sorted(filter(is_standard_name, names))
    public_names += ["names not exported"] * (len(public_names) < len(names))
    return Private(text, ", ".join(public_names))
