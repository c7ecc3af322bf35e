"""ALADYNOULLI at 10,000 people x 348 diseases x 52 ages x 21 signatures.

Each measurement runs in a separate process, to isolate its peak memory.
"""

from dataclasses import replace
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd
import torch

from riskbench import Study, fit, predict
from riskbench.cohorts.simulated import simulate
from riskbench.cohorts.tables import from_tables
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.saved import Saved
from tests.speed.tools import get_device, get_peak_gigabytes, measure_seconds, run_in_subprocess
from tests.speed.unit import AGES, PEOPLE, SIGNATURES

SHAPE = {"signatures": SIGNATURES - 1, "ages": [30, 30 + AGES], "min_cases": 1}
# Held-out seeds: no setting was tuned on these cohorts.
TRAIN_SEED, TEST_SEED = 7, 8
WINDOWS = [query.window for query in Study(device="cpu").build_context().queries]


def run_benchmarks(dense_epoch_seconds):
    paper_results = run_in_subprocess(time_paper_model, get_device())
    default_results = run_in_subprocess(time_default_model, get_device())
    with TemporaryDirectory() as directory:
        person = run_in_subprocess(time_single_prediction, directory)
    for name, elapsed, limit in [
        ("Paper recipe, one epoch", paper_results["epoch"], 1 / 100),
        ("Paper recipe, one landmark", paper_results["prediction"], None),
        ("Default, whole fit", default_results["fit"], 0.2),
        ("Default, one landmark", default_results["prediction"], 0.04),
    ]:
        yield f"{name} ({elapsed:.3g} s), in DE", elapsed / dense_epoch_seconds, limit
    yield "Paper recipe, peak memory in GB", paper_results["gigabytes"], 1.5
    yield "Default, peak memory in GB", default_results["gigabytes"], 1.5
    yield "A loaded fit scores one person, in ms", 1000 * person["score"], 20
    yield "Checking and reading that person's tables, in ms", 1000 * person["read"], None


def time_paper_model(device, person_count=PEOPLE):
    """Time the mean epoch of a full fit, since epochs slow down as large hazards emerge."""
    cohort, context = simulate(person_count, TRAIN_SEED), Study(device=device).build_context()
    model = AladynoulliPaper(**SHAPE)
    timestamps = []
    model.fit(cohort, _with_epoch_timestamps(context, timestamps, device))
    history = simulate(person_count, TEST_SEED).history()
    start_time = perf_counter()
    model.predict(history, WINDOWS)
    return {
        "epoch": (timestamps[-1] - timestamps[0]) / (len(timestamps) - 1),
        "prediction": perf_counter() - start_time,
        "gigabytes": get_peak_gigabytes(),
    }


def time_default_model(device, person_count=PEOPLE):
    cohort, context = simulate(person_count, TRAIN_SEED), Study(device=device).build_context()
    history, model = simulate(person_count, TEST_SEED).history(), Aladynoulli(**SHAPE)
    return {
        "fit": measure_seconds(lambda: model.fit(cohort, context)),
        "prediction": measure_seconds(lambda: model.predict(history, WINDOWS)),
        "gigabytes": get_peak_gigabytes(),
    }


def time_single_prediction(directory):
    """Time reading one person's tables, and predicting their risks with a loaded model."""
    cohort, model = simulate(PEOPLE, TRAIN_SEED), Aladynoulli(**SHAPE)
    fit(model, cohort, Study(device="cpu"))
    model.save(directory)
    saved, test_cohort = Saved(directory, prs="shared", pcs="shared"), simulate(1000, TEST_SEED)
    people = test_cohort.history().people[:1]
    codes = list(cohort.diagnoses.names[::45])
    diagnoses = pd.DataFrame({"id": people["id"][0], "code": codes, "age": 39.0})

    def read_person():
        return from_tables(people, diagnoses, to_predict=saved.frozen)

    person = read_person()
    return {
        "score": measure_seconds(lambda: predict(saved, person), 50),
        "read": measure_seconds(read_person, 50),
    }


def _with_epoch_timestamps(context, timestamps, device):
    def record_timestamp(fraction):
        if device == "cuda":
            torch.cuda.synchronize()
        timestamps.append(perf_counter())

    return replace(context, progress=record_timestamp)
