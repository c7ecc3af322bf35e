"""Gene-based rare-variant burden tests of each signature, with REGENIE."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskbench.analyses.genetics import regenie
from riskbench.analyses.genetics.study import GeneticStudy

EXOME_WIDE_THRESHOLD = 2.5e-6


def burden_tests(study: GeneticStudy) -> pd.DataFrame:
    """Run the burden tests of `study`, and return `select_top_tests` of all signatures."""
    steps = regenie.plan_burden_steps(study)
    study.workspace.run_steps(steps)
    return select_top_tests(
        (
            name,
            regenie.read_burden_results(
                study, [regenie.find_result(study, step, key) for step in steps]
            ),
        )
        for key, name in study.signature_traits.names.items()
    )


def select_top_tests(results: Iterable[tuple[str, pd.DataFrame]]) -> pd.DataFrame:
    """Select the most significant domain, mask and frequency bin of each gene and signature.

    Args:
        results: Pairs of a signature name and its `read_burden` table.

    Returns:
        The selected rows, with `significant` (P < 2.5e-6), `jointly` (also P < 0.05 / (genes x
            signatures)) and `masks`, the number of the gene's masks that are significant in any
            bin.
    """
    tables = []
    for signature, tests in results:
        tests = tests.assign(significant=tests["log10p"] > -np.log10(EXOME_WIDE_THRESHOLD))
        mask_counts = tests[tests["significant"]].groupby("gene")["mask"].nunique()
        top_tests = tests.sort_values("log10p", ascending=False, kind="stable").drop_duplicates(
            "gene"
        )
        top_tests.insert(0, "signature", signature)
        tables.append(
            top_tests.assign(masks=top_tests["gene"].map(mask_counts).fillna(0).astype(int))
        )
    table = pd.concat(tables, ignore_index=True).drop(columns="file")
    study_wide_threshold = compute_study_wide_threshold(table["gene"].nunique(), len(tables))
    return table.assign(
        jointly=table["significant"] & (table["log10p"] > -np.log10(study_wide_threshold))
    )


def compute_study_wide_threshold(gene_count: int, signature_count: int) -> float:
    """Return the Bonferroni threshold for `gene_count` x `signature_count` tests."""
    return 0.05 / max(gene_count * signature_count, 1)
