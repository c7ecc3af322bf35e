"""Intervals of a mean over seeds, and simultaneous intervals of differences."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from riskbench.metrics.replicates import Replicates


def summarize_samples(samples):
    """Return the mean of each row of `samples` (seeds, people), with its influence."""
    means = samples.mean(axis=1)
    return Replicates(means, (samples - means[:, None]) / samples.shape[1])


def test_seeds_on_the_same_people_do_not_reduce_the_standard_error():
    sample = np.random.default_rng(0).normal(size=400)
    estimate = summarize_samples(np.tile(sample, (5, 1))).estimate_mean()
    assert estimate.se == pytest.approx(sample.std() / 20)
    assert estimate.upper - estimate.value == pytest.approx(1.959964 * estimate.se)


def test_variation_between_fits_alone_gives_students_interval():
    values = np.array([0.70, 0.73, 0.71, 0.76])
    estimate = Replicates(values, np.zeros((4, 8))).estimate_mean()
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.lower, estimate.upper) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("shared_sd", "new_sd", "fit_sd"), [(1, 0.5, 0), (0, 1, 0), (1, 0, 0.1)])
def test_the_interval_of_a_mean_over_seeds_covers(shared_sd, new_sd, fit_sd):
    random, covered = np.random.default_rng(1), []
    for _ in range(1000):
        samples = random.normal(0, shared_sd, 200) + random.normal(0, new_sd, (4, 200))
        estimate = summarize_samples(samples + random.normal(0, fit_sd, (4, 1))).estimate_mean()
        covered.append(estimate.lower < 0 < estimate.upper)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_the_intervals_of_all_pairs_hold_simultaneously():
    random, has_error = np.random.default_rng(2), []
    for _ in range(600):
        means = [summarize_samples(sample) for sample in random.normal(size=(4, 1, 300))]
        pairs = (a.subtract(b).estimate_mean(family_size=4) for a, b in combinations(means, 2))
        has_error.append(any(not pair.lower < 0 < pair.upper for pair in pairs))
    assert 0.02 < np.mean(has_error) < 0.06
