"""Orchestration of the genetic analyses, on a fit without polygenic scores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from riskbench.analyses import parameters
from riskbench.analyses.genetics import EngineMissing, Genetics, GeneticStudy
from riskbench.analyses.genetics.genotypes import make_absolute
from riskbench.analyses.genetics.regenie import describe_exclusions
from riskbench.analyses.genetics.workspace import SCRIPT_NAME
from riskbench.analyses.inputs import AnalysisContext
from riskbench.analyses.loadings import withholding
from riskbench.analyses.names import Names
from riskbench.analyses.output import OUTPUT_DIRECTORIES, AnalysisOutput
from riskbench.analyses.sections.common_variants import write_by_disease_section, write_gwas_section
from riskbench.analyses.sections.fit import write_signature_table
from riskbench.analyses.sections.heritability import write_heritability_section
from riskbench.analyses.sections.rare_variants import write_burden_section, write_three_way_section
from riskbench.core.errors import UserError
from riskbench.data.covariates import select_covariate_columns
from riskbench.modeling.signatures import Signatures

NO_GENOTYPES_NOTICE = (
    "There are no genotypes. A GWAS needs genetics.genotypes, and heritability genetics.ld_scores "
    "too. Rare variants need genetics.exome, annotations, sets and masks."
)


def check_genetics(context: AnalysisContext, settings: Genetics, directory: Path) -> None:
    """Validate the genetic `settings` before any fit.

    `directory` is the default workspace, and its parent is the results directory.

    Raises:
        UserError: An input is invalid, the workspace is inside an output directory, or a saved fit
            used polygenic scores without `allow_prs`.
    """
    settings.check(context.cohort)
    workspace_path = make_absolute(settings.folder or directory).resolve()
    for name in OUTPUT_DIRECTORIES:
        if workspace_path.is_relative_to(directory.parent.resolve() / name):
            raise UserError(
                f"genetics.folder={workspace_path} holds ids and genotypes, and must persist "
                f"across reruns. Keep it out of {name}/."
            )
    if not context.model.learns and _should_refit(context.model.signatures(), settings):
        raise UserError(
            "The saved fit used polygenic scores, which would put genotypes into the phenotype and "
            "make the GWAS partly circular. Save a fit without prs_* among its covariates, or "
            "accept that with genetics.allow_prs=true."
        )


def write_genetics_section(
    context: AnalysisContext,
    settings: Genetics,
    directory: Path,
    output: AnalysisOutput,
    notify: Callable[[str], None],
) -> None:
    """Refit without polygenic scores if necessary, and call `run_genetic_steps`."""
    output.page.add_section("Genetics")
    if not settings.is_enabled:
        output.record_skip("Genetics", NO_GENOTYPES_NOTICE)
        return
    cohort = context.cohort
    if _should_refit(context.signatures, settings):
        context.release_masked_loadings()
        scores = select_covariate_columns(["prs_*"], cohort.baseline_columns)
        fit = context.fitter(context.model, withholding(cohort, scores), "without PRS")
        signatures, aex = fit.signatures(), context.compute_loadings(fit, cohort).area
        names = Names.of(signatures, cohort, context.hide_up_to)
        output.page.add_paragraph(
            "Polygenic scores would make the phenotype depend on genotype, so the genetic "
            "analyses use a refit without them. Its signatures may differ from those of the main "
            "fit."
        )
        output.save_csv("genetics_psi", parameters.tabulate_psi(signatures, names))
        write_signature_table("genetics_signatures", signatures, names, cohort, output, folded=True)
    else:
        signatures, names, aex = context.signatures, context.names, context.loadings.area
    with context.fitter.monitor.measure_stage("genetics"):
        run_genetic_steps(
            GeneticStudy(settings, cohort, signatures, names, aex, directory, notify), output
        )


def run_genetic_steps(study: GeneticStudy, output: AnalysisOutput) -> None:
    """Run and report every genetic step.

    Raises:
        UserError: A step failed. It is raised after the other steps have run.
    """
    keys = study.signature_traits.names
    output.save_csv("genetics_columns", pd.DataFrame(keys.items(), columns=["column", "signature"]))
    if exclusions := describe_exclusions(study.settings):
        output.page.add_note(exclusions)
    steps, leads, genes = _StepErrors(output), pd.DataFrame(), list[str]()
    with steps.run_section("Common variants"):
        leads = write_gwas_section(study, output)
    with steps.run_section("Lead variants by disease"):
        write_by_disease_section(study, leads, output)
    with steps.run_section("Heritability"):
        write_heritability_section(study, output)
    with steps.run_section("Rare variants"):
        genes = write_burden_section(study, output)
    with steps.run_section("Three-way check"):
        write_three_way_section(study, genes, output)
    for message in steps.missing_engines.values():
        study.notify(message)
    if steps.failures:
        raise UserError("\n\n".join(dict.fromkeys(steps.failures)))


@dataclass(frozen=True, eq=False)
class _StepErrors:
    """Collects engine errors, which may contain ids and paths and so are kept off the page."""

    out: AnalysisOutput
    missing_engines: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def run_section(self, title: str) -> Iterator[None]:
        self.out.page.add_section(title)
        try:
            with self.out.skip_on_missing_input(title):
                yield
        except EngineMissing as error:
            self.missing_engines.setdefault(error.program.name, str(error))
            self.out.record_skip(
                title,
                f"Waiting for {error.program.name}, which was not found. Install it, or run "
                f"{SCRIPT_NAME} in the genetics directory on a machine that has it. Then repeat "
                "the analysis with genetics.folder set to that directory.",
            )
        except UserError as error:
            self.failures.append(str(error))
            self.out.page.add_note(
                "This step failed. See the terminal output for the error and any command."
            )


def _should_refit(signatures: Signatures, settings: Genetics) -> bool:
    return (
        settings.is_enabled
        and bool(parameters.list_polygenic_scores(signatures))
        and not settings.allow_prs
    )
