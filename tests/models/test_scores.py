"""The clinical scores as models."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from riskbench import Context, Query, Window
from riskbench.cli import main
from riskbench.cohorts.tables import from_tables
from riskbench.models.scores import (
    Gail,
    Pce,
    Prevent,
    egfr_from_creatinine,
    gail_risk,
    prevent_risk,
)

DATA = Path(__file__).parents[1] / "fixtures" / "scores"
NAMES = ["Hard_ASCVD", "ASCVD", "Heart_Failure", "Invasive_Breast_Cancer", "Gout"]
ENDPOINTS = pd.DataFrame({"endpoint": NAMES, "code": list("ABCDE")})
TEN_YEARS = Query(0, Window(0, 10))


def load_reference_cases(name):
    """Return the reference cases of score `name` as a people table, with expected values."""
    people = pd.read_csv(DATA / f"{name}_expected.csv")
    people = people.rename(
        columns={"case_id": "id", "age": "recruitment_age", "age_start": "recruitment_age"}
    )
    return people.assign(
        sex=people.get("sex", "female"), end_age=people["recruitment_age"] + 12, died=0
    )


def make_diagnoses(people):
    first = people.head(5)
    return pd.DataFrame({"id": first["id"], "code": list("ABCDE"), "age": first["end_age"] - 5})


def fit_model(model, people, death="compete"):
    cohort = from_tables(people, make_diagnoses(people), ENDPOINTS)
    model.fit(cohort.select_training_set(np.arange(0)), Context((TEN_YEARS,), death=death))
    return model, cohort


def count_shortfalls(model, people):
    model, cohort = fit_model(model, people)
    return {
        reason: mask.sum()
        for reason, mask in model.shortfalls(cohort.history()).items()
        if mask.any()
    }


def to_si_units(people):
    return people.assign(
        total_chol_mmoll=people["total_chol_mgdl"] * 0.02586,
        hdl_mmoll=people["hdl_mgdl"] * 0.02586,
        hba1c_mmol_mol=(people["hba1c_pct"] - 2.152) / 0.09148,
        uacr_mg_mmol=people["uacr_mg_g"] / 8.84,
    ).drop(columns=["total_chol_mgdl", "hdl_mgdl", "hba1c_pct", "uacr_mg_g"])


def run_benchmark(directory, people, *settings):
    tables = {"people": people, "diagnoses": make_diagnoses(people), "endpoints": ENDPOINTS}
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)
    path_settings = f"cohort.path={directory}", f"hydra.run.dir={directory / 'run'}"
    return main(
        ["run", "cohort=tables", "protocols.recruitment.horizons=[10]", *path_settings, *settings]
    )


@pytest.mark.parametrize("units", [pd.DataFrame.copy, to_si_units])
def test_a_run_gives_the_reference_values_in_either_unit(tmp_path, units):
    pce, prevent, gail = (load_reference_cases(name) for name in ("pce", "prevent", "gail"))
    pce, prevent = pce[pce["in_range"] == 1], prevent[prevent["in_range"] == 1]
    gail = gail[np.isclose(gail["age_end"] - gail["recruitment_age"], 10) & (gail["valid"] == 1)]
    people = units(pd.concat([pce, prevent, gail], ignore_index=True))
    assert (
        run_benchmark(tmp_path, people, "models=[pce,prevent,gail]", "models.prevent.variant=full")
        == 0
    )
    for model, endpoint, cases, column in [
        ("pce", "Hard_ASCVD", pce, "risk_10y"),
        ("prevent", "ASCVD", prevent, "full_ascvd_10y"),
        ("prevent", "Heart_Failure", prevent, "full_heart_failure_10y"),
        ("gail", "Invasive_Breast_Cancer", gail, "risk"),
    ]:
        saved = pd.read_parquet(tmp_path / "run/predictions" / model / "recruitment_10y.parquet")
        risks = saved[saved["endpoint"] == endpoint].set_index("id")["risk"]
        assert_allclose(risks[cases["id"]], cases[column], rtol=1e-9)


def test_wrong_unit_fails_the_run(tmp_path, capsys):
    people = load_reference_cases("pce").rename(columns={"hdl_mgdl": "hdl_mmoll"})
    assert run_benchmark(tmp_path, people, "models=[pce]") == 2
    message = "'hdl_mmoll' is in mmol/L by its name, but 150 of its 150 values look like mg/dL"
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "endpoint", "columns"),
    [
        (Pce(), 1, "race; sbp_mmhg; bp_treated; total_chol_mgdl or total_chol_mmoll; hdl_mgdl or"),
        (Prevent(), 2, "sbp_mmhg; egfr or creatinine_mgdl or creatinine_umoll; bp_treated; smoker"),
        (Gail(), 3, "n_biopsies or hyperplasia or age_menarche or age_first_birth or n_relatives"),
    ],
)
def test_a_cohort_without_the_columns_is_declined(model, endpoint, columns):
    minimal_people = load_reference_cases("pce")[
        ["id", "sex", "recruitment_age", "end_age", "died"]
    ]
    model, cohort = fit_model(model, minimal_people)
    assert f"cohort lacks: {columns}" in model.declines(cohort.endpoints[endpoint], TEN_YEARS)
    assert np.isnan(model.predict(cohort.history(), [Window(0, 10)])).all()
    assert model.shortfalls(cohort.history()) == {}


def test_prevent_needs_bmi_for_heart_failure_alone():
    model, cohort = fit_model(Prevent(), load_reference_cases("prevent").drop(columns="bmi"))
    assert model.declines(cohort.endpoints[1], TEN_YEARS) is None
    assert model.declines(cohort.endpoints[2], TEN_YEARS).endswith("lacks: bmi")


def test_predicted_endpoints_are_configurable():
    people = load_reference_cases("prevent")
    model, cohort = fit_model(Prevent({"gout": "stroke"}, out_of_range="extrapolate"), people)
    risks = model.predict(cohort.history(), [Window(0, 10)])
    assert_allclose(risks[:, 4, 0], people["base_stroke_10y"], rtol=1e-9)
    assert np.isnan(risks[:, :4]).all()
    assert "PREVENT answers only gout" in model.declines(cohort.endpoints[0], TEN_YEARS)


def test_later_windows_advance_age_with_baseline_measurements():
    people = load_reference_cases("prevent").drop(columns="egfr").assign(creatinine_mgdl=1.1)
    model, cohort = fit_model(Prevent(), people)
    later = people.assign(age=people["recruitment_age"] + 5, egfr=egfr_from_creatinine(people))
    risks = model.predict(cohort.history(3), [Window(2, 3)])[:, 0, 0]
    assert_allclose(risks, prevent_risk(later, 1, outcome="ascvd"))

    women = load_reference_cases("gail").query("valid == 1")
    model, cohort = fit_model(Gail(), women)
    risks = model.predict(cohort.history(-0.25), [Window(1.25, 10.25)])[:, 3, 0]
    assert_allclose(risks, gail_risk(women.assign(age=women["recruitment_age"] + 1), 9))


def test_remarks_name_each_departure_from_the_score():
    model, cohort = fit_model(Pce(), load_reference_cases("pce"), death="censor")
    native_endpoint, paper_endpoint = cohort.endpoints[:2]
    assert model.remarks(native_endpoint, TEN_YEARS) is None
    assert "not the score's own outcome" in model.remarks(paper_endpoint, TEN_YEARS)
    assert model.remarks(native_endpoint, Query(0, Window(1, 10))) == (
        "the 9-year risk is derived at constant hazard from the score's 5-year and 10-year risk"
    )
    for score, cases, death, expected_remark in [
        (Pce(), "pce", "compete", "ignores competing death"),
        (Prevent(), "prevent", "censor", "allows for competing death"),
        (Prevent(out_of_range="clip"), "prevent", "compete", "are clipped"),
    ]:
        assert expected_remark in fit_model(score, load_reference_cases(cases), death)[0].remarks(
            native_endpoint, TEN_YEARS
        )
    model, cohort = fit_model(
        Gail(), load_reference_cases("gail").drop(columns=["n_biopsies", "hyperplasia"])
    )
    assert model.remarks(cohort.endpoints[3], Query(0, Window(0, 3))) == (
        "scored as unknown for everyone, lacking a column: n_biopsies, hyperplasia"
    )


def test_shortfalls_count_exclusions_by_reason():
    people = load_reference_cases("pce").head(6)
    people = people.assign(
        recruitment_age=[39.9, 80, 50, 50, 50, 50],
        end_age=90,
        race=["white", "white", "Asian", "Asian", None, "B"],
        sbp_mmhg=[120, 120, 120, np.nan, 120, 120],
    )
    assert count_shortfalls(Pce(), people) == {
        "no prediction: age outside 40 to 80": 2,
        "no prediction: sbp_mmhg missing": 1,
        "no prediction: race missing": 1,
        "no prediction: a race label that the setting `races` must map, such as 'B'": 1,
        "scored with the white equations, being neither Black nor white": 1,
    }


def test_gails_shortfalls_count_women_only():
    people = load_reference_cases("gail").head(6)
    people = people.assign(
        sex=["male", "female", "female", "female", "female", "female"],
        recruitment_age=[85, 85, 50, 50, 50, 50],
        end_age=95,
        race=[None, "white", None, "white", "white", "white"],
        n_biopsies=[np.nan, 0, 0, 0, 99, 1],
        hyperplasia=[np.nan, 99, 99, 0, 99, np.nan],
        age_menarche=[np.nan, 12, 12, 12, 12, 12],
        age_first_birth=98,
        n_relatives=0,
    )
    assert count_shortfalls(Gail(), people) == {
        "no prediction: age over 90 by the horizon": 1,
        "no prediction: hyperplasia given without a biopsy (leave it blank)": 1,
        "scored with race unknown": 1,
        "scored with n_biopsies unknown": 1,
        "scored with hyperplasia unknown": 2,
    }
