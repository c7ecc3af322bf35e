"""Seeded parameters with Gaussian priors, and the transformer's layers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from riskbench import Floats
from riskbench.models.torch_tools.pairs import SparsePairs
from riskbench.models.torch_tools.tensors import as_tensor

#: In one layer, a token attends to itself and to the person's tokens among this many before it.
ATTENTION_WINDOW = 16
#: Prior precisions of the weights that read from the residual stream, and that write to it.
READ_PRECISION, WRITE_PRECISION = 10.0, 300.0
LAYER_RATE = 0.3
#: The initial SD of each part of a token's state. Nonzero parts carry the order of diagnoses from
#: the start, so that the landmark attention needs to learn only how to read it.
TOKEN_SCALE = 0.2
MAX_ATTENTION_LOGIT = 30.0


class Prior(NamedTuple):
    """A parameter's Gaussian prior, and its relative learning rate."""

    parameter: nn.Parameter
    mean: Tensor
    precision: Tensor
    rate: float


class ParameterFactory:
    """Creates parameters without torch's global random state, and records their priors.

    Values are drawn on the host, so all devices start from the same ones.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self._random, self.device = np.random.default_rng(seed), device
        self.priors: list[Prior] = []

    def create_parameter(
        self,
        shape: tuple[int, ...],
        precision: float | Floats,
        initial_sd: float = 0.0,
        rate: float = 1.0,
        is_anchored: bool = False,
    ) -> nn.Parameter:
        """Return a parameter drawn from N(0, `initial_sd`²).

        Args:
            shape: The parameter's shape.
            precision: The precision of its prior, which broadcasts to `shape`.
            initial_sd: The standard deviation of its initial values.
            rate: Its learning rate, relative to the embeddings'.
            is_anchored: Whether the prior's mean is the initial value instead of 0. A branch whose
                weights all decay to 0 is at a saddle point, and stops learning.
        """
        parameter = nn.Parameter(as_tensor(self._random.normal(0, initial_sd, shape), self.device))
        mean = parameter.detach() * is_anchored
        self.priors.append(
            Prior(parameter, mean, as_tensor(np.array(precision), self.device), rate)
        )
        return parameter

    def create_reader(self, input_count: int, output_count: int) -> nn.Parameter:
        """Return a random weight matrix that preserves the scale of its input."""
        shape, initial_sd = (input_count, output_count), input_count**-0.5
        return self.create_parameter(
            shape, READ_PRECISION, initial_sd, LAYER_RATE, is_anchored=True
        )

    def create_writer(self, input_count: int, output_count: int, scale: float = 0) -> nn.Parameter:
        """Return the last weight matrix of a branch, whose initial output has the SD `scale`."""
        shape, initial_sd = (input_count, output_count), scale * input_count**-0.5
        return self.create_parameter(
            shape, WRITE_PRECISION, initial_sd, LAYER_RATE, is_anchored=True
        )


def normalize_rows(values: Tensor) -> Tensor:
    """Apply layer normalisation over the last axis, without an affine transform."""
    return functional.layer_norm(values, values.shape[-1:], eps=1e-2)


class FeedForward(nn.Module):
    """A residual branch with one hidden layer, on values of shape (any, width)."""

    def __init__(
        self, factory: ParameterFactory, width: int, hidden_count: int, scale: float = 0
    ) -> None:
        super().__init__()
        self.reader = factory.create_reader(width, hidden_count)
        self.bias = factory.create_parameter((hidden_count,), 1.0, 0.3, is_anchored=True)
        self.writer = factory.create_writer(hidden_count, width, scale)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addmm(self.bias, values, self.reader).relu_() @ self.writer


def build_attention_bias(token_person: Tensor) -> Tensor:
    """Return 0 where a token may attend to a key, and −inf elsewhere.

    `token_person` is positive, so padding matches no person.
    Tokens are cut into blocks of `ATTENTION_WINDOW`, whose keys are the previous block and the
    block itself. The result has shape (blocks, 1, ATTENTION_WINDOW, 2 × ATTENTION_WINDOW).
    """
    person = _split_blocks(token_person[:, None])
    key_person = _prepend_previous_block(person)
    position = torch.arange(2 * ATTENTION_WINDOW, device=person.device)
    distance = position[ATTENTION_WINDOW:, None] - position
    is_visible = (person == key_person.mT) & (distance >= 0) & (distance <= ATTENTION_WINDOW)
    return torch.where(is_visible, 0.0, -torch.inf)[:, None]


def _split_blocks(values: Tensor) -> Tensor:
    """Cut `values` (tokens, columns) into zero-padded blocks: (blocks, window, columns)."""
    padded = functional.pad(values, (0, 0, 0, -len(values) % ATTENTION_WINDOW))
    return padded.view(-1, ATTENTION_WINDOW, values.shape[1])


def _prepend_previous_block(blocks: Tensor) -> Tensor:
    """Return shape (blocks, 2 × window, columns), with zeros before the first block."""
    return torch.cat([functional.pad(blocks[:-1], (0, 0, 0, 0, 1, 0)), blocks], 1)


class CausalBlock(nn.Module):
    """A pre-norm transformer block with causal sliding-window self-attention.

    A batch's tokens form one sequence, so its cost is linear in their number, without padding.
    """

    def __init__(self, factory: ParameterFactory, width: int, head_count: int) -> None:
        super().__init__()
        self._head_count = head_count
        self.query = factory.create_reader(width, width)
        self.key_value = factory.create_reader(width, 2 * width)
        self.writer = factory.create_writer(width, width, 2 * TOKEN_SCALE)
        self.feed_forward = FeedForward(factory, width, width, TOKEN_SCALE)

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        """Update `tokens` (tokens, width), given the result of `build_attention_bias`."""
        normalized, head_width = normalize_rows(tokens), tokens.shape[1] // self._head_count
        queries = _split_blocks(normalized @ (self.query * head_width**-0.5))
        keys_values = _prepend_previous_block(_split_blocks(normalized @ self.key_value))
        queries = queries.unflatten(2, (-1, head_width)).transpose(1, 2)
        keys, values = keys_values.unflatten(2, (-1, head_width)).transpose(1, 2).chunk(2, 1)
        attended = (queries @ keys.mT + bias).softmax(3) @ values
        attended = attended.transpose(1, 2).flatten(2).flatten(0, 1)[: len(tokens)]
        tokens = tokens + attended @ self.writer
        updated: Tensor = tokens + self.feed_forward(normalize_rows(tokens))
        return updated


class LandmarkAttention(nn.Module):
    """Attention from each landmark to all of the person's tokens up to it.

    Each head has a bias in the years since a token, and a null key for an empty history.
    """

    def __init__(self, factory: ParameterFactory, width: int, head_count: int) -> None:
        super().__init__()
        self.query = factory.create_reader(width, width)
        self.key_value = factory.create_reader(width, 2 * width)
        self.recency = factory.create_parameter((head_count,), 1.0, 0.3)
        self.writer = factory.create_writer(width, width)

    def forward(self, state: Tensor, tokens: Tensor, history: SparsePairs) -> Tensor:
        """Return the update of `state` (rows, width), from `tokens` (tokens, width)."""
        head_count = len(self.recency)
        head_width = state.shape[1] // head_count
        # Unlike that of `index_select`, the gradient of `embedding` is deterministic on a GPU.
        queries = functional.embedding(history.cell, state @ self.query)
        keys_values = functional.embedding(history.entry, normalize_rows(tokens) @ self.key_value)
        keys, values = keys_values.chunk(2, 1)
        logits = (queries * keys).unflatten(1, (head_count, -1)).sum(2) * head_width**-0.5
        logits = logits - history.amount.log1p()[:, None] * (self.recency + 0.5)
        weights = logits.clamp(max=MAX_ATTENTION_LOGIT).exp()
        weighted = (values.unflatten(1, (head_count, -1)) * weights[:, :, None]).flatten(1)
        sums, totals = history.sum_by_cell(torch.cat([weighted, weights], 1)).split(
            [state.shape[1], head_count], 1
        )
        attended = sums.unflatten(1, (head_count, -1)) / (1 + totals[:, :, None])
        return attended.flatten(1) @ self.writer
