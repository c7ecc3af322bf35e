"""Degenerate data gives an estimate or a note, and invalid arguments raise `UserError`."""

from functools import partial

import numpy as np
import pytest

from riskbench import UserError, metrics
from riskbench.metrics import Outcomes

METRICS = [
    metrics.auc,
    lambda outcomes, risk: metrics.auc(outcomes, risk, np.arange(outcomes.n) % 3),
    metrics.auc_binary,
    metrics.c_index,
    lambda outcomes, risk: metrics.c_index(outcomes, risk, np.arange(outcomes.n) % 3),
    metrics.brier,
    metrics.ipa,
    lambda outcomes, _: metrics.observed_risk(outcomes),
    metrics.mean_risk,
    metrics.oe_ratio,
    metrics.cal_intercept,
    metrics.cal_slope,
    metrics.ici,
    partial(metrics.net_benefit, threshold=0.3),
    partial(metrics.net_benefit, threshold=0.3, method="aalen_johansen"),
]
CURVES = [metrics.calibration_curve, partial(metrics.roc_curve, points=4), metrics.decision_curve]
TIME = [1, 2, 3, 4, 5, 5, 7, 8]
STATUS = [1, 0, 2, 1, 1, 0, 1, 0]
RISK = np.array([0.9, 0.2, 0.3, 0.25, 0.6, 0.1, 0.5, 0.05])
EDGE_CASES = {
    "ordinary": Outcomes(TIME, STATUS, 5),
    "empty": Outcomes([], [], 5),
    "one person": Outcomes([1], [1], 5),
    "no cases": Outcomes(TIME, [0] * 8, 5),
    "one case": Outcomes(TIME, STATUS, 1),
    "no controls": Outcomes(TIME, [1] * 8, 9),
    "all events tied": Outcomes([0] * 8, [1] * 8, 9),
    "all censored at the horizon": Outcomes([5] * 8, [0] * 8, 5),
    "past all follow-up": Outcomes(TIME, STATUS, 9),
    "no weight": Outcomes(TIME, STATUS, 5, [0] * 8),
    "zero-weight cases": Outcomes(TIME, STATUS, 5, np.not_equal(STATUS, 1)),
    "zero-weight survivors": Outcomes(TIME, STATUS, 6, np.less(TIME, 6)),
}


def assert_finite_or_noted(estimate):
    if np.isfinite([estimate.value, estimate.se, estimate.lower, estimate.upper]).all():
        assert estimate.lower - 1e-12 <= estimate.value <= estimate.upper + 1e-12
    else:
        assert estimate.note
        assert not np.isinf([estimate.value, estimate.lower, estimate.upper]).any()


@pytest.mark.parametrize("name", EDGE_CASES)
def test_degenerate_data_gives_finite_estimate_or_note(name):
    outcomes = EDGE_CASES[name]
    typical_risk = RISK[: outcomes.n]
    extremes = [
        outcomes.case,
        ~outcomes.case,
        typical_risk.round(),
        typical_risk * 0,
        typical_risk * 0 + 1,
    ]
    for risk in [
        typical_risk.astype(np.float32),
        typical_risk * 0 + 0.3,
        typical_risk * 1e-30,
        *extremes,
    ]:
        for metric in METRICS:
            estimate = metric(outcomes, risk)
            assert_finite_or_noted(estimate)
            assert_finite_or_noted(metrics.difference(estimate, metric(outcomes, typical_risk)))
            assert_finite_or_noted(
                metrics.weighted_mean([estimate], [outcomes.case], [np.arange(len(risk))])
            )
        for curve in CURVES:
            table = curve(outcomes, risk)
            assert (table.note[table.isna().any(axis=1)] != "").all()


def test_ipcw_matches_closed_form():
    outcomes = EDGE_CASES["ordinary"]
    # One of seven is censored at time 2. The one censored at the horizon is a control.
    np.testing.assert_allclose(outcomes.ipcw, [1, 0, *[7 / 6] * 6])
    assert np.flatnonzero(outcomes.case).tolist() == [0, 3, 4]
    assert (outcomes.n, outcomes.events, outcomes.undefined_reason) == (8, 3, "")


def test_times_within_tolerance_equal_the_horizon():
    outcomes = Outcomes([10 + 1e-9, 10 - 1e-9], [1, 0], 10)
    assert outcomes.case.tolist() == [True, False]
    assert metrics.observed_risk(outcomes).value == 0.5


@pytest.mark.parametrize("final_status", [0, 1, 2])
def test_horizon_beyond_follow_up_is_undefined_for_any_final_status(final_status):
    outcomes = Outcomes(TIME, [*STATUS[:-1], final_status], 9)
    for metric in set(METRICS) - {metrics.mean_risk}:
        estimate = metric(outcomes, RISK)
        assert np.isnan(estimate.value)
        assert estimate.note == "the horizon is past all follow-up"


def test_horizon_beyond_follow_up_is_defined_without_censoring():
    assert metrics.observed_risk(Outcomes([1, 2, 3, 4], [1, 2, 2, 2], 9)).value == 0.25


def test_one_case_gives_a_value_but_no_interval_or_p_value():
    a, b = (metrics.auc(EDGE_CASES["one case"], np.roll(RISK, shift)) for shift in (2, 4))
    difference = metrics.difference(a, b)
    assert (a.value, difference.value) == pytest.approx((5 / 7, -1 / 7))
    assert np.isnan([a.se, a.lower, difference.se, difference.p_value]).all()
    assert a.note == difference.note == "no interval: one case"


def test_zero_weight_rows_do_not_affect_estimates():
    padded = Outcomes([*TIME, 0.5, 4.5, 20], [*STATUS, 1, 0, 0], 5, [1] * 8 + [0] * 3)
    for metric in METRICS:
        expected = metric(EDGE_CASES["ordinary"], RISK).value
        assert metric(padded, [*RISK, 0.01, 0.5, 0.99]).value == pytest.approx(expected)


def test_tied_risks_share_a_calibration_bin():
    outcomes = Outcomes([9] * 100, [0] * 100, 5)
    curve = metrics.calibration_curve(outcomes, np.repeat([0.3, 0.1, 0.2], [15, 70, 15]))
    assert curve.n.tolist() == [70, 15, 15]
    np.testing.assert_allclose(curve.mean_risk, [0.1, 0.2, 0.3])


def test_calibration_slope_notes_clipping_constant_risk_and_separation():
    outcomes = EDGE_CASES["ordinary"]
    assert "moved" in metrics.cal_slope(outcomes, [1, *RISK[1:]]).note
    assert "the same" in metrics.cal_slope(outcomes, [0.2] * 8).note
    assert "separate" in metrics.cal_slope(outcomes, 0.1 + outcomes.case / 2).note


def test_ici_handles_risk_range_without_cases():
    risk = np.linspace(0.001, 0.5, 2000)
    case = (risk > 0.4) & (np.arange(2000) % 2 == 0)
    estimate = metrics.ici(Outcomes(np.full(2000, 5), case, 5), risk)
    assert estimate.value == pytest.approx(abs(risk - 0.5 * (risk > 0.4)).mean(), abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Outcomes([1, np.nan], [0, 0], 1), "`time` must be finite.*position 1"),
        (lambda _: Outcomes([-1], [0], 1), "`time` must not be negative"),
        (lambda _: Outcomes([1], [3], 1), "`status` must be 0"),
        (lambda _: Outcomes([1], ["dead"], 1), "`status` must be numbers"),
        (lambda _: Outcomes([1], [1], 0), "`horizon`"),
        (lambda _: Outcomes([1], [1], 1, [-1]), "`weight`"),
        (lambda outcomes: metrics.auc(outcomes, RISK[:3]), "length 8"),
        (lambda outcomes: metrics.auc(outcomes, RISK * np.nan), "`risk` must be finite"),
        (
            lambda outcomes: metrics.auc(outcomes, RISK, [None, *"abababa"]),
            "`groups` must not be missing",
        ),
        (lambda outcomes: metrics.oe_ratio(outcomes, RISK * 100), r"lie in \[0, 1\]"),
        (
            lambda outcomes: metrics.calibration_curve(outcomes, RISK, bins=0),
            "bins must be an integer",
        ),
        (lambda outcomes: metrics.c_index(outcomes, RISK, method="somers"), "one of uno, harrell"),
        (lambda outcomes: metrics.net_benefit(outcomes, RISK, 1), "`threshold`"),
        (
            lambda outcomes: metrics.difference(
                *map(metrics.observed_risk, (outcomes, outcomes.take_rows(outcomes.case)))
            ),
            "same people",
        ),
    ],
)
def test_error_names_invalid_argument(call, message):
    with pytest.raises(UserError, match=message):
        call(EDGE_CASES["ordinary"])
