"""End-to-end tests of the gate on runs started from the command line."""

import os
import subprocess
import sys

import numpy as np
import pytest

from riskbench import gate
from riskbench.cli import main
from riskbench.models.aladynoulli import Aladynoulli
from tests.gate import runs

pytestmark = pytest.mark.slow
ENDPOINTS = ["asthma", "gout", "008.5"]


class Damaged(Aladynoulli):
    """A model that gives every fifth person another person's risks."""

    def predict(self, history, windows):
        risks = super().predict(history, windows)
        risks[::5] = np.roll(risks[::5], 1, axis=0)
        return risks


class Leaking(Aladynoulli):
    """A model that leaks future gout diagnoses into its risks."""

    def predict(self, history, windows):
        _, diagnoses = runs.simulate_tables()
        is_case = history.people["id"].isin(diagnoses.query("code == 'gout'")["id"]).to_numpy()
        return super().predict(history, windows) * np.where(is_case, 1, 0.8)[:, None, None]


def write_endpoints(data_directory, names):
    (data_directory / "endpoints.csv").write_text(
        "endpoint,code\n" + "".join(f"{name},{name}\n" for name in names)
    )


def build_run_arguments(data_directory):
    return [
        *("run", "cohort=tables", f"cohort.path={data_directory}", "cohort.covariates=[risk]"),
        *("cohort.phecodes=false", "models=[aladynoulli]", "models.aladynoulli.covariates=[risk]"),
        *("experiment=quick", "protocols.recruitment.horizons=[5]", "cache.dir=null", "device=cpu"),
    ]


def run_on_threads(thread_count, data_directory, run_directory):
    thread_limits = {
        f"{library}_NUM_THREADS": str(thread_count) for library in ("OMP", "OPENBLAS", "MKL")
    }
    command = [
        sys.executable,
        "-m",
        "riskbench",
        *build_run_arguments(data_directory),
        f"hydra.run.dir={run_directory}",
    ]
    process = subprocess.run(
        command, env=os.environ | thread_limits, capture_output=True, check=False
    )
    assert process.returncode == 0, process.stderr.decode()


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Return a directory with the cohort tables and a `baseline.csv` from a single-threaded run."""
    directory = tmp_path_factory.mktemp("data")
    people, diagnoses = runs.simulate_tables()
    people.to_csv(directory / "people.csv", index=False)
    diagnoses.to_csv(directory / "diagnoses.csv", index=False)
    write_endpoints(directory, ENDPOINTS)
    run_on_threads(1, directory, directory / "run")
    gate.update(directory / "run", directory / "baseline.csv")
    return directory


def test_gate_passes_rerun_and_fails_damage_leakage_and_dropped_endpoint(
    data_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    baseline = data_directory / "baseline.csv"

    def run_gate(run_directory):
        status = main(["check", run_directory, "--baseline", str(baseline), "--strict"])
        return status, set(gate.check(run_directory, baseline).failures["finding"])

    run_on_threads(3, data_directory, tmp_path / "threads")
    assert run_gate("threads") == (0, set())

    targets = ",".join(f"tests.gate.test_whole_runs.{name}" for name in ("Damaged", "Leaking"))
    sweep = [f"models.aladynoulli._target_={targets}", "hydra.sweep.dir=sweep", "-m"]
    assert main([*build_run_arguments(data_directory), *sweep]) == 0
    (damaged_status, damaged_findings), (leaking_status, leaking_findings) = (
        run_gate("sweep/0"),
        run_gate("sweep/1"),
    )
    assert (damaged_status, "fell" in damaged_findings) == (1, True)
    assert (leaking_status, "rose suspiciously" in leaking_findings) == (1, True)
    assert main(["check", "sweep", "--baseline", str(baseline)]) == 2

    write_endpoints(data_directory, ENDPOINTS[1:])
    assert main([*build_run_arguments(data_directory), "hydra.run.dir=dropped"]) == 0
    assert run_gate("dropped") == (1, {"missing"})

    # A failed rerun leaves the earlier results in the directory, and they must not pass.
    assert (
        main([*build_run_arguments(data_directory), "cohort.path=absent", "hydra.run.dir=threads"])
        == 2
    )
    assert run_gate("threads")[0] == 1
