"""The default estimators as plain arrays, which predict without their libraries."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from riskbench import Floats, Ints


@dataclass(frozen=True, eq=False)
class WeibullCurves:
    """Survival exp(−(t / λ)^`shape`), where log λ = `intercept` + x · `coefficients`."""

    intercept: float
    coefficients: dict[str, float]
    shape: float

    @classmethod
    def from_estimator(cls, fitter: Any) -> Self:
        """Copy a fitted `WeibullAFTFitter` whose shape is constant."""
        coefficients = fitter.params_["lambda_"].to_dict()
        shape = float(np.exp(fitter.params_["rho_", "Intercept"]))
        return cls(coefficients.pop("Intercept", 0.0), coefficients, shape)

    def predict_survival(self, x: pd.DataFrame, grid: Floats) -> tuple[Floats, Floats]:
        """Return the positive times of `grid`, and survival (people, times)."""
        terms = x[list(self.coefficients)].to_numpy(float)
        log_scale = self.intercept + terms @ np.array(list(self.coefficients.values()))
        log_hazard = self.shape * (np.log(grid[1:]) - log_scale[:, None])
        return grid[1:], np.exp(-np.exp(log_hazard))


@dataclass(frozen=True, eq=False)
class ForestCurves:
    """The mean of the survival curves in the leaves of a forest.

    Attributes:
        times: The times of the curves, in years.
        roots: The index of each tree's first node.
        feature: The column that each node splits on, or a negative number for a leaf.
        threshold: A row goes to the left child if its feature is at most this.
        children: The left and right child of each node, shape (node_count, 2).
        survival: The curves of the leaves, in the order of the nodes, shape (leaf_count, times).
    """

    times: Floats
    roots: Ints
    feature: Ints
    threshold: Floats
    children: Ints
    survival: Floats

    @classmethod
    def from_estimator(cls, forest: Any) -> Self:
        """Copy a fitted `RandomSurvivalForest`."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [
            root + np.column_stack([tree.children_left, tree.children_right])
            for root, tree in zip(roots, trees, strict=True)
        ]
        return cls(
            forest.unique_times_,
            roots,
            np.concatenate([tree.feature for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.vstack(children),
            np.vstack([tree.value[tree.feature < 0, :, 1] for tree in trees]),
        )

    def predict_survival(self, x: pd.DataFrame, grid: Floats) -> tuple[Floats, Floats]:
        """Return `times`, and survival (people, times)."""
        values, leaf_index = x.to_numpy(np.float32), np.cumsum(self.feature < 0) - 1
        total = np.zeros((len(x), len(self.times)))
        for root in self.roots:
            node = np.full(len(x), root)
            while len(rows := np.flatnonzero(self.feature[node] >= 0)):
                is_right = values[rows, self.feature[node[rows]]] > self.threshold[node[rows]]
                node[rows] = self.children[node[rows], is_right.astype(int)]
            total += self.survival[leaf_index[node]]
        return self.times, total / len(self.roots)
