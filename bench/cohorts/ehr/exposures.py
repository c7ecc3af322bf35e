"""Binary exposures from dated records, such that a day's value depends on no later record."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from riskbench.cohorts.ehr.source_codes import SourceCode, SourceDiagnoses
from riskbench.core.arrays import Floats, Ints
from riskbench.data import icd
from riskbench.io.dates import DAYS_PER_YEAR

# Each person's days are offset by this much from the previous person's, to sort them as one key.
_PERSON_OFFSET = 2.0 * date.max.toordinal()


def list_status_days(start: Floats, recruitment: Floats, end: Floats) -> tuple[Ints, Floats]:
    """Return the person indices and day numbers at which an exposure is stated even if unchanged.

    These are the `start` of records, `recruitment` and its anniversaries up to `end`. The arguments
    are day numbers of shape (person_count,), with NaN in `end` for a person to omit.
    """
    year_counts = np.nan_to_num((end - recruitment + 1) // DAYS_PER_YEAR + 1).clip(0).astype(int)
    person = np.repeat(np.arange(len(end)), year_counts)
    years = np.arange(len(person)) - (np.cumsum(year_counts) - year_counts)[person]
    # Rounded down, so that the value is known at a landmark of that many years.
    day = recruitment[person] + np.floor(years * DAYS_PER_YEAR)
    earlier = np.flatnonzero((start < recruitment) & ~np.isnan(end))
    return np.append(earlier, person), np.append(start[earlier], day)


def compute_exposure(
    person: Ints, day: Floats, duration: float, status_person: Ints, status_day: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return rows of an exposure that is 1 for `duration` days from each record, and else 0.

    Args:
        person: The person index of each record, shape (record_count,).
        day: The day number of each record.
        duration: The number of days, including the record's own. Infinity for a lasting condition.
        status_person: The person index of each row to return in addition to the changes.
        status_day: The day number of each such row.

    Returns:
        The person index, day number and value of each change and each additional row.
    """
    duration = min(duration, date.max.toordinal())
    records = np.unique(person * _PERSON_OFFSET + day)
    is_onset = np.diff(records, prepend=-np.inf) > duration
    lapses = records[np.roll(is_onset, -1)] + duration
    keys = np.unique(
        np.hstack([records[is_onset], lapses, status_person * _PERSON_OFFSET + status_day])
    )
    last_record = np.append(-np.inf, records)[np.searchsorted(records, keys, side="right")]
    row_person, row_day = np.divmod(keys, _PERSON_OFFSET)
    return row_person.astype(np.int32), row_day, (keys - last_record < duration).astype(float)


def select_condition_records(
    diagnoses: SourceDiagnoses, codes: Sequence[tuple[str, str]]
) -> tuple[Ints, Floats]:
    """Return the person indices and day numbers of the dated `diagnoses` that have one of `codes`.

    A code is an ICD revision or `PheCode`, and a prefix without its dot.
    """

    def has_code(label: SourceCode) -> bool:
        vocabulary = icd.REVISION_BY_VOCABULARY.get(label.vocabulary or "", label.vocabulary)
        text = (label.code or "").upper().replace(".", "")
        return any(vocabulary == name and text.startswith(prefix) for name, prefix in codes)

    is_match = np.array(list(map(has_code, diagnoses.labels)), bool)[diagnoses.kind]
    rows = diagnoses.filter_rows(is_match & ~np.isnan(diagnoses.day))
    return rows.person, rows.day
