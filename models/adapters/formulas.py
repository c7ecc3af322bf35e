"""Adapts lifelines formulas to prediction outside the range of the training set."""

import re
from collections.abc import Mapping
from typing import Any

# The arguments of a `bs(...)` call, with one level of nested parentheses.
_SPLINE_CALL = re.compile(r"(?<![\w.])bs\(((?:[^()]|\([^()]*\))*)\)")


def clip_splines(formula: Any) -> Any:
    """Return `formula` with `extrapolation='clip'` in each B-spline that sets no extrapolation.

    By default `bs` raises an error beyond its boundary knots, which the oldest held-out person or
    a later cut-off exceeds. `formula` may be a mapping of formulas; any other value is unchanged.

    >>> clip_splines("bs(age, df=4) + sex")
    "bs(age, df=4, extrapolation='clip') + sex"
    """
    if isinstance(formula, Mapping):
        return {name: clip_splines(value) for name, value in formula.items()}
    return _SPLINE_CALL.sub(_add_extrapolation, formula) if isinstance(formula, str) else formula


def _add_extrapolation(call: re.Match[str]) -> str:
    if "extrapolation" in call[1]:
        return call[0]
    return f"bs({call[1].rstrip(', ')}, extrapolation='clip')"
