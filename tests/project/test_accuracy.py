"""Discrimination, calibration and cluster recovery of the default ALADYNOULLI estimator."""

import numpy as np
import pytest

from riskbench import Metrics, Study, evaluate
from riskbench.cohorts.tables import from_tables
from riskbench.design.splits import KFold
from riskbench.models.aladynoulli import Aladynoulli
from riskbench.scoring.overview import build_overview
from tests.accuracy import (
    MODELS,
    compare_models,
    compute_oracle_ari,
    compute_recovery_ari,
    is_calibrated,
)
from tests.delphi import read_delphi_tables

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("cohort", ["nafld", "simulated", "delphi"])
def test_default_matches_cox_history_auc_and_is_calibrated(cohort, request):
    if cohort == "delphi":
        request.getfixturevalue("shared")
    models = {name: MODELS[name] for name in ("aladynoulli", "cox_history", "cox")}
    metrics = compare_models(cohort, models).metrics
    summary = build_overview(metrics, "auc").set_index(["model", "task"])
    aladynoulli = summary.loc["aladynoulli"]
    assert (aladynoulli["endpoints"] == summary.loc["cox", "endpoints"]).all()
    auc_difference = aladynoulli["mean"] - summary.loc["cox_history", "mean"]
    assert auc_difference["recruitment_10y"] > 0
    # At one year the AUCs are nearly equal, as docs/accuracy.md shows.
    assert auc_difference["recruitment_1y"] > -0.005
    assert aladynoulli["mean"]["recruitment_1y"] >= summary["mean"]["cox", "recruitment_1y"] + 0.03
    assert aladynoulli["oe_ratio"].between(0.85, 1.15).all()
    assert is_calibrated(metrics)["aladynoulli"].mean() >= 0.9


def test_early_stopping_matches_converged_auc_with_ten_diseases(shared):
    people, diagnoses, _ = read_delphi_tables(shared)
    people = people[people["split"] == "train"]
    diagnoses = diagnoses[diagnoses["id"].isin(people["id"])]
    common_codes = diagnoses["code"].value_counts().index[:10]
    cohort = from_tables(people, diagnoses[diagnoses["code"].isin(common_codes)])
    models = {"default": Aladynoulli(), "converged": Aladynoulli(tolerance=0)}
    metrics = evaluate(cohort, models, Study(split=KFold(2), metrics=Metrics(full=[]))).metrics
    aucs = build_overview(metrics, "auc").set_index(["model", "task"])["mean"]
    assert (aucs["converged"] - aucs["default"] < 0.002).all()


def test_cluster_recovery_is_close_to_oracle_ari():
    mean_ari = np.mean(
        [compute_recovery_ari(Aladynoulli(direct_effects=False), seed) for seed in range(10)]
    )
    assert mean_ari >= np.mean([compute_oracle_ari(seed) for seed in range(10)]) - 0.03
