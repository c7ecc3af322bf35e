"""Construction of REGENIE commands, and reading of their results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from riskbench.analyses.genetics.genotypes import GenotypeFile, match_people
from riskbench.analyses.genetics.regenie_formats import CHROMOSOME_NUMBERS, summarise_variants
from riskbench.analyses.genetics.regenie_inputs import (
    RegenieGenotypes,
    prepare_array,
    prepare_genotypes,
)
from riskbench.analyses.genetics.regenie_masks import build_burden_inputs, read_gene_chromosomes
from riskbench.analyses.genetics.results import get_chromosome_sort_key, read_burden, read_results
from riskbench.analyses.genetics.settings import Genetics
from riskbench.analyses.genetics.study import EngineInputs, GeneticStudy
from riskbench.analyses.genetics.traits import Traits
from riskbench.analyses.genetics.workspace import STEP_DIRECTORY, EngineStep
from riskbench.io.table import format_count

OUTPUT_PREFIX = "regenie"
# REGENIE adds the bin of singletons itself.
FREQUENCY_BINS = "0.00001,0.0001,0.001,0.01,0.1"


def plan_gwas_steps(study: GeneticStudy, traits: Traits) -> list[EngineStep]:
    """Plan one GWAS step per genotype file that has a variant that REGENIE can test."""
    files = list(_find_gwas_files(study.settings).values())
    arguments: list[object] = ["--firth", "--approx"] if traits.binary else []
    if any(file.may_be_imputed for file in files):
        arguments += ["--minINFO", study.settings.min_info]
    return _plan_association_steps(study, "gwas", traits, files, arguments)


def plan_burden_steps(study: GeneticStudy) -> list[EngineStep]:
    """Plan one step of burden tests per exome file that has a variant in a mask."""
    inputs = build_burden_inputs(
        study.settings.find_mask_files(), study.settings.find_files("exome")
    )
    arguments: list[object] = []
    for option, lines in inputs.lines.items():
        path = study.workspace.write_text(f"{option}.txt", "\n".join([*lines, ""]))
        arguments += [f"--{option}", path]
    arguments += ["--aaf-bins", FREQUENCY_BINS]
    return _plan_association_steps(study, "burden", study.signature_traits, inputs.files, arguments)


def read_gwas_results(study: GeneticStudy, paths: Sequence[Path]) -> pd.DataFrame:
    """Read one trait's `paths` from `plan_gwas_steps`, applying the MAF filter that REGENIE lacks.

    Returns:
        The table of `read_results`, in which `file` is the index in `genetics.genotypes`.
    """
    results = read_results(paths, study.settings.min_maf)
    files = _find_gwas_files(study.settings)
    results["file"] = np.array(list(files), np.int16)[results["file"].to_numpy()]
    is_y = np.zeros(len(results), bool)
    for index, file in files.items():
        if y_variants := summarise_variants(file).y_variants:
            rows = results[(results["chromosome"] == "X") & (results["file"] == index)]
            keys = zip(rows["position"], rows["variant"], strict=True)
            is_y[rows.index] = [key in y_variants for key in keys]
    return _restore_y_chromosome(results, pd.Series(is_y))


def read_burden_results(study: GeneticStudy, paths: Sequence[Path]) -> pd.DataFrame:
    """Return `read_burden` of one trait's `paths` from `plan_burden_steps`."""
    chromosomes = read_gene_chromosomes(study.settings.find_mask_files())
    results = read_burden(paths, chromosomes)
    return _restore_y_chromosome(results, results["gene"].map(chromosomes) == "Y")


def describe_exclusions(settings: Genetics) -> str | None:
    """Return a sentence that counts the variants and genes that REGENIE cannot test, if any."""
    counts = {}
    if settings.engine == "regenie":
        summaries = map(summarise_variants, settings.find_files("genotypes"))
        counts["GWAS variant"] = sum(summary.excluded_count for summary in summaries)
    if settings.runs_burden_tests:
        summaries = map(summarise_variants, settings.find_files("exome"))
        counts["exome variant"] = sum(summary.excluded_count for summary in summaries)
        chromosomes = read_gene_chromosomes(settings.find_mask_files()).values()
        counts["gene"] = sum(name not in CHROMOSOME_NUMBERS for name in chromosomes)
    if not (parts := [format_count(count, noun) for noun, count in counts.items() if count]):
        return None
    return (
        "REGENIE tests only biallelic variants on chromosomes 1 to 22, X and Y. "
        f"Excluded: {', '.join(parts)}."
    )


def find_result(study: GeneticStudy, step: EngineStep, key: str) -> Path:
    """Return the association output of `step` for the trait `key`."""
    gzipped = "--gz" in step.arguments
    return study.workspace.find_output(step, f"{OUTPUT_PREFIX}_{key}.regenie{'.gz' * gzipped}")


def _plan_association_steps(
    study: GeneticStudy,
    name: str,
    traits: Traits,
    files: Sequence[GenotypeFile],
    arguments: Sequence[object],
) -> list[EngineStep]:
    """Plan REGENIE's step 2 for each of `files`.

    Step 1 uses every sample on the array, so that the GWAS and the burden tests share it.
    """
    array = study.settings.find_array_file()
    people = study.select_samples([array])
    match_people(people["IID"], [array, *files])  # REGENIE would drop those whose FID differs
    inputs = study.write_inputs(traits, people)

    def plan_step(
        name: str,
        number: int,
        genotypes: RegenieGenotypes,
        step_arguments: list[object],
        *after: EngineStep,
    ) -> EngineStep:
        all_arguments = [
            *("--step", number, *genotypes.arguments),
            *_build_model_arguments(study, inputs, traits.binary),
            *step_arguments,
            *("--out", f"{STEP_DIRECTORY}/{OUTPUT_PREFIX}"),
        ]
        program = study.settings.get_program("regenie")
        return study.workspace.plan_step(
            name, program, all_arguments, genotypes.input_files, [*after, *genotypes.steps]
        )

    filters, ridge_options = _split_variant_filters(study.settings.regenie_step1_options)
    phenotyped = people[traits.values.loc[people.index].notna().any(axis=1)]
    ridge_arguments = [
        *("--bsize", 1000, "--lowmem", "--lowmem-prefix", f"{STEP_DIRECTORY}/tmp"),
        # Absolute paths in the list of predictions break on a space, or if the workspace moves.
        "--use-relative-path",
        *ridge_options,
    ]
    ridge_step = plan_step(
        "ridge", 1, prepare_array(study, array, phenotyped, filters), ridge_arguments
    )
    association_arguments = [
        *("--bsize", 400, "--pred", ridge_step.directory / f"{OUTPUT_PREFIX}_pred.list"),
        *arguments,
        *study.settings.regenie_options,
    ]
    return [
        plan_step(name, 2, genotypes, association_arguments, ridge_step)
        for genotypes in (prepare_genotypes(study, file, inputs.people) for file in files)
    ]


def _find_gwas_files(settings: Genetics) -> dict[int, GenotypeFile]:
    """Return the files with a testable variant, by their index in `genetics.genotypes`."""
    files = enumerate(settings.find_files("genotypes"))
    return {index: file for index, file in files if summarise_variants(file).testable_count}


def _split_variant_filters(options: Sequence[object]) -> tuple[list[object], list[object]]:
    """Split `options` into `--extract` and `--exclude`, which PLINK 2 applies, and the rest."""
    filters: list[object] = []
    remaining: list[object] = []
    target = remaining
    for word in map(str, options):
        if word.startswith("--"):
            target = filters if word.split("=")[0] in ("--extract", "--exclude") else remaining
        target.extend(word.split("=", 1) if word.startswith("--") else [word])
    return filters, remaining


def _restore_y_chromosome(results: pd.DataFrame, is_y: "pd.Series[bool]") -> pd.DataFrame:
    """Set `chromosome` to Y where `is_y`, since REGENIE reports X and Y alike as 23."""
    if not is_y.any():
        return results
    names = sorted({*results["chromosome"].cat.categories, "Y"}, key=get_chromosome_sort_key)
    chromosomes = results["chromosome"].cat.set_categories(names).mask(is_y, "Y")
    return results.assign(chromosome=chromosomes.cat.remove_unused_categories())


def _build_model_arguments(study: GeneticStudy, inputs: EngineInputs, binary: bool) -> list[object]:
    return [
        *("--phenoFile", inputs.phenotypes),
        *(("--covarFile", inputs.covariates) if inputs.covariates else ()),
        *(["--bt"] if binary else ["--apply-rint"] * study.settings.rank_normalise),
    ]
