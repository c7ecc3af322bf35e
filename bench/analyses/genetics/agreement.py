"""The three-way check: concordance of a gene's disease associations with each signature's ψ."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from riskbench.analyses.genetics import plink
from riskbench.analyses.genetics.genotypes import GenotypeFile
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.core.arrays import Floats
from riskbench.core.errors import UserError

PERMUTATION_COUNT = 1999
MIN_DISEASES = 4
# Copies of the first allele for each 2-bit genotype code of a .bed file.
ALLELE_COUNT_BY_CODE = np.array([2, np.nan, 1, 0], np.float32)
GENOTYPES_BY_BYTE = ALLELE_COUNT_BY_CODE[(np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3]


def gene_burdens(study: GeneticStudy, genes: Sequence[str]) -> pd.DataFrame:
    """Count each person's minor alleles over the rare variants of each of `genes`.

    Returns:
        One column per gene, indexed by cohort row. A missing genotype counts as 0, and a person
            absent from a gene's file has NaN.

    Raises:
        UserError: The genotypes have no variant that is in a mask.
        EngineMissing: PLINK 2 is not installed.
    """
    settings, workspace = study.settings, study.workspace
    variants = settings.find_mask_files().read_gene_variants(genes, settings.check_mask)
    files = settings.require_files("exome")
    requested_variants = set[str]().union(*variants.values())
    people = study.select_samples(files)
    keep_file = workspace.write_table("people.tsv", people)
    # PLINK fails if asked for variants that a file lacks, so each file's are listed first.
    listing_steps = [
        plink.plan_file_step(study, "variants", file, keep_file, ["--write-snplist"])
        for file in files
    ]
    workspace.run_steps(listing_steps)
    steps = []
    for file, listing_step in zip(files, listing_steps, strict=True):
        with workspace.find_output(listing_step, "*.snplist").open(
            encoding="utf-8"
        ) as variant_lines:
            present = requested_variants.intersection(map(str.strip, variant_lines))
        if present:
            arguments = ["--extract", workspace.write_lines("variants.txt", present), "--make-bed"]
            steps.append(plink.plan_file_step(study, "rare", file, keep_file, arguments))
    if not steps:
        raise UserError(
            f"The genotypes have no variant of {genes[0]} that is in a mask. The ids in "
            f"{settings.find_mask_files().sets.name} and the annotations must be those of the "
            "genotypes."
        )
    workspace.run_steps(steps)
    burdens = pd.DataFrame(0.0, people.index, list(variants), np.float32)
    for step in steps:
        file_burdens = _read_gene_burdens(
            workspace.find_output(step, "*.bed"), variants, settings.check_maf
        )
        burdens[file_burdens.columns] += file_burdens.reindex(people["IID"]).to_numpy()
    return burdens


def three_way(study: GeneticStudy, burdens: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Correlate each gene's `burdens` with the diseases, and those correlations with ψ.

    Returns:
        Two tables. The first, `gene, n, carriers, signature, r, p`, has the correlation across
            diseases with each signature's ψ. Diseases are correlated, so its one-sided `p` is from
            permuting burden across people. The second, `gene, disease, r`, has the correlation of
            burden with case status.
    """
    signatures, pairs, by_disease = study.signatures, [], []
    signature_indices = [
        k for k in study.signature_indices if k < signatures.psi.shape[1] - 1
    ]  # omit healthy
    names = [study.names.signatures[k] for k in signature_indices]
    events = study.cohort.diagnoses.select(signatures.diseases)
    shape = events.n_people, len(signatures.diseases)
    diagnosis_matrix = csr_array((np.ones(len(events)), (events.person, events.kind)), shape)
    for gene, column in burdens.items():
        burden = column.dropna()
        case_matrix, counts = diagnosis_matrix[burden.index.to_numpy()], burden.to_numpy(float)
        case_counts: Floats = case_matrix.sum(axis=0)
        disease_indices = np.flatnonzero(
            np.minimum(case_counts, len(counts) - case_counts) >= study.settings.min_cases
        )
        gene_summary = {"gene": gene, "n": len(counts), "carriers": np.count_nonzero(counts)}
        r = p = np.full(len(signature_indices), np.nan)
        if counts.std() and len(disease_indices) >= MIN_DISEASES:
            correlations = _compute_permuted_correlations(counts, case_matrix[:, disease_indices])
            agreement = (
                _normalise_rows(correlations)
                @ _normalise_rows(signatures.psi[disease_indices][:, signature_indices].T).T
            )
            r, p = agreement[0], (agreement >= agreement[0] - 1e-12).mean(axis=0)
            diseases = [
                study.names.diseases[signatures.diseases[index]] for index in disease_indices
            ]
            by_disease += [(gene, *row) for row in zip(diseases, correlations[0], strict=True)]
        for row in zip(names, r, p, strict=True):
            pairs.append({**gene_summary, **dict(zip(("signature", "r", "p"), row, strict=True))})
    return pd.DataFrame(pairs), pd.DataFrame(by_disease, columns=["gene", "disease", "r"])


def _read_gene_burdens(bed: Path, variants: Mapping[str, set[str]], max_maf: float) -> pd.DataFrame:
    """Return the burdens, indexed by IID, of the genes that have a variant in `bed`."""
    ids = GenotypeFile(bed, bed.with_suffix(".fam")).read_samples()["IID"]
    burdens: dict[str, Floats] = {}
    for variant, calls in _iter_genotypes(bed, len(ids)):
        is_called = np.isfinite(calls)
        frequency = calls[is_called].sum() / max(2 * int(is_called.sum()), 1)
        minor_counts = np.nan_to_num(calls if frequency <= 0.5 else 2 - calls)
        is_rare = min(frequency, 1 - frequency) <= max_maf
        for gene in (gene for gene, gene_variants in variants.items() if variant in gene_variants):
            burdens[gene] = burdens.get(gene, 0) + minor_counts * is_rare
    return pd.DataFrame(burdens, ids)


def _iter_genotypes(bed: Path, person_count: int) -> Iterator[tuple[str, Floats]]:
    lines = bed.with_suffix(".bim").read_text(encoding="utf-8").splitlines()
    packed = np.memmap(bed, np.uint8, "r", offset=3).reshape(len(lines), -1)
    for line, row in zip(lines, packed, strict=True):
        yield line.split()[1], GENOTYPES_BY_BYTE[row].ravel()[:person_count]


def _compute_permuted_correlations(burden: Floats, case_matrix: "csr_array[np.float64]") -> Floats:
    """Return Pearson's r with each disease: row 0 for `burden`, then one row per permutation."""
    carriers, rng = np.flatnonzero(burden), np.random.default_rng(0)
    permuted_rows = (
        rng.choice(len(burden), len(carriers), replace=False) for _ in range(PERMUTATION_COUNT)
    )
    rows = np.concatenate([carriers, *permuted_rows])
    starts = np.arange(PERMUTATION_COUNT + 2) * len(carriers)
    shuffled = csr_array(
        (np.tile(burden[carriers], PERMUTATION_COUNT + 1), rows, starts),
        (PERMUTATION_COUNT + 1, len(burden)),
    )
    prevalence = case_matrix.sum(axis=0) / len(burden)
    covariance = (shuffled @ case_matrix).toarray() / len(burden) - burden.mean() * prevalence
    return covariance / (burden.std() * np.sqrt(prevalence * (1 - prevalence)))


def _normalise_rows(rows: Floats) -> Floats:
    """Centre `rows` and scale them to unit norm, so that dot products are correlations.

    A constant row becomes 0.
    """
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
