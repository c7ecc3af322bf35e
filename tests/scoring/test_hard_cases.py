"""Degenerate cohorts and predictions give an estimate, or NaN with a note."""

import numpy as np
import pytest

from riskbench import Metrics
from riskbench.cohorts.noise import noise
from riskbench.design import protocols, splits, weights
from riskbench.disclosure.thresholds import TABLES as THRESHOLD_TABLES
from tests.built_in import NAMES, SCORE_NAMES, instantiate_built_in
from tests.toy_models import (
    Formula,
    evaluate_on_cpu,
    filter_rows,
    get_single_row,
    make_column_model,
    make_onset_cohort,
    mark_training_rows,
    with_columns,
)

PERSON_COUNT = 120
RISK = np.linspace(0.9, 0.1, PERSON_COUNT)
ONSETS_IN_THIRD = np.where(
    np.arange(PERSON_COUNT) % 3 == 0, np.linspace(0.01, 0.99, PERSON_COUNT), np.inf
)
NO_ONSETS = np.full(PERSON_COUNT, np.inf)
SINGLE_ONSET = np.where(np.arange(PERSON_COUNT) == 30, 0.5, np.inf)
# Cohort columns, predicted risks, and the expected value or note of some metrics.
CASES = {
    "no cases": ({"onset": NO_ONSETS}, RISK, {"auc": "no cases", "observed_risk": 0}),
    "one case": ({"onset": SINGLE_ONSET}, RISK, {"auc": 89 / 119, "oe_ratio": 2 / PERSON_COUNT}),
    "no controls": (
        {"onset": np.full(PERSON_COUNT, 0.5)},
        RISK,
        {"auc": "no controls", "observed_risk": 1},
    ),
    "all censored at the horizon": (
        {
            "onset": ONSETS_IN_THIRD,
            "end": 1.0,
            "recruitment_age": np.linspace(40.1, 69.9, PERSON_COUNT),
        },
        RISK,
        {"observed_risk": 1 / 3, "auc": 41 / 80},
    ),
    "horizon past all follow-up": (
        {"onset": ONSETS_IN_THIRD, "end": 0.8},
        RISK,
        {"auc": "past all follow-up", "oe_ratio": "past all follow-up", "mean_risk": 0.5},
    ),
    "all die": (
        {"onset": ONSETS_IN_THIRD, "end": 0.5, "died": True},
        RISK,
        {"observed_risk": 20 / PERSON_COUNT},
    ),
    "nobody at risk": ({"onset": np.full(PERSON_COUNT, -1)}, RISK, {"auc": "nobody is at risk"}),
    "constant": ({"onset": ONSETS_IN_THIRD}, 0.2, {"auc": 0.5, "cal_slope": "is the same"}),
    "all 0": ({"onset": ONSETS_IN_THIRD}, 0.0, {"brier": 1 / 3, "oe_ratio": "risk is 0"}),
    "all 1": ({"onset": ONSETS_IN_THIRD}, 1.0, {"brier": 2 / 3, "oe_ratio": 1 / 3}),
    "0 or 1, right": (
        {"onset": ONSETS_IN_THIRD},
        1.0 * (ONSETS_IN_THIRD < 1),
        {"auc": 1, "brier": 0},
    ),
    "0 or 1, wrong": (
        {"onset": ONSETS_IN_THIRD},
        1.0 * (ONSETS_IN_THIRD > 1),
        {"auc": 0, "brier": 1},
    ),
    "no predictions": (
        {"onset": ONSETS_IN_THIRD},
        np.nan,
        {"auc": "no predictions", "coverage": 0},
    ),
}


def assert_finite_or_noted(results):
    for name in ("metrics", "comparisons", "incidence", *THRESHOLD_TABLES):
        table = results.tables[name]
        estimates = table[["value", "se", "lower", "upper"]].astype(float)
        assert not np.isinf(estimates).any(axis=None)
        assert table[estimates.isna().any(axis=1) & (table["note"] == "")].empty


@pytest.mark.parametrize("case", CASES)
def test_degenerate_outcomes_and_predictions(case):
    people, risk, expected = CASES[case]
    results = evaluate_on_cpu(
        make_onset_cohort(**people, risk=RISK, weight=np.linspace(1, 2, PERSON_COUNT)),
        {"m": Formula(lambda _: risk), "fitted": make_column_model("risk", learns=True)},
        protocols=[protocols.recruitment([1]), protocols.dynamic(2), protocols.rolling(2)],
        metrics=Metrics(detailed=["recruitment", "dynamic", "rolling"], thresholds=[0.2]),
        weights=weights.ColumnWeights("fit"),
    )
    assert_finite_or_noted(results)
    for metric, expected_result in expected.items():
        result = get_single_row(results.metrics, model="m", task="recruitment_1y", metric=metric)
        if isinstance(expected_result, str):
            assert np.isnan(result.value)
            assert expected_result in result.note
        else:
            assert result.value == pytest.approx(expected_result)


def test_strata_that_are_empty_missing_or_one_person():
    onset = np.append([-1, -1], ONSETS_IN_THIRD[2:])
    site = ["ill before", "ill before", "alone", *["rest"] * (PERSON_COUNT - 3)]
    cohort = make_onset_cohort(onset, risk=RISK, site=site, unasked=None)
    models = {"a": make_column_model("risk"), "b": make_column_model("risk", learns=True)}
    results = evaluate_on_cpu(cohort, models, strata=["site", "unasked"])
    assert_finite_or_noted(results)
    empty = filter_rows(results.metrics, stratum="site=ill before")
    assert set(zip(empty.n, empty.note, strict=True)) == {(0, "nobody is at risk")}
    assert set(filter_rows(results.metrics, stratum="site=alone").n) == {1}
    assert set(filter_rows(results.metrics, stratum="unasked=(missing)").n) == {PERSON_COUNT - 2}


@pytest.mark.parametrize("name", NAMES)
def test_people_older_or_younger_than_any_in_training(name):
    base_cohort = noise(500, diseases=3)
    people = base_cohort.people.copy()
    people.loc[400:449, ["start_age", "recruitment_age", "end_age"]] = 5.0, 10.0, 100.0
    people.loc[450:, ["recruitment_age", "end_age"]] = 101.0, 115.0
    group = np.where(people["recruitment_age"] > 100, "old", "young")
    cohort = mark_training_rows(with_columns(base_cohort, **people, group=group), 400)
    results = evaluate_on_cpu(
        cohort,
        {name: instantiate_built_in(name, epochs=3, max_epochs=3)},
        protocols=[protocols.recruitment()],
        metrics=Metrics(full=["mean_risk", "oe_ratio"]),
        split=splits.ColumnSplit(),
        strata=["group"],
    )
    assert_finite_or_noted(results)
    mean_risks = filter_rows(results.metrics, metric="mean_risk")
    assert set(mean_risks["stratum"]) == {"all", "group=old", "group=young"}
    if name in SCORE_NAMES:
        assert mean_risks["value"].isna().all()
    else:
        assert mean_risks["value"].between(0, 1, inclusive="right").all()
