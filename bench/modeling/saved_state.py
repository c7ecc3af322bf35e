"""A fitted model's state as JSON values and named arrays, which hold no code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskbench.core.errors import UserError
from riskbench.data.covariates import Covariates
from riskbench.data.endpoint import Endpoint
from riskbench.data.measurement_features import MeasurementFeatures
from riskbench.data.query import Query, Window
from riskbench.data.record_start import RecordStart
from riskbench.modeling.recalibration import Recalibration

#: What `Saveable.export_state` returns. Its docstring lists the values that are allowed.
SavedState = dict[str, Any]
NamedArrays = dict[str, NDArray[Any]]

TYPE_KEY = "$type"
#: These names, and the fields of these classes, are part of the file format.
RECORD_TYPES: dict[str, type] = {
    "Covariates": Covariates,
    "Endpoint": Endpoint,
    "MeasurementFeatures": MeasurementFeatures,
    "Query": Query,
    "Recalibration": Recalibration,
    "RecordStart": RecordStart,
    "Window": Window,
}
_NAMES_BY_TYPE = {record_type: name for name, record_type in RECORD_TYPES.items()}


@dataclass(frozen=True)
class NestedModel:
    """A model inside another: its class's `storage_name`, and its `state`."""

    storage_name: str
    state: SavedState


def encode_state(
    value: object, arrays: NamedArrays, export_model: Callable[[object], NestedModel | None]
) -> Any:
    """Return `value` as JSON values, and add its arrays to `arrays`.

    `export_model` returns the state of a value that is a model, and None for any other value.

    Raises:
        UserError: If `value` holds a type that cannot be saved.
    """

    def encode(item: Any) -> Any:
        if isinstance(item, np.generic):
            item = item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
            arrays[key := str(len(arrays))] = item.copy("C")
            return {TYPE_KEY: "array", "key": key}
        if name := _NAMES_BY_TYPE.get(type(item)):
            keys = [field.name for field in fields(item)] if is_dataclass(item) else item._fields
            return {TYPE_KEY: name, **{key: encode(getattr(item, key)) for key in keys}}
        if isinstance(item, list):
            return list(map(encode, item))
        if isinstance(item, tuple):
            return {TYPE_KEY: "tuple", "items": list(map(encode, item))}
        if isinstance(item, Mapping):
            # Pairs keep the order of the keys, which JSON objects need not.
            return {TYPE_KEY: "dict", "items": [list(map(encode, pair)) for pair in item.items()]}
        if (model := export_model(item)) is not None:
            return {TYPE_KEY: "model", "name": model.storage_name, "state": encode(model.state)}
        kind = f"an array of {item.dtype}" if isinstance(item, np.ndarray) else type(item).__name__
        raise UserError(
            f"export_state returned {kind}, which cannot be saved. Convert it to numbers, text, "
            "lists, tuples, dicts or numeric NumPy arrays."
        )

    return encode(value)


def decode_state(
    value: Any, arrays: NamedArrays, import_model: Callable[[NestedModel], object]
) -> Any:
    """Invert `encode_state`. `import_model` rebuilds each nested model.

    Each call returns its own copies of `arrays`.
    """

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(decode, item))
        if not isinstance(item, dict):
            return item
        match item[TYPE_KEY]:
            case "array":
                return arrays[item["key"]].copy()
            case "tuple":
                return tuple(decode(item["items"]))
            case "dict":
                return dict(decode(item["items"]))
            case "model":
                return import_model(NestedModel(item["name"], decode(item["state"])))
        return RECORD_TYPES[item[TYPE_KEY]](
            **{key: decode(field) for key, field in item.items() if key != TYPE_KEY}
        )

    return decode(value)
