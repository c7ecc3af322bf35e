"""The tutorial, from the NAFLD data to the manuscript's tables."""

import re

import numpy as np
import pandas as pd
import pytest
from docx import Document

from riskbench.csv_tables import read_csv
from tests.examples import run_examples
from tests.layout import ROOT

PAGE = ROOT / "docs" / "tutorial.md"


@pytest.mark.slow
def test_tutorial_produces_the_manuscript_tables(tmp_path, monkeypatch):
    run_examples(PAGE, tmp_path, monkeypatch)
    report = tmp_path / "study" / "report"
    tables = [
        " | ".join(table._tbl.xpath(".//w:t/text()"))
        for table in Document(report / "methods_and_tables.docx").tables
    ]
    for pattern in (
        r"Event \(n=740\).*Age at recruitment",
        r"Difference from Conventional \(95% CI\).*ALADYNOULLI",
        "Sensitivity.*Specificity.*PPV.*NPV.*MI or stroke.*7.5%",
        "Event NRI.*Non-event NRI",
        "Conventional category",
    ):
        assert any(re.search(pattern, table) for table in tables), pattern
    assert len(read_csv(report / "tripod_ai_checklist.csv")) >= 27

    keys = ["endpoint", "model"]
    overview = read_csv(report / "overview_by_endpoint.csv").set_index(keys).sort_index()
    from_python = pd.read_csv(tmp_path / "auc_by_endpoint.csv").set_index(keys).sort_index()
    columns = ["value", "difference", "oe_ratio", "n"]
    np.testing.assert_allclose(from_python[columns], overview[columns].astype(float), atol=1e-5)
    quoted_aucs = re.findall(r"^\| (?:Conv|Cox w|ALADY).*", PAGE.read_text("utf-8"), re.MULTILINE)
    values = [float(value) for row in quoted_aucs for value in re.findall(r"\| (0\.\d{3})", row)]
    expected = overview["value"].unstack("endpoint").loc[["cox", "cox_history", "aladynoulli"]]
    np.testing.assert_allclose(values, expected.to_numpy().ravel(), atol=0.003)

    assert "code:diabetes" in set(read_csv(tmp_path / "final" / "coefficients.csv")["term"])
    contributions = read_csv(tmp_path / "prediction" / "explanations" / "contributions.csv")
    assert {"diabetes", "hdl_mgdl", "bmi"} <= set(contributions["term"])
