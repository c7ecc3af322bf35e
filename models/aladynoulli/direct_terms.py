"""The terms of the direct effects: their definitions, their prior groups and their values.

A risk factor is the latest value of a repeated measurement, or a covariate other than sex, a
polygenic score, a principal component or family history. Risk factors are few and have large
effects, so they also get non-linear terms, interactions and a decaying term.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from riskbench import (
    TIME_TOLERANCE,
    Cohort,
    Floats,
    History,
    Ints,
    MeasurementFeatures,
    SavedState,
)
from riskbench.models.aladynoulli.layout import ModelLayout

FAMILY_HISTORY = "family_history"
KNOT_COUNT, MIN_DISTINCT_KNOTS, MIN_CURVE_VALUES = 21, 4, 200
#: The fraction and number of people beyond each outer knot. A saved fit holds no extreme value.
MIN_TAIL_FRACTION, MIN_TAIL_COUNT = 0.005, 5
#: Standardised values are winsorised at this limit in interactions, and so is age in decades.
MAX_STANDARD_SCORE = 3
# These factors give the terms similar standard deviations, so that one prior suits them all.
DECADE_YEARS, SQUARE_FACTOR, SIGNATURE_COUNT_FACTOR = 10, 0.7, 3


class TermGroup(IntEnum):
    """Terms whose coefficients share a prior, which is learned for each cause."""

    COVARIATE = 0
    POLYGENIC_SCORE = auto()
    PRINCIPAL_COMPONENT = auto()
    FAMILY_HISTORY = auto()
    MEASUREMENT = auto()
    AGE_OR_COUNT = auto()
    AGE_OR_COUNT_INTERACTION = auto()
    SIGNATURE_COUNT = auto()
    CURVE = auto()
    RISK_FACTOR_INTERACTION = auto()
    DIAGNOSIS = auto()
    RECENT_COUNT = auto()
    RECENT_RISK_FACTOR = auto()
    RECENT_DIAGNOSIS = auto()


GROUPS_BY_PREFIX = {
    "prs_": TermGroup.POLYGENIC_SCORE,
    "pc_": TermGroup.PRINCIPAL_COMPONENT,
    FAMILY_HISTORY: TermGroup.FAMILY_HISTORY,
}


class Term(NamedTuple):
    """A column of the design matrix.

    Attributes:
        name: The name in `coefficients.csv`.
        group: The prior group.
        scale: The natural units of the term per unit of the column.
        variable: The covariate or measurement that it derives from, or "".
    """

    name: str
    group: TermGroup
    scale: float = 1.0
    variable: str = ""


@dataclass(frozen=True, eq=False)
class DirectTerms:
    """An encoder of the dense terms. Build it with `learn`.

    The defaults give only the covariates, age and the diagnosis count, as in saved fits of formats
    1 to 3. The inputs of a person are their standardised covariates, then their measurement terms.

    Attributes:
        layout: The model's dimensions.
        measurements: Encodes the repeated measurements.
        centre_age: The origin of age in interactions, in years. None omits all interactions.
        knots: By input index, a continuous risk factor's distinct quantiles and their normal
            scores, of shape (2, knots).
        membership: The fraction of each disease's hazard that is in each signature, of shape
            (diseases, signatures). None omits the diagnosis counts by signature.
    """

    layout: ModelLayout
    measurements: MeasurementFeatures = field(
        default_factory=lambda: MeasurementFeatures((), *np.empty((4, 0)))
    )
    centre_age: int | None = None
    knots: dict[int, Floats] = field(default_factory=dict)
    membership: Floats | None = None

    @classmethod
    def learn(
        cls, layout: ModelLayout, train: Cohort, patterns: Sequence[str], membership: Floats
    ) -> Self:
        """Estimate the encoding from `train`, with the measurements that match `patterns`."""
        measurements = MeasurementFeatures.learn(train, patterns)
        centre_age = round((train.column("recruitment_age") + train.column("end_age")).mean() / 2)
        terms = cls(layout, measurements, centre_age, {}, membership)
        if not len(terms._risk_factor_indices):
            return terms
        covariates = layout.covariates
        inputs = np.hstack(
            [
                (covariates.encode_unscaled(train.people) - covariates.mean) / covariates.scale,
                measurements.encode_with_missing(
                    replace(train.history(), measurements=train.measurements)
                ),
            ]
        )
        knots = {
            index: knots
            for index in terms._risk_factor_indices.tolist()
            if (knots := _find_knots(inputs[:, index])) is not None
        }
        return replace(terms, knots=knots)

    @property
    def is_extended(self) -> bool:
        """Whether it has more than the default terms, which also changes how they are applied."""
        return self.centre_age is not None

    def to_state(self) -> SavedState:
        """Return the arguments after `layout` that rebuild the encoder."""
        return {
            "measurements": self.measurements,
            "centre_age": self.centre_age,
            "knots": self.knots,
            "membership": self.membership,
        }

    def encode_inputs(self, history: History, covariates: Floats | None = None) -> Floats:
        """Return the inputs at the cut-off of `history`, as float32 (people, inputs).

        `covariates`, if given, are the standardised covariates of the same people.
        """
        covariates = self.layout.covariates(history.people) if covariates is None else covariates
        inputs = np.empty((len(history), len(self._input_terms)), np.float32)
        return np.concatenate([covariates, self.measurements(history)], axis=1, out=inputs)

    @cached_property
    def persistent_terms(self) -> list[Term]:
        """The columns of `encode_persistent`, then the diagnosis counts by signature."""
        bands = self.layout.bands
        age_scale = bands.width * bands.count / 4
        terms = [
            *self._input_terms,
            Term("age", TermGroup.AGE_OR_COUNT, age_scale),
            Term("age^2", TermGroup.AGE_OR_COUNT, 2 * age_scale**2),
            Term("log_count", TermGroup.AGE_OR_COUNT),
        ]
        if self.is_extended:
            group = TermGroup.AGE_OR_COUNT_INTERACTION
            terms += [
                Term("age*male", group, DECADE_YEARS / 2),
                Term("log_count*age", group, DECADE_YEARS),
                Term("log_count*male", group, 1 / 2),
            ]
        for suffix, scale, indices in (
            ("age", DECADE_YEARS, self._risk_factor_indices),
            ("male", 1 / 2, self._risk_factor_indices),
            ("before_recruitment", 1, self._baseline_indices),
        ):
            terms += [
                Term(f"{name}*{suffix}", TermGroup.RISK_FACTOR_INTERACTION, scale * sd, variable)
                for name, _, sd, variable in (self._input_terms[index] for index in indices)
            ]
        for variable in (self._input_terms[index].variable for index in self.knots):
            terms += [
                Term(f"{variable}:normal_score", TermGroup.CURVE, 1, variable),
                Term(f"{variable}:normal_score^2", TermGroup.CURVE, 1 / SQUARE_FACTOR, variable),
            ]
        return terms + [
            Term(
                f"log_count:signature_{index}",
                TermGroup.SIGNATURE_COUNT,
                1 / SIGNATURE_COUNT_FACTOR,
            )
            for index in range(0 if self.membership is None else self.membership.shape[1])
        ]

    @cached_property
    def decaying_terms(self) -> list[Term]:
        """The columns of `encode_decaying`."""
        return [
            Term("log_count", TermGroup.RECENT_COUNT),
            *(
                self._input_terms[index]._replace(group=TermGroup.RECENT_RISK_FACTOR)
                for index in self._risk_factor_indices
            ),
        ]

    @property
    def age_columns(self) -> slice:
        """The position of the terms of `encode_age` in `persistent_terms`."""
        return slice(len(self._input_terms), len(self._input_terms) + 2)

    def encode_age(self, ages: Floats) -> Floats:
        """Return the linear and quadratic terms (people, 2), held constant off the age grid."""
        # The signatures' age curves are biased if recording differs before recruitment.
        bands = self.layout.bands
        grid_age = np.clip(4 * (ages - bands.first) / (bands.width * bands.count) - 2, -2, 2)
        return np.column_stack([grid_age, grid_age**2 / 2])

    def encode_persistent(
        self, inputs: Floats, counts: Floats, ages: Floats, is_male: bool, offset: float
    ) -> list[Floats]:
        """Return the dense persistent terms of people of one sex, as arrays (people, columns).

        Args:
            inputs: From `encode_inputs`.
            counts: The number of each person's earlier diagnoses.
            ages: Their ages at the cut-off.
            is_male: Their sex.
            offset: The cut-off, in years after recruitment.
        """
        log_count = np.log1p(counts)
        columns = [inputs, self.encode_age(ages), log_count[:, None]]
        if self.centre_age is None:
            return columns
        age, sex = _clip_scores((ages - self.centre_age) / DECADE_YEARS), 2.0 * is_male - 1
        risk_factors = _clip_scores(inputs[:, self._risk_factor_indices])
        columns += [
            np.column_stack([age * sex, (log_count - 1) * age, (log_count - 1) * sex]),
            risk_factors * age[:, None],
            risk_factors * sex,
            # A value at recruitment can be a consequence of an earlier outcome or its treatment.
            _clip_scores(inputs[:, self._baseline_indices]) * (offset < -TIME_TOLERANCE),
        ]
        for index, (quantiles, scores) in self.knots.items():
            score = np.interp(inputs[:, index], quantiles, scores)
            columns.append(np.column_stack([score, SQUARE_FACTOR * score**2]))
        return columns

    def encode_decaying(self, inputs: Floats, discounted_counts: Floats) -> list[Floats]:
        """Return the dense decaying terms, as arrays (people, columns)."""
        risk_factors = _clip_scores(inputs[:, self._risk_factor_indices])
        return [np.log1p(discounted_counts)[:, None], risk_factors]

    @cached_property
    def _input_terms(self) -> list[Term]:
        covariates, measurements = self.layout.covariates, self.measurements
        terms = [
            Term(name, _get_covariate_group(column), float(scale), column)
            for name, (column, _), scale in zip(
                covariates.names, covariates.terms, covariates.scale, strict=True
            )
        ]
        return terms + [
            Term(name, TermGroup.MEASUREMENT, float(scale), name.rpartition(":")[0])
            for name, scale in zip(measurements.names, measurements.term_scales, strict=True)
        ]

    @cached_property
    def _baseline_indices(self) -> Ints:
        """The input indices of the risk factors that are covariates."""
        return np.flatnonzero(
            [
                self.is_extended and term.group is TermGroup.COVARIATE and term.variable != "sex"
                for term in self._input_terms
            ]
        )

    @cached_property
    def _risk_factor_indices(self) -> Ints:
        is_latest = [
            term.group is TermGroup.MEASUREMENT and term.name == f"{term.variable}:latest"
            for term in self._input_terms
        ]
        return np.concatenate([self._baseline_indices, np.flatnonzero(is_latest)])


def _get_covariate_group(column: str) -> TermGroup:
    groups = (group for prefix, group in GROUPS_BY_PREFIX.items() if column.startswith(prefix))
    return next(groups, TermGroup.COVARIATE)


def _clip_scores(values: Floats) -> Floats:
    return np.clip(values, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


def _find_knots(values: Floats) -> Floats | None:
    """Return the distinct quantiles of `values` and their normal scores; None if too few."""
    values = values[~np.isnan(values)]
    if len(values) < MIN_CURVE_VALUES:
        return None
    tail = max(MIN_TAIL_FRACTION, MIN_TAIL_COUNT / len(values))
    probabilities = np.linspace(tail, 1 - tail, KNOT_COUNT)
    # Without interpolation, a binary variable has at most two distinct quantiles.
    quantiles = np.quantile(values, probabilities, method="nearest")
    distinct, indices = np.unique(quantiles, return_inverse=True)
    midranks = np.bincount(indices, probabilities) / np.bincount(indices)
    return np.stack([distinct, ndtri(midranks)]) if len(distinct) >= MIN_DISTINCT_KNOTS else None
