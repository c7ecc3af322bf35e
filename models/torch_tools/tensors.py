"""Tensor conversion, fast reductions and softmax, and a fused Adam optimiser."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from riskbench import Bools, Floats

LOG2_E = 1 / math.log(2)


def as_tensor(values: Floats | Bools, device: torch.device | None = None) -> Tensor:
    """Return a contiguous float32 copy of `values` on `device`."""
    return torch.as_tensor(np.array(values, np.float32, order="C"), device=device)


def sum_last_axis(values: Tensor) -> Tensor:
    """Sum over the last axis by a matrix product, which beats `sum` on a short axis."""
    return values @ values.new_ones(values.shape[-1])


def apply_base2_softmax_(exponents: Tensor, axis: int = -1) -> Tensor:
    """Overwrite `exponents` = λ · `LOG2_E` with θ, several times as fast as `torch.softmax`."""
    # The limits keep θ clear of overflow, and of subnormal numbers, which are slow.
    powers = exponents.clamp_(-40, 40).exp2_()
    totals = sum_last_axis(powers) if axis == -1 else powers.sum(axis)
    return powers.mul_(totals.reciprocal_().unsqueeze_(axis))


def compute_softmax(lambdas: Tensor) -> Tensor:
    """Return θ = softmax(`lambdas`) over the last axis."""
    return apply_base2_softmax_(lambdas * LOG2_E)


class Adam:
    """Torch's fused Adam. Its optimiser class would first spend a second importing the compiler."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        self._parameters = [parameter.detach() for parameter in parameters]
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._steps = [
            parameter.new_zeros((), dtype=torch.float32) for parameter in self._parameters
        ]
        self._betas, self._epsilon = betas, epsilon

    def step(self, gradients: list[Tensor], rate: float) -> None:
        adam(
            self._parameters,
            # The kernel walks the memory of all its tensors in step.
            [gradient.contiguous() for gradient in gradients],
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=0,
            eps=self._epsilon,
            maximize=False,
        )
