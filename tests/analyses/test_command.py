"""End-to-end tests of `riskbench analyse`."""

import json
import sys
from dataclasses import replace

import pandas as pd
import pytest

from riskbench.analyses import command
from riskbench.analyses.genetics import Genetics
from riskbench.analyses.sections import genetics
from riskbench.cli import main
from riskbench.core.errors import UserError
from riskbench.deployment import fit
from riskbench.models.aladynoulli import Aladynoulli
from riskbench.models.saved import Saved
from tests.analyses.planted import simulate_planted_cohort, simulate_planted_tables
from tests.programs import require_package
from tests.report.inspection import extract_text, find_leaks, inspect_page

DATA = "cohort=tables cohort.path=data"
MARKUP_NAME = "=<b>$x_$/../é"


@pytest.fixture
def riskbench(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return lambda line: (main(line.split()), *capsys.readouterr())


@pytest.fixture
def write_tables(tmp_path):
    def write_csv_files(name, people, diagnoses):
        (tmp_path / name).mkdir()
        people.to_csv(tmp_path / name / "people.csv", index=False)
        diagnoses.to_csv(tmp_path / name / "diagnoses.csv", index=False)

    return write_csv_files


def read_run_record(directory):
    return json.loads((directory / "run.json").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_real_cohort_report_has_every_analysis_and_no_disclosure(riskbench, write_tables, tmp_path):
    people, diagnoses = simulate_planted_tables()
    people.loc[:12, "ancestry"] = "island"
    people["rare_carrier"] = people.index % 40 == 0
    rare = pd.DataFrame({"id": people["id"][:9], "code": "seldom", "age": 50.0})
    diagnoses["code"] = diagnoses["code"].replace("fatigue", MARKUP_NAME)
    write_tables("data", people.replace("south", MARKUP_NAME), pd.concat([diagnoses, rare]))
    second_people, second_diagnoses = simulate_planted_tables(1000, seed=1)
    write_tables(
        "other",
        second_people.drop(columns=["pc_2", "prs_a"]),
        second_diagnoses.query("code != 'gut_0'"),
    )
    (tmp_path / "conf" / "experiment").mkdir(parents=True)
    (tmp_path / "conf" / "experiment" / "mine.yaml").write_text(
        f"# @package _global_\nanalyses: {{diseases: ['{MARKUP_NAME}', seldom], event: infarct}}",
        encoding="utf-8",
    )
    exit_code, stdout, stderr = riskbench(
        f"analyse {DATA} cohort@second_cohort=tables second_cohort.path=other --config-dir conf "
        "experiment=mine analyses.signature=heart_0 analyses.person=7351007 hydra.run.dir=out"
    )
    assert exit_code == 0, stderr
    output_directory = tmp_path / "out"
    assert set(read_run_record(output_directory)["not_run"]) == {
        "Recovery",
        "Genetics",
        "Heterogeneity of seldom",
    }
    assert "prs_gut" in stdout
    assert (
        find_leaks(
            output_directory / "report",
            [*people["id"], *second_people["id"]],
            secrets=["island", tmp_path],
        )
        == []
    )
    assert find_leaks(output_directory / "report", secrets=["seldom"]) == []
    assert "seldom" in extract_text(output_directory / "tables" / "psi.csv")
    assert set(pd.read_csv(output_directory / "report" / "carriers.csv")["column"]) == {"carrier"}
    assert set(pd.read_csv(output_directory / "people" / "person.csv")["id"]) == {7351007}
    assert len(pd.read_parquet(output_directory / "people" / "aex.parquet")) == len(people)
    for figure in (output_directory / "report").glob("*.pdf"):
        assert "retrospective" in extract_text(figure)
    rendered = inspect_page(output_directory / "report" / "index.html")
    assert (rendered.errors, rendered.requests) == ([], [])
    assert len(rendered.headings) == 12
    assert MARKUP_NAME in rendered.text
    assert "b" not in rendered.tags


@pytest.mark.slow
def test_nafld_reports_signatures_clusters_and_missing_inputs(riskbench, tmp_path):
    require_package("survival")
    exit_code, stdout, stderr = riskbench(
        "analyse cohort=nafld analyses.diseases=[MI] hydra.run.dir=out"
    )
    assert exit_code == 0, stderr
    skip_reasons = read_run_record(tmp_path / "out")["not_run"]
    assert "analyses.groups" in skip_reasons["Ancestry"] in stdout
    assert {"Carriers", "Two cohorts", "Two fits", "Genetics"} < set(skip_reasons)
    assert find_leaks(tmp_path / "out" / "report") == []
    signatures = pd.read_csv(tmp_path / "out" / "report" / "signatures.csv").query("holds > 0")
    assert signatures["holds"].sum() == 10
    metabolic, cardiac = (signatures["leading"].str.contains(s) for s in ("diabetes", "MI"))
    assert (metabolic & ~cardiac).any()
    assert (cardiac & ~metabolic).any()
    profiles = pd.read_csv(tmp_path / "out" / "report" / "heterogeneity_MI_profiles.csv")
    assert profiles["healthy"].max() > 0.3
    assert profiles["healthy"].idxmax() == profiles["diagnoses"].idxmin()
    clusters = pd.read_csv(tmp_path / "out" / "report" / "heterogeneity_contrasts_MI.csv")
    assert clusters.groupby("cluster")["n"].first().gt(100).tolist() == [True] * 3
    assert (tmp_path / "out" / "people" / "person.png").exists()


def test_saved_fit_matches_new_fit_and_supports_comparisons(riskbench, tmp_path):
    small = "cohort.n=500 cohort.diseases=12"
    paper = "models=[aladynoulli_paper] models.aladynoulli_paper.epochs=3"
    assert riskbench(f"fit {small} {paper} hydra.run.dir=fit")[0] == 0
    assert riskbench(f"fit {small} {paper} seed=1 hydra.run.dir=theirs")[0] == 0
    only = "analyses.only=[carriers,two_fits] analyses.carriers=[smoker]"
    only += " analyses.signature=ASCVD"
    saved = f"analyse {small} models=[saved] models.saved.path=fit"
    assert riskbench(f"{saved} {only} second_fit.path=fit hydra.run.dir=old")[0] == 0
    only = only.replace(",two_fits", "")
    assert riskbench(f"analyse {small} {paper} {only} hydra.run.dir=new")[0] == 0
    old, new = (
        pd.read_csv(tmp_path / run_name / "tables" / "carriers_smoker.csv")
        for run_name in ("old", "new")
    )
    pd.testing.assert_frame_equal(old, new)
    assert "is 1.000 for φ" in (finding := read_run_record(tmp_path / "old")["findings"][-1])
    assert "difference in φ is 0.000" in finding

    saved += " analyses.only=[two_cohorts,stability] hydra.run.dir=old"
    exit_code, stdout, _ = riskbench(f"{saved} second_cohort_fit.path=theirs")
    assert exit_code == 0
    assert "median composition preservation" in stdout
    assert "Not run: Stability. Refitting is required" in stdout
    assert not (tmp_path / "old" / "tables" / "carriers_smoker.csv").exists()
    exit_code, _, stderr = riskbench(f"{saved} second_cohort_fit.path=fit")
    assert exit_code == 2
    assert "trained on the same people" in stderr
    assert (tmp_path / "old" / "report" / "confusion.png").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("models=[cox]", "models.cox has no signatures"),
        ("analyses.only=[heterogenity]", "must be one of signatures"),
        ("analyses.diseases=ASCVD", "in square brackets"),
        ("analyses.event=Astma", "analyses.event: 'Astma' is not an endpoint or code"),
        ("analyses.signature=999.9", "analyses.signature: 999.9 is not an endpoint or code"),
        ("analyses.person=12", "no person in the study has the id 12"),
        ("analyses.groups=bmi", "the limit is 20"),
        ("analyses.carriers=[ancestry]", "neither yes nor no"),
        ("genetics.folder=out/report/work", "Keep it out of report/"),
        ("genetics.folder=out/tables", "Keep it out of tables/"),
        ("second_cohort=nafld", "cohort@second_cohort=tables"),
        ("second_fit=folder", "second_fit.path=DIR"),
        ("cohort@second_cohort=simulated second_cohort.n=200", "set second_cohort.seed"),
    ],
)
def test_invalid_setting_is_rejected_before_fitting(
    riskbench, tmp_path, monkeypatch, settings, message
):
    monkeypatch.setattr(Aladynoulli, "fit", lambda *_: pytest.fail("It was fitted."))
    exit_code, _, stderr = riskbench(f"analyse cohort.n=200 {settings} hydra.run.dir=out")
    assert exit_code == 2
    assert message in stderr
    assert not (tmp_path / "out" / "report").exists()


def test_reader_note_quoting_input_is_redacted(tmp_path):
    cohort = simulate_planted_cohort(300)
    notes = ("Some codes are unknown, such as 'Jones has gout'.", "Ages are in whole years.")
    cohort = replace(cohort, source=replace(cohort.source, notes=notes))
    model = Aladynoulli(direct_effects=False, recalibrate=False)
    command.analyse(cohort, {"model": model}, tmp_path, command.Analyses(only=["recovery"]))
    page = extract_text(tmp_path / "report" / "index.html")
    assert "whole years" in page
    assert "Jones" not in page


def test_genetics_refits_without_prs_and_failure_preserves_report(tmp_path, monkeypatch):
    captured = {}

    def fail_genetic_steps(study, output):
        captured.update(covariates=study.signatures.covariates, aex=study.aex)
        raise UserError("The engine failed.")

    monkeypatch.setattr(genetics, "run_genetic_steps", fail_genetic_steps)
    monkeypatch.setattr(Genetics, "is_enabled", True)
    monkeypatch.setattr(Genetics, "check", lambda *_: None)
    cohort = simulate_planted_cohort(300)
    model = Aladynoulli(direct_effects=False, recalibrate=False)
    settings = command.Analyses(only=["genetics"])
    summary = command.analyse(cohort, {"model": model}, tmp_path, settings)
    assert captured["covariates"] == ("pc_1", "pc_2", "sex=male")
    assert len(captured["aex"]) == len(cohort)
    assert str(summary.failure) == "The engine failed."
    assert "Genetics did not finish" in extract_text(tmp_path / "report" / "index.html")

    command.Fitter(command.Study(), command.Monitor(), [])(model, cohort, "").save(tmp_path / "fit")
    saved = {"saved": Saved(tmp_path / "fit")}
    with pytest.raises(UserError, match=r"genetics\.allow_prs=true"):
        command.analyse(cohort, saved, tmp_path, settings)
    summary = command.analyse(cohort, saved, tmp_path, settings, genetics=Genetics(allow_prs=True))
    assert "prs_gut" in captured["covariates"]
    assert "different cohort" not in str(summary.notes)


def test_saved_fit_from_another_cohort_is_noted(tmp_path):
    model = Aladynoulli(covariates=["sex"], direct_effects=False, recalibrate=False)
    fit(model, simulate_planted_cohort(300, seed=1))
    model.save(tmp_path / "fit")
    saved, settings = {"saved": Saved(tmp_path / "fit")}, command.Analyses(only=["recovery"])
    command.analyse(simulate_planted_cohort(300), saved, tmp_path, settings)
    assert "trained on a different cohort" in extract_text(tmp_path / "report" / "index.html")


@pytest.mark.slow
def test_sweep_jobs_on_real_cohort_write_private_reports(riskbench, write_tables, tmp_path):
    write_tables("data", *simulate_planted_tables(300))
    analyse = f"analyse {DATA} analyses.only=[recovery]"
    assert riskbench(f"{analyse} hydra.run.dir=single")[0] == 0
    assert riskbench(f"{analyse} -m seed=0,1 hydra.sweep.dir=sweep")[0] == 0
    pages = {str(page.parent.relative_to(tmp_path)) for page in tmp_path.rglob("index.html")}
    assert pages == {"single/report", "sweep/0/private_report", "sweep/1/private_report"}
