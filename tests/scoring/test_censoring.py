"""`metrics.censoring` in full evaluations, under covariate-dependent dropout."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import Context, LandmarkCovariates, Metrics, Query, Recalibration, UserError, Window
from riskbench.cohorts.tables import from_tables
from riskbench.design import protocols
from riskbench.design.weights import Weights
from riskbench.metrics import Outcomes, observed_risk
from riskbench.models.stacked import Stacked
from tests.toy_models import (
    Formula,
    evaluate_on_cpu,
    filter_rows,
    get_single_row,
    make_column_model,
    with_columns,
)

DECADE = Window(0, 10)
METRIC_NAMES = ["auc", "observed_risk", "mean_risk", "oe_ratio"]


def build_cohort(driver, person_count=30_000):
    """Return a cohort whose disease and dropout both depend on `driver`, with the true `risk`."""
    rng = np.random.default_rng(0)
    ids, age = np.arange(person_count).astype(str), rng.uniform(40, 80, person_count)
    male, diagnosis_count = rng.random(person_count) < 0.5, rng.integers(5, size=person_count)
    missing, site = rng.random(person_count) < 0.4, rng.choice(["a", "b", "c"], person_count)
    effect = {
        "age": 0.08 * (age - 60),
        "sex": 2.0 * male - 1,
        "history": 0.6 * (diagnosis_count - 2),
        "site": 2.0 * (site == "a") - 1,
        "missing": 2.0 * missing - 1,
    }[driver]
    hazard, end = 0.02 * np.exp(effect), rng.exponential(20 * np.exp(-effect))
    onset = rng.exponential(1 / hazard)
    people = pd.DataFrame({"id": ids, "recruitment_age": age, "end_age": age + np.minimum(end, 12)})
    people = people.assign(sex=np.where(male, "male", "female"), died=False, site=site)
    people["bmi"] = np.where(missing, np.nan, rng.normal(27, 3, person_count))
    records = [pd.DataFrame({"id": ids, "code": "A", "age": age + onset})[onset <= end]]
    records += [
        pd.DataFrame({"id": ids[diagnosis_count > k], "code": f"B{k}", "age": 30.0})
        for k in range(4)
    ]
    endpoints = pd.DataFrame({"endpoint": ["ill"], "code": ["A"]})
    cohort = from_tables(people, pd.concat(records), endpoints, covariates=["site"])
    risk = cohort.people["id"].map(pd.Series(-np.expm1(-10 * hazard), ids))
    return with_columns(cohort, risk=risk)


class TrueRisk(Formula):
    """The true risk for any window. The censoring model cannot see it."""

    def __init__(self, cohort, coverage=1):
        super().__init__(None)
        self.decade_risk = cohort.people.set_index("id")["risk"][::coverage]

    def predict(self, history, windows):
        risk = self.decade_risk.reindex(history.people["id"]).to_numpy()[:, None, None]
        return 1 - (1 - risk) ** np.array([window.length / 10 for window in windows])


def evaluate_truth(cohort, censoring, **settings):
    models = {"true": TrueRisk(cohort), "partial": TrueRisk(cohort, coverage=2)}
    metrics = Metrics(full=METRIC_NAMES, censoring=censoring)
    return evaluate_on_cpu(
        cohort, models, protocols=[protocols.recruitment([10])], metrics=metrics, **settings
    )


@pytest.fixture(scope="module")
def cohort():
    return build_cohort("age")


@pytest.mark.parametrize("driver", ["age", "sex", "history", "site", "missing"])
def test_cox_weights_remove_the_bias_of_kaplan_meier_weights(driver):
    cohort = build_cohort(driver)
    cox, km = (
        get_single_row(evaluate_truth(cohort, method).metrics, model="true", metric="oe_ratio")
        for method in ("cox", "km")
    )
    assert cox.value == pytest.approx(1, abs=0.04)
    assert km.value < 0.9


def test_strata_common_samples_and_incidence_use_cox_weights(cohort):
    def build_weights(cohort, seed):
        values = 1.0 + cohort.is_male
        return Weights(values)

    results = evaluate_truth(cohort, "cox", strata=["sex"], weights=build_weights)
    for table in (results.metrics, results.head_to_head):
        ratios = filter_rows(table, metric="oe_ratio")
        assert len(ratios) >= 2
        assert (abs(ratios["value"] - 1) < 3 * ratios["se"]).all()
    expected = [cohort.people["risk"].mean()] * 2
    assert filter_rows(results.incidence, stratum="all")["value"].tolist() == pytest.approx(
        expected, 0.04
    )


def test_km_gives_the_aalen_johansen_risk(cohort):
    onset, age = cohort.onsets.ages_at("ill"), cohort.column("recruitment_age")
    time = np.minimum(onset, cohort.column("end_age")) - age
    expected = observed_risk(Outcomes(time, np.isfinite(onset), 10))
    actual = get_single_row(
        evaluate_truth(cohort, "km").metrics, model="true", metric="observed_risk"
    )
    assert (actual.value, actual.se) == pytest.approx((expected.value, expected.se))


def test_recalibration_preserves_mean_true_risk(cohort):
    predict = TrueRisk(cohort).predict
    recalibration = Recalibration.learn(predict, cohort, Context((Query(0, DECADE),)))
    risks = recalibration.predict(predict, cohort.history(), [DECADE])
    assert risks.mean() == pytest.approx(cohort.people["risk"].mean(), rel=0.04)


def test_a_constant_risk_is_recalibrated_with_the_method_of_the_context(cohort):
    def predict_constant(history, windows):
        return np.full((len(history), 1, len(windows)), 0.2)

    def compute_ratio(method):
        context = Context((Query(0, DECADE),), censoring=method)
        recalibration = Recalibration.learn(predict_constant, cohort, context)
        risks = recalibration.predict(predict_constant, cohort.history(), [DECADE])
        return risks.mean() / cohort.people["risk"].mean()

    assert compute_ratio("cox") == pytest.approx(1, abs=0.04)
    assert compute_ratio("km") < 0.9


def test_a_stack_is_fitted_with_the_method_of_the_context(cohort):
    def compute_ratio(method):
        model = Stacked({"true": TrueRisk(cohort)})
        model.fit(cohort, Context((Query(0, DECADE),), censoring=method))
        return model.predict(cohort.history(), [DECADE]).mean() / cohort.people["risk"].mean()

    assert compute_ratio("cox") == pytest.approx(1, abs=0.04)
    assert abs(compute_ratio("km") - 1) > 0.08


@pytest.mark.parametrize("method", ["cox", "km"])
def test_context_passes_censoring_method_to_models(method):
    cohort, model = build_cohort("age", 200), make_column_model("recruitment_age", ranks_only=True)
    evaluate_on_cpu(cohort, {"model": model}, metrics=Metrics(full=["auc"], censoring=method))
    assert model.fits[0][1].censoring == method


def test_censoring_covariates_exclude_data_after_landmark(cohort):
    people = np.arange(len(cohort))
    truncated = replace(cohort, diagnoses=cohort.history(3).diagnoses)
    truncated = with_columns(truncated, end_age=100.0, died=True)
    actual, expected = (
        LandmarkCovariates(source, "cox").select_people(people, 3) for source in (cohort, truncated)
    )
    np.testing.assert_array_equal(actual.required, expected.required)
    np.testing.assert_array_equal(actual.candidates, expected.candidates)
    counts = np.bincount(truncated.diagnoses.person, minlength=len(cohort))
    np.testing.assert_allclose(np.expm1(actual.required[2]), counts)


def test_unknown_censoring_method_raises_user_error():
    with pytest.raises(UserError, match=r"censoring.*weibull"):
        Metrics(censoring="weibull")
