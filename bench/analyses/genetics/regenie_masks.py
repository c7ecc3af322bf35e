"""Validation of the annotation, set list and mask files, and their conversion for REGENIE."""

from collections.abc import Sequence
from dataclasses import dataclass

from riskbench.analyses.genetics.genotypes import GenotypeFile
from riskbench.analyses.genetics.masks import MaskFiles
from riskbench.analyses.genetics.regenie_formats import CHROMOSOME_NUMBERS
from riskbench.analyses.genetics.results import normalise_chromosome
from riskbench.analyses.genetics.variant_files import iter_variants
from riskbench.core.errors import UserError

#: REGENIE's category for a variant that is in a set but has no annotation.
UNANNOTATED_CATEGORY = "NULL"


@dataclass(frozen=True)
class BurdenInputs:
    """The inputs of burden tests, as REGENIE accepts them.

    Attributes:
        lines: The lines of the annotation, set list and mask files, by REGENIE's option.
        files: The exome files that have a variant in a mask. REGENIE refuses any other.
    """

    lines: dict[str, list[str]]
    files: list[GenotypeFile]


def read_gene_chromosomes(masks: MaskFiles) -> dict[str, str]:
    """Map each gene of the set list to the canonical name of its chromosome."""
    return {gene: normalise_chromosome(code) for gene, code, *_ in masks.iter_sets()}


def build_burden_inputs(masks: MaskFiles, files: Sequence[GenotypeFile]) -> BurdenInputs:
    """Convert `masks`, omitting genes outside chromosomes 1 to 22, X and Y, and select `files`.

    Raises:
        UserError: A mask file is malformed, a genotyped variant has two annotations for one gene,
            or no genotyped variant is in a mask.
    """
    annotations, conflicts = dict[tuple[str, str], list[str]](), dict[str, str]()
    for variant, gene, *labels in masks.iter_annotations():
        if annotations.setdefault((variant, gene), labels) != labels:
            conflicts[variant] = gene
    definitions = masks.read_masks()
    categories = set[str]().union(*definitions.values())
    set_lines, masked_variants = [], set[str]()
    for gene, code, position, *variants in masks.iter_sets():
        if not position.isdecimal():
            raise UserError(f"{masks.sets.name}: {gene} has position {position!r}, not an integer.")
        if number := CHROMOSOME_NUMBERS.get(normalise_chromosome(code)):
            set_lines.append(f"{gene} {number} {position} {','.join(variants)}")
            for variant in variants:
                labels = annotations.get((variant, gene), [UNANNOTATED_CATEGORY])
                if masks.get_category(labels) in categories:
                    masked_variants.add(variant)
    for file in files if conflicts else ():
        for _, _, variant, _ in iter_variants(file):
            if variant in conflicts:
                raise UserError(
                    f"{masks.annotations.name} gives {variant} several annotations for "
                    f"{conflicts[variant]}. REGENIE needs one per variant and gene."
                )
    used_files = [
        file
        for file in files
        if any(
            variant in masked_variants and allele_count == 2
            for _, _, variant, allele_count in iter_variants(file)
        )
    ]
    if not used_files:
        raise UserError(
            f"No genotyped variant on chromosomes 1 to 22, X or Y is in a mask. The variant ids in "
            f"{masks.sets.name} and {masks.annotations.name} must be those of the genotypes, and "
            f"the categories in {masks.masks.name} those of the annotations."
        )
    lines = {
        "anno-file": [" ".join([*key, *labels]) for key, labels in annotations.items()],
        "set-list": set_lines,
        "mask-def": [f"{name} {','.join(names)}" for name, names in definitions.items()],
    }
    return BurdenInputs(lines, used_files)
