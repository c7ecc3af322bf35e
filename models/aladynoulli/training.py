"""Stochastic variational inference for the default estimator.

Minimizes the negative ELBO of `elbo` plus the prior penalty. Each minibatch takes one Adam step on
the population parameters, and one natural-gradient step on its people's posteriors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskbench import Map
from riskbench.models.aladynoulli import elbo
from riskbench.models.aladynoulli.elbo import MinibatchGroup
from riskbench.models.aladynoulli.population import Population
from riskbench.models.torch_tools.tensors import Adam, as_tensor
from riskbench.models.torch_tools.workers import open_thread_pool

LEARNING_RATE, POSTERIOR_RATE = 0.07, 0.5
MIN_BATCHES, MAX_BATCHES, TARGET_BATCH_SIZE = 4, 20, 3500
# Above this many people, the convergence threshold grows in proportion to the cost of an epoch.
REFERENCE_PERSON_COUNT = 10_000
# Convergence is judged over this many epochs: an even number, as draws are antithetic pairs.
CONVERGENCE_EPOCHS = 4
WARMUP_EPOCHS = 16
LR_DECAY_FACTORS = (0.5, 0.5, 0.25, 0.25, 0.1, 0.1)


@dataclass(frozen=True)
class Convergence:
    """The negative ELBO per person and disease after each epoch, and whether it converged."""

    losses: tuple[float, ...]
    converged: bool


def choose_batch_count(person_count: int) -> int:
    """Return the number of minibatches per epoch for `person_count` people."""
    return min(max(MIN_BATCHES, -(-person_count // TARGET_BATCH_SIZE)), MAX_BATCHES)


@torch.no_grad()
def train_population(
    population: Population,
    batches: list[list[MinibatchGroup]],
    max_epochs: int,
    tolerance: float,
    seed: int,
    progress: Callable[[float], None],
) -> Convergence:
    """Fit `population` in place until convergence, then run the learning-rate decay epochs.

    Args:
        population: The initialized parameters.
        batches: The groups of each minibatch.
        max_epochs: Maximum number of epochs before the decay.
        tolerance: Threshold on the mean loss decrease per epoch; 0 disables early stopping.
        seed: Seed of the Monte Carlo draws.
        progress: Called with an estimate of the completed fraction.

    Raises:
        FloatingPointError: If the final loss is not finite.
    """
    losses: list[float] = []
    converged = False
    # With few diseases, θ is weakly identified, so convergence is slow and the loss is noisy.
    # It is then averaged over more epochs, which are cheap.
    few_disease_factor = population.few_disease_factor
    window_size = 2 * round(CONVERGENCE_EPOCHS * few_disease_factor / 2)
    with open_thread_pool(len(batches[0])) as parallel_map:
        epochs = _EpochRunner(population, batches, seed, parallel_map)
        min_gain = (
            tolerance / few_disease_factor * max(1, epochs.person_count / REFERENCE_PERSON_COUNT)
        )
        while not converged and len(losses) < max_epochs:
            losses.append(epochs.run_epoch(1.0))
            population.diseases.update_shape_sd()
            progress(1 - 0.95 ** len(losses))
            if tolerance and len(losses) >= 2 * window_size and len(losses) % 2 == 0:
                gain = np.mean(losses[-2 * window_size : -window_size]) - np.mean(
                    losses[-window_size:]
                )
                converged = bool(gain / window_size < min_gain)
        losses += [epochs.run_epoch(decay_factor) for decay_factor in LR_DECAY_FACTORS]
    population.diseases.clear_pivot()
    if not np.isfinite(losses[-1]):
        raise FloatingPointError(f"The fit diverged: loss is {losses[-1]} at epoch {len(losses)}.")
    return Convergence(tuple(losses), converged)


class _EpochRunner:
    def __init__(
        self,
        population: Population,
        batches: list[list[MinibatchGroup]],
        seed: int,
        parallel_map: Map,
    ) -> None:
        self._population, self._batches, self._parallel_map = population, batches, parallel_map
        self._groups = [group for batch in batches for group in batch]
        self.person_count = sum(len(group.weight) for group in self._groups)
        self._loss_denominator = self.person_count * population.backlog.shape[1]
        self._optimiser = Adam(elbo.get_trained_parameters(population), betas=(0.8, 0.99))
        # More minibatches allow a lower learning rate, which reduces noise.
        self._learning_rate = LEARNING_RATE * min(1, MIN_BATCHES / len(batches)) ** 0.5
        self._random = np.random.default_rng(seed)
        term_count, signature_count = population.loadings.amplitude.shape
        self._max_group_size = max(len(group.weight) for group in self._groups)
        # Drawn on the host, so that all devices see the same numbers, and once, as drawing is slow.
        pool = self._random.standard_normal(
            (term_count, 16 * self._max_group_size, signature_count), np.float32
        )
        self._noise_pool = as_tensor(pool, population.backlog.device)
        self._draws: dict[MinibatchGroup, Tensor] = {}
        self._epoch_count = 0

    def run_epoch(self, decay_factor: float) -> float:
        """Run one pass over the minibatches, and return the loss per person and disease."""
        self._resample_noise()
        prior_weight = 1 / len(self._batches)
        posterior_rate = POSTERIOR_RATE * max(decay_factor, 0.5)
        # Few diseases need a higher rate. Without warm-up, the healthy signature can go unused.
        rate_multiplier = min(
            self._population.few_disease_factor**0.5, 1 + self._epoch_count / WARMUP_EPOCHS
        )
        total = self._population.compute_penalty().double()
        for batch in self._batches:
            draws = {group: self._draws[group] for group in batch}
            loss, gradients = elbo.compute_gradients(
                self._population, draws, prior_weight, posterior_rate, self._parallel_map
            )
            self._optimiser.step(gradients, self._learning_rate * rate_multiplier * decay_factor)
            total += loss
        self._epoch_count += 1
        return total.item() / self._loss_denominator

    def _resample_noise(self) -> None:
        """Select new draws, or on odd epochs negate them (antithetic variates)."""
        if self._epoch_count % 2:
            self._noise_pool.neg_()
            return
        for group in self._groups:
            offset = self._random.integers(self._noise_pool.shape[1] - self._max_group_size)
            self._draws[group] = self._noise_pool[:, offset : offset + len(group.weight)]
