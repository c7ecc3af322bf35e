"""Logistic regressions of several tasks, with empirical Bayes priors that the tasks share.

A term's coefficients are shrunk toward their mean over the tasks. The deviations from that mean
have the normal mixture prior of `cox.tuning`, one per group of terms.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from riskbench import Bools, Floats, Ints
from riskbench.models.cox.tuning import update_penalties

INITIAL_SD, INTERCEPT_SD = 0.1, 10.0
MAX_STEPS, TUNING_STEPS = 12, 4
#: Newton steps stop when no coefficient changes by more than this, and are limited to `MAX_STEP`.
STEP_TOLERANCE, MAX_STEP = 0.05, 1.0
#: The tasks have the same people and overlapping outcomes, so their joint evidence is discounted.
TASK_DESIGN_EFFECT = 2.0


class Block(NamedTuple):
    """Rows of one task: `terms` (rows, terms), without an intercept; `labels` and `weight`."""

    terms: Floats
    labels: Bools
    weight: Floats

    def take_rows(self, rows: Ints | slice) -> "Block":
        """Return the rows at the indices `rows`."""
        return Block(self.terms[rows], self.labels[rows], self.weight[rows])


class Quadratic(NamedTuple):
    """Log likelihoods approximated as `linear` · β − βᵀ · `information` · β / 2.

    The shapes are (tasks, 1 + terms) and (tasks, 1 + terms, 1 + terms), with the intercept first.
    """

    linear: Floats
    information: Floats


def compute_log_odds(terms: Floats, coefficients: Floats) -> Floats:
    """Return the linear predictor of `terms` for `coefficients`, whose first is the intercept."""
    return coefficients[0] + terms @ coefficients[1:]


def approximate_likelihoods(blocks: Iterable[Block], coefficients: Floats) -> Quadratic:
    """Expand each block's log likelihood around its row of `coefficients` (tasks, 1 + terms)."""
    linear = np.empty(coefficients.shape)
    information = np.empty((*coefficients.shape, coefficients.shape[1]))
    for task, (terms, labels, weight) in enumerate(blocks):
        design = np.column_stack([np.ones(len(terms), terms.dtype), terms])
        fitted = expit(design @ coefficients[task].astype(terms.dtype))
        gradient = (weight * (labels - fitted)).astype(terms.dtype) @ design
        design *= np.sqrt(weight * fitted * (1 - fitted)).astype(terms.dtype)[:, None]
        information[task] = design.T @ design
        linear[task] = gradient + information[task] @ coefficients[task]
    return Quadratic(linear, information)


def fit_logistic(get_blocks: Callable[[], Iterable[Block]], groups: Sequence[str]) -> Floats:
    """Return the posterior modes (tasks, 1 + terms) by Newton's method, retuning at each step.

    Args:
        get_blocks: Gives the rows of each task. It is called once per step, so that only one block
            need be in memory. Each must have both labels.
        groups: The name of each term's prior group.
    """
    coefficients = np.array(
        [
            [np.log((weight @ labels) / (weight @ ~labels)), *np.zeros(len(groups))]
            for _, labels, weight in get_blocks()
        ]
    )
    for _ in range(MAX_STEPS):
        quadratic = approximate_likelihoods(get_blocks(), coefficients)
        step = maximize_posterior(quadratic, groups) - coefficients
        step_size = np.abs(step).max(axis=1, keepdims=True)
        coefficients += step / np.maximum(step_size / MAX_STEP, 1)
        if step_size.max() < STEP_TOLERANCE:
            break
    return coefficients


def maximize_posterior(quadratic: Quadratic, groups: Sequence[str]) -> Floats:
    """Tune the priors to `quadratic`, and return the posterior modes (tasks, 1 + terms)."""
    linear, information = quadratic
    members = [1 + np.flatnonzero(np.equal(groups, name)) for name in dict.fromkeys(groups)]
    ridge = np.full(linear.shape, INITIAL_SD**-2)
    ridge[:, 0] = INTERCEPT_SD**-2
    centre_ridge, identity = ridge[:1].copy(), np.eye(linear.shape[1])

    def update_priors(penalties: Floats, mean: Floats, covariance: Floats) -> None:
        variance = np.einsum("tii->ti", covariance)
        for terms in members:
            arrays = (values[:, terms].ravel() for values in (penalties, mean, variance))
            penalties[:, terms] = update_penalties(*arrays).reshape(len(penalties), -1)

    for _ in range(TUNING_STEPS):
        covariance = np.linalg.inv(information + ridge[:, :, None] * identity)
        mean: Floats = np.einsum("tij,tj->ti", covariance, linear)
        centre = np.zeros((1, len(identity)))
        if len(linear) > 1:
            # With the deviations integrated out, the likelihood of their centre is quadratic too.
            attenuation = covariance * ridge[:, None, :]
            precision = (information @ attenuation).sum(axis=0) / TASK_DESIGN_EFFECT
            centre_covariance = np.linalg.inv(precision + centre_ridge * identity)[None]
            centre = centre_covariance @ (ridge * mean).sum(axis=0) / TASK_DESIGN_EFFECT
            mean += attenuation @ centre[0]
            update_priors(centre_ridge, centre, centre_covariance)
        update_priors(ridge, mean - centre, covariance)
    return mean
