"""Prepares one endpoint's feature table for a library's estimator."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskbench import Bools, UserError

MAX_STRATA = 100
COLLINEARITY_TOLERANCE = 1e-6


class FeatureEncoder:
    """Imputes and encodes the columns of a feature table, as learned from `train`.

    A missing number becomes the training mean. A text column becomes categorical, and a missing or
    unknown level becomes the most frequent one. A column in `strata` becomes an integer code, with
    missing values as a stratum of their own.

    Args:
        train: The endpoint's training features (people, features).
        strata: The columns that define strata.
        drop_constant: Whether to omit the features that do not vary in `train`.

    Attributes:
        means: The training mean of each numeric column that is retained.

    Raises:
        UserError: If `strata` define more than `MAX_STRATA` strata.
    """

    def __init__(self, train: pd.DataFrame, strata: Sequence[str], drop_constant: bool) -> None:
        self.means: dict[str, float] = {}
        self._levels: dict[str, pd.CategoricalDtype] = {}
        self._modes: dict[str, str] = {}
        self._stratum_levels = {name: pd.Index(_to_labels(train[name]).unique()) for name in strata}
        self._columns = []
        for name in train.columns:
            values = train[name].dropna()
            if name in strata:
                self._columns.append(name)
            elif len(values) and (not drop_constant or (values != values.iloc[0]).any()):
                self._columns.append(name)
                if pd.api.types.is_numeric_dtype(values):
                    self.means[name] = float(values.mean())
                else:
                    self._levels[name] = pd.CategoricalDtype(sorted(set(values)))
                    self._modes[name] = values.astype(object).mode()[0]
        self._strata = set(self._list_strata(self(train)))
        if len(self._strata) > MAX_STRATA:
            raise UserError(
                f"strata={list(strata)} define over {MAX_STRATA} strata. Group their values."
            )

    def __call__(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return the encoded `features`, indexed from 0. An unknown stratum level has code -1."""
        columns = {}
        for name in self._columns:
            values = features[name]
            if name in self._stratum_levels:
                codes = self._stratum_levels[name].get_indexer(pd.Index(_to_labels(values)))
                columns[name] = pd.Series(codes, values.index)
            elif name in self.means:
                columns[name] = values.astype(float).fillna(self.means[name])
            else:
                is_known = values.isin(self._levels[name].categories)
                imputed = values.astype(object).where(is_known, self._modes[name])
                columns[name] = imputed.astype(self._levels[name])
        return pd.DataFrame(columns, features.index).reset_index(drop=True)

    def match_known_strata(self, encoded: pd.DataFrame) -> Bools:
        """Return a mask (people,) of the `encoded` rows whose stratum has training people."""
        if not self._stratum_levels:
            return np.ones(len(encoded), bool)
        return np.array([stratum in self._strata for stratum in self._list_strata(encoded)], bool)

    def _list_strata(self, encoded: pd.DataFrame) -> list[tuple[int, ...]]:
        return list(zip(*(encoded[name] for name in self._stratum_levels), strict=True))


def find_collinear_columns(x: pd.DataFrame, candidates: Sequence[str]) -> list[str]:
    """Return those `candidates` that are linear in the retained numeric columns before them."""
    if not candidates:
        return []
    basis, collinear = np.empty((len(x), 0)), []
    for name, column in x.select_dtypes("number").astype(float).items():
        values = (column - column.mean()).fillna(0).to_numpy()
        residual = values - basis @ (values @ basis)
        # The features are standardised, so the tolerance is relative to a norm of √rows.
        if (norm := np.linalg.norm(residual)) > COLLINEARITY_TOLERANCE * np.sqrt(len(x)):
            basis = np.column_stack([basis, residual / norm])
        elif name in candidates:
            collinear.append(str(name))
    return collinear


def _to_labels(values: pd.Series) -> pd.Series:
    """Return `values` as objects, with an empty string for a missing value."""
    return values.astype(object).where(values.notna(), "")
