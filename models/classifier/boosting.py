"""The default estimator: gradient-boosted trees that start from a logistic regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

from riskbench import Bools, Floats, Ints, validate_integer, validate_number
from riskbench.models.classifier.logistic import Block, compute_log_odds, fit_logistic
from riskbench.models.classifier.trees import BoostedModel, Trees, select_rows

#: Boosting stops after this many trees without a lower validation loss.
EARLY_STOPPING_ROUNDS = 8
#: Trees need this many events, and must raise the validation log likelihood by `MIN_GAIN`.
MIN_EVENTS, MIN_GAIN = 100, 1.0
BIN_COUNT, BINNING_ROWS = 32, 20_000


@dataclass
class GradientBoosting:
    """Histogram gradient boosting of the residual log-odds of a penalised logistic regression.

    Trees approximate weak linear effects poorly, so they fit only non-linearity and interactions.

    Attributes:
        max_iter: The maximum number of trees in each stage. With 0, only the regression is fitted.
        learning_rate: The factor on each tree's values.
        max_depth: The maximum depth of a tree.
        min_samples_leaf: The minimum number of rows in a leaf.
        l2_regularization: The ridge penalty on the leaves' values.
    """

    max_iter: int = 200
    learning_rate: float = 0.2
    max_depth: int = 2
    min_samples_leaf: int = 100
    l2_regularization: float = 30.0

    def validate_settings(self) -> None:
        """Raise `UserError` if an attribute is out of range."""
        validate_integer("max_iter", self.max_iter, 0)
        validate_number("learning_rate", self.learning_rate, 1e-6, 1)
        validate_integer("max_depth", self.max_depth, 1, 12)
        validate_integer("min_samples_leaf", self.min_samples_leaf)
        validate_number("l2_regularization", self.l2_regularization)

    def fit(self, block: Block, is_validation: Bools, indicators: Sequence[int]) -> BoostedModel:
        """Fit the regression and trees to all rows, and then further trees to each subgroup.

        Args:
            block: The features, labels and weights.
            is_validation: A mask of the rows that select each number of trees.
            indicators: The indices of the features that mark the subgroups.
        """
        x = block.terms
        coefficients = fit_logistic(lambda: [block], [""] * x.shape[1])[0]
        log_odds = compute_log_odds(x, coefficients.astype(x.dtype)).astype(float)
        # scikit-learn's own binning is many times slower with weights.
        edges = [_find_bin_edges(column) for column in x[:: 1 + len(x) // BINNING_ROWS].T]
        bins = np.array([np.searchsorted(*pair) for pair in zip(edges, x.T, strict=True)], np.uint8)
        trees: dict[int | None, Trees] = {}
        for indicator in [None, *indicators]:
            rows = select_rows(x, indicator)
            labels, weight = block.labels[rows], block.weight[rows]
            if not (self.max_iter and weight @ labels >= MIN_EVENTS):
                continue
            # scikit-learn takes no offset. Weighting rows by their absolute residuals divides the
            # odds by the current ones, so the trees estimate the difference in log-odds.
            weight = 2 * weight * np.abs(labels - expit(log_odds[rows]))
            residuals = bins.T[rows], labels, weight
            if tree_count := self._select_tree_count(*residuals, is_validation[rows]):
                booster = self._build_booster(max_iter=tree_count, early_stopping=False)
                trees[indicator] = Trees.from_booster(booster.fit(*residuals), edges)
                log_odds[rows] += trees[indicator](x[rows])
        return BoostedModel(coefficients, trees)

    def _select_tree_count(
        self, bins: Ints, labels: Bools, weight: Floats, is_validation: Bools
    ) -> int:
        """Return the number of trees with the least loss in `is_validation`, if grown outside."""
        if not can_validate(labels, is_validation):
            return 0
        booster = self._build_booster(early_stopping=True, n_iter_no_change=EARLY_STOPPING_ROUNDS)
        booster.fit(
            bins[~is_validation],
            labels[~is_validation],
            weight[~is_validation],
            X_val=bins[is_validation],
            y_val=labels[is_validation],
            sample_weight_val=weight[is_validation],
        )
        scores = booster.validation_score_ * weight[is_validation].sum()
        return int(np.argmax(scores)) if scores.max() > scores[0] + MIN_GAIN else 0

    def _build_booster(self, **settings: int) -> Any:
        return HistGradientBoostingClassifier(
            **vars(self) | settings, max_leaf_nodes=None, max_bins=BIN_COUNT + 1, random_state=0
        )


def can_validate(labels: Bools, is_validation: Bools) -> bool:
    """Return whether both labels occur both within and outside the mask `is_validation`."""
    return all(len(np.unique(labels[mask])) == 2 for mask in (is_validation, ~is_validation))


def _find_bin_edges(values: Floats) -> Floats:
    """Return the inclusive upper edges of at most `BIN_COUNT` bins with equally many `values`."""
    ordered = np.sort(values)
    return np.unique(ordered[np.arange(BIN_COUNT) * len(ordered) // BIN_COUNT])
