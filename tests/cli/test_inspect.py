"""`riskbench inspect` summarises the cohort, and its saved tables reproduce the results."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

PERSON_COUNT = 300
ICD_SETTINGS = "cohort=tables cohort.path=icd cohort.vocabulary=ICD10 cohort.phecode_maps=map.csv"


@pytest.fixture
def riskbench_with_icd_tables(riskbench):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "id": range(PERSON_COUNT),
            "sex": ["F", "M"] * (PERSON_COUNT // 2),
            "recruitment_age": rng.uniform(45, 60, PERSON_COUNT),
        }
    )
    scores = {"total_chol_mgdl": 200, "hdl_mgdl": 50, "smoker": 0, "diabetes": 0, "bp_treated": 0}
    people = people.assign(end_age=75, died=people["id"] % 10 == 0, race="white", PC1=0.5, **scores)
    people["sbp_mmhg"] = np.where(people["id"] < 100, 130, np.nan)
    codes = ["I219"] * 120 + ["K746"] * 30 + ["E149"] * 5
    diagnoses = pd.DataFrame({"id": range(155), "code": codes, "age": rng.uniform(61, 70, 155)})
    Path("icd").mkdir()
    people.to_csv("icd/people.csv", index=False)
    diagnoses.to_csv("icd/diagnoses.csv", index=False)
    Path("icd/measurements.csv").write_text(
        "id,name,value,age\n1,ldl,2,30.5\n1,ldl,3,70.5\n2,ldl,7,70.5\n2,sbp_mmhg,1300,70.5\n"
    )
    Path("map.csv").write_text("ICD10,PheCode\nI21,411.2\n")
    return riskbench


def test_unmapped_codes_and_inputs_are_shown(riskbench_with_icd_tables):
    status, stdout, _ = riskbench_with_icd_tables(f"inspect {ICD_SETTINGS} models=[cox]")
    assert status == 0
    assert "Excluded: 35 diagnoses with no PheCode" in stdout
    assert re.findall(r"(\S+) +ICD10 +no PheCode +(\d+)", stdout) == [
        ("K74.6", "30"),
        ("E14.9", "5"),
    ]
    assert re.search(r"pce +2 +100 \(33.3%\)", stdout)
    assert re.search(r"prevent +0 +0 .*prevent: PREVENT needs people columns", stdout, re.DOTALL)
    # I21.9 is a case of ASCVD and Hard_ASCVD, and E14.9 of Diabetes, though it has no PheCode.
    assert re.search(r"cox +up to 3 +300 ", stdout)
    assert "Columns withheld from models: pc1\n" in stdout
    assert re.search(r"ldl +3 +2 \(0.7%\) +1 \(0.3%\) +4 +2 +3 +7", stdout)
    assert "Excluded: 1 measurements with an implausible value" in stdout
    assert "Measurements with an implausible value: sbp_mmhg (1)." in stdout


def test_saved_tables_give_the_same_metrics(riskbench_with_icd_tables):
    assert (
        riskbench_with_icd_tables(f"inspect {ICD_SETTINGS} models=[cox] save_tables=saved")[0] == 0
    )
    for name, cohort in {"a": ICD_SETTINGS, "b": "cohort=tables cohort.path=saved"}.items():
        assert (
            riskbench_with_icd_tables(
                f"run {cohort} models=[cox,pce] metrics=main hydra.run.dir={name}"
            )[0]
            == 0
        )
    assert Path("a/metrics.csv").read_text() == Path("b/metrics.csv").read_text()
    scored = pd.read_csv("a/metrics.csv").dropna(subset="value")
    assert ((scored["model"] == "pce") & (scored["endpoint"] == "Hard_ASCVD")).any()
    status, _, error = riskbench_with_icd_tables(
        f"inspect {ICD_SETTINGS} models=[cox] save_tables=saved"
    )
    assert (status, "already" in error) == (2, True)
