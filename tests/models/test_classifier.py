"""The discrete-time hazard model, on cohorts whose true risks have a closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import riskbench
from riskbench import Measurements, Query, UserError, Window
from riskbench.models.classifier import Classifier, GradientBoosting, build_person_periods
from riskbench.models.classifier.logistic import Block, fit_logistic
from riskbench.models.classifier.trees import Trees
from riskbench.models.saved import Saved
from tests.models.known_hazards import (
    DEATH_RATE,
    DECADE,
    ENDPOINTS,
    YEAR,
    compute_log_rmse,
    compute_true_risk,
    fit_model,
    simulate_cohort,
)

TRAIN = simulate_cohort(6000, noise_code_count=3)
SMALL_TRAIN = simulate_cohort(1500, noise_code_count=3)
TEST = simulate_cohort(400, seed=1, noise_code_count=3)
HISTORY = TEST.history()
COVARIATES = ["sex", "prs_0"]


class CaseFraction:
    """The least that an estimator must offer: no parameters, no weights, and arrays as input."""

    def fit(self, x, y):
        assert np.isfinite(x[:, 0]).all()
        self.fraction = y.mean()

    def predict_proba(self, x):
        return np.tile([1 - self.fraction, self.fraction], (len(x), 1))


def predict_decade(model, history=HISTORY):
    return model.predict(history, [DECADE])[:, 0, 0]


@pytest.fixture(scope="module")
def uncalibrated():
    return fit_model(Classifier(recalibrate=False), TRAIN)


@pytest.mark.parametrize(
    ("cutoff", "window"),
    [
        (0, DECADE),
        (0, Window(0, 0.1)),
        (0, Window(2.5, 7.25)),
        (6, Window(0, 5)),
        (-0.5, Window(0.5, 10.5)),
        (0, Window(0, 40)),
        (0, Window(35, 36)),
    ],
)
def test_risks_match_true_cumulative_incidence(uncalibrated, cutoff, window):
    history = TEST.history(cutoff)
    risk = uncalibrated.predict(history, [window])[:, 0, 0]
    assert compute_log_rmse(risk, compute_true_risk(history, window.length)) < 0.12


def test_other_sex_has_no_risk_and_endpoint_without_events_is_declined(uncalibrated):
    risks = uncalibrated.predict(HISTORY, [YEAR])[:, :, 0]
    np.testing.assert_array_equal(risks[:, 1] == 0, TEST.is_male)
    assert np.isnan(risks[:, 2]).all()
    assert "no events" in uncalibrated.declines(ENDPOINTS[2], Query(0, YEAR))
    assert uncalibrated.remarks(ENDPOINTS[0], Query(0, DECADE)) is None
    assert "extrapolated" in uncalibrated.remarks(ENDPOINTS[0], Query(0, Window(0, 20)))


def test_censoring_at_death_gives_net_risk():
    risk = predict_decade(fit_model(Classifier(), TRAIN, death="censor"))
    assert compute_log_rmse(risk, compute_true_risk(HISTORY, 10, death_rate=0)) < 0.1


@pytest.mark.parametrize("estimator", [CaseFraction(), DummyClassifier()])
def test_constant_classifier_gives_weighted_events_per_person_year(estimator):
    """Most follow-up ends within the single interval, which must not bias the hazard."""
    weights = np.where(SMALL_TRAIN.column("prs_0") > 0, 3.0, 0.5)
    train = replace(SMALL_TRAIN, weights=weights)
    model = Classifier(estimator, scores=False, intervals=[20], updates=[], recalibrate=False)
    onset = train.onsets.ages_at("disease")
    years = np.minimum(onset, train.column("end_age")) - train.column("recruitment_age")
    rate = weights @ np.isfinite(onset) / (weights @ years)
    risk = predict_decade(fit_model(model, train, death="censor"))
    np.testing.assert_allclose(risk, -np.expm1(-10 * rate), rtol=0.005)


@pytest.mark.parametrize(
    ("estimator", "settings", "max_error"),
    [
        (LogisticRegression(class_weight="balanced"), {}, 0.25),
        (LogisticRegression(), {"scores": False, "pooled": False}, 0.3),
        (HistGradientBoostingClassifier(max_iter=30, max_depth=2), {}, 0.25),
        (RandomForestClassifier(10, min_samples_leaf=20), {}, 0.45),
        (GaussianNB(), {}, 0.5),
    ],
)
def test_library_estimators_are_calibrated(estimator, settings, max_error):
    model = fit_model(Classifier(estimator, COVARIATES, **settings), SMALL_TRAIN)
    risk, true_risk = predict_decade(model), compute_true_risk(HISTORY, 10)
    assert risk.mean() == pytest.approx(true_risk.mean(), rel=0.1)
    assert compute_log_rmse(risk, true_risk) < max_error


@pytest.mark.parametrize("is_weighted", [False, True])
def test_pipeline_selects_features_by_name_and_honours_weights(is_weighted):
    selector = ColumnTransformer([("selected", "passthrough", ["prs_0"])])
    is_case = np.isfinite(TRAIN.onsets.ages_at("disease"))
    train = replace(TRAIN, weights=np.where(is_case & is_weighted, 0.25, 1))
    model = Classifier(make_pipeline(selector, LogisticRegression()), scores=False, pooled=False)
    risk = predict_decade(fit_model(model, train))
    assert (np.diff(risk[np.argsort(TEST.column("prs_0"))]) >= -1e-6).all()
    ratio = risk.mean() / compute_true_risk(HISTORY, 10).mean()
    assert 0.25 < ratio < 0.4 if is_weighted else 0.9 < ratio < 1.1


def hide_score_in_magnitude(cohort):
    """Return `cohort` with alternating signs on `prs_0` + 5, so that it has no linear effect."""
    signs = np.resize([1, -1], len(cohort))
    return replace(cohort, people=cohort.people.assign(prs_0=signs * (cohort.people["prs_0"] + 5)))


def test_trees_find_an_effect_that_is_not_linear():
    errors = [
        compute_log_rmse(
            predict_decade(
                fit_model(Classifier(estimator, COVARIATES), hide_score_in_magnitude(TRAIN)),
                hide_score_in_magnitude(TEST).history(),
            ),
            compute_true_risk(HISTORY, 10),
        )
        for estimator in (GradientBoosting(), GradientBoosting(max_iter=0))
    ]
    assert errors[0] < 0.2
    assert errors[1] > 0.35


def test_latest_measurement_is_used_at_later_landmark():
    def move_score_to_measurements(cohort, years):
        rows = np.arange(len(cohort))
        age, value = cohort.column("recruitment_age") + years, cohort.column("prs_0")
        table = Measurements.from_entries(len(cohort), ["marker"], rows, 0 * rows, age, value)
        return replace(cohort, measurements=table)

    model = Classifier(covariates=["sex"], measurements="*", recalibrate=False)
    fit_model(model, move_score_to_measurements(TRAIN, -1))
    test = move_score_to_measurements(TEST, 3)
    risks = (predict_decade(model, test.history(cutoff)) for cutoff in (2, 4))
    before, after = (compute_log_rmse(risk, compute_true_risk(HISTORY, 10)) for risk in risks)
    assert after < 0.12 < 0.35 < before


def test_time_after_an_endpoints_source_ends_is_omitted():
    end_ages, onsets = TRAIN.column("recruitment_age") + 4, TRAIN.onsets
    train = replace(
        TRAIN,
        onsets=onsets.filter_entries((onsets.kind != 0) | (onsets.age <= end_ages[onsets.person])),
        source_end_ages={"disease": end_ages},
    )
    model = fit_model(Classifier(), train)
    true_mean = compute_true_risk(HISTORY, 10).mean()
    assert predict_decade(model).mean() == pytest.approx(true_mean, rel=0.2)
    assert "extrapolated" in model.remarks(ENDPOINTS[0], Query(0, DECADE))


def test_fit_ignores_row_order_and_thread_count():
    shuffled = SMALL_TRAIN.take(np.random.default_rng(0).permutation(len(SMALL_TRAIN)))
    risks = []
    for thread_count, train in [(1, SMALL_TRAIN), (2, shuffled)]:
        with threadpool_limits(thread_count):
            risks.append(predict_decade(fit_model(Classifier(), train)))
    np.testing.assert_array_equal(*risks)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
@pytest.mark.parametrize("person_count", [1, 4, 12])
def test_tiny_training_set_gives_valid_risks(estimator, person_count):
    cases_first = np.argsort(SMALL_TRAIN.onsets.ages_at("disease"))
    train = SMALL_TRAIN.take(np.append(cases_first[0], cases_first[::-1][: person_count - 1]))
    risk = predict_decade(fit_model(Classifier(estimator), train))
    assert ((risk > 0) & (risk <= 1)).all()


def test_training_set_without_events_or_codes_declines_every_endpoint():
    cohort = SMALL_TRAIN.take(np.arange(30))
    cohort = replace(
        cohort,
        people=cohort.people.assign(died=False),
        diagnoses=cohort.diagnoses.select([]),
        onsets=cohort.onsets.truncate_at(np.zeros(30)),
    )
    model = fit_model(Classifier(), cohort)
    assert np.isnan(model.predict(cohort.history(), [YEAR])).all()


def test_cohort_without_codes_is_fitted_on_covariates():
    model = fit_model(
        Classifier(), replace(SMALL_TRAIN, diagnoses=SMALL_TRAIN.diagnoses.select([]))
    )
    assert np.corrcoef(predict_decade(model), TEST.column("prs_0"))[0, 1] > 0.8


def test_small_tasks_share_the_effects_of_correlated_terms():
    rng, true_coefficients, blocks = np.random.default_rng(0), np.array([0.6, 0, 0, 0, 0, 0]), []
    for _ in range(40):
        x = rng.normal(size=(600, 1)) + 0.5 * rng.normal(size=(600, 6))
        blocks.append(Block(x, rng.random(600) < expit(x @ true_coefficients - 2), np.ones(600)))
    coefficients = fit_logistic(lambda: blocks, list("abcdef"))
    # One task alone has standard errors of about 0.22.
    assert np.abs(coefficients[:, 1:] - true_coefficients).max() < 0.1


def test_packed_trees_match_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3)).astype(np.float32)
    y = rng.random(len(x)) < expit(2 * x[:, 0] * x[:, 1])
    edges = [np.linspace(-2, 2, 9, dtype=np.float32)] * 3
    x[:9, 0] = edges[0]
    bins = np.searchsorted(edges[0], x)
    booster = HistGradientBoostingClassifier(max_iter=8).fit(bins, y)
    log_odds = np.log(y.mean() / (1 - y.mean())) + Trees.from_booster(booster, edges)(x)
    np.testing.assert_allclose(log_odds, booster.decision_function(bins), atol=1e-9)


def test_saved_fit_reproduces_risks(tmp_path):
    model = Classifier(covariates=COVARIATES)
    riskbench.fit(model, hide_score_in_magnitude(TRAIN))
    assert model.export_state()["hazards"]["pools"][0]["estimator"]["trees"]
    model.save(tmp_path / "fit")
    table = riskbench.predict(Saved(tmp_path / "fit", prs="shared"), TEST, [1, 7])
    risk = table.query("endpoint == 'disease' and horizon == 7")["risk"]
    np.testing.assert_array_equal(risk, model.predict(HISTORY, [Window(0, 7)])[:, 0, 0])


def test_other_estimator_cannot_be_saved():
    with pytest.raises(UserError, match="LogisticRegression could be stored only as a pickle"):
        Classifier(LogisticRegression()).check_saveable()


def test_failure_declines_only_the_endpoints_of_its_classifier():
    class FailsForWomen(LogisticRegression):
        def fit(self, x, y):
            if "endpoint=of_women" in x:
                raise ArithmeticError("diverged")
            return super().fit(x, y)

    model = fit_model(Classifier(FailsForWomen(), pooled=False), SMALL_TRAIN)
    reasons = [model.declines(endpoint, Query(0, YEAR)) for endpoint in ENDPOINTS[:2]]
    assert reasons == [None, "FailsForWomen failed: diverged"]
    with pytest.raises(UserError, match="For every endpoint, FailsForWomen failed: diverged"):
        fit_model(Classifier(FailsForWomen()), SMALL_TRAIN)


def test_invalid_probabilities_are_rejected():
    class NotFinite(CaseFraction):
        def predict_proba(self, x):
            return super().predict_proba(x) * np.nan

    with pytest.raises(UserError, match="predict_proba must return probabilities"):
        fit_model(Classifier(NotFinite()), SMALL_TRAIN)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": SVC()}, "has no method predict_proba"),
        ({"estimator": GaussianNB}, r"pass GaussianNB\(\)"),
        ({"estimator": GradientBoosting(max_depth=0)}, "max_depth must be an integer"),
        ({"intervals": [5, 2]}, r"intervals=\[5, 2\]"),
        ({"intervals": []}, r"intervals=\[\]"),
        ({"codes": [250.2]}, "must be strings"),
        ({"measurements": ["hdl"]}, "measurements lists 'hdl'"),
        ({"covariates": ["died"]}, "'died' is not among the columns"),
    ],
)
def test_invalid_setting_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        Classifier(**settings).check(SMALL_TRAIN.get_layout())


@pytest.mark.parametrize("landmark", [0, 3])
def test_person_periods_match_a_loop_over_people(landmark):
    people, expected = TEST.people, []
    for person, onset_age in enumerate(TEST.onsets.ages_at("disease")):
        years = min(onset_age, people["end_age"][person]) - people["recruitment_age"][person]
        status = 1 if np.isfinite(onset_age) else 2 * people["died"][person]
        for interval, (start, stop) in enumerate(landmark + np.array([[0, 1], [1, 2.5], [2.5, 9]])):
            if years > start:
                expected.append(
                    [person, interval, min(years, stop) - start, status * (years <= stop)]
                )
    periods = build_person_periods(TEST, ENDPOINTS[0], [1, 2.5, 9], landmark)
    np.testing.assert_allclose(np.column_stack(periods), expected, atol=1e-8)
    assert (periods.status == 2).sum() / periods.years.sum() == pytest.approx(DEATH_RATE, rel=0.3)
