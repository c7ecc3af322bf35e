"""Ridge penalties chosen by approximate marginal likelihood, without refitting.

A group's coefficients have a zero-mean normal mixture prior. Most share one standard deviation,
and a few may have a larger one: of 36 polygenic scores, one or two are relevant to a disease.
Each term gets the ridge penalty with the same shrinkage as that prior, averaged over candidate
priors by their marginal likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack
from scipy.special import softmax

from riskbench import Floats, UserError
from riskbench.models.cox.likelihood import LikelihoodPoint
from riskbench.models.cox.solver import search_step_size
from riskbench.models.cox.sparse_likelihood import SparseLikelihood

# Prior standard deviations of a log hazard ratio, per s.d. of a covariate or for having a code.
PRIOR_SDS = np.geomspace(0.01, 1.28, 8)
INITIAL_SD = 0.1
LARGE_EFFECT_PROPORTIONS = (0.01, 0.05, 0.2)
TUNING_STEPS = 3
MAX_ITERATIONS = 100
# Convergence threshold on twice the predicted gain in log likelihood.
CONVERGENCE_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class TunedFit:
    """A maximum of the log likelihood minus Σ `ridge` × coef² / 2.

    `ridge` has shape (terms,), and the posterior `covariance` has shape (terms, terms).
    """

    point: LikelihoodPoint
    ridge: Floats
    covariance: Floats
    converged: bool


def fit_tuned(likelihood: SparseLikelihood, groups: Sequence[str]) -> TunedFit:
    """Retune the penalties during a few Newton steps, then maximise the penalised `likelihood`.

    `groups` names each term's prior group.

    Raises:
        UserError: If the sampling weights are too unequal to evaluate the likelihood.
    """
    point = likelihood.evaluate_at(np.zeros(len(groups)))
    if point is None:
        raise UserError("The sampling weights are too unequal for a Cox fit. Trim extreme weights.")
    members = [np.flatnonzero(np.equal(groups, name)) for name in set(groups)]
    ridge = np.full(len(groups), INITIAL_SD**-2)
    for iteration in range(TUNING_STEPS + 1):
        gradient = likelihood.compute_gradient(point)
        # The information is most of the cost, and changes little after the first step.
        if iteration in (0, 1, TUNING_STEPS):
            information = likelihood.compute_information(point)
            root = _compute_covariance_root(information, ridge)
        if iteration:
            mean = point.coef + root @ ((gradient - ridge * point.coef) @ root)
            variance = np.einsum("ij,ij->i", root, root)
            for terms in members:
                ridge[terms] = update_penalties(ridge[terms], mean[terms], variance[terms])
            root = _compute_covariance_root(information, ridge)
        step = root @ ((gradient - ridge * point.coef) @ root)
        point = search_step_size(likelihood, point, step, ridge) or point
    covariance = root @ root.T
    point, converged = _maximize_bfgs(likelihood, point, ridge, covariance)
    return TunedFit(point, ridge, covariance, converged)


def _maximize_bfgs(
    likelihood: SparseLikelihood, point: LikelihoodPoint, ridge: Floats, covariance: Floats
) -> tuple[LikelihoodPoint, bool]:
    """Return the maximum and whether it converged. BFGS corrects the approximate `covariance`."""
    gradient = likelihood.compute_gradient(point) - ridge * point.coef
    for _ in range(MAX_ITERATIONS):
        step = covariance @ gradient
        next_point = search_step_size(likelihood, point, step, ridge)
        converged = bool(gradient @ step < CONVERGENCE_TOLERANCE)
        if converged or next_point is None:
            return next_point or point, converged
        new_gradient = likelihood.compute_gradient(next_point) - ridge * next_point.coef
        coef_change, gradient_decrease = next_point.coef - point.coef, gradient - new_gradient
        predicted_change = covariance @ gradient_decrease
        scaled_change = coef_change / (coef_change @ gradient_decrease)
        correction = np.outer(
            scaled_change,
            (coef_change + scaled_change * (gradient_decrease @ predicted_change)) / 2
            - predicted_change,
        )
        covariance = covariance + correction + correction.T
        point, gradient = next_point, new_gradient
    return point, False


def _compute_covariance_root(information: Floats, ridge: Floats) -> Floats:
    """Return R, such that R Rᵀ is the inverse of the penalised information."""
    factor, _ = lapack.dpotrf(information + np.diag(ridge), overwrite_a=True)
    root: Floats = lapack.dtrtri(factor, overwrite_c=True)[0]
    return root


def _build_priors() -> Floats:
    """Return each candidate prior's mixture proportions, shape (priors, len(PRIOR_SDS))."""
    components = np.eye(len(PRIOR_SDS))
    pairs = list(combinations_with_replacement(components, 2))
    return np.array(
        [
            (1 - proportion) * small + proportion * large
            for small, large in pairs
            for proportion in LARGE_EFFECT_PROPORTIONS
        ]
    )


PRIORS = _build_priors()


def update_penalties(ridge: Floats, mean: Floats, variance: Floats) -> Floats:
    """Return one group's new penalties, from its posterior `mean` and `variance` under `ridge`.

    All arrays have shape (terms in the group,).
    """
    # With its own prior divided out, a term's log likelihood is score x coef − precision x coef²/2.
    precision, score = np.maximum(1 / variance - ridge, 0), mean / variance
    component_variance = 1 / (precision[:, None] + PRIOR_SDS**-2)
    log_evidence = (
        score[:, None] ** 2 * component_variance + np.log(component_variance / PRIOR_SDS**2)
    ) / 2
    evidence = softmax(log_evidence, axis=1) + 1e-100
    prior_evidence = evidence @ PRIORS.T
    prior_weights = softmax(np.log(prior_evidence).sum(axis=0))
    responsibility = evidence * ((prior_weights / prior_evidence) @ PRIORS)
    new_ridge: Floats = 1 / (responsibility * component_variance).sum(axis=1) - precision
    return new_ridge
