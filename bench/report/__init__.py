"""HTML reports and figures: the only output of a run that is meant for export."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from riskbench.cohorts.coding.standard_endpoints import get_endpoint_labels
from riskbench.core.errors import format_names
from riskbench.disclosure.settings import ReportSettings
from riskbench.report.labels import LabelKind, Labels
from riskbench.report.metadata import RunMetadata, describe_tasks
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.reference import validate_reference
from riskbench.scoring.influence import InfluenceSums
from riskbench.scoring.metric_registry import METRIC_LABELS

if TYPE_CHECKING:
    from riskbench.data.cohort import Cohort
    from riskbench.evaluation.evaluator import Study

__all__ = ["RunMetadata", "validate_report_settings", "write_report"]


def validate_report_settings(
    settings: ReportSettings, cohort: "Cohort", study: "Study", models: Collection[str]
) -> None:
    """Check `settings` against a run of `study` on `cohort`, before any of `models` is fitted.

    Raises:
        UserError: The reference is not one of `models`, or two names would have the same label.
    """
    validate_reference("report.reference", settings.reference, models)
    tasks = describe_tasks(study)
    names: dict[LabelKind, Collection[str]] = {
        "model": models,
        "task": tasks,
        "endpoint": [endpoint.name for endpoint in cohort.endpoints],
        "metric": METRIC_LABELS,
    }
    if settings.labels:
        qualified_endpoints = get_endpoint_labels(cohort.endpoints)
        labels = Labels.from_names(names, settings.labels, tasks, (), qualified_endpoints)
        labels.validate_distinct("report.labels")


def write_report(
    directory: Path,
    tables: Mapping[str, pd.DataFrame],
    metadata: RunMetadata,
    settings: ReportSettings,
    influence: InfluenceSums | None = None,
) -> None:
    """Write a run's report to `directory`, replacing any earlier report there.

    Args:
        directory: The output directory, created if it is missing.
        tables: The run's exact result tables, by name.
        metadata: The run's exact metadata.
        settings: The `report` settings, including the small-count threshold.
        influence: `Results.influence`. Without it, means across endpoints have conservative CIs.

    Raises:
        UserError: A file in `directory` that is not from a report would be replaced, or
            the reference is not one of the run's models.
    """
    # A run whose report is cached never needs matplotlib.
    from riskbench.report.directories import replace_report
    from riskbench.report.run_page import write_page

    results = RedactedResults.from_tables(tables, metadata, settings)
    results = replace(results, influence=influence or InfluenceSums())
    models = dict.fromkeys([*results.models, *metadata.model_notes])
    validate_reference("report.reference", settings.reference, models)
    if settings.labels:
        applied = Labels.from_results(results).overrides
        if unused_names := [name for name in settings.labels if name not in applied]:
            logging.getLogger(__name__).warning(
                "report.labels: nothing in the report is named %s.", format_names(unused_names)
            )
    with replace_report(directory) as staging_directory:
        write_page(staging_directory, results)
