"""The transformer at 10,000 people, 348 diseases and 28 endpoints."""

from time import perf_counter

from riskbench import Study
from riskbench.cohorts.simulated import simulate
from riskbench.models.transformer import Transformer
from tests.speed.aladynoulli import TEST_SEED, TRAIN_SEED, WINDOWS
from tests.speed.tools import get_device, get_peak_gigabytes, measure_seconds, run_in_subprocess
from tests.speed.unit import PEOPLE


def run_benchmarks(dense_epoch_seconds):
    fit_seconds, prediction_seconds, gigabytes = run_in_subprocess(time_transformer, get_device())
    for name, elapsed, limit in [
        ("Transformer, whole fit", fit_seconds, 10),
        ("Transformer, one landmark", prediction_seconds, None),
    ]:
        yield f"{name} ({elapsed:.3g} s), in DE", elapsed / dense_epoch_seconds, limit
    yield "Transformer, peak memory in GB", gigabytes, 1.5


def time_transformer(device, person_count=PEOPLE):
    """Return the seconds to fit and to predict one landmark, and the peak memory in GB."""
    cohort, context = simulate(person_count, TRAIN_SEED), Study(device=device).build_context()
    history, model = simulate(person_count, TEST_SEED).history(), Transformer()
    start_time = perf_counter()
    model.fit(cohort, context)
    fit_seconds = perf_counter() - start_time
    prediction_seconds = measure_seconds(lambda: model.predict(history, WINDOWS))
    return fit_seconds, prediction_seconds, get_peak_gigabytes()
