"""Each fold's candidate settings, stored with its predictions and tabulated for a run."""

import json
import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from riskbench.cache.store import CacheEntry
from riskbench.evaluation.model_calls import wrap_model_errors
from riskbench.modeling.model import RiskModel

COLUMNS = ["model", "fold", "candidate", "settings", "metric", "score", "events", "selected"]


def list_candidate_records(label: str, model: RiskModel) -> list[list[Any]]:
    """Return the fitted model's candidates as JSON values, in the last five `COLUMNS`."""
    with wrap_model_errors(label, "list_candidate_scores"):
        return [
            [
                json.dumps(settings, ensure_ascii=False),
                str(metric),
                None if math.isnan(score) else float(score),
                int(events),
                bool(selected),
            ]
            for settings, metric, score, events, selected in model.list_candidate_scores()
        ]


def tabulate_candidates(entries: Mapping[str, Mapping[int, CacheEntry]]) -> pd.DataFrame:
    """Return one row per model, fold and candidate, from the cache `entries` by model and fold."""
    rows = [
        (model, fold, index, *record)
        for model, fold_entries in entries.items()
        for fold, entry in fold_entries.items()
        for index, record in enumerate(entry.record["candidates"])
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"score": float})
