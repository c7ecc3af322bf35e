"""Exactness of the packed-key sort by group and score."""

import numpy as np
import pytest

from riskbench.metrics.ranking import sort_within_groups


@pytest.mark.parametrize("seed", range(6))
def test_the_order_is_exact_for_scores_that_differ_in_their_last_bits(seed):
    rng, person_count = np.random.default_rng(seed), 500
    extremes = [-1e308, -1.0, -5e-324, -0.0, 0.0, 5e-324, 1.0, 1e308]
    score = rng.choice(extremes, person_count) * (
        1 + rng.integers(0, 9, person_count) * np.finfo(float).eps
    )
    groups = rng.integers(0, [1, 5, person_count][seed % 3], person_count)

    order, sorted_score, group = sort_within_groups(score, groups, person_count)

    expected = np.lexsort((score, groups))
    assert sorted(order) == list(range(person_count))
    for actual in (sorted_score, score[order]):
        np.testing.assert_array_equal(actual, score[expected])
    for actual in (group, groups[order]):
        np.testing.assert_array_equal(actual, groups[expected])
