"""A risk model by ridge-penalised Cox regression on covariates and earlier diagnoses."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from riskbench import (
    Bools,
    Coefficients,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    Ints,
    ModelDescription,
    Query,
    Recalibration,
    Saveable,
    SavedState,
    Window,
    parallel,
    select_covariate_columns,
    select_measurement_names,
    validate_choice,
    validate_integer,
    validate_list,
    validate_number,
)
from riskbench.models.cox.baseline import fit_smooth_baseline
from riskbench.models.cox.follow_up import build_follow_up
from riskbench.models.cox.history_design import HistoryDesign
from riskbench.models.cox.landmarks import Landmarks
from riskbench.models.cox.risk import (
    Cause,
    CauseSpecificHazard,
    compute_absolute_risks,
    compute_relative_hazard,
)
from riskbench.models.cox.sparse_likelihood import SparseLikelihood
from riskbench.models.cox.tuning import fit_tuned

# Each thread holds one endpoint's risk intervals, which can take 300 MB.
MAX_THREADS = 4
# An endpoint without codes has no cases, so follow-up ends only at death or censoring.
EMPTY_ENDPOINT = Endpoint("", ())


class _HazardFit(NamedTuple):
    """One cause's fitted hazard.

    `optimism` is the increase in each recalibration sample member's log hazard that is due to their
    being in the training data. Recalibrating without subtracting it would undo the penalty.
    """

    hazard: CauseSpecificHazard
    converged: bool
    optimism: Floats


class CoxHistory(Saveable):
    """Cox regression on covariates and earlier diagnoses, with age as the time scale.

    Ridge penalties are tuned per endpoint. One hazard of death competes with all endpoints.

    Args:
        covariates: Baseline columns; a trailing `*` matches a prefix.
        min_cases: The minimum number of training people who ever have a code for it to be used.
        patterns: The maximum number of principal components of the diagnoses to add as terms.
        updates: The landmarks, in years after recruitment, at which training histories are updated.
        recalibrate: Whether to recalibrate the risks for each endpoint and `Query`.
        weighted: Whether to fit with the run's sampling weights.
        measurements: Repeated measurements; a trailing `*` matches a prefix.
    """

    storage_name = "cox_history"

    def __init__(
        self,
        covariates: Sequence[str] = ("sex", "prs_*", "pc_*", "family_history*"),
        min_cases: int = 5,
        patterns: int = 30,
        updates: Sequence[float] = (4, 8, 12, 16, 20, 24, 28),
        recalibrate: bool = True,
        weighted: bool = True,
        measurements: Sequence[str] | str = (),
    ) -> None:
        validate_list("covariates", covariates, str)
        validate_integer("min_cases", min_cases)
        validate_integer("patterns", patterns, 0)
        validate_list("updates", updates)
        for year in updates:
            validate_number("Each of updates", year, 0.01, 100)
        validate_choice("recalibrate", recalibrate, (True, False))
        validate_choice("weighted", weighted, (True, False))
        self.covariates = tuple(covariates)
        self.measurements = [measurements] if isinstance(measurements, str) else measurements
        validate_list("measurements", self.measurements, str)
        self.min_cases = min_cases
        self.patterns = patterns
        self.updates = sorted(set(updates))
        self.recalibrate = recalibrate
        self.takes_weights = weighted

    def check(self, layout: Cohort) -> None:
        select_covariate_columns(self.covariates, layout.people.columns)
        select_measurement_names(self.measurements, layout.measurements.names)

    def fit(self, train: Cohort, context: Context) -> None:
        self._endpoints = train.endpoints
        self._design = HistoryDesign.learn(
            train, self.covariates, self.measurements, self.min_cases, self.patterns
        )
        landmarks = Landmarks(train, self._design, [0, *self.updates], context.seed)
        sample = Recalibration.sample_rows(train, context.seed)[: None if self.recalibrate else 0]
        fit = partial(self._fit_hazard, train, landmarks)
        self._death: CauseSpecificHazard | None = None
        if context.death == "compete":
            if (hazard_fit := fit(EMPTY_ENDPOINT, "death", sample[:0])) is None:
                context.note("No deaths in training, so death does not compete.")
            else:
                self._death = _report_convergence(hazard_fit, "death", context)
        self._hazards: dict[str, CauseSpecificHazard] = {}
        optimism, endpoints = {}, train.endpoints
        with parallel(min(len(endpoints), MAX_THREADS)) as map_parallel:
            fits = map_parallel(lambda endpoint: fit(endpoint, "event", sample), endpoints)
            for endpoint, hazard_fit in zip(endpoints, fits, strict=True):
                optimism[endpoint.name] = (
                    np.zeros(len(sample)) if hazard_fit is None else hazard_fit.optimism
                )
                if hazard_fit is not None:
                    self._hazards[endpoint.name] = _report_convergence(
                        hazard_fit, endpoint.name, context
                    )
                context.progress(len(optimism) / len(endpoints))
        self._recalibration: Recalibration | None = None
        if self.recalibrate:
            optimism_by_id = pd.DataFrame(optimism, index=train.people["id"].iloc[sample])
            predict_without_optimism = partial(self._predict_uncalibrated, optimism=optimism_by_id)
            self._recalibration = Recalibration.learn(predict_without_optimism, train, context)

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        return None if endpoint.name in self._hazards else "no events among the training people"

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        if self._recalibration is None:
            return self._predict_uncalibrated(history, windows)
        return self._recalibration.predict(self._predict_uncalibrated, history, windows)

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        return self._design.covariates.describe_unknown_levels(history.people)

    def can_predict(self, query: Query) -> bool:
        return self._recalibration is None or self._recalibration.can_recalibrate(query)

    def describe(self) -> ModelDescription:
        method = (
            "Cause-specific Cox regression for each endpoint, with age as the time scale and "
            "delayed entry. Earlier diagnoses entered as time-varying indicators, counts and "
            "principal components, with ridge penalties chosen by marginal likelihood in the "
            "training set. Missing covariates were imputed with the training mean."
        )
        if self._recalibration is not None:
            method += " Risks were recalibrated by logistic regression in the training set."
        design = self._design
        return ModelDescription(
            method, design.covariates.columns, design.codes, design.measurements.measurements
        )

    def get_coefficients(self) -> list[Coefficients]:
        hazards = [(name, "event", hazard) for name, hazard in self._hazards.items()]
        hazards += [] if self._death is None else [("", "death", self._death)]
        return [
            Coefficients(name, cause, *self._design.unscale_coefficients(hazard.coef))
            for name, cause, hazard in hazards
        ]

    def export_state(self) -> SavedState:
        return {
            "endpoints": self._endpoints,
            "design": vars(self._design),
            "hazards": {name: hazard.to_state() for name, hazard in self._hazards.items()},
            "death": self._death and self._death.to_state(),
            "recalibration": self._recalibration,
        }

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        model = cls()
        model._endpoints, model._design = state["endpoints"], HistoryDesign(**state["design"])
        model._hazards = {
            name: CauseSpecificHazard.from_state(hazard)
            for name, hazard in state["hazards"].items()
        }
        model._death = state["death"] and CauseSpecificHazard.from_state(state["death"])
        model._recalibration = state["recalibration"]
        return model

    def _fit_hazard(
        self,
        train: Cohort,
        landmarks: Landmarks,
        endpoint: Endpoint,
        cause: str,
        sample: Ints,
    ) -> _HazardFit | None:
        rows, causes = build_follow_up(train, endpoint)
        if not causes[cause].event.any():
            return None
        intervals = landmarks.split_follow_up(rows, causes[cause])
        if not intervals.follow_up.event.any():
            return None
        likelihood = SparseLikelihood(intervals.terms, intervals.follow_up, intervals.draw)
        fit = fit_tuned(likelihood, self._design.get_prior_groups(endpoint))
        # Predictions cannot use later diagnoses, so the baseline hazard is fitted without them too.
        hazard_ratio = compute_relative_hazard(
            landmarks.at_recruitment.compute_predictor(fit.point.coef)[rows]
        )
        hazard = CauseSpecificHazard(
            fit.point.coef, fit_smooth_baseline(causes[cause], hazard_ratio)
        )
        expected = likelihood.compute_expected_events(fit.point)
        centre = intervals.terms.sum_columns(expected / expected.sum())
        residual = np.bincount(
            intervals.person, likelihood.compute_residuals(fit.point), len(train)
        )
        variance = landmarks.at_recruitment.take_rows(sample).compute_variances(
            centre, fit.covariance
        )
        return _HazardFit(hazard, fit.converged, residual[sample] * variance)

    def _predict_uncalibrated(
        self, history: History, windows: Sequence[Window], optimism: pd.DataFrame | None = None
    ) -> Floats:
        terms = self._design(history)
        person_optimism = (
            None if optimism is None else optimism.loc[history.people["id"]].to_numpy(float)
        )
        death = (
            [] if self._death is None else [self._death.apply_predictor(terms.compute_predictor)]
        )

        def get_causes(index: int) -> list[Cause]:
            if (hazard := self._hazards.get(self._endpoints[index].name)) is None:
                return []
            return [
                hazard.apply_predictor(
                    terms.compute_predictor,
                    0.0 if person_optimism is None else -person_optimism[:, index],
                ),
                *death,
            ]

        return compute_absolute_risks(history, windows, self._endpoints, get_causes)


def _report_convergence(hazard_fit: _HazardFit, name: str, context: Context) -> CauseSpecificHazard:
    if not hazard_fit.converged:
        context.note(f"The hazard of {name} did not converge; look for extreme covariates.")
    return hazard_fit.hazard
