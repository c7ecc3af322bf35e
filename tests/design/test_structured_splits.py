"""Temporal and leave-one-group-out validation."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from riskbench import Measurements, UserError
from riskbench.cohorts.tables import from_tables
from riskbench.design import protocols, weights
from riskbench.design.column_notes import add_design_notes
from riskbench.design.splits import TRAIN_ONLY_FOLD, LeaveOneGroupOut, Temporal
from riskbench.evaluation.predictions import EXTRAPOLATION_NOTE
from riskbench.models.cox import Cox
from tests.toy_models import (
    AUC_ONLY,
    Formula,
    collect_task_scores,
    evaluate_on_cpu,
    get_single_row,
    with_columns,
)

PERSON_COUNT = 400
SPLIT_DATE = pd.Timestamp("2008-01-01")
SPLIT = Temporal("2008-01-01")


def draw_tables():
    """Return dated people and diagnoses, with recruitment from 2002 to 2010."""
    rng = np.random.default_rng(0)

    def draw_days(low, high):
        return pd.to_timedelta(rng.integers(low, high, PERSON_COUNT), "D")

    recruited = pd.Series(pd.Timestamp("2002-01-01") + draw_days(0, 3287))
    recruited[0] = SPLIT_DATE
    people = pd.DataFrame(
        {
            "id": [f"p{row:03}" for row in range(PERSON_COUNT)],
            "sex": rng.choice(["female", "male"], PERSON_COUNT),
            "birth_date": recruited - draw_days(15_000, 25_000),
            "recruitment_date": recruited,
            "end_date": recruited + draw_days(200, 5000),
            "died": rng.random(PERSON_COUNT) < 0.3,
            "centre": rng.choice(["Leeds", "Bury", "Oxford"], PERSON_COUNT),
        }
    )
    diagnoses = pd.concat(
        people[["id", "end_date"]].assign(code=code, date=recruited + draw_days(-2000, 5000))
        for code in "AB"
    )
    return people, diagnoses.query("date <= end_date").drop(columns="end_date")


PEOPLE, DIAGNOSES = draw_tables()
COHORT = from_tables(PEOPLE, DIAGNOSES)
IS_EARLY = (PEOPLE["recruitment_date"] < SPLIT_DATE).to_numpy()


def spy_on_fits(cohort, split, **settings):
    spy = Formula(lambda history: history.age / 100, learns=True)
    return spy, evaluate_on_cpu(cohort, {"spy": spy}, split=split, metrics=AUC_ONLY, **settings)


def test_training_set_equals_an_export_made_at_the_date():
    people = PEOPLE[IS_EARLY].assign(
        end_date=PEOPLE["end_date"].clip(upper=SPLIT_DATE),
        died=PEOPLE["died"] & (PEOPLE["end_date"] <= SPLIT_DATE),
    )
    is_known = DIAGNOSES["id"].isin(people["id"]) & (DIAGNOSES["date"] <= SPLIT_DATE)
    export = from_tables(people, DIAGNOSES[is_known])
    expected = export.select_training_set(np.arange(len(export)))
    spy, _ = spy_on_fits(COHORT, SPLIT)
    ((train, _),), ((history, _),) = spy.fits, spy.calls
    pd.testing.assert_frame_equal(train.people, expected.people, rtol=1e-9)
    for code in "AB":
        np.testing.assert_allclose(train.diagnoses.ages_at(code), expected.diagnoses.ages_at(code))
        np.testing.assert_allclose(train.onsets.ages_at(code), expected.onsets.ages_at(code))
    assert history.people["id"].tolist() == PEOPLE["id"][~IS_EARLY].tolist()


def test_measurements_and_source_ends_are_censored():
    rows, ages = np.arange(PERSON_COUNT), COHORT.column("recruitment_age") + 3
    cohort = replace(
        COHORT,
        measurements=Measurements.from_entries(PERSON_COUNT, ["x"], rows, rows * 0, ages, ages),
        source_end_ages={"A": ages},
    )
    ((train, _),) = spy_on_fits(cohort, SPLIT)[0].fits
    years = ((SPLIT_DATE - PEOPLE["recruitment_date"]).dt.days / 365.25)[IS_EARLY].to_numpy()
    assert train.measurements.person.tolist() == np.flatnonzero(years >= 3).tolist()
    source_years = train.source_end_ages["A"] - train.column("recruitment_age")
    np.testing.assert_allclose(source_years, np.minimum(years, 3))


def test_events_after_the_date_change_no_prediction():
    is_later = DIAGNOSES["id"].isin(PEOPLE["id"][IS_EARLY]) & (DIAGNOSES["date"] > SPLIT_DATE)
    people = PEOPLE.assign(died=PEOPLE["died"] ^ (PEOPLE["end_date"] > SPLIT_DATE))
    before, after = (
        collect_task_scores(cohort, Cox(["sex"]), split=SPLIT).popitem()[1]
        for cohort in (COHORT, from_tables(people, DIAGNOSES[~is_later]))
    )
    assert np.isfinite(before[~IS_EARLY]).all()
    np.testing.assert_allclose(before, after, rtol=1e-9)


def test_horizon_beyond_training_follow_up_is_flagged_for_fitted_models():
    models = {"fitted": Formula(lambda _: 0.1, learns=True), "fixed": Formula(lambda _: 0.1)}
    results = evaluate_on_cpu(
        COHORT, models, split=SPLIT, metrics=AUC_ONLY, protocols=[protocols.recruitment([5, 7])]
    )
    flagged = results.metrics[results.metrics["note"].str.contains(EXTRAPOLATION_NOTE)]
    assert set(zip(flagged["model"], flagged["task"], strict=True)) == {
        ("fitted", "recruitment_7y")
    }
    later_cohort = COHORT.take(np.flatnonzero(~IS_EARLY))
    labels = {"model": "fixed", "task": "recruitment_7y", "endpoint": "A"}
    years = later_cohort.onsets.ages_at("A") - later_cohort.column("recruitment_age")
    assert get_single_row(results.metrics, **labels).events == ((years > 0) & (years <= 7)).sum()
    text = " ".join(results.design.describe_structured_split(may_be_fitted=True))
    assert "recruited before 2008-01-01" in text
    assert "follow-up was 6.0 years" in text


@pytest.mark.parametrize("value", [2008, "2008", date(2008, 1, 1)])
def test_date_may_be_a_year_or_a_date(value):
    assert (Temporal(value)(COHORT, 0).fold == TRAIN_ONLY_FOLD).tolist() == IS_EARLY.tolist()


def test_default_date_is_the_first_of_a_month_near_the_quantile():
    folds = Temporal()(COHORT, 0)
    assert folds.date.endswith("-01")
    assert abs(pd.Timestamp(folds.date) - PEOPLE["recruitment_date"].quantile(0.7)).days <= 16


def test_whole_year_ages_are_censored_at_a_whole_year():
    cohort = replace(COHORT, source=replace(COHORT.source, whole_years=True))
    years = (SPLIT(cohort, 0).censoring_ages - cohort.column("recruitment_age"))[IS_EARLY]
    assert set(years.round(9)) == {0, 1, 2, 3, 4, 5}
    with pytest.raises(UserError, match="have no follow-up by that date"):
        Temporal("2002-09-01")(cohort, 0)


@pytest.mark.parametrize("split", [SPLIT, LeaveOneGroupOut("centre")])
def test_relatives_of_scored_people_do_not_train(split):
    cohort = with_columns(COHORT, family_id=np.arange(PERSON_COUNT) // 2)
    family = cohort.people.set_index("id")["family_id"]
    spy, _ = spy_on_fits(cohort, split)
    for (train, _), (history, _) in zip(spy.fits, spy.calls, strict=True):
        is_unrelated = ~family.isin(family[history.people["id"]])
        assert train.people["id"].tolist() == family.index[is_unrelated].tolist()
    note = add_design_notes(cohort, split, weights.Unweighted()).source.notes[-1]
    assert note.public_text.startswith("Some people are omitted from a training set")


def test_each_level_is_scored_by_the_other_levels():
    centre = PEOPLE["centre"].mask(PEOPLE.index < 10).replace({"Leeds": "leeds"})
    centre[PEOPLE.index > 200] = PEOPLE["centre"]
    cohort = with_columns(COHORT, centre=centre)
    spy, results = spy_on_fits(cohort, LeaveOneGroupOut("Centre", missing="train"))
    for level, (train, _), (history, _) in zip(
        ["bury", "leeds", "oxford"], spy.fits, spy.calls, strict=True
    ):
        is_level = centre.str.lower().eq(level).fillna(False)
        assert history.people["id"].tolist() == PEOPLE["id"][is_level].tolist()
        assert train.people["id"].tolist() == PEOPLE["id"][~is_level].tolist()
    text = " ".join(results.design.describe_structured_split(may_be_fitted=True))
    assert "each of the 3 levels of Centre" in text
    assert "used only for training" in text


@pytest.mark.parametrize(
    ("split", "columns", "message"),
    [
        (SPLIT, {"recruitment_calendar_time": [np.nan, 2005] * 200}, "200 of the 400 people have"),
        (
            Temporal(2001),
            {},
            "nobody was recruited before 2001-01-01. Recruitment lasted from 2002",
        ),
        (Temporal(2012), {}, "nobody was recruited from 2012-01-01"),
        (Temporal(group="centre"), {}, "leaves no training people"),
        (LeaveOneGroupOut("site"), {}, "split.column needs a people column 'site'"),
        (LeaveOneGroupOut("centre"), {"centre": [None, "a", "b", "b"] * 100}, "100 of the 400"),
        (LeaveOneGroupOut("centre"), {"centre": "a"}, "at least two levels"),
        (LeaveOneGroupOut("id"), {}, "400 levels, more than split.max_levels=50"),
        (LeaveOneGroupOut("died"), {}, "not known at recruitment"),
    ],
)
def test_impossible_splits_are_refused(split, columns, message):
    with pytest.raises(UserError, match=message):
        split(with_columns(COHORT, **columns), 0)


def test_cohort_without_dates_is_refused():
    cohort = replace(COHORT, people=COHORT.people.drop(columns="recruitment_calendar_time"))
    with pytest.raises(UserError, match="needs dates of recruitment"):
        SPLIT(cohort, 0)


@pytest.mark.parametrize("value", ["01/02/2008", "2008-13-01", 2008.5, 20080101])
def test_invalid_date_is_refused(value):
    with pytest.raises(UserError, match="date must be a date such as"):
        Temporal(value)
