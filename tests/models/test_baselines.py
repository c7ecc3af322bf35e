"""Properties shared by `CoxHistory`, the library adapters and `Stacked`."""

from dataclasses import replace

import numpy as np
import pytest
from lifelines import WeibullAFTFitter
from sksurv.ensemble import RandomSurvivalForest

from riskbench import Query, Window
from riskbench.models.adapters import Lifelines, Sksurv
from riskbench.models.cox import Cox, CoxHistory
from riskbench.models.stacked import Stacked
from tests.models.known_hazards import DECADE, ENDPOINTS, YEAR, fit_model, simulate_cohort

MODEL_FACTORIES = {
    "cox_history": CoxHistory,
    "lifelines": lambda: Lifelines(WeibullAFTFitter(), ["sex", "prs_0"], ["cause"]),
    "sksurv": lambda: Sksurv(RandomSurvivalForest(5, min_samples_leaf=40), ["prs_0"], ["cause"]),
    "stacked": lambda: Stacked({"cox": Cox(["sex"])}, ["prs_*"], folds=2),
}
WINDOWS = [Window(0, years) for years in (0.1, 0.5, 1, 1.5, 4, 7, 10, 12, 25)]
TRAIN, TEST = simulate_cohort(700), simulate_cohort(60, seed=1)


@pytest.fixture(scope="module", params=MODEL_FACTORIES)
def make_model(request):
    return MODEL_FACTORIES[request.param]


@pytest.fixture(scope="module")
def model(make_model):
    return fit_model(make_model(), TRAIN, WINDOWS)


@pytest.fixture(scope="module")
def risks(model):
    return model.predict(TEST.history(), WINDOWS)


def test_risks_are_probabilities_and_monotone_in_horizon(risks):
    assert (risks[:, 0] > 0).any(axis=1).all()
    assert ((risks[:, :2] >= 0) & (risks[:, :2] <= 1)).all()
    assert (np.diff(risks[:, :2]) >= 0).all()


def test_sex_specific_endpoint_has_zero_risk_in_other_sex(risks):
    assert np.array_equal(risks[:, 1, -1] == 0, TEST.is_male)


def test_endpoint_without_events_is_declined(model, risks):
    assert "no events" in model.declines(ENDPOINTS[2], Query(0, YEAR))
    assert np.isnan(risks[:, 2]).all()


def test_single_person_prediction_matches_batch(model, risks):
    single_person_risks = model.predict(TEST.take(np.array([7])).history(), WINDOWS)
    np.testing.assert_allclose(single_person_risks[0], risks[7], rtol=1e-9)


def test_risks_are_invariant_to_row_order_and_other_tasks(make_model, risks):
    shuffled = TRAIN.take(np.random.default_rng(0).permutation(len(TRAIN)))
    model = fit_model(make_model(), replace(shuffled, endpoints=ENDPOINTS[1:2]), [Window(0, 7)])
    refitted_risks = model.predict(TEST.history(), [Window(0, 7)])
    np.testing.assert_allclose(refitted_risks[:, 0, 0], risks[:, 1, 5], rtol=1e-6)


def test_downweighting_cases_lowers_risks(make_model, risks):
    is_case = np.isfinite(TRAIN.onsets.ages_at("disease"))
    weighted = replace(TRAIN, weights=np.where(is_case, 0.25, 1), endpoints=ENDPOINTS[:1])
    weighted_risks = fit_model(make_model(), weighted).predict(TEST.history(), [DECADE])
    assert 0.2 < weighted_risks.mean() / risks[:, 0, 6].mean() < 0.5
