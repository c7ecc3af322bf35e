"""Recruitment and follow-up rules for databases that have no recruitment date.

Times are day numbers, and NaN where unknown. Eligibility, the recruitment day and the start of
records depend on nothing after the recruitment day.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from riskbench.cohorts.tables.follow_up import MAX_AGE
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_number
from riskbench.io.dates import DAYS_PER_YEAR
from riskbench.io.table import validate_optional_choice
from riskbench.io.table_files import require_file

ObservedUntil = Literal["records_end", "period_end", "last_record"]
# Coverage periods seldom end on the day of a record, unlike periods derived from the records.
MAX_END_ON_RECORD_SHARE, MIN_END_ON_RECORD_COUNT = 0.25, 10


@dataclass(frozen=True)
class RecruitmentRule:
    """When people are recruited and censored. Exactly one of `table`, `day` and `years` is set.

    Attributes:
        table: A file of recruitment dates by person.
        day: The day number on which everyone is recruited.
        years: Years from each person's first record to recruitment.
        records_end: The last day that the records cover, or None if outcomes are not read.
        observed_until: What ends observation. None uses observation periods if there are any.
    """

    table: Path | None
    day: int | None
    years: float | None
    records_end: int | None
    observed_until: ObservedUntil | None

    @classmethod
    def extract_from_settings(
        cls,
        has_outcomes: bool,
        /,
        *,
        recruitment_table: str | Path | None = None,
        recruitment_date: str | date | None = None,
        years_after_first_record: float | None = None,
        records_end: str | date | None = None,
        observed_until: ObservedUntil | None = None,
        **other_settings: Any,
    ) -> tuple[Self, dict[str, Any]]:
        """Return the validated rule among a reader's settings, and the `other_settings`.

        `records_end` is required if `has_outcomes`, and is otherwise unused.

        Raises:
            UserError: A setting is missing or invalid, or the settings conflict.
        """
        rule_options = (recruitment_table, recruitment_date, years_after_first_record)
        problems = []
        if sum(option is not None for option in rule_options) != 1:
            problems.append(
                "This format has no recruitment date. Give exactly one of "
                "cohort.recruitment_table=FILE (the columns id and recruitment_date), "
                "cohort.recruitment_date=2015-01-01 and cohort.years_after_first_record=2."
            )
        if has_outcomes and records_end is None:
            problems.append(
                "State the last day that the records cover, as in cohort.records_end=2022-12-31."
            )
        if problems:
            raise UserError(" ".join(problems))
        if years_after_first_record is not None:
            validate_number("cohort.years_after_first_record", years_after_first_record, 0, MAX_AGE)
        choices = ("records_end", "period_end", "last_record")
        validate_optional_choice("cohort.observed_until", observed_until, choices)
        day = _parse_day("recruitment_date", recruitment_date)
        end = _parse_day("records_end", records_end)
        if has_outcomes and day and end and day >= end:
            raise UserError(
                f"cohort.recruitment_date={recruitment_date} must come before "
                f"cohort.records_end={records_end}, or there is no follow-up."
            )
        table = None
        if recruitment_table is not None:
            table = require_file("cohort.recruitment_table", recruitment_table)
        end = end if has_outcomes else None
        return cls(table, day, years_after_first_record, end, observed_until), other_settings


@dataclass(frozen=True, eq=False)
class ObservationPeriods:
    """Observation periods: `person[j]` was observed from `start[j]` to `end[j]` inclusive."""

    person: Ints
    start: Floats
    end: Floats

    def find_latest_interval(self, day: Floats) -> tuple[Floats, Floats]:
        """Return the start and end of each person's last interval that begins by their `day`.

        Overlapping and adjacent periods merge into one interval. All arrays have shape
        (person_count,), and the results are NaN where there is no such interval.
        """
        order = np.lexsort((self.start, self.person))
        person, start, end = self.person[order], self.start[order], self.end[order]
        # Offset each person's days beyond the previous person's, to use one cumulative maximum.
        offset = person * 2.0 * date.max.toordinal()
        running_end = np.maximum.accumulate(end + offset)
        first_rows = np.flatnonzero(start + offset > np.append(-np.inf, running_end[:-1]) + 1)
        last_rows = np.append(first_rows[1:], len(order))[: len(first_rows)] - 1
        has_started = start[first_rows] <= day[person[first_rows]]
        first_rows, last_rows = first_rows[has_started], last_rows[has_started]
        return (
            find_last_days(len(day), person[first_rows], start[first_rows]),
            find_last_days(
                len(day), person[first_rows], running_end[last_rows] - offset[first_rows]
            ),
        )


@dataclass(frozen=True, eq=False)
class Timelines:
    """Day numbers by person, each of shape (person_count,), and any observation periods.

    `dead` is also true for people whose `death` has no date.
    """

    birth: Floats
    death: Floats
    dead: Bools
    first_record: Floats
    last_record: Floats
    periods: ObservationPeriods | None = None
    #: The first day on which the person can have been born, if `birth` is an estimate.
    earliest_birth: Floats | None = None
    #: The day of a record that implies death, such as a discharge status, or NaN.
    implied_death: Floats | None = None


@dataclass(frozen=True, eq=False)
class RecruitmentResult:
    """The people table's date columns as day numbers, exclusion masks by reason, and notes."""

    days: dict[str, Floats]
    exclusion_masks: dict[str, Bools]
    notes: list[str] = field(default_factory=list)


def apply_recruitment_rule(
    rule: RecruitmentRule, timelines: Timelines, table_days: Mapping[str, Floats]
) -> RecruitmentResult:
    """Derive each person's recruitment, start and end dates under `rule`.

    Args:
        rule: The recruitment and censoring rule.
        timelines: The days of birth, death and observation.
        table_days: The recruitment table's `recruitment_date`, and optional `start_date` and
            `end_date`. Empty if `rule.table` is None.

    Raises:
        UserError: Observation periods are required but absent, appear to be derived from the
            records, or `rule.records_end` implies impossible ages.
    """
    if rule.observed_until == "period_end" and timelines.periods is None:
        raise UserError(
            "cohort.observed_until=period_end needs OMOP's observation_period table. Add it, or "
            "give each person's end_date in cohort.recruitment_table."
        )
    observed_until = rule.observed_until or ("period_end" if timelines.periods else "records_end")
    first_day, unknown = timelines.first_record, np.full(len(timelines.birth), np.nan)
    if timelines.periods:
        first_day = find_first_days(
            len(first_day), timelines.periods.person, timelines.periods.start
        )
    if rule.years is not None:
        day = first_day + round(rule.years * DAYS_PER_YEAR)
    else:
        day = (
            table_days["recruitment_date"]
            if rule.table
            else np.full(len(first_day), rule.day, float)
        )

    # A start after recruitment would leak the date of the next diagnosis to models.
    start, end = np.fmin(first_day, day), unknown
    unobserved = np.zeros(len(day), dtype=bool) if rule.table else ~(first_day <= day)
    if timelines.periods and observed_until == "period_end":
        start, end = timelines.periods.find_latest_interval(day)
        unobserved = np.isnan(start) if rule.records_end is None else ~(end >= day)
    elif observed_until == "last_record":
        end = np.where(timelines.dead, np.nan, np.fmax(timelines.last_record, day))
    birth = timelines.birth
    if timelines.earliest_birth is not None:
        birth = np.where((timelines.earliest_birth <= start) & (start < birth), start, birth)
    table_start = table_days.get("start_date", unknown)
    table_end = table_days.get("end_date", unknown)
    start = np.where(np.isnan(table_start), start, table_start)

    missing_date_reason = (
        "with no date in the recruitment table" if rule.table else "with no dated record"
    )
    exclusion_masks = {
        "people with no birth date": np.isnan(birth),
        f"people {missing_date_reason}": np.isnan(day),
        "people born after recruitment": birth > day,
        "people who died before recruitment": timelines.death < day,
        "people not under observation at recruitment": unobserved | (table_end < day),
    }
    days = {"birth_date": birth, "recruitment_date": day, "start_date": start}
    if rule.records_end is None:
        return RecruitmentResult(days, exclusion_masks)

    exclusion_masks["people recruited after the records end"] = day > rule.records_end
    included = ~np.any(list(exclusion_masks.values()), axis=0)
    if observed_until == "period_end" and rule.observed_until is None:
        _reject_derived_periods(timelines, end, ~timelines.dead & (end < rule.records_end))
    end = np.fmin(np.fmin(end, table_end), rule.records_end)
    undated = timelines.dead & np.isnan(timelines.death)
    death = np.where(undated, np.fmax(timelines.last_record, day), timelines.death)
    days |= {"end_date": np.fmin(end, death), "death_date": np.where(death <= end, death, np.nan)}

    reaches_records_end = included & (end == rule.records_end) & ~(death <= end)
    # People whose age at recruitment is masked are excluded and counted by `from_tables`.
    reaches_records_end &= ~(day - birth > MAX_AGE * DAYS_PER_YEAR)
    notes = list(_check_records_end(timelines, reaches_records_end, rule.records_end))
    for note, applies in {
        "Deaths with no date are put at the person's last record": undated,
        "Deaths after observation ends do not count": (death > end) & (death <= rule.records_end),
    }.items():
        if count := np.count_nonzero(applies & included):
            notes.append(f"{note}: {count:,}.")
    if observed_until == "last_record":
        notes.append(
            "Follow-up ends at each person's last record. Healthy people are censored earlier, so "
            "risks are overstated."
        )
    return RecruitmentResult(days, exclusion_masks, notes)


def find_first_days(person_count: int, person: Ints, day: Floats) -> Floats:
    """Return each person's minimum `day`, or NaN, ignoring rows where `person` is -1."""
    first_days = np.full(person_count + 1, np.nan)
    np.fmin.at(first_days, person, day)
    return first_days[:-1]


def find_last_days(person_count: int, person: Ints, day: Floats) -> Floats:
    """Return each person's maximum `day`, or NaN, ignoring rows where `person` is -1."""
    return -find_first_days(person_count, person, -day)


def _check_records_end(
    timelines: Timelines, reaches_records_end: Bools, records_end: int
) -> Iterator[str]:
    """Reject a `records_end` that implies impossible ages, and yield a warning if it is late."""
    if count := np.count_nonzero(
        reaches_records_end & (records_end - timelines.birth > MAX_AGE * DAYS_PER_YEAR)
    ):
        raise UserError(
            f"By cohort.records_end, {count:,} of the living would be over {MAX_AGE}. Check "
            "that date, and their births. If each person's dates are shifted, as in MIMIC, set "
            f"cohort.observed_until={'period_end' if timelines.periods else 'last_record'}."
        )
    last_day = np.fmax.reduce(timelines.last_record)
    if reaches_records_end.any() and records_end > last_day + DAYS_PER_YEAR:
        yield (
            f"The last record is from {date.fromordinal(int(last_day))}, over a year before "
            "cohort.records_end. If the records stop then, later years count as event-free."
        )


def _reject_derived_periods(timelines: Timelines, end: Floats, is_censored_early: Bools) -> None:
    censored_count = int(is_censored_early.sum())
    on_record_count = int((is_censored_early & (end == timelines.last_record)).sum())
    if (
        on_record_count >= MIN_END_ON_RECORD_COUNT
        and on_record_count > MAX_END_ON_RECORD_SHARE * censored_count
    ):
        raise UserError(
            f"observation_period: of {censored_count:,} living people whose period ends before "
            f"cohort.records_end, {on_record_count:,} have their last record on that day. The "
            "periods seem derived from the records, so using them would select people by their "
            "later visits and overstate risks. Set cohort.observed_until=records_end to follow "
            "everyone until the records end, or cohort.observed_until=period_end to use them."
        )


def _parse_day(setting: str, value: str | date | None) -> int | None:
    if value is None:
        return None
    try:
        return (value if isinstance(value, date) else date.fromisoformat(str(value))).toordinal()
    except ValueError:
        raise UserError(
            f"cohort.{setting} must be a date written as 2015-03-25, not {value!r}."
        ) from None
