"""The `Cox` risk model: agreement with R and known hazards, degenerate data and settings."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

from riskbench import (
    Cohort,
    CohortSource,
    Context,
    Endpoint,
    Events,
    Measurements,
    Query,
    UserError,
    Window,
)
from riskbench.cohorts.noise import noise
from riskbench.evaluation.specification import tabulate_coefficients
from riskbench.models.cox import Cox
from riskbench.models.cox import risk as risk_module

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "metrics"
EXPECTED = pd.read_csv(FIXTURE_DIRECTORY / "cox_expected.csv").set_index(
    ["case", "weighted", "ties"]
)
TERMS = ["sex", "family_history", "biomarker"]
DISEASE = Endpoint("disease", ("D",))
YEAR, DECADE = Window(0, 1), Window(0, 10)
both_baselines = pytest.mark.parametrize("baseline", ["smooth", "step"])


def build_cohort(table, endpoint=DISEASE, weights=None):
    """Return a cohort from a table in the reference format. Extra columns become covariates."""
    table = table.reset_index(drop=True)
    reserved_columns = ["id", "entry_age", "exit_age", "event", "sex", "weight", "start_age"]
    covariates = table.drop(columns=reserved_columns, errors="ignore")
    people = covariates.assign(
        id=table.index.astype(str),
        sex=np.where(table.sex == 1, "male", "female"),
        recruitment_age=table.entry_age.astype(float),
        start_age=table.get("start_age", 0.0),
        end_age=table.exit_age.astype(float),
        died=table.event == 2,
    )
    cases = np.flatnonzero(table.event == 1)
    ages = people.end_age.to_numpy()[cases]
    onsets = Events(len(table), (endpoint.name,), cases, np.zeros_like(cases), ages)
    weights = np.ones(len(table)) if weights is None else np.asarray(weights, float)
    no_events = onsets.filter_entries(np.zeros(len(cases), bool))
    return Cohort(
        people,
        (*covariates,),
        no_events,
        (endpoint,),
        onsets,
        no_events,
        weights,
        CohortSource("test"),
        Measurements.create_empty(len(people)),
    )


def fit_model(cohort, death="compete", **settings):
    model, notes = Cox(**settings), []
    model.fit(cohort, Context(queries=(), death=death, note=notes.append))
    return model, " ".join(notes)


def predict_risks(cohort, on=None, window=DECADE, **settings):
    return fit_model(cohort, **settings)[0].predict((on or cohort).history(), [window])[:, 0, 0]


def compute_unimodal_hazard(age):
    return 0.003 + 0.03 * np.exp(-(((age - 55) / 6) ** 2) / 2)


@pytest.fixture
def table():
    return pd.read_csv(FIXTURE_DIRECTORY / "cox_continuous.csv")


@pytest.fixture(scope="module")
def unimodal_table():
    """Simulate event hazard `compute_unimodal_hazard` × exp(biomarker / 2); death's is 0.02."""
    rng, person_count = np.random.default_rng(0), 40_000
    entry, biomarker = rng.uniform(35, 70, person_count), rng.normal(size=person_count)
    ages = np.linspace(30, 100, 7001)
    cumulative = np.cumsum(compute_unimodal_hazard(ages)) / 100
    event_threshold = np.interp(entry, ages, cumulative) + rng.exponential(np.exp(-biomarker / 2))
    exit_ages = np.array(
        [
            entry + 12,
            np.interp(event_threshold, cumulative, ages),
            entry + rng.exponential(50, person_count),
        ]
    )
    columns = {"entry_age": entry, "exit_age": exit_ages.min(0), "event": exit_ages.argmin(0)}
    return pd.DataFrame(
        columns | {"sex": rng.integers(2, size=person_count), "biomarker": biomarker}
    )


@pytest.mark.parametrize(
    ("death", "quantity"), [("compete", "risk10_competing"), ("censor", "risk10_ignoring_death")]
)
@pytest.mark.parametrize(("case", "weighted", "ties"), EXPECTED.index.unique())
def test_step_risks_agree_with_r(case, weighted, ties, death, quantity):
    table = pd.read_csv(FIXTURE_DIRECTORY / f"{case}.csv")
    cohort = build_cohort(table, weights=table.weight if weighted else None)
    actual = predict_risks(cohort, death=death, covariates=TERMS, baseline="step", ties=ties)
    rows = EXPECTED[(EXPECTED.index == (case, weighted, ties)) & (EXPECTED.quantity == quantity)]
    np.testing.assert_allclose(actual[:10], rows.value, atol=1e-8)


@pytest.mark.parametrize(("case", "weighted", "ties"), EXPECTED.index.unique())
def test_reported_coefficients_agree_with_r(case, weighted, ties):
    table = pd.read_csv(FIXTURE_DIRECTORY / f"{case}.csv")
    cohort = build_cohort(table, weights=table.weight if weighted else None)
    actual = tabulate_coefficients(
        fit_model(cohort, covariates=TERMS, ties=ties)[0].get_coefficients()
    )
    actual = actual.assign(term=actual["term"].str.removesuffix("=male")).set_index("term")
    for cause in ("event", "death"):
        is_case = (EXPECTED.index == (case, weighted, ties)) & (
            EXPECTED.quantity == f"coef_{cause}"
        )
        expected = EXPECTED[is_case].set_index("term").loc[TERMS]
        rows = actual[actual["component"] == cause].loc[TERMS]
        errors = expected["robust_se" if weighted else "se"]
        np.testing.assert_allclose(rows["ratio"], np.exp(expected["value"]), 1e-6)
        np.testing.assert_allclose(
            rows["upper"], np.exp(expected["value"] + 1.959964 * errors), 1e-6
        )


@pytest.mark.parametrize(("offset", "window"), [(0, YEAR), (0, DECADE), (2.5, Window(1, 4))])
def test_smooth_baseline_recovers_unimodal_hazard(unimodal_table, offset, window):
    model, _ = fit_model(build_cohort(unimodal_table), covariates=["biomarker"])
    new = unimodal_table[:5].assign(entry_age=[42, 48, 54, 60, 66], biomarker=[0, 1, -1, 0.5, 0])

    def compute_true_risk(start, relative):
        def compute_density(age):
            survival = np.exp(
                -relative * quad(compute_unimodal_hazard, start, age)[0] - 0.02 * (age - start)
            )
            return relative * compute_unimodal_hazard(age) * survival

        return quad(compute_density, start, start + window.length)[0]

    truth = list(
        map(compute_true_risk, new.entry_age + offset + window.start, np.exp(new.biomarker / 2))
    )
    predicted = model.predict(build_cohort(new).history(offset), [window])[:, 0, 0]
    np.testing.assert_allclose(predicted, truth, rtol=0.15)


def test_merging_small_steps_preserves_risks(unimodal_table, monkeypatch):
    model, _ = fit_model(build_cohort(unimodal_table), covariates=["biomarker"], baseline="step")
    history = build_cohort(unimodal_table[:200]).history()
    merged = model.predict(history, [YEAR, DECADE])
    monkeypatch.setattr(risk_module, "MAX_VERTICES", np.inf)
    np.testing.assert_allclose(merged, model.predict(history, [YEAR, DECADE]), rtol=1e-4)


@both_baselines
def test_risks_are_monotone_in_horizon_and_independent_of_batch(unimodal_table, baseline):
    model, _ = fit_model(
        build_cohort(unimodal_table[:10_000]), covariates=["biomarker"], baseline=baseline
    )
    history = build_cohort(unimodal_table[:100]).history(-0.25)
    windows = [Window(0, stop) for stop in (0.5, 1, 1.001, 1.002, 10, 80)]
    batched = model.predict(history, windows)
    assert (np.diff(batched, axis=2) >= 0).all()
    assert 0 <= batched.min() < batched.max() <= 1
    rows = np.array([70, 3])
    subset = model.predict(history.take(rows), [windows[4]])
    np.testing.assert_allclose(subset[:, 0, 0], batched[rows, 0, 4], rtol=1e-12)
    assert model.predict(history.take(rows[:0]), windows).shape == (0, 1, 6)


@both_baselines
def test_hazard_is_constant_outside_training_ages(table, baseline):
    new = table.iloc[[0] * 4].assign(entry_age=[5, 20, 100, 115])
    child, young, old, oldest = predict_risks(
        build_cohort(table), build_cohort(new), YEAR, baseline=baseline
    )
    assert 0 < child == pytest.approx(young)
    assert young < old == pytest.approx(oldest)


@both_baselines
def test_integer_weights_equal_duplicated_rows(table, baseline):
    copies = np.arange(len(table)) % 3
    weighted = build_cohort(table, weights=copies * 1000)
    repeated = build_cohort(table.loc[table.index.repeat(copies)])
    settings = {"on": weighted, "ties": "breslow", "baseline": baseline}
    tolerance = 1e-3 if baseline == "step" else 0.3  # duplicate rows reduce the smoothing
    actual, expected = predict_risks(weighted, **settings), predict_risks(repeated, **settings)
    np.testing.assert_allclose(actual, expected, rtol=tolerance)
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.02)


def test_entry_is_delayed_and_prevalent_cases_are_excluded(table):
    cohort = build_cohort(table)
    late = table.assign(start_age=table.entry_age, entry_age=table.entry_age - 5)
    prevalent = table[:300].assign(event=1, entry_age=table.exit_age, start_age=0.0)
    np.testing.assert_allclose(
        predict_risks(build_cohort(pd.concat([late, prevalent])), cohort), predict_risks(cohort)
    )


def test_family_history_prefers_endpoint_specific_column(table):
    expected = predict_risks(build_cohort(table))
    specific = table.assign(
        family_history_disease=table.family_history, family_history=table.id % 2
    )
    np.testing.assert_allclose(predict_risks(build_cohort(specific)), expected)
    without = build_cohort(table.drop(columns="family_history"))
    np.testing.assert_allclose(
        predict_risks(without), predict_risks(build_cohort(table), covariates=["sex"])
    )
    assert "no family history" in fit_model(without)[1]


def test_sex_specific_endpoint_has_zero_risk_in_other_sex(table):
    cohort = build_cohort(table, replace(DISEASE, sex="female"))
    predicted, women = predict_risks(cohort), table.sex == 0
    assert (predicted[~women] == 0).all()
    np.testing.assert_allclose(
        predicted[women], predict_risks(build_cohort(table[women])), rtol=1e-6
    )
    assert fit_model(cohort)[1] == ""


def test_collinear_covariate_is_dropped_with_note(table):
    cohort = build_cohort(table.assign(twice=2 * table.biomarker))
    settings = {"covariates": ["biomarker", "twice"]}
    np.testing.assert_allclose(
        predict_risks(cohort, **settings), predict_risks(cohort, covariates=["biomarker"])
    )
    assert "twice is constant or collinear" in fit_model(cohort, **settings)[1]


def test_separation_by_sex_gives_small_positive_risk(table):
    cohort = build_cohort(table.assign(event=table.event.where(table.sex == 1, 0)))
    by_sex = pd.Series(predict_risks(cohort)).groupby(table.sex).mean()
    assert 1e-5 < by_sex[0] < by_sex[1] / 20
    assert "separates the events" in fit_model(cohort)[1]


def test_competing_risk_equals_net_risk_without_deaths(table):
    cohort = build_cohort(table.assign(event=table.event % 2))
    np.testing.assert_allclose(predict_risks(cohort), predict_risks(cohort, death="censor"))
    assert "no deaths" in fit_model(cohort)[1]


@pytest.mark.parametrize("person_count", [0, 100])
def test_model_declines_endpoint_without_events(table, person_count):
    model, _ = fit_model(build_cohort(table[:person_count].assign(event=2)))
    assert "no events" in model.declines(DISEASE, Query(0, YEAR))
    assert np.isnan(model.predict(build_cohort(table).history(), [YEAR])).all()


@both_baselines
@pytest.mark.parametrize("person_count", [1, 2, 5, 20, 60])
def test_small_cohorts_and_extreme_covariates_give_probabilities(table, person_count, baseline):
    extreme = build_cohort(table[:3].assign(biomarker=[1e6, -1e6, np.nan]))
    predicted = predict_risks(
        build_cohort(table[:person_count]), extreme, covariates=TERMS, baseline=baseline
    )
    assert ((predicted >= 0) & (predicted <= 1)).all()


def test_the_linear_predictor_ranks_without_age(table):
    settings = {"covariates": ["biomarker"], "score": "linear_predictor"}
    assert Cox(**settings).ranks_only
    assert not Cox().ranks_only
    scores = pd.Series(predict_risks(build_cohort(table), **settings))
    assert scores.rank().equals(table.biomarker.rank())


@pytest.mark.parametrize(
    "setting",
    [
        {"covariates": "sex"},
        {"covariates": None},
        {"baseline": "spline"},
        {"ties": "exact"},
        {"ridge": -1},
        {"ridge": "some"},
        {"score": "hazard"},
    ],
)
def test_error_names_invalid_setting(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        Cox(**setting)


def test_check_names_a_missing_covariate(table):
    layout = build_cohort(table[:0].drop(columns="family_history"))
    Cox().check(layout)
    with pytest.raises(UserError, match="'bmi'"):
        Cox(covariates=["bmi"]).check(layout)


def test_unmatched_covariate_prefix_is_reported_in_remarks():
    cohort = noise(300, diseases=2)
    remark = fit_model(cohort, covariates=["sex", "pc_*"])[0].remarks(cohort.endpoints[0], None)
    assert remark == "no pc_* column, so none is used"
    assert fit_model(cohort, covariates=["sex"])[0].remarks(cohort.endpoints[0], None) is None
