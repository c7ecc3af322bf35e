"""Differences in signature loadings θ between groups of people, such as ancestry groups."""

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.decomposition import PCA

from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.loadings import Loadings
from riskbench.analyses.names import Names
from riskbench.analyses.statistics import adjust_bonferroni, build_long_table
from riskbench.core.arrays import Floats


def summarise_principal_components(
    loadings: Loadings, groups: pd.Categorical, names: Names
) -> pd.DataFrame:
    """Summarise each group on the first two principal components of mean loadings θ̄.

    Returns:
        Columns `group, n, mean_1, mean_2, sd_1, sd_2, correlation`, with no individual-level
            scores. Component k also has its explained variance ratio, `explained_k`, and the
            signature with the largest weight, `leading_k`.

    Raises:
        MissingInputError: Fewer than two `groups` have more than one person.
    """
    _require_two_groups(groups)
    pca = PCA(2, svd_solver="covariance_eigh")
    scores = pd.DataFrame(pca.fit_transform(loadings.mean), columns=["1", "2"])
    by_group = scores.groupby(pd.Series(groups), observed=True)
    table = pd.concat(
        [
            by_group.size().rename("n"),
            by_group.mean().add_prefix("mean_"),
            by_group.std().add_prefix("sd_"),
            by_group.corr().xs("1", level=1)["2"].rename("correlation"),
        ],
        axis=1,
    )
    for index, weights in enumerate(pca.components_):
        table[f"explained_{index + 1}"] = pca.explained_variance_ratio_[index]
        table[f"leading_{index + 1}"] = names.signatures[weights.argmax()]
    return table.rename_axis("group").reset_index().astype({"group": str})


def compute_group_deviations(
    loadings: Loadings, masked_loadings: Loadings, groups: pd.Categorical, names: Names
) -> pd.DataFrame:
    """Compare each group's mean loadings θ̄ with the cohort mean.

    θ̄ is skewed and groups are often small, so each group is compared with all other groups by a
    two-sided Mann-Whitney U test.

    Args:
        loadings: Loadings as fitted.
        masked_loadings: Loadings with PCs and polygenic scores withheld. The test uses these,
            because Γ makes θ differ between groups even if their diagnoses do not.
        groups: Each person's group.
        names: Signature names.

    Returns:
        Columns `group, signature, n, deviation, blind_deviation, p, p_adjusted`. `blind_deviation`
            is computed from `masked_loadings`.

    Raises:
        MissingInputError: Fewer than two `groups` have more than one person.
    """
    _require_two_groups(groups)
    table = build_long_table(
        {"group": groups.categories, "signature": names.signatures},
        n=groups.value_counts().to_numpy().repeat(len(names.signatures)),
    )
    for name, source_loadings in {
        "deviation": loadings,
        "blind_deviation": masked_loadings,
    }.items():
        means = pd.DataFrame(source_loadings.mean).groupby(pd.Series(groups), observed=False).mean()
        table[name] = (means - source_loadings.mean.mean(0)).to_numpy().ravel()
    p = _compute_rank_test_p_values(
        masked_loadings.mean[groups.codes >= 0], groups.dropna()
    ).ravel()
    return table.assign(p=p, p_adjusted=adjust_bonferroni(p))


def compute_group_trajectories(loadings: Loadings, names: Names) -> pd.DataFrame:
    """Return group mean θ minus cohort mean θ, as `group, signature, age, deviation, n`."""
    labels = list(loadings.by_group)
    deviation = (np.stack(list(loadings.by_group.values())) - loadings.reference).swapaxes(1, 2)
    sizes = np.array(list(loadings.group_sizes.values()))
    axes = {"group": labels, "signature": names.signatures, "age": loadings.ages}
    return build_long_table(axes, deviation=deviation, n=sizes.repeat(deviation[0].size))


def _compute_rank_test_p_values(values: Floats, groups: pd.Categorical) -> Floats:
    """Return Mann-Whitney p-values of shape (group_count, column_count).

    Ranks are computed once; SciPy's `mannwhitneyu` would recompute them for each group.
    """
    ranks = pd.DataFrame(values).rank()
    by_group = ranks.groupby(pd.Series(groups), observed=False)
    variance = np.outer(1 / by_group.size() - 1 / len(ranks), ranks.var())
    return np.asarray(2 * norm.sf(((by_group.mean() - ranks.mean()) / np.sqrt(variance)).abs()))


def _require_two_groups(groups: pd.Categorical) -> None:
    if (groups.value_counts() > 1).sum() < 2:
        raise MissingInputError(
            "analyses.groups has fewer than two groups with more than one person."
        )
