"""The default estimator's signature loadings θ, with their prior and manual gradients.

    θ_ikt = softmax_k(λ_ikt),    λ_ikt = r_kt + Γ_k·g_i + Σ_j a_kj u_ikj B_jt,    u_ikj ~ N(0, 1)

B is a low-rank basis of the Gaussian process in age, and a has the learned amplitudes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.priors import (
    BASIS_TERM_COUNT,
    GAMMA_DEGREES_OF_FREEDOM,
    GAMMA_SCALE,
    LOG_AMPLITUDE_SD,
    R_SD,
    compute_gaussian_penalty,
    compute_prior_theta,
    with_intercept,
)
from riskbench.models.torch_tools.tensors import LOG2_E, apply_base2_softmax_, as_tensor

# The raw parameters are this many times Γ and the log amplitudes, so one learning rate suits all.
RAW_GAMMA_SCALE, RAW_AMPLITUDE_SCALE = 5, 2


@dataclass(frozen=True, eq=False)
class LoadingCurves:
    """The current parameters of λ, as coefficients on a basis in age.

    The intercept is `centre[0]` + Γ·g, and the coefficient of term j is `centre[j]` + `amplitude[j
    - 1]` · u.

    Attributes:
        basis: A constant and B, of shape (1 + terms, bands).
        centre: Coefficients of r, of shape (1 + terms, 1, signatures).
        amplitude: a, of shape (terms, 1, signatures).
        gamma: Γ, of shape (covariates, signatures).
    """

    basis: Tensor
    centre: Tensor
    amplitude: Tensor
    gamma: Tensor

    def select_bands(self, span: slice) -> Self:
        """Return the curves restricted to the bands in `span`."""
        return replace(self, basis=self.basis[:, span])

    @cached_property
    def squared_basis(self) -> Tensor:
        """B², of shape (terms, bands)."""
        return self.basis[1:].square()

    def compute_intercept(self, covariates: Tensor) -> Tensor:
        """Return λ's intercept (people, signatures) for `covariates` (people, covariates)."""
        return torch.addmm(self.centre[0], covariates, self.gamma)

    def compute_theta(self, intercept: Tensor, u: Tensor) -> Tensor:
        """Return θ (bands, people, signatures) for `u` (terms, people, signatures)."""
        return apply_base2_softmax_(
            self._compute_base2_lambda(intercept, self.centre[1:], self.amplitude, u)
        )

    def sample_theta(self, intercept: Tensor, mean: Tensor, sd: Tensor, draws: Tensor) -> Tensor:
        """Return θ (bands, signatures, draws, people) for u = `mean` + `sd` · `draws`.

        `mean` and `sd` are (terms, people, signatures), and `draws` is (draws, terms, 1,
        signatures). People are the last axis so that later operations read contiguous memory.
        """

        def move_people_last(values: Tensor) -> Tensor:
            return values.mT.contiguous().unsqueeze(-2)

        term_mean = torch.addcmul(self.centre[1:], self.amplitude, mean)
        intercept, term_mean, term_scale = map(
            move_people_last, (intercept, term_mean, self.amplitude * sd)
        )
        return apply_base2_softmax_(
            self._compute_base2_lambda(intercept, term_mean, term_scale, draws.permute(1, 3, 0, 2)),
            axis=1,
        )

    def project_gradient(self, lambda_gradient: Tensor) -> Tensor:
        """Map a gradient (bands, people, signatures) to one in λ's 1 + terms coefficients."""
        return (self.basis @ lambda_gradient.flatten(1)).view(-1, *lambda_gradient.shape[1:])

    def _compute_base2_lambda(
        self, intercept: Tensor, term_mean: Tensor, term_scale: Tensor, u: Tensor
    ) -> Tensor:
        shape = np.broadcast_shapes(term_scale.shape, u.shape)[1:]
        terms = u.new_empty(len(self.basis), *shape)
        terms[0] = intercept
        torch.addcmul(term_mean, term_scale, u, out=terms[1:])
        return (self._base2_basis @ terms.flatten(1)).view(-1, *shape)

    @cached_property
    def _base2_basis(self) -> Tensor:
        return LOG2_E * self.basis.T


class LoadingParameters(nn.Module):
    """The population parameters r, Γ and a.

    The names of parameters and buffers are keys in `fit.safetensors`.

    Attributes:
        basis: B, of shape (terms, bands).
        r_basis: A constant and B, of shape (1 + terms, bands).
        r_mean: Prior mean of r, of shape (signatures,).
        r_shift: Coefficients (1 + terms, signatures) of r − `r_mean`, on `r_basis`.
        raw_gamma: `RAW_GAMMA_SCALE` · Γ.
        raw_amplitude: `RAW_AMPLITUDE_SCALE` · log a.
    """

    basis: Tensor
    r_basis: Tensor
    r_mean: Tensor

    def __init__(self, bands: AgeGrid, signature_count: int, covariate_count: int) -> None:
        super().__init__()
        basis = bands.build_basis(1 / 4, BASIS_TERM_COUNT)
        self.register_buffer("basis", as_tensor(basis))
        self.register_buffer("r_basis", as_tensor(with_intercept(basis)))
        self.register_buffer("r_mean", as_tensor(np.log(compute_prior_theta(signature_count))))
        self.r_shift = nn.Parameter(torch.zeros(len(basis) + 1, signature_count + 1))
        self.raw_gamma = nn.Parameter(torch.zeros(covariate_count, signature_count + 1))
        self.raw_amplitude = nn.Parameter(torch.zeros(len(basis), signature_count + 1))

    @torch.no_grad()
    def initialize_frailty(self, frailty: float) -> None:
        """Set the healthy signature's first amplitude, which acts as a frailty for all others."""
        self.raw_amplitude[0, -1] = RAW_AMPLITUDE_SCALE * np.log(frailty)

    @property
    def gamma(self) -> Tensor:
        """Γ, of shape (covariates, signatures)."""
        return self.raw_gamma / RAW_GAMMA_SCALE

    @property
    def amplitude(self) -> Tensor:
        """The amplitudes a, of shape (terms, signatures)."""
        return (self.raw_amplitude / RAW_AMPLITUDE_SCALE).exp()

    @torch.no_grad()
    def forward(self) -> LoadingCurves:
        """Return the current parameters as curves, outside autograd."""
        centre = self.r_shift.clone()
        centre[0] += self.r_mean
        return LoadingCurves(self.r_basis, centre[:, None], self.amplitude[:, None], self.gamma)

    def compute_gradients(
        self,
        centre_gradient: Tensor,
        gamma_gradient: Tensor,
        amplitude_gradient: Tensor,
        prior_weight: float,
    ) -> list[Tensor]:
        """Return the gradient of loss + `prior_weight` · penalty for each of `parameters()`.

        The other arguments are the loss's gradients with respect to the curves' `centre`, Γ and a.
        """
        gamma = self.gamma
        prior_gradient = gamma / gamma.square().add_(GAMMA_DEGREES_OF_FREEDOM * GAMMA_SCALE**2)
        log_amplitude_gradient = (amplitude_gradient * self.amplitude).add_(
            self.raw_amplitude, alpha=prior_weight / (RAW_AMPLITUDE_SCALE * LOG_AMPLITUDE_SD**2)
        )
        return [
            centre_gradient.add(self.r_shift, alpha=prior_weight / R_SD**2),
            gamma_gradient.add(
                prior_gradient, alpha=prior_weight * (GAMMA_DEGREES_OF_FREEDOM + 1)
            ).div_(RAW_GAMMA_SCALE),
            log_amplitude_gradient.div_(RAW_AMPLITUDE_SCALE),
        ]

    def compute_penalty(self) -> Tensor:
        """Return the negative log prior: Gaussian for r and log a, and Student's t for Γ."""
        scaled_square = self.gamma.square() / (GAMMA_DEGREES_OF_FREEDOM * GAMMA_SCALE**2)
        return (
            compute_gaussian_penalty(self.r_shift, R_SD)
            + compute_gaussian_penalty(self.amplitude.log(), LOG_AMPLITUDE_SD)
            + (GAMMA_DEGREES_OF_FREEDOM + 1) / 2 * scaled_square.log1p().sum()
        )
