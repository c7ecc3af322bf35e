"""A run's threshold tables, binned strata and tests of heterogeneity."""

import numpy as np
import pytest
from scipy.stats import norm

from riskbench import Metrics, Study, UserError, metrics
from riskbench.scoring.strata import build_strata
from riskbench.scoring.tables import complete_tables
from tests.toy_models import (
    evaluate_on_cpu,
    filter_rows,
    get_single_row,
    make_column_model,
    make_known_risk_cohort,
    with_columns,
)

PERSON_COUNT = 3000


@pytest.fixture(scope="module")
def cohort():
    """`risk_mixed` is the true risk from age 60, and noise below. `risk_part` omits low risks."""
    rng = np.random.default_rng(1)
    age = rng.uniform(40, 70, PERSON_COUNT)
    columns = {"recruitment_age": age, "risk_mixed": 0.0, "risk_part": 0.0}
    base = make_known_risk_cohort(
        PERSON_COUNT, grade=rng.choice([2, 10, np.nan], len(age)), **columns
    )
    risk, blurred = base.people["risk"], base.people["risk_blurred"]
    is_old = base.people["recruitment_age"] >= 60
    return with_columns(
        base,
        risk_mixed=risk.where(is_old, rng.permutation(risk)),
        risk_part=blurred.where(risk > 0.1),
    )


@pytest.fixture(scope="module")
def results(cohort):
    models = {name: make_column_model(f"risk_{name}") for name in ("mixed", "part", "blurred")}
    return evaluate_on_cpu(
        cohort,
        {**models, "ranks": make_column_model("risk", ranks_only=True)},
        metrics=Metrics(thresholds=[0.2, 0.07, 0.2]),
        strata=["recruitment_age:60:50"],
    )


def test_threshold_tables_equal_direct_counts_on_the_right_sample(cohort, results):
    age, mixed, part = map(cohort.column, ("recruitment_age", "risk_mixed", "risk_part"))
    case = cohort.onsets.ages_at("ill") - age <= 1
    assert list(results.thresholds) == [*results.metrics, "threshold"]
    assert list(results.reclassification) == list(results.comparisons)
    assert set(results.thresholds["model"]) == {"mixed", "part", "blurred"}
    row = get_single_row(
        results.thresholds,
        model="mixed",
        stratum="recruitment_age=≥60",
        metric="ppv",
        threshold=0.2,
    )
    assert row.value == pytest.approx(case[(age >= 60) & (mixed >= 0.2)].mean())
    case, mixed, part = (values[~np.isnan(part)] for values in (case, mixed, part))
    row = get_single_row(
        results.head_to_head_thresholds, model="mixed", metric="npv", threshold=0.2
    )
    assert row.value == pytest.approx(1 - case[mixed < 0.2].mean())
    new, old = np.digitize(mixed, [0.07, 0.2]), np.digitize(part, [0.07, 0.2])
    for sign, pair in {1: ("mixed", "part"), -1: ("part", "mixed")}.items():
        labels = {"model": pair[0], "reference": pair[1], "stratum": "all"}
        nri = get_single_row(results.reclassification, **labels, metric="nri_event")
        assert (nri.value, nri.n) == pytest.approx(
            (sign * np.sign(new - old)[case].mean(), len(case))
        )
        gain = get_single_row(
            results.threshold_comparisons, **labels, metric="net_benefit", threshold=0.2
        )
        benefit = (1 * (mixed >= 0.2) - (part >= 0.2)) * np.where(case, 1, -0.25)
        assert gain.value == pytest.approx(sign * benefit.mean())
        cell = get_single_row(
            results.reclassification_table,
            **labels,
            outcome="event",
            reference_category="<7%",
            category="≥20%",
        )
        assert cell.people == np.count_nonzero(case & (sign * (new - old) == 2))


def test_paired_tables_have_wald_p_values_that_stored_runs_regain(results):
    for table in (results.comparisons, results.threshold_comparisons, results.reclassification):
        rows = table[table["se"] > 1e-9]
        assert list(rows["p_value"]) == pytest.approx(list(2 * norm.sf(abs(rows.value / rows.se))))
    restored = complete_tables({"comparisons": results.comparisons.drop(columns="p_value")})
    np.testing.assert_allclose(restored["comparisons"]["p_value"], results.comparisons["p_value"])
    assert list(restored["thresholds"]) == list(results.thresholds)


def test_decision_curves_share_a_grid_and_have_a_common_sample(results):
    for table in (filter_rows(results.decision, stratum="all"), results.head_to_head_decision):
        grids = table.groupby("model")["threshold"].agg(tuple)
        assert (len(grids), grids.nunique(), 0.07 in grids["part"]) == (3, 1, True)
    assert results.head_to_head_decision.groupby("threshold")["treat_all"].nunique().max() == 1


def test_every_defined_metric_has_an_interval(results):
    assert results.metrics.dropna(subset="value")[["lower", "upper"]].notna().all(axis=None)


def test_heterogeneity_finds_the_planted_interaction(cohort, results):
    tests = filter_rows(results.heterogeneity, metric="auc", variable="recruitment_age")
    for model, reference in [("mixed", ""), ("mixed", "blurred"), ("blurred", "mixed")]:
        test = get_single_row(tests, model=model, reference=reference)
        assert (test.p_value < 1e-4, test.df, test.n) == (True, 2, PERSON_COUNT)
    age, risk = cohort.column("recruitment_age"), cohort.column("risk_blurred")
    case = cohort.onsets.ages_at("ill") - age <= 1
    levels = [np.digitize(age, [50, 60]) == level for level in range(3)]
    aucs = [metrics.auc(metrics.Outcomes(2 - case[i], case[i], 1.5), risk[i]) for i in levels]
    expected = metrics.heterogeneity(aucs).p_value
    assert get_single_row(tests, model="blurred", reference="").p_value == pytest.approx(expected)


def test_levels_keep_their_numeric_order(cohort, results):
    levels = [name.partition("=")[2] for name in results.metrics["stratum"].unique()[1:]]
    assert levels == ["<50", "50 to <60", "≥60"]
    assert list(build_strata(cohort, ["grade"])) == ["grade=2", "grade=10", "grade=(missing)"]
    tied = build_strata(cohort, ["grade:quartiles"])
    assert list(tied) == ["grade=<10", "grade=≥10", "grade=(missing)"]
    assert (sum(tied.values()) == 1).all()
    tertiles = build_strata(cohort, ["recruitment_age:tertiles"])
    assert [name.partition("=")[2] for name in tertiles] == levels


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["sex:median"], "not numeric"),
        (["grade:fifths"], "or one of median"),
        (["grade:5:nan"], "cut points"),
        (["recruitment_age:500"], "one bin"),
        (["grade", "grade:5"], "twice"),
        (["absent:5"], "people column 'absent'"),
        (["recruitment_age"], "recruitment_age:quartiles"),
    ],
)
def test_invalid_bins_are_rejected(cohort, entries, message):
    with pytest.raises(UserError, match=message):
        build_strata(cohort, entries)


@pytest.mark.parametrize("thresholds", [[7.5, 20], ["7.5%"], [0], [1], [True], [np.nan], 0.2])
def test_invalid_thresholds_are_rejected(thresholds):
    with pytest.raises(UserError, match="thresholds must be a"):
        Metrics(thresholds=thresholds)


def test_thresholds_that_would_be_ignored_are_rejected():
    with pytest.raises(UserError, match=r"scored at metrics\.thresholds"):
        Study(metrics=Metrics(thresholds=[0.2], detailed=[]))
    with pytest.raises(UserError, match="needs risk thresholds"):
        Metrics(full=["auc", "sensitivity"])
