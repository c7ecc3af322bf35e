"""Saving and loading of every built-in model, and of plug-ins."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from riskbench import (
    Context,
    Covariates,
    Query,
    Recalibration,
    Saveable,
    Study,
    UserError,
    Window,
    evaluate,
    fit,
    predict,
)
from riskbench.cli import main
from riskbench.cohorts.simulated import simulate
from riskbench.csv_tables import read_csv
from riskbench.design import protocols
from riskbench.modeling.saved_state import decode_state, encode_state
from riskbench.models.cox import Cox
from riskbench.models.saved import Saved
from tests.built_in import NAMES, instantiate_built_in
from tests.toy_models import AUC_ONLY

STUDY = Study([protocols.recruitment(), protocols.dynamic(2)], metrics=AUC_ONLY, device="cpu")
SHARED = {"prs": "shared", "pcs": "shared"}
PLUG_IN = """
import numpy as np
from riskbench import Saveable

class MeanRate(Saveable):
    def fit(self, train, context):
        years = (train.column("end_age") - train.column("recruitment_age")).sum()
        self.rates = train.onsets.count_people() / years

    def predict(self, history, windows):
        risks = -np.expm1(-np.outer(self.rates, [window.length for window in windows]))
        return np.tile(risks, (len(history), 1, 1))

    def export_state(self):
        return {"rates": self.rates}

    @classmethod
    def import_state(cls, state, device):
        model = cls()
        model.rates = state["rates"]
        return model
"""


@pytest.fixture(scope="module")
def train():
    return simulate(500, seed=1, diseases=12)


@pytest.fixture(scope="module")
def new_people():
    return simulate(120, seed=2, diseases=12)


@pytest.mark.parametrize("name", NAMES)
def test_saved_model_reproduces_risks(name, train, new_people, tmp_path):
    # These cohorts have no breast cancer.
    settings = {"endpoints": ["ASCVD"]} if name == "gail" else {}
    model = instantiate_built_in(name, measurements=["*"], epochs=3, max_epochs=3, **settings)
    fit(model, train, STUDY)
    model.save(tmp_path)
    saved, windows = Saved(tmp_path, **SHARED), [Window(0, 1)]
    saved.fit(new_people.get_layout(), Context((), baseline_history=new_people.history()))
    for cutoff in (0, 1):
        expected = model.predict(new_people.history(cutoff), windows)
        assert np.nanstd(expected) > 0
        np.testing.assert_allclose(
            saved.predict(new_people.history(cutoff), windows), expected, 1e-12
        )
    assert model.describe().method in saved.describe().method != ""


def test_saved_cox_is_validated_externally_but_not_on_its_training_people(
    train, new_people, tmp_path
):
    fit(model := Cox(), train, STUDY)
    model.save(tmp_path)
    metrics = evaluate(new_people, {"saved": Saved(tmp_path)}, STUDY).metrics
    assert metrics["value"].notna().any()
    with pytest.raises(UserError, match="was fitted on these people"):
        evaluate(train, {"saved": Saved(tmp_path)}, STUDY)
    with pytest.raises(UserError, match="made with death=compete"):
        evaluate(new_people, {"saved": Saved(tmp_path)}, replace(STUDY, death="censor"))
    with pytest.raises(UserError, match="only to ALADYNOULLI"):
        Saved(tmp_path, unrecorded=["401.1"])


def test_subclass_of_a_built_in_model_is_loaded_as_itself(train, new_people, tmp_path):
    class HalvedCox(Cox):
        def predict(self, history, windows):
            return super().predict(history, windows) / 2

    risks = []
    for model in (Cox(), HalvedCox()):
        fit(model, train)
        model.save(directory := tmp_path / type(model).__name__)
        risks.append(predict(Saved(directory), new_people)["risk"])
    np.testing.assert_allclose(risks[1], risks[0] / 2)


def test_plug_in_is_imported_only_on_request(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mean_rate.py").write_text(PLUG_IN)
    cohort = ["cohort.n=200", "cohort.diseases=12"]
    model = ["~models.aladynoulli", "+models.mine._target_=mean_rate.MeanRate"]
    assert main(["fit", *cohort, *model, "hydra.run.dir=fit"]) == 0
    del sys.modules["mean_rate"], Saveable.classes["mean_rate.MeanRate"]

    command = ["predict", *cohort, "models.saved.path=fit", "protocols.recruitment.horizons=[1,3]"]
    assert main(command) == 2
    assert "models.saved.imports=[mean_rate]" in "".join(capsys.readouterr())
    assert "mean_rate" not in sys.modules
    assert main([*command, "models.saved.imports=[mean_rate]", "hydra.run.dir=out"]) == 0
    risks = read_csv(tmp_path / "out" / "predictions.csv").groupby("horizon")["risk"].count()
    # The plug-in does not say that it supports a horizon that it was not fitted for.
    assert (risks[1] > 0, risks[3]) == (True, 0)


def test_model_without_a_saved_form_is_refused_before_reading_the_cohort(tmp_path, capsys):
    arguments = ["fit", "models=[oracle]", "cohort=tables", "cohort.path=absent"]
    assert main([*arguments, f"hydra.run.dir={tmp_path}"]) == 2
    assert "models.oracle cannot be saved" in "".join(capsys.readouterr())


def test_state_round_trips(train):
    covariates = Covariates.learn(train.people, ["sex", "bmi"])
    recalibration = Recalibration({(0.0, Window(0, 1)): np.eye(2)})
    state = {"$type": (1, None), Query(1, Window(0, 2)): [np.float32(0.5), {"b": 1, "a": 2}]}
    arrays = {}
    encoded = encode_state([state, covariates, recalibration], arrays, lambda value: None)
    plain, decoded_covariates, decoded_recalibration = decode_state(encoded, arrays, None)
    assert repr(plain) == repr(state).replace("np.float32(0.5)", "0.5")
    np.testing.assert_array_equal(decoded_covariates(train.people), covariates(train.people))
    assert decoded_recalibration.can_recalibrate(Query(0, Window(0, 1)))
    with pytest.raises(UserError, match="returned an array of object"):
        encode_state({"ids": np.array(["a"], object)}, arrays, lambda value: None)
