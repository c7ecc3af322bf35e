"""Expectation propagation for correlated dense terms of the direct effects.

Updating each coefficient alone overstates its information, and converges slowly, if terms are as
correlated as a laboratory value and its normal score. The information matrix of a cause is taken
to be the terms' correlation in all rows, scaled by that cause's own diagonal.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from riskbench.models.aladynoulli.direct_prior import PosteriorMoments

#: Correlation is ignored between blocks of this many terms, since the cost is cubic in it.
MAX_BLOCK_SIZE = 128
#: This factor on the correlations keeps their matrix positive definite.
CORRELATION_FACTOR = 0.99
INITIAL_PRECISION, MIN_PRECISION = 100.0, 0.1


def split_term_blocks(variables: Sequence[str], device: torch.device) -> Sequence[Tensor]:
    """Return blocks of term indices, in which the terms of one of `variables` are adjacent."""
    order = sorted(range(len(variables)), key=variables.__getitem__)
    return torch.tensor(order, device=device).split(MAX_BLOCK_SIZE)


def sum_cross_products(dense: Tensor, indices: Tensor) -> Tensor:
    """Return XᵀX in float64, where X is a constant and the columns `indices` of `dense`."""
    design = torch.nn.functional.pad(dense.index_select(1, indices).double(), (1, 0), value=1)
    return design.T @ design


class CorrelatedTerms:
    """A block of terms, with a Gaussian approximation to the prior of each.

    Its methods read and write only the rows `indices` of their arguments, which all have shape
    (terms, causes).

    Args:
        indices: The terms' indices.
        cross_products: The sum of `sum_cross_products` over all rows.
    """

    def __init__(self, indices: Tensor, cross_products: Tensor) -> None:
        moments = cross_products / cross_products[0, 0]
        covariance = moments[1:, 1:] - torch.outer(moments[0, 1:], moments[0, 1:])
        sd = covariance.diagonal().clamp(min=1e-9).sqrt()
        self._indices, self._correlation = indices, CORRELATION_FACTOR * covariance
        self._correlation.div_(torch.outer(sd, sd)).fill_diagonal_(1)
        self._precision = sd.new_full((1, len(indices)), INITIAL_PRECISION)
        self._prior_score = torch.zeros_like(self._precision)

    def marginalize_others_(self, score: Tensor, information: Tensor, deviation: Tensor) -> None:
        """Integrate the other terms out of each term's `score` and `information`, in place.

        On entry, those describe the likelihood with all other coefficients fixed at `deviation`
        from their prior centre.
        """
        diagonal, current = self._select_rows(information), self._select_rows(deviation)
        self._information = self._correlation * (diagonal[:, :, None] * diagonal[:, None]).sqrt()
        self._score = self._select_rows(score) - diagonal * current
        self._score += (self._information @ current[:, :, None])[:, :, 0]
        covariance = torch.cholesky_inverse(self._factorize_precision())
        precision = covariance.diagonal(dim1=1, dim2=2).reciprocal()
        mean = (covariance @ (self._score + self._prior_score)[:, :, None])[:, :, 0]
        self._cavity_information = (precision - self._precision).clamp_(min=0)
        self._cavity_score = mean * precision - self._prior_score
        score[self._indices] = self._cavity_score.T.to(score)
        information[self._indices] = self._cavity_information.T.to(information)

    def solve_jointly_(self, posterior: PosteriorMoments) -> None:
        """Replace `posterior.mean` by the joint mean under priors that reproduce `posterior`."""
        precision = self._select_rows(posterior.within).reciprocal() - self._cavity_information
        self._precision = precision.clamp_(min=MIN_PRECISION)
        total_precision = self._precision + self._cavity_information
        self._prior_score = self._select_rows(posterior.mean) * total_precision - self._cavity_score
        score = (self._score + self._prior_score)[:, :, None]
        mean = torch.cholesky_solve(score, self._factorize_precision())[:, :, 0]
        posterior.mean[self._indices] = mean.T.to(posterior.mean)

    def limit_step_(self, step: Tensor, limit: float) -> None:
        """Scale each cause's `step` to a largest element of `limit`, keeping its direction."""
        step[self._indices] /= (step[self._indices].abs().amax(0) / limit).clamp_(min=1)

    def set_curvatures_(self, step: Tensor, likelihood: Tensor, prior: Tensor) -> None:
        """Write each term's share of the `likelihood`'s and `prior`'s curvature along `step`."""
        block_step = self._select_rows(step)
        product = (self._information @ block_step[:, :, None])[:, :, 0]
        likelihood[self._indices] = (block_step * product).T.to(likelihood)
        prior[self._indices] = (block_step.square() * self._precision).T.to(prior)

    def _factorize_precision(self) -> Tensor:
        precision = self._information + torch.diag_embed(self._precision)
        factor: Tensor = torch.linalg.cholesky_ex(precision).L
        return factor

    def _select_rows(self, values: Tensor) -> Tensor:
        return values[self._indices].T.double()
