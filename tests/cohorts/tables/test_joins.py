"""Tests of joining PLINK files and other tables to the people by id."""

import pandas as pd
import pytest

from riskbench import UserError
from riskbench.cohorts.noise import noise
from riskbench.cohorts.tables import from_tables

PEOPLE = pd.DataFrame(
    {"id": [1, 2, 3], "sex": "F", "recruitment_age": 50, "end_age": 60, "died": [0, 0, 1]}
)
DIAGNOSES = pd.DataFrame({"id": [1], "code": "a", "age": 45})
SSCORE = (
    "#FID\tIID\tPHENO1\tALLELE_CT\tNAMED_ALLELE_DOSAGE_SUM\tSCORE1_AVG\tSCORE1_SUM\n"
    "9\t3\t2\t10\t4\t-1.5e-05\t7\n9\t1\t1\t10\t4\t0.25\t8\n-1\t-1\t1\t10\t4\t9\t9\n"
)


@pytest.fixture
def join_files(tmp_path):
    def build_cohort(files, people=PEOPLE, **settings):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        return from_tables(people, DIAGNOSES, join=[tmp_path / name for name in files], **settings)

    return build_cohort


def get_visible_values(cohort):
    return cohort.people[list(cohort.baseline_columns)].fillna("").to_dict("list")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("CAD.sscore", SSCORE, {"prs_cad": [0.25, "", -1.5e-5]}),
        (
            "all.sscore",
            "#IID\tT2D_SUM\tPRS_AF_SUM\tPC1_AVG\n2\t1\t2\t3\n",
            {"pc_1": ["", 3, ""], "prs_af": ["", 2, ""], "prs_t2d": ["", 1, ""]},
        ),
        ("cad.sscore.txt", SSCORE, {"prs_cad": [0.25, "", -1.5e-5]}),
        ("cad.tsv", SSCORE.replace("#FID\tIID", "X.FID\tX.IID"), {"prs_cad": [0.25, "", -1.5e-5]}),
        (
            "af.profile",
            " FID IID PHENO CNT CNT2 SCORE\n 1 2 -9 8 3 0.5\n",
            {"prs_af": ["", 0.5, ""]},
        ),
        (
            "aggregated_scores.txt",
            "sampleset\tIID\tDENOM\tPGS000001_SUM\tPGS000001_AVG\nx\t2\t4\t2\t0.5\n",
            {"prs_pgs000001": ["", 0.5, ""]},
        ),
        (
            "aggregated_scores.txt",
            "sampleset\tFID\tIID\tPGS\tSUM\tDENOM\tAVG\n"
            "x\t9\t3\tAF\t2\t4\t0.5\nx\t9\t1\tCAD\t1\t4\t0.25\nx\t9\t1\tAF\t-4\t4\t-1\n",
            {"prs_af": [-1, "", 0.5], "prs_cad": [0.25, "", ""]},
        ),
        (
            "x_pgs.txt",
            "sampleset IID PGS SUM Z_norm1 Z_norm2\nreference 1 AF 9 9 9\nx 1 AF 5 2 1.5\n",
            {"prs_af": [1.5, "", ""]},
        ),
        ("a.txt", "#IID\tsbp_avg\tbmi\n1\t120\t25\n", {"bmi": [25, "", ""]}),
        ("a.eigenvec", "#IID\tPC1\n2\t.5\n1\t-.5\n", {"pc_1": [-0.5, 0.5, ""]}),
        ("a.eigenvec", "7 2 1 2\r\n7 1 3 4\r\n", {"pc_1": [3, 1, ""], "pc_2": [4, 2, ""]}),
        ("a.txt", "  FID  IID  PC1\n    7    2   NA\n    7    3  0.5\n", {"pc_1": ["", "", 0.5]}),
        ("a.csv", "Visit 1\neid;BMI;Note\n3;27,5;x\n", {"bmi": ["", "", 27.5]}),
    ],
)
def test_files_join_by_id(join_files, name, text, expected):
    cohort = join_files({name: text})
    assert get_visible_values(cohort) == expected
    assert "pheno1" not in cohort.people
    assert any(f"{name} has no row for" in note for note in cohort.source.notes)
    assert len(cohort.source.hashes) == 1


def test_joined_columns_are_visible_only_if_declared(join_files):
    files = {"a.csv": "id,diet,site,sex,died\n1,2.5,x,M,0\n2,1,y,M,0\n3,0,x,M,1\n"}
    cohort = join_files(files, covariates=["diet"])
    assert get_visible_values(cohort) == {"diet": [2.5, 1, 0]}
    assert cohort.people["site"].tolist() == ["x", "y", "x"]
    assert cohort.people["died"].sum() == 1
    assert "a.csv cannot change the cohort's died, sex." in cohort.source.notes


@pytest.mark.parametrize(
    ("key", "consistent", "conflicting"),
    [
        ("died", "3,yes", "1,yes"),
        ("death_date", "3,2015-03-25", "1,2015-03-25"),
        ("end_age", "1,60", "1,55"),
    ],
)
def test_joined_follow_up_must_agree_with_the_cohort(join_files, key, consistent, conflicting):
    cohort = join_files({"a.csv": f"id,{key},bmi\n{consistent},25\n2,,26\n"})
    assert cohort.people["died"].tolist() == [False, False, True]
    with pytest.raises(UserError, match=f"a.csv, column '{key}': 1 row"):
        join_files({"a.csv": f"id,{key},bmi\n{conflicting},25\n2,,26\n"})


def test_joined_components_replace_all_existing_components(join_files):
    cohort = join_files({"a.eigenvec": "#IID\tPC1\n1\t5\n"}, PEOPLE.assign(pc_1=1.0, pc_2=2.0))
    assert get_visible_values(cohort) == {"pc_1": [5, "", ""]}
    assert "a.eigenvec replaces the cohort's pc_1, pc_2." in cohort.source.notes


def test_numeric_pgs_column_is_a_covariate_not_a_score_name(join_files):
    cohort = join_files({"a.csv": "id,pgs,sum\n1,0.5,7\n2,-1e-2,8\n"}, covariates=["pgs"])
    assert get_visible_values(cohort) == {"pgs": [0.5, -0.01, ""]}


def test_simulated_cohorts_support_join(tmp_path):
    (tmp_path / "a.csv").write_text("id,diet\np2,4\n")
    assert get_visible_values(noise(3, join=[tmp_path / "a.csv"], covariates=["diet"])) == {
        "diet": ["", 4, ""]
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "id,bmi\n1,20\n1,21\n"}, "a.csv, column 'id': 1 row with a duplicate id"),
        ({"a.csv": "id,bmi\n11,20\n"}, "no id belongs to a person"),
        ({"a.csv": "id,bmi\n01,20\n2,20\n"}, "but for its zeros"),
        ({"a.csv": "who,bmi\n1,20\n"}, "no column 'id' or 'IID'"),
        ({"a.csv": "id,bmi\n"}, "it has no rows"),
        ({"a.csv": "id,bmi\n1,20\n", "b.csv": "id,bmi\n2,20\n"}, "b.csv would replace it"),
        ({"cad_chr1.sscore": SSCORE, "cad_chr2.sscore": SSCORE}, "averages cannot be added"),
        ({"cad_chr1.txt": SSCORE, "cad_chr2.txt": SSCORE}, "averages cannot be added"),
        ({"a.csv": "sampleset,IID,PGS,SUM\nx,1,AF,1\ny,1,AF,2\n"}, "a second value of one score"),
        ({"a.csv": "IID,PGS,SUM\n1,,1\n"}, "no score name"),
        ({"a.csv": "IID,PGS,SUM\n"}, "no rows of scores"),
        ({"a.sscore": "#IID\tALLELE_CT\n1\t2\n"}, "no column such as SCORE1_AVG"),
    ],
)
def test_invalid_join_raises_user_error(join_files, files, message):
    with pytest.raises(UserError, match=message):
        join_files(files)
