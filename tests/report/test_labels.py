"""Display names and the choice of the reference: defaults, validation, escaping and rebuilding."""

import json
import logging

import pandas as pd
import pytest

from riskbench import Metrics, Study, evaluate
from riskbench.cli import main
from riskbench.cli.messages import BUILTIN_CONFIG_DIRECTORY
from riskbench.cohorts.coding.phecodes import load_icd_endpoints
from riskbench.core.errors import UserError
from riskbench.csv_tables import read_csv
from riskbench.disclosure.model_details import AGE_COLUMNS
from riskbench.disclosure.settings import ReportSettings
from riskbench.report import RunMetadata, figures, validate_report_settings, write_report
from riskbench.report.default_labels import MODEL_LABELS
from riskbench.report.directories import load_results
from riskbench.report.labels import Labels
from riskbench.report.metadata import describe_tasks
from riskbench.report.rebuild import rebuild
from riskbench.report.view import ReportView
from tests.report.inspection import extract_text
from tests.toy_models import (
    ALL_PROTOCOLS,
    AUC_ONLY,
    ONE_YEAR,
    make_column_model,
    make_known_risk_cohort,
)

MARKUP_LABELS = {
    "sharp": "<b>$a_b$</b>",
    "ill": "=1+1 ../$\\frac$",
    "recruitment_1y": "<i>Year $1$</i>",
    "auc": "C & $^$",
    "site": "<u>Centre</u>",
    "site=west": "$W_1$",
}


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    cohort = make_known_risk_cohort(1500, site=["east", "west"] * 748 + ["tiny"] * 4)
    study = Study(ONE_YEAR, strata=["site"], metrics=Metrics(full=("oe_ratio",)), device="cpu")
    models = {"sharp": make_column_model("risk"), "pce": make_column_model("risk_blurred")}
    results, directory = evaluate(cohort, models, study), tmp_path_factory.mktemp("report")
    metadata = RunMetadata.from_run(cohort, study, results, [], {})
    settings = ReportSettings(reference="pce", labels={**MARKUP_LABELS, "tiny": "Faroe Islands"})
    write_report(directory, results.tables, metadata, settings)
    return directory


def test_built_in_names_have_distinct_labels():
    tasks = describe_tasks(Study(ALL_PROTOCOLS))
    names = {
        "model": [path.stem for path in (BUILTIN_CONFIG_DIRECTORY / "models").glob("*.yaml")],
        "task": [*tasks, "dynamic_pooled", "dynamic_median"],
        "endpoint": load_icd_endpoints()["endpoint"].unique(),
    }
    labels = Labels.from_names(names, {}, tasks, ["rolling_10y"], {"Stroke": "Stroke (or TIA)"})
    assert set(names["model"]) <= set(MODEL_LABELS)
    for kind, kind_names in names.items():
        texts = labels.get_all(kind, kind_names)
        assert (len(set(texts)), [text for text in texts if "_" in text]) == (len(texts), [])
    assert labels.get_all("task", ["recruitment_10y", "washout_3m_1y", "rolling_10y"]) == [
        "10-year risk",
        "1-year risk, 3-month washout",
        "Rolling 10-year risk (not prospective)",
    ]
    endpoints = labels.get_all("endpoint", ["Heart_Failure", "Stroke"])
    assert endpoints == ["Heart failure", "Stroke (or TIA)"]


def test_names_with_one_default_label_stay_distinct():
    names = {"endpoint": ["afib", "Atrial_Fib"], "stratum": ["a=yes", "a=Yes", "b=yes"]}
    labels = Labels.from_names(names, {}, {}, (), {})
    assert len(set(labels.get_all("endpoint", names["endpoint"]))) == 2
    assert labels.get_all("stratum", names["stratum"]) == ["Yes (a=yes)", "Yes (a=Yes)", "Yes"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"reference": "PCE"},
            "report.reference is 'PCE', which is not among the models: cox, pce",
        ),
        ({"reference": ["pce"]}, "must be the name of one model"),
        ({"labels": {"cox": "X", "ill": " x"}}, "gives both cox and ill the label"),
        ({"labels": {"cox": "PCE"}}, "cox and pce would share the label 'PCE'"),
        ({"labels": {"recruitment_1y": "10-year risk"}}, "recruitment_1y and recruitment_10y"),
        ({"labels": {"cox": " "}}, "labels.cox must be text"),
        ({"labels": ["cox"]}, "must map names to labels"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    cohort = make_known_risk_cohort(30)
    with pytest.raises(UserError, match=message):
        validate_report_settings(ReportSettings(**settings), cohort, Study(), ["cox", "pce"])


def test_labels_stay_text_and_files_keep_names(report_directory):
    page = (report_directory / "index.html").read_text(encoding="utf-8")
    text = extract_text(report_directory / "index.html")
    assert [tag for tag in ("<b>", "<i>", "<u>") if tag in page] == []
    figure_text = extract_text(report_directory / "strata_site_differences.pdf")
    for label in (*MARKUP_LABELS.values(), "PCE"):
        assert (label in text, label in figure_text) == (True, True), label
    for path in report_directory.glob("*.pdf"):
        assert not {"sharp", "pce", "ill", "recruitment_1y"} & set(extract_text(path).split()), path
    for path in report_directory.rglob("*.csv"):
        assert "$" not in path.name + path.read_text(encoding="utf-8"), path
    row = read_csv(report_directory / "overview.csv").iloc[1]
    assert list(row[["model", "reference", "endpoint"]]) == ["sharp", "pce", "ill"]


def test_inputs_are_labelled_and_a_suppressed_sample_is_not_called_small(tmp_path):
    cohort, study = make_known_risk_cohort(60), Study(ONE_YEAR, metrics=AUC_ONLY, device="cpu")
    results = evaluate(cohort, {"pce": make_column_model("risk")}, study)
    task, inputs = study.tasks[0].name, ["hdl_mgdl", "sbp_mmhg (cox)"]
    ages = dict.fromkeys(AGE_COLUMNS, 1.0) | {"people": 60, "missing": 0}
    reasons = ["no prediction: hdl_mgdl missing", "sex or sbp_mmhg is unknown"]
    tables = results.tables | {
        "input_ages": pd.DataFrame({"model": "pce", "task": task, "input": inputs, **ages}),
        "shortfalls": pd.DataFrame({"model": "pce", "reason": reasons, "people": 30}),
    }
    metadata = RunMetadata.from_run(cohort, study, results, [], {})
    write_report(tmp_path, tables, metadata, ReportSettings(labels={"sbp_mmhg": "<i>SBP"}))
    text = " ".join(extract_text(tmp_path / "index.html").replace("|", " ").split())
    assert "HDL cholesterol (mg/dL) <i>SBP (cox)" in text
    assert "no prediction: HDL cholesterol (mg/dL) missing" in text
    assert "sex or <i>SBP is unknown" in text
    assert "PCE suppressed" in text
    assert read_csv(tmp_path / "shortfalls.csv")["reason"].tolist() == reasons


def test_the_label_of_a_suppressed_level_is_not_exported(report_directory):
    record = json.loads((report_directory / "report.json").read_text(encoding="utf-8"))
    assert record["settings"]["labels"] == MARKUP_LABELS


def test_figures_are_returned_without_a_page(report_directory):
    view = ReportView.from_results(load_results(report_directory))
    for draw in (
        figures.draw_discrimination,
        figures.draw_differences,
        figures.draw_roc_curves,
        figures.draw_calibration,
        figures.draw_decision_curves,
        lambda view: figures.draw_subgroups(view, "site"),
    ):
        figure = draw(view)
        # Mathtext would raise on the endpoint's label.
        figure.draw_without_rendering()
        assert MARKUP_LABELS["ill"] in [text.get_text() for text in figure.texts]
        assert MARKUP_LABELS["sharp"] in [text.get_text() for text in figure.legends[0].texts]
    assert figures.draw_subgroups(view, "absent") is None


def test_a_rebuild_changes_the_reference_and_adds_labels(report_directory, tmp_path, capsys):
    command = ["report", str(report_directory), "--out", str(tmp_path)]
    assert main([*command, "--reference", "sharp", "--display-name", "pce", "Pooled"]) == 0
    assert (
        f"Compared with {MARKUP_LABELS['sharp']}, the {MARKUP_LABELS['auc']} is significantly "
        "lower for Pooled" in extract_text(tmp_path / "index.html")
    )
    assert main([*command, "report.reference=pce"]) == 2
    assert "use --reference" in capsys.readouterr().err
    for options, message in [
        ({"reference": "cox"}, "--reference is 'cox'"),
        ({"reference": "pce", "models": ["sharp"]}, "not among the models: sharp"),
        ({"display_names": {"cox": "X"}}, "nothing in the report is named cox"),
        ({"display_names": {"sharp": "PCE"}}, "would share the label"),
    ]:
        with pytest.raises(UserError, match=message):
            rebuild([report_directory], tmp_path, **options)


def test_a_missing_reference_is_replaced_and_an_unused_label_is_reported(
    tmp_path, caplog, monkeypatch
):
    # Hydra removes the root logger's handlers.
    monkeypatch.setattr(logging.getLogger("riskbench"), "handlers", [caplog.handler])
    cohort, study = make_known_risk_cohort(60), Study(ONE_YEAR, metrics=Metrics(detailed=()))
    results = evaluate(cohort, {"cox": make_column_model("risk")}, study)
    metadata = RunMetadata.from_run(cohort, study, results, ["pce"], {})
    settings = ReportSettings(0, reference="pce", labels={"xoc": "X"})
    write_report(tmp_path, results.tables, metadata, settings)
    assert "PCE, has no results in this report, so Cox is" in extract_text(tmp_path / "index.html")
    assert "nothing in the report is named xoc" in caplog.text
