"""The piecewise-exponential likelihood of the outcomes after a batch's landmarks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.transformer.batches import AUXILIARY_YEARS, Batch
from riskbench.models.transformer.network import RISK_INTERVALS, Encoding, Network

#: The weight of each risk interval. An event follows many yearly landmarks, and its weights sum to
#: at most 1, so that it counts once against the priors.
INTERVAL_WEIGHTS = (0.2, 0.2, 0.1, 0.08, 0.06, 0.024)


class Outputs(NamedTuple):
    """Log hazards, with their weighted observed and expected cases; all of the same shape."""

    log_hazards: Tensor
    observed: Tensor
    expected: Tensor

    def compute_loss(self) -> Tensor:
        """Return the negative log likelihood."""
        return (self.expected - self.observed * self.log_hazards).sum()


class Likelihood:
    """Evaluates a network on minibatches on `device`."""

    def __init__(self, device: torch.device) -> None:
        self._stops = as_tensor(np.array(RISK_INTERVALS)[:, 1], device)
        self._weights = as_tensor(np.array(INTERVAL_WEIGHTS), device)
        self._indices = torch.arange(len(RISK_INTERVALS), dtype=torch.int8, device=device)[:, None]

    def evaluate_causes(self, network: Network, batch: Batch, encoding: Encoding) -> Outputs:
        """Return arrays of shape (rows, intervals, causes). Only `log_hazards` has a gradient."""
        targets, entry, stops = batch.targets, batch.targets.entry, self._stops
        midpoints = (entry + targets.follow_up.clamp(entry, stops)) / 2
        log_hazards = network.compute_log_hazards(batch.inputs, encoding, midpoints, slice(None))
        weight = (targets.weight * self._weights)[:, :, None]
        exposure = (
            targets.time[:, None].minimum(stops[:, None]).sub_(entry[:, :, None]).clamp_(min=0)
        )
        expected = exposure.mul_(weight).mul_(log_hazards.detach().exp())
        return Outputs(
            log_hazards, (targets.event_interval[:, None] == self._indices) * weight, expected
        )

    def compute_code_gradient(
        self, network: Network, batch: Batch, encoding: Encoding
    ) -> tuple[Tensor, Tensor]:
        """Return the log hazards (rows, auxiliary codes), and the loss's gradient in them."""
        targets = batch.targets
        years = targets.follow_up.clamp(max=AUXILIARY_YEARS)
        log_hazards = network.compute_code_log_hazards(batch.inputs, encoding, years / 2)
        gradient = log_hazards.detach().exp().mul_(targets.weight / AUXILIARY_YEARS)
        diagnosed = gradient.take(targets.code_cell) * targets.code_time
        diagnosed -= targets.code_event / AUXILIARY_YEARS
        gradient.mul_(years).view(-1)[targets.code_cell] = diagnosed
        return log_hazards, gradient
