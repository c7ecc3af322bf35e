"""Figures and a page that explain individual people's risks. They hold person-level data."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from riskbench.core.errors import UserError
from riskbench.report.default_labels import label_variable
from riskbench.report.page import open_page
from riskbench.report.panel_layout import truncate_text
from riskbench.report.style import COLOURS, FIGURE_WIDTH, GREY, LIGHT_GREY, SMALL_FONT_SIZE

MAX_BARS, MAX_CHARS = 10, 20
MAX_PLOTTED_PEOPLE, MAX_PLOTTED_ENDPOINTS = 10, 4
PANEL_INCHES, LABEL_INCHES = 2.3, 1.9
CAPTION = (
    "Left: each input's Shapley contribution to the log cumulative hazard, relative to a person of "
    "the same age and sex with no diagnoses and the reference covariates. Right: the risk that the "
    "model would have predicted at each earlier age; vertical lines mark new diagnoses. Both "
    "describe the model, and are not causal effects."
)


def plot_explanation(
    contributions: pd.DataFrame, over_time: pd.DataFrame, labels: Mapping[str, str] | None = None
) -> Figure:
    """Plot one person's contributions and risk over time, with a row for each endpoint.

    The longest horizon of the `MAX_PLOTTED_ENDPOINTS` endpoints with the highest risk is shown.

    Args:
        contributions: The rows of `riskbench.explain` for one person.
        over_time: The rows of `riskbench.predict_over_time` for that person.
        labels: Display names of endpoints and diagnosis codes.

    Raises:
        UserError: If `contributions` is not of exactly one person.
    """
    if (person_count := contributions["id"].nunique()) != 1:
        raise UserError(f"contributions must be of one person, not {person_count:,}.")
    labels, horizon = labels or {}, contributions["horizon"].max()
    rows = contributions[contributions["horizon"] == horizon]
    totals = rows.groupby("endpoint", sort=False)["contribution"].sum(min_count=1)
    endpoints = totals.sort_values(ascending=False).index[:MAX_PLOTTED_ENDPOINTS]
    figure = Figure((FIGURE_WIDTH, PANEL_INCHES * len(endpoints)), layout="constrained")
    is_person = (over_time["id"] == rows["id"].iloc[0]) & (over_time["horizon"] == horizon)
    for endpoint, (left, right) in zip(
        endpoints, figure.subplots(len(endpoints), 2, squeeze=False), strict=True
    ):
        _draw_contributions(left, rows[rows["endpoint"] == endpoint], labels)
        curve = over_time[is_person & (over_time["endpoint"] == endpoint)]
        _draw_risk_curve(right, curve, labels)
        right.set(xlabel="Age (years)", ylabel=f"{horizon:g}-year risk")
        title = truncate_text(labels.get(endpoint, endpoint), FIGURE_WIDTH / 2)
        left.set_title(title, loc="left", weight="bold", parse_math=False)
    return figure


def write_explanation_page(
    directory: Path, contributions: pd.DataFrame, over_time: pd.DataFrame, labels: Mapping[str, str]
) -> None:
    """Write a page with a figure for each model and each of the first `MAX_PLOTTED_PEOPLE`.

    Both tables have the column `model`. The other arguments are as for `plot_explanation`.
    """
    ids = contributions["id"].unique()
    with open_page(directory, "Explanations of individual risks", simulated=False) as page:
        page.add_note("This page holds person-level data.")
        if len(ids) > MAX_PLOTTED_PEOPLE:
            page.add_note(f"It shows the first {MAX_PLOTTED_PEOPLE} of {len(ids):,} people.")
        for person_id in ids[:MAX_PLOTTED_PEOPLE]:
            page.add_section(f"Person {person_id}")
            person_rows = contributions[contributions["id"] == person_id]
            for model, rows in person_rows.groupby("model", sort=False):
                figure = plot_explanation(rows, over_time[over_time["model"] == model], labels)
                title = f"{model}: {rows['value'].iloc[0]}"
                page.add_figure(f"{model}_{person_id}", figure, rows, CAPTION, title=title)


def _label_input(kind: str, term: str, labels: Mapping[str, str]) -> str:
    return labels.get(term, term if kind == "diagnosis" else label_variable(term))


def _draw_contributions(axes: Axes, rows: pd.DataFrame, labels: Mapping[str, str]) -> None:
    """Draw the largest contributions in `rows`, after the reference, and the others' sum."""
    reference, inputs = rows["contribution"].iloc[0], rows.iloc[1:]
    inputs = inputs[inputs["contribution"].abs() > 1e-6]
    inputs = inputs.sort_values("contribution", key=abs, ascending=False)
    largest, others = inputs.iloc[:MAX_BARS], inputs["contribution"].iloc[MAX_BARS:]
    names = [
        f"{truncate_text(_label_input(kind, term, labels), LABEL_INCHES)} ({value[:MAX_CHARS]})"
        for kind, term, value in largest[["kind", "term", "value"]].to_numpy()
    ]
    values = largest["contribution"].tolist()
    if len(others):
        names, values = [*names, f"{len(others)} more"], [*values, others.sum()]
    axes.barh(range(len(values)), values, color=[COLOURS[int(value > 0)] for value in values])
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_ylim(MAX_BARS + 0.7, -0.7)
    axes.axvline(0, color=GREY, linewidth=0.6)
    risks = -np.expm1(-np.exp([reference, reference + sum(values)]))
    axes.set_xlabel(
        "The model gives no risk without some of these inputs"
        if np.isnan(reference)
        else f"Log hazard ratio (reference risk {risks[0]:.1%}, own risk {risks[1]:.1%})"
    )


def _draw_risk_curve(axes: Axes, curve: pd.DataFrame, labels: Mapping[str, str]) -> None:
    axes.plot(curve["age"], curve["risk"], color=COLOURS[0], marker="o", markevery=[-1])
    axes.set_ylim(0, None)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda risk, _: f"{100 * risk:.3g}%"))
    diagnosed = curve[curve["new_diagnoses"] != ""]
    for age in diagnosed["age"]:
        axes.axvline(age, color=LIGHT_GREY, linewidth=0.6, zorder=0)
    # The largest jumps are labelled first, and a label that would overlap another is omitted.
    jumps, labelled_ages = curve["risk"].diff().abs()[diagnosed.index], list[float]()
    min_distance = (curve["age"].max() - curve["age"].min()) / 18
    for age, codes in diagnosed.loc[
        jumps.sort_values(ascending=False).index, ["age", "new_diagnoses"]
    ].to_numpy():
        if all(abs(age - other) > min_distance for other in labelled_ages):
            labelled_ages.append(age)
            text = "; ".join(labels.get(code, code) for code in codes.split("; "))
            axes.annotate(
                truncate_text(text, 1.3, SMALL_FONT_SIZE),
                (age, 0.02),
                xycoords=("data", "axes fraction"),
                rotation=90,
                ha="right",
                va="bottom",
                size=SMALL_FONT_SIZE,
                color=GREY,
                parse_math=False,
            )
