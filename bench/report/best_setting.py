"""Multiple comparisons with the best model and setting of each comparison set."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from math import isnan, nan
from typing import Any

import pandas as pd

from riskbench.metrics.estimate import ROUNDING_TOLERANCE
from riskbench.report.mean_intervals import IntervalStore, MeanEstimate
from riskbench.scoring.influence import InfluenceSums

MEMBER_KEYS = ["task", "comparison_set", "model", "variant"]
COLUMNS = [
    *("mean_lower", "mean_upper"),
    *("difference", "difference_se", "difference_lower", "difference_upper", "verdict"),
]


class Verdict(StrEnum):
    """How a member of a comparison set compares with the one that has the highest mean."""

    BEST = "best"
    INDISTINGUISHABLE = "indistinguishable"
    WORSE = "worse"
    #: The difference has no confidence interval.
    UNKNOWN = "unknown"
    #: An oracle, or the only ranked member of its set.
    UNRANKED = ""


def compare_with_best(
    rows: pd.DataFrame,
    sums: Sequence[InfluenceSums],
    metric: str,
    oracle_models: Collection[str],
    store: IntervalStore,
) -> pd.DataFrame:
    """Return each member's confidence interval, and its paired difference from its set's best.

    The best is selected after seeing the data, so the intervals of differences are simultaneous
    over all pairs of a set's ranked members. They then hold whichever member is the best.

    Args:
        rows: An estimate for each member, `population`, `replicate` and endpoint, with the `number`
            of its run. A member is identified by `MEMBER_KEYS`.
        sums: Each run's influence sums, by number.
        metric: The name of the estimates' metric.
        oracle_models: The models that are not ranked.
        store: Computes the intervals, or looks up saved ones.

    Returns:
        A row per member, with `MEMBER_KEYS` and `COLUMNS`.
    """
    seeds = defaultdict[tuple[Any, ...], dict[Any, list[Any]]](lambda: defaultdict(list))
    for row in rows.itertuples(index=False):
        member = row.task, row.comparison_set, row.model, row.variant
        seeds[member][row.population, row.replicate].append(row)
    sets = defaultdict[tuple[Any, ...], dict[tuple[Any, ...], MeanEstimate]](dict)
    for key, rows_by_seed in seeds.items():
        paired_rows = [rows_by_seed[seed] for seed in sorted(rows_by_seed)]
        run_sums = [sums[seed_rows[0].number] for seed_rows in paired_rows]
        sets[key[:2]][key] = MeanEstimate.from_rows(paired_rows, run_sums, metric)
    records = []
    for members in sets.values():
        ranked = {key: mean for key, mean in members.items() if key[2] not in oracle_models}
        differences = _compare_members(ranked, store) if len(ranked) > 1 else {}
        for key, mean in members.items():
            difference = differences.get(key, (nan, nan, nan, nan, Verdict.UNRANKED.value))
            records.append((*key, *store.estimate_mean(mean)[1:], *difference))
    table = pd.DataFrame(records, columns=[*MEMBER_KEYS, *COLUMNS])
    return table.astype({"comparison_set": int, **dict.fromkeys(COLUMNS[:-1], float)})


def _compare_members(
    members: Mapping[tuple[Any, ...], MeanEstimate], store: IntervalStore
) -> dict[tuple[Any, ...], tuple[float, float, float, float, str]]:
    """Return each member's difference from the best, its SE, its limits and its `Verdict`."""
    best_key = max(members, key=lambda key: members[key].value)
    best, results = members[best_key], {best_key: (0.0, nan, nan, nan, Verdict.BEST.value)}
    occurrences = Counter[str]()
    for key, mean in members.items():
        occurrences[mean.key] += 1
        if key != best_key:
            interval = store.estimate_difference(mean, best, len(members), occurrences[mean.key])
            verdict = Verdict.UNKNOWN if isnan(interval.upper) else Verdict.INDISTINGUISHABLE
            verdict = Verdict.WORSE if interval.upper < -ROUNDING_TOLERANCE else verdict
            results[key] = (mean.value - best.value, *interval, verdict.value)
    return results
