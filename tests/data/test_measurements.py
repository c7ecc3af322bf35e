"""`Measurements` and `MeasurementFeatures`, against pandas and hand-computed values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import (
    MeasurementFeatures,
    Measurements,
    UserError,
    select_measurement_names,
    summarize_measurements,
)
from riskbench.cohorts.tables import from_tables


def build_cohort(entries, **columns):
    """Return three people recruited at 50, with `entries` of (person, name, age, value)."""
    people = pd.DataFrame({"id": list("abc"), "sex": "female", "recruitment_age": 50.0, **columns})
    diagnoses = pd.DataFrame({"id": ["a"], "code": ["x"], "age": [55.0]})
    cohort = from_tables(people.assign(end_age=70.0, died=0), diagnoses)
    person, name, age, value = map(np.array, zip(*entries, strict=True))
    kind, names = pd.factorize(name)
    table = Measurements.from_entries(3, names.tolist(), person, kind, age * 1.0, value * 1.0)
    return replace(cohort, measurements=table)


@pytest.mark.parametrize("seed", range(5))
def test_summary_of_a_truncated_subset_matches_pandas(seed, monkeypatch):
    monkeypatch.setattr("riskbench.data.measurements._BLOCK_SIZE", 4**seed)
    rng = np.random.default_rng(seed)
    limits = {"person": 30, "kind": 3, "age": 12, "value": 4}
    rows = pd.DataFrame({name: rng.integers(limit, size=400) for name, limit in limits.items()})
    rows = rows.astype({"age": float, "value": float})
    table = Measurements.from_entries(30, "xyz", *(rows[name].to_numpy() for name in limits))
    selected, cutoffs = rng.permutation(30)[:20], rng.integers(12, size=30).astype(float)
    summary = table.truncate_at(cutoffs).take(selected).select(["z", "x", "other"]).summarize()

    known = rows[rows["age"] <= cutoffs[rows["person"]]].drop_duplicates()
    by_age = known.groupby(["person", "kind", "age"], as_index=False)["value"].agg(
        lambda values: 1 if set(values) == {0, 1} else values.mean()
    )
    series = by_age.groupby(["person", "kind"])
    expected = series["value"].last(), series["age"].last(), series["value"].mean(), series.size()
    for actual, values in zip(summary, expected, strict=True):
        values = values.unstack().reindex(index=selected, columns=[2, 0, 3])
        np.testing.assert_allclose(actual, values.fillna(0) if actual is summary[3] else values)


def test_take_accepts_entries_in_any_order_of_people():
    person, zeros = np.array([2, 2, 0, 1]), np.zeros(4, int)
    table = Measurements(4, ("x",), person, zeros, np.arange(4.0), np.arange(4.0))
    subset = table.take(np.array([1, 3, 2]))
    assert (subset.person.tolist(), subset.value.tolist()) == ([0, 2, 2], [3, 0, 1])


def test_history_omits_later_values_and_their_names():
    history = build_cohort([(0, "ldl", 52, 3), (0, "ldl", 53, 4), (1, "crp", 54, 9)]).history(2)
    assert history.measurements.names == ("ldl",)
    assert history.measurements.value.tolist() == [3]


@pytest.mark.parametrize(
    ("offset", "expected"),
    [(-1, [40, np.nan, np.nan]), (0, [60, 70, np.nan]), (5, [1.293 / 0.02586, 70, np.nan])],
)
def test_latest_value_combines_the_baseline_column_and_both_units(offset, expected):
    entries = [(0, "hdl_mgdl", 45, 40), (0, "hdl_mmoll", 53, 1.293), (2, "hdl_mgdl", 56, 30)]
    history = build_cohort(entries, hdl_mgdl=[60, 70, np.nan]).history(offset)
    np.testing.assert_allclose(summarize_measurements(history, ["hdl_mgdl"]).latest[:, 0], expected)


def test_features_are_standardised_on_the_last_training_values():
    cohort = build_cohort([(0, "ldl", 48, 1), (0, "ldl", 49, 3), (1, "ldl", 60, 1)])
    features = MeasurementFeatures.learn(cohort, "*", min_people=1)
    assert MeasurementFeatures.learn(cohort, "*").names == []
    assert features.names[:2] == ["ldl:latest", "ldl:mean"]
    expected = [[1, 0, 1, np.log(2), np.log(2)], [0] * 5, [0] * 5]
    np.testing.assert_allclose(features(cohort.history()), expected, atol=1e-12)


def test_exposure_that_always_ends_still_distinguishes_current_users():
    # The first person's second course starts on the day that the first one ends.
    courses = [(0, 45, 48), (0, 48, 55), (1, 45, 47), (2, 52, 53)]
    entries = [(person, "metformin", start, 1) for person, start, _ in courses]
    cohort = build_cohort(entries + [(person, "metformin", end, 0) for person, _, end in courses])
    features = MeasurementFeatures.learn(cohort, "*", min_people=1)
    latest = features.encode_unscaled(cohort.history())[:, 0]
    np.testing.assert_allclose(latest, [1, 0, np.nan], atol=1e-12)


def test_names_match_by_prefix_case_and_either_unit():
    names = ["hdl_mmoll", "ldl", "lp_a", "sbp_mmhg"]
    assert select_measurement_names(["HDL mmoll", "l*"], names) == ["hdl_mgdl", "ldl", "lp_a"]
    assert select_measurement_names(["*"], []) == []
    with pytest.raises(UserError, match=r"'crp'.*hdl_mgdl"):
        select_measurement_names(["crp"], names)
