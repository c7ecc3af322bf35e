"""The default estimator's negative evidence lower bound (ELBO) on a minibatch, with gradients.

    loss = Σ_i w_i ( NLL_i(θ(u_i)) + KL(q_i ‖ N(0, I)) ),    u_i = mean_i + sd_i · ε_i

NLL is that of `rate_likelihood`, q_i is the person's posterior, and ε_i is one standard normal
draw.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskbench import Floats, Ints, Map
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.population import Population
from riskbench.models.aladynoulli.posterior import Posterior
from riskbench.models.aladynoulli.rate_likelihood import RateLikelihood
from riskbench.models.aladynoulli.records import RiskRecords
from riskbench.models.aladynoulli.tile import Tile
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.torch_tools.workers import open_thread_pool

MAX_GROUP_SIZE = 2048


@dataclass(frozen=True, eq=False)
class MinibatchGroup:
    """Training people of one minibatch, with the same sex and similar exit ages.

    Attributes:
        diagnoses: Their diseases and death.
        onsets: Their endpoints.
        covariates: Shape (people, covariates).
        weight: Shape (people,).
        posterior: Their variational posterior, updated in place during training.
    """

    diagnoses: Tile
    onsets: Tile
    covariates: Tensor
    weight: Tensor
    posterior: Posterior


class _GroupGradients(NamedTuple):
    """A group's loss, with its gradients for (centre, Γ, amplitude) and both hazard tables."""

    loss: Tensor
    loading_gradients: tuple[Tensor, Tensor, Tensor]
    disease_gradient: Tensor
    endpoint_gradient: Tensor


def build_minibatches(
    population: Population,
    diagnoses: RiskRecords,
    onsets: RiskRecords,
    covariates: Floats,
    weight: Floats,
    bands: AgeGrid,
    batch_count: int,
) -> list[list[MinibatchGroup]]:
    """Assign people, who must be in random order, to `batch_count` minibatches round-robin.

    Returns:
        The groups of each non-empty minibatch, on the device of `population`.
    """
    device, prevalence_offset = population.backlog.device, population.backlog.cpu().numpy()
    assignments = [
        (batch, people)
        for batch in range(batch_count)
        for people in diagnoses.group_people(
            np.arange(batch, len(diagnoses), batch_count), MAX_GROUP_SIZE
        )
    ]
    groups = [people for _, people in assignments]
    curves = population.loadings()

    def build_group(group_data: tuple[Ints, RiskRecords, RiskRecords]) -> MinibatchGroup:
        people, group_diagnoses, group_onsets = group_data
        return MinibatchGroup(
            Tile.from_records(group_diagnoses, bands, device, prevalence_offset),
            Tile.from_records(group_onsets, bands, device),
            as_tensor(covariates[people], device),
            as_tensor(weight[people], device),
            Posterior(curves, len(people)),
        )

    batches: dict[int, list[MinibatchGroup]] = {}
    with open_thread_pool(len(groups)) as parallel_map:
        inputs = zip(
            groups, diagnoses.split_groups(groups), onsets.split_groups(groups), strict=True
        )
        for (batch, _), group in zip(assignments, parallel_map(build_group, inputs), strict=True):
            batches.setdefault(batch, []).append(group)
    return list(batches.values())


def get_trained_parameters(population: Population) -> list[Tensor]:
    """Return the parameters that Adam updates, in the order of `compute_gradients`."""
    modules = population.loadings, population.diseases, population.endpoints
    return [parameter for module in modules for parameter in module.parameters()]


@torch.no_grad()
def compute_gradients(
    population: Population,
    draws: dict[MinibatchGroup, Tensor],
    prior_weight: float,
    posterior_rate: float,
    parallel_map: Map = map,
) -> tuple[Tensor, list[Tensor]]:
    """Evaluate one minibatch, and take one step on each of its people's posteriors.

    The endpoints' hazards are fitted to θ, but neither affect θ nor count in the loss.

    Args:
        population: The current parameters.
        draws: Each group's ε, of shape (terms, people, signatures).
        prior_weight: Fraction of the prior penalties to include in the gradients.
        posterior_rate: Step size of the posterior update.
        parallel_map: Maps a function over the groups.

    Returns:
        The loss without penalties, and one gradient for each of `get_trained_parameters`.
    """
    curves = population.loadings()
    diseases = population.diseases()
    endpoints = population.endpoints()
    prevalence_offset = population.backlog

    def evaluate_group(group: MinibatchGroup) -> _GroupGradients:
        tile, weight = group.diagnoses, group.weight
        span_curves, u = curves.select_bands(tile.span), group.posterior.sample_u(draws[group])
        theta = span_curves.compute_theta(span_curves.compute_intercept(group.covariates), u)
        likelihood = RateLikelihood(
            tile, diseases[tile.sex, tile.span], prevalence_offset[tile.span]
        )
        derivatives = likelihood.compute_derivatives(theta)
        # Weighting the likelihood without the KL would create spurious frailty.
        loss = likelihood.compute_loss(derivatives, weight) + group.posterior.compute_kl_divergence(
            weight
        )
        term_gradient = group.posterior.step(span_curves, derivatives, posterior_rate)
        gamma_gradient = group.covariates.T @ (term_gradient[0] * weight[:, None])

        readout = endpoints[tile.sex, tile.span]
        onsets = RateLikelihood(group.onsets, readout, readout.new_zeros(readout.shape[:2]))
        onset_hazard = onsets.compute_event_hazards(theta)
        weighted_theta = theta.mul_(weight[:, None])
        at_risk = tile.exposure_and_entry @ weighted_theta
        return _GroupGradients(
            loss,
            (weight @ term_gradient, gamma_gradient, weight @ u.mul_(term_gradient[1:])),
            likelihood.compute_hazard_gradient(derivatives.hazard, weighted_theta, at_risk),
            onsets.compute_hazard_gradient(onset_hazard, weighted_theta, at_risk),
        )

    results = list(parallel_map(evaluate_group, draws))
    disease_gradient, endpoint_gradient = torch.zeros_like(diseases), torch.zeros_like(endpoints)
    for group, result in zip(draws, results, strict=True):
        index = group.diagnoses.sex, group.diagnoses.span
        disease_gradient[index].add_(result.disease_gradient)
        endpoint_gradient[index].add_(result.endpoint_gradient)
    centre_gradient, gamma_gradient, amplitude_gradient = (
        reduce(add, terms)
        for terms in zip(*(result.loading_gradients for result in results), strict=True)
    )
    return reduce(add, (result.loss for result in results)), [
        *population.loadings.compute_gradients(
            centre_gradient, gamma_gradient, amplitude_gradient, prior_weight
        ),
        *population.diseases.compute_gradients(diseases, disease_gradient, prior_weight),
        *population.endpoints.compute_gradients(endpoints, endpoint_gradient, prior_weight),
    ]
