"""Interpolation of a score's risk to horizons that it does not define."""

from collections.abc import Callable, Sequence

import numpy as np

from riskbench import TIME_TOLERANCE, Floats


def select_anchor_horizons(defined_horizons: Sequence[int], years: float) -> Sequence[int]:
    """Return the horizon equal to `years`, else the nearest two (one if below the first)."""
    if matches := [
        horizon for horizon in defined_horizons if abs(horizon - years) <= TIME_TOLERANCE
    ]:
        return matches
    next_index = min(int(np.searchsorted(defined_horizons, years)), len(defined_horizons) - 1)
    return defined_horizons[max(next_index - 1, 0) : next_index + 1]


def interpolate_risk(
    years: float, defined_horizons: Sequence[int], cumulative_hazard: Callable[[int], Floats]
) -> Floats:
    """Return 1 − exp(−H(`years`)), with H piecewise linear between the defined horizons.

    A single line to the last horizon would put PCE's 4-year risk above its published 5-year risk.

    Args:
        years: The requested horizon.
        defined_horizons: The score's horizons in years, ascending.
        cumulative_hazard: Gives H at a defined horizon, shape (person_count,).
    """
    *earlier, last = select_anchor_horizons(defined_horizons, years)
    start, start_hazard = (
        (earlier[0], cumulative_hazard(earlier[0])) if earlier else (0, np.zeros(1))
    )
    rate = (cumulative_hazard(last) - start_hazard) / (last - start)
    return np.asarray(-np.expm1(-(start_hazard + rate * (years - start))))


def describe_interpolation(defined_horizons: Sequence[int], years: float) -> str | None:
    """Return a note on how the risk at `years` is derived, or None if the score defines it."""
    anchor_horizons = select_anchor_horizons(defined_horizons, years)
    if abs(anchor_horizons[-1] - years) <= TIME_TOLERANCE:
        return None
    sources = " and ".join(f"{horizon}-year" for horizon in anchor_horizons)
    return f"the {years:g}-year risk is derived at constant hazard from the score's {sources} risk"
