"""Fixtures for the gate: a finished run, its baseline, and the `check` command."""

import shutil

import pytest

from riskbench import gate
from riskbench.cli import main
from tests.gate import runs


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gate")
    gate.update(
        runs.write_run(directory / "run", *runs.simulate_tables()), directory / "baseline.csv"
    )
    return directory


@pytest.fixture
def run(template_directory, tmp_path):
    return shutil.copytree(template_directory / "run", tmp_path / "run")


@pytest.fixture
def baseline(template_directory, tmp_path):
    return shutil.copy(template_directory / "baseline.csv", tmp_path / "baseline.csv")


@pytest.fixture
def check(run, baseline, capsys):
    """Return a function that runs `riskbench check`, and returns its exit status and output."""

    def run_check(*options, run=run, baseline=baseline):
        status = main(["check", str(run), "--baseline", str(baseline), *options])
        return status, "".join(capsys.readouterr())

    return run_check
