"""Every regression estimator of lifelines and scikit-survival, with each loss, on one cohort."""

import inspect

import lifelines
import numpy as np
import pandas as pd
import pytest
from lifelines.fitters import RegressionFitter
from scipy.stats import spearmanr
from sksurv import ensemble, linear_model, meta, svm, tree
from sksurv.base import SurvivalAnalysisMixin

from riskbench import UserError
from riskbench.cohorts.tables import from_tables
from riskbench.models.adapters import Lifelines, Sksurv
from tests.models.known_hazards import DECADE, fit_model


def simulate_cohort(seed, person_count=100, death_rate=0.02):
    """Return a cohort and its true 10-year risks.

    Most people have the event, because inverse probability of censoring weighted estimators learn
    only from the cases.
    """
    rng = np.random.default_rng(seed)
    score, age = rng.normal(size=person_count), rng.uniform(40, 60, person_count)
    rate = 0.15 * np.exp(1.2 * score)
    onset, death = rng.exponential(1 / rate), rng.exponential(1 / death_rate, person_count)
    censoring = rng.uniform(15, 30, person_count)
    end = np.minimum(death, censoring)
    ids = [f"p{index:03}" for index in range(person_count)]
    people = pd.DataFrame(
        {"id": ids, "sex": "female", "recruitment_age": age, "prs_0": score}
    ).assign(end_age=age + end, died=death < censoring)
    diagnoses = people[["id"]].assign(code="disease", age=age + onset)[onset < end]
    total_rate = rate + death_rate
    return from_tables(people, diagnoses), rate / total_rate * -np.expm1(-10 * total_rate)


(TRAIN, _), (TEST, TRUE_RISK) = simulate_cohort(seed=0), simulate_cohort(seed=1)
HISTORY = TEST.history()
BOOSTERS = (
    ensemble.GradientBoostingSurvivalAnalysis,
    ensemble.ComponentwiseGradientBoostingSurvivalAnalysis,
)
SVMS = (svm.FastSurvivalSVM, svm.FastKernelSurvivalSVM)
COX, RIDGE = linear_model.CoxPHSurvivalAnalysis(alpha=0.1), linear_model.IPCRidge()
SCORE_MODELS = [("cox", COX), ("svm", svm.FastSurvivalSVM())]
TIME_MODELS = [
    (name, svm.FastSurvivalSVM(alpha, rank_ratio=0.0, fit_intercept=True))
    for name, alpha in {"weak": 1.0, "strong": 0.1}.items()
]


def score_concordance(estimator, x, y, **predict_arguments):
    return estimator.score(x, y)


RISK_ESTIMATORS = [
    lifelines.AalenAdditiveFitter(),
    lifelines.CoxPHFitter(),
    lifelines.CoxPHFitter(penalizer=0.01, l1_ratio=1.0),
    lifelines.CoxPHFitter("spline", n_baseline_knots=2),
    lifelines.CoxPHFitter("piecewise", breakpoints=[4]),
    lifelines.CRCSplineFitter(2),
    lifelines.LogLogisticAFTFitter(),
    lifelines.LogNormalAFTFitter(),
    lifelines.PiecewiseExponentialRegressionFitter([4]),
    lifelines.WeibullAFTFitter(),
    lifelines.WeibullAFTFitter(model_ancillary=True),
    COX,
    linear_model.CoxPHSurvivalAnalysis(ties="efron"),
    linear_model.CoxnetSurvivalAnalysis(n_alphas=10),
    tree.SurvivalTree(min_samples_leaf=25),
    tree.ExtraSurvivalTree(min_samples_leaf=3, max_features=None),
    ensemble.RandomSurvivalForest(10, min_samples_leaf=15),
    ensemble.ExtraSurvivalTrees(10, min_samples_leaf=10),
    *(booster(loss="coxph", n_estimators=30) for booster in BOOSTERS),
    meta.Stacking(COX, [SCORE_MODELS[0], TIME_MODELS[0]]),
]
RANK_ESTIMATORS = [
    RIDGE,
    tree.SurvivalTree(min_samples_leaf=25, low_memory=True),
    ensemble.RandomSurvivalForest(10, min_samples_leaf=15, low_memory=True),
    *(booster(loss=loss) for booster in BOOSTERS for loss in ("squared", "ipcwls")),
    *(
        machine(rank_ratio=ratio, fit_intercept=ratio < 1, **settings)
        for machine, settings in zip(SVMS, ({}, {"kernel": "linear"}), strict=True)
        for ratio in (1.0, 0.5, 0.0)
    ),
    svm.HingeLossSurvivalSVM(pairs="nearest"),
    svm.MinlipSurvivalAnalysis(),
    svm.NaiveSurvivalSVM(loss="squared_hinge"),
    svm.NaiveSurvivalSVM(loss="hinge", dual=True),
    meta.Stacking(TIME_MODELS[0][1], SCORE_MODELS),
    meta.Stacking(meta.MeanEstimator(), SCORE_MODELS),
    meta.EnsembleSelectionRegressor(
        TIME_MODELS,
        scorer=score_concordance,
        n_estimators=2,
        min_score=0.1,
        min_correlation=-1,
        cv=2,
    ),
]
GENERALIZED_GAMMA = lifelines.GeneralizedGammaRegressionFitter()
REJECTED_ESTIMATORS = [
    (lifelines.CoxTimeVaryingFitter(), "time-varying.*CoxPHFitter"),
    (meta.EnsembleSelection(SCORE_MODELS), "depend on the others"),
    (meta.Stacking(meta.MeanEstimator(), [*SCORE_MODELS, *TIME_MODELS]), "opposite directions"),
]


def build_adapter(estimator):
    adapter = Lifelines if isinstance(estimator, RegressionFitter) else Sksurv
    return adapter(estimator, ["prs_0"])


def get_class_name(value):
    return type(value).__name__


def test_every_exported_estimator_is_listed():
    exported = {
        member
        for module in (lifelines, ensemble, linear_model, meta, svm, tree)
        for _, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, RegressionFitter | SurvivalAnalysisMixin)
    }
    rejected = [estimator for estimator, _ in REJECTED_ESTIMATORS]
    assert exported == set(
        map(type, [*RISK_ESTIMATORS, *RANK_ESTIMATORS, GENERALIZED_GAMMA, *rejected])
    )


@pytest.mark.parametrize("estimator", RISK_ESTIMATORS, ids=get_class_name)
def test_estimator_with_survival_function_gives_calibrated_risks(estimator):
    model = fit_model(build_adapter(estimator), TRAIN)
    risk = model.predict(HISTORY, [DECADE])[:, 0, 0]
    assert not model.ranks_only
    assert spearmanr(risk, TRUE_RISK).statistic > 0.4
    assert risk.mean() == pytest.approx(TRUE_RISK.mean(), rel=0.2)


def test_generalized_gamma_gives_net_risks():
    # This cohort has too few competing deaths for lifelines to fit a second shape parameter.
    model = fit_model(build_adapter(GENERALIZED_GAMMA), TRAIN, death="censor")
    risk = model.predict(HISTORY, [DECADE])[:, 0, 0]
    expected = -np.expm1(-1.5 * np.exp(1.2 * HISTORY.people["prs_0"]))
    assert np.abs(risk - expected).mean() < 0.08


@pytest.mark.parametrize("estimator", RANK_ESTIMATORS, ids=get_class_name)
def test_estimator_without_survival_function_ranks_by_increasing_risk(estimator):
    model = fit_model(build_adapter(estimator), TRAIN)
    assert model.ranks_only
    assert spearmanr(model.predict(HISTORY, [DECADE])[:, 0, 0], TRUE_RISK).statistic > 0.5


@pytest.mark.parametrize(("estimator", "message"), REJECTED_ESTIMATORS, ids=get_class_name)
def test_unsupported_estimator_is_rejected_with_cause(estimator, message):
    with pytest.raises(UserError, match=message):
        build_adapter(estimator)
