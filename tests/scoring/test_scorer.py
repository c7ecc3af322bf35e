"""The people, and pairs of people, on which the scorer computes each estimate."""

import numpy as np
import pandas as pd
import pytest

from riskbench import Metrics, UserError
from riskbench.design import protocols
from riskbench.design.splits import KFold
from riskbench.scoring.overview import build_overview
from tests.toy_models import (
    ALL_PROTOCOLS,
    Formula,
    compute_pairwise_auc,
    evaluate_on_cpu,
    filter_rows,
    get_single_row,
    make_column_model,
    make_known_risk_cohort,
    with_columns,
)

PERSON_COUNT = 600
RANKING_METRICS = {"auc", "auc_binary", "auc_matched", "c_index"}


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(1)
    base_cohort = make_known_risk_cohort(
        PERSON_COUNT,
        sex=rng.choice(["female", "male"], PERSON_COUNT),
        recruitment_age=rng.uniform(50, 56, PERSON_COUNT),
        site=rng.choice(np.array(["a", "b", None]), PERSON_COUNT),
        risk_low=0.0,
        risk_even=0.0,
    )
    risk, blurred = base_cohort.people["risk"], base_cohort.people["risk_blurred"]
    return with_columns(base_cohort, risk_low=risk.where(risk < 0.2), risk_even=blurred[::2])


@pytest.fixture(scope="module")
def onset(cohort):
    return cohort.onsets.ages_at("ill") - cohort.column("recruitment_age")


def compute_grouped_auc(groups, risk, case):
    """Return the AUC that compares each case only with the controls of its group."""
    is_comparator = np.equal.outer(groups, groups) & ~case
    return compute_pairwise_auc(risk, case, is_comparator / is_comparator.sum(1, keepdims=True))


def test_fitted_models_use_within_fold_pairs_and_fixed_scores_all_pairs(cohort, onset):
    models = {"fitted": make_column_model("risk", learns=True), "fixed": make_column_model("risk")}
    results, risk, case = evaluate_on_cpu(cohort, models), cohort.column("risk"), onset <= 1
    expected = (
        compute_grouped_auc(KFold()(cohort, 0).fold, risk, case),
        compute_pairwise_auc(risk, case),
    )
    assert expected[0] != pytest.approx(expected[1])
    for metric in ("auc", "auc_binary"):
        assert filter_rows(results.metrics, metric=metric)["value"].tolist() == pytest.approx(
            expected
        )
    # A difference uses the same pairs for both.
    assert not results.comparisons["value"].any()


def test_ranking_metrics_are_invariant_to_per_fold_shift(cohort):
    shifted = Formula(lambda h: (h.people["risk"] + len(shifted.fits)) / 6, learns=True)
    results = evaluate_on_cpu(
        cohort, {"shifted": shifted, "plain": make_column_model("risk", learns=True)}
    )
    for metric in RANKING_METRICS:
        first, second = filter_rows(results.metrics, metric=metric)["value"]
        assert first == pytest.approx(second)
    curves = [filter_rows(results.roc, model=name)["sensitivity"] for name in ("shifted", "plain")]
    assert curves[0].tolist() == pytest.approx(curves[1].tolist())


@pytest.mark.parametrize("learns", [False, True])
def test_matched_pairs_share_sex_and_age_band(cohort, onset, learns):
    metrics = evaluate_on_cpu(cohort, {"m": make_column_model("risk", learns=learns)}).metrics
    band = cohort.column("recruitment_age") // 2
    groups = 100 * band + 10 * cohort.is_male + learns * KFold()(cohort, 0).fold
    expected = compute_grouped_auc(groups, cohort.column("risk"), onset <= 1)
    assert get_single_row(metrics, metric="auc_matched").value == pytest.approx(expected)


def test_difference_uses_common_sample(cohort, onset):
    results = evaluate_on_cpu(
        cohort, {"low": make_column_model("risk_low"), "even": make_column_model("risk_even")}
    )
    low, even, case = cohort.column("risk_low"), cohort.column("risk_even"), onset <= 1
    is_common = ~np.isnan(low + even)
    expected = {
        "auc": compute_pairwise_auc(low[is_common], case[is_common])
        - compute_pairwise_auc(even[is_common], case[is_common]),
        "brier": np.mean(((case - low) ** 2 - (case - even) ** 2)[is_common]),
    }
    for metric, value in expected.items():
        forward = get_single_row(results.comparisons, model="low", reference="even", metric=metric)
        reverse = get_single_row(results.comparisons, model="even", reference="low", metric=metric)
        assert (forward.value, forward.n, forward.events) == pytest.approx(
            (value, is_common.sum(), case[is_common].sum())
        )
        assert (reverse.value, reverse.lower, reverse.se) == (
            -forward.value,
            -forward.upper,
            forward.se,
        )
        assert "only part of the risk set" in forward.note
    assert get_single_row(results.metrics, model="even", metric="coverage").value == 0.5
    actual = get_single_row(results.metrics, model="even", metric="observed_risk")
    assert (actual.value, actual.n) == pytest.approx((case[::2].mean(), PERSON_COUNT / 2))


def test_results_are_independent_of_other_models_protocols_and_strata(cohort):
    model = {"m": make_column_model("risk")}
    expected = evaluate_on_cpu(cohort, model).metrics
    others = {"other": make_column_model("risk_even", learns=True), **model}
    combined = evaluate_on_cpu(cohort, others, protocols=ALL_PROTOCOLS, strata=["site"]).metrics
    actual = filter_rows(combined, model="m", task="recruitment_1y", stratum="all")
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected)


def test_stratum_metrics_equal_those_of_subset_cohort():
    site = np.array(["a", "b", None] * 200)
    end = np.random.default_rng(1).uniform(0.1, np.where(site == "a", 1.5, 9))
    cohort = make_known_risk_cohort(PERSON_COUNT, end=end, site=site)
    model = {"m": make_column_model("risk")}
    metrics = evaluate_on_cpu(cohort, model, strata=["site"]).metrics
    assert metrics["stratum"].unique().tolist() == ["all", "site=a", "site=b", "site=(missing)"]
    for first, stratum in [(0, "site=a"), (2, "site=(missing)")]:
        expected = evaluate_on_cpu(cohort.take(np.arange(first, PERSON_COUNT, 3)), model).metrics
        actual = filter_rows(metrics, stratum=stratum).reset_index(drop=True)
        pd.testing.assert_frame_equal(actual.assign(stratum="all"), expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [("centre", "needs a people column"), ("risk", "600 different values"), ("died", "not known")],
)
def test_invalid_strata_raise_before_fitting(cohort, column, message):
    model = make_column_model("risk")
    with pytest.raises(UserError, match=message):
        evaluate_on_cpu(cohort, {"m": model}, strata=[column])
    assert not model.fits


def test_dynamic_summaries_omit_landmarks_with_undefined_auc():
    cohort = make_known_risk_cohort(PERSON_COUNT, end=3.5)
    onset = cohort.onsets.ages_at("ill") - 50
    models = {name: make_column_model(name) for name in ("risk", "risk_blurred")}
    results = evaluate_on_cpu(cohort, models, protocols=[protocols.dynamic(5)])
    years = [(onset > year, onset[onset > year] <= year + 1) for year in range(3)]
    cases, pooled = [case.sum() for _, case in years], []
    for name in models:
        aucs = [compute_pairwise_auc(cohort.column(name)[at_risk], case) for at_risk, case in years]
        median = get_single_row(results.metrics, model=name, task="dynamic_median")
        mean = get_single_row(results.metrics, model=name, task="dynamic_pooled")
        assert median.value == pytest.approx(np.median(aucs))
        assert median.note == "over 3 of 5 landmarks"
        assert mean.value == pytest.approx(np.average(aucs, weights=cases))
        assert mean.lower < mean.value < mean.upper
        assert (mean.n, mean.events) == (PERSON_COUNT, sum(cases))
        pooled.append(mean.value)
    paired = get_single_row(results.comparisons, model="risk", task="dynamic_pooled")
    assert paired.value == pytest.approx(pooled[0] - pooled[1])


def test_summary_notes_partial_coverage(cohort):
    model = Formula(lambda h: h.people["risk_even" if h.offset == 1 else "risk"].to_numpy())
    metrics = evaluate_on_cpu(cohort, {"m": model}, protocols=[protocols.dynamic(3)]).metrics
    for task in ("dynamic_median", "dynamic_pooled"):
        assert "only part of the risk set" in get_single_row(metrics, task=task).note


def test_settings_select_metrics_per_task(cohort):
    def list_reported(**settings):
        results = evaluate_on_cpu(
            cohort, {"m": make_column_model("risk")}, protocols=ALL_PROTOCOLS[:4], **settings
        )
        return (
            results.metrics.groupby("task").agg({"metric": set, "stratum": "nunique"}).T.to_dict()
        )

    default = list_reported(strata=["sex"])
    assert (len(default["recruitment_10y"]["metric"]), default["recruitment_10y"]["stratum"]) == (
        13,
        3,
    )
    brief = {"auc", "observed_risk", "mean_risk", "oe_ratio"}
    assert default["dynamic_3"] == {"metric": brief, "stratum": 1}
    assert default["static_10y"]["metric"] == default["rolling_10y"]["metric"] == {"auc"}
    detailed = list_reported(strata=["sex"], metrics=Metrics(detailed=["static", "dynamic"]))
    assert detailed["static_10y"]["metric"] == {*RANKING_METRICS, "coverage"}
    assert detailed["dynamic_pooled"] == {"metric": RANKING_METRICS, "stratum": 3}


def test_ranks_only_model_has_no_calibration_metrics(cohort):
    results = evaluate_on_cpu(
        cohort, {"m": Formula(lambda h: np.log(h.people["risk"]), ranks_only=True)}
    )
    defined = set(results.metrics.dropna(subset="value")["metric"])
    assert defined == {*RANKING_METRICS, "observed_risk", "coverage"}
    assert results.calibration.empty
    assert results.decision.empty


def test_the_overview_sums_risks_before_dividing():
    values = {"auc": [0.6, 0.8], "observed_risk": [0.1, 0.2], "mean_risk": [0.2, 0.2]}
    table = pd.DataFrame({"endpoint": ["a", "b"], **values}).melt("endpoint", var_name="metric")
    summary = get_single_row(
        build_overview(table.assign(task="t", model="m", stratum="all", n=100), "auc"), task="t"
    )
    assert (summary.endpoints, summary.mean, summary.oe_ratio) == pytest.approx((2, 0.7, 0.75))
