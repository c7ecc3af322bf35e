"""Confidence intervals of means across endpoints: computed from a run's sums, or as saved.

A report saves the intervals that it shows, since the influence sums cannot be exported. An
interval's key is a fingerprint of the exported estimates behind it, so it is reused for exactly
the same selection, however the runs are named or merged.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, floor, fsum, isnan, nan
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from riskbench.disclosure.settings_allowlist import compute_fingerprint
from riskbench.metrics.estimate import Estimate, Scale
from riskbench.metrics.replicates import Replicates
from riskbench.scoring.influence import EstimateKey, Influence, InfluenceSums

TABLE = "mean_intervals"
#: For a real cohort, limits have no more decimals than an exported AUC.
REDACTED_DECIMALS = 4


class Interval(NamedTuple):
    """A standard error and 95% confidence limits, each NaN if unknown."""

    se: float = nan
    lower: float = nan
    upper: float = nan


@dataclass(frozen=True, eq=False)
class MeanEstimate:
    """The mean of exported estimates, over endpoints and seeds.

    Attributes:
        estimates: The `value`, `lower` and `upper` of each, as exported; shape (estimates, 3).
        replicates: The exact mean and influence of each seed, or None without influence sums.
    """

    estimates: np.ndarray
    replicates: Replicates | None

    @classmethod
    def from_rows(
        cls, seeds: Sequence[Sequence[Any]], sums: Sequence[InfluenceSums], metric: str
    ) -> Self:
        """Return the mean of `metric`, given each seed's rows and the influence `sums` of its run.

        A row has `task`, `endpoint`, `model`, `is_common`, `value`, `lower` and `upper`. That of a
        paired difference also has `reference`.
        """
        estimates = np.array([(r.value, r.lower, r.upper) for rows in seeds for r in rows], float)
        means = list[Influence]()
        for rows, run_sums in zip(seeds, sums, strict=True):
            mean = run_sums.compute_mean(
                EstimateKey(
                    r.task, r.endpoint, metric, r.model, getattr(r, "reference", ""), r.is_common
                )
                for r in rows
            )
            # One endpoint with too few cases for an interval is tolerable only among others.
            if mean is None or np.isnan(estimates[:, 1]).all():
                return cls(estimates, None)
            means.append(mean)
        return cls(estimates, Replicates(*map(np.array, zip(*means, strict=True))))

    @property
    def value(self) -> float:
        return fsum(self.estimates[:, 0]) / len(self.estimates)

    @cached_property
    def key(self) -> str:
        return compute_fingerprint(sorted(map(repr, self.estimates.tolist())), 16)


@dataclass(frozen=True, eq=False)
class IntervalStore:
    """Computes the intervals of one report, or else looks them up, and records those that it gave.

    Attributes:
        saved: The intervals of the reports that are being rebuilt, by key.
        is_redacted: Whether intervals are rounded, as for a real cohort.
    """

    saved: Mapping[str, Interval]
    is_redacted: bool
    _used: dict[str, Interval] = field(default_factory=dict)

    def estimate_mean(self, mean: MeanEstimate, *, is_difference: bool = False) -> Interval:
        """Return the interval of `mean`. That of a single estimate is the estimate's own."""
        if len(mean.estimates) == 1:
            return Interval(nan, *mean.estimates[0, 1:].tolist())
        scale: Scale = "identity" if is_difference else "logit"
        estimate = mean.replicates.estimate_mean(scale) if mean.replicates else None
        return self._record_interval(mean.key, mean.value, estimate)

    def estimate_difference(
        self, mean: MeanEstimate, best: MeanEstimate, family_size: int, occurrence: int
    ) -> Interval:
        """Return the simultaneous interval of `mean` minus `best`, two of `family_size` means.

        `occurrence` distinguishes means whose exported estimates are equal, and so have one key.
        """
        estimate = None
        if mean.replicates and best.replicates:
            paired = mean.replicates.subtract(best.replicates)
            estimate = paired.estimate_mean(family_size=family_size)
        key = compute_fingerprint([mean.key, best.key, family_size, occurrence], 16)
        return self._record_interval(key, mean.value - best.value, estimate)

    def to_frame(self) -> pd.DataFrame:
        """Return the intervals that were given so far, as the table `TABLE`."""
        rows = [(key, *interval) for key, interval in sorted(self._used.items())]
        return pd.DataFrame(rows, columns=["key", *Interval._fields])

    def _record_interval(self, key: str, value: float, estimate: Estimate | None) -> Interval:
        if estimate is None:
            interval = self.saved.get(key, Interval())
        elif self.is_redacted and not isnan(estimate.lower):
            interval = _round_outwards(estimate, value)
        else:
            interval = Interval(estimate.se, estimate.lower, estimate.upper)
        return interval if isnan(interval.lower) else self._used.setdefault(key, interval)


def estimate_group_means(
    rows: pd.DataFrame, keys: Sequence[str], metric: str, sums: InfluenceSums, store: IntervalStore
) -> pd.DataFrame:
    """Return the mean `value` of each group of one run's `rows`, with its `lower` and `upper`.

    `rows` are estimates of `metric` or paired differences, as in `MeanEstimate.from_rows`. The
    result is indexed by `keys`. It omits a group with a missing estimate, and has no limits where
    `store` has none.
    """
    groups = defaultdict[tuple[Any, ...], list[Any]](list)
    for row in rows.itertuples(index=False):
        groups[tuple(getattr(row, key) for key in keys)].append(row)
    records = []
    for group, members in groups.items():
        mean = MeanEstimate.from_rows([members], [sums], metric)
        if not isnan(mean.value):
            interval = store.estimate_mean(mean, is_difference="reference" in rows)
            records.append((*group, mean.value, interval.lower, interval.upper))
    table = pd.DataFrame(records, columns=[*keys, "value", "lower", "upper"])
    return table.astype(rows.dtypes[list(keys)].to_dict()).set_index(list(keys)).astype(float)


def format_limits(lower: Iterable[float], upper: Iterable[float], format_spec: str) -> list[str]:
    """Return each pair of limits as "lower to upper", or "" if they are missing."""
    return [
        "" if isnan(low) else f"{low:{format_spec}} to {high:{format_spec}}"
        for low, high in zip(lower, upper, strict=True)
    ]


def parse_intervals(table: pd.DataFrame | None) -> dict[str, Interval]:
    """Return the intervals of a saved `TABLE` by key. None, from an earlier report, has none."""
    rows: Iterable[Any] = () if table is None else table.itertuples(index=False)
    return {row.key: Interval(row.se, row.lower, row.upper) for row in rows}


def _round_outwards(estimate: Estimate, value: float) -> Interval:
    """Return the interval, rounded outwards and widened to include the exported `value`.

    At full precision, the difference between two almost equal models would be a few case-control
    pairs over their total, and the ratio of two runs' standard errors that of their case counts.
    """
    scale = 10**REDACTED_DECIMALS
    return Interval(
        round(float(f"{estimate.se:.2g}"), REDACTED_DECIMALS + 1),
        floor(round(min(estimate.lower, value) * scale, 6)) / scale,
        ceil(round(max(estimate.upper, value) * scale, 6)) / scale,
    )
