"""Comparison of two fits to the same people, such as fits with and without PCs."""

import numpy as np
import pandas as pd

from riskbench.analyses.alignment import align_signatures, match_signatures, select_with_nan
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.loadings import Loadings
from riskbench.analyses.names import Names
from riskbench.analyses.stability import ALL_SIGNATURES_LABEL
from riskbench.analyses.statistics import build_long_table, compute_correlation
from riskbench.modeling.signatures import Signatures

WHOLE_COHORT_LABEL = "Everyone"


def compute_phi_agreement(first: Signatures, second: Signatures, names: Names) -> pd.DataFrame:
    """Measure the agreement of φ and ψ between the matched signatures of `first` and `second`.

    Most of the variance of φ is each disease's overall rate, which any two fits share, so the
    correlation of ψ is the stricter measure.

    Returns:
        Columns `signature, phi_correlation, mean_absolute_difference, psi_correlation`. The first
            row pools all signatures.

    Raises:
        MissingInputError: The fits have no ages in common.
    """
    aligned_second, rows = align_signatures(second, first), []
    signature_slices = {
        name: slice(index, index + 1) for index, name in enumerate(names.signatures)
    }
    for name, columns in {ALL_SIGNATURES_LABEL: slice(None), **signature_slices}.items():
        phi = first.phi[..., columns], aligned_second.phi[..., columns]
        if np.isfinite(phi[1]).any():
            psi = compute_correlation(first.psi[:, columns], aligned_second.psi[:, columns])
            rows.append((name, compute_correlation(*phi), np.nanmean(np.abs(phi[0] - phi[1])), psi))
    if not rows:
        raise MissingInputError("The two fits have no ages in common.")
    headers = ["signature", "phi_correlation", "mean_absolute_difference", "psi_correlation"]
    return pd.DataFrame(rows, columns=headers)


def compute_theta_shifts(
    first: tuple[Signatures, Loadings],
    second: tuple[Signatures, Loadings],
    names: Names,
) -> pd.DataFrame:
    """Return mean θ in `first` minus that in `second`, as `group, signature, shift, n`.

    Means are over the ages common to both fits. Both loadings must cover the same people and
    groups.
    """
    first_loadings, second_loadings = first[1], second[1]
    _, first_ages, second_ages = np.intersect1d(
        np.floor(first_loadings.ages), np.floor(second_loadings.ages), return_indices=True
    )
    matches = match_signatures(first[0], second[0])
    means = [
        {WHOLE_COHORT_LABEL: loadings.reference, **loadings.by_group}
        for loadings in (first_loadings, second_loadings)
    ]
    shift = [
        theta[first_ages].mean(0) - select_with_nan(means[1][group][second_ages].mean(0), matches)
        for group, theta in means[0].items()
    ]
    sizes = {WHOLE_COHORT_LABEL: len(first_loadings.mean), **first_loadings.group_sizes}
    table = build_long_table(
        {"group": list(means[0]), "signature": names.signatures}, shift=np.stack(shift)
    )
    return table.assign(n=table["group"].map(sizes)).dropna().reset_index(drop=True)
