"""Clustering, group contrasts and table construction shared by the analyses."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import ttest_ind_from_stats
from sklearn.cluster import KMeans

from riskbench.analyses.errors import MissingInputError
from riskbench.core.arrays import Floats, Ints

ALPHA = 0.05
MIN_PEOPLE_PER_CLUSTER = 10
_run_welch_test: Callable[..., Any] = partial(ttest_ind_from_stats, equal_var=False)


def fit_k_means(
    features: Floats, cluster_count: int, seed: int, description: str
) -> tuple[Ints, Floats]:
    """Cluster `features`, shape (person_count, feature_count), by k-means.

    Returns:
        Each row's cluster and the centroids, both numbered from 0 by descending cluster size.

    Raises:
        MissingInputError: There are too few distinct rows. `description` names them in the message.
    """
    if (
        len(features) < cluster_count * MIN_PEOPLE_PER_CLUSTER
        or len(np.unique(features[:, 0])) < cluster_count
    ):
        raise MissingInputError(
            f"There are too few {description} with distinct histories to cluster."
        )
    estimator = KMeans(cluster_count, n_init=10, random_state=seed).fit(features)
    order = np.argsort(-np.bincount(estimator.labels_, minlength=cluster_count), kind="stable")
    return np.argsort(order)[estimator.labels_], estimator.cluster_centers_[order]


def compute_contrasts(values: pd.DataFrame, groups: "pd.Categorical[Any]") -> pd.DataFrame:
    """Compare each of `groups` with all other groups on each column of `values`.

    A missing value excludes a person from that column; a missing group, from every column.

    Returns:
        Columns `group, variable, n, others, mean, d, p, p_adjusted`. `d` is Cohen's d with the
            pooled SD, and `p` is from the two-sided Welch t-test, Bonferroni-adjusted over the
            table.
    """
    parts = []
    for index, group in enumerate(groups.categories):
        samples = (
            values[groups.codes == index],
            values[(groups.codes >= 0) & (groups.codes != index)],
        )
        (mean, sd, n), (other_mean, other_sd, other_count) = (
            (sample.mean(), sample.std(), sample.count()) for sample in samples
        )
        pooled_sd = (
            ((n - 1) * sd**2 + (other_count - 1) * other_sd**2) / (n + other_count - 2)
        ) ** 0.5
        summaries = np.array([mean, sd, n, other_mean, other_sd, other_count], float)
        with np.errstate(divide="ignore", invalid="ignore"):
            p = _run_welch_test(*summaries).pvalue
        d = (mean - other_mean) / pooled_sd.where(pooled_sd > 0)
        columns = {
            "n": n,
            "others": other_count,
            "mean": mean,
            "d": d,
            "p": np.where(d.isna(), np.nan, p),
        }
        parts.append(pd.DataFrame({"group": group, "variable": values.columns, **columns}))
    table = pd.concat(parts, ignore_index=True)
    return table.assign(p_adjusted=adjust_bonferroni(table["p"].to_numpy()))


def adjust_bonferroni(p_values: Floats) -> Floats:
    """Multiply `p_values` by the number of finite ones, capped at 1."""
    return np.minimum(p_values * np.isfinite(p_values).sum(), 1)


def compute_correlation(first: Floats, second: Floats) -> float:
    """Return Pearson's r over the entries present in both arrays; NaN if either is constant."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return pd.Series(first.ravel()).corr(pd.Series(second.ravel()), min_periods=3)


def build_long_table(axes: Mapping[str, Any], **arrays: NDArray[Any]) -> pd.DataFrame:
    """Return one row per entry of `arrays`; `axes` maps each axis name, in order, to its labels."""
    index = pd.MultiIndex.from_product([list(labels) for labels in axes.values()], names=list(axes))
    return pd.DataFrame(
        {name: array.ravel() for name, array in arrays.items()}, index
    ).reset_index()
