"""Tests of the paper's simulation study."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from riskbench import UserError
from riskbench.cohorts.paper_simulation import paper_simulation, paper_truth


@pytest.fixture(scope="module")
def cohort():
    return paper_simulation(seed=1)


def test_history_and_prediction_years_are_disjoint(cohort):
    assert set(cohort.diagnoses.age % 1) == {0.5}
    assert set(cohort.people["recruitment_age"]) == set(range(40, 70))
    assert set(cohort.people["start_age"]) == {30}
    assert set(cohort.people["end_age"]) == {80}
    assert not cohort.people["died"].any()


def test_true_parameters_match_cohort(cohort):
    truth = paper_truth(seed=1)
    assert tuple(endpoint.name for endpoint in cohort.endpoints) == truth.codes
    assert cohort.baseline_columns == truth.covariates
    assert np.bincount(truth.cluster).tolist() == [4] * 5
    is_member = truth.cluster == np.arange(5)[:, None]
    mean_phi = truth.phi.mean(axis=2)
    contrasts = [
        mean_phi[is_member[:, disease], disease].mean()
        - mean_phi[~is_member[:, disease], disease].mean()
        for disease in range(20)
    ]
    assert np.mean(contrasts) == pytest.approx(3, abs=0.6)


def test_incidence_matches_model_in_both_score_strata(cohort):
    truth = paper_truth(seed=1)
    mean = cohort.people[list(truth.covariates)].to_numpy() @ truth.gamma.T
    years = np.arange(50)
    kernel = np.exp(-((years[:, None] - years) ** 2) / (2 * 12.5**2))
    curves = np.random.default_rng(0).multivariate_normal(np.zeros(50), kernel, mean.shape)
    theta = softmax(mean[:, :, None] + curves, axis=1)
    for disease, code in enumerate(truth.codes):
        risk_by_60 = 1 - np.prod(
            1 - (theta * expit(truth.phi[:, disease])).sum(axis=1)[:, :30], axis=1
        )
        diagnosed = cohort.diagnoses.ages_at(code) < 60
        has_high_score = mean[:, truth.cluster[disease]] > 0
        for group in (has_high_score, ~has_high_score):
            assert diagnosed[group].mean() == pytest.approx(risk_by_60[group].mean(), abs=0.025)


def test_invalid_size_is_named_in_error():
    with pytest.raises(UserError, match=r"cohort\.n "):
        paper_simulation(n=-5)
