"""Export of a run's `predictions/` directory, from which any metric can be recomputed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from riskbench.core.threads import parallel
from riskbench.data.task import Task
from riskbench.evaluation.predictions import OutOfFoldPredictions
from riskbench.scoring.sample import ScoringSample
from riskbench.scoring.scorer import NOT_PROSPECTIVE


def write_predictions(
    output_directory: Path,
    tasks: Sequence[Task],
    sample: ScoringSample,
    predictions: OutOfFoldPredictions,
) -> None:
    """Write `output_directory/<model>/<task>.parquet` for each of `tasks`.

    A file has one row per scored person and endpoint, with `id`, `endpoint`, `risk`, `fold`,
    `time`, `status` and `weight`, and a `note` if the task is not prospective.
    """
    (output_directory / predictions.name).mkdir(parents=True, exist_ok=True)
    ids = pa.array(sample.cohort.people["id"], pa.string())

    def write_task(task: Task) -> None:
        path = output_directory / predictions.name / f"{task.name}.parquet"
        endpoint_count = len(sample.cohort.endpoints)
        # Endpoint 0 provides the schema, even if it has no rows.
        endpoint_indices = [
            index for index in range(1, endpoint_count) if predictions.has_predictions(task, index)
        ]
        first_table = _build_endpoint_table(task, sample, predictions, ids, 0)
        with pyarrow.parquet.ParquetWriter(
            path,
            first_table.schema,
            use_dictionary=["endpoint", "fold", "status", "weight", "note"],
            write_statistics=["endpoint"],
        ) as writer:
            writer.write_table(first_table)
            for index in endpoint_indices:
                writer.write_table(_build_endpoint_table(task, sample, predictions, ids, index))

    with parallel(len(tasks)) as parallel_map:
        list(parallel_map(write_task, tasks))


def _build_endpoint_table(
    task: Task,
    sample: ScoringSample,
    predictions: OutOfFoldPredictions,
    ids: pa.Array,
    endpoint_index: int,
) -> pa.Table:
    at_risk = sample.select_risk_set(endpoint_index, task.window)
    risk = predictions.compute_scores(task, endpoint_index)
    is_scored = ~np.isnan(risk[at_risk.rows])
    rows = at_risk.rows[is_scored]
    columns = {
        "id": ids.take(rows),
        "endpoint": pa.repeat(sample.cohort.endpoints[endpoint_index].name, len(rows)),
        "risk": risk[rows],
        "fold": sample.folds.fold[rows],
        "time": at_risk.time[is_scored],
        "status": at_risk.status[is_scored],
        "weight": sample.weights.scoring[rows],
    }
    if not task.is_prospective:
        columns["note"] = pa.repeat(NOT_PROSPECTIVE, len(rows))
    return pa.table(columns)
