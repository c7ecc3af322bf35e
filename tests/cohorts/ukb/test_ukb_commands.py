"""The `run`, `inspect` and `fields` commands on UK Biobank exports."""

import pandas as pd
import pytest

from riskbench.cli import main
from riskbench.cohorts.simulated import simulate
from riskbench.cohorts.ukb import read_ukb
from tests.cohorts.ukb.exports import CENSOR, DEFAULT_PARTICIPANT, SAMPLES, write_tables_and_export


@pytest.mark.parametrize(
    "models",
    [
        "cox,cox_pcs,pce,prevent,gail",
        pytest.param("cox_history,aladynoulli", marks=pytest.mark.slow),
    ],
)
def test_export_and_tables_give_identical_metrics(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables_and_export(simulate(1200, diseases=45), tmp_path)
    censor = [f"cohort.censor.{nation}={day}" for nation, day in CENSOR.items()]
    common_settings = [f"models=[{models}]", "cohort.endpoints=endpoints.csv", "split.folds=2"]
    common_settings += [
        "protocols=[recruitment]",
        "protocols.recruitment.horizons=[10]",
        "cache.dir=null",
    ]
    metrics = {}
    for name, source_settings in {
        "tables": [],
        "ukb": [*censor, "cohort.phecode_maps=[map.csv]"],
    }.items():
        path_settings = [f"cohort={name}", f"cohort.path={name}", f"hydra.run.dir=run_{name}"]
        assert main(["run", *path_settings, *source_settings, *common_settings]) == 0
        metrics[name] = pd.read_csv(f"run_{name}/metrics.csv")
    pd.testing.assert_frame_equal(metrics["ukb"], metrics["tables"], check_exact=True)
    assert set(metrics["ukb"].dropna(subset="value")["model"]) == set(models.split(","))


def test_inspect_requires_censoring_dates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["inspect", "cohort=ukb", f"cohort.path='{SAMPLES}'", "models=[cox]"]
    assert main(command) == 2
    assert "cohort.censor.england=" in capsys.readouterr().err
    assert main([*command, "cohort.censor=2022-05-31"]) == 0
    assert "7 people" in capsys.readouterr().out


def run_fields_command(capsys, *arguments):
    assert main(["fields", *arguments]) == 0
    return capsys.readouterr().out.splitlines()


def test_fields_command_output_formats(capsys):
    rap, ids = run_fields_command(capsys), run_fields_command(capsys, "--format", "ukbconv")
    assert set((SAMPLES / "rap_table_exporter_raw.csv").read_text().split()[0].split(",")) < set(
        rap
    )
    assert {"p41280_a258", "p22009_a40", "p40006_i21", "p40002_i1_a14"} < set(rap)
    assert {"p53_i3", "p21001_i1", "p4080_i2_a1", "p6177_i3", "p30690_i1"} < set(rap)
    assert not {"p22009_a0", "p30690_i2", "p53_i4", "p21000_i1"} & set(rap)
    assert (len(set(rap)), len(set(ids))) == (len(rap), len(ids))
    assert run_fields_command(capsys, "--format", "dx") == [f"participant.{name}" for name in rap]
    assert {name[1:].split("_")[0] for name in rap[1:]} == set(ids)
    assert {"p131298", "p130708"} < set(run_fields_command(capsys, "--first-occurrences")) - set(
        rap
    )


def test_listed_fields_cover_all_baseline_columns(capsys, tmp_path):
    row = dict.fromkeys(run_fields_command(capsys), "") | DEFAULT_PARTICIPANT | {"eid": 1}
    pd.DataFrame([row]).to_csv(tmp_path / "export.csv", index=False)
    columns = set(read_ukb(tmp_path, CENSOR).baseline_columns)
    assert sum(name.startswith("prs_") for name in columns) == 39
    assert {name for name in columns if not name.startswith(("prs_", "family_"))} == {
        *(f"pc_{k}" for k in range(1, 41)),
        *("ancestry", "race", "bmi", "sbp_mmhg", "smoker", "diabetes", "statin", "bp_treated"),
        *("total_chol_mmoll", "hdl_mmoll", "creatinine_umoll", "hba1c_mmol_mol", "uacr_mg_mmol"),
        *("age_menarche", "age_first_birth", "n_relatives"),
    }
