"""Censoring weights from a Cox model: reference values, known truths and degenerate input."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskbench import UserError, metrics
from riskbench.metrics import Outcomes
from riskbench.metrics.censoring import CensoringWarning
from tests.metrics.censoring_scenarios import (
    HORIZON,
    SCENARIOS,
    sample_dropout_times,
    simulate_outcomes,
)

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "metrics"
PEOPLE = pd.read_csv(FIXTURE_DIRECTORY / "cox_censoring.csv")
COVARIATES = PEOPLE[["age", "male", "count"]]
WEIGHTED_METRICS = ("auc", "c_index", "brier", "ipa", "oe_ratio", "cal_intercept", "cal_slope")


def build_outcomes(time=PEOPLE.time, weight=None, covariates=COVARIATES):
    return Outcomes(time, PEOPLE.event, HORIZON, weight, censoring_covariates=covariates)


def compute_estimates(outcomes, risk):
    return {name: getattr(metrics, name)(outcomes, risk) for name in WEIGHTED_METRICS}


@cache
def compute_true_values():
    estimates = compute_estimates(*simulate_outcomes(np.random.default_rng(1), 500_000))
    exact = {"oe_ratio": 1.0, "cal_intercept": 0.0, "cal_slope": 1.0}
    return {name: estimate.value for name, estimate in estimates.items()} | exact


def test_values_and_standard_errors_agree_with_risk_regression():
    outcomes = build_outcomes()
    for row in pd.read_csv(FIXTURE_DIRECTORY / "cox_censoring_expected.csv").itertuples():
        estimates = {
            name: getattr(metrics, row.metric)(
                outcomes, PEOPLE[name], conservative=row.conservative
            )
            for name in ("risk_a", "risk_b")
        }
        estimates["b_minus_a"] = metrics.difference(estimates["risk_b"], estimates["risk_a"])
        assert estimates[row.model].value == pytest.approx(row.value, abs=1e-6), row
        assert estimates[row.model].se == pytest.approx(row.se, rel=1e-4), row


def test_weighted_coefficients_with_tied_times_agree_with_coxph():
    (fit,) = build_outcomes(np.ceil(PEOPLE.time), PEOPLE.weight).censoring_model.fits
    expected = pd.read_csv(FIXTURE_DIRECTORY / "cox_censoring_tied.csv")["coefficient"]
    np.testing.assert_allclose(fit.coefficients / COVARIATES.std(ddof=0), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("time", "tolerance"), [(PEOPLE.time, 0.002), (np.ceil(PEOPLE.time), 0.05)]
)
@pytest.mark.parametrize("name", ["oe_ratio", "cal_slope"])
def test_influence_is_the_derivative_with_respect_to_a_persons_weight(time, tolerance, name):
    def estimate_metric(weight):
        return getattr(metrics, name)(build_outcomes(time, weight), PEOPLE.risk_a)

    influence, step = estimate_metric(PEOPLE.weight).influence, 0.01
    for row in range(20):
        change = step * (PEOPLE.index == row)
        upper, lower = (
            estimate_metric(PEOPLE.weight * (1 + sign * change)).value for sign in (1, -1)
        )
        derivative = (upper - lower) / (2 * step)
        assert influence[row] == pytest.approx(derivative, abs=tolerance * influence.std())


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_true_risk_has_unbiased_oe_ratio_and_auc(scenario):
    outcomes, risk = simulate_outcomes(np.random.default_rng(0), 100_000, SCENARIOS[scenario])
    assert metrics.oe_ratio(outcomes, risk).value == pytest.approx(1, abs=0.025)
    assert metrics.auc(outcomes, risk).value == pytest.approx(
        compute_true_values()["auc"], abs=0.007
    )


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["age", "sex", "history", "quadratic_age"])
def test_intervals_cover_the_true_values(scenario):
    rng, truth = np.random.default_rng(0), compute_true_values()
    replicates = [
        compute_estimates(*simulate_outcomes(rng, 2000, SCENARIOS[scenario])) for _ in range(600)
    ]
    assert 0.97 <= np.mean([replicate["oe_ratio"].value for replicate in replicates]) <= 1.03
    for name, value in truth.items():
        coverage = np.mean(
            [replicate[name].lower <= value <= replicate[name].upper for replicate in replicates]
        )
        assert 0.92 <= coverage <= 0.98, name


def test_curves_use_the_censoring_model():
    outcomes, risk = simulate_outcomes(np.random.default_rng(0), 100_000, SCENARIOS["age"])
    calibration = metrics.calibration_curve(outcomes, risk, bins=2)
    np.testing.assert_allclose(calibration.observed_risk, calibration.mean_risk, rtol=0.03)
    point = metrics.decision_curve(outcomes, risk, [0.3]).iloc[0]
    assert point.net_benefit == pytest.approx(np.maximum(risk - 0.3, 0).mean() / 0.7, abs=0.004)
    assert point.treat_all == pytest.approx(metrics.net_benefit(outcomes, risk * 0 + 1, 0.3).value)
    roc = metrics.roc_curve(outcomes, risk)
    area = np.trapezoid(roc.sensitivity, roc.false_positive_rate)
    assert area == pytest.approx(compute_true_values()["auc"], abs=0.007)


def test_the_c_index_matches_a_sum_over_all_pairs():
    outcomes, risk = simulate_outcomes(np.random.default_rng(0), 2000, SCENARIOS["age"])
    concordant = total = 0.0
    for row in np.flatnonzero(outcomes.case):
        weight = outcomes.compute_relative_weight(np.full(outcomes.n, outcomes.time[row]))
        weight *= weight[row] / outcomes.censoring_or_death_survival[row] ** 2
        weight *= outcomes.time > outcomes.time[row]
        concordant, total = concordant + weight @ (risk < risk[row]), total + weight.sum()
    assert metrics.c_index(outcomes, risk).value == pytest.approx(concordant / total, abs=1e-3)


def test_estimates_are_invariant_to_row_order():
    rng = np.random.default_rng(0)
    outcomes, risk = simulate_outcomes(rng, 4000, SCENARIOS["age_and_early_end"])
    assert len(outcomes.censoring_model.fits) > 1
    order = rng.permutation(outcomes.n)
    shuffled = compute_estimates(outcomes.take_rows(order), risk[order])
    for name, expected in compute_estimates(outcomes, risk).items():
        assert shuffled[name].value == pytest.approx(expected.value, abs=1e-9)
        assert shuffled[name].se == pytest.approx(expected.se, abs=1e-9)


def test_extreme_weights_are_reported_and_not_truncated():
    rng = np.random.default_rng(0)
    group = np.arange(4000) < 2000
    onset, end = rng.exponential(50, 4000), rng.exponential(np.where(group, 2.5, 100))
    outcomes = Outcomes(np.minimum(onset, end), onset < end, HORIZON, censoring_covariates=group)
    assert outcomes.max_censoring_weight == pytest.approx(np.exp(4), rel=0.3)
    for estimate in compute_estimates(outcomes, rng.random(4000)).values():
        assert CensoringWarning.EXTREME_WEIGHTS.value in estimate.note
    assert not metrics.auc_binary(outcomes, onset).note
    assert build_outcomes().censoring_warning is None


def test_positivity_violation_rescales_weights_and_adds_note():
    def draw_censoring(rng, age, male, diagnosis_count, marker):
        region = rng.random(len(age)) < 0.3
        diagnosis_count[:] = (
            region  # The outcomes are drawn already, so the region only sets censoring.
        )
        return np.minimum(sample_dropout_times(rng, 0.8 * age - 1), np.where(region, 5.0, 20.0))

    outcomes, risk = simulate_outcomes(np.random.default_rng(0), 50_000, draw_censoring)
    estimate = metrics.oe_ratio(outcomes, risk)
    assert estimate.value == pytest.approx(1, abs=0.03)
    assert estimate.note == CensoringWarning.NO_POSITIVITY.value
    assert outcomes.ipcw.sum() == pytest.approx(outcomes.n)


def test_missing_values_get_an_indicator():
    missing = (PEOPLE["count"] > 3).to_numpy()
    age = PEOPLE.age.mask(missing)
    expected = build_outcomes(covariates=np.column_stack([age.fillna(0), missing]))
    np.testing.assert_allclose(build_outcomes(covariates=age).ipcw, expected.ipcw, rtol=1e-6)


def test_collinear_and_constant_covariates_do_not_affect_weights():
    extended = COVARIATES.assign(months=12 * PEOPLE.age, constant=3, unknown=np.nan)
    np.testing.assert_allclose(build_outcomes(covariates=extended).ipcw, build_outcomes().ipcw)


def test_zero_weight_rows_do_not_affect_censoring_weights():
    included = np.arange(len(PEOPLE)) % 3 > 0
    weighted, subset = build_outcomes(weight=included), build_outcomes().take_rows(included)
    np.testing.assert_allclose(weighted.ipcw[included], subset.ipcw, rtol=1e-6)


@pytest.mark.parametrize("rows", [slice(0), slice(20), (PEOPLE.event > 0).to_numpy()])
def test_few_censored_people_get_kaplan_meier_weights(rows):
    outcomes = build_outcomes()
    np.testing.assert_array_equal(
        outcomes.take_rows(rows).ipcw, outcomes.take_unadjusted(rows).ipcw
    )


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (COVARIATES.T, r"800 rows.*\(3, 800\)"),
        (COVARIATES[[]], "at least one column"),
        (COVARIATES.assign(site="a"), "must be numbers"),
        (COVARIATES.assign(site=np.inf), "not be infinite"),
    ],
)
def test_invalid_covariates_raise_user_error(covariates, message):
    with pytest.raises(UserError, match=f"censoring_covariates.*{message}"):
        build_outcomes(covariates=covariates)
