"""Tests of the NAFLD cohort reader."""

import sys

import pytest

from riskbench import UserError
from riskbench.cohorts.nafld import read_nafld
from tests.programs import require_package


def test_all_people_are_included_and_row_counts_reconcile():
    require_package("survival")
    cohort = read_nafld()
    people = cohort.people
    assert (len(cohort), people["died"].sum(), people["bmi"].isna().sum()) == (17_549, 1_364, 4_961)
    assert cohort.baseline_columns == ("bmi",)
    assert "weight" not in people  # body weight must not be read as a sampling weight
    assert len(cohort.endpoints) == 9
    assert set(cohort.diagnoses.names) - set(cohort.onsets.names) == {"nafld"}
    counts = cohort.source.dropped_counts
    measurement_counts = {key: counts.pop(key) for key in list(counts) if "measurements" in key}
    assert counts == {
        "diagnoses with an unknown id": 6,
        "diagnoses with no age": 12,
        "repeats of an earlier diagnosis": 1_762,
    }
    assert len(cohort.diagnoses) + sum(cohort.source.dropped_counts.values()) == 34_345

    # In the source, person 3 is a man of 53, followed for 1,783 days, with NAFLD on day 0.
    (row,) = people.index[people["id"] == "3"]
    person = people.loc[row, ["sex", "recruitment_age", "start_age", "end_age", "matched_set"]]
    assert person.tolist() == ["male", 53.5, 43.5, 53.5 + 1783 / 365.25, 3]
    assert cohort.diagnoses.ages_at("nafld")[row] == 53.5

    measurements = cohort.measurements
    assert measurements.names == ("fib4", "hdl_mgdl", "sbp_mmhg", "smoker")
    assert len(measurements) + sum(measurement_counts.values()) == 400_123
    assert measurements.select(["sbp_mmhg"]).value.max() <= 350
    # Person 1 is 57, with HDL of 75 on day -459 and of 64 on day 183.
    latest = [cohort.history(offset).measurements.summarize().latest[0, 1] for offset in (0, 1)]
    assert latest == [75, 64]


def test_missing_package_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "survival.datasets", None)
    with pytest.raises(UserError, match=r"pip install survival==2\.0\.0"):
        read_nafld()
