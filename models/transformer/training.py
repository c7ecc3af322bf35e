"""Minibatch training with weight averaging, and early stopping on held-out training people."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskbench.models.torch_tools.tensors import Adam, as_tensor
from riskbench.models.transformer.batches import Batch, Shard
from riskbench.models.transformer.direct_effects import DirectEffectsFitter
from riskbench.models.transformer.layers import Prior
from riskbench.models.transformer.likelihood import INTERVAL_WEIGHTS, Likelihood
from riskbench.models.transformer.network import Network

WARMUP_STEPS = 20
#: Training stops after this many epochs in which the validation loss fell by less than
#: `MIN_IMPROVEMENT` per case.
STOPPING_EPOCHS, MIN_IMPROVEMENT = 3, 2e-4
#: An earlier epoch has the lowest validation loss only by chance, so it is never restored.
MIN_EPOCHS = 5
#: The relative learning rates of the final epochs, which include the validation people.
LR_DECAY_FACTORS = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1)
#: A running average gives the latest of t steps the weight `AVERAGING_POWER` / t.
AVERAGING_POWER, DIRECT_POWER = 5.0, 3.0
DIRECT_UPDATE_STEPS = 4
#: Correlated direct effects would oscillate if their averages spanned fewer steps.
MIN_DIRECT_STEPS = 48
#: In a larger cohort, successive epochs take different shards.
MAX_EPOCH_SHARDS = 4
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Schedule(NamedTuple):
    """The settings of the optimisation.

    Attributes:
        learning_rate: Adam's step size for the embeddings.
        regularization: A factor on all prior precisions.
        dropout: The probability of dropping a unit of the final state.
        max_epochs: The limit on epochs before the learning-rate decay.
        stride: An epoch uses every `stride`-th yearly landmark.
        seed: The seed of the minibatch order and the dropout masks.
    """

    learning_rate: float
    regularization: float
    dropout: float
    max_epochs: int
    stride: int
    seed: int


class Convergence(NamedTuple):
    """The validation loss per case after each epoch, and whether training stopped early."""

    losses: tuple[float, ...]
    has_stopped: bool


class Trainer:
    """Fits `network` in place.

    Attributes:
        average: The running average of `network`, which is the result of training.
    """

    def __init__(self, network: Network, priors: Sequence[Prior], schedule: Schedule) -> None:
        self._network, self._priors, self._schedule = network, priors, schedule
        self._device = network.log_rates.device
        self.average = deepcopy(network).requires_grad_(False)
        self._averaged = [
            (average, current.detach())
            for average, current in zip(
                [*self.average.parameters(), self.average.direct.coefficients],
                [*network.parameters(), network.direct.coefficients],
                strict=True,
            )
        ]
        self._optimizers = {
            rate: Adam([prior.parameter for prior in priors if prior.rate == rate], (0.9, 0.99))
            for rate in sorted({prior.rate for prior in priors})
        }
        self._direct_fitter = DirectEffectsFitter(network.direct, network.shape.covariate_count)
        self._likelihood = Likelihood(self._device)
        self._random = np.random.default_rng(schedule.seed)
        self._step_count = 0

    @property
    def direct_variance(self) -> Tensor:
        """The posterior variance of each direct effect."""
        return self._direct_fitter.variance

    def run_epochs(
        self,
        training: Sequence[Shard],
        validation: Sequence[Shard],
        progress: Callable[[float], None],
    ) -> Convergence:
        """Train until the loss on `validation` stops falling, and restore the best epoch.

        Then train on all people, with a decaying learning rate.

        Raises:
            FloatingPointError: If a parameter is not finite.
        """
        losses: list[float] = []
        best_loss, best_epoch, best_state = math.inf, 0, deepcopy(self.average.state_dict())
        visits, has_stopped = self._iter_visits(training), False
        first_candidate = min(MIN_EPOCHS, self._schedule.max_epochs)
        while not has_stopped and len(losses) < self._schedule.max_epochs:
            self._run_epoch(training, visits, 1.0)
            losses.append(self._compute_validation_loss(validation))
            progress(0.8 * (1 - 0.9 ** len(losses)))
            if len(losses) < first_candidate:
                continue
            if losses[-1] <= min(losses[first_candidate - 1 :]):
                best_state = deepcopy(self.average.state_dict())
            if losses[-1] < best_loss - MIN_IMPROVEMENT:
                best_loss, best_epoch = losses[-1], len(losses)
            has_stopped = len(losses) - best_epoch >= STOPPING_EPOCHS
        for network in (self._network, self.average):
            network.load_state_dict(best_state)
        all_shards = [*training, *validation]
        visits = self._iter_visits(all_shards)
        for epoch, factor in enumerate(LR_DECAY_FACTORS, 1):
            self._run_epoch(all_shards, visits, factor)
            progress(0.8 + 0.2 * epoch / len(LR_DECAY_FACTORS))
        if not all(bool(average.isfinite().all()) for average, _ in self._averaged):
            raise FloatingPointError(
                f"A parameter is not finite after {self._step_count} steps, with "
                f"learning_rate={self._schedule.learning_rate}."
            )
        return Convergence(tuple(losses), has_stopped)

    def _iter_visits(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, int]]:
        """Yield `shards` in turn without end, each with the phase of its next landmarks."""
        first_phases = self._random.random(len(shards))
        for cycle in count():
            for index in self._random.permutation(len(shards)).tolist():
                # Steps of the golden ratio cover the phases evenly.
                phase = (first_phases[index] + cycle * GOLDEN_RATIO) % 1
                yield shards[index], int(phase * self._schedule.stride)

    def _run_epoch(
        self, shards: Sequence[Shard], visits: Iterator[tuple[Shard, int]], rate_factor: float
    ) -> None:
        dropout, width = self._schedule.dropout, self._network.shape.width
        batch_count = sum(shard.batch_count for shard in shards)
        for shard, phase in islice(visits, min(len(shards), MAX_EPOCH_SHARDS)):
            # A shard is copied to the device at once, so that no step waits for the host. Its
            # dropout masks are drawn on the host, so that all devices use the same ones.
            batches = list(shard.iter_batches(self._schedule.stride, phase, self._device))
            for batch in batches:
                batch.inputs.load_indices()
            if batches and not self._step_count:
                self._direct_fitter.limit_steps([batch.inputs for batch in batches[:4]])
            draws = (
                self._random.random((len(batch.person), width), np.float32) for batch in batches
            )
            masks = [as_tensor(draw >= dropout, self._device) / (1 - dropout) for draw in draws]
            for index in self._random.permutation(len(batches)):
                self._take_step(batches[index], masks[index], batch_count, rate_factor)

    def _take_step(self, batch: Batch, mask: Tensor, batch_count: int, rate_factor: float) -> None:
        network, schedule = self._network, self._schedule
        self._step_count += 1
        encoding = network(batch.inputs)
        encoding = encoding._replace(persistent=encoding.persistent * mask)
        causes = self._likelihood.evaluate_causes(network, batch, encoding)
        code_log_hazards, code_gradient = self._likelihood.compute_code_gradient(
            network, batch, encoding
        )
        cause_gradient = causes.expected - causes.observed
        # This sum has the gradient of the loss. Passing `grad_outputs` would import SymPy, slowly.
        surrogate = causes.log_hazards.flatten() @ cause_gradient.flatten()
        surrogate = surrogate + code_log_hazards.flatten() @ code_gradient.flatten()
        parameters = [prior.parameter for prior in self._priors]
        gradients = torch.autograd.grad(surrogate, parameters, materialize_grads=True)
        # A minibatch holds this fraction of the people and landmarks, and so of the prior.
        fraction = 1 / (batch_count * schedule.stride)
        learning_rate = schedule.learning_rate * rate_factor
        learning_rate *= min(1, self._step_count / WARMUP_STEPS)
        with torch.no_grad():
            for rate, optimizer in self._optimizers.items():
                penalized = [
                    gradient.addcmul(
                        prior.precision,
                        prior.parameter - prior.mean,
                        value=fraction * schedule.regularization,
                    )
                    for prior, gradient in zip(self._priors, gradients, strict=True)
                    if prior.rate == rate
                ]
                optimizer.step(penalized, learning_rate * rate)
            self._direct_fitter.accumulate_batch(
                batch.inputs,
                -cause_gradient,
                causes.expected,
                torch.cat([1 + network.persistence, network.decay], 1).T,
                # An event is in the first year of one landmark only, so that year counts in full.
                (1 / fraction, 1 / (fraction * INTERVAL_WEIGHTS[0])),
                min(1 / max(2 * batch_count, MIN_DIRECT_STEPS), DIRECT_POWER / self._step_count),
            )
            if self._step_count % DIRECT_UPDATE_STEPS == 0:
                self._direct_fitter.update_coefficients()
            for average, current in self._averaged:
                average.lerp_(current, AVERAGING_POWER / (self._step_count + AVERAGING_POWER))

    @torch.no_grad()
    def _compute_validation_loss(self, shards: Sequence[Shard]) -> float:
        """Return the average network's loss per case of the causes, at fixed landmarks."""
        totals = torch.zeros(2, dtype=torch.float64, device=self._device)
        stride = max(self._schedule.stride // 2, 1)
        for shard in shards:
            for batch in shard.iter_batches(stride, 0, self._device):
                encoding = self.average(batch.inputs)
                causes = self._likelihood.evaluate_causes(self.average, batch, encoding)
                totals += torch.stack([causes.compute_loss(), causes.observed.sum()])
        loss, case_count = totals.tolist()
        return float(loss / max(case_count, 1))
