"""Assembly of the sections of a single run's report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from riskbench.report import accuracy, directories, mean_intervals, robustness, strata
from riskbench.report.checklist import add_checklist_section
from riskbench.report.main_figure import add_main_figure
from riskbench.report.methods import add_methods_section
from riskbench.report.model_details import add_input_ages_section, add_tuning_section
from riskbench.report.page import open_page
from riskbench.report.participants import add_participants_section
from riskbench.report.published import add_published_section
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.stratum_comparison import compare_within_strata
from riskbench.report.summary import add_summary_section
from riskbench.report.thresholds import add_thresholds_section
from riskbench.report.view import ReportView, format_quantity
from riskbench.report.weighting import add_weighting_section


def write_page(
    directory: Path,
    results: RedactedResults,
    endpoints: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
) -> None:
    """Write the report of `results` to `directory`, for all or the given `endpoints` and `models`.

    Each model keeps the colour that it has in the complete report.
    """
    view = ReportView.from_results(results, endpoints, models)
    results, metadata = view.results, view.metadata
    stratum_comparisons = compare_within_strata(view)
    sizes = (
        format_quantity(len(results.models), "model"),
        format_quantity(len(results.endpoints), "endpoint"),
    )
    title = f"Cohort {metadata.cohort}: {sizes[0]}, {sizes[1]}"
    with open_page(
        directory,
        title,
        simulated=metadata.simulated,
        manuscript_sections=("Methods", "Participants", "Summary"),
    ) as page:
        add_summary_section(page, view, stratum_comparisons)
        people = results.disclosure.format_rounded_count(metadata.people)
        page.add_note(f"Participants: {people}. {results.disclosure.description}")
        if endpoints is not None:
            page.add_note("Holm's adjustment is across the selected endpoints only.")
        add_main_figure(page, view)
        if results.settings.published:
            add_published_section(page, view)
        accuracy.add_discrimination_section(page, view)
        accuracy.add_head_to_head_section(page, view)
        accuracy.add_differences_section(page, view)
        accuracy.add_calibration_section(page, view)
        accuracy.add_decision_curve_section(page, view)
        add_thresholds_section(page, view)
        robustness.add_landmark_section(page, view)
        robustness.add_rolling_section(page, view)
        robustness.add_washout_section(page, view)
        strata.add_strata_section(page, view, stratum_comparisons)
        add_weighting_section(page, view)
        add_input_ages_section(page, view)
        add_tuning_section(page, view)
        add_participants_section(page, view)
        add_methods_section(page, view)
        add_checklist_section(page, view)
    tables = {**results.tables, mean_intervals.TABLE: view.intervals.to_frame()}
    directories.save_results(replace(results, tables=tables), directory)
