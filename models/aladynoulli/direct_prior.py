"""The empirical-Bayes prior of the direct effects.

    β_j ~ centre_j + Σ_m p_m N(`COMPONENT_MEANS`[m], `COMPONENT_SDS`[m]²)

The mixture weights p are learned for each `TermGroup` and cause. β is a log hazard ratio for a
diagnosis, or per two standard deviations of a covariate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from riskbench.models.aladynoulli.direct_terms import TermGroup

COMPONENT_MEANS = (0.0, 0.0, 0.0, 0.0, 0.0, 0.25, 0.9)
COMPONENT_SDS = (0.0, 0.03, 0.1, 0.3, 1.0, 0.15, 0.35)
# The hyperprior of p, as pseudo-counts of terms in each component.
DEFAULT_PSEUDO_COUNTS = (1.8, 0.6, 0.36, 0.18, 0.06, 0.0, 0.0)
# Of many scores or family histories, one or two concern an endpoint, and they raise its hazard.
HEREDITY_PSEUDO_COUNTS = (19.5, 7.5, 0.9, 0.6, 0.15, 0.6, 0.75)
HEREDITY_GROUPS = (TermGroup.POLYGENIC_SCORE, TermGroup.FAMILY_HISTORY)


class PosteriorMoments(NamedTuple):
    """The `mean` of β − centre, its `variance`, and the mean variance `within` a component.

    Each has shape (terms, causes).
    """

    mean: Tensor
    variance: Tensor
    within: Tensor


class MixturePrior:
    """The mixture weights, for terms in `groups`, on the device and of the type of `like`."""

    def __init__(self, groups: Sequence[TermGroup], like: Tensor) -> None:
        self._means = like.new_tensor(COMPONENT_MEANS)[:, None, None]
        self._variances = like.new_tensor(COMPONENT_SDS).square()[:, None, None]
        self._groups = like.new_tensor(groups, dtype=torch.int64)
        self._indicators = torch.nn.functional.one_hot(self._groups, len(TermGroup)).T.to(like)
        pseudo_counts = [
            HEREDITY_PSEUDO_COUNTS if group in HEREDITY_GROUPS else DEFAULT_PSEUDO_COUNTS
            for group in TermGroup
        ]
        self._counts = self._pseudo_counts = like.new_tensor(pseudo_counts).T[:, :, None]

    def update_posterior(self, score: Tensor, information: Tensor) -> PosteriorMoments:
        """Update the mixture weights, and return the coefficients' posterior moments.

        With b = β − centre, each coefficient's log likelihood is `score` · b − `information` · b²
        / 2. Both have shape (terms, causes).
        """
        shrinkage = 1 + self._variances * information
        within = self._variances / shrinkage
        residual_score = torch.addcmul(score, information, self._means, value=-1)
        shift = within * residual_score
        log_weight = (residual_score + score).mul_(self._means).addcmul_(shift, residual_score)
        log_weight.sub_(shrinkage.log_()).div_(2).add_(self._counts.log()[:, self._groups])
        weight = log_weight.softmax(0)
        self._counts = self._indicators @ weight + self._pseudo_counts
        component_means = shift.add_(self._means)
        mean, within = (weight * component_means).sum(0), within.mul_(weight).sum(0)
        between = component_means.sub_(mean).square_().mul_(weight).sum(0)
        return PosteriorMoments(mean, within + between, within.clamp_(min=1e-9))
