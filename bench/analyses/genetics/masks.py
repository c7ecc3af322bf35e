"""Reading of REGENIE's annotation, set list and mask files, which define gene burdens."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from riskbench.core.errors import UserError, format_names


@dataclass(frozen=True)
class MaskFiles:
    """The three files that define burden tests.

    Attributes:
        annotations: Lines of variant, gene and annotation category.
        sets: Lines of gene, chromosome, position and variants.
        masks: Lines of mask name and annotation categories.
        has_weights: Whether the annotations' fields after the third are weights. Otherwise a line
            of four fields has a protein domain before the category.
    """

    annotations: Path
    sets: Path
    masks: Path
    has_weights: bool = False

    def read_masks(self) -> dict[str, list[str]]:
        """Map each mask's name to its annotation categories."""
        masks: dict[str, list[str]] = {}
        for name, *categories in _iter_fields(self.masks, 2, "MASK KIND,KIND"):
            if masks.setdefault(name, categories) != categories:
                raise UserError(f"{self.masks.name} has several definitions of mask {name!r}.")
        return masks

    def iter_sets(self) -> Iterator[list[str]]:
        """Yield each gene, followed by its chromosome code, position and variants."""
        return _iter_fields(self.sets, 4, "GENE CHROMOSOME POSITION VARIANT,VARIANT")

    def iter_annotations(self) -> Iterator[list[str]]:
        """Yield the fields of each annotation; raise `UserError` if their number varies."""
        field_count = 0
        for fields in _iter_fields(self.annotations, 3, "VARIANT GENE KIND"):
            if len(fields) != (field_count := field_count or len(fields)):
                raise UserError(
                    f"{self.annotations.name} has {len(fields)} fields for {fields[0]}, and "
                    f"{field_count} on its first line. Give each line one category, and give a "
                    "domain on all lines or on none."
                )
            yield fields

    def get_category(self, labels: Sequence[str]) -> str:
        """Return the category among `labels`, an annotation's fields after variant and gene."""
        return labels[1 if len(labels) == 2 and not self.has_weights else 0]

    def read_gene_variants(
        self, genes: Sequence[str], mask: str | None = None
    ) -> dict[str, set[str]]:
        """Map each of `genes` to its variants in `mask`, or in any mask if it is None.

        Raises:
            UserError: `mask` or a gene is not defined, or a file is malformed.
        """
        masks = self.read_masks()
        if mask is not None and str(mask) not in masks:
            raise UserError(
                f"{self.masks.name} has no mask {mask!r}. It has {format_names(masks)}."
            )
        categories = {
            category
            for name in masks
            if mask is None or name == str(mask)
            for category in masks[name]
        }
        listed_variants = {row[0]: set(row[3:]) for row in self.iter_sets() if row[0] in genes}
        if missing_genes := [gene for gene in genes if gene not in listed_variants]:
            raise UserError(f"{self.sets.name} does not list {format_names(missing_genes)}.")
        variants_by_gene: dict[str, set[str]] = {gene: set() for gene in genes}
        for variant, gene, *labels in self.iter_annotations():
            if variant in listed_variants.get(gene, ()) and self.get_category(labels) in categories:
                variants_by_gene[gene].add(variant)
        return variants_by_gene


def _iter_fields(path: Path, min_field_count: int, line_format: str) -> Iterator[list[str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                fields = re.findall(r"[^\s,]+", line)
                if len(fields) >= min_field_count:
                    yield fields
                elif fields:
                    raise UserError(
                        f"{path.name}, line {number}: each line must be `{line_format}`."
                    )
    except UnicodeDecodeError as error:
        raise UserError(f"{path.name} is not UTF-8 text. Decompress or re-encode it.") from error
