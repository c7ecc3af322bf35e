"""Each fold's description and coefficients, stored with its predictions and tabulated for a run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from riskbench.cache.store import CacheEntry
from riskbench.evaluation.model_calls import wrap_model_errors
from riskbench.modeling.model import RiskModel
from riskbench.modeling.specification import Coefficients, ModelDescription

COEFFICIENTS_FILE = "coefficients.parquet"
TEXT_COLUMNS = ["endpoint", "component", "term", "scale"]
NUMERIC_COLUMNS = ["value", "se", "ratio", "lower", "upper"]


def tabulate_coefficients(regressions: Sequence[Coefficients]) -> pd.DataFrame:
    """Return one row per term, with the `TEXT_COLUMNS` and `NUMERIC_COLUMNS`.

    `ratio` is the hazard or odds ratio, exp(`value`), and `lower` and `upper` are its 95% Wald
    limits. For a weight there is no `ratio`, and they are the limits of `value`.
    """
    sizes = [len(regression.terms) for regression in regressions]
    labels = {
        name: np.repeat(np.array([getattr(item, name) for item in regressions], object), sizes)
        for name in ("endpoint", "component", "scale")
    }
    terms = np.array([term for regression in regressions for term in regression.terms], object)
    value, se = np.full((2, len(terms)), np.nan)
    for regression, stop, size in zip(regressions, np.cumsum(sizes), sizes, strict=True):
        value[stop - size : stop] = np.reshape(regression.values, size)
        if regression.standard_errors is not None:
            se[stop - size : stop] = np.reshape(regression.standard_errors, size)
    is_ratio, margin = labels["scale"] != "weight", ndtri(0.975) * se
    with np.errstate(over="ignore"):
        ratio, lower, upper = (
            np.where(is_ratio, np.exp(limit), limit)
            for limit in (value, value - margin, value + margin)
        )
    numbers = value, se, np.where(is_ratio, ratio, np.nan), lower, upper
    table = pd.DataFrame(
        {**labels, "term": terms, **dict(zip(NUMERIC_COLUMNS, numbers, strict=True))}
    )
    return table[[*TEXT_COLUMNS, *NUMERIC_COLUMNS]]


def store_specification(label: str, model: RiskModel, directory: Path) -> dict[str, Any]:
    """Write the fitted model's coefficients to `directory`, and return its description as JSON."""
    with wrap_model_errors(label, "describe or get_coefficients"):
        table, description = tabulate_coefficients(model.get_coefficients()), model.describe()
        record = {
            name: value if value is None or isinstance(value, str) else list(map(str, value))
            for name, value in asdict(description).items()
        }
    if len(table):
        table.to_parquet(directory / COEFFICIENTS_FILE)
    return record


def read_coefficients(
    entries: Mapping[str, Mapping[int, CacheEntry]], models: Mapping[str, RiskModel]
) -> pd.DataFrame:
    """Concatenate the coefficients in `entries`, by model name and fold. Text is categorical.

    A model that does not learn has no fold.
    """
    tables = [
        pd.read_parquet(path).assign(model=name, fold=fold if models[name].learns else np.nan)
        for name, folds in entries.items()
        for fold, entry in folds.items()
        if (path := entry.directory / COEFFICIENTS_FILE).exists()
    ]
    table = pd.concat(tables or [tabulate_coefficients([])], ignore_index=True)
    table = table.reindex(columns=["model", "fold", *TEXT_COLUMNS, *NUMERIC_COLUMNS])
    return table.astype({"fold": "Int64", **dict.fromkeys(["model", *TEXT_COLUMNS], "category")})


def merge_descriptions(entries: Mapping[int, CacheEntry]) -> ModelDescription:
    """Return the first fold's method, and the predictors that any fold in `entries` used."""
    first, *others = (ModelDescription(**entry.record["description"]) for entry in entries.values())
    return first.merge_predictors(others)
