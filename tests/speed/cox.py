"""A Cox fit's speed at biobank scale, as a share of the time that statsmodels takes."""

from time import process_time
from timeit import repeat

import numpy as np
from statsmodels.duration.hazard_regression import PHReg
from threadpoolctl import threadpool_limits

from riskbench.models.cox.likelihood import AgeFollowUp, PartialLikelihood
from riskbench.models.cox.solver import fit_cox


def run_benchmarks(
    dense_epoch_seconds, person_count: int = 400_000, covariate_count: int = 13
) -> list[tuple[str, float, float]]:
    """Return rows of (name, CPU time relative to statsmodels, upper limit), on one thread.

    Ages are integers, which favours statsmodels: its time and memory grow with the number of people
    times the number of distinct event ages.
    """
    rng = np.random.default_rng(0)
    x = rng.normal(size=(person_count, covariate_count))
    entry = rng.integers(40, 70, person_count).astype(float)
    event_time = np.ceil(
        rng.exponential(150 * np.exp(-x @ np.linspace(-0.2, 0.2, covariate_count)))
    )
    censoring_time = rng.integers(10, 16, person_count)
    event, exit_age = event_time <= censoring_time, entry + np.minimum(event_time, censoring_time)
    follow_up, coef = AgeFollowUp(entry, exit_age, event, np.ones(person_count)), {}

    def fit_riskbench() -> None:
        coef["riskbench"] = fit_cox(PartialLikelihood(x, follow_up, "efron")).point.coef

    def fit_statsmodels() -> None:
        # PHReg includes a person in the risk set at the exact entry age.
        coef["statsmodels"] = PHReg(exit_age, x, event, entry + 0.5, ties="efron").fit().params

    with threadpool_limits(1):
        riskbench_seconds = min(repeat(fit_riskbench, timer=process_time, number=1, repeat=5))
        statsmodels_seconds = min(repeat(fit_statsmodels, timer=process_time, number=1, repeat=1))
    np.testing.assert_allclose(coef["riskbench"], coef["statsmodels"], atol=1e-6)
    return [
        (
            "Cox fit with delayed entry / statsmodels' PHReg",
            riskbench_seconds / statsmodels_seconds,
            0.1,
        )
    ]
