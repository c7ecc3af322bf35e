"""Alignment of two fits that differ in diseases, ages, covariates and signature order."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.pairwise import cosine_similarity

from riskbench.analyses.errors import MissingInputError
from riskbench.core.arrays import Floats, Ints
from riskbench.modeling.signatures import Signatures


def find_shared_diseases(first: Signatures, second: Signatures) -> tuple[Ints, Ints]:
    """Return the indices in `first` and in `second` of the diseases common to both.

    Raises:
        MissingInputError: The fits share fewer than two diseases.
    """
    _, first_indices, second_indices = np.intersect1d(
        first.diseases, second.diseases, return_indices=True
    )
    if len(first_indices) < 2:
        raise MissingInputError(
            "The fits share fewer than two diseases. Use the same coding system in both."
        )
    return first_indices, second_indices


def match_signatures(first: Signatures, second: Signatures) -> Ints:
    """Return, for each signature of `first`, the index of its match in `second`, or -1.

    The one-to-one assignment maximises the cosine similarity of double-centred ψ. The two healthy
    signatures are always matched.
    """
    first_indices, second_indices = find_shared_diseases(first, second)
    similarity = cosine_similarity(
        _centre_both_axes(first.psi[first_indices, :-1]).T,
        _centre_both_axes(second.psi[second_indices, :-1]).T,
    )
    rows, columns = linear_sum_assignment(similarity, maximize=True)
    matches = np.full(first.psi.shape[1], -1)
    matches[rows], matches[-1] = columns, second.psi.shape[1] - 1
    return matches


def align_signatures(second: Signatures, first: Signatures) -> Signatures:
    """Reindex `second` to the diseases, ages, covariates and signature order of `first`.

    Entries that `second` lacks are NaN.
    """
    signatures = match_signatures(first, second)
    diseases = pd.Index(second.diseases).get_indexer(pd.Index(first.diseases))
    ages = pd.Index(np.floor(second.ages)).get_indexer(pd.Index(np.floor(first.ages)))
    covariates = pd.Index(second.covariates).get_indexer(pd.Index(first.covariates))
    return Signatures(
        diseases=first.diseases,
        ages=first.ages,
        psi=select_with_nan(second.psi, diseases, signatures),
        phi=select_with_nan(second.phi, ages, diseases, signatures),
        hazards=select_with_nan(second.hazards, ages, diseases, signatures),
        covariates=first.covariates,
        gamma=select_with_nan(second.gamma, covariates, signatures),
    )


def select_with_nan(array: Floats, *axis_indices: Ints) -> Floats:
    """Index each axis of `array` by one of `axis_indices`; index -1 yields NaN."""
    return np.pad(array, (0, 1), constant_values=np.nan)[np.ix_(*axis_indices)]


def _centre_both_axes(psi: Floats) -> Floats:
    within_disease = psi - psi.mean(1, keepdims=True)
    return within_disease - within_disease.mean(0)
