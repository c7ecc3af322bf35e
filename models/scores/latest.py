"""The most recent value of each of a score's inputs at a cut-off."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riskbench import (
    GAIL_NULLIPAROUS,
    TIME_TOLERANCE,
    UNIT_PAIRS,
    Bools,
    Cohort,
    Floats,
    History,
    UserError,
    list_unit_names,
    match_patterns,
    read_numeric_column,
    summarize_measurements,
    validate_choice,
    validate_list,
    validate_number,
)
from riskbench.models.scores.kidney import CREATININE, compute_ckd_epi

MaxInputAge = float | Mapping[str, float] | None
#: Their rows mark starts and ends, so an old value is still current. One limit for all skips them.
DRUG_EXPOSURES = ("bp_treated", "statin")
#: Many laboratories report any higher eGFR as ">60", which is read as 60 mL/min/1.73 m².
EGFR_REPORTING_LIMIT = 60


class LatestValues(NamedTuple):
    """One input of each person. Both arrays have shape (person_count,), and are NaN without one.

    Attributes:
        values: The value, in the input's primary unit.
        years: The years from the measurement to the cut-off.
    """

    values: Floats
    years: Floats

    def replace_where(
        self, mask: Bools, values: Floats | float, years: Floats | float
    ) -> "LatestValues":
        """Return a copy with `values` and `years` for the people in `mask`."""
        return LatestValues(np.where(mask, values, self.values), np.where(mask, years, self.years))


class LatestInputReader:
    """Reads inputs from the repeated measurements, and the people columns as at recruitment.

    Args:
        names: The inputs, in their primary units.
        max_input_age: Older values count as missing: years before the cut-off, for all inputs or
            by input. None is no limit.
        diabetes_codes: Codes or endpoints whose diagnosis sets the input `diabetes` to 1.

    Raises:
        UserError: If a setting is invalid.
    """

    def __init__(
        self, names: Sequence[str], max_input_age: MaxInputAge, diabetes_codes: Sequence[str]
    ) -> None:
        validate_list("diabetes_codes", diabetes_codes, str)
        self.names, self.diabetes_codes = tuple(names), tuple(diabetes_codes)
        self.max_ages: dict[str, float] = {}
        if isinstance(max_input_age, Mapping):
            for name, years in max_input_age.items():
                validate_choice("Each key of max_input_age", name, self.names)
                validate_number(f"max_input_age.{name}", years)
            self.max_ages = dict(max_input_age)
        elif max_input_age is not None:
            validate_number("max_input_age", max_input_age)
            self.max_ages = {name: max_input_age for name in names if name not in DRUG_EXPOSURES}

    def validate_codes(self, layout: Cohort) -> None:
        """Raise `UserError` if one of `diabetes_codes` matches nothing in `layout`."""
        for code in self.diabetes_codes:
            if not match_patterns([code], [*layout.diagnoses.names, *layout.onsets.names]).any():
                raise UserError(
                    f"diabetes_codes lists {code}, which matches no code or endpoint of the cohort."
                )

    def list_available(self, layout: Cohort) -> list[str]:
        """Return the `names` that `layout` has a column, a measurement or another source for."""
        sources = {*layout.people.columns, *layout.measurements.names}
        if sources.intersection(CREATININE.columns):
            sources.add("egfr")
        if self.diabetes_codes:
            sources.add("diabetes")
        return [name for name in self.names if sources.intersection(list_unit_names(name))]

    def read_inputs(self, history: History, names: Sequence[str]) -> dict[str, LatestValues]:
        """Return the latest value of each of `names` at the cut-off, unless it is too old."""
        inputs = _read_latest(history, [*names, *[CREATININE.column] * ("egfr" in names)])
        if "egfr" in inputs:
            inputs["egfr"] = _add_derived_egfr(
                history, inputs["egfr"], inputs.pop(CREATININE.column)
            )
        if "diabetes" in inputs and self.diabetes_codes:
            inputs["diabetes"] = self._add_diagnosed_diabetes(history, inputs["diabetes"])
        for name in self.max_ages.keys() & inputs.keys():
            is_expired = inputs[name].years > self.max_ages[name] + TIME_TOLERANCE
            is_expired &= ~_find_permanent(name, inputs[name].values)
            inputs[name] = inputs[name].replace_where(is_expired, np.nan, np.nan)
        return inputs

    def _add_diagnosed_diabetes(self, history: History, recorded: LatestValues) -> LatestValues:
        """Return 1 for a diagnosis or a latest recorded 1, and otherwise 0, as of the cut-off."""
        values = np.nan_to_num(recorded.values)
        for events in (history.diagnoses, history.onsets):
            is_diabetes = match_patterns(self.diabetes_codes, events.names)
            values[events.person[is_diabetes[events.kind]]] = 1
        return LatestValues(values, np.zeros(len(history)))


def _read_latest(history: History, names: Sequence[str]) -> dict[str, LatestValues]:
    # A washout removes records before recruitment, and leaves the baseline columns.
    history = replace(history, offset=max(history.offset, 0))
    repeated_names = [
        name for name in names if set(list_unit_names(name)) & set(history.measurements.names)
    ]
    inputs = {}
    for name in names:
        values = _read_baseline_column(history, name)
        inputs[name] = LatestValues(values, np.where(np.isnan(values), np.nan, history.offset))
    if repeated_names:
        summary = summarize_measurements(history, repeated_names)
        years = (history.age[:, None] - summary.latest_age).clip(0)
        inputs |= zip(repeated_names, map(LatestValues, summary.latest.T, years.T), strict=True)
    return inputs


def _read_baseline_column(history: History, name: str) -> Floats:
    if name in UNIT_PAIRS:
        return UNIT_PAIRS[name].read_values(history.people)
    if name in history.people:
        return read_numeric_column(history.people, name)
    return np.full(len(history), np.nan)


def _add_derived_egfr(
    history: History, reported: LatestValues, creatinine: LatestValues
) -> LatestValues:
    """Return the later of the `reported` eGFR and that from `creatinine`; `reported` at a tie.

    A measurement at `EGFR_REPORTING_LIMIT` loses a tie to a higher value from `creatinine`.
    """
    if np.isnan(creatinine.values).all():
        return reported
    years_after_recruitment = max(history.offset, 0) - creatinine.years
    age = history.people["recruitment_age"].to_numpy(float) + years_after_recruitment
    male = np.asarray(history.people["sex"] == "male", np.int64)
    derived = compute_ckd_epi(male, creatinine.values, age)
    is_reported_later = reported.years <= creatinine.years + TIME_TOLERANCE
    is_bound = (reported.values == EGFR_REPORTING_LIMIT) & (derived > reported.values)
    is_bound &= reported.values != _read_baseline_column(history, "egfr")
    is_reported_later &= ~is_bound | (reported.years < creatinine.years - TIME_TOLERANCE)
    return reported.replace_where(
        ~is_reported_later & ~np.isnan(derived), derived, creatinine.years
    )


def _find_permanent(name: str, values: Floats) -> Bools:
    """Return which `values` of the input `name` cannot change, and so have no maximum age."""
    match name:
        case "age_menarche":
            return np.ones(len(values), bool)
        case "age_first_birth":
            return np.asarray(values != GAIL_NULLIPAROUS)
        case "diabetes":
            return np.asarray(values == 1)
    return np.zeros(len(values), bool)
