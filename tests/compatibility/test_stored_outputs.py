"""Outputs stored by the release load completely. tests/models/test_saved.py covers saved fits."""

import json
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskbench import gate
from riskbench.analyses.genetics.workspace import Program, Workspace
from riskbench.cli import main
from riskbench.cohorts.tables import read_tables
from riskbench.csv_tables import read_csv

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "release_3d7830d" / "stored.tar.xz"
METRIC_KEY = ["model", "task", "endpoint", "stratum", "metric"]
RUN_COMMAND = (
    "run cohort=tables experiment=quick device=cpu cache.dir=null models=[cox,cox_history] "
    "strata=[sex]"
)


@pytest.fixture(autouse=True)
def stored_outputs(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run_command(command):
    assert main(shlex.split(command)) == 0


def assert_same_values(actual_path, expected_path, key, columns, tolerance=0.0):
    """Every row of the expected table is in the actual one, with equal values in `columns`."""
    actual, expected = (
        read_csv(path).set_index(key)[columns] for path in (actual_path, expected_path)
    )
    assert expected.notna().any().all()
    pd.testing.assert_frame_equal(
        actual.loc[expected.index], expected, check_dtype=False, rtol=tolerance, atol=0
    )


@pytest.mark.parametrize("source", ["run", "exported"])
def test_a_run_and_its_exported_report_rebuild_with_the_same_values(source):
    shutil.copytree("run/report", "exported")
    run_command(f"report {source} --out rebuilt")
    columns = ["value", "lower", "upper", "n", "events"]
    assert_same_values("rebuilt/data/metrics.csv", "exported/data/metrics.csv", METRIC_KEY, columns)
    assert_same_values("rebuilt/auc.csv", "exported/auc.csv", METRIC_KEY, columns)
    for figure in Path("exported").glob("*.png"):
        assert Path("rebuilt", figure.name).stat().st_size > 0


def test_a_run_rebuilds_in_place_and_keeps_added_files():
    Path("run/report/cover_letter.txt").write_text("mine")
    run_command("report run")
    assert "cox_history" in Path("run/report/index.html").read_text(encoding="utf-8")
    assert Path("run/report/cover_letter.txt").read_text() == "mine"


@pytest.mark.parametrize("source", ["sweep", "exported"])
def test_a_sweep_and_its_exported_report_rebuild_with_the_same_values(source):
    shutil.copytree("sweep/report", "exported")
    run_command(f"report {source} --out rebuilt")
    key, columns = ["task", "model", "models.cox.ridge"], ["seeds", "mean", "sd"]
    assert_same_values("rebuilt/summary.csv", "exported/summary.csv", key, columns)


def test_a_stored_run_passes_its_stored_baseline():
    verdict = gate.check("run", "baseline.csv")
    assert verdict.passed
    assert set(verdict.compared["model"]) == {"cox", "cox_history"}


def test_a_stored_baseline_still_detects_a_regression():
    metrics = read_csv("run/metrics.csv")
    metrics.loc[metrics["metric"] == "auc", "value"] -= 0.01
    metrics.to_csv("run/metrics.csv", index=False)
    assert not gate.check("run", "baseline.csv").passed


@pytest.mark.parametrize("tables", ["data", "saved_tables"])
def test_a_new_run_reproduces_the_stored_run_and_passes_its_baseline(tables):
    run_command(f"{RUN_COMMAND} cohort.path={tables} metrics.censoring=km hydra.run.dir=new")
    columns = ["value", "se", "n", "events"]
    assert_same_values("new/metrics.csv", "run/metrics.csv", METRIC_KEY, columns, tolerance=1e-4)
    run_command("check new --baseline baseline.csv --strict")


def test_a_stored_run_directory_accepts_a_rerun():
    run_command(f"{RUN_COMMAND} cohort.path=data models=[cox] hydra.run.dir=run")
    assert json.loads(Path("run/run.json").read_text(encoding="utf-8"))["status"] == "finished"
    assert set(read_csv("run/metrics.csv")["model"]) == {"cox"}
    assert not list(Path("run/predictions").glob("cox_history/*"))


def test_saved_tables_hold_the_cohort_that_they_were_saved_from():
    saved, original = read_tables("saved_tables"), read_tables("data")
    pd.testing.assert_frame_equal(saved.people, original.people)
    assert saved.endpoints == original.endpoints
    assert len(saved.diagnoses.age) == len(pd.read_csv("data/diagnoses.csv"))
    for events in ("diagnoses", "onsets"):
        for field in ("names", "person", "kind", "age"):
            actual, expected = (getattr(getattr(c, events), field) for c in (saved, original))
            np.testing.assert_array_equal(actual, expected)


def test_a_finished_step_of_a_genetics_workspace_is_reused():
    workspace = Workspace(Path("genetics"))
    table = workspace.write_table("traits.tsv", pd.DataFrame({"IID": ["a", "b"], "y": [0.5, None]}))
    absent_engine = Program("absent", "absent-engine", "")
    step = workspace.plan_step("copy", absent_engine, [table, "{here}/out.tsv"])
    workspace.run_steps([step])
    assert workspace.find_output(step, "out.tsv").read_text() == "IID\ty\na\t0.5\nb\tNA\n"
