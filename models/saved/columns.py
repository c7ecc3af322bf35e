"""Matching of another cohort's people columns to those that a saved fit reads."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from riskbench import UNIT_PAIRS, UserError, normalize_column_name

ScaleMode = Literal["shared", "drop", "rescale"]
#: The column prefix that each setting of `Saved` governs.
PREFIXES = {"prs": "prs_", "pcs": "pc_"}
MIN_RESCALE_PEOPLE = 100
_PAIRS_BY_COLUMN = {column: pair for pair in UNIT_PAIRS.values() for column in pair.columns}


class ColumnMatching:
    """Maps the columns of `people` to a fit's, ignoring letter case and separators.

    A column of `UNIT_PAIRS` that `people` has only in the other unit is converted.

    Args:
        fit_columns: The training mean and standard deviation of each column, or None for text.
        people: The people table of the cohort to predict.

    Attributes:
        missing: The fit's columns that `people` lacks, or in which every value is missing.
    """

    def __init__(
        self, fit_columns: Mapping[str, Sequence[float] | None], people: pd.DataFrame
    ) -> None:
        names_by_key = {normalize_column_name(name): name for name in people.columns}
        keys = {name: normalize_column_name(name) for name in fit_columns}
        self._fit_columns, self._people = fit_columns, people

        def has_values(name: str | None) -> bool:
            return name in people and (people.empty or bool(people[name].notna().any()))

        self._sources = {
            name: names_by_key[key]
            for name, key in keys.items()
            if has_values(names_by_key.get(key))
        }
        self._converted = {
            name: pair
            for name, pair in _PAIRS_BY_COLUMN.items()
            if name in fit_columns
            and name not in self._sources
            and any(map(has_values, pair.columns))
        }
        self.missing = [
            name for name in fit_columns if name not in (self._sources | self._converted)
        ]

    def validate_types(self) -> None:
        """Raise `UserError` if a column holds text where the fit had numbers, or the reverse."""
        for name, source in self._sources.items():
            was_numeric = self._fit_columns[name] is not None
            if was_numeric != pd.api.types.is_numeric_dtype(self._people[source]):
                kind = "numbers" if was_numeric else "text"
                raise UserError(f"The fit needs the column {name!r} to hold {kind}.")

    def require_scale_modes(self, modes: Mapping[str, ScaleMode | None]) -> None:
        """Raise `UserError` if `modes` has None for a setting whose columns both sides have."""
        for setting, prefix in PREFIXES.items():
            if modes[setting] is None and any(name.startswith(prefix) for name in self._sources):
                raise UserError(
                    f"The fit uses {prefix}* columns, whose scales differ between biobanks. Set "
                    f"{setting}=shared if these were computed exactly as the training cohort's, "
                    f"{setting}=rescale to standardise them here, or {setting}=drop."
                )

    def compute_rescalings(
        self, modes: Mapping[str, ScaleMode | None]
    ) -> dict[str, tuple[float, float]]:
        """Return the factor and shift of each column that `modes` drops or rescales."""
        rescalings = {}
        for setting, prefix in PREFIXES.items():
            for name, source in self._sources.items():
                if not name.startswith(prefix) or (moments := self._fit_columns[name]) is None:
                    continue
                if modes[setting] == "drop":
                    rescalings[name] = 0.0, moments[0]
                elif modes[setting] == "rescale":
                    rescalings[name] = _compute_rescaling(self._people[source], *moments)
        return rescalings

    def compute_training_means(
        self, rescalings: Mapping[str, tuple[float, float]]
    ) -> dict[str, float]:
        """Return each column's training mean, by its name and on its scale in the cohort.

        A text column has NaN, which stands for the mean of its indicators. Sex has no entry. A
        converted column keeps the fit's name and unit.
        """
        means = {}
        for name, source in self._sources.items():
            factor, shift = rescalings.get(name, (1, 0))
            if name != "sex" and factor:
                moments = self._fit_columns[name]
                means[source] = np.nan if moments is None else (moments[0] - shift) / factor
        for name in self._converted:
            if moments := self._fit_columns[name]:
                means[name] = moments[0]
        return means

    def translate(
        self, people: pd.DataFrame, rescalings: Mapping[str, tuple[float, float]]
    ) -> pd.DataFrame:
        """Return `people` with the fit's columns under the fit's names and on its scales."""
        changed = {name: people[source] for name, source in self._sources.items() if name != source}
        changed |= {
            name: people[self._sources[name]] * factor + shift
            for name, (factor, shift) in rescalings.items()
        }
        for name, pair in self._converted.items():
            values = pair.read_values(people)
            is_primary = name == pair.column
            changed[name] = pd.Series(
                values if is_primary else (values - pair.shift) / pair.factor, people.index
            )
        changed |= {name: pd.Series(np.nan, people.index) for name in self.missing}
        unchanged = people.drop(columns=list(changed), errors="ignore")
        return pd.concat([unchanged, pd.DataFrame(changed)], axis=1) if changed else people


def _compute_rescaling(values: "pd.Series[float]", mean: float, sd: float) -> tuple[float, float]:
    """Return the factor and shift that give `values` the target `mean` and `sd`."""
    if values.count() < MIN_RESCALE_PEOPLE or not values.std() > 0:
        raise UserError(
            f"rescale needs {values.name} to vary among at least {MIN_RESCALE_PEOPLE} people. "
            "Use shared or drop."
        )
    factor = sd / values.std(ddof=0)
    return factor, mean - factor * values.mean()
