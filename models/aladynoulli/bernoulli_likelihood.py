"""The paper estimator's discrete-time likelihood, with manual gradients.

    loss_i = − Σ_d ( Σ_t e_idt log(1 − π_idt) + δ_id log π_idE ),    π_idt = θ_it · H_td

e_idt is the time at risk in year t, and δ_id marks a first diagnosis in year E. For small hazards,
−log(1 − π) ≈ π + bπ²/2, whose sum over diseases is θ·s + θᵀMθ/2. s_t = Σ_d H_td and M_t = b Σ_d
H_td H_tdᵀ are shared by all people of one sex. The tile's gaps (time not at risk) are then
subtracted. Hazards above `LARGE_HAZARD` are summed exactly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from riskbench.models.aladynoulli.tile import Tile
from riskbench.models.torch_tools.tensors import sum_last_axis

# Below this hazard, and with this b, the series is within 6e-5 of a term's gradient.
LARGE_HAZARD, QUADRATIC_COEFFICIENT = 0.018, 1.0152
# κ can take π out of (0, 1). π and 1 − π are clamped to these, with zero gradient beyond them.
# The series omits the floor on π, which would add under 1e-6 per disease and year at risk.
MIN_HAZARD, MIN_SURVIVAL = 1e-6, 1e-6
# Ages are processed in chunks, since old ages have several times as many large hazards as young.
AGES_PER_CHUNK = 8


class HazardGradientSums(NamedTuple):
    """One tile's weighted contribution to the gradient with respect to the hazards.

    Attributes:
        span: The ages that the tile covers.
        gram: Σ_i w_i e_it θ_it θ_itᵀ, of shape (span, signatures, signatures).
        packed: Gradient of the exact terms, of shape (span, slots, signatures).
        sparse: Gap and event terms to subtract, of shape (span, diseases, signatures).
    """

    span: slice
    gram: Tensor
    packed: Tensor
    sparse: Tensor


class _ExactChunk(NamedTuple):
    """The large hazards at some `ages` of a tile's span.

    `hazards` is (ages, slots, signatures); `exposure` and `survival` are (ages, people, slots).
    """

    ages: slice
    hazards: Tensor
    exposure: Tensor
    survival: Tensor


class BernoulliLikelihood:
    """The likelihood under one sex's `hazards` (ages, diseases, signatures), for many tiles.

    `min_hazard` is the floor on π in a diagnosis's log π term.
    """

    def __init__(self, hazards: Tensor, min_hazard: float = MIN_HAZARD) -> None:
        self._min_hazard = min_hazard
        self._hazards = hazards = hazards.detach()
        self._is_large = is_large = hazards.amax(2) > LARGE_HAZARD
        self._small_hazards = small_hazards = hazards * ~is_large[:, :, None]
        # θ sums to 1, so this one matrix gives the series' gradient, s + Mθ.
        self._small_total = small_hazards.sum(1, keepdim=True)
        self._series = self._small_total.baddbmm(
            small_hazards.mT, small_hazards, alpha=QUADRATIC_COEFFICIENT
        )
        # Each age's large hazards fill slots 1, 2, ... of a packed table. The rest share slot 0.
        self._slot = (is_large.cumsum(1) * is_large).int()
        self._slot_counts: list[int] = (is_large.sum(1) + 1).tolist()
        self._slot_index = self._slot.long()[:, :, None].expand_as(hazards)
        packed = hazards.new_zeros(len(hazards), max(self._slot_counts), hazards.shape[2])
        self._packed = packed.scatter_(1, self._slot_index, hazards - small_hazards)
        self._packed_survival = (1 - packed).mT.contiguous()
        self._totals = HazardGradientSums(
            slice(None), *map(torch.zeros_like, (self._series, packed, hazards))
        )

    def compute_loss(self, tile: Tile, theta: Tensor) -> Tensor:
        """Return each person's negative log-likelihood at `theta` (span, people, signatures)."""
        span, gaps, events, slot = tile.span, tile.gaps, tile.events, self._get_gap_slots(tile)
        series_gradient = theta @ self._series[span]
        loss = (
            sum_last_axis((series_gradient + self._small_total[span]) * theta) * tile.exposure / 2
        )
        gap_hazard = gaps.compute_hazards(theta, gaps.gather_entries(self._small_hazards[span]))
        event_hazard = events.compute_hazards(theta, events.gather_entries(self._hazards[span]))
        event_hazard.clamp_(self._min_hazard, 1 - MIN_SURVIVAL)
        loss -= gaps.sum_by_cell(
            (gaps.amount * gap_hazard * (1 + QUADRATIC_COEFFICIENT / 2 * gap_hazard))[:, None]
        ).view_as(loss)
        loss -= events.sum_by_cell(event_hazard.log()[:, None]).view_as(loss)
        for ages, _, exposure_by_slot, survival in self._iter_exact_chunks(tile, theta, slot):
            loss[ages] -= (survival.clamp_(min=MIN_SURVIVAL).log_() * exposure_by_slot)[
                :, :, 1:
            ].sum(2)
        return loss.sum(0)

    def compute_gradient(
        self, tile: Tile, theta: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, HazardGradientSums | None]:
        """Differentiate each person's loss at `theta` (span, people, signatures).

        Returns:
            The unweighted gradient with respect to λ, shaped like `theta`; and the sums for
                `accumulate_sums`, or None if `weight` (people,) is None.
        """
        span, gaps, slot = tile.span, tile.gaps, self._get_gap_slots(tile)
        hazards, exposure = self._hazards[span], tile.exposure[:, :, None]
        hazard = gaps.compute_hazards_fused(theta, hazards)
        clamped = hazard.clamp(self._min_hazard, 1 - MIN_SURVIVAL)
        # Each event starts a gap, so the gaps' sparsity pattern covers both terms.
        correction = tile.gap_has_event * (clamped == hazard) / clamped
        correction.addcmul_(hazard.mul_(QUADRATIC_COEFFICIENT).add_(1), gaps.amount * (slot == 0))
        exposed_theta = theta * exposure
        theta_gradient = gaps.sum_entries_by_cell(correction, hazards).view_as(theta)
        theta_gradient.baddbmm_(exposed_theta, self._series[span], beta=-1)

        sums = None
        if weight is not None:
            weighted_theta = theta * weight[:, None]
            sparse = gaps.sum_cells_by_entry(correction, weighted_theta).view_as(hazards)
            sums = HazardGradientSums(
                span,
                weighted_theta.mT @ exposed_theta,
                torch.zeros_like(self._packed[span]),
                sparse,
            )
        for ages, packed, exposure_by_slot, survival in self._iter_exact_chunks(tile, theta, slot):
            # Infinite survival gives a gradient of 0 where π is clamped.
            exact_gradient = exposure_by_slot.div_(
                torch.threshold_(survival, MIN_SURVIVAL, torch.inf)
            )
            theta_gradient[ages].baddbmm_(exact_gradient, packed)
            if sums is not None:
                sums.packed[ages, : exact_gradient.shape[2]] = (
                    weighted_theta[ages].mT @ exact_gradient
                ).mT
        theta_gradient.mul_(theta)
        return theta_gradient.addcmul_(
            theta, sum_last_axis(theta_gradient)[:, :, None], value=-1
        ), sums

    def accumulate_sums(self, sums: HazardGradientSums) -> None:
        """Add one tile's `sums` to the totals that `compute_hazard_gradient` reads."""
        for total, contribution in zip(self._totals[1:], sums[1:], strict=True):
            total[sums.span].add_(contribution)

    def compute_hazard_gradient(self) -> Tensor:
        """Return the accumulated weighted loss's gradient, as (ages, diseases, signatures)."""
        _, gram, packed, sparse = self._totals
        # θ sums to 1, so the Gram matrix's columns sum to the weighted years in each signature.
        series = torch.baddbmm(
            gram.sum(1, keepdim=True), self._small_hazards, gram, alpha=QUADRATIC_COEFFICIENT
        )
        exact = packed.gather(1, self._slot_index)
        return torch.where(self._is_large[:, :, None], exact, series).sub_(sparse)

    def _get_gap_slots(self, tile: Tile) -> Tensor:
        return self._slot[tile.span].flatten().index_select(0, tile.gaps.entry)

    def _iter_exact_chunks(self, tile: Tile, theta: Tensor, slot: Tensor) -> Iterator[_ExactChunk]:
        gaps, person_count, span = tile.gaps, theta.shape[1], tile.span
        for first in range(0, len(theta), AGES_PER_CHUNK):
            ages = slice(first, min(first + AGES_PER_CHUNK, len(theta)))
            grid_ages = slice(span.start + ages.start, span.start + ages.stop)
            slot_count = max(self._slot_counts[grid_ages])
            pair_slice = gaps.get_pair_slice(first * person_count, ages.stop * person_count)
            exposure_by_slot = theta.new_empty(ages.stop - first, person_count, slot_count)
            exposure_by_slot[:] = tile.exposure[ages, :, None]
            flat_index = (
                slot[pair_slice]
                .add(gaps.cell[pair_slice], alpha=slot_count)
                .sub_(first * person_count * slot_count)
            )
            exposure_by_slot.view(-1).index_add_(0, flat_index, gaps.amount[pair_slice], alpha=-1)
            survival = theta[ages] @ self._packed_survival[grid_ages, :, :slot_count]
            yield _ExactChunk(
                ages, self._packed[grid_ages, :slot_count], exposure_by_slot, survival
            )
