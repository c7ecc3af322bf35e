"""The cache through the command line: reruns, invalidation, interruption and clearing."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from riskbench.cli import run as run_command

BUILTIN_RUN = (
    "run cohort=tables cohort.path=data models=[cox] split.folds=3 metrics=main device=cpu"
)
RUN = f"{BUILTIN_RUN} +models.mine._target_=counted.Counted"


@pytest.fixture(autouse=True)
def stub_report(monkeypatch):
    def write_report(directory, *contents):
        directory.mkdir()
        (directory / "index.html").write_text("report")

    monkeypatch.setattr(run_command, "write_report", write_report)


def read_results(directory):
    paths = [*Path(directory).glob("*.csv"), *Path(directory).glob("predictions/*/*")]
    contents = {path.relative_to(directory): path.read_bytes() for path in paths}
    del contents[Path("timings.csv")]
    return contents


def read_record(directory):
    return json.loads(Path(directory, "run.json").read_text())


def read_reuse_counts(directory):
    return {name: counts["reused"] for name, counts in read_record(directory)["fits"].items()}


def start_process(command, python_options=(), **environment):
    return subprocess.Popen(
        [sys.executable, *python_options, "-m", "riskbench", *command.split()],
        env={**os.environ, **environment},
        stderr=subprocess.PIPE,
        text=True,
    )


def test_rerun_restores_identical_results_and_prints_the_cache_path(
    riskbench, tables, fits, monkeypatch
):
    _, first, _ = riskbench(f"{RUN} hydra.run.dir=a")
    monkeypatch.setattr(run_command, "run_evaluation", None)
    status, second, _ = riskbench(f"{RUN} hydra.run.dir=b")
    assert (status, len(fits())) == (0, 3)
    assert read_results("a") == read_results("b")
    assert Path("b/report/index.html").exists()
    assert {**read_record("a"), "fits": None} == {**read_record("b"), "fits": None}
    assert first.split("Results:")[0] == second.split("Results:")[0]
    assert f"{Path('outputs/cache').resolve()} (" in second
    assert "kB of person-level data" in second
    assert "cox 3 of 3, mine 3 of 3" in second
    stages = [pd.read_csv(f"{directory}/timings.csv")[["stage", "model"]] for directory in "ab"]
    assert stages[0].equals(stages[1])


def test_source_and_data_edits_invalidate_cached_fits(riskbench, tables, fits):
    riskbench(f"{RUN} hydra.run.dir=a")
    with Path("counted.py").open("a") as source:
        source.write("# edited\n")
    del sys.modules["counted"]
    riskbench(f"{RUN} hydra.run.dir=a")
    assert read_reuse_counts("a") == {"cox": 3, "mine": 0}
    diagnoses = tables()["diagnoses"].copy()
    diagnoses.loc[0, "age"] -= 0.01
    tables(diagnoses=diagnoses)
    riskbench(f"{RUN} hydra.run.dir=a")
    assert read_reuse_counts("a") == {"cox": 0, "mine": 0}


UNDECLARED_PLUGIN_SOURCE = """
from pathlib import Path
from counted import Counted

class Undeclared(Counted):
    def fit(self, train, context):
        self.power = float(Path("power.txt").read_text())
        super().fit(train, context)
"""


@pytest.mark.parametrize("jobs", ["", "fold=all"])
def test_an_undeclared_plug_in_is_fitted_by_every_run(riskbench, tables, fits, jobs):
    Path("undeclared.py").write_text(UNDECLARED_PLUGIN_SOURCE)
    command = f"{BUILTIN_RUN} +models.mine._target_=undeclared.Undeclared"
    for power in "12":
        Path("power.txt").write_text(power)
        status, stdout, _ = riskbench(f"{command} {jobs} hydra.run.dir=a")
    assert (status, read_reuse_counts("a")) == (0, {"cox": 3, "mine": 0})
    assert [fit[0] for fit in fits()] == ["1.0"] * 3 + ["2.0"] * 3
    assert "mine is not cached, since Undeclared does not declare" in stdout
    assert "define get_input_files(self)" in stdout
    riskbench(f"{command} cache.dir=null hydra.run.dir=b")
    del sys.modules["undeclared"]
    assert read_results("a") == read_results("b")


def test_changed_reference_sample_invalidates_the_cached_run(riskbench, tables):
    people, hashes = tables()["people"], []
    weights = "weights=participation weights.reference=r.csv weights.variables=[recruitment_age]"
    for row_count in (400, 500):
        people[["recruitment_age"]][:row_count].to_csv("r.csv", index=False)
        assert riskbench(f"{BUILTIN_RUN} {weights} hydra.run.dir=a")[0] == 0
        hashes.append(read_record("a")["input_hashes"])
    assert hashes[0] != hashes[1]


@pytest.mark.parametrize("name", ["risks.csv", "2024"])
def test_changed_input_file_invalidates_only_its_model(riskbench, tables, name):
    command = f"{BUILTIN_RUN} models=[cox,external] models.external.path={name} hydra.run.dir=a"
    ids, observed = tables()["people"]["id"], []
    for risk in (0.1, 0.1, 0.2):
        risks = pd.DataFrame({"id": ids, "endpoint": "common", "horizon": 10, "risk": risk})
        risks.to_csv(name, index=False)
        riskbench(command)
        scored = pd.read_parquet("a/predictions/external/recruitment_10y.parquet")
        observed.append((scored["risk"].max(), *read_reuse_counts("a").values()))
    assert observed == [(0.1, 0, 0), (0.1, 3, 1), (0.2, 3, 0)]


def test_input_file_replaced_during_a_run_is_not_cached(riskbench, tables, monkeypatch):
    def write_risks(risk):
        risks = pd.DataFrame({"id": ids, "endpoint": "common", "horizon": 10, "risk": risk})
        risks.to_csv("risks.csv", index=False)

    ids = tables()["people"]["id"]
    write_risks(0.1)
    command = f"{BUILTIN_RUN} models=[external] models.external.path=risks.csv hydra.run.dir=a"
    with monkeypatch.context() as patch:
        patch.setattr(run_command, "show_cohort_source", lambda *arguments: write_risks(0.2))
        riskbench(command)
    riskbench(command)
    assert pd.read_parquet("a/predictions/external/recruitment_10y.parquet")["risk"].max() == 0.2


def test_truncated_cache_files_are_recomputed(riskbench, tables, fits):
    riskbench(f"{RUN} hydra.run.dir=a")
    for path in filter(Path.is_file, Path("outputs/cache").rglob("*")):
        os.truncate(path, path.stat().st_size // 2)
    assert riskbench(f"{RUN} hydra.run.dir=b")[0] == 0
    assert (read_results("a"), len(fits())) == (read_results("b"), 6)


def test_null_cache_directory_disables_caching(riskbench, tables, fits):
    for _ in range(2):
        _, stdout, _ = riskbench(f"{RUN} cache.dir=null hydra.run.dir=a")
    assert len(fits()) == 6
    assert "Cache" not in stdout
    assert not Path("outputs").exists()


def test_a_job_for_one_fold_only_fills_the_cache(riskbench, tables, fits):
    assert riskbench(f"{RUN} fold=1 hydra.run.dir=a")[0] == 0
    assert (len(fits()), list(Path("a").iterdir())) == (1, [])
    riskbench(f"{RUN} hydra.run.dir=a")
    assert read_reuse_counts("a") == {"cox": 1, "mine": 1}


def test_cache_command_shows_size_and_clears_entries(riskbench, tables, fits):
    assert riskbench("cache")[0] == 2
    riskbench(RUN)
    assert "kB of person-level data" in riskbench("cache --unused-for 1")[1]
    assert "bytes of person-level data" in riskbench("cache outputs/cache --clear")[1]
    riskbench(RUN)
    assert len(fits()) == 6


@pytest.mark.parametrize(
    "rerun",
    [
        "hydra.run.dir=a sede=1",
        "seed=[1 hydra.run.dir=a",
        "seed=0,1 ++hydra.run.dir='a'",
        "models=[coxx] hydra.run.dir=${oc.env:RUN_DIRECTORY}",
        "seed=${absent} hydra.run.dir=a",
        "--confg-dir conf hydra.run.dir=a",
        "--config-dir absent hydra.run.dir=a",
        "--config-dir conf sede=1 experiment=ci",
        "-m hydra.run.dir=a",
        "fold=all cache.dir=null hydra.run.dir=a",
        "-m split=random hydra.sweep.dir=.",
    ],
)
def test_invalid_rerun_marks_earlier_results_as_superseded(riskbench, monkeypatch, rerun):
    earlier = {"status": "finished", "format_version": 1, "config": {}}
    files = {
        "a/run.json": json.dumps(earlier),
        "a/metrics.csv": "kept",
        "sweep.json": '{"jobs": [{"folder": "a", "settings": {}}]}',
        "conf/experiment/ci.yaml": "# @package _global_\nhydra: {run: {dir: a}}",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setenv("RUN_DIRECTORY", "a")
    status, _, error = riskbench(f"run {rerun}")
    current_record = read_record("a")
    assert (status, error) == (2, f"riskbench: error: {current_record.pop('failed_rerun')}\n")
    assert (current_record, Path("a/metrics.csv").read_text()) == (earlier, "kept")


def test_an_earlier_run_is_superseded_from_the_start_of_a_rerun(riskbench, tables, monkeypatch):
    riskbench(f"{BUILTIN_RUN} hydra.run.dir=a")
    for other_command in ("run --show-config", "fit sede=1"):
        riskbench(f"{other_command} hydra.run.dir=a")
    assert "failed_rerun" not in read_record("a")
    observed = []
    monkeypatch.setattr(
        run_command.RunCache, "from_job", lambda job: observed.append(read_record("a"))
    )
    riskbench(f"{BUILTIN_RUN} hydra.run.dir=a")
    assert ["failed_rerun" in run_record for run_record in (*observed, read_record("a"))] == [
        True,
        False,
    ]


def test_full_disk_preserves_earlier_results(riskbench, tables, monkeypatch):
    def raise_disk_full(table, path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "full")

    riskbench(f"{BUILTIN_RUN} hydra.run.dir=a")
    before = read_results("a")
    monkeypatch.setattr(run_command, "write_csv", raise_disk_full)
    for directory in "ab":
        status, _, error = riskbench(f"{BUILTIN_RUN} seed=1 hydra.run.dir={directory}")
        assert status == 2
        assert f"cannot be written to {Path(directory).resolve()}: No space left" in error
    assert (read_results("a"), list(Path("a").glob(".*"))) == (before, [])
    assert "failed_rerun" in read_record("a")
    assert (list(Path("b").iterdir()), read_record("b")["status"]) == (
        [Path("b/run.json")],
        "failed",
    )


@pytest.mark.slow
def test_killed_run_resumes_from_cached_folds(riskbench, tables, fits):
    killed = start_process(f"{RUN} hydra.run.dir=a", KILLED_AFTER="2")
    killed.communicate()
    assert (killed.returncode, read_record("a")["status"]) == (-signal.SIGKILL, "running")
    assert not Path("a/metrics.csv").exists()
    riskbench(f"{RUN} hydra.run.dir=a")
    assert (read_reuse_counts("a"), len(fits())) == ({"cox": 3, "mine": 2}, 3)
    assert not list(Path().rglob(".partial*"))
    riskbench(f"{RUN} cache.dir=null hydra.run.dir=b")
    assert read_results("a") == read_results("b")


@pytest.mark.slow
def test_concurrent_runs_fit_each_fold_once(riskbench, tables, fits):
    processes = [
        start_process(f"{RUN} hydra.run.dir={directory}", FIT_SECONDS="1") for directory in "ab"
    ]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors
    assert len(fits()) == 3
    riskbench(f"{RUN} cache.dir=null hydra.run.dir=c")
    assert read_results("a") == read_results("b") == read_results("c")


@pytest.mark.slow
def test_a_rerun_imports_no_model(riskbench, tables):
    command = f"{BUILTIN_RUN} device=auto"
    riskbench(command)
    rerun = start_process(command, ["-X", "importtime"])
    imported = rerun.communicate()[1]
    assert rerun.returncode == 0
    assert not [name for name in ("torch", "riskbench.models") if name in imported]
