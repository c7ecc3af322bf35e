"""The covariates of a censoring model, and the regression terms built from them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.metrics.inputs import require_all

MAX_KNOTS = 4
#: Limits on all the spline knots of one model.
MAX_TOTAL_KNOTS, CENSORED_PER_KNOT = 16, 15


@dataclass(frozen=True, eq=False)
class CensoringCovariates:
    """The covariates of a risk set's people, as known at the landmark.

    Attributes:
        required: Covariates of every Cox model, shape (covariates, people).
        candidates: Standardised columns that enter only if they predict censoring, shape (cohort
            people, covariates). Risk sets share this array.
        rows: Each person's row in `candidates`, shape (people,).
        splines: Whether a covariate's effect is a linear spline.
    """

    required: Floats
    candidates: Floats
    rows: Ints
    splines: bool = True

    @classmethod
    def from_array(cls, values: ArrayLike, person_count: int) -> Self:
        """Return linear, required covariates from `values`: (people,) or (people, covariates).

        A NaN takes the column's mean, and the column gets a missing-value indicator.
        """
        name = "censoring_covariates"
        try:
            matrix = np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise UserError(f"`{name}` must be numbers ({error}).") from error
        if matrix.ndim not in (1, 2) or len(matrix) != person_count or 0 in matrix.shape[1:]:
            raise UserError(
                f"`{name}` must have {person_count:,} rows, one per person, and at least one "
                f"column, but its shape is {matrix.shape}."
            )
        columns = np.atleast_2d(matrix.T)
        require_all(name, ~np.isinf(columns).any(axis=0), "not be infinite")
        missing = np.isnan(columns)
        means = np.nansum(columns, axis=1) / np.maximum((~missing).sum(axis=1), 1)
        imputed = np.where(missing, means[:, None], columns)
        required = np.vstack([imputed, missing[missing.any(axis=1)]])
        return cls(required, np.empty((person_count, 0)), np.arange(person_count), splines=False)

    def take_rows(self, rows: Ints | Bools) -> Self:
        """Return the covariates of the people selected by `rows`."""
        return replace(self, required=self.required[:, rows], rows=self.rows[rows])

    def add_required(self, values: Floats) -> Self:
        """Return these covariates with `values` (people,) as one more required covariate."""
        return replace(self, required=np.vstack([self.required, values]))

    def build_design(self, selected: list[int], censored_rows: Ints) -> Floats:
        """Return the standardised regression terms, shape (terms, people).

        `selected` indexes the candidates to include. Knots are quantiles among `censored_rows`.
        Constant covariates are omitted.
        """
        columns = list(self.required)
        columns += [self.candidates[self.rows, index].astype(float) for index in selected]
        total_knot_count = min(len(censored_rows) // CENSORED_PER_KNOT, MAX_TOTAL_KNOTS)
        knot_count = min(total_knot_count // len(columns), MAX_KNOTS) if self.splines else 0
        positions = np.arange(1, knot_count + 1) * len(censored_rows) // (knot_count + 1)
        terms: list[tuple[Floats, float]] = []
        for column in columns:
            minimum, maximum = column.min(), column.max()
            knots = {minimum, *np.sort(column[censored_rows])[positions]}
            terms += [(column, knot) for knot in sorted(knots) if knot < maximum]
        design = np.empty((len(terms), len(self.rows)))
        for term, (column, knot) in zip(design, terms, strict=True):
            np.maximum(column, knot, out=term)
            term -= term.mean()
            term *= np.sqrt(len(term) / (term @ term))
        return design

    def score_candidates(self, residuals: Floats, censored_rows: Ints, weight: Floats) -> Floats:
        """Return each candidate's chi-squared score statistic, from one pass over the people.

        `residuals` (people,) are the current model's weighted martingale residuals.
        """
        matrix, dtype = self.candidates, self.candidates.dtype
        if len(self.rows) < len(matrix) // 4:
            score = residuals.astype(dtype) @ matrix[self.rows]
        else:
            score = np.bincount(self.rows, residuals, len(matrix)).astype(dtype) @ matrix
        censored, weight = matrix[self.rows[censored_rows]], weight[censored_rows].astype(dtype)
        censored -= (weight @ censored - score) / weight.sum()
        # The floor, which is the variance of a standardised column, guards rare categories.
        variance = np.maximum(weight**2 @ np.square(censored, out=censored), weight @ weight)
        statistics: Floats = np.square(score, dtype=float) / variance
        return statistics
