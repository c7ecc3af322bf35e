"""Means and medians across the endpoints of comparison sets, with their CIs."""

from collections.abc import Sequence

import pandas as pd

from riskbench.io.run_directory import INFLUENCE_FILE
from riskbench.report import ranking
from riskbench.report.mean_intervals import estimate_group_means
from riskbench.report.view import ReportView, fill_limits, format_estimates, format_ratio_estimates
from riskbench.scoring.common_sample import TASK_ENDPOINT

ESTIMATE_COLUMNS = ["value", "lower", "upper"]
#: Marks a row of a summary that keeps the conservative limits of a mean.
CONSERVATIVE = "is_conservative"


def join_estimates(
    selected: pd.DataFrame, rows: pd.DataFrame, name: str, keys: Sequence[str]
) -> pd.DataFrame:
    """Add to `selected` the estimates of `rows` that match it in the columns `keys`, or NaN.

    The new columns are `name`, `name_lower` and `name_upper`.
    """
    estimates = rows.dropna(subset="value").drop_duplicates(list(keys))
    renamed = dict(zip(ESTIMATE_COLUMNS, list_columns(name), strict=True))
    return selected.merge(estimates[[*keys, *renamed]].rename(columns=renamed), "left", list(keys))


def join_calibration(
    selected: pd.DataFrame, samples: pd.DataFrame, keys: Sequence[str] = ()
) -> pd.DataFrame:
    """Add to `selected` the O/E ratio and calibration slope of `samples`, in the same sample.

    `keys` are columns to match beside the model, task, endpoint and sample.
    """
    for metric in ranking.CALIBRATION_LIMITS:
        rows = samples[samples["metric"] == metric]
        selected = join_estimates(
            selected, rows, metric, ["model", *TASK_ENDPOINT, "sample", "n", *keys]
        )
    return selected


def summarize_sets(rows: pd.DataFrame, within: str = "task") -> pd.DataFrame:
    """Summarise a result of `join_calibration`, indexed by `within`, comparison set and model.

    The columns are the number of `endpoints`, the headline metric's `mean`, the range of n, and
    `median_oe_ratio` and `median_cal_slope`. Each estimate has the columns of `list_columns`. A
    median is across the endpoints with enough cases at which all of the set's models have a value.
    The limits are the mean or median of the endpoints' limits; see `refine_limits`.
    """
    keys = [within, "comparison_set", "model"]
    groups = fill_limits(rows, 0, 1).groupby(keys, sort=False)
    table = groups.agg(
        endpoints=("value", "size"),
        mean=("value", "mean"),
        n_min=("n", "min"),
        n_max=("n", "max"),
        mean_lower=("lower", "mean"),
        mean_upper=("upper", "mean"),
    )
    rows = rows[ranking.has_enough_cases(rows)]
    set_ids = rows.groupby(keys[:2], sort=False).ngroup()
    for metric in ranking.CALIBRATION_LIMITS:
        has_value = rows[metric].notna()
        model_counts = rows["model"].where(has_value).groupby(set_ids).transform("nunique")
        is_shared = has_value.groupby([set_ids, rows["endpoint"]]).transform("sum") == model_counts
        medians = rows[has_value & is_shared].groupby(keys)[list_columns(metric)].median()
        table = table.join(medians.add_prefix("median_"))
    return table


def refine_limits(
    view: ReportView, table: pd.DataFrame, rows: pd.DataFrame, name: str
) -> pd.DataFrame:
    """Return `table`, in which the mean `name` of `rows` has its influence-function limits.

    `table` is indexed by columns of `rows`, which are as in `estimate_group_means`. Where the
    report has no such limits, those of `table` stay, and the column `CONSERVATIVE` is set.
    """
    keys, sums = list(map(str, table.index.names)), view.results.influence
    means = estimate_group_means(rows, keys, view.metadata.headline, sums, view.intervals)
    means = means.reindex(table.index)
    limits = {
        f"{name}_{end}": means[end].fillna(table[f"{name}_{end}"]) for end in ("lower", "upper")
    }
    is_conservative = means["value"].notna() & means["lower"].isna() & (table["endpoints"] > 1)
    return table.assign(
        **limits, **{CONSERVATIVE: is_conservative | table.get(CONSERVATIVE, False)}
    )


def describe_limits(table: pd.DataFrame) -> str:
    """Return a caption's sentences on the limits of `table`, a result of `refine_limits`."""
    if not table[CONSERVATIVE].any():
        return (
            "The CI of a mean allows for the correlation between endpoints. That of a median is "
            "the median of the endpoints' limits, which is conservative."
        )
    return (
        f"The CIs of medians, and of means for which the run's {INFLUENCE_FILE} is unavailable or "
        "no endpoint has a CI, come from the endpoints' limits. They are conservative: they assume "
        "that the estimates are perfectly correlated."
    )


def list_columns(name: str) -> list[str]:
    """Return the columns of the estimate `name`: its value and its confidence limits."""
    return [name, f"{name}_lower", f"{name}_upper"]


def format_columns(table: pd.DataFrame, name: str, format_spec: str | None = None) -> list[str]:
    """Return the estimate `name` of `table` with its CI, by `format_spec` or else as a ratio."""
    estimates = table[list_columns(name)].set_axis(ESTIMATE_COLUMNS, axis="columns")
    if format_spec is None:
        return format_ratio_estimates(estimates)
    return format_estimates(estimates, format_spec)
