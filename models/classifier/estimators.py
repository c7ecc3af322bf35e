"""Fitting and calling any scikit-learn-style classifier."""

import inspect
import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from riskbench import Bools, Floats, UserError
from riskbench.models.classifier.boosting import GradientBoosting, can_validate
from riskbench.models.classifier.logistic import Block
from riskbench.models.classifier.sampling import draw_counts
from riskbench.models.landmark import make_unique_names

#: Probabilities are clipped to this distance from 0 and 1, which forests and neighbours can give.
MIN_PROBABILITY = 1e-3


def validate_estimator(estimator: Any) -> None:
    """Raise `UserError` unless `estimator` is an object with `fit` and `predict_proba`."""
    if isinstance(estimator, GradientBoosting):
        estimator.validate_settings()
        return
    if isinstance(estimator, type):
        raise UserError(
            f"estimator must be an instance: pass {estimator.__name__}(), not the class."
        )
    for method in ("fit", "predict_proba"):
        if not callable(getattr(estimator, method, None)):
            raise UserError(
                f"estimator={estimator!r} has no method {method}. Set estimator._target_ to a "
                "probabilistic classifier, such as sklearn.linear_model.LogisticRegression, or "
                "wrap this one in sklearn.calibration.CalibratedClassifierCV."
            )


def fit_estimator(
    estimator: Any,
    block: Block,
    names: Sequence[str],
    is_validation: Bools,
    is_weighted: bool,
    seed: int,
) -> Any:
    """Return a fitted copy of `estimator`, for `predict_log_odds`.

    Args:
        estimator: The unfitted classifier.
        block: The rows, which must have both labels.
        names: The name of each feature.
        is_validation: The rows for early stopping, if the estimator's `fit` takes `X_val`.
        is_weighted: Whether people have unequal weights. If so, an estimator that takes
            `sample_weight` gets it. Otherwise rows are resampled in proportion to their weights.
        seed: The value of each `random_state` that is None.
    """
    estimator, rng = deepcopy(estimator), np.random.default_rng(seed)
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for key, value in parameters.items():
        if key.rpartition("__")[2] == "random_state" and value is None:
            estimator.set_params(**{key: seed})
    arguments: dict[str, Any] = {}
    if (
        "X_val" in inspect.signature(estimator.fit).parameters
        and parameters.get("early_stopping")
        and can_validate(block.labels, is_validation)
    ):
        # Its own validation rows would share people with its training rows.
        estimator.set_params(early_stopping=True)
        x, labels, weight = block.take_rows(np.flatnonzero(is_validation))
        arguments = {
            "X_val": _format_features(estimator, x, names),
            "y_val": labels.astype(int),
            "sample_weight_val": weight,
        }
        block = block.take_rows(np.flatnonzero(~is_validation))
    if is_weighted and (weight_argument := _find_weight_argument(estimator)):
        block = block.take_rows(rng.permutation(len(block.weight)))
        arguments[weight_argument] = block.weight
    else:
        # At least one case must remain.
        expected = block.weight / min(1, block.weight @ block.labels)
        rows = np.repeat(np.arange(len(expected)), draw_counts(expected, rng))
        block = block.take_rows(rng.permutation(rows))
    features = _format_features(estimator, block.terms, names)
    estimator.fit(features, block.labels.astype(int), **arguments)
    return estimator


def predict_log_odds(estimator: Any, x: Floats, names: Sequence[str]) -> Floats:
    """Return the log-odds of a case for `x` (rows, features), shape (rows,).

    Raises:
        UserError: If the fitted `estimator` does not give a probability per row and label.
    """
    output = np.asarray(estimator.predict_proba(_format_features(estimator, x, names)), float)
    if output.shape != (len(x), 2) or not (np.abs(output - 0.5) <= 0.5 + 1e-6).all():
        raise UserError(
            f"{type(estimator).__name__}.predict_proba must return probabilities from 0 to 1, of "
            f"shape {len(x), 2}. It returned shape {output.shape}, with values from "
            f"{output.min():g} to {output.max():g}."
        )
    case_column = list(getattr(estimator, "classes_", (0, 1))).index(1)
    return logit(output[:, case_column].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def _find_weight_argument(estimator: Any) -> str | None:
    """Return the argument of `fit` that takes weights, or None. A pipeline's is its last step's."""
    if steps := getattr(estimator, "steps", None):
        name, final_step = steps[-1]
        argument = _find_weight_argument(final_step)
        return argument and f"{name}__{argument}"
    return (
        "sample_weight" if "sample_weight" in inspect.signature(estimator.fit).parameters else None
    )


def _format_features(estimator: Any, x: Floats, names: Sequence[str]) -> Floats | pd.DataFrame:
    """Return `x` as a data frame if `estimator` has scikit-learn's `get_params`."""
    if not hasattr(estimator, "get_params"):
        return x
    # LightGBM and XGBoost reject these characters in names.
    columns = make_unique_names([re.sub(r'[\s:,"<>\[\]{}]', "_", name) for name in names])
    return pd.DataFrame(x, columns=columns, copy=False)
