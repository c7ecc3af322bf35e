"""Sparse log hazard ratios of single inputs on single causes, beside the low-rank network.

A polygenic score, or a diagnosis that leads to one other, affects a single endpoint. Such effects
need a heavy-tailed prior, under which Adam's noise would dominate the many coefficients near 0. So
each coefficient is instead the posterior mean under a scale mixture of Gaussians, given running
averages of its score and Fisher information over the minibatches.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from riskbench.models.transformer.inputs import Inputs

PRIOR_SDS = (0.0, 0.04, 0.12, 0.35, 1.0)
PRIOR_WEIGHTS = (0.6, 0.2, 0.12, 0.06, 0.02)
#: A group's pooled mixture weights count as this many of one cause's coefficients.
POOLED_COUNT = 30.0
#: Scales a standardised term to the SD of a common diagnosis, so that one grid of SDs suits both.
FEATURE_SCALE = 0.5
MAX_STEP = 0.25
#: Correlated terms overshoot together. A term whose squared correlations sum to more than this
#: takes a proportionally smaller step.
MAX_REDUNDANCY = 8.0


def _expand_features(inputs: Inputs) -> Tensor:
    """Return each feature x, and then √(1 + x²) − 1, which allows a U-shaped effect."""
    features = inputs.features
    return torch.cat([FEATURE_SCALE * features, (1 + features.square()).sqrt_() - 1], 1)


class DirectEffects(nn.Module):
    """The coefficients, which are 0 until a `DirectEffectsFitter` updates them.

    Attributes:
        coefficients: Shape (2 × codes + 2 × terms, causes). The rows are the indicators of earlier
            diagnoses, the weights of recent ones, and the linear and then the nonlinear effects of
            the covariate and measurement terms.
    """

    coefficients: Tensor

    def __init__(
        self, code_count: int, feature_count: int, cause_count: int, device: torch.device
    ) -> None:
        super().__init__()
        self.sizes = [code_count, code_count, 2 * feature_count]
        self.register_buffer(
            "coefficients", torch.zeros(sum(self.sizes), cause_count, device=device)
        )

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the persistent and the decaying log hazard ratios, each (rows, causes)."""
        diagnosed, recent, features = self.coefficients.split(self.sizes)
        persistent = inputs.diagnosed.sum_entries_by_cell(inputs.diagnosed.amount, diagnosed)
        return (
            persistent.addmm_(_expand_features(inputs), features),
            inputs.recent.sum_entries_by_cell(inputs.recent.amount, recent),
        )

    def compute_leverage(self, inputs: Inputs, variance: Tensor) -> Tensor:
        """Return the persistent term's variance (rows, causes), given each coefficient's."""
        diagnosed, _, features = variance.split(self.sizes)
        leverage = inputs.diagnosed.sum_entries_by_cell(inputs.diagnosed.amount, diagnosed)
        return leverage.addmm_(_expand_features(inputs).square(), features)


class DirectEffectsFitter:
    """Online empirical-Bayes estimation of `effects`, in place.

    Args:
        effects: The coefficients to fit.
        covariate_count: The number of covariate terms. Covariates and measurements have separate
            priors, and so has each kind of effect.

    Attributes:
        variance: The posterior variance of each coefficient.
    """

    def __init__(self, effects: DirectEffects, covariate_count: int) -> None:
        self._effects, coefficients = effects, effects.coefficients
        *code_counts, feature_count = effects.sizes
        self._group_sizes = [
            *code_counts,
            *(covariate_count, feature_count // 2 - covariate_count) * 2,
        ]
        self._prior_variances = coefficients.new_tensor(PRIOR_SDS).square()[:, None, None]
        self._hyperprior = coefficients.new_tensor(PRIOR_WEIGHTS)[:, None]
        self._mixture_weights = [self._hyperprior] * len(self._group_sizes)
        self._step_fractions = coefficients.new_ones(len(coefficients), 1)
        self._natural, self._information, self.variance = (
            torch.zeros_like(coefficients) for _ in range(3)
        )

    def limit_steps(self, batches: Sequence[Inputs]) -> None:
        """Set the step size of each covariate and measurement term, from their correlations."""
        features = torch.cat([_expand_features(inputs) for inputs in batches])
        features = nn.functional.normalize(features - features.mean(0), dim=0, eps=1e-3)
        redundancy = (features.T @ features).square().sum(1, keepdim=True)
        *_, step_fractions = self._step_fractions.split(self._effects.sizes)
        step_fractions[:] = MAX_REDUNDANCY / redundancy.clamp(min=MAX_REDUNDANCY)

    def accumulate_batch(
        self,
        inputs: Inputs,
        residual: Tensor,
        expected: Tensor,
        slopes: Tensor,
        scales: tuple[float, float],
        rate: float,
    ) -> None:
        """Add one minibatch to the running averages.

        Args:
            inputs: The minibatch.
            residual: Weighted observed minus expected cases, shape (rows, intervals, causes).
            expected: Weighted expected cases, of the same shape.
            slopes: The factors of the persistent and decaying terms, shape (2, intervals).
            scales: For the same terms, the factors from a minibatch's totals to the cohort's.
            rate: The weight of this minibatch in the averages.
        """
        residual, expected = (
            (factor @ values.transpose(0, 1).flatten(1)).unflatten(1, (len(values), -1))
            for factor, values in ((slopes, residual), (slopes.square(), expected))
        )
        persistent, decaying = (
            torch.cat([residual[index], expected[index]], 1) * scale
            for index, scale in enumerate(scales)
        )
        diagnosed, recent, features = inputs.diagnosed, inputs.recent, _expand_features(inputs)
        diagnosed_sums = diagnosed.sum_cells_by_entry(diagnosed.amount, persistent)
        recent_scores, _ = recent.sum_cells_by_entry(recent.amount, decaying).chunk(2, 1)
        _, recent_squares = recent.sum_cells_by_entry(recent.amount.square(), decaying).chunk(2, 1)
        diagnosed_scores, diagnosed_totals = diagnosed_sums.chunk(2, 1)
        feature_scores, feature_totals = (features.T @ persistent).chunk(2, 1)
        _, feature_squares = (features.square().T @ persistent).chunk(2, 1)
        # The network fits the intercepts, so the persistent terms are centred.
        totals = torch.cat([diagnosed_totals, torch.zeros_like(recent_scores), feature_totals])
        total_residual, total_expected = persistent.sum(0).chunk(2)
        mean = totals / total_expected.clamp(min=1e-9)
        score = torch.cat([diagnosed_scores, recent_scores, feature_scores]) - mean * total_residual
        information = torch.cat([diagnosed_totals, recent_squares, feature_squares]) - mean * totals
        self._information.lerp_(information.clamp_(min=0), rate)
        self._natural.lerp_(score.addcmul_(information, self._effects.coefficients), rate)

    def update_coefficients(self) -> None:
        """Take one EM step on the mixture weights, and move toward the posterior means."""
        precision_ratio = 1 + self._prior_variances * self._information
        variances = self._prior_variances / precision_ratio
        log_evidence = (self._natural.square() * variances - precision_ratio.log()) / 2
        groups = zip(log_evidence.split(self._group_sizes, 1), self._mixture_weights, strict=True)
        posteriors = [(group + weights.log()[:, None]).softmax(0) for group, weights in groups]
        self._mixture_weights = [self._pool_counts(posterior.sum(1)) for posterior in posteriors]
        weighted = torch.cat(posteriors, 1) * variances
        mean_variance = weighted.sum(0)
        spread = (weighted * variances).sum(0) - mean_variance.square()
        self.variance = mean_variance + self._natural.square() * spread
        step = mean_variance * self._natural - self._effects.coefficients
        self._effects.coefficients += step.clamp_(-MAX_STEP, MAX_STEP) * self._step_fractions

    def _pool_counts(self, counts: Tensor) -> Tensor:
        """Shrink each cause's `counts` (components, causes) toward those of all causes."""
        pooled = counts.sum(1, keepdim=True) + POOLED_COUNT * self._hyperprior
        return counts + POOLED_COUNT * pooled / pooled.sum()
