"""Calls to a model's methods, with validated results and errors attributed to the model."""

import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from riskbench.cache import CacheError
from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import ModelError, UserError
from riskbench.data.cohort import Cohort
from riskbench.data.endpoint import Endpoint
from riskbench.data.history import History
from riskbench.data.query import Query, Window
from riskbench.modeling.model import Context, RiskModel

# Matched by message, since only torch's own allocator raises a specific exception class.
GPU_MEMORY_ERROR_PATTERN = re.compile(
    r"CUDA (error: )?out of memory|CU[A-Z]+_(STATUS_)?ALLOC_FAILED"
)


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's predictions for one query.

    Attributes:
        risks: Shape (predicted_endpoint_count, person_count). Declined endpoints have no row, since
            a clinical score declines nearly all.
        decline_reasons: For each endpoint, why the model declined it, or "".
        remarks: For each endpoint, the model's caveat, or "".
    """

    risks: Floats
    decline_reasons: list[str]
    remarks: list[str]


def fit_model(model: RiskModel, cohort: Cohort, rows: Ints, context: Context) -> None:
    """Fit `model` in place to the `rows` of `cohort`. `context.batches` covers all of `cohort`."""
    cohort = replace(cohort, weights=get_fitting_weights(model, cohort))
    if model.learns:
        batches = None if context.batches is None else context.batches[rows]
        model.fit(cohort.select_training_set(rows), replace(context, batches=batches))
    else:
        model.fit(
            cohort.get_layout(), replace(context, batches=None, baseline_history=cohort.history())
        )


def get_fitting_weights(model: RiskModel, cohort: Cohort) -> Floats:
    """Return `cohort.weights` if `model` takes weights, and otherwise ones."""
    return cohort.weights if model.takes_weights else np.ones(len(cohort))


def predict_windows(
    label: str,
    model: RiskModel,
    history: History,
    windows: Sequence[Window],
    endpoints: Sequence[Endpoint],
) -> Iterator[tuple[Query, Prediction]]:
    """Call the fitted model's `predict` once, and yield each window's query and prediction.

    Raises:
        ModelError: If the model raises or returns invalid risks. The message names it `label`.
    """
    with wrap_model_errors(label, "predict"):
        risks = np.ma.filled(np.asanyarray(model.predict(history, list(windows))), np.nan)
    if problem := describe_invalid_risks(
        risks, (len(history), len(endpoints), len(windows)), model
    ):
        raise ModelError(f"{label} {problem}.")
    for window_index, window in enumerate(windows):
        query = Query(history.offset, window)
        with wrap_model_errors(label, "declines or remarks"):
            decline_reasons = [str(model.declines(endpoint, query) or "") for endpoint in endpoints]
            remarks = [
                "" if reason else str(model.remarks(endpoint, query) or "")
                for endpoint, reason in zip(endpoints, decline_reasons, strict=True)
            ]
        predicted_indices = np.flatnonzero([not reason for reason in decline_reasons])
        window_risks = (
            risks[:, :, window_index]
            .T[predicted_indices]
            .astype(np.result_type(risks, np.float32), "C", copy=False)
        )
        yield query, Prediction(window_risks, decline_reasons, remarks)


def count_shortfalls(label: str, model: RiskModel, history: History) -> dict[str, int]:
    """Return the number of people in `history` that `model.shortfalls` marks, by reason."""
    with wrap_model_errors(label, "shortfalls"):
        masks = model.shortfalls(history).items()
        return {str(reason): int(np.count_nonzero(mask)) for reason, mask in masks}


def describe_invalid_risks(risks: Floats, shape: tuple[int, int, int], model: RiskModel) -> str:
    """Return why `risks` have the wrong `shape`, type or range for `model`; "" if they are
    valid.
    """
    if risks.shape != shape or risks.dtype.kind not in "fiub":
        return (
            f"predicted {risks.dtype} of shape {risks.shape}, but must return numbers of shape "
            f"{shape}: (people, endpoints, windows)"
        )
    is_invalid = np.isinf(risks) if model.ranks_only else (risks < 0) | (risks > 1)
    if is_invalid.any():
        return (
            f"predicted {int(is_invalid.sum()):,} impossible risks, such as "
            f"{risks[is_invalid][0]:g}. A risk is a probability from 0 to 1, or NaN"
        )
    return ""


class GpuMemoryError(ModelError):
    """The GPU has run out of memory."""


@contextmanager
def wrap_gpu_memory_errors(label: str) -> Iterator[None]:
    """Re-raise a CUDA out-of-memory error as `GpuMemoryError`, naming the model `label`."""
    try:
        yield
    except RuntimeError as error:
        if not GPU_MEMORY_ERROR_PATTERN.search(str(error)):
            raise
        # The error is retained while other models run, and its frames reference GPU tensors.
        traceback.clear_frames(error.__traceback__)
        raise GpuMemoryError(
            f"{label} ran out of GPU memory. Use device=cpu, or run fewer jobs at once on this "
            "GPU, as with hydra.launcher.n_jobs=1."
        ) from error


@contextmanager
def wrap_model_errors(label: str, method: str) -> Iterator[None]:
    """Re-raise exceptions from `method` of the model `label` as `ModelError`.

    `CacheError` propagates unchanged.
    """
    try:
        with wrap_gpu_memory_errors(label):
            yield
    except (CacheError, GpuMemoryError):
        raise
    except UserError as error:
        raise ModelError(f"{label}: {error}") from error
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise ModelError(
            f"{label} failed in {method}, at {frame.filename}:{frame.lineno}. "
            f"{type(error).__name__}: {error}"
        ) from error


@contextmanager
def wrap_check_errors(label: str, method: str) -> Iterator[None]:
    """As `wrap_model_errors`, but a `UserError` from the model remains a `UserError`."""
    try:
        with wrap_model_errors(label, method):
            yield
    except ModelError as error:
        if isinstance(error.__cause__, UserError):
            raise UserError(str(error)) from error.__cause__
        raise
