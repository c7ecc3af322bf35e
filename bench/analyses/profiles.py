"""Decomposition of differences between clusters into overall disease burden and composition."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from riskbench.analyses.names import Names
from riskbench.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class ClusterProfiles:
    """Disease burden and composition of groups of people.

    Attributes:
        table: One row per `group`: `n`, mean `diagnoses`, mean `healthy` θ, and the most enriched
            `signature`, with its `share` of the non-healthy θ in the group and its `overall_share`
            in all groups.
        burden_variance_fraction: Fraction of the between-group variance along the axis that
            contrasts the healthy signature with the others in their overall proportions. It is 1 if
            groups differ only in burden, 0 if only in composition, and NaN for one group.
    """

    table: pd.DataFrame
    burden_variance_fraction: float

    @classmethod
    def from_theta(
        cls, theta: Floats, diagnosis_counts: Ints, groups: "pd.Categorical[Any]", names: Names
    ) -> Self:
        """Profile `groups` from `theta`, shape (person_count, signature_count), and diagnoses."""
        by_group = pd.DataFrame(np.column_stack([theta, diagnosis_counts])).groupby(
            pd.Series(groups), observed=True
        )
        sizes, means = by_group.size(), by_group.mean().to_numpy()
        centres, overall = means[:, :-1], theta.mean(0)
        group_composition = compute_composition(centres)
        overall_composition = compute_composition(overall)
        enriched_signature = (group_composition - overall_composition).argmax(1)
        table = pd.DataFrame(
            {
                "group": sizes.index.astype(str),
                "n": sizes.to_numpy(),
                "diagnoses": means[:, -1],
                "healthy": centres[:, -1],
                "signature": np.take(names.signatures, enriched_signature),
                "share": group_composition[np.arange(len(group_composition)), enriched_signature],
                "overall_share": overall_composition[enriched_signature],
            }
        )
        burden_axis = np.append(overall_composition, -1)
        weighted_deviations = np.sqrt(sizes.to_numpy())[:, None] * (centres - overall)
        burden_variance = np.square(weighted_deviations @ burden_axis).sum() / (
            burden_axis @ burden_axis
        )
        total_variance = np.square(weighted_deviations).sum()
        return cls(table, float(burden_variance / total_variance) if len(table) > 1 else np.nan)


def compute_composition(theta: Floats) -> Floats:
    """Drop the healthy signature from the last axis of `theta`, and rescale it to sum to 1."""
    return theta[..., :-1] / theta[..., :-1].sum(-1, keepdims=True)
