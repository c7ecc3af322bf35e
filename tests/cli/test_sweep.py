"""Sweeps and fold jobs, in one process and on the joblib and submitit launchers."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from hydra.errors import MissingConfigException
from joblib import cpu_count

from riskbench import UserError, cli
from riskbench.cli.jobs import JobOutcome
from riskbench.cli.launchers import Launcher
from riskbench.cli.messages import translate_errors

PLUGIN = "+models.mine._target_=counted.Counted"
RUN = f"run cohort=tables cohort.path=data models=[cox] {PLUGIN} split.folds=2"
RUN += " metrics=main device=cpu protocols.recruitment.horizons=[10]"
SWEEP = f"{RUN} -m hydra.sweep.dir=sweep"
JOBLIB = "hydra/launcher=joblib hydra.launcher.n_jobs=2"


def read_statuses(directory="sweep"):
    return [job["status"] for job in json.loads(Path(directory, "sweep.json").read_text())["jobs"]]


def read_fit_counts(directory):
    return json.loads(Path(directory, "run.json").read_text())["fits"]


@pytest.mark.slow
def test_a_sweep_continues_after_a_failure_and_reuses_other_models(riskbench, tables, fits):
    status, stdout, error = riskbench(f"{SWEEP} +models.mine.power=1,raises,2")
    assert (status, read_statuses()) == (1, ["finished", "partial", "finished"])
    assert "1 of 3 jobs failed.\n  Job 1: models.mine.power=raises\n    models.mine failed" in error
    assert "Traceback" not in error
    assert [read_fit_counts(f"sweep/{job}")["cox"]["reused"] for job in range(3)] == [0, 2, 2]
    assert stdout.count("Report:") == 1
    assert str(Path("sweep/report/index.html").resolve()) in stdout
    assert "Mean AUC" in Path("sweep/0/job.log").read_text()
    summary = pd.read_csv("sweep/report/summary.csv")
    assert set(summary["model"]) >= {"cox", "mine"}


def test_a_failed_job_does_not_show_an_earlier_sweeps_results(riskbench, tables, fits):
    assert riskbench(f"{SWEEP} seed=0")[0] == 0
    status, _, error = riskbench(f"{SWEEP} seed=-1,-2")
    assert (status, read_statuses()) == (2, ["failed", "failed"])
    assert "Job 0: seed=-1\n    seed must be an integer" in error
    assert not Path("sweep/report/summary.csv").exists()
    assert "seed=-2" in Path("sweep/report/index.html").read_text()


def test_a_sweep_defined_in_user_config_files(riskbench, tables, fits):
    files = {
        "models/own.yaml": "# @package models.own\n_target_: counted.Counted\npower: 1\n",
        "experiment/powers.yaml": "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: "
        "{params: {models.own.power: 'range(1,3)'}}}\n",
    }
    for name, text in files.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path("conf", name).write_text(text)
    status, _, _ = riskbench(
        f"{RUN.replace(PLUGIN, 'models=[own]')} --config-dir conf experiment=powers "
        "hydra.sweep.dir=sweep hydra.sweep.subdir=${hydra.job.num}_power_${models.own.power}"
    )
    assert (status, [fit[0] for fit in fits()]) == (0, ["1", "1", "2", "2"])
    assert sorted(path.parent.name for path in Path("sweep").glob("*/metrics.csv")) == [
        "0_power_1",
        "1_power_2",
    ]
    assert len(pd.read_csv("sweep/report/summary.csv")) == 2


def test_an_interpolation_follows_the_swept_value(riskbench, tables, fits):
    assert riskbench(f"{SWEEP} fold=0 seed=1,2 +models.mine.power=${{seed}}")[0] == 0
    assert [power for power, _, _ in fits()] == ["1", "2"]


def test_jobs_for_selected_folds_only_fill_the_cache(riskbench, tables, fits):
    assert riskbench(f"{SWEEP} fold=0,1")[0] == 0
    assert len(fits()) == 2
    assert not [*Path("sweep").rglob("*.csv"), *Path("sweep").rglob("report")]


def test_jobs_are_launched_in_batches(riskbench, tables, fits, monkeypatch):
    sizes, launch = [], Launcher._launch_batch
    monkeypatch.setattr(
        Launcher, "_launch_batch", lambda self, jobs: sizes.append(len(jobs)) or launch(self, jobs)
    )
    assert riskbench(f"{SWEEP} split.folds=3 fold=0,1,2 hydra.sweeper.max_batch_size=2")[0] == 0
    assert (sizes, len(fits())) == ([2, 1], 3)


def test_the_folds_of_a_batch_split_are_derived_from_the_data(riskbench, tables, fits):
    command = RUN.replace("split.folds=2", "split=batches split.size=200")
    status, stdout, _ = riskbench(f"{command} ++fold=all hydra.run.dir=out")
    assert status == 0
    assert sorted(path.name for path in Path("out/folds").iterdir()) == ["1", "2", "3"]
    assert "Fits reused: cox 3 of 3, mine 3 of 3" in stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("-m split=kfold,random", "There is no split=random"),
        ("-m seed=0,1 hydra.sweep.subdir=same", "must be unique to each job"),
        ("-m seed=range(0,0)", "no values"),
        ("-m hydra.sweep.dir=mine", "not from a sweep"),
        ("-m hydra.sweeper.max_batch_size=0", "max_batch_size must be an integer"),
        ("fold=all seed=0,1", "add --multirun"),
        ("fold=all cache.dir=null", "need a cache.dir"),
        ("fold=0 cache.dir=null", "needs a cache.dir"),
        ("fold=2", "There is no fold=2. This split scores the folds 0, 1."),
        ("fold=first", "must be an integer"),
        ("cache.dir=data/people.csv/cache", "cannot be written: Not a directory"),
        ("cache.dir=false", "or null for none"),
        ("cache=null", "cache.dir=null"),
    ],
)
def test_invalid_settings_are_rejected_before_any_fit(riskbench, tables, fits, settings, message):
    Path("mine/report").mkdir(parents=True)
    status, _, error = riskbench(f"{RUN} {settings}")
    assert (status, fits()) == (2, [])
    assert message in error


@pytest.fixture
def launched_jobs(riskbench, monkeypatch):
    """Record the directory of each job instead of running it. Write two experiment files."""
    directories = []

    def run_jobs(self, jobs):
        for job in jobs:
            directories.append(os.path.relpath(job.directory))
            job.outcome = JobOutcome()

    monkeypatch.setattr(Launcher, "run_jobs", run_jobs)
    Path("conf/experiment").mkdir(parents=True)
    experiments = {"folds": "fold: all", "parallel": "defaults: [override /hydra/launcher: joblib]"}
    for name, text in experiments.items():
        Path(f"conf/experiment/{name}.yaml").write_text(f"# @package _global_\n{text}\n")
    return directories


FOLD_JOBS = ["out/folds/0", "out/folds/1", "out"]


@pytest.mark.parametrize(
    ("settings", "expected_jobs"),
    [
        ("++fold=all", FOLD_JOBS),
        ("fold='all'", FOLD_JOBS),
        ("fold=${oc.select:absent,all}", FOLD_JOBS),
        ("experiment=folds", FOLD_JOBS),
        ("experiment=parallel", FOLD_JOBS),
        ("hydra/launcher=joblib ++fold=all", FOLD_JOBS),
        ("hydra/launcher=joblib fold=1", ["out"]),
        ("fold=all fold=1", []),
    ],
)
def test_the_composed_config_determines_the_jobs(
    riskbench, tables, fits, launched_jobs, settings, expected_jobs
):
    status, _, _ = riskbench(f"{RUN} --config-dir conf {settings} hydra.run.dir=out")
    assert (status, launched_jobs) == (0, expected_jobs)


@pytest.mark.parametrize("settings", ["++fold=1", "experiment=folds"])
def test_other_commands_reject_a_fold(riskbench, launched_jobs, settings):
    status, _, error = riskbench(f"fit --config-dir conf {settings}")
    assert (status, "is a setting of `riskbench run` only" in error) == (2, True)


def test_only_one_module_imports_private_hydra_modules_and_none_imports_mock():
    sources = {path: path.read_text("utf-8") for path in Path(cli.__file__).parent.glob("*.py")}
    assert [path.name for path in sources if "hydra._internal" in sources[path]] == ["hydra_app.py"]
    assert not [path for path in sources if "unittest" in sources[path]]


def test_slurm_receives_one_job_array_with_the_launcher_settings(
    riskbench, tables, fits, monkeypatch
):
    Path("bin").mkdir()
    for name in ("srun", "sbatch"):
        Path("bin", name).write_text('#!/bin/sh\n/bin/cp "$1" submitted.sh\nexit 1\n')
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    settings = "partition=short cpus_per_task=8 mem_gb=16 timeout_min=240".split()  # noqa: SIM905
    overrides = " ".join(f"hydra.launcher.{setting}" for setting in settings)
    overrides += " +hydra.sweep.mode=700"
    status, _, error = riskbench(f"{SWEEP} seed=0,1,2 hydra/launcher=submitit_slurm {overrides}")
    assert (status, "could not be launched" in error) == (2, True)
    directives = Path("submitted.sh").read_text().split()
    expected = {
        "--array=0-2%3",
        "--partition=short",
        "--cpus-per-task=8",
        "--mem=16GB",
        "--time=240",
    }
    assert expected <= set(directives)
    assert Path("sweep").stat().st_mode & 0o777 == 0o700


def test_missing_launcher_error_names_its_package():
    with pytest.raises(UserError, match="pip install 'hydra-submitit-launcher"), translate_errors():
        raise MissingConfigException("absent", "hydra/launcher/submitit_slurm")


def test_slurm_without_sbatch_is_a_user_error(riskbench, tables, fits, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, error = riskbench(f"{SWEEP} hydra/launcher=submitit_slurm")
    assert status == 2
    assert "could not be launched" in error


@pytest.mark.slow
def test_one_process_joblib_and_submitit_agree(riskbench, tables, fits, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    launchers = {"serial": "", "joblib": JOBLIB, "submitit": "hydra/launcher=submitit_local"}
    for name, launcher in launchers.items():
        assert riskbench(f"{RUN} {launcher} cache.dir={name}_cache hydra.run.dir={name}")[0] == 0
        for table in ("metrics.csv", "comparisons.csv"):
            pd.testing.assert_frame_equal(
                pd.read_csv(f"{name}/{table}"), pd.read_csv(f"serial/{table}"), rtol=1e-9
            )
    assert len(fits()) == 6
    for _, process, threads in fits()[2:]:
        assert int(process) != os.getpid()
        assert int(threads) == max(1, cpu_count() // 2)


@pytest.mark.slow
def test_a_later_sweep_does_not_inherit_the_working_directory(riskbench, tables, monkeypatch):
    sweep = f"{SWEEP.replace(PLUGIN, '')} {JOBLIB} seed=0,1"
    assert riskbench(sweep)[0] == 0
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    status, _, error = riskbench(sweep)
    assert (status, read_statuses()) == (2, ["failed", "failed"])
    assert "data" in error


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [JOBLIB, "hydra/launcher=submitit_local"])
def test_a_killed_worker_fails_only_its_job(riskbench, tables, fits, launcher):
    status, _, error = riskbench(f"{SWEEP} {launcher} +models.mine.power=kills,1")
    assert (status, read_statuses()) == (1, ["failed", "finished"])
    assert "Job 0: models.mine.power=kills\n    Its process was killed" in error


def test_a_job_replaces_only_its_own_log(riskbench, tables, fits):
    Path("sweep/0").mkdir(parents=True)
    Path("sweep/0/job.log").write_text("scheduler output")
    for _ in range(2):
        assert riskbench(f"{SWEEP} seed=0")[0] == 0
    backups = {str(path): path.read_text() for path in Path("sweep").glob("0/backup-*/*")}
    assert backups == {"sweep/0/backup-1/job.log": "scheduler output"}
