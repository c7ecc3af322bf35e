"""Cause-specific scores that summarise the features, cross-fitted within the training people.

A classifier that is shared by all causes cannot learn hundreds of weak effects for each from a few
hundred events. These scores carry those effects, and it learns how to combine and correct them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from riskbench import Cohort, Floats, Ints
from riskbench.models.classifier.code_effects import (
    estimate_relatedness,
    shrink_log_ratios,
)
from riskbench.models.classifier.design import Terms
from riskbench.models.classifier.logistic import (
    Block,
    Quadratic,
    approximate_likelihoods,
    compute_log_odds,
    fit_logistic,
    maximize_posterior,
)
from riskbench.models.classifier.sampling import CauseSample, LandmarkTable

SCORE_NAMES = ("linear_score", "code_score", "recent_code_score", "related_code_score")
FOLD_COUNT = 6
#: Terms with one of these prefixes share a prior. Any other term has its own.
SHARED_PRIOR_PREFIXES = ("prs_", "pc_", "family_history", "code=")


@dataclass(frozen=True, eq=False)
class Scores:
    """The coefficients of `SCORE_NAMES`.

    Attributes:
        linear: The logistic regression on the dense terms and then `related_code_score`, shape
            (2 + terms, causes).
        codes: The log hazard ratio of each code and then each recent code, (2 x codes, causes).
        relatedness: The excess co-occurrence of each code with each cause, (codes, causes).
    """

    linear: Floats
    codes: Floats
    relatedness: Floats

    @classmethod
    def from_average(cls, parts: Sequence[Self]) -> Self:
        """Return the scores that are the mean of `parts`."""
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.mean(values, axis=0) for values in arrays))

    def __call__(self, terms: Terms, causes: Sequence[int]) -> Floats:
        """Return the scores of `terms` for the `causes`, shape (causes, rows, len(SCORE_NAMES))."""
        code_count = len(self.relatedness)
        ever, recent = terms.codes[:, :code_count], terms.codes[:, code_count:]
        related = score_related_codes(ever, self.relatedness[:, causes])
        linear = self.linear[:, causes]
        scores = [
            compute_log_odds(terms.dense, linear[:-1]) + linear[-1] * related,
            ever @ self.codes[:code_count, causes],
            recent @ self.codes[code_count:, causes],
            related,
        ]
        return np.array(scores).T


def score_related_codes(indicators: sparse.csr_array, relatedness: Floats) -> Floats:
    """Return each row's sum of `relatedness` (codes, columns) over its codes, (rows, columns)."""
    # The effects of a person's many diagnoses overlap.
    return indicators @ relatedness / np.sqrt(1 + np.diff(indicators.indptr))[:, None]


def fit_scores(
    train: Cohort, table: LandmarkTable, samples: Mapping[str, CauseSample], fold: Ints
) -> list[Scores]:
    """Return the scores fitted without each of `FOLD_COUNT` folds.

    Args:
        train: The training people.
        table: Their features.
        samples: The rows of each cause, by name.
        fold: Each person's fold, shape (person_count,).
    """
    codes = table.design.features.counted_codes
    relatedness = estimate_relatedness(train, codes, list(samples), fold, FOLD_COUNT)
    indicators = table.encoded.codes[:, : len(codes)]
    row_folds = [fold[table.person[sample.row]] for sample in samples.values()]
    related_scores = [
        np.choose(row_fold, score_related_codes(indicators[sample.row], values).T)
        for sample, row_fold, values in zip(samples.values(), row_folds, relatedness.T, strict=True)
    ]

    def iter_blocks(held_out: int | None = None) -> Iterator[Block]:
        for index, sample in enumerate(samples.values()):
            related = related_scores[index].astype(np.float32)
            if held_out is not None:
                rows = np.flatnonzero(row_folds[index] == held_out)
                sample, related = sample.take_rows(rows), related[rows]
            terms = np.column_stack([table.build_dense(sample), related])
            yield Block(terms, sample.is_case, sample.weight)

    groups = [
        next((prefix for prefix in SHARED_PRIOR_PREFIXES if name.startswith(prefix)), name)
        for name in (*table.design.names, SCORE_NAMES[-1])
    ]
    coefficients = fit_logistic(iter_blocks, groups)
    total = approximate_likelihoods(iter_blocks(), coefficients)
    linear = np.empty((FOLD_COUNT, *coefficients.shape))
    for held_out in range(FOLD_COUNT):
        # One Newton step from the full fit stands in for a refit. The priors are tuned afresh.
        part = approximate_likelihoods(iter_blocks(held_out), coefficients)
        remainder = Quadratic(total.linear - part.linear, total.information - part.information)
        linear[held_out] = maximize_posterior(remainder, groups)

    observed, expected = np.empty((2, FOLD_COUNT, 2 * len(codes), len(samples)))
    for index, (sample, block) in enumerate(zip(samples.values(), iter_blocks(), strict=True)):
        code_terms = table.build_terms(sample).codes.T
        weight = block.weight[:, None] * (row_folds[index][:, None] != np.arange(FOLD_COUNT))
        fitted = expit(compute_log_odds(block.terms, linear[:, index].T))
        observed[:, :, index] = (code_terms @ (weight * block.labels[:, None])).T
        expected[:, :, index] = (code_terms @ (weight * fitted)).T

    scores = []
    for held_out in range(FOLD_COUNT):
        # Codes and recent codes each have their own prior.
        halves = np.split(observed[held_out], 2), np.split(expected[held_out], 2)
        log_ratios = np.vstack(list(map(shrink_log_ratios, *halves)))
        scores.append(Scores(linear[held_out].T, log_ratios, relatedness[held_out]))
    return scores
