"""What a fitted model reports about itself: its method, its predictors and its coefficients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from riskbench.core.arrays import Floats

CoefficientScale = Literal["log_hazard_ratio", "log_odds_ratio", "weight"]


@dataclass(frozen=True)
class ModelDescription:
    """A fitted model's method and predictors. For the predictors, None means not stated.

    Attributes:
        method: A few sentences for the report's Methods. They leave the secure workspace, so they
            must hold nothing that was learned from the data.
        covariates: The people columns that the model reads, besides age.
        codes: The diagnosis codes that it reads.
        measurements: The repeated measurements that it reads.
    """

    method: str = ""
    covariates: Sequence[str] | None = None
    codes: Sequence[str] | None = None
    measurements: Sequence[str] | None = None

    def merge_predictors(self, others: Iterable["ModelDescription"]) -> "ModelDescription":
        """Return this `method`, with the predictors that it or any of `others` reads."""
        descriptions = [self, *others]

        def merge_names(key: str) -> list[str] | None:
            lists = [getattr(description, key) for description in descriptions]
            is_stated = all(names is not None for names in lists)
            return list(dict.fromkeys(chain(*lists))) if is_stated else None

        keys = "covariates", "codes", "measurements"
        return ModelDescription(self.method, *map(merge_names, keys))


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The coefficients of one regression in a fitted model, as rows of `coefficients.csv`.

    Attributes:
        endpoint: The endpoint's name, or "" if the regression serves all endpoints.
        component: The regression's role, such as `event` or `death` for a cause-specific hazard.
        terms: The name of each term: `column`, `column=level`, `code:250.2` for a diagnosis, or a
            name of `MeasurementFeatures`.
        values: The coefficient of each term, per unit of the term as the user supplied it, and not
            per standard deviation. Shape (term_count,); NaN if it could not be estimated.
        standard_errors: The same shape, or None if there are none, as for penalised estimates.
        scale: What `values` are.
    """

    endpoint: str
    component: str
    terms: Sequence[str]
    values: Floats
    standard_errors: Floats | None = None
    scale: CoefficientScale = "log_hazard_ratio"
