"""The report's section on clinical thresholds."""

from dataclasses import replace

import pandas as pd

from riskbench.csv_tables import read_csv
from riskbench.disclosure.settings import ReportSettings
from riskbench.report.page import open_page
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.thresholds import add_thresholds_section
from riskbench.report.view import ReportView
from tests.disclosure.test_threshold_tables import build_run
from tests.report.inspection import extract_text, find_leaks
from tests.report.planted import MARKUP


def write_section(directory, results):
    with open_page(directory, "title", simulated=False) as page:
        add_thresholds_section(page, ReportView.from_results(results))
    return extract_text(directory / "index.html")


def test_one_endpoint_has_tables_of_direct_counts_against_the_reference(tmp_path):
    case, risks, tables, metadata = build_run(0)
    settings = ReportSettings(0, reference="noisy")
    text = write_section(tmp_path, RedactedResults.from_tables(tables, metadata, settings))
    is_common = pd.notna(risks["partial"])
    assert f"{100 * (risks['true'] >= 0.2)[case & is_common].mean():.1f} (" in text
    moved_up = (risks["true"] >= 0.2) & (risks["noisy"] >= 0.075) & (risks["noisy"] < 0.2)
    assert f"{100 * moved_up[case].mean():.2f}% ({moved_up[case].sum()})" in text
    for name in ("threshold_differences", "reclassification", "reclassification_table_true"):
        assert set(read_csv(tmp_path / f"{name}.csv")["reference"]) == {"noisy"}
    assert not list(tmp_path.glob("*.png"))


def test_many_endpoints_have_figures_with_names_as_text_and_no_small_count(tmp_path):
    results = RedactedResults.from_tables(*build_run(0)[2:], ReportSettings(reference="partial"))
    tables = {
        name: pd.concat([table.assign(endpoint=text) for text in MARKUP], ignore_index=True)
        for name, table in results.tables.items()
        if "task" in table and name != "flow"
    }
    text = write_section(tmp_path, replace(results, tables={**results.tables, **tables}))
    assert "suppressed" in text
    for page_text in (text, extract_text(tmp_path / "net_benefit_differences.pdf")):
        assert all(name in page_text for name in MARKUP)
    assert find_leaks(tmp_path) == []
