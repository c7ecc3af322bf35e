"""Cleveland's robust locally weighted linear regression (LOWESS), on equally spaced points."""

import numpy as np

from riskbench import Floats

ROBUST_ITERATIONS = 3
#: A point's weight is 0 if its residual is this many times the median absolute residual.
RESIDUAL_LIMIT = 6
TOLERANCE = 1e-12


def smooth_lowess(values: Floats, span: float) -> Floats:
    """Return the fitted values of the series `values` (points,).

    Each local line is fitted to the nearest fraction `span` of the points, with tricube weights.
    A point with fewer than two neighbours of positive weight keeps its value.
    """
    position = np.arange(len(values), dtype=float)
    offset = position - position[:, None]
    distance = np.abs(offset)
    neighbour_count = max(int(span * len(values) + 1e-10), 2)
    if len(values) < neighbour_count:
        return values.copy()
    radius = np.sort(distance, axis=1)[:, [neighbour_count - 1]]
    tricube = np.maximum(1 - (distance / radius) ** 3, 0) ** 3
    fitted = _fit_local_lines(values, offset, tricube)
    for _ in range(ROBUST_ITERATIONS):
        residual = np.abs(values - fitted)
        limit = max(RESIDUAL_LIMIT * float(np.median(residual)), TOLERANCE)
        bisquare = np.maximum(1 - (residual / limit) ** 2, 0) ** 2
        fitted = _fit_local_lines(values, offset, tricube * bisquare)
    return fitted


def _fit_local_lines(values: Floats, offset: Floats, weight: Floats) -> Floats:
    """Return each weighted least-squares line's value at offset 0.

    `offset` and `weight` are (lines, points), with one line per point of `values`.
    """
    is_identified = (weight > TOLERANCE).sum(1) >= 2
    weight = weight / np.maximum(weight.sum(1, keepdims=True), TOLERANCE)
    mean_offset = (weight * offset).sum(1)
    centred = offset - mean_offset[:, None]
    variance = np.maximum((weight * centred**2).sum(1), TOLERANCE)
    slope = (weight * centred) @ values / variance
    return np.where(is_identified, weight @ values - slope * mean_offset, values)
