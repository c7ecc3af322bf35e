"""Construction of the risk sets of held-out people."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskbench.core.arrays import TIME_TOLERANCE, Ints
from riskbench.data.cohort import Cohort
from riskbench.data.eligibility import DeathHandling, RiskSet, risk_set
from riskbench.data.query import Window
from riskbench.design.splits import TRAIN_ONLY_FOLD, Folds
from riskbench.design.weights import Weights
from riskbench.metrics import Outcomes
from riskbench.metrics.censoring import CensoringMethod
from riskbench.modeling.landmark_covariates import LandmarkCovariates
from riskbench.scoring.influence import assign_buckets
from riskbench.scoring.panel import ScoredPeople

MATCH_BAND_YEARS = 2


@dataclass(frozen=True, eq=False)
class ScoringSample:
    """A cohort with the design choices that determine its scored risk sets.

    Attributes:
        cohort: Everyone, including people who are only used for training.
        folds: The fold of each person.
        weights: The sampling weights.
        death: Whether death competes or censors.
        censoring: The method of the censoring weights.
    """

    cohort: Cohort
    folds: Folds
    weights: Weights
    death: DeathHandling
    censoring: CensoringMethod

    @cached_property
    def covariates(self) -> LandmarkCovariates:
        """The covariates of the censoring models, shared by all risk sets."""
        return LandmarkCovariates(self.cohort, self.censoring)

    @cached_property
    def buckets(self) -> Ints:
        """The bucket in which each person's influence values are summed, shape (people,)."""
        return assign_buckets(self.cohort.people["id"])

    def select_risk_set(self, endpoint: int, window: Window) -> RiskSet:
        """Return the held-out people at risk in `window` of the endpoint with index `endpoint`."""
        held_out = self.folds.fold != TRAIN_ONLY_FOLD
        return risk_set(
            self.cohort,
            self.cohort.endpoints[endpoint],
            window,
            self.death,
            held_out,
            truncate=False,
        )

    def build_scored_people(
        self, endpoint: int, window: Window
    ) -> tuple[ScoredPeople, dict[str, int]]:
        """Return the risk set with its outcomes, and the number of excluded people by reason."""
        at_risk = self.select_risk_set(endpoint, window)
        rows = at_risk.rows
        age = self.cohort.column("recruitment_age")[rows] + window.start
        age_band = ((age + TIME_TOLERANCE) // MATCH_BAND_YEARS).astype(np.int64)
        outcomes = Outcomes(
            at_risk.time,
            at_risk.status,
            window.length,
            self.weights.scoring[rows],
            censoring_covariates=self.covariates.select_people(rows, window.start),
            status_coding="0/1/2",
        )
        match_group = 2 * age_band + self.cohort.is_male[rows]
        return ScoredPeople(
            rows, outcomes, self.folds.fold[rows], match_group
        ), at_risk.exclusion_counts
