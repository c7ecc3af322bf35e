"""Metrics without an R reference, against pairwise sums, numerical derivatives and simulation."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from riskbench import metrics
from riskbench.metrics import Outcomes


def simulate_people(person_count, seed=0, round_times=False):
    """Return time, status and the true ten-year risk. The hazard of death is 0.02 per year."""
    rng = np.random.default_rng(seed)
    hazard = 0.03 * np.exp(rng.normal(size=person_count))
    exit_times = rng.exponential([np.full(person_count, 25), 1 / hazard, np.full(person_count, 50)])
    time = np.ceil(exit_times.min(0)) if round_times else exit_times.min(0)
    return time, exit_times.argmin(0), hazard / (hazard + 0.02) * -np.expm1(-10 * (hazard + 0.02))


def compute_concordance_matrix(risk):
    return (np.sign(risk[:, None] - risk) + 1) / 2


def compute_numerical_influence(compute_value, weight):
    """Return each weight times the numerical derivative of `compute_value` with respect to it."""
    perturbations = 1e-5 * np.diag(weight)
    return (
        np.array(
            [
                compute_value(weight + perturbation) - compute_value(weight - perturbation)
                for perturbation in perturbations
            ]
        )
        / 2e-5
    )


@pytest.fixture(params=[False, True], ids=["continuous", "tied"])
def small_sample(request):
    time, status, risk = simulate_people(90, round_times=request.param)
    rng = np.random.default_rng(1)
    risk = risk.round(1).clip(0.05) if request.param else risk
    return time, status, risk, rng.uniform(0.5, 3, 90), rng.choice(list("aaabbc"), 90)


def test_grouped_auc_is_mean_within_group_placement_of_cases(small_sample):
    time, status, risk, weight, groups = small_sample
    outcomes = Outcomes(time, status, 10, weight)
    case, ipcw = outcomes.case, outcomes.ipcw
    groups[np.argmax(case)] = "z"
    controls = (groups[:, None] == groups) * ipcw * ~case
    compared = case & (groups != "z")
    placement = (compute_concordance_matrix(risk) * controls).sum(1)[compared] / controls.sum(1)[
        compared
    ]
    estimate = metrics.auc(outcomes, risk, groups)
    assert estimate.value == pytest.approx(np.average(placement, weights=ipcw[compared]), abs=1e-12)
    assert "left out" in estimate.note
    curve = metrics.roc_curve(outcomes, risk, groups, points=1000)
    area = np.trapezoid(curve.sensitivity, curve.false_positive_rate)
    assert area == pytest.approx(estimate.value, abs=5e-4)


def test_grouped_auc_is_half_for_score_constant_within_groups():
    time, status, risk = simulate_people(5000)
    band = (risk * 300).astype(int)
    estimate = metrics.auc(Outcomes(time, status, 10), band, band)
    assert (estimate.value, estimate.se) == pytest.approx((0.5, 0))


def test_grouped_c_index_counts_pairs_within_groups(small_sample):
    time, status, risk, weight, groups = small_sample
    outcomes = Outcomes(time, status, 10, weight)
    later = (time[:, None] < time) | ((time[:, None] == time) & (status != 1))
    pairs = later * (groups[:, None] == groups) * np.outer(weight * outcomes.case, weight)
    estimate = metrics.c_index(outcomes, risk, groups, method="harrell")
    assert estimate.value == pytest.approx(
        (pairs * compute_concordance_matrix(risk)).sum() / pairs.sum(), abs=1e-12
    )


@pytest.mark.parametrize(
    "metric",
    [
        lambda outcomes, risk, _: metrics.observed_risk(outcomes),
        lambda outcomes, risk, _: metrics.mean_risk(outcomes, risk),
        lambda outcomes, risk, _: metrics.oe_ratio(outcomes, risk),
        lambda outcomes, risk, _: metrics.net_benefit(outcomes, risk, 0.2),
        lambda outcomes, risk, _: metrics.net_benefit(outcomes, risk, 0.2, method="aalen_johansen"),
        partial(metrics.c_index, method="harrell"),
    ],
    ids=["observed", "mean", "oe", "benefit", "benefit_aj", "grouped_c"],
)
def test_influence_is_the_derivative_by_each_weight(small_sample, metric):
    time, status, risk, weight, groups = small_sample

    def estimate_metric(weight):
        return metric(Outcomes(time, status, 10, weight), risk, groups)

    numerical = compute_numerical_influence(lambda weight: estimate_metric(weight).value, weight)
    np.testing.assert_allclose(estimate_metric(weight).influence, numerical, atol=1e-8)


@pytest.mark.parametrize("name", ["auc", "ipa", "ici"])
def test_influence_is_the_derivative_without_censoring(small_sample, name):
    time, status, risk, weight, groups = small_sample
    time = np.where(status == 0, 11, time)
    metric = partial(metrics.auc, groups=groups) if name == "auc" else getattr(metrics, name)

    def estimate_metric(weight):
        return metric(Outcomes(time, status, 10, weight), risk)

    numerical = compute_numerical_influence(lambda weight: estimate_metric(weight).value, weight)
    bessel_factor = 1 if name == "ici" else np.sqrt(90 / 89)
    np.testing.assert_allclose(
        estimate_metric(weight).influence, numerical * bessel_factor, atol=1e-7
    )


def test_grouped_auc_allows_for_the_censoring_curve():
    time, status, risk = simulate_people(300)
    groups = np.digitize(risk, [0.15, 0.5])
    numerical = compute_numerical_influence(
        lambda weight: metrics.auc(Outcomes(time, status, 10, weight), risk, groups).value,
        np.ones(300),
    )
    outcomes = Outcomes(time, status, 10)
    full, fixed = (
        metrics.auc(outcomes, risk, groups, conservative=conservative)
        for conservative in (False, True)
    )
    errors = [
        np.linalg.norm(estimate.influence * np.sqrt(299 / 300) - numerical)
        for estimate in (full, fixed)
    ]
    assert errors[0] < errors[1] / 20


def test_weighted_mean_influence_accounts_for_overlapping_tasks(small_sample):
    time, status, risk, weight, _ = small_sample
    rows = [np.flatnonzero(time > start) for start in (0, 2, 1000)]

    def estimate_metric(weight):
        tasks = [
            Outcomes(time[task_rows], status[task_rows], 10, weight[task_rows])
            for task_rows in rows
        ]
        task_estimates = [
            metrics.oe_ratio(task, risk[task_rows])
            for task, task_rows in zip(tasks, rows, strict=True)
        ]
        cases = [task.case * task.weight for task in tasks]
        expected = np.average(
            [estimate.value for estimate in task_estimates[:2]], weights=list(map(sum, cases[:2]))
        )
        mean = metrics.weighted_mean(task_estimates, cases, rows)
        assert mean.value == pytest.approx(expected)
        return mean

    numerical = compute_numerical_influence(lambda weight: estimate_metric(weight).value, weight)
    np.testing.assert_allclose(estimate_metric(weight).influence, numerical, atol=1e-8)
    assert "1 of 3 tasks" in estimate_metric(weight).note


def test_a_difference_has_a_wald_p_value(small_sample):
    time, status, risk, *_ = small_sample
    outcomes = Outcomes(time, status, 10)
    a, b = metrics.auc(outcomes, risk), metrics.auc(outcomes, risk[::-1])
    difference = metrics.difference(a, b)
    assert difference.p_value == pytest.approx(2 * norm.sf(abs(a.value - b.value) / difference.se))
    assert metrics.difference(a, a).p_value == 1


def test_calibration_metrics_distinguish_true_from_distorted_risks():
    time, status, risk = simulate_people(60_000)
    outcomes = Outcomes(time, status, 10)
    curve = metrics.calibration_curve(outcomes, risk)
    assert (curve.n == 6000).all()
    assert (abs(curve.observed_risk - curve.mean_risk) < curve.upper - curve.lower).all()
    assert metrics.ici(outcomes, risk).lower == 0
    extreme = expit(2 * logit(risk))
    assert metrics.cal_slope(outcomes, extreme).value == pytest.approx(0.5, abs=0.02)
    for distorted in (extreme, risk / 2):
        assert metrics.ici(outcomes, distorted).value == pytest.approx(
            abs(distorted - risk).mean(), abs=5e-3
        )


def test_confidence_intervals_have_nominal_coverage():
    def compute_estimates(person_count, seed):
        time, status, risk = simulate_people(person_count, seed)
        outcomes, band = Outcomes(time, status, 10), np.digitize(risk, [0.15, 0.3])
        overall = metrics.auc(outcomes, risk)
        point = metrics.roc_curve(outcomes, risk, points=3).iloc[1]
        return [
            overall,
            metrics.auc(outcomes, risk, band),
            metrics.difference(overall, metrics.auc(outcomes, band)),
            metrics.c_index(outcomes, risk),
            metrics.oe_ratio(outcomes, risk),
            metrics.ipa(outcomes, risk),
            metrics.Estimate(point.sensitivity, lower=point.lower, upper=point.upper),
        ]

    truth = [estimate.value for estimate in compute_estimates(400_000, seed=1000)]
    covered = [
        [
            estimate.lower <= true_value <= estimate.upper
            for estimate, true_value in zip(compute_estimates(800, seed), truth, strict=True)
        ]
        for seed in range(500)
    ]
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)
