"""Effects of covariates and earlier diagnoses on each cause, in addition to the signatures.

Twenty signatures cannot represent a score that affects one disease, or one diagnosis leading to
another. So t years after the cut-off, the hazard of each endpoint and of death is multiplied by

    exp(level + x · β_persistent + exp(−t / τ) · z · β_decaying),    τ = `DECAY_YEARS`.

x and z have the dense terms of `direct_terms`, and a sparse column per disease. That is an
indicator in x, and in z it is discounted by exp(−years since / τ). These terms do not affect λ.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from riskbench import Coefficients, Events, Floats
from riskbench.models.aladynoulli.direct_terms import (
    SIGNATURE_COUNT_FACTOR,
    DirectTerms,
    Term,
    TermGroup,
)
from riskbench.models.torch_tools.pairs import SparsePairs
from riskbench.models.torch_tools.tensors import LOG2_E, as_tensor

# `cascades` assumes this value.
DECAY_YEARS = 1.0
# Scales a standardised covariate to the SD of a common diagnosis, so that one prior suits both.
DENSE_SCALE = 0.5
#: A diagnosis this close to `start_age` was entered when records began.
BULK_ENTRY_YEARS = 0.005
#: The age terms are fitted to the five years after a landmark, so they apply at its midpoint.
MEAN_FOLLOW_UP_YEARS = 2.5


def compute_mean_decay(start: float, stop: float) -> float:
    """Return the mean of exp(−t / τ) over `(start, stop]`, in years after the cut-off."""
    decrease = math.exp(-start / DECAY_YEARS) - math.exp(-stop / DECAY_YEARS)
    return decrease * DECAY_YEARS / (stop - start)


@dataclass(frozen=True, eq=False)
class SparseDesign:
    """A design matrix X (people, features): `dense` columns, then a `sparse` one per disease."""

    dense: Tensor
    sparse: SparsePairs

    @classmethod
    def from_diagnoses(
        cls, diagnoses: Events, amount: Floats, columns: list[Floats], device: torch.device
    ) -> Self:
        """Build X from dense `columns`, and the matrix entry `amount` of each of `diagnoses`."""
        dense = np.concatenate(columns, axis=1, dtype=np.float32)
        shape = diagnoses.n_people, len(diagnoses.names)
        return cls(
            torch.from_numpy(dense).to(device).mul_(DENSE_SCALE),
            SparsePairs(diagnoses.person, diagnoses.kind, amount, shape, device),
        )

    def add_signature_counts(self, membership: Tensor) -> "SparseDesign":
        """Return X with the log counts of diagnoses by `membership` (diseases, signatures)."""
        counts = self.sparse.sum_entries_by_cell(self.sparse.amount, membership)
        log_counts = counts.add_(1).log_().mul_(SIGNATURE_COUNT_FACTOR * DENSE_SCALE)
        return SparseDesign(torch.cat([self.dense, log_counts], dim=1), self.sparse)

    def apply_coefficients(self, coefficients: Tensor) -> Tensor:
        """Return X · `coefficients` (features, causes), of shape (people, causes)."""
        width = self.dense.shape[1]
        product = self.sparse.sum_entries_by_cell(self.sparse.amount, coefficients[width:])
        return product.addmm_(self.dense, coefficients[:width])

    def apply_transpose(self, values: Tensor) -> Tensor:
        """Return Xᵀ · `values` (people, causes), of shape (features, causes)."""
        # This order of the factors is the faster on a CPU.
        dense = (values.T @ self.dense).T
        return torch.cat([dense, self.sparse.sum_cells_by_entry(self.sparse.amount, values)])

    def to_squared(self) -> "SparseDesign":
        """Return the element-wise square of X."""
        return SparseDesign(
            self.dense.square(), self.sparse.with_amount(self.sparse.amount.square())
        )


class DirectFeatures(NamedTuple):
    """The design matrices x (`persistent`) and z (`decaying`) of a tile."""

    persistent: SparseDesign
    decaying: SparseDesign


class HazardMultiplier(NamedTuple):
    """The persistent and decaying terms of the log hazard ratio, each (causes, people).

    `ageing`, if given, returns the change in the age terms at a time after the cut-off, in years.
    """

    persistent: Tensor
    decaying: Tensor
    ageing: Callable[[float], Tensor] | None = None

    def compute_ratio(self, start: float, stop: float) -> Tensor:
        """Return the hazard ratio (causes, people) at the mean decay over `(start, stop]`."""
        log_ratio = self.persistent.add(self.decaying, alpha=compute_mean_decay(start, stop))
        if self.ageing is not None:
            log_ratio += self.ageing((start + stop) / 2)
        # Only an extreme covariate value reaches these bounds.
        return log_ratio.clamp_(-20, 20).mul_(LOG2_E).exp2_()


class DirectEffects(nn.Module):
    """The direct effects' coefficients, which are 0 until fitted.

    The buffer names are keys in `fit.safetensors`.

    Attributes:
        terms: The encoder of the dense terms.
        level: Intercepts, of shape (causes,).
        lasting: β_persistent, of shape (features of x, causes).
        fading: β_decaying, of shape (features of z, causes).
    """

    level: Tensor
    lasting: Tensor
    fading: Tensor
    membership: Tensor | None

    def __init__(self, terms: DirectTerms, endpoint_count: int) -> None:
        super().__init__()
        self.terms, cause_count = terms, endpoint_count + 1
        self.register_buffer("level", torch.zeros(cause_count))
        for name, columns in zip(("lasting", "fading"), self.list_terms(), strict=True):
            self.register_buffer(name, torch.zeros(len(columns), cause_count))
        membership = None if terms.membership is None else as_tensor(terms.membership)
        self.register_buffer("membership", membership, persistent=False)

    @property
    def is_fitted(self) -> bool:
        """Whether any coefficient differs from 0."""
        return bool(self.lasting.any())

    def list_terms(self) -> tuple[list[Term], list[Term]]:
        """Return the columns of x and of z."""

        def complete_terms(dense_terms: list[Term], group: TermGroup) -> list[Term]:
            return [
                *(term._replace(scale=term.scale / DENSE_SCALE) for term in dense_terms),
                *(Term(f"code:{code}", group) for code in self.terms.layout.diseases),
            ]

        return (
            complete_terms(self.terms.persistent_terms, TermGroup.DIAGNOSIS),
            complete_terms(self.terms.decaying_terms, TermGroup.RECENT_DIAGNOSIS),
        )

    def get_coefficients(self, endpoint_names: Sequence[str]) -> list[Coefficients]:
        """Return each cause's β_persistent and β_decaying, per natural unit of each term."""
        causes = [*((name, "event") for name in endpoint_names), ("", "death")]
        regressions = []
        for suffix, terms, coefficients in zip(
            ("", "_decaying"), self.list_terms(), (self.lasting, self.fading), strict=True
        ):
            names = [term.name for term in terms]
            values = coefficients.T.cpu().numpy() / np.array([term.scale for term in terms])
            regressions += [
                Coefficients(endpoint, cause + suffix, names, cause_values)
                for (endpoint, cause), cause_values in zip(causes, values, strict=True)
            ]
        return regressions

    def build_features(
        self,
        diagnoses: Events,
        inputs: Floats,
        ages: Floats,
        start_ages: Floats,
        is_male: bool,
        offset: float,
    ) -> DirectFeatures:
        """Return x and z for people of one sex, whose records begin at `start_ages`.

        The other arguments are as in `DirectTerms.encode_persistent`.
        """
        device, person_count = self.level.device, diagnoses.n_people
        counts = np.bincount(diagnoses.person, minlength=person_count).astype(float)
        columns = self.terms.encode_persistent(inputs, counts, ages, is_male, offset)
        persistent = SparseDesign.from_diagnoses(
            diagnoses, np.ones(len(diagnoses)), columns, device
        )
        if self.membership is not None:
            persistent = persistent.add_signature_counts(self.membership)
        years_since = np.maximum(ages[diagnoses.person] - diagnoses.age, 0)
        # Older diagnoses have a negligible weight.
        is_recent = years_since < 10 * DECAY_YEARS
        if self.terms.is_extended:
            # The onset of a condition that was entered when records began is unknown.
            is_recent &= np.abs(diagnoses.age - start_ages[diagnoses.person]) > BULK_ENTRY_YEARS
        recent = diagnoses.filter_entries(is_recent)
        discount = np.exp(-years_since[is_recent] / DECAY_YEARS)
        counts = np.bincount(recent.person, discount, person_count).astype(float)
        columns = self.terms.encode_decaying(inputs, counts)
        return DirectFeatures(
            persistent, SparseDesign.from_diagnoses(recent, discount, columns, device)
        )

    def forward(self, features: DirectFeatures, ages: Floats) -> HazardMultiplier:
        """Return the log hazard ratio's terms for the people of `features`, aged `ages`."""
        persistent = features.persistent.apply_coefficients(self.lasting).add_(self.level)
        decaying = features.decaying.apply_coefficients(self.fading)
        age_effects = DENSE_SCALE * self.lasting[self.terms.age_columns].T
        at_cutoff = self.terms.encode_age(ages)

        def compute_ageing(years: float) -> Tensor:
            change = self.terms.encode_age(ages + years - MEAN_FOLLOW_UP_YEARS) - at_cutoff
            return age_effects @ as_tensor(change.T, age_effects.device)

        ageing = compute_ageing if self.terms.is_extended else None
        return HazardMultiplier(persistent.T.contiguous(), decaying.T.contiguous(), ageing)
