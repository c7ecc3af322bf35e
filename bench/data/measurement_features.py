"""Encoding of repeated measurements as the terms of a model, as known at a cut-off."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Floats
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.core.patterns import match_patterns
from riskbench.data.cohort import Cohort
from riskbench.data.history import History
from riskbench.data.measurements import Measurements, MeasurementSummary
from riskbench.data.units import UNIT_PAIRS, get_primary_name, read_numeric_column

#: The terms of each measurement, in order.
STATISTICS = ("latest", "mean", "measured", "log_count", "log_years_since")
#: Values are winsorised at these quantiles of the training people's latest values.
WINSOR_QUANTILES = (0.005, 0.995)


def select_measurement_names(patterns: Sequence[str] | str, names: Iterable[str]) -> list[str]:
    """Return the sorted `names` that match `patterns`, each in its primary unit.

    Letter case and separators are ignored, and a pattern that ends in `*` is a prefix. A
    measurement in `UNIT_PAIRS` is matched by its name in either unit.

    Raises:
        UserError: If a pattern other than `*` matches no name.
    """
    candidates = sorted(set(map(get_primary_name, names)))
    is_selected = np.zeros(len(candidates), bool)
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        key = normalize_column_name(pattern)
        is_match = match_patterns([get_primary_name(key)], map(normalize_column_name, candidates))
        if not is_match.any() and key != "*":
            available = f"It has {format_names(candidates)}" if candidates else "It has none"
            raise UserError(
                f"measurements lists {pattern!r}, which is not among the cohort's repeated "
                f"measurements. {available}. A people column belongs in covariates."
            )
        is_selected |= is_match
    return [candidates[index] for index in np.flatnonzero(is_selected)]


def summarize_measurements(history: History, names: Sequence[str]) -> MeasurementSummary:
    """Summarise the values of `names` that were known at the cut-off of `history`.

    A people column of the same name counts as a value at recruitment, if that is not after the
    cut-off. Values in the other unit of a measurement in `UNIT_PAIRS` are converted.

    Returns:
        Arrays of shape (person_count, len(names)).
    """
    summary = history.measurements.select(names).summarize()
    if (converted := _convert_other_units(history.measurements, names)) is not None:
        summary = summary.merge(converted.summarize())
    if history.offset < -TIME_TOLERANCE:
        return summary
    values = np.full((len(history), len(names)), np.nan)
    for index, name in enumerate(names):
        if name in UNIT_PAIRS:
            values[:, index] = UNIT_PAIRS[name].read_values(history.people)
        elif name in history.people and pd.api.types.is_numeric_dtype(history.people[name]):
            values[:, index] = read_numeric_column(history.people, name)
    is_known = ~np.isnan(values)
    ages = np.where(is_known, history.people[["recruitment_age"]].to_numpy(float), np.nan)
    return MeasurementSummary(values, ages, values, is_known.astype(float)).merge(summary)


def _list_values(measurements: Measurements, name: str) -> Floats:
    """Return all values of `name`, including those converted from its other unit."""
    parts = measurements.select([name]), _convert_other_units(measurements, [name])
    return np.concatenate([part.value for part in parts if part is not None])


def _convert_other_units(measurements: Measurements, names: Sequence[str]) -> Measurements | None:
    """Return the entries in the other unit of any of `names`, converted; None if there are none."""
    pairs = [UNIT_PAIRS.get(name) for name in names]
    if not any(pair and pair.other_column in measurements.names for pair in pairs):
        return None
    # No measurement's name starts with a space.
    other_names = [pair.other_column if pair else f" {index}" for index, pair in enumerate(pairs)]
    other = measurements.select(other_names)
    value = other.value.copy()
    for index, pair in enumerate(pairs):
        if pair:
            value[other.kind == index] = pair.convert_values(value[other.kind == index])
    return replace(other, names=tuple(names), value=value)


@dataclass(frozen=True, eq=False)
class MeasurementFeatures:
    """An encoder from a `History` to the `STATISTICS` of each measurement. Build it with `learn`.

    `latest` and `mean` are winsorised and standardised. `measured` is 1 if there is any value.
    `log_count` is the logarithm of the number of values, and `log_years_since` that of 1 + the
    years since the latest. All terms are 0 for a person without a value.

    Attributes:
        measurements: The names of the measurements.
        lower: The lower limit of each, in its own unit, shape (len(measurements),).
        upper: The upper limit of each.
        mean: The training mean of each.
        scale: The training standard deviation of each, or 1 if it is constant.
    """

    measurements: tuple[str, ...]
    lower: Floats
    upper: Floats
    mean: Floats
    scale: Floats

    @classmethod
    def learn(cls, train: Cohort, patterns: Sequence[str] | str, min_people: int = 5) -> Self:
        """Estimate the limits and scales from each training person's last value.

        If nearly all of those are equal, the earlier values are used too, and none is winsorised.

        Args:
            train: The training people.
            patterns: The measurements to encode. A final `*` is a wildcard.
            min_people: One that fewer training people have gives no terms. Its limits and mean,
                which a saved fit stores, would be those people's values.

        Raises:
            UserError: If a pattern matches none of the cohort's measurements.
        """
        names = select_measurement_names(patterns, train.measurements.names)
        if not names:
            return cls((), *np.empty((4, 0)))
        history = replace(train.history(), measurements=train.measurements)
        parameters = {}
        for name, latest in zip(
            names, summarize_measurements(history, names).latest.T, strict=True
        ):
            if len(values := latest[~np.isnan(latest)]) >= max(min_people, 1):
                lower, upper = np.quantile(values, WINSOR_QUANTILES)
                if lower == upper:  # a rare exposure, or one that always ends
                    values = np.append(values, _list_values(train.measurements, name))
                    lower, upper = values.min(), values.max()
                values = values.clip(lower, upper)
                parameters[name] = lower, upper, values.mean(), values.std() if lower < upper else 1
        return cls(tuple(parameters), *np.array([*parameters.values()], float).reshape(-1, 4).T)

    @property
    def names(self) -> list[str]:
        """The name of each term: `measurement:statistic`."""
        return [f"{name}:{statistic}" for name in self.measurements for statistic in STATISTICS]

    @property
    def term_scales(self) -> Floats:
        """The divisor that standardises each term, shape (len(names),)."""
        is_standardized = np.isin(STATISTICS, ("latest", "mean"))
        return np.where(is_standardized, self.scale[:, None], 1.0).ravel()

    def __call__(self, history: History) -> Floats:
        """Return the terms at the cut-off of `history`, shape (person_count, len(names))."""
        terms = self.encode_with_missing(history)
        terms[np.isnan(terms)] = 0
        return terms

    def encode_unscaled(self, history: History) -> Floats:
        """Return the same terms, with `latest` and `mean` in their own units and NaN if missing."""
        is_standardized = np.tile(np.isin(STATISTICS, ("latest", "mean")), len(self.measurements))
        terms = self.encode_with_missing(history)
        values = terms * self.term_scales + self.mean.repeat(len(STATISTICS))
        return np.where(is_standardized, values, np.nan_to_num(terms))

    def encode_with_missing(self, history: History) -> Floats:
        """Return the same terms, with NaN in all but `measured` for a person without a value."""
        if not self.measurements:
            return np.empty((len(history), 0))
        summary = summarize_measurements(history, self.measurements)
        is_measured = summary.value_count > 0
        years_since = (history.age[:, None] - summary.latest_age).clip(0)
        terms = (
            (summary.latest.clip(self.lower, self.upper) - self.mean) / self.scale,
            (summary.mean.clip(self.lower, self.upper) - self.mean) / self.scale,
            is_measured,
            np.log(np.where(is_measured, summary.value_count, np.nan)),
            np.log1p(years_since),
        )
        return np.stack(terms, axis=2).reshape(len(history), len(self.names))
