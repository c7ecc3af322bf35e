"""Clustering of the cases of one disease by their mean signature loadings."""

from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
import pandas as pd

from riskbench.analyses.choices import Cases
from riskbench.analyses.loadings import Loadings
from riskbench.analyses.names import Names
from riskbench.analyses.profiles import ClusterProfiles, compute_composition
from riskbench.analyses.statistics import build_long_table, compute_contrasts, fit_k_means
from riskbench.data.cohort import Cohort


@dataclass(frozen=True, eq=False)
class Subgroups:
    """Clusters of cases, lettered from A in descending order of size.

    Attributes:
        members: Columns `id, cluster`.
        trajectories: Columns `cluster, signature, age, deviation, n`: mean θ minus the reference.
        contrasts: Columns `kind` (`signature` or `prs`), `cluster` and those of
            `compute_contrasts`, Bonferroni-adjusted within each kind. The clusters are derived from
            the signatures, so tests of the signatures are circular.
        profiles: Disease burden and composition of each cluster.
    """

    members: pd.DataFrame
    trajectories: pd.DataFrame
    contrasts: pd.DataFrame
    profiles: ClusterProfiles


def heterogeneity(
    cases: Cases,
    cohort: Cohort,
    loadings: Loadings,
    names: Names,
    clusters: int = 3,
    seed: int = 0,
    *,
    by_kind: bool = False,
) -> Subgroups:
    """Cluster `cases` by k-means on their mean loadings θ̄.

    Args:
        cases: Cases of the disease.
        cohort: The cohort of `cases`.
        loadings: Loadings with θ retained for `cases`. Withhold the `prs_*` columns: otherwise Γ
            puts each score into θ̄, and clusters differ even in scores unrelated to the disease.
        names: Signature names.
        clusters: Number of clusters.
        seed: Seed of k-means.
        by_kind: Cluster on the composition of θ̄, which excludes the healthy signature.

    Raises:
        MissingInputError: There are too few distinct cases to cluster.
    """
    mean_theta, people = loadings.mean[cases.rows], cohort.people.iloc[cases.rows]
    cluster, _ = fit_k_means(
        compute_composition(mean_theta) if by_kind else mean_theta,
        clusters,
        seed,
        f"cases of {cases.name}",
    )
    letters = list(ascii_uppercase[:clusters])
    labels = pd.Categorical.from_codes(cluster, pd.Index(letters))
    cluster_means = [
        loadings.get_theta(cases.rows[cluster == index]).mean(0, dtype=float)
        for index in range(clusters)
    ]
    deviation = (np.stack(cluster_means) - loadings.reference).swapaxes(1, 2)
    trajectories = build_long_table(
        {"cluster": letters, "signature": names.signatures, "age": loadings.ages},
        deviation=deviation,
        n=np.bincount(cluster).repeat(deviation[0].size),
    )
    variables_by_kind = {
        "signature": pd.DataFrame(mean_theta, columns=list(names.signatures)),
        "prs": people.filter(regex="^prs_").select_dtypes("number"),
    }
    tests = {
        kind: compute_contrasts(values, labels)
        for kind, values in variables_by_kind.items()
        if values.size
    }
    table = pd.concat(tests, names=["kind"]).reset_index(level=0).reset_index(drop=True)
    diagnosis_counts = np.bincount(cohort.diagnoses.person, minlength=len(cohort))[cases.rows]
    return Subgroups(
        members=pd.DataFrame({"id": people["id"].to_numpy(), "cluster": labels}),
        trajectories=trajectories,
        contrasts=table.rename(columns={"group": "cluster"}),
        profiles=ClusterProfiles.from_theta(mean_theta, diagnosis_counts, labels, names),
    )
