"""Spellings of measurement units, and the conversions of the clinical scores' inputs."""

import re
from typing import NamedTuple

from riskbench.cohorts.tables.measurement_names import NAMES_BY_QUANTITY, normalize_unit
from riskbench.data.units import UNIT_PAIRS

#: In a map's `unit` column: a row without a unit, and a row with any unit or none.
NO_UNIT, ANY_UNIT = "none", "*"
#: OMOP's unit concepts, by id.
UNIT_CONCEPTS = {
    **{"8840": "mg/dL", "8753": "mmol/L", "8749": "umol/L", "8554": "%", "9579": "mmol/mol"},
    **{"8723": "mg/g", "44777612": "mg/mmol", "8876": "mm[Hg]", "9531": "kg/m2"},
    **{"8795": "mL/min", "9117": "mL/min/1.73m2", "720870": "mL/min/1.73m2"},
}
_SYNONYMS = {
    **dict.fromkeys(("", "0", "unk", "nomatchingconcept"), NO_UNIT),
    **{"ugmg": "mgg", "mcgmg": "mgg", "gmol": "mgmmol"},
}


class Conversion(NamedTuple):
    """A linear conversion of a recorded value: `factor` · value + `shift`."""

    factor: float = 1.0
    shift: float = 0.0


def format_unit_key(unit: str | None) -> str:
    """Return the canonical form of a UCUM code, a common spelling or an OMOP unit concept id.

    >>> [format_unit_key(unit) for unit in ("mm Hg", "8876", "µmol/L", "mg/g{creat}", None)]
    ['mmhg', 'mmhg', 'umoll', 'mgg', 'none']
    """
    text = (unit or "").removesuffix(".0")
    key = re.sub(r"(?<=[gl])crea?t?(inine)?$", "", normalize_unit(UNIT_CONCEPTS.get(text, text)))
    return _SYNONYMS.get(key, key)


def list_known_conversions(name: str) -> dict[str, Conversion]:
    """Return the conversions to the unit of the measurement `name`, by `format_unit_key`."""
    conversions = {name: Conversion()}
    for pair in UNIT_PAIRS.values():
        if name == pair.column:
            conversions[pair.other_column] = Conversion(pair.factor, pair.shift)
        elif name == pair.other_column:
            conversions[pair.column] = Conversion(1 / pair.factor, -pair.shift / pair.factor)
    return {
        unit: conversions[unit_name]
        for names in NAMES_BY_QUANTITY.values()
        for unit, unit_name in names.items()
        if unit and unit_name in conversions
    }
