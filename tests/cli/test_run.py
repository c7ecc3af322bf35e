"""`riskbench run`, `fit` and `predict`: output files, error messages and exit statuses."""

import json
import subprocess
import sys
import weakref
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from riskbench.cli import ARGPARSE_COMMANDS, HYDRA_COMMANDS
from riskbench.csv_tables import read_csv
from riskbench.models.aladynoulli import Aladynoulli

DATA = "cohort=tables cohort.path=data"
RUN = f"run {DATA} models=[cox] hydra.run.dir=out"
METRIC_COLUMNS = [
    *("model", "protocol", "task", "endpoint", "stratum", "metric"),
    *("value", "se", "lower", "upper", "n", "events", "note"),
]
EXPERIMENTS = sorted(path.name[:-5] for path in (files("riskbench.conf") / "experiment").iterdir())


def read_record(directory="out"):
    return json.loads(Path(directory, "run.json").read_text())


def test_run_writes_the_documented_files_and_columns(riskbench, tables):
    status, stdout, _ = riskbench(f"run {DATA} split=column hydra.run.dir=out")
    assert status == 0
    assert str(Path("out/report/index.html").resolve()) in stdout
    assert "recruitment_10y" in stdout
    assert not list(Path("out").glob(".*"))
    metrics = pd.read_csv("out/metrics.csv")
    assert list(metrics) == METRIC_COLUMNS
    assert metrics.loc[metrics["value"].isna(), "note"].notna().all()
    assert list(pd.read_csv("out/comparisons.csv")) == [*METRIC_COLUMNS, "reference", "p_value"]
    timings = pd.read_csv("out/timings.csv")
    assert list(timings) == ["stage", "model", "seconds", "peak_mb"]
    assert set(timings["stage"]) == {"read", "fit", "predict", "score", "report"}
    run = read_record()
    assert (run["format_version"], run["status"]) == (1, "finished")
    assert sorted(run["input_hashes"]) == ["diagnoses.csv", "people.csv"]
    assert run["config"]["split"] == {"_target_": "riskbench.design.splits.ColumnSplit"}

    scored = pd.read_parquet("out/predictions/aladynoulli/recruitment_10y.parquet")
    assert list(scored) == ["id", "endpoint", "risk", "fold", "time", "status", "weight"]
    assert (scored["id"].astype(int) % 2 == 0).all()
    common = scored[scored["endpoint"] == "common"]
    is_case = (common["status"] == 1) & (common["time"] <= 10)
    row = metrics.set_index(["model", "task", "endpoint", "metric"]).loc[
        "aladynoulli", "recruitment_10y", "common", "auc"
    ]
    assert (row["n"], row["events"]) == (len(common), is_case.sum())
    assert row["value"] == pytest.approx(roc_auc_score(is_case, common["risk"]))


@pytest.mark.parametrize("command", [RUN, f"inspect {DATA}"])
def test_unusable_rows_are_counted_and_shown(riskbench, tables, command):
    unusable_rows = {
        "id": [1, 2, 7_351_001, *[7_351_002] * 3],
        "code": "x",
        "age": [50, 50, None, 99, 99, 99],
    }
    tables(diagnoses=pd.concat([tables()["diagnoses"], pd.DataFrame(unusable_rows)]))
    status, stdout, _ = riskbench(command)
    assert status == 0
    for line in (
        "2 diagnoses with an unknown id",
        "1 diagnoses with no age",
        "3 diagnoses after the end",
    ):
        assert f"Excluded: {line}" in stdout


def test_inspect_counts_events_and_writes_nothing(riskbench, tables):
    _, stdout, _ = riskbench(f"inspect {DATA}")
    assert ["rare", "0", "800", "13", "13"] in [line.split() for line in stdout.splitlines()]
    assert [path.name for path in Path().iterdir()] == ["data"]


def assert_user_error(result, message):
    status, _, error = result
    assert status == 2
    (line,) = error.strip().splitlines()
    assert line.startswith("riskbench: error: ")
    assert message in line
    assert not Path("out/metrics.csv").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda people: people.drop(columns="sex"), "people.csv has no column 'sex'"),
        (lambda people: pd.concat([people, people[:2]]), "2 rows with a duplicate id"),
        (lambda people: people.assign(end_age=45), "an end before recruitment"),
    ],
)
def test_invalid_people_table_is_rejected(riskbench, tables, change, message):
    tables(people=change(tables()["people"]))
    assert_user_error(riskbench(RUN), message)
    assert read_record()["status"] == "failed"


def test_missing_diagnoses_table_is_rejected(riskbench, tables):
    Path("data/diagnoses.csv").unlink()
    assert_user_error(riskbench(RUN), "has no diagnoses table")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("cohort.path=nowhere", "cohort.path=nowhere is not a directory"),
        ("cohort=ukbb", "There is no cohort=ukbb. Choose from: "),
        ("models=[coxx]", "There is no models=coxx. Choose from: aladynoulli"),
        ("models=[]", "models must name at least one"),
        ("protocols=[weekly]", "There is no protocols=weekly"),
        ("split=random", "There is no split=random"),
        ("experiment=fig6", "There is no experiment=fig6"),
        ("device=gpu", "device must be one of auto, cpu, cuda"),
        ("death=ignore", "death must be one of compete, censor"),
        ("seed=-1", "seed must be an integer"),
        ("sed=1", "There is no setting sed"),
        ("+stratum=[sex]", "There is no setting stratum"),
        ("strata=sex", "strata must be a list"),
        ("strata=[centre]", "needs a people column 'centre'"),
        ("split.folds=1", "split: folds must be an integer"),
        ("split=column split.folds=3", "There is no setting split.folds"),
        ("protocols.recruitment.horizons=[0]", "horizons must be a number"),
        ("models.cox.ties=exact", "models.cox: ties must be one of"),
        ("+models.cox.tie=efron", "unexpected keyword argument 'tie'"),
        ("models.cox.covariates=[bmi]", "models.cox: The covariate 'bmi'"),
        ("+models.mine.k=1", "models.mine has no _target_"),
        ("+models.mine._target_=nowhere.Model", "No module named 'nowhere'"),
        ("+models.mine._target_=builtins.object", "is not a riskbench.RiskModel"),
        ("+models.mine._target_=riskbench.RiskModel", "models.mine could not be set up"),
        ("-m seed=0,1", "takes hydra.sweep.dir"),
        ("models=[oracle]", "models.oracle: "),
        ("models=[saved]", "models.saved.path is needed"),
        ("cohort.path=a,b", "cohort.path"),
        ("cohort.path=[", "cannot be read"),
        ("seed=${nothing}", "nothing"),
        ("--config-dir nowhere", "is not a directory"),
        ("hydra.run.dir=data/people.csv/out", "people.csv"),
    ],
)
def test_invalid_setting_is_rejected(riskbench, tables, settings, message):
    assert_user_error(riskbench(f"{RUN} {settings}"), message)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_rejected_without_a_gpu(riskbench, tables):
    assert_user_error(riskbench(f"{RUN} device=cuda"), "finds no GPU")


def test_a_rerun_replaces_the_earlier_run_only_if_it_succeeds(riskbench, tables):
    riskbench(RUN)
    Path("out/mine.txt").write_text("keep")
    before = Path("out/metrics.csv").read_text()
    assert riskbench(f"{RUN} strata=[nothing]")[0] == 2
    assert (Path("out/metrics.csv").read_text(), read_record()["status"]) == (before, "finished")
    user_files = ["report/manuscript.docx", "report/data/mine.csv", "predictions/qrisk3.csv"]
    for name in user_files:
        Path("out", name).write_text("keep")
    assert riskbench(f"{RUN} models=[cox_pcs]")[0] == riskbench("report out")[0] == 0
    assert [path.name for path in Path("out/predictions").glob("*/")] == ["cox_pcs"]
    assert [Path("out", name).read_text() for name in user_files] == ["keep"] * 3
    assert not list(Path("out").rglob("backup-*"))
    assert Path("out/mine.txt").read_text() == "keep"


def test_user_report_directory_is_not_replaced(riskbench, tables):
    Path("out/report").mkdir(parents=True)
    assert_user_error(riskbench(RUN), "not from a riskbench run")


FAILING_PLUGIN_SOURCE = """
import numpy as np
from riskbench import RiskModel

class Broken(RiskModel):
    def __init__(self, mode): self.mode = mode
    def fit(self, train, context):
        if self.mode == "raises": raise KeyError("oops")
        if self.mode == "exits": raise SystemExit(0)
    def predict(self, history, windows):
        shape = len(history), 2, len(windows)
        return np.full(shape, 7.0) if self.mode == "percent" else np.zeros(shape[:1])
"""


@pytest.mark.parametrize(
    ("failure_mode", "message"),
    [
        ("raises", "models.mine failed in fit, at "),
        ("exits", "SystemExit: 0"),
        ("shape", "models.mine predicted float64 of shape"),
        ("percent", "impossible risks, such as 7"),
    ],
)
def test_failed_model_is_named_and_other_results_are_written(
    riskbench, tables, failure_mode, message
):
    Path(f"broken_{failure_mode}.py").write_text(FAILING_PLUGIN_SOURCE)
    plugin_settings = (
        f"+models.mine._target_=broken_{failure_mode}.Broken +models.mine.mode={failure_mode}"
    )
    status, _, error = riskbench(f"{RUN} {plugin_settings}")
    assert status == 1
    assert message in error
    assert "Traceback" not in error
    assert set(pd.read_csv("out/metrics.csv")["model"]) == {"cox"}
    assert (read_record()["status"], list(read_record()["failed_models"])) == ("partial", ["mine"])
    assert "mine: Failed" in Path("out/report/index.html").read_text()


def test_config_file_shadowed_by_a_built_in_file_is_rejected(riskbench, tables):
    Path("conf/models").mkdir(parents=True)
    Path("conf/models/cox.yaml").write_text("# @package models.cox\n_target_: mine.Cox\n")
    assert_user_error(riskbench(f"{RUN} --config-dir conf"), "name of a built-in file")


@pytest.mark.slow
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_every_experiment_runs(riskbench, experiment):
    command = f"run experiment={experiment} cohort.n=600 cohort.diseases=12 hydra.run.dir=out"
    assert riskbench(command)[0] == 0
    metrics, run = read_csv(Path("out/metrics.csv")), read_record()
    assert set(metrics["model"]) == set(run["config"]["models"]) - set(run["skipped_models"])
    assert set(metrics["protocol"]) == set(run["config"]["protocols"])
    assert (metrics.loc[metrics["value"].isna(), "note"] != "").all()
    assert np.isfinite(metrics["value"]).any()
    page = Path("out/report/index.html").read_text(encoding="utf-8")
    assert ("Quoted, UK Biobank" in page) == (experiment == "paper")
    assert ("effective sample size" in page.lower()) == (experiment == "ipw")


def test_fit_then_predict_people_who_have_no_outcomes(riskbench, tables):
    assert riskbench(f"fit {DATA} hydra.run.dir=fit")[0] == 0
    assert_user_error(riskbench(f"fit {DATA} hydra.run.dir=fit"), "holds a fit already")
    assert_user_error(
        riskbench(f"{RUN} models=[saved] models.saved.path=fit"), "fitted on these people"
    )
    Path("new").mkdir()
    Path("new/people.csv").write_text("id,sex,recruitment_age\n=1+1,female,55\nb,male,55\n")
    Path("new/diagnoses.csv").write_text("id,code,age\n=1+1,rare,50\n=1+1,common,56\n")
    status, stdout, _ = riskbench(
        "predict cohort=tables cohort.path=new models.saved.path=fit hydra.run.dir=risks"
    )
    assert status == 0
    assert "Excluded: 1 diagnoses after" in stdout
    risks = pd.read_csv("risks/predictions.csv").set_index(["id", "endpoint", "horizon"])
    assert (risks["note"]["'=1+1", "rare"] == "already diagnosed").all()
    assert risks["risk"].isna().sum() == 2
    # 375 of the 675 people at risk have an event, uniformly over twelve years.
    assert risks["risk"]["b", "common", 10] == pytest.approx(375 / 675 * 10 / 12, abs=0.1)


def test_each_saved_fit_predicts_its_own_endpoints(riskbench, tables):
    for name in ("common", "rare"):
        Path("data/endpoints.csv").write_text(f"endpoint,code\n{name}_disease,{name}\n")
        assert riskbench(f"fit {DATA} models.aladynoulli.max_epochs=2 hydra.run.dir={name}")[0] == 0
    second_model = "+models.other._target_=riskbench.models.saved.Saved +models.other.path=rare"
    assert (
        riskbench(f"predict {DATA} models.saved.path=common {second_model} hydra.run.dir=out")[0]
        == 0
    )
    risks = pd.read_csv("out/predictions.csv").dropna(subset="risk")
    predicted_pairs = set(zip(risks["model"], risks["endpoint"], strict=True))
    assert predicted_pairs == {("saved", "common_disease"), ("other", "rare_disease")}


def test_predict_error_names_the_failed_model(riskbench, tables):
    Path("broken_score.py").write_text(FAILING_PLUGIN_SOURCE + "    learns = False\n")
    plugin_settings = "+models.mine._target_=broken_score.Broken +models.mine.mode=raises"
    status, _, error = riskbench(f"predict {DATA} models=[] {plugin_settings}")
    assert status == 1
    assert error.startswith("riskbench: error: models.mine failed in initialization, at ")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
@pytest.mark.parametrize("command", ["run", "fit"])
def test_gpu_memory_error_is_explained_and_frees_tensors(
    riskbench, tables, monkeypatch, command, error
):
    tensor_references = []

    def fit(self, train, context):
        tensor = torch.zeros(1)
        tensor_references.append(weakref.ref(tensor))
        raise error

    monkeypatch.setattr(Aladynoulli, "fit", fit)
    status, _, stderr = riskbench(f"{command} {DATA} models=[aladynoulli]")
    assert (status, tensor_references[0]()) == (1, None)
    assert "ran out of GPU memory. Use device=cpu, or run fewer jobs" in stderr


def test_the_summary_marks_the_oracle_as_the_ceiling(riskbench):
    _, stdout, _ = riskbench(
        "run models=[cox,oracle] experiment=quick cohort.n=600 cohort.diseases=12"
    )
    assert (stdout.count("oracle (ceiling)"), stdout.count("(ceiling)")) == (2, 2)


def test_the_summary_names_the_columns_that_a_score_lacks(riskbench, tables):
    Path("data/endpoints.csv").write_text("endpoint,code\nASCVD,common\na,rare\nb,rare\n")
    status, stdout, _ = riskbench(f"{RUN} models=[pce] metrics=main")
    assert status == 0
    first, second = stdout.split("pce has no AUC for recruitment_1y, recruitment_10y.\n")[1].split(
        "\n"
    )[:2]
    assert first.startswith("    ASCVD: no predictions; PCE needs people columns")
    assert second.startswith("    a, b: no predictions; PCE answers only")


def test_plug_in_shadowed_by_an_installed_module_is_rejected(riskbench, tables):
    Path("statistics.py").write_text("class Mine: ...")
    result = riskbench(f"{RUN} +models.mine._target_=statistics.Mine")
    assert_user_error(result, "statistics.py has the name of a module that is installed")


def test_fit_and_predict_reject_unsupported_models(riskbench, tables):
    assert_user_error(riskbench(f"fit {DATA} models=[cox,cox_pcs]"), "takes one model")
    assert_user_error(riskbench(f"predict {DATA} models=[cox]"), "has to be fitted first")


def test_help_does_not_import_numpy_hydra_or_torch():
    command = [sys.executable, "-X", "importtime", "-m", "riskbench", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in process.stdout for name in (*HYDRA_COMMANDS, *ARGPARSE_COMMANDS))
    assert not any(name in process.stderr for name in ("numpy", "hydra", "torch"))
