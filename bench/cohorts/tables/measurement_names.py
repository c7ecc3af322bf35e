"""Resolution of each measurement row's name and optional unit to a name that includes the unit."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskbench.cohorts.tables.baseline import BINARY_COLUMNS
from riskbench.cohorts.tables.column_types import reject_nested_columns
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.core.patterns import match_patterns
from riskbench.data.units import PLAUSIBLE_RANGES, UNIT_PAIRS
from riskbench.io import limits, values
from riskbench.io.table import Table

#: A column that replaces `age`, and states that whole numbers in it were not rounded.
EXACT_AGE = "exact_age"
#: The table needs one column of each group.
REQUIRED_COLUMNS = (("name",), ("value",), ("id",), ("age", "date", EXACT_AGE))
UNIT_COLUMNS = ("unit", "units", "uom", "valueuom", "unit_name", "unit_source_value", "value_unit")
COLUMNS = tuple(chain(*REQUIRED_COLUMNS, UNIT_COLUMNS))


def normalize_unit(unit: str) -> str:
    """Return `unit` as it is written in a name: `µmol/L` is `umoll`, and `%` is `pct`."""
    text = unicodedata.normalize("NFKC", unit).lower().replace("μ", "u")
    return re.sub(r"[\W_]", "", re.sub("%|percent", "pct", text))


#: For each input of the clinical scores that has a unit, its name in each normalised unit.
NAMES_BY_QUANTITY = {
    **{
        re.sub("_(mgdl|pct|mg_g)$", "", pair.column): {
            normalize_unit(pair.unit): pair.column,
            normalize_unit(pair.other_unit): pair.other_column,
        }
        for pair in UNIT_PAIRS.values()
    },
    "sbp": {"mmhg": "sbp_mmhg"},
    "bmi": {"": "bmi", "kgm2": "bmi"},
    "egfr": dict.fromkeys(("", "mlmin173m2", "mlmin173", "mlmin"), "egfr"),
}
_QUANTITY_BY_NAME = {
    name: quantity
    for quantity, names in NAMES_BY_QUANTITY.items()
    for name in (quantity, *names.values())
}
_KNOWN_UNITS = {unit for names in NAMES_BY_QUANTITY.values() for unit in names} - {""}


class MeasurementNames(NamedTuple):
    """The name of each row, with sorted categories, and the categories that are in an unknown unit.

    The latter are labels for messages, such as `hdl in g/L`.
    """

    cells: pd.Categorical
    unknown_units: frozenset[str] = frozenset()


def is_binary_name(name: str) -> bool:
    """Return whether the measurement `name` is a known yes-or-no variable, such as `smoker`."""
    return bool(match_patterns(BINARY_COLUMNS, [name])[0])


def is_standard_name(name: str) -> bool:
    """Return whether riskbench defines `name`, so that it reveals nothing about a person."""
    return name in PLAUSIBLE_RANGES or name in BINARY_COLUMNS


def list_unrecognised_inputs(names: Iterable[str]) -> list[str]:
    """Return the `names` that start like an input of the scores but lack its unit, as `hdl`."""
    pattern = rf"({'|'.join(NAMES_BY_QUANTITY)})(_|$)"
    return [name for name in names if re.match(pattern, name) and not is_standard_name(name)]


def validate_layout(table_name: str, headers: Iterable[str]) -> None:
    """Raise `UserError` unless `headers` include the required columns, and one unit at most."""
    keys = list(filter(None, map(normalize_column_name, headers)))
    if absent := [options for options in REQUIRED_COLUMNS if set(keys).isdisjoint(options)]:
        raise UserError(
            f"{table_name} has no column {absent[0][0]!r}; its columns are: "
            f"{format_names(keys, 30) or 'none'}. It needs the long format, with one row per "
            "value: id, name, value, and age or date. Reshape a table with one column per "
            "measurement (pandas.melt, tidyr::pivot_longer), or list it in cohort.join if it has "
            "one row per person."
        )
    if len(unit_keys := [key for key in keys if key in UNIT_COLUMNS]) > 1:
        raise UserError(f"{table_name} has the unit columns {format_names(unit_keys)}. Keep one.")


def read_measurement_names(table: Table) -> MeasurementNames:
    """Return the normalised name of each row of `table`, with the unit column appended to it.

    Raises:
        UserError: The table is not in long format, has nested columns or too many names, or has a
            unit that contradicts its name.
    """
    validate_layout(table.name, table.columns)
    reject_nested_columns(table, COLUMNS)
    names = values.to_categorical(table["name"])
    limits.MEASUREMENT_NAMES.validate_count(table.name, len(names.categories))
    names = values.map_categories(names, normalize_column_name)
    if not (unit_key := next((key for key in UNIT_COLUMNS if key in table), None)):
        return MeasurementNames(names)
    units = values.to_categorical(table[unit_key])
    name_labels, unit_labels = ["", *names.categories], ["", *units.categories]
    pair_index, pairs = pd.factorize(
        (names.codes.astype(np.int64) + 1) * len(unit_labels) + units.codes + 1
    )
    limits.MEASUREMENT_NAMES.validate_count(table.name, len(pairs))
    labels, unknown_units = list[str | None](), set[str]()
    for index, pair in enumerate(pairs.tolist()):
        name, unit = name_labels[pair // len(unit_labels)], unit_labels[pair % len(unit_labels)]
        if _is_contradictory(name, normalize_unit(unit)):
            table.reject_rows(
                unit_key,
                pair_index == index,
                f"a unit that contradicts the name {name!r}",
                "Correct the name or the unit, or remove the unit from the name.",
            )
        if (label := name and _append_unit(name, normalize_unit(unit))) is None:
            unknown_units.add(label := f"{name} in {unit or 'no unit'}")
        labels.append(label or None)
    return MeasurementNames(pd.Categorical(labels).take(pair_index), frozenset(unknown_units))


def _find_unit_suffix(name: str, units: Iterable[str]) -> str | None:
    """Return the longest of the normalised `units` that the last words of `name` spell, or None."""
    words = name.split("_")
    suffixes = (normalize_unit("".join(words[start:])) for start in range(1, len(words)))
    return next((suffix for suffix in suffixes if suffix in units), None)


def _is_contradictory(name: str, unit: str) -> bool:
    return unit in _KNOWN_UNITS and _find_unit_suffix(name, _KNOWN_UNITS) not in (None, unit)


def _append_unit(name: str, unit: str) -> str | None:
    """Return the name of `name` in the normalised `unit`; None if its quantity has no such unit."""
    if quantity := _QUANTITY_BY_NAME.get(name):
        return NAMES_BY_QUANTITY[quantity].get(unit) if unit or name == quantity else name
    is_complete = not unit or is_standard_name(name) or _find_unit_suffix(name, [unit])
    return name if is_complete else f"{name}_{unit}"
