"""Detection of numeric missing-value codes, such as a BMI of 999."""

import numpy as np

from riskbench.core.arrays import Bools, Floats, Ints

_LONG_CODES = (
    *(777, 888, 997, 998, 999, 999.9, 999.99),
    *(7777, 8888, 9997, 9998, 9999, 9999.9, 9999.99),
    *(77777, 88888, 99997, 99998, 99999, 999999, 9999999, 99999999),
)
_SHORT_CODES = (9, 77, 88, 97, 98, 99, 99.9, 99.99)
_NEGATIVE_CODES = (-1, -3, -7, -8, -10, -11, -121, -818, *(-c for c in _SHORT_CODES + _LONG_CODES))
_CANDIDATES = np.array((0, *_SHORT_CODES, *_LONG_CODES, *_NEGATIVE_CODES))
#: Never a measurement, even where the plausible range includes them.
ALL_NINES_CODES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999)

MIN_OTHER_VALUES, MIN_DISTINCT_VALUES = 10, 5
MIN_SPIKE_COUNT, SPIKE_RATIO, NEIGHBOUR_COUNT = 10, 5, 10
#: Zero is a real value, such as no dose, if it is this common beside this few distinct values.
MIN_REAL_ZERO_SHARE, MAX_DISCRETE_LEVELS = 0.1, 20
#: A spike at the maximum, within this fraction of the next value, is a ceiling, as in 99%.
MAX_CEILING_GAP = 0.025
# float32 holds 99.9 to about this relative precision.
_TOLERANCE = 6e-8


def match_codes(values: Floats, codes: tuple[float, ...]) -> Bools:
    """Return which `values` equal one of `codes`, in single or double precision."""
    return np.isin(values, [*codes, *np.array(codes, np.float32).tolist()])


def find_missing_codes(values: Floats) -> list[float]:
    """Return the conventional missing-value codes that are outliers among `values`.

    A code is an outlier if a wide gap separates it from all other values, or if it is a run of
    nines that is `SPIKE_RATIO` times as frequent as any neighbouring value. NaN is ignored.
    """
    rounded = np.round(values, 2)
    is_candidate = np.abs(values - rounded) <= _TOLERANCE * np.abs(values)
    is_candidate[is_candidate] = np.isin(rounded[is_candidate], _CANDIDATES)
    if not is_candidate.any():
        return []
    codes, counts = np.unique(rounded[is_candidate], return_counts=True)
    # Zero is an ordinary value when other codes are judged.
    other_values = values[(~is_candidate | (values == 0)) & ~np.isnan(values)]
    if len(other_values) < MIN_OTHER_VALUES:
        return []
    # Within the range of the other values, only a spike is an outlier, so sorting is unnecessary.
    is_interior = other_values.min() < codes[0] and codes[-1] < other_values.max()
    if is_interior and (np.abs(codes) < 99).all():
        return []
    levels, level_counts = np.unique(other_values, return_counts=True)
    missing_codes, valid_levels = [], levels
    # Outward from zero, so that the candidates that are ordinary values extend the scale.
    for index in np.argsort(np.abs(codes)):
        code, count = float(codes[index]), int(counts[index])
        is_real_zero = (
            code == 0
            and len(valid_levels) <= MAX_DISCRETE_LEVELS
            and count >= MIN_REAL_ZERO_SHARE * len(other_values)
        )
        is_isolated = not is_real_zero and _is_isolated(
            code, count, valid_levels[valid_levels != code]
        )
        is_ceiling = (
            len(valid_levels)
            and 0 < code - valid_levels[-1] <= MAX_CEILING_GAP * code
            and code < 100
        )
        if is_isolated or (not is_ceiling and _is_spike(code, count, levels, level_counts)):
            missing_codes.append(code)
        else:
            valid_levels = np.union1d(valid_levels, [code])
    return sorted(missing_codes)


def _is_isolated(code: float, count: int, levels: Floats) -> bool:
    """Whether `code`, which occurs `count` times, is far outside the sorted distinct `levels`."""
    if not len(levels):
        return False
    low, high = levels[0], levels[-1]
    is_scale = len(levels) >= MIN_DISTINCT_VALUES
    if code == 0:
        return bool(is_scale and count > 1 and low > high - low)
    if code < 0:
        # -1 is also a level of short scales, such as -1, 0, 1.
        if low >= 0:
            return is_scale or code != -1
        return bool(code != -1 and low - code > (high - low) / 2)
    is_rare_extreme = count == 1 and code in _SHORT_CODES
    return bool(code - high > max(high - low, code / 4) / 2 and not is_rare_extreme)


def _is_spike(code: float, count: int, levels: Floats, level_counts: Ints) -> bool:
    if abs(code) not in (99, 99.9, 99.99, *ALL_NINES_CODES) or count < MIN_SPIKE_COUNT:
        return False
    distance = np.abs(levels - code)
    is_neighbour = distance <= max(np.sort(distance)[:NEIGHBOUR_COUNT][-1], abs(code) / 10)
    # A value whose double is frequent too is a unit, such as 99 MET-minutes for a 30-minute walk.
    is_neighbour |= levels == 2 * code
    return bool(count > SPIKE_RATIO * level_counts[is_neighbour].max())
