"""Fixtures that run the command line on small tables, with a plug-in that logs its fits."""

import sys

import numpy as np
import pandas as pd
import pytest

from riskbench.cli import main


@pytest.fixture
def riskbench(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in `tmp_path` and returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run_command(command):
        status = main(command.split())
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture
def tables(tmp_path):
    """Write 800 people to `data/`, with a common and a rare disease. Return the table writer."""
    random, n = np.random.default_rng(0), 800
    recruitment_ages = random.uniform(40, 70, n).round(2)
    people = pd.DataFrame(
        {
            "id": 7_351_000 + np.arange(n),
            "sex": random.choice(["F", "M"], n),
            "recruitment_age": recruitment_ages,
            "end_age": recruitment_ages + 12,
            "died": 0,
            "split": np.where(np.arange(n) % 2, "train", "test"),
        }
    )
    years_to_onset = random.uniform(-4, 12, n).round(2)
    common = pd.DataFrame(
        {"id": people["id"], "code": "common", "age": recruitment_ages + years_to_onset}
    )[:500]
    rare = pd.DataFrame({"id": people["id"], "code": "rare", "age": recruitment_ages + 0.5})[-13:]
    (tmp_path / "data").mkdir()
    default_tables = {"people": people, "diagnoses": pd.concat([common, rare], ignore_index=True)}

    def write_tables(**replacements):
        for name, table in {**default_tables, **replacements}.items():
            table.to_csv(tmp_path / "data" / f"{name}.csv", index=False)
        return default_tables

    write_tables()
    return write_tables


# Logs each fit with its thread limit. KILLED_AFTER and FIT_SECONDS inject a kill or a delay.
COUNTING_PLUGIN_SOURCE = """
import os, signal, time
from pathlib import Path
import numpy as np
from riskbench import RiskModel

class Counted(RiskModel):
    def __init__(self, power=1):
        self.power = power

    def get_input_files(self):
        return []

    def fit(self, train, context):
        fit_count = len(Path("fits").read_text().splitlines())
        if self.power == "kills" or str(fit_count) == os.environ.get("killed_after".upper()):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.power == "raises":
            raise KeyError("oops")
        with open("fits", "a") as log:
            print(self.power, os.getpid(), os.environ.get("OMP_NUM_THREADS"), file=log)
        time.sleep(float(os.environ.get("fit_seconds".upper(), 0)))
        self.incidence = train.onsets.count_people() / len(train)

    def predict(self, history, windows):
        risk = np.outer((history.age / 100) ** self.power, self.incidence)
        return risk[:, :, None] * [window.length / 10 for window in windows]
"""


@pytest.fixture
def fits(tmp_path):
    """Write the plug-in `counted.Counted`. Yield a function that lists its fits so far."""
    (tmp_path / "counted.py").write_text(COUNTING_PLUGIN_SOURCE)
    (tmp_path / "fits").touch()
    yield lambda: [line.split() for line in (tmp_path / "fits").read_text().splitlines()]
    sys.modules.pop("counted", None)
