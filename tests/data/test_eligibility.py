"""The follow-up that `risk_set` returns."""

import pandas as pd
import pytest

from riskbench import Window, risk_set
from riskbench.cohorts.tables import from_tables

# Events within, at the stop of and after the window; a death within and after it; a loss.
PEOPLE = pd.DataFrame(
    {"id": list("abcdef"), "end_age": [70, 70, 70, 54, 63, 55], "died": [0, 0, 0, 1, 1, 0]}
).assign(sex="female", recruitment_age=50)
DIAGNOSES = pd.DataFrame({"id": list("abc"), "code": "disease", "age": [53, 60, 62]})


@pytest.mark.parametrize(
    ("arguments", "expected_times", "expected_statuses"),
    [
        ({}, [2, 9, 9, 3, 9, 4], [1, 1, 0, 2, 0, 0]),
        ({"truncate": False}, [2, 9, 11, 3, 12, 4], [1, 1, 1, 2, 2, 0]),
    ],
)
def test_follow_up_ends_with_the_window_by_default(arguments, expected_times, expected_statuses):
    cohort = from_tables(PEOPLE, DIAGNOSES)
    at_risk = risk_set(cohort, cohort.endpoints[0], Window(1, 10), **arguments)
    assert (list(at_risk.time), list(at_risk.status)) == (expected_times, expected_statuses)
