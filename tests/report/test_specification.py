"""Methods describes the models and endpoints of the run, and nothing rare or private."""

import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from riskbench import Metrics, ModelDescription, Study, evaluate
from riskbench.cohorts.tables import from_tables
from riskbench.csv_tables import read_csv
from riskbench.design import splits
from riskbench.disclosure.settings import ReportSettings
from riskbench.report import RunMetadata
from riskbench.report.checklist import add_checklist_section
from riskbench.report.methods import add_methods_section
from riskbench.report.page import open_page
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.specification import Specification
from riskbench.report.view import ReportView
from tests.report.inspection import extract_text, find_leaks
from tests.toy_models import ONE_YEAR, Formula

METHOD = (
    "A network (Goff et al., 2014) with 3 layers, on cholesterol in mg/dL. It dropped 7 "
    "participants. It read /home/someone/x.csv. It skipped P0007. It saw kuru. "
    "Its key is hunter2."
)
SECRETS = ["someone", "kuru", "hunter2", "seldom_assay", "site=Oslo", "prs_secret"]
CONFIG = {
    "models": {"net": {"_target_": "my.Net", "key": "hunter2"}},
    "eligibility": {
        "_target_": "riskbench.Eligibility",
        "filter": {"sex": ["female", "male"], "recruitment_age": {"min": 40, "max": 70}},
    },
}


class DescribedModel(Formula):
    def describe(self):
        covariates = ["sex", "bmi", "prs_secret", "prs_b", "site=Oslo"]
        return ModelDescription(METHOD, covariates, ["gout", "kuru"], ["sbp_mmhg", "seldom_assay"])


def build_cohort():
    """Return 400 people, of whom 100 lack a BMI, and 2 have a rare code and a rare measurement."""
    rows = np.arange(400)
    person_ids = [*(f"P{row:04}" for row in rows[:-1]), "2014"]
    people = pd.DataFrame({"id": person_ids, "died": 0, "end_age": 62.0})
    people = people.assign(
        sex=np.where(rows % 2, "male", "female"),
        recruitment_age=50.0,
        bmi=np.where(rows % 4, 20 + rows / 40, np.nan),
        prs_secret=np.sin(rows),
        prs_b=np.cos(rows),
    )
    ids = people[["id"]]
    diagnoses = pd.concat(
        [ids[:150].assign(code="gout", age=50.5), ids[:2].assign(code="kuru", age=55.0)]
    )
    measurements = pd.concat(
        [ids.assign(name="sbp_mmhg"), ids[:2].assign(name="seldom_assay")]
    ).assign(age=49.0, value=120.0)
    endpoints = pd.DataFrame({"endpoint": "ill", "code": ["gout", "kuru", "scrapie"]})
    return from_tables(people, diagnoses, endpoints, measurements=measurements)


def run_models(models, **settings):
    """Return the tables of a run, and its metadata after a round trip through JSON."""
    cohort = build_cohort()
    study = Study(ONE_YEAR, splits.KFold(2), device="cpu", **settings)
    results = evaluate(cohort, models, study)
    metadata = RunMetadata.from_run(cohort, study, results, [], CONFIG)
    return results.tables, RunMetadata(**json.loads(json.dumps(asdict(metadata))))


def predict_by_id(history):
    return 0.5 - history.people["id"].str[1:].to_numpy(int) / 1000


@pytest.fixture(scope="module")
def run():
    models = {"net": DescribedModel(predict_by_id, learns=True), "pce": Formula(predict_by_id)}
    return run_models(models, metrics=Metrics(full=("auc", "brier")))


def write_sections(directory, tables, metadata, settings=None, models=None):
    """Write only Methods and the checklist, and return the document's text and the checklist."""
    results = RedactedResults.from_tables(tables, metadata, settings or ReportSettings())
    view = ReportView.from_results(results, models=models)
    with open_page(directory, "", simulated=False, manuscript_sections=["Methods"]) as page:
        add_methods_section(page, view)
        add_checklist_section(page, view)
    (directory / "about.json").write_text(json.dumps(asdict(results.metadata)))
    checklist = pd.read_csv(directory / "tripod_ai_checklist.csv", keep_default_na=False)
    return extract_text(directory / "methods_and_tables.docx"), checklist.set_index("item")


def test_methods_describes_the_run_without_anything_rare_or_private(run, tmp_path):
    text, _ = write_sections(tmp_path, *run, ReportSettings(labels={"net": "Network"}))
    expected = [
        "We evaluated Network and PCE in a cohort of about 400 participants",
        "sex (female or male) and age at recruitment (at least 40 and at most 70)",
        "Network. A network (Goff et al., 2014) with 3 layers, on cholesterol in mg/dL. "
        "Details not exported.",
        "The predictors were age, sex, BMI, 2 polygenic scores, the history of 2 diagnosis codes, "
        "2 further variables and repeated measurements (systolic blood pressure).",
        "[Author: describe the method, handling of missing values and predictors of PCE.]",
        "not applicable for BMI (25%).",
        "Overall accuracy was measured by the Brier score.",
        "gout, 2 rare codes (withheld)",
    ]
    assert [sentence for sentence in expected if sentence not in text] == []
    methods = text.partition("Supplementary tables")[0]
    absent = ["threshold", "Calibration", "strata", "Holm", "sampling weights", "decision curves"]
    assert [term for term in absent if term in methods] == []
    assert find_leaks(tmp_path, ["P0007"], secrets=SECRETS) == []


def test_a_lower_limit_names_what_is_no_longer_rare(run, tmp_path):
    text, _ = write_sections(tmp_path, *run, ReportSettings(1))
    assert "seldom_assay" in text
    definitions = read_csv(tmp_path / "endpoint_definitions.csv")
    assert definitions["codes"].tolist() == ["gout, kuru, 1 rare code (withheld)"]


def test_a_run_that_stored_no_specification_asks_the_author(run, tmp_path):
    text, checklist = write_sections(tmp_path, run[0], replace(run[1], specification={}))
    assert text.count("[Author: ") == 3
    assert checklist.loc["9a", "status"] == "Author to supply"
    assert "List each endpoint's codes" in checklist.loc["8a", "comment"]


def test_the_checklist_claims_only_what_the_page_has(run, tmp_path):
    _, checklist = write_sections(tmp_path, *run)
    assert (len(checklist), checklist.index.str.rstrip("abcdefg").nunique()) == (52, 27)
    # This page has no results, flow diagram or baseline characteristics.
    assert set(checklist.loc[["1", "14", "20a", "23a", "23b"], "status"]) == {"Author to supply"}
    assert checklist.loc["12a", ["status", "location"]].tolist() == [
        "Reported",
        "Methods: Validation",
    ]
    assert checklist.loc["9b", "comment"].endswith("placeholders in Methods.")
    assert "Some codes are withheld" in checklist.loc["8a", "comment"]
    assert "Not applicable" not in set(checklist["status"])


@pytest.mark.parametrize(
    ("model", "expected"),
    [("net", "12f 12g 20c 24"), ("pce", "9a 12a 12b 12c 12f 13 15 22 24 27a 27b")],
)
def test_items_apply_to_development_or_to_evaluation(run, tmp_path, model, expected):
    _, checklist = write_sections(tmp_path, *run, models=[model])
    assert " ".join(checklist.index[checklist["status"] == "Not applicable"]) == expected


def test_icd_definitions_are_grouped_by_rule_and_revision():
    people = pd.DataFrame({"id": ["a"], "sex": "male", "recruitment_age": 50.0, "end_age": 60.0})
    diagnoses = pd.DataFrame({"id": ["a"], "code": "I21.0", "age": 55.0, "vocabulary": "ICD10"})
    definitions = Specification.from_run(
        from_tables(people.assign(died=0), diagnoses), {}
    ).endpoints
    assert definitions["Atrial_Fib"].codes == {"ICD-10": ["I48*"], "ICD-9": ["4273*"]}
    assert definitions["ASCVD"].codes["Except ICD-9"] == ["4141*"]
    assert "I25*" in definitions["Hard_ASCVD"].codes["Cause of death, ICD-10"]
