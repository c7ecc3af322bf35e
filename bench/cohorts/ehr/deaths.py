"""Deaths that a health-record database states outside its death records."""

from dataclasses import replace

import numpy as np

from riskbench.cohorts.ehr.recruitment import Timelines, find_last_days
from riskbench.cohorts.ehr.source_codes import SourceDiagnoses
from riskbench.core.notes import Note, Private

# A record this many days after an implied death contradicts it.
MAX_DAYS_AFTER_IMPLIED_DEATH = 60


def add_implied_deaths(
    timelines: Timelines, diagnoses: SourceDiagnoses
) -> tuple[Timelines, SourceDiagnoses, list[str]]:
    """Date the deaths of people who have a cause of death or a discharge as dead, but no date.

    Returns:
        `timelines` with those deaths; `diagnoses` with undated causes of death, which count on the
            date of death; and notes that count the deaths that were added or contradicted.
    """
    cause_flags = np.array([label.cause_of_death for label in diagnoses.labels], bool)
    is_cause = cause_flags[diagnoses.kind]
    day = find_last_days(len(timelines.birth), diagnoses.person[is_cause], diagnoses.day[is_cause])
    if timelines.implied_death is not None:
        day = np.where(np.isnan(timelines.implied_death), day, timelines.implied_death)
    is_implied = np.isnan(timelines.death) & ~np.isnan(day)
    is_contradicted = is_implied & (timelines.last_record > day + MAX_DAYS_AFTER_IMPLIED_DEATH)
    is_added = is_implied & ~is_contradicted
    notes: list[str] = [
        Note(template, days=MAX_DAYS_AFTER_IMPLIED_DEATH, count=Private(f"{count:,}", "some"))
        for template, count in {
            "Deaths known only from a cause of death or a discharge status: {count}.": int(
                is_added.sum()
            ),
            "Causes of death and discharges as dead that are not read as deaths, since records "
            "continue for over {days} days: {count}.": int(is_contradicted.sum()),
        }.items()
        if count
    ]
    if is_cause.any():
        diagnoses = replace(diagnoses, day=np.where(is_cause, np.nan, diagnoses.day))
    death = np.where(is_added, day, timelines.death)
    return replace(timelines, death=death, dead=timelines.dead | is_added), diagnoses, notes
