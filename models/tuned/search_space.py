"""The candidate settings of a grid or a random search, and the models that they define."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from riskbench import RiskModel, UserError, format_names, validate_integer, validate_number

ModelFactory = Callable[..., RiskModel]
Settings = dict[str, Any]

DISTRIBUTIONS = ("uniform", "log_uniform", "integer")
MAX_CANDIDATES, DEFAULT_SAMPLES = 1000, 20
# Draws are rounded, so that the settings in the results reproduce a candidate exactly.
SIGNIFICANT_DIGITS = 4
_MAX_DRAWS_PER_SAMPLE = 100


@dataclass(frozen=True)
class Range:
    """The inclusive range `low` to `high` of a parameter, with one of `DISTRIBUTIONS`."""

    distribution: str
    low: float
    high: float

    def compute_quantile(self, probability: float) -> float:
        """Return the value at `probability`, in [0, 1)."""
        if self.distribution == "integer":
            return int(self.low) + int(probability * (self.high - self.low + 1))
        if self.distribution == "uniform":
            value = self.low + probability * (self.high - self.low)
        else:
            value = self.low * (self.high / self.low) ** probability
        return min(max(float(f"{value:.{SIGNIFICANT_DIGITS}g}"), self.low), self.high)


def list_settings(grid: Mapping[str, Any], samples: int | None, seed: int) -> list[Settings]:
    """Return each candidate's settings: all combinations of `grid`, or `samples` distinct draws.

    Raises:
        UserError: If `grid` is invalid, or has over `MAX_CANDIDATES` combinations to search.
    """
    if not isinstance(grid, Mapping) or not grid:
        raise UserError(
            f"grid must map parameters to values, as in {{ridge:[0,10,100]}}; not {grid!r}."
        )
    if samples is not None:
        validate_integer("samples", samples, 1, MAX_CANDIDATES)
    space = dict(_parse_grid(grid))
    choices = [values for values in space.values() if not isinstance(values, Range)]
    size = math.prod(map(len, choices)) if len(choices) == len(space) else math.inf
    if samples is None and MAX_CANDIDATES < size < math.inf:
        raise UserError(
            f"grid has {size:,} combinations, more than {MAX_CANDIDATES:,}. Set samples to search "
            "a random subset."
        )
    if size <= (samples or MAX_CANDIDATES):
        return [dict(zip(space, values, strict=True)) for values in product(*choices)]
    samples, rng = samples or DEFAULT_SAMPLES, np.random.default_rng(seed)
    draws: dict[tuple[float, ...], Settings] = {}
    for _ in range(samples * _MAX_DRAWS_PER_SAMPLE):
        key, settings = list[float](), Settings()
        for name, values in sorted(space.items()):
            if isinstance(values, Range):
                key.append(values.compute_quantile(rng.random()))
                settings[name] = key[-1]
            else:
                key.append(index := int(rng.integers(len(values))))
                settings[name] = values[index]
        draws[tuple(key)] = settings
        if len(draws) == samples:
            break
    return list(draws.values())


def build_candidate(factory: ModelFactory, settings: Settings) -> RiskModel:
    """Return the model of `factory` with `settings`, in which `a.b` is `b` of its argument `a`.

    Raises:
        UserError: If a parameter does not exist, or the model rejects a value.
    """
    parameters = inspect.signature(factory).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments = deepcopy(factory.keywords) if isinstance(factory, partial) else {}
    # An argument is replaced before any of its own parameters is.
    for name, value in sorted(settings.items()):
        head, *path = re.split(r"\.|__", name)
        if head not in parameters and not takes_any:
            raise _describe_unknown(name, head, list(parameters))
        if path and head not in arguments and head in parameters:
            arguments[head] = deepcopy(parameters[head].default)
        arguments[head] = _replace_nested(name, arguments.get(head), path, deepcopy(value))
    try:
        model = factory(**arguments)
    except UserError as error:
        raise UserError(f"grid: with {format_settings(settings)}, {error}") from error
    if not isinstance(model, RiskModel):
        raise UserError(f"model must create a riskbench.RiskModel, not {model!r}.")
    return model


def format_settings(settings: Mapping[str, object]) -> str:
    """Return `settings` as text, such as `ridge=10, ties=efron`."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _parse_grid(
    grid: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Sequence[Any] | Range]]:
    """Yield each parameter's dotted name, with its values or its range."""
    for key, values in grid.items():
        name = f"{prefix}{key}"
        if isinstance(values, np.ndarray):
            values = values.tolist()
        if isinstance(values, Mapping) and len(values) == 1 and set(values) <= set(DISTRIBUTIONS):
            yield name, _parse_range(name, *next(iter(values.items())))
        elif isinstance(values, Mapping) and values:
            yield from _parse_grid(values, f"{name}.")
        elif isinstance(values, Sequence) and not isinstance(values, str) and values:
            yield name, values
        else:
            raise UserError(
                f"grid.{name} must be a list of values, or a range such as {{uniform:[0,1]}}, "
                f"{{log_uniform:[0.01,10]}} or {{integer:[2,8]}}; not {values!r}."
            )


def _parse_range(name: str, distribution: str, limits: Any) -> Range:
    setting = f"grid.{name}.{distribution}"
    if not isinstance(limits, Sequence) or len(limits) != 2:
        raise UserError(f"{setting} must be [low,high], not {limits!r}.")
    for limit in limits:
        if distribution == "integer":
            validate_integer(f"Each limit of {setting}", limit, -(2**53))
        validate_number(f"Each limit of {setting}", limit, -math.inf)
    low, high = limits
    if low >= high or (distribution == "log_uniform" and low <= 0):
        lower_bound = "0 < " * (distribution == "log_uniform")
        raise UserError(f"{setting} needs {lower_bound}low < high, not [{low},{high}].")
    return Range(distribution, low, high)


def _replace_nested(name: str, owner: Any, path: Sequence[str], value: object) -> Any:
    """Return `owner` with `value` at `path`, or `value` if `path` is empty. It may modify `owner`.

    `owner` is a mapping, an estimator with `set_params`, or one whose attributes are its settings.
    """
    if not path:
        return value
    if hasattr(owner, "set_params"):
        if (key := "__".join(path)) not in owner.get_params():
            raise _describe_unknown(name, key, list(owner.get_params()))
        return owner.set_params(**{key: value})
    if isinstance(owner, RiskModel) or not (isinstance(owner, dict) or hasattr(owner, "fit")):
        raise UserError(
            f"grid.{name}: {path[0]} cannot be set in {type(owner).__name__}, only in an estimator "
            f"or a mapping, and the only ranges are {', '.join(DISTRIBUTIONS)}."
        )
    entries = owner if isinstance(owner, dict) else vars(owner)
    if path[0] not in entries:
        raise _describe_unknown(name, path[0], [key for key in entries if key[0] != "_"])
    entries[path[0]] = _replace_nested(name, entries[path[0]], path[1:], value)
    return owner


def _describe_unknown(name: str, key: str, valid_names: list[str]) -> UserError:
    matches = get_close_matches(key, valid_names, 1)
    hint = f"Did you mean {matches[0]}?" if matches else f"It has {format_names(valid_names, 30)}."
    return UserError(f"grid.{name}: the model has no parameter {key}. {hint}")
