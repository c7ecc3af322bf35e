"""Conversion of test results and answers to measurements, with counts of the unusable rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from riskbench.cohorts.ehr.measurement_map import ResultRule, format_code_key, format_concept_key
from riskbench.cohorts.ehr.source_codes import find_distinct_rows
from riskbench.cohorts.ehr.units import (
    ANY_UNIT,
    NO_UNIT,
    UNIT_CONCEPTS,
    Conversion,
    format_unit_key,
)
from riskbench.cohorts.tables.measurements import LIMITS_NOTE, format_counts
from riskbench.cohorts.tables.people import apply_exclusions
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.notes import Note, Private

#: Beyond this many, a measurement's unknown units, or its unknown answers, are counted together.
MAX_NAMED_TEXTS = 5
# The second is OMOP's concept "Yes".
_AFFIRMATIONS = ("yes", "4188539", "y", "true")
_NO_ANSWERS = (None, "0", "0.0", "No matching concept")
_UNKNOWN_UNIT, _UNKNOWN_ANSWER = "an unknown unit", "an unknown answer"


class MeasurementRows(NamedTuple):
    """Measurements: `person[j]` had `value[j]` of `names[kind[j]]` on day number `day[j]`."""

    names: Sequence[str]
    kind: Ints
    person: Ints
    day: Floats
    value: Floats


class SourceResults(NamedTuple):
    """Rows whose concepts are in the map. Each array and categorical has shape (row_count,).

    Attributes:
        rules: The rules of the concepts.
        rule_index: Index into `rules`.
        person: Index of the person, or -1 for an unknown id.
        day: Day number, or NaN.
        number: The numeric result, or NaN.
        units: The columns that may state the unit, in order of precedence.
        answers: The columns that may state an answer, as a concept id, a code or a label.
        is_bound: Whether `number` is only a bound, as in "<5". It is read as that limit.
    """

    rules: Sequence[ResultRule]
    rule_index: Ints
    person: Ints
    day: Floats
    number: Floats
    units: Sequence[pd.Categorical]
    answers: Sequence[pd.Categorical]
    is_bound: Bools


class _Problem(NamedTuple):
    """Why a row of the measurement `name` is unusable, with the unknown unit or answer if any."""

    name: str
    reason: str
    text: str | None = None


@dataclass(eq=False)
class SourceMeasurements:
    """The measurements and drug records that a reader has accumulated.

    Attributes:
        parts: The usable results.
        exposures: By exposure, the person indices and day numbers of its drug records, in parts.
            It has an entry only for the exposures that the database can ascertain.
        exclusion_counts: The number of excluded rows, by reason.
        notes: Warnings for the user.
    """

    parts: list[MeasurementRows] = field(default_factory=list)
    exposures: dict[str, list[tuple[Ints, Floats]]] = field(default_factory=dict)
    exclusion_counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    _problem_counts: Counter[_Problem] = field(default_factory=Counter)
    _limit_counts: Counter[str] = field(default_factory=Counter)

    def add_results(self, rows: SourceResults, answers: Mapping[str, Mapping[str, float]]) -> None:
        """Convert `rows`, and count the unusable ones. `answers` are as in `MeasurementMap`."""
        is_numeric = np.array([bool(rule.conversions) for rule in rows.rules], bool)
        is_numeric = is_numeric[rows.rule_index]
        # Each distinct combination of a rule and of a row's properties is interpreted once.
        defect = np.select(
            [rows.person < 0, np.isnan(rows.day), ~np.isfinite(rows.number)], [1, 2, 3 * is_numeric]
        )
        defects = ("", "an unknown id", "no date", "no numeric value")
        unit_codes = [np.where(is_numeric, cells.codes, -1) for cells in rows.units]
        answer_codes = [np.where(is_numeric, -1, cells.codes) for cells in rows.answers]
        group, first_rows = find_distinct_rows(
            [rows.rule_index, defect, *unit_codes, *answer_codes]
        )
        names: dict[str, int] = {}
        kind = np.full(len(first_rows), -1, np.int32)
        factor, shift = np.zeros((2, len(first_rows)))
        for index, (row, count) in enumerate(zip(first_rows, np.bincount(group), strict=True)):
            rule = rows.rules[rows.rule_index[row]]
            outcome: Conversion | _Problem
            if defect[row]:
                outcome = _Problem(rule.name, defects[defect[row]])
            elif rule.conversions:
                outcome = _resolve_unit(rule, _get_labels(rows.units, row))
            else:
                outcome = _resolve_answer(rule, _get_labels(rows.answers, row), answers[rule.name])
            if isinstance(outcome, _Problem):
                self._problem_counts[outcome] += int(count)
            else:
                kind[index] = names.setdefault(rule.name, len(names))
                factor[index], shift[index] = outcome
        usable = np.flatnonzero(kind[group] >= 0)
        limit_kinds = kind[group[usable[(rows.is_bound & is_numeric)[usable]]]]
        limit_counts = np.bincount(limit_kinds, minlength=len(names)).tolist()
        self._limit_counts.update(dict(zip(names, limit_counts, strict=True)))
        group, number = group[usable], np.where(is_numeric, rows.number, 0)[usable]
        # Rounding keeps a converted value at the limit of a score's range inside it.
        value = np.where(
            factor[group] == 1,
            number + shift[group],
            (number * factor[group] + shift[group]).round(11),
        )
        person, day = rows.person[usable].astype(np.int32), rows.day[usable]
        self.parts.append(MeasurementRows(list(names), kind[group], person, day, value))

    def add_drug_records(self, name: str, person: Ints, day: Floats) -> None:
        """Add records of the exposure `name`, by `person` (-1 if unknown) and `day` (or NaN)."""
        usable, counts = apply_exclusions({"an unknown id": person < 0, "no date": np.isnan(day)})
        self._problem_counts.update({_Problem(name, key): count for key, count in counts.items()})
        self.exposures.setdefault(name, []).append((person[usable], day[usable]))

    def extend(self, other: Self) -> None:
        """Add the content of `other`."""
        self.parts += other.parts
        for name, parts in other.exposures.items():
            self.exposures.setdefault(name, []).extend(parts)
        self.exclusion_counts += other.exclusion_counts
        self.notes += other.notes
        self._problem_counts += other._problem_counts
        self._limit_counts += other._limit_counts

    def count_exclusions(self) -> Counter[str]:
        """Return `exclusion_counts`, and the number of unusable rows by measurement and reason."""
        counts, text_counts = self.exclusion_counts.copy(), Counter[tuple[str, str]]()
        for (name, reason, text), count in sorted(
            self._problem_counts.items(),
            key=lambda item: (item[0][:2], -item[1], item[0].text or ""),
        ):
            text_counts[name, reason] += 1
            template = "records of {name} with {reason}"
            if text and text_counts[name, reason] <= MAX_NAMED_TEXTS:
                template += "{text}"
            note = Note(template, name=name, reason=reason, text=Private(f", {text!r}", ""))
            counts[note] += count
        return counts

    def iter_notes(self) -> Iterator[str]:
        """Yield `notes`, the counts of bounds, and the remedy for any unknown unit or answer."""
        yield from self.notes
        if limit_counts := +self._limit_counts:
            yield Note(LIMITS_NOTE, names=format_counts(limit_counts))
        if any(problem.text or problem.reason == "no unit" for problem in self._problem_counts):
            yield (
                "Measurements with an unknown unit or answer, or with no unit, are excluded. To "
                "read them, list those in cohort.measurement_map; the unit `none` matches a blank."
            )


def _get_labels(columns: Sequence[pd.Categorical], row: int) -> list[str | None]:
    return [
        cells.categories[code] if (code := cells.codes[row]) >= 0 else None for cells in columns
    ]


def _resolve_unit(rule: ResultRule, labels: Sequence[str | None]) -> Conversion | _Problem:
    """Return the conversion for the first of the unit `labels` that is recognised."""
    stated = {label: format_unit_key(label) for label in filter(None, labels)}
    stated = {label: unit for label, unit in stated.items() if unit != NO_UNIT}
    for label, unit in (stated or {"": NO_UNIT}).items():
        if conversion := rule.conversions.get(unit) or rule.conversions.get(ANY_UNIT):
            return conversion
        # A later column has the source's unit, from which the value may have been converted.
        if label in UNIT_CONCEPTS:
            return _Problem(rule.name, _UNKNOWN_UNIT, UNIT_CONCEPTS[label])
    if not stated:
        return _Problem(rule.name, "no unit")
    return _Problem(rule.name, _UNKNOWN_UNIT, " or ".join(stated))


def _resolve_answer(
    rule: ResultRule, labels: Sequence[str | None], answers: Mapping[str, float]
) -> Conversion | _Problem:
    """Return the value of a question or finding, as the `shift` of a conversion of 0."""
    stated = [label for label in labels if label and label not in _NO_ANSWERS]
    for label in stated:
        for key in (format_concept_key(label), format_code_key(label).removesuffix(" (finding)")):
            if key in answers:
                return Conversion(shift=answers[key])
    # "Smoker: no" must not be read as the finding.
    is_affirmed = not stated or stated[0].lower().removesuffix(".0") in _AFFIRMATIONS
    if rule.value is not None and is_affirmed:
        return Conversion(shift=rule.value)
    if not stated:
        return _Problem(rule.name, "no answer")
    return _Problem(rule.name, _UNKNOWN_ANSWER, stated[0])
