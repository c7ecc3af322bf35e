"""The baseline file: its contents, disclosure control, writing and parsing."""

import csv
import io
import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from riskbench import Metrics, gate
from riskbench.csv_tables import read_csv
from riskbench.gate.baseline import read_baseline
from riskbench.scoring.metric_registry import RANKING_METRICS
from tests.gate import runs
from tests.gate.runs import set_metric_values, transform_metrics, update_record

VERSION_1 = Path(__file__).with_name("baseline_v1.csv")


def rewrite_csv(path, change=lambda rows: rows, encoding="utf-8", **dialect):
    rows = list(csv.reader(io.StringIO(path.read_text("utf-8"))))
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(change(rows))


def convert_to_numbers(rows, decimal_mark):
    def convert_cell(text):
        with suppress(ValueError):
            return f"{float(text):.12g}".replace(".", decimal_mark)
        return text.upper() if text == "true" else text

    return [[convert_cell(text) for text in row] for row in rows]


SPREADSHEETS = {
    "BOM and CRLF": {"encoding": "utf-8-sig"},
    "tabs": {"delimiter": "\t"},
    "all quoted": {"quoting": csv.QUOTE_ALL},
    "names as numbers": {"change": lambda rows: convert_to_numbers(rows, ".")},
    "decimal commas": {"change": lambda rows: convert_to_numbers(rows, ","), "delimiter": ";"},
    "thousands": {
        "change": lambda rows: [[{"1200": "1,200"}.get(cell, cell) for cell in row] for row in rows]
    },
    "header case": {
        "change": lambda rows: [[cell.title().replace("_", " ") for cell in rows[0]], *rows[1:]]
    },
    "title, empty rows": {
        "change": lambda rows: [["Our AUCs"], [], *rows[:9], [""] * 11, *rows[9:], []]
    },
    "rows sorted": {"change": lambda rows: [rows[0], *sorted(rows[1:], key=lambda row: row[6])]},
    "columns moved": {"change": lambda rows: [[*row[::-1], "seen"] for row in rows]},
}


@pytest.mark.parametrize("dialect_name", SPREADSHEETS)
def test_spreadsheet_round_trip_preserves_verdict(run, baseline, dialect_name):
    original = baseline.read_bytes()
    rewrite_csv(baseline, **SPREADSHEETS[dialect_name])
    verdict = gate.check(run, baseline, {"fall": 0, "rise": 0, "calibration": 0}, strict=True)
    assert (verdict.passed, len(verdict.compared)) == (True, 96)
    set_metric_values(run, "endpoint == '008.5' and metric == 'auc'", value=lambda old: old - 0.01)
    assert list(gate.check(run, baseline).failures["endpoint"]) == ["008.5", "008.5"]
    set_metric_values(run, "endpoint == '008.5' and metric == 'auc'", value=lambda old: old + 0.01)
    gate.update(run, baseline)
    assert baseline.read_bytes() == original


def test_name_converted_to_date_is_reported(baseline, check):
    baseline.write_text(baseline.read_text("utf-8").replace("MARCH1", "01-Mar"), "utf-8")
    status, output = check()
    assert (status, "now MARCH1?" in output, "spreadsheet" in output) == (1, True, True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",cox\n", ",weibull\n", "one censoring row.*weibull"),
        ("setting,,,,,censoring.*\n", "", "one censoring row"),
        ("format_version,2", "format_version,3", "format version 3.*Upgrade"),
        ("format_version,2", "format_version,one", "no format version"),
        ("format_version,2", "version,2", "not a riskbench baseline"),
        (",fall,0.005", ",fall,5", "baseline.csv: fall must be"),
        (",fall,0.005", ",fall,", "no value"),
        (",fall,0.005", ",falls,0.005", "no setting falls"),
        (",,,,,fall", ",,,gout,,fall", "a setting for one"),
        (",gout,", ",250.10,", "merged two names"),
        (",gout,", ",,", "no endpoint"),
        (r",auc,0\.\d+", ",auc,", "no value"),
        (r",auc,0\.\d+", ",auc,high", "other than a finite number"),
        (",auc,", ",auk,", "does not know"),
        (r"(,s\w{5})\w{5},", r"\1,", "damaged checksum"),
        ("result,", "results,", "neither setting nor result"),
        ("result,.*\n", "", "no values to compare"),
        ("result,blurred,.*gout,all,auc,", "<<<<<<< HEAD\n\\g<0>", "HEAD"),
    ],
)
def test_damaged_baseline_is_reported_and_not_overwritten(baseline, check, old, new, message):
    damaged = re.sub(old, new, baseline.read_text("utf-8"))
    baseline.write_text(damaged, "utf-8")
    for options in ([], ["--update"]):
        status, output = check(*options)
        assert status == 2
        assert re.search(message, output)
    assert baseline.read_text("utf-8") == damaged


def test_a_version_1_baseline_still_gates_a_new_run(run):
    assert len(gate.check(run, VERSION_1).compared) == 8
    assert gate.check(run, VERSION_1)
    set_metric_values(run, "endpoint == 'gout' and metric == 'auc'", value=lambda old: old - 0.01)
    assert set(gate.check(run, VERSION_1).failures["model"]) == {"true"}  # blurred.fall is 0.02


@pytest.mark.parametrize("name", ["simulated.csv", "nafld.csv"])
def test_committed_baselines_have_fall_tolerance_below_one_hundredth(name):
    settings = read_baseline(VERSION_1.parents[1] / "baselines" / name).settings
    assert max(value for key, value in settings.items() if key.endswith("fall")) < 0.01


@pytest.mark.parametrize("name", ["first.csv", "first.json", "first.zip", "v1.2"])
def test_the_first_baseline_needs_update(check, tmp_path, name):
    path = tmp_path / "new" / name
    status, output = check(baseline=path)
    assert (status, "--update" in output, path.parent.exists()) == (2, True, False)
    assert (check("--update", baseline=path)[0], check(baseline=path)[0]) == (0, 0)
    assert check("--update", baseline=path.with_suffix(".parquet"))[0] == 2
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["metrics.csv", "run.json", "image.csv", "."])
def test_update_never_replaces_another_file(run, check, name):
    (run / "image.csv").write_bytes(bytes(range(256)))
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert check("--update", baseline=run / name)[0] == 2
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_write_failure_preserves_baseline(run, baseline, check, monkeypatch):
    def write_to_full_disk(table, path):
        path.write_text("kind,mod")
        raise OSError(28, "No space left on device")

    before = baseline.read_bytes()
    monkeypatch.setattr("riskbench.gate.baseline.write_csv", write_to_full_disk)
    status, output = check("--update", "--set", "fall=0.1")
    assert (status, "No space left" in output) == (2, True)
    assert baseline.read_bytes() == before
    assert set(baseline.parent.iterdir()) == {run, baseline}


def test_update_through_symlink_rewrites_only_changed_lines(run, baseline):
    before = baseline.read_text("utf-8").splitlines()
    link = baseline.with_name("link.csv")
    link.symlink_to(baseline)
    transform_metrics(run, lambda rows: rows[::-1])
    set_metric_values(run, "model == 'true' and endpoint == 'gout' and metric == 'auc'", value=0.5)
    gate.update(run, link)
    after = baseline.read_text("utf-8").splitlines()
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 1


def test_formula_like_names_are_escaped(baseline):
    cells = [cell for row in csv.reader(io.StringIO(baseline.read_text("utf-8"))) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_real_cohort_baseline_discloses_no_id_or_exact_count(run, baseline, check):
    rows = read_csv(baseline).query("kind == 'result'")
    rare = rows[rows["endpoint"] == runs.RARE_ENDPOINT]
    assert len(rare) == 12
    assert rare[["value", "n", "events"]].isna().all(axis=None)
    assert (rows[["n", "events"]].dropna() % 25 == 0).all(axis=None)
    assert set(rows["metric"]) == {*RANKING_METRICS, "oe_ratio", "cal_slope"}
    set_metric_values(run, "endpoint == 'rare'", events=runs.RARE_CASES + 1)
    text = baseline.read_text("utf-8") + check("--all")[1].split("FAILED")[0]
    assert not re.search(r"7351\d\d\d|(?<![\w.])1[34]\b", text)
    digests = json.loads((run / "run.json").read_text())["risk_set_statuses"]["recruitment_5y"]
    assert not any(digest[:10] in text for digest in digests.values())


def test_small_stratum_gets_secondary_suppression(run, baseline):
    people, diagnoses = runs.simulate_tables()
    people["ancestry"] = ["few"] * 30 + ["some"] * 400 + ["most"] * 770
    study = replace(runs.STUDY, strata=["ancestry"], metrics=Metrics(full=["auc"]))
    gate.update(runs.write_run(run, people, diagnoses, study), baseline)
    disclosed = read_csv(baseline).query("endpoint == 'gout'").dropna(subset="value")
    assert set(disclosed["stratum"]) == {"all", "ancestry=most"}


def test_a_checksum_cannot_be_rebuilt_from_guessed_ids_and_outcomes(run, baseline):
    people, diagnoses = runs.simulate_tables()
    healthy = ~people["id"].isin(diagnoses["id"])
    people.loc[healthy.idxmax(), "recruitment_age"] += 1
    before = read_csv(run / "metrics.csv")
    runs.write_run(run, people, diagnoses)
    assert read_csv(run / "metrics.csv")[["n", "events"]].equals(before[["n", "events"]])
    assert gate.check(run, baseline).compared.empty


@pytest.mark.parametrize(
    ("entries", "settings", "hidden"),
    [
        ({"config": {"report": {"hide_up_to": 0}}}, {}, True),
        ({}, {"hide_up_to": 10}, False),
        ({"about": {"simulated": True, "headline": "auc"}}, {}, False),
    ],
)
def test_small_counts_require_simulated_cohort_or_gate_setting(
    run, tmp_path, entries, settings, hidden
):
    update_record(run, **entries)
    gate.update(run, tmp_path / "new.csv", settings)
    assert ("hidden\n" in (tmp_path / "new.csv").read_text("utf-8").split("result", 1)[1]) == hidden
    assert gate.check(run, tmp_path / "new.csv")


def test_update_rejects_baseline_without_comparable_values(run, check, tmp_path):
    update_record(run, config={"report": {"hide_up_to": 1000}})
    status, output = check("--update", baseline=tmp_path / "new.csv")
    assert (status, "No value can be gated" in output) == (2, True)
    assert not (tmp_path / "new.csv").exists()
