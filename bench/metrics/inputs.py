"""Validation of the metrics' array arguments. Failures raise `UserError` naming the argument."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError


def validate_numbers(name: str, values: ArrayLike, length: int | None = None) -> Floats:
    """Return `values` as a vector of finite float64, checking its `length` if one is given."""
    try:
        vector = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"`{name}` must be numbers ({error}).") from error
    _require_vector(name, vector.shape, length)
    require_all(name, np.isfinite(vector), "be finite and not missing")
    return vector


def validate_probabilities(name: str, values: ArrayLike, length: int) -> Floats:
    """Return `values` as a float64 vector of `length` probabilities in [0, 1]."""
    vector = validate_numbers(name, values, length)
    require_all(name, (vector >= 0) & (vector <= 1), "lie in [0, 1]")
    return vector


def validate_thresholds(thresholds: ArrayLike) -> Floats:
    """Return `thresholds` as a float64 vector of probabilities in [0, 1)."""
    values = validate_numbers("threshold", thresholds)
    rule = "lie in [0, 1), as a probability: 7.5% is 0.075"
    require_all("threshold", (values >= 0) & (values < 1), rule)
    return values


def encode_groups(groups: ArrayLike | None, length: int) -> Ints:
    """Return `length` labels of any type as integers in [0, `length`). None is a single group."""
    if groups is None:
        return np.zeros(length, dtype=np.uint8)
    labels = np.asarray(groups)
    _require_vector("groups", labels.shape, length)
    if length and labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < length:
        return labels
    codes, _ = pd.factorize(labels)
    require_all("groups", codes >= 0, "not be missing")
    return codes


def require_all(name: str, is_valid: Bools, rule: str) -> None:
    """Raise `UserError` unless all of `is_valid` is true. `rule` completes "`name` must ..."."""
    if not is_valid.all():
        raise UserError(
            f"`{name}` must {rule}. {np.count_nonzero(~is_valid):,} of its {len(is_valid):,} "
            f"values break this rule, the first at position {np.argmin(is_valid)}."
        )


def _require_vector(name: str, shape: tuple[int, ...], length: int | None) -> None:
    if len(shape) != 1 or length not in (None, shape[0]):
        length_text = "" if length is None else f" of length {length:,}"
        raise UserError(f"`{name}` must be a vector{length_text}, but its shape is {shape}.")
