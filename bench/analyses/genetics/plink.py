"""Construction of PLINK 2 commands."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from riskbench.analyses.genetics.genotypes import GenotypeFile
from riskbench.analyses.genetics.study import EngineInputs, GeneticStudy
from riskbench.analyses.genetics.workspace import STEP_DIRECTORY, EngineStep

OUTPUT_PREFIX = "plink"
# `omit-ref` makes the effect allele the same in any subset of people. Sex is a covariate already.
GLM_ARGUMENTS = ("--glm", "hide-covar", "omit-ref", "no-x-sex", "log10")
GLM_COLUMNS = "cols=+ax,+a1freq,+beta"


def plan_gwas_step(
    study: GeneticStudy, file: GenotypeFile, inputs: EngineInputs, binary: bool
) -> EngineStep:
    """Plan the GWAS of `file`: logistic regression if `binary`, else linear."""
    settings = study.settings
    # Without --nonfounders, frequencies would exclude every sample with a listed parent.
    arguments: list[object] = ["--nonfounders", "--maf", settings.min_maf]
    if file.may_be_imputed and settings.min_info:
        arguments += ["--mach-r2-filter", settings.min_info]
    if settings.rank_normalise and not binary:
        arguments += ["--pheno-quantile-normalize"]
    arguments += [
        *_build_regression_arguments(inputs, binary, GLM_COLUMNS),
        *settings.plink2_options,
    ]
    return plan_step(study, "gwas", [*_build_source_arguments(file, inputs.people), *arguments])


def plan_subset_step(
    study: GeneticStudy, file: GenotypeFile, people: Path, positions: Iterable[tuple[str, int]]
) -> EngineStep:
    """Plan the extraction of variants by `positions`, since their ids may be missing or
    repeated.
    """
    ranges = _write_ranges(study, positions)
    arguments = ["--extract", "bed1", ranges, "--make-pgen"]
    return plan_file_step(study, "leads", file, people, arguments)


def plan_logistic_step(
    study: GeneticStudy,
    subset: EngineStep,
    inputs: EngineInputs,
    positions: Iterable[tuple[str, int]],
) -> EngineStep:
    """Plan logistic regressions at `positions` in the output of the `subset` step."""
    arguments = [
        *(
            "--pfile",
            subset.directory / OUTPUT_PREFIX,
            "--extract",
            "bed1",
            _write_ranges(study, positions),
        ),
        *_build_regression_arguments(inputs, True, f"{GLM_COLUMNS},+gcountcc"),
    ]
    return plan_step(study, "diseases", arguments, after=[subset])


def plan_file_step(
    study: GeneticStudy, name: str, file: GenotypeFile, people: Path, arguments: Sequence[object]
) -> EngineStep:
    """Plan a command with `arguments` on the samples of `file` listed in the file `people`."""
    step = plan_step(study, name, [*_build_source_arguments(file, people), *arguments])
    # These steps select variants, so other contigs in the file do not affect their results.
    program = replace(step.program, arguments=(*step.program.arguments, "--allow-extra-chr"))
    return replace(step, program=program)


def find_result(study: GeneticStudy, step: EngineStep, key: str) -> Path:
    """Return the `--glm` output of `step` for the trait `key`."""
    return study.workspace.find_output(step, f"{OUTPUT_PREFIX}.{key}.glm.*")


def plan_step(
    study: GeneticStudy, name: str, arguments: Sequence[object], after: Sequence[EngineStep] = ()
) -> EngineStep:
    """Plan a command with `arguments`, which name its genotypes, to run `after` other steps."""
    all_arguments = [*arguments, "--no-psam-pheno", "--out", f"{STEP_DIRECTORY}/{OUTPUT_PREFIX}"]
    return study.workspace.plan_step(
        name, study.settings.get_program("plink2"), all_arguments, after=after
    )


def _build_source_arguments(file: GenotypeFile, people: Path) -> list[object]:
    if file.path.suffix == ".bgen":
        order = "ref-first" if file.ref_first else "ref-last"
        return ["--bgen", file.path, order, "--sample", file.samples, "--keep", people]
    return ["--pgen", file.path, "--pvar", file.variants, "--psam", file.samples, "--keep", people]


def _build_regression_arguments(inputs: EngineInputs, binary: bool, columns: str) -> list[object]:
    covariates = ["--covar", inputs.covariates] if inputs.covariates else ["allow-no-covars"]
    return [*GLM_ARGUMENTS, columns, *covariates, "--pheno", inputs.phenotypes, *["--1"] * binary]


def _write_ranges(study: GeneticStudy, positions: Iterable[tuple[str, int]]) -> Path:
    # PLINK has separate chromosome codes for the pseudo-autosomal regions of X.
    lines = {
        f"{code}\t{position}\t{position}"
        for chromosome, position in positions
        for code in (("X", "XY", "PAR1", "PAR2") if chromosome == "X" else (chromosome,))
    }
    return study.workspace.write_lines("positions.tsv", lines)
