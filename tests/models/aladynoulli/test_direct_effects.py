"""The direct effects, against numerical integration and cohorts with known hazards."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm, spearmanr

from riskbench import Context, Events, Measurements, Query, Study, UserError, Window, fit
from riskbench.cohorts.tables import from_tables
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper, direct_prior
from riskbench.models.aladynoulli.cascades import count_sequelae
from riskbench.models.aladynoulli.dense_correlation import CorrelatedTerms, sum_cross_products
from riskbench.models.aladynoulli.direct_prior import MixturePrior, PosteriorMoments
from riskbench.models.aladynoulli.direct_terms import TermGroup
from riskbench.models.saved import Saved

YEAR, DECADE, INSTANT = Window(0, 1), Window(0, 10), Window(0, 1e-4)
CONTEXT = Context((Query(0, YEAR), Query(0, DECADE)))


def build_cohort(random, onset_times, endpoints, follow_up=12, **covariates):
    """Return a cohort without deaths, from each code's onset in years after recruitment.

    Records begin ten years before recruitment.
    """
    times = np.column_stack(list(onset_times.values()))
    age = random.uniform(40, 70, len(times))
    # A cohort is sorted by id, as text.
    ids = 100_000 + np.arange(len(age))
    people = pd.DataFrame(covariates, index=range(len(age))).assign(
        id=ids,
        sex=random.choice(["female", "male"], len(age)),
        recruitment_age=age,
        start_age=age - 10,
        end_age=age + follow_up,
        died=False,
    )
    person, code = np.nonzero(times < follow_up)
    codes, ages = np.array(list(onset_times))[code], age[person] + times[person, code]
    diagnoses = pd.DataFrame({"id": ids[person], "code": codes, "age": ages})
    endpoints = pd.DataFrame({"endpoint": endpoints, "code": endpoints})
    return from_tables(people, diagnoses, endpoints, covariates=list(covariates))


def draw_onsets(random, hazard):
    """Return onsets at a constant `hazard` (people,), from the start of records."""
    return random.exponential(1 / hazard) - 10


def fit_quickly(cohort, **settings):
    model = Aladynoulli(max_epochs=20, **{"recalibrate": False, **settings})
    model.fit(cohort, CONTEXT)
    return model


def with_measurement(cohort, name, years, values):
    """Return `cohort` with a value of `name` (people, len(years)) at `years` after recruitment."""
    person = np.repeat(np.arange(len(cohort)), len(years))
    ages = np.add.outer(cohort.column("recruitment_age"), years).ravel()
    kind = np.zeros_like(person)
    table = Measurements.from_entries(len(cohort), [name], person, kind, ages, values.ravel())
    return replace(cohort, measurements=table)


@pytest.fixture(scope="module")
def dosed_cohort():
    """A dose of 10, 20 or 30 is drawn every five years, and its log hazard ratio is 0.06 a unit."""
    random, years = np.random.default_rng(0), np.arange(-10, 15, 5)
    doses = random.choice([10.0, 20.0, 30.0], (4000, len(years)))
    waits = random.exponential(100 * np.exp(-0.06 * (doses - 20)))
    onsets = {
        "a": np.where(waits < 5, years + waits, np.inf).min(1),
        "b": draw_onsets(random, np.full(len(doses), 0.02)),
    }
    cohort = build_cohort(random, onsets, ["a"], height=random.normal(170, 10, len(doses)))
    return with_measurement(cohort, "dose", years, doses)


@pytest.fixture(scope="module")
def dose_model(dosed_cohort):
    model = Aladynoulli(
        covariates=["sex", "height"], measurements="*", max_epochs=20, recalibrate=False
    )
    fit(model, dosed_cohort, Study(device="cpu"))
    return model


@pytest.mark.parametrize("cutoff", [0, 5])
def test_risk_follows_the_latest_measurement(dose_model, dosed_cohort, cutoff):
    history = dosed_cohort.history(cutoff)
    latest = history.measurements.summarize().latest[:, 0]
    is_at_risk = np.isinf(history.onsets.ages_at("a"))
    risks = dose_model.predict(history, [YEAR])[is_at_risk, 0, 0]
    slope, _ = np.polyfit(latest[is_at_risk], np.log(risks), 1)
    assert slope == pytest.approx(0.06, abs=0.015)


def test_coefficients_in_natural_units_reproduce_hazard_ratios(dose_model, dosed_cohort):
    model, people = (
        Aladynoulli.import_state(dose_model.export_state(), "cpu"),
        dosed_cohort.take(np.arange(30)),
    )
    direct = model.population.direct
    # Every coefficient must be large enough to reveal a wrong unit.
    for coefficients in (direct.lasting, direct.fading):
        coefficients.uniform_(0.1, 0.3, generator=torch.Generator().manual_seed(0))
    values = {
        item.component: dict(zip(item.terms, item.values, strict=True))
        for item in model.get_coefficients()
        if item.endpoint == "a"
    }
    low, high = (
        model.predict(with_measurement(people, "dose", [0], np.full(30, dose)).history(), [INSTANT])
        for dose in (15.0, 25.0)
    )
    persistent = values["event"]
    expected_slope = (
        persistent["dose:latest"]
        + persistent["dose:mean"]
        + persistent["dose:latest*age"]
        * (people.column("recruitment_age") - direct.terms.centre_age)
        + persistent["dose:latest*male"] * (people.is_male - 0.5)
        + values["event_decaying"]["dose:latest"]
    )
    np.testing.assert_allclose(np.log(high / low).ravel() / 10, expected_slope, atol=1e-4)
    assert {"height", "height:normal_score", "sex=male", "code:b"} < set(persistent)


def test_saved_fit_keeps_its_terms_and_reports_absent_measurements(
    dose_model, dosed_cohort, tmp_path
):
    dose_model.save(tmp_path)
    saved, notes, history = Saved(tmp_path), [], dosed_cohort.history()
    saved.fit(dosed_cohort.get_layout(), Context((), baseline_history=history))
    np.testing.assert_array_equal(
        saved.predict(history, [DECADE]), dose_model.predict(history, [DECADE])
    )
    assert saved.describe().measurements == ("dose",)
    reason = "has no dose by the cut-off; predicted as unmeasured"
    assert not saved.shortfalls(history)[reason].any()

    unmeasured = replace(dosed_cohort, measurements=Measurements.create_empty(len(dosed_cohort)))
    saved.fit(unmeasured.get_layout(), Context((), note=notes.append))
    assert any("lacks the fit's measurements" in note and "dose" in note for note in notes)
    assert saved.shortfalls(unmeasured.history())[reason].all()


def test_invalid_measurements_are_refused(dosed_cohort):
    with pytest.raises(UserError, match=r"measurements=\[\*\] needs direct_effects=true"):
        Aladynoulli(measurements="*", direct_effects=False)
    with pytest.raises(UserError, match="measurements lists 'pulse'"):
        Aladynoulli(measurements=["pulse"]).check(dosed_cohort.get_layout())


@pytest.mark.parametrize(
    "make_model",
    [
        lambda **settings: Aladynoulli(max_epochs=2, direct_effects=False, **settings),
        lambda **settings: AladynoulliPaper(epochs=2, **settings),
    ],
)
def test_signature_coefficients_are_per_natural_unit(make_model, dosed_cohort):
    cohort, model = dosed_cohort.take(np.arange(300)), make_model(covariates=["height"])
    model.fit(cohort, Context(()))
    regressions = model.get_coefficients()
    assert [item.component for item in regressions] == [f"signature_{k}" for k in range(3)]
    per_sd = [item.values[0] * cohort.column("height").std() for item in regressions]
    np.testing.assert_allclose(per_sd, model.signatures().gamma[0], 1e-6)
    description = model.describe()
    assert (description.covariates, description.codes) == (["height"], ("a", "b"))
    assert "Direct effects" not in description.method


def test_u_shape_sex_interaction_and_reverse_causation_are_learned():
    random = np.random.default_rng(1)
    u_shaped, by_sex, treated = random.standard_normal((3, 6000))
    # `build_cohort` draws age and then sex, so the same seed gives the sex in advance.
    is_male = build_cohort(np.random.default_rng(2), {"a": u_shaped}, ["a"]).is_male
    log_ratios = {
        "a": np.minimum(u_shaped**2, 4) / 2,
        "b": by_sex * (is_male - 0.5),
        "c": treated / 2,
    }
    onsets = {code: draw_onsets(random, 0.01 * np.exp(value)) for code, value in log_ratios.items()}
    covariates = {"x_1": np.exp(u_shaped), "x_2": by_sex, "x_3": treated - 2 * (onsets["c"] < 0)}
    cohort = build_cohort(np.random.default_rng(2), onsets, list("abc"), **covariates)
    risks = fit_quickly(cohort, covariates=["sex", "x_*"]).predict(cohort.history(), [DECADE])
    for index, (code, log_ratio) in enumerate(log_ratios.items()):
        is_at_risk = onsets[code] > 0
        assert spearmanr(risks[is_at_risk, index, 0], log_ratio[is_at_risk]).statistic > 0.8


@pytest.mark.parametrize("copy_count", [1, 5])
def test_cascade_that_landmarks_miss_is_learned_once(copy_count):
    random, person_count = np.random.default_rng(3), 5000
    trigger = draw_onsets(random, np.full(person_count, 0.01))
    # Few diagnoses are recent at a landmark.
    trigger[(trigger % 5 > 4) & (random.random(person_count) < 0.9)] = np.inf
    has_sequela = random.random(person_count) < 0.3
    sequela = np.where(has_sequela, trigger + random.exponential(0.3, person_count), np.inf)
    onsets = {f"trigger{index}": trigger for index in range(copy_count)}
    onsets["a"] = np.minimum(sequela, draw_onsets(random, np.full(person_count, 0.003)))
    model = fit_quickly(build_cohort(random, onsets, ["a"]))
    new_onsets = dict.fromkeys(onsets, np.repeat([-0.2, -8], 20)) | {"a": np.full(40, 5.0)}
    risks = model.predict(build_cohort(random, new_onsets, ["a"]).history(), [YEAR])
    recent, remote = risks.reshape(2, 20).mean(1)
    # The true risks are 0.18 and 0.003.
    assert 0.04 < recent < 0.4
    assert remote < 0.02
    history = build_cohort(random, new_onsets, ["a"]).history()
    undated = replace(history, people=history.people.assign(start_age=history.age - 0.2))
    assert model.predict(undated, [YEAR])[:20].mean() < recent / 2


@pytest.mark.parametrize("recalibrate", [False, True])
def test_ten_year_risk_is_unbiased_if_nothing_is_recorded_before_recruitment(recalibrate):
    random = np.random.default_rng(0)
    onsets = dict(zip("abc", random.exponential(1 / 0.04, (3, 4000)), strict=True))
    cohort = build_cohort(random, onsets, list("abc"), follow_up=8)
    risks = fit_quickly(cohort, recalibrate=recalibrate).predict(cohort.history(), [DECADE])
    assert risks.mean() == pytest.approx(-np.expm1(-0.4), rel=0.05)


def test_sequela_counts_match_a_landmark_on_every_day():
    random, step = np.random.default_rng(0), 1 / 365
    ages, weight = random.uniform(50, 54, 12), random.uniform(0.5, 2, 12)
    exits, is_case = random.uniform(50, 58, (12, 2)), random.random((12, 2)) < 0.6
    diagnoses, entry_ages = (
        Events(12, ("a", "b"), np.arange(12), np.arange(12) % 2, ages),
        np.full(12, 52.0),
    )

    actual = count_sequelae(diagnoses, entry_ages, exits, is_case, weight, torch.device("cpu"))

    years_since = np.arange(step / 2, 10, step)[:, None, None]
    years_left = exits - ages[:, None] - years_since
    discount = step * np.exp(-years_since) * weight[:, None]
    cases = (discount * (is_case & (years_left > 0) & (years_left <= 1))).sum(0)
    expected = np.stack([cases, (discount * years_left.clip(0, 1)).sum(0)])
    expected[:, ages < 52, -1] = 0
    np.testing.assert_allclose(actual, expected.reshape(2, 6, 2, 2).sum(1), atol=0.01)


@pytest.mark.parametrize(
    ("group", "counts"),
    [
        (TermGroup.DIAGNOSIS, direct_prior.DEFAULT_PSEUDO_COUNTS),
        (TermGroup.POLYGENIC_SCORE, direct_prior.HEREDITY_PSEUDO_COUNTS),
    ],
)
def test_posterior_moments_match_numerical_integration(group, counts):
    score, information = torch.tensor([[-9.0, 0.5, 9.0, 60.0]]), torch.tensor([[10.0, 2, 10, 200]])
    posterior = MixturePrior([group], score).update_posterior(score, information)
    grid = np.linspace(-6, 6, 60_001)[:, None]
    sds = np.maximum(direct_prior.COMPONENT_SDS, 1e-3)
    prior = norm.pdf(grid, direct_prior.COMPONENT_MEANS, sds) @ counts
    density = prior[:, None] * np.exp(grid * score.numpy() - grid**2 * information.numpy() / 2)
    mean, square = ((density * grid**power).sum(0) / density.sum(0) for power in (1, 2))
    np.testing.assert_allclose(posterior.mean[0], mean, atol=1e-4)
    np.testing.assert_allclose(posterior.variance[0], square - mean**2, atol=1e-4)


def test_correlated_terms_give_the_ridge_solution_under_a_gaussian_prior():
    random, precision = np.random.default_rng(0), 20.0
    design = random.normal(size=(200, 4)) + 2 * random.normal(size=(200, 1)) + 3
    centred, outcome = design - design.mean(0), random.normal(size=200) + design[:, 0]
    gram, indices = centred.T @ centred, torch.arange(4)
    terms = CorrelatedTerms(indices, sum_cross_products(torch.tensor(design), indices))
    for _ in range(2):
        score, information = (torch.tensor(x[:, None]) for x in (outcome @ centred, np.diag(gram)))
        terms.marginalize_others_(score, information, torch.zeros_like(score))
        variance = 1 / (information + precision)
        terms.solve_jointly_(posterior := PosteriorMoments(score * variance, variance, variance))
    shrunk_gram = 0.99 * gram + 0.01 * np.diag(np.diag(gram))
    covariance = np.linalg.inv(shrunk_gram + precision * np.eye(4))
    np.testing.assert_allclose(posterior.mean[:, 0], covariance @ (outcome @ centred), 1e-6)
    np.testing.assert_allclose(variance[:, 0], np.diag(covariance), 1e-6)
