"""Cohorts in which the true risk is known and censoring depends on covariates."""

import numpy as np

from riskbench.metrics import Outcomes
from riskbench.metrics.censoring_covariates import CensoringCovariates

HORIZON = 10.0
DEATH_RATE = 0.01


def sample_dropout_times(rng, log_hazard_ratio):
    """Return exponential censoring times in years, with a mean of 20 at `log_hazard_ratio` 0."""
    return rng.exponential(20 * np.exp(-log_hazard_ratio))


#: The censoring time, from the generator, age in decades from 60, sex, history and a covariate.
SCENARIOS = {
    "independent": lambda rng, age, male, diagnosis_count, marker: sample_dropout_times(
        rng, 0 * age
    ),
    "age": lambda rng, age, male, diagnosis_count, marker: sample_dropout_times(rng, 0.8 * age),
    "sex": lambda rng, age, male, diagnosis_count, marker: sample_dropout_times(
        rng, 1.5 * male - 0.7
    ),
    "history": lambda rng, age, male, diagnosis_count, marker: sample_dropout_times(
        rng, 0.3 * diagnosis_count - 0.6
    ),
    "quadratic_age": lambda rng, age, male, diagnosis_count, marker: sample_dropout_times(
        rng, 0.6 * age**2 - 1
    ),
    "step_age": lambda rng, age, male, diagnosis_count, marker: sample_dropout_times(
        rng, 1.8 * (age > 0.5) - 0.8
    ),
    "covariate": lambda rng, age, male, diagnosis_count, marker: sample_dropout_times(
        rng, 0.6 * marker
    ),
    "age_and_staggered_end": lambda rng, age, male, diagnosis_count, marker: np.minimum(
        sample_dropout_times(rng, 0.8 * age - 0.4), rng.uniform(5, 15, len(age))
    ),
    "age_and_early_end": lambda rng, age, male, diagnosis_count, marker: np.minimum(
        sample_dropout_times(rng, 0.8 * age - 0.4), rng.choice([6.0, 15.0], len(age))
    ),
    "age_in_whole_years": lambda rng, age, male, diagnosis_count, marker: np.ceil(
        sample_dropout_times(rng, 0.8 * age)
    ),
}


def simulate_outcomes(rng, person_count, draw_censoring=None):
    """Return `Outcomes` with a run's covariates, and the true risk. None means no censoring."""
    age, male = rng.uniform(-2, 2, person_count), rng.integers(2, size=person_count)
    diagnosis_count = rng.poisson(2, person_count)
    candidates = rng.standard_normal((person_count, 8), dtype=np.float32)
    marker = candidates[:, 0].astype(float)
    hazard = 0.01 * np.exp(0.7 * age + 0.5 * male + 0.2 * diagnosis_count + 0.4 * marker)
    total = hazard + DEATH_RATE
    risk = hazard / total * -np.expm1(-HORIZON * total)
    end = np.full(person_count, 20.0)
    if draw_censoring:
        end = draw_censoring(rng, age, male, diagnosis_count, marker)
    times = np.array([end, rng.exponential(1 / hazard), rng.exponential(1 / DEATH_RATE, len(age))])
    required = np.array([age, male, np.log1p(diagnosis_count)])
    covariates = CensoringCovariates(required, candidates, np.arange(person_count))
    return Outcomes(times.min(0), times.argmin(0), HORIZON, censoring_covariates=covariates), risk
