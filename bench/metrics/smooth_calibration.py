"""The smooth calibration curve, and the integrated calibration index that summarises it."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtri, expit

from riskbench.core.arrays import Floats
from riskbench.metrics.estimate import Z_95, Estimate
from riskbench.metrics.logistic import fit_logistic
from riskbench.metrics.outcomes import Outcomes, explain_missing_contrast
from riskbench.metrics.recalibration import (
    SEPARATION_NOTE,
    compute_log_odds,
    compute_observed_log_odds,
)

# Spline knots as quantiles of risk, keyed by the minimum number of cases.
KNOT_QUANTILES = {100: (0.05, 0.35, 0.65, 0.95), 20: (0.1, 0.5, 0.9), 0: (0.0, 1.0)}
CURVE_COLUMNS = ["predicted", "observed", "lower", "upper", "note"]
#: The curve spans these quantiles of risk, beyond which it would be an extrapolation.
CURVE_QUANTILES = (0.01, 0.99)
CURVE_POINT_COUNT = 30


def ici(outcomes: Outcomes, risk: ArrayLike) -> Estimate:
    """Estimate the integrated calibration index: Σ w |f(risk) − risk| / Σ w.

    The calibration curve f is a logistic regression on a natural cubic spline of logit(`risk`).
    It has 4 knots from 100 cases, 3 from 20, and is linear below that. Fewer knots are used if a
    range of risk without cases leaves the likelihood no maximum.
    Cases, controls and the censoring assumption are those of `observed_risk`.

    Args:
        outcomes: The risk set, whose `ipcw` weights the regression.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        The index. Sampling noise biases it upward, so its lower confidence limit uses Scheffé's
        bound over the spline coefficients.
    """
    return CalibrationSpline(outcomes, risk).estimate_ici()


def smooth_calibration_curve(outcomes: Outcomes, risk: ArrayLike) -> pd.DataFrame:
    """Estimate the observed risk as a smooth function of `risk`: the curve f of `ici`.

    Args:
        outcomes: The risk set, whose `ipcw` weights the regression.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        One row per `predicted` risk, evenly spaced in log odds between `CURVE_QUANTILES`, with
        `CURVE_COLUMNS`. Confidence intervals are pointwise. No rows if `ici` is undefined.
    """
    return pd.DataFrame(CalibrationSpline(outcomes, risk).compute_curve())


class CalibrationSpline:
    """The regression of `ici`, with the same arguments, fitted once for the index and the curve."""

    def __init__(self, outcomes: Outcomes, risk: ArrayLike) -> None:
        self._outcomes = outcomes
        self._log_odds, self._note = compute_log_odds(outcomes, risk)
        self._undefined_reason = explain_missing_contrast(outcomes, outcomes.ipcw)
        if self._undefined_reason:
            return
        for min_cases, quantiles in KNOT_QUANTILES.items():
            if outcomes.weighted_case_count < min_cases:
                continue
            values = np.quantile(
                self._log_odds[outcomes.ipcw > 0], [*CURVE_QUANTILES, *quantiles], method="nearest"
            )
            # The ends are rounded, so that the grid shows no person's risk.
            first, last = values[:2].round(1).tolist()
            self._grid = np.unique(np.linspace(first, last, CURVE_POINT_COUNT))
            knots = np.unique(values[2:])
            basis = _build_spline_basis(np.append(self._log_odds, self._grid), knots)
            self._terms, self._grid_terms = basis[:, : outcomes.n], basis[:, outcomes.n :]
            start = np.full(len(knots), compute_observed_log_odds(outcomes))
            if fit := fit_logistic(outcomes, self._terms, start):
                self._coef, self._coef_influence = fit
                return
        self._undefined_reason = SEPARATION_NOTE

    def estimate_ici(self) -> Estimate:
        """Return the result of `ici`."""
        if self._undefined_reason:
            return Estimate(note=self._undefined_reason)
        curve, weight = expit(self._coef @ self._terms), self._outcomes.normalized_weight
        deviation = curve - expit(self._log_odds)
        value = float(weight @ np.abs(deviation))
        gradient = self._terms @ (weight * np.sign(deviation) * curve * (1 - curve))
        estimate = Estimate.from_influence(
            value, weight * (np.abs(deviation) - value) + gradient @ self._coef_influence
        )
        lower = value - float(np.sqrt(chdtri(len(self._coef), 0.05))) * estimate.se
        return self._add_caveats(
            replace(estimate, lower=max(lower, 0.0), upper=min(estimate.upper, 1.0))
        )

    def compute_curve(self) -> dict[str, np.ndarray]:
        """Return the columns of `smooth_calibration_curve` as arrays, shape (points,)."""
        if self._undefined_reason:
            return {name: np.empty(0) for name in CURVE_COLUMNS}
        terms, covariance = self._grid_terms, self._coef_influence @ self._coef_influence.T
        variance = np.einsum("ip,ij,jp->p", terms, covariance, terms).clip(0)
        # The caveats of an estimate apply to every point, and may replace its margin with NaN.
        caveats = self._add_caveats(Estimate(se=1.0))
        log_odds, margin = self._coef @ terms, Z_95 * caveats.se * np.sqrt(variance)
        risks = expit([self._grid, log_odds, log_odds - margin, log_odds + margin])
        notes = np.full(len(self._grid), caveats.note, object)
        return dict(zip(CURVE_COLUMNS, [*risks, notes], strict=True))

    def _add_caveats(self, estimate: Estimate) -> Estimate:
        return estimate.flag_few_cases(self._outcomes.weighted_case_count).with_notes(
            self._note, self._outcomes.censoring_note
        )


def _build_spline_basis(x: Floats, knots: Floats) -> Floats:
    """Return the basis (knots, people) whose coefficients are the spline's values at `knots`."""
    from scipy.interpolate import CubicSpline

    if len(knots) == 1:
        return np.ones((1, len(x)))
    spline = CubicSpline(knots, np.eye(len(knots)), axis=1, bc_type="natural")
    clipped = np.clip(x, knots[0], knots[-1])
    excess = np.stack([np.minimum(x - clipped, 0), np.maximum(x - clipped, 0)])
    basis: Floats = spline(clipped) + spline(knots[[0, -1]], 1) @ excess
    return basis
