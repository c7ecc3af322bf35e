"""The dense epoch (DE), the machine-relative unit of the speed targets."""

import torch

from riskbench.cohorts.simulated import simulate
from tests import dense
from tests.speed.tools import measure_seconds

PEOPLE, DISEASES, AGES, SIGNATURES, COVARIATES = 10_000, 348, 52, 21, 47


def time_dense_epoch():
    """Return one DE in seconds: a dense float32 Adam step on a quarter of the people, times 4."""
    person_count = PEOPLE // 4
    cohort = simulate(person_count, 7)
    onset = torch.full((person_count, DISEASES), torch.inf)
    onset[cohort.diagnoses.person, cohort.diagnoses.kind] = torch.tensor(
        cohort.diagnoses.age
    ).float()
    start, stop = (
        torch.tensor(cohort.column(key)).float()[:, None] for key in ("start_age", "end_age")
    )
    exposure, events = dense.compute_exposure_and_events(
        start, stop, onset, 30.0 + torch.arange(AGES + 1)
    )
    fixed = {
        "mu": torch.full((DISEASES, AGES), -7.0),
        "r": torch.zeros(SIGNATURES, AGES),
        "g": torch.randn(person_count, COVARIATES),
        "exposure": exposure,
        "events": events,
        "weight": torch.ones(person_count),
    }
    parameters = [
        0.1 * torch.randn(person_count, SIGNATURES, AGES),
        0.1 * torch.randn(SIGNATURES, DISEASES, AGES) - 7,
        torch.zeros(SIGNATURES, DISEASES),
        torch.zeros(COVARIATES, SIGNATURES - 1),
        torch.ones(()),
    ]
    parameters = [parameter.requires_grad_() for parameter in parameters]
    optimiser = torch.optim.Adam(parameters, lr=0.01)

    def run_epoch():
        optimiser.zero_grad()
        dense.compute_paper_loss(*parameters, **fixed).backward()
        optimiser.step()

    return 4 * measure_seconds(run_epoch)
