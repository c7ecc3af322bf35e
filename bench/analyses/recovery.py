"""Recovery of the true parameters of `paper_simulation` by a fit."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from riskbench.analyses.alignment import align_signatures
from riskbench.analyses.statistics import compute_correlation
from riskbench.cohorts.paper_simulation import FIRST_AGE, PaperTruth
from riskbench.core.arrays import Floats
from riskbench.modeling.signatures import Signatures


def recovery(signatures: Signatures, truth: PaperTruth) -> pd.DataFrame:
    """Compare `signatures` with `truth`: ARI and NMI of the clusters, and correlations of φ and Γ.

    A disease too rare to be in the fit counts as misclassified. Each disease's mean curve dominates
    φ, so `phi_between_signatures` removes it. Γ is centred over signatures, since θ is invariant to
    a common shift in λ.

    Returns:
        Columns `measure, value`.
    """
    signature_by_code = dict(zip(signatures.diseases, signatures.primary_signatures, strict=True))
    fitted_clusters = [
        signature_by_code.get(code, -1 - index) for index, code in enumerate(truth.codes)
    ]
    true_signatures = as_signatures(truth)
    fitted = align_signatures(signatures, true_signatures)
    # The simulator has no healthy signature, and may have more disease signatures than the fit.
    matched_indices = np.flatnonzero(np.isfinite(fitted.psi[:, :-1]).any(0))
    phi = true_signatures.phi[..., matched_indices], fitted.phi[..., matched_indices]
    gamma = true_signatures.gamma[:, matched_indices], fitted.gamma[:, matched_indices]
    values = {
        "ari": adjusted_rand_score(truth.cluster, fitted_clusters),
        "nmi": normalized_mutual_info_score(truth.cluster, fitted_clusters),
        "phi": compute_correlation(*phi),
        "phi_between_signatures": compute_correlation(*map(_centre_over_signatures, phi)),
        "gamma": compute_correlation(*map(_centre_over_signatures, gamma)),
    }
    return pd.DataFrame({"measure": list(values), "value": list(values.values())})


def as_signatures(truth: PaperTruth) -> Signatures:
    """Convert `truth` to `Signatures`, with ψ as membership and NaN for the healthy signature."""

    def with_healthy(array: Floats) -> Floats:
        return np.concatenate([array, np.full_like(array[..., :1], np.nan)], axis=-1)

    phi = with_healthy(truth.phi.T)
    return Signatures(
        diseases=truth.codes,
        ages=FIRST_AGE + 0.5 + np.arange(len(phi), dtype=float),
        psi=with_healthy(np.eye(len(truth.phi))[truth.cluster]),
        phi=phi,
        hazards=expit(phi),
        covariates=truth.covariates,
        gamma=with_healthy(truth.gamma.T),
    )


def _centre_over_signatures(array: Floats) -> Floats:
    return array - array.mean(-1, keepdims=True)
