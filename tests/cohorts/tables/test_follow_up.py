"""Diagnoses dated after death, masked ages, and columns that restate follow-up."""

import numpy as np
import pandas as pd
import pytest

from riskbench import UserError
from riskbench.cohorts.tables import from_tables
from tests.cohorts.tables.test_tables import (
    list_events,
    make_dated_people,
    make_diagnoses,
    make_people,
)

MASKED = "people with a masked age (over 130)"


def test_diagnoses_up_to_two_days_after_death_count_at_death():
    rows = [(2, code, f"2016-01-0{day}") for code, day in zip("ABCD", (1, 2, 3, 4), strict=True)]
    diagnoses = make_diagnoses(*rows, (1, "A", "2022-01-02"), time="date")
    cohort = from_tables(make_dated_people(), diagnoses)
    death_age = (pd.Timestamp("2016-01-01") - pd.Timestamp("1940-01-01")).days / 365.25
    assert list_events(cohort, cohort.diagnoses) == [("2", code, death_age) for code in "ABC"]
    assert cohort.source.dropped_counts == {"diagnoses after the end of follow-up": 2}
    note = next(note for note in cohort.source.notes if "after death" in note)
    assert note.endswith("2 rows.")
    assert note.public_text.endswith("some rows.")


def test_value_labels_of_vital_status_are_read():
    cohort = from_tables(make_people(died=["Censored", "Dead", "Living"]), make_diagnoses())
    assert cohort.people.query("died")["id"].tolist() == ["2"]


def make_masked_people(masked_count, columns):
    people = pd.DataFrame(
        {"id": range(40), "sex": "f", "recruitment_age": 50.0, "end_age": 60.0, "died": False}
    )
    people.loc[people["id"] >= 40 - masked_count, columns] = 300
    return people


@pytest.mark.parametrize(
    "columns", [["recruitment_age"], ["end_age"], ["recruitment_age", "end_age"]]
)
def test_few_masked_ages_are_excluded_and_many_are_rejected(columns):
    diagnoses = make_diagnoses((1, "A", 55), (39, "A", 300))
    cohort = from_tables(make_masked_people(4, columns), diagnoses)
    assert len(cohort) == 36
    assert cohort.source.dropped_counts == {MASKED: 4, "diagnoses of people left out": 1}
    with pytest.raises(UserError, match="5 rows with an age outside 0 to 130"):
        from_tables(make_masked_people(5, columns), diagnoses)


@pytest.mark.parametrize("to_predict", [False, True])
def test_masked_birth_date_is_excluded(to_predict):
    people = make_dated_people(birth_date=["1950-01-01", "1708-01-01", "1960-01-01"])
    cohort = from_tables(people, make_diagnoses(), to_predict=to_predict)
    assert cohort.people["id"].tolist() == ["1", "10"]
    assert cohort.source.dropped_counts[MASKED] == 1


def test_open_ended_follow_up_is_not_a_masked_age():
    people = make_dated_people(end_date=["9999-12-31", "2016-01-01", "2020-01-01"])
    with pytest.raises(UserError, match="'end_date': 1 row with an age outside"):
        from_tables(people, make_diagnoses())


@pytest.mark.parametrize(
    ("make_table", "key", "consistent", "conflicting"),
    [
        (make_dated_people, "date_of_death", ["2023-01-01", "2016-01-01", None], "2022-01-01"),
        (make_dated_people, "DOD", [None, "2016-01-01", None], "2015-01-01"),
        (make_dated_people, "death_datetime", [None, "2016-01-01 10:00", None], "2015-01-01"),
        (make_dated_people, "emigration_date", ["2022-01-01", None, None], "2021-01-01"),
        (make_dated_people, "Date lost to follow-up", [None] * 3, "2015-01-01"),
        (make_dated_people, "censor_date", ["2022-01-01", "2015-01-01", None], "2021-01-01"),
        (make_dated_people, "observation_start_date", [None] * 3, "2000-01-01"),
        (make_dated_people, "entry_date", ["2010-01-01", None, None], "2012-01-01"),
        (make_people, "death_date", [None, "2016-01-01", None], "2015-01-01"),
        (make_people, "age_at_death", [60, 65, -9], 55),
        (make_people, "death_age", [70.2, 65.0, 0], 60.1),
        (make_people, "year_of_death", [None, 2016, None], 2015),
        (make_people, "cause_of_death", [None, "I21", None], "C50"),
        (make_people, "deceased", ["no", "yes", "no"], "yes"),
        (make_people, "vital_status", ["Alive", "Dead", "Alive"], "Dead"),
        (make_people, "vital_status", ["A", "D", "A"], "D"),
        (make_people, "dod", ["9999-12-31", "2016-01-01", "9999-12-31"], "2015-01-01"),
    ],
)
def test_columns_that_restate_follow_up_must_agree(make_table, key, consistent, conflicting):
    assert len(from_tables(make_table(**{key: consistent}), make_diagnoses())) == 3
    name = key.lower().replace(" ", "_").replace("-", "_")
    with pytest.raises(UserError, match=rf"'{name}': 1 row with a value that the follow.*\(id 1\)"):
        from_tables(make_table(**{key: [conflicting, *consistent[1:]]}), make_diagnoses())


def test_unrelated_and_reverse_coded_columns_are_accepted():
    people = make_people(
        vital_status=[1, 0, 1], father_death_age=30, statin_start_date="2001-01-01"
    )
    assert len(from_tables(people, make_diagnoses())) == 3


def test_status_may_include_deaths_after_censoring():
    people = make_dated_people(death_date=["2023-01-01", "2016-01-01", None], deceased=[1, 1, 0])
    cohort = from_tables(people, make_diagnoses(), end_at_earlier=True)
    assert cohort.people["died"].tolist() == [False, False, True]


def test_saved_tables_are_not_checked_for_conflicts():
    diagnoses = make_diagnoses().assign(in_history=True)
    assert len(from_tables(make_people(deceased=True), diagnoses)) == 3


def test_joined_deaths_must_agree(tmp_path):
    path = tmp_path / "deaths.csv"
    pd.DataFrame({"id": [10, 2], "death_age": [np.nan, 65], "bmi": 25}).to_csv(path, index=False)
    assert len(from_tables(make_people(), make_diagnoses(), join=[path])) == 3
    pd.DataFrame({"id": [10, 2], "death_age": [45, 65], "bmi": 25}).to_csv(path, index=False)
    with pytest.raises(UserError, match=r"deaths\.csv, column 'death_age'.*\(id 10\)"):
        from_tables(make_people(), make_diagnoses(), join=[path])
