"""Numbers as text, with no digit that disclosure control has rounded away."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskbench.disclosure.rules import DisclosureRule

#: The significant figures that a report keeps of an O/E ratio, a calibration slope or a mean.
SIGNIFICANT_DIGITS = 3


def count_decimals(value: float, digits: int) -> int:
    """Return the decimal place of the last of `digits` significant figures; -1 is the tens."""
    return digits - 1 - int(f"{value:.{digits - 1}e}".partition("e")[2])


def format_significant(
    value: float, digits: int = SIGNIFICANT_DIGITS, max_decimals: int = 6
) -> str:
    """Return `value` with at most `digits` significant figures and `max_decimals` decimals.

    Scientific notation is used where zeros would pad the integer part. NaN gives "".
    """
    if not math.isfinite(value):
        return "" if math.isnan(value) else f"{value}"
    decimals = count_decimals(value, digits)
    if decimals < 0:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{min(decimals, max_decimals)}f}"


def format_ratios(values: "pd.Series[float]") -> "pd.Series[str]":
    """Return O/E ratios or calibration slopes as text, with at most two decimals."""
    return values.astype(float).map(lambda value: format_significant(value, max_decimals=2))


def format_mean_sd(mean: float, sd: float, *, is_rounded: bool) -> str:
    """Return "mean ± SD", to the decimals that give the larger three significant figures."""
    decimals = count_decimals(max(abs(mean), sd), SIGNIFICANT_DIGITS)
    if decimals < 0 and is_rounded:
        return f"{format_significant(mean)} ± {format_significant(sd)}"
    return f"{mean:,.{max(decimals, 0)}f} ± {sd:,.{max(decimals, 0)}f}"


def format_percentages(counts: Sequence[float], rule: DisclosureRule) -> list[str]:
    """Return each level's percentage of the sum of `counts`, so that they add up to 100.

    `counts` are as `rule` rounded them, with NaN where hidden. There is a decimal only if that
    rounding leaves one. All are "" if the hidden counts could move the last digit.
    """
    values = np.array(counts, float)
    is_shown = ~np.isnan(values)
    total, hidden_bound = values[is_shown].sum(), rule.hide_up_to * (~is_shown).sum()
    decimals = int(not rule.hide_up_to or total >= 1000 * rule.rounding_step)
    unit_count = 100 * 10**decimals
    if not total or hidden_bound * unit_count > total:
        return [""] * len(values)
    # The largest remainder method.
    quotas = np.nan_to_num(values) * unit_count / total
    units = np.floor(quotas)
    units[np.argsort(units - quotas, kind="stable")[: round(unit_count - units.sum())]] += 1
    return [
        f"{unit / 10**decimals:.{decimals}f}%" if is_visible else ""
        for unit, is_visible in zip(units, is_shown, strict=True)
    ]
