"""Rare codes are not named in the analysis report."""

import pandas as pd
import pytest

from riskbench.analyses import command
from riskbench.analyses.names import RARE
from riskbench.analyses.settings import Analyses
from riskbench.cohorts.tables import from_tables
from riskbench.models.aladynoulli import Aladynoulli
from tests.analyses.planted import simulate_planted_tables
from tests.report.inspection import extract_text, find_leaks


@pytest.mark.slow
def test_rare_code_is_absent_from_signature_names_and_sections(tmp_path, monkeypatch):
    people, diagnoses = simulate_planted_tables(600)
    rare = pd.DataFrame(
        {"id": people["id"][:9], "code": "seldom", "age": people["end_age"][:9] - 1}
    )
    cohort = from_tables(people, pd.concat([diagnoses, rare]))
    monkeypatch.setattr(
        "riskbench.analyses.names.rank_characteristic_diseases", lambda fit, index: ["seldom"]
    )
    model = Aladynoulli(signatures=2, max_epochs=2, direct_effects=False, recalibrate=False)
    settings = Analyses(only=["signatures", "heterogeneity", "pathways"], diseases=["seldom"])
    command.analyse(cohort, {"fit": model}, tmp_path, settings)
    assert find_leaks(tmp_path / "report", secrets=["seldom"]) == []
    assert "seldom" in extract_text(tmp_path / "tables" / "psi.csv")
    page = extract_text(tmp_path / "report" / "index.html")
    assert RARE in page
    assert "did not converge within max_epochs=2." in page
