"""The clinical scores' latest inputs, their maximum age, and their imputation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from riskbench import Context, Measurements, Query, UserError, Window, check_model
from riskbench.cohorts.simulated import simulate
from riskbench.cohorts.tables import from_tables
from riskbench.design import protocols
from riskbench.design.splits import ColumnSplit
from riskbench.models.scores import Gail, Pce, Prevent, gail_risk, pce_risk, prevent_risk
from riskbench.models.scores.imputation import NormalImputer
from tests.toy_models import (
    AUC_ONLY,
    collect_task_scores,
    evaluate_on_cpu,
    get_single_row,
    mark_training_rows,
    with_columns,
)

DECADE = Window(0, 10)
BASELINE = {
    **{"sex": "female", "race": "white", "total_chol_mgdl": 200.0, "hdl_mgdl": 50.0},
    **{"sbp_mmhg": 120.0, "bp_treated": 0, "smoker": 0, "diabetes": 0, "statin": 0, "egfr": 90.0},
    **{"n_biopsies": 0, "age_menarche": 11, "age_first_birth": 98, "n_relatives": 1},
}
ENDPOINTS = pd.DataFrame({"endpoint": ["ASCVD", "Breast_Cancer", "Diabetes"], "code": list("ABD")})
SCORES = {
    Pce: (0, pce_risk),
    Prevent: (0, lambda people: prevent_risk(people, outcome="ascvd")),
    Gail: (1, lambda people: gail_risk(people, 10)),
}


def build_cohort(entries=(), count=3, without=(), **columns):
    """Return people recruited at 50, with `entries` of (row, name, years since then, value)."""
    ids = [f"p{row:04}" for row in range(count)]
    follow_up = {"id": ids, "recruitment_age": 50.0, "end_age": 65.0, "died": 0}
    people = pd.DataFrame(follow_up | BASELINE | columns).drop(columns=list(without))
    diagnoses = pd.DataFrame({"id": ids[0], "code": list("ABD"), "age": [64, 64, 53]})
    table = pd.DataFrame(list(entries), columns=["row", "name", "years", "value"])
    kind, names = pd.factorize(table["name"])
    rows, years, values = (table[name].to_numpy(float) for name in ("row", "years", "value"))
    measurements = Measurements.from_entries(count, names, rows, kind, 50 + years, values)
    return replace(from_tables(people, diagnoses, ENDPOINTS), measurements=measurements)


def predict_decade(model, cohort, cutoff):
    window = Window(max(-cutoff, 0), max(-cutoff, 0) + 10)
    model.check(cohort.get_layout())
    train = cohort if model.learns else cohort.get_layout()
    model.fit(train, Context((Query(cutoff, window),)))
    return model.predict(cohort.history(cutoff), [window])[:, SCORES[type(model)][0], 0]


def compute_expected(score, age, **columns):
    return SCORES[score][1](pd.DataFrame(BASELINE | {"age": [age] * 3} | columns))


@pytest.mark.parametrize(
    ("score", "name", "old", "new", "future"),
    [(Pce, "sbp_mmhg", 130, 150, 190), (Prevent, "smoker", 0, 1, 0), (Gail, "n_biopsies", 0, 1, 2)],
)
def test_latest_value_by_the_cutoff_is_used(score, name, old, new, future):
    entries = [(0, name, 1, old), (0, name, 4, new), (0, name, 4.01, future), (1, name, -1, new)]
    expected = compute_expected(score, 54, **{name: [new, BASELINE[name], BASELINE[name]]})
    assert expected[0] > expected[1]
    assert_allclose(predict_decade(score(), build_cohort(entries), 4), expected)


def test_input_may_exist_only_as_a_measurement_in_the_other_unit():
    cohort = build_cohort([(0, "hdl_mmoll", -1, 1.0), (1, "hdl_mmoll", 1, 2)], without=["hdl_mgdl"])
    expected = compute_expected(Pce, 50, hdl_mgdl=[1 / 0.02586, np.nan, np.nan])
    assert_allclose(predict_decade(Pce(), cohort, 0), expected)


def test_washout_keeps_baseline_columns_and_removes_recent_measurements():
    entries = [(row, "sbp_mmhg", years, 150 + years) for row in (0, 1) for years in (-2, -0.1)]
    cohort = build_cohort(entries, sbp_mmhg=[120, np.nan, np.nan])
    expected = compute_expected(Pce, 50, sbp_mmhg=[120, 148, np.nan])
    assert_allclose(predict_decade(Pce(), cohort, -0.25), expected)


def test_egfr_is_the_later_of_reported_and_derived_at_the_age_of_the_sample():
    entries = [(0, "creatinine_umoll", 2, 88.4), (1, "creatinine_umoll", -2, 88.4)]
    cohort = build_cohort([*entries, (2, "creatinine_umoll", 2, 88.4), (2, "egfr", 2, 70)])
    derived = 142 * 1.012 * (1 / 0.7) ** -1.2 * 0.9938**52
    expected = compute_expected(Prevent, 58, egfr=[derived, 90, 70])
    assert_allclose(predict_decade(Prevent(), cohort, 8), expected)


def test_egfr_at_the_reporting_limit_yields_to_creatinine_of_the_same_day():
    samples = [(0, 2, 0.7), (1, 1, 0.7), (2, 2, 2.0), (3, 0, 0.7)]
    entries = [(row, "creatinine_mgdl", years, value) for row, years, value in samples]
    entries += [(row, "egfr", 2, 60) for row in range(3)]
    cohort = build_cohort(entries, count=4, egfr=[90, 90, 90, 60])
    risks = predict_decade(Prevent(), cohort, 8)
    derived = 142 * 1.012 * 0.9938**52
    assert_allclose(risks[:3], compute_expected(Prevent, 58, egfr=[derived, 60, 60]))
    assert risks[3] == risks[2]


def test_older_values_than_the_maximum_age_are_missing():
    cohort = build_cohort([(0, "sbp_mmhg", 3, 150), (1, "sbp_mmhg", 2.9, 150)])
    expected = compute_expected(Pce, 55, sbp_mmhg=[150, np.nan, np.nan])
    assert_allclose(predict_decade(Pce(max_input_age={"sbp_mmhg": 2}), cohort, 5), expected)
    assert np.isnan(predict_decade(Pce(max_input_age=2), cohort, 5)).all()
    unknown = dict.fromkeys(["n_biopsies", "age_first_birth", "n_relatives"], np.nan)
    expected = compute_expected(Gail, 55, **unknown)
    assert_allclose(predict_decade(Gail(max_input_age=2), cohort, 5), expected)


def test_drug_exposure_expires_only_if_the_limit_names_it():
    names = ["sbp_mmhg", "total_chol_mgdl", "hdl_mgdl", "smoker", "diabetes"]
    entries = [(0, name, 4, BASELINE[name]) for name in names]
    cohort = build_cohort([*entries, (0, "bp_treated", 1, 1)])
    expected = compute_expected(Pce, 55, bp_treated=1)[0]
    assert predict_decade(Pce(max_input_age=2), cohort, 5)[0] == pytest.approx(expected)
    assert np.isnan(predict_decade(Pce(max_input_age={"bp_treated": 2}), cohort, 5)).all()


@pytest.mark.parametrize("code", ["D", "Diabetes"])
def test_diabetes_codes_update_the_input(code):
    cohort = build_cohort(diabetes=[0, 1, np.nan])
    for cutoff, diabetes in {2: [0, 1, 0], 3: [1, 1, 0]}.items():
        expected = compute_expected(Pce, 50 + cutoff, diabetes=diabetes)
        assert_allclose(predict_decade(Pce(diabetes_codes=[code]), cohort, cutoff), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_input_age": -1}, "max_input_age must be a number"),
        ({"max_input_age": {"sbp": 1}}, "key of max_input_age must be one of sbp_mmhg"),
        ({"diabetes_codes": ["E11*"]}, "matches no code or endpoint"),
        ({"impute": "yes"}, "impute must be one of"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        Pce(**settings).check(build_cohort().get_layout())


def test_results_give_the_median_age_among_people_under_observation():
    entries = [(row, "sbp_mmhg", years, 130) for row, years in enumerate([1, 2.5, 2.75, 0.5])]
    cohort = build_cohort(
        entries, count=5, end_age=[65, 65, 65, 52, 65], hdl_mgdl=[50] * 4 + [None]
    )
    dynamic = [protocols.dynamic(4)]
    table = evaluate_on_cpu(
        mark_training_rows(cohort.take(np.array([4, 0, 1, 2, 3])), 1),
        {"pce": Pce()},
        protocols=dynamic,
        split=ColumnSplit(),
        metrics=AUC_ONLY,
    ).input_ages
    row = get_single_row(table, task="dynamic_3", input="sbp_mmhg")
    assert (row.people, row.missing, row.median_years, row.upper_quartile) == (3, 0, 0.5, 1.25)
    assert get_single_row(table, task="dynamic_3", input="hdl_mgdl").median_years == 3


def test_imputer_recovers_the_conditional_mean_under_missingness_at_random():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 20_000))
    values = np.column_stack([x, z, 5 + 2 * x - z + noise])
    values[x > 0.3, 2], values[rng.random(len(x)) < 0.3, 1] = np.nan, np.nan
    imputer = NormalImputer.learn(values, np.ones(len(x)))
    rows = np.array([[2, 1, np.nan], [2, np.nan, np.nan], [0, np.nan, 7]])
    assert_allclose(imputer.fill_missing(rows), [[2, 1, 8], [2, 0, 9], [0, -1, 7]], atol=0.07)


def test_imputer_weights_equal_repeated_rows():
    values = np.random.default_rng(0).normal(size=(3000, 2))
    is_heavy = values.prod(axis=1) > 0
    repeated = np.vstack([values, values[is_heavy]])
    imputed = [
        NormalImputer.learn(rows, weights).fill_missing(np.array([[1, np.nan]]))[0, 1]
        for rows, weights in ((values, 1.0 + is_heavy), (repeated, np.ones(len(repeated))))
    ]
    assert imputed[0] == pytest.approx(imputed[1], abs=0.002)
    assert imputed[0] > 0.15


def test_imputation_is_conditional_and_learned_from_training_people_only():
    rng = np.random.default_rng(0)
    treated = np.arange(600) % 2
    sbp = np.exp(np.log(115 + 40 * treated) + rng.normal(0, 0.02, 600))
    sbp[-4:] = np.nan
    cohort = mark_training_rows(build_cohort(count=600, bp_treated=treated, sbp_mmhg=sbp), 500)
    settings = {"split": ColumnSplit(), "protocols": [protocols.recruitment([10])]}
    risks, shifted_risks = (
        collect_task_scores(variant, Pce(impute=True), **settings).popitem()[1][:, 0]
        for variant in (cohort, with_columns(cohort, sbp_mmhg=sbp + 30 * (np.arange(600) >= 500)))
    )
    expected = compute_expected(Pce, 50, bp_treated=[1, 0, 1], sbp_mmhg=[155, 115, 155])
    assert_allclose(risks[-3:], expected, rtol=0.02)
    assert_allclose(shifted_risks[-3:], risks[-3:], rtol=1e-12)
    assert_allclose(risks[500:-4], pce_risk(cohort.people[500:-4]))
    results = evaluate_on_cpu(cohort, {"pce": Pce(impute=True)}, **settings)
    assert results.shortfalls.to_numpy().tolist() == [["pce", "scored with sbp_mmhg imputed", 4]]
    assert get_single_row(results.input_ages, input="sbp_mmhg").missing == 4


def test_race_and_gails_counts_are_imputed():
    cohort = build_cohort(count=5, race=["black"] * 4 + [None], n_relatives=[0, 1, 0, 1, np.nan])
    assert_allclose(*predict_decade(Pce(impute=True), cohort, 0)[3:])
    risks = predict_decade(Gail(impute=True), with_columns(cohort, race="white"), 0)
    assert risks[4] == pytest.approx(np.sqrt(risks[0] * risks[1]), rel=0.01)


def test_input_that_no_training_person_has_is_refused_by_name():
    model, cohort = Pce(impute=True, max_input_age={"hdl_mgdl": 2}), build_cohort()
    model.fit(cohort, Context((Query(0, DECADE), Query(3, DECADE))))
    assert model.declines(cohort.endpoints[0], Query(0, DECADE)) is None
    assert model.declines(cohort.endpoints[0], Query(3, DECADE)).endswith("person has: hdl_mgdl")


@pytest.mark.parametrize("score", SCORES)
def test_imputing_scores_conform_and_predict_everyone(score):
    cohort = simulate(500, diseases=70)
    is_blank = np.random.default_rng(0).random((4, len(cohort))) < 0.3
    names = ["sbp_mmhg", "smoker", "race", "n_relatives"]
    blanked = {
        name: cohort.people[name].mask(mask) for name, mask in zip(names, is_blank, strict=True)
    }
    cohort = with_columns(cohort, **blanked)
    model = score(impute=True, max_input_age=1.5, out_of_range="clip")
    check_model(model, cohort)
    model.fit(cohort, Context((Query(2, DECADE),)))
    is_predicted = np.isfinite(model.predict(cohort.history(2), [DECADE])).any(axis=(1, 2))
    assert is_predicted[~cohort.is_male].all()
