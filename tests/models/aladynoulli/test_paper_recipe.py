"""The paper estimator's covariates, initial values and refit, against independent computations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logit
from statsmodels.nonparametric.smoothers_lowess import lowess

from riskbench import Context, Events, LoadedFit, UserError, Window
from riskbench.cohorts.simulated import simulate
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.incidence import IncidenceTable
from riskbench.models.aladynoulli.layout import ModelLayout
from riskbench.models.aladynoulli.lowess import smooth_lowess
from riskbench.models.aladynoulli.paper_initialization import (
    compute_initial_values,
    smooth_logit_incidence,
)
from riskbench.models.aladynoulli.paper_training import sample_refit_offset
from riskbench.models.aladynoulli.records import RiskRecords
from tests.built_in import instantiate_built_in

PERSON_COUNT, DISEASE_COUNT, CLUSTER_COUNT, AGE_COUNT = 6000, 40, 4, 52
GRID = AgeGrid(30, 1, AGE_COUNT)
FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "saved_fits"
WINDOWS = [Window(0, 10)]


class WholeYearData:
    """The paper's array of diagnoses (people, diseases, ages), and its initial values."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.covariates = random.standard_normal((PERSON_COUNT, 3))
        self.covariates -= self.covariates.mean(0)
        hazard = 0.008 * np.exp(0.4 * self.covariates[:, np.arange(DISEASE_COUNT) % 3])
        onset = random.geometric(hazard) - 1
        self.diagnoses = onset[:, :, None] == np.arange(AGE_COUNT)
        self.at_risk = (onset[:, :, None] >= np.arange(AGE_COUNT)).sum(0)
        person, disease, year = np.nonzero(self.diagnoses)
        names = tuple(map(str, range(DISEASE_COUNT)))
        records = RiskRecords.from_people(
            pd.DataFrame({"sex": "female", "start_age": np.full(PERSON_COUNT, 30.0)}),
            Events(PERSON_COUNT, names, person, disease, year + 30.5),
            np.full(PERSON_COUNT, GRID.end_age, float),
            GRID,
        )
        self.initial = compute_initial_values(
            records, self.covariates, np.ones(PERSON_COUNT), GRID, CLUSTER_COUNT, seed=0
        )
        self.membership = self.initial.psi[:, :-1] > 0


@pytest.fixture(scope="module")
def data():
    return WholeYearData()


@pytest.fixture(scope="module")
def cohort():
    return simulate(300, diseases=12)


@pytest.mark.parametrize("point_count", [2, 3, 7, 20, 30, 52, 83])
@pytest.mark.parametrize("seed", range(3))
def test_lowess_matches_statsmodels(point_count, seed):
    ages = np.arange(point_count)
    values = np.sin(ages / 8) + 0.2 * np.random.default_rng(seed).standard_t(2, point_count)
    expected = lowess(values, ages, frac=0.3, return_sorted=False)
    np.testing.assert_allclose(smooth_lowess(values, 0.3), expected, atol=1e-8)


@pytest.mark.parametrize("values", [[-2.0], [-2.0] * 52, np.linspace(-3, 1, 52)])
def test_lowess_preserves_a_line(values):
    np.testing.assert_allclose(smooth_lowess(np.array(values), 0.3), values, atol=1e-9)


def test_gamma_regresses_mean_clamped_logit(data):
    logits = logit(data.diagnoses.mean(2).clip(1e-6, 1 - 1e-6))
    cluster_means = np.column_stack([logits[:, mask].mean(1) for mask in data.membership.T])
    expected = np.linalg.pinv(data.covariates) @ cluster_means
    np.testing.assert_allclose(data.initial.gamma, expected, atol=1e-9)


def test_mu_is_logit_incidence_smoothed_with_sd_of_five_years(data):
    logits = logit(data.diagnoses.sum(0) / data.at_risk)
    kernel = np.exp(-0.5 * (np.arange(-20, 21) / 5) ** 2)
    expected = [
        np.convolve(np.pad(series, 20, "symmetric"), kernel / kernel.sum(), "valid")
        for series in logits
    ]
    np.testing.assert_allclose(data.initial.mu.T, expected, atol=1e-4)


@pytest.mark.parametrize("cases_per_year", [0.2, 1, 5])
def test_mu_stays_near_true_incidence_with_sparse_cases(cases_per_year):
    exposure = np.full((2, AGE_COUNT, 200), 1000.0)
    cases = np.random.default_rng(0).poisson(cases_per_year / 2, exposure.shape).astype(float)
    mu = smooth_logit_incidence(IncidenceTable(cases, exposure), np.ones((2, 200), bool))
    assert mu.mean() == pytest.approx(logit(cases_per_year / 2000), abs=0.4)


def test_mu_is_finite_without_cases_or_person_years():
    cases, exposure = np.zeros((2, 2, AGE_COUNT, 2))
    cases[0, 0, 0], exposure[0, 0, 0] = 1, 1e-3
    mu = smooth_logit_incidence(IncidenceTable(cases, exposure), np.ones((2, 2), bool))
    assert np.isfinite(mu).all()


def test_r_is_lowess_of_logit_share_of_cases(data):
    cases = data.diagnoses.sum(0).T @ data.membership + 0.5
    logits = logit(cases / (cases.sum(1, keepdims=True) + 0.5))
    expected = [
        lowess(series, np.arange(AGE_COUNT), frac=0.3, return_sorted=False) for series in logits.T
    ]
    np.testing.assert_allclose(data.initial.r[:, :-1].T, expected, atol=1e-8)


def test_psi_noise_is_ten_times_smaller_outside_a_cluster(data):
    psi = data.initial.psi[:, :-1]
    assert np.sqrt(np.mean((psi[data.membership] - 1) ** 2)) == pytest.approx(0.1, rel=0.3)
    assert np.sqrt(np.mean((psi[~data.membership] + 2) ** 2)) == pytest.approx(0.01, rel=0.3)


@pytest.mark.parametrize(
    ("make_model", "expected"),
    [
        (AladynoulliPaper, range(1, 11)),
        (lambda: instantiate_built_in("aladynoulli_paper_30_to_81"), range(1, 11)),
        (lambda: AladynoulliPaper(max_pcs=None), range(1, 41)),
        (lambda: AladynoulliPaper(max_pcs=0), []),
        (lambda: AladynoulliPaper(covariates=["pc_*", "PC 25"], max_pcs=2), [1, 2, 25]),
        (Aladynoulli, range(1, 41)),
    ],
)
def test_paper_estimator_selects_first_ten_pcs(cohort, make_model, expected):
    pcs = {f"pc_{number}": np.arange(len(cohort)) % (number + 1.0) for number in range(1, 41)}
    train = replace(cohort, people=cohort.people.assign(**pcs))
    names = ModelLayout.from_cohort(train, make_model().settings, 1).covariates.names
    assert {name for name in names if name in pcs} == {f"pc_{number}" for number in expected}


@pytest.mark.parametrize("max_pcs", [-1, 2.5, "all"])
def test_invalid_max_pcs_raises_user_error(max_pcs):
    with pytest.raises(UserError, match="max_pcs must be an integer"):
        AladynoulliPaper(max_pcs=max_pcs)


def test_refit_offset_has_the_prior_covariance_at_amplitude_one_tenth():
    draws, ages = sample_refit_offset(GRID, 20_000, seed=0).numpy(), np.arange(AGE_COUNT)
    expected = 0.01 * np.exp(-0.5 * ((ages[:, None] - ages) / (AGE_COUNT / 4)) ** 2)
    np.testing.assert_allclose(np.cov(draws), expected, atol=5e-4)


def test_refit_starts_at_prior_mean_plus_the_seeded_draw(cohort):
    model = AladynoulliPaper(covariates=[], epochs=1)
    model.fit(cohort, Context((), seed=7))
    model.epochs = 0
    draw = sample_refit_offset(model.layout.bands, model.layout.signatures + 1, seed=7)
    ((_, theta),) = model.loadings(cohort.take(np.arange(5)))
    expected = (model.population.r + draw).softmax(1).expand(5, -1, -1)
    np.testing.assert_allclose(theta, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "is_informative"),
    [("format_1_paper", True), ("format_2_paper", True), ("format_3_paper", False)],
)
def test_only_legacy_fits_learn_from_a_diagnosis_below_the_floor(cohort, name, is_informative):
    model = AladynoulliPaper.import_state(
        LoadedFit(FIXTURE_DIRECTORY / name).decode_state("cpu"), "cpu"
    )
    code, layout = "401.1", model.layout
    logits = torch.linspace(-22, -18, layout.signatures + 1)
    model.population.phi.data[:, layout.diseases.index(code)] = logits
    model = AladynoulliPaper.import_state(model.export_state(), "cpu")
    history = cohort.history()
    diagnoses = history.diagnoses
    without_code = diagnoses.filter_entries(diagnoses.kind != diagnoses.names.index(code))

    risks = model.predict(history, WINDOWS)
    reference = model.predict(replace(history, diagnoses=without_code), WINDOWS)

    assert np.allclose(risks, reference, rtol=1e-2) != is_informative
