"""Maximisation of the ridge-penalised Cox partial likelihood by Newton's method."""

from dataclasses import dataclass

import numpy as np

from riskbench import Bools, Floats, UserError
from riskbench.models.cox.likelihood import Likelihood, LikelihoodPoint, PartialLikelihood

MAX_ITERATIONS = 40
MAX_STEP_HALVINGS = 20
# Convergence threshold on twice the predicted gain in log likelihood. The last step is still taken.
CONVERGENCE_TOLERANCE = 1e-7
# A last step that changes a log hazard ratio by this much indicates a diverging coefficient.
DIVERGENCE_THRESHOLD = 0.1
RANK_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class CoxFit:
    """A maximum of the log partial likelihood minus `ridge` × |coef|² / 2.

    Attributes:
        likelihood: The unpenalised likelihood.
        point: The coefficients and the likelihood at the maximum.
        ridge: The penalty.
        estimable: Shape (terms,). False, with coefficient 0, for a term that is constant in every
            risk set or collinear with earlier terms.
        converged: False if a coefficient diverges, as when all cases are of one sex.
    """

    likelihood: PartialLikelihood
    point: LikelihoodPoint
    ridge: float
    estimable: Bools
    converged: bool

    def compute_standard_errors(self, *, robust: bool = False) -> Floats:
        """Return the coefficients' standard errors (terms,), with NaN where not estimable.

        They come from the inverse information or, if `robust`, from the sandwich estimator, which
        sampling weights require.
        """
        _, information = _compute_penalised_derivatives(self.likelihood, self.point, self.ridge)
        covariance = np.linalg.inv(information[np.ix_(self.estimable, self.estimable)])
        if robust:
            influence = (
                self.likelihood.compute_score_residuals(self.point)[:, self.estimable] @ covariance
            )
            covariance = influence.T @ influence
        errors = np.full(len(self.estimable), np.nan)
        errors[self.estimable] = np.sqrt(np.diag(covariance))
        return errors


def fit_cox(likelihood: PartialLikelihood, ridge: float = 0.0) -> CoxFit:
    """Maximise `likelihood` with the penalty `ridge` × |coef|² / 2, starting from 0.

    Raises:
        UserError: If the sampling weights are too unequal to evaluate the likelihood.
    """
    point = likelihood.evaluate_at(np.zeros(likelihood.x.shape[1]))
    if point is None:
        raise UserError("The sampling weights are too unequal for a Cox fit. Trim extreme weights.")
    gradient, information = _compute_penalised_derivatives(likelihood, point, ridge)
    estimable = _find_estimable_terms(information, likelihood.total_events)
    converged = False
    for _ in range(MAX_ITERATIONS):
        step = np.zeros(len(gradient))
        try:
            step[estimable] = np.linalg.solve(
                information[np.ix_(estimable, estimable)], gradient[estimable]
            )
        except np.linalg.LinAlgError:
            break
        if abs(gradient @ step) < CONVERGENCE_TOLERANCE:
            converged = bool(np.ptp(likelihood.x @ step) < DIVERGENCE_THRESHOLD)
            point = likelihood.evaluate_at(point.coef + step) or point
            break
        next_point = search_step_size(likelihood, point, step, ridge)
        if next_point is None:
            break
        point = next_point
        gradient, information = _compute_penalised_derivatives(likelihood, point, ridge)
    return CoxFit(likelihood, point, ridge, estimable, converged)


def _compute_penalised_derivatives(
    likelihood: PartialLikelihood, point: LikelihoodPoint, ridge: float
) -> tuple[Floats, Floats]:
    gradient, information = likelihood.compute_derivatives(point)
    return gradient - ridge * point.coef, information + ridge * np.eye(len(gradient))


def search_step_size(
    likelihood: Likelihood, start: LikelihoodPoint, step: Floats, ridge: float | Floats
) -> LikelihoodPoint | None:
    """Halve `step` from `start` until the penalised likelihood does not decrease.

    Returns the new point, or None after `MAX_STEP_HALVINGS` attempts.
    """

    def compute_objective(point: LikelihoodPoint) -> float:
        return point.log_likelihood - float(ridge * point.coef @ point.coef) / 2

    # Rounding error in a sum over many events can exceed a small gain.
    min_objective = compute_objective(start) - 1e-13 * abs(start.log_likelihood)
    for halvings in range(MAX_STEP_HALVINGS):
        point = likelihood.evaluate_at(start.coef + step / 2**halvings)
        if point is not None and compute_objective(point) >= min_objective:
            return point
    return None


def _find_estimable_terms(information: Floats, event_count: float) -> Bools:
    """Flag the terms with information left after adjusting for earlier ones, by elimination."""
    residual_information = information.copy()
    estimable = np.zeros(len(residual_information), dtype=bool)
    for term in range(len(residual_information)):
        if residual_information[term, term] > RANK_TOLERANCE * max(
            information[term, term], event_count
        ):
            estimable[term] = True
            column = residual_information[term:, term]
            residual_information[term:, term:] -= np.outer(column, column / column[0])
    return estimable
