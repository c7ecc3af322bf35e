"""Comparison sets: models that are evaluated on the same endpoints and the same people.

Every ranking and mean in the terminal, a run's report and a comparison of runs is taken within one
comparison set.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

import pandas as pd

from riskbench.scoring.scorer import OVERALL_STRATUM

#: The `sample` of an estimate on the whole risk set.
WHOLE_RISK_SET = ""
#: The `sample` of a common sample that only a model absent from the table restricts.
UNNAMED_SAMPLE = "(subset)"
#: Joins the names of the models that restrict a common sample. No model name contains it.
SEPARATOR = " & "
#: The step of `flow.csv` that counts the risk set.
SCORED_STEP = "scored"
TASK_ENDPOINT = ["task", "endpoint"]


def mark_partial(metrics: pd.DataFrame, flow: pd.DataFrame | None) -> pd.DataFrame:
    """Return `metrics` with `partial`: whether an estimate omits people of its risk set.

    `flow` has the size of each risk set. Without it, only an `n` below another model's is
    detected. An existing `partial` mark is kept, since it may come from unrounded counts.
    """
    sizes = metrics["n"].astype(float)
    cell = [metrics[name] for name in (*TASK_ENDPOINT, "stratum", "metric")]
    partial = (sizes < sizes.groupby(cell).transform("max")) | metrics.get("partial", False)
    if flow is None or metrics.empty:
        return metrics.assign(partial=partial)
    scored = flow[flow["step"] == SCORED_STEP].set_index(TASK_ENDPOINT)["people"].astype(float)
    at_risk = metrics[TASK_ENDPOINT].join(scored, on=TASK_ENDPOINT)["people"]
    is_overall = metrics["stratum"] == OVERALL_STRATUM
    omits_people = is_overall & (sizes > 0) & (sizes < at_risk)
    if omits_people.any():
        in_task, in_protocol = (
            omits_people.groupby(
                [metrics[column] for column in ("model", "endpoint", key)]
            ).transform("any")
            for key in ("task", "protocol")
        )
        # `flow` has no rows for strata, nor for summaries over landmarks.
        is_restricted = in_task.where(at_risk.notna(), in_protocol).astype(bool)
        stratum_size = sizes.mask(is_restricted).groupby(cell).transform("max")
        partial |= is_restricted & (is_overall | ~(sizes >= stratum_size))
    return metrics.assign(partial=partial)


def label_samples(
    metrics: pd.DataFrame,
    head_to_head: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Stack the rows of `metrics` (with `partial`) and of `head_to_head`, and label their samples.

    Returns them with `is_common`, true for rows of `head_to_head`, and `sample`, which names the
    models whose missing predictions restrict the risk set.
    Rows of one task and endpoint are on the same people if their `sample` and `n` are equal.
    """
    model_samples = metrics["model"].where(metrics["partial"], WHOLE_RISK_SET)
    rows = metrics.assign(sample=model_samples, is_common=False)
    if head_to_head is None or head_to_head.empty:
        return rows.reset_index(drop=True)
    restricting = defaultdict[tuple[str, str], set[str]](set)
    partial_rows = rows[rows["partial"] & (rows["n"].fillna(1) > 0)]
    for task, endpoint, name in partial_rows[[*TASK_ENDPOINT, "sample"]].to_numpy():
        restricting[task, endpoint].add(name)
    samples = [
        SEPARATOR.join(sorted(restricting[task, endpoint])) or UNNAMED_SAMPLE
        for task, endpoint in head_to_head[TASK_ENDPOINT].to_numpy()
    ]
    common = head_to_head.assign(partial=True, sample=samples, is_common=True)
    return pd.concat([rows, common], ignore_index=True)


def select_comparison_sets(
    rows: pd.DataFrame,
    *,
    within: Sequence[str] = ("task",),
    series: str = "model",
    units: Sequence[str] = ("endpoint",),
    unranked: Collection[Hashable] = (),
) -> pd.DataFrame:
    """Group each `series` with those that have a value for the same `units` on the same people.

    `rows` come from `label_samples`, and hold one metric. Within each group of `within`, the series
    with the most units starts set 1, and another joins if they then all share over half of those
    units. Each remaining series starts a further set, which those of earlier sets may
    join. `unranked` series start a set last. A unit uses the largest sample that all members have.

    Returns one row for each `comparison_set` (from 1), member and unit.
    """
    rows = rows.dropna(subset="value").reset_index(drop=True)
    unit_ids, cell_ids, estimate_ids = (
        rows.groupby(keys, sort=False, dropna=False).ngroup().tolist()
        for keys in (
            [*within, *units],
            [*within, *units, "sample", "n"],
            [*within, *units, "sample", "n", series],
        )
    )
    cell_units = dict(zip(cell_ids, unit_ids, strict=True))
    sizes = rows["n"].astype(float).fillna(0)
    priority = dict(
        zip(cell_ids, zip(sizes, rows["sample"] == WHOLE_RISK_SET, strict=True), strict=True)
    )
    names, is_common = rows[series].tolist(), rows["is_common"].tolist()
    series_ids = rows[series].factorize()[0]
    row_indices, set_numbers = list[int](), list[int]()
    for group in rows.groupby(list(within), sort=False).indices.values():
        series_cells = defaultdict[Hashable, set[int]](set)
        for index in group:
            series_cells[names[index]].add(cell_ids[index])
        for number, (members, cells) in enumerate(
            _build_comparison_sets(series_cells, cell_units, unranked), 1
        ):
            largest = {cell_units[cell]: cell for cell in sorted(cells, key=priority.__getitem__)}
            selected = dict[int, int]()
            for index in group:
                in_set = names[index] in members and largest.get(unit_ids[index]) == cell_ids[index]
                # A row of `head_to_head` also compares the same pairs of people for every model.
                if in_set and (is_common[index] or estimate_ids[index] not in selected):
                    selected[estimate_ids[index]] = int(index)
            row_indices += sorted(selected.values(), key=lambda index: series_ids[index])
            set_numbers += [number] * len(selected)
    selected_rows = rows.iloc[row_indices].reset_index(drop=True)
    return selected_rows.assign(comparison_set=pd.Series(set_numbers, dtype=int))


def select_common_samples(rows: pd.DataFrame, keys: Sequence[str] = ()) -> pd.DataFrame:
    """Return one row for each task, endpoint, model and `keys`, of one metric from `label_samples`.

    It is on the common sample of the endpoint's models if that has an estimate, and otherwise on
    the people whom that model predicts.
    """
    is_usable = rows["is_common"] & rows["value"].notna()
    has_common = is_usable.groupby([rows[key] for key in (*TASK_ENDPOINT, *keys)]).transform("any")
    return rows[rows["is_common"] == has_common]


def join_metric(
    selected: pd.DataFrame, rows: pd.DataFrame, metric: str, keys: Sequence[str] = ()
) -> pd.DataFrame:
    """Add to `selected` a column `metric`: its value in `rows` on the same sample, or NaN.

    `keys` are columns to match beside the model, task, endpoint and sample.
    """
    join_keys = ["model", *TASK_ENDPOINT, "sample", "n", *keys]
    values = rows[rows["metric"] == metric].dropna(subset="value").drop_duplicates(join_keys)
    return selected.merge(
        values[[*join_keys, "value"]].rename(columns={"value": metric}), "left", join_keys
    )


def compute_complete_median(values: "pd.Series[float]") -> float:
    """Return the median, or NaN if a value is missing and it would cover fewer endpoints."""
    return float(values.median(skipna=False))


def format_sample_size(minimum: float, maximum: float) -> str:
    """Return a number of people, or its range over endpoints, as text. NaN gives ""."""
    if pd.isna(minimum):
        return ""
    return f"{minimum:,.0f}" + f" to {maximum:,.0f}" * bool(maximum > minimum)


def _build_comparison_sets(
    series_cells: Mapping[Hashable, set[int]],
    cell_units: Mapping[int, int],
    unranked: Collection[Hashable],
) -> Iterator[tuple[set[Hashable], set[int]]]:
    """Yield the members of each comparison set, and the cells (unit and sample) that all have."""

    def count_units(cells: set[int]) -> int:
        return len({cell_units[cell] for cell in cells})

    order = sorted(
        series_cells, key=lambda name: (name in unranked, -count_units(series_cells[name]))
    )
    assigned = set[Hashable]()
    for founder in order:
        if founder in assigned:
            continue
        members, cells = {founder}, series_cells[founder]
        unit_count = count_units(cells)
        for name in order:
            if 2 * count_units(shared := cells & series_cells[name]) > unit_count:
                members.add(name)
                cells = shared
        assigned |= members
        yield members, cells
