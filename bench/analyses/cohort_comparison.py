"""Replication of disease-to-signature assignments between two cohorts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics.cluster import contingency_matrix

from riskbench.analyses.alignment import find_shared_diseases
from riskbench.analyses.names import Names
from riskbench.analyses.parameters import tabulate_hazard_curves
from riskbench.core.arrays import Floats, Ints
from riskbench.modeling.signatures import Signatures

PERMUTATION_COUNT = 200
COHORT_LABELS = ("first", "second")


@dataclass(frozen=True, eq=False)
class CohortComparison:
    """Agreement of two fits on their shared diseases and the signatures assigned any of them.

    Attributes:
        confusion: Columns `signature, second_signature, share`; `share` sums to 1 per `signature`.
        preservation: Columns `signature, second_signature, diseases, preservation`, where
            `preservation` is the signature's largest `share`.
        curves: Columns `cohort, code, disease, age, signature, phi` for diseases assigned to both a
            signature and its best match, under the first cohort's signature name.
        median: Median preservation over signatures.
        null_median: Mean of that median over random permutations of the diseases.
    """

    confusion: pd.DataFrame
    preservation: pd.DataFrame
    curves: pd.DataFrame
    median: float
    null_median: float


def two_cohorts(
    first: Signatures, second: Signatures, names: Names, second_names: Names, seed: int = 0
) -> CohortComparison:
    """Compare the disease assignments of fits `first` and `second`; `seed` seeds the permutations.

    Raises:
        MissingInputError: The fits share fewer than two diseases.
    """
    first_indices, second_indices = find_shared_diseases(first, second)
    rows = first.primary_signatures[first_indices]
    columns = second.primary_signatures[second_indices]
    shares = pd.crosstab(rows, columns, normalize="index")
    best_matches = shares.idxmax(axis=1)
    labels = np.take(names.signatures, shares.index)
    preservation = pd.DataFrame(
        {
            "signature": labels,
            "second_signature": np.take(second_names.signatures, best_matches),
            "diseases": np.bincount(rows)[shares.index],
            "preservation": shares.max(axis=1).to_numpy(),
        }
    )
    # Order the columns by each row's best match, so that agreement lies on the diagonal.
    order = list(dict.fromkeys([*best_matches, *shares.columns]))
    confusion = pd.DataFrame(
        {
            "signature": labels.repeat(len(order)),
            "second_signature": np.tile(np.take(second_names.signatures, order), len(labels)),
            "share": shares[order].to_numpy().ravel(),
        }
    )

    concordant_codes = np.take(
        first.diseases, first_indices[columns == best_matches[rows].to_numpy()]
    )
    cohort_curves = [
        tabulate_hazard_curves(*arguments).query("holds")
        for arguments in [(first, names), (second, second_names)]
    ]
    signature_by_code = cohort_curves[0].groupby("code")["signature"].first()
    curves = pd.concat(
        dict(zip(COHORT_LABELS, cohort_curves, strict=True)), names=["cohort"]
    ).reset_index(level=0)
    curves = (
        curves[curves["code"].isin(concordant_codes)]
        .drop(columns=["holds", "hazard"])
        .reset_index(drop=True)
    )
    curves["signature"] = curves["code"].map(signature_by_code)

    rng = np.random.default_rng(seed)
    null_medians = [
        np.median(_compute_preservation(rows, rng.permutation(columns)))
        for _ in range(PERMUTATION_COUNT)
    ]
    median = float(preservation["preservation"].median())
    return CohortComparison(confusion, preservation, curves, median, float(np.mean(null_medians)))


def _compute_preservation(rows: Ints, columns: Ints) -> Floats:
    counts = contingency_matrix(rows, columns)
    return counts.max(1) / counts.sum(1)
