"""Conversion of genotype files for REGENIE, and selection of the variants of its step 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from riskbench.analyses.genetics import plink
from riskbench.analyses.genetics.genotypes import SIDECAR_SUFFIXES, GenotypeFile
from riskbench.analyses.genetics.regenie_formats import (
    convert_samples,
    has_unique_ids,
    summarise_variants,
)
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.genetics.variant_files import iter_lines
from riskbench.analyses.genetics.workspace import EngineStep

PGEN_OUTPUT = ("--make-pgen", "pvar-cols=", "psam-cols=fid,sex")
CONVERSION_ARGUMENTS = (
    *("--chr", "1-22,X,Y,XY,PAR1,PAR2", "--max-alleles", 2),
    *("--sort-vars", "--output-chr", "MT", *PGEN_OUTPUT),
)
# A variant that is heterozygous in everyone has a high allele count, but no variance.
ARRAY_FILTERS = ("--autosome", "--nonfounders", "--geno", 0.1, "--hwe", "1e-15", "keep-fewhet")
MIN_ARRAY_INFO = 0.3
#: Bounds of the minor allele count of step 1. The upper one is from REGENIE's FAQ.
MIN_ALLELE_COUNT, MAX_ALLELE_COUNT = 5, 100
PEOPLE_PER_ALLELE = 500


@dataclass(frozen=True)
class RegenieGenotypes:
    """Genotypes in a format that REGENIE accepts.

    Attributes:
        arguments: The arguments that name them.
        input_files: The user's files, whose size and modification time identify a step.
        steps: The PLINK 2 steps that must finish first.
    """

    arguments: tuple[object, ...]
    input_files: tuple[Path, ...]
    steps: tuple[EngineStep, ...] = ()


def prepare_genotypes(study: GeneticStudy, file: GenotypeFile, people: Path) -> RegenieGenotypes:
    """Return `file` as it is, with converted sidecar files, or as a planned copy by PLINK 2.

    Only a file whose variants REGENIE would refuse is copied, for the samples listed in `people`.
    """
    if not summarise_variants(file).is_accepted:
        return _describe_copy(_plan_conversion(study, file, people))
    sample_text = convert_samples(file)
    if file.path.suffix == ".bgen":
        samples = file.samples
        if sample_text is not None:
            samples = study.workspace.write_text("genotypes.sample", sample_text)
        arguments = ("--bgen", file.path, "--sample", samples, *["--ref-first"] * file.ref_first)
        return RegenieGenotypes(arguments, file.files)
    prefix = file.path.with_suffix("")
    if sample_text is not None or file.variants.suffix == ".zst":
        directory = study.workspace.write_directory(
            "genotypes", file.files, lambda path: _link_fileset(file, sample_text, path)
        )
        prefix = directory / "genotypes"
    return RegenieGenotypes((f"--{file.path.suffix[1:]}", prefix), file.files)


def prepare_array(
    study: GeneticStudy, file: GenotypeFile, people: pd.DataFrame, filters: list[object]
) -> RegenieGenotypes:
    """Return the array `file` for step 1, restricted to variants that vary among `people`.

    Args:
        study: The genetic study.
        file: The array genotypes.
        people: `FID` and `IID` of the people with a phenotype.
        filters: Further PLINK 2 arguments that select variants by id.
    """
    keep_file = study.workspace.write_table("people.tsv", people)
    allele_count = min(max(len(people) // PEOPLE_PER_ALLELE, MIN_ALLELE_COUNT), MAX_ALLELE_COUNT)
    arguments: list[object] = [*ARRAY_FILTERS, "--mac", allele_count, "--write-snplist"]
    if file.may_be_imputed:
        arguments += ["--mach-r2-filter", MIN_ARRAY_INFO]
    is_unique = has_unique_ids(file)
    if is_unique and summarise_variants(file).is_accepted:
        genotypes = prepare_genotypes(study, file, keep_file)
        step = plink.plan_file_step(study, "array", file, keep_file, [*arguments, *filters])
    else:
        copy_step = _plan_conversion(study, file, keep_file, *filters)
        if not is_unique:  # REGENIE would use only the first variant with each id
            renaming = ["--set-all-var-ids", "@:#", "--rm-dup", "force-first", *PGEN_OUTPUT]
            copy_step = _plan_step_on_copy(study, "renamed", copy_step, renaming)
        genotypes = _describe_copy(copy_step)
        step = _plan_step_on_copy(study, "array", copy_step, arguments)
    variant_list = step.directory / f"{plink.OUTPUT_PREFIX}.snplist"
    return RegenieGenotypes(
        (*genotypes.arguments, "--extract", variant_list), genotypes.input_files, (step,)
    )


def _plan_conversion(
    study: GeneticStudy, file: GenotypeFile, people: Path, *filters: object
) -> EngineStep:
    return plink.plan_file_step(study, "converted", file, people, [*CONVERSION_ARGUMENTS, *filters])


def _plan_step_on_copy(
    study: GeneticStudy, name: str, copy_step: EngineStep, arguments: Sequence[object]
) -> EngineStep:
    prefix = copy_step.directory / plink.OUTPUT_PREFIX
    return plink.plan_step(study, name, ["--pfile", prefix, *arguments], [copy_step])


def _describe_copy(copy_step: EngineStep) -> RegenieGenotypes:
    return RegenieGenotypes(("--pgen", copy_step.directory / plink.OUTPUT_PREFIX), (), (copy_step,))


def _link_fileset(file: GenotypeFile, sample_text: str | None, directory: Path) -> None:
    """Link to `file` from `directory`, next to sidecar files in REGENIE's format."""
    genotypes, variants, samples = (
        directory / f"genotypes{suffix}"
        for suffix in (file.path.suffix, *SIDECAR_SUFFIXES[file.path.suffix])
    )
    genotypes.symlink_to(file.path)
    with variants.open("w", encoding="utf-8") as variant_file:
        variant_file.writelines(iter_lines(file.variants))
    samples.write_text(sample_text or file.samples.read_text(encoding="utf-8"), encoding="utf-8")
