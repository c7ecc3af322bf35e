"""The lifelines and scikit-survival adapters, on a cohort with known hazards."""

from copy import deepcopy
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from hydra.utils import instantiate
from lifelines import CoxPHFitter, KaplanMeierFitter, WeibullAFTFitter
from omegaconf import OmegaConf
from scipy.stats import spearmanr
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.svm import FastSurvivalSVM

from riskbench import Query, UserError, Window
from riskbench.models.adapters import Lifelines, Sksurv
from tests.models.known_hazards import (
    DECADE,
    ENDPOINTS,
    YEAR,
    compute_log_rmse,
    compute_true_risk,
    fit_model,
    simulate_cohort,
)

FEATURES = {"covariates": ["sex", "prs_0"], "codes": ["cau*"]}
TRAIN, TEST = replace(simulate_cohort(5000), endpoints=ENDPOINTS[:1]), simulate_cohort(500, seed=1)
SMALL_TRAIN = simulate_cohort(600)


class FailsForOneSex(CoxPHSurvivalAnalysis):
    def fit(self, x, y):
        if len(x) < 400:
            raise ArithmeticError("too few")
        return super().fit(x, y)


@pytest.fixture(
    scope="module",
    params=[
        (Lifelines, WeibullAFTFitter),
        (Lifelines, CoxPHFitter),
        (Sksurv, CoxPHSurvivalAnalysis),
    ],
)
def model(request):
    adapter, estimator = request.param
    return fit_model(adapter(estimator(), **FEATURES), TRAIN)


@pytest.mark.parametrize(
    ("cutoff", "window"), [(0, DECADE), (0, Window(3, 8)), (6, Window(0, 5)), (0, Window(0, 30))]
)
def test_risks_match_true_cumulative_incidence(model, cutoff, window):
    history = TEST.history(cutoff)
    risk = model.predict(history, [window])[:, 0, 0]
    assert compute_log_rmse(risk, compute_true_risk(history, window.length)) < 0.12


def test_washout_without_diagnoses_leaves_risks_unchanged(model):
    early = model.predict(TEST.history(-0.5), [Window(0.5, 10.5)])
    np.testing.assert_allclose(early, model.predict(TEST.history(), [DECADE]))


def test_horizon_beyond_follow_up_is_marked_as_extrapolated(model):
    assert model.remarks(ENDPOINTS[0], Query(0, DECADE)) is None
    assert "beyond the training follow-up" in model.remarks(ENDPOINTS[0], Query(0, Window(0, 30)))


def test_censoring_at_death_gives_net_risk():
    model = fit_model(Lifelines(WeibullAFTFitter(), **FEATURES), TRAIN, death="censor")
    risk = model.predict(TEST.history(), [DECADE])[:, 0, 0]
    assert compute_log_rmse(risk, compute_true_risk(TEST.history(), 10, death_rate=0)) < 0.1


@pytest.mark.parametrize("settings", [{}, {"rank_ratio": 0.0, "fit_intercept": True}])
def test_score_and_time_estimators_rank_by_increasing_risk(settings):
    model = fit_model(Sksurv(FastSurvivalSVM(**settings), **FEATURES), SMALL_TRAIN)
    assert model.ranks_only
    assert not model.takes_weights
    score = model.predict(TEST.history(), [YEAR])[:, 0, 0]
    assert spearmanr(score, compute_true_risk(TEST.history(), 1)).statistic > 0.8


def test_failed_fit_declines_only_its_endpoint():
    model = fit_model(Sksurv(FailsForOneSex()), SMALL_TRAIN)
    assert model.declines(ENDPOINTS[0], Query(0, YEAR)) is None
    assert model.declines(ENDPOINTS[1], Query(0, YEAR)) == "FailsForOneSex failed: too few"


def test_failure_for_every_endpoint_raises_user_error():
    with pytest.raises(UserError, match=r"every endpoint.*bmi.*The features are: age, sex\."):
        fit_model(Lifelines(CoxPHFitter(), formula="age + bmi"), SMALL_TRAIN)


@pytest.mark.parametrize("adapter", [Lifelines, Sksurv])
def test_non_regression_estimator_is_rejected(adapter):
    with pytest.raises(UserError, match=r"estimator\._target_"):
        adapter(KaplanMeierFitter())


@pytest.mark.parametrize("name", ["lifelines", "sksurv"])
@pytest.mark.parametrize("person_count", [200, 1500])
def test_default_estimator_discriminates_in_small_cohort(name, person_count):
    config = OmegaConf.load(files("riskbench.conf") / "models" / f"{name}.yaml")
    train = replace(simulate_cohort(person_count), endpoints=ENDPOINTS[:1])
    model = fit_model(instantiate(config, _convert_="all", **FEATURES), train)
    risk = model.predict(TEST.history(), [DECADE])[:, 0, 0]
    assert spearmanr(risk, compute_true_risk(TEST.history(), 10)).statistic > 0.6


def add_columns(cohort):
    """Return `cohort` with its first endpoint, a text column and a positive numeric column."""
    people = cohort.people.assign(
        centre=np.resize(["York", "Leeds", "St Helens"], len(cohort)),
        weight=np.exp(cohort.people["prs_0"]),
    )
    columns = (*cohort.baseline_columns, "centre", "weight")
    return replace(cohort, people=people, baseline_columns=columns, endpoints=ENDPOINTS[:1])


def fit_directly(fitter, cohort, columns, **arguments):
    """Fit `fitter` to the first endpoint of `cohort`, without the adapter."""
    people = cohort.people
    onset_age = cohort.onsets.ages_at("disease")
    table = people[columns].assign(
        age=people["recruitment_age"],
        years=np.minimum(onset_age, people["end_age"]) - people["recruitment_age"],
        event=np.isfinite(onset_age),
    )
    return fitter.fit(table, "years", "event", **arguments)


SPLINE = {"baseline_estimation_method": "spline", "n_baseline_knots": 2}


@pytest.mark.parametrize(
    ("fitter", "covariates", "arguments"),
    [
        (CoxPHFitter(strata=["sex"]), ["sex", "prs_0"], {}),
        (CoxPHFitter(strata="centre"), ["prs_0"], {}),
        (CoxPHFitter(), ["centre", "prs_0"], {"strata": ["sex", "centre"]}),
        (CoxPHFitter(strata=["sex"], **SPLINE), ["prs_0"], {"formula": "prs_0"}),
        (CoxPHFitter(), ["sex", "weight"], {"formula": "I(age > 55) + sex * np.log(weight)"}),
        (WeibullAFTFitter(), ["centre", "prs_0"], {"formula": "prs_0", "ancillary": "centre"}),
    ],
)
def test_strata_and_formulas_match_direct_fit(fitter, covariates, arguments):
    train, test = add_columns(SMALL_TRAIN), add_columns(TEST)
    model = Lifelines(fitter, covariates, fit_arguments=arguments)
    model.check(train.get_layout())
    risk = fit_model(model, train, death="censor").predict(test.history(), [Window(0, 5)])
    strata = np.atleast_1d(arguments.get("strata") or fitter.strata or []).tolist()
    columns = list(dict.fromkeys(covariates + strata))
    direct = fit_directly(deepcopy(fitter), train, columns, **arguments)
    people = test.people[columns].assign(age=test.people["recruitment_age"])[:12]
    expected = [
        1 - direct.predict_survival_function(people.iloc[[row]], times=[5]).iloc[0, 0]
        for row in range(len(people))
    ]
    np.testing.assert_allclose(risk[:12, 0, 0], expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("option", "is_constant"), [("", True), (",extrapolation='extend'", False)]
)
def test_spline_predicts_beyond_training_range(option, is_constant):
    model = Lifelines(CoxPHFitter(), ["sex"], formula=f"bs(np.log(age), df=3{option})")
    fit_model(model, SMALL_TRAIN, death="censor")
    history = TEST.history().take(np.arange(2))
    max_age = SMALL_TRAIN.column("recruitment_age").max()
    people = history.people.assign(recruitment_age=[max_age, max_age + 5])
    at_bound, beyond_bound = model.predict(replace(history, people=people), [Window(0, 5)])[:, 0, 0]
    assert 0 < beyond_bound < 1
    assert (beyond_bound == pytest.approx(at_bound)) == is_constant


@pytest.mark.parametrize(
    "settings", [{"formula": "sex + prs_0"}, {"fit_arguments": {"strata": "sex"}}]
)
def test_sex_may_be_named_for_sex_specific_endpoint(settings):
    model = fit_model(Lifelines(CoxPHFitter(), ["sex", "prs_0"], **settings), SMALL_TRAIN)
    risk = model.predict(TEST.history(), [DECADE])[:, 1, 0]
    np.testing.assert_array_equal(risk > 0, TEST.people["sex"] == "female")
    assert not any(mask.any() for mask in model.shortfalls(TEST.history()).values())


def test_stratum_without_training_people_is_counted_and_not_predicted():
    model = fit_model(Lifelines(CoxPHFitter(strata=["centre"])), add_columns(SMALL_TRAIN))
    test = add_columns(TEST)
    is_new = np.arange(len(test)) % 7 == 0
    history = replace(
        test, people=test.people.assign(centre=np.where(is_new, "Hull", "York"))
    ).history()
    np.testing.assert_array_equal(np.isnan(model.predict(history, [YEAR])[:, 0, 0]), is_new)
    np.testing.assert_array_equal(*model.shortfalls(history).values(), is_new)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fit_arguments": {"strata": ["region"]}}, "strata=.*'region' is not among the columns"),
        ({"fit_arguments": {"strata": ["died"]}}, "strata=.*'died' is not among the columns"),
        ({"fit_arguments": {"strata": ["prs_0"]}}, "define over 100 strata"),
        ({"fit_arguments": {"event_col": "sex"}}, "fit_arguments.event_col cannot be passed"),
        ({"formula": ["age"]}, "formula=.* must be text"),
    ],
)
def test_invalid_lifelines_setting_is_named(settings, message):
    def check_and_fit():
        model = Lifelines(CoxPHFitter(), **settings)
        model.check(SMALL_TRAIN.get_layout())
        fit_model(model, SMALL_TRAIN)

    with pytest.raises(UserError, match=message):
        check_and_fit()


def test_pipeline_selects_features_by_name():
    train, history = add_columns(SMALL_TRAIN), add_columns(TEST).history()
    selector = ColumnTransformer([("selected", "passthrough", ["age", "prs_0", "cause"])])
    pipeline = Pipeline([("selector", selector), ("cox", CoxPHSurvivalAnalysis())])
    risk, expected = (
        fit_model(Sksurv(estimator, covariates, ["cause"]), train).predict(history, [DECADE])
        for estimator, covariates in [
            (pipeline, ["centre", "sex", "prs_*"]),
            (CoxPHSurvivalAnalysis(), ["prs_0"]),
        ]
    )
    np.testing.assert_allclose(risk, expected)


def test_failure_for_competing_death_is_named():
    class FailsForDeath(CoxPHSurvivalAnalysis):
        def fit(self, x, y):
            if y["event"].sum() != np.isfinite(SMALL_TRAIN.onsets.ages_at("disease")).sum():
                raise ArithmeticError("diverged")
            return super().fit(x, y)

    with pytest.raises(UserError, match="FailsForDeath failed for competing death: diverged"):
        fit_model(Sksurv(FailsForDeath()), add_columns(SMALL_TRAIN))


@pytest.mark.parametrize("text_type", [object, "string", "category"])
def test_formula_imputes_missing_values_from_training_people(text_type):
    train = add_columns(SMALL_TRAIN)
    is_missing = np.arange(len(train)) % 3 == 0
    people = train.people.assign(
        centre=train.people["centre"].replace("Leeds", "St Helens").astype(text_type),
        family_history_disease=np.arange(len(train)) % 2 == 0,
    )
    people.loc[:20, "centre"] = None
    people.loc[is_missing, "weight"] = np.nan
    imputed = people.fillna({"centre": "St Helens", "weight": people["weight"].mean()})
    columns = (*train.baseline_columns, "family_history_disease")
    train = replace(train, baseline_columns=columns, weights=1.0 + is_missing)
    model = Lifelines(
        CoxPHFitter(),
        ["centre", "weight", "family_history"],
        formula="centre + weight + family_history",
    )
    fit_model(model, replace(train, people=people))
    risk, expected = (
        model.predict(replace(train, people=table).history(), [DECADE])
        for table in (people, imputed)
    )
    assert np.isfinite(risk).all()
    np.testing.assert_allclose(risk, expected)
