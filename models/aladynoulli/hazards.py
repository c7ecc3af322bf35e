"""The default estimator's signature-specific hazards, with their prior and manual gradients.

For sex s, signature k, row d and band t, with basis B and β standard normal a priori:

    H_skdt = sex_factor_sd · exp(sex_shift_sd) · sigmoid(φ_kdt)
    φ_kdt = μ_dt + ψ_kd + σ Σ_j β_jdk B_jt
"""

import numpy as np
import torch
from torch import Tensor, nn

from riskbench import Floats
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.priors import (
    BASIS_TERM_COUNT,
    MAX_PHI_SHAPE_SD,
    MU_SD,
    PHI_SHAPE_SD,
    PSI_HEALTHY_MEAN,
    PSI_MEAN,
    PSI_SD,
    SEX_SD,
    compute_gaussian_penalty,
    compute_prior_theta,
    with_intercept,
)
from riskbench.models.torch_tools.tensors import as_tensor, sum_last_axis


class Hazards(nn.Module):
    """One table of hazards H.

    The names of parameters and persistent buffers are keys in `fit.safetensors`.

    Attributes:
        mu: Fixed part of μ, of shape (bands, rows).
        mu_shift: Coefficients (1 + terms, rows) of the fitted part of μ, on `mu_basis`.
        mu_basis: A constant and B, of shape (1 + terms, bands).
        psi: ψ, of shape (rows, signatures). See `set_pivot` for its meaning during training.
        psi_mean: Prior mean of ψ, of shape (signatures,).
        phi_shape: β, of shape (terms, rows, signatures).
        phi_basis: A constant and σB, of shape (1 + terms, bands).
        sex_factor: Fixed rate ratios (sexes, rows), 0 where a sex is not at risk.
        sex_shift: Fitted log rate ratios, of shape (sexes, rows).
        cases: Weighted case counts (bands, rows), during training only.
        pivot: `cases` normalised over bands, during training only.
    """

    mu: Tensor
    sex_factor: Tensor
    psi_mean: Tensor
    mu_basis: Tensor
    phi_basis: Tensor
    cases: Tensor
    pivot: Tensor

    def __init__(self, bands: AgeGrid, row_count: int, signature_count: int) -> None:
        super().__init__()
        basis = bands.build_basis(1 / 3, BASIS_TERM_COUNT)
        self._unit_norm = float(np.linalg.norm(basis))
        psi_mean = np.append(np.full(signature_count, PSI_MEAN), PSI_HEALTHY_MEAN)
        self.register_buffer("mu", torch.zeros(bands.count, row_count))
        self.register_buffer("sex_factor", torch.ones(2, row_count))
        self.register_buffer("psi_mean", as_tensor(psi_mean))
        self.register_buffer("mu_basis", as_tensor(with_intercept(basis)))
        self.register_buffer("phi_basis", as_tensor(with_intercept(PHI_SHAPE_SD * basis)))
        self.register_buffer("cases", torch.zeros(bands.count, row_count), persistent=False)
        self.register_buffer("pivot", torch.zeros(bands.count, row_count), persistent=False)
        self.mu_shift = nn.Parameter(torch.zeros(len(basis) + 1, row_count))
        self.psi = nn.Parameter(self.psi_mean.repeat(row_count, 1))
        self.phi_shape = nn.Parameter(torch.zeros(len(basis), row_count, signature_count + 1))
        self.sex_shift = nn.Parameter(torch.zeros(2, row_count))

    @torch.no_grad()
    def initialize_parameters(
        self, log_rate: Floats, relative_rate: Floats, psi_offset: Floats
    ) -> None:
        """Initialize μ and ψ so that the hazards at the prior mean of θ match the incidence.

        Args:
            log_rate: Log incidence, of shape (bands, rows).
            relative_rate: Rate ratios (sexes, rows), 0 where a sex is not at risk.
            psi_offset: Added to ψ, of shape (rows, signatures without the healthy one).
        """
        self.psi[:, :-1] += as_tensor(psi_offset)
        mean_rate_ratio = self.psi.exp() @ as_tensor(compute_prior_theta(psi_offset.shape[1]))
        self.mu.copy_(as_tensor(log_rate) - mean_rate_ratio.log())
        self.sex_factor.copy_(as_tensor(relative_rate))

    def set_pivot(self, cases: Floats) -> None:
        """Reparameterize `psi` as φ − μ averaged over `cases` (bands, rows), until `clear_pivot`.

        The data identify that average well, but not its split into ψ and a curve, along which Adam
        would not converge.
        """
        self.cases.copy_(as_tensor(cases))
        self.pivot.copy_(self.cases / self.cases.sum(0).clamp(min=1e-9))

    @torch.no_grad()
    def clear_pivot(self) -> None:
        """Make `psi` equal ψ again, leaving φ unchanged."""
        self.psi.copy_(self._compute_psi())
        self.pivot.zero_()

    @torch.no_grad()
    def update_shape_sd(self) -> None:
        """Update σ by MacKay's empirical-Bayes step, and rescale β to leave φ unchanged."""
        basis = self.phi_basis[1:]
        centred = basis[:, :, None] - (basis @ self.pivot)[:, None]
        case_fraction = self.psi.exp() * as_tensor(
            compute_prior_theta(self.psi.shape[1] - 1), basis.device
        )
        case_fraction /= case_fraction.sum(1, keepdim=True)
        information = (centred.square() * self.cases).sum(1)[:, :, None] * case_fraction
        effective_parameter_count = (information / (1 + information)).sum()
        sd = basis.norm() / self._unit_norm
        target_sd = (
            sd * ((self.phi_shape.square().sum() + 1) / (effective_parameter_count + 1)).sqrt()
        )
        factor = target_sd.clamp(PHI_SHAPE_SD, MAX_PHI_SHAPE_SD) / sd
        basis *= factor
        self.phi_shape.div_(factor)

    def compute_phi(self) -> Tensor:
        """Return φ, of shape (bands, rows, signatures)."""
        mu = torch.addmm(self.mu, self.mu_basis.T, self.mu_shift)
        terms = torch.cat([self._compute_psi()[None], self.phi_shape]).flatten(1)
        return (self.phi_basis.T @ terms).view(*mu.shape, -1).add_(mu[:, :, None])

    def forward(self) -> Tensor:
        """Return H, of shape (sexes, bands, rows, signatures)."""
        return self.compute_phi().sigmoid_() * self._compute_sex_factors()

    def compute_gradients(
        self, hazards: Tensor, hazard_gradient: Tensor, prior_weight: float
    ) -> list[Tensor]:
        """Return the gradient of loss + `prior_weight` · penalty for each of `parameters()`.

        `hazards` is the result of `forward`. `hazard_gradient`, the loss's gradient with respect to
        it, is overwritten. Autograd's overhead on these small tensors would exceed the per-person
        work.
        """
        log_hazard_gradient = hazard_gradient.mul_(hazards)
        sigmoid_phi = hazards.sum(0).div_(self._compute_sex_factors().sum(0).clamp_(min=1e-30))
        phi_gradient = log_hazard_gradient.sum(0)
        phi_gradient.addcmul_(phi_gradient, sigmoid_phi, value=-1)
        term_gradient = (self.phi_basis @ phi_gradient.flatten(1)).view(-1, *self.psi.shape)
        psi_gradient = term_gradient[0].add_(
            self._compute_psi() - self.psi_mean, alpha=prior_weight / PSI_SD**2
        )
        shape_gradient = term_gradient[1:].add_(self.phi_shape, alpha=prior_weight)
        return [
            self.mu_shift.addmm(
                self.mu_basis, sum_last_axis(phi_gradient), beta=prior_weight / MU_SD**2
            ),
            psi_gradient,
            shape_gradient.addcmul_(self._evaluate_basis_at_pivot(), psi_gradient, value=-1),
            sum_last_axis(log_hazard_gradient.sum(1)).add_(
                self.sex_shift, alpha=prior_weight / SEX_SD**2
            ),
        ]

    def compute_penalty(self) -> Tensor:
        """Return the negative log prior. It ignores the initial clusters, which can thus change."""
        return (
            compute_gaussian_penalty(self._compute_psi() - self.psi_mean, PSI_SD)
            + compute_gaussian_penalty(self.phi_shape, 1.0)
            + compute_gaussian_penalty(self.mu_shift, MU_SD)
            + compute_gaussian_penalty(self.sex_shift, SEX_SD)
        )

    def _compute_sex_factors(self) -> Tensor:
        return (self.sex_factor * self.sex_shift.exp())[:, None, :, None]

    def _evaluate_basis_at_pivot(self) -> Tensor:
        return (self.phi_basis[1:] @ self.pivot)[:, :, None]

    def _compute_psi(self) -> Tensor:
        """Return ψ, whether or not a pivot is set."""
        return self.psi - (self._evaluate_basis_at_pivot() * self.phi_shape).sum(0)
