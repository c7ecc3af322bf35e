"""The report section on sampling weights."""

import pandas as pd

from riskbench.report.forest_plots import ForestPlot
from riskbench.report.page import Page
from riskbench.report.style import GREY, TEXT_COLOUR, PlotStyle
from riskbench.report.view import ReportView

WEIGHTING_STYLES = {"unweighted": PlotStyle(GREY, "o"), "weighted": PlotStyle(TEXT_COLOUR, "D")}
UNWEIGHTED_SUFFIX = "_unweighted"


def add_weighting_section(page: Page, view: ReportView) -> None:
    """Add covariate balance, weighted risks and the effect of weighted fitting to `page`."""
    page.add_section("Weighting")
    if not view.metadata.effective_size:
        return
    format_count = view.results.disclosure.format_rounded_count
    page.add_paragraph(
        f"The effective sample size is {format_count(view.metadata.effective_size)}, from "
        f"{format_count(view.metadata.people)} participants. Counts of participants and events are "
        "unweighted."
    )
    if len(balance := view["balance"]):
        differences = [
            balance[["term"]].assign(value=balance[f"smd_{kind}"], kind=kind)
            for kind in WEIGHTING_STYLES
        ]
        rows = pd.concat(differences).assign(lower=float("nan"), upper=float("nan"), panel="")
        axis_label = "Standardised mean difference from the source population"
        key_columns = ("term", "panel", "kind")
        forest_plot = ForestPlot(
            rows,
            list(balance["term"]),
            {"": ""},
            WEIGHTING_STYLES,
            axis_label,
            reference_value=0,
            key_columns=key_columns,
            row_labels={term: _label_term(view, term) for term in balance["term"]},
        )
        caption = "Differences near 0 (dashed line) indicate balance with the source population."
        caption += " Levels with small counts are suppressed." * bool(
            view.results.settings.hide_up_to
        )
        page.add_figure(
            "balance", forest_plot.to_figure(), balance, caption, title="Covariate balance"
        )
    incidence = view["incidence"]
    if incidence["value"].notna().any():
        rows = incidence.assign(
            kind=[list(WEIGHTING_STYLES)[bool(w)] for w in incidence["weighted"]]
        )
        forest_plot = ForestPlot(
            rows,
            view.endpoints,
            {task: view.describe_task(task) for task in view.metadata.drawn[:4]},
            WEIGHTING_STYLES,
            "Observed risk (95% CI)",
            log=True,
            percent=True,
            key_columns=("endpoint", "task", "kind"),
            row_labels=view.labels.by_kind["endpoint"],
        )
        caption = (
            "Observed risk in the cohort, and its weighted estimate for the source population."
        )
        page.add_figure(
            "incidence", forest_plot.to_figure(), incidence, caption, title="Weighted risk"
        )
    paired = view.differences
    rows = paired[paired["model"] + UNWEIGHTED_SUFFIX == paired["reference"]]
    if rows["value"].notna().any():
        axis_label = f"Difference in {view.metric_name}, weighted minus unweighted fit"
        forest_plot = view.build_difference_plot(rows, view.tasks[:4], axis_label)
        caption = "Positive differences favour the model fitted with weights."
        page.add_figure(
            "weighted_fits",
            forest_plot.to_figure(),
            rows,
            caption,
            title="Weighted versus unweighted fits",
        )


def _label_term(view: ReportView, term: str) -> str:
    """Return the label of a `term` of the balance table: a variable, or `variable=level`."""
    variable, _, level = term.partition("=")
    label = view.labels.get("variable", variable)
    return f"{label}: {view.labels.by_kind['stratum'].get(term, level)}" if level else label
