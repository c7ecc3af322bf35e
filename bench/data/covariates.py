"""Encoding of baseline columns as a design matrix, standardised on the training people."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.core.patterns import match_patterns
from riskbench.data.cohort import OUTCOME_COLUMNS

MAX_LEVELS = 100


def select_covariate_columns(patterns: Sequence[str], columns: Iterable[str]) -> list[str]:
    """Return the sorted `columns` that match `patterns`, except `id` and the outcomes.

    Letter case and separators are ignored. A pattern that ends in `*` is a prefix.

    Raises:
        UserError: If a pattern without `*` matches no column.
    """
    candidates = sorted(set(columns) - {"id", *OUTCOME_COLUMNS})
    keys = [normalize_column_name(name) for name in candidates]
    requested = {normalize_column_name(pattern): pattern for pattern in patterns}
    missing = [name for key, name in requested.items() if not key.endswith("*") and key not in keys]
    if missing:
        raise UserError(
            f"The covariate {missing[0]!r} is not among the columns that models see "
            f"({', '.join(candidates)}). If it was measured at recruitment, list it in "
            "cohort.covariates."
        )
    return [
        name
        for name, is_match in zip(candidates, match_patterns(requested, keys), strict=True)
        if is_match
    ]


@dataclass(frozen=True, eq=False)
class Covariates:
    """An encoder from baseline columns to standardised terms. Build it with `learn`.

    A numeric column gives one term, unless it is constant. A text column gives an indicator for
    each level but the first. A missing value is imputed with the training mean, and so is a level
    that matches none of `levels` in any letter case.

    Attributes:
        terms: The (column, level) of each term. The level is None for a numeric column.
        mean: The training mean of each term, shape (term_count,).
        scale: The training standard deviation of each term, shape (term_count,).
        levels: The sorted levels of each text column, starting with the reference level.
    """

    terms: tuple[tuple[str, str | None], ...]
    mean: Floats
    scale: Floats
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def learn(cls, people: pd.DataFrame, patterns: Sequence[str], min_level_count: int = 1) -> Self:
        """Estimate the terms, means and standard deviations from training data.

        Args:
            people: The training people's table.
            patterns: The columns to encode. A final `*` is a wildcard.
            min_level_count: A text level that fewer people have is treated as missing.

        Raises:
            UserError: If a named column is absent, or has more than `MAX_LEVELS` text levels.
        """
        terms: list[tuple[str, str | None]] = []
        levels_by_column = {}
        for name in select_covariate_columns(patterns, people.columns):
            column = people[name]
            if pd.api.types.is_numeric_dtype(column):
                values = column.to_numpy(float, na_value=np.nan)
                has_variance = len(values) and np.fmin.reduce(values) < np.fmax.reduce(values)
                terms += [(name, None)] if has_variance else []
                continue
            counts = column.value_counts()
            levels = sorted(counts.index[counts > 0])
            if len(levels) > MAX_LEVELS:
                raise UserError(
                    f"The covariate {name!r} is text with {len(levels):,} different values, and "
                    f"the limit is {MAX_LEVELS}. Make it numeric, or group its values."
                )
            levels = [level for level in levels if counts[level] >= min_level_count]
            terms += [(name, level) for level in levels[1:]]
            levels_by_column[name] = levels
        values = cls(tuple(terms), np.empty(0), np.empty(0), levels_by_column).encode_unscaled(
            people
        )
        mean, scale = (
            np.array([statistic(column) for column in values.T])
            for statistic in (np.nanmean, np.nanstd)
        )
        return cls(tuple(terms), mean, scale, levels_by_column)

    @property
    def names(self) -> list[str]:
        """The name of each term: `column`, or `column=level`."""
        return [name if level is None else f"{name}={level}" for name, level in self.terms]

    @property
    def columns(self) -> list[str]:
        """The people columns behind the terms."""
        return list(dict.fromkeys(name for name, _ in self.terms))

    def __call__(self, people: pd.DataFrame) -> Floats:
        """Return the standardised terms, shape (person_count, term_count), with 0 if missing."""
        values = self.encode_unscaled(people)
        for column, mean, scale in zip(values.T, self.mean, self.scale, strict=True):
            column -= mean
            column /= scale
            column[np.isnan(column)] = 0
        return values

    def encode_unscaled(self, people: pd.DataFrame) -> Floats:
        """Return the unstandardised terms, shape (person_count, term_count), with NaN if
        missing.
        """
        values = np.empty((len(people), len(self.terms)), order="F")
        text_columns = {name for name, level in self.terms if level is not None}
        indices_by_column = {name: self._find_level_indices(people, name) for name in text_columns}
        for index, (name, level) in enumerate(self.terms):
            if level is None:
                values[:, index] = people[name].to_numpy(float, na_value=np.nan)
            else:
                level_indices = indices_by_column[name]
                values[:, index] = np.where(
                    level_indices < 0, np.nan, level_indices == self.levels[name].index(level)
                )
        return values

    def describe_unknown_levels(self, people: pd.DataFrame) -> dict[str, Bools]:
        """Return the masks of `find_unknown_levels`, but for sex, as a model's `shortfalls`."""
        masks = self.find_unknown_levels(people).items()
        return {
            f"has an unknown {name}, which counts as missing": mask
            for name, mask in masks
            if name != "sex"
        }

    def find_unknown_levels(self, people: pd.DataFrame) -> dict[str, Bools]:
        """Return, by text column, a mask of the `people` whose value is not in `levels`."""
        text_columns = [name for name in self.levels if name in people]
        return {
            name: (self._find_level_indices(people, name) < 0) & people[name].notna().to_numpy()
            for name in text_columns
        }

    def _find_level_indices(self, people: pd.DataFrame, name: str) -> Ints:
        """Return each person's index in `levels[name]`, or -1."""
        levels = list(enumerate(self.levels[name]))
        index_by_level = {level.lower(): index for index, level in levels} | {
            level: index for index, level in levels
        }
        codes, values = pd.factorize(people[name])
        indices = [
            index_by_level.get(str(value), index_by_level.get(str(value).lower(), -1))
            for value in values
        ]
        return np.array([*indices, -1])[codes]
