"""Covariates of the censoring model, as known at a landmark."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.metrics.censoring import CensoringMethod
from riskbench.metrics.censoring_covariates import CensoringCovariates

#: Only this many of a text column's most frequent levels get an indicator.
MAX_LEVELS = 30
#: Numeric columns are winsorised at these quantiles, so that no outlier sets a weight.
WINSOR_QUANTILES = (0.005, 0.995)


class LandmarkCovariates:
    """Encodes `cohort` once for the censoring models of all its risk sets, under `method`.

    Age, sex and the number of diagnoses at the landmark are required covariates. The cohort's
    `baseline_columns`, their missing-value indicators and age x sex are candidates.
    """

    def __init__(self, cohort: Cohort, method: CensoringMethod) -> None:
        self._cohort = cohort
        self._candidates = _encode_candidates(cohort) if method == "cox" else None
        self._log_counts: dict[float, Floats] = {}

    def select_people(self, rows: Ints, landmark: float) -> CensoringCovariates | None:
        """Return the `censoring_covariates` of `Outcomes` for the cohort's `rows`; None for "km".

        `landmark` is the start of the outcome window, in years after recruitment.
        """
        if self._candidates is None:
            return None
        cohort, diagnoses = self._cohort, self._cohort.diagnoses
        age = cohort.column("recruitment_age")
        if landmark not in self._log_counts:
            is_prevalent = diagnoses.age <= (age + landmark + TIME_TOLERANCE)[diagnoses.person]
            counts = np.bincount(diagnoses.person[is_prevalent], minlength=len(cohort))
            self._log_counts[landmark] = np.log1p(counts)
        required = [age[rows] + landmark, cohort.is_male[rows], self._log_counts[landmark][rows]]
        return CensoringCovariates(np.array(required), self._candidates, rows)


def _encode_candidates(cohort: Cohort) -> Floats:
    """Return the standardised candidates that vary, shape (people, candidates), as float32."""
    if not len(cohort):
        return np.empty((0, 0), np.float32)
    age, male = cohort.column("recruitment_age"), cohort.is_male
    series = [pd.Series((age - age.mean()) * (male - male.mean()))]
    series += [cohort.people[name] for name in sorted(cohort.baseline_columns)]
    columns = (
        ((values - values.mean()) / values.std()).astype(np.float32)
        for column in series
        for values in _encode_column(column)
        if values.min() < values.max()
    )
    # Columns that are missing together, such as polygenic scores, have identical indicators.
    distinct = dict.fromkeys(values.tobytes() for values in columns)
    return np.frombuffer(b"".join(distinct), np.float32).reshape(-1, len(cohort)).T.copy()


def _encode_column(column: "pd.Series[Any]") -> Iterator[Floats]:
    """Yield the missing-value indicator, and then the imputed numbers or the level indicators."""
    if not pd.api.types.is_numeric_dtype(column):
        codes, _ = pd.factorize(column.map(str, na_action="ignore"), sort=True)
        frequent_codes = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:MAX_LEVELS]
        yield from ((codes == code).astype(float) for code in (-1, *frequent_codes))
        return
    values = column.to_numpy(float, na_value=np.nan)
    is_observed = np.isfinite(values)
    yield (~is_observed).astype(float)
    if is_observed.any():
        lower, upper = np.quantile(values[is_observed], WINSOR_QUANTILES)
        values = np.clip(values, lower, upper) if lower < upper else values
        yield np.where(is_observed, values, values[is_observed].mean())
