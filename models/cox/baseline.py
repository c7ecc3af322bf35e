"""Estimators of the cumulative baseline hazard by age: a penalised spline or a step function."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from riskbench import TIME_TOLERANCE, Floats
from riskbench.models.cox.likelihood import AgeFollowUp

BIN_YEARS = 0.5
KNOT_YEARS = 3.0
# From nearly linear in log hazard (Gompertz) to nearly unpenalised.
ROUGHNESS_PENALTIES = np.logspace(6, -1, 15)
# The prior s.d. of the yearly change in log hazard. It only matters with a handful of events.
SLOPE_SD = 0.15
EXTRAPOLATION_YEARS = 1000.0


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """A cumulative baseline hazard, interpolated linearly. Call it with ages to evaluate it.

    Attributes:
        ages: Increasing knots, in years.
        cumulative: The cumulative hazard at `ages`.
        smooth: False for a step function.
    """

    ages: Floats
    cumulative: Floats
    smooth: bool = True

    def __call__(self, ages: Floats) -> Floats:
        return np.interp(ages, self.ages, self.cumulative)


def fit_smooth_baseline(follow_up: AgeFollowUp, relative_hazard: Floats) -> BaselineHazard:
    """Fit a penalised spline to the log baseline hazard, smoothed by marginal likelihood.

    Outside the training ages the hazard is constant at its boundary value.

    Args:
        follow_up: The training risk intervals, with at least one event.
        relative_hazard: exp(linear predictor) of each interval, shape (people,).
    """
    min_age, max_age = follow_up.entry.min(), follow_up.exit.max()
    edges = np.linspace(min_age, max_age, int(np.ceil((max_age - min_age) / BIN_YEARS)) + 1)
    weight, event = follow_up.weight, follow_up.event
    events, _ = np.histogram(follow_up.exit[event], edges, weights=weight[event])
    hazard = weight * relative_hazard
    exposure = _sum_exposure_after(follow_up.entry, hazard, edges)
    exposure -= _sum_exposure_after(follow_up.exit, hazard, edges)
    # Rescale to the effective number of events, so that unequal weights do not cause
    # undersmoothing.
    effective_scale = weight[event].sum() / (weight[event] ** 2).sum()
    rate = _smooth_rate(edges, events * effective_scale, np.maximum(exposure, 0) * effective_scale)
    ages = np.concatenate([[min_age - EXTRAPOLATION_YEARS], edges, [max_age + EXTRAPOLATION_YEARS]])
    increments = np.pad(rate, 1, mode="edge") * np.diff(ages)
    # Placing zero at the youngest age preserves the precision of small hazards.
    return BaselineHazard(ages, np.concatenate([[-increments[0], 0], np.cumsum(increments[1:])]))


def build_step_baseline(
    event_ages: Floats, steps: Floats, outside: BaselineHazard
) -> BaselineHazard:
    """Return a cumulative hazard that jumps by `steps` at `event_ages`, both (distinct ages,).

    Outside the training ages it has the hazard of the smooth baseline `outside`.
    """
    # A window includes its end and not its start, to within TIME_TOLERANCE.
    jump_ages = event_ages - TIME_TOLERANCE
    jumps = np.column_stack([np.nextafter(jump_ages, -np.inf), jump_ages]).ravel()
    levels = np.repeat(np.concatenate([[0], np.cumsum(steps)]), 2)
    final_level = levels[-1] + outside.cumulative[-1] - outside.cumulative[-2]
    return BaselineHazard(
        np.concatenate([outside.ages[:2], jumps, outside.ages[-2:]]),
        np.concatenate([outside.cumulative[:1], levels, [final_level]]),
        smooth=False,
    )


def _sum_exposure_after(ages: Floats, weight: Floats, edges: Floats) -> Floats:
    """Return the weighted person-years after `ages` in each of the equal bins between `edges`."""
    bin_count, width = len(edges) - 1, edges[1] - edges[0]
    position = (ages - edges[0]) / width
    index = np.minimum(position.astype(np.intp), bin_count - 1)
    cumulative_weight = np.cumsum(np.bincount(index, weight, bin_count))
    years: Floats = width * (
        cumulative_weight - np.bincount(index, weight * (position - index), bin_count)
    )
    return years


def _smooth_rate(edges: Floats, events: Floats, exposure: Floats) -> Floats:
    span = edges[-1] - edges[0]
    segment_count = int(np.ceil(span / KNOT_YEARS))
    knots = edges[0] + KNOT_YEARS * np.arange(-3, segment_count + 4)
    basis = BSpline.design_matrix((edges[:-1] + edges[1:]) / 2, knots, 3).toarray()
    basis_size = basis.shape[1]
    second_differences = np.diff(np.eye(basis_size), 2, axis=0)
    slope = np.diff(np.eye(basis_size), axis=0).mean(axis=0) / KNOT_YEARS
    coef: Floats = np.full(basis_size, np.log(events.sum() / exposure.sum()))
    fits = []
    for roughness in ROUGHNESS_PENALTIES:
        penalty = (
            roughness * second_differences.T @ second_differences
            + np.outer(slope, slope) / SLOPE_SD**2
        )
        coef, log_evidence = _fit_poisson(basis, events, exposure, penalty, coef)
        fits.append((log_evidence + len(second_differences) * np.log(roughness) / 2, coef))
    rate: Floats = np.exp(basis @ max(fits, key=lambda fit: fit[0])[1])
    return rate


def _fit_poisson(
    basis: Floats, events: Floats, exposure: Floats, penalty: Floats, coef: Floats
) -> tuple[Floats, float]:
    """Return penalised Poisson coefficients and the Laplace log marginal likelihood.

    The latter omits the normalising constant of the prior.
    """
    for _ in range(100):
        log_rate = basis @ coef
        expected = exposure * np.exp(log_rate)
        information = (basis.T * expected) @ basis + penalty
        step = np.linalg.solve(information, basis.T @ (events - expected) - penalty @ coef)
        max_change = np.abs(step).max()
        if max_change < 1e-7:
            break
        coef = coef + step / max(max_change, 1)
    log_likelihood = events @ log_rate - expected.sum() - coef @ penalty @ coef / 2
    return coef, float(log_likelihood - np.linalg.slogdet(information).logabsdet / 2)
