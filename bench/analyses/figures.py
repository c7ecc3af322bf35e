"""One plotting function for each table of the analyses; each returns a Matplotlib figure."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from riskbench.analyses.cohort_comparison import COHORT_LABELS
from riskbench.analyses.names import HEALTHY, truncate_text
from riskbench.analyses.pathways import ALL_CASES_LABEL, CONTROLS_LABEL
from riskbench.analyses.plotting import (
    MAX_COLOURED_SIGNATURES,
    MAX_LABEL_LENGTH,
    MAX_LABELS,
    ROW_INCHES,
    SEQUENTIAL,
    add_legend_above,
    assign_colours,
    choose_column_count,
    create_figure,
    create_panel_grid,
    create_symmetric_norm,
    draw_heatmap,
    label_rows,
    pivot_in_order,
    plot_deviation_curves,
    plot_dots,
    set_log_rate_axis,
    start_x_axis_at_zero,
)
from riskbench.analyses.statistics import ALPHA
from riskbench.report.style import (
    BAND_COLOUR,
    COLOURS,
    FIGURE_WIDTH,
    GREY,
    LIGHT_GREY,
    MARKERS,
    TEXT_COLOUR,
    assign_styles,
)

SIGNIFICANCE_MARKER = "∗"
MAX_DIAGNOSES = 40
RECOVERY_LABELS = {
    "ari": "Clusters: adjusted Rand index",
    "nmi": "Clusters: normalised mutual information",
    "phi": "φ: correlation",
    "phi_between_signatures": "φ centred within disease: correlation",
    "gamma": "Γ: correlation",
}


def plot_psi(table: pd.DataFrame) -> Figure:
    """Plot ψ as a signature-by-disease heatmap."""
    cells = pivot_in_order(table, "signature", "disease", "psi")
    has_labels = cells.shape[1] <= MAX_LABELS
    figure = create_figure(
        0.7 + ROW_INCHES * max(len(cells), 9) + has_labels * _estimate_label_height(cells)
    )
    panel = figure.subplots()
    draw_heatmap(panel, cells, create_symmetric_norm(cells, table["psi"].median()), "ψ")
    panel.set_xlabel("Diseases, ordered by assigned signature")
    return figure


def plot_hazard_curves(table: pd.DataFrame) -> Figure:
    """Plot annual hazard by age, with one panel per signature."""
    signatures = table.groupby("signature", sort=False)
    columns = choose_column_count(signatures.ngroups)
    figure = create_figure(0.4 + 1.5 * -(-signatures.ngroups // columns))
    panels = create_panel_grid(figure, signatures.ngroups, columns, sharex=True, sharey=True)
    for panel, (_, subset) in zip(panels, signatures, strict=True):
        for (name, curve), colour in zip(
            subset.groupby("disease", sort=False), COLOURS, strict=False
        ):
            panel.plot(curve["age"], curve["hazard"], color=colour, gid=name)
        add_legend_above(panel)
    set_log_rate_axis(panels[0])
    figure.supxlabel("Age", size=7)
    figure.supylabel("Hazard, per year", size=7)
    return figure


def plot_gamma(table: pd.DataFrame) -> Figure:
    """Plot Γ as a signature-by-score heatmap of at most `MAX_LABELS` scores."""
    cells = pivot_in_order(table, "signature", "covariate", "gamma")
    cells = cells.rename(columns=lambda name: name.removeprefix("prs_"))
    cells = cells[cells.columns[cells.abs().max().rank(ascending=False) <= MAX_LABELS]]
    figure = create_figure(0.7 + ROW_INCHES * max(len(cells), 9) + _estimate_label_height(cells))
    panel = figure.subplots()
    draw_heatmap(
        panel, cells, create_symmetric_norm(cells, min_half_range=0.1), "Γ, per SD of the score"
    )
    panel.set_xlabel("Polygenic score")
    return figure


def plot_stability(table: pd.DataFrame) -> Figure:
    """Plot the median, mean and 95th percentile of the standard error of φ by signature."""
    columns = {"median": "Median", "mean": "Mean", "percentile_95": "95th percentile"}
    figure = plot_dots(table, "signature", {"Standard error of φ, in log-odds": columns})
    start_x_axis_at_zero(figure.axes[0])
    return figure


def plot_confusion(table: pd.DataFrame) -> Figure:
    """Plot the confusion matrix of disease assignments in two cohorts."""
    cells = pivot_in_order(table, "signature", "second_signature", "share")
    figure = create_figure(0.7 + ROW_INCHES * max(len(cells), 12) + _estimate_label_height(cells))
    panel = figure.subplots()
    draw_heatmap(panel, cells, Normalize(0, 1), "Proportion of the row's diseases", SEQUENTIAL)
    panel.set(xlabel="Second cohort", ylabel="First cohort")
    return figure


def plot_matched_curves(table: pd.DataFrame) -> Figure:
    """Plot φ by age in two cohorts, with one panel per matched signature."""
    signatures = table.groupby("signature", sort=False)
    columns = choose_column_count(signatures.ngroups)
    figure = create_figure(0.5 + 1.7 * -(-signatures.ngroups // columns))
    styles: dict[str, Any] = dict(zip(COHORT_LABELS, ("-", "--"), strict=True))
    panels = create_panel_grid(figure, signatures.ngroups, columns, sharex=True, sharey=True)
    for index, (panel, (_, subset)) in enumerate(zip(panels, signatures, strict=True)):
        for (name, disease_curves), colour in zip(
            subset.groupby("disease", sort=False), COLOURS, strict=False
        ):
            for cohort, style in styles.items():
                curve = disease_curves[disease_curves["cohort"] == cohort]
                gid = name if style == "-" else None
                panel.plot(curve["age"], curve["phi"], style, color=colour, gid=gid)
        add_legend_above(panel)
        panel.set(xlabel="Age" * (index >= len(panels) - columns))
        panel.set(ylabel="φ, in log-odds" * (index % columns == 0))
    lines = [Line2D([], [], color=TEXT_COLOUR, linestyle=style) for style in styles.values()]
    figure.legend(lines, ["First cohort", "Second cohort"], loc="outside lower center", ncols=2)
    return figure


def plot_person(table: pd.DataFrame) -> Figure:
    """Plot one person's loadings, diagnoses, hazards and mean loadings."""
    by_quantity = {
        name: table[table["quantity"] == name] for name in ("theta", "diagnosis", "hazard")
    }
    theta = pivot_in_order(by_quantity["theta"], "age", "name", "value")
    diagnoses = by_quantity["diagnosis"]
    means = pivot_in_order(
        table[table["quantity"].str.endswith("mean_theta")], "name", "quantity", "value"
    )
    healthy = means["mean_theta"][HEALTHY]
    means = means.drop(HEALTHY)
    excess = means["mean_theta"] - means["reference_mean_theta"]
    colours = assign_colours(excess)
    means = means.loc[excess.nlargest(MAX_COLOURED_SIGNATURES).index]
    start_age, end_age = table.loc[table["quantity"] == "records", "age"]
    plotted_diagnoses = diagnoses.head(MAX_DIAGNOSES)
    heights = [1.7, 0.3 + ROW_INCHES * max(len(plotted_diagnoses), 2), 1.6, 0.3 + 0.17 * len(means)]
    figure = create_figure(sum(heights) + 1.2)
    theta_panel, timeline, hazards, bars = figure.subplots(4, height_ratios=heights)

    theta_panel.plot(theta.drop(columns=HEALTHY), color=LIGHT_GREY, linewidth=0.7)
    lines = [
        theta_panel.plot(theta[name], color=colours[name], linewidth=1.3)[0] for name in colours
    ]
    theta_panel.set(ylabel="θ", ylim=(0, None))
    theta_panel.legend(
        lines, list(colours), loc="center right", bbox_to_anchor=(-0.1, 0.5), fontsize=6
    )

    entries = plotted_diagnoses.reindex(columns=["name", "age", "signature"]).to_numpy()
    for row, ((name, age, signature), marker) in enumerate(zip(entries, cycle(MARKERS))):
        colour = colours.get(signature, GREY)
        timeline.plot([age, end_age], [row, row], color=colour, linewidth=0.6)
        timeline.plot(age, row, marker, color=colour, markersize=4)
        curve = by_quantity["hazard"][by_quantity["hazard"]["name"] == name]
        if len(curve):
            hazards.plot(curve["age"], curve["value"], color=colour)
            onset_hazard = np.interp(age, curve["age"], curve["value"])
            hazards.plot(age, onset_hazard, marker, color=colour, markersize=4)
    label_rows(timeline, list(plotted_diagnoses["name"]) or ["No diagnoses"])
    hazards.set(ylabel="Hazard, per year", xlabel="Age")
    if hazards.lines:
        set_log_rate_axis(hazards)
    for panel in (theta_panel, timeline, hazards):
        panel.axvspan(start_age, end_age, color=BAND_COLOUR, linewidth=0, zorder=0)
        panel.set_xlim(theta.index[0] - 0.5, theta.index[-1] + 0.5)

    bars.barh(range(len(means)), means["mean_theta"], 0.7, color=means.index.map(colours))
    marks = bars.plot(
        means["reference_mean_theta"], range(len(means)), "|", color=TEXT_COLOUR, ms=10
    )
    bars.legend(marks, ["Cohort mean"], loc="lower right", frameon=True, framealpha=1)
    bars.set_xlabel("θ, averaged over ages")
    label_rows(bars, list(means.index))
    titles = (
        "Signature loadings (observation period shaded)",
        "Diagnoses, coloured by assigned signature",
        "Hazards of these diseases",
        f"Largest excess over the cohort mean (healthy θ = {healthy:.2f})",
    )
    for panel, title in zip(figure.axes, titles, strict=True):
        panel.set_title(title, loc="left")
    return figure


def cluster_trajectories(table: pd.DataFrame) -> Figure:
    """Plot mean θ minus the reference by age, with one panel per cluster."""
    return plot_deviation_curves(table, "cluster", "age", "Cluster ")


def plot_cluster_contrasts(table: pd.DataFrame) -> Figure:
    """Plot Cohen's d by variable and cluster, marking significant polygenic scores."""
    kinds = table.groupby("kind", sort=False)
    row_count = min(kinds["variable"].nunique().max(), MAX_LABELS)
    figure = create_figure(
        0.8 + 0.12 * max(row_count, 10), FIGURE_WIDTH if kinds.ngroups > 1 else 6
    )
    titles = {"signature": "Signatures (circular)", "prs": "Polygenic scores"}
    for panel, (kind, subset) in zip(
        create_panel_grid(figure, kinds.ngroups, kinds.ngroups), kinds, strict=True
    ):
        cells = pivot_in_order(subset, "variable", "cluster", "d")
        cells = cells[
            cells.abs().max(axis=1).fillna(0).rank(method="first", ascending=False) <= row_count
        ]
        stars = (
            _mark_significant_cells(subset, "variable", "cluster").loc[cells.index]
            if kind == "prs"
            else None
        )
        cells = (
            cells.rename(index=lambda name: name.removeprefix("prs_")) if kind == "prs" else cells
        )
        draw_heatmap(
            panel, cells, create_symmetric_norm(cells, min_half_range=0.8), "Cohen's d", texts=stars
        )
        panel.set(title=titles[str(kind)], xlabel="Cluster")
    return figure


def plot_pathway_deviations(
    table: pd.DataFrame, colour_reference: pd.DataFrame | None = None
) -> Figure:
    """Plot θ minus the reference before the event, with one panel per pathway.

    `colour_reference` is another cohort's table, whose signature colours are reused.
    """
    return plot_deviation_curves(table, "pathway", "years_before", "Pathway ", colour_reference)


def plot_prior_diseases(table: pd.DataFrame) -> Figure:
    """Plot the prevalence of prior diagnoses as a disease-by-pathway heatmap."""
    cells = pivot_in_order(table, "disease", "pathway", "share")
    cells = cells[
        sorted(cells.columns, key=lambda name: (name in (ALL_CASES_LABEL, CONTROLS_LABEL), name))
    ]
    texts = cells.map(lambda share: f"{share:.0%}", na_action="ignore")
    if ALL_CASES_LABEL in texts:
        texts.loc[table.loc[table["precedes"], "disease"].unique(), ALL_CASES_LABEL] += (
            SIGNIFICANCE_MARKER
        )
    figure = create_figure(0.8 + 0.15 * max(len(cells), 8))
    panel, scale = figure.subplots(), Normalize(0, 100 * max(table["share"].max(), 0.2))
    cells = 100 * cells.rename(columns=lambda name: name.replace(" ", "\n"))
    draw_heatmap(panel, cells, scale, "Prevalence before the event, %", SEQUENTIAL, texts)
    panel.set_xlabel("Pathway")
    return figure


def plot_carriers(table: pd.DataFrame) -> Figure:
    """Plot the proportion of cases with an increase in θ, with 95% intervals, by carrier status."""
    figure = create_figure(0.7 + 0.25 * len(table))
    panel, rows = figure.subplots(), np.arange(len(table))
    colours = [COLOURS[1] if group == "carriers" else GREY for group in table["group"]]
    panel.hlines(rows, table["lower"], table["upper"], colours, clip_on=False)
    panel.scatter(table["share"], rows, 16, colours, clip_on=False, zorder=3)
    names = zip(table["column"], table["group"], table["n"], strict=True)
    label_rows(
        panel, [f"{truncate_text(column)}: {group} (n = {n:,})" for column, group, n in names]
    )
    panel.set(xlim=(0, 1), xlabel="Cases with an increase in θ (95% CI)")
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_principal_components(table: pd.DataFrame) -> Figure:
    """Plot each group's mean and one-SD ellipse on the first two principal components."""
    figure = create_figure(3.6, 6)
    panel, angles = figure.subplots(), np.linspace(0, 2 * np.pi, 100)
    for (_, row), style in zip(
        table.iterrows(), assign_styles(table["group"]).values(), strict=True
    ):
        phase = np.arccos(np.clip(row["correlation"], -1, 1))
        ellipse = row["sd_1"] * np.cos(angles), row["sd_2"] * np.cos(angles + phase)
        panel.plot(row["mean_1"] + ellipse[0], row["mean_2"] + ellipse[1], color=style.colour)
        panel.plot(row["mean_1"], row["mean_2"], style.marker, color=style.colour, markersize=5)
    for k, axis in enumerate((panel.xaxis, panel.yaxis), 1):
        share, leading = table[[f"explained_{k}", f"leading_{k}"]].iloc[0]
        axis.set_label_text(
            f"Component {k} ({share:.0%} of the variance)\nLargest weight: {leading}"
        )
    panel.locator_params(nbins=6)
    names = [f"{truncate_text(name)} (n = {n:,})" for name, n in table[["group", "n"]].to_numpy()]
    panel.legend(panel.lines[1::2], names, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def plot_group_deviations(table: pd.DataFrame) -> Figure:
    """Plot group mean θ minus cohort mean θ, as fitted and with genetic covariates withheld."""
    columns = {"deviation": "As fitted", "blind_deviation": "Genetics withheld"}
    if table["deviation"].equals(table["blind_deviation"]):
        columns = {"blind_deviation": ""}
    cells_by_column = {name: pivot_in_order(table, "signature", "group", name) for name in columns}
    figure = create_figure(0.8 + ROW_INCHES * max(len(cells_by_column["blind_deviation"]), 9) + 0.4)
    panels = create_panel_grid(figure, len(cells_by_column), len(cells_by_column), sharey=True)
    scale = create_symmetric_norm(table[list(columns)], min_half_range=0.01)
    for panel, (name, cells) in zip(panels, cells_by_column.items(), strict=True):
        stars = (
            _mark_significant_cells(table, "signature", "group")
            if name == "blind_deviation"
            else None
        )
        draw_heatmap(
            panel, cells, scale, "Mean θ minus cohort mean" * (panel is panels[-1]), texts=stars
        )
        panel.set_title(columns[name])
    return figure


def plot_group_trajectories(table: pd.DataFrame) -> Figure:
    """Plot mean θ minus the reference by age, with one panel per group."""
    return plot_deviation_curves(table, "group", "age")


def plot_phi_agreement(table: pd.DataFrame) -> Figure:
    """Plot the correlations of φ and ψ between two fits, and the mean absolute difference in φ."""
    axes = {
        "Correlation": {"phi_correlation": "φ", "psi_correlation": "ψ"},
        "Mean absolute difference in φ": {"mean_absolute_difference": ""},
    }
    figure = plot_dots(table, "signature", axes)
    # Start the axis at 0.9 or below, so that negligible differences are not magnified.
    figure.axes[0].set_xlim(min(figure.axes[0].get_xlim()[0], 0.9), 1.005)
    start_x_axis_at_zero(figure.axes[1])
    return figure


def plot_theta_shifts(table: pd.DataFrame) -> Figure:
    """Plot the difference in mean θ between two fits as a signature-by-group heatmap."""
    cells = pivot_in_order(table, "signature", "group", "shift")
    figure = create_figure(0.6 + ROW_INCHES * max(len(cells), 9) + _estimate_label_height(cells), 6)
    draw_heatmap(
        figure.subplots(),
        cells,
        create_symmetric_norm(cells, min_half_range=0.01),
        "Shift in mean θ",
    )
    return figure


def plot_recovery(table: pd.DataFrame) -> Figure:
    """Plot each measure of parameter recovery as a bar."""
    figure = create_figure(1.6, 5.5)
    panel = figure.subplots()
    bars = panel.barh(range(len(table)), table["value"], 0.6, color=COLOURS[0])
    panel.bar_label(bars, fmt="%.2f", padding=2)
    label_rows(panel, list(table["measure"].map(RECOVERY_LABELS)))
    panel.set(
        xlim=(min(0, table["value"].min()), 1.08), xlabel="Agreement with the true parameters"
    )
    return figure


def _mark_significant_cells(table: pd.DataFrame, rows: str, columns: str) -> pd.DataFrame:
    marked = table.assign(star=np.where(table["p_adjusted"] < ALPHA, SIGNIFICANCE_MARKER, ""))
    return pivot_in_order(marked, rows, columns, "star")


def _estimate_label_height(cells: pd.DataFrame) -> float:
    """Return the height in inches of the column labels of `cells` when rotated."""
    return 0.043 * max(len(truncate_text(str(name), MAX_LABEL_LENGTH)) for name in cells.columns)
