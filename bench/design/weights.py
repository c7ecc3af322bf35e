"""Sampling weights, for fitting and for scoring."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice
from riskbench.data.cohort import Cohort

WeightUse = Literal["both", "fit", "score"]
BALANCE_COLUMNS = ["term", "source", "unweighted", "weighted", "smd_unweighted", "smd_weighted"]


@dataclass(frozen=True, eq=False)
class Weights:
    """The result of a weighting.

    Attributes:
        values: Each person's sampling weight, shape (person_count,).
        use: Whether the weights apply to fitting, scoring or both.
        balance: Covariate balance before and after weighting, in `BALANCE_COLUMNS`. May be empty.
        input_hashes: The SHA-256 of each file that was read, by name.
    """

    values: Floats
    use: WeightUse = "both"
    balance: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=BALANCE_COLUMNS))
    input_hashes: dict[str, str] = field(default_factory=dict)

    @property
    def fitting(self) -> Floats:
        """The weights for fitting: `values`, or ones if `use` is `score`."""
        return np.ones_like(self.values) if self.use == "score" else self.values

    @property
    def scoring(self) -> Floats:
        """The weights for scoring: `values`, or ones if `use` is `fit`."""
        return np.ones_like(self.values) if self.use == "fit" else self.values

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size, (Σw)² / Σw²."""
        return float(self.values.sum() ** 2 / (self.values @ self.values))


Weighting = Callable[[Cohort, int], Weights]


@dataclass(frozen=True)
class Unweighted:
    """A weight of 1 for every person."""

    def __call__(self, cohort: Cohort, seed: int) -> Weights:
        return Weights(np.ones(len(cohort)))


@dataclass(frozen=True)
class ColumnWeights:
    """Weights from the people column `weight`, applied to fitting, scoring or both by `use`."""

    use: WeightUse = "both"

    def __post_init__(self) -> None:
        validate_choice("use", self.use, get_args(WeightUse))

    def __call__(self, cohort: Cohort, seed: int) -> Weights:
        """Return the weights of `cohort`. Raises `UserError` unless all are positive."""
        values = cohort.get_design_column("weight", "weights=column").to_numpy(float)
        is_invalid = ~(values > 0)
        if is_invalid.any():
            raise UserError(
                f"weights=column: {int(is_invalid.sum()):,} people have a `weight` that is blank, "
                f"zero or negative, such as id {cohort.people['id'][is_invalid].iloc[0]}. Give "
                "each a positive weight, or exclude them with "
                "eligibility.filter={weight:{min:1e-9}}."
            )
        return Weights(values, self.use)
