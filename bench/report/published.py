"""The section that compares a run with the UK Biobank AUCs in the paper's result files."""

import pandas as pd

from riskbench.design.description import ModelKind
from riskbench.report.default_labels import ENDPOINT_LABELS, MODEL_LABELS
from riskbench.report.labels import LabelKind
from riskbench.report.page import Page
from riskbench.report.view import ReportView, format_estimates, format_values

PAPER = "aladynoulli_paper"
# Endpoint, the task that matches the paper's analysis, the model, and its AUC.
PUBLISHED_AUCS = [
    ("ASCVD", "static_10y", PAPER, 0.733),
    ("ASCVD", "washout_first_year", PAPER, 0.723),
    ("ASCVD", "recruitment_10y", "pce", 0.683),
    ("ASCVD", "recruitment_10y", "prevent", 0.667),
    ("ASCVD", "recruitment_10y", "qrisk3", 0.702),
    ("ASCVD", "recruitment_1y", PAPER, 0.881),
    ("ASCVD", "with a 1-year washout", PAPER, 0.751),
    ("Breast_Cancer", "static_10y", PAPER, 0.551),
    ("Breast_Cancer", "recruitment_10y", "gail", 0.540),
    ("Breast_Cancer", "recruitment_1y", PAPER, 0.782),
    ("Breast_Cancer", "recruitment_1y", "gail", 0.549),
]
TASK_LABELS = {
    "static_10y": "1-year risk, 10-year outcome",
    "washout_first_year": "Risk from year 1 to 10",
    "recruitment_10y": "10-year risk",
    "recruitment_1y": "1-year risk",
    "with a 1-year washout": "1-year risk, 1-year washout",
}


def add_published_section(page: Page, view: ReportView) -> None:
    """Add a table of the published AUCs and the run's matching estimates to `page`."""
    page.add_section("Published results")
    quoted = pd.DataFrame(PUBLISHED_AUCS, columns=["endpoint", "task", "model", "quoted"])
    keys, design = ["endpoint", "task", "model"], view.metadata.get_design()
    # Predictions made elsewhere, such as QRISK3's, are identified by the name that the user gave.
    names = {name: name for name in design.get_models(ModelKind.FIXED)} | design.published_names
    rows = view.by_endpoint_samples
    rows = rows.assign(model=rows["model"].map(names).astype(object)).drop_duplicates(keys)
    table = quoted.merge(rows[[*keys, "value", "lower", "upper", "n"]], how="left", on=keys)
    # The quoted models and endpoints need not be in the run.
    defaults: dict[LabelKind, dict[str, str]] = {
        "endpoint": ENDPOINT_LABELS,
        "task": TASK_LABELS,
        "model": MODEL_LABELS,
    }
    display_table = pd.DataFrame(
        {
            kind.capitalize(): table[kind].replace({**defaults[kind], **view.labels.by_kind[kind]})
            for kind in defaults
        }
    )
    display_table["This run"], display_table["n"] = (
        format_estimates(table),
        format_values(table["n"].astype(float), ",.0f"),
    )
    display_table["Quoted, UK Biobank"] = table["quoted"]
    page.add_table(
        "published",
        table,
        "The last column gives AUCs quoted from the result files of Urbut et al., which were not "
        "estimated here and are comparable only with a run on UK Biobank. riskbench truncates "
        "each history strictly at the prediction time, which matters most at the 1-year horizon.",
        display_table=display_table,
    )
