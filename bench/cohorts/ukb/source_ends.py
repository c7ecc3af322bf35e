"""The end date of each source of records, and the censoring dates that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from riskbench.cohorts.ukb.diagnosis_rows import DiagnosisRows
from riskbench.cohorts.ukb.follow_up import ParticipantTimelines
from riskbench.cohorts.ukb.nations import NATIONS, DatesByNation, format_day, parse_nation_dates
from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.notes import Note
from riskbench.core.validation import validate_choice
from riskbench.io.table import ParseOptions

SETTING = "cohort.source_ends"
#: The sources with an end date in `SETTING`. That of the hospital records is `cohort.censor`.
_SOURCE_TITLES = {
    "death": "the death register",
    "cancer": "the cancer registry",
    "first_occurrences": "the first occurrences",
}
# With this many diagnoses in a nation, a longer gap before censoring is not due to chance.
_MIN_RECORDS_FOR_GAP_CHECK, _MAX_GAP_DAYS = 1000, 90
# An end is estimated only if the later rate of records is far and significantly lower.
_MAX_RATE_RATIO, _MAX_P_VALUE = 1 / 3, 1e-4
_MIN_WINDOW_SIZE, _WINDOW_COUNT = 5, 50


@dataclass(frozen=True, eq=False)
class CensoringDays:
    """Ordinal days of administrative censoring, each of shape (nation_count,).

    Attributes:
        all_endpoints: The end of follow-up for every endpoint.
        cancer: An earlier end for the endpoints that include a neoplasm, or NaN if there is none.
    """

    all_endpoints: Floats
    cancer: Floats


class _DatedRecords(NamedTuple):
    """Person indices and ordinal days of records, each of shape (record_count,)."""

    person: Ints
    day: Floats


def parse_source_ends(
    source_ends: Mapping[str, DatesByNation] | None, parse_options: ParseOptions
) -> dict[str, Floats]:
    """Return each source's stated last ordinal day in each nation, with NaN if not stated.

    Raises:
        UserError: A source or nation is unknown, or a date is malformed.
    """
    if not isinstance(source_ends, Mapping | None):
        raise UserError(
            f"{SETTING} must map sources to dates, as in {SETTING}.cancer=2020-12-31, "
            f"not {source_ends!r}."
        )
    dates = source_ends or {}
    for source in dates:
        validate_choice(f"A key of {SETTING}", source, tuple(_SOURCE_TITLES))
    return {
        source: parse_nation_dates(f"{SETTING}.{source}", dates.get(source), parse_options)
        for source in _SOURCE_TITLES
    }


def resolve_censoring_days(
    censor_days: Floats,
    stated_days: Mapping[str, Floats],
    sources: Sequence[str],
    diagnosis_parts: Sequence[DiagnosisRows],
    timelines: ParticipantTimelines,
    notes: list[str],
) -> CensoringDays:
    """Return the days on which follow-up ends, and append a note on each source that ends it.

    An endpoint is followed only while all of its sources are complete. Beyond that, its cases
    would be missed, or only the fatal ones found. The death register is a source of every
    endpoint, since death is a competing event. Beside hospital records, the cancer registry is a
    source of the cancer endpoints only.

    Args:
        censor_days: The days of `cohort.censor`, shape (nation_count,).
        stated_days: The result of `parse_source_ends`. A missing day is estimated from the records.
        sources: The diagnosis sources that were read.
        diagnosis_parts: Their diagnoses.
        timelines: Each person's nation and dates.
        notes: The reader's notes.

    Raises:
        UserError: A stated day precedes a recruitment, or is long after the source's last record.
    """
    timelines.validate_censoring_days("cohort.censor", censor_days)
    if "hospital" in sources:
        hospital_days = _group_days(_select_records(diagnosis_parts, "hospital"), timelines)
        for nation, days in enumerate(hospital_days):
            _validate_last_day("cohort.censor", "hospital", nation, censor_days[nation], days)

    last_days, cancer_days = censor_days.copy(), np.full(len(NATIONS), np.nan)
    # The registry is last, since it gives a separate end only if that precedes all the others.
    for source in ("death", *(name for name in ("first_occurrences", "cancer") if name in sources)):
        setting, end_days = f"{SETTING}.{source}", stated_days[source]
        is_cancer_only = source == "cancer" and "hospital" in sources
        timelines.validate_censoring_days(setting, np.fmin(end_days, censor_days))
        records = (
            [_DatedRecords(np.arange(len(timelines.death)), timelines.death)]
            if source == "death"
            else _select_records(diagnosis_parts, source)
        )
        for nation, days in enumerate(_group_days(records, timelines)):
            end_day = float(end_days[nation])
            if is_estimated := bool(np.isnan(end_day)):
                end_day = _estimate_end_day(days, timelines, nation, last_days[nation])
            else:
                _validate_last_day(setting, source, nation, min(end_day, last_days[nation]), days)
            if end_day < last_days[nation] and (timelines.nation == nation).any():
                (cancer_days if is_cancer_only else last_days)[nation] = end_day
                notes.append(_describe_end(source, nation, end_day, is_estimated, is_cancer_only))
    return CensoringDays(last_days, cancer_days)


def _select_records(diagnosis_parts: Sequence[DiagnosisRows], source: str) -> list[_DatedRecords]:
    parts = (part for part in diagnosis_parts if part.source == source)
    return [_DatedRecords(part.person, part.day) for part in parts]


def _group_days(records: Sequence[_DatedRecords], timelines: ParticipantTimelines) -> list[Floats]:
    """Return, for each of `NATIONS`, the days of its people's `records` that have a real date."""
    nations = np.append(timelines.nation, -1).astype(np.int8)
    parts = [(day, np.where(day > 0, nations[person], -1)) for person, day in records]
    return [
        np.concatenate([np.empty(0), *(day[row_nation == nation] for day, row_nation in parts)])
        for nation in range(len(NATIONS))
    ]


def _validate_last_day(
    setting: str, source: str, nation: int, end_day: float, days: Floats
) -> None:
    """Raise `UserError` if `end_day` is long after all `days`, the records of `source`."""
    if len(days) >= _MIN_RECORDS_FOR_GAP_CHECK and days.max() < end_day - _MAX_GAP_DAYS:
        raise UserError(
            f"{setting} gives {NATIONS[nation].title()} follow-up until {format_day(end_day)}, but "
            f"its last {source} record is dated {format_day(float(days.max()))}, "
            "so the time between "
            f"would count as event-free. Set {setting}.{NATIONS[nation]} to the date up to which "
            "that source is complete."
        )


def _estimate_end_day(
    days: Floats, timelines: ParticipantTimelines, nation: int, censor_day: float
) -> float:
    """Return the end of the month in which the rate of `days` falls to about half of its median.

    The last record would be too late: a registry's final months are incomplete, and people who
    move have later records in another nation.

    Returns:
        An ordinal day, or NaN if records continue until `censor_day`, or are too few to tell.
    """
    in_nation = timelines.nation == nation
    visits = timelines.visit[in_nation & ~np.isnan(timelines.visit)]
    days = np.sort(days[days > visits.min(initial=np.inf)])
    if len(days) <= _MIN_WINDOW_SIZE:
        return np.nan
    window_size = max(_MIN_WINDOW_SIZE, len(days) // _WINDOW_COUNT)
    durations = days[window_size:] - days[:-window_size]
    median_duration = max(float(np.median(durations)), 1.0)
    # A small window can take twice the median by chance, so its limit is wider.
    max_duration = median_duration * max(2, 1 + 4.5 / window_size**0.5)
    last_day = days[window_size:][durations <= max_duration][-1]
    month_end = pd.Timestamp(date.fromordinal(int(last_day))) + pd.offsets.MonthEnd(0)
    end_day = max(float(month_end.toordinal()), float(visits.max()))

    # Records also become rare once most people have died or been lost.
    exit_days = np.fmin(timelines.death[in_nation], timelines.lost[in_nation])
    gap_end = float(np.median(np.fmin(exit_days, censor_day)))
    duration_before, duration_after = end_day - float(np.median(visits)), gap_end - end_day
    if duration_before <= 0 or duration_after <= _MAX_GAP_DAYS:
        return np.nan
    count_before, total_count = np.searchsorted(days, [end_day, gap_end], side="right").tolist()
    count_after = total_count - count_before
    rate_ratio = (count_after / duration_after) / (count_before / duration_before)
    p_value = bdtr(count_after, total_count, duration_after / (duration_before + duration_after))
    return end_day if rate_ratio < _MAX_RATE_RATIO and p_value < _MAX_P_VALUE else np.nan


def _describe_end(
    source: str, nation: int, end_day: float, is_estimated: bool, is_cancer_only: bool
) -> Note:
    estimate_text = (
        f" The date is estimated from the fall in its records; {SETTING}.{source} states it."
    )
    return Note(
        "In {nation}, follow-up for {endpoints} is censored on {day}, at the end of {source}.{how}",
        nation=NATIONS[nation].title(),
        endpoints="cancer endpoints" if is_cancer_only else "all endpoints",
        day=format_day(end_day),
        source=_SOURCE_TITLES[source],
        how=estimate_text if is_estimated else "",
    )
