"""Point estimates with influence-function standard errors and confidence intervals."""

from dataclasses import dataclass, field, replace
from math import nan, sqrt
from typing import Literal, Self

import numpy as np
from scipy.special import expit, logit, ndtri

from riskbench.core.arrays import Floats

Scale = Literal["identity", "log", "logit"]

Z_95 = float(ndtri(0.975))
FEW_CASES = 10
FEW_CASES_NOTE = "few cases, so the interval is rough"
ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its uncertainty. Undefined fields are NaN.

    Attributes:
        value: The point estimate.
        se: Its standard error.
        lower: The lower 95% confidence limit.
        upper: The upper 95% confidence limit.
        note: Reasons for undefined fields, and caveats, separated by "; ".
        p_value: The two-sided p-value. Only a `difference` or an NRI has one.
        influence: Each person's influence, shape (people,). `se`² is its sum of squares.
        scale: The scale on which the confidence interval is symmetric.
        is_pairable: Whether, though it has no interval, its difference from an estimate with a
            positive standard error has one.
    """

    value: float = nan
    se: float = nan
    lower: float = nan
    upper: float = nan
    note: str = ""
    p_value: float = nan
    influence: Floats | None = field(default=None, repr=False, compare=False)
    scale: Scale = field(default="identity", repr=False)
    is_pairable: bool = field(default=False, repr=False)

    @classmethod
    def from_influence(cls, value: float, influence: Floats, scale: Scale = "identity") -> Self:
        """Return `value` with a Wald interval on `scale`, from `influence` (people,).

        A value on the boundary of the log or logit scale has no standard error or interval.
        """
        value, se = float(value), float(np.linalg.norm(influence))
        margins = np.array([-Z_95 * se, Z_95 * se])
        if scale == "identity":
            lower, upper = value + margins
        elif value <= 0 or (scale == "logit" and value >= 1 - ROUNDING_TOLERANCE):
            note = "no interval at the end of the range"
            return cls(float(value > 0), note=note, influence=influence, scale=scale)
        elif scale == "log":
            lower, upper = value * np.exp(margins / value)
        else:
            lower, upper = expit(logit(value) + margins / (value * (1 - value)))
        return cls(value, se, float(lower), float(upper), influence=influence, scale=scale)

    @classmethod
    def from_proportion(cls, value: float, influence: Floats, sample_size: float) -> Self:
        """Return the proportion `value` with an interval on the logit scale.

        At 0 and 1 the standard error is 0, and the interval is Wilson's for `sample_size` people.
        """
        if 0 < value < 1 - ROUNDING_TOLERANCE:
            return cls.from_influence(value, influence, "logit")
        margin = compute_wilson_margin(sample_size)
        lower, upper = (1 - margin, 1.0) if value else (0.0, margin)
        return cls(float(value > 0), 0.0, lower, upper, influence=influence, scale="logit")

    def with_notes(self, *notes: str) -> Self:
        """Return a copy with `notes` appended, omitting empty and duplicate ones."""
        if not any(notes):
            return self
        parts = [part for note in (self.note, *notes) for part in note.split("; ") if part]
        return replace(self, note="; ".join(dict.fromkeys(parts)))

    def drop_interval(self, reason: str) -> Self:
        """Return a copy with no standard error or interval, and `reason` as its note."""
        return replace(self, se=nan, lower=nan, upper=nan, note=f"no interval: {reason}")

    def flag_few_cases(self, case_count: int, *, min_cases: int = 2) -> Self:
        """Drop the interval below `min_cases` cases, and add a caveat below `FEW_CASES`."""
        if case_count < min_cases:
            return self.drop_interval("one case" if case_count else "no cases")
        if case_count < FEW_CASES and np.isfinite(self.se):
            return self.with_notes(FEW_CASES_NOTE)
        return self


def compute_wilson_margin(sample_size: float) -> float:
    """Return Wilson's upper 95% limit for a proportion observed to be 0 in `sample_size` people."""
    return Z_95**2 / (sample_size + Z_95**2)


def compute_bessel_factor(sample_size: int) -> float:
    """Return √(n / (n − 1)), Bessel's correction to a standard error, for n = `sample_size`."""
    return sqrt(sample_size / max(sample_size - 1, 1))
