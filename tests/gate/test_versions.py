"""Baselines and runs of either censoring method and either checksum version."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from riskbench import Metrics, UserError, gate
from riskbench.gate.baseline import read_baseline
from riskbench.gate.risk_sets import build_gate_record
from tests.gate import runs

VERSION_1 = Path(__file__).with_name("baseline_v1.csv")
KM_STUDY = replace(runs.STUDY, metrics=Metrics(censoring="km"))


def test_ages_exported_with_six_decimals_pass(run, baseline):
    people, diagnoses = runs.simulate_tables()
    # Half a thousandth of a year is where rounding changes a version 1 checksum.
    shift = 0.0005 + np.random.default_rng(0).uniform(-4e-7, 4e-7, len(people))
    people[["recruitment_age", "end_age"]] += shift[:, None]
    gate.update(runs.write_run(run, people, diagnoses), baseline)
    before = json.loads((run / "run.json").read_text())
    runs.write_run(run, people.round(6), diagnoses.round(6))
    assert json.loads((run / "run.json").read_text())["risk_sets"] != before["risk_sets"]
    assert gate.check(run, baseline, strict=True).passed


def test_censoring_a_control_before_the_horizon_changes_the_digest():
    people, diagnoses = runs.simulate_tables()
    before = build_gate_record(runs.build_cohort(people, diagnoses), runs.STUDY)[
        "risk_set_statuses"
    ]
    people.loc[(~people["id"].isin(diagnoses["id"])).idxmax(), "end_age"] -= 10
    after = build_gate_record(runs.build_cohort(people, diagnoses), runs.STUDY)["risk_set_statuses"]
    assert set(before["recruitment_5y"].values()).isdisjoint(after["recruitment_5y"].values())


def test_a_version_1_baseline_counts_as_km_and_the_gate_reports_the_difference(check, tmp_path):
    baseline = shutil.copy(VERSION_1, tmp_path / "version_1.csv")
    status, output = check(baseline=baseline)
    assert status == 0
    assert "baseline used metrics.censoring=km and this run metrics.censoring=cox" in output
    assert "rerun with metrics.censoring=km" in output
    assert "now uses cox" in check("--update", baseline=baseline)[1]
    updated = read_baseline(baseline)
    assert (updated.censoring, updated.digest_version) == ("cox", "s")
    assert "metrics.censoring" not in check(baseline=baseline)[1]


def test_a_km_run_matches_a_version_1_baseline_and_differs_from_a_cox_baseline(run, baseline):
    runs.write_run(run, *runs.simulate_tables(), KM_STUDY)
    assert gate.check(run, VERSION_1).censoring_change is None
    assert gate.check(run, baseline).censoring_change == ("cox", "km")


def test_version_1_baseline_detects_changed_ids(run):
    people, diagnoses = runs.simulate_tables()
    renamed = {people["id"].iloc[-1]: "other"}
    runs.write_run(run, people.replace({"id": renamed}), diagnoses.replace({"id": renamed}))
    assert set(gate.check(run, VERSION_1).failures["finding"]) == {"changed risk set"}


def test_a_run_with_only_version_1_digests_can_become_a_baseline(run, baseline, tmp_path):
    record = json.loads((run / "run.json").read_text())
    del record["censoring"], record["risk_set_statuses"]
    (run / "run.json").write_text(json.dumps(record))
    gate.update(run, tmp_path / "new.csv")
    assert read_baseline(tmp_path / "new.csv").censoring == "km"
    assert gate.check(run, tmp_path / "new.csv").passed
    with pytest.raises(UserError, match="lacks risk_set_statuses"):
        gate.check(run, baseline)
