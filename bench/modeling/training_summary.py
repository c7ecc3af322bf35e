"""What a saved fit records about its training set and study, whatever the model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE
from riskbench.data.cohort import Cohort
from riskbench.data.endpoint import Endpoint
from riskbench.data.fingerprint import Fingerprint
from riskbench.data.measurement_features import summarize_measurements
from riskbench.data.provenance import TrainingProvenance
from riskbench.data.query import Query, Window
from riskbench.data.record_start import RecordStart
from riskbench.modeling.model import Context
from riskbench.modeling.specification import ModelDescription


@dataclass(frozen=True, eq=False)
class TrainingSummary:
    """Aggregate facts about a fit. Their names are keys of `fit.json`.

    Attributes:
        frozen: The endpoints, the vocabulary and the fingerprint of the training set.
        death: `compete` or `censor`.
        queries: The queries that the model was fitted for.
        sexes: The sexes in the training set. It is empty for a fixed score, which has no such set.
        follow_up: The maximum follow-up after recruitment, rounded up to whole years.
        age_range: The whole ages that enclose all follow-up, or None if they are unknown.
        columns: For each people column that the model reads, its training mean and standard
            deviation, or None if it holds text.
        diseases: The diagnosis codes that the model reads, or None if it does not say.
        measurements: The same as `columns`, for the latest value at recruitment of each repeated
            measurement that it reads.
        record_start: Completes a missing `start_age`. None if the fit has no such rule.
    """

    frozen: TrainingProvenance
    death: str
    queries: tuple[Query, ...]
    sexes: Sequence[str]
    follow_up: int
    age_range: Sequence[int] | None
    columns: Mapping[str, Sequence[float] | None]
    diseases: Sequence[str] | None
    measurements: Mapping[str, Sequence[float] | None]
    record_start: RecordStart | None

    @classmethod
    def from_cohort(cls, train: Cohort, context: Context, description: ModelDescription) -> Self:
        """Summarise `train`, as `fit` received it with `context`, for the described model."""
        recruitment_age, end_age = train.column("recruitment_age"), train.column("end_age")
        names = train.baseline_columns if description.covariates is None else description.covariates
        has_people, measured = bool(len(train)), list(description.measurements or ())
        latest = summarize_measurements(train.history(), measured).latest.T
        return cls(
            frozen=TrainingProvenance.from_cohort(train),
            death=context.death,
            queries=context.queries,
            sexes=sorted(train.people["sex"].unique()),
            follow_up=math.ceil((end_age - recruitment_age).max(initial=0) - TIME_TOLERANCE),
            age_range=[math.floor(recruitment_age.min()), math.ceil(end_age.max())]
            if has_people
            else None,
            columns={
                name: _summarize_column(train.people[name])
                for name in names
                if has_people and name in train.people
            },
            diseases=None if description.codes is None else list(description.codes),
            measurements={
                name: _summarize_column(pd.Series(values))
                for name, values in zip(measured, latest, strict=True)
            },
            record_start=train.record_start if has_people else None,
        )

    def to_record(self) -> dict[str, Any]:
        """Return the summary as JSON values, with the fields of `frozen` at the top level."""
        record = asdict(self)
        record["queries"] = [[query.cutoff, *query.window] for query in self.queries]
        return record.pop("frozen") | record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`. Other keys of `record` are ignored."""
        endpoints = tuple(
            Endpoint(entry["name"], tuple(entry["codes"]), tuple(entry["exclude"]), entry["sex"])
            for entry in record["endpoints"]
        )
        parsed = {
            **record,
            "endpoints": endpoints,
            "training_people": Fingerprint(**record["training_people"]),
            "queries": tuple(Query(cutoff, Window(*ends)) for cutoff, *ends in record["queries"]),
            "record_start": record["record_start"] and RecordStart(**record["record_start"]),
        }
        parsed["frozen"] = TrainingProvenance(
            *(parsed[field.name] for field in fields(TrainingProvenance))
        )
        return cls(*(parsed[field.name] for field in fields(cls)))


def _summarize_column(column: "pd.Series[Any]") -> list[float] | None:
    """Return the mean and standard deviation of a numeric `column`, and None for text."""
    if not pd.api.types.is_numeric_dtype(column):
        return None
    values = column.to_numpy(float, na_value=np.nan)
    values = values[~np.isnan(values)]
    # The mean of a single value would be that person's.
    return [float(values.mean()), float(values.std())] if len(values) > 1 else [0.0, 0.0]
