"""The map from a health-record database's concepts and units to named measurements."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from riskbench.cohorts.ehr.units import (
    ANY_UNIT,
    NO_UNIT,
    Conversion,
    format_unit_key,
    list_known_conversions,
)
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.core.validation import validate_choice, validate_integer
from riskbench.data import icd
from riskbench.io import values
from riskbench.io.table import ParseOptions, Table, validate_optional_choice
from riskbench.io.table_files import hash_file, read_table, require_file

DEFAULT_MAP = Path(__file__).with_name("data") / "measurement_map.csv"
CONCEPT_PREFIX = "concept/"
_COLUMNS = ("name", "kind", "concept_id", "code", "unit", "factor", "shift", "value", "label")
_MAX_EXPOSURE_DAYS = 36_525


class Kind(StrEnum):
    """What a row of the map matches: a test result or an answer, a drug, or a diagnosis."""

    RESULT = auto()
    DRUG = auto()
    DIAGNOSIS = auto()


@dataclass(frozen=True, eq=False)
class ResultRule:
    """How the rows of one concept are read.

    Attributes:
        name: The measurement.
        conversions: The conversion of a number, by canonical unit. Empty for a question, whose
            value is that of its answer, and for a finding.
        value: The value that the concept itself states, if it is a finding such as "ex-smoker".
    """

    name: str
    conversions: dict[str, Conversion]
    value: float | None = None


@dataclass(frozen=True, eq=False)
class DrugClass:
    """The drugs that count as one exposure: their `keys`, and their `ingredients`' names."""

    keys: set[str] = field(default_factory=set)
    ingredients: set[str] = field(default_factory=set)


class _MapRow(NamedTuple):
    """A row of a map file. `keys` are its concept id and code, as `MeasurementMap` indexes them."""

    name: str
    kind: str | None
    keys: tuple[str, ...]
    code: str | None
    unit: str | None
    conversion: Conversion
    value: float | None
    label: str | None


@dataclass(frozen=True, eq=False)
class MeasurementMap:
    """What to read as measurements. A key is from `format_concept_key` or `format_code_key`.

    Attributes:
        results: The rule of each key.
        answers: By measurement, the value of each answer's key or lower-case label.
        drugs: The drugs of each exposure.
        diagnoses: The (vocabulary, code prefix) pairs of each condition.
        custom_names: The measurements that the user's file names.
        custom_codes: The codes in the user's file that state a vocabulary, such as `loinc/2571-8`.
        hashes: The hash of that file, by name.
        exposure_days: The number of days for which a drug record counts as current exposure.
        is_required: Whether a table that cannot be read is an error, rather than a note.
    """

    results: dict[str, ResultRule] = field(default_factory=dict)
    answers: dict[str, dict[str, float]] = field(default_factory=dict)
    drugs: dict[str, DrugClass] = field(default_factory=dict)
    diagnoses: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    custom_names: frozenset[str] = frozenset()
    custom_codes: frozenset[str] = frozenset()
    hashes: dict[str, str] = field(default_factory=dict)
    exposure_days: int = 365
    is_required: bool = False

    @classmethod
    def extract_from_settings(
        cls,
        *,
        read_measurements: bool | None = None,
        measurement_map: str | Path | None = None,
        default_map: bool = True,
        exposure_days: int = 365,
        **other_settings: Any,
    ) -> tuple[Self | None, dict[str, Any]]:
        """Return the map that a reader's settings specify, or None, and the `other_settings`.

        Args:
            read_measurements: False reads none. True requires each table that exists to be
                readable, as a `measurement_map` does. None skips such a table, with a note.
            measurement_map: A file whose rows extend and override the default map.
            default_map: Whether the default map applies.
            exposure_days: The number of days for which a drug record counts as current exposure.
            **other_settings: Returned unchanged. `encoding` also applies to `measurement_map`.

        Raises:
            UserError: A setting or a row of the file is invalid.
        """
        validate_optional_choice("cohort.read_measurements", read_measurements, (True, False))
        validate_choice("cohort.default_map", default_map, (True, False))
        validate_integer("cohort.exposure_days", exposure_days, 1, _MAX_EXPOSURE_DAYS)
        if read_measurements is False:
            return None, other_settings
        custom_rows: list[_MapRow] = []
        hashes = {}
        if measurement_map is not None:
            path = require_file("cohort.measurement_map", measurement_map)
            options = ParseOptions(
                decimal=other_settings.get("decimal"), encoding=other_settings.get("encoding")
            )
            custom_rows = list(_iter_rows(path, options))
            hashes[f"measurement_map/{path.name}"] = hash_file(path)
        default_rows = list(_iter_rows(DEFAULT_MAP, ParseOptions())) if default_map else []
        result = cls(
            custom_names=frozenset(row.name for row in custom_rows),
            custom_codes=frozenset(
                format_code_key(row.code) for row in custom_rows if row.code and "/" in row.code
            ),
            hashes=hashes,
            exposure_days=exposure_days,
            is_required=bool(read_measurements) or measurement_map is not None,
        )
        result._add_rows(default_rows, custom_rows)
        return result, other_settings

    def _add_rows(self, default_rows: list[_MapRow], custom_rows: list[_MapRow]) -> None:
        rows = [*default_rows, *custom_rows]
        kinds = _resolve_kinds(rows)
        conversions = {name: list_known_conversions(name) for name in kinds}
        for row in rows:
            if row.unit and not row.keys:
                conversions[row.name][row.unit] = row.conversion
            if kinds[row.name] == Kind.DRUG:
                drug_class = self.drugs.setdefault(row.name, DrugClass())
                drug_class.keys.update(row.keys)
                drug_class.ingredients.update([row.label.lower()] if row.label else [])
            elif kinds[row.name] == Kind.DIAGNOSIS:
                self.diagnoses.setdefault(row.name, []).append(_parse_diagnosis_code(row))
            elif row.value is not None:
                keys = (*row.keys, *([row.label.lower()] if row.label else []))
                self.answers.setdefault(row.name, {}).update(dict.fromkeys(keys, row.value))
        for file_rows in (default_rows, custom_rows):
            result_rows = [row for row in file_rows if kinds[row.name] == Kind.RESULT]
            for key, rule in _build_result_rules(result_rows, conversions).items():
                if not rule.conversions and rule.name not in self.answers:
                    raise UserError(
                        f"cohort.measurement_map gives no unit for {key}, as {rule.name}. State "
                        "the unit of its values, `none` if they have none, or `*` to accept any."
                    )
                self.results[key] = rule


def format_concept_key(concept_id: str) -> str:
    """Return the map's key for an OMOP concept id, which may be written as a float."""
    return CONCEPT_PREFIX + concept_id.removesuffix(".0")


@lru_cache(maxsize=1 << 18)  # every batch of a table repeats its codes
def format_code_key(code: str) -> str:
    """Return the map's key for `code`, so that `LOINC//2093-3` equals `loinc/2093-3`."""
    return re.sub("/+", "/", code.lower())


def _iter_rows(path: Path, parse_options: ParseOptions) -> Iterator[_MapRow]:
    table = read_table(path, _COLUMNS, parse_options)
    if unknown := [key for key in table.columns if key not in _COLUMNS]:
        raise UserError(
            f"{table.name} has the column {unknown[0]!r}. The columns of cohort.measurement_map "
            f"are {format_names(_COLUMNS)}."
        )
    names = values.to_categorical(table["name"])
    table.reject_rows("name", names.isna(), "no name", "Name the measurement, with its unit.")
    if "kind" in table:
        choices = {str(kind): str(kind) for kind in Kind}
        values.parse_choices(table, "kind", choices, "Write result, drug or diagnosis.")
    if "concept_id" in table:
        ids = values.parse_ids(table, "concept_id")
        is_invalid = ids.notna() & ~values.match_categories(ids, r"^[1-9]\d*$")
        remedy = "Write OMOP's id, and any other code in the column `code`."
        table.reject_rows("concept_id", is_invalid, "no positive integer", remedy)
    unconverted_units: dict[str, str] = {}
    for name, kind, concept_id, code, unit, label, factor, shift, value in zip(
        map(normalize_column_name, names),
        *(_read_texts(table, key) for key in ("kind", "concept_id", "code", "unit", "label")),
        *(_read_numbers(table, key) for key in ("factor", "shift", "value")),
        strict=True,
    ):
        if factor == 0 or (not unit and (factor, shift) != (None, None)):
            raise UserError(
                f"{table.name}: a row of {name} has the factor {factor} and the unit {unit}. A "
                "conversion needs a unit, and a factor other than 0."
            )
        if not (concept_id or code or unit or label):
            raise UserError(
                f"{table.name}: a row of {name} has no concept_id, code, unit or label."
            )
        unit_key = unit if unit in (None, ANY_UNIT) else format_unit_key(unit)
        conversion = Conversion(factor or 1.0, shift or 0.0)
        if unit and (factor, shift) == (None, None) and unit_key not in (NO_UNIT, ANY_UNIT):
            if known_conversion := list_known_conversions(name).get(unit_key):
                conversion = known_conversion
            elif format_unit_key(unconverted_units.setdefault(name, unit)) != unit_key:
                raise UserError(
                    f"{table.name}: {name} has the units {unconverted_units[name]} and {unit}, "
                    "and neither has a factor. State one, which is 1 if the units are equal."
                )
        yield _MapRow(
            name,
            kind and kind.lower(),
            _list_keys(concept_id, code),
            code,
            unit_key,
            conversion,
            value,
            label,
        )


def _read_texts(table: Table, key: str) -> list[str | None]:
    if key not in table:
        return [None] * len(table)
    return list(values.normalize_strings(table[key]).to_pylist())


def _read_numbers(table: Table, key: str) -> list[float | None]:
    numbers = values.parse_numbers(table, key) if key in table else np.full(len(table), np.nan)
    return [None if np.isnan(number) else float(number) for number in numbers]


def _list_keys(concept_id: str | None, code: str | None) -> tuple[str, ...]:
    keys = [format_concept_key(concept_id)] if concept_id else []
    if code:
        keys.append(format_code_key(code))
        # These codes are distinctive enough to be recognised without their vocabulary.
        if parts := re.fullmatch(r"(?:loinc|snomed)/([^/]+)", keys[-1]):
            keys.append(parts[1])
    return tuple(keys)


def _resolve_kinds(rows: list[_MapRow]) -> dict[str, str]:
    """Return the kind of each name. A blank is that of the name's other rows, or else `result`."""
    kinds: dict[str, str] = {}
    for row in rows:
        if row.kind and kinds.setdefault(row.name, row.kind) != row.kind:
            raise UserError(
                f"cohort.measurement_map gives {row.name} the kind {row.kind}, but it also has the "
                f"kind {kinds[row.name]}. Use another name, or set cohort.default_map=false."
            )
    return {row.name: kinds.get(row.name, Kind.RESULT) for row in rows}


def _build_result_rules(
    rows: list[_MapRow], conversions: dict[str, dict[str, Conversion]]
) -> dict[str, ResultRule]:
    """Return the rules of one file's `rows`, given the `conversions` that apply to each name."""
    rules: dict[str, ResultRule] = {}
    for row in rows:
        for key in row.keys:
            shared = dict(conversions[row.name]) if row.value is None else {}
            rule = rules.setdefault(key, ResultRule(row.name, shared, row.value))
            if (rule.name, rule.value) != (row.name, row.value):
                raise UserError(
                    f"cohort.measurement_map has conflicting rows for {key}, as {rule.name} and as "
                    f"{row.name}. Give each code one name and one value."
                )
            if row.unit and row.value is None:
                rule.conversions[row.unit] = row.conversion
    return rules


def _parse_diagnosis_code(row: _MapRow) -> tuple[str, str]:
    """Return the ICD revision or `PheCode`, and the code prefix without its dot, of `row`."""
    name, _, code = format_code_key(row.code or "").partition("/")
    if not (vocabulary := icd.parse_vocabulary(name)) or not code:
        raise UserError(
            f"cohort.measurement_map: the diagnosis {row.name} has the code {row.code!r}. Write "
            "it with its vocabulary, as in ICD10/E11, ICD9/250 or PheCode/250.2."
        )
    prefix = code.upper().replace(".", "").removesuffix("*")
    return icd.REVISION_BY_VOCABULARY.get(vocabulary, vocabulary), prefix
