"""One fit of the default `classifier`, on `simulated` with its 28 endpoints."""

from time import perf_counter

import numpy as np

from riskbench import Study
from riskbench.cohorts.simulated import simulate
from riskbench.models.classifier import Classifier
from tests.speed.tools import get_peak_gigabytes, run_in_subprocess


def run_benchmarks(dense_epoch_seconds):
    for person_count, time_limit, memory_limit in [(10_000, 10, 1.5), (400_000, None, 6)]:
        seconds, gigabytes = run_in_subprocess(time_fit, person_count)
        name = f"Classifier, one fit to {person_count:,} people"
        yield f"{name} ({seconds:.3g} s), in DE", seconds / dense_epoch_seconds, time_limit
        yield f"{name}, peak memory in GB", gigabytes, memory_limit


def time_fit(person_count):
    """Return the seconds that the fit takes, and the process's peak memory in GB."""
    train = simulate(person_count, seed=7).select_training_set(np.arange(person_count))
    start_time = perf_counter()
    Classifier().fit(train, Study(device="cpu").build_context())
    return perf_counter() - start_time, get_peak_gigabytes()
