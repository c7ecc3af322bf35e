"""The default estimator's population parameters, and their initialization."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from riskbench import Bools, Endpoint, Floats, match_patterns
from riskbench.models.aladynoulli.direct_effects import DirectEffects
from riskbench.models.aladynoulli.direct_terms import DirectTerms
from riskbench.models.aladynoulli.hazards import Hazards
from riskbench.models.aladynoulli.incidence import IncidenceTable
from riskbench.models.aladynoulli.layout import ModelLayout
from riskbench.models.aladynoulli.loadings import LoadingParameters
from riskbench.models.aladynoulli.records import RiskRecords, get_endpoint_sexes
from riskbench.models.torch_tools.tensors import as_tensor

# Initial rate ratio of a disease in its cluster's signature, against any other signature.
CLUSTER_RATE_RATIO = 25
# Pseudo-cases that shrink the initial rate ratio of each sex toward 1.
SEX_PRIOR_CASES = 10
REFERENCE_ROW_COUNT, MAX_FEW_DISEASE_FACTOR = 100, 9


class Population(nn.Module):
    """All parameters of the default estimator that are not specific to a person.

    The attribute names are keys or key prefixes in `fit.safetensors`.

    Attributes:
        loadings: r, Γ and the amplitudes of λ.
        diseases: Hazards with a row for each disease and then death.
        endpoints: Hazards with a row for each endpoint.
        direct: The direct effects.
        backlog: The prevalence offset (bands, rows): prevalence at entry over yearly incidence.
    """

    backlog: Tensor

    def __init__(self, layout: ModelLayout, endpoint_count: int) -> None:
        super().__init__()
        bands = layout.bands
        signature_count = layout.signatures
        row_count = len(layout.diseases) + 1
        self.register_buffer("backlog", torch.zeros(bands.count, row_count))
        self.loadings = LoadingParameters(bands, signature_count, len(layout.covariates.terms))
        self.diseases = Hazards(bands, row_count, signature_count)
        self.endpoints = Hazards(bands, endpoint_count, signature_count)
        self.direct = DirectEffects(DirectTerms(layout), endpoint_count)

    @property
    def allowed(self) -> Bools:
        """Whether each sex is at risk of each disease and of death, as (sexes, rows)."""
        return (self.diseases.sex_factor > 0).cpu().numpy()

    @property
    def few_disease_factor(self) -> float:
        """100 / rows, clipped to [1, 9]: it grows as fewer diseases inform each person's θ."""
        return min(max(REFERENCE_ROW_COUNT / len(self.diseases.psi), 1), MAX_FEW_DISEASE_FACTOR)

    @torch.no_grad()
    def compute_membership(self) -> Floats:
        """Return the fraction of each disease's hazard in each signature, at the mean of λ."""
        hazards = self.diseases().sum((0, 1))[:-1] * self.loadings().centre[0].softmax(-1)
        return (hazards / hazards.sum(1, keepdim=True).clamp(min=1e-30)).cpu().numpy()

    def compute_penalty(self) -> Tensor:
        """Return the negative log prior, without the endpoints' hazards, which do not affect θ."""
        return self.diseases.compute_penalty() + self.loadings.compute_penalty()

    def initialize_parameters(
        self,
        layout: ModelLayout,
        endpoints: Sequence[Endpoint],
        diagnoses: RiskRecords,
        onsets: RiskRecords,
        weight: Floats,
        seed: int,
    ) -> None:
        """Initialize the parameters from smoothed incidence and clusters of residual co-occurrence.

        `diagnoses` has the diseases and death, and `onsets` the `endpoints`, of the same people.
        """
        from riskbench.models.aladynoulli.clusters import cluster_residuals

        bands = layout.bands
        incidence = IncidenceTable.from_incident_cases(diagnoses, weight, bands)
        allowed = incidence.infer_allowed_sexes()
        allowed[:, -1] = True
        log_rate = incidence.fit_log_rate(allowed, bands)
        relative_rate = _estimate_sex_ratios(incidence, allowed)
        prevalence = IncidenceTable.from_prevalent_cases(diagnoses, weight, bands)
        prevalence_offset = np.exp(prevalence.fit_log_rate(allowed, bands) - log_rate)
        prevalence_offset[:, -1] = 0
        self.backlog.copy_(as_tensor(prevalence_offset))

        rates = relative_rate[:, None] * np.exp(log_rate)
        clusters = cluster_residuals(
            diagnoses, rates[:, :, :-1], prevalence_offset[:, :-1], bands, layout.signatures, seed
        )
        membership = np.eye(layout.signatures)[clusters]
        self.diseases.initialize_parameters(
            log_rate, relative_rate, _compute_psi_offset(np.pad(membership, ((0, 1), (0, 0))))
        )
        self.diseases.set_pivot(incidence.cases.sum(0))
        # With few diseases, one signature would otherwise absorb frailty and all the diseases.
        self.loadings.initialize_frailty(frailty=self.few_disease_factor**0.5)

        cases = diagnoses.events.count_people()[:-1]
        endpoint_cases = np.array(
            [match_patterns(endpoint.codes, layout.diseases) * cases for endpoint in endpoints]
        )
        case_fractions = (
            endpoint_cases @ membership / np.maximum(endpoint_cases.sum(1, keepdims=True), 1)
        )
        incidence = IncidenceTable.from_incident_cases(onsets, weight, bands)
        allowed = get_endpoint_sexes(endpoints)
        log_rate = incidence.fit_log_rate(allowed, bands)
        self.endpoints.initialize_parameters(
            log_rate, _estimate_sex_ratios(incidence, allowed), _compute_psi_offset(case_fractions)
        )


def _compute_psi_offset(case_fractions: Floats) -> Floats:
    """Return ψ's initial offset from the fraction of each row's cases in each cluster."""
    return np.log1p(case_fractions * (CLUSTER_RATE_RATIO - 1))


def _estimate_sex_ratios(incidence: IncidenceTable, allowed: Bools) -> Floats:
    observed, expected = incidence.count_cases_by_sex()
    return np.where(
        allowed.all(0), (observed + SEX_PRIOR_CASES) / (expected + SEX_PRIOR_CASES), allowed
    )
