"""Both estimators, compared with closed forms and numerical integration, and their invariances."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import solve_ivp

from riskbench import Context, Query, UserError, Window
from riskbench.cohorts.noise import noise
from riskbench.cohorts.simulated import simulate
from riskbench.cohorts.tables import from_tables
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper, default
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.direct_effects import HazardMultiplier
from riskbench.models.aladynoulli.forecast import Forecast
from riskbench.models.aladynoulli.paper_training import PaperTraining

WINDOWS = [Window(0, 1), Window(0, 10)]
CONTEXT = Context(tuple(Query(0, window) for window in WINDOWS))
FAST_MODEL_FACTORIES = [lambda: Aladynoulli(max_epochs=8), lambda: AladynoulliPaper(epochs=15)]
parametrize_estimators = pytest.mark.parametrize(
    "make_model", FAST_MODEL_FACTORIES, ids=["default", "paper"]
)


def fit_model(model, cohort, context=CONTEXT):
    model.fit(cohort, context)
    return model


@pytest.fixture(scope="module")
def small_cohort():
    return simulate(1500, seed=3, diseases=40)


@pytest.mark.parametrize(("death", "mortality"), [("compete", 0.03), ("censor", 0)])
def test_constant_hazard_risk_matches_closed_form(death, mortality):
    random, person_count = np.random.default_rng(0), 8000
    recruitment_age = random.uniform(40, 70, person_count)
    death_time = random.exponential(1 / 0.03, person_count)
    end = recruitment_age + np.minimum(death_time, 12)
    people = pd.DataFrame(
        {"id": range(person_count), "sex": "male", "recruitment_age": recruitment_age}
    )
    people = people.assign(start_age=recruitment_age - 10, end_age=end, died=death_time < 12)
    # A third have each condition before their records begin, which must not raise the hazard.
    event_times = random.exponential(1 / 0.02, (2, person_count)) * (
        random.random((2, person_count)) > 1 / 3
    )
    ages = (recruitment_age - 10 + event_times).ravel()
    diagnoses = pd.DataFrame(
        {
            "id": np.tile(range(person_count), 2),
            "code": np.repeat(["a", "b"], person_count),
            "age": ages,
        }
    )
    cohort = from_tables(people, diagnoses)
    model = fit_model(Aladynoulli(recalibrate=False), cohort, replace(CONTEXT, death=death))

    is_event_free = cohort.onsets.ages_at("a") > cohort.column("recruitment_age")
    risks = model.predict(cohort.history(), [Window(0, 10), Window(3, 4.5)])[is_event_free, 0].mean(
        0
    )
    total_hazard = 0.02 + mortality
    np.testing.assert_allclose(
        risks, 0.02 / total_hazard * -np.expm1(-total_hazard * np.array([10, 1.5])), 0.08
    )


@pytest.mark.parametrize("competing", [True, False])
@pytest.mark.parametrize("window", [Window(0, 10), Window(0, 0.4), Window(2.5, 7.25)])
def test_forecast_matches_competing_risks_ode(window, competing):
    bands, ages = AgeGrid(40, 4, 6), np.array([35.0, 47.3, 58.0])
    frailty = np.array([0.2, 1.0, 4.0])
    rates = np.exp(0.08 * (bands.lower - 50))[:, None, None] * frailty[:, None] * [0.03, 0.02]
    persistent, decaying = np.array([0.3, -0.2]), np.array([0.4, 0.1])
    hazards = torch.tensor(rates).float().mT[..., None].repeat(1, 1, 1, 3)
    multiplier = HazardMultiplier(
        *(torch.tensor(term).float().repeat(3, 1).T for term in (persistent, decaying))
    )

    risks = Forecast(hazards, ages, bands, slice(0, 6)).compute_risks(
        [window], multiplier, competing
    )

    def compute_derivatives(time, state, age):
        event, death = (
            np.array(
                [
                    np.interp(age + time, bands.lower + 2, draw_rates)
                    for draw_rates in rates[:, :, cause].T
                ]
            )
            * np.exp(persistent[cause] + decaying[cause] * np.exp(-time))
            for cause in (0, 1)
        )
        return np.append(-(event + competing * death) * state[:3], event @ state[:3])

    for age, risk in zip(ages, risks.flatten(), strict=True):
        solution = solve_ivp(
            compute_derivatives,
            (0, window.stop),
            [1, 1, 1, 0],
            args=(age,),
            t_eval=window,
            rtol=1e-8,
        )
        start_state, stop_state = solution.y.T
        assert risk == pytest.approx(
            (stop_state[3] - start_state[3]) / start_state[:3].sum(), rel=0.005
        )


def test_direct_effects_recover_disease_specific_prs_and_cascade():
    random, person_count = np.random.default_rng(1), 12_000
    recruitment_age = random.uniform(45, 65, person_count)
    scores = random.standard_normal((person_count, 6))
    onsets = recruitment_age[:, None] - 10 + random.exponential(1 / 0.01, (person_count, 8))
    onsets[:, 0] = recruitment_age - 10 + random.exponential(100 * np.exp(-0.5 * scores[:, 0]))
    sequela_age = np.where(
        random.random(person_count) < 0.2,
        onsets[:, 2] + random.exponential(1, person_count),
        np.inf,
    )
    onsets[:, 1] = np.minimum(onsets[:, 1], sequela_age)
    people = (
        pd.DataFrame(scores)
        .add_prefix("prs_")
        .assign(id=range(person_count), sex="female", died=False)
    )
    people = people.assign(
        recruitment_age=recruitment_age,
        start_age=recruitment_age - 10,
        end_age=recruitment_age + 15,
    )
    rows = {
        "id": np.repeat(range(person_count), 8),
        "code": np.tile(list("abcdefgh"), person_count),
        "age": onsets.ravel(),
    }
    model = fit_model(Aladynoulli(), from_tables(people, pd.DataFrame(rows)))

    new_people = people[:4].assign(recruitment_age=55, start_age=45, end_age=56)
    new_people.loc[:, new_people.columns.str.startswith("prs_")] = 0.0
    new_people.loc[1, "prs_0"] = 1.0
    earlier = pd.DataFrame({"id": [2, 3], "code": "c", "age": [54.9, 46.0]})
    baseline, high_prs, recent, remote = model.predict(
        from_tables(new_people, earlier).history(), WINDOWS
    )[..., 0]
    assert high_prs[0] / baseline[0] == pytest.approx(np.exp(0.5), rel=0.1)
    assert high_prs[3:] / baseline[3:] == pytest.approx(1, abs=0.1)
    assert recent[1] > 3 * remote[1]


def test_paper_risk_is_one_minus_the_product_over_years_and_diseases(small_cohort):
    model = fit_model(AladynoulliPaper(epochs=5), small_cohort)
    layout, history = model.layout, small_cohort.take(np.arange(40)).history()
    # With one hazard for all signatures, θ drops out.
    model.population.phi.data[:] = model.population.phi.data[:, :, :1].clone()
    hazard = (model.population.kappa * model.population.phi[:, :, 0].sigmoid()).detach().numpy()
    endpoint = small_cohort.endpoints[0]
    columns = [layout.diseases.index(code) for code in endpoint.codes if code in layout.diseases]
    assert len(columns) > 1

    risks = model.predict(history, [Window(1, 3.5)])[:, 0, 0]

    fine_ages = history.age[:, None] + 1 + (np.arange(2500) + 0.5) / 1000
    years = np.minimum(fine_ages - layout.bands.first, layout.bands.count - 1).astype(int)
    expected = 1 - np.exp(np.log1p(-hazard[:, columns]).sum(1)[years].sum(1) / 1000)
    np.testing.assert_allclose(risks, expected, rtol=1e-3)


@parametrize_estimators
def test_sex_specific_endpoint_has_zero_risk_in_other_sex(make_model):
    cohort = simulate(1500, seed=3, diseases=120)
    model = fit_model(make_model(), cohort)
    risks = model.predict(cohort.take(np.arange(200)).history(), WINDOWS)
    sex_specific = [
        (index, endpoint) for index, endpoint in enumerate(cohort.endpoints) if endpoint.sex
    ]
    assert len(sex_specific) == 2
    for index, endpoint in sex_specific:
        applies = endpoint.match_sex(cohort.people[:200])
        assert (risks[~applies, index] == 0).all()
        assert (risks[applies, index] > 0).all()


@parametrize_estimators
def test_risks_are_invariant_to_row_order_threads_and_other_endpoints(
    make_model, small_cohort, monkeypatch
):
    history = small_cohort.take(np.arange(100)).history()
    expected = fit_model(make_model(), small_cohort).predict(history, WINDOWS)
    endpoints = small_cohort.endpoints[2:4]
    names = [endpoint.name for endpoint in endpoints]
    subset = replace(
        small_cohort,
        endpoints=endpoints,
        onsets=small_cohort.onsets.select(names),
        exclusions=small_cohort.exclusions.select(names),
    )
    thread_count = torch.get_num_threads()
    monkeypatch.setattr("riskbench.core.threads.get_thread_count", lambda: 3)
    torch.set_num_threads(3 if thread_count == 1 else 1)
    try:
        reordered = fit_model(
            make_model(), small_cohort.take(np.arange(len(small_cohort))[::-1])
        ).predict(history, WINDOWS)
    finally:
        torch.set_num_threads(thread_count)
    np.testing.assert_array_equal(reordered, expected)
    np.testing.assert_allclose(
        fit_model(make_model(), subset).predict(history, WINDOWS), expected[:, 2:4], 1e-3
    )


@parametrize_estimators
@pytest.mark.parametrize("person_count", [3, 40])
def test_tiny_single_sex_cohort_gives_valid_risks_outside_its_age_range(make_model, person_count):
    cohort = noise(400, diseases=2, hazard=0.1)
    model = make_model()
    model.settings = replace(model.settings, min_cases=1)
    fit_model(model, cohort.take(np.flatnonzero(cohort.is_male)[:person_count]))
    history = cohort.take(np.arange(6)).history()
    ages = [0.5, 18, 55, 55, 104, 125]
    history = replace(history, people=history.people.assign(recruitment_age=ages, start_age=0.0))
    history = replace(history, diagnoses=history.diagnoses.truncate_at(history.age))
    risks = model.predict(history, WINDOWS)
    assert ((risks > 0) & (risks <= 1)).all()
    assert model.predict(history.take(np.arange(0)), WINDOWS).shape == (0, 2, 2)


def test_fit_is_invariant_to_weight_scale(small_cohort):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(small_cohort))
    risks = [
        fit_model(
            FAST_MODEL_FACTORIES[0](), replace(small_cohort, weights=scale * weights)
        ).predict(small_cohort.history(), WINDOWS)
        for scale in (1, 1024)
    ]
    np.testing.assert_allclose(*risks, rtol=1e-5)


def test_non_convergence_is_noted(small_cohort):
    notes = []
    fit_model(Aladynoulli(max_epochs=4), small_cohort, replace(CONTEXT, note=notes.append))
    assert notes == ["The fit did not converge within max_epochs=4."]
    assert fit_model(Aladynoulli(), small_cohort).convergence.converged


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"signatures": 0}, "signatures must be an integer"),
        ({"signatures": 2.5}, "signatures must be an integer"),
        ({"covariates": "sex"}, "covariates must be a list"),
        ({"ages": [80, 30]}, "ages must be two ages"),
        ({"recalibrate": "no"}, "recalibrate must be one of true, false"),
    ],
)
def test_invalid_settings_raise_user_error(settings, message):
    with pytest.raises(UserError, match=message):
        Aladynoulli(**settings)


@parametrize_estimators
def test_prediction_allocates_no_tensor_on_default_device(make_model, small_cohort):
    """Such a tensor would stay on the CPU in a run on a GPU."""
    model = fit_model(make_model(), small_cohort)
    history = small_cohort.take(np.flatnonzero(small_cohort.is_male)[:20]).history()
    expected = model.predict(history, WINDOWS)
    with torch.device("meta"):
        np.testing.assert_array_equal(model.predict(history, WINDOWS), expected)


@parametrize_estimators
def test_training_allocates_no_tensor_on_default_device(make_model, small_cohort, monkeypatch):
    def with_meta_device(function):
        def call_function(*arguments):
            with torch.device("meta"):
                return function(*arguments)

        return call_function

    expected = fit_model(make_model(), small_cohort).psi
    monkeypatch.setattr("riskbench.core.threads.get_thread_count", lambda: 1)
    for owner, name in [
        (default, "build_minibatches"),
        (default.training, "train_population"),
        (default, "fit_direct_effects"),
        (PaperTraining, "from_records"),
        (PaperTraining, "run_epochs"),
    ]:
        monkeypatch.setattr(owner, name, with_meta_device(getattr(owner, name)))
    assert torch.equal(fit_model(make_model(), small_cohort).psi, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("model", [Aladynoulli(), AladynoulliPaper(epochs=30)])
def test_gpu_risks_match_cpu(model, small_cohort):
    on_cpu = fit_model(model, small_cohort).predict(small_cohort.history(), WINDOWS)
    on_gpu = fit_model(model, small_cohort, replace(CONTEXT, device="cuda")).predict(
        small_cohort.history(), WINDOWS
    )
    assert all(tensor.is_cuda for tensor in model.population.state_dict().values())
    assert np.median(np.abs(on_gpu / on_cpu - 1)) < 0.01
