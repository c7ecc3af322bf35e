"""Prediction for new people with a fixed model."""

import pandas as pd
import pytest

from riskbench import Context, ModelError, deployment, predict
from tests.toy_models import Formula, make_known_risk_cohort


def test_predict_rejects_risks_outside_unit_interval():
    with pytest.raises(ModelError, match=r"Formula predicted .* impossible risks, such as 7"):
        predict(Formula(lambda history: 7.0), make_known_risk_cohort(20))


def test_concatenated_chunks_equal_unchunked_predictions(monkeypatch):
    monkeypatch.setattr(deployment, "MAX_CHUNK_ROWS", 16)
    model, cohort = Formula(lambda history: history.people["risk"]), make_known_risk_cohort(20)
    chunks = list(deployment.predict_in_chunks(model, cohort, (1, 10), Context(()), "formula"))
    assert [len(chunk) for chunk in chunks] == [16, 16, 8]
    expected = predict(model, cohort)
    assert expected["risk"].nunique() > 10
    pd.testing.assert_frame_equal(
        pd.concat(chunks, ignore_index=True).astype(object), expected.astype(object)
    )
