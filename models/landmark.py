"""Landmark features, and absolute risk from cumulative hazards, for the libraries' estimators."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from riskbench import (
    TIME_TOLERANCE,
    Cohort,
    Floats,
    History,
    MeasurementFeatures,
    UserError,
    Window,
    match_patterns,
    validate_list,
)
from riskbench.models.cox.design import FAMILY_HISTORY, CoxDesign, resolve_shared_columns

STEP_YEARS = 0.25
MIN_CODE_CASES = 5
AGE = "age"


@dataclass(frozen=True, eq=False)
class LandmarkFeatures:
    """Named features: `age`, the covariates, code indicators and the terms of the measurements.

    An endpoint's own family history is named `family_history`. A name that repeats an earlier one
    gets a trailing underscore. Build it with `learn`.

    Attributes:
        design: The encoder of each endpoint's covariates.
        shared_columns: The covariates of all endpoints, including any that are constant.
        codes: The selected codes with at least `MIN_CODE_CASES` prevalent cases at recruitment.
        measurements: The encoder of repeated measurements.
        mean_age: The mean age at recruitment.
        age_scale: Its standard deviation.
    """

    design: CoxDesign
    shared_columns: Sequence[str]
    codes: Sequence[str]
    measurements: MeasurementFeatures
    mean_age: float
    age_scale: float

    @classmethod
    def learn(
        cls,
        train: Cohort,
        covariates: Sequence[str],
        codes: Sequence[str],
        measurements: Sequence[str],
    ) -> Self:
        """Select and scale the features that match the three lists of patterns, from `train`."""
        eligible_codes = sorted(train.history().diagnoses.drop_rare_names(MIN_CODE_CASES).names)
        age = train.column("recruitment_age")
        return cls(
            CoxDesign.learn(train.people, covariates, train.endpoints),
            resolve_shared_columns(covariates, train.people),
            list(compress(eligible_codes, match_patterns(codes, eligible_codes))),
            MeasurementFeatures.learn(train, measurements),
            float(age.mean()),
            float(age.std()) or 1.0,
        )

    def get_scales(self, endpoint_index: int) -> dict[str, float]:
        """Return the divisor of each of an endpoint's standardised features, by name, in order."""
        columns, terms = self._list_term_columns(endpoint_index), self.design.get_term_names
        names = [
            self._rename_column(column) if columns.count(column) == 1 else term
            for column, term in zip(columns, terms(endpoint_index), strict=True)
        ]
        scales = [
            self.age_scale,
            *self.design.get_term_scales(endpoint_index),
            *np.ones(len(self.codes)),
            *self.measurements.term_scales,
        ]
        return dict(zip(self._list_names(names), scales, strict=True))

    def iter_standardized(self, history: History) -> Iterator[pd.DataFrame]:
        """Yield each endpoint's numeric features (people, features) at the cut-off of `history`.

        Age and the covariates are standardised. A text column with two levels is one indicator
        under its own name. With more levels, the indicators are named `column=level`.
        """
        age = (self._get_age(history) - self.mean_age) / self.age_scale
        diagnosed, measured = self._find_diagnosed(history), self.measurements(history)
        design = self.design(history.people)
        for index in range(len(self.design.family_history)):
            values = np.column_stack([age, design(index), diagnosed, measured])
            yield pd.DataFrame(values, columns=list(self.get_scales(index)))

    def iter_unscaled(self, history: History) -> Iterator[pd.DataFrame]:
        """Yield each endpoint's features in their own units, with text and missing values kept."""
        age, diagnosed = self._get_age(history), self._find_diagnosed(history)
        measured = self.measurements.encode_unscaled(history)
        for index in range(len(self.design.family_history)):
            columns = list(dict.fromkeys([*self.shared_columns, *self._list_term_columns(index)]))
            names = self._list_names(list(map(self._rename_column, columns)))
            covariates = (history.people[name].array for name in columns)
            values = [age, *covariates, *diagnosed.T, *measured.T]
            yield pd.DataFrame(dict(zip(names, values, strict=True)))

    def _list_names(self, covariate_names: Sequence[str]) -> list[str]:
        return make_unique_names([AGE, *covariate_names, *self.codes, *self.measurements.names])

    def _list_term_columns(self, endpoint_index: int) -> list[str]:
        """Return the people column of each term of the endpoint with index `endpoint_index`."""
        return [
            term if term in self.shared_columns else term.partition("=")[0]
            for term in self.design.get_term_names(endpoint_index)
        ]

    def _rename_column(self, column: str) -> str:
        return column if column in self.shared_columns else FAMILY_HISTORY

    def _get_age(self, history: History) -> Floats:
        age: Floats = history.people["recruitment_age"].to_numpy(float) + max(history.offset, 0)
        return age

    def _find_diagnosed(self, history: History) -> Floats:
        diagnoses = history.diagnoses.select(self.codes)
        diagnosed = np.zeros((len(history), len(self.codes)))
        diagnosed[diagnoses.person, diagnoses.kind] = 1
        return diagnosed


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Return `names`, with underscores appended to each that repeats an earlier one."""
    unique_names: dict[str, None] = {}
    for name in names:
        while name in unique_names:
            name += "_"
        unique_names[name] = None
    return list(unique_names)


def build_time_grid(years: float) -> Floats:
    """Return multiples of `STEP_YEARS` from 0 up to `years`, with at least one step."""
    return STEP_YEARS * np.arange(max((years + TIME_TOLERANCE) // STEP_YEARS, 1) + 1)


def compute_window_risk(hazards: Sequence[Floats], window: Window) -> Floats:
    """Return each person's cumulative incidence in `window`, given no event before it.

    Args:
        hazards: Cause-specific cumulative hazards (people, times) on the time grid, with the cause
            of interest first. A hazard is constant within a step, and equals its mean beyond the
            grid.
        window: Years since the landmark.
    """
    cumulative = np.array(hazards)
    step_count = cumulative.shape[2] - 1
    rates = np.dstack([np.diff(cumulative), cumulative[:, :, -1] / step_count]) / STEP_YEARS
    edges = np.append(STEP_YEARS * np.arange(step_count + 1), np.inf)
    return integrate_hazards(rates[0], rates[1:].sum(axis=0), edges, window)


def integrate_hazards(
    event: Floats, death: Floats | float, edges: Floats, window: Window
) -> Floats:
    """Return the cumulative incidence in `window`, given no event before it.

    Args:
        event: The hazard per year of the cause of interest, shape (..., intervals).
        death: The competing hazard, of a shape that broadcasts to that of `event`.
        edges: The edges of the intervals, in which hazards are constant, shape (intervals + 1,).
        window: Years since the landmark.
    """
    years = np.diff(np.clip(edges, *window))
    total = (event + death) * years
    survival = np.exp(total - np.cumsum(total, axis=-1))
    cause_fraction = event * years / np.maximum(total, np.finfo(float).tiny)
    risk: Floats = np.minimum((survival * cause_fraction * -np.expm1(-total)).sum(axis=-1), 1)
    return risk


def validate_codes(codes: Sequence[str]) -> None:
    """Raise `UserError` unless the setting `codes` is a list of strings."""
    validate_list("codes", codes)
    if not all(isinstance(code, str) for code in codes):
        raise UserError(
            f"codes={list(codes)} must be strings. Quote them: \"codes=['250.2','401*']\"."
        )


def parse_measurements(measurements: Sequence[str] | str) -> tuple[str, ...]:
    """Return the setting `measurements` as a tuple of patterns, or raise `UserError`."""
    patterns = [measurements] if isinstance(measurements, str) else measurements
    validate_list("measurements", patterns, str)
    return tuple(patterns)
