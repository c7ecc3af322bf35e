"""Start and end dates of the hospital records of England, Scotland and Wales."""

from collections.abc import Mapping
from datetime import date

import numpy as np
import pyarrow as pa

from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.io.dates import parse_day_ordinals
from riskbench.io.table import ParseOptions, Table

#: One date for all three nations, or one for each.
DatesByNation = str | date | Mapping[str, str | date | None] | None

NATIONS = ("england", "scotland", "wales")
RECORDS_START = {"england": "1997-01-01", "scotland": "1981-01-01", "wales": "1998-01-01"}
#: Without the ICD-9 fields, which hold Scotland's earlier records.
ICD10_RECORDS_START = RECORDS_START | {"scotland": "1996-04-01"}
_CENTRES = {"scotland": (11004, 11005), "wales": (11003, 11022, 11023)}


def map_centres_to_nations(centre: Floats) -> Ints:
    """Return the index into `NATIONS` of each assessment `centre`, or -1 where it is NaN.

    The nation of treatment is not used: it is known only after recruitment, and would leak to
    models through the start of records.
    """
    nation = np.where(np.isnan(centre), -1, 0)
    for name, centres in _CENTRES.items():
        nation[np.isin(centre, centres)] = NATIONS.index(name)
    return nation


def parse_nation_dates(
    setting: str,
    value: DatesByNation,
    parse_options: ParseOptions,
    defaults: Mapping[str, str] | None = None,
) -> Floats:
    """Parse the `value` of `setting`, taking missing nations from `defaults`.

    Returns:
        An ordinal day for each of `NATIONS`, or NaN where none is given.

    Raises:
        UserError: A nation is unknown or a date is malformed.
    """
    if not isinstance(value, Mapping):
        value = dict.fromkeys(NATIONS, value)
    dates_by_nation = {str(name).lower(): day for name, day in value.items() if day is not None}
    if unknown := sorted(set(dates_by_nation) - set(NATIONS)):
        raise UserError(f"{setting} takes england, scotland and wales, not {unknown[0]!r}.")
    dates_by_nation = {**(defaults or {}), **dates_by_nation}
    return np.array(
        [
            _parse_day(setting, dates_by_nation[name], parse_options)
            if name in dates_by_nation
            else np.nan
            for name in NATIONS
        ]
    )


def require_censoring_dates(first_days: Floats, last_days: Floats) -> None:
    """Raise `UserError` if `last_days` is all NaN, or is not after `first_days` in a nation."""
    if np.isnan(last_days).all():
        raise UserError(
            "An export does not say when its hospital records end, and that changes with each "
            "release. Look the dates up on UK Biobank's page of data providers and dates of data "
            "availability, and add cohort.censor.england=YYYY-MM-DD, cohort.censor.scotland and "
            "cohort.censor.wales; or cohort.censor=YYYY-MM-DD for all three."
        )
    if (last_days <= first_days).any():
        raise UserError("cohort.censor must be later than cohort.records_start in every nation.")


def format_day(day: float) -> str:
    """Format the ordinal `day` as YYYY-MM-DD."""
    return date.fromordinal(int(day)).isoformat()


def _parse_day(setting: str, value: object, parse_options: ParseOptions) -> float:
    try:
        day = parse_day_ordinals(
            Table(setting, {"date": pa.array([str(value)])}, parse_options), ["date"]
        )["date"][0]
    except UserError:
        day = np.nan
    if np.isnan(day):
        raise UserError(f"{setting} needs dates written as 2022-05-31, not {value!r}.")
    return float(day)
