"""Conditional mean imputation under a multivariate normal model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from riskbench import Bools, Floats, Ints

#: Correlations are shrunk toward 0 as if by this many uncorrelated people: a ridge penalty.
PRIOR_COUNT = 5
#: Values are winsorised at this many standard deviations, so that no outlier sets a prediction.
MAX_DEVIATIONS = 5
MAX_ITERATIONS, TOLERANCE = 300, 1e-6


@dataclass(frozen=True, eq=False)
class NormalImputer:
    """A multivariate normal distribution of standardised variables. Build it with `learn`.

    Attributes:
        center: Each variable's mean over its observed values, shape (variable_count,).
        scale: Their standard deviation, or 1 if they are constant.
        mean: The mean of the standardised variables, which allows for values missing at random.
        covariance: Their covariance, shape (variable_count, variable_count).
    """

    center: Floats
    scale: Floats
    mean: Floats
    covariance: Floats

    @classmethod
    def learn(cls, values: Floats, weights: Floats) -> Self:
        """Estimate the distribution by the EM algorithm.

        Args:
            values: Shape (person_count, variable_count), with NaN for missing. Each variable needs
                an observed value.
            weights: Sampling weights, shape (person_count,).
        """
        center, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        scale = np.where(scale > 1e-9, scale, 1)
        identity = np.eye(len(center))
        imputer = cls(center, scale, np.zeros(len(center)), identity)
        terms, weights = imputer._encode_terms(values), weights / weights.mean()
        # The people with one pattern of missing values enter only through their second moments.
        patterns, row_sets = _group_by_pattern(values)
        moments = np.array([(terms[rows].T * weights[rows]) @ terms[rows] for rows in row_sets])
        for _ in range(MAX_ITERATIONS):
            coefficients, residual_covariances = imputer._compute_regressions(patterns)
            cross_moments = coefficients @ moments
            mean = cross_moments[:, :, 0].sum(axis=0) / len(values)
            scatter = (cross_moments @ coefficients.mT).sum(axis=0)
            scatter += np.tensordot(moments[:, 0, 0], residual_covariances, axes=1)
            scatter += PRIOR_COUNT * identity - len(values) * np.outer(mean, mean)
            covariance = scatter / (len(values) + PRIOR_COUNT)
            change = np.abs(np.append(mean - imputer.mean, covariance - imputer.covariance)).max()
            imputer = cls(center, scale, mean, covariance)
            if change < TOLERANCE:
                break
        return imputer

    def fill_missing(self, values: Floats) -> Floats:
        """Return `values`, with each NaN replaced by its mean given the rest of its row."""
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        filled, terms = values.copy(), self._encode_terms(values[rows])
        patterns, row_sets = _group_by_pattern(values[rows])
        for coefficients, subset in zip(
            self._compute_regressions(patterns)[0], row_sets, strict=True
        ):
            filled[rows[subset]] = self.center + self.scale * (terms[subset] @ coefficients.T)
        return np.where(np.isnan(values), filled, values)

    def _encode_terms(self, values: Floats) -> Floats:
        """Return an intercept and the standardised `values`, with 0 for missing."""
        standardized = ((values - self.center) / self.scale).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return np.column_stack([np.ones(len(values)), np.nan_to_num(standardized)])

    def _compute_regressions(self, patterns: Bools) -> tuple[Floats, Floats]:
        """Return the regression of all variables on the observed ones, for each of `patterns`.

        Returns:
            The coefficients of `_encode_terms`, shape (patterns, variables, 1 + variables), and the
                residual covariances, shape (patterns, variables, variables).
        """
        is_observed_pair = patterns[:, :, None] & patterns[:, None, :]
        blocks = np.where(is_observed_pair, self.covariance, np.eye(len(self.mean)))
        slopes = self.covariance @ (np.linalg.inv(blocks) * is_observed_pair)
        intercepts = self.mean - slopes @ self.mean
        coefficients = np.concatenate([intercepts[:, :, None], slopes], axis=2)
        return coefficients, self.covariance - slopes @ self.covariance


def _group_by_pattern(values: Floats) -> tuple[Bools, list[Ints]]:
    """Return each distinct mask of the observed columns of `values`, and the rows that have it."""
    is_observed = ~np.isnan(values)
    codes = is_observed @ (1 << np.arange(values.shape[1]))
    order = np.argsort(codes, kind="stable")
    starts = np.unique(codes[order], return_index=True)[1]
    return is_observed[order[starts]], list(np.split(order, starts)[1:])
