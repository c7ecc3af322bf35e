"""Contributions and risk over time, against closed forms and direct predictions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskbench import Context, Study, UserError, explain, fit, predict, predict_over_time
from riskbench.cli import main
from riskbench.cohorts.simulated import simulate
from riskbench.cohorts.tables import from_tables
from riskbench.csv_tables import read_csv
from riskbench.models.cox import Cox, CoxHistory
from riskbench.models.saved import Saved
from tests.built_in import SCORE_NAMES, instantiate_built_in
from tests.toy_models import Formula

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "saved_fits"
KEYS = ["id", "endpoint", "horizon"]


def compute_log_hazard(risk):
    return np.log(-np.log1p(-risk))


def compute_planted_risk(history):
    """Return a risk whose log cumulative hazard has known effects and one interaction."""
    has = {code: np.isfinite(history.diagnoses.ages_at(code)) for code in "AB"}
    latest = np.nan_to_num(history.measurements.select(["crp"]).summarize().latest[:, 0])
    has_onset = np.isfinite(history.onsets.ages_at("prior"))
    log_hazard = -4 + 0.01 * history.age + 0.1 * history.people["bmi"].to_numpy() - 2.5
    log_hazard += 0.5 * has["A"] + 0.2 * has["B"] + 0.4 * has["A"] * has["B"]
    return -np.expm1(-np.exp(log_hazard + 0.1 * latest + 0.3 * has_onset))


@pytest.fixture(scope="module")
def person():
    people = pd.DataFrame({"id": ["p"], "sex": "male", "recruitment_age": 60.0, "bmi": 30.0})
    diagnoses = pd.DataFrame({"id": "p", "code": list("ABCD"), "age": [52, 57.1, 58, 61]})
    endpoints = pd.DataFrame({"endpoint": ["future", "prior", "prior"], "code": list("DBC")})
    measurements = pd.DataFrame({"id": "p", "name": "crp", "value": [1, 3, 9], "age": [55, 59, 62]})
    return from_tables(people, diagnoses, endpoints, measurements=measurements, to_predict=True)


def test_contributions_are_the_shapley_values_of_a_planted_model(person):
    table = explain(Formula(compute_planted_risk), person, [5], reference={"BMI": 25})
    assert set(table["endpoint"]) == {"future"}
    # A and B share their interaction; B and C each suffice for the onset, and share its effect.
    expected = {"": -3.4, "bmi": 0.5, "crp": 0.3, "A": 0.7, "B": 0.55, "C": 0.15}
    assert dict(zip(table["term"], table["contribution"], strict=True)) == pytest.approx(expected)
    assert table["value"].tolist()[:4] == ["male, aged 60.0", "30", "3", "at age 52.0"]


def test_risk_over_time_uses_only_the_records_up_to_each_age(person):
    table = predict_over_time(Formula(compute_planted_risk), person, [5])
    age = table["age"]
    expected = -3.5 + 0.01 * age + 0.5 * (age >= 52) + 0.9 * (age >= 57.1)
    expected += 0.1 * (age >= 55) + 0.2 * (age >= 59)
    np.testing.assert_allclose(compute_log_hazard(table["risk"]), expected)
    assert (age.min(), age.max()) == (50, 60)
    assert table.query("new_diagnoses != ''")["age"].tolist() == [52, 57.1, 58]


def test_contributions_to_cox_are_its_coefficients_times_centred_covariates(tmp_path):
    train, study = simulate(800, seed=1, diseases=12), Study(death="censor")
    fit(model := Cox(["sex", "prs_cad", "pc_1"]), train, study)
    model.save(tmp_path)
    person, endpoint = train.take(np.array([3])), train.endpoints[0].name
    table = explain(Saved(tmp_path), person, [10], [endpoint], context=Context((), death="censor"))
    coefficients = model.get_coefficients()[0]
    for term, contribution in table[["term", "contribution"]].to_numpy()[1:3]:
        value = coefficients.values[coefficients.terms.index(term)]
        expected = value * (person.column(term)[0] - np.nanmean(train.column(term)))
        assert contribution == pytest.approx(expected, abs=1e-5)


def build_patient(saved, age=60.0, measurements=None, **columns):
    people = pd.DataFrame({"id": ["p"], "sex": "male", "recruitment_age": age, **columns})
    diagnoses = pd.DataFrame({"id": ["p"], "code": "401.1", "age": 45.0})
    return from_tables(people, diagnoses, measurements=measurements, to_predict=saved.frozen)


@pytest.mark.parametrize(("column", "factor"), [("hdl_mgdl", 1), ("hdl_mmoll", 0.02586)])
def test_covariate_has_its_latest_measurement_at_earlier_ages(column, factor, tmp_path):
    fit(model := Cox(["sex", "hdl_mgdl"]), simulate(500, seed=1, diseases=12))
    model.save(tmp_path)
    saved = Saved(tmp_path)
    records = pd.DataFrame({"id": ["p"], "name": "hdl_mgdl", "value": 25.0, "age": 54.0})
    patient = build_patient(saved, measurements=records, **{column: 90.0 * factor})
    curve = predict_over_time(saved, patient, [5], ["ASCVD"]).set_index("age")["risk"]
    for age, columns in {52: {}, 57: {"hdl_mgdl": 25.0}, 60: {"hdl_mgdl": 90.0}}.items():
        expected = predict(saved, build_patient(saved, age, **columns), [5])["risk"][0]
        assert curve[age] == pytest.approx(expected, rel=1e-5)


def test_people_column_that_is_read_as_a_measurement_has_a_contribution(tmp_path):
    model = CoxHistory(["sex"], measurements=["sbp_mmhg"], recalibrate=False, updates=[])
    fit(model, simulate(500, seed=1, diseases=12))
    model.save(tmp_path)
    saved = Saved(tmp_path)
    unmeasured, measured = (
        explain(saved, build_patient(saved, **columns), [5], ["ASCVD"]).set_index("term")
        for columns in ({}, {"sbp_mmhg": 190.0})
    )
    assert measured["contribution"][""] == pytest.approx(unmeasured["contribution"][""])
    assert measured["value"]["sbp_mmhg"] == "190"
    assert measured["contribution"]["sbp_mmhg"] != 0


def test_contributions_sum_to_the_prediction_and_ignore_other_people():
    model = Saved(FIXTURE_DIRECTORY / "format_3", "shared", "shared")
    tables = (pd.read_csv(FIXTURE_DIRECTORY / f"{name}.csv") for name in ("people", "diagnoses"))
    cohort = from_tables(*(table.astype({"id": str}) for table in tables), to_predict=model.frozen)
    risks = predict(model, cohort).dropna(subset="risk").astype({"id": str, "endpoint": str})
    table = explain(model, cohort)
    sums = table.groupby(KEYS, sort=False)["contribution"].sum()
    np.testing.assert_allclose(sums, compute_log_hazard(risks["risk"]), atol=1e-4)
    last_risks = predict_over_time(model, cohort).groupby(KEYS, sort=False)["risk"].last()
    np.testing.assert_allclose(last_risks, risks["risk"], 1e-4)
    alone = explain(model, cohort.take(np.array([1])))
    expected = table[table["id"] == alone["id"][0]]["contribution"]
    np.testing.assert_allclose(alone["contribution"], expected, atol=1e-4)


def test_invalid_requests_are_refused(person):
    model = Formula(compute_planted_risk)
    with pytest.raises(UserError, match="no endpoint 'Stroke' to explain"):
        explain(model, person, endpoints=["Stroke"])
    with pytest.raises(UserError, match="only ranks"):
        explain(Formula(compute_planted_risk, ranks_only=True), person)
    with pytest.raises(UserError, match="at most 1,000 people"):
        explain(model, replace(person, people=pd.concat([person.people] * 1001)))


def test_command_writes_tables_and_keeps_an_id_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    person_id = "=<b>$x$/../1"
    Path("people.csv").write_text(f"id,sex,recruitment_age\n{person_id},female,61\n")
    Path("diagnoses.csv").write_text(f"id,code,age\n{person_id},401.1,55\n")
    saved = f"models.saved.path={FIXTURE_DIRECTORY / 'format_3'}"
    command = ["predict", "cohort=tables", "cohort.path=.", saved, "hydra.run.dir=out"]
    assert main([*command, "explain=[ASCVD]"]) == 0
    table = read_csv(Path("out/explanations/contributions.csv"))
    assert set(zip(table["id"], table["endpoint"], strict=True)) == {(person_id, "ASCVD")}
    assert "<b>$x" not in Path("out/explanations/index.html").read_text()
    assert len(list(Path("out/explanations").glob("*.pdf"))) == 1
    assert main([*command, "explain=true"]) == 2


@pytest.mark.parametrize("name", SCORE_NAMES)
def test_contributions_to_a_score_sum_to_its_risk(name, tmp_path):
    train = simulate(400, seed=1, diseases=60)
    fit(model := instantiate_built_in(name), train)
    model.save(tmp_path)
    people = train.take(np.arange(12))
    risks = predict(Saved(tmp_path), people, [10])["risk"].dropna()
    table = explain(Saved(tmp_path), people, [10])
    sums = table.groupby(KEYS, sort=False)["contribution"].sum(min_count=1)
    np.testing.assert_allclose(sums, compute_log_hazard(risks), atol=1e-4)
    assert (table.query("kind != 'reference'")["contribution"].abs() > 0.1).any()
