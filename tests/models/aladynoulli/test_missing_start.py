"""Both estimators impute a missing `start_age` by the rule estimated from the training set."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskbench import Study, fit, predict
from riskbench.cohorts.tables import from_tables
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.saved import Saved
from tests.data.test_record_start import STARTS, make_cohort
from tests.toy_models import ONE_YEAR, with_columns

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "saved_fits"
ESTIMATORS = {
    "default": lambda: Aladynoulli(max_epochs=2, recalibrate=False),
    "paper": lambda: AladynoulliPaper(epochs=3),
}


def save_fit(name, cohort, directory):
    model = ESTIMATORS[name]()
    fit(model, cohort, Study(ONE_YEAR, device="cpu"))
    model.save(directory)
    return directory


def predict_risks(directory, cohort):
    return predict(Saved(directory), cohort, [1])["risk"].to_numpy()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_imputed_start_age_gives_same_risks_as_true_start_age(name, tmp_path):
    train = make_cohort(STARTS["recruitment"], bulk_entry=True, count=300)
    # Their own records begin at birth, which must not affect how they are read.
    new_cohort = make_cohort(lambda age, year: 0.0, count=40, seed=1)
    given_train, given_new = (
        with_columns(cohort, start_age=cohort.column("recruitment_age"))
        for cohort in (train, new_cohort)
    )
    estimated = save_fit(name, train, tmp_path / "estimated")
    given = save_fit(name, given_train, tmp_path / "given")
    expected = predict_risks(given, given_new)
    for directory in (estimated, given):
        np.testing.assert_allclose(predict_risks(directory, new_cohort), expected, rtol=1e-5)
    single_person_risks = predict_risks(estimated, new_cohort.take(np.arange(1)))
    np.testing.assert_allclose(single_person_risks, expected[: len(single_person_risks)], rtol=1e-3)
    from_birth = predict_risks(estimated, with_columns(new_cohort, start_age=0.0))
    assert not np.allclose(from_birth, expected, rtol=1e-4, equal_nan=True)


@pytest.mark.parametrize("version", ["format_1", "format_2", "format_2_paper"])
def test_legacy_formats_keep_their_start_age_imputation(version):
    directory = FIXTURE_DIRECTORY / version
    frozen = Saved(directory).frozen
    people = pd.read_csv(FIXTURE_DIRECTORY / "people.csv")
    diagnoses = pd.read_csv(FIXTURE_DIRECTORY / "diagnoses.csv", dtype={"code": str})

    def predict_with(start_age):
        cohort = from_tables(people.assign(start_age=start_age), diagnoses, to_predict=frozen)
        return predict(Saved(directory, prs="shared"), cohort, [1])["risk"].to_numpy()

    np.testing.assert_array_equal(predict_with(np.nan), predict_with(0.0))
    np.testing.assert_array_equal(predict_with([np.nan, 38.25]), predict_with([61.5, 38.25]))
