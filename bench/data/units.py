"""Plausible ranges and unit conversions of clinical measurements."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools, Floats
from riskbench.core.errors import UserError
from riskbench.data.coded_inputs import GAIL_NULLIPAROUS
from riskbench.data.missing_codes import ALL_NINES_CODES, match_codes

# Up to this fraction of a column may appear to be in the other unit. Such values become missing.
MAX_WRONG_UNIT_SHARE = 0.1
# Outside a column's range, these are missing-value codes, and not values in another unit.
_UNIT_CODES = (99, 99.9, 99.99, *ALL_NINES_CODES)
# Implausible values with more levels than this are measurements in another unit, not codes.
MAX_CODE_LEVELS = 10


@dataclass(frozen=True)
class UnitPair:
    """A measurement that is reported in either of two units.

    Attributes:
        column: The people column in the primary unit.
        unit: The name of the primary unit.
        other_column: The people column in the alternative unit.
        other_unit: The name of the alternative unit.
        factor: The slope in `column` = `factor` · `other_column` + `shift`.
        shift: The intercept of that conversion.
        threshold: Separates plausible values in the two units. None if their ranges overlap.
    """

    column: str
    unit: str
    other_column: str
    other_unit: str
    factor: float
    shift: float = 0.0
    threshold: float | None = None

    @property
    def columns(self) -> tuple[str, str]:
        """The names of the primary and the alternative column."""
        return self.column, self.other_column

    def convert_values(self, values: Floats) -> Floats:
        """Convert `values` from `other_unit` to `unit`."""
        # Rounding keeps a value at the limit of a score's range inside it.
        return np.round(values * self.factor + self.shift, 11)

    def read_values(self, people: pd.DataFrame) -> Floats:
        """Return values in `unit` from either column; NaN if missing or in the wrong unit."""
        converted = np.full(len(people), np.nan)
        for column in self.columns:
            if column in people:
                values = read_numeric_column(people, column)
                values = np.where(self._find_wrong_unit(column, values), np.nan, values)
                if column == self.other_column:
                    values = self.convert_values(values)
                converted = np.where(np.isnan(converted), values, converted)
        return converted

    def validate_unit(self, column: str, values: Floats, label: str = "The people column") -> None:
        """Raise `UserError` if over `MAX_WRONG_UNIT_SHARE` of `values` are in the other unit.

        `label` precedes the name `column` in the message.
        """
        outliers = values[self._find_wrong_unit(column, values)]
        value_count = np.count_nonzero(values > 0)
        code_count = np.count_nonzero(match_codes(outliers, _UNIT_CODES))
        if len(outliers) - code_count > MAX_WRONG_UNIT_SHARE * (value_count - code_count):
            index, units = self.columns.index(column), (self.unit, self.other_unit)
            raise UserError(
                f"{label} {column!r} is in {units[index]} by its name, but "
                f"{len(outliers):,} of its {value_count:,} values look like {units[1 - index]}, "
                f"such as {outliers[0]:g}. Give those the name "
                f"{self.columns[1 - index]!r}, or convert them."
            )

    def _find_wrong_unit(self, column: str, values: Floats) -> Bools:
        if self.threshold is None:
            return np.zeros(len(values), dtype=bool)
        has_larger_values = (self.factor > 1) == (column == self.column)
        return (
            (values > 0) & (values < self.threshold)
            if has_larger_values
            else values > self.threshold
        )


MMOLL_PER_MGDL = 0.02586  # of cholesterol
UNIT_PAIRS = {
    measurement.column: measurement
    for measurement in (
        UnitPair(
            "total_chol_mgdl",
            "mg/dL",
            "total_chol_mmoll",
            "mmol/L",
            1 / MMOLL_PER_MGDL,
            threshold=30,
        ),
        UnitPair("hdl_mgdl", "mg/dL", "hdl_mmoll", "mmol/L", 1 / MMOLL_PER_MGDL, threshold=6),
        UnitPair("creatinine_mgdl", "mg/dL", "creatinine_umoll", "µmol/L", 1 / 88.4, threshold=20),
        UnitPair("hba1c_pct", "%", "hba1c_mmol_mol", "mmol/mol", 0.09148, 2.152, threshold=18),
        UnitPair("uacr_mg_g", "mg/g", "uacr_mg_mmol", "mg/mmol", 8.84),
    )
}
_PRIMARY_NAMES = {pair.other_column: pair.column for pair in UNIT_PAIRS.values()}


def get_primary_name(name: str) -> str:
    """Return the name of the measurement `name` in its primary unit."""
    return _PRIMARY_NAMES.get(name, name)


def list_unit_names(name: str) -> tuple[str, ...]:
    """Return the names of the measurement `name` in each supported unit."""
    return UNIT_PAIRS[name].columns if name in UNIT_PAIRS else (name,)


#: Inclusive limits, far wider than any clinical range, on the values of a living adult.
PLAUSIBLE_RANGES: dict[str, tuple[float, float]] = {
    "bmi": (7, 98),
    "sbp_mmhg": (40, 350),
    "egfr": (0.5, 300),
    "sdi_decile": (1, 10),
    "total_chol_mgdl": (30, 2000),
    "total_chol_mmoll": (0.3, 30),
    "hdl_mgdl": (6, 400),
    "hdl_mmoll": (0.02, 6),
    "creatinine_mgdl": (0.05, 20),
    "creatinine_umoll": (20, 4000),
    "hba1c_pct": (2, 18),
    "hba1c_mmol_mol": (18, 600),
    "uacr_mg_g": (0, 50_000),
    "uacr_mg_mmol": (0, 6000),
    "n_biopsies": (0, 50),
    "hyperplasia": (0, 1),
    "age_menarche": (4, 40),
    "age_first_birth": (8, 75),
    "n_relatives": (0, 30),
}


def find_implausible(column: str, values: Floats) -> Bools:
    """Return which `values` are outside the `PLAUSIBLE_RANGES` of `column`, or a run of nines."""
    low, high = PLAUSIBLE_RANGES[column]
    implausible = (values < low) | (values > high) | match_codes(values, ALL_NINES_CODES)
    return (
        implausible & (values != GAIL_NULLIPAROUS) if column == "age_first_birth" else implausible
    )


def has_other_unit(column: str, values: Floats) -> bool:
    """Return whether most `values` of `column` are implausible, and too varied to be codes."""
    implausible = values[find_implausible(column, values)]
    is_majority = len(implausible) > np.count_nonzero(~np.isnan(values)) / 2
    return bool(is_majority and len(np.unique(implausible)) > MAX_CODE_LEVELS)


def read_numeric_column(people: pd.DataFrame, column: str) -> Floats:
    """Return `people[column]` as floats, with NaN for a measurement's missing-value codes.

    Raises:
        UserError: If the column is not numeric.
    """
    try:
        values = people[column].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The people column {column!r} must hold numbers ({error}). Write yes and no as 1 "
            "and 0, and leave unknown values blank."
        ) from error
    if column not in PLAUSIBLE_RANGES:
        return values
    # The scores' functions also take tables that no reader has checked.
    is_code = match_codes(values, _UNIT_CODES) & find_implausible(column, values)
    return np.where(is_code, np.nan, values)
