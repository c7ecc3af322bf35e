"""The `CoxHistory` risk model against known hazards, and its sparse solver and tuning."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from riskbench import Measurements, UserError, Window
from riskbench.models.cox import CoxHistory, landmarks, sparse_likelihood
from riskbench.models.cox.history_design import HistoryTerms
from riskbench.models.cox.likelihood import AgeFollowUp, PartialLikelihood
from riskbench.models.cox.solver import fit_cox
from riskbench.models.cox.sparse_likelihood import SparseLikelihood
from riskbench.models.cox.tuning import fit_tuned, update_penalties
from tests.models.known_hazards import (
    DECADE,
    ENDPOINTS,
    YEAR,
    compute_log_rmse,
    compute_true_risk,
    fit_model,
    simulate_cohort,
)

TEST_COHORT = simulate_cohort(2000, seed=1)


@pytest.fixture(scope="module")
def train():
    return replace(simulate_cohort(12_000), endpoints=ENDPOINTS[:1])


@pytest.fixture
def terms():
    rng = np.random.default_rng(0)
    codes = sparse.csr_array((rng.random((3000, 6)) < 0.1).astype(float))
    return HistoryTerms(rng.normal(size=(3000, 2)), codes)


def as_dense(terms):
    return np.hstack([terms.dense, terms.codes.toarray()])


def test_coefficients_of_a_code_and_a_measurement_are_the_planted_log_hazard_ratios(train):
    # `prs_0`, with a log hazard ratio of 0.5, is known only as a measurement in units of a tenth.
    rows, ages = np.arange(len(train)), train.column("recruitment_age") - 1
    values = 10 * train.column("prs_0") + 100
    table = Measurements.from_entries(len(train), ["marker"], rows, 0 * rows, ages, values)
    model = CoxHistory([], recalibrate=False, measurements="*")
    event = fit_model(model, replace(train, measurements=table)).get_coefficients()[0]
    value = dict(zip(event.terms, event.values, strict=True))
    assert value["marker:latest"] + value["marker:mean"] == pytest.approx(0.05, abs=0.005)
    assert value["code:cause"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("cutoff", "window"), [(0, DECADE), (-0.5, Window(0.5, 5.5)), (5, YEAR)])
def test_risks_are_near_the_truth_at_any_cut_off(train, cutoff, window):
    history = TEST_COHORT.history(cutoff)
    risk = fit_model(CoxHistory(), train, [window], cutoff).predict(history, [window])[:, 0, 0]
    assert compute_log_rmse(risk, compute_true_risk(history, window.length)) < 0.12


def test_censoring_deaths_gives_net_risk(train):
    model = fit_model(CoxHistory(), train, death="censor")
    risk = model.predict(TEST_COHORT.history(), [DECADE])[:, 0, 0]
    assert compute_log_rmse(risk, compute_true_risk(TEST_COHORT.history(), 10, death_rate=0)) < 0.08


def test_subsampling_risk_intervals_preserves_accuracy(train, monkeypatch):
    monkeypatch.setattr(landmarks, "MAX_CONTROLS", 8000)
    risk = fit_model(CoxHistory(recalibrate=False), train).predict(TEST_COHORT.history(), [DECADE])[
        :, 0, 0
    ]
    assert compute_log_rmse(risk, compute_true_risk(TEST_COHORT.history(), 10)) < 0.1


def test_updates_capture_effect_of_post_recruitment_code():
    cohort = simulate_cohort(6000, cause_after=4)
    history = cohort.history(5)
    is_exposed = np.isfinite(history.diagnoses.ages_at("cause"))
    ratios = []
    for updates in ([], [4]):
        model = fit_model(CoxHistory(updates=updates, recalibrate=False), cohort)
        risk = model.predict(history, [YEAR])[:, 0, 0]
        ratios.append(risk[is_exposed].mean() / risk[~is_exposed].mean())
    assert ratios == pytest.approx([1, np.e], rel=0.15)


def test_recalibration_does_not_undo_the_penalty():
    cohort = replace(simulate_cohort(1500, noise_code_count=200), endpoints=ENDPOINTS[:1])
    log_risk_sds = []
    for recalibrate in (False, True):
        model = CoxHistory(["prs_1", "prs_2"], recalibrate=recalibrate)
        log_risk_sds.append(
            np.log(fit_model(model, cohort).predict(cohort.history(), [DECADE])).std()
        )
    assert log_risk_sds[1] < 1.05 * log_risk_sds[0]


def test_model_fits_without_diagnoses_or_covariates():
    cohort = simulate_cohort(2000)
    cohort = replace(cohort, diagnoses=cohort.diagnoses.select([]))
    risk = fit_model(CoxHistory([]), cohort).predict(TEST_COHORT.history(), [DECADE])[:, 0, 0]
    assert risk.mean() == pytest.approx(
        compute_true_risk(TEST_COHORT.history(), 10).mean(), rel=0.1
    )


@pytest.mark.parametrize(("sample_fraction", "tolerance"), [(1, 0.05), (0.25, 0.15)])
def test_sparse_fit_matches_dense_solver_at_equal_penalties(
    terms, sample_fraction, tolerance, monkeypatch
):
    monkeypatch.setattr(
        sparse_likelihood, "MAX_INFORMATION_ROWS", sample_fraction * len(terms.dense)
    )
    rng, x = np.random.default_rng(1), as_dense(terms)
    entry = rng.uniform(40, 60, len(x))
    onset_time = rng.exponential(20 * np.exp(-x[:, 0] / 2 - x[:, 2]))
    follow_up = AgeFollowUp(
        entry, entry + np.minimum(onset_time, 10), onset_time < 10, np.ones(len(x))
    )
    fit = fit_tuned(SparseLikelihood(terms, follow_up, rng.random(len(x))), ["a", "a", *"bbbbbb"])
    dense = fit_cox(PartialLikelihood(x / np.sqrt(fit.ridge), follow_up), ridge=1)
    np.testing.assert_allclose(fit.point.coef, dense.point.coef / np.sqrt(fit.ridge), atol=1e-3)
    errors = dense.compute_standard_errors() / np.sqrt(fit.ridge)
    np.testing.assert_allclose(np.sqrt(np.diag(fit.covariance)), errors, rtol=tolerance)


def test_tuning_shrinks_null_effects_but_not_large_effect():
    precision = 400
    estimates = np.append(0.5, np.random.default_rng(0).normal(0, precision**-0.5, 40))
    variance = np.full(41, 1 / (precision + 1))
    ridge = update_penalties(np.ones(41), estimates * precision * variance, variance)
    shrinkage = precision / (precision + ridge)
    assert shrinkage[0] > 0.95
    assert np.median(shrinkage[1:]) < 0.25


def test_variances_are_the_quadratic_form(terms):
    rng = np.random.default_rng(2)
    centre, root = rng.normal(size=8), rng.normal(size=(8, 8))
    expected = (((as_dense(terms) - centre) @ root) ** 2).sum(axis=1)
    np.testing.assert_allclose(terms.compute_variances(centre, root @ root.T), expected)


@pytest.mark.parametrize("setting", [{"updates": [-1]}, {"patterns": 1.5}, {"min_cases": 0}])
def test_error_names_invalid_setting(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        CoxHistory(**setting)
