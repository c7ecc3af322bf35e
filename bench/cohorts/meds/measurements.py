"""Extraction of measurements from batches of MEDS events."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.cohorts.ehr.measurement_map import MeasurementMap, ResultRule, format_code_key
from riskbench.cohorts.ehr.results import MeasurementRows, SourceMeasurements, SourceResults
from riskbench.cohorts.ehr.source_codes import find_distinct_rows
from riskbench.cohorts.ehr.units import NO_UNIT, format_unit_key
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.core.notes import Note
from riskbench.core.patterns import match_patterns
from riskbench.io import values
from riskbench.io.table import Table

NUMBER, UNIT_COLUMNS = "numeric_value", ("unit", "units", "valueuom", "unit_source_value")
#: Limits on the numeric codes that are read without being in the map: their names, and events.
MAX_OTHER_NAMES, MAX_OTHER_EVENTS = 200, 20_000_000
# An end is not a record of exposure, and a relative's finding is not the subject's.
_IGNORED_CODE = re.compile(r"FAMILY|(^|//)(END|STOP)(//|$)", re.I)
# The value of a drug's or a device's start is the quantity supplied.
_START_CODE = re.compile(r"//START$", re.I)
_FLOAT32_DIGITS = 7


class _Meaning(NamedTuple):
    """A code's `rule`, the `qualifier` (unit or answer) that ends it, and its drug `exposures`."""

    rule: ResultRule | None = None
    qualifier: str | None = None
    exposures: tuple[str, ...] = ()


@dataclass(eq=False)
class MeasurementCollector:
    """Accumulates the measurements of batches. People are numbered consecutively across batches.

    Attributes:
        measurement_map: The codes to read by name.
        numeric_codes: Patterns of the other numeric codes to read. None reads all, or none if they
            exceed `MAX_OTHER_NAMES` or `MAX_OTHER_EVENTS`.
        parents: The `parent_codes` of each code, from `codes.parquet`.
    """

    measurement_map: MeasurementMap
    numeric_codes: Sequence[str] | None
    parents: Mapping[str, Sequence[str]]
    _source: SourceMeasurements = field(default_factory=SourceMeasurements)
    _other_parts: list[MeasurementRows] = field(default_factory=list)
    _other_names: set[str] = field(default_factory=set)
    _counts: Counter[str] = field(default_factory=Counter)
    _meanings: dict[str, _Meaning] = field(default_factory=dict)
    _other_event_count: int = 0
    _numeric_event_count: int = 0
    _person_count: int = 0

    def add_batch(
        self,
        table: Table,
        codes: Sequence[str],
        code_index: Ints,
        is_other_code: Bools,
        ids: pd.Categorical,
        day: Floats,
    ) -> None:
        """Add the measurements among the events in `table`.

        Args:
            table: The events.
            codes: Their distinct codes.
            code_index: Each event's index into `codes`, or -1 for no code.
            is_other_code: Whether each of `codes` is not known to be a diagnosis or an attribute.
            ids: Each event's subject id. Events without one are ignored.
            day: Each event's day number, or NaN.
        """
        person = ids.codes.astype(np.int32) + self._person_count
        self._person_count += len(ids.categories)
        code_index = np.where(ids.codes < 0, -1, code_index)
        meanings = [*map(self._resolve_code, codes), _Meaning()]
        number = _read_numbers(table)
        units = [values.to_categorical(table[key]) for key in UNIT_COLUMNS if key in table]

        for name in {name for meaning in meanings for name in meaning.exposures}:
            rows = np.array([name in meaning.exposures for meaning in meanings])[code_index]
            self._source.add_drug_records(name, person[rows], day[rows])

        has_rule = np.array([meaning.rule is not None for meaning in meanings])
        rows = has_rule[code_index]
        if rows.any():
            qualifiers = pd.Categorical([meaning.qualifier for meaning in meanings])[
                code_index[rows]
            ]
            texts = [table[key].filter(rows) for key in ["text_value"] if key in table]
            results = SourceResults(
                [meaning.rule for meaning in meanings if meaning.rule],
                (np.cumsum(has_rule) - 1)[code_index[rows]],
                person[rows],
                day[rows],
                number[rows],
                [*(cells[rows] for cells in units), qualifiers],
                [*map(values.to_categorical, texts), qualifiers],
                np.zeros(len(qualifiers), bool),
            )
            self._source.add_results(results, self.measurement_map.answers)

        is_unmapped = np.array([not (meaning.rule or meaning.exposures) for meaning in meanings])
        is_numeric = (is_unmapped & np.append(is_other_code, False))[code_index] & ~np.isnan(number)
        self._numeric_event_count += int(is_numeric.sum())
        if self._is_within_limits():
            rows = is_numeric & self._mark_requested_codes(codes)[code_index]
            self._counts["numeric events with no time"] += int(np.isnan(day[rows]).sum())
            rows &= ~np.isnan(day)
            names, kind = _derive_event_names(
                codes, code_index[rows], [cells[rows] for cells in units]
            )
            self._add_other_events(
                MeasurementRows(names, kind, person[rows], day[rows], number[rows])
            )

    def build_source(self, person_indices: Ints) -> SourceMeasurements:
        """Return the measurements, given the dataset's index of each batch's people in order."""
        source = self._source
        read_count = sum(len(part.day) for part in self._other_parts) + self._counts.total()
        source.exclusion_counts += self._counts
        reason = "numeric events whose code is in neither the measurement map nor numeric_codes"
        source.exclusion_counts[reason] = self._numeric_event_count - read_count
        if not self._is_within_limits():
            source.notes.append(
                Note(
                    "Numeric codes outside the measurement map are not read, since there are over "
                    "{names:,} of them or {events:,} events. Set cohort.numeric_codes.",
                    names=MAX_OTHER_NAMES,
                    events=MAX_OTHER_EVENTS,
                )
            )
        indices = person_indices.astype(np.int32)
        for part in (*source.parts, *self._other_parts):
            part.person[:] = indices[part.person]
        exposures: dict[str, list[tuple[Ints, Floats]]] = {
            name: [(indices[person], day) for person, day in parts]
            for name, parts in source.exposures.items()
        }
        return replace(source, parts=[*source.parts, *self._other_parts], exposures=exposures)

    def _is_within_limits(self) -> bool:
        return (
            len(self._other_names) <= MAX_OTHER_NAMES
            and self._other_event_count <= MAX_OTHER_EVENTS
        )

    def _mark_requested_codes(self, codes: Sequence[str]) -> Bools:
        """Return which `codes` to read without a rule, followed by False for a blank code."""
        if self.numeric_codes is None:
            is_requested = [
                not (_IGNORED_CODE.search(code) or _START_CODE.search(code)) for code in codes
            ]
            return np.array([*is_requested, False])
        patterns = map(format_code_key, self.numeric_codes)
        return np.append(match_patterns(patterns, map(format_code_key, codes)), False)

    def _add_other_events(self, rows: MeasurementRows) -> None:
        self._other_parts.append(rows)
        self._other_names.update(rows.names)
        self._other_event_count += len(rows.day)
        if self._is_within_limits():
            return
        if self.numeric_codes is not None:
            raise UserError(
                f"cohort.numeric_codes={list(self.numeric_codes)} selects more than "
                f"{MAX_OTHER_NAMES:,} codes or {MAX_OTHER_EVENTS:,} events, which is the limit. "
                "Select fewer, or list them in cohort.measurement_map."
            )
        # Choosing the commonest codes instead would depend on events after the cut-off.
        self._other_parts.clear()
        self._counts.clear()

    def _resolve_code(self, code: str) -> _Meaning:
        if code not in self._meanings:
            candidates = {} if _IGNORED_CODE.search(code) else self._list_keys(code)
            results = self.measurement_map.results
            key = next(filter(results.__contains__, candidates), "")
            exposures = tuple(
                name
                for name, drug in self.measurement_map.drugs.items()
                if not drug.keys.isdisjoint(candidates)
            )
            self._meanings[code] = _Meaning(results.get(key), candidates.get(key), exposures)
        return self._meanings[code]

    def _list_keys(self, code: str) -> dict[str, str | None]:
        """Return the keys that `code` may have in the map, longest first, and the text after each.

        A key is a run of the code's `//` segments, or one of its parent codes.
        """
        segments = code.split("//")
        keys = {
            format_code_key("/".join(segments[start : start + length])): (
                "//".join(segments[start + length :]) or None
            )
            for length in range(len(segments), 0, -1)
            for start in range(len(segments) - length + 1)
        }
        # MIMIC's LAB//50912//mg/dL ends with its unit.
        unit = segments[-1] if len(segments) > 2 and not segments[-1].isdigit() else None
        parents = map(format_code_key, filter(None, self.parents.get(code, ())))
        return keys | {key: unit for key in parents if key not in keys}


def _read_numbers(table: Table) -> Floats:
    """Return the finite numeric values, or NaN. A float32 becomes the decimal that it encodes."""
    if NUMBER not in table:
        return np.full(len(table), np.nan)
    number = values.try_parse_numbers(table, NUMBER)[0]
    number[np.isinf(number)] = np.nan
    if table[NUMBER].type == pa.float32():
        rows = np.flatnonzero(np.abs(number) > 0)
        exponent = np.log10(np.abs(number[rows]))
        scale = 10.0 ** np.clip(_FLOAT32_DIGITS - 1 - np.floor(exponent), 0, None)
        number[rows] = np.round(number[rows] * scale) / scale
    return number


def _derive_event_names(
    codes: Sequence[str], code_index: Ints, units: Sequence[pd.Categorical]
) -> tuple[list[str], Ints]:
    """Return the names of events, each a code and any unit, and each event's index into them."""
    kind, first_rows = find_distinct_rows([code_index, *(cells.codes for cells in units)])
    names = []
    for row in first_rows:
        code = codes[code_index[row]]
        labels = (format_unit_key(cells[row]) for cells in units if cells.codes[row] >= 0)
        unit = next((label for label in labels if label != NO_UNIT), None)
        has_unit = unit is None or unit == format_unit_key(code.split("//")[-1])
        names.append(normalize_column_name(code if has_unit else f"{code}_{unit}"))
    return names, kind.astype(np.int32)
