"""Models fitted on a cohort in which one endpoint's sources end before `end_age`."""

from dataclasses import replace

import numpy as np
import pytest

from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.cox import CoxHistory
from tests.models.known_hazards import (
    DECADE,
    compute_log_rmse,
    compute_true_risk,
    fit_model,
    simulate_cohort,
)

COHORT = simulate_cohort(3000, noise_code_count=5)


def end_source_early(years):
    """Return `COHORT`, with the sources of `of_women` ending `years` after recruitment."""
    end_ages = COHORT.column("recruitment_age") + years
    onsets = COHORT.onsets
    is_recorded = (onsets.kind != onsets.names.index("of_women")) | (
        onsets.age <= end_ages[onsets.person]
    )
    return replace(
        COHORT, onsets=onsets.filter_entries(is_recorded), source_end_ages={"of_women": end_ages}
    )


@pytest.mark.parametrize(
    "model", [Aladynoulli(max_epochs=20, recalibrate=False), CoxHistory(recalibrate=False)]
)
def test_other_endpoints_and_death_keep_their_follow_up(model):
    history = COHORT.history()
    risks = fit_model(model, end_source_early(0.5)).predict(history, [DECADE])[:, 0, 0]
    true_risks = compute_true_risk(history, 10)
    assert risks.mean() == pytest.approx(true_risks.mean(), rel=0.1)
    assert compute_log_rmse(risks, true_risks) < 0.3


def test_direct_effects_omit_time_after_the_source_ends():
    history = COHORT.history()
    model = fit_model(Aladynoulli(max_epochs=20, recalibrate=False), end_source_early(5))
    is_female = (history.people["sex"] == "female").to_numpy()
    risks = model.predict(history, [DECADE])[is_female, 1, 0]
    assert risks.mean() == pytest.approx(compute_true_risk(history, 10)[is_female].mean(), rel=0.15)


@pytest.mark.parametrize("model", [Aladynoulli(max_epochs=1), AladynoulliPaper(epochs=1)])
@pytest.mark.parametrize(("years", "expected_count"), [(5, 1), (20, 0)])
def test_omitted_follow_up_is_noted(model, years, expected_count):
    notes = []
    fit_model(model, end_source_early(years).take(np.arange(300)), note=notes.append)
    assert sum("earliest end" in note for note in notes) == expected_count
