"""A run's complete report: its sections, files, escaping and disclosure control."""

import re
from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image
from pypdf import PdfReader

from riskbench import Study, evaluate
from riskbench.csv_tables import read_csv, write_csv
from riskbench.design import protocols
from riskbench.disclosure.settings import ReportSettings
from riskbench.io.manifest import read_manifest
from riskbench.report import RunMetadata, write_report
from riskbench.report.page import sanitize_file_name
from riskbench.report.rebuild import rebuild
from riskbench.report.style import COLOURS
from tests.report import planted
from tests.report.inspection import extract_text, find_leaks, inspect_page
from tests.toy_models import (
    filter_rows,
    get_single_row,
    make_column_model,
    make_known_risk_cohort,
    make_onset_cohort,
)

SECTIONS = [
    *("Summary", "Published results", "Discrimination", "Head-to-head comparison"),
    *("Paired differences", "Calibration", "Decision curves", "Clinical thresholds"),
    *("Landmark analysis", "Rolling risk", "Washout", "Strata", "Weighting"),
    *("Participants", "Methods"),
    "TRIPOD+AI checklist",
]
SECRETS = [planted.PRIVATE_PATH, "someone", "left.csv", "hunter2", "zanzibar"]


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run") / "report"
    write_report(directory, *planted.compute_results(), ReportSettings(published=True))
    return directory


def test_the_page_shows_every_section_with_no_request_and_no_error(report_directory):
    inspection = inspect_page(report_directory / "index.html")
    assert (inspection.headings, inspection.errors, inspection.requests) == (SECTIONS, [], [])
    assert all(name in inspection.text for name in planted.MARKUP)
    assert not {"b", "script"} & inspection.tags
    assert "Quoted, UK Biobank" in inspection.text


def test_no_id_path_or_small_count_is_in_any_file(report_directory):
    assert find_leaks(report_directory, planted.IDS, secrets=SECRETS) == []
    assert "unknown id: 20 or fewer" in extract_text(report_directory / "index.html")


def test_find_leaks_detects_ids_secrets_and_small_counts(tmp_path):
    write_csv(pd.DataFrame({"n": [500, 487]}), tmp_path / "a.csv")
    (tmp_path / "a.html").write_text(f"<p>7 people, such as {planted.IDS[0]}. People: 12</p>")
    (tmp_path / "a.json").write_text('{"a": [{"events": 3}], "b": "left.csv"}')
    assert len(find_leaks(tmp_path, planted.IDS, secrets=SECRETS)) == 6


def test_markup_in_names_is_escaped_in_figures_and_tables(report_directory):
    figure_text = extract_text(report_directory / "auc.pdf")
    assert all(name in figure_text for name in planted.MARKUP)
    assert set(planted.MARKUP) <= set(read_csv(report_directory / "auc.csv")["endpoint"])
    for path in report_directory.rglob("*.csv"):
        assert not re.search(r"(^|,)\"?=", path.read_text(), re.MULTILINE), path
    assert all(re.fullmatch(r"\w[\w-]*(\.\w+)?", path.name) for path in report_directory.rglob("*"))
    assert [sanitize_file_name(name) for name in planted.MARKUP] == ["b_x_b", "a_b", "1_1", "x"]


def test_each_figure_has_editable_text_beside_its_png_and_table(report_directory):
    figures = list(report_directory.glob("*.pdf"))
    assert len(figures) >= 12
    for path in figures:
        fonts = PdfReader(path).pages[0]["/Resources"]["/Font"].values()
        assert {font.get_object()["/Subtype"] for font in fonts} == {"/Type0"}
        assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
        assert len(read_csv(path.with_suffix(".csv")))
        assert "Simulated" not in extract_text(path)


def test_summary_uses_only_prospective_tasks(report_directory):
    text = extract_text(report_directory / "index.html")
    summary = text[text.index("Task") : text.index("Quoted")]
    assert re.search(r"(sharp|gaps) ranks first", summary)
    assert re.search(r"Compared with blurred, the AUC is significantly higher for sharp", summary)
    assert "rolling" not in summary.lower()
    assert re.search(r"(?s)in strata of site, 10-year risk: .*heterogeneity", summary)
    verdicts = filter_rows(
        read_csv(report_directory / "strata_site_verdicts.csv"),
        model="sharp",
        task="recruitment_10y",
    )
    verdict_by_level = dict(zip(verdicts["group"], verdicts["verdict"], strict=True))
    assert verdict_by_level["west"] == "better"
    assert verdict_by_level["<b>x</b>"] == "hidden for privacy"
    assert not read_csv(report_directory / "leaders.csv")["task"].str.contains("rolling").any()
    rolling = filter_rows(read_csv(report_directory / "rolling.csv"), task="rolling_2y")
    assert rolling["note"].str.contains("not prospective").all()


def test_head_to_head_uses_the_common_sample(report_directory):
    tables, _ = planted.compute_results()
    keys = {"model": "blurred", "task": "recruitment_10y", "endpoint": "common", "metric": "auc"}
    reported = get_single_row(read_csv(report_directory / "head_to_head_values.csv"), **keys).value
    common, model_specific = (
        get_single_row(tables[name], **keys, stratum="all").value
        for name in ("head_to_head", "metrics")
    )
    assert reported == round(common, 4) != round(model_specific, 4)


@pytest.mark.slow
def test_exported_directory_rebuilds_the_same_page(report_directory, tmp_path):
    rebuild([report_directory], tmp_path)
    for path in [report_directory / "index.html", *report_directory.rglob("*.csv")]:
        assert (tmp_path / path.relative_to(report_directory)).read_text() == path.read_text(), path
    assert (tmp_path / "methods_and_tables.docx").read_bytes() == (
        report_directory / "methods_and_tables.docx"
    ).read_bytes()


@pytest.mark.slow
def test_selected_model_keeps_its_colour(report_directory, tmp_path):
    rebuild([report_directory], tmp_path, endpoints=["common"], models=["sharp"])
    image = Image.open(tmp_path / "auc.png").convert("RGB")
    colours = {"#{:02X}{:02X}{:02X}".format(*colour) for _, colour in image.getcolors(1 << 16)}
    assert colours & set(COLOURS[:3]) == {COLOURS[1]}
    assert set(read_csv(tmp_path / "data" / "metrics.csv")["endpoint"]) == {"common"}


def render_report_text(directory, cohort, *study_protocols, simulated=False):
    study = Study(study_protocols, device="cpu")
    results = evaluate(cohort, {"only": make_column_model("risk")}, study)
    metadata = replace(
        RunMetadata.from_run(cohort, study, results, ["broken"], {}), simulated=simulated
    )
    write_report(directory, results.tables, metadata, ReportSettings())
    return extract_text(directory / "index.html")


def test_a_simulated_cohort_is_labelled_on_every_figure(tmp_path):
    text = render_report_text(
        tmp_path, make_known_risk_cohort(), protocols.recruitment([1]), simulated=True
    )
    assert re.search(r"\| only[ |]+0\.7", text)
    assert "There is no significant miscalibration" in text
    assert "failed and are excluded from the comparison: broken" in text
    figures = list(tmp_path.glob("*.pdf"))
    assert len(figures) > 4
    assert all("Simulated cohort" in extract_text(path) for path in figures)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        (protocols.rolling(2), "no model is ranked"),
        (protocols.dynamic(3), "1-year risk, pooled across landmarks"),
        (protocols.static(), "1-year risk, 10-year outcome"),
        (protocols.washout_years([0, 1], [2]), "1-year risk at year 2, no washout"),
    ],
)
def test_any_protocol_alone_has_a_page(protocol, expected, tmp_path):
    assert expected in render_report_text(tmp_path, make_known_risk_cohort(), protocol)


@pytest.mark.parametrize("simulated", [False, True])
def test_a_cohort_with_no_cases_has_a_page(simulated, tmp_path):
    cohort = make_onset_cohort(pd.Series([99.0] * 15), risk=0.1)
    text = render_report_text(tmp_path, cohort, protocols.recruitment([1]), simulated=simulated)
    assert "1-year risk. No AUC" in text
    assert simulated or find_leaks(tmp_path) == []


def test_the_document_has_every_table_and_every_link_has_a_target(report_directory):
    page = (report_directory / "index.html").read_text(encoding="utf-8")
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r' id="([^"]+)"', page))
    text = extract_text(report_directory / "methods_and_tables.docx")
    table_files = set(re.findall(r'class="scroll" id="([^"]+)"', page))
    assert set(re.findall(r"CSV file: (\S+\.csv)", text)) == table_files
    assert all(name in text for name in planted.MARKUP)
    assert "methods_and_tables.docx" in read_manifest(report_directory)
    checklist = pd.read_csv(report_directory / "tripod_ai_checklist.csv", index_col="item")
    assert set(checklist.loc[["20a", "21", "23a"], "status"]) == {"Reported"}
