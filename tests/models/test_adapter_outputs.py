"""The library adapters' measurements, coefficients and saved fits."""

from dataclasses import replace

import numpy as np
import pytest
from lifelines import CoxPHFitter, WeibullAFTFitter
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis

import riskbench
from riskbench import Measurements, UserError, Window
from riskbench.models.adapters import Lifelines, Sksurv
from riskbench.models.saved import Saved
from tests.models.known_hazards import ENDPOINTS, fit_model, simulate_cohort


def add_marker(cohort):
    """Return `cohort` with one measurement per person, 50 + 10 x `prs_0`, a year before entry."""
    rows = np.arange(len(cohort))
    age, value = cohort.column("recruitment_age") - 1, 50 + 10 * cohort.column("prs_0").clip(-2, 2)
    table = Measurements.from_entries(len(cohort), ["marker"], rows, 0 * rows, age, value)
    return replace(cohort, measurements=table)


TRAIN, TEST = add_marker(simulate_cohort(500)), add_marker(simulate_cohort(50, seed=1))
FEATURES = {"covariates": [], "codes": ["cause"], "measurements": "*"}


@pytest.mark.parametrize(
    ("model", "fitter", "component"),
    [
        (Lifelines(CoxPHFitter(), **FEATURES), CoxPHFitter(), "event"),
        (
            Lifelines(CoxPHFitter(), formula="age + cause + `marker:latest`", **FEATURES),
            CoxPHFitter(),
            "event",
        ),
        (Lifelines(WeibullAFTFitter(), **FEATURES), WeibullAFTFitter(), "event: lambda_"),
        (Sksurv(CoxPHSurvivalAnalysis(ties="efron"), **FEATURES), CoxPHFitter(), "event"),
    ],
)
def test_coefficients_match_direct_fit_in_original_units(model, fitter, component):
    onset_age, age = TRAIN.onsets.ages_at("disease"), TRAIN.column("recruitment_age")
    table = TRAIN.people[["recruitment_age"]].assign(
        cause=np.isfinite(TRAIN.diagnoses.ages_at("cause")),
        marker=TRAIN.measurements.value,
        years=np.minimum(onset_age, TRAIN.column("end_age")) - age,
        event=np.isfinite(onset_age),
    )
    expected = fitter.fit(table, "years", "event").params_
    expected = expected["lambda_"] if expected.index.nlevels > 1 else expected
    fit_model(model, replace(TRAIN, endpoints=ENDPOINTS[:1]), death="censor")
    (entry,) = model.get_coefficients()
    assert (entry.endpoint, entry.component) == ("disease", component)
    values = dict(zip(entry.terms, entry.values, strict=True))
    assert set(values) == {"age", "code:cause", "marker:latest"}
    np.testing.assert_allclose(
        [values["age"], values["code:cause"], values["marker:latest"]],
        expected[["recruitment_age", "cause", "marker"]],
        rtol=0.01,
        atol=3e-4,
    )


@pytest.mark.parametrize(
    "model",
    [
        Lifelines(WeibullAFTFitter(), ["sex"], ["cause"], measurements=["marker"]),
        Sksurv(RandomSurvivalForest(3, min_samples_leaf=20), ["sex"], measurements=["marker"]),
    ],
)
def test_saved_fit_reproduces_the_librarys_risks(model, tmp_path):
    riskbench.fit(model, TRAIN)
    model.save(tmp_path / "fit")
    saved = Saved(tmp_path / "fit")
    risk = riskbench.predict(saved, TEST, [7.1]).query("endpoint == 'disease'")["risk"]
    np.testing.assert_allclose(risk, model.predict(TEST.history(), [Window(0, 7.1)])[:, 0, 0])
    assert len(saved.get_coefficients()) == len(model.get_coefficients())
    assert saved.describe().measurements == ("marker",)


@pytest.mark.parametrize(
    "model",
    [
        Lifelines(CoxPHFitter()),
        Lifelines(WeibullAFTFitter(), formula="age"),
        Lifelines(WeibullAFTFitter(), fit_arguments={"ancillary": True}),
        Sksurv(CoxPHSurvivalAnalysis()),
        Sksurv(RandomSurvivalForest(low_memory=True)),
    ],
)
def test_other_estimators_cannot_be_saved(model):
    with pytest.raises(UserError, match="without a pickle"):
        model.check_saveable()
