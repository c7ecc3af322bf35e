"""Validation of columns that state death or the limits of follow-up, but do not define them.

Such a column, for example `date_of_death` or `emigration_date`, is accepted only if it agrees with
the follow-up that was read.
"""

import re
from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

import numpy as np

from riskbench.cohorts.tables.follow_up import VITAL_STATUS, FollowUpColumns
from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats
from riskbench.core.errors import UserError
from riskbench.io import values
from riskbench.io.dates import DAYS_PER_YEAR, parse_day_ordinals
from riskbench.io.table import Table

# Tolerances in years, for ages in whole years and for ages with at least one decimal.
WHOLE_YEAR_TOLERANCE, DECIMAL_TOLERANCE = 1.01, 0.11


class FollowUpEvent(Enum):
    """What a column states. The value matches its name without separators and unit words."""

    DEATH = (
        r"(is|has|year|cause)?(death|dead|died|deceased)(flag|status|ind|indicator|year|cause)?"
        r"|dod|vitalstatus"
    )
    LOSS = r"los[st](to)?(followup|fu)?|ltfu|emigrat(ion|ed)|deregistration|transferout|withdrawal"
    END = (
        r"censor(ing|ed)?|(study)?exit|last(followup|fu)|end(followup|fu)"
        r"|(cohort|followup|fu|observation(period)?|obs|records?|coverage)?end"
    )
    RECORD_START = r"(observation(period)?|obs|records?|coverage|ehr)start"
    ENTRY = r"(study)?entry|(followup|fu)start|start(followup|fu)"


class TimeUnit(Enum):
    """How a column states a time."""

    DATE = "date"
    AGE = "age"


class ColumnMeaning(NamedTuple):
    """The `event` that a column states, and its `unit`, which is None for a vital status."""

    event: FollowUpEvent
    unit: TimeUnit | None


_UNIT_WORDS = {"date", "datetime", "dt", "age", "at", "of"}
# Zero, negative numbers and the year 9999 are missing-value codes.
_NO_TIME_PATTERN = r"^(-\d+|0)(\.0+)?$|(^|\D)9999"
# A year, a date, an ICD-10 code or the status D implies a death.
_DEATH_DETAIL_PATTERN = r"(^|\D)(19|20)\d\d|^[A-Z]\d\d|^[Dd]$"
_REMEDIES = {
    FollowUpEvent.DEATH: "Give deaths as death_date with birth_date, or as died with end_age",
    FollowUpEvent.LOSS: "Give the earliest end of follow-up as end_date or end_age",
    FollowUpEvent.END: "Give the earliest end of follow-up as end_date or end_age",
    FollowUpEvent.RECORD_START: "Give the start of records as start_date or start_age",
    FollowUpEvent.ENTRY: "Give a delayed entry as start_date or start_age",
}


def classify_column(key: str) -> ColumnMeaning | None:
    """Return what the normalised column name `key` states about follow-up, or None."""
    words = re.split(r"[_.]+", re.sub(r"(?<=[a-z])(date(time)?)$", r"_\1", key))
    stem = "".join(word for word in words if word not in _UNIT_WORDS)
    event = next((event for event in FollowUpEvent if re.fullmatch(event.value, stem)), None)
    # In inputs for the Gail model, `age_end` is the age to which risk is projected.
    if event is None or key == "age_end":
        return None
    if "age" in words:
        return ColumnMeaning(event, TimeUnit.AGE)
    if {"date", "datetime", "dt", "dod"} & set(words):
        return ColumnMeaning(event, TimeUnit.DATE)
    return ColumnMeaning(event, None) if event is FollowUpEvent.DEATH else None


def reject_conflicting_columns(
    table: Table,
    follow_up: FollowUpColumns,
    events: Collection[FollowUpEvent],
    used_keys: Collection[str] = (),
) -> None:
    """Raise `UserError`, naming the column, if one in `table` contradicts `follow_up`.

    Args:
        table: The people table or a joined table.
        follow_up: The follow-up of each row of `table`. Rows with no `end_age` are not checked.
        events: The kinds of column to check.
        used_keys: Columns not to check, such as those from which `follow_up` was read.
    """
    for key in table.columns:
        meaning = classify_column(key)
        if meaning is None or meaning.event not in events or key in used_keys:
            continue
        table.reject_rows(
            key,
            _find_conflicts(table, key, meaning, follow_up) & ~np.isnan(follow_up.end_age),
            "a value that the follow-up does not reflect",
            f"{_REMEDIES[meaning.event]} in the people or recruitment table, or remove {key} if "
            "it should not count.",
        )


def _find_conflicts(
    table: Table, key: str, meaning: ColumnMeaning, follow_up: FollowUpColumns
) -> Bools:
    """Return a mask of the rows in which the column `key` would change `follow_up`."""
    is_alive, end = follow_up.died == 0, follow_up.end_age
    cells = values.to_categorical(table[key])
    if meaning.unit is None:
        flags = values.try_parse_numbers(table, key, VITAL_STATUS)[0]
        flags = np.where(values.match_categories(cells, _DEATH_DETAIL_PATTERN), 1, flags)
        # A numeric status may code the living as 1.
        is_reverse_coded = bool((follow_up.died == 1).any() and (flags[is_alive] == 1).all())
        is_reverse_coded &= bool(np.isin(flags[follow_up.died == 1], (0, 2)).all())
        if follow_up.birth_day is not None and "death_date" in table:  # deaths after censoring
            is_alive &= values.to_categorical(table["death_date"]).isna()
        return np.asarray((flags == 1) & is_alive & (not is_reverse_coded))
    ages, tolerance = _read_ages(table, key, meaning.unit, follow_up)
    is_undated = np.isnan(ages) & cells.notna() & ~values.match_categories(cells, _NO_TIME_PATTERN)
    is_early = ages < end - tolerance
    match meaning.event:
        case FollowUpEvent.DEATH:
            # A rounded age at death may denote a death just after censoring.
            is_exact = tolerance == TIME_TOLERANCE or is_alive.all()
            is_missed = is_undated | ((ages <= end + TIME_TOLERANCE) & is_exact)
            conflicts = is_early | np.where(is_alive, is_missed, ages > end + tolerance)
        case FollowUpEvent.LOSS:
            conflicts = is_early | is_undated
        case FollowUpEvent.END:
            conflicts = is_early & is_alive
        case FollowUpEvent.RECORD_START:
            is_unused = np.isnan(follow_up.start_age).all() & (is_undated | ~np.isnan(ages))
            conflicts = is_unused | (ages > follow_up.start_age + tolerance)
        case FollowUpEvent.ENTRY:
            conflicts = ages > np.fmax(follow_up.recruitment_age, follow_up.start_age) + tolerance
    return np.asarray(conflicts)


def _read_ages(
    table: Table, key: str, unit: TimeUnit, follow_up: FollowUpColumns
) -> tuple[Floats, float]:
    """Return the ages that column `key` states (NaN if indeterminate), and their tolerance."""
    tolerance = choose_age_tolerance(follow_up.end_age)
    try:
        if unit is TimeUnit.AGE:
            ages = values.try_parse_numbers(table, key)[0]
            return np.where(ages > 0, ages, np.nan), max(tolerance, choose_age_tolerance(ages))
        if follow_up.birth_day is not None:
            # The other dates determine the order of day and month.
            keys = [name for name in ("birth_date", "recruitment_date") if name in table]
            days = parse_day_ordinals(table, [key, *keys])[key] - follow_up.birth_day
            return days / DAYS_PER_YEAR, TIME_TOLERANCE if "end_date" in table else tolerance
        for origin_key, origin_age in (
            ("recruitment_date", follow_up.recruitment_age),
            ("end_date", follow_up.end_age),
        ):
            if origin_key in table:
                dates = parse_day_ordinals(table, [key, origin_key])
                ages = origin_age + (dates[key] - dates[origin_key]) / DAYS_PER_YEAR
                return ages, max(tolerance, choose_age_tolerance(origin_age))
    except UserError:  # unparsable values count as undated
        pass
    return np.full(len(table), np.nan), tolerance


def choose_age_tolerance(ages: Floats) -> float:
    """Return the rounding error to allow in `ages`, in years."""
    return DECIMAL_TOLERANCE if (ages % 1 > 0).any() else WHOLE_YEAR_TOLERANCE
