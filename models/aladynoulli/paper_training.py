"""Full-batch Adam on the paper's objective: the joint fit, and the refit of λ alone.

The learning rate is 0.1 for λ, Γ and κ, and 0.01 for φ and ψ.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from riskbench import Floats
from riskbench.models.aladynoulli import paper_objective
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.bernoulli_likelihood import BernoulliLikelihood
from riskbench.models.aladynoulli.paper_objective import (
    LAMBDA_LENGTH_SCALE,
    PHI_LENGTH_SCALE,
    LambdaGroup,
    PaperPopulation,
    sample_gaussian_process,
)
from riskbench.models.aladynoulli.records import RiskRecords
from riskbench.models.aladynoulli.tile import TILE_SIZE, Tile
from riskbench.models.torch_tools.tensors import Adam, as_tensor
from riskbench.models.torch_tools.workers import open_thread_pool

HIGH_LEARNING_RATE, LOW_LEARNING_RATE = 0.1, 0.01
INITIAL_AMPLITUDE = 0.1
# The objective here is N times the paper's, so Adam's 1e-8 is scaled by its N of 10,000.
ADAM_EPSILON = 1e-4
MIN_KAPPA = 1e-3


class PaperTraining:
    """The optimiser state that fits `population` and the λ of `groups` in place."""

    def __init__(self, population: PaperPopulation, groups: list[LambdaGroup]) -> None:
        self.population, self.groups = population, groups
        self._population_optimisers = [
            (parameters, Adam(parameters, epsilon=ADAM_EPSILON), rate)
            for parameters, rate in (
                ([population.gamma, population.kappa], HIGH_LEARNING_RATE),
                ([population.phi, population.psi], LOW_LEARNING_RATE),
            )
        ]
        self._lambda_optimisers = {
            group: Adam([group.lambdas], epsilon=ADAM_EPSILON) for group in groups
        }

    @classmethod
    @torch.no_grad()
    def from_records(
        cls,
        population: PaperPopulation,
        records: RiskRecords,
        covariates: Floats,
        weight: Floats,
        bands: AgeGrid,
        seed: int,
    ) -> Self:
        """Tile `records`, and initialize φ and λ at Gaussian-process draws about their means."""
        device, random = population.phi.device, np.random.default_rng(seed)

        def add_prior_noise(values: Tensor, relative_length_scale: float) -> Tensor:
            draws = as_tensor(
                sample_gaussian_process(bands, relative_length_scale, values[0].numel(), random),
                device,
            )
            return values.add_(draws.view_as(values), alpha=INITIAL_AMPLITUDE)

        add_prior_noise(population.phi, PHI_LENGTH_SCALE)
        groups = []
        for people, tile_records in records.split_tiles(TILE_SIZE[device.type]):
            tile_covariates = as_tensor(covariates[people], device)
            mean = population.r[:, None] + population.compute_covariate_effect(tile_covariates)
            lambdas = add_prior_noise(mean, LAMBDA_LENGTH_SCALE)
            tile = Tile.from_records(tile_records, bands, device)
            groups.append(
                LambdaGroup(tile, tile_covariates, lambdas, as_tensor(weight[people], device))
            )
        return cls(population, groups)

    def run_epochs(self, epochs: int, progress: Callable[[float], None]) -> None:
        """Take `epochs` Adam steps, calling `progress` with the completed fraction after each.

        Raises:
            FloatingPointError: If the final loss is not finite.
        """
        with open_thread_pool(len(self.groups)) as parallel_map:
            for epoch in range(epochs):
                paper_objective.backward(
                    self.population, self.groups, self._update_lambdas, parallel_map
                )
                for parameters, optimiser, rate in self._population_optimisers:
                    optimiser.step([p.grad for p in parameters if p.grad is not None], rate)
                self.population.kappa.data.clamp_(min=MIN_KAPPA)
                progress((epoch + 1) / epochs)
            loss = paper_objective.compute_objective(self.population, self.groups)
            if not loss.isfinite():
                raise FloatingPointError(
                    f"The fit diverged: loss is {loss.item()} after epochs={epochs}."
                )

    def _update_lambdas(self, group: LambdaGroup, gradient: Tensor) -> None:
        self._lambda_optimisers[group].step([gradient], HIGH_LEARNING_RATE)


def sample_refit_offset(bands: AgeGrid, signature_count: int, seed: int) -> Tensor:
    """Return a Gaussian-process draw (ages, signature_count) with amplitude 0.1.

    Every refit starts from this one draw, so that a risk depends only on the person's own data.
    """
    # A child stream is independent of the draws that initialize training.
    (random,) = np.random.default_rng(seed).spawn(1)
    draw = sample_gaussian_process(bands, LAMBDA_LENGTH_SCALE, signature_count, random)
    return as_tensor(INITIAL_AMPLITUDE * draw)


@torch.no_grad()
def refit_lambdas(
    population: PaperPopulation,
    likelihood: BernoulliLikelihood,
    tile: Tile,
    covariates: Tensor,
    epochs: int,
) -> Tensor:
    """Return λ (ages, people, signatures) after `epochs` Adam steps.

    It starts at its prior mean plus `population.refit_offset`. The population parameters are fixed.
    """
    effect = population.compute_covariate_effect(covariates)
    initial_lambdas = (population.r + population.refit_offset)[:, None] + effect
    group = LambdaGroup(tile, covariates, initial_lambdas)
    optimiser = Adam([group.lambdas], epsilon=ADAM_EPSILON)
    for _ in range(epochs):
        optimiser.step(
            [group.compute_gradients(population, likelihood, effect)[0]], HIGH_LEARNING_RATE
        )
    return group.lambdas
