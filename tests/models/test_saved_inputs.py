"""Stored fits, and fits applied to a cohort whose predictors are named or scaled differently."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import MMOLL_PER_MGDL, Context, UserError, fit, predict
from riskbench.cohorts.simulated import simulate
from riskbench.models.cox import Cox, CoxHistory
from riskbench.models.saved import Saved
from tests.fixtures.saved_models.generate import DIRECTORY, predict_stored_people


def edit_people(cohort, drop=(), **columns):
    people = cohort.people.drop(columns=list(drop)).assign(**columns)
    names = [name for name in dict.fromkeys([*cohort.baseline_columns, *columns]) if name in people]
    return replace(cohort, people=people, baseline_columns=tuple(names))


def add_predictors(cohort):
    """Add a height in cm, HbA1c in mmol/mol only, and a measurement that is no people column."""
    height = np.random.default_rng(len(cohort)).normal(170, 10, len(cohort))
    hba1c = (cohort.people["hba1c_pct"] - 2.152) / 0.09148
    names = tuple(name.replace("egfr", "marker") for name in cohort.measurements.names)
    cohort = replace(cohort, measurements=replace(cohort.measurements, names=names))
    return edit_people(cohort, ["hba1c_pct"], height=height, hba1c_mmol_mol=hba1c)


def predict_with_notes(directory, cohort):
    notes = []
    table = predict(Saved(directory), cohort, context=Context((), note=notes.append))
    return table["risk"], notes


@pytest.fixture(scope="module")
def train():
    return add_predictors(simulate(500, seed=1, diseases=12))


@pytest.fixture(scope="module")
def cohort():
    return add_predictors(simulate(400, seed=2, diseases=12))


@pytest.fixture(scope="module")
def cox_directory(train, tmp_path_factory):
    fit(model := Cox(["sex", "height", "hdl_mgdl", "hba1c_mmol_mol", "diabetes"]), train)
    model.save(directory := tmp_path_factory.mktemp("cox"))
    return directory


@pytest.mark.parametrize("name", sorted(path.name for path in DIRECTORY.glob("*_format_*")))
def test_stored_fit_reproduces_its_recorded_risks(name):
    expected = pd.read_csv(DIRECTORY / name / "risks.csv")["risk"]
    assert expected.nunique() >= 6
    np.testing.assert_allclose(predict_stored_people(DIRECTORY / name)["risk"], expected, 1e-4)


def test_columns_in_the_other_unit_are_converted(cox_directory, cohort):
    other_units = edit_people(
        cohort,
        ["hdl_mgdl", "hba1c_mmol_mol"],
        hdl_mmoll=cohort.people["hdl_mgdl"] * MMOLL_PER_MGDL,
        hba1c_pct=cohort.people["hba1c_mmol_mol"] * 0.09148 + 2.152,
    )
    risks, notes = predict_with_notes(cox_directory, other_units)
    np.testing.assert_allclose(risks, predict_with_notes(cox_directory, cohort)[0], 1e-5)
    assert notes == []


@pytest.mark.parametrize("blank", [np.nan, None])
def test_blank_column_counts_as_a_missing_one(cox_directory, cohort, blank):
    risks, notes = predict_with_notes(cox_directory, edit_people(cohort, height=blank))
    expected, expected_notes = predict_with_notes(cox_directory, edit_people(cohort, ["height"]))
    np.testing.assert_array_equal(risks, expected)
    assert notes == expected_notes == ["Missing columns, whose values count as missing: height."]


def test_column_on_another_scale_is_refused_or_noted(cox_directory, cohort):
    in_metres = edit_people(cohort, height=cohort.people["height"] / 100)
    with pytest.raises(UserError, match=r"median of 'height' is 1\.\d+, but its training mean"):
        predict_with_notes(cox_directory, in_metres)
    narrow = edit_people(cohort, height=170 + in_metres.people["height"])
    for noted in (in_metres.take(np.arange(1)), narrow):
        (note,) = predict_with_notes(cox_directory, noted)[1]
        assert "height are far from the training set's" in note
    assert predict_with_notes(cox_directory, edit_people(cohort, diabetes=1.0))[1] == []


def test_unrepeated_measurement_is_noted_and_a_rescaled_one_refused(train, cohort, tmp_path):
    model = CoxHistory(["sex"], measurements=["marker"], recalibrate=False, updates=[])
    fit(model, train)
    model.save(tmp_path)
    assert predict_with_notes(tmp_path, cohort)[1] == []
    unrepeated = replace(cohort, measurements=cohort.measurements.select(["bmi"]))
    (note,) = predict_with_notes(tmp_path, edit_people(unrepeated, marker=90.0).take(np.arange(9)))[
        1
    ]
    assert "marker; here, only baseline values" in note
    measurements = replace(cohort.measurements, value=cohort.measurements.value * 10)
    with pytest.raises(UserError, match="median of 'marker'"):
        predict_with_notes(tmp_path, replace(cohort, measurements=measurements))


def test_other_exclusions_are_another_endpoint_definition(cox_directory, cohort):
    first, *others = cohort.endpoints
    changed = replace(cohort, endpoints=(replace(first, exclude=("401.1",)), *others))
    table = predict(Saved(cox_directory), changed).dropna(subset="risk")
    is_remarked = table["note"].str.contains("definition differs")
    assert is_remarked.tolist() == (table["endpoint"] == first.name).tolist()
