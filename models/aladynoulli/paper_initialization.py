"""The paper estimator's initial values and fixed prior means.

- μ_dt is the logit of the yearly incidence, smoothed over age by a Gaussian kernel (SD 5 years).
- r_kt is the logit of cluster k's share of the cases at age t, smoothed by LOWESS (span 0.3).
- ψ_kd is Normal(1, 0.1²) if disease d is in cluster k, and Normal(−2, 0.01²) otherwise.
- Γ_k is the least-squares regression on g of the mean, over cluster k's diseases, of the logit of
  a person's diagnoses per year of the grid, clamped to [1e-6, 1 − 1e-6].
- The healthy signature has ψ = r = −5, and no Γ.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit

from riskbench import Bools, Floats
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.incidence import IncidenceTable
from riskbench.models.aladynoulli.lowess import smooth_lowess
from riskbench.models.aladynoulli.records import RiskRecords

PSI_INSIDE, PSI_OUTSIDE = 1.0, -2.0
PSI_INSIDE_SD, PSI_OUTSIDE_SD = 0.1, 0.01
HEALTHY_LOGIT = -5.0
MU_KERNEL_SD_YEARS, R_LOWESS_SPAN = 5.0, 0.3
PROBABILITY_MARGIN = 1e-6


class InitialValues(NamedTuple):
    """Initial `psi` and `gamma`, and the fixed `mu`, `r` and `allowed`.

    The field names are keys in `fit.safetensors`.

    Attributes:
        mu: Shape (ages, diseases).
        r: Shape (ages, signatures).
        allowed: Whether each sex is at risk, of shape (sexes, diseases).
        psi: Shape (diseases, signatures).
        gamma: Shape (covariates, signatures without the healthy one).
    """

    mu: Floats
    r: Floats
    allowed: Bools
    psi: Floats
    gamma: Floats


def compute_initial_values(
    records: RiskRecords,
    covariates: Floats,
    weight: Floats,
    bands: AgeGrid,
    signature_count: int,
    seed: int,
) -> InitialValues:
    """Cluster the diseases into `signature_count` groups, and derive the initial values.

    `covariates` is (people, covariates), standardised, and `weight` is (people,).
    """
    from riskbench.models.aladynoulli.clusters import cluster_cooccurrence

    incidence_table = IncidenceTable.from_incident_cases(records, weight, bands)
    allowed = incidence_table.infer_allowed_sexes()
    clusters = cluster_cooccurrence(records, signature_count, seed)
    membership = np.eye(signature_count)[clusters]

    # Half a case keeps the logit finite at an age where a cluster has none, or all.
    cluster_cases = incidence_table.cases.sum(0) @ membership + 0.5
    logit_share = logit(cluster_cases / (cluster_cases.sum(1, keepdims=True) + 0.5))
    r = [smooth_lowess(series, R_LOWESS_SPAN) for series in logit_share.T]
    psi = np.random.default_rng(seed).normal(
        np.where(membership, PSI_INSIDE, PSI_OUTSIDE),
        np.where(membership, PSI_INSIDE_SD, PSI_OUTSIDE_SD),
    )

    # A disease's clamped logit has two values, so its mean is linear in the fraction diagnosed.
    diagnosed_logit = logit(min(1 / bands.count, 1 - PROBABILITY_MARGIN))
    mean_logit = np.zeros((len(records), signature_count))
    np.add.at(
        mean_logit,
        (records.events.person, clusters[records.events.kind]),
        diagnosed_logit - logit(PROBABILITY_MARGIN),
    )
    mean_logit /= np.maximum(membership.sum(0), 1)
    return InitialValues(
        mu=smooth_logit_incidence(incidence_table, allowed),
        r=np.column_stack([*r, np.full(bands.count, HEALTHY_LOGIT)]),
        allowed=allowed,
        psi=np.column_stack([psi, np.full(len(psi), HEALTHY_LOGIT)]),
        gamma=np.linalg.lstsq(covariates, mean_logit - mean_logit.mean(0))[0],
    )


def smooth_logit_incidence(table: IncidenceTable, allowed: Bools) -> Floats:
    """Return μ (ages, diseases) from the one-year bands of `table`, pooling the `allowed` sexes.

    An age without cases has no finite logit, so it takes the rate of the neighbouring ages under
    the same kernel. A constant floor would dominate μ wherever cases are sparse.
    """
    cases, exposure = (
        np.einsum("std,sd->td", counts, allowed) for counts in (table.cases, table.exposure)
    )
    # One person-year at the crude rate keeps the local rate positive, far from any case.
    crude_rate = (cases.sum(0) + 0.5) / (exposure.sum(0) + 1)
    local_rate = (_smooth_over_age(cases) + crude_rate) / (_smooth_over_age(exposure) + 1)
    rate = np.divide(cases, exposure, out=local_rate, where=(cases > 0) & (exposure > 0))
    incidence = -np.expm1(-rate)
    return _smooth_over_age(logit(incidence.clip(max=1 - PROBABILITY_MARGIN)))


def _smooth_over_age(values: Floats) -> Floats:
    return np.asarray(gaussian_filter1d(values, MU_KERNEL_SD_YEARS, axis=0))
