"""Binary exposures from dated records, against a day-by-day definition."""

from math import inf

import numpy as np
import pytest

from riskbench.cohorts.ehr.exposures import compute_exposure, list_status_days

FIRST_DAY = 730_000


@pytest.mark.parametrize("duration", [1, 7, 30, inf])
def test_latest_row_is_the_exposure_and_ignores_later_records(duration):
    rng, person_count = np.random.default_rng(0), 12
    person, day = rng.integers(1, person_count, 60), FIRST_DAY + rng.integers(0, 90, 60) * 1.0
    status = np.arange(person_count), np.full(person_count, FIRST_DAY - 1.0)
    rows = np.array(compute_exposure(person, day, duration, *status))
    for cutoff in range(FIRST_DAY, FIRST_DAY + 130):
        known = rows[:, rows[1] <= cutoff]
        latest = dict(zip(known[0], known[2], strict=True))
        is_recent = (day <= cutoff) & (day > cutoff - duration)
        assert latest == {index: index in person[is_recent] for index in range(person_count)}
        earlier = day <= cutoff
        truncated = np.array(compute_exposure(person[earlier], day[earlier], duration, *status))
        np.testing.assert_array_equal(truncated[:, truncated[1] <= cutoff], known)


def test_status_days_are_the_start_and_the_anniversaries():
    start, recruitment = np.array([900.0, 1000, 900, 1000]), np.full(4, 1000.0)
    person, day = list_status_days(start, recruitment, np.array([2461, 1364, np.nan, 1365]))
    assert sorted(zip(person, day, strict=True)) == [
        *((0, 900), (0, 1000), (0, 1365), (0, 1730), (0, 2095), (0, 2461)),
        *((1, 1000), (3, 1000), (3, 1365)),
    ]
