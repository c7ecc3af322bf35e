"""Boosted trees as plain arrays, which no library version affects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from riskbench import Floats, Ints, SavedState
from riskbench.models.classifier.logistic import compute_log_odds


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of regression trees. The arrays start with the shape (tree_count, node_count).

    Attributes:
        feature: The feature that each node splits on, or -1 for a leaf.
        threshold: A row goes to the left child if its feature is at most this.
        children: The indices of the left and the right child, along a last axis.
        value: Each leaf's value.
    """

    feature: Ints
    threshold: Floats
    children: Ints
    value: Floats

    @classmethod
    def from_booster(cls, booster: Any, edges: Sequence[Floats]) -> Self:
        """Copy the trees of a `HistGradientBoostingClassifier`, without its intercept.

        It was fitted to bin indices. `edges` has each feature's inclusive upper edges.
        """
        trees = [predictor.nodes for (predictor,) in booster._predictors]
        shape = len(trees), max(map(len, trees))
        feature, children = np.full(shape, -1), np.zeros((*shape, 2), np.int64)
        threshold, value = np.zeros(shape, np.float32), np.zeros(shape)
        for tree, nodes in enumerate(trees):
            value[tree, : len(nodes)] = nodes["value"]
            for index in np.flatnonzero(nodes["is_leaf"] == 0):
                cell, node = (tree, index), nodes[index]
                feature[cell], children[cell] = node["feature_idx"], (node["left"], node["right"])
                threshold[cell] = edges[node["feature_idx"]][int(node["num_threshold"])]
        return cls(feature, threshold, children, value)

    def __call__(self, x: Floats) -> Floats:
        """Return the sum of the leaves that each row of `x` (rows, features) reaches."""
        columns = {index: x[:, index].copy() for index in np.unique(self.feature) if index >= 0}

        def find_leaves(tree: int, node: int) -> Any:
            if (feature := self.feature[tree, node]) < 0:
                return np.int16(node)
            left, right = (find_leaves(tree, child) for child in self.children[tree, node])
            # Arithmetic on small integers is several times as fast as `np.where`.
            return right + (columns[feature] <= self.threshold[tree, node]) * (left - right)

        total = np.zeros(len(x))
        for tree, values in enumerate(self.value):
            total += values.take(find_leaves(tree, 0))
        return total


@dataclass(frozen=True, eq=False)
class BoostedModel:
    """A fitted classifier whose log-odds are a linear predictor plus trees.

    Attributes:
        coefficients: The intercept and the linear coefficients, shape (1 + feature_count,).
        trees: By the index of an indicator feature, the trees of the rows in which it is 1. Those
            under None apply to all rows.
    """

    coefficients: Floats
    trees: dict[int | None, Trees]

    def predict_proba(self, x: Floats) -> Floats:
        """Return the probabilities of the labels 0 and 1 for `x`, shape (row_count, 2)."""
        log_odds = compute_log_odds(x, self.coefficients.astype(x.dtype)).astype(float)
        for indicator, trees in self.trees.items():
            rows = select_rows(x, indicator)
            if len(subset := x[rows]):
                log_odds[rows] += trees(subset)
        probability = expit(log_odds)
        return np.column_stack([1 - probability, probability])

    def export_state(self) -> SavedState:
        """Return the model as plain values."""
        return vars(self) | {"trees": {key: vars(trees) for key, trees in self.trees.items()}}

    @classmethod
    def import_state(cls, state: SavedState) -> Self:
        """Invert `export_state`."""
        trees = {key: Trees(**arrays) for key, arrays in state["trees"].items()}
        return cls(state["coefficients"], trees)


def select_rows(x: Floats, indicator: int | None) -> Ints | slice:
    """Return the rows of `x` in which the feature of index `indicator` is 1, or all for None."""
    return slice(None) if indicator is None else np.flatnonzero(x[:, indicator])
