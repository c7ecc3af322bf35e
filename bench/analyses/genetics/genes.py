"""Reading of gene coordinates, and annotation of variants with the nearest gene."""

from pathlib import Path

import numpy as np
import pandas as pd

from riskbench.analyses.genetics.results import normalise_chromosome
from riskbench.core.errors import UserError
from riskbench.io import values
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import read_table, require_file

# The canonical header, then the aliases of Ensembl's BioMart and UCSC's Table Browser.
COLUMN_ALIASES = {
    "gene": ("gene", "gene_name", "symbol", "gene_symbol", "hgnc_symbol", "name2", "name"),
    "chromosome": (
        *("chromosome", "chr", "chrom", "#chrom", "#chr"),
        *("chromosome/scaffold_name", "chromosome_name"),
    ),
    "start": ("start", "gene_start", "gene_start_(bp)", "start_position", "txstart", "chromstart"),
    "end": ("end", "stop", "gene_end", "gene_end_(bp)", "end_position", "txend", "chromend"),
}


def read_genes(file: str | Path) -> pd.DataFrame:
    """Read `gene, chromosome, start, end` from `file`, skipping rows without a gene name.

    Raises:
        UserError: A column is missing, or a named gene has invalid coordinates.
    """
    expected = [key for keys in COLUMN_ALIASES.values() for key in keys]
    # Positions are integers, so a comma is never a decimal separator.
    table = read_table(
        require_file("genetics.genes", file), expected, ParseOptions(decimal="point")
    )
    gene, chromosome, start, end = (_find_column(table, name) for name in COLUMN_ALIASES)
    genes = pd.DataFrame(
        {
            "gene": values.to_categorical(table[gene]),
            "chromosome": values.map_categories(
                values.to_categorical(table[chromosome]), normalise_chromosome
            ),
            "start": values.parse_numbers(table, start),
            "end": values.parse_numbers(table, end),
        }
    )
    has_name = genes["gene"].notna().to_numpy()
    if not has_name.any():
        raise UserError(f"{table.name} has no gene names. It needs one row per gene.")
    remedy = "Give each gene its chromosome, and its first and last base as integers."
    table.reject_rows(
        chromosome, has_name & genes["chromosome"].isna().to_numpy(), "no value", remedy
    )
    for key, name in ((start, "start"), (end, "end")):
        position = genes[name].to_numpy()
        # Spreadsheets save 55039548 as 5.5E+07, which loses precision.
        is_rounded = values.match_strings(
            values.normalize_strings(table[key]), r"^\d[.,]\d{0,4}E\+"
        )
        is_invalid = ~(position >= 0) | (position % 1 != 0) | is_rounded
        table.reject_rows(key, has_name & is_invalid, "no exact position", remedy)
    table.reject_rows(
        end, has_name & (genes["end"] < genes["start"]).to_numpy(), "end < start", remedy
    )
    dtypes = {"gene": object, "chromosome": object, "start": np.int64, "end": np.int64}
    return genes[has_name].astype(dtypes).reset_index(drop=True)


def nearest_genes(variants: pd.DataFrame, genes: pd.DataFrame) -> pd.DataFrame:
    """Add the nearest `gene` to `variants`, and `gene_distance` in bases (0 within the gene).

    Tied genes are all listed, separated by commas.
    """
    genes_by_chromosome = dict(list(genes.groupby("chromosome")))
    names, distances = [], []
    for chromosome, position in zip(variants["chromosome"], variants["position"], strict=True):
        candidates = genes_by_chromosome.get(chromosome, genes[:0])
        gaps = np.maximum(
            np.maximum(candidates["start"] - position, position - candidates["end"]), 0
        )
        names.append(", ".join(sorted(set(candidates["gene"][gaps == gaps.min()]))))
        distances.append(gaps.min())
    return variants.assign(gene=names, gene_distance=pd.array(distances, "Int64"))


def _find_column(table: Table, name: str) -> str:
    for key in COLUMN_ALIASES[name]:
        if key in table:
            return key
    raise table.make_missing_column_error(repr(name))
