"""Migration of runs and reports whose `RunMetadata.export_rules` is 1 to the current rules."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from riskbench.cohorts.coding.phecodes import load_icd_endpoints, load_paper_endpoints
from riskbench.disclosure.settings_allowlist import (
    FILTER,
    PATH_SETTINGS,
    PRIVATE,
    PUBLIC_SETTINGS,
    PUBLIC_TOP_LEVEL_KEYS,
    format_settings,
    list_private_values,
    list_settings,
)
from riskbench.report.metadata import EXPORT_RULES, RunMetadata
from riskbench.report.redacted_results import RedactedResults, cast_columns
from riskbench.scoring.tables import complete_tables

#: The built-in classes and functions, as such a report names them: without their module.
BUILT_IN_TARGETS = (
    "Aladynoulli AladynoulliPaper Cox CoxHistory Pce Prevent Gail External Saved Stacked Sksurv "
    "Lifelines Oracle KFold Batches Column Unweighted Participation Metrics Eligibility simulate "
    "noise paper_simulation read_tables read_nafld read_ukb read_omop read_meds read_tensors "
    "recruitment static dynamic rolling washout_months washout_first_year washout_years"
)
ADAPTERS = ("Sksurv", "Lifelines")


def migrate_run(
    metadata: RunMetadata, record: Mapping[str, Any], metrics: pd.DataFrame
) -> RunMetadata:
    """Return the migrated `metadata` of a run, given its run.json `record` and exact `metrics`."""
    if metadata.export_rules == EXPORT_RULES:
        return metadata
    settings = list_settings(record["config"])
    formatted = format_settings(settings, lambda column, level: metadata.simulated)
    # The earlier rules already removed ids from the filter, using the cohort.
    formatted |= {key: text for key, text in metadata.settings.items() if key == FILTER}
    has_table = any(name.startswith("endpoints") for name in record.get("input_hashes", ()))
    return replace(
        metadata,
        settings=formatted,
        private_terms=list_private_values(settings),
        name_counts={} if has_table else _count_cases(metrics),
        export_rules=EXPORT_RULES,
    )


def migrate_results(results: RedactedResults) -> RedactedResults:
    """Return an exported report's `results` with every table, and only what is now public."""
    tables = {name: cast_columns(table) for name, table in complete_tables(results.tables).items()}
    results = replace(results, tables=tables)
    if results.metadata.export_rules == EXPORT_RULES:
        return results
    has_table = results.metadata.settings.get("cohort.endpoints", "null") != "null"
    counts = {} if has_table else _count_cases(results.tables["metrics"])
    metadata = replace(migrate_settings(results.metadata), name_counts=counts)
    return replace(results, metadata=metadata).redact_identifiers()


def migrate_settings(metadata: RunMetadata) -> RunMetadata:
    """Return exported `metadata` with only the settings of built-in classes left public."""
    if metadata.export_rules == EXPORT_RULES:
        return metadata
    settings = {
        key: text if _is_public(key, metadata.settings) else PRIVATE
        for key, text in metadata.settings.items()
    }
    return replace(metadata, settings=settings, export_rules=EXPORT_RULES)


def _is_public(key: str, settings: Mapping[str, str]) -> bool:
    section, *names = key.split(".")
    depth = 1 if section in ("models", "protocols") else 0
    if len(names) <= depth:
        return section in (*PUBLIC_TOP_LEVEL_KEYS, *PUBLIC_SETTINGS, *PATH_SETTINGS)
    target = settings.get(".".join([section, *names[:depth]]), "")
    if target == "Stacked" and names[depth] == "parts":
        prefix = f"models.{names[0]}.parts."
        parts = {name.replace(prefix, "models.", 1): text for name, text in settings.items()}
        return _is_public(key.replace(prefix, "models.", 1), parts) if key != prefix[:-1] else True
    allowed = f"{PUBLIC_SETTINGS.get(section, '')} {PATH_SETTINGS.get(section, '')} filter".split()
    allowed += ["estimator"] * (target in ADAPTERS)
    return target in BUILT_IN_TARGETS.split() and ("*" in allowed or names[depth] in allowed)


def _count_cases(metrics: pd.DataFrame) -> dict[str, int]:
    """Return a lower bound on the people with each endpoint that riskbench does not define."""
    built_in = {*load_paper_endpoints()["endpoint"], *load_icd_endpoints()["endpoint"]}
    cases = metrics.groupby("endpoint")["events"].max().fillna(0)
    return {str(name): int(count) for name, count in cases.items() if name not in built_in}
