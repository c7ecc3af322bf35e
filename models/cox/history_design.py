"""Regression terms from a `History`: a few dense terms, and a sparse indicator per code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from riskbench import (
    Cohort,
    Covariates,
    Endpoint,
    Events,
    Floats,
    History,
    Ints,
    MeasurementFeatures,
)
from riskbench.models.cox.design import FAMILY_HISTORY

# Diagnoses are counted over each of these spans before the cut-off.
LOOKBACK_YEARS = (np.inf, 5.0, 1.0)
COUNT_TERMS = tuple(
    f"log(1 + diagnoses{span})" for span in ("", " in the last 5 years", " in the last year")
)
# Columns with one of these prefixes share a prior. Any other column has its own.
SHARED_PRIOR_PREFIXES = ("prs_", "pc_", FAMILY_HISTORY)
CODES_PER_PATTERN, PEOPLE_PER_PATTERN = 4, 1000
BATCH_SIZE = 2048


@dataclass(frozen=True, eq=False)
class HistoryTerms:
    """A design matrix (people, terms): the columns of `dense`, followed by those of `codes`."""

    dense: Floats
    codes: sparse.csr_array

    def compute_predictor(self, coef: Floats) -> Floats:
        """Return the linear predictor (people,) for `coef` (terms,)."""
        dense_count = self.dense.shape[1]
        product: Floats = self.dense @ coef[:dense_count] + self.codes @ coef[dense_count:]
        return product

    def sum_columns(self, weight: Floats) -> Floats:
        """Return each term's sum over people, weighted by `weight` (people,)."""
        return np.concatenate([weight @ self.dense, weight @ self.codes])

    def take_rows(self, rows: Ints) -> Self:
        """Return the terms of the people in `rows`."""
        return type(self)(self.dense.take(rows, axis=0), self.codes[rows])

    def compute_variances(self, centre: Floats, covariance: Floats) -> Floats:
        """Return each person's variance of (x − `centre`) · coef, for coef's `covariance`."""
        dense_count, centre_covariance = self.dense.shape[1], covariance @ centre
        cross_products = self.dense @ covariance[:dense_count, :dense_count]
        cross_products += 2 * (
            self.codes @ np.ascontiguousarray(covariance[dense_count:, :dense_count])
        )
        variances: Floats = np.einsum("ij,ij->i", cross_products, self.dense)
        code_covariance = np.ascontiguousarray(covariance[dense_count:, dense_count:])
        for start in range(0, len(variances), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            block = self.codes[rows]
            variances[rows] += block.multiply(block @ code_covariance).sum(axis=1)
        return (
            variances - 2 * self.compute_predictor(centre_covariance) + centre @ centre_covariance
        )


@dataclass(frozen=True, eq=False)
class HistoryDesign:
    """Encodes a `History` as covariates, log diagnosis counts, measurements, patterns and codes.

    A pattern is a principal component of the training diagnoses. It lets correlated codes share an
    effect that none of them has enough cases to estimate alone.

    Attributes:
        covariates: The baseline columns' encoder.
        measurements: The repeated measurements' encoder.
        codes: The diagnosis codes, each of which has an indicator.
        loadings: Each code's loading on each pattern, shape (codes, patterns).
    """

    covariates: Covariates
    measurements: MeasurementFeatures
    codes: Sequence[str]
    loadings: Floats

    @classmethod
    def learn(
        cls,
        train: Cohort,
        covariates: Sequence[str],
        measurements: Sequence[str] | str,
        min_cases: int,
        patterns: int,
    ) -> Self:
        """Derive the terms from `train`. The other arguments are those of `CoxHistory`."""
        codes = sorted(train.diagnoses.drop_rare_names(min_cases).names)
        return cls(
            Covariates.learn(train.people, covariates),
            MeasurementFeatures.learn(train, measurements),
            codes,
            _compute_pattern_loadings(_build_indicators(train.diagnoses.select(codes)), patterns),
        )

    def __call__(self, history: History) -> HistoryTerms:
        return self.assemble_terms(
            self.covariates(history.people), self.encode_time_varying(history)
        )

    def encode_time_varying(self, history: History) -> HistoryTerms:
        """Return the time-varying terms of `history`: log counts, measurements and codes."""
        diagnoses = history.diagnoses.select(self.codes)
        counts = diagnoses.count_recent(history.age, LOOKBACK_YEARS)
        dense = np.hstack([np.log1p(counts), self.measurements(history)])
        return HistoryTerms(dense, _build_indicators(diagnoses))

    def assemble_terms(self, covariates: Floats, time_varying: HistoryTerms) -> HistoryTerms:
        """Return all terms, from the encoded `covariates` and the `time_varying` terms."""
        parts = [covariates, time_varying.dense, time_varying.codes @ self.loadings]
        dense = np.empty((len(covariates), sum(part.shape[1] for part in parts)))
        return HistoryTerms(np.concatenate(parts, axis=1, out=dense), time_varying.codes)

    def get_prior_groups(self, endpoint: Endpoint) -> list[str]:
        """Return the name of each term's prior group, for the model of `endpoint`."""
        family_history_column = f"{FAMILY_HISTORY}_{endpoint.name}".lower()
        covariates = [
            next(
                (
                    prefix
                    for prefix in SHARED_PRIOR_PREFIXES
                    if name.startswith(prefix) and name.lower() != family_history_column
                ),
                name,
            )
            for name, _ in self.covariates.terms
        ]
        return [
            *covariates,
            *COUNT_TERMS,
            # The same statistic of different measurements shares a prior.
            *(f"measurement {name.rpartition(':')[2]}" for name in self.measurements.names),
            *["diagnosis patterns"] * self.loadings.shape[1],
            *["diagnosis codes"] * len(self.codes),
        ]

    def unscale_coefficients(self, coef: Floats) -> tuple[list[str], Floats]:
        """Return the terms' names and `coef` in their own units, with patterns added to codes."""
        scales = [self.covariates.scale, np.ones(len(COUNT_TERMS)), self.measurements.term_scales]
        dense_scales = np.concatenate(scales)
        dense, patterns, codes = np.split(
            coef, [len(dense_scales), len(dense_scales) + self.loadings.shape[1]]
        )
        names = [*self.covariates.names, *COUNT_TERMS, *self.measurements.names]
        return (
            [*names, *(f"code:{code}" for code in self.codes)],
            np.concatenate([dense / dense_scales, codes + self.loadings @ patterns]),
        )


def _build_indicators(diagnoses: Events) -> sparse.csr_array:
    indices = diagnoses.person.astype(np.int32), diagnoses.kind.astype(np.int32)
    shape = diagnoses.n_people, len(diagnoses.names)
    return sparse.csr_array((np.ones(len(diagnoses)), indices), shape)


def _compute_pattern_loadings(codes: sparse.csr_array, max_patterns: int) -> Floats:
    """Return the leading eigenvectors of the codes' correlation, as loadings (codes, patterns)."""
    cooccurrence = (codes.T @ codes).toarray() / codes.shape[0]
    prevalence = np.diag(cooccurrence)
    scale = np.sqrt(prevalence)
    variance, vectors = np.linalg.eigh(
        (cooccurrence - np.outer(prevalence, prevalence)) / np.outer(scale, scale)
    )
    # Components estimated from few codes or few people are mostly noise.
    supported_count = min(
        len(prevalence) // CODES_PER_PATTERN, codes.shape[0] // PEOPLE_PER_PATTERN
    )
    leading = np.argsort(-variance)[: min(max_patterns, supported_count)]
    loadings: Floats = vectors[:, leading] / scale[:, None]
    return loadings
