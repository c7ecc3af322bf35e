"""The transformer as a risk model, on cohorts whose true risks are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from riskbench import Context, Events, Measurements, Query, UserError, Window
from riskbench.cohorts.simulated import simulate
from riskbench.modeling.saved_state import decode_state, encode_state
from riskbench.models.transformer import Transformer, shards
from riskbench.models.transformer.training import Trainer
from tests.models.known_hazards import (
    DECADE,
    ENDPOINTS,
    YEAR,
    compute_log_rmse,
    compute_true_risk,
    fit_model,
    simulate_cohort,
)

COHORT = simulate_cohort(3000, noise_code_count=5)
HISTORY = simulate_cohort(1000, seed=1, noise_code_count=5).history()


def make_model(**settings):
    """Return a small model without recalibration, so that its own likelihood is tested."""
    return Transformer(**{"width": 8, "max_epochs": 1, "recalibrate": False, **settings})


def predict_decade(model, history=HISTORY):
    return model.predict(history, [DECADE])[:, 0, 0]


@pytest.fixture(scope="module")
def fitted_model():
    return fit_model(Transformer(), COHORT)


@pytest.fixture(scope="module")
def small_cohort():
    return simulate(250, diseases=12)


def test_risks_match_the_true_risks(fitted_model):
    risks, true_risks = predict_decade(fitted_model), compute_true_risk(HISTORY, 10)
    assert risks.mean() == pytest.approx(true_risks.mean(), rel=0.1)
    assert compute_log_rmse(risks, true_risks) < 0.2
    assert fitted_model.convergence.has_stopped


@pytest.mark.parametrize("window", [Window(0, 0.1), Window(0.5, 3.2), Window(5, 10), Window(0, 25)])
def test_any_window_matches_the_true_risk(fitted_model, window):
    risks = fitted_model.predictor.predict_risks(HISTORY, [window])[:, 0, 0]
    assert risks.mean() == pytest.approx(compute_true_risk(HISTORY, window.length).mean(), rel=0.2)


def test_censored_death_gives_the_net_risk():
    risks = predict_decade(fit_model(make_model(), COHORT, death="censor"))
    assert risks.mean() == pytest.approx(compute_true_risk(HISTORY, 10, 0).mean(), rel=0.08)


def test_other_sex_has_no_risk_and_an_endpoint_without_cases_is_declined(fitted_model):
    risks = fitted_model.predict(HISTORY, [DECADE])[:, :, 0]
    np.testing.assert_array_equal(risks[:, 1] > 0, HISTORY.people["sex"] == "female")
    assert np.isnan(risks[:, 2]).all()
    reasons = [fitted_model.declines(endpoint, Query(0, DECADE)) for endpoint in ENDPOINTS]
    assert reasons == [None, None, "no incident cases in the training set"]


def test_each_endpoint_has_its_own_follow_up_and_exclusions():
    """`of_women` loses its cases after 4 years, and `disease` those of the excluded people."""
    end_ages, onsets = COHORT.column("recruitment_age") + 4, COHORT.onsets
    is_lost = np.where(onsets.kind == 0, onsets.person % 2, onsets.age > end_ages[onsets.person])
    excluded = np.arange(1, len(COHORT), 2)
    cohort = replace(
        COHORT,
        onsets=onsets.filter_entries(is_lost == 0),
        exclusions=replace(onsets, person=excluded, kind=0 * excluded, age=1.0 + 0 * excluded),
        source_end_ages={"of_women": end_ages},
    )
    is_female = (HISTORY.people["sex"] == "female").to_numpy()
    risks = fit_model(make_model(), cohort).predict(HISTORY, [DECADE])[is_female, :2, 0]
    expected = compute_true_risk(HISTORY, 10)[is_female].mean()
    assert risks.mean(axis=0) == pytest.approx([expected, expected], rel=0.25)


def test_weights_undo_the_oversampling_of_cases():
    is_case = np.isfinite(COHORT.onsets.ages_at("disease"))
    rows = np.flatnonzero(is_case | (np.arange(len(COHORT)) % 3 == 0))
    sample = replace(COHORT, weights=np.where(is_case, 10.0, 30.0)).take(rows)
    risks = predict_decade(fit_model(make_model(), sample))
    assert risks.mean() == pytest.approx(compute_true_risk(HISTORY, 10).mean(), rel=0.12)


def test_a_later_diagnosis_raises_the_risk_at_a_later_landmark():
    model = fit_model(make_model(), simulate_cohort(3000, cause_after=2, noise_code_count=0))
    history = simulate_cohort(500, 1, cause_after=2, noise_code_count=0).history(3)
    assert compute_log_rmse(predict_decade(model, history), compute_true_risk(history, 10)) < 0.25


def test_measurements_replace_a_baseline_score():
    def measure_score(cohort):
        rows, people = np.arange(len(cohort)), cohort.people
        age, value = cohort.column("recruitment_age") - 1, cohort.column("prs_0")
        measurements = Measurements.from_entries(len(people), ["x"], rows, 0 * rows, age, value)
        return replace(cohort, measurements=measurements)

    history = measure_score(simulate_cohort(1000, seed=1, noise_code_count=5)).history()
    model = fit_model(make_model(covariates=[], measurements="*"), measure_score(COHORT))
    assert compute_log_rmse(predict_decade(model, history), compute_true_risk(history, 10)) < 0.25
    assert model.describe().measurements == ("x",)


def test_a_covariate_is_not_used_before_recruitment():
    """A column that records prevalent disease must not predict the earlier onsets in training."""
    rows = np.arange(0, len(COHORT), 2)
    onset_ages = COHORT.onsets.ages_at("disease")
    onset_ages[rows] = COHORT.column("recruitment_age")[rows] - 2
    person = np.flatnonzero(np.isfinite(onset_ages))
    cohort = replace(
        COHORT,
        people=COHORT.people.assign(is_treated=(np.arange(len(COHORT)) % 2 == 0) * 1.0),
        baseline_columns=("is_treated",),
        onsets=replace(COHORT.onsets, person=person, kind=0 * person, age=onset_ages[person]),
    )
    model = fit_model(make_model(covariates=["is_treated"]), cohort)
    untreated, treated = (
        predict_decade(model, replace(HISTORY, people=HISTORY.people.assign(is_treated=value)))
        for value in (0.0, 1.0)
    )
    assert treated.mean() / untreated.mean() < 1.5


def test_many_copies_of_a_covariate_share_its_effect():
    def copy_score(source):
        copies = source.people[["prs_0"] * 100].set_axis(range(100), axis=1).add_prefix("prs_copy")
        return replace(source, people=source.people.join(copies))

    cohort = copy_score(COHORT)
    cohort = replace(cohort, baseline_columns=tuple(cohort.people.filter(like="prs_")))
    risks = predict_decade(fit_model(make_model(), cohort), copy_score(HISTORY))
    assert compute_log_rmse(risks, compute_true_risk(HISTORY, 10)) < 0.25


def test_attention_learns_the_order_of_two_diagnoses():
    """Everyone has both codes, long ago and a week apart, so no sum of codes tells their order."""

    def order_codes(cohort):
        rows, is_exposed = np.arange(len(cohort)), np.isfinite(cohort.diagnoses.ages_at("cause"))
        age = cohort.column("start_age") - 1
        ages = np.append(age + 0.02 * is_exposed, age + 0.02 * ~is_exposed)
        diagnoses = Events(
            len(rows), ("a", "b"), np.tile(rows, 2), np.repeat([0, 1], len(rows)), ages
        )
        return replace(cohort, diagnoses=diagnoses), is_exposed

    cohort, is_exposed = order_codes(COHORT)
    risks = predict_decade(fit_model(make_model(width=32, max_epochs=4), cohort), cohort.history())
    true_risks = compute_true_risk(COHORT.history(), 10)
    ratio, true_ratio = (x[is_exposed].mean() / x[~is_exposed].mean() for x in (risks, true_risks))
    assert ratio == pytest.approx(true_ratio, rel=0.2)


def test_unknown_codes_are_ignored(fitted_model):
    diagnoses, rows = HISTORY.diagnoses, np.arange(len(HISTORY))
    extended = Events(
        len(HISTORY),
        ("unknown", *diagnoses.names),
        np.append(rows, diagnoses.person),
        np.append(0 * rows, diagnoses.kind + 1),
        np.append(HISTORY.age - 1, diagnoses.age),
    )
    risks = predict_decade(fitted_model, replace(HISTORY, diagnoses=extended))
    np.testing.assert_array_equal(risks, predict_decade(fitted_model))


@pytest.mark.parametrize("person_count", [1, 3, 40])
def test_tiny_cohort_without_codes_or_covariates(person_count):
    cases = np.flatnonzero(np.isfinite(COHORT.onsets.ages_at("disease")))[:person_count]
    model = fit_model(Transformer(covariates=[], min_cases=100), COHORT.take(cases))
    risks = predict_decade(model)
    assert ((risks > 0) & (risks <= 1)).all()
    assert model.predict(HISTORY.take(cases[:0]), [YEAR]).shape == (0, 3, 1)


def test_fit_depends_on_the_seed_alone(small_cohort, monkeypatch):
    def fit_and_predict(cohort, seed=0):
        return predict_decade(fit_model(make_model(), cohort, seed=seed), small_cohort.history())

    # Several shards, of which an epoch takes some.
    monkeypatch.setattr(shards, "MAX_SHARD_SIZE", 50)
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    expected = fit_and_predict(small_cohort)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)  # noqa: NPY002
    thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count + 1)
    try:
        reordered = small_cohort.take(np.arange(len(small_cohort))[::-1])
        np.testing.assert_array_equal(fit_and_predict(reordered), expected)
    finally:
        torch.set_num_threads(thread_count)
    assert not np.array_equal(fit_and_predict(small_cohort, seed=1), expected)


def test_no_tensor_is_on_the_default_device(small_cohort):
    """Such a tensor would stay on the CPU in a run on a GPU."""
    model, history = make_model(recalibrate=True), small_cohort.history()
    expected = predict_decade(fit_model(model, small_cohort), history)
    with torch.device("meta"):
        restored = Transformer.import_state(fit_model(model, small_cohort).export_state(), "cpu")
        np.testing.assert_array_equal(predict_decade(restored, history), expected)


def test_training_step_exchanges_no_data_with_the_host(small_cohort, monkeypatch):
    function_names, take_step = set(), Trainer._take_step

    class RecordFunctions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            function_names.add(function.__name__)
            return function(*args, **kwargs or {})

    def take_recorded_step(*arguments):
        with RecordFunctions():
            take_step(*arguments)

    monkeypatch.setattr(Trainer, "_take_step", take_recorded_step)
    fit_model(make_model(), small_cohort)
    assert "softmax" in function_names
    transfers = {"as_tensor", "tensor", "new_tensor", "to", "cpu", "numpy", "item", "tolist"}
    assert not function_names & (transfers | {"__bool__", "__float__", "__int__", "nonzero"})


@pytest.mark.gpu
def test_gpu_risks_match_cpu(fitted_model):
    model = fit_model(Transformer(), COHORT, device="cuda")
    assert all(tensor.is_cuda for tensor in model.predictor.network.state_dict().values())
    risks = predict_decade(model)
    assert np.median(np.abs(risks / predict_decade(fitted_model) - 1)) < 0.03
    refitted_risks = predict_decade(fit_model(Transformer(), COHORT, device="cuda"))
    np.testing.assert_allclose(refitted_risks, risks, rtol=1e-3)


def test_saved_state_gives_the_same_risks(fitted_model):
    arrays = {}
    encoded = encode_state(fitted_model.export_state(), arrays, lambda value: None)
    restored = Transformer.import_state(decode_state(encoded, arrays, None), "cpu")
    np.testing.assert_array_equal(
        restored.predict(HISTORY, [YEAR, DECADE]), fitted_model.predict(HISTORY, [YEAR, DECADE])
    )
    assert restored.describe() == fitted_model.describe()
    assert not restored.can_predict(Query(5, DECADE))


def test_reaching_max_epochs_is_noted(small_cohort):
    notes = []
    fit_model(make_model(), small_cohort, note=notes.append)
    assert notes == ["The validation loss had not levelled off at max_epochs=1."]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 30, "heads": 4}, "width=30 must be a multiple of heads=4"),
        ({"dropout": 1}, "dropout must be a number from 0 to 0.9, not 1"),
        ({"covariates": "sex"}, "covariates must be a list"),
        ({"covariates": ["absent"]}, "The covariate 'absent'"),
        ({"measurements": ["absent"]}, "measurements lists 'absent'"),
    ],
)
def test_invalid_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        Transformer(**settings).check(COHORT.get_layout())


def test_cohort_without_weight_is_refused():
    with pytest.raises(UserError, match="None of the 3,000 training people"):
        Transformer().fit(replace(COHORT, weights=np.zeros(len(COHORT))), Context(()))
