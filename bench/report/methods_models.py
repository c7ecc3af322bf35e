"""The parts of Methods on the models, their predictors and missing data."""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from riskbench.design.description import ModelKind
from riskbench.report.characteristics import COLUMN_GROUP_PREFIXES
from riskbench.report.cross_references import RichText, append_citation
from riskbench.report.default_labels import LATEST_SUFFIX, label_variable
from riskbench.report.page import Page
from riskbench.report.prose import add_sentences, format_placeholder, join_names
from riskbench.report.specification import ModelSummary
from riskbench.report.view import ReportView, format_quantity

#: A longer list of predictors, of variables with missing values or of endpoints is summarised.
MAX_LISTED_NAMES = 20
MAX_LISTED_MISSING, MAX_LISTED_ENDPOINTS = 8, 10
FAMILY_NOUNS = dict(
    zip(
        COLUMN_GROUP_PREFIXES,
        ("polygenic score", "genetic principal component", "family history variable"),
        strict=True,
    )
)
UNIT_SUFFIX = re.compile(r" \(.*\)$")


def add_model_descriptions(page: Page, view: ReportView) -> None:
    """Add a paragraph on each model's method and predictors to `page`."""
    summaries = view.metadata.get_specification().models
    for name in view.results.models:
        add_sentences(page, _describe_model(view, name, summaries.get(name, ModelSummary())))


def add_model_notes(page: Page, view: ReportView) -> None:
    """Add the notes that the models recorded to `page`, under their own subheading."""
    notes = [
        f"{view.labels.get('model', model)}: {note}"
        for model, model_notes in view.metadata.model_notes.items()
        for note in model_notes
    ]
    if notes:
        page.add_heading("Notes on the models")
        page.add_list(notes)


def list_undescribed_models(view: ReportView) -> list[str]:
    """Return the names of the models whose method or predictors the author must supply."""
    summaries = view.metadata.get_specification().models
    return [
        name
        for name in view.results.models
        if _list_omissions(view, name, summaries.get(name, ModelSummary()))
    ]


def describe_missing_data(page: Page, view: ReportView) -> Iterator[str | RichText]:
    """Yield the sentences on the amount of missing data, and on who had no prediction."""
    table = view["characteristics"]
    if "endpoint" in table:
        table = table[table["endpoint"].fillna("") == ""]
    counts = table.drop_duplicates("variable").set_index("variable")["missing"].astype(float)
    counts = counts[counts != 0].sort_values(ascending=False, kind="stable")
    is_predictor = counts.index.isin(_list_predictor_variables(view))
    counts = counts.iloc[(~is_predictor).argsort(kind="stable")]
    is_measurement = counts.index.astype(str).str.endswith(LATEST_SUFFIX)
    sentence = (
        "Baseline values were missing, unknown or not applicable for "
        f"{_format_amounts(view, counts[~is_measurement])}."
        if not is_measurement.all()
        else "No baseline covariate had a missing value."
    )
    yield append_citation(sentence, page.find_references("characteristics.csv"))
    if is_measurement.any():
        amounts = _format_amounts(view, counts[is_measurement])
        yield f"No value, at baseline or from earlier measurements, was recorded for {amounts}."
    rows = view.overall[view.overall["n"].fillna(1) > 0]
    partial = view.labels.get_all("model", rows.loc[rows["partial"], "model"].unique())
    complete = [
        label
        for label in view.labels.get_all("model", rows["model"].unique())
        if label not in partial
    ]
    if complete:
        yield (
            f"{join_names(complete)} gave a prediction for every participant at risk of the "
            f"endpoints that {'it' if len(complete) == 1 else 'they'} covered."
        )
    if partial:
        yield (
            f"{join_names(partial)} gave no prediction for some participants. Participants "
            "without a prediction from a model were excluded from its evaluation."
        )
    if references := page.find_references("shortfalls.csv"):
        sentence = "Missing and out-of-range predictors were counted by model."
        yield append_citation(sentence, references)


def format_variable(view: ReportView, name: str) -> str:
    """Return the label of the variable `name` for use in a sentence. A user's label is verbatim."""
    if name in view.labels.overrides:
        return view.labels.overrides[name]
    if (label := label_variable(name)) == name:
        return name
    label = UNIT_SUFFIX.sub("", label)
    return label[0].lower() + label[1:] if re.match(r"[A-Z][a-z]+\b", label) else label


def _describe_model(view: ReportView, name: str, summary: ModelSummary) -> Iterator[str]:
    label = view.labels.get("model", name)
    if not summary.method.startswith(f"{label} ("):
        yield f"{label}."
    if summary.method:
        yield summary.method
    elif _is_oracle(view, name):
        yield "The true risks of the simulation."
    if summary.states_predictors and not _is_oracle(view, name):
        predictors = ["age", *_list_predictors(view, summary)]
        is_complete = None not in (summary.covariates, summary.codes, summary.measurements)
        verb = "predictors were" if len(predictors) > 1 else "only predictor was"
        yield f"The {verb if is_complete else 'predictors included'} {join_names(predictors)}."
    rows = view.headline[(view.headline["model"] == name) & (view.headline["n"].fillna(1) > 0)]
    endpoints = view.labels.get_all("endpoint", rows["endpoint"].unique())
    if not endpoints:
        yield "It gave no predictions."
    elif len(endpoints) < (total := len(view.results.endpoints)):
        is_listed = len(endpoints) <= MAX_LISTED_ENDPOINTS
        scope = (
            join_names(endpoints) if is_listed else f"{len(endpoints):,} of the {total:,} endpoints"
        )
        yield f"It was evaluated only for {scope}."
    if omissions := _list_omissions(view, name, summary):
        yield format_placeholder(f"describe the {join_names(omissions)} of {label}.")


def _list_omissions(view: ReportView, name: str, summary: ModelSummary) -> list[str]:
    omissions = ["method", "handling of missing values"] * (not summary.method)
    omissions += ["predictors"] * (not summary.states_predictors)
    return [] if _is_oracle(view, name) else omissions


def _is_oracle(view: ReportView, name: str) -> bool:
    return view.metadata.get_design().model_kinds.get(name) is ModelKind.ORACLE


def _list_predictors(view: ReportView, summary: ModelSummary) -> Iterator[str]:
    covariates = summary.covariates or []
    measured = {format_variable(view, name) for name in summary.measurements or ()}
    single = [
        name
        for name in covariates
        if not name.startswith(COLUMN_GROUP_PREFIXES)
        and format_variable(view, name) not in measured
    ]
    yield from _list_names(view, single, "other covariate")
    for prefix, noun in FAMILY_NOUNS.items():
        if count := sum(name.startswith(prefix) for name in covariates):
            yield format_quantity(count, noun)
    if summary.codes:
        yield f"the history of {format_quantity(summary.codes, 'diagnosis code')}"
    if summary.unnamed:
        yield format_quantity(summary.unnamed, "further variable")
    if summary.measurements:
        names = _list_names(view, summary.measurements, "other measurement")
        yield f"repeated measurements ({join_names(names)})"


def _list_predictor_variables(view: ReportView) -> list[str]:
    """Return the variables of the baseline characteristics that a model is known to read."""
    variables: list[str] = []
    for summary in view.metadata.get_specification().models.values():
        variables += summary.covariates or []
        variables += [name + LATEST_SUFFIX for name in summary.measurements or ()]
    return variables


def _list_names(view: ReportView, names: Sequence[str], other_noun: str) -> list[str]:
    # A variable that is read in two units has one label.
    labels = list(dict.fromkeys(format_variable(view, name) for name in names))
    other_count = len(labels) - MAX_LISTED_NAMES
    return labels[:MAX_LISTED_NAMES] + [format_quantity(other_count, other_noun)] * (
        other_count > 0
    )


def _format_amounts(view: ReportView, counts: "pd.Series[float]") -> str:
    """Return the first variables of the missing `counts`, each with its amount, as a list."""
    amounts = [
        f"{format_variable(view, str(name).removesuffix(LATEST_SUFFIX))} "
        f"({_format_missing_count(view, count)})"
        for name, count in counts.head(MAX_LISTED_MISSING).items()
    ]
    if len(counts) > len(amounts):
        amounts.append(format_quantity(len(counts) - len(amounts), "other variable"))
    return join_names(amounts)


def _format_missing_count(view: ReportView, count: float) -> str:
    """Return the rounded `count` as a percentage of the cohort, or as text if it is suppressed."""
    if pd.isna(count) or not view.metadata.people:
        return f"n = {view.results.disclosure.format_rounded_count(count)}"
    percentage = 100 * count / view.metadata.people
    if percentage < 1 or 99 < percentage < 100:
        return "<1%" if percentage < 1 else ">99%"
    return f"{percentage:.0f}%"
