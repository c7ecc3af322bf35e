"""Runs the selected analyses of one fit and writes their tables and report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from riskbench.analyses.genetics import Genetics
from riskbench.analyses.inputs import AnalysisContext, SecondCohort
from riskbench.analyses.output import OUTPUT_DIRECTORIES, AnalysisOutput
from riskbench.analyses.refits import Fitter, release_memory
from riskbench.analyses.sections import fit, individuals
from riskbench.analyses.sections import genetics as genetics_section
from riskbench.analyses.settings import Analyses
from riskbench.core.errors import UserError
from riskbench.core.monitor import Monitor
from riskbench.core.notes import collect_public_texts
from riskbench.data.cohort import Cohort
from riskbench.disclosure.data_names import count_named_people, find_ids
from riskbench.disclosure.redaction import Redactor
from riskbench.disclosure.rules import DisclosureRule
from riskbench.evaluation.evaluator import Study
from riskbench.io.manifest import stage_outputs
from riskbench.modeling.signatures import Interpretable
from riskbench.report.page import open_page

SECTIONS: dict[str, Callable[[AnalysisContext, AnalysisOutput], None]] = {
    "signatures": fit.write_signatures_section,
    "recovery": fit.write_recovery_section,
    "stability": fit.write_stability_section,
    "two_cohorts": fit.write_two_cohorts_section,
    "one_person": individuals.write_person_section,
    "heterogeneity": individuals.write_heterogeneity_section,
    "pathways": individuals.write_pathways_section,
    "carriers": individuals.write_carriers_section,
    "ancestry": individuals.write_ancestry_section,
    "two_fits": fit.write_two_fits_section,
}
RETROSPECTIVE_NOTICE = (
    "All analyses are retrospective. They use each person's complete history, including later "
    "diagnoses, so they are descriptive and do not measure predictive performance."
)


@dataclass(frozen=True)
class AnalysisSummary:
    """Outcome of `analyse`.

    Attributes:
        findings: Summary sentences, for the terminal.
        skip_reasons: The missing input of each analysis that was not run.
        notes: Unredacted notes of the fits.
        failure: The error of the genetic analysis, if it failed.
    """

    findings: list[str]
    skip_reasons: dict[str, str]
    notes: list[str]
    failure: UserError | None


def analyse(
    cohort: Cohort,
    models: Mapping[str, Interpretable],
    folder: Path,
    settings: Analyses | None = None,
    *,
    study: Study | None = None,
    second: SecondCohort | None = None,
    genetics: Genetics | None = None,
    workspace_directory: Path | None = None,
    hide_up_to: int = 20,
    private_terms: Sequence[str] = (),
    monitor: Monitor | None = None,
    notify: Callable[[str], None] = lambda text: None,
) -> AnalysisSummary:
    """Analyse the signatures of the first of `models`.

    Args:
        cohort: The people to analyse.
        models: Models by name; the others are compared with the first. Copies are fitted.
        folder: Output directory, which receives `report/`, `tables/` and `people/`.
        settings: The analyses to run, and their parameters.
        study: Seed, weights, split and device of the fits.
        second: A second cohort or a fit to one, for replication.
        genetics: Genotype files and engine settings.
        workspace_directory: Working directory of the engines; by default `genetics/` in `folder`.
        hide_up_to: Small-count suppression threshold, ignored if all cohorts are simulated.
        private_terms: Values of private settings, which are redacted from exported notes.
        monitor: Receives timings and progress.
        notify: Receives status messages of the genetic analysis.

    Raises:
        UserError: A setting is invalid. A failed genetic step is returned as `failure` instead.
    """
    settings = settings or Analyses()
    second = second or SecondCohort()
    genetics = genetics or Genetics()
    fitter = Fitter(study or Study(), monitor or Monitor(), notes=[])
    cohorts = [input_cohort for input_cohort in (cohort, second.cohort) if input_cohort is not None]
    simulated = all(input_cohort.source.simulated for input_cohort in cohorts)
    disclosure, failure = DisclosureRule(0 if simulated else hide_up_to), None
    # Genetic results name every tested disease, so min_cases must exceed hide_up_to.
    genetics = replace(genetics, min_cases=max(genetics.min_cases, disclosure.hide_up_to + 1))
    context = AnalysisContext(cohort, models, settings, second, fitter, disclosure.hide_up_to)
    workspace_directory = workspace_directory or folder / "genetics"
    if settings.is_selected("genetics"):
        genetics_section.check_genetics(context, genetics, workspace_directory)
    title = f"Signatures in {cohort.source.name} ({context.name})"
    with (
        stage_outputs(folder, OUTPUT_DIRECTORIES) as staging,
        open_page(staging / "report", title, simulated=cohort.source.simulated) as page,
    ):
        output = AnalysisOutput(staging, page, disclosure)
        page.add_paragraph(RETROSPECTIVE_NOTICE)
        page.add_paragraph(
            f"People: {disclosure.format_exact_count(len(cohort))}. The fit has "
            f"{len(context.signatures.diseases):,} diseases and "
            f"{len(context.names.signatures) - 1} signatures in addition to the healthy "
            "signature. The loading θ is a person's mixture proportion for each signature at "
            "each age. The reference trajectory is the cohort mean of θ."
        )
        for name, section in SECTIONS.items():
            if settings.is_selected(name):
                heading = name.replace("_", " ").capitalize()
                page.add_section(heading)
                with fitter.monitor.measure_stage(name), output.skip_on_missing_input(heading):
                    section(context, output)
                release_memory()
        if settings.is_selected("genetics"):
            try:
                genetics_section.write_genetics_section(
                    context, genetics, workspace_directory, output, notify
                )
            except UserError as error:
                failure = error
                page.add_section("Genetics did not finish")
                page.add_paragraph("See the terminal output for the error.")
        notes = list(dict.fromkeys(fitter.notes))
        page.add_section("Notes")
        page.add_list(_redact_notes(context, cohorts, private_terms))
        page.add_note(disclosure.description)
    return AnalysisSummary(output.findings, output.skip_reasons, notes, failure)


def _redact_notes(
    context: AnalysisContext, cohorts: Sequence[Cohort], private_terms: Sequence[str]
) -> list[str]:
    """Return the public text of the reader's and the fits' notes, given the analysed `cohorts`."""
    notes = [*context.cohort.source.notes, *context.fitter.notes]
    disclosure, terms = DisclosureRule(context.hide_up_to), set(private_terms)
    for cohort in cohorts:
        counts = count_named_people(cohort, notes)
        terms.update(name for name, count in counts.items() if disclosure.is_rare(count))
        terms.update(() if cohort.source.simulated else find_ids(cohort, notes))
    public_texts = context.fitter.public_texts | collect_public_texts(notes)
    public_terms = [context.name, *context.comparison_models]
    redactor = Redactor(context.hide_up_to > 0, public_terms, terms, public_texts)
    return redactor.redact_notes(notes)
