"""Row-by-row accumulation of a run's result tables."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from riskbench.metrics import (
    Estimate,
    calibration,
    decision,
    reclassification,
    roc,
    smooth_calibration,
)
from riskbench.metrics.group_comparison import HeterogeneityTest
from riskbench.scoring.influence import BucketSums, EstimateKey, Influence, InfluenceSums

LOCATION_COLUMNS = ["protocol", "task", "endpoint", "stratum"]
ESTIMATE_COLUMNS = ["value", "se", "lower", "upper", "n", "events", "note"]
METRIC_COLUMNS = ["model", *LOCATION_COLUMNS, "metric", *ESTIMATE_COLUMNS]
COMPARISON_COLUMNS = [*METRIC_COLUMNS, "reference", "p_value"]
COLUMNS = {
    "metrics": METRIC_COLUMNS,
    "comparisons": COMPARISON_COLUMNS,
    "head_to_head": METRIC_COLUMNS,
    "thresholds": [*METRIC_COLUMNS, "threshold"],
    "head_to_head_thresholds": [*METRIC_COLUMNS, "threshold"],
    "threshold_comparisons": [*COMPARISON_COLUMNS, "threshold"],
    "reclassification": COMPARISON_COLUMNS,
    "heterogeneity": [
        *("model", "reference", "protocol", "task", "endpoint", "variable", "metric"),
        *("statistic", "df", "p_value", "n", "events", "note"),
    ],
    "incidence": ["weighted", *LOCATION_COLUMNS, *ESTIMATE_COLUMNS],
    "flow": ["task", "endpoint", "step", "people", "note"],
}
#: The tables that are added in blocks of rows, and their columns after the model and location.
CURVES = {
    "calibration": calibration.CURVE_COLUMNS,
    "calibration_smooth": smooth_calibration.CURVE_COLUMNS,
    "risk_distribution": ["lower", "upper", "proportion", "n", "note"],
    "roc": roc.COLUMNS,
    "decision": decision.COLUMNS,
    "head_to_head_roc": roc.COLUMNS,
    "head_to_head_decision": decision.COLUMNS,
    "reclassification_table": ["reference", *reclassification.COLUMNS[:-1], "n", "events", "note"],
}
#: A block of rows of one of `CURVES`. Arrays by column name are much faster to build than a frame.
Curve = pd.DataFrame | Mapping[str, np.ndarray]


class RowLocation(NamedTuple):
    """The labels of a result row. `mark` is appended to the note of every such row."""

    protocol: str
    task: str
    endpoint: str
    stratum: str
    mark: str

    @property
    def labels(self) -> tuple[str, ...]:
        return self.protocol, self.task, self.endpoint, self.stratum


class MetricKey(NamedTuple):
    """A model's metric or, with `reference`, its difference from the reference model's."""

    metric: str
    model: str
    reference: str | None = None


class MetricResult(NamedTuple):
    """An estimate, with the numbers of people and events that it is based on.

    Only an unstratified discrimination estimate has `influence_sums`.
    """

    estimate: Estimate
    n: int
    events: int
    influence_sums: BucketSums | None = None


class ResultTables:
    """Accumulates rows and curves, and converts them to data frames."""

    def __init__(self) -> None:
        self._rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)
        self._curves: dict[str, list[tuple[str, RowLocation, Curve]]] = defaultdict(list)
        self._influence: dict[EstimateKey, Influence] = {}

    def add_metric(
        self,
        location: RowLocation,
        metric_key: MetricKey,
        result: MetricResult,
        table: str | None = None,
        threshold: float | None = None,
    ) -> None:
        """Add a row to `table`: by default `metrics`, or `comparisons` for a difference.

        A difference is added in both directions, so that any model can be the reference.
        `threshold` is the last column of the tables that have one.
        """
        metric, model, reference = metric_key
        labels, fields = (*location.labels, metric), _get_estimate_fields(location, result)
        suffix = () if threshold is None else (threshold,)
        if result.influence_sums is not None:
            is_common = table == "head_to_head"
            key = EstimateKey(
                location.task, location.endpoint, metric, model, reference or "", is_common
            )
            self._influence[key] = Influence(result.estimate.value, result.influence_sums)
        if reference is None:
            self._rows[table or "metrics"].append((model, *labels, *fields, *suffix))
            return
        negated_fields = _get_estimate_fields(
            location, result._replace(estimate=_negate_estimate(result.estimate))
        )
        p_value = result.estimate.p_value
        self._rows[table or "comparisons"] += [
            (model, *labels, *fields, reference, p_value, *suffix),
            (reference, *labels, *negated_fields, model, p_value, *suffix),
        ]

    def add_heterogeneity(
        self,
        location: RowLocation,
        metric_key: MetricKey,
        test: HeterogeneityTest,
        counts: tuple[int, int],
    ) -> None:
        """Add the `test` across the levels of the variable `location.stratum`.

        `counts` are its people and events. The test of a difference is added in both directions.
        """
        metric, model, reference = metric_key
        note = "; ".join(filter(None, (test.note, location.mark)))
        fields = (*location.labels, metric, test.statistic, test.df, test.p_value, *counts, note)
        pairs = [(model, "")] if reference is None else [(model, reference), (reference, model)]
        self._rows["heterogeneity"] += [(*pair, *fields) for pair in pairs]

    def add_incidence(self, location: RowLocation, weighted: bool, result: MetricResult) -> None:
        """Add an observed risk, estimated with sampling weights if `weighted`."""
        self._rows["incidence"].append(
            (weighted, *location.labels, *_get_estimate_fields(location, result))
        )

    def add_flow(self, location: RowLocation, steps: Mapping[str, int]) -> None:
        """Add the number of people at each of the participant flow's `steps`."""
        for step, person_count in steps.items():
            self._rows["flow"].append(
                (location.task, location.endpoint, step, person_count, location.mark)
            )

    def add_curve(self, location: RowLocation, model: str, kind: str, curve: Curve) -> None:
        """Add `curve` to the table `kind`, one of `CURVES`, unless it is empty."""
        if _count_rows(curve):
            self._curves[kind].append((model, location, curve))

    def append_tables(self, other: "ResultTables") -> None:
        """Append all rows and curves of `other`."""
        for name, rows in other._rows.items():
            self._rows[name] += rows
        for name, curves in other._curves.items():
            self._curves[name] += curves
        self._influence |= other._influence

    def get_influence_sums(self) -> InfluenceSums:
        """Return the influence sums of the rows that have them."""
        return InfluenceSums(self._influence)

    def to_frames(self) -> dict[str, pd.DataFrame]:
        """Return every table by name, including empty ones."""
        frames = {name: pd.DataFrame(self._rows[name], columns=COLUMNS[name]) for name in COLUMNS}
        return frames | {
            name: _concatenate_curves(self._curves[name], CURVES[name]) for name in CURVES
        }


def complete_tables(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return stored `tables` with the p-values and (empty) tables that earlier versions lack."""
    completed = ResultTables().to_frames() | dict(tables)
    if "p_value" not in (paired := completed["comparisons"]):
        value, se = paired["value"].astype(float), paired["se"].astype(float)
        z = (value / se).mask((value == 0) & (se == 0), 0)
        completed["comparisons"] = paired.assign(p_value=2 * ndtr(-z.abs()))
    return completed


def _count_rows(curve: Curve) -> int:
    return len(curve if isinstance(curve, pd.DataFrame) else curve["note"])


def _concatenate_curves(
    curves: list[tuple[str, RowLocation, Curve]], columns: list[str]
) -> pd.DataFrame:
    """Concatenate the `columns` of `curves`, labelling each row with its model and location."""
    if not curves:
        return pd.DataFrame(columns=["model", *LOCATION_COLUMNS, *columns])
    blocks = [curve for _, _, curve in curves]
    frames = [block for block in blocks if isinstance(block, pd.DataFrame)]
    points = (
        pd.concat(frames, ignore_index=True)[columns]
        if frames
        else pd.DataFrame({name: np.concatenate([b[name] for b in blocks]) for name in columns})
    )
    labels = pd.DataFrame(
        [(model, *location) for model, location, _ in curves],
        columns=["model", *RowLocation._fields],
    )
    labels = labels.loc[labels.index.repeat(list(map(_count_rows, blocks)))]
    note_pairs = zip(points["note"].tolist(), labels.pop("mark").tolist(), strict=True)
    points["note"] = ["; ".join(filter(None, notes)) for notes in note_pairs]
    return pd.concat([labels.reset_index(drop=True), points], axis=1)


def _get_estimate_fields(location: RowLocation, result: MetricResult) -> tuple[object, ...]:
    estimate = result.estimate.with_notes(location.mark)
    return (
        estimate.value,
        estimate.se,
        estimate.lower,
        estimate.upper,
        result.n,
        result.events,
        estimate.note,
    )


def _negate_estimate(estimate: Estimate) -> Estimate:
    # Subtracting from 0 never gives -0.
    return replace(
        estimate, value=0 - estimate.value, lower=0 - estimate.upper, upper=0 - estimate.lower
    )
