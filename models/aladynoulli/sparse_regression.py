"""Poisson regression with the sparsity-inducing prior of `direct_prior`.

For row i at landmark l, risk interval s, and each outcome independently:

    cases_is ~ Poisson(expected_is · exp(α_ls + x_i · β_persistent + decay_s · z_i · β_decaying))

The intercepts α are profiled out. All coefficients are updated at once: those of the dense columns
of x by expectation propagation, and the others by mean-field steps.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from riskbench import Map
from riskbench.models.aladynoulli.dense_correlation import (
    CorrelatedTerms,
    split_term_blocks,
    sum_cross_products,
)
from riskbench.models.aladynoulli.direct_effects import DirectFeatures
from riskbench.models.aladynoulli.direct_prior import MixturePrior
from riskbench.models.aladynoulli.direct_terms import Term
from riskbench.models.aladynoulli.regression_block import RegressionBlock
from riskbench.models.torch_tools.tensors import LOG2_E
from riskbench.models.torch_tools.workers import open_thread_pool

PRIOR_CASES = 0.1
# Whether each iteration updates the Fisher information, which costs as much as the rest of it.
INITIAL_ITERATIONS, FINAL_ITERATIONS = (True, True), (True, False, True, False)
MAX_STEP = 0.7
#: No row's log hazard ratio changes by more than this at once, so that none dominates the rest.
MAX_ROW_CHANGE = 8.0


class RegressionResult(NamedTuple):
    """Posterior summaries of a regression.

    Attributes:
        observed: Weighted cases, of shape (landmarks, intervals, outcomes).
        expected: Fitted counts without the intercepts, of the same shape.
        persistent: Posterior mean of β_persistent, of shape (terms, outcomes).
        decaying: Posterior mean of β_decaying, of shape (terms, outcomes).
        centre: The mean of x, weighted by the fitted counts; shaped like `persistent`.
        variance: Each term's effective degrees of freedom over its information; of that shape.
    """

    observed: Tensor
    expected: Tensor
    persistent: Tensor
    decaying: Tensor
    centre: Tensor
    variance: Tensor


def fit_poisson_regression(
    blocks: Sequence[RegressionBlock],
    terms: Sequence[Term],
    prior_centre: Tensor,
    estimate_recent_centre: Callable[[], Tensor],
    decay: Tensor,
    landmark_count: int,
) -> RegressionResult:
    """Fit the model to `blocks`, and update their `fitted`.

    Args:
        blocks: The rows.
        terms: The columns of x, then those of z.
        prior_centre: The centre of each coefficient's prior, of shape (terms, outcomes).
        estimate_recent_centre: Returns the centres of z's sparse columns instead, as (diseases,
            outcomes). It is called when `fitted` reflects all other terms.
        decay: One value per risk interval.
        landmark_count: The number of intercepts per risk interval.
    """
    with open_thread_pool(len(blocks)) as parallel_map:
        fit = _Solver(blocks, terms, prior_centre, decay, landmark_count, parallel_map)
        for update_information in INITIAL_ITERATIONS:
            fit.update_coefficients(update_information)
        fit.add_recent_terms(estimate_recent_centre())
        for update_information in FINAL_ITERATIONS:
            fit.update_coefficients(update_information)
        return fit.finalize_result()


class _Solver:
    """The iteration state. Sums run in block order, so the thread count changes no result."""

    def __init__(
        self,
        blocks: Sequence[RegressionBlock],
        terms: Sequence[Term],
        prior_centre: Tensor,
        decay: Tensor,
        landmark_count: int,
        parallel_map: Map,
    ) -> None:
        self._blocks, self._parallel_map = blocks, parallel_map
        self._decay, self._landmark_count = decay, landmark_count
        self._prior = MixturePrior([term.group for term in terms], decay)
        self._prior_centre, self._coefficients = (
            prior_centre.clone(),
            torch.zeros_like(prior_centre),
        )
        persistent = blocks[0].features.persistent
        dense_count = persistent.dense.shape[1]
        self._persistent_count = dense_count + persistent.sparse.entry_count
        self._active_count = len(terms) - persistent.sparse.entry_count
        variables = [term.variable for term in terms[:dense_count]]
        self._correlated = list(
            map(self._correlate_terms, split_term_blocks(variables, decay.device))
        )
        self._cases = self._sum_by_landmark(lambda block: block.count_cases())
        self._case_totals = self._sum_blocks(
            lambda block: _apply_transpose(block.features, block.count_cases(), decay)
        )
        self._intercept_ratio = torch.ones_like(self._cases)
        self._expected = self._sum_by_landmark(lambda block: block.fitted)

    def add_recent_terms(self, centre: Tensor) -> None:
        """Start to fit the sparse columns of z, from their prior `centre`."""
        step = torch.zeros_like(self._coefficients)
        step[self._active_count :] = self._prior_centre[self._active_count :] = centre
        self._coefficients += step
        self._active_count = len(step)
        self._expected = self._sum_by_landmark(
            lambda block: _apply_change(block, self._compute_change(block, step), LOG2_E)
        )

    def update_coefficients(self, update_information: bool) -> None:
        scale, decay = self._profile_intercepts(), self._decay
        total = self._expected.sum((0, 1)).clamp_(min=1e-9)

        def compute_totals(block: RegressionBlock) -> Tensor:
            return _apply_transpose(
                block.features, block.fitted.mul_(scale[block.landmark_index]), decay
            )

        def compute_squares(block: RegressionBlock) -> Tensor:
            squares = DirectFeatures(*(design.to_squared() for design in block.features))
            return _apply_transpose(squares, block.fitted, decay.square())

        totals = self._sum_blocks(compute_totals)
        self._centre = totals / total
        if update_information:
            squares = self._sum_blocks(compute_squares)
            self._information = (squares - totals * self._centre).clamp_(min=0)
        step, likelihood_curvature, prior_curvature = self._propose_step(self._case_totals - totals)

        # Correlated terms overshoot together, so the step is cut to its joint curvature.
        changes: dict[RegressionBlock, Tensor] = {}

        def compute_curvature(block: RegressionBlock) -> Tensor:
            changes[block] = change = self._compute_change(block, step)
            return (block.fitted * change).mul_(change).flatten(0, 1).sum(0)

        joint_curvature = (
            self._sum_blocks(compute_curvature) - (step * totals).sum(0).square() / total
        )
        assumed_curvature = likelihood_curvature + prior_curvature
        excess = (joint_curvature - likelihood_curvature).clamp_(min=0)
        step_fraction = assumed_curvature / (assumed_curvature + excess + 1e-12)
        self._coefficients += step_fraction * step
        base2_fraction = step_fraction * LOG2_E
        self._expected = self._sum_by_landmark(
            lambda block: _apply_change(block, changes.pop(block), base2_fraction)
        )

    def finalize_result(self) -> RegressionResult:
        scale, split = self._profile_intercepts(), self._persistent_count
        for block in self._blocks:
            block.fitted *= scale[block.landmark_index]
        persistent, decaying = self._coefficients.tensor_split([split])
        return RegressionResult(
            self._cases,
            self._expected / self._intercept_ratio,
            persistent,
            decaying,
            self._centre[:split],
            self._variance[:split],
        )

    def _propose_step(self, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return a step, and the likelihood's and the prior's curvatures that it assumes."""
        deviation, information = self._coefficients - self._prior_centre, self._information.clone()
        score = torch.addcmul(gradient, information, deviation)
        score[self._active_count :] = information[self._active_count :] = 0
        for terms in self._correlated:
            terms.marginalize_others_(score, information, deviation)
        posterior = self._prior.update_posterior(score, information)
        self._variance = posterior.variance * (information + 1e-9) / (self._information + 1e-9)
        for terms in self._correlated:
            terms.solve_jointly_(posterior)
        step = posterior.mean - deviation
        for terms in self._correlated:
            terms.limit_step_(step, MAX_STEP)
        square = step.clamp_(-MAX_STEP, MAX_STEP).square()
        likelihood = square * information
        prior = (square / posterior.within).sub_(likelihood)
        for terms in self._correlated:
            terms.set_curvatures_(step, likelihood, prior)
        return step, likelihood.sum(0), prior.sum(0)

    def _correlate_terms(self, indices: Tensor) -> CorrelatedTerms:
        cross_products = self._sum_blocks(
            lambda block: sum_cross_products(block.features.persistent.dense, indices)
        )
        return CorrelatedTerms(indices, cross_products)

    def _compute_change(self, block: RegressionBlock, step: Tensor) -> Tensor:
        """Return the change in log hazard (intervals, rows, outcomes) that `step` causes."""
        persistent = block.features.persistent.apply_coefficients(step[: self._persistent_count])
        decaying = block.features.decaying.apply_coefficients(step[self._persistent_count :])
        return torch.addcmul(persistent, self._decay[:, None, None], decaying)

    def _profile_intercepts(self) -> Tensor:
        """Update the intercepts, which centres every feature, and return the factors to apply.

        `PRIOR_CASES` pseudo-cases keep each intercept finite.
        """
        scale = (self._cases + PRIOR_CASES) / (self._expected + PRIOR_CASES * self._intercept_ratio)
        self._intercept_ratio *= scale
        self._expected *= scale
        return scale[:, :, None]

    def _sum_blocks(self, function: Callable[[RegressionBlock], Tensor]) -> Tensor:
        return reduce(Tensor.add_, self._parallel_map(function, self._blocks))

    def _sum_by_landmark(self, function: Callable[[RegressionBlock], Tensor]) -> Tensor:
        interval_count, _, outcome_count = self._blocks[0].fitted.shape
        totals = self._decay.new_zeros(self._landmark_count, interval_count, outcome_count)
        sums = self._parallel_map(lambda block: function(block).sum(1), self._blocks)
        for block, block_total in zip(self._blocks, sums, strict=True):
            totals[block.landmark_index].add_(block_total)
        return totals


def _apply_change(block: RegressionBlock, change: Tensor, base2_factor: Tensor | float) -> Tensor:
    """Multiply `block.fitted` by 2^(`base2_factor` · `change`), and return it."""
    return block.fitted.mul_(change.mul_(base2_factor).clamp_(max=MAX_ROW_CHANGE * LOG2_E).exp2_())


def _apply_transpose(features: DirectFeatures, values: Tensor, decay: Tensor) -> Tensor:
    decayed = (decay @ values.flatten(1)).view_as(values[0])
    persistent, decaying = features
    return torch.cat([persistent.apply_transpose(values.sum(0)), decaying.apply_transpose(decayed)])
