"""Redacts the tables at clinical thresholds, and the curves that pass through them.

A proportion is assumed to reveal its exact numerator, and the standard error of a paired
difference the number of people whom the two models classify differently. Arrays of counts have a
first axis of cases and non-cases. A cross-table then has the reference's category and the model's.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from riskbench.core.arrays import Bools, Floats
from riskbench.disclosure.cell_audit import CellAudit
from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.small_counts import CURVE_COLUMNS, DisclosableGroups, redact_metrics

TABLES = ("thresholds", "threshold_comparisons", "reclassification", "reclassification_table")
WIDENED_NOTE = "interval widened for disclosure control"
CELL_METRIC = "cell"
#: A paired estimate: its model, reference and metric, and the index of its threshold or cell.
PairedKey = tuple[str, str, str, int]


class ThresholdRedactor:
    """Selects the exportable rows of `TABLES`.

    Args:
        tables: The exact, unstratified rows of `TABLES` and of `decision`, in their stored order.
        rule: The disclosure rule.
        groups: The samples whose absolute risks may be exported.
    """

    def __init__(
        self, tables: Mapping[str, pd.DataFrame], rule: DisclosureRule, groups: DisclosableGroups
    ) -> None:
        self._tables, self._rule, self._groups = tables, rule, groups
        self._thresholds: list[float] = sorted(set(tables["thresholds"]["threshold"].tolist()))
        self._audits: dict[Any, _EndpointAudit] = {}
        if not (rule.hide_up_to and self._thresholds):
            return
        samples, cells = (
            tables[name][groups.match_rows(tables[name])]
            for name in ("thresholds", "reclassification_table")
        )
        samples = samples.drop_duplicates([*CURVE_COLUMNS, "threshold"])
        points = samples.merge(
            tables["decision"], on=[*CURVE_COLUMNS, "threshold"], suffixes=("_total", "")
        )
        for (task, endpoint, model), rows in points.groupby(
            ["task", "endpoint", "model"], sort=False
        ):
            audit = self._audits.setdefault(
                (task, endpoint), _EndpointAudit(self._thresholds, rule)
            )
            totals = _split_counts(rows["n_total"], rows["events_total"])[0]
            audit.samples[str(model)] = _split_counts(rows["n"], rows["events"]), totals
        people, size = cells["people"].to_numpy(float), len(self._thresholds) + 1
        pair_rows: Any = cells.groupby(
            ["task", "endpoint", "model", "reference"], sort=False
        ).indices
        for (task, endpoint, *pair), indices in pair_rows.items():
            audit = self._audits.setdefault(
                (task, endpoint), _EndpointAudit(self._thresholds, rule)
            )
            audit.cross_tables[pair[0], pair[1]] = people[indices].reshape(2, size, size)
        for audit in self._audits.values():
            audit.select_estimates()

    def redact_tables(self) -> dict[str, pd.DataFrame]:
        """Return `TABLES` by name, rounded and suppressed. No row is dropped."""
        tables = {name: self._tables[name] for name in TABLES}
        if not self._rule.hide_up_to:
            return tables
        for name, table in tables.items():
            if len(table):
                factors = self._get_interval_factors(table)
                widened = _widen_intervals(table, factors) if "p_value" in table else table
                tables[name] = redact_metrics(widened, self._rule, self._groups, np.isnan(factors))
        if len(cells := self._tables["reclassification_table"]):
            is_shown = self._groups.match_rows(cells) & (cells["people"] > self._rule.hide_up_to)
            people = self._rule.round_counts(cells["people"].where(is_shown))
            tables["reclassification_table"]["people"] = people
        return tables

    def filter_decision_points(self, points: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
        """Return the decision curves' `points` that cannot be differenced with `redact_tables`.

        `groups` has the `n` and `events` of each curve's sample. Other curves are dropped.
        """
        if not (self._rule.hide_up_to and self._thresholds and len(points)):
            return points
        rows = points.merge(groups, "left", CURVE_COLUMNS, suffixes=("", "_total"))
        is_clinical = rows["threshold"].isin(self._thresholds).to_numpy()
        return points[self._mark_safe_points(rows, is_clinical)]

    def filter_roc_points(self, points: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
        """Return the ROC curves' `points` that cannot be differenced with `redact_tables`.

        `groups` is as in `filter_decision_points`.
        """
        if not (self._rule.hide_up_to and self._thresholds and len(points)):
            return points
        totals = groups.rename(columns={"n": "n_total", "events": "events_total"})
        rows = points.merge(totals, "left", CURVE_COLUMNS)
        false_positives = rows["false_positive_rate"] * (rows["n_total"] - rows["events_total"])
        rows["n"] = rows["events"] + false_positives.round()
        return points[self._mark_safe_points(rows, np.zeros(len(rows), bool))]

    def _mark_safe_points(self, rows: pd.DataFrame, is_clinical: Bools) -> Bools:
        """Return which points of curves differ by no small count from an exported high-risk group.

        `rows` has each point's high-risk `n` and `events`, and its sample's size, `n_total`. A
        point that `is_clinical` is safe only if its own group is exported.
        """
        counts, sizes = _split_counts(rows["n"], rows["events"]), rows["n_total"].to_numpy(float)
        is_safe = ~is_clinical
        curve_rows: Any = rows.groupby(CURVE_COLUMNS, sort=False).indices
        for (model, *key), indices in curve_rows.items():
            if (audit := self._audits.get(tuple(key))) is not None:
                exported = audit.exported_counts.get((model, sizes[indices[0]]), [])
                steps = np.abs(counts[indices, None] - np.reshape(exported, (-1, 2)))
                is_exported = (steps == 0).all(axis=2).any(axis=1)
                is_near = self._rule.is_small(steps).any(axis=(1, 2))
                is_safe[indices] = ~is_near & (is_exported | ~is_clinical[indices])
        return is_safe

    def _get_interval_factors(self, table: pd.DataFrame) -> Floats:
        """Return the factor by which each row's interval is widened, or NaN to suppress the row."""
        if "threshold" in table:
            indices = np.searchsorted(self._thresholds, table["threshold"].to_numpy(float))
        elif "metric" in table:
            indices = np.zeros(len(table), int)
        else:
            indices = np.arange(len(table)) % (2 * (len(self._thresholds) + 1) ** 2)
        rows = table.assign(index=indices, metric=table.get("metric", CELL_METRIC))
        is_paired = "reference" in table
        columns = ["model", "reference", "metric", "index"] if is_paired else ["model", "index"]
        factors = np.full(len(table), np.nan)
        for row, (task, endpoint, *key) in enumerate(
            rows[["task", "endpoint", *columns]].to_numpy()
        ):
            if (audit := self._audits.get((task, endpoint))) is not None:
                factors[row] = audit.interval_factors.get(tuple(key), np.nan)
        return factors


class _EndpointAudit:
    """Selects the exportable estimates of one task and endpoint, from its disclosable samples.

    Attributes:
        samples: By model, its high-risk counts (thresholds, 2) and its sample's totals (2,).
        cross_tables: By model and reference, the counts of shape (2, categories, categories).
        interval_factors: The exportable estimates, by model and threshold index or by `PairedKey`,
            with the factor by which to widen the confidence interval.
        exported_counts: By model and sample size, the high-risk counts (2,) that they reveal.
    """

    def __init__(self, thresholds: list[float], rule: DisclosureRule) -> None:
        self._thresholds, self._rule = thresholds, rule
        self.samples: dict[str, tuple[Floats, Floats]] = {}
        self.cross_tables: dict[tuple[str, str], Floats] = {}
        self.interval_factors: dict[tuple[str, int] | PairedKey, float] = {}
        self.exported_counts: dict[tuple[str, float], list[Floats]] = {}
        #: The models and thresholds whose high-risk group is nearly that of an exported model.
        self._near_duplicates: set[tuple[str, int]] = set()
        is_high_risk = np.arange(len(thresholds) + 1) > np.arange(len(thresholds))[:, None]
        #: Whether each cell is high-risk under the model, (thresholds, categories, categories).
        self._model_high: Floats = np.ones((len(thresholds) + 1, 1)) * is_high_risk[:, None, :]
        self._reference_high: Floats = self._model_high.swapaxes(1, 2)

    def select_estimates(self) -> None:
        """Fill `interval_factors` and `exported_counts`. Earlier models and pairs have priority."""
        for model, (counts, totals) in self.samples.items():
            indices = np.flatnonzero([self._check_threshold(model, i) for i in range(len(counts))])
            for index in indices[self._rule.select_curve_points(counts[indices], totals)].tolist():
                self.interval_factors[model, index] = 1.0
                self.exported_counts.setdefault((model, float(totals.sum())), []).append(
                    counts[index]
                )
        audited_pairs = set[frozenset[str]]()
        for pair in self.cross_tables:
            if frozenset(pair) not in audited_pairs:
                audited_pairs.add(frozenset(pair))
                self._select_paired_estimates(*pair)

    def _check_threshold(self, model: str, index: int) -> bool:
        """Return whether the model's high-risk group is safe to set against those of its pairs."""
        (counts, totals), is_small, is_safe = self.samples[model], self._rule.is_small, True
        for (name, reference), cells in self.cross_tables.items():
            if name != model:
                continue
            if self._has_sample(reference, float(cells.sum())):
                # The reference's group and the paired difference give the model's group in their
                # common sample, and so the people outside it on either side of the threshold.
                excluded_high = counts[index] - _sum_cells(cells, self._model_high[index])
                excluded_low = totals - cells.sum(axis=(1, 2)) - excluded_high
                is_safe &= not is_small([excluded_high, excluded_low]).any()
            for other_index in self._list_exported_thresholds(reference, float(totals.sum())):
                change = self._model_high[index] - self._reference_high[other_index]
                # If one group contains the other, the difference of their sizes counts people.
                is_nested = _sum_cells(cells, change > 0) * _sum_cells(cells, change < 0) == 0
                difference = np.abs(counts[index] - self.samples[reference][0][other_index])
                if is_small(difference[is_nested]).any():
                    self._near_duplicates.add((model, index))
        return is_safe and (model, index) not in self._near_duplicates

    def _has_sample(self, model: str, size: float) -> bool:
        """Return whether the sample of `model` in `samples` has `size` people."""
        return model in self.samples and bool(self.samples[model][1].sum() == size)

    def _list_exported_thresholds(self, model: str, size: float) -> list[int]:
        """Return the indices of the thresholds exported for `model` on a sample of `size`."""
        if not self._has_sample(model, size):
            return []
        return [i for i in range(len(self._thresholds)) if (model, i) in self.interval_factors]

    def _select_paired_estimates(self, model: str, reference: str) -> None:
        cells, pair = self.cross_tables[model, reference], (model, reference)
        audits = [CellAudit(counts, self._rule) for counts in cells]
        margins = {model: self._model_high, reference: self._reference_high}
        for audit, (name, is_high) in product(audits, margins.items()):
            audit.add_combinations(
                list(is_high[self._list_exported_thresholds(name, float(cells.sum()))])
            )
        mirrored_cells = np.arange(cells.size).reshape(cells.shape).swapaxes(1, 2).ravel().tolist()
        for metric, index, thresholds, scores in self._iter_paired_scores():
            if not self._near_duplicates.isdisjoint(product(pair, thresholds)):
                continue
            if (factor := self._audit_estimate(audits, cells, scores)) is None:
                continue
            mirrored_index = mirrored_cells[index] if metric == CELL_METRIC else index
            self.interval_factors[model, reference, metric, index] = factor
            self.interval_factors[reference, model, metric, mirrored_index] = factor
            if len(thresholds) == 1:
                for name, is_high in margins.items():
                    counts = _sum_cells(cells, is_high[thresholds[0]])
                    self.exported_counts.setdefault((name, float(cells.sum())), []).append(counts)

    def _iter_paired_scores(self) -> Iterator[tuple[str, int, range, Floats]]:
        """Yield each paired estimate in order of priority.

        It has a metric, an index, the indices of the thresholds that it depends on, and each
        person's contribution by cell, shape (2, categories, categories).
        """
        changes, all_thresholds = (
            self._model_high - self._reference_high,
            range(len(self._thresholds)),
        )
        moves = np.sign(changes.sum(axis=0))
        yield "nri_event", 0, all_thresholds, np.multiply.outer([1, 0], moves)
        yield "nri_nonevent", 0, all_thresholds, np.multiply.outer([0, -1], moves)
        for metric, (index, threshold) in product(
            ("net_benefit", "sensitivity", "specificity"), enumerate(self._thresholds)
        ):
            odds = threshold / (1 - threshold)
            weights = {"net_benefit": [1, -odds], "sensitivity": [1, 0], "specificity": [0, -1]}
            scores = np.multiply.outer(np.array(weights[metric], float), changes[index])
            yield metric, index, range(index, index + 1), scores
        for index, indicator in enumerate(np.eye(2 * moves.size)):
            yield CELL_METRIC, index, all_thresholds, indicator.reshape(2, *moves.shape)

    def _audit_estimate(
        self, audits: list[CellAudit], cells: Floats, scores: Floats
    ) -> float | None:
        """Return the factor on the interval of the mean of `scores`, or None if it is unsafe.

        An exported estimate is recorded in `audits`. If only its exact standard error is unsafe, it
        gets that of the upper rounding limit of the number of reclassified people.
        """
        signs, is_involved = np.sign(scores), scores.any(axis=(1, 2))
        mover_counts = (cells * np.abs(signs)).sum(axis=(1, 2))
        is_cell = scores.min() >= 0
        if self._rule.is_small(mover_counts).any() or (is_cell and not mover_counts.any()):
            return None
        for is_widened in (False, True):
            revealed = [
                [sign] * bool(involved)
                + [np.abs(sign)] * bool(involved and not (is_widened and count))
                for sign, involved, count in zip(signs, is_involved, mover_counts, strict=True)
            ]
            if all(map(CellAudit.is_safe, audits, revealed)):
                break
        else:
            return None
        for audit, combinations in zip(audits, revealed, strict=True):
            audit.add_combinations(combinations)
        if not is_widened:
            return 1.0
        max_counts = self._rule.round_counts(mover_counts) + self._rule.rounding_step / 2
        added = ((max_counts - mover_counts) * (mover_counts > 0)) @ np.square(scores).max(
            axis=(1, 2)
        )
        total = float((cells * scores).sum())
        variation = float((cells * scores**2).sum() - total**2 / cells[is_involved].sum())
        return float(np.sqrt(1 + added / variation)) if variation > 0 else None


def _split_counts(people: "pd.Series[Any]", events: "pd.Series[Any]") -> Floats:
    """Return the numbers of cases and non-cases, shape (rows, 2)."""
    return np.column_stack([events, people - events]).astype(float)


def _sum_cells(cells: Floats, coefficients: Floats | Bools) -> Floats:
    """Return the sum of `cells` times `coefficients` (categories, categories), shape (2,)."""
    sums: Floats = (cells * coefficients).sum(axis=(1, 2))
    return sums


def _widen_intervals(differences: pd.DataFrame, factors: Floats) -> pd.DataFrame:
    """Return `differences` with each standard error and margin multiplied by its factor."""
    value, is_widened = differences["value"], factors > 1
    se = differences["se"] * factors
    limits = {name: value + factors * (differences[name] - value) for name in ("lower", "upper")}
    notes = (differences["note"] + f"; {WIDENED_NOTE}").str.removeprefix("; ")
    return differences.assign(
        se=se,
        **limits,
        p_value=differences["p_value"].mask(is_widened, 2 * ndtr(-(value / se).abs())),
        note=differences["note"].mask(is_widened, notes),
    )
