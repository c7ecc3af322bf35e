"""The sparse losses and manual gradients, compared with dense float64 autograd."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch

from riskbench import Covariates, Events
from riskbench.models.aladynoulli import elbo, paper_objective
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.incidence import IncidenceTable
from riskbench.models.aladynoulli.layout import ModelLayout
from riskbench.models.aladynoulli.paper_initialization import InitialValues
from riskbench.models.aladynoulli.paper_training import PaperTraining
from riskbench.models.aladynoulli.population import Population
from riskbench.models.aladynoulli.rate_likelihood import RateLikelihood
from riskbench.models.aladynoulli.records import RiskRecords
from tests import dense

PERSON_COUNT, DISEASE_COUNT, SIGNATURE_COUNT, COVARIATE_COUNT, YEAR_COUNT = 150, 14, 4, 3, 24
FIRST_AGE = 40
DEVICE_MARKS = {"cpu": (), "cuda": pytest.mark.gpu}
# The logits of the diseases' hazards. The series' error peaks near 0.008, and just under 0.018.
REGIMES = {
    "rare": np.linspace(-10, -7, DISEASE_COUNT),
    "across the floor": np.linspace(-18, -6, DISEASE_COUNT),
    "in the middle of the series": np.full(DISEASE_COUNT, -5.3),
    "at the edge of the series": np.full(DISEASE_COUNT, -4.7),
    "mixed": np.linspace(-9, -1, DISEASE_COUNT),
    "near one": np.append(np.linspace(-8, -2, DISEASE_COUNT - 3), [3, 4, 5.5]),
}
parametrize_regimes = pytest.mark.parametrize(
    ("regime", "seed", "device"),
    [
        pytest.param(regime, seed, device, marks=marks)
        for regime in REGIMES
        for seed in (0, 1)
        for device, marks in DEVICE_MARKS.items()
    ],
)


def to_float64(values):
    return torch.as_tensor(values).detach().cpu().double()


def assert_close(actual, expected, name):
    error = (to_float64(actual) - to_float64(expected)).norm() / to_float64(expected).norm()
    assert error < 1e-4, f"{name}: {error:.1e}"


class EdgeCaseRecords:
    """Partial years, late entry, entry before the grid, no time at risk, and boundary events."""

    def __init__(self, seed, bands):
        self.random = random = np.random.default_rng(seed)
        self.sex = random.integers(2, size=PERSON_COUNT)
        entry = random.uniform(FIRST_AGE - 5, FIRST_AGE + 15, PERSON_COUNT)
        entry[:20] = np.round(entry[:20])
        self.start = np.maximum(entry, FIRST_AGE)
        self.stop = np.minimum(
            self.start + random.uniform(0, 20, PERSON_COUNT), FIRST_AGE + YEAR_COUNT
        )
        self.stop[20:23] = self.start[20:23]
        self.recruited = self.start + random.random(PERSON_COUNT) * (self.stop - self.start)
        self.died = (random.random(PERSON_COUNT) < 0.3) & (self.stop > self.start)
        self.weight = random.uniform(0.2, 3, PERSON_COUNT)
        self.covariates = random.standard_normal((PERSON_COUNT, COVARIATE_COUNT))
        self.allowed = np.ones((2, DISEASE_COUNT), dtype=bool)
        self.allowed[0, [0, DISEASE_COUNT - 1]] = self.allowed[1, [1, 5]] = False

        onset = random.uniform(
            entry[:, None] - 3, self.stop[:, None], (PERSON_COUNT, DISEASE_COUNT)
        )
        onset[:, 2], onset[:, 3], onset[:, 4] = self.start, self.stop, np.floor(onset[:, 4])
        is_diagnosed = (random.random(onset.shape) < 0.25) & self.allowed[self.sex]
        is_diagnosed[30:40] = False
        self.onset = np.where(is_diagnosed, onset, np.inf)
        names = tuple(map(str, range(DISEASE_COUNT)))
        table = pd.DataFrame({"sex": np.array(["female", "male"])[self.sex], "start_age": entry})
        events = Events(PERSON_COUNT, names, *np.nonzero(is_diagnosed), onset[is_diagnosed])
        self.records = RiskRecords.from_people(table, events, self.stop, bands)
        self.edges = FIRST_AGE + bands.width * torch.arange(bands.count + 1, dtype=torch.float64)

    def to_dense(self):
        start, stop = to_float64(self.start)[:, None], to_float64(self.stop)[:, None]
        exposure, events = dense.compute_exposure_and_events(
            start, stop, to_float64(self.onset), self.edges
        )
        return exposure * to_float64(self.allowed[self.sex])[:, :, None], events

    def sample_normal(self, *shape):
        return torch.tensor(self.random.standard_normal(shape), dtype=torch.float32)


@parametrize_regimes
def test_paper_loss_and_gradients_match_dense_autograd(regime, seed, device):
    bands = AgeGrid(FIRST_AGE, 1, YEAR_COUNT)
    people = EdgeCaseRecords(seed, bands)
    random = people.random
    start = InitialValues(
        mu=REGIMES[regime] + 0.01 * np.arange(YEAR_COUNT)[:, None],
        r=0.5 * random.standard_normal((YEAR_COUNT, SIGNATURE_COUNT)),
        allowed=people.allowed,
        psi=random.uniform(-0.7, 0.7, (DISEASE_COUNT, SIGNATURE_COUNT)),
        gamma=0.3 * random.standard_normal((COVARIATE_COUNT, SIGNATURE_COUNT - 1)),
    )
    population = paper_objective.PaperPopulation(start, bands).to(device)
    training = PaperTraining.from_records(
        population, people.records, people.covariates, people.weight, bands, seed
    )
    # The prior's stiff directions would otherwise hide any error in the likelihood's gradient.
    likelihood_only = deepcopy(training)
    likelihood_only.population.lambda_precision.zero_()
    likelihood_only.population.phi_precision.zero_()
    with torch.no_grad():
        for state in (training, likelihood_only):
            state.population.kappa.fill_(0.999 if regime == "near one" else 1.1)
        population.phi += 0.05 * people.sample_normal(*population.phi.shape).to(device)
        for group in training.groups:
            group.lambdas.add_(0.1 * people.sample_normal(*group.lambdas.shape).to(device))

    order = np.concatenate([rows for rows, _ in people.records.split_tiles(PERSON_COUNT)])
    exposure, events = people.to_dense()
    for fit, prior_weight in ((training, 1e-4), (likelihood_only, 0)):
        loss = paper_objective.compute_objective(fit.population, fit.groups) / PERSON_COUNT
        lambda_gradients = {}
        paper_objective.backward(fit.population, fit.groups, lambda_gradients.__setitem__)
        parameters = dict(fit.population.named_parameters())
        references = {
            name: to_float64(value).requires_grad_() for name, value in parameters.items()
        }
        lambdas = to_float64(torch.cat([group.lambdas for group in fit.groups], 1)).requires_grad_()
        expected = dense.compute_paper_loss(
            lambdas.permute(1, 2, 0),
            references["phi"].permute(2, 1, 0),
            references["psi"].T,
            references["gamma"],
            references["kappa"],
            mu=to_float64(fit.population.mu).T,
            r=to_float64(fit.population.r).T,
            g=to_float64(people.covariates[order]),
            exposure=exposure[order],
            events=events[order],
            weight=to_float64(people.weight[order]),
            prior_weight=prior_weight,
        )
        expected.backward()
        assert_close(loss, expected, "loss")
        lambda_gradient = torch.cat([lambda_gradients[group] for group in fit.groups], 1)
        assert_close(lambda_gradient / PERSON_COUNT, lambdas.grad, "lambda")
        for name in parameters if prior_weight else ("phi", "kappa"):
            assert_close(parameters[name].grad / PERSON_COUNT, references[name].grad, name)


class DefaultCase:
    def __init__(self, regime, seed, device, width=4):
        self.bands = bands = AgeGrid(FIRST_AGE, width, YEAR_COUNT // width)
        self.people = people = EdgeCaseRecords(seed, bands)
        terms = tuple((str(index), None) for index in range(COVARIATE_COUNT))
        covariates = Covariates(terms, np.zeros(COVARIATE_COUNT), np.ones(COVARIATE_COUNT))
        layout = ModelLayout(people.records.events.names, SIGNATURE_COUNT - 1, bands, covariates)
        self.population = population = Population(layout, endpoint_count=DISEASE_COUNT)
        with torch.no_grad():
            for parameter in population.parameters():
                parameter += 0.4 * people.sample_normal(*parameter.shape)
            population.diseases.mu += torch.tensor(np.append(REGIMES[regime], -4) + 1.5)
            population.endpoints.mu += torch.tensor(REGIMES[regime])
            population.diseases.sex_factor[:, :-1] = torch.tensor(people.allowed)
            population.endpoints.sex_factor[:] = torch.tensor(people.allowed)
            population.backlog[:, :-1] = 3 * people.sample_normal(bands.count, DISEASE_COUNT).abs()
        population.diseases.set_pivot(people.random.random((bands.count, DISEASE_COUNT + 1)))
        self.reference = deepcopy(population).double()
        diagnoses = people.records.with_death(people.recruited, people.died)
        inputs = diagnoses, people.records, people.covariates, people.weight
        (self.groups,) = elbo.build_minibatches(
            population.to(device), *inputs, bands, batch_count=1
        )
        self.draws = {}
        for group in self.groups:
            shape = group.posterior.mean.shape
            group.posterior.mean += people.sample_normal(*shape).to(device)
            group.posterior.precision += people.sample_normal(*shape).abs().to(device)
            self.draws[group] = people.sample_normal(*shape).to(device)
        self.rows = diagnoses.group_people(np.arange(PERSON_COUNT), PERSON_COUNT)
        self.order = np.concatenate(self.rows)

    def concatenate_groups(self, get_tensor):
        """Concatenate each group's tensor as (terms, people, signatures), in the original order."""
        return to_float64(torch.cat([get_tensor(group) for group in self.groups], 1))[
            :, self.order.argsort()
        ]

    def compute_lambdas(self, u):
        loadings = self.reference.loadings
        r = loadings.r_mean[:, None] + loadings.r_shift.T @ loadings.r_basis
        genetic = to_float64(self.people.covariates) @ loadings.gamma
        individual = torch.einsum("jk,jnk,jt->nkt", loadings.amplitude, u, loadings.basis)
        return r + genetic[:, :, None] + individual

    def compute_rates(self, hazards, lambdas):
        factor = (hazards.sex_factor * hazards.sex_shift.exp())[self.people.sex]
        return (
            dense.compute_dense_hazard(lambdas, hazards.compute_phi().permute(2, 1, 0), 1)
            * factor[:, :, None]
        )

    def compute_nll(self, lambdas):
        """Return each person's NLL: diseases, death after recruitment, and prevalent cases."""
        people = self.people
        exposure, events = people.to_dense()
        start = to_float64(people.start)
        stop = to_float64(people.stop)
        onset = to_float64(people.onset)
        entry_band = (people.edges[:-1] <= start[:, None]) & (start[:, None] < people.edges[1:])
        is_prevalent = (onset <= start[:, None]).double()[:, :, None]
        offset_exposure = (
            self.reference.backlog.T[:-1] * entry_band[:, None] * (1 - is_prevalent / 2)
        )
        death = torch.where(torch.tensor(people.died), stop, torch.inf)
        death_exposure, deaths = dense.compute_exposure_and_events(
            to_float64(people.recruited), stop, death, people.edges
        )
        return dense.compute_rate_nll(
            self.compute_rates(self.reference.diseases, lambdas),
            torch.cat([exposure + offset_exposure, death_exposure[:, None]], 1),
            torch.cat([events + is_prevalent * entry_band[:, None], deaths[:, None]], 1),
        )


@parametrize_regimes
@pytest.mark.parametrize("width", [1, 4])
def test_default_loss_and_gradients_match_dense_autograd(regime, seed, device, width):
    case = DefaultCase(regime, seed, device, width)
    reference, weight = case.reference, to_float64(case.people.weight)
    mean = case.concatenate_groups(lambda group: group.posterior.mean)
    sd = case.concatenate_groups(lambda group: group.posterior.precision) ** -0.5
    lambdas = case.compute_lambdas(mean + sd * case.concatenate_groups(case.draws.get))
    posterior, prior = torch.distributions.Normal(mean, sd), torch.distributions.Normal(0.0, 1.0)
    divergence = torch.distributions.kl_divergence(posterior, prior).sum((0, 2))
    expected = weight @ (case.compute_nll(lambdas) + divergence)
    endpoint_nll = dense.compute_rate_nll(
        case.compute_rates(reference.endpoints, lambdas.detach()), *case.people.to_dense()
    )
    (
        expected
        + weight @ endpoint_nll
        + 0.25 * (reference.compute_penalty() + reference.endpoints.compute_penalty())
    ).backward()

    loss, gradients = elbo.compute_gradients(
        case.population, case.draws, prior_weight=0.25, posterior_rate=0
    )

    assert_close(loss, expected, "loss")
    assert len(gradients) == len(list(reference.parameters()))
    for index, (gradient, parameter) in enumerate(
        zip(gradients, elbo.get_trained_parameters(reference), strict=True)
    ):
        assert_close(gradient, parameter.grad, f"parameter {index}")


@parametrize_regimes
def test_default_lambda_derivatives_match_dense_autograd(regime, seed, device):
    case = DefaultCase(regime, seed, device)
    lambdas = (
        case.compute_lambdas(case.concatenate_groups(case.draws.get)).detach().requires_grad_()
    )
    nll = case.compute_nll(lambdas)
    (gradient,) = torch.autograd.grad(nll.sum(), lambdas, create_graph=True)
    # People and bands are independent, so one pass for each signature gives the diagonal.
    curvature = torch.stack(
        [
            torch.autograd.grad(gradient[:, k].sum(), lambdas, retain_graph=True)[0][:, k]
            for k in range(SIGNATURE_COUNT)
        ],
        dim=1,
    )
    for group, rows in zip(case.groups, case.rows, strict=True):
        tile, population, span = group.diagnoses, case.population, group.diagnoses.span
        theta = lambdas[rows].softmax(1).permute(2, 0, 1)[span].detach().float().contiguous()
        hazards = population.diseases().detach()[tile.sex, span]
        likelihood = RateLikelihood(tile, hazards, population.backlog[span])
        derivatives = likelihood.compute_derivatives(theta.to(device))
        assert_close(
            likelihood.compute_loss(derivatives, group.weight),
            to_float64(group.weight) @ nll[rows],
            "loss",
        )
        assert_close(derivatives.gradient, gradient[rows].permute(2, 0, 1)[span], "gradient")
        assert_close(derivatives.curvature, curvature[rows].permute(2, 0, 1)[span], "curvature")


@pytest.mark.parametrize("width", [1, 4])
def test_incidence_table_matches_dense_cases_and_person_years(width):
    bands = AgeGrid(FIRST_AGE, width, YEAR_COUNT // width)
    people = EdgeCaseRecords(0, bands)
    exposure, events = people.to_dense()
    weight = to_float64(np.eye(2)[people.sex] * people.weight[:, None])

    incidence = IncidenceTable.from_incident_cases(people.records, people.weight, bands)

    expected = torch.einsum("ns,ndt->std", weight, exposure)
    np.testing.assert_allclose(incidence.exposure * people.allowed[:, None], expected, atol=1e-9)
    np.testing.assert_allclose(incidence.cases, torch.einsum("ns,ndt->std", weight, events))


def test_shape_sd_update_and_pivot_removal_preserve_phi():
    hazards = DefaultCase("mixed", 0, "cpu").population.diseases
    before, sd = hazards.compute_phi().detach(), hazards.phi_basis[1:].norm()
    hazards.phi_shape.data *= 5
    widened = hazards.compute_phi().detach()
    hazards.update_shape_sd()
    hazards.clear_pivot()
    assert hazards.phi_basis[1:].norm() > sd
    assert not torch.allclose(before, widened)
    torch.testing.assert_close(hazards.compute_phi(), widened)
