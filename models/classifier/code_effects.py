"""Effects of single diagnosis codes on each cause, most of which have too few cases to fit."""

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from riskbench import Cohort, Events, Floats, Ints
from riskbench.models.classifier.design import build_indicators

#: The support of the prior of a code's log hazard ratio.
LOG_RATIOS = np.array([-2, -1, -0.5, -0.2, 0, 0.2, 0.5, 1, 1.5, 2.2])
EM_STEPS = 20
#: Co-occurrence is decomposed into at most this many components, among the most frequent codes.
MAX_COMPONENTS, MAX_CODES = 30, 600


def shrink_log_ratios(observed: Floats, expected: Floats) -> Floats:
    """Return the log posterior mean of each ratio of `observed` to `expected` Poisson counts.

    All entries share one prior on `LOG_RATIOS`, estimated by expectation-maximisation.
    """
    ratios, is_exposed = np.exp(LOG_RATIOS), expected > 0
    log_likelihood = np.outer(observed[is_exposed], LOG_RATIOS)
    likelihood = softmax(log_likelihood - np.outer(expected[is_exposed], ratios), axis=1)
    prior = initial_prior = softmax(-4 * np.abs(LOG_RATIOS))
    for _ in range(EM_STEPS):
        counts = prior * (1 / (likelihood @ prior) @ likelihood) + initial_prior
        prior = counts / counts.sum()
    log_ratios = np.zeros(expected.shape)
    log_ratios[is_exposed] = np.log(likelihood @ (prior * ratios) / (likelihood @ prior))
    return log_ratios


def estimate_relatedness(
    train: Cohort, codes: tuple[str, ...], causes: list[str], fold: Ints, fold_count: int
) -> Floats:
    """Return how much more often than by chance each of `codes` occurs with each of `causes`.

    The shape is (fold_count, codes, causes). Each estimate leaves out the people of one `fold`.
    """
    frequent, counts = _count_cooccurrences(train, codes, causes, fold, fold_count)
    relatedness = np.zeros((fold_count, len(codes), len(causes)))
    for held_out, estimate in enumerate(relatedness):
        estimate[frequent] = _smooth_excess(np.delete(counts, held_out, axis=0).sum(axis=0))
    return relatedness


def _count_cooccurrences(
    train: Cohort, codes: tuple[str, ...], causes: list[str], fold: Ints, fold_count: int
) -> tuple[Ints, Floats]:
    """Count the pairs of a code with another code or a cause, in one person at different ages.

    Pairs from one day are left out, since they reflect coding practice more than later risk. Each
    person's pairs are weighted down by their number of diagnoses.

    Returns:
        The indices of the `MAX_CODES` most frequent of `codes`; and for the people of each `fold`,
            the counts of shape (fold_count, frequent codes, frequent codes + causes).
    """
    diagnoses = train.diagnoses.select(codes)
    indices = np.argsort(-diagnoses.count_people(), kind="stable")[:MAX_CODES]
    diagnoses = diagnoses.select([codes[index] for index in indices])
    onsets = train.onsets.select(causes)
    person, age = np.append(diagnoses.person, onsets.person), np.append(diagnoses.age, onsets.age)
    kind = np.append(diagnoses.kind, len(indices) + onsets.kind)
    names = (*diagnoses.names, *onsets.names)
    # Complex numbers sort by their real part and then their imaginary part.
    days, day = np.unique(person + 1j * age, return_inverse=True)
    weight = 1 / (3 + np.bincount(diagnoses.person, minlength=len(train)))
    counts = np.zeros((fold_count, len(indices), len(names)))
    for sign, unit, owner in [(1, person, np.arange(len(train))), (-1, day, days.real.astype(int))]:
        table = build_indicators(Events(len(owner), names, unit, kind, age))
        for index in range(fold_count):
            units = np.flatnonzero(fold[owner] == index)
            weighted = sparse.diags_array(weight[owner[units]]) @ table[units]
            counts[index] += sign * (table[units].T @ weighted).toarray()[: len(indices)]
    return indices, counts


def _smooth_excess(counts: Floats) -> Floats:
    """Return the relative excess co-occurrence (codes, causes), smoothed to a low rank.

    `counts` has shape (codes, codes + causes). As in correspondence analysis, its standardised
    residuals from independence are projected on their leading eigenvectors, so that a rare code or
    cause borrows from those that occur with it.
    """
    code_count = len(counts)
    margins = counts.sum(axis=0).clip(0)
    total = margins[:code_count].sum()
    if total < 1:
        return np.zeros((code_count, counts.shape[1] - code_count))
    expected = np.outer(margins[:code_count], margins) / total
    # The added constant damps the codes and causes with the fewest pairs.
    scale = np.sqrt(margins + 0.1 * total / code_count)
    scales = np.outer(scale[:code_count], scale)
    residual = (counts - expected) / scales
    leading = max(code_count - MAX_COMPONENTS, 0), code_count - 1
    values, vectors = linalg.eigh(residual[:, :code_count], subset_by_index=leading)
    gain = (1 - (max(values[0], 0) / values.clip(1e-9)) ** 2).clip(0) * (values > 1e-9)
    smoothed = (vectors * gain) @ (vectors.T @ residual[:, code_count:])
    return total * smoothed / scales[:, code_count:]
