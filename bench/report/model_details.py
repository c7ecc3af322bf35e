"""The report sections on the age of models' inputs, and on tuning."""

import pandas as pd

from riskbench.report.page import Page
from riskbench.report.view import ReportView


def add_input_ages_section(page: Page, view: ReportView) -> None:
    """Add the median age of each model's inputs by task to `page`."""
    page.add_section("Age of the predictors")
    if not len(table := view.results.tables.get("input_ages", pd.DataFrame())):
        return
    texts = table["median_years"].map("{:.1f}".format, na_action="ignore")
    medians = view.labels.apply(table).assign(text=texts)
    inputs = list(table["input"].unique())
    display_table = (
        medians.groupby(["model", "task", "input"], sort=False)["text"]
        .first()
        .unstack("input", sort=False)[inputs]
        .rename(columns=lambda name: _label_input(view, name))
        .rename_axis(["Model", "Task"])
        .reset_index(allow_duplicates=True)
    )
    caption = (
        "Median years from each predictor's latest measurement to the end of the history, among "
        "participants with a prediction who were under observation at the start of the outcome "
        "window. The CSV file adds the quartiles, and the number with a missing or imputed value."
    )
    page.add_table("input_ages", table, caption, display_table=display_table)


def _label_input(view: ReportView, name: str) -> str:
    """Return the label of an input, which a stack may have qualified as `input (part)`."""
    variable, separator, part = name.partition(" (")
    return view.labels.get("variable", variable) + separator + part


def add_tuning_section(page: Page, view: ReportView) -> None:
    """Add each fold's selected settings, and every candidate's inner score, to `page`."""
    page.add_section("Hyperparameter tuning")
    if not len(table := view.results.tables.get("tuning", pd.DataFrame())):
        return
    page.add_paragraph(
        "Settings were selected by cross-validation within each fold's training set. The inner "
        "score of a selected candidate is optimistic, and does not estimate its performance."
    )
    selected = table[table["selected"].astype(bool)].drop(columns="selected")
    for name, rows, caption in (
        ("selected_settings", selected, "The selected settings, by fold"),
        ("tuning", table, "The inner score of every candidate"),
    ):
        scores = rows["score"].astype(float).map("{:.4f}".format, na_action="ignore")
        display_table = view.labels.apply(rows).assign(score=scores).rename(columns=str.capitalize)
        page.add_table(name, rows, caption, display_table=display_table, collapsed=rows is table)
