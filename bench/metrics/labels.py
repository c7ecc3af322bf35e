"""Labels of thresholds, and of the intervals that they define."""

from collections.abc import Sequence
from itertools import pairwise


def format_percentage(probability: float) -> str:
    """Return `probability` as a percentage without trailing zeros, such as "7.5%"."""
    return f"{100 * probability:.12g}%"


def label_intervals(limits: Sequence[str]) -> list[str]:
    """Return the labels of the left-closed intervals around one or more increasing `limits`.

    >>> label_intervals(["50", "60"])
    ['<50', '50 to <60', '≥60']
    """
    interior = [f"{lower} to <{upper}" for lower, upper in pairwise(limits)]
    return [f"<{limits[0]}", *interior, f"≥{limits[-1]}"]
