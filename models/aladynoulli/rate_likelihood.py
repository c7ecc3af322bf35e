"""The default estimator's piecewise-exponential likelihood, with manual gradients.

    loss_i = Σ_d ( Σ_t e_idt π_idt − δ_id log π_idE ),    π_idt = θ_it · H_td

π is a rate per year, e_idt the years at risk in band t, and δ_id marks a first diagnosis in band E.
The first term is linear in the hazards, so summing over all diseases and then subtracting the
tile's gaps (time not at risk) is exact. The cost is per diagnosis rather than per disease.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from riskbench.models.aladynoulli.tile import Tile
from riskbench.models.torch_tools.tensors import sum_last_axis

MIN_HAZARD = 1e-15


class LikelihoodDerivatives(NamedTuple):
    """Derivatives of each person's loss, with intermediate results.

    Attributes:
        gradient: First derivative with respect to λ, of shape (span, people, signatures).
        curvature: Diagonal of the second derivative, of the same shape.
        expected: Expected number of diagnoses, of shape (span, people).
        hazard: π of each observed event.
    """

    gradient: Tensor
    curvature: Tensor
    expected: Tensor
    hazard: Tensor


class RateLikelihood:
    """One tile's likelihood under fixed hazards.

    Args:
        tile: The records.
        hazards: H, of shape (span, rows, signatures).
        prevalence_offset: Extra years at risk in a person's entry band, of shape (span, rows).
    """

    def __init__(self, tile: Tile, hazards: Tensor, prevalence_offset: Tensor) -> None:
        self._tile, self._hazards = tile, hazards
        self._event_hazards = tile.events.gather_entries(hazards)
        self._exposure_scales = torch.stack(
            [torch.ones_like(prevalence_offset), prevalence_offset], dim=1
        )
        self._expected: Tensor | None = None

    def compute_event_hazards(self, theta: Tensor) -> Tensor:
        """Return π of each event, at `theta` (span, people, signatures)."""
        return self._tile.events.compute_hazards(theta, self._event_hazards).clamp_(min=MIN_HAZARD)

    def compute_derivatives(self, theta: Tensor) -> LikelihoodDerivatives:
        """Differentiate each person's loss with respect to λ, at `theta` = softmax(λ)."""
        events, hazard = self._tile.events, self.compute_event_hazards(theta)
        # How far each signature's hazard of an event exceeds the person's. Its mean under θ is 0.
        excess = (self._event_hazards / hazard[:, None]).sub_(1)
        observed = events.sum_by_cell(excess).view_as(theta)
        gradient = torch.sub(self._compute_expected_counts(), observed, out=observed).mul_(theta)
        expected = sum_last_axis(gradient)
        gradient.addcmul_(theta, expected[:, :, None], value=-1)
        # The second derivative is gradient · (1 − 2θ) + Σ_events (θ · excess)².
        curvature = events.sum_by_cell(excess.square_()).view_as(theta).mul_(theta)
        torch.addcmul(gradient, curvature.sub_(gradient, alpha=2), theta, out=curvature)
        return LikelihoodDerivatives(gradient, curvature, expected, hazard)

    def compute_loss(self, derivatives: LikelihoodDerivatives, weight: Tensor) -> Tensor:
        """Return the sum of people's losses, weighted by `weight` (people,)."""
        event_weight = weight.index_select(0, self._tile.event_person)
        return derivatives.expected.sum(0) @ weight - derivatives.hazard.log() @ event_weight

    def compute_hazard_gradient(
        self, hazard: Tensor, weighted_theta: Tensor, at_risk: Tensor
    ) -> Tensor:
        """Return the weighted loss's gradient with respect to H, as (span, rows, signatures).

        Args:
            hazard: π of each event.
            weighted_theta: θ times each person's weight, of shape (span, people, signatures).
            at_risk: `tile.exposure_and_entry @ weighted_theta`, of shape (span, 2, signatures).
        """
        gaps, events = self._tile.gaps, self._tile.events
        sparse = gaps.sum_cells_by_entry(gaps.amount, weighted_theta)
        sparse += events.sum_cells_by_entry(hazard.reciprocal(), weighted_theta)
        return sparse.view_as(self._hazards).baddbmm_(self._exposure_scales.mT, at_risk, beta=-1)

    def _compute_expected_counts(self) -> Tensor:
        """Return the expected diagnoses (span, people, signatures) if θ were 1 for a signature."""
        # The result does not depend on θ, so it is computed once.
        if self._expected is None:
            gaps, exposure_and_entry = self._tile.gaps, self._tile.exposure_and_entry.mT
            gap_counts = gaps.sum_entries_by_cell(gaps.amount, self._hazards).view(
                *exposure_and_entry.shape[:2], -1
            )
            self._expected = gap_counts.baddbmm_(
                exposure_and_entry, self._exposure_scales @ self._hazards, beta=-1
            )
        return self._expected
