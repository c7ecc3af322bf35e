"""Tables of the fitted signature parameters: ψ, hazard curves and Γ."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from riskbench.analyses.names import Names, rank_assigned_diseases, rank_characteristic_diseases
from riskbench.analyses.statistics import build_long_table
from riskbench.core.arrays import Ints
from riskbench.modeling.signatures import Signatures


def tabulate_psi(signatures: Signatures, names: Names) -> pd.DataFrame:
    """Return `code, disease, signature, psi, holds`, ordered by signature and disease rank.

    `holds` is true where the disease is assigned to the signature.
    """
    order, _ = _list_disease_signature_pairs(signatures, rank_assigned_diseases)
    is_assigned = signatures.primary_signatures[order, None] == np.arange(len(names.signatures))
    axes = {"code": np.take(signatures.diseases, order), "signature": names.signatures}
    return names.add_disease_column(
        build_long_table(axes, psi=signatures.psi[order], holds=is_assigned)
    )


def tabulate_hazard_curves(signatures: Signatures, names: Names) -> pd.DataFrame:
    """Tabulate the hazards of each signature's characteristic diseases.

    Returns:
        Columns `code, disease, age, signature, holds, phi, hazard`. The hazard is annual, for a
            loading of 1 on the signature.
    """
    disease, signature = _list_disease_signature_pairs(signatures, rank_characteristic_diseases)
    age_count = len(signatures.ages)
    table = build_long_table(
        {"code": np.take(signatures.diseases, disease), "age": signatures.ages},
        signature=np.take(names.signatures, signature).repeat(age_count),
        holds=(signatures.primary_signatures[disease] == signature).repeat(age_count),
        phi=signatures.phi[:, disease, signature].T,
        hazard=signatures.hazards[:, disease, signature].T,
    )
    return names.add_disease_column(table)


def tabulate_gamma(signatures: Signatures, names: Names) -> pd.DataFrame:
    """Return `covariate, signature, gamma`: the change in λ per SD of the covariate."""
    axes = {"covariate": signatures.covariates, "signature": names.signatures}
    return build_long_table(axes, gamma=signatures.gamma)


def list_polygenic_scores(signatures: Signatures) -> list[str]:
    """Return the `prs_*` covariates of `signatures`."""
    return [name for name in signatures.covariates if name.startswith("prs_")]


def _list_disease_signature_pairs(
    signatures: Signatures, get_codes: Callable[[Signatures, int], list[str]]
) -> Ints:
    """Return disease indices and signature indices from `get_codes`, shape (2, pair_count)."""
    index_by_code = {code: index for index, code in enumerate(signatures.diseases)}
    signature_count = signatures.psi.shape[1] - 1
    return np.transpose(
        [
            (index_by_code[code], k)
            for k in range(signature_count)
            for code in get_codes(signatures, k)
        ]
    )
