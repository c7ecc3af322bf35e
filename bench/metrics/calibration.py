"""Calibration-in-the-large, the binned calibration curve and the distribution of risk."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.validation import validate_integer
from riskbench.metrics.estimate import Estimate
from riskbench.metrics.inputs import validate_probabilities
from riskbench.metrics.outcomes import Outcomes

CURVE_COLUMNS = ["n", "events", "mean_risk", "observed_risk", "lower", "upper", "note"]
#: Ten bins per decade, of equal width on a logarithmic axis, and one bin below 1e-6.
HISTOGRAM_EDGES = np.array([0, *(float(f"{edge:.3g}") for edge in np.logspace(-6, 0, 61))])


def observed_risk(outcomes: Outcomes) -> Estimate:
    """Estimate the cumulative incidence by the horizon, with death competing: Σ v Y / Σ w.

    Cases (Y = 1) have the event by the horizon. Controls die first or reach the horizon.
    The weights v assume censoring independent of the outcome, given any censoring covariates.
    With Kaplan-Meier weights this is the Aalen-Johansen estimator.

    Returns:
        The cumulative incidence in `outcomes`, with a confidence interval on the logit scale.
    """
    if outcomes.undefined_reason:
        return Estimate(note=outcomes.undefined_reason)
    estimate = Estimate.from_influence(*outcomes.cumulative_incidence, "logit")
    return estimate.flag_few_cases(outcomes.weighted_case_count, min_cases=1).with_notes(
        outcomes.censoring_note
    )


def mean_risk(outcomes: Outcomes, risk: ArrayLike) -> Estimate:
    """Estimate the mean predicted risk of the risk set: Σ w risk / Σ w.

    It does not use follow-up, so it makes no assumption about censoring.

    Args:
        outcomes: The risk set, which supplies the sampling weights w.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        The mean, with a confidence interval on the logit scale.
    """
    risk = validate_probabilities("risk", risk, outcomes.n)
    if outcomes.total_weight == 0:
        return Estimate(note=outcomes.undefined_reason)
    estimate = Estimate.from_influence(*_estimate_weighted_mean(outcomes, risk), "logit")
    is_single_person = np.count_nonzero(outcomes.weight) == 1
    return estimate.drop_interval("one person") if is_single_person else estimate


def oe_ratio(outcomes: Outcomes, risk: ArrayLike) -> Estimate:
    """Estimate the observed/expected ratio: `observed_risk` / `mean_risk`.

    A ratio above 1 means that the model underestimates risk.
    Cases, controls and the censoring assumption are those of `observed_risk`.

    Args:
        outcomes: The risk set.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        The ratio, with a confidence interval on the log scale. NaN if every `risk` is 0.
    """
    risk = validate_probabilities("risk", risk, outcomes.n)
    if outcomes.undefined_reason:
        return Estimate(note=outcomes.undefined_reason)
    observed, observed_influence = outcomes.cumulative_incidence
    expected, expected_influence = _estimate_weighted_mean(outcomes, risk)
    if expected < np.finfo(np.float32).tiny:
        return Estimate(note="every predicted risk is 0")
    value = observed / expected
    estimate = Estimate.from_influence(
        value, (observed_influence - value * expected_influence) / expected, "log"
    )
    if np.count_nonzero(outcomes.weight) == 1:
        return estimate.drop_interval("one person")
    return estimate.flag_few_cases(outcomes.weighted_case_count, min_cases=1).with_notes(
        outcomes.censoring_note
    )


def calibration_curve(
    outcomes: Outcomes, risk: ArrayLike, bins: int = 10, min_count: int = 0
) -> pd.DataFrame:
    """Estimate `mean_risk` and `observed_risk` within quantile bins of predicted risk.

    Tied risks share a bin. All bins use the risk set's Cox censoring model. Without one, each bin
    has its own Aalen-Johansen estimate, so censoring may differ between bins.

    Args:
        outcomes: The risk set.
        risk: Predicted probabilities of the event by the horizon, shape (people,).
        bins: The maximum number of bins, which are of about equal size.
        min_count: Adjacent bins are merged, from the highest risk down, until each has this many
            cases and this many non-cases.

    Returns:
        One row per bin, by increasing risk, with `CURVE_COLUMNS`. `n` and `events` are unweighted,
        `lower` and `upper` bound the observed risk, and `note` explains a missing value.
    """
    risk = validate_probabilities("risk", risk, outcomes.n)
    validate_integer("bins", bins, 1)
    weighted_rows = np.flatnonzero(outcomes.weight)
    _, risk_ranks, tie_counts = np.unique(
        risk[weighted_rows], return_inverse=True, return_counts=True
    )
    middle_rank = np.cumsum(tie_counts) - tie_counts / 2
    bin_indices = (middle_rank * bins // max(len(weighted_rows), 1)).astype(int)[risk_ranks]
    bin_indices = _merge_bins(bin_indices, outcomes.case[weighted_rows], min_count)
    rows = []
    for index in np.flatnonzero(np.bincount(bin_indices)):
        members = weighted_rows[bin_indices == index]
        bin_outcomes = outcomes.take_unadjusted(members)
        predicted, _ = _estimate_weighted_mean(bin_outcomes, risk[members])
        if outcomes.is_adjusted and not bin_outcomes.undefined_reason:
            observed = Estimate.from_influence(
                *outcomes.estimate_conditional_mean(outcomes.case, members), "logit"
            ).flag_few_cases(bin_outcomes.weighted_case_count, min_cases=1)
        else:
            observed = observed_risk(bin_outcomes)
        observed = observed.with_notes(outcomes.censoring_note)
        rows.append(
            (
                bin_outcomes.n,
                bin_outcomes.events,
                predicted,
                observed.value,
                observed.lower,
                observed.upper,
                observed.note,
            )
        )
    return pd.DataFrame(rows, columns=CURVE_COLUMNS)


def risk_distribution(outcomes: Outcomes, risk: ArrayLike) -> pd.DataFrame:
    """Tabulate the histogram of predicted risk, in the bins of `HISTOGRAM_EDGES`.

    Args:
        outcomes: The risk set, which supplies the sampling weights.
        risk: Predicted probabilities of the event by the horizon, shape (people,).

    Returns:
        One row per bin, from the first occupied bin to the last. A bin includes `lower` and, unless
        it is 1, excludes `upper`. `proportion` is weighted, and the count `n` is not.
    """
    return pd.DataFrame(compute_risk_histogram(outcomes, risk))


def compute_risk_histogram(outcomes: Outcomes, risk: ArrayLike) -> dict[str, np.ndarray]:
    """Return the columns of `risk_distribution` as arrays, shape (bins,)."""
    risk = validate_probabilities("risk", risk, outcomes.n)
    indices = np.searchsorted(HISTOGRAM_EDGES[1:-1], risk, side="right")
    counts, weights = np.bincount(indices), np.bincount(indices, outcomes.weight)
    bins = np.arange(indices.min() if outcomes.total_weight else len(counts), len(counts))
    return {
        "lower": HISTOGRAM_EDGES[bins],
        "upper": HISTOGRAM_EDGES[bins + 1],
        "proportion": weights[bins] / outcomes.total_weight,
        "n": counts[bins],
        "note": np.full(len(bins), "", object),
    }


def _merge_bins(bin_indices: Ints, case: Bools, min_count: int) -> Ints:
    """Return `bin_indices` with bins merged to `min_count` cases and non-cases each."""
    counts = np.stack([np.bincount(bin_indices, case), np.bincount(bin_indices, ~case)], axis=1)
    lower_edges, merged_counts = [], np.zeros(2)
    for index in reversed(range(len(counts))):
        merged_counts += counts[index]
        if merged_counts.min() >= min_count:
            lower_edges.append(index)
            merged_counts[:] = 0
    # Remaining low-risk bins are merged into the lowest complete bin.
    return np.digitize(bin_indices, lower_edges[:-1][::-1])


def _estimate_weighted_mean(outcomes: Outcomes, values: Floats) -> tuple[float, Floats]:
    mean = float(outcomes.normalized_weight @ values)
    influence = values - mean
    return mean, np.multiply(influence, outcomes.normalized_weight, out=influence)
