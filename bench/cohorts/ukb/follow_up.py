"""Dates of birth, recruitment and the start and end of follow-up in a UK Biobank export."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from riskbench.cohorts.ukb import codings, fields
from riskbench.cohorts.ukb.decoding import PLACEHOLDER
from riskbench.cohorts.ukb.diagnosis_rows import DiagnosisRows
from riskbench.cohorts.ukb.export import UkbExport
from riskbench.cohorts.ukb.field_selection import DEATH_SOURCES
from riskbench.cohorts.ukb.nations import ICD10_RECORDS_START, NATIONS, format_day
from riskbench.cohorts.ukb.records import DIAGNOSIS_COLUMNS, RecordTables
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.notes import Note, Private
from riskbench.io.table import format_count

_MIN_BIRTH_YEAR, _MAX_BIRTH_YEAR = 1800, 2200
#: The `version` of fields 190 and 191 in the field catalogue of August 2025.
_LOSS_UPDATE_DAY = date(2017, 5, 24).toordinal()


@dataclass(frozen=True, eq=False)
class ParticipantTimelines:
    """Per-person nation and ordinal days, each of shape (person_count,). NaN is missing.

    Attributes:
        nation: Index into `NATIONS`, or -1 if unknown.
        birth: Estimated day of birth.
        visit: Day of the recruitment visit.
        death: Day of death; negative if the date is a placeholder.
        lost: Day of loss to follow-up; negative if the date is a placeholder.
    """

    nation: Ints
    birth: Floats
    visit: Floats
    death: Floats
    lost: Floats

    def compute_dates(self, first_days: Floats, last_days: Floats | None) -> dict[str, Floats]:
        """Return the date columns of the people table, as ordinal days.

        Args:
            first_days: Start of each nation's records, shape (3,).
            last_days: Each nation's censoring day, or None to omit the end of follow-up.
        """
        start = self.expand_nation_days(first_days)
        dates = {"birth_date": self.birth, "recruitment_date": self.visit, "start_date": start}
        if last_days is None:
            return dates
        censoring_day = self.expand_nation_days(last_days)
        exit_day = np.fmin(self.death, self.lost)
        end = np.where(exit_day < censoring_day, exit_day, censoring_day)
        # A death after the records end, or after a loss to follow-up, is not observed.
        return dates | {"end_date": end, "death_date": np.where(self.death == end, end, np.nan)}

    def expand_nation_days(self, days: Floats) -> Floats:
        """Return each person's item of `days`, which has one per nation; NaN if it is unknown."""
        return np.append(days, np.nan)[self.nation]

    def validate_censoring_days(self, setting: str, last_days: Floats) -> None:
        """Raise `UserError` if a day of `setting` is missing, or precedes a recruitment."""
        for index, name in enumerate(NATIONS):
            in_nation = self.nation == index
            if in_nation.any() and np.isnan(last_days[index]):
                raise UserError(
                    f"{setting} has no date for {name.title()}, which recruited "
                    f"{format_count(int(in_nation.sum()), 'participant')}. Add "
                    f"{setting}.{name}=YYYY-MM-DD."
                )
            if late_count := int((self.visit[in_nation] > last_days[index]).sum()):
                raise UserError(
                    f"{setting} for {name.title()} is {format_day(last_days[index])}, before "
                    f"the recruitment of {format_count(late_count, 'participant')}. Give the date "
                    "up to which the records of your release are complete."
                )


def read_timelines(
    export: UkbExport, records: RecordTables, nation: Ints, notes: list[str], read_outcomes: bool
) -> ParticipantTimelines:
    """Read each person's dates, appending warnings to `notes`.

    The death table in `records` is read only if `read_outcomes` is true.
    """
    visit, death_entries = export.pop_scalar(fields.VISIT), export.pop_entries(fields.DEATH)
    deaths = [
        (death_entries.row, death_entries.value),
        *(records.iter_deaths() if read_outcomes else ()),
    ]
    birth = _estimate_birth_days(export, notes)
    death, lost = _apply_loss_reasons(
        export, _merge_death_records(len(export), deaths, notes), notes
    )
    return ParticipantTimelines(nation, birth, np.where(visit < 0, np.nan, visit), death, lost)


def iter_loss_assumptions(
    export: UkbExport, timelines: ParticipantTimelines, last_days: Floats
) -> Iterator[Note]:
    """Yield what is assumed about loss to follow-up until `last_days`, one per nation."""
    field = fields.LOST_TO_FOLLOW_UP
    if field not in export:
        yield Note("There is no {field}, so loss to follow-up is not censored.", field=str(field))
    elif (last_days > _LOSS_UPDATE_DAY).any() and not (timelines.lost > _LOSS_UPDATE_DAY).any():
        yield Note(
            "UK Biobank last updated {field} in May 2017. Participants who emigrated or were lost "
            "later are assumed to remain under follow-up, which slightly underestimates risk.",
            field=str(field),
        )


def find_unknown_follow_up(
    export: UkbExport,
    records: RecordTables,
    timelines: ParticipantTimelines,
    diagnosis_parts: Sequence[DiagnosisRows],
    notes: list[str],
) -> dict[str, Bools]:
    """Return masks of the people whose follow-up is unknown, by exclusion reason."""
    diagnosed, has_cause = np.zeros((2, len(export) + 1), bool)
    for part in diagnosis_parts:
        diagnosed[part.person] |= part.source == "hospital"
        if part.source in DEATH_SOURCES:
            has_cause[part.person[part.code >= 0]] = True
    reasons = {}
    for field, has_value, record_columns in (
        (fields.HOSPITAL_10, diagnosed[:-1], DIAGNOSIS_COLUMNS),
        (fields.HOSPITAL_10_DATES, diagnosed[:-1], DIAGNOSIS_COLUMNS),
        (fields.MAIN_10, diagnosed[:-1], DIAGNOSIS_COLUMNS),
        (fields.MAIN_10_DATES, diagnosed[:-1], DIAGNOSIS_COLUMNS),
        (fields.DEATH, ~np.isnan(timelines.death), ["date_of_death"]),
    ):
        if field in export and not any(
            layout.has_record_column(*record_columns) for layout in records.used_layouts
        ):
            reasons[f"people missing from the file of field {field.id}"] = _mark_missing_people(
                export, field, has_value, notes
            )
    end = np.fmin(timelines.death, timelines.lost)
    is_undated_death = has_cause[:-1] & np.isnan(timelines.death)
    return reasons | {
        "people who died or were lost on an unknown date": (end < 0) | is_undated_death,
        "people who died or were lost before recruitment": end < timelines.visit,
    }


def iter_data_warnings(
    diagnosis_parts: Sequence[DiagnosisRows], nation: Ints, first_days: Floats, has_icd9: bool
) -> Iterator[str]:
    """Yield a note if Scotland's hospital records lack their ICD-9 part."""
    has_hospital = any(part.source == "hospital" for part in diagnosis_parts)
    scotland = NATIONS.index("scotland")
    is_early = format_day(first_days[scotland]) <= ICD10_RECORDS_START["scotland"]
    if has_hospital and not has_icd9 and is_early and (nation == scotland).any():
        yield (
            "There are no ICD-9 hospital diagnoses, which are Scotland's before April 1996 (fields "
            "41271 and 41281). Its records are assumed to begin on "
            f"{format_day(first_days[scotland])}."
        )


def _mark_missing_people(
    export: UkbExport, field: fields.Field, has_value: Bools, notes: list[str]
) -> Bools:
    """Mark the people with no row for `field`, unless its file lists only people with a value."""
    listed = export.mark_listed_people(field)
    if listed.all() or (listed & ~has_value).any():
        return ~listed
    notes.append(
        f"The file of {field} lists only people who have a value, so the other "
        f"{int((~listed).sum()):,} are taken to have none."
    )
    return np.zeros(len(export), bool)


def _estimate_birth_days(export: UkbExport, notes: list[str]) -> Floats:
    """Return the middle of the birth month (the day is restricted data), or else of the year."""
    year, month = export.pop_scalar(fields.BIRTH_YEAR), export.pop_scalar(fields.BIRTH_MONTH)
    has_year = ~np.isnan(year)
    is_invalid = has_year & ((year < _MIN_BIRTH_YEAR) | (year > _MAX_BIRTH_YEAR) | (year % 1 > 0))
    if is_invalid.any():
        raise UserError(
            f"The export has {format_count(int(is_invalid.sum()), 'row')} where "
            f"{fields.BIRTH_YEAR} is not a year, such as {year[is_invalid][0]:g} "
            f"(eid {export.ids[is_invalid][0]}). Write it as 1948."
        )
    if missing_month_count := int((has_year & np.isnan(month)).sum()):
        notes.append(
            f"There is no {fields.BIRTH_MONTH} for "
            f"{format_count(missing_month_count, 'participant')}. Their birth date is imputed as "
            "1 July."
        )
    year_months, year_month_index = np.unique(
        (year * 100 + np.nan_to_num(month))[has_year], return_inverse=True
    )
    midpoints = [
        date(y, m, 15) if m else date(y, 7, 1)
        for y, m in (divmod(int(p), 100) for p in year_months)
    ]
    birth = np.full(len(export), np.nan)
    birth[has_year] = np.array([midpoint.toordinal() for midpoint in midpoints])[year_month_index]
    return birth


def _apply_loss_reasons(
    export: UkbExport, death: Floats, notes: list[str]
) -> tuple[Floats, Floats]:
    """Return the days of death and of loss to follow-up, given the registered days of `death`.

    A death that a relative reported is a competing event. Censoring it would be informative.
    """
    reason = export.pop_scalar(fields.LOSS_REASON)
    lost = export.pop_scalar(fields.LOST_TO_FOLLOW_UP)
    lost = np.where(np.isnan(lost) & ~np.isnan(reason), PLACEHOLDER, lost)
    is_reported_death = reason == codings.DEATH_REPORTED
    is_unregistered = is_reported_death & ~(death > 0)
    if is_unregistered.any():
        notes.append(
            Note(
                "A death that only a relative reported (field 190) is dated by field 191, and has "
                "no cause. This applies to {count}.",
                count=Private(
                    format_count(int(is_unregistered.sum()), "participant"), "some participants"
                ),
            )
        )
    return np.where(is_unregistered, lost, death), np.where(is_reported_death, np.nan, lost)


def _merge_death_records(
    person_count: int, records: Iterable[tuple[Ints, Floats]], notes: list[str]
) -> Floats:
    """Return each person's earliest day of death; negative if no record has a real date."""
    first, last = np.full(person_count, np.nan), np.full(person_count, np.nan)
    for person, day in records:
        np.fmin.at(first, person[day > 0], day[day > 0])
        np.fmax.at(last, person, day)
    if conflict_count := int((first < last).sum()):
        notes.append(
            "Two death records give different dates for "
            f"{format_count(conflict_count, 'participant')}. The earlier is used."
        )
    return np.where(np.isnan(first), last, first)
