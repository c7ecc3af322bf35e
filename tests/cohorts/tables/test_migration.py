"""Tests that tables saved in format 1 are migrated without additional settings."""

import json

import numpy as np
import pandas as pd
import pytest

from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.cohorts.tables.saving import METADATA_FILE, save_tables
from tests.cohorts.tables.test_input_guards import DIAGNOSES, IS_CODED, NORMAL, PEOPLE


def save_format_1(directory, covariates=(), **columns):
    """Write what format 1 held for a cohort with these further `columns` and `covariates`."""
    cohort = from_tables(PEOPLE, DIAGNOSES.assign(age=PEOPLE["recruitment_age"]))
    save_tables(cohort, directory)
    people = cohort.people.assign(**{"start_age": 0.0} | columns)
    people.to_parquet(directory / "people.parquet", index=False)
    metadata = json.loads((directory / METADATA_FILE).read_text())
    del metadata["missing_codes"]
    metadata |= {"format_version": 1, "covariates": list(covariates)}
    (directory / METADATA_FILE).write_text(json.dumps(metadata))
    return directory


def test_start_ages_of_zero_are_estimated(tmp_path):
    cohort = read_tables(save_format_1(tmp_path))
    np.testing.assert_array_equal(cohort.start_ages, cohort.column("recruitment_age"))
    assert "read as not given" in cohort.source.notes[0]


def test_explicit_start_ages_are_preserved(tmp_path):
    expected = np.where(IS_CODED, 0.0, 30.0)
    cohort = read_tables(save_format_1(tmp_path / "old", start_age=expected))
    np.testing.assert_array_equal(cohort.column("start_age"), expected)
    save_tables(from_tables(PEOPLE.assign(start_age=0), DIAGNOSES), tmp_path / "new")
    assert (read_tables(tmp_path / "new").column("start_age") == 0).all()


@pytest.mark.parametrize(
    ("name", "mean", "code"), [("townsend", 0, 999), ("prs_cad", 0, -9), ("bmi", 27, 88)]
)
def test_evident_codes_are_missing_unless_declared_real(name, mean, code, tmp_path):
    coded = np.where(IS_CODED, code, mean + NORMAL)
    save_format_1(tmp_path, [name] * (name == "townsend"), **{name: coded})
    cohort = read_tables(tmp_path)
    np.testing.assert_array_equal(cohort.column(name), np.where(IS_CODED, np.nan, coded))
    assert any(f"missing_codes={{{name}:[]}}" in note for note in cohort.source.notes)
    real = read_tables(tmp_path, missing_codes={name: []})
    np.testing.assert_array_equal(real.column(name), coded)


def test_invalid_saved_columns_are_retained_but_hidden_from_models(tmp_path):
    end_ages = from_tables(PEOPLE, DIAGNOSES).column("end_age")
    columns = {"last_seen": end_ages, "sbp_mmhg": 17 + NORMAL, "score": NORMAL}
    cohort = read_tables(save_format_1(tmp_path, ["last_seen", "score"], **columns))
    assert cohort.baseline_columns == ("score",)
    expected = pd.DataFrame(columns).to_numpy()
    np.testing.assert_allclose(cohort.people[["last_seen", "sbp_mmhg_as_saved", "score"]], expected)
