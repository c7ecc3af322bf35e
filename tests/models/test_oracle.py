"""Calibration of the oracle's true risks, and their independence from data after the cut-off."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad

from riskbench import Context, UserError, Window, risk_set
from riskbench.cohorts.noise import noise
from riskbench.cohorts.simulated import lives_behind, simulate, true_risks
from riskbench.cohorts.simulated.diseases import DEATH_HAZARD
from riskbench.cohorts.simulated.trajectories import CascadeTriggers
from riskbench.metrics import Outcomes, oe_ratio
from riskbench.models.oracle import Oracle

YEAR, DECADE = Window(0, 1), Window(0, 10)


def fit_oracle(cohort, death="compete"):
    oracle = Oracle()
    oracle.fit(cohort.select_training_set(np.arange(0)), Context(queries=(), death=death))
    return oracle


def pool_endpoints(cohort, risks, offset, window, death="compete"):
    """Return the time, status and risk of every person at risk, concatenated over endpoints."""
    parts = []
    for index, endpoint in enumerate(cohort.endpoints):
        at_risk = risk_set(cohort, endpoint, Window(*np.add(window, offset)), death)
        parts.append((at_risk.time, at_risk.status, risks[at_risk.rows, index, 0]))
    return map(np.concatenate, zip(*parts, strict=True))


def assert_calibrated(time, status, risk, horizon):
    ratio = oe_ratio(Outcomes(time, status, horizon), risk)
    # Endpoints share codes, so the pooled error is somewhat above the nominal one.
    assert ratio.value == pytest.approx(1, abs=4 * ratio.se)
    assert ratio.se < 0.07


@pytest.fixture(scope="module")
def cohort():
    return simulate(n=80_000, seed=2)


@pytest.fixture(scope="module")
def oracle(cohort):
    return fit_oracle(cohort)


@pytest.fixture(scope="module")
def trajectories():
    return lives_behind(2000, 0, 348, "volunteers")


@pytest.mark.parametrize(
    ("offset", "window"),
    [(0, YEAR), (0, DECADE), (7, YEAR), (0, Window(1, 10)), (-0.25, Window(0.25, 1.25))],
)
def test_oracle_is_calibrated_overall_and_within_risk_groups(cohort, oracle, offset, window):
    risks = oracle.predict(cohort.history(offset), [window])
    time, status, risk = pool_endpoints(cohort, risks, offset, window)
    assert_calibrated(time, status, risk, window.length)
    groups = np.searchsorted(np.quantile(risk, [0.7, 0.9, 0.99]), risk)
    for group in groups == np.arange(4)[:, None]:
        assert_calibrated(time[group], status[group], risk[group], window.length)


def test_oracle_is_calibrated_during_diagnostic_cascades(cohort, oracle):
    parts = []
    for offset in range(0, 12, 2):
        current_risks = oracle.predict(cohort.history(offset), [YEAR])
        earlier_risks = oracle.predict(cohort.history(offset - 0.5), [Window(0.5, 1.5)])
        time, status, risk = pool_endpoints(cohort, current_risks, offset, YEAR)
        *_, risk_increase = pool_endpoints(cohort, current_risks - earlier_risks, offset, YEAR)
        in_cascade = risk_increase > 0.01
        parts.append((time[in_cascade], status[in_cascade], risk[in_cascade]))
    assert_calibrated(*map(np.concatenate, zip(*parts, strict=True)), horizon=1)


@pytest.mark.parametrize("death", ["compete", "censor"])
def test_single_disease_risk_matches_numerical_integration(trajectories, death):
    hazard = trajectories.diseases.hazards[trajectories.diseases.codes.index("332")]
    age = trajectories.people["recruitment_age"].to_numpy() + 3
    death_hazard = DEATH_HAZARD.compute_rate(trajectories.traits, age)
    frailest = np.argmax(death_hazard)
    rates = [(hazard.compute_rate(trajectories.traits, age)[frailest], hazard.slope)]
    rates += [(death_hazard[frailest], DEATH_HAZARD.slope)] * (death == "compete")

    def compute_density(t):
        cumulative_hazard = quad(
            lambda s: sum(level * np.exp(slope * s) for level, slope in rates), 2, t
        )[0]
        return rates[0][0] * np.exp(rates[0][1] * t - cumulative_hazard)

    risk = true_risks(trajectories, np.array([frailest]), [["332"]], 3, [Window(2, 12)], death)
    assert risk.item() == pytest.approx(quad(compute_density, 2, 12)[0], rel=1e-6)


def test_true_risks_ignore_data_after_cutoff(trajectories):
    cutoff = trajectories.people["recruitment_age"].to_numpy() + 2.5
    truncated_triggers = {}
    for disease, (person, age, sequel_age) in trajectories.triggers.items():
        past = age <= cutoff[person]
        observed_sequel_age = np.where(sequel_age <= cutoff[person], sequel_age, np.inf)
        truncated_triggers[disease] = CascadeTriggers(
            person[past], age[past], observed_sequel_age[past]
        )
    truncated = replace(
        trajectories,
        people=trajectories.people[["recruitment_age"]],
        diagnoses=None,
        triggers=truncated_triggers,
    )
    arguments = np.arange(2000), [["411.2", "411.4"], ["174.11"]], 2.5, [YEAR, DECADE], "compete"
    assert np.array_equal(true_risks(truncated, *arguments), true_risks(trajectories, *arguments))


def test_subset_prediction_matches_full_prediction(cohort, oracle):
    history, rows = cohort.history(1).take(np.arange(3000)), np.arange(3000)[::-7]
    all_risks = oracle.predict(history, [YEAR, DECADE])
    assert oracle.predict(history.take(rows), [YEAR, DECADE]) == pytest.approx(all_risks[rows])
    assert (all_risks[..., 0] <= all_risks[..., 1]).all()


def test_oracle_is_calibrated_with_reduced_disease_list():
    small_cohort = simulate(n=20_000, diseases=12)
    risks = fit_oracle(small_cohort, "censor").predict(small_cohort.history(), [YEAR])
    assert_calibrated(*pool_endpoints(small_cohort, risks, 0, YEAR, "censor"), horizon=1)


def test_other_cohort_source_is_rejected():
    with pytest.raises(UserError, match="cohort=simulated"):
        Oracle().check(noise(n=10))


def test_people_from_another_simulation_are_rejected(oracle):
    with pytest.raises(UserError, match="50 of the people"):
        oracle.predict(simulate(n=50, seed=3).history(), [YEAR])
