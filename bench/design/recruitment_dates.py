"""The dates of recruitment, and the date at which a temporal split divides a cohort."""

import re
from contextlib import suppress
from datetime import date

import numpy as np

from riskbench.cohorts.tables.people import GREGORIAN_YEAR_DAYS
from riskbench.core.arrays import Floats
from riskbench.core.errors import UserError, format_names
from riskbench.data.cohort import Cohort
from riskbench.data.record_start import CALENDAR_COLUMN

MIN_YEAR, MAX_YEAR = 1800, 2300


def parse_split_date(value: object) -> date:
    """Return the setting `date`, given as a date, in ISO format, or as a year (1 January)."""
    text = str(value)
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}(-\d\d-\d\d)?", text):
            return date.fromisoformat(text if "-" in text else f"{text}-01-01")
    raise UserError(f"date must be a date such as 2009-06-30, or a year; not {value!r}.")


def read_recruitment_days(cohort: Cohort) -> Floats:
    """Return the day ordinal of each person's recruitment, shape (person_count,).

    Raises:
        UserError: If anyone has no date of recruitment, or an impossible one.
    """
    if CALENDAR_COLUMN not in cohort.people:
        raise UserError(
            f"split=temporal needs dates of recruitment, and cohort={cohort.source.name} has none. "
            "Give the people table a column recruitment_date, with dates such as 2009-06-30, or "
            "use another split."
        )
    is_numeric = cohort.people[CALENDAR_COLUMN].dtype.kind in "fi"
    years = cohort.column(CALENDAR_COLUMN) if is_numeric else np.full(len(cohort), np.nan)
    if (is_undated := ~((years >= MIN_YEAR) & (years <= MAX_YEAR))).any():
        raise UserError(
            f"split=temporal: {is_undated.sum():,} of the {len(cohort):,} people have no valid "
            f"recruitment_date (ids {format_names(cohort.people['id'][is_undated], 5)}). Complete "
            f"it, or exclude them with 'eligibility.filter={{{CALENDAR_COLUMN}:"
            f"{{min:{MIN_YEAR},max:{MAX_YEAR}}}}}'."
        )
    return np.round((years - 1) * GREGORIAN_YEAR_DAYS, 3)


def choose_split_date(days: Floats, quantile: float) -> date:
    """Return the first of the month that is nearest to the `quantile` of the ordinals `days`.

    The exact quantile could be one person's date of recruitment, which a report may not show.
    """
    nearby_day = date.fromordinal(int(np.quantile(days, quantile)) + 15)
    return nearby_day.replace(day=1)
