"""`check_model` accepts the built-in models, and reports each kind of violation."""

import itertools

import numpy as np
import pytest
from omegaconf import OmegaConf

from riskbench import MeasurementFeatures, NonConforming, RiskModel, check_model
from riskbench.cohorts.simulated import simulate
from riskbench.models.oracle import Oracle
from tests.built_in import (
    CONFIGURED_NAMES,
    FILE_BASED_NAMES,
    NAMES,
    instantiate_built_in,
    load_model_settings,
)
from tests.toy_models import Formula


@pytest.fixture(scope="module")
def cohort():
    return simulate(900, diseases=70)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("aladynoulli_")])
def test_built_in_models_conform(name, cohort):
    check_model(instantiate_built_in(name, measurements=["sbp_mmhg", "smoker"]), cohort)


def test_only_models_that_need_a_file_are_exempt():
    incomplete = [
        name for name in CONFIGURED_NAMES if OmegaConf.missing_keys(load_model_settings(name))
    ]
    assert incomplete == FILE_BASED_NAMES


def test_paper_estimator_conforms():
    cohort = simulate(300, diseases=20)
    check_model(instantiate_built_in("aladynoulli_paper"), cohort)


def test_oracle_conforms_only_with_id_lookup_allowed(cohort):
    check_model(Oracle(), cohort, looks_up_ids=True)
    with pytest.raises(NonConforming, match="depend on people's ids"):
        check_model(Oracle(), cohort)


class FaultyModel(RiskModel):
    # On the class, so that copies share it and each fit differs from the last.
    scales = itertools.cycle([0.9, 0.8])

    def __init__(self, fault):
        self.fault, self.call_count = fault, 0

    def fit(self, train, context):
        self.endpoint_count, self.scale = len(train.endpoints), next(self.scales)

    def predict(self, history, windows):
        self.call_count += 1
        years = np.array([window.length for window in windows])
        risks = np.tile(history.age[:, None, None] * years / 2000, (1, self.endpoint_count, 1))
        return self.fault(self, risks)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda model, risks: 100 * risks, "impossible risks"),
        (lambda model, risks: risks[:, 0], "of shape"),
        (lambda model, risks: risks * np.nan, "predicts nothing"),
        (lambda model, risks: 1 - risks, "decreases as the horizon increases"),
        (lambda model, risks: risks / model.call_count, "keeps state"),
        (lambda model, risks: risks * model.scale, "a second fit"),
        (lambda model, risks: np.sort(risks, axis=0), "order of the rows"),
        (lambda model, risks: risks * risks.mean(0), "who else is predicted"),
        (lambda model, risks: risks / risks.shape[2], "which other windows"),
    ],
)
def test_each_violation_is_reported(fault, message, cohort):
    with pytest.raises(NonConforming, match=message):
        check_model(FaultyModel(fault), cohort)


def count_values(history, weights=None):
    return np.bincount(history.measurements.person, weights, len(history)) / 1000


@pytest.mark.parametrize(
    ("risk", "message"),
    [
        (lambda history: 0.1 + 0 * history.measurements.names.index("bmi"), "fails on a history"),
        (lambda history: 0.1 if history.measurements.names else 2.0, "without measurements, it"),
        (lambda history: count_values(history).mean(), "other people's measurements"),
        (lambda history: count_values(history, history.measurements.kind), "match them by name"),
    ],
)
def test_each_violation_with_measurements_is_reported(risk, message, cohort):
    with pytest.raises(NonConforming, match=message):
        check_model(Formula(risk), cohort)


def test_model_of_the_shared_measurement_features_conforms(cohort):
    features = MeasurementFeatures.learn(cohort, "*")
    check_model(Formula(lambda history: np.abs(features(history)).mean(axis=1) / 10), cohort)
