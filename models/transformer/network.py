"""The network: from a history to the log hazards of the endpoints, of death and of each code.

In risk interval k after a landmark, the log hazard of cause c is

    baseline_c(sex, attained age) + level_kc
        + persistence_k · (u_c · persistent state + direct persistent effects)
        + decay_k · (u_c · decaying state + direct decaying effects)

An output embedding u_c is the mean input embedding of the cause's codes, plus a term of its own.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from riskbench import Floats, Window
from riskbench.models.torch_tools.pairs import SparsePairs
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.transformer.direct_effects import DirectEffects
from riskbench.models.transformer.inputs import DECAY_YEARS, Inputs
from riskbench.models.transformer.layers import (
    TOKEN_SCALE,
    CausalBlock,
    FeedForward,
    LandmarkAttention,
    ParameterFactory,
    build_attention_bias,
)

#: Years after a landmark. The terms of the last interval also apply to all later times.
RISK_INTERVALS = tuple(Window(*edges) for edges in pairwise((0, 0.25, 1, 3, 6, 10, 15)))
#: Only this many of the most frequent codes are auxiliary outputs.
MAX_AUXILIARY_CODES = 1024
#: The angular frequencies of the age encoding, per year.
AGE_FREQUENCIES = (0.04, 0.1, 0.3, 1.0)
AGE_SCALE_YEARS, AGE_KNOT_COUNT = 10.0, 8
CONTEXT_TERM_COUNT = 7
#: The prior SD of each output's own baseline terms. A further set of terms is shared by all.
BASELINE_SDS = {
    "intercept": 3.0,
    "sex": 0.6,
    "age": 0.3,
    "sex_by_age": 0.08,
    "before_recruitment": 0.5,
    "years_since_recruitment": 0.05,
    **{f"age_spline_{knot}": 0.1 for knot in range(AGE_KNOT_COUNT)},
}
#: Prior precisions. That of a code's embedding grows with the square root of its case count.
EMBEDDING_PRECISION, EMBEDDING_COUNT_PRECISION = 30.0, 4.0
CODE_OUTPUT_PRECISION, CAUSE_OUTPUT_PRECISION = 600.0, 200.0
#: These are multiplied by the number of terms, so that their total prior variance is constant.
COVARIATE_PRECISION, MEASUREMENT_PRECISION = 50.0, 20.0
LEVEL_PRECISION, CONTEXT_PRECISION = 100.0, 100.0
#: Beyond about this many diagnoses, the sum of their embeddings is scaled by 1 / √count.
POOLING_COUNT = 16
MAX_LOG_HAZARD = 8.0


class TimeRanges(NamedTuple):
    """The years of age, and since recruitment, beyond which their terms are constant."""

    min_age: int
    max_age: int
    max_offset: int


class NetworkShape(NamedTuple):
    """The dimensions of a `Network`.

    Attributes:
        width: The size of an embedding.
        layer_count: The number of self-attention blocks.
        head_count: The number of attention heads.
        code_count: The size of the vocabulary.
        cause_count: The number of endpoints, plus one for death.
        covariate_count: The number of covariate terms.
        measurement_count: The number of measurement terms.
    """

    width: int
    layer_count: int
    head_count: int
    code_count: int
    cause_count: int
    covariate_count: int
    measurement_count: int

    @property
    def auxiliary_count(self) -> int:
        """The number of codes that are auxiliary outputs."""
        return min(self.code_count, MAX_AUXILIARY_CODES)


class Encoding(NamedTuple):
    """The states of a batch's landmarks, and the output embeddings that read them.

    Attributes:
        persistent: Shape (rows, width).
        decaying: Shape (rows, width).
        cause_embeddings: Shape (causes, width).
        code_embeddings: Shape (auxiliary codes, width).
    """

    persistent: Tensor
    decaying: Tensor
    cause_embeddings: Tensor
    code_embeddings: Tensor


class Network(nn.Module):
    """The parameters of a fit.

    Args:
        shape: The dimensions.
        ranges: The limits of the time terms.
        factory: Creates the parameters, and records their priors.
        case_counts: The training cases of each code, shape (codes,). They affect only the priors.

    Attributes:
        code_shares: The weight of each code's embedding in each cause's, shape (causes, codes).
        decay: The factor of the decaying terms, shape (intervals, 1).
        log_rates: The crude log incidence of the causes and then of the auxiliary codes, per year.
    """

    code_shares: Tensor
    log_rates: Tensor
    _frequencies: Tensor
    _knots: Tensor
    decay: Tensor

    def __init__(
        self,
        shape: NetworkShape,
        ranges: TimeRanges,
        factory: ParameterFactory,
        case_counts: Floats,
    ) -> None:
        super().__init__()
        self.shape, self.ranges = shape, ranges
        width, create = shape.width, factory.create_parameter
        precision = EMBEDDING_PRECISION + EMBEDDING_COUNT_PRECISION * np.sqrt(case_counts)
        self.code_embedding = create((shape.code_count, width), precision[:, None], 0.03)
        self.shared_embedding = create((width,), 1.0, 0.3 * width**-0.5)
        self.token_embedding = create(
            (shape.code_count, width), 100.0, TOKEN_SCALE, is_anchored=True
        )
        self.age_embedding = create(
            (2 * len(AGE_FREQUENCIES), width), 100.0, TOKEN_SCALE / 2, is_anchored=True
        )
        self.blocks = nn.ModuleList(
            CausalBlock(factory, width, shape.head_count) for _ in range(shape.layer_count)
        )
        feature_count = shape.covariate_count + shape.measurement_count
        counts = np.array([shape.covariate_count, shape.measurement_count])
        precision = np.repeat(counts * (COVARIATE_PRECISION, MEASUREMENT_PRECISION), counts)
        self.feature_embedding = create((feature_count, width), precision[:, None], rate=0.3)
        self.context_embedding = create((CONTEXT_TERM_COUNT, width), CONTEXT_PRECISION)
        self.context_query = create((CONTEXT_TERM_COUNT, width), 10.0, 0.2, is_anchored=True)
        self.gates = create((CONTEXT_TERM_COUNT, 3), 10.0)
        self.attention = LandmarkAttention(factory, width, shape.head_count)
        self.feed_forward = FeedForward(factory, width, 2 * width)
        self.decaying_writer = factory.create_writer(width, width)

        self.cause_embedding = create((shape.cause_count, width), CAUSE_OUTPUT_PRECISION, 0.03)
        self.code_output = create((shape.auxiliary_count, width), CODE_OUTPUT_PRECISION, rate=0.3)
        output_count = shape.cause_count + shape.auxiliary_count
        baseline_precision = np.power(list(BASELINE_SDS.values()), -2.0)[:, None]
        self.baseline = create((len(BASELINE_SDS), output_count), baseline_precision)
        self.shared_baseline = create((len(BASELINE_SDS), 1), 1.0)
        self.level = create((len(RISK_INTERVALS), shape.cause_count), LEVEL_PRECISION, rate=0.3)
        self.persistence = create((len(RISK_INTERVALS), 1), 25.0, rate=0.3)
        self.direct = DirectEffects(
            shape.code_count, feature_count, shape.cause_count, factory.device
        )
        buffers = {
            "code_shares": np.zeros((shape.cause_count, shape.code_count)),
            "log_rates": np.zeros(output_count),
            "decay": np.exp(-np.mean(RISK_INTERVALS, axis=1, keepdims=True) / DECAY_YEARS),
            "_frequencies": np.array(AGE_FREQUENCIES),
            "_knots": np.linspace(0, 1, AGE_KNOT_COUNT),
        }
        for name, values in buffers.items():
            self.register_buffer(name, as_tensor(values, factory.device))

    def forward(self, inputs: Inputs) -> Encoding:
        """Encode the history at each landmark of `inputs`."""
        embeddings = self.code_embedding + self.shared_embedding
        context = self._build_context(inputs)
        # A gated sum of the embeddings bypasses attention. It needs far fewer cases to learn.
        total = self._pool_embeddings(inputs.diagnosed, inputs.log_totals[:, :1])
        recent = self._pool_embeddings(inputs.recent, inputs.log_totals[:, 1:2])
        gates = 2 * (context @ self.gates).sigmoid()
        state = gates[:, :1] * total + (gates[:, 1:2] - 1) * recent
        state = state + inputs.features @ self.feature_embedding + context @ self.context_embedding
        context_query = context @ self.context_query
        if len(inputs.token_code):
            tokens = self._encode_tokens(inputs, embeddings)
            state = state + self.attention(state + context_query, tokens, inputs.history)
        state = state + self.feed_forward(state + context_query)
        return Encoding(
            state,
            (gates[:, 2:] - 1) * recent + (recent + state) @ self.decaying_writer,
            self.code_shares @ self.code_embedding + self.cause_embedding + self.shared_embedding,
            embeddings[: len(self.code_output)] + self.code_output,
        )

    def compute_log_hazards(
        self, inputs: Inputs, encoding: Encoding, years: Tensor, interval: Tensor | slice
    ) -> Tensor:
        """Return the log hazards per year, shape (rows, times, causes).

        Args:
            inputs: The batch.
            encoding: The result of `forward` on it.
            years: Times after each landmark, shape (rows, times).
            interval: Selects each time's risk interval.
        """
        direct_persistent, direct_decaying = self.direct(inputs)
        persistent = torch.addmm(
            direct_persistent, encoding.persistent, encoding.cause_embeddings.T
        )
        decaying = torch.addmm(direct_decaying, encoding.decaying, encoding.cause_embeddings.T)
        causes = slice(self.shape.cause_count)
        baseline = self._build_baseline_terms(inputs, years) @ self._get_baseline(causes)
        log_hazards = baseline + (self.level[interval] + self.log_rates[causes])
        log_hazards = log_hazards.addcmul(1 + self.persistence[interval], persistent[:, None])
        log_hazards = log_hazards.addcmul(self.decay[interval], decaying[:, None])
        return log_hazards.clamp(max=MAX_LOG_HAZARD)

    def compute_code_log_hazards(self, inputs: Inputs, encoding: Encoding, years: Tensor) -> Tensor:
        """Return the log hazards (rows, auxiliary codes) at `years` (rows, 1) after landmarks."""
        codes = slice(self.shape.cause_count, None)
        terms = torch.cat([encoding.persistent, self._build_baseline_terms(inputs, years)[:, 0]], 1)
        weights = torch.cat([encoding.code_embeddings.T, self._get_baseline(codes)])
        return torch.addmm(self.log_rates[codes], terms, weights).clamp(max=MAX_LOG_HAZARD)

    def _pool_embeddings(self, pairs: SparsePairs, log_total: Tensor) -> Tensor:
        """Sum the embeddings of each row's codes, scaled so that a long history stays stable."""
        scale = (1 + log_total.expm1() / POOLING_COUNT).rsqrt()
        total = pairs.sum_entries_by_cell(pairs.amount, self.code_embedding) * scale
        return total.addcmul(log_total, self.shared_embedding, value=2)

    def _encode_tokens(self, inputs: Inputs, embeddings: Tensor) -> Tensor:
        phase = inputs.token_age[:, None] * self._frequencies
        tokens = nn.functional.embedding(inputs.token_code, embeddings + self.token_embedding)
        tokens = tokens.addmm(torch.cat([phase.sin(), phase.cos()], 1), self.age_embedding)
        bias = build_attention_bias(inputs.token_person)
        for block in self.blocks:
            tokens = block(tokens, bias)
        return tokens

    def _scale_age(self, age: Tensor) -> Tensor:
        low, high = self.ranges.min_age, self.ranges.max_age
        return (age.clamp(low, high) - (low + high) / 2) / AGE_SCALE_YEARS

    def _scale_offset(self, offset: Tensor) -> Tensor:
        return offset.clamp(0, self.ranges.max_offset) / AGE_SCALE_YEARS

    def _build_context(self, inputs: Inputs) -> Tensor:
        """Return the terms that describe a landmark, shape (rows, `CONTEXT_TERM_COUNT`)."""
        count, recent_count, record_years = inputs.log_totals.T
        terms = [
            torch.ones_like(count),
            inputs.sex,
            self._scale_age(inputs.age) / 2,
            (inputs.offset < 0).float(),
            count - 1,
            recent_count,
            record_years / 2 - 1,
        ]
        return torch.stack(terms, 1)

    def _build_baseline_terms(self, inputs: Inputs, years: Tensor) -> Tensor:
        """Return the terms of `BASELINE_SDS`, shape (rows, times, terms)."""
        age, offset = self._scale_age(inputs.age[:, None] + years), inputs.offset[:, None] + years
        sex = inputs.sex[:, None].expand_as(age)
        terms = [torch.ones_like(age), sex, age, sex * age, (offset < 0).float()]
        terms.append(self._scale_offset(offset))
        position = age * (AGE_SCALE_YEARS / (self.ranges.max_age - self.ranges.min_age)) + 0.5
        distance = (position[:, :, None] - self._knots) * (AGE_KNOT_COUNT / 1.5)
        return torch.cat([torch.stack(terms, 2), distance.square_().neg_().exp_()], 2)

    def _get_baseline(self, outputs: slice) -> Tensor:
        return self.baseline[:, outputs] + self.shared_baseline
