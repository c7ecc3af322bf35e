"""A fully cached rerun against the first run, and the cost of verifying a cache entry."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from riskbench.cache import Cache
from tests.speed.tools import get_device, measure_seconds, time_command

RUNS = {"the default run": [], "experiment=fig5": ["experiment=fig5"]}


def run_benchmarks(dense_epoch_seconds):
    for name, settings in RUNS.items():
        with TemporaryDirectory() as directory:
            arguments = ["run", *settings, *(["device=cuda"] if get_device() == "cuda" else [])]
            first_seconds, rerun_seconds = (
                time_command(directory, *arguments)[0] for _ in range(2)
            )
        yield f"First run of {name}, DE", first_seconds / dense_epoch_seconds, None
        yield (
            f"Cached rerun of {name}, as a share of the first",
            rerun_seconds / first_seconds,
            1 / 3,
        )
    yield (
        "Checking a cache entry of 400 MB, as a share of writing it",
        _measure_check_to_write_ratio(),
        1,
    )


def _measure_check_to_write_ratio():
    risks = np.random.default_rng(0).random((28, 80_000), np.float32)

    def write_entry(entry):
        for query in range(45):
            Path(entry, f"{query}.risks").write_bytes(risks.data)

    with TemporaryDirectory() as directory:
        cache, keys = Cache(directory), map(str, range(10))
        cache.prepare_directory()
        write_seconds = measure_seconds(lambda: cache.store_entry(next(keys), write_entry), 1)
        return measure_seconds(lambda: cache.find_entry("0"), 1) / write_seconds
