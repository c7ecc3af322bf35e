"""`Tuned`: its search space, its inner cross-validation and what it reports."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from riskbench import Context, Query, RiskModel, Study, UserError, Window, evaluate
from riskbench.cohorts.noise import noise
from riskbench.core.hashing import hash_to_uniform
from riskbench.design import weights
from riskbench.design.splits import KFold
from riskbench.models.cox import Cox
from riskbench.models.tuned import Tuned
from riskbench.models.tuned.search_space import list_settings
from tests.toy_models import (
    AUC_ONLY,
    ONE_YEAR,
    compute_pairwise_auc,
    evaluate_on_cpu,
    make_known_risk_cohort,
    with_columns,
)

YEAR = Query(0, Window(0, 1))
COHORT = make_known_risk_cohort(900)


class ColumnRisk(RiskModel):
    """Predicts `scale` times a people column, above `minimum`, and logs its fits."""

    fits: list  # shared by all copies

    def __init__(self, column="risk", scale=1.0, minimum=0.0, estimator=None, error=None):
        self.column, self.scale, self.minimum = column, scale, minimum
        self.estimator, self.error = estimator, error

    def fit(self, train, context):
        if self.error:
            raise self.error("diverged")
        shared = context.memo("key", lambda: {"people": np.array(len(train))})
        assert shared["people"] == len(train)
        self.fits.append(train)

    def predict(self, history, windows):
        risk = history.people[self.column].to_numpy()
        risk = np.where(risk < self.minimum, np.nan, risk * self.scale).clip(0, 1)
        return np.tile(risk[:, None, None], (1, 1, len(windows)))

    def remarks(self, endpoint, query):
        return f"uses {self.column}"


class RandomRisk(RiskModel):
    """Predicts a hash of the age, which has no association with any outcome."""

    def __init__(self, salt):
        self.salt = salt

    def fit(self, train, context):
        pass

    def predict(self, history, windows):
        risk = hash_to_uniform(history.people["recruitment_age"].astype(str), self.salt, "risk")
        return risk[:, None, None]


@pytest.fixture(autouse=True)
def fits(monkeypatch):
    monkeypatch.setattr(ColumnRisk, "fits", [], raising=False)
    return ColumnRisk.fits


def fit_tuned(grid, cohort=COHORT, notes=None, **settings):
    model = Tuned(ColumnRisk, grid, **settings)
    model.fit(cohort, Context((YEAR,), note=([] if notes is None else notes).append))
    return model


def test_inner_scores_equal_a_weighted_within_fold_enumeration(fits):
    cohort = replace(COHORT, weights=np.random.default_rng(0).uniform(0.2, 3, len(COHORT)))
    model = fit_tuned({"column": ["risk_blurred", "risk"]}, cohort)
    is_case = cohort.onsets.ages_at("ill") <= 51
    held_out = [~cohort.people["id"].isin(train.people["id"]).to_numpy() for train in fits[:6:2]]
    assert (np.sum(held_out, axis=0) == 1).all()
    for candidate in model.list_candidate_scores():
        risk = cohort.column(candidate.settings["column"])
        aucs = [
            compute_pairwise_auc(risk[rows], is_case[rows], np.outer(*[cohort.weights[rows]] * 2))
            for rows in held_out
        ]
        expected = np.average(aucs, weights=[is_case[rows].sum() for rows in held_out])
        assert candidate.score == pytest.approx(expected)
    assert (model.best_model.column, len(fits[-1])) == ("risk", len(cohort))
    assert not np.ptp(fits[-1].weights)
    assert model.remarks(cohort.endpoints[0], YEAR) == "fitted without weights; uses risk"


@pytest.mark.parametrize("metric", ["brier", "ipa", "ici"])
def test_calibration_metrics_select_the_true_scale(metric):
    assert fit_tuned({"scale": [3, 1, 0.2]}, metric=metric).best_settings == {"scale": 1}


def test_candidate_gains_nothing_by_omitting_people():
    scores = fit_tuned({"minimum": [0.3, 2, 0]}).list_candidate_scores()
    assert scores[1].score == pytest.approx(0.5)
    assert [candidate.selected for candidate in scores] == [False, False, True]


def test_failed_candidate_is_reported_and_a_bug_is_raised():
    model = fit_tuned({"error": [FloatingPointError, None]}, notes=(notes := []))
    assert model.best_settings == {"error": None}
    assert np.isnan(model.list_candidate_scores()[0].score)
    assert "diverged" in notes[0]
    assert "diverged" not in notes[0].public_text
    with pytest.raises(KeyError):
        fit_tuned({"error": [None, KeyError]})
    with pytest.raises(UserError, match="diverged"):
        fit_tuned({"error": [UserError]})


def test_horizon_beyond_all_follow_up_is_flagged_as_not_tuned():
    model = fit_tuned({"scale": [1, 2]}, make_known_risk_cohort(200, end=0.5))
    assert model.remarks(COHORT.endpoints[0], YEAR).startswith("not tuned")


def test_inner_folds_keep_groups_together_and_exclude_scored_people(fits):
    cohort = with_columns(COHORT, site=np.arange(len(COHORT)) // 30)
    split, model = KFold(2, group="site"), Tuned(ColumnRisk, {"scale": [1]})
    evaluate_on_cpu(cohort, {"tuned": model}, split=split, metrics=AUC_ONLY)
    people = cohort.people.assign(fold=split(cohort, 0).fold).set_index("id")
    assert len(fits) == 8
    for index, train in enumerate(fits):
        members = people.loc[train.people["id"]]
        assert set(members["fold"]) == {1 - index // 4}
        assert set(members["site"].value_counts()) == {30}


def test_large_grid_scores_one_half_on_noise():
    model = Tuned(RandomRisk, {"salt": range(60)}, folds=2)
    cohort = noise(2000, diseases=1, hazard=0.15)
    results = evaluate_on_cpu(cohort, {"tuned": model}, split=KFold(2), metrics=AUC_ONLY)
    assert results.tuning.query("selected")["score"].min() > 0.55
    assert results.metrics["value"].item() == pytest.approx(
        0.5, abs=2 * results.metrics["se"].item()
    )


def test_choices_are_reported_from_the_cache(tmp_path):
    study = Study(ONE_YEAR, KFold(2), weights.Unweighted(), metrics=AUC_ONLY, device="cpu")
    models = {"tuned": Tuned(partial(Cox, ["risk"]), {"ridge": [0, 1000]}, metric="brier", folds=2)}
    first, second = (evaluate(COHORT, models, study, cache=tmp_path) for _ in range(2))
    assert (first.work["tuned"].reused, second.work["tuned"].reused) == (0, 2)
    assert second.tuning.equals(first.tuning)
    selected = second.tuning.query("selected")
    assert list(map(json.loads, selected["settings"])) == [{"ridge": 0}] * 2
    assert selected["fold"].tolist() == [0, 1]
    plug_in = {"tuned": Tuned(ColumnRisk, {"scale": [1]}, folds=2)}
    reason = evaluate(COHORT, plug_in, study, cache=tmp_path).work["tuned"].uncacheable_reason
    assert "ColumnRisk does not declare its input files" in reason


def test_random_search_draws_distinct_settings_from_each_distribution():
    grid = {"a": {"uniform": [2, 4]}, "b": {"log_uniform": [1e-4, 1]}, "c": {"integer": [1, 3]}}
    settings = list_settings(grid | {"d": ["x", "y"]}, 1000, 0)
    a, b, c, d = (np.array([candidate[name] for candidate in settings]) for name in "abcd")
    assert np.quantile(a, [0, 0.5, 1]) == pytest.approx([2, 3, 4], abs=0.1)
    assert np.quantile(np.log10(b), [0, 0.5, 1]) == pytest.approx([-4, -2, 0], abs=0.2)
    assert np.bincount(c)[1:] == pytest.approx([333] * 3, abs=50)
    assert set(d) == {"x", "y"}
    assert (
        settings[:20]
        == list_settings(grid | {"d": ["x", "y"]}, None, 0)
        != list_settings(grid, None, 1)
    )
    assert len({draw["c"] for draw in list_settings({"c": range(10)}, 9, 0)}) == 9
    assert len(list_settings({"c": {"integer": [1, 3]}}, 20, 0)) == 3


@pytest.mark.parametrize(
    "grid", [{"estimator.C": [1, 2]}, {"estimator__C": [1, 2]}, {"estimator": {"C": [1, 2]}}]
)
def test_estimators_parameters_are_searched(grid):
    estimator = LogisticRegression(C=5, tol=0.5)
    candidates = Tuned(partial(ColumnRisk, estimator=estimator), grid).candidates
    assert [(model.estimator.C, model.estimator.tol) for model in candidates] == [
        (1, 0.5),
        (2, 0.5),
    ]
    assert estimator.C == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"rigde": [1]}}, "no parameter rigde. Did you mean ridge"),
        ({"grid": {"ridge": [0, -1]}}, "with ridge=-1, ridge must be a number"),
        ({"grid": {"ridge": 1}}, "grid.ridge must be a list of values, or a range"),
        ({"grid": {"ridge": {"loguniform": [1, 2]}}}, "the only ranges are uniform, log_uniform"),
        ({"grid": {"ridge": {"log_uniform": [0, 1]}}}, "needs 0 < low < high"),
        ({"grid": {"ridge": range(1001)}}, "1,001 combinations"),
        ({"grid": {"score": ["risk", "linear_predictor"]}}, "mixes candidates"),
        ({"grid": {"score": ["linear_predictor"]}, "metric": "brier"}, "only ranks"),
        ({"model": Cox}, "grid must map parameters to values"),
        ({"model": Cox()}, "must be a model's class"),
        (
            {
                "model": partial(ColumnRisk, estimator=LogisticRegression()),
                "grid": {"estimator.maxiter": [1]},
            },
            "no parameter maxiter. Did you mean max_iter",
        ),
    ],
)
def test_invalid_search_is_refused_before_any_fit(arguments, message):
    with pytest.raises(UserError, match=message):
        Tuned(**arguments)
