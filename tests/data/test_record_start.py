"""A missing `start_age` is estimated from training people, and no History shows a later one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import Endpoint, RecordStart
from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.cohorts.tables.saving import save_tables
from riskbench.design.splits import ColumnSplit
from riskbench.models.cox.follow_up import build_follow_up
from riskbench.models.cox.history_design import HistoryDesign
from riskbench.models.cox.landmarks import Landmarks
from tests.toy_models import Formula, evaluate_on_cpu, mark_training_rows, with_columns


def make_tables(compute_start, bulk_entry=False, dated=False, count=2000, shape=4, seed=0):
    """Return people, Weibull diagnoses recorded from `compute_start(age, year)`, and the starts."""
    rng = np.random.default_rng(seed)
    age, year = rng.uniform(40, 70, count), rng.uniform(2004, 2014, count)
    start = np.broadcast_to(compute_start(age, year), count)
    onset = 100 * rng.weibull(shape, (count, 20))
    person, code = np.nonzero((onset < age[:, None] + 10) & (bulk_entry | (onset > start[:, None])))
    ids = np.array([f"{row:05}" for row in range(count)])
    people = pd.DataFrame({"id": ids, "sex": "F", "died": False})
    diagnoses = pd.DataFrame({"id": ids[person], "code": np.char.add("c", code.astype(str))})
    recorded = np.maximum(onset[person, code], start[person])
    if not dated:
        people = people.assign(recruitment_age=age, end_age=age + 10)
        return people, diagnoses.assign(age=recorded), start

    def convert_to_dates(years):
        return pd.Timestamp("2000-01-01") + pd.to_timedelta(np.round((years - 2000) * 365.25), "D")

    years = {"birth_date": year - age, "recruitment_date": year, "end_date": year + 10}
    people = people.assign(**{key: convert_to_dates(values) for key, values in years.items()})
    return people, diagnoses.assign(date=convert_to_dates((year - age)[person] + recorded)), start


def make_cohort(*arguments, **settings):
    return from_tables(*make_tables(*arguments, **settings)[:2])


STARTS = {
    "recruitment": lambda age, year: age,
    "lookback": lambda age, year: age - 7,
    "age": lambda age, year: 38.0,
    "date": lambda age, year: age - (year - 1997),
    "lookback and age": lambda age, year: np.maximum(age - 15, 39),
}


@pytest.mark.parametrize("bulk_entry", [False, True])
@pytest.mark.parametrize("name", STARTS)
def test_record_start_is_recovered(name, bulk_entry):
    people, diagnoses, expected = make_tables(STARTS[name], bulk_entry, dated=True, count=6000)
    cohort = from_tables(people, diagnoses)
    estimated = cohort.select_training_set(np.arange(len(cohort))).column("start_age")
    np.testing.assert_allclose(estimated, expected, atol=0.25)
    if bulk_entry:
        ages, person = cohort.diagnoses.age, cohort.diagnoses.person
        is_bulk_entry = np.abs(ages - expected[person]) < 0.004
        assert (ages <= estimated[person] + 1e-5)[is_bulk_entry].mean() > 0.99


@pytest.mark.parametrize("shape", [0.7, 1, 4, 8])
@pytest.mark.parametrize("count", [300, 20_000])
def test_records_from_birth_start_at_zero(shape, count):
    cohort = make_cohort(lambda age, year: 0.0, dated=True, count=count, shape=shape)
    assert cohort.estimate_record_start() == RecordStart()


def test_diagnoses_at_recruitment_do_not_hide_earlier_records():
    people, diagnoses, _ = make_tables(lambda age, year: 0.0)
    survey = [people[["id"]].assign(code=code, age=people["recruitment_age"]) for code in "ABCDE"]
    assert (
        from_tables(people, pd.concat([diagnoses, *survey])).estimate_record_start().lookback
        is None
    )


def test_early_outliers_do_not_mask_record_start():
    people, diagnoses, _ = make_tables(STARTS["recruitment"])
    outliers = people[["id"]][:60].assign(code="A", age=np.linspace(1, 39, 60))
    assert (
        from_tables(people, pd.concat([diagnoses, outliers])).estimate_record_start().lookback == 0
    )


@pytest.mark.parametrize(("blank_count", "expected"), [(3, 20), (1000, 7)])
def test_missing_start_is_estimated_from_diagnoses_or_given_values(blank_count, expected):
    people, diagnoses, _ = make_tables(STARTS["lookback"])
    start = (people["recruitment_age"] - 20).mask(people.index < blank_count)
    train = from_tables(people.assign(start_age=start), diagnoses).select_training_set(
        np.arange(2000)
    )
    lookback = train.column("recruitment_age") - train.column("start_age")
    np.testing.assert_allclose(lookback[:blank_count], expected, atol=0.25)
    np.testing.assert_allclose(lookback[blank_count:], 20)


def test_validation_set_uses_training_set_estimate():
    people, truncated, _ = make_tables(STARTS["lookback"], count=3000)
    complete = make_tables(lambda age, year: 0.0, count=3000)[1]
    diagnoses = pd.concat(
        [truncated[truncated["id"] < "01000"], complete[complete["id"] >= "01000"]]
    )
    cohort = mark_training_rows(from_tables(people, diagnoses), 1000)
    assert cohort.estimate_record_start() == RecordStart()
    learner, fixed = Formula(lambda history: 0.1, learns=True), Formula(lambda history: 0.1)
    evaluate_on_cpu(cohort, {"learner": learner, "fixed": fixed}, split=ColumnSplit())
    for visible_people in (learner.fits[0][0].people, learner.calls[0][0].people):
        np.testing.assert_allclose(
            visible_people["recruitment_age"] - visible_people["start_age"], 7, atol=0.25
        )
    assert fixed.calls[0][0].people["start_age"].isna().all()


def test_calendar_bound_falls_back_to_lookback_without_dates():
    cohort = make_cohort(STARTS["date"], dated=True)
    undated = pd.DataFrame({"recruitment_age": [60.0], "start_age": np.nan})
    assert cohort.estimate_record_start().compute_ages(undated) == pytest.approx(48, abs=0.5)
    assert "recruitment_calendar_time" not in cohort.select_training_set(np.arange(2000)).people


def test_saved_tables_preserve_missing_start_age(tmp_path):
    cohort = make_cohort(STARTS["date"], dated=True)
    save_tables(cohort, tmp_path / "tables")
    restored = read_tables(tmp_path / "tables")
    assert restored.people["start_age"].isna().all()
    assert restored.estimate_record_start() == cohort.estimate_record_start() != RecordStart()
    assert "records begin in 199" in restored.source.notes[-1]


@pytest.mark.parametrize("offset", [-1, 0, 1.5])
def test_history_caps_start_age_at_cutoff(offset):
    cohort = make_cohort(STARTS["recruitment"], count=50)
    cutoff = cohort.column("recruitment_age") + offset
    for years in (0.5, 3):
        history = with_columns(cohort, start_age=cutoff + years).history(offset)
        np.testing.assert_array_equal(history.people["start_age"], cutoff)
    earlier = with_columns(cohort, start_age=cutoff - 2).history(offset)
    np.testing.assert_array_equal(earlier.people["start_age"], cutoff - 2)


def test_landmarks_before_record_start_are_excluded():
    cohort = make_cohort(STARTS["recruitment"], count=200)
    is_late = np.arange(200) < 100
    recruitment = cohort.column("recruitment_age")
    cohort = replace(cohort, people=cohort.people.assign(start_age=recruitment + 2 * is_late))
    endpoint = Endpoint("none", ())
    assert build_follow_up(cohort, endpoint, delayed_entry=False)[0].tolist() == [*range(100, 200)]
    rows, causes = build_follow_up(cohort, cohort.endpoints[0])
    landmarks = Landmarks(cohort, HistoryDesign.learn(cohort, (), (), 5, 0), [0, 4], seed=0)
    intervals = landmarks.split_follow_up(rows, causes["event"])
    entry_years = (intervals.follow_up.entry - recruitment[intervals.person]).round(6)
    assert set(entry_years[is_late[intervals.person]]) == {4}
    assert set(entry_years[~is_late[intervals.person]]) == {0, 4}
