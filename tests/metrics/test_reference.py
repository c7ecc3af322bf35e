"""Agreement with R, scikit-survival and scikit-learn."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_curve
from sksurv.metrics import brier_score, concordance_index_ipcw, cumulative_dynamic_auc
from sksurv.util import Surv

from riskbench import metrics
from riskbench.metrics import Estimate, Outcomes

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "metrics"
EXPECTED = pd.read_csv(FIXTURE_DIRECTORY / "expected.csv")
METRICS_BY_R_NAME = {
    "auc_ipcw": metrics.auc,
    "auc_ipcw_conservative": partial(metrics.auc, conservative=True),
    "brier_conservative": partial(metrics.brier, conservative=True),
    "uno_c": metrics.c_index,
    "harrell_c": partial(metrics.c_index, method="harrell"),
    "observed_risk": lambda outcomes, _: metrics.observed_risk(outcomes),
    "censoring_survival": lambda outcomes, _: Estimate(outcomes.censoring_survival),
}


@cache
def load_case(case, horizon=10, weighted=False):
    table = pd.read_csv(FIXTURE_DIRECTORY / f"{case}.csv")
    return table, Outcomes(table.time, table.event, horizon, table.weight if weighted else None)


def get_metric(name):
    if name.startswith("net_benefit"):
        *_, method, threshold = name.split("_")
        method = method.replace("aj", "aalen_johansen")
        return partial(metrics.net_benefit, threshold=float(threshold), method=method)
    return METRICS_BY_R_NAME.get(name) or getattr(metrics, name)


@pytest.mark.parametrize("name", EXPECTED.metric.unique())
def test_every_value_and_standard_error_agrees_with_r(name):
    metric = get_metric(name)
    for row in EXPECTED[EXPECTED.metric == name].itertuples():
        table, outcomes = load_case(row.case, row.horizon, row.weighted)
        risks = table.assign(null_model=metrics.observed_risk(outcomes).value, treat_all=1, none=0)
        if row.model == "a_minus_b":
            actual = metrics.difference(
                metric(outcomes, risks.risk_a), metric(outcomes, risks.risk_b)
            )
        else:
            actual = metric(outcomes, risks[row.model])
        tolerance = 1e-6 if name.startswith("cal_") else 1e-9
        assert actual.value == pytest.approx(row.value, abs=tolerance), row
        assert np.isnan(row.se) or actual.se == pytest.approx(row.se, abs=tolerance), row


@pytest.mark.parametrize("case", ["complete", "censored"])
def test_agrees_with_scikit_survival_without_deaths_or_tied_times(case):
    table, outcomes = load_case(case)
    y, risk = Surv.from_arrays(table.event == 1, table.time), table.risk_a.to_numpy()
    reference = [
        cumulative_dynamic_auc(y, y, risk, [10])[0][0],
        brier_score(y, y, 1 - risk, [10])[1][0],
        concordance_index_ipcw(y, y, risk, tau=10)[0],
    ]
    actual = [
        metric(outcomes, risk).value for metric in (metrics.auc, metrics.brier, metrics.c_index)
    ]
    np.testing.assert_allclose(actual, reference, atol=1e-9)


@pytest.mark.parametrize("case", ["competing", "ties"])
def test_roc_curve_agrees_with_scikit_learn(case):
    table, outcomes = load_case(case, weighted=True)
    rates, sensitivity, _ = roc_curve(outcomes.case, table.risk_a, sample_weight=outcomes.ipcw)
    actual = metrics.roc_curve(outcomes, table.risk_a)
    reference = np.interp(actual.false_positive_rate, rates, sensitivity)
    np.testing.assert_allclose(actual.sensitivity, reference, atol=1e-9)
    assert (len(actual), actual.events.iloc[-1]) == (101, outcomes.events)


def test_the_decision_curve_agrees_with_r():
    table, outcomes = load_case("ties")
    curve = metrics.decision_curve(outcomes, table.risk_a).set_index("threshold")
    rows = EXPECTED.query("case == 'ties' and weighted == 0").set_index(["metric", "model"]).value
    for threshold in (0.05, 0.1, 0.2):
        point, expected = curve.loc[threshold], rows[f"net_benefit_ipcw_{threshold}"]
        assert point.net_benefit == pytest.approx(expected["risk_a"], abs=1e-9)
        assert point.treat_all == pytest.approx(expected["treat_all"], abs=1e-9)
        assert point.n == (table.risk_a >= threshold).sum()
