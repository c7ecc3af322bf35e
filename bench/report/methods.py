"""The Methods section, generated from a run's design and settings."""

import re
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from riskbench.design.description import ModelKind, Validation
from riskbench.disclosure.settings_allowlist import FILTER, PRIVATE
from riskbench.report import methods_analysis, methods_models
from riskbench.report.cross_references import Reference, RichText, append_citation
from riskbench.report.metadata import RunMetadata
from riskbench.report.page import Page
from riskbench.report.prose import add_sentences, format_placeholder, join_names
from riskbench.report.specification import LOCAL_CODES
from riskbench.report.view import ReportView, format_quantity

PROTOCOL_TEMPLATES = {
    "recruitment": "Risk over {stop} years was predicted from the records up to recruitment.",
    "static": "The 1-year risk at recruitment was evaluated against outcomes over {stop} years.",
    "dynamic": (
        "The 1-year risk was predicted at yearly landmark times, and estimates were pooled "
        "across landmarks, weighted by the number of cases."
    ),
    "rolling": (
        "A rolling {stop}-year risk compounded 1-year risks from a history that was "
        "updated during follow-up. This analysis is not prospective and was not used to rank "
        "models."
    ),
    "washout_months": (
        "In washout analyses, diagnoses in the {months} months before recruitment "
        "were excluded from the predictors."
    ),
    "washout_first_year": "A sensitivity analysis excluded outcomes up to year {start}.",
    "washout_years": (
        "At each landmark, washout periods of {years} years were applied to the diagnosis history."
    ),
}
DEFINITIONS = Reference("endpoint_definitions.csv", "endpoint_definitions.csv")
#: A column and its rule in `eligibility.filter`, as the report's settings show it.
FILTER_RULE = re.compile(r"([^{}\[\],:]+):(\{[^{}]*\}|\[[^\[\]]*\]|[^{}\[\],]+)")


def add_methods_section(page: Page, view: ReportView) -> None:
    """Add Methods to `page`. It refers to, and describes, the sections that `page` already has."""
    page.add_section("Methods")
    page.add_heading("Study population")
    add_sentences(page, _describe_population(page, view))
    page.add_heading("Outcomes")
    add_sentences(page, [*_describe_outcomes(view), *_describe_protocols(view)])
    _add_definitions_table(page, view)
    page.add_heading("Models and predictors")
    methods_models.add_model_descriptions(page, view)
    page.add_heading("Missing data")
    add_sentences(page, methods_models.describe_missing_data(page, view))
    page.add_heading("Validation")
    labels = view.labels.by_kind["model"]
    add_sentences(page, describe_validation(view.metadata, view.results.models, labels))
    page.add_heading("Statistical analysis")
    add_sentences(page, methods_analysis.describe_censoring(view))
    add_sentences(page, methods_analysis.describe_measures(page, view))
    add_sentences(page, methods_analysis.describe_thresholds(page, view))
    add_sentences(page, methods_analysis.describe_comparisons(page, view))
    page.add_heading("Software and disclosure control")
    add_sentences(page, _describe_software(view))
    settings = pd.DataFrame(view.metadata.settings.items(), columns=["setting", "value"])
    caption = "Run settings (private values are withheld)"
    display_table = settings.rename(columns=str.capitalize)
    page.add_table("settings", settings, caption, display_table=display_table, collapsed=True)
    methods_models.add_model_notes(page, view)


def _describe_population(page: Page, view: ReportView) -> Iterator[str | RichText]:
    metadata, settings = view.metadata, view.metadata.settings
    people = view.results.disclosure.format_rounded_count(metadata.people)
    cohort = (
        f"a simulated cohort of {people} participants"
        if metadata.simulated
        else f"a cohort of {people} participants (data source: {metadata.cohort})"
    )
    models = join_names(view.labels.get_all("model", view.results.models))
    yield f"We evaluated {models} in {cohort}."
    if (rules := settings.get(FILTER, "null")) not in ("null", "{}"):
        yield f"The eligibility criteria were {_format_criteria(view, rules)}."
    if settings.get("eligibility.withdrawn", "null") != "null":
        yield "Participants who had withdrawn were excluded."
    yield append_citation(
        "The risk set for an endpoint comprised participants who, at the start of the outcome "
        "window, were alive, under observation, of the applicable sex, and free of the endpoint "
        "and of any exclusion diagnosis.",
        page.find_references("flow.pdf", "people_and_events.csv"),
    )


def _format_criteria(view: ReportView, rules: str) -> str:
    """Return the text of the setting `eligibility.filter` as prose, if it is unambiguous."""
    pairs = FILTER_RULE.findall(rules)
    if rules != f"{{{','.join(map(':'.join, pairs))}}}":
        return rules
    criteria = []
    for column, rule in pairs:
        limits = dict(re.findall(r"(min|max):(?!null)([^,}]+)", rule)) if rule[0] == "{" else {}
        if limits:
            words = {"min": "at least", "max": "at most"}
            values = join_names(f"{words[key]} {limit}" for key, limit in limits.items())
        else:
            values = join_names(rule.replace(PRIVATE, "withheld").strip("[]").split(","), "or")
        criteria.append(f"{methods_models.format_variable(view, column)} ({values})")
    return join_names(criteria)


def _describe_outcomes(view: ReportView) -> Iterator[str | RichText]:
    labels = view.labels.get_all("endpoint", view.results.endpoints)
    if len(labels) > methods_models.MAX_LISTED_ENDPOINTS:
        yield f"There were {len(labels):,} endpoints."
    else:
        yield f"The {'endpoints were' if labels[1:] else 'endpoint was'} {join_names(labels)}."
    sentence = "An event was the first record of any of the endpoint's codes."
    if view.metadata.get_specification().endpoints:
        yield append_citation(sentence, [DEFINITIONS])
    else:
        yield sentence
        yield format_placeholder("list the codes and exclusions of each endpoint.")


def _add_definitions_table(page: Page, view: ReportView) -> None:
    definitions = view.metadata.get_specification().endpoints
    rows = [
        (name, _format_codes(entry.codes), _format_codes(entry.exclude), entry.sex or "both")
        for name in view.results.endpoints
        if (entry := definitions.get(name))
    ]
    if not rows:
        return
    table = pd.DataFrame(rows, columns=["endpoint", "codes", "exclusions", "sex"])
    display_table = view.labels.apply(table).replace({"exclusions": {"": "None"}})
    page.add_table(
        DEFINITIONS.label.removesuffix(".csv"),
        table,
        "The codes of each endpoint. Participants with one of these, or with an exclusion, by the "
        "start of the outcome window were not at risk"
        + ". A final * stands for any further characters, and ICD codes are written without a dot"
        * any("*" in codes + exclusions for _, codes, exclusions, _ in rows),
        display_table=display_table.assign(sex=table["sex"].str.capitalize()).rename(
            columns=str.capitalize
        ),
        collapsed=True,
    )


def _format_codes(groups: Mapping[str, Sequence[str | None]]) -> str:
    texts = []
    for label, codes in groups.items():
        names = [code for code in codes if code is not None]
        if withheld_count := len(codes) - len(names):
            names.append(f"{format_quantity(withheld_count, 'rare code')} (withheld)")
        texts.append(f"{label}: " * (label != LOCAL_CODES) + ", ".join(names))
    return "; ".join(texts)


def _describe_software(view: ReportView) -> Iterator[str]:
    yield f"Analyses were run with riskbench {view.metadata.version}."
    rule = view.results.disclosure
    yield (
        f"Counts of 1 to {rule.hide_up_to} were suppressed, as were values from which one could "
        f"be derived, and other counts were rounded to a multiple of {rule.rounding_step}."
        if rule.hide_up_to
        else "No count was suppressed or rounded."
    )


def describe_validation(
    metadata: RunMetadata, models: Sequence[str], labels: Mapping[str, str] | None = None
) -> Iterator[str]:
    """Yield the sentences on how `models`, the names of those with results, were validated.

    `labels` has their display names.
    """
    design = metadata.get_design()
    by_kind = {
        kind: [
            (labels or {}).get(name, name)
            for name in models
            if design.model_kinds.get(name) is kind
        ]
        for kind in (*ModelKind, None)
    }
    may_be_fitted = bool(by_kind[ModelKind.FITTED] or by_kind[None])
    yield from _describe_split(metadata, may_be_fitted=may_be_fitted)
    if metadata.groups_relatives and may_be_fitted and design.validation is not Validation.CUSTOM:
        yield (
            "Duplicated records, and participants with the same family_id, were never split "
            "between the training and validation sets."
        )
    if fitted := by_kind[ModelKind.FITTED]:
        yield f"For {join_names(fitted)}, fitted in this run, all predictions were out of sample."
    if by_kind[None]:
        yield "The predictions of any model that this run fitted were out of sample."
    if saved := by_kind[ModelKind.SAVED]:
        names = join_names(saved)
        yield f"For {names}, a fit from an earlier run was validated without refitting."
    if fixed := by_kind[ModelKind.FIXED]:
        yield (
            f"For {join_names(fixed)}, fixed risks were validated without fitting; overlap "
            "between the development data and this cohort was not checked."
        )


def _describe_split(metadata: RunMetadata, *, may_be_fitted: bool) -> Iterator[str]:
    design, group = metadata.get_design(), metadata.settings.get("split.group", "null")
    at_random = "at random" + (
        f" (seed {metadata.settings['seed']})" if "seed" in metadata.settings else ""
    )
    grouping = "" if group == "null" else f", grouped by {group}"
    batches = (
        f"Participants were split {at_random} into at least three batches, with a target size of "
        f"{design.batch_size or 0:,}{grouping}."
    )
    if not may_be_fitted:
        yield "No model was fitted in this run."
    match design.validation, may_be_fitted:
        case Validation.CROSS_VALIDATION, True:
            yield (
                f"Participants were split {at_random} into {design.folds} folds for "
                f"cross-validation{grouping}."
            )
        case Validation.CROSS_VALIDATION, False:
            yield "The whole cohort formed the validation set."
        case Validation.BATCHES, True:
            yield batches
            yield (
                "The first batch was used only for training, and each other batch was predicted "
                "by models fitted to all remaining batches."
            )
        case Validation.BATCHES, False:
            yield batches
            yield "All but the first batch formed the validation set."
        case Validation.HOLDOUT, True:
            yield (
                "Models were fitted to participants labelled train and validated in those "
                "labelled test."
            )
        case Validation.HOLDOUT, False:
            yield "Participants labelled test formed the validation set."
        case Validation.TEMPORAL | Validation.LEAVE_ONE_GROUP_OUT, _:
            yield from design.describe_structured_split(may_be_fitted=may_be_fitted)
        case _:
            yield "A user-defined split determined the validation set."


def _describe_protocols(view: ReportView) -> Iterator[str]:
    tasks = pd.DataFrame(view.metadata.tasks).T
    for protocol, protocol_tasks in tasks.groupby("protocol", sort=False):
        washout_years = protocol_tasks["start"] - protocol_tasks["cutoff"]
        times = {
            "start": protocol_tasks["start"],
            "stop": protocol_tasks["stop"],
            "years": washout_years,
            "months": 12 * washout_years,
        }
        fields = {
            name: join_names(list(dict.fromkeys(f"{value:.4g}" for value in sorted(values))))
            for name, values in times.items()
        }
        template = PROTOCOL_TEMPLATES.get(str(protocol))
        text = template.format(**fields) if template else f"The protocol {protocol} was also run."
        yield text.replace("over 1 years", "over 1 year")
