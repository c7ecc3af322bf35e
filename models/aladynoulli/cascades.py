"""Prior means of the diagnoses' decaying effects, from every diagnosis in the follow-up.

Landmarks are five years apart, so few diagnoses are recent at one, and the landmark regression
misses most cascades, in which one diagnosis leads to another within months. Its statistic for a
disease and a cause can be averaged over landmarks on every day in closed form. A case at t years
after the diagnosis then counts

    w(t) = exp(−max(t − 1, 0)) − exp(−t),

which is the integral of the diagnosis's discount over the landmarks in the year before the case.
Comparing Σ w with its expectation gives a rate ratio, which is shrunk by empirical Bayes.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from riskbench import TIME_TOLERANCE, Bools, Events, Floats, Ints
from riskbench.models.aladynoulli.direct_effects import compute_mean_decay
from riskbench.models.aladynoulli.regression_block import RegressionBlock
from riskbench.models.torch_tools.pairs import SparsePairs
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.torch_tools.workers import open_thread_pool

# The candidate log hazard ratios in the first year after a diagnosis, and the hyperprior of their
# probabilities as pseudo-counts of diseases.
LOG_RATIOS = (0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0)
PSEUDO_COUNTS = (45.0, 2.5, 1.5, 0.5, 0.25, 0.15, 0.05, 0.05)
EM_ITERATIONS = 3
#: ∫ w² / ∫ w: the variance of Σ w over its mean.
DISPERSION = math.exp(-1)
#: The rate after each disease is shrunk toward the mean with this many years at risk.
PRIOR_YEARS = 0.5
MAX_LAG_YEARS = 20
# Diagnoses times causes in a chunk.
CHUNK_CELLS = {"cpu": 200_000, "cuda": 20_000_000}


def count_sequelae(
    diagnoses: Events,
    entry_ages: Floats,
    exit_ages: Floats,
    is_case: Bools,
    weight: Floats,
    device: torch.device,
) -> Tensor:
    """Return Σ w over cases, and ∫ w over the time at risk, as (2, diseases, causes).

    Args:
        diagnoses: The incident diagnoses.
        entry_ages: The age from which each person is at risk of death, the last cause.
        exit_ages: The age at each cause's event or censoring, of shape (people, causes).
        is_case: Whether the exit is an event, of the same shape.
        weight: Each person's weight.
        device: The device of the result.
    """
    exits, cases = as_tensor(exit_ages, device), as_tensor(is_case, device)
    disease_count, cause_count = len(diagnoses.names), exits.shape[1]

    def count_chunk(entries: Ints) -> Tensor:
        person, age = diagnoses.person[entries], diagnoses.age[entries]
        rows = torch.as_tensor(person, device=device)
        lag = exits.index_select(0, rows).sub_(as_tensor(age[:, None], device))
        lag[:, -1] *= as_tensor(age > entry_ages[person] - TIME_TOLERANCE, device)
        discount = lag.clamp_(0, MAX_LAG_YEARS).neg().exp_()
        credit = (discount * math.e).clamp_(max=1).sub_(discount)
        exposure = lag.clamp_(max=1).sub_(credit)
        shape = disease_count, len(entries)
        pairs = SparsePairs(
            diagnoses.kind[entries], np.arange(len(entries)), weight[person], shape, device
        )
        totals = credit.mul_(cases.index_select(0, rows)), exposure
        return torch.stack([pairs.sum_entries_by_cell(pairs.amount, total) for total in totals])

    # The sums do not depend on the order of the input rows.
    order = np.argsort(diagnoses.person.astype(np.int64) * disease_count + diagnoses.kind)
    chunk_size = max(CHUNK_CELLS[device.type] // cause_count, 1)
    chunks = [order[start : start + chunk_size] for start in range(0, len(order), chunk_size)]
    with open_thread_pool(len(chunks)) as parallel_map:
        zeros = exits.new_zeros(2, disease_count, cause_count)
        return reduce(Tensor.add_, parallel_map(count_chunk, chunks), zeros)


def estimate_cascades(
    sequelae: Tensor, recent_years: Tensor, blocks: Sequence[RegressionBlock]
) -> Tensor:
    """Return the prior mean of each diagnosis's decaying effect, of shape (diseases, causes).

    Args:
        sequelae: From `count_sequelae`.
        recent_years: The weighted years at risk in the blocks' first interval, summed with each
            diagnosis's discount; of shape (diseases, causes).
        blocks: The regression, fitted without these effects. Its first interval is one year.
    """

    def sum_expected(block: RegressionBlock) -> Tensor:
        recent = block.features.decaying.sparse
        amounts = recent.amount, recent.amount.square()
        return torch.stack([recent.sum_cells_by_entry(item, block.fitted[0]) for item in amounts])

    def sum_joint_effects(block: RegressionBlock) -> Tensor:
        recent = block.features.decaying.sparse
        joint = recent.sum_entries_by_cell(recent.amount, effects).mul_(block.fitted[0])
        return recent.sum_cells_by_entry(recent.amount, joint)

    with open_thread_pool(len(blocks)) as parallel_map:
        expected, information = reduce(Tensor.add_, parallel_map(sum_expected, blocks))
        mean_rate = expected.sum(0) / recent_years.sum(0).clamp(min=1e-9)
        rate = (expected + PRIOR_YEARS * mean_rate) / (recent_years + PRIOR_YEARS)
        observed, years = sequelae / DISPERSION
        effects = _shrink_log_ratios(observed, years.clamp_(min=0) * rate)
        effects /= compute_mean_decay(0, 1)
        # Codes that are recorded together would each claim their whole joint effect.
        joint = reduce(Tensor.add_, parallel_map(sum_joint_effects, blocks))
        return effects * ((effects * information + 1e-12) / (joint + 1e-12)).clamp_(max=1)


def _shrink_log_ratios(observed: Tensor, expected: Tensor) -> Tensor:
    """Return the posterior mean over `LOG_RATIOS`, for Poisson counts (diseases, causes)."""
    # A log ratio b at a discount of 1 gives this mean rate ratio over all discounts.
    ratios = observed.new_tensor([math.expm1(b) / b if b else 1 for b in LOG_RATIOS])[:, None, None]
    log_likelihood = observed * ratios.log() - expected * ratios
    counts = pseudo_counts = observed.new_tensor(PSEUDO_COUNTS)[:, None, None]
    for _ in range(EM_ITERATIONS):
        counts = (log_likelihood + counts.log()).softmax(0).sum(1, keepdim=True) + pseudo_counts
    posterior = (log_likelihood + counts.log()).softmax(0)
    return torch.tensordot(observed.new_tensor(LOG_RATIOS), posterior, dims=1)
