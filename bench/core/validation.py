"""Validation of settings. Each function raises a `UserError` that names the setting."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real

from riskbench.core.errors import UserError


def validate_integer(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    """Require the setting `name` to be an integer, not a bool, in [`minimum`, `maximum`]."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) <= maximum
    ):
        bounds = (
            f"of at least {minimum:,}"
            if maximum == math.inf
            else f"from {minimum:,} to {maximum:,}"
        )
        raise UserError(f"{name} must be an integer {bounds}, not {value!r}.")


def validate_number(
    name: str, value: object, minimum: float = 0, maximum: float = math.inf
) -> None:
    """Require the setting `name` to be a finite number in [`minimum`, `maximum`]."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and isinstance(value, Real) and minimum <= float(value) <= maximum):
        bounds = (
            f"of at least {minimum:g}"
            if maximum == math.inf
            else f"from {minimum:g} to {maximum:g}"
        )
        raise UserError(f"{name} must be a number {bounds}, not {value!r}.")


def validate_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Require the setting `name` to equal one of `choices`, in both value and type."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        choice_names = ", ".join(
            str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in choices
        )
        raise UserError(f"{name} must be one of {choice_names}; not {value!r}.")


def validate_list(
    name: str, value: object, item_type: type = object, *, allow_empty: bool = True
) -> None:
    """Require the setting `name` to be a sequence of `item_type`, and not a string."""
    if not isinstance(value, Sequence) or isinstance(value, str):
        example = "" if value is None or isinstance(value, bool) else value
        raise UserError(f"{name} must be a list in square brackets, such as [{example}].")
    if not (allow_empty or value):
        raise UserError(f"{name} must not be empty.")
    for item in value:
        if not isinstance(item, item_type):
            raise UserError(f"{name} must list names, not {item!r}.")
