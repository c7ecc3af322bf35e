"""All of Fig. 5 at biobank scale, from an empty cache to the report. The cache takes 9 GB."""

from pathlib import Path
from tempfile import TemporaryDirectory

from riskbench.csv_tables import read_csv
from tests.speed.tools import get_device, time_command

# Held-out seed: no setting was tuned on this cohort.
SETTINGS = ["experiment=fig5", "cohort.n=400000", "seed=9", "hydra.run.dir=run"]


def run_benchmarks(dense_epoch_seconds):
    with TemporaryDirectory() as directory:
        yield (
            "riskbench --help, seconds",
            min(time_command(directory, "--help")[0] for _ in range(3)),
            0.3,
        )
        elapsed, gigabytes = time_command(directory, "run", *SETTINGS, f"device={get_device()}")
        timings = read_csv(Path(directory, "run", "timings.csv"))
    if get_device() == "cuda":
        yield "Fig. 5 at 400,000 people, seconds", elapsed, 60
    else:
        yield f"Fig. 5 at 400,000 people ({elapsed:.0f} s), DE", elapsed / dense_epoch_seconds, 100
    yield "Its peak memory, GB", gigabytes, 6
    for stage, model, seconds in timings[["stage", "model", "seconds"]].to_numpy():
        yield f"  {stage} {model}, seconds", seconds, None
