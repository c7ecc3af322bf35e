"""Tests of the null cohort."""

import numpy as np
import pytest

from riskbench import UserError, Window, risk_set
from riskbench.cohorts.noise import noise
from riskbench.metrics import Outcomes, auc


@pytest.fixture(scope="module")
def cohort():
    return noise()


def test_defaults_give_about_300_first_year_events_per_endpoint(cohort):
    risk_sets = [risk_set(cohort, endpoint, Window(0, 1)) for endpoint in cohort.endpoints]
    event_counts = [Outcomes(at_risk.time, at_risk.status, 1).events for at_risk in risk_sets]
    assert len(event_counts) == 20
    assert 300 < np.mean(event_counts) < 340


def test_incidence_rate_equals_hazard_setting():
    cohort = noise(diseases=2, hazard=0.1)
    at_risk = risk_set(cohort, cohort.endpoints[0], Window(0, 10))
    assert (at_risk.status == 1).sum() / at_risk.time.sum() == pytest.approx(0.1, rel=0.05)


def test_age_sex_history_and_measurements_have_null_auc(cohort):
    prior_diagnosis_counts = np.bincount(cohort.history().diagnoses.person, minlength=len(cohort))
    summary = cohort.history().measurements.summarize()
    for score in (
        cohort.column("recruitment_age"),
        cohort.people["sex"] == "male",
        prior_diagnosis_counts,
        *np.nan_to_num(summary.latest.T),
        summary.value_count[:, 0],
    ):
        aucs = []
        for endpoint in cohort.endpoints:
            at_risk = risk_set(cohort, endpoint, Window(0, 10))
            outcomes = Outcomes(at_risk.time, at_risk.status, 10)
            aucs.append(auc(outcomes, np.asarray(score, float)[at_risk.rows]).value)
        assert np.mean(aucs) == pytest.approx(0.5, abs=0.006)


def test_recorded_settings_reproduce_cohort():
    original = noise(n=200, seed=3, diseases=4, hazard=0.2)
    assert np.array_equal(noise(**original.source.settings).diagnoses.age, original.diagnoses.age)


@pytest.mark.parametrize(
    ("key", "value"), [("n", 0), ("n", 2.5), ("seed", -1), ("diseases", 0), ("hazard", 0)]
)
def test_invalid_setting_is_named_in_error(key, value):
    with pytest.raises(UserError, match=f"cohort.{key} "):
        noise(**{key: value})
