"""Endpoint labels, and the remark on constant predictions, in a run's output."""

import numpy as np
import pandas as pd
import pytest

from riskbench import RiskModel, evaluate
from riskbench.cohorts.tables import from_tables
from riskbench.evaluation.constant_risks import CONSTANT_RISK_REMARK

LABEL = "Stroke (ischaemic or TIA)"
RUN = "cohort=tables cohort.path=data cohort.vocabulary=ICD10 models=[cox]"


class ConstantInWomen(RiskModel):
    def fit(self, train, context):
        pass

    def predict(self, history, windows):
        by_sex = np.where(history.people["sex"] == "female", 0.1, 0.0)
        return np.tile(by_sex[:, None, None], (1, 2, len(windows)))


def test_constant_predictions_are_reported(tables):
    endpoints = pd.DataFrame({"endpoint": ["All", "Women"], "code": "common", "sex": ["both", "F"]})
    results = evaluate(from_tables(**tables(), endpoints=endpoints), {"flat": ConstantInWomen()})
    auc = results.tables["metrics"].query("metric == 'auc'")
    is_flagged = auc["note"].str.contains(CONSTANT_RISK_REMARK)
    assert is_flagged.groupby(auc["endpoint"]).mean().to_dict() == {"All": 0, "Women": 1}
    assert CONSTANT_RISK_REMARK in " ".join(results.notes["flat"])


@pytest.fixture
def stroke_tables(tables):
    diagnoses = tables()["diagnoses"].query("code == 'common'")
    tables(diagnoses=diagnoses.assign(code="I63.9"))


def test_inspect_shows_labels(riskbench, stroke_tables, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert LABEL in riskbench(f"inspect {RUN}")[1]


@pytest.mark.slow
def test_pages_show_labels_and_files_keep_names(riskbench, stroke_tables, tmp_path):
    assert riskbench(f"run -m {RUN} seed=0,1 split.folds=2 hydra.sweep.dir=out")[0] == 0
    assert riskbench("report out/0 --out single")[0] == 0
    assert LABEL in (tmp_path / "single/index.html").read_text(encoding="utf-8")
    tables = [path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.csv")]
    assert any(",Stroke," in text for text in tables)
    assert not any(LABEL in text for text in tables)
