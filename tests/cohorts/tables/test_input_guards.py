"""Tests of the guards against missing-value codes, unknown ids and outcome covariates."""

import numpy as np
import pandas as pd
import pytest

from riskbench import UserError, read_numeric_column
from riskbench.cli import main
from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.cohorts.tables.saving import save_tables

PERSON_COUNT = 400
RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "id": range(PERSON_COUNT),
        "sex": "F",
        "recruitment_age": RNG.uniform(40, 70, PERSON_COUNT),
        "died": RNG.random(PERSON_COUNT) < 0.2,
    }
)
PEOPLE["end_age"] = PEOPLE["recruitment_age"] + RNG.uniform(1, 12, PERSON_COUNT)
DIAGNOSES = pd.DataFrame({"id": range(PERSON_COUNT), "code": "a", "age": 35.0})
NORMAL = RNG.normal(size=PERSON_COUNT)
IS_CODED = np.arange(PERSON_COUNT) % 4 == 0


def read_values(name, values, **settings):
    cohort = from_tables(PEOPLE.assign(**{name: values}), DIAGNOSES, covariates=[name], **settings)
    return cohort.people.set_index("id")[name][PEOPLE["id"].astype(str)].to_numpy(float), cohort


TYPICAL_VALUES = {
    **{"bmi": 27, "sbp_mmhg": 130, "egfr": 85, "sdi_decile": 5, "age_menarche": 13},
    **{"total_chol_mgdl": 200, "total_chol_mmoll": 5, "hdl_mgdl": 50, "hdl_mmoll": 1.3},
    **{"creatinine_mgdl": 1, "creatinine_umoll": 80, "hba1c_pct": 5.5, "hba1c_mmol_mol": 36},
    **{"age_first_birth": 25, "uacr_mg_g": 10, "uacr_mg_mmol": 1, "n_biopsies": 1},
}


@pytest.mark.parametrize("name", TYPICAL_VALUES)
def test_codes_in_known_measurements_are_missing(name):
    codes = [-9, -1, 999, 999.9, 9999] + [0] * (not name.startswith(("uacr", "n_")))
    codes += [99, 99.9] * (TYPICAL_VALUES[name] < 30 and not name.startswith("uacr"))
    real = TYPICAL_VALUES[name] * np.exp(NORMAL / 10)
    values, cohort = read_values(
        name, np.where(IS_CODED, np.resize(codes * 5 + [-9], PERSON_COUNT), real)
    )
    np.testing.assert_array_equal(values, np.where(IS_CODED, np.nan, real))
    assert "in 100 rows, where it is taken as missing" in cohort.source.notes[0]


def test_codes_in_a_joined_table_are_missing(tmp_path):
    (tmp_path / "visit.csv").write_text("id,bmi\n0,999\n1,0\n2,25\n")
    bmi = from_tables(PEOPLE, DIAGNOSES, join=[tmp_path / "visit.csv"]).people["bmi"]
    assert bmi.dropna().tolist() == [25]


def test_numeric_column_masks_missing_value_codes():
    people = pd.DataFrame({"bmi": [999, 99.9, 45], "hdl_mgdl": [999, 99, 50]})
    np.testing.assert_array_equal(read_numeric_column(people, "bmi"), [np.nan, np.nan, 45])
    np.testing.assert_array_equal(read_numeric_column(people, "hdl_mgdl"), [np.nan, 99, 50])


def test_measurement_in_wrong_unit_is_rejected():
    with pytest.raises(UserError, match=r"'sbp_mmhg'.*outside 40 to 350.*Convert"):
        read_values("sbp_mmhg", 17 + NORMAL)


@pytest.mark.parametrize(
    ("name", "real", "code"),
    [
        ("townsend", 3 * NORMAL, 999),
        ("townsend", 3 * NORMAL, -99),
        ("townsend", (3 * NORMAL).astype(np.float32), 99.9),
        ("prs_cad", NORMAL, -9),
        ("height", 170 + 8 * NORMAL, 0),
        ("drinks", np.abs(NORMAL * 8).round(), -1),
        ("exercise", np.arange(PERSON_COUNT) % 3 + 1.0, 9),
        ("income", np.exp(7 + NORMAL), 9999),
        ("egfr", 2 * (45 + 10 * NORMAL).round(), 99),
    ],
)
def test_evident_codes_are_rejected_unless_declared(name, real, code, tmp_path):
    coded = np.where(IS_CODED, code, real).astype(real.dtype)
    with pytest.raises(UserError, match=rf"100 rows.*missing_codes=\{{{name}:\[{code}\]"):
        read_values(name, coded)
    values, _ = read_values(name, coded, missing_codes={name: [code]})
    np.testing.assert_array_equal(values, np.where(IS_CODED, np.nan, real))
    values, cohort = read_values(name, coded, missing_codes={name: []})
    np.testing.assert_array_equal(values, coded)
    save_tables(cohort, tmp_path / "tables")
    pd.testing.assert_frame_equal(read_tables(tmp_path / "tables").people, cohort.people)


@pytest.mark.parametrize(
    "real",
    [
        (3 * NORMAL).round(),
        np.arange(PERSON_COUNT) % 3 - 1.0,
        np.sign(NORMAL),
        np.arange(PERSON_COUNT) % 9 + 1.0,
        np.arange(PERSON_COUNT) % 100.0,
        np.arange(PERSON_COUNT) % 11 - 10.0,
        np.where(IS_CODED, 0, np.exp(NORMAL)),
        np.append(np.arange(PERSON_COUNT - 1) % 4, 9.0),
        (80 + 6 * NORMAL).round(),
        np.resize([0, 0, 0, 35, 36, 37.5, 38, 40, 45], PERSON_COUNT),
        np.minimum((95 + 12 * NORMAL).round(1), 99.9),
        np.minimum((90 + 20 * NORMAL).round(), 99),
        np.where(IS_CODED, 99.0 * (np.arange(PERSON_COUNT) % 3 + 1), np.arange(PERSON_COUNT) * 4),
    ],
)
def test_ordinary_values_are_not_codes(real):
    np.testing.assert_array_equal(read_values("score", real)[0], real)


def test_declared_codes_apply_to_binary_text_columns():
    values, _ = read_values("smoker", np.where(IS_CODED, "9", "yes"), missing_codes={"Smoker": [9]})
    np.testing.assert_array_equal(values, np.where(IS_CODED, np.nan, 1))


@pytest.mark.parametrize("codes", [[999], {"bmi": ["high"]}, {"absent": [9]}])
def test_invalid_missing_codes_are_rejected(codes):
    with pytest.raises(UserError, match=r"cohort\.missing_codes (must|names 'absent')"):
        read_values("bmi", 25.0, missing_codes=codes)


def test_a_table_of_mostly_unknown_ids_needs_people_subset(tmp_path):
    with pytest.raises(UserError, match=r"diagnoses table: 344 of 400 ids \(86%\).*people_subset"):
        from_tables(PEOPLE, DIAGNOSES.assign(id=DIAGNOSES["id"] + 344))
    PEOPLE[["id"]].assign(bmi=25).to_csv(tmp_path / "visit.csv", index=False)
    with pytest.raises(UserError, match=r"visit\.csv: 344 of 400 ids"):
        from_tables(PEOPLE[:56], DIAGNOSES[:56], join=[tmp_path / "visit.csv"])
    subset = from_tables(PEOPLE[:56], DIAGNOSES, join=[tmp_path / "visit.csv"], people_subset=True)
    assert len(subset.diagnoses) == subset.people["bmi"].count() == 56
    assert subset.source.dropped_counts == {"diagnoses with an unknown id": 344}


def test_withdrawn_and_excluded_people_are_not_a_mismatch():
    assert len(from_tables(PEOPLE[:370], DIAGNOSES)) == 370
    assert len(from_tables(PEOPLE.assign(sex=np.where(IS_CODED, "F", None)), DIAGNOSES)) == 100


@pytest.mark.parametrize(
    ("values", "outcome"),
    [
        (((PEOPLE["end_age"] - PEOPLE["recruitment_age"]) * 365.25).round(), "length of follow-up"),
        (PEOPLE["end_age"].round(1), "age at the end"),
        (PEOPLE["died"] + 1, "vital status"),
        (pd.Series(NORMAL).where(PEOPLE["died"]), "vital status"),
    ],
)
def test_covariate_that_restates_outcome_is_rejected(values, outcome):
    with pytest.raises(UserError, match=f"may not include 'other': it gives .*{outcome}"):
        read_values("other", values)


@pytest.mark.parametrize("end_age", [PEOPLE["recruitment_age"] + 10, 82.0])
def test_baseline_covariates_pass_under_administrative_censoring(end_age):
    people = PEOPLE.assign(end_age=end_age, age=PEOPLE["recruitment_age"], score=NORMAL / 100)
    cohort = from_tables(people, DIAGNOSES, covariates=["age", "score"])
    assert cohort.baseline_columns == ("age", "score")


def test_guard_settings_apply_from_command_line(tmp_path, capsys):
    PEOPLE[:56].assign(prs_cad=np.where(IS_CODED, -9, NORMAL)[:56]).to_csv(tmp_path / "people.csv")
    DIAGNOSES.to_csv(tmp_path / "diagnoses.csv")
    settings = ["cohort.people_subset=true", "cohort.missing_codes={prs_cad:[-9]}"]
    assert not main(
        ["inspect", "cohort=tables", f"cohort.path={tmp_path}", "models=[cox]", *settings]
    )
    assert "cohort.missing_codes in 14 rows" in " ".join(capsys.readouterr().out.split())
