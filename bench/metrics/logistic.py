"""Logistic regression of case status, with inverse probability of censoring weights."""

import numpy as np

from riskbench.core.arrays import Floats
from riskbench.metrics.outcomes import Outcomes

MAX_ITERATIONS = 50
# A Newton step that moves no log odds further than this always lowers the loss.
MAX_UNDAMPED_CHANGE = 1.0


def fit_logistic(
    outcomes: Outcomes, terms: Floats, start: Floats, offset: Floats | float = 0.0
) -> tuple[Floats, Floats] | None:
    """Fit logit P(case) = coefficients · `terms` + `offset` by damped Newton iteration.

    Args:
        outcomes: The risk set, which supplies case status and `ipcw`.
        terms: The design matrix, shape (terms, people).
        start: Initial coefficients, shape (terms,).
        offset: A scalar, or shape (people,).

    Returns:
        The coefficients (terms,) and their influence functions (terms, people), or None if the
        likelihood has no finite maximum. The influence functions give the HC0 sandwich estimator.
        They treat Kaplan-Meier weights as known, but allow for a Cox censoring model.
    """
    weight, case = outcomes.ipcw, outcomes.case.astype(float)

    def compute_loss(log_odds: Floats) -> float:
        # This is np.logaddexp(0, log_odds), several times as fast.
        log_total = np.maximum(log_odds, 0) + np.log1p(np.exp(-abs(log_odds)))
        return float(weight @ (log_total - case * log_odds))

    coef, log_odds, observed = start, start @ terms + offset, weight * case
    for _ in range(MAX_ITERATIONS):
        fitted = 1 / (1 + np.exp(np.minimum(-log_odds, 700)))
        expected = weight * fitted
        residual = observed - expected
        information = (terms * (expected * (1 - fitted))) @ terms.T
        if np.linalg.matrix_rank(information, hermitian=True) < len(terms):
            return None
        covariance = np.linalg.inv(information)
        step = covariance @ (terms @ residual)
        change = step @ terms
        max_change, step_size = max(change.max(), -change.min()), 1.0
        if max_change < 1e-7:
            influence = (covariance @ terms) * residual
            for row in influence if outcomes.is_adjusted else ():
                row += outcomes.compute_censoring_influence(row, exact=True)
            return coef + step, influence
        if max_change > MAX_UNDAMPED_CHANGE:
            # Far from the maximum, a full step can overshoot to where the likelihood is flat.
            step_size, previous_loss = min(1, 20 / max_change), compute_loss(log_odds)
            while compute_loss(log_odds + step_size * change) > previous_loss * (1 + 1e-12):
                step_size /= 2
        coef, log_odds = coef + step_size * step, log_odds + step_size * change
    return None
