"""The gate's verdicts and exit statuses for changed, missing and invalid results."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import gate
from riskbench.core.atomic_writes import create_staging_directory
from riskbench.design import protocols
from riskbench.gate.risk_sets import build_gate_record
from tests.gate import runs
from tests.gate.runs import set_metric_values, transform_metrics, update_record

GOUT = "model == 'true' and endpoint == 'gout'"
GOUT_AUC = f"{GOUT} and metric == 'auc'"
EVERY_AUC = "model == 'true' and metric == 'auc'"


def get_findings(run, baseline, **options):
    verdict = gate.check(run, baseline, **options)
    assert bool(verdict) == verdict.failures.empty
    return set(verdict.failures[["finding", "endpoint"]].itertuples(index=False, name=None))


def test_identical_run_passes_with_zero_tolerance(check):
    status, output = check("--set", "fall=0", "--set", "rise=0", "--set", "calibration=0")
    assert status == 0
    assert "Passed: 96 values compared, and 0 moved." in output  # 2 models x 8 x 6 metrics


@pytest.mark.parametrize(
    ("metric", "before", "after", "finding"),
    [
        ("auc", 0.7, 0.695, None),
        ("auc", 0.7, 0.6949, "fell"),
        ("auc", 0.7, 0.72, None),
        ("auc", 0.7, 0.7201, "rose suspiciously"),
        ("auc_binary", 0.7, 0.69, "fell"),
        ("c_index", 0.7, 0.8, "rose suspiciously"),
        ("oe_ratio", 2.0, 1.0, None),
        ("oe_ratio", 2.0, 0.5, None),
        ("oe_ratio", 2.0, 0.45, "worse calibration"),
        ("oe_ratio", 1.0, 1.06, "worse calibration"),
        ("oe_ratio", 1.0, 0.0, "worse calibration"),
        ("oe_ratio", 0.0, 0.0, None),
        ("cal_slope", 0.5, 1.2, None),
        ("cal_slope", 0.95, 1.15, "worse calibration"),
        ("cal_intercept", -0.5, 0.1, None),
        ("cal_intercept", 0.0, -0.1, "worse calibration"),
        ("ici", 0.05, 0.01, None),
        ("ici", 0.01, 0.05, "worse calibration"),
        ("ipa", -0.5, 0.1, None),
        ("ipa", 0.1, 0.09, "less accurate"),
        ("brier", 0.2, 0.1, None),
        ("brier", 0.1, 0.11, "less accurate"),
        ("auc", 0.7, np.nan, "became undefined"),
        ("auc", np.nan, 0.7, None),
    ],
)
def test_single_value_change_gives_expected_finding(run, baseline, metric, before, after, finding):
    update_record(run, about={"simulated": True, "headline": "auc"})
    set_metric_values(run, f"{GOUT} and metric == '{metric}'", value=before)
    gate.update(run, baseline, {"mean_share": 1})
    set_metric_values(run, f"{GOUT} and metric == '{metric}'", value=after)
    actual = {failure for failure in get_findings(run, baseline) if failure[1] == "gout"}
    assert actual == ({(finding, "gout")} if finding else set())


@pytest.mark.parametrize(("step", "finding"), [(-0.003, "fell"), (0.01, "rose suspiciously")])
def test_mean_change_fails_when_single_changes_are_within_tolerance(run, baseline, step, finding):
    set_metric_values(run, EVERY_AUC, value=lambda old: old + step)
    assert get_findings(run, baseline) == {(finding, "mean of 8 endpoints")}


def test_noise_in_both_directions_passes(run, check):
    set_metric_values(run, EVERY_AUC, value=lambda old: old + 0.004 * (-1) ** np.arange(len(old)))
    status, output = check()
    assert (status, "8 moved" in output, "Moved within tolerance" in output) == (0, True, True)


def test_small_decreases_accumulate_across_checks(run, check):
    set_metric_values(run, GOUT_AUC, value=lambda old: old - 0.003)
    assert check()[0] == 0
    set_metric_values(run, GOUT_AUC, value=lambda old: old - 0.003)
    assert check()[0] == 1


def test_a_failure_is_printed_and_update_accepts_it(run, check):
    set_metric_values(run, GOUT_AUC, value=0.7)
    check("--update")
    set_metric_values(run, GOUT_AUC, value=0.69)
    status, output = check()
    assert status == 1
    assert "true recruitment_5y gout auc 0.7000 0.6900 0.0100 0.0050" in " ".join(output.split())
    status, output = check("--update")
    assert (status, "accepting: fell (1)" in output) == (0, True)
    assert check()[0] == 0


@pytest.mark.parametrize("query", [GOUT_AUC, "endpoint == 'rare'", "model == 'blurred'"])
def test_a_missing_row_fails(run, baseline, check, query):
    transform_metrics(run, lambda rows: rows.query(f"not ({query})"))
    assert {finding for finding, _ in get_findings(run, baseline)} == {"missing"}
    assert len(check()[1].split("Missing")[1].splitlines()) < 12


def test_new_rows_are_named_and_fail_only_if_strict(template_directory, run, check):
    transform_metrics(run, lambda rows: rows.query("endpoint != 'gout'"))
    check("--update")
    status, output = check(run=template_directory / "run")
    assert (status, "gout" in output, "12 new rows" in output) == (0, True, True)
    assert check("--strict", run=template_directory / "run")[0] == 1


@pytest.mark.parametrize("endpoint", ["gout", "rare"])
@pytest.mark.parametrize("count", ["n", "events"])
def test_count_change_fails_despite_rounding_or_suppression(run, baseline, endpoint, count):
    set_metric_values(run, f"endpoint == '{endpoint}'", **{count: lambda old: old - 1})
    assert get_findings(run, baseline) == {("changed risk set", endpoint)}


def test_different_cases_with_equal_counts_change_risk_set(run, baseline):
    people, diagnoses = runs.simulate_tables()
    diagnoses.loc[diagnoses.index[-1], "age"] = people["recruitment_age"].iloc[-1] + 1
    diagnoses.loc[diagnoses.index[-1], "id"] = people["id"].iloc[-1]
    before = pd.read_csv(run / "metrics.csv")[["n", "events"]]
    runs.write_run(run, people, diagnoses)
    assert before.equals(pd.read_csv(run / "metrics.csv")[["n", "events"]])
    assert get_findings(run, baseline) == {("changed risk set", "rare")}


def test_a_risk_set_ignores_order_covariates_folds_and_what_follows_the_window():
    people, diagnoses = runs.simulate_tables()
    digests = build_gate_record(runs.build_cohort(people, diagnoses), runs.STUDY)
    other = people.assign(risk=0.5, end_age=people["end_age"] + 1, died=True)[::-1]
    study = replace(runs.STUDY, seed=1)
    assert build_gate_record(runs.build_cohort(other, diagnoses[::-1]), study) == digests


def test_summaries_and_strata_are_gated(run, baseline):
    metrics = replace(runs.STUDY.metrics, detailed=["dynamic"], full=["auc"])
    study = replace(runs.STUDY, protocols=[protocols.dynamic(2)], strata=["sex"], metrics=metrics)
    gate.update(runs.write_run(run, *runs.simulate_tables(), study), baseline)
    assert gate.check(run, baseline)
    set_metric_values(
        run, f"{GOUT} and task == 'dynamic_pooled' and stratum == 'sex=male'", value=0.5
    )
    failures = gate.check(run, baseline).failures.query("endpoint == 'gout'")
    assert failures[["task", "stratum"]].to_numpy().tolist() == [["dynamic_pooled", "sex=male"]]


def test_settings_persist_only_with_update(template_directory, run, check):
    set_metric_values(run, GOUT_AUC, value=lambda old: old - 0.01)
    assert check("--set", "fall=0.02")[0] == 0
    assert check("--set", "blurred.fall=0.02")[0] == 1
    assert check("--set", "min_events=1000", "--set", "blurred.min_events=0")[0] == 0
    assert check()[0] == 1
    check("--update", "--set", "true.fall=0.02", run=template_directory / "run")
    check("--update", run=template_directory / "run")
    status, output = check()
    assert (status, "true.fall=0.02" in output) == (0, True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("fal=0.1", "no setting fal"),
        ("fall=5", "from 0 to 1"),
        ("fall=nan", "from 0 to 1"),
        ("calibration=inf", "at least 0"),
        ("min_events=1.5", "must be an integer"),
        ("cox.fall=0.1", "names no model"),
        ("hide_up_to=0", "with --update"),
        ("min_events=5000", "No value can be gated"),
    ],
)
def test_invalid_settings_exit_with_status_2(check, setting, message):
    status, output = check("--set", setting)
    assert (status, message in output) == (2, True)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"status": "failed", "error": "id 7351000"}, "failed"),
        ({"status": "running"}, "in progress"),
        ({"status": "partial", "failed_models": {"mine": "id 7351000"}}, "no results for mine"),
        ({"failed_rerun": "id 7351000"}, "rerun that failed"),
    ],
)
def test_unfinished_run_fails_check_and_update(run, baseline, check, entries, message):
    before = baseline.read_bytes()
    update_record(run, **entries)
    status, output = check()
    assert (status, message in output, "7351000" in output) == (1, True, False)
    assert check("--update")[0] == 2
    assert baseline.read_bytes() == before


def test_rerun_in_progress_fails_despite_earlier_results(run, check):
    with create_staging_directory(run):
        assert check()[0] == 1
    assert check()[0] == 0


def test_non_run_path_exits_with_status_2(run, check, tmp_path):
    (tmp_path / "sweep.json").write_text('{"jobs": [{"folder": "run", "settings": {"seed": "1"}}]}')
    (run / "report").mkdir()
    for path, message in {
        tmp_path: f"each with its own baseline: {run} (seed=1).",
        tmp_path / "absent": "There is no directory",
        run / "report": "only part of a run",
        run / "metrics.csv": "only part of a run",
    }.items():
        status, output = check(run=path)
        assert (status, message in output) == (2, True), output


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("run.json", lambda text: text[:50]),
        ("run.json", lambda text: "[]"),
        ("run.json", lambda text: json.dumps(json.loads(text) | {"format_version": 99})),
        ("run.json", lambda text: text.replace("risk_sets", "other")),
        ("metrics.csv", lambda text: ""),
        ("metrics.csv", lambda text: text.replace(",", ";")),
        ("metrics.csv", lambda text: text + text.splitlines()[1]),
    ],
)
def test_damaged_run_prints_one_line_error(run, check, name, damage):
    (run / name).write_text(damage((run / name).read_text("utf-8")), "utf-8")
    status, output = check()
    assert (status, output.count("\n")) == (2, 1)


def test_the_command_does_not_load_torch_or_hydra(run, baseline):
    script = (
        "import sys; from riskbench.cli import main; status = main(sys.argv[1:]); "
        "sys.exit(status or sorted({'torch', 'hydra'} & set(sys.modules)) or 0)"
    )
    command = [sys.executable, "-c", script, "check", run, "--baseline", baseline]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
