"""Temporal validation, tuning, input ages and skipped models, from the command line."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_module

from riskbench.csv_tables import read_csv
from riskbench.disclosure.model_details import redact_model_details
from riskbench.disclosure.rules import DisclosureRule
from tests.built_in import CONFIGURED_NAMES, FILE_BASED_NAMES, load_model_settings
from tests.report.inspection import extract_text, find_leaks

DATA = "cohort=tables cohort.path=data device=cpu"
RUN = f"run {DATA} experiment=quick protocols.recruitment.horizons=[5] hydra.run.dir=out"


def test_temporal_fit_is_saved_and_scored_on_later_recruits(riskbench, tables):
    people = tables()["people"].drop(columns="split")
    tables(people=people.assign(recruitment_date=np.resize(["2004-01-01", "2011-05-05"], 800)))
    split = "split=temporal split.date=2008-01-01"
    assert riskbench(f"fit {DATA} {split} models=[cox] hydra.run.dir=fit")[0] == 0
    status, stdout, _ = riskbench(f"{RUN} {split} models=[cox,saved] models.saved.path=fit")
    assert status == 0
    assert "at most 4.0 years" in stdout
    fitted, saved = (
        pd.read_parquet(f"out/predictions/{name}/recruitment_5y.parquet").query(
            "endpoint=='common'"
        )
        for name in ("cox", "saved")
    )
    np.testing.assert_allclose(fitted["risk"], saved["risk"])
    assert "administratively censored at that date" in extract_text(Path("out/report/index.html"))
    status, _, stderr = riskbench(f"{RUN} models=[saved] models.saved.path=fit")
    assert status == 2
    assert "was fitted on these people" in stderr


def test_tuning_reaches_the_report_and_unsupported_models_are_skipped(
    riskbench, tables, fits, monkeypatch
):
    monkeypatch.setitem(sys.modules, "lifelines", None)
    models = (
        "models=[cox,tuned,pce,stacked,oracle,lifelines] skip_unsupported=true "
        "models.tuned.model=cox models.tuned.grid={ridge:[0.125,64]} models.tuned.folds=2 "
        "+models.mine={_target_:riskbench.models.tuned.Tuned,folds:2,"
        "model:{_target_:counted.Counted},grid:{power:[1.4375,2.4375]}}"
    )
    status, stdout, _ = riskbench(f"{RUN} {models}")
    assert status == 0
    assert set(read_csv(Path("out/metrics.csv"))["model"]) == {"cox", "tuned", "mine"}
    tuning = read_csv(Path("out/tuning.csv"))
    assert tuning.groupby(["model", "fold"])["selected"].sum().tolist() == [1] * 4
    assert '{"power": 1.4375}' in set(tuning["settings"])
    page = extract_text(Path("out/report/index.html"))
    assert "ridge=0.125" in page
    assert find_leaks(Path("out/report"), secrets=["1.4375", "2.4375"]) == []
    skipped = json.loads(Path("out/run.json").read_text())["skipped_models"]
    reasons = {
        "oracle": "cohort=simulated only",
        "lifelines": "is not installed",
        "pce": "answers only",
        "stacked": "answers only",
    }
    assert skipped.keys() == reasons.keys()
    for name, reason in reasons.items():
        assert reason in skipped[name]
        assert f"{name}: Skipped: {skipped[name]}" in stdout
    assert page.count("Skipped: ") >= len(reasons)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("models=[cox,oracle]", "cohort=simulated only"),
        ("models=[pce,oracle] skip_unsupported=true", "leaves no model to evaluate"),
        ("models=[cox] skip_unsupported=true models.cox.ridge=-1", "ridge must be a number"),
        ("models=[tuned] models.tuned.model=cox", "must name another model of the run"),
        ("models=[tuned] +models.tuned.grid.rigde=[1]", "Did you mean ridge"),
        (
            "models=[tuned] +models@models.tuned.model=pce models.tuned.grid={ridge:[1]}",
            "no parameter ridge. It has endpoints",
        ),
    ],
)
def test_other_errors_stop_the_run(riskbench, tables, settings, message):
    status, _, stderr = riskbench(f"{RUN} {settings}")
    assert status == 2
    assert message in stderr


def test_crash_is_not_skipped(riskbench, tables, fits):
    crashing = "+models.mine={_target_:counted.Counted,power:raises}"
    status, _, stderr = riskbench(f"{RUN} models=[oracle] skip_unsupported=true {crashing}")
    assert status == 1
    assert "oops" in stderr


def test_leaderboard_has_every_built_in_class():
    def get_target(name):
        return load_model_settings(name)["_target_"]

    expected = {get_target(name) for name in CONFIGURED_NAMES if name not in FILE_BASED_NAMES}
    with initialize_config_module("riskbench.conf", version_base=None):
        models = compose("config", ["experiment=leaderboard"]).models
    assert sorted(map(get_target, models)) == sorted(expected)


def test_small_counts_of_input_ages_and_tuning_are_suppressed():
    quartiles = dict.fromkeys(["median_years", "lower_quartile", "upper_quartile"], 1.234)
    tables = {
        "input_ages": pd.DataFrame(
            {"input": ["a", "b"], "people": 103, "missing": [3, 100], **quartiles}
        ),
        "tuning": pd.DataFrame(
            {"model": "m", "settings": "{}", "score": 0.712345, "events": [20, 21]}
        ),
    }
    redacted = redact_model_details(tables, {}, DisclosureRule(20))
    np.testing.assert_equal(
        redacted["input_ages"].to_numpy().tolist(), [["a", 100, np.nan, *[1.2] * 3]]
    )
    np.testing.assert_equal(redacted["tuning"]["score"].tolist(), [np.nan, 0.7123])
    assert "events" not in redacted["tuning"]
