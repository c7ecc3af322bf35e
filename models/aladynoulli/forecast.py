"""Absolute risk in a window, averaged over draws from each person's posterior.

For one draw, let A and D be the cumulative hazards of the endpoint and of death over a time step (D
= 0 if death is censoring), and S the probability of being at risk at the step's start. Then

    risk = Σ_steps S · A / (A + D) · (1 − exp(−A − D)).

Draws are weighted by their probability of remaining event-free until the window opens.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskbench import TIME_TOLERANCE, Floats, Window
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.direct_effects import HazardMultiplier
from riskbench.models.torch_tools.tensors import LOG2_E, apply_base2_softmax_, as_tensor


def find_band_span(bands: AgeGrid, ages: Floats, windows: Sequence[Window]) -> slice:
    """Return the bands needed to interpolate hazards from `ages` to the end of all `windows`."""
    max_horizon = max(window.stop for window in windows)
    ends = bands.to_position(np.array([ages.min(), ages.max() + max_horizon]))
    return slice(math.floor(ends[0]), math.ceil(ends[1]) + 1)


class Forecast:
    """A tile's cause-specific hazards after the cut-off.

    Args:
        hazards: Rates per year at the band centres, of shape (span, causes, draws, people). They
            are linear between centres, and constant beyond the first and last.
        ages: Each person's age at the cut-off.
        bands: The age grid.
        span: The bands that `hazards` covers.
    """

    def __init__(self, hazards: Tensor, ages: Floats, bands: AgeGrid, span: slice) -> None:
        self._hazards, self._ages, self._bands, self._span = hazards, ages, bands, span

    def compute_cumulative_hazards(self, risk_intervals: Sequence[Window]) -> Tensor:
        """Return each cause's marginal cumulative hazard, as (intervals, causes, people).

        `risk_intervals` must be contiguous. Each hazard is conditional on being free of that cause
        at the interval's start.
        """
        draw_weight = torch.full_like(self._hazards[0], 1 / self._hazards.shape[2])
        expected = []
        for interval in risk_intervals:
            weight_change = (
                self._integrate_hazards(*interval, factor=-1.0).expm1_().mul_(draw_weight)
            )
            survival_change = weight_change.sum(1).clamp_(min=-1 + 1e-6)
            expected.append(survival_change.log1p().neg_())
            draw_weight = weight_change.add_(draw_weight).div_(survival_change.add_(1)[:, None])
        return torch.stack(expected)

    def compute_risks(
        self, windows: Sequence[Window], multiplier: HazardMultiplier, competing: bool
    ) -> Tensor:
        """Return risks (windows, endpoints, people) under the hazards times `multiplier`.

        Death is a competing risk if `competing`, and censoring otherwise.
        """

        @cache
        def compute_step(interval: Window) -> _StepProbabilities:
            causes = self._integrate_hazards(
                *interval, factor=multiplier.compute_ratio(*interval)[:, None]
            )
            log_survival = torch.sub(-1e-30 - competing * causes[-1], causes[:-1])
            survival_change = log_survival.expm1()
            return _StepProbabilities(
                log_survival, survival_change, causes[:-1].div_(log_survival).mul_(survival_change)
            )

        @cache
        def accumulate_risk(start: float, steps: tuple[Window, ...]) -> tuple[Tensor, Tensor]:
            """Return each draw's weight times its survival, and the risk, after `steps`."""
            if steps:
                (at_risk, risk), last_step = (
                    accumulate_risk(start, steps[:-1]),
                    compute_step(steps[-1]),
                )
                return at_risk.addcmul(at_risk, last_step.survival_change), (
                    at_risk * last_step.risk
                ).sum(1).add_(risk)
            # Condition on being event-free at `start`: weight each draw by its survival.
            log_weight = torch.zeros_like(self._hazards[0, :-1])
            for interval in Window(0, start).split_intervals():
                log_weight += compute_step(interval).log_survival
            log_weight -= log_weight.amax(1, keepdim=True)
            return apply_base2_softmax_(log_weight.mul_(LOG2_E), axis=1), log_weight.new_zeros(())

        risks = torch.stack(
            [accumulate_risk(window.start, window.split_intervals())[1] for window in windows]
        )
        # The recursive closure is a reference cycle, and the caches hold the largest arrays.
        accumulate_risk.cache_clear()
        compute_step.cache_clear()
        return risks.clamp_(max=1)

    def _integrate_hazards(self, start: float, stop: float, factor: Tensor | float) -> Tensor:
        """Return `factor` times the cumulative hazards, by midpoints of steps of up to a year."""
        step_count = max(1, math.ceil(stop - start - TIME_TOLERANCE))
        width = (stop - start) / step_count
        midpoints = start + width * (np.arange(step_count) + 0.5)
        years = (
            self._bands.compute_interpolation_weights(
                midpoints[:, None] + self._ages, self._span
            ).sum(1)
            * width
        )
        first_band, *other_bands = np.flatnonzero(years.any(1))
        weight = as_tensor(years, self._hazards.device)
        total = self._hazards[first_band] * weight[first_band]
        for band in other_bands:
            total.addcmul_(self._hazards[band], weight[band])
        return total.mul_(factor)


class _StepProbabilities(NamedTuple):
    """For a person at risk at a step's start: log S, S − 1 and the endpoint's probability.

    S is the probability of remaining at risk. Each field is (endpoints, draws, people).
    """

    log_survival: Tensor
    survival_change: Tensor
    risk: Tensor
