"""Holm's adjustment, significance of rankings, and tests of calibration."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from statsmodels.stats.multitest import multipletests

from riskbench.report import ranking
from riskbench.report.view import compute_common_means
from riskbench.scoring.common_sample import label_samples


def build_tested_differences(*differences, events=100):
    """Return the tests of (endpoint, model, reference, value, se) rows, in both directions."""
    columns = ["endpoint", "model", "reference", "value", "se"]
    symmetric_rows = [*differences, *((e, b, a, -value, se) for e, a, b, value, se in differences)]
    return ranking.add_difference_tests(
        pd.DataFrame(symmetric_rows, columns=columns).assign(task="t", n=900, events=events)
    )


def test_holm_agrees_with_statsmodels():
    random = np.random.default_rng(0)
    z, family = pd.Series(random.normal(1, 2, 90)), pd.Series(random.choice(list("abc"), 90))
    z[::7] = np.nan
    adjusted = ranking.compute_holm_p_values(z, [family])
    assert adjusted.isna().equals(z.isna())
    for _, family_z in z.dropna().groupby(family):
        expected = multipletests(2 * norm.sf(family_z.abs()), method="holm")[1]
        assert adjusted[family_z.index].to_numpy() == pytest.approx(expected)


def test_adjustment_across_endpoints_can_remove_significance():
    difference = ("e0", "a", "b", 0.022, 0.01)
    assert build_tested_differences(difference)["clear"].all()
    assert not build_tested_differences(
        difference, *((f"e{k}", "a", "b", 0, 0.01) for k in range(1, 5))
    )["clear"].any()


def test_difference_with_few_cases_is_not_significant():
    assert not build_tested_differences(("e", "a", "b", 0.3, 0.001), events=2)["clear"].any()


def test_leader_must_be_significant_against_every_comparator():
    differences = build_tested_differences(
        *[
            ("near", "a", "b", 0.01, 0.02),
            ("near", "a", "c", 0.2, 0.01),
            ("near", "b", "c", 0.19, 0.01),
        ],
        *[
            ("far", "a", "b", -0.1, 0.01),
            ("far", "a", "c", 0.1, 0.01),
            ("far", "b", "c", 0.2, 0.01),
        ],
    )
    aucs = {"endpoint": ["near", "far"], "a": [0.8, 0.7], "b": [0.79, 0.8], "c": [0.6, 0.6]}
    selected = pd.DataFrame(aucs).melt("endpoint", var_name="model")
    leaders = ranking.find_leaders(selected.assign(task="t", comparison_set=1, n=900), differences)
    actual = leaders.set_index("endpoint")[["model", "reference", "clear"]]
    assert actual.T.to_dict("list") == {"near": ["a", "b", False], "far": ["b", "a", True]}


def test_miscalibration_must_be_significant_and_large():
    cases = [
        ("oe_ratio", 1.5, 0.05, True),
        ("oe_ratio", 1.03, 0.001, False),
        ("oe_ratio", 1.5, 0.6, False),
        ("cal_slope", 0.6, 0.05, True),
        ("cal_slope", 0.9, 0.001, False),
    ]
    table = pd.DataFrame(cases, columns=["metric", "value", "se", "expected"])
    tests = ranking.add_calibration_tests(table.assign(task="t", model="m", events=100))
    assert list(tests["off"]) == list(table["expected"])


def test_a_trend_keeps_the_same_endpoints_throughout():
    values = [("a", 0, 0.9), ("a", 1, np.nan), ("b", 0, 0.6), ("b", 1, 0.6)]
    table = pd.DataFrame(values, columns=["endpoint", "year", "value"]).assign(model="m")
    other = table.assign(model="other", value=[0.9, 0.9, 0.5, 0.5])
    table = pd.concat([table, other]).assign(
        task=lambda t: t["year"], n=900, partial=False, lower=0, upper=1
    )
    assert list(compute_common_means(label_samples(table), "year")["value"]) == [0.6, 0.6, 0.5, 0.5]
