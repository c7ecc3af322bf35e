"""Logistic recalibration against known exponential risks."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from riskbench import Context, Query, Recalibration, UserError, Window
from riskbench.cohorts.tables import from_tables

HORIZONS = (0.5, 1, 4, 5, 10)
WINDOWS = [Window(0, horizon) for horizon in HORIZONS]


def make_cohort(n=20_000, follow_up=lambda hazard, random: np.full(len(hazard), 12.0)):
    random = np.random.default_rng(0)
    hazard = 0.02 * np.exp(0.8 * random.standard_normal(n))
    people = pd.DataFrame({"id": range(n), "sex": "male", "recruitment_age": 50.5, "died": False})
    people = people.assign(
        end_age=50.5 + np.minimum(follow_up(hazard, random), 30), prs_hazard=hazard
    )
    onsets = pd.DataFrame(
        {"id": range(n), "code": "a", "age": 50.5 + random.exponential(1 / hazard)}
    )
    return from_tables(people, onsets)


def predict_true_risks(history, windows):
    years = np.array([window.length for window in windows])
    return -np.expm1(-history.people["prs_hazard"].to_numpy()[:, None, None] * years)


def predict_distorted_risks(history, windows):
    return expit(1.3 * logit(predict_true_risks(history, windows)) + 0.1)


def recalibrate_risks(predict, cohort, windows=WINDOWS, fitted_windows=WINDOWS):
    context = Context(tuple(Query(0, window) for window in fitted_windows))
    return Recalibration.learn(predict, cohort, context).predict(predict, cohort.history(), windows)


def compute_log_error(risks, cohort):
    return np.abs(np.log(risks / predict_true_risks(cohort.history(), WINDOWS))).mean((0, 1))


def test_recalibration_recovers_true_risks():
    cohort = make_cohort()
    assert (
        compute_log_error(predict_distorted_risks(cohort.history(), WINDOWS), cohort) > 0.3
    ).all()
    assert (
        compute_log_error(recalibrate_risks(predict_distorted_risks, cohort), cohort)
        < [0.35, 0.12, 0.08, 0.05, 0.05]
    ).all()


def test_calibration_is_preserved_under_informative_censoring():
    cohort = make_cohort(
        follow_up=lambda hazard, random: random.exponential(15 * (0.02 / hazard) ** 0.7)
    )
    assert compute_log_error(recalibrate_risks(predict_true_risks, cohort), cohort)[-1] < 0.07


@pytest.mark.parametrize("seed", range(4))
def test_subsample_is_calibrated_to_full_training_rate(seed, monkeypatch):
    """Without case reweighting, a sample with 80 cases has a relative standard error of 11%."""
    monkeypatch.setattr("riskbench.modeling.recalibration.MAX_SAMPLE_SIZE", 3000)
    cohort, year = make_cohort(), WINDOWS[1:2]
    learned = Recalibration.learn(predict_true_risks, cohort, Context((Query(0, *year),), seed))
    observed = (cohort.onsets.age <= 51.5).sum()
    assert learned.predict(predict_true_risks, cohort.history(), year).sum() == pytest.approx(
        observed, rel=0.04
    )


def test_small_sample_is_shrunk_toward_identity():
    cohort = make_cohort(30)
    raw = predict_distorted_risks(cohort.history(), WINDOWS)
    assert np.abs(np.log(recalibrate_risks(predict_distorted_risks, cohort) / raw)).mean() < 0.25


def test_risk_is_monotone_and_independent_of_other_horizons():
    cohort = make_cohort(2000)

    def predict_flat(history, windows):
        return predict_true_risks(
            history, [Window(0, 3 + window.stop / 1000) for window in windows]
        )

    risks = recalibrate_risks(predict_flat, cohort)
    assert (np.diff(risks) >= 0).all()
    single_window = recalibrate_risks(predict_flat, cohort, WINDOWS[2:3], WINDOWS[2:3])
    np.testing.assert_array_equal(single_window, risks[:, :, 2:3])


def test_horizon_beyond_follow_up_keeps_last_slope_and_mean_correction():
    def predict_overfitted_risks(history, windows):
        log_odds = logit(predict_true_risks(history, windows))
        centre = logit(-np.expm1(-0.02 * np.array([window.length for window in windows])))
        return expit(centre + 1.3 * (log_odds - centre) + 0.2)

    cohort = make_cohort(follow_up=lambda hazard, random: np.full(len(hazard), 6.0))
    assert compute_log_error(recalibrate_risks(predict_overfitted_risks, cohort), cohort)[-1] < 0.07


def test_zero_and_nan_risks_are_preserved():
    def predict_with_gaps(history, windows):
        risks, hazard = predict_true_risks(history, windows), history.people["prs_hazard"]
        risks[hazard < 0.01], risks[hazard > 0.05] = 0, np.nan
        return risks

    cohort = make_cohort(2000)
    raw = predict_with_gaps(cohort.history(), WINDOWS)
    risks = recalibrate_risks(predict_with_gaps, cohort)
    np.testing.assert_array_equal(risks == 0, raw == 0)
    np.testing.assert_array_equal(np.isnan(risks), np.isnan(raw))


def test_uncovered_query_is_rejected():
    with pytest.raises(UserError, match=r"not recalibrated for the window \(1, 2\]"):
        recalibrate_risks(predict_true_risks, make_cohort(100), [Window(1, 2)])
