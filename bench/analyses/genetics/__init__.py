"""Genetic analysis of signatures with external engines: PLINK 2, REGENIE and LDSC.

Each step takes a `GeneticStudy` or a table, and returns a table.
"""

from riskbench.analyses.genetics.agreement import gene_burdens, three_way
from riskbench.analyses.genetics.association import gwas
from riskbench.analyses.genetics.burden import burden_tests, select_top_tests
from riskbench.analyses.genetics.by_disease import (
    lead_cells,
    leads_by_disease,
    overlaps,
    signature_only,
)
from riskbench.analyses.genetics.genes import nearest_genes, read_genes
from riskbench.analyses.genetics.ldsc import compute_liability_factor, heritability
from riskbench.analyses.genetics.loci import inflation, lead_variants, manhattan_points, qq_points
from riskbench.analyses.genetics.results import read_burden, read_results
from riskbench.analyses.genetics.settings import Genetics
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.genetics.workspace import EngineMissing

__all__ = [
    "EngineMissing",
    "GeneticStudy",
    "Genetics",
    "burden_tests",
    "compute_liability_factor",
    "gene_burdens",
    "gwas",
    "heritability",
    "inflation",
    "lead_cells",
    "lead_variants",
    "leads_by_disease",
    "manhattan_points",
    "nearest_genes",
    "overlaps",
    "qq_points",
    "read_burden",
    "read_genes",
    "read_results",
    "select_top_tests",
    "signature_only",
    "three_way",
]
