"""Recalibration, combination and cross-fitting by `Stacked`, on a cohort with known hazards."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from riskbench import Context, Query, RiskModel, UserError, Window
from riskbench.models.cox import Cox
from riskbench.models.stacked import Stacked
from tests.models.known_hazards import (
    DECADE,
    ENDPOINTS,
    YEAR,
    compute_log_rmse,
    compute_true_risk,
    fit_model,
    simulate_cohort,
)

TRAIN = replace(simulate_cohort(12_000), endpoints=ENDPOINTS[:1])
TEST_HISTORY = simulate_cohort(1000, seed=1).history()


class DistortedScore(RiskModel):
    """The true risk, distorted on the log-odds scale. With `omit_prs`, it ignores `prs_0`."""

    learns = False

    def __init__(self, shift=0.0, slope=1.0, omit_prs=False):
        self.shift, self.slope, self.omit_prs = shift, slope, omit_prs

    def fit(self, train, context):
        assert len(train) == 0

    def predict(self, history, windows):
        if self.omit_prs:
            history = replace(history, people=history.people.assign(prs_0=0.0))
        risks = np.column_stack([compute_true_risk(history, window.length) for window in windows])
        return expit(self.shift + self.slope * logit(risks))[:, None]


class PartialScore(DistortedScore):
    """Declines horizons other than 10 and 12 years, and gives NaN below age 45."""

    def declines(self, endpoint, query):
        return None if query.window.stop in (10, 12) else "not its horizon"

    def predict(self, history, windows):
        return np.where(history.age[:, None, None] < 45, np.nan, super().predict(history, windows))


class OverfittedModel(RiskModel):
    """Predicts 0.99 for its training cases, and noise for everyone else."""

    def fit(self, train, context):
        self.cases = train.people["id"][np.isfinite(train.onsets.ages_at("disease"))]

    def predict(self, history, windows):
        noise = expit(history.people["prs_9"] - 2)
        risk = np.where(history.people["id"].isin(self.cases), 0.99, noise)
        return np.tile(risk[:, None, None], len(windows))


def predict_ten_year_risk(model):
    return fit_model(model, TRAIN).predict(TEST_HISTORY, [DECADE])[:, 0, 0]


@pytest.mark.parametrize("window", [DECADE, Window(0, 4), Window(2, 7)])
def test_single_part_is_recalibrated(window):
    model = fit_model(Stacked({"score": DistortedScore(shift=1.5, slope=1.4)}), TRAIN, [window])
    assert (
        compute_log_rmse(
            model.predict(TEST_HISTORY, [window])[:, 0, 0],
            compute_true_risk(TEST_HISTORY, window.length),
        )
        < 0.08
    )


def test_column_recovers_effect_omitted_by_part():
    parts, truth = {"score": DistortedScore(omit_prs=True)}, compute_true_risk(TEST_HISTORY, 10)
    assert compute_log_rmse(predict_ten_year_risk(Stacked(parts)), truth) > 0.3
    assert compute_log_rmse(predict_ten_year_risk(Stacked(parts, ["prs_*"])), truth) < 0.08


def test_complementary_parts_recover_true_risk():
    parts = {"codes": DistortedScore(omit_prs=True), "genes": Cox(["prs_0"])}
    assert (
        compute_log_rmse(
            predict_ten_year_risk(Stacked(parts, folds=2)), compute_true_risk(TEST_HISTORY, 10)
        )
        < 0.08
    )


def test_cross_fitting_discounts_overfitted_part():
    risk = predict_ten_year_risk(Stacked({"score": DistortedScore(), "memory": OverfittedModel()}))
    assert compute_log_rmse(risk, compute_true_risk(TEST_HISTORY, 10)) < 0.08


def test_low_weight_part_determines_interpolation_between_knots():
    model = fit_model(Stacked({"noise": Cox(["prs_9"])}, ["prs_0"], folds=2), TRAIN)
    quarter, year = model.predict(TEST_HISTORY, [Window(0, 0.25), YEAR])[:, 0].T
    np.testing.assert_allclose(quarter / year, 0.25, rtol=0.06)


def test_declined_tasks_and_missing_risks_propagate_from_parts():
    windows = [YEAR, DECADE, Window(0, 12)]
    model = fit_model(
        Stacked({"patchy": PartialScore(), "score": DistortedScore()}), TRAIN, windows
    )
    reasons = [model.declines(ENDPOINTS[0], Query(0, window)) for window in windows]
    assert reasons[:2] == ["patchy: not its horizon", None]
    assert "needs patchy at 15 years" in reasons[2]
    risks = model.predict(TEST_HISTORY, windows)[:, 0]
    assert np.isnan(risks[:, [0, 2]]).all()
    assert np.array_equal(np.isnan(risks[:, 1]), TEST_HISTORY.age < 45)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({}, "at least one"),
        ({"cox": "cox"}, r"such as '\$\{models.cox\}'"),
        ({"cox": Cox(score="linear_predictor")}, "only ranks"),
    ],
)
def test_invalid_parts_are_rejected(parts, message):
    with pytest.raises(UserError, match=message):
        Stacked(parts)


def test_unmatched_column_pattern_is_rejected():
    with pytest.raises(UserError, match=r"pc_\*"):
        Stacked({"score": DistortedScore()}, ["pc_*"]).check(TRAIN)


def test_fixed_part_receives_training_history_at_recruitment():
    class Rescaling(DistortedScore):
        def fit(self, train, context):
            context.note(f"{len(context.baseline_history)} at {context.baseline_history.offset:g}")

    notes, context = [], Context((Query(0, YEAR),))
    Stacked({"part": Rescaling()}).fit(TRAIN, replace(context, note=notes.append))
    assert notes == [f"part: {len(TRAIN)} at 0"]


def test_reported_coefficients_reproduce_the_stack():
    cohort, window = TRAIN.take(np.arange(2000)), YEAR
    cohort = replace(cohort, people=cohort.people.assign(prs_0=10 * cohort.column("prs_0") + 50))
    model = fit_model(Stacked({"cox": Cox()}, ["prs_0"], folds=2), cohort, [window])
    weights, slopes = model.get_coefficients()[:2]
    part_risk = model._fitted_parts["cox"].predict(cohort.history(), [window])[:, 0, 0]
    log_odds = weights.values[0] + weights.values[1] * logit(part_risk)
    expected = expit(log_odds + slopes.values[0] * cohort.column("prs_0"))
    np.testing.assert_allclose(model.predict(cohort.history(), [window])[:, 0, 0], expected, 1e-5)
