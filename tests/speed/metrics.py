"""The metrics' speed at biobank scale, as a share of the time that the usual libraries take."""

from collections.abc import Callable
from time import process_time
from timeit import repeat

import numpy as np
from sklearn.metrics import roc_auc_score
from sksurv.metrics import concordance_index_ipcw
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

from riskbench.metrics import Outcomes, auc, c_index

HORIZON = 10.0


def run_benchmarks(
    dense_epoch_seconds, person_count: int = 400_000, subsample_size: int = 40_000
) -> list[tuple[str, float, float]]:
    """Return rows of (name, CPU time relative to the library, upper limit), on one thread.

    scikit-survival takes quadratic time, so it is timed on `subsample_size` people and
    extrapolated.
    """
    rng = np.random.default_rng(0)
    hazard = 0.004 * np.exp(rng.normal(size=person_count))
    ends = np.array(
        [
            rng.uniform(5, 25, person_count),
            rng.exponential(1 / hazard),
            rng.exponential(200, person_count),
        ]
    )
    time, status, risk = ends.min(0), ends.argmin(0), -np.expm1(-HORIZON * hazard)
    groups = rng.integers(300, size=person_count)
    outcomes = Outcomes(time, status, HORIZON)
    covariates = rng.normal(size=(person_count, 3))
    subsample = Surv.from_arrays(status[:subsample_size] == 1, time[:subsample_size])
    # scikit-survival iterates over all events, so censor those after the horizon.
    subsample["event"] &= subsample["time"] <= HORIZON

    with threadpool_limits(1):
        sklearn = _measure_cpu_seconds(lambda: roc_auc_score(outcomes.case, risk))
        sksurv = _measure_cpu_seconds(
            lambda: concordance_index_ipcw(subsample, subsample, risk[:subsample_size], HORIZON), 1
        )
        auc_seconds = _measure_cpu_seconds(lambda: auc(outcomes, risk))
        grouped_auc_seconds = _measure_cpu_seconds(lambda: auc(outcomes, risk, groups))
        uno = _measure_cpu_seconds(lambda: c_index(outcomes, risk), 3)
        cox = _measure_cpu_seconds(
            lambda: Outcomes(time, status, HORIZON, censoring_covariates=covariates).ipcw, 3
        )
    return [
        ("Cox censoring weights on 3 covariates / scikit-learn's AUC", cox / sklearn, 4.0),
        ("AUC with s.e. / scikit-learn's AUC", auc_seconds / sklearn, 0.5),
        ("AUC with s.e. in 300 groups / scikit-learn's AUC", grouped_auc_seconds / sklearn, 1.0),
        (
            f"Uno's C with s.e. / scikit-survival's (extrapolated from {subsample_size:,} people)",
            uno / (sksurv * (person_count / subsample_size) ** 2),
            0.01,
        ),
    ]


def _measure_cpu_seconds(call: Callable[[], object], repeats: int = 7) -> float:
    return min(repeat(call, timer=process_time, number=1, repeat=repeats))
