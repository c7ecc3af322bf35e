"""Scaling of time and memory with each job dimension, and the cost of each interface.

Excluded from plain `make speed`; select it with ARGS="--only growth".
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

from riskbench import Study, evaluate
from riskbench.cohorts.tables import read_tables
from riskbench.design.splits import KFold
from riskbench.models.aladynoulli import Aladynoulli
from riskbench.models.cox import Cox, CoxHistory
from tests.speed.tools import get_peak_gigabytes, run_in_subprocess, time_command

BASELINE_SIZES = {"people": 20_000, "diseases": 348, "endpoints": 28, "diagnoses": 8}
SIZE_CHANGES = [
    {"people": 500},
    {"people": 1_000_000},
    {"diseases": 10, "endpoints": 10, "diagnoses": 2},
    {"diseases": 1800},
    {"endpoints": 1},
    {"endpoints": 348},
    {"diagnoses": 80},
]
COHORT = ["cohort=tables", "cohort.path=data"]
RUN = ["run", *COHORT, "models=[aladynoulli,cox,cox_history]", "split.folds=2", "cache.dir=null"]


def run_benchmarks(dense_epoch_seconds):
    with TemporaryDirectory() as directory:
        run_in_subprocess(write_tables, directory, BASELINE_SIZES)
        baseline = time_command(directory, *RUN)
        yield from _format_rows("The usual run", baseline)
        yield from _time_interfaces(directory, "20,000 people")
    for change in SIZE_CHANGES:
        with TemporaryDirectory() as directory:
            run_in_subprocess(write_tables, directory, BASELINE_SIZES | change)
            name, size = next(iter(change.items()))
            growth = max(1, size / BASELINE_SIZES[name])
            # A smaller job may take as long, within the noise of timing.
            limits = [1.2 * growth * baseline_value for baseline_value in baseline]
            yield from _format_rows(f"With {name}={size:,}", time_command(directory, *RUN), limits)
            if name == "people":
                yield from _time_interfaces(directory, f"{size:,} people")


def write_tables(directory, sizes):
    """Diseases of unequal frequency in ten groups, each with its own frailty and score."""
    people, diseases, endpoints, diagnoses = (sizes[name] for name in BASELINE_SIZES)
    rng, data = np.random.default_rng(11), Path(directory, "data")
    recruited, scores = rng.uniform(40, 70, people), rng.standard_normal((people, 10))
    time_to_death, censoring_time = rng.exponential(100, people), rng.uniform(11, 15, people)
    end = recruited + np.minimum(time_to_death, censoring_time)
    table = pd.DataFrame(scores).add_prefix("prs_")
    table = table.assign(id=range(people), sex=rng.choice(["F", "M"], people))
    table = table.assign(recruitment_age=recruited, start_age=recruited - 10, end_age=end)
    frailty = np.exp(0.3 * scores + 0.7 * rng.standard_normal(scores.shape))
    counts = rng.poisson(1.1 * diagnoses / 10 * frailty / frailty.mean())
    person, group = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 10)
    rank = (rng.random(len(person)) ** 1.5 * diseases / 10).astype(int)
    names = np.array([f"d{code}" for code in range(diseases)])
    rows = {
        "id": person,
        "code": pd.Categorical.from_codes(np.minimum(10 * rank + group, diseases - 1), names),
        "age": end[person] - (end - recruited + 10)[person] * rng.random(len(person)) ** 1.5,
    }
    data.mkdir()
    table.assign(died=time_to_death < censoring_time).to_parquet(data / "people.parquet")
    pd.DataFrame(rows).to_parquet(data / "diagnoses.parquet")
    endpoint_codes = names[:: diseases // endpoints][:endpoints]
    pd.DataFrame({"endpoint": endpoint_codes, "code": endpoint_codes}).to_parquet(
        data / "endpoints.parquet"
    )


def _time_interfaces(directory, size):
    saved = ["models.saved.path=fit", "models.saved.prs=shared"]
    sweep = ["run", "-m", *COHORT, "models=[cox]", "split.folds=2", "seed=0,1"]
    yield from _format_rows(
        f"  {size}, the same from Python", run_in_subprocess(_time_python_api, directory)
    )
    for name, arguments in {
        "inspect": ["inspect", *COHORT],
        "fit": ["fit", *COHORT, "hydra.run.dir=fit"],
        "predict": ["predict", *COHORT, *saved],
        "a sweep of cox over two seeds": sweep,
    }.items():
        yield from _format_rows(f"  {size}, {name}", time_command(directory, *arguments))


def _time_python_api(directory):
    start_time = perf_counter()
    models = {"aladynoulli": Aladynoulli(), "cox": Cox(), "cox_history": CoxHistory()}
    evaluate(read_tables(Path(directory, "data")), models, Study(split=KFold(2)))
    return perf_counter() - start_time, get_peak_gigabytes()


def _format_rows(name, measurements, limits=(None, None)):
    for unit, value, limit in zip(("seconds", "GB"), measurements, limits, strict=True):
        yield f"{name}, {unit}", value, limit
