"""One person's inputs to a model, each of which can be present or replaced by its reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Bools, Ints
from riskbench.core.patterns import match_patterns
from riskbench.data.endpoint import Endpoint
from riskbench.data.history import History
from riskbench.data.measurement_features import select_measurement_names, summarize_measurements
from riskbench.data.units import UNIT_PAIRS, get_primary_name, list_unit_names
from riskbench.explanation.people import repeat_history
from riskbench.modeling.specification import ModelDescription


class Input(NamedTuple):
    """An input: its `kind`, its `term` (code or name), and the person's `value` as text."""

    kind: Literal["covariate", "measurement", "diagnosis"]
    term: str
    value: str


class PersonInputs:
    """The inputs of one `person` that the described model reads, in a canonical order.

    A diagnosis or a measurement is absent in the reference. A covariate has its value in
    `references`; one without an entry there is always the person's own. A people column and a
    measurement of the same name, in either unit, are one input.

    Attributes:
        inputs: Covariates, then measurements, then diagnoses in order of age.
    """

    def __init__(
        self,
        person: History,
        endpoints: Sequence[Endpoint],
        description: ModelDescription,
        references: Mapping[str, float],
    ) -> None:
        self._person = person
        self._references = {get_primary_name(name): (name, x) for name, x in references.items()}
        recorded = select_measurement_names("*", person.measurements.names)
        measured = [name for name in recorded if person.measurements.select(list_unit_names(name))]
        if description.measurements is not None:
            # A people column counts as a measurement at recruitment.
            names = sorted(description.measurements)
            value_counts = summarize_measurements(person, names).value_count[0]
            measured = [
                name
                for name, count in zip(names, value_counts, strict=True)
                if name in measured or (count and name not in self._references)
            ]
        self.inputs = [
            Input("covariate", name, _format_value(self._get_column_value(name)))
            for name in sorted(set(self._references) - set(measured))
            if any(column in person.people for column in list_unit_names(name))
        ]
        latest = summarize_measurements(person, measured).latest[0]
        self.inputs += [
            Input("measurement", name, _format_value(value))
            for name, value in zip(measured, latest, strict=True)
        ]
        self._named_count = len(self.inputs)
        diagnoses = person.diagnoses
        self._codes = np.array(diagnoses.names, object)[diagnoses.kind]
        # The index in `inputs` of each diagnosis entry.
        self._diagnosis_inputs = np.empty(len(diagnoses), int)
        for entry in np.lexsort((self._codes.astype(str), diagnoses.age)):
            self._diagnosis_inputs[entry] = self._add_diagnosis(
                self._codes[entry], diagnoses.age[entry]
            )
        self._onset_sources = [
            self._find_onset_sources(endpoints[kind], age)
            for kind, age in zip(person.onsets.kind, person.onsets.age, strict=True)
        ]

    def build_histories(self, is_present: Bools) -> History:
        """Return one variant of the person for each row of `is_present` (variants, inputs)."""
        history = repeat_history(self._person, len(is_present))
        people = history.people
        columns = {name: people[name] for name in people.columns}
        measured = self._person.measurements
        has_entry = np.ones((len(is_present), len(measured)), bool)
        for (kind, name, _), mask in zip(
            self.inputs[: self._named_count], is_present.T, strict=False
        ):
            units = list_unit_names(name)
            columns |= {column: people[column].where(mask) for column in units if column in people}
            if name in self._references:
                column, value = self._references[name]
                columns[column] = people.get(column, pd.Series(np.nan, people.index)).where(
                    mask, value
                )
            if kind == "measurement":
                has_entry[:, np.isin(measured.names, units)[measured.kind]] = mask[:, None]
        onset_ages = np.empty((len(is_present), len(self._onset_sources)))
        for index, (inputs, ages) in enumerate(self._onset_sources):
            onset_ages[:, index] = np.where(is_present[:, inputs], ages, np.inf).min(axis=1)
        onsets = replace(history.onsets, age=onset_ages.ravel())
        return replace(
            history,
            people=pd.DataFrame(columns),
            diagnoses=history.diagnoses.filter_entries(
                is_present[:, self._diagnosis_inputs].ravel()
            ),
            onsets=onsets.filter_entries(np.isfinite(onsets.age)),
            measurements=history.measurements.filter_entries(has_entry.ravel()),
        )

    def _get_column_value(self, name: str) -> object:
        people = self._person.people
        return UNIT_PAIRS[name].read_values(people)[0] if name in UNIT_PAIRS else people[name][0]

    def _add_diagnosis(self, code: str, age: float) -> int:
        self.inputs.append(Input("diagnosis", code, f"at age {age:.1f}"))
        return len(self.inputs) - 1

    def _find_onset_sources(self, endpoint: Endpoint, age: float) -> tuple[Ints, list[float]]:
        """Return the inputs that would each give the endpoint an onset, and its age for each."""
        ages = self._person.diagnoses.age
        is_first = np.abs(ages - age) <= TIME_TOLERANCE
        is_source = match_patterns(endpoint.codes, self._codes) & (ages >= age - TIME_TOLERANCE)
        # An endpoint on ICD codes matches none of the diseases that those were grouped into.
        if not (is_source & is_first).any():
            is_source = is_first
        if not is_source.any():
            return np.array([self._add_diagnosis(endpoint.name, age)]), [age]
        source_ages = np.where(is_first, age, ages)[is_source]
        return self._diagnosis_inputs[is_source], source_ages.tolist()


def _format_value(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "missing" if np.isnan(value) else f"{value:.4g}"
    return "missing" if value is None or value is pd.NA else str(value)
