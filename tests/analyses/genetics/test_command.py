"""End-to-end tests of the genetic analyses, from the fit to the report."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench.analyses.genetics import inflation, read_results
from riskbench.analyses.output import AnalysisOutput
from riskbench.analyses.sections.genetics import run_genetic_steps
from riskbench.cli import main
from riskbench.core.errors import UserError
from riskbench.disclosure.rules import DisclosureRule
from riskbench.report.page import open_page
from tests.analyses.genetics.simulator import (
    build_study,
    get_rare_variant_settings,
    simulate_biobank,
)
from tests.report.inspection import extract_text, find_leaks


def write_page(study, directory):
    messages = []
    with open_page(directory / "report", "Genetics", simulated=False) as page:
        try:
            run_genetic_steps(
                replace(study, notify=messages.append),
                AnalysisOutput(directory, page, DisclosureRule(20)),
            )
        except UserError as error:
            messages.append(str(error))
    return extract_text(directory / "report/index.html"), "\n".join(messages)


@pytest.mark.slow
def test_planted_variants_are_detected_from_real_fit(plink2, mock_regenie, tmp_path, monkeypatch):
    bank = simulate_biobank(4000, 6000, effects=(0.55, 0.15, 0))
    # A fit that used this score would find its variant.
    bank.people["prs_decoy"] = bank.calls[100] + 0.01 * bank.people["pc_1"]
    monkeypatch.chdir(bank.write_files(tmp_path))
    settings = {"genotypes": "array", "genes": "genes.csv", "regenie": mock_regenie, "threads": 1}
    command = [
        *("analyse", "cohort=tables", "cohort.path=.", "analyses.only=[genetics]"),
        *("models=[aladynoulli]", "models.aladynoulli.signatures=3", "hydra.run.dir=out"),
        *(
            f"genetics.{key}={value}"
            for key, value in (settings | get_rare_variant_settings()).items()
        ),
    ]
    assert main(command) == 0
    report = tmp_path / "out/report"
    record = json.loads((tmp_path / "out/run.json").read_text(encoding="utf-8"))
    assert "Distinct loci: 2." in record["findings"][0]
    assert list(record["not_run"]) == ["Heritability"]
    assert len(pd.read_csv(report / "genetics_signatures.csv")) == 3
    leads = pd.read_csv(report / "lead_variants.csv")
    assert set(leads["variant"]) == set(bank.planted.values())
    for group, variant in bank.planted.items():
        group_leads = leads[
            leads["signature"].str.startswith(group) & (leads["variant"] == variant)
        ]
        assert group_leads["gene"].tolist() == [f"G{variant[2:]}"]
        assert (group_leads["beta"] > 0).all()
    strongest = leads[leads["variant"] == bank.planted["heart"]]["strongest_for"]
    assert len(strongest) > 1
    assert strongest.str.startswith("heart").all()
    assert "induces effects of either sign" in extract_text(report / "index.html")
    causal_blocks = bank.variants["block"][bank.variants["variant"].isin(bank.planted.values())]
    paths = list(tmp_path.glob("out/genetics/gwas-*/*.glm.linear"))
    null_results = [
        read_results(path)[~bank.variants["block"].isin(causal_blocks)] for path in paths
    ]
    assert [inflation(results) for results in null_results] == pytest.approx([1] * 4, abs=0.15)

    (heatmap,) = report.glob("leads_by_disease_heart*.csv")
    cells = pd.read_csv(heatmap).query(f"lead.str.startswith('{bank.planted['heart']} ')")
    assert (cells["log10p"] > 7.3).sum() == 9
    signature_only = pd.read_csv(report / "signature_only.csv").query("signature == strongest_for")
    assert signature_only["variant"].tolist() == [bank.planted["gut"]]
    shared = pd.read_csv(report / "upset.csv")
    assert shared.groupby("locus")["kind"].agg(lambda k: (k == "disease").sum()).max() == 8
    (best,) = pd.read_csv(report / "three_way_best.csv").itertuples()
    assert (best.gene, best.signature[:5]) == ("HRT1", "heart")
    assert best.r > 0.8
    for figure in (heatmap, report / "upset", *report.glob("manhattan_*.csv")):
        assert figure.with_suffix(".png").stat().st_size > 10_000
        assert "retrospective" in extract_text(figure.with_suffix(".pdf"))
    assert find_leaks(report, bank.people["id"], secrets=[tmp_path]) == []


@pytest.mark.slow
def test_results_with_few_carriers_are_suppressed(
    plink2, mock_regenie, bank, cohort, files, tmp_path
):
    """SCARCE has a dozen carriers and a large effect, in the GWAS as in the burden tests."""
    aex = np.random.default_rng(0).normal(20, 1, (len(cohort), 4))
    aex[:, 0] += 20 * bank.compute_burden("SCARCE") + 3 * bank.compute_burden("HRT1")
    settings = {
        "genotypes": files / "exome",
        "min_maf": 0,
        "lead_distance": 0,
        **get_rare_variant_settings(files),
    }
    settings |= {"signatures": ["heart_1"], "rank_normalise": False, "regenie": mock_regenie}
    write_page(build_study(cohort, tmp_path, aex, **settings), tmp_path)
    private_tables = {
        path.stem.removeprefix("genetics_"): path.read_text() for path in tmp_path.glob("tables/*")
    }
    scarce = bank.rare["variant"][bank.rare["gene"] == "SCARCE"].tolist()
    assert "SCARCE" in private_tables["burden"]
    assert "SCARCE" in private_tables["three_way"]
    assert any(variant in private_tables["lead_variants"] for variant in scarce)
    assert "HRT1" in extract_text(tmp_path / "report/three_way.csv")
    assert find_leaks(tmp_path / "report", [*cohort.people["id"], *scarce, "SCARCE"]) == []


def test_single_script_has_all_pending_commands(cohort, files, tmp_path):
    settings = {
        "genotypes": files / "array",
        "ld_scores": files / "ld",
        **get_rare_variant_settings(files),
    }
    study = build_study(cohort, tmp_path, plink2="no-plink", regenie="no-regenie", **settings)
    page, messages = write_page(study, tmp_path)
    script = (tmp_path / "run.sh").read_text()
    assert [script.count(word) for word in ("--glm", "--step 1", "--anno-file")] == [2, 1, 1]
    for name, command in {"PLINK 2": "no-plink --pgen", "REGENIE": "no-regenie --step 1"}.items():
        assert f"Waiting for {name}" in page
        assert command in messages
    assert str(tmp_path) not in page


def test_failed_step_does_not_stop_other_steps(plink2, cohort, files, tmp_path):
    settings = {
        "genotypes": files / "array",
        "plink2_options": ["--chr", 99],
        **get_rare_variant_settings(files),
    }
    page, messages = write_page(
        build_study(cohort, tmp_path, check_genes=["HRT1"], **settings), tmp_path
    )
    assert "--chr 99" in messages
    assert "Error: " in messages
    assert "This step failed" in page
    assert "HRT1" in page


def test_report_without_significant_results(plink2, mock_regenie, cohort, files, tmp_path):
    aex = np.random.default_rng(0).normal(20, 1, (len(cohort), 4))
    settings = {
        "genotypes": files / "array",
        "genes": files / "genes.csv",
        **get_rare_variant_settings(files),
    }
    study = build_study(
        cohort, tmp_path, aex, signatures=["gut_1"], regenie=mock_regenie, **settings
    )
    page, _ = write_page(study, tmp_path)
    for expected_text in (
        "Lead variants: 0.",
        "any signature: 0 of 4.",
        "Requires a lead",
        "Requires a gene",
    ):
        assert expected_text in page
