"""Reading and range checking of a score's input columns."""

from collections.abc import Callable, Mapping
from typing import Literal, get_args

import numpy as np
import pandas as pd

from riskbench import (
    UNIT_PAIRS,
    Bools,
    Floats,
    Ints,
    UserError,
    read_numeric_column,
    validate_choice,
)

OutOfRange = Literal["reject", "clip", "extrapolate"]
Limits = tuple[float, float]

# Inclusive ranges shared by PCE and PREVENT, in mg/dL, mg/dL and mmHg.
TOTAL_CHOL, HDL, SBP = (130, 320), (20, 100), (90, 200)
_SEXES = {"female": 0, "f": 0, "male": 1, "m": 1}


def get_float_below(limit: float) -> float:
    """Return the largest float below `limit`, the top of a half-open range."""
    return float(np.nextafter(limit, 0))


class ScoreInputs:
    """Reads a score's inputs from `people`, and records missing and invalid values.

    Args:
        people: One row per person.
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.
        age_column: The column with the age, in years.
        elapsed_years: Time from that age to the start of the prediction window.
        latest: Values that replace the columns of `people`, by input; shape (person_count,).
        imputed: The values that replace missing ones, by input; shape (person_count,).

    Attributes:
        age: Age at the start of the window, shape (person_count,).
        missing_columns: The required columns that `people` lacks, as an ordered set.
        required_inputs: The inputs without which a person gets no prediction, as an ordered set.
        exclusions: Masks of the people who get no prediction, by reason.
        caveats: Masks of the people who are scored with a caveat, by reason.
    """

    def __init__(
        self,
        people: pd.DataFrame,
        out_of_range: OutOfRange,
        age_column: str,
        elapsed_years: float = 0,
        latest: Mapping[str, Floats] | None = None,
        imputed: Mapping[str, Floats] | None = None,
    ) -> None:
        validate_choice("out_of_range", out_of_range, get_args(OutOfRange))
        self.people, self.out_of_range = people, out_of_range
        self.latest, self.imputed = latest or {}, imputed or {}
        self.missing_columns: dict[str, None] = {}
        self.required_inputs: dict[str, None] = {}
        self.exclusions: dict[str, Bools] = {}
        self.caveats: dict[str, Bools] = {}
        self.age = self.read_numbers(age_column) + elapsed_years

    def has_column(self, *columns: str, required: bool = True) -> bool:
        """Return whether any of `columns` exists. If none does and `required`, record that."""
        is_present = any(column in self.latest or column in self.people for column in columns)
        if required and not is_present:
            self.missing_columns[" or ".join(columns)] = None
        return is_present

    def read_numbers(self, name: str, required: bool = True) -> Floats:
        """Return column `name`, converted from any other supported unit; NaN if absent."""
        if name in self.latest:
            return self.latest[name]
        if name in UNIT_PAIRS:
            self.has_column(*UNIT_PAIRS[name].columns, required=required)
            return UNIT_PAIRS[name].read_values(self.people)
        if self.has_column(name, required=required):
            return read_numeric_column(self.people, name)
        return np.full(len(self.people), np.nan)

    def read_measurement(self, name: str, limits: Limits) -> Floats:
        """Read the required column `name`, and apply the range policy for `limits`."""
        values = self.fill_required(name, self.read_numbers(name), limits)
        return self.apply_range_policy(name, values, limits)

    def fill_required(self, name: str, values: Floats, limits: Limits) -> Floats:
        """As `fill_missing`, and exclude the people whose input `name` remains missing."""
        values = self.fill_missing(name, values, limits)
        self.required_inputs[name] = None
        self.exclusions[f"{name} missing"] = np.isnan(values)
        return values

    def fill_missing(self, name: str, values: Floats, limits: Limits) -> Floats:
        """Return `values`, with each NaN replaced by the imputed `name`, clipped to `limits`."""
        if name not in self.imputed:
            return values
        is_missing = self.caveats[f"{name} imputed"] = np.isnan(values)
        return np.where(is_missing, np.clip(self.imputed[name], *limits), values)

    def apply_range_policy(
        self, name: str, values: Floats, limits: Limits, required: bool = True
    ) -> Floats:
        """Return `values` after applying `out_of_range` to those outside the inclusive `limits`.

        Reasons are recorded under `name`. A missing value is an exclusion if `required`, and
        otherwise a caveat.
        """
        low, high = limits
        missing, outside = np.isnan(values), (values < low) | (values > high)
        (self.exclusions if required else self.caveats)[f"{name} missing"] = missing
        reason = f"{name} outside {low:g} to {high:g}"
        if self.out_of_range == "reject":
            self.exclusions[reason] = outside
            return np.where(outside, np.nan, values)
        # Codes such as -1 for "do not know" are not low values.
        impossible = (values <= 0) | np.isinf(values)
        self.exclusions[f"{name} impossible"], self.caveats[reason] = impossible, outside
        values = np.where(impossible, np.nan, values)
        return np.clip(values, low, high) if self.out_of_range == "clip" else values

    def read_flag(self, name: str) -> Floats:
        """Return the binary input `name`, which is a probability where it is imputed.

        Raises:
            UserError: For a value other than 0, 1 or NaN.
        """
        values = self.read_numbers(name)
        if (is_invalid := ~np.isnan(values) & (values != 0) & (values != 1)).any():
            raise UserError(f"The input {name!r} must be 1 or 0, not {values[is_invalid][0]:g}.")
        return self.fill_required(name, values, (0, 1))

    def read_male_indicator(self) -> Ints:
        """Return 1 for men and 0 otherwise, and exclude the people with no sex."""
        sex = (
            self.encode_column("sex", _encode_sex)
            if self.has_column("sex")
            else np.full(len(self.people), -1)
        )
        self.exclusions["sex missing"] = sex < 0
        return np.maximum(sex, 0)

    def encode_column(self, column: str, encode: Callable[[object], int]) -> Ints:
        """Return `encode` of each label in `column`, with -1 for a blank."""
        positions, labels = pd.factorize(self.people[column])
        return np.array([*map(encode, labels), -1]).take(positions)

    def mark_excluded(self) -> Bools:
        """Return a mask of the people excluded for any reason."""
        return np.asarray(np.logical_or.reduce(list(self.exclusions.values())))

    def mask_excluded(self, risk: Floats) -> Floats:
        """Return `risk` with NaN for the excluded people."""
        return np.where(self.mark_excluded(), np.nan, risk)

    def format_missing_columns(self) -> str:
        """Return the missing required columns as one string, empty if there are none."""
        return "; ".join(self.missing_columns)


def apply_to_frame(
    formula: Callable[[ScoreInputs], Floats], people: pd.DataFrame, out_of_range: OutOfRange
) -> Floats:
    """Apply `formula` to a user's DataFrame, which no cohort reader has validated.

    Returns:
        Shape (person_count,), with NaN for the excluded people.

    Raises:
        UserError: A required column is missing, or a column appears to be in the wrong unit.
    """
    for measurement in UNIT_PAIRS.values():
        for column in measurement.columns:
            if column in people:
                measurement.validate_unit(column, read_numeric_column(people, column))
    from_cohort = "recruitment_age" in people and "age" not in people
    inputs = ScoreInputs(people, out_of_range, "recruitment_age" if from_cohort else "age")
    risk = inputs.mask_excluded(formula(inputs))
    if inputs.missing_columns:
        raise UserError(f"The people table needs these columns: {inputs.format_missing_columns()}.")
    return risk


def _encode_sex(label: object) -> int:
    if (word := str(label).strip().lower()) not in _SEXES:
        raise UserError(f"The people column 'sex' must be female or male, not {str(label)!r}.")
    return _SEXES[word]
