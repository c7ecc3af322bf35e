"""Fitting of copies of a model inside another model's training set."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from riskbench import (
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    Ints,
    Query,
    RiskModel,
    UserError,
    Window,
    assign_inner_folds,
)

# A few large groups can all hash to one fold, which another hash then corrects.
MAX_ASSIGNMENT_ATTEMPTS = 20


def list_inner_splits(
    train: Cohort, fold_count: int, seed: int, purpose: str
) -> list[tuple[Ints, Ints]]:
    """Return the training rows and the held-out rows of each non-empty fold of `train`.

    The arguments are those of `assign_inner_folds`.

    Raises:
        UserError: If `train` is a single group, which no split may separate.
    """
    for attempt in range(MAX_ASSIGNMENT_ATTEMPTS):
        fold = assign_inner_folds(train, fold_count, seed, purpose + "+" * attempt)
        if len(indices := np.unique(fold)) > 1:
            return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in indices]
    raise UserError(
        "The training people form a single family or split.group, so they cannot be divided into "
        "inner folds."
    )


def fit_copy(
    model: RiskModel,
    train: Cohort,
    rows: Ints,
    context: Context,
    note: Callable[[str], None] = lambda text: None,
) -> RiskModel:
    """Return a copy of `model` fitted to the `rows` of `train`, as the evaluator would fit it.

    It gets a `memo` of its own, whose keys identify neither inner folds nor settings. `note`
    receives its notes.
    """
    model = deepcopy(model)
    if not model.takes_weights:
        train = replace(train, weights=np.ones(len(train)))
    inner_context = Context(
        context.queries,
        context.seed,
        context.device,
        context.death,
        note=note,
        censoring=context.censoring,
    )
    if model.learns:
        batches = None if context.batches is None else context.batches[rows]
        model.fit(train.select_training_set(rows), replace(inner_context, batches=batches))
    else:
        model.fit(train.get_layout(), replace(inner_context, baseline_history=train.history()))
    return model


def predict_validated(
    model: RiskModel, history: History, windows: Sequence[Window], endpoints: Sequence[Endpoint]
) -> Floats:
    """Return the fitted model's `predict`, with NaN for what it declines.

    Raises:
        UserError: If the shape is wrong, or a risk is not a probability.
    """
    risks = np.array(model.predict(history, windows), dtype=float)
    shape = (len(history), len(endpoints), len(windows))
    is_invalid = np.isinf(risks) if model.ranks_only else (risks < 0) | (risks > 1)
    if risks.shape != shape or is_invalid.any():
        expected = "finite scores" if model.ranks_only else "risks from 0 to 1"
        raise UserError(f"{type(model).__name__} must give {expected}, of shape {shape}.")
    for index, endpoint in enumerate(endpoints):
        for column, window in enumerate(windows):
            if model.declines(endpoint, Query(history.offset, window)):
                risks[:, index, column] = np.nan
    return risks
