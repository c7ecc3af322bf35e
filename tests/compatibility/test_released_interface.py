"""Programs that follow the manual of the release keep working."""

from pkgutil import resolve_name

import pytest

from tests.examples import INSTALL_PAGE, PAGES, read_code_blocks, run_examples
from tests.layout import ROOT

RELEASED_PAGES = sorted((ROOT / "tests/fixtures/release_3d7830d/examples").glob("*.md"))
# test_docs.py runs the pages whose examples are the same as today's.
CURRENT_EXAMPLES = [read_code_blocks(page) for page in PAGES]
CHANGED_PAGES = [
    page
    for page in RELEASED_PAGES
    if read_code_blocks(page) not in CURRENT_EXAMPLES and page.name != INSTALL_PAGE
]
RELEASED_NAMES = {
    "": """RiskModel Interpretable Cohort History Query Task Protocol Window Study Covariates
        Recalibration Metrics UserError ModelsFailed NonConforming evaluate fit predict check_model
        risk_set parallel Cohort.column Cohort.history Events.select Events.ages_at RiskModel.check
        RiskModel.check_people RiskModel.declines RiskModel.remarks RiskModel.shortfalls
        RiskModel.learns RiskModel.ranks_only RiskModel.takes_weights RiskModel.frozen""",
    ".deployment": "fit",
    ".csv_tables": "read_csv",
    ".report.rebuild": "rebuild",
    ".gate": "check update",
    ".metrics": """Outcomes auc auc_binary c_index brier ipa observed_risk mean_risk oe_ratio
        cal_intercept cal_slope ici net_benefit calibration_curve roc_curve decision_curve
        difference weighted_mean""",
    ".cohorts.tables": "from_tables",
    ".cohorts.simulated": "simulate reference_sample",
    ".cohorts.paper_simulation": "paper_simulation paper_truth",
    ".cohorts.noise": "noise",
    ".cohorts.omop": "read_omop",
    ".cohorts.meds": "read_meds",
    ".cohorts.tensors": "read_tensors",
    ".cohorts.ukb": "read_ukb",
    ".models.aladynoulli": "Aladynoulli Aladynoulli.save Aladynoulli.signatures",
    ".models.cox": "Cox",
    ".models.saved": "Saved",
    ".models.external": "External",
    ".models.scores": "pce_risk prevent_risk gail_risk egfr_from_creatinine",
    ".analyses.command": "analyse",
    ".analyses.choices": "Cases.of",
    ".analyses.figures": "cluster_trajectories",
    ".analyses.heterogeneity": "heterogeneity",
    ".analyses.loadings": "Loadings.of withholding",
    ".analyses.names": "Names.of",
    ".analyses.genetics": """Genetics GeneticStudy EngineMissing gwas read_results inflation
        manhattan_points qq_points lead_variants nearest_genes read_genes leads_by_disease
        signature_only lead_cells overlaps heritability burden_tests read_burden three_way
        gene_burdens""",
    ".analyses.genetics.figures": """manhattan_figure qq_figure lead_figure upset_figure
        heritability_figure burden_figure three_way_figure""",
}


@pytest.mark.parametrize("module", RELEASED_NAMES)
def test_released_names_resolve(module):
    for name in RELEASED_NAMES[module].split():
        resolve_name(f"riskbench{module}:{name}")


@pytest.mark.slow
@pytest.mark.parametrize("released_page", CHANGED_PAGES, ids=lambda page: page.name)
def test_released_examples_run(released_page, tmp_path, monkeypatch):
    run_examples(released_page, tmp_path, monkeypatch)
