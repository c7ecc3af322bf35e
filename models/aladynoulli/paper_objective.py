"""The paper estimator's parameters and objective.

    objective = NLL / N + 1e-4 · (GP_λ / N + GP_φ / D)
    GP_λ = ½ Σ_ik x_ikᵀ Ω(T/4)⁻¹ x_ik,    x_ik = λ_ik − r_k − Γ_k·g_i
    GP_φ = ½ Σ_kd y_kdᵀ Ω(T/3)⁻¹ y_kd,    y_kd = φ_kd − μ_d − ψ_kd

for N people, D diseases and T ages. Ω(l) is the age kernel with length scale l, and NLL is the
weighted sum of the losses of `bernoulli_likelihood`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from riskbench import Floats, Map
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.bernoulli_likelihood import (
    BernoulliLikelihood,
    HazardGradientSums,
)
from riskbench.models.aladynoulli.paper_initialization import InitialValues
from riskbench.models.aladynoulli.tile import Tile
from riskbench.models.torch_tools.tensors import as_tensor, compute_softmax

PRIOR_WEIGHT = 1e-4
LAMBDA_LENGTH_SCALE, PHI_LENGTH_SCALE = 1 / 4, 1 / 3


class PaperPopulation(nn.Module):
    """The paper estimator's population parameters.

    The names of parameters and buffers are keys in `fit.safetensors`. `InitialValues` gives the
    shapes of `mu`, `r`, `allowed`, `psi` and `gamma`.

    Attributes:
        phi: φ, of shape (ages, diseases, signatures), initialized to its prior mean.
        kappa: The scalar κ.
        lambda_precision: 1e-4 · Ω(T/4)⁻¹, of shape (ages, ages).
        lambda_precision_sums: Its column sums.
        phi_precision: 1e-4 · Ω(T/3)⁻¹, in float64.
        refit_offset: The initial λ of a refit minus its prior mean, of shape (ages, signatures).
    """

    mu: Tensor
    r: Tensor
    allowed: Tensor
    lambda_precision: Tensor
    lambda_precision_sums: Tensor
    phi_precision: Tensor
    refit_offset: Tensor

    def __init__(self, initial_values: InitialValues, bands: AgeGrid) -> None:
        super().__init__()
        precision = PRIOR_WEIGHT * np.linalg.inv(bands.build_kernel(LAMBDA_LENGTH_SCALE))
        for name, values in {
            "mu": initial_values.mu,
            "r": initial_values.r,
            "allowed": initial_values.allowed,
            "refit_offset": np.zeros_like(initial_values.r),
            "lambda_precision": precision,
            # The precisions' entries are huge and nearly cancel, so their sums need float64.
            "lambda_precision_sums": precision.sum(0),
        }.items():
            self.register_buffer(name, as_tensor(values))
        phi_precision = PRIOR_WEIGHT * np.linalg.inv(bands.build_kernel(PHI_LENGTH_SCALE))
        self.register_buffer("phi_precision", torch.tensor(phi_precision))
        self.psi = nn.Parameter(as_tensor(initial_values.psi))
        self.phi = nn.Parameter(self.mu[:, :, None] + self.psi.detach())
        self.gamma = nn.Parameter(as_tensor(initial_values.gamma))
        self.kappa = nn.Parameter(torch.ones(()))

    def compute_hazards(self) -> list[Tensor]:
        """Return κ sigmoid(φ) for each sex, as (ages, diseases, signatures); 0 if not at risk."""
        sigmoid_phi = self.phi.sigmoid()
        return [sigmoid_phi * (self.kappa * allowed)[:, None] for allowed in self.allowed]

    def compute_covariate_effect(self, covariates: Tensor) -> Tensor:
        """Return Γ·g, of shape (people, signatures). It is 0 for the healthy signature."""
        return nn.functional.pad(covariates @ self.gamma, (0, 1))

    def compute_phi_penalty(self) -> Tensor:
        """Return 1e-4 · GP_φ / D."""
        deviation = (self.phi.double() - self.mu[:, :, None] - self.psi.double()).flatten(1)
        return (deviation * (self.phi_precision @ deviation)).sum() / (2 * len(self.psi))


@dataclass(frozen=True, eq=False)
class LambdaGroup:
    """A tile with its people's λ.

    Attributes:
        tile: Their records.
        covariates: Shape (people, covariates).
        lambdas: λ on the whole grid, of shape (ages, people, signatures).
        weight: Likelihood weights (people,), or None in prediction.
    """

    tile: Tile
    covariates: Tensor
    lambdas: Tensor
    weight: Tensor | None = None

    def compute_loss(self, population: PaperPopulation, likelihood: BernoulliLikelihood) -> Tensor:
        """Return NLL + 1e-4 · GP_λ, summed over the group's people."""
        deviation = self._subtract_prior_mean(
            population, population.compute_covariate_effect(self.covariates)
        )
        prior = (deviation * (population.lambda_precision @ deviation)).sum() / 2
        loss = likelihood.compute_loss(self.tile, compute_softmax(self.lambdas[self.tile.span]))
        return prior + (loss.sum() if self.weight is None else self.weight @ loss)

    def compute_gradients(
        self, population: PaperPopulation, likelihood: BernoulliLikelihood, effect: Tensor
    ) -> tuple[Tensor, Tensor, HazardGradientSums | None]:
        """Differentiate the group's loss, given `effect` = Γ·g of shape (people, signatures).

        Returns:
            The gradients with respect to `lambdas` and `effect`, and the likelihood's sums for the
                hazard gradient (None without `weight`).
        """
        lambdas = self.lambdas
        span = self.tile.span
        deviation = self._subtract_prior_mean(population, effect)
        gradient = (population.lambda_precision @ deviation).view_as(lambdas)
        effect_gradient = (-population.lambda_precision_sums @ deviation).view_as(effect)
        likelihood_gradient, sums = likelihood.compute_gradient(
            self.tile, compute_softmax(lambdas[span]), self.weight
        )
        if self.weight is None:
            gradient[span].add_(likelihood_gradient)
        else:
            gradient[span].addcmul_(likelihood_gradient, self.weight[:, None])
        return gradient, effect_gradient, sums

    def _subtract_prior_mean(self, population: PaperPopulation, effect: Tensor) -> Tensor:
        return (self.lambdas - effect).sub_(population.r[:, None]).flatten(1)


@torch.no_grad()
def compute_objective(population: PaperPopulation, groups: list[LambdaGroup]) -> Tensor:
    """Return N times the objective, for the N people in `groups`."""
    likelihoods = [BernoulliLikelihood(table) for table in population.compute_hazards()]
    person_count = sum(len(group.covariates) for group in groups)
    group_losses = (group.compute_loss(population, likelihoods[group.tile.sex]) for group in groups)
    return sum(group_losses, person_count * population.compute_phi_penalty())


def backward(
    population: PaperPopulation,
    groups: list[LambdaGroup],
    on_lambda_gradient: Callable[[LambdaGroup, Tensor], None],
    parallel_map: Map = map,
) -> None:
    """Set `grad` of the population parameters to the gradient of `compute_objective`.

    `on_lambda_gradient` is called with each group and its λ gradient, while both are still in the
    CPU cache.
    """
    population.zero_grad()
    hazards = population.compute_hazards()
    likelihoods = list(parallel_map(BernoulliLikelihood, hazards))
    # Built here, since autograd sums the parts of graphs from other threads in no fixed order.
    effects = {group: population.compute_covariate_effect(group.covariates) for group in groups}

    def differentiate_group(group: LambdaGroup) -> tuple[Tensor, HazardGradientSums | None]:
        likelihood, effect = likelihoods[group.tile.sex], effects[group].detach()
        gradient, effect_gradient, sums = group.compute_gradients(population, likelihood, effect)
        on_lambda_gradient(group, gradient)
        return effect_gradient, sums

    results, gradients = parallel_map(differentiate_group, groups), []
    (sum(len(group.covariates) for group in groups) * population.compute_phi_penalty()).backward()
    for group, (effect_gradient, sums) in zip(groups, results, strict=True):
        gradients.append(effect_gradient)
        if sums is not None:
            likelihoods[group.tile.sex].accumulate_sums(sums)
    gradients += parallel_map(BernoulliLikelihood.compute_hazard_gradient, likelihoods)
    torch.autograd.backward([*effects.values(), *hazards], gradients)


def sample_gaussian_process(
    bands: AgeGrid, relative_length_scale: float, draw_count: int, random: np.random.Generator
) -> Floats:
    """Return draws (ages, draw_count) with mean 0 and amplitude 1."""
    cholesky_factor = np.linalg.cholesky(bands.build_kernel(relative_length_scale)).astype(
        np.float32
    )
    return cholesky_factor @ random.standard_normal((bands.count, draw_count), dtype=np.float32)
