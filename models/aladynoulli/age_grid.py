"""The grid of age bands, with interpolation, person-time and Gaussian-process bases on it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from riskbench import TIME_TOLERANCE, Floats, Ints


@dataclass(frozen=True)
class AgeGrid:
    """Equal-width age bands, of which the last has no upper bound.

    The field names are keys in `fit.json`.

    Attributes:
        first: Lower bound of band 0, in years.
        width: Width of a band, in years.
        count: Number of bands.
    """

    first: float
    width: float
    count: int

    @classmethod
    def from_range(cls, min_age: float, max_age: float, width: float) -> Self:
        """Return the grid that starts at a whole year and covers `min_age` to `max_age`."""
        first = math.floor(min_age + TIME_TOLERANCE)
        return cls(first, width, max(1, math.ceil((max_age - first - TIME_TOLERANCE) / width)))

    @property
    def lower(self) -> Floats:
        """Lower bound of each band, in years."""
        return self.first + self.width * np.arange(self.count, dtype=float)

    @property
    def upper(self) -> Floats:
        """Upper bound of each band, in years. The last is infinite."""
        return np.append(self.lower[1:], np.inf)

    @property
    def end_age(self) -> float:
        """Upper bound of the last band if it had the same width as the others."""
        return self.first + self.width * self.count

    @property
    def year_midpoints(self) -> Floats:
        """Midpoint of each year of age on the grid."""
        return self.first + 0.5 + np.arange(round(self.width * self.count))

    @property
    def yearly_interpolation(self) -> Floats:
        """Matrix (years, bands) that interpolates band values at `year_midpoints`."""
        return self.compute_interpolation_weights(self.year_midpoints, slice(0, self.count)).T

    def to_position(self, ages: Floats) -> Floats:
        """Convert `ages` to band units from the centre of band 0, clipped to [0, count − 1]."""
        return np.clip((ages - self.first) / self.width - 0.5, 0, self.count - 1)

    def compute_interpolation_weights(self, ages: Floats, span: slice) -> Floats:
        """Return weights (span, *ages.shape) for linear interpolation between band centres."""
        distance = np.subtract.outer(np.arange(span.start, span.stop), self.to_position(ages))
        return np.maximum(1 - np.abs(distance), 0)

    def find_band_before(self, ages: Floats) -> Ints:
        """Return the band index just before each age; a boundary belongs to the lower band."""
        return self.find_band_after(ages - 2 * TIME_TOLERANCE)

    def find_band_after(self, ages: Floats) -> Ints:
        """Return the band index just after each age; a boundary belongs to the upper band."""
        position = (ages + TIME_TOLERANCE - self.first) / self.width
        return np.clip(position, 0, self.count - 1).astype(np.int64)

    def compute_overlap(self, start: Floats, stop: Floats, band: Ints) -> Floats:
        """Return the years of `(start, stop]` in band index `band`. The arguments broadcast."""
        upper: Floats = self.upper[band]
        lower: Floats = self.lower[band]
        years = np.minimum(stop, upper) - np.maximum(start, lower)
        return np.maximum(years, 0.0)

    def split_intervals(self, start: Floats, stop: Floats) -> Floats:
        """Return the years (..., bands) of `(start, stop]`. Band 0 includes earlier ages."""
        edges = np.append(-np.inf, self.upper)
        return np.diff(np.clip(edges, start[..., None], stop[..., None]))

    def sum_person_years(
        self, ages: Floats, weight: Floats, group: Ints, group_count: int
    ) -> Floats:
        """Return weighted person-years (group_count, bands) from the grid's start to `ages`.

        `ages`, `weight` and the index `group` each have one value per person.
        """
        band = self.find_band_before(ages)
        cell, size = group * self.count + band, group_count * self.count
        exit_weight = np.bincount(cell, weight, size).reshape(group_count, -1)
        partial_years = np.bincount(cell, weight * np.maximum(ages - self.lower[band], 0), size)
        remaining_weight = exit_weight.sum(1, keepdims=True) - exit_weight.cumsum(1)
        return np.asarray(self.width * remaining_weight + partial_years.reshape(group_count, -1))

    def build_kernel(self, relative_length_scale: float) -> Floats:
        """Return the covariance Ω_tt' = exp(−(t − t')² / 2l²) + 1e-6·[t = t'], as (bands, bands).

        The length scale l is `relative_length_scale` times the number of bands.
        """
        position = np.arange(self.count) / (self.count * relative_length_scale)
        distance = position[:, None] - position
        return np.asarray(np.exp(-0.5 * distance**2) + 1e-6 * np.eye(self.count))

    def build_basis(self, relative_length_scale: float, term_count: int) -> Floats:
        """Return a basis B of shape (term_count, bands) with BᵀB ≈ Ω, the kernel.

        Its rows are the leading eigenvectors, scaled by the square roots of their eigenvalues, so
        standard normal coefficients give an approximate draw from the Gaussian process.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(self.build_kernel(relative_length_scale))
        leading = (eigenvectors * np.sqrt(eigenvalues)).T[::-1][:term_count]
        # An eigenvector's sign varies between LAPACK builds.
        return np.asarray(leading * np.sign(leading[:, -1:]))
