"""The design matrix of each endpoint's Cox model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from riskbench import Covariates, Endpoint, Floats, select_covariate_columns

FAMILY_HISTORY = "family_history"


@dataclass(frozen=True, eq=False)
class CoxDesign:
    """The covariates of each endpoint, standardised on the training people. Build it with `learn`.

    Attributes:
        shared: The covariates of all endpoints.
        family_history: Each endpoint's family history, which may have no terms.
    """

    shared: Covariates
    family_history: Sequence[Covariates]

    @classmethod
    def learn(
        cls, people: pd.DataFrame, patterns: Sequence[str], endpoints: Sequence[Endpoint]
    ) -> Self:
        """Encode the columns of `people` that match `patterns`."""
        shared = resolve_shared_columns(patterns, people)
        specific = (select_family_history(patterns, people, endpoint) for endpoint in endpoints)
        return cls(
            Covariates.learn(people, shared),
            [Covariates.learn(people, sorted(set(columns) - set(shared))) for columns in specific],
        )

    @property
    def columns(self) -> list[str]:
        """The people columns that any endpoint uses."""
        parts = self.shared, *self.family_history
        return list(dict.fromkeys(name for part in parts for name in part.columns))

    def get_term_names(self, endpoint: int) -> list[str]:
        """Return the names of the terms of the endpoint with index `endpoint`."""
        return self.shared.names + self.family_history[endpoint].names

    def get_term_scales(self, endpoint: int) -> Floats:
        """Return the standard deviation by which each of those terms is divided."""
        return np.concatenate([self.shared.scale, self.family_history[endpoint].scale])

    def __call__(self, people: pd.DataFrame) -> Callable[[int], Floats]:
        """Return a function from an endpoint's index to its design matrix (people, terms)."""
        shared = self.shared(people)
        specific = [covariates(people) for covariates in self.family_history]
        return lambda index: (
            np.hstack([shared, specific[index]]) if specific[index].size else shared
        )


def select_family_history(
    patterns: Sequence[str], people: pd.DataFrame, endpoint: Endpoint
) -> list[str]:
    """Return the column, if any, that the pattern `family_history` selects for `endpoint`.

    It is `family_history_<endpoint>` if that exists, and otherwise `family_history`.
    """
    choices = [f"{FAMILY_HISTORY}_{endpoint.name}", FAMILY_HISTORY]
    return [name for name in choices if name in people and FAMILY_HISTORY in patterns][:1]


def resolve_shared_columns(patterns: Sequence[str], people: pd.DataFrame) -> list[str]:
    """Return the columns that all endpoints use, or raise `UserError` if one is missing."""
    return select_covariate_columns(
        [name for name in patterns if name != FAMILY_HISTORY], people.columns
    )
