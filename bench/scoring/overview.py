"""The overview of a run: one row per task, comparison set and model."""

from collections.abc import Collection

import pandas as pd

from riskbench.scoring.common_sample import (
    join_metric,
    label_samples,
    mark_partial,
    select_comparison_sets,
)
from riskbench.scoring.scorer import OVERALL_STRATUM

RISK_METRICS = ["observed_risk", "mean_risk"]
SET_KEYS = ["task", "comparison_set", "model"]


def build_overview(
    metrics: pd.DataFrame,
    headline: str,
    head_to_head: pd.DataFrame | None = None,
    flow: pd.DataFrame | None = None,
    ceilings: Collection[str] = (),
) -> pd.DataFrame:
    """Summarise a run's result tables by `task`, `comparison_set` and `model`.

    Args:
        metrics: The run's `metrics` table.
        headline: The metric to average over endpoints.
        head_to_head: The run's common-sample estimates.
        flow: The run's participant flow, which has the size of each risk set.
        ceilings: Models that are reported but not ranked.

    Returns:
        One row per group; a model with no estimate for a task has none. The models of a comparison
        set share their `endpoints` (a count, starting with `first_endpoint`) and people (`n_min` to
        `n_max` per endpoint). `mean` is the mean `headline`. `oe_ratio` is the sum of observed
        risks over those endpoints, divided by the sum of mean predicted risks.
    """
    return summarize_overview(select_overview_rows(metrics, headline, head_to_head, flow, ceilings))


def select_overview_rows(
    metrics: pd.DataFrame,
    headline: str,
    head_to_head: pd.DataFrame | None,
    flow: pd.DataFrame | None,
    ceilings: Collection[str],
) -> pd.DataFrame:
    """Return the estimates behind `build_overview`: a row per task, set, model and endpoint."""
    overall = metrics[
        (metrics["stratum"] == OVERALL_STRATUM) & metrics["metric"].isin([headline, *RISK_METRICS])
    ]
    rows = label_samples(mark_partial(overall, flow), head_to_head)
    selected = select_comparison_sets(rows[rows["metric"] == headline], unranked=ceilings)
    for metric in RISK_METRICS:
        selected = join_metric(selected, rows, metric)
    selected[RISK_METRICS] = selected[RISK_METRICS].where(
        selected[RISK_METRICS].notna().all(axis="columns"), axis=0
    )
    return selected


def summarize_overview(selected: pd.DataFrame) -> pd.DataFrame:
    """Return the result of `build_overview`, from the rows of `select_overview_rows`."""
    table = selected.groupby(SET_KEYS, sort=False).agg(
        endpoints=("value", "size"),
        first_endpoint=("endpoint", "first"),
        n_min=("n", "min"),
        n_max=("n", "max"),
        mean=("value", "mean"),
        observed=("observed_risk", "sum"),
        expected=("mean_risk", "sum"),
    )
    observed, expected = table.pop("observed"), table.pop("expected")
    return table.assign(oe_ratio=observed / expected.where(expected > 0)).reset_index()
