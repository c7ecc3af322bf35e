"""R codes censoring as 1 and the event as 2, which is also a valid competing-risks status."""

import numpy as np
import pytest

from riskbench import UserError, metrics

TIME, STATUS = np.array([1.0, 2, 6, 7, 8]), np.array([2, 2, 1, 1, 1])


def test_r_coding_is_converted():
    estimate = metrics.observed_risk(metrics.Outcomes(TIME, STATUS, 5, status_coding="1/2"))
    assert estimate.value == pytest.approx(0.4)
    assert "status" not in estimate.note
    with pytest.raises(UserError, match=r"1 \(censored\) or 2 \(event\)"):
        metrics.Outcomes(TIME, STATUS - 1, 5, status_coding="1/2")


@pytest.mark.parametrize("horizon", [5, 6.5])
def test_ambiguous_coding_is_noted(horizon):
    outcomes = metrics.Outcomes(TIME, STATUS, horizon)
    for estimate in (metrics.observed_risk(outcomes), metrics.auc(outcomes, 1 / (TIME + 1))):
        assert "status_coding='1/2'" in estimate.note
    assert outcomes.take_rows(STATUS == 1).status_note


def test_stated_coding_and_subsets_without_censoring_are_not_noted():
    assert not metrics.Outcomes(TIME, STATUS, 5, status_coding="0/1/2").status_note
    outcomes = metrics.Outcomes(TIME, [2, 1, 0, 1, 1], 5)
    for take_subset in (outcomes.take_rows, outcomes.take_unadjusted):
        assert not take_subset(np.array([0, 1])).status_note
