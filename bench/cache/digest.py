"""Digests of Python values, which are the same in every process."""

import copyreg
import hashlib
import sys
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import PurePath
from types import FunctionType, MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskbench.data.cohort import Cohort
from riskbench.modeling.model import RiskModel

SCALAR_TYPES = {type(None), type(...), bool, int, float, complex, str, bytes}


class UncacheableError(Exception):
    """No safe cache key can be computed. The message gives the reason."""


class Definition(NamedTuple):
    """A class or function, by its module and qualified name."""

    module_name: str
    name: str


def compute_digest(*values: object) -> str:
    """Return the hexadecimal SHA-256 digest of `values`, or raise `UncacheableError`."""
    return Digest(values).hex


def compute_cohort_digest(cohort: Cohort) -> str:
    """Return the digest of `cohort` without its `records`, which no model or metric receives."""
    return compute_digest(replace(cohort, records=None))


class Digest:
    """Hashes the data in `value`, traversed as by a deep copy. Code is hashed by name only.

    Attributes:
        hex: The hexadecimal SHA-256 digest.
        definitions_by_model: Each `RiskModel` in `value`, with the classes and functions that it
            references outside any nested model, including its own class and base classes.
    """

    def __init__(self, value: object) -> None:
        self.definitions_by_model: list[tuple[RiskModel, list[Definition]]] = []
        self._definitions: list[Definition] = []
        self._hash = hashlib.sha256()
        # The objects are referenced, so that their ids are not reused.
        self._seen: dict[int, tuple[int, object]] = {}
        try:
            self._add_value(value)
        except RecursionError as error:
            raise UncacheableError("its attributes are nested too deeply to hash") from error
        self.hex = self._hash.hexdigest()

    def _update_hash(self, *scalars: object) -> None:
        self._hash.update(ascii(scalars).encode())

    def _add_value(self, value: Any) -> None:
        value_type = type(value)
        if value_type in SCALAR_TYPES or isinstance(value, PurePath):
            self._update_hash(value)
        elif value_type is tuple:
            self._add_items(value)
        elif value_type in (set, frozenset):
            self._add_items([value_type, *sorted(value, key=compute_digest)])
        elif isinstance(value, np.dtype):
            self._update_hash(repr(value))
        elif isinstance(value, type | FunctionType):
            self._add_definition(value)
        elif id(value) in self._seen:
            self._update_hash("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            outer_definitions = self._definitions
            if isinstance(value, RiskModel):
                self._definitions = []
                self.definitions_by_model.append((value, self._definitions))
            self._add_definition(value_type)
            self._add_object(value)
            self._definitions = outer_definitions

    def _add_items(self, values: Any) -> None:
        self._update_hash("items", len(values))
        for value in values:
            self._add_value(value)

    def _add_definition(self, value: type | FunctionType) -> None:
        if isinstance(value, FunctionType) and not _is_importable(value):
            raise UncacheableError(
                f"it holds {value.__qualname__}, which is not a top-level function of a module"
            )
        self._update_hash(value.__module__, value.__qualname__)
        for definition in value.__mro__ if isinstance(value, type) else [value]:
            self._definitions.append(Definition(definition.__module__, definition.__qualname__))

    def _add_object(self, value: Any) -> None:
        value_type, torch = type(value), sys.modules.get("torch")
        if value_type is list:
            self._add_items(value)
        elif value_type in (dict, MappingProxyType):
            self._add_items(list(value.items()))
        elif value_type in (np.ndarray, np.memmap):
            self._add_array(value)
        elif isinstance(value, pd.DataFrame):
            self._add_items([value.columns, value.index, *(column for _, column in value.items())])
        elif isinstance(value, pd.Series | pd.Index):
            index = value.index if isinstance(value, pd.Series) else None
            levels = getattr(value.dtype, "categories", None)
            self._add_items([value.name, str(value.dtype), index, levels, value.to_numpy()])
        elif torch and isinstance(value, torch.Tensor):
            dense = value.detach().cpu().to_dense().contiguous()
            self._update_hash(
                str(value.dtype), str(value.layout), tuple(value.shape), value.requires_grad
            )
            self._add_array(dense.reshape(-1).view(torch.uint8).numpy())
        else:
            self._add_items(_reduce_object(value))

    def _add_array(self, array: Any) -> None:
        self._update_hash(repr(array.dtype), array.shape)
        if not array.dtype.hasobject:
            self._hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        elif set(map(type, items := array.ravel().tolist())) <= SCALAR_TYPES | {type(pd.NA)}:
            self._update_hash(items)
        else:
            self._add_items(items)


def _is_importable(function: FunctionType) -> bool:
    """Return whether the function's name resolves to it, unlike a lambda's or a closure's."""
    module: object = sys.modules.get(function.__module__)
    names = function.__qualname__.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), names, module) is function


def _reduce_object(value: Any) -> list[object]:
    """Return the constructor, arguments and state from which `copy.deepcopy` rebuilds `value`."""
    value_type = type(value)
    try:
        reducer = copyreg.dispatch_table.get(value_type)
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        raise UncacheableError(
            f"it holds a {value_type.__name__}, which cannot be hashed"
        ) from error
    if isinstance(parts, str):
        return [getattr(value, "__module__", None), parts, getattr(value, "__wrapped__", None)]
    constructor, arguments, state, items, pairs = (*parts, None, None, None)[:5]
    if type(state) is dict:
        state = {
            name: attribute
            for name, attribute in state.items()
            if not isinstance(getattr(value_type, str(name), None), cached_property)
        }
    return [constructor, arguments, state, list(items or ()), list(pairs or ())]
