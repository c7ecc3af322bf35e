"""Reduction of the diagnoses table to each person's first occurrence of each code."""

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.first_occurrences import find_first_occurrences
from riskbench.cohorts.coding.vocabularies import CodedRows
from riskbench.cohorts.tables.follow_up import MAX_AGE
from riskbench.cohorts.tables.people import (
    ParsedPeople,
    apply_exclusions,
    find_people,
    make_no_usable_rows_error,
    validate_table_ids,
)
from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints
from riskbench.core.notes import Note, Private
from riskbench.data.events import Events
from riskbench.io import values
from riskbench.io.dates import DAYS_PER_YEAR, parse_day_ordinals
from riskbench.io.table import Table, format_count

# Discharge diagnoses of a death in hospital may be dated up to this many days after the death.
MAX_DAYS_AFTER_DEATH = 2


def read_diagnoses(
    table: Table,
    rows: CodedRows,
    people: ParsedPeople,
    has_outcomes: bool,
    people_subset: bool,
    notes: list[str] | None = None,
) -> tuple[Events, Ints, dict[str, int]]:
    """Exclude unusable rows of `table`, and find the first occurrences among the rest.

    Args:
        table: The diagnoses table.
        rows: The parsed id and code of each row.
        people: The parsed people table.
        has_outcomes: If false, follow-up ends at recruitment, and it is no error if all rows are
            later.
        people_subset: Whether any number of unknown ids is allowed.
        notes: If given, the count of diagnoses moved to the date of death is appended to it.

    Returns:
        The first occurrences of the codes in use, the usable row count of each of `rows.codes`, and
            the excluded row counts by reason.

    Raises:
        UserError: Ids do not match the people's, ages are invalid, or no row is usable.
    """
    person, code_index, age, exclusion_counts = _select_usable_rows(
        table, rows, people, has_outcomes, people_subset, [] if notes is None else notes
    )
    row_counts = np.bincount(code_index, minlength=len(rows.codes))
    names = tuple(rows.codes[index].text for index in np.flatnonzero(row_counts))
    code_index = (np.cumsum(row_counts > 0, dtype=np.int32) - 1)[code_index]
    first_occurrences = find_first_occurrences(len(people.frame), names, person, code_index, age)
    if repeat_count := len(age) - len(first_occurrences):
        exclusion_counts["repeats of an earlier diagnosis"] = repeat_count
    return first_occurrences, row_counts, exclusion_counts


def _select_usable_rows(
    table: Table,
    rows: CodedRows,
    people: ParsedPeople,
    has_outcomes: bool,
    people_subset: bool,
    notes: list[str],
) -> tuple[Ints, Ints, Floats, dict[str, int]]:
    """Return the person index, code index and age of usable rows, and the exclusion counts."""
    ids = rows.ids
    person, is_listed = find_people(table, ids, pd.Index(people.frame["id"]), people.listed_ids)
    validate_table_ids(table, ids, is_listed, people_subset)
    key, undated, age = read_row_ages(table, person, people)
    end_age = people.frame["end_age"].to_numpy(float)[person]
    is_survivor_cause = is_cause_of_death = rows.flag_causes_of_death()
    if is_cause_of_death.any():
        is_survivor_cause = is_cause_of_death & ~people.frame["died"].to_numpy(bool)[person]
        table.reject_rows(
            key,
            is_cause_of_death & ~is_survivor_cause & (person >= 0) & (age < end_age - 1),
            "a cause of death from over a year before the death",
            "Give the diagnosis and the cause of death a row each.",
        )
        age[is_cause_of_death] = end_age[is_cause_of_death]
    is_late = age > end_age + TIME_TOLERANCE
    late_rows = np.flatnonzero(is_late)
    # Half a day allows for the time of day, and for rounded ages.
    is_fatal = (age[late_rows] - end_age[late_rows]) * DAYS_PER_YEAR < MAX_DAYS_AFTER_DEATH + 0.5
    fatal_rows = late_rows[is_fatal & people.frame["died"].to_numpy(bool)[person[late_rows]]]
    is_late[fatal_rows] = False
    late_reason = "diagnoses after " + ("the end of follow-up" if has_outcomes else "recruitment")
    usable, exclusion_counts = apply_exclusions(
        {
            "diagnoses with no id": ids.isna(),
            "diagnoses with an unknown id": ~is_listed,
            "diagnoses of people left out": person < 0,
            **rows.exclusion_masks,
            "causes of death of people alive when follow-up ends": is_survivor_cause,
            f"diagnoses with no {key}": undated & ~is_cause_of_death,
            "diagnoses of people with no birth date": np.isnan(age),
            "diagnoses before birth": age < 0,
            late_reason: is_late,
        }
    )
    if len(table) and not usable.any() and (has_outcomes or late_reason not in exclusion_counts):
        raise make_no_usable_rows_error(table, "diagnoses", exclusion_counts)
    if fatal_count := int(np.count_nonzero(usable[fatal_rows])):
        notes.append(
            Note(
                "Diagnoses dated up to {days} days after death count on the date of death: {rows}.",
                days=MAX_DAYS_AFTER_DEATH,
                rows=Private(format_count(fatal_count, "row"), "some rows"),
            )
        )
    np.minimum(age, end_age, out=age)
    del end_age
    return person[usable], rows.kind[usable], age[usable], exclusion_counts


def read_row_ages(table: Table, person: Ints, people: ParsedPeople) -> tuple[str, Bools, Floats]:
    """Return the name of the time column, a mask of its blank rows, and each row's age."""
    if "date" in table and people.birth_day is not None:
        day = parse_day_ordinals(table, ["date"])["date"]
        blank, age = np.isnan(day), np.subtract(day, people.birth_day[person], out=day)
        return "date", blank, np.divide(age, DAYS_PER_YEAR, out=age)
    if "age" not in table:
        raise table.make_missing_column_error(
            "'age' (or 'date', with 'birth_date' in the people table)"
        )
    age = values.parse_numbers(table, "age")
    blank, impossible = np.isnan(age), age > MAX_AGE
    # A minority are missing-value codes, and are excluded as after the end of follow-up.
    if impossible.sum() > (~blank).sum() / 2:
        remedy = "Give ages in years (days / 365.25)."
        table.reject_rows("age", impossible, f"an age over {MAX_AGE}", remedy)
    return "age", blank, age
