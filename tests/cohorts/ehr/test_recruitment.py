"""Tests of the recruitment rules of OMOP and MEDS, and of their equivalence to plain tables."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from riskbench.cli import main
from riskbench.cohorts.ehr.recruitment import ObservationPeriods
from riskbench.cohorts.ehr.source_codes import classify_code_format
from riskbench.cohorts.meds import read_meds
from riskbench.cohorts.omop import read_omop
from riskbench.core.errors import UserError
from tests.cohorts.ehr.databases import (
    get_ages,
    get_history,
    simulate_dated_tables,
    write_meds,
    write_omop,
    write_tables,
)

RECORDS_END, DAY = pd.Timestamp("2020-01-01"), pd.Timedelta(np.timedelta64(1, "D"))
FORMATS = {
    "omop": (write_omop, read_omop),
    "omop without periods": (partial(write_omop, periods=False), read_omop),
    "meds": (write_meds, read_meds),
}


def draw_days(rng, start, stop):
    return start + ((stop - start) / DAY * rng.random(len(start))).astype(int) * DAY


def draw_diagnoses(rng, ids, start, stop, count_limit):
    rows = np.repeat(np.arange(len(ids)), rng.integers(0, count_limit, len(ids)))
    return pd.DataFrame(
        {
            "id": ids[rows],
            "code": rng.choice([f"I{number}.0" for number in range(20, 30)], len(rows)),
            "vocabulary": "ICD10CM",
            "date": draw_days(rng, start[rows], stop[rows]),
        }
    )


@pytest.mark.parametrize("rule", ["recruitment_date", "years_after_first_record", "table"])
@pytest.mark.parametrize(
    ("format_name", "observed_until"),
    [
        ("omop", "period_end"),
        ("omop", "records_end"),
        ("omop without periods", None),
        ("meds", None),
        ("meds", "last_record"),
    ],
)
def test_recruitment_is_independent_of_data_after_landmark(
    format_name, observed_until, rule, tmp_path
):
    """Changing later data leaves the recruited people, their dates and histories unchanged."""
    rng, n = np.random.default_rng(1), 120
    ids, epoch = np.arange(n), pd.DatetimeIndex(["2000-01-01"] * n)
    start = draw_days(rng, epoch, epoch + 5000 * DAY)
    end = draw_days(rng, start, start + 5000 * DAY)
    people = pd.DataFrame({"id": ids, "sex": rng.choice(["female", "male"], n)}).assign(
        birth_date=epoch - 20_000 * DAY,
        start_date=start,
        end_date=end,
        death_date=end.where(rng.random(n) < 0.3),
    )
    diagnoses = draw_diagnoses(rng, ids, start, end, 6)
    settings = {"records_end": RECORDS_END, "observed_until": observed_until}
    if rule == "years_after_first_record":
        first_record = diagnoses.groupby("id")["date"].min().reindex(ids)
        first_record = (
            pd.DatetimeIndex(first_record) if format_name == "omop without periods" else start
        )
        landmark, settings[rule] = first_record + 730 * DAY, 2
    elif rule == "recruitment_date":
        landmark, settings[rule] = epoch + 3000 * DAY, epoch[0] + 3000 * DAY
    else:
        landmark = draw_days(rng, epoch, epoch + 6000 * DAY)
        write_tables(tmp_path, dates=pd.DataFrame({"id": ids, "recruitment_date": landmark}))
        settings["recruitment_table"] = tmp_path / "dates.csv"
    landmark = landmark.fillna(RECORDS_END + 9000 * DAY)

    def read_baseline(directory, people, diagnoses):
        writer, reader = FORMATS[format_name]
        cohort = reader(writer(tmp_path / directory, people, diagnoses), **settings)
        visible = cohort.history()
        return (
            visible.people.to_dict("list"),
            get_history(visible),
            cohort.people["end_age"].tolist(),
        )

    *expected, ends = read_baseline("true", people, diagnoses)
    assert 20 < len(ends) <= n
    assert len(expected[1]) > 20
    past = diagnoses[diagnoses["date"] <= landmark[diagnoses["id"]]]
    for count_limit in (1, 8):  # no further diagnosis at all, and many
        next_day = landmark + DAY
        new_start = start.where(start <= landmark, draw_days(rng, next_day, next_day + 900 * DAY))
        future_start = new_start.where(new_start > next_day, next_day)
        new_end = end.where(
            end <= landmark, draw_days(rng, future_start, future_start + 3000 * DAY)
        )
        dies = np.where(end <= landmark, people["death_date"].notna(), rng.random(n) < 0.5)
        changed = people.assign(
            start_date=new_start, end_date=new_end, death_date=new_end.where(dies)
        )
        future = draw_diagnoses(rng, ids, future_start, future_start + 3000 * DAY, count_limit)
        future = future[landmark[future["id"]] < RECORDS_END]
        changed_diagnoses = pd.concat([past, future]) if len(future) else past
        *actual, new_ends = read_baseline(str(count_limit), changed, changed_diagnoses)
        assert actual == expected
        assert new_ends != ends


def test_intervals_match_runs_of_observed_days():
    rng = np.random.default_rng(0)
    person, start = rng.integers(0, 60, 200), rng.integers(1, 40, 200)
    end, day = start + rng.integers(0, 8, 200), rng.integers(0, 50, 62)
    bounds = ObservationPeriods(person, start * 1.0, end * 1.0).find_latest_interval(day * 1.0)
    for person_index, interval in enumerate(zip(*bounds, strict=True)):
        is_person = person == person_index
        observed_days = {
            observed_day
            for period_start, period_end in zip(start[is_person], end[is_person], strict=True)
            for observed_day in range(period_start, period_end + 1)
        }
        first = last = max(
            (observed_day for observed_day in observed_days if observed_day <= day[person_index]),
            default=np.nan,
        )
        while first - 1 in observed_days:
            first -= 1
        while last + 1 in observed_days:
            last += 1
        np.testing.assert_equal(interval, (first, last))


@pytest.mark.slow
def test_omop_and_meds_metrics_equal_tables_metrics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people, diagnoses, codes = simulate_dated_tables(1200)
    write_tables(tmp_path / "tables", people=people, diagnoses=diagnoses)
    write_omop(tmp_path / "omop", people, diagnoses)
    write_meds(tmp_path / "meds", people, diagnoses)
    dates = people[["id", "recruitment_date"]]
    write_tables(
        tmp_path,
        map=codes,
        omop=dates.assign(split=people["split"]),
        meds=dates.assign(end_date=people["end_date"]),
        endpoints=["endpoint,code", "Hypertension,401.1", "Lipids,272.11"],
    )
    for name in ("tables", "omop", "meds"):
        command = (
            f"run cohort={name} cohort.path={name} cohort.phecode_maps=[map.csv] split=column "
            "cohort.endpoints=endpoints.csv models=[cox,cox_history] metrics=main "
            f"protocols.recruitment.horizons=[1,3,5] hydra.run.dir=run_{name}"
        )
        if name != "tables":
            command += f" cohort.recruitment_table={name}.csv cohort.records_end=2030-01-01"
        assert main(command.split()) == 0
    expected = (tmp_path / "run_tables" / "metrics.csv").read_text()
    assert pd.read_csv(tmp_path / "run_tables" / "metrics.csv")["value"].notna().sum() >= 48
    for name in ("omop", "meds"):
        assert (tmp_path / f"run_{name}" / "metrics.csv").read_text() == expected


@pytest.fixture(params=["omop without periods", "meds"])
def read_database(request, tmp_path):
    """Born in 1950, with records from 2005. 2 dies in 2009, 3 in 2015 and 4 in 2021."""
    people = pd.DataFrame({"id": [1, 2, 3, 4, 5], "sex": "male"}).assign(
        birth_date=pd.Timestamp("1950-01-01"),
        start_date=pd.to_datetime(["2005"] * 4 + ["2012"]),
        death_date=pd.to_datetime([None, "2009", "2015", "2021", None]),
    )
    dates = pd.to_datetime([*people["start_date"], pd.Timestamp("2013")])
    diagnoses = pd.DataFrame({"id": [1, 2, 3, 4, 5, 1], "code": ["I10"] * 5 + ["I21.9"]})
    writer, reader = FORMATS[request.param]
    directory = writer(
        tmp_path / "data", people, diagnoses.assign(vocabulary="ICD10CM", date=dates)
    )
    return lambda **settings: reader(directory, **{"records_end": "2020-01-01", **settings})


def test_recruitment_on_fixed_date(read_database):
    cohort = read_database(recruitment_date="2010-01-01")
    assert get_ages(cohort, "recruitment_age") == {"1": 60, "3": 60, "4": 60}
    assert get_ages(cohort, "start_age") == {"1": 55, "3": 55, "4": 55}
    assert get_ages(cohort, "end_age") == {"1": 70, "3": 65, "4": 70}
    assert cohort.people["died"].tolist() == [False, True, False]
    assert cohort.source.dropped_counts == {
        "people who died before recruitment": 1,
        "people not under observation at recruitment": 1,
        "diagnoses of people left out": 2,
    }
    assert any("over a year before" in note for note in cohort.source.notes)


def test_recruitment_years_after_first_record(read_database):
    assert get_ages(read_database(years_after_first_record=3), "recruitment_age") == {
        **dict.fromkeys("1234", 58),
        "5": 65,
    }
    late = read_database(years_after_first_record=9)
    assert late.source.dropped_counts["people recruited after the records end"] == 1


def test_last_record_censors_follow_up(read_database):
    cohort = read_database(recruitment_date="2010-01-01", observed_until="last_record")
    assert get_ages(cohort, "end_age") == {"1": 63, "3": 65, "4": 70}


def test_recruitment_table_supplies_dates_and_covariates(read_database, tmp_path):
    lines = ["Person ID;Index Date;End Date;BMI", "1;25/01/2010;01/01/2014;27,5", "5;01/01/2010;;"]
    write_tables(tmp_path, dates=[*lines, "9;01/01/2010;;"])
    cohort = read_database(recruitment_table=tmp_path / "dates.csv")
    assert get_ages(cohort, "start_age") == {"1": 55, "5": 60}
    assert get_ages(cohort, "end_age") == {"1": 64, "5": 70}
    assert cohort.column("bmi")[0] == 27.5
    assert cohort.source.dropped_counts["people with no date in the recruitment table"] == 3
    assert cohort.source.dropped_counts["rows of the recruitment table with an unknown id"] == 1
    assert "recruitment/dates.csv" in cohort.source.hashes


def test_prediction_does_not_require_records_end(read_database):
    cohort = read_database(recruitment_date="2012-06-01", records_end=None, to_predict=True)
    assert set(get_history(cohort)) == {(id_, "I10") for id_ in "1345"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "exactly one of"),
        ({"recruitment_date": "2010-01-01", "years_after_first_record": 1}, "exactly one of"),
        ({"years_after_first_record": 1, "records_end": None}, "cohort.records_end="),
        ({"years_after_first_record": -1}, "years_after_first_record must be a number"),
        ({"recruitment_date": 2010}, "written as 2015-03-25"),
        ({"recruitment_date": "2010-01-01", "records_end": "2099-01-01"}, "would be over 130"),
        ({"recruitment_date": "2021-01-01"}, "must come before"),
        ({"recruitment_date": "1990-01-01"}, "not under observation at recruitment: 5"),
        ({"years_after_first_record": 1, "observed_until": "period_end"}, "observation_period"),
        ({"recruitment_table": ["id,date", "1,2010-01-01", "1,2011-01-01"]}, "duplicate id"),
        ({"recruitment_table": ["id,date", "1,03/04/2010"]}, "cohort.date_order"),
        ({"recruitment_table": ["id,date", "P1,2010-01-01"]}, "no id belongs to a person"),
    ],
)
def test_invalid_recruitment_rule_raises_user_error(read_database, settings, message, tmp_path):
    if "recruitment_table" in settings:
        directory = write_tables(tmp_path, dates=settings["recruitment_table"])
        settings = {"recruitment_table": directory / "dates.csv"}
    with pytest.raises(UserError, match=message):
        read_database(**settings)


@pytest.mark.parametrize(
    ("form", "codes"),
    [
        ("ICD9", "4019 401.9 0389 E850.0 E9290 E8120"),
        ("ICD10", "I739 h21.1x E119 E039 E85.0 E785 V499XXA C7A.00"),
        ("both", "V103 V10.3 E850 E8798 E0000"),
        ("SNOMED", "65363002 225106"),
        ("text", "Paced 12 1234-5"),
    ],
)
def test_code_format_classification(form, codes):
    assert {code: classify_code_format(code) for code in codes.split()} == dict.fromkeys(
        codes.split(), form
    )


def test_recruitment_table_of_mostly_unknown_ids_is_rejected(read_database, tmp_path):
    write_tables(
        tmp_path, dates=["id,date", *(f"{id_},2010-01-01" for id_ in (1, *range(100, 120)))]
    )
    with pytest.raises(UserError, match=r"dates\.csv: 20 of 21 ids.*people_subset"):
        read_database(recruitment_table=tmp_path / "dates.csv")
    assert len(read_database(recruitment_table=tmp_path / "dates.csv", people_subset=True)) == 1
