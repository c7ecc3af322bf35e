"""Fitting a model to a full cohort, and prediction for new people."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskbench.core.arrays import Ints
from riskbench.core.errors import UserError
from riskbench.core.monitor import Monitor
from riskbench.data.cohort import Cohort
from riskbench.data.eligibility import RECORDS_NOT_STARTED, find_ineligible
from riskbench.data.groups import find_groups
from riskbench.data.history import History
from riskbench.data.query import Window
from riskbench.design.protocols import recruitment
from riskbench.design.splits import Batches, ColumnSplit, Temporal
from riskbench.evaluation.evaluator import Study
from riskbench.evaluation.model_calls import fit_model, predict_windows, wrap_check_errors
from riskbench.modeling.model import Context, RiskModel
from riskbench.modeling.saveable import Saveable

# New people have no follow-up yet, so these exclusion reasons do not apply to them.
FOLLOW_UP_REASONS = ("dead", "not observed", RECORDS_NOT_STARTED)
MAX_CHUNK_ROWS = 2_000_000


def fit(
    model: RiskModel, cohort: Cohort, study: Study | None = None, monitor: Monitor | None = None
) -> list[str]:
    """Fit `model` in place, for the queries of the study's protocols.

    Args:
        model: The unfitted model.
        cohort: The training people. With `split=column`, only those marked `train` are used.
            With `split=temporal`, only the people and the follow-up before its date are.
        study: The protocols, split, weights, seed and device. None is the default `Study`.
        monitor: Receives the progress of the fit.

    Returns:
        The notes that the model passed to `Context.note`.

    Raises:
        UserError: If the model, the split or the weights reject `cohort`.
    """
    study, notes = study or Study(), list[str]()
    model.check(cohort.get_layout())
    rows: Ints = np.arange(len(cohort))
    batches = None
    groups = find_groups(cohort, getattr(study.split, "group", None))
    if isinstance(study.split, ColumnSplit | Temporal):
        folds = study.split(cohort, study.seed)
        rows, cohort = folds.select_training_rows(0), folds.censor_training_people(cohort)
        is_train_only = isinstance(study.split, ColumnSplit)
        cohort = replace(cohort, source=replace(cohort.source, is_train_only=is_train_only))
    elif isinstance(study.split, Batches):
        batches = study.split(cohort, study.seed).batch
    cohort = replace(cohort, weights=study.weights(cohort, study.seed).fitting, groups=groups)
    progress = (monitor or Monitor()).make_progress_callback("fit")
    context = replace(study.build_context(), batches=batches, progress=progress, note=notes.append)
    fit_model(model, cohort, rows, context)
    if isinstance(model, Saveable):
        train = cohort.select_training_set(rows) if model.learns else cohort.get_layout()
        model.record_training(train, context)
    progress(1)
    return notes


def predict(
    model: RiskModel,
    cohort: Cohort,
    horizons: Sequence[float] = (1, 10),
    context: Context | None = None,
    label: str | None = None,
) -> pd.DataFrame:
    """Predict absolute risks from recruitment with a saved fit or a fixed score.

    Args:
        model: A model whose `learns` is False.
        cohort: The people to predict. They need no follow-up.
        horizons: The prediction horizons, in years after recruitment.
        context: The seed, device and handling of death. Its `queries` are replaced.
        label: The model's name in error messages. The default is its class name.

    Returns:
        The columns `id, endpoint, horizon, risk, note`, with one row per person, endpoint and
            horizon. `risk` is NaN if the person is not at risk or has no prediction; `note` gives
            the reason.

    Raises:
        UserError: If `model` needs training, or rejects `cohort`.
        ModelError: If `model` raises an exception or returns invalid risks.
    """
    label, history = label or type(model).__name__, cohort.history()
    windows = _prepare_model(label, model, cohort, history, horizons, context)
    return _build_risk_table(label, model, cohort, history, windows)


def predict_in_chunks(
    model: RiskModel, cohort: Cohort, horizons: Sequence[float], context: Context, label: str
) -> Iterator[pd.DataFrame]:
    """Return the rows of `predict` lazily, in chunks of about `MAX_CHUNK_ROWS`.

    The model is checked and prepared eagerly, before the first chunk is requested.
    """
    windows = _prepare_model(label, model, cohort, cohort.history(), horizons, context)
    chunk_size = max(1, MAX_CHUNK_ROWS // (len(cohort.endpoints) * len(windows)))
    row_chunks = np.split(np.arange(len(cohort)), range(chunk_size, len(cohort), chunk_size))
    chunks = map(replace(cohort, records=None).take, row_chunks)
    return (_build_risk_table(label, model, chunk, chunk.history(), windows) for chunk in chunks)


def _prepare_model(
    label: str,
    model: RiskModel,
    cohort: Cohort,
    history: History,
    horizons: Sequence[float],
    context: Context | None,
) -> list[Window]:
    """Check `model`, call its `fit` without training people, and return the windows to predict."""
    if model.learns:
        raise UserError(
            f"{label} has to be fitted first. Save a fit with `riskbench fit`, and "
            "predict with models=[saved] models.saved.path=DIR."
        )
    queries = tuple(task.queries[0] for task in recruitment(horizons).tasks)
    with wrap_check_errors(label, "initialization"):
        model.check(cohort.get_layout())
        model.check_people(history)
        fit_model(model, cohort, np.arange(0), replace(context or Context(()), queries=queries))
    return [query.window for query in queries]


def _build_risk_table(
    label: str, model: RiskModel, cohort: Cohort, history: History, windows: Sequence[Window]
) -> pd.DataFrame:
    risks = np.full((len(cohort), len(cohort.endpoints), len(windows)), np.nan)
    # A million people have tens of millions of rows, so notes are stored as integer codes.
    note_codes, code_by_note = np.empty(risks.shape, np.int16), dict[str, int]()

    def encode_notes(texts: Iterable[str]) -> list[int]:
        return [code_by_note.setdefault(text, len(code_by_note)) for text in texts]

    for window_index, (_, prediction) in enumerate(
        predict_windows(label, model, history, windows, cohort.endpoints)
    ):
        risks[:, [not reason for reason in prediction.decline_reasons], window_index] = (
            prediction.risks.T
        )
        reason_codes = encode_notes(
            reason or "no prediction" for reason in prediction.decline_reasons
        )
        note_codes[:, :, window_index] = np.where(
            np.isnan(risks[:, :, window_index]), reason_codes, encode_notes(prediction.remarks)
        )
    for index, endpoint in enumerate(cohort.endpoints):
        # Reversed, so that the first applicable reason is reported, as in a run.
        for reason, is_excluded in reversed(find_ineligible(cohort, endpoint, history.age).items()):
            if reason not in FOLLOW_UP_REASONS:
                risks[is_excluded, index], note_codes[is_excluded, index] = (
                    np.nan,
                    encode_notes([reason]),
                )

    person_codes, endpoint_codes, horizon_codes = np.indices(risks.shape, np.int32).reshape(3, -1)
    return pd.DataFrame(
        {
            "id": pd.Categorical.from_codes(person_codes, pd.Index(cohort.people["id"])),
            "endpoint": pd.Categorical.from_codes(endpoint_codes, pd.Index(cohort.onsets.names)),
            "horizon": np.array([window.stop for window in windows], dtype=float)[horizon_codes],
            "risk": risks.ravel(),
            "note": pd.Categorical.from_codes(note_codes.ravel(), pd.Index(list(code_by_note))),
        },
        copy=False,
    )
