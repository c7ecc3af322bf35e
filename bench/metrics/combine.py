"""Paired differences, weighted means and medians of estimates on overlapping people."""

from collections.abc import Sequence
from dataclasses import replace
from math import isnan

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.metrics.estimate import ROUNDING_TOLERANCE, Estimate
from riskbench.metrics.inputs import require_all, validate_numbers

MEDIAN_DRAW_COUNT = 4000


def difference(a: Estimate, b: Estimate) -> Estimate:
    """Estimate the paired difference `a` − `b`, with a two-sided Wald `p_value`.

    The standard error is the norm of the difference of the influence functions.

    Args:
        a: An estimate of a metric.
        b: An estimate on the same people in the same order, as from two models on one `Outcomes`.

    Returns:
        The difference. It has no confidence interval or p-value if `a` or `b` has no interval,
        except for a net benefit with no case among its positives, if the other has some.

    Raises:
        UserError: If the estimates are on different numbers of people.
    """
    value = a.value - b.value
    if a.influence is None or b.influence is None:
        return Estimate(value).with_notes(a.note, b.note)
    if len(a.influence) != len(b.influence):
        raise UserError(
            f"A paired difference needs the same people, but one estimate has "
            f"{len(a.influence):,} and the other {len(b.influence):,}. "
            "Compute both on the people who have predictions from both models."
        )
    paired = Estimate.from_influence(value, a.influence - b.influence)
    for first, second in ((a, b), (b, a)):
        if first.is_pairable and second.se > 0:
            return add_p_value(paired.with_notes(second.note))
    paired = paired.with_notes(a.note, b.note)
    if isnan(a.se) or isnan(b.se):
        return replace(paired, se=np.nan, lower=np.nan, upper=np.nan)
    return add_p_value(paired)


def add_p_value(paired: Estimate) -> Estimate:
    """Return the difference `paired` with the two-sided Wald p-value for a true value of 0."""
    if paired.se > ROUNDING_TOLERANCE:
        return replace(paired, p_value=float(2 * ndtr(-abs(paired.value) / paired.se)))
    if abs(paired.value) > ROUNDING_TOLERANCE:
        return paired.drop_interval("the difference does not vary between people")
    return replace(paired, p_value=1.0)


def weighted_mean(
    estimates: Sequence[Estimate], weights: Sequence[ArrayLike], rows: Sequence[Ints]
) -> Estimate:
    """Estimate the weighted mean of one metric over tasks whose people overlap.

    Undefined estimates are omitted, with a note. The confidence interval allows for the overlap and
    for the weights being estimated. Two means over the same `rows` can be passed to `difference`.

    Args:
        estimates: One estimate per task.
        weights: Per task, each person's contribution to the task's weight, shape (people,). To
            weight tasks by their cases, pass `outcomes.case * outcomes.weight`.
        rows: Per task, each person's index in a list common to all tasks, such as a cohort's rows,
            shape (people,).

    Raises:
        UserError: If lengths do not match, or a weight or row index is negative.
    """
    if not len(estimates) == len(weights) == len(rows):
        raise UserError(
            "`estimates`, `weights` and `rows` must each have one entry per task, but their "
            f"lengths are {len(estimates)}, {len(weights)} and {len(rows)}."
        )
    tasks = []
    for estimate, weight, task_rows in zip(estimates, weights, rows, strict=True):
        if estimate.influence is not None:
            weight = validate_numbers("weights", weight, len(estimate.influence))
            require_all("weights", weight >= 0, "not be negative")
            require_all(
                "rows", validate_numbers("rows", task_rows, len(weight)) >= 0, "not be negative"
            )
            if weight.any():
                tasks.append((estimate, estimate.influence, weight, task_rows))
    if not tasks:
        return Estimate(note="no task has a value").with_notes(
            *(estimate.note for estimate in estimates)
        )

    total_weight = sum(weight.sum() for _, _, weight, _ in tasks)
    value = sum(estimate.value * weight.sum() for estimate, _, weight, _ in tasks) / total_weight
    influence = np.zeros(1 + max(int(np.max(task_rows, initial=0)) for task_rows in rows))
    has_weight = np.zeros(len(influence), dtype=bool)
    for estimate, task_influence, weight, task_rows in tasks:
        contribution = (
            weight.sum() * task_influence + weight * (estimate.value - value)
        ) / total_weight
        influence += np.bincount(task_rows, contribution, len(influence))
        has_weight[task_rows] |= weight > 0
    mean = Estimate.from_influence(float(value), influence, tasks[0][0].scale)
    omitted_count = len(estimates) - len(tasks)
    note = (
        f"{omitted_count} of {len(estimates)} tasks have no value or weight"
        if omitted_count
        else ""
    )
    mean = mean.flag_few_cases(int(has_weight.sum()))
    if len(tasks) == 1 and isnan(tasks[0][0].se):
        mean = mean.drop_interval("its only task has none")
    return mean.with_notes(note)


def estimate_median(estimates: Sequence[Estimate], rows: Sequence[Ints]) -> Estimate:
    """Estimate the median of one metric over tasks whose people overlap.

    The standard error is that of the median of seeded draws from the estimates' joint normal
    distribution. `estimates` must be defined, and `rows` is as in `weighted_mean`.
    """
    values = np.array([estimate.value for estimate in estimates])
    median = float(np.median(values))
    if all(isnan(estimate.se) for estimate in estimates):
        return Estimate(median).drop_interval("no task has one")
    influences = np.zeros((len(values), 1 + max(int(task_rows.max()) for task_rows in rows)))
    for influence, estimate, task_rows in zip(influences, estimates, rows, strict=True):
        influence[task_rows] = estimate.influence
    variances, axes = np.linalg.eigh(influences @ influences.T)
    # The symmetric square root does not depend on the signs of the eigenvectors.
    root: Floats = (axes * np.sqrt(variances.clip(0))) @ axes.T
    noise = np.random.default_rng(0).standard_normal((MEDIAN_DRAW_COUNT, len(values)))
    se = np.median(values + noise @ root, axis=1).std()
    estimate = Estimate.from_influence(median, np.array([se]), estimates[0].scale)
    return replace(estimate, influence=None)
