"""Each person's variational posterior q(u) = N(mean, 1 / precision), with diagonal covariance.

With g and h the first and second derivatives of the negative log-likelihood with respect to u at
one draw, a natural-gradient step of size ρ is

    precision ← precision + ρ/2 · (1 + h − precision),    mean ← mean − ρ · (mean + g) / damping.
"""

import numpy as np
import torch
from torch import Tensor

from riskbench.models.aladynoulli.loadings import LoadingCurves
from riskbench.models.aladynoulli.rate_likelihood import LikelihoodDerivatives, RateLikelihood
from riskbench.models.torch_tools.tensors import as_tensor

# The likelihood is not log-concave everywhere. This keeps the variance finite where it is not.
MIN_PRECISION = 0.7


class Posterior:
    """A tile's posteriors, initialized to the standard normal prior.

    `mean` and `precision` are (terms, people, signatures).
    """

    def __init__(self, curves: LoadingCurves, person_count: int) -> None:
        term_count, _, signature_count = curves.amplitude.shape
        self.mean = curves.amplitude.new_zeros(term_count, person_count, signature_count)
        self.precision = torch.ones_like(self.mean)

    def sample_u(self, noise: Tensor) -> Tensor:
        """Return mean + sd · `noise`, for standard normal `noise`."""
        return torch.addcmul(self.mean, self.precision.rsqrt(), noise)

    def compute_kl_divergence(self, weight: Tensor) -> Tensor:
        """Return Σ_i weight_i · KL(q_i ‖ N(0, I))."""
        terms = self.precision.reciprocal().addcmul_(self.mean, self.mean).sum(0)
        terms += self.precision.prod(0).log_()
        return (weight @ terms.sub_(len(self.mean))).sum() / 2

    def step(
        self, curves: LoadingCurves, derivatives: LikelihoodDerivatives, step_size: float
    ) -> Tensor:
        """Take one natural-gradient step in place, from the likelihood's `derivatives` at a draw.

        Returns:
            The gradient with respect to λ's coefficients, as (1 + terms, people, signatures).
        """
        term_gradient = curves.project_gradient(derivatives.gradient)
        gradient = torch.addcmul(self.mean, term_gradient[1:], curves.amplitude)
        curvature = (curves.squared_basis @ derivatives.curvature.flatten(1)).view_as(gradient)
        curvature.mul_(curves.amplitude.square()).add_(1)
        self.precision.lerp_(curvature, step_size / 2).clamp_(min=MIN_PRECISION)
        # A signature's terms are correlated. Cauchy-Schwarz bounds their joint curvature.
        root = (self.precision - 1).clamp_(min=1e-12).rsqrt_().reciprocal_()
        damping = root.mul_(root.sum(0)).add_(1)
        self.mean.sub_(gradient.div_(damping).clamp_(-2, 2), alpha=step_size)
        return term_gradient


def infer_posterior(
    curves: LoadingCurves, likelihood: RateLikelihood, intercept: Tensor, draws: Tensor
) -> Posterior:
    """Return the posterior under fixed population parameters, after one step per draw.

    `intercept` is (people, signatures), and `draws` is from `generate_fixed_draws`.
    """
    posterior = Posterior(curves, len(intercept))
    for index, noise in enumerate(draws):
        theta = curves.compute_theta(intercept, posterior.sample_u(noise))
        # Steps shrink as 1/index, which averages over the draws.
        posterior.step(
            curves, likelihood.compute_derivatives(theta), step_size=min(0.6, 2.5 / (index + 1))
        )
    return posterior


def generate_fixed_draws(curves: LoadingCurves, draw_count: int, seed: int) -> Tensor:
    """Return standard normal draws (draw_count, terms, 1, signatures), shared by all people.

    They are antithetic pairs, and each signature's have exactly unit covariance, so few suffice.
    """
    term_count, _, signature_count = curves.amplitude.shape
    normal = np.random.default_rng(seed).standard_normal(
        (signature_count, draw_count // 2, term_count)
    )
    left, _, right = np.linalg.svd(normal, full_matrices=False)
    half = (left @ right).transpose(1, 2, 0) * np.sqrt(draw_count // 2)
    paired = np.stack([half, -half], axis=1).reshape(draw_count, term_count, 1, signature_count)
    return as_tensor(paired, curves.basis.device)
