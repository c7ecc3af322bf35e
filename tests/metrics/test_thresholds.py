"""Threshold metrics, reclassification, smooth calibration and the test of heterogeneity."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from riskbench import UserError, metrics
from riskbench.metrics import Estimate, Outcomes
from riskbench.metrics.combine import estimate_median
from tests.metrics.censoring_scenarios import SCENARIOS, simulate_outcomes
from tests.metrics.test_reference import FIXTURE_DIRECTORY, load_case

THRESHOLDS = [0.075, 0.2]
NAMES = ["sensitivity", "specificity", "ppv", "npv", "net_benefit", "high_risk_proportion"]


def estimate_all(outcomes, risk, reference):
    estimates = [getattr(metrics, name)(outcomes, risk, 0.2) for name in NAMES]
    nris = metrics.nri_event, metrics.nri_nonevent
    return [*estimates, *(nri(outcomes, risk, reference, THRESHOLDS) for nri in nris)]


def count_all(case, weight, risk, reference):
    """Return the values of `estimate_all` from sums. `case` may be a probability."""
    cases, controls, high = weight * case, weight * (1 - case), risk >= 0.2
    tp, fn, fp, tn = (part[rows].sum() for part in (cases, controls) for rows in (high, ~high))
    move = np.sign(sum(1 * (risk >= limit) - (reference >= limit) for limit in THRESHOLDS))
    return [
        *(tp / (tp + fn), tn / (tn + fp), tp / (tp + fp), tn / (tn + fn)),
        *((tp - fp / 4) / weight.sum(), (tp + fp) / weight.sum()),
        *(cases @ move / cases.sum(), -controls @ move / controls.sum()),
    ]


@pytest.mark.parametrize("weighted", [False, True])
def test_uncensored_estimates_equal_direct_counts(weighted):
    rng = np.random.default_rng(0)
    risk, reference = rng.choice([0, 0.05, 0.075, 0.1, 0.2, 0.6, 1], (2, 500))
    weight = rng.integers(0, 4, 500) if weighted else np.ones(500)
    time, status = rng.uniform(0, 20, 500), rng.integers(1, 3, 500)
    outcomes, case = Outcomes(time, status, 10, weight), (time <= 10) & (status == 1)
    actual = [estimate.value for estimate in estimate_all(outcomes, risk, reference)]
    assert actual == pytest.approx(count_all(case, weight, risk, reference), abs=1e-12)
    table = metrics.reclassification_table(outcomes, risk, reference, [0.2, 0.075, 0.2])
    limits, labels = [0, *THRESHOLDS, 2], ["<7.5%", "7.5% to <20%", "≥20%"]
    rows, columns = (pd.cut(r, limits, right=False, labels=labels) for r in (reference, risk))
    cells = pd.Series(weight).groupby([~case, rows, columns], observed=False)
    assert list(table["people"]) == list(cells.size())
    assert list(table["category"][:3]) == list(table["reference_category"][:9:3]) == labels
    assert list(table["value"][:9]) == pytest.approx(list(cells.sum()[:9] / weight[case].sum()))


def test_net_benefit_agrees_with_dcurves():
    for row in pd.read_csv(FIXTURE_DIRECTORY / "dcurves_expected.csv").itertuples():
        table, outcomes = load_case(row.case)
        arguments = outcomes, table[row.model], row.threshold
        refitted = metrics.net_benefit(*arguments, method="aalen_johansen")
        assert refitted.value == pytest.approx(row.net_benefit, abs=1e-10)
        assert metrics.high_risk_proportion(*arguments).value == pytest.approx(row.test_pos_rate)
        # With censoring, dcurves refits Kaplan-Meier among the positives, and the default does not.
        default = metrics.net_benefit(*arguments)
        tolerance = default.se / 2 if row.case == "censored" else 1e-10
        assert default.value == pytest.approx(row.net_benefit, abs=tolerance)


def test_influence_is_the_derivative_by_a_persons_weight():
    table, outcomes = load_case("competing", weighted=True)
    estimates = estimate_all(outcomes, table.risk_a, table.risk_b)
    for row in table[table.time < 10].groupby("event").head(2).index:
        weight = table.weight * (1 + 1e-6 * (table.index == row))
        shifted = estimate_all(
            Outcomes(table.time, table.event, 10, weight), table.risk_a, table.risk_b
        )
        derivatives = [(b.value - a.value) / 1e-6 for a, b in zip(estimates, shifted, strict=True)]
        assert derivatives == pytest.approx([a.influence[row] for a in estimates], abs=1e-7)


def test_intervals_cover_the_truth_under_covariate_dependent_censoring():
    rng = np.random.default_rng(0)

    def simulate(person_count, censoring):
        outcomes, risk = simulate_outcomes(rng, person_count, censoring)
        return outcomes, risk, risk ** rng.lognormal(0, 0.3, person_count)

    outcomes, risk, reference = simulate(300_000, None)
    truth = np.array(count_all(risk, outcomes.weight, risk, reference))
    repeats = [estimate_all(*simulate(2000, SCENARIOS["age"])) for _ in range(150)]
    lower, upper = np.array([[(e.lower, e.upper) for e in row] for row in repeats]).transpose(
        2, 0, 1
    )
    is_covered = (lower <= truth) & (truth <= upper)
    assert 0.93 < is_covered.mean() < 0.97
    assert is_covered.mean(axis=0).min() > 0.88


def test_boundary_proportions_have_wilson_intervals_and_empty_groups_a_note():
    outcomes, risk = Outcomes([1] * 20 + [9] * 30, [1] * 20 + [0] * 30, 5), np.full(50, 0.1)
    detected = metrics.sensitivity(outcomes, risk, 0.1)
    assert (detected.value, detected.lower, detected.upper) == pytest.approx((1, 0.83887, 1), 1e-5)
    undefined = metrics.ppv(outcomes, risk, 0.2)
    assert np.isnan(undefined.value)
    assert "nobody" in undefined.note
    unchanged = metrics.nri_event(outcomes, risk, risk, THRESHOLDS)
    assert (unchanged.value, unchanged.p_value) == (0, 1)
    raised = metrics.nri_event(outcomes, risk * 3, risk, THRESHOLDS)
    assert raised.lower < raised.upper == pytest.approx(raised.value)
    with pytest.raises(UserError, match=r"7\.5% is 0\.075"):
        metrics.sensitivity(outcomes, risk, 7.5)
    with pytest.raises(UserError, match="must not be empty"):
        metrics.nri_event(outcomes, risk, risk, [])


def test_smooth_curve_recovers_the_true_risk_and_histogram_equals_numpy():
    outcomes, risk = simulate_outcomes(np.random.default_rng(0), 30_000, SCENARIOS["age"])
    curve = metrics.smooth_calibration_curve(outcomes, risk / 2)
    assert list(curve["observed"]) == pytest.approx(list(2 * curve["predicted"]), rel=0.1, abs=0.01)
    assert (2 * curve["predicted"]).between(curve["lower"], curve["upper"]).mean() > 0.7
    bins = metrics.risk_distribution(outcomes, risk)
    counts, _ = np.histogram(risk, [*bins["lower"], bins["upper"].iloc[-1]])
    assert list(bins["n"]) == list(counts)
    assert bins["proportion"].sum() == pytest.approx(1)


def test_heterogeneity_is_cochrans_q_for_known_variances():
    values, errors = np.array([0.1, 0.3, 0.2]), np.array([0.05, 0.1, 0.02])
    test = metrics.heterogeneity([*map(Estimate, values, errors), Estimate()])
    q = (((values - np.average(values, weights=errors**-2)) / errors) ** 2).sum()
    assert (test.statistic, test.df, test.p_value) == pytest.approx((q, 2, chi2.sf(q, 2)), 1e-5)
    assert "omitted" in test.note
    assert np.isnan(metrics.heterogeneity([Estimate(0.1, 0.05)]).p_value)


def test_heterogeneity_holds_its_size_in_small_groups_and_finds_an_interaction():
    rng, status = np.random.default_rng(0), 1 * (np.arange(200) < 15)
    outcomes = Outcomes(2 - status, status, 1.5)

    def estimate_gain(added_signal):
        reference = status + rng.normal(size=200)
        risk = reference + added_signal * status + rng.normal(size=200) / 2
        return metrics.difference(metrics.auc(outcomes, risk), metrics.auc(outcomes, reference))

    def compute_rejection_rate(signals, count):
        tests = (metrics.heterogeneity(list(map(estimate_gain, signals))) for _ in range(count))
        return np.mean([test.p_value < 0.05 for test in tests])

    assert 0.015 < compute_rejection_rate([0.5] * 4, 400) < 0.075
    assert compute_rejection_rate([0, 0, 0, 1.5], 30) > 0.8


def test_median_of_distant_estimates_has_the_interval_of_the_middle_one():
    outcomes, risk = simulate_outcomes(np.random.default_rng(0), 3000)
    middle = metrics.auc(outcomes, risk)
    estimates = [replace(middle, value=0.5), middle, replace(middle, value=0.95)]
    median = estimate_median(estimates, [np.arange(3000)] * 3)
    assert (median.lower, median.upper) == pytest.approx((middle.lower, middle.upper), abs=1e-3)


def test_net_benefit_difference_has_an_interval_if_either_model_has_a_true_positive():
    rows = np.arange(400)
    case = rows < 60
    outcomes = metrics.Outcomes(np.where(case, 0.5, 2.0), case.astype(int), 1.0)
    positives = {"useful": rows % 100 < 30, "useless": rows >= 380, "worse": rows >= 350}
    useful, useless, worse, treat_none = (
        metrics.net_benefit(outcomes, 0.5 * positive, 0.2)
        for positive in (*positives.values(), rows < 0)
    )
    gains = (1.0 * positives["useful"] - positives["useless"]) * (case - 0.2) / 0.8
    for paired in (metrics.difference(useful, useless), metrics.difference(useless, useful)):
        assert paired.se == pytest.approx(gains.std() / 20, rel=0.01)
        assert (paired.note, paired.p_value < 0.5) == ("", True)
    assert np.isnan(
        [useless.se, *(metrics.difference(useless, b).se for b in (worse, treat_none))]
    ).all()
