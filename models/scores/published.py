"""The scores' published tables, and the linear predictors that they define."""

from collections.abc import Mapping
from functools import cache, reduce
from importlib.resources import files

import numpy as np
import pandas as pd

from riskbench import Floats, Ints


@cache
def load_table(name: str) -> pd.DataFrame:
    """Return the packaged table `data/<name>.csv`. It is cached, so do not modify it."""
    with (files("riskbench.models.scores") / "data" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, float_precision="round_trip")


def pivot_coefficients(rows: pd.DataFrame, group_columns: list[str]) -> dict[str, Floats]:
    """Return each term's values, shape (group_count,), with groups sorted alphabetically."""
    wide = rows.pivot_table("value", group_columns, "term", aggfunc="first").fillna(0)
    return {str(term): values.to_numpy(float) for term, values in wide.items()}


def compute_linear_predictor(
    coefficients: Mapping[str, Floats], group: Ints, terms: Mapping[str, Floats]
) -> Floats:
    """Return Σ coefficient × term, shape (person_count,).

    Args:
        coefficients: By term, shape (group_count,). The term `a_x_b` is the product of `a` and `b`.
        group: Each person's group index, shape (person_count,).
        terms: Term values, broadcastable to (person_count,).
    """
    total = np.zeros(len(group))
    for name, values in coefficients.items():
        factors = (terms[factor] for factor in name.split("_x_"))
        total += reduce(np.multiply, factors, values.take(group))
    return total
