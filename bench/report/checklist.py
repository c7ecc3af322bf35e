"""The TRIPOD+AI checklist: where a report covers each item, and what the author must add.

`data/tripod_ai.csv` has the items. `scope` is D for development and E for evaluation, `locations`
are patterns for `Page.find_references`, and `remaining` is what those locations leave out.
"""

import csv
from dataclasses import dataclass, replace
from enum import StrEnum
from importlib.resources import files

import pandas as pd

from riskbench.design.description import ModelKind, Validation
from riskbench.report.cross_references import flatten_text, join_references
from riskbench.report.methods_analysis import has_fitted_models, list_stratum_variables
from riskbench.report.methods_models import list_undescribed_models
from riskbench.report.page import Page
from riskbench.report.view import ReportView

SOURCE = (
    "Collins GS, Moons KGM, Dhiman P, et al. TRIPOD+AI statement: updated guidance for reporting "
    "clinical prediction models that use regression or machine learning methods. "
    "BMJ 2024;385:e078378"
)
MAX_REFERENCES_PER_PATTERN = 3
#: The items that rest on the models' own descriptions.
MODEL_ITEMS = ("9a", "9b", "11", "12b", "12c", "12f", "12g")
MODELS_LOCATION = "Methods: Models and predictors"


class Status(StrEnum):
    """How far a report covers an item."""

    REPORTED = "Reported"
    PARTIAL = "Partly reported"
    AUTHOR = "Author to supply"
    NOT_APPLICABLE = "Not applicable"


@dataclass(frozen=True)
class ChecklistItem:
    """A row of `data/tripod_ai.csv`. If it does not apply, `remaining` gives the reason."""

    item: str
    topic: str
    scope: str
    content: str
    locations: str
    remaining: str
    is_applicable: bool = True


def add_checklist_section(page: Page, view: ReportView) -> None:
    """Add the checklist to `page`. It refers only to content that `page` already has."""
    rows = []
    for item in _build_items(page, view):
        references = [
            reference
            for pattern in item.locations.split("|")
            for reference in page.find_references(pattern)[:MAX_REFERENCES_PER_PATTERN]
        ]
        if not item.is_applicable:
            status = Status.NOT_APPLICABLE
        elif not references:
            status = Status.AUTHOR
        else:
            status = Status.PARTIAL if item.remaining else Status.REPORTED
        # Without its locations, an item's `remaining` would understate what is left.
        remaining = "" if item.locations and not references else item.remaining
        location = join_references(references)
        rows.append(
            (item.item, item.topic, item.scope, item.content, status.value, location, remaining)
        )
    columns = ["item", "topic", "scope", "content", "status", "location", "comment"]
    table = pd.DataFrame(rows, columns=columns)
    page.add_section("TRIPOD+AI checklist", is_appendix=True)
    page.add_table(
        "tripod_ai_checklist",
        table.assign(location=table["location"].map(flatten_text)),
        "Where this report covers each item, and what the author must add. D marks an item on "
        "model development, and E one on evaluation. The items are paraphrased; for their full "
        f"wording, see {SOURCE}.",
        display_table=table.rename(columns=str.capitalize),
    )


def _build_items(page: Page, view: ReportView) -> list[ChecklistItem]:
    """Return the items, with the locations and the remaining work that apply to this run."""
    text = (files("riskbench.report") / "data" / "tripod_ai.csv").read_text(encoding="utf-8")
    items = {
        row["item"]: ChecklistItem(**row, is_applicable=True)
        for row in csv.DictReader(text.splitlines())
    }

    def add_remaining(number: str, remaining: str) -> None:
        item = items[number]
        items[number] = replace(item, remaining=f"{item.remaining} {remaining}".strip())

    def mark_not_applicable(number: str, reason: str) -> None:
        items[number] = replace(items[number], locations="", remaining=reason, is_applicable=False)

    design, models = view.metadata.get_design(), view.results.models
    has_fits = has_fitted_models(view)
    has_existing_models = any(
        design.model_kinds.get(name) not in (ModelKind.FITTED, ModelKind.ORACLE) for name in models
    )
    is_split_random = design.validation in (Validation.CROSS_VALIDATION, Validation.BATCHES)
    if undescribed := list_undescribed_models(view):
        for number in MODEL_ITEMS:
            add_remaining(number, "Fill in the models' placeholders in Methods.")
            if len(undescribed) == len(models):
                locations = items[number].locations.replace(MODELS_LOCATION, "")
                items[number] = replace(items[number], locations=locations)
    if not page.find_references("endpoint_definitions.csv"):
        add_remaining("8a", "List each endpoint's codes.")
    elif not view.metadata.get_specification().has_all_codes(view.results.endpoints):
        add_remaining("8a", "Some codes are withheld.")
    if design.validation is Validation.CUSTOM:
        add_remaining("12a", "Describe the user-defined split.")
    if not page.find_references(items["23b"].locations):
        items["12d"] = replace(items["12d"], locations="", remaining="")
    if design.validation is Validation.LEAVE_ONE_GROUP_OUT and has_fits:
        locations = f"Methods: Validation|{items['12d'].locations}"
        remaining = "Say whether the models' parameters varied between the groups."
        items["12d"] = replace(items["12d"], locations=locations, remaining=remaining)
    if page.find_references("thresholds.csv"):
        add_remaining("15", "Justify the risk thresholds.")
    if has_existing_models or not is_split_random:
        add_remaining("16", "Compare the setting, eligibility, outcome and predictors of the two.")
    if has_fits:
        add_remaining(
            "21", "Add the numbers in each training set; these are of the validation set."
        )
        add_remaining(
            "22",
            "The fitted models are not in this report. Any coefficients are in the run "
            "directory's coefficients.csv, and `riskbench fit` saves a model.",
        )
    if not view.headline["lower"].notna().any():
        items["23a"] = replace(items["23a"], locations="")
    elif not list_stratum_variables(view):
        add_remaining("23a", "No subgroup was evaluated; set `strata` to add them.")
    add_remaining("24", "Needed only if a model updates an existing one.")
    for number, item in items.items():
        if not has_fits and (item.scope == "D" or number in ("12f", "13", "24")):
            mark_not_applicable(number, "No model was fitted or updated in this run.")
        elif item.scope == "E" and is_split_random and not has_existing_models:
            mark_not_applicable(
                number, "All models were developed in this run, with internal validation."
            )
    return list(items.values())
