"""The paper's simulation study: a cohort drawn from ALADYNOULLI itself.

    π_idt = Σ_k softmax_k(λ_ikt) · sigmoid(φ_kdt)
    λ_ik· ~ GP(g_i · Γ_k, length T/4)        φ_kd· ~ GP(μ_d· + ψ_kd, length T/3)

It tests whether an estimator recovers known signatures. It is biased as a comparison of models.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from riskbench.cohorts.synthetic import (
    build_diagnoses_table,
    make_numbered_labels,
    validate_size_and_seed,
)
from riskbench.cohorts.tables.cohort import from_tables
from riskbench.core.arrays import Floats, Ints
from riskbench.data.cohort import Cohort, CohortSource

FIRST_AGE, YEAR_COUNT = 30, 50
SIGNATURE_COUNT, DISEASE_COUNT, COVARIATE_COUNT = 5, 20, 5
PSI_INSIDE, PSI_OUTSIDE = 1.0, -2.0


@dataclass(frozen=True, eq=False)
class PaperTruth:
    """The true parameters of one `paper_simulation`.

    Attributes:
        codes: The disease codes.
        covariates: The names of the genetic covariates.
        cluster: The signature index of each of `codes`.
        phi: Logits, shape (signature_count, disease_count, year_count), by year of age from 30.
        gamma: Covariate effects, shape (signature_count, covariate_count).
    """

    codes: tuple[str, ...]
    covariates: tuple[str, ...]
    cluster: Ints
    phi: Floats
    gamma: Floats


def paper_truth(n: int = 10_000, seed: int = 0) -> PaperTruth:
    """Return the parameters of `paper_simulation(n, seed)`, which do not depend on `n`."""
    validate_size_and_seed(n, seed)
    rng = np.random.default_rng([seed, 0])
    base, slope, curvature, peak, shift = (
        rng.uniform(low, high, (DISEASE_COUNT, 1))
        for low, high in [(-14, -8), (0.1, 0.4), (0.002, 0.01), (20, 40), (-10, 10)]
    )
    time = np.arange(YEAR_COUNT) - shift
    mu = base + slope * time - curvature * (time - peak) ** 2
    cluster = np.arange(DISEASE_COUNT) // (DISEASE_COUNT // SIGNATURE_COUNT)
    psi = np.where(cluster == np.arange(SIGNATURE_COUNT)[:, None], PSI_INSIDE, PSI_OUTSIDE)
    return PaperTruth(
        codes=tuple(make_numbered_labels("disease_", DISEASE_COUNT)),
        covariates=tuple(make_numbered_labels("prs_", COVARIATE_COUNT)),
        cluster=cluster,
        phi=mu
        + psi[:, :, None]
        + _sample_gaussian_process(rng, psi.shape, length_scale=YEAR_COUNT / 3),
        gamma=rng.standard_normal((SIGNATURE_COUNT, COVARIATE_COUNT)),
    )


def paper_simulation(
    n: int = 10_000, seed: int = 0, join: Sequence[str] = (), covariates: Sequence[str] = ()
) -> Cohort:
    """Simulate people followed from age 30 to 80, without deaths. Each disease is an endpoint.

    Diagnoses fall at mid-year and recruitment on a birthday, so no year of age is in both the
    history and the prediction window.

    Args:
        n: Number of people.
        seed: Random seed of the parameters and the people.
        join: Files of additional people columns.
        covariates: Additional columns that models may see.
    """
    truth = paper_truth(n, seed)
    rng = np.random.default_rng([seed, 1])
    genetics = rng.standard_normal((n, COVARIATE_COUNT))
    loadings = _sample_gaussian_process(rng, (n, SIGNATURE_COUNT), length_scale=YEAR_COUNT / 4)
    loadings += (genetics @ truth.gamma.T)[:, :, None]
    ages = np.full((n, DISEASE_COUNT), np.inf)
    for year in range(YEAR_COUNT):
        probability = softmax(loadings[:, :, year], axis=1) @ expit(truth.phi[:, :, year])
        ages[np.isinf(ages) & (rng.random(ages.shape) < probability)] = FIRST_AGE + year + 0.5
    people = pd.DataFrame(
        {
            "id": make_numbered_labels("p", n),
            "sex": rng.choice(["female", "male"], n),
            "recruitment_age": rng.integers(40, 70, n).astype(float),
            "start_age": float(FIRST_AGE),
            "end_age": float(FIRST_AGE + YEAR_COUNT),
            "died": False,
            **dict(zip(truth.covariates, genetics.T, strict=True)),
        }
    )
    person, code_index = np.nonzero(np.isfinite(ages))
    return from_tables(
        people,
        build_diagnoses_table(people, truth.codes, person, code_index, ages[person, code_index]),
        source=CohortSource("paper_simulation", simulated=True, settings={"n": n, "seed": seed}),
        join=join,
        covariates=covariates,
    )


def _sample_gaussian_process(
    rng: np.random.Generator, shape: tuple[int, ...], length_scale: float
) -> Floats:
    """Draw independent curves with mean 0 and variance 1, of shape (*shape, YEAR_COUNT)."""
    years = np.arange(YEAR_COUNT)
    kernel = np.exp(-0.5 * ((years[:, None] - years) / length_scale) ** 2) + 1e-6 * np.eye(
        YEAR_COUNT
    )
    return rng.standard_normal((*shape, YEAR_COUNT)) @ np.linalg.cholesky(kernel).T
