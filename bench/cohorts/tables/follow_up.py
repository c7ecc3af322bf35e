"""Parsing of each person's recruitment, observation period and vital status."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints
from riskbench.io.dates import DAYS_PER_YEAR, parse_day_ordinals
from riskbench.io.table import Table, format_count
from riskbench.io.values import YES_NO, parse_flags, parse_numbers

MAX_AGE = 130
# Ages above MAX_AGE are de-identification masks up to this share of the rows, or this count if it
# is larger. More of them indicate a wrong unit or wrong dates.
MAX_MASKED_SHARE, MAX_MASKED_COUNT = 0.1, 2
AGE_COLUMNS = ("recruitment_age", "start_age", "end_age")
DATE_COLUMNS = ("birth_date", "recruitment_date", "start_date", "end_date", "death_date")
VITAL_STATUS = {
    **YES_NO,
    **dict.fromkeys(("dead", "died", "deceased"), 1.0),
    **dict.fromkeys(("alive", "living", "censored"), 0.0),
}


@dataclass(frozen=True, eq=False)
class FollowUpColumns:
    """Follow-up by row of the people table. Arrays have shape (row_count,), NaN if unknown.

    Attributes:
        recruitment_age: Age at recruitment, in years.
        start_age: Age at which records begin.
        end_age: Age at death or censoring.
        died: 1 if follow-up ended in death, else 0.
        birth_day: Day number of birth, or None if the table has no `birth_date`.
        is_masked: Whether the person's age is masked, in which case all their ages are NaN.
        notes: Assumptions made in parsing.
    """

    recruitment_age: Floats
    start_age: Floats
    end_age: Floats
    died: Floats
    birth_day: Floats | None
    is_masked: Bools
    notes: tuple[str, ...]

    def take_rows(self, rows: Ints) -> Self:
        """Return the follow-up at the indices `rows`, which is unknown where an index is -1."""

        def take_values(numbers: Floats) -> Floats:
            return np.asarray(np.append(numbers, np.nan)[rows])

        return replace(
            self,
            recruitment_age=take_values(self.recruitment_age),
            start_age=take_values(self.start_age),
            end_age=take_values(self.end_age),
            died=take_values(self.died),
            birth_day=None if self.birth_day is None else take_values(self.birth_day),
            is_masked=np.append(self.is_masked, False)[rows],
        )


def read_follow_up(table: Table, end_at_earlier: bool, has_outcomes: bool) -> FollowUpColumns:
    """Parse follow-up from dates, or else from ages, which are often rounded to whole years.

    Args:
        table: The people table.
        end_at_earlier: Whether to end at the earlier of `end_date` and `death_date`. Otherwise a
            difference is an error.
        has_outcomes: If false, follow-up ends at recruitment.

    Raises:
        UserError: A required column is absent, or its values are impossible or inconsistent.
    """
    birth_day = None
    ages_by_date_column: dict[str, Floats] = {}
    if "birth_date" in table:
        dates = parse_day_ordinals(table, [key for key in DATE_COLUMNS if key in table])
        birth_day = dates.pop("birth_date")
        ages_by_date_column = {key: (day - birth_day) / DAYS_PER_YEAR for key, day in dates.items()}
    if "start_date" in ages_by_date_column:  # a registry may be older than the person
        ages_by_date_column["start_date"] = np.maximum(ages_by_date_column["start_date"], 0)
    notes: list[str] = []
    table, is_masked = _remove_masked_ages(table, ages_by_date_column, has_outcomes)

    _, recruitment = _read_ages(table, "recruitment", ages_by_date_column)
    if not has_outcomes:
        start = np.minimum(
            _read_start_ages(table, ages_by_date_column, recruitment, notes), recruitment
        )
        alive = np.zeros(len(table))
        return FollowUpColumns(
            recruitment, start, recruitment, alive, birth_day, is_masked, tuple(notes)
        )
    end_key, end = _read_ages(table, "end", ages_by_date_column)
    died = read_died(table, ages_by_date_column, notes)
    if "death_date" in ages_by_date_column:
        _validate_age_range(table, "death_date", ages_by_date_column["death_date"])
        _validate_end_ages(table, "death_date", ages_by_date_column["death_date"], recruitment)
        end, died = _truncate_at_death(
            table, end, died, ages_by_date_column["death_date"], end_at_earlier, notes
        )
    _validate_end_ages(table, end_key, end, recruitment)
    # Excluding most survivors would inflate every risk.
    living = (died != 1) & ~np.isnan(recruitment)
    for key, blank, remedy in (
        (end_key, living & np.isnan(end), "Give the last moment that their records cover."),
        ("died", living & np.isnan(died), "Write no for those who were alive when last observed."),
    ):
        if blank.sum() > living.sum() / 2:
            table.reject_rows(
                key, blank, "no value, for most of those not known to be dead", remedy
            )
    start = _read_start_ages(table, ages_by_date_column, recruitment, notes)
    return FollowUpColumns(
        recruitment, start, np.maximum(end, recruitment), died, birth_day, is_masked, tuple(notes)
    )


def find_masked_ages(ages: Floats) -> Bools:
    """Return a mask of the `ages` above `MAX_AGE` if they are few, and otherwise all false."""
    is_masked = ages > MAX_AGE
    masked_count, age_count = np.count_nonzero(is_masked), np.count_nonzero(~np.isnan(ages))
    max_count = max(MAX_MASKED_COUNT, MAX_MASKED_SHARE * age_count)
    return np.asarray(is_masked & (masked_count <= max_count and 2 * masked_count < age_count))


def _remove_masked_ages(
    table: Table, ages_by_date_column: dict[str, Floats], has_outcomes: bool
) -> tuple[Table, Bools]:
    """Return `table` without the ages of people whose age is masked, and a mask of those people.

    Their entries in `ages_by_date_column` become NaN. Among dates, only recruitment indicates a
    masked birth: an `end_date` of 9999-12-31 denotes a survivor, whose exclusion would bias risks.
    """
    keys = [key for key in AGE_COLUMNS if key in table and (has_outcomes or key != "end_age")]
    max_age = ages_by_date_column.get("recruitment_date", np.full(len(table), np.nan))
    for key in keys:
        max_age = np.fmax(max_age, parse_numbers(table, key))
    is_masked = find_masked_ages(max_age)
    if not is_masked.any():
        return table, is_masked
    for key, ages in ages_by_date_column.items():
        ages_by_date_column[key] = np.where(is_masked, np.nan, ages)
    rows = pa.array(np.arange(len(table)), mask=is_masked)
    blanked_columns = {key: table[key].take(rows) for key in keys}
    return replace(table, columns={**table.columns, **blanked_columns}), is_masked


def _read_ages(
    table: Table, prefix: str, ages_by_date_column: dict[str, Floats]
) -> tuple[str, Floats]:
    """Return the column used, `{prefix}_date` or else `{prefix}_age`, and the ages in years."""
    age_key, date_key = f"{prefix}_age", f"{prefix}_date"
    if date_key in ages_by_date_column:
        key, ages = date_key, ages_by_date_column[date_key]
        if age_key in table:
            table.reject_rows(
                age_key,
                np.abs(parse_numbers(table, age_key) - ages) > 1.01,
                f"an age over a year from that at {date_key}",
                "Correct or remove one of the two columns.",
            )
    elif age_key in table:
        key, ages = age_key, parse_numbers(table, age_key)
    else:
        raise table.make_missing_column_error(f"{age_key!r} (or {date_key!r} with 'birth_date')")
    _validate_age_range(table, key, ages)
    return key, ages


def _read_start_ages(
    table: Table, ages_by_date_column: dict[str, Floats], recruitment: Floats, notes: list[str]
) -> Floats:
    """Return the ages at which records begin, NaN where not given. Appends to `notes`."""
    if "start_age" not in table and "start_date" not in table:
        return np.full(len(table), np.nan)
    key, start = _read_ages(table, "start", ages_by_date_column)
    blank = np.isnan(start)
    if not blank.all() and (blank_count := int((blank & ~np.isnan(recruitment)).sum())):
        notes.append(
            f"{key} is blank in {format_count(blank_count, 'row')}, where the start of records is "
            "estimated from the training people."
        )
    return start


def read_died(table: Table, ages_by_date_column: dict[str, Floats], notes: list[str]) -> Floats:
    """Return vital status by row: 1 for dead, 0 for alive, NaN if unknown. Appends to `notes`.

    `ages_by_date_column` holds the ages at the table's dates, such as `death_date`.
    """
    if "died" not in table:
        if "death_date" not in ages_by_date_column:
            raise table.make_missing_column_error("'died' (or 'death_date' with 'birth_date')")
        return (~np.isnan(ages_by_date_column["death_date"])).astype(float)
    died = parse_flags(table, "died", VITAL_STATUS)
    if np.isnan(died).any() and not (died == 0).any():
        notes.append("died is never 'no', so a blank is taken to mean alive.")
        if "death_date" in ages_by_date_column:
            died[~np.isnan(ages_by_date_column["death_date"])] = 1
        return np.nan_to_num(died)
    return died


def _truncate_at_death(
    table: Table, end: Floats, died: Floats, death: Floats, end_at_earlier: bool, notes: list[str]
) -> tuple[Floats, Floats]:
    before, after = death < end - TIME_TOLERANCE, death > end + TIME_TOLERANCE
    if not end_at_earlier:
        table.reject_rows(
            "death_date",
            before | after,
            "a death that is not at the end of follow-up",
            "Correct them, or set cohort.end_at_earlier=true to end follow-up at the earlier of "
            "the two, with later deaths counted as alive.",
        )
    elif (before | after).any():
        notes.append(
            f"Follow-up was truncated at death in {format_count(int(before.sum()), 'row')}, "
            f"and ended before death in {int(after.sum()):,}."
        )
    dead = ~np.isnan(death) & ~after
    table.reject_rows(
        "death_date", dead & (died == 0), "a date though died is no", "Correct died or death_date."
    )
    return np.fmin(end, death), np.where(np.isnan(death), died, dead)


def _validate_age_range(table: Table, key: str, ages: Floats) -> None:
    table.reject_rows(
        key,
        (ages < 0) | (ages > MAX_AGE),
        f"an age outside 0 to {MAX_AGE}",
        "Check these dates and birth_date, and leave unknown dates blank."
        if key in DATE_COLUMNS
        else "Give ages in years (days / 365.25), and leave unknown ages blank.",
    )


def _validate_end_ages(table: Table, key: str, ages: Floats, recruitment: Floats) -> None:
    table.reject_rows(
        key,
        ages < recruitment - TIME_TOLERANCE,
        "an end before recruitment",
        "Give the end of follow-up, not the length of follow-up, or remove these people.",
    )
