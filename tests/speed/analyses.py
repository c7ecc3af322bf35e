"""`riskbench analyse` at 400,000 people.

Covers every analysis with its extra fits, figures and report, and genetics up to the first
external command.
"""

import io
import json
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from riskbench.cli import main
from riskbench.cohorts.simulated import simulate
from tests.analyses.genetics.simulator import write_bed
from tests.speed.tools import get_device, get_peak_gigabytes, run_in_subprocess

# The analysed fits. Genetics uses a separate one, without polygenic scores.
ANALYSED_MODELS = ["aladynoulli", "without PRS"]


def write_genotypes(prefix, person_count):
    variant = pd.DataFrame({"chromosome": [1], "variant": "rs1", "position": 1})
    write_bed(prefix, variant, np.ones((1, person_count), int), simulate(person_count).people["id"])


def time_analyse_command(directory, person_count):
    command = [
        *(
            "analyse",
            f"cohort.n={person_count}",
            f"device={get_device()}",
            f"hydra.run.dir={directory}/out",
        ),
        *(f"genetics.genotypes={directory}/array.bed", "genetics.plink2=absent"),
    ]
    with redirect_stdout(output := io.StringIO()), redirect_stderr(output):
        start_time = time.perf_counter()
        status = main(command)
        elapsed = time.perf_counter() - start_time
    assert status == 0, output.getvalue()
    record = json.loads((directory / "out/run.json").read_text(encoding="utf-8"))
    assert list(record["not_run"])[:2] == ["Recovery", "Common variants"], record["not_run"]
    assert (directory / "out/genetics/run.sh").exists()
    return elapsed, pd.read_csv(directory / "out/timings.csv"), get_peak_gigabytes()


def run_benchmarks(dense_epoch_seconds, person_count=400_000):
    with TemporaryDirectory() as directory:
        run_in_subprocess(write_genotypes, Path(directory, "array"), person_count)
        elapsed, timings, peak = run_in_subprocess(
            time_analyse_command, Path(directory), person_count
        )
    fits = timings[timings["stage"] == "fit"].set_index("model")["seconds"]
    main_fit_seconds = fits[ANALYSED_MODELS].sum()
    extra_fit_seconds = fits.drop(ANALYSED_MODELS).sum()
    analysis_seconds = (
        elapsed - main_fit_seconds - timings.loc[timings["stage"] == "read", "seconds"].sum()
    )
    name = f"analyse, {person_count:,} people"
    yield (
        f"{name}: the two fits that it studies, in DE",
        main_fit_seconds / dense_epoch_seconds,
        None,
    )
    yield f"{name}: all analyses and the page, in DE", analysis_seconds / dense_epoch_seconds, 20
    yield f"{name}: of which further fits, in DE", extra_fit_seconds / dense_epoch_seconds, None
    yield f"{name}: peak memory of the whole command, in GB", peak, 4
