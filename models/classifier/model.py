"""The model `classifier`: discrete-time hazards from any probabilistic classifier."""

import math
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    ModelDescription,
    Query,
    Recalibration,
    Saveable,
    SavedState,
    UserError,
    Window,
    match_patterns,
    parallel,
    select_covariate_columns,
    select_measurement_names,
    validate_choice,
    validate_list,
    validate_number,
)
from riskbench.models.classifier.boosting import GradientBoosting
from riskbench.models.classifier.design import Design
from riskbench.models.classifier.estimators import validate_estimator
from riskbench.models.classifier.features import DEFAULT_COVARIATES, HistoryFeatures
from riskbench.models.classifier.hazards import Hazards
from riskbench.models.classifier.periods import validate_intervals
from riskbench.models.classifier.sampling import DEATH, LandmarkTable
from riskbench.models.classifier.training import Trainer
from riskbench.models.landmark import parse_measurements, validate_codes

#: Each cause of a pool adds a feature, so more causes than this are split between classifiers.
MAX_POOL_SIZE = 32
DEFAULT_ESTIMATOR = GradientBoosting()


class Classifier(Saveable):
    """Cause-specific hazards, constant within intervals, from a classifier of person-periods.

    Args:
        estimator: An unfitted object with `fit` and `predict_proba`. None is the default.
        covariates: Baseline columns. In this and the other lists, a trailing `*` matches a prefix.
        measurements: Repeated measurements.
        codes: The diagnoses that get an indicator feature. None selects the 20 most frequent.
        scores: Whether to add cross-fitted, cause-specific scores of all terms and all codes.
        pooled: Whether the causes share a classifier. Otherwise each has its own.
        intervals: The end of each interval, in years after the landmark.
        updates: The later training landmarks, in years after recruitment.
        recalibrate: Whether to recalibrate on out-of-fold predictions of the training people.
        weighted: Whether to fit with the run's sampling weights.

    Raises:
        UserError: If a setting is invalid; or from `fit`, if the estimator fails for death or for
            every endpoint.
    """

    storage_name = "classifier"

    def __init__(
        self,
        estimator: Any = DEFAULT_ESTIMATOR,
        covariates: Sequence[str] = DEFAULT_COVARIATES,
        measurements: Sequence[str] | str = (),
        codes: Sequence[str] | None = None,
        scores: bool = True,
        pooled: bool = True,
        intervals: Sequence[float] = (1, 3, 6, 10, 15, 20, 30),
        updates: Sequence[float] = (4, 8, 12, 16, 20, 24, 28),
        recalibrate: bool = True,
        weighted: bool = True,
    ) -> None:
        self.estimator = deepcopy(DEFAULT_ESTIMATOR if estimator is None else estimator)
        validate_estimator(self.estimator)
        validate_list("covariates", covariates, str)
        validate_codes(() if codes is None else codes)
        for name, years in {"intervals": intervals, "updates": updates}.items():
            validate_list(name, years)
            for year in years:
                validate_number(f"Each of {name}", year, 0.01, 200)
        validate_intervals(intervals)
        validate_choice("scores", scores, (True, False))
        validate_choice("pooled", pooled, (True, False))
        validate_choice("recalibrate", recalibrate, (True, False))
        validate_choice("weighted", weighted, (True, False))
        self.covariates = tuple(covariates)
        self.measurements = parse_measurements(measurements)
        self.codes = None if codes is None else tuple(codes)
        self.scores, self.pooled = scores, pooled
        self.intervals, self.updates = tuple(intervals), sorted(set(updates))
        self.recalibrate, self.takes_weights = recalibrate, weighted

    def check(self, layout: Cohort) -> None:
        select_covariate_columns(self.covariates, layout.people.columns)
        select_measurement_names(self.measurements, layout.measurements.names)

    def fit(self, train: Cohort, context: Context) -> None:
        # Rows are sampled by their position.
        order = np.argsort(train.people["id"].to_numpy(str))
        train = train.take(order[train.weights[order] > 0])
        self._endpoints, self._estimator_name = train.endpoints, type(self.estimator).__name__
        with parallel(1):
            trainer = Trainer(train, self._build_table(train, context), context, self.scores)
            context.progress(0.3)
            self._fit_pools(trainer, context)
        self._hazards = trainer.build_hazards()
        # Whole years disclose no person's follow-up.
        self._follow_up_years = {
            name: min(math.ceil(sample.follow_up_years - TIME_TOLERANCE), self.intervals[-1])
            for name, sample in trainer.samples.items()
        }
        if context.death == "compete" and DEATH.name not in trainer.samples:
            context.note("No deaths in training, so death does not compete.")
        self._recalibration: Recalibration | None = None
        if self.recalibrate:
            self._recalibration = Recalibration.learn(trainer.predict_out_of_fold, train, context)

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        if self._recalibration is None:
            return self._predict_uncalibrated(history, windows)
        return self._recalibration.predict(self._predict_uncalibrated, history, windows)

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        if endpoint.name in self._hazards.cause_indices:
            return None
        return self._failures.get(endpoint.name, "no events among the training people")

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        if query.window.stop > self._follow_up_years.get(endpoint.name, np.inf) + TIME_TOLERANCE:
            return "beyond the training follow-up, the hazard is extrapolated"
        return None

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        return self._hazards.design.features.covariates.describe_unknown_levels(history.people)

    def can_predict(self, query: Query) -> bool:
        return self._recalibration is None or self._recalibration.can_recalibrate(query)

    def describe(self) -> ModelDescription:
        sharing = "shared by the endpoints" if self.pooled else "for each endpoint"
        method = (
            f"A discrete-time hazard model: a classifier ({self._estimator_name}), {sharing}, was "
            "fitted to case-base samples of person-periods after successive landmarks. Missing "
            "covariates were imputed with the training mean."
        )
        if self.scores:
            method += " Its features included cross-fitted, endpoint-specific regression scores."
        if self._recalibration is not None:
            method += " Risks were recalibrated on out-of-fold predictions in the training set."
        features = self._hazards.design.features
        return ModelDescription(
            method,
            features.covariates.columns,
            features.counted_codes,
            features.measurements.measurements,
        )

    def check_saveable(self) -> None:
        if type(self.estimator) is not GradientBoosting:
            raise UserError(
                f"estimator={type(self.estimator).__name__} could be stored only as a pickle, "
                "which can run code and may not load in another version. Only the default, "
                "riskbench.models.classifier.GradientBoosting, can be saved."
            )

    def export_state(self) -> SavedState:
        self.check_saveable()
        return {
            "endpoints": self._endpoints,
            "pooled": self.pooled,
            "hazards": self._hazards.export_state(),
            "failures": self._failures,
            "follow_up_years": self._follow_up_years,
            "recalibration": self._recalibration,
        }

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        hazards = Hazards.import_state(state["hazards"])
        model = cls(scores=hazards.scores is not None, pooled=state["pooled"])
        model._endpoints, model._estimator_name = state["endpoints"], GradientBoosting.__name__
        model._hazards, model._failures = hazards, state["failures"]
        model._follow_up_years = state["follow_up_years"]
        model._recalibration = state["recalibration"]
        return model

    def _build_table(self, train: Cohort, context: Context) -> LandmarkTable:
        """Encode `train` at the landmarks and intervals that its follow-up reaches."""
        features = HistoryFeatures.learn(train, self.covariates, self.measurements, self.codes)
        for pattern in self.codes or ():
            if not match_patterns([pattern], features.codes).any():
                context.note(f"codes: {pattern} matches no code with enough training cases.")
        years = train.column("end_age") - train.column("recruitment_age")
        last_year = years.max(initial=0) - TIME_TOLERANCE
        landmarks = [0, *(year for year in self.updates if year < last_year)]
        interval_count = 1 + sum(stop < last_year for stop in self.intervals[:-1])
        edges = np.array([0, *self.intervals[:interval_count]], float)
        return LandmarkTable(train, Design(features, edges, landmarks[-1]), landmarks)

    def _fit_pools(self, trainer: Trainer, context: Context) -> None:
        names = list(trainer.samples)
        pool_count = math.ceil(len(names) / MAX_POOL_SIZE) if self.pooled else len(names)
        self._failures: dict[str, str] = {}
        # Sums over several OpenMP threads would depend on their number.
        with threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for index in range(pool_count):
                pool = names[index::pool_count]
                try:
                    trainer.fit_pool(self.estimator, pool, self.recalibrate)
                except UserError as error:
                    self._failures |= dict.fromkeys(pool, str(error))
                context.progress(0.3 + 0.5 * (index + 1) / pool_count)
        if self._failures and self._failures.keys() >= set(names) - {DEATH.name}:
            raise UserError(f"For every endpoint, {next(iter(self._failures.values()))}")
        if DEATH.name in self._failures:
            raise UserError(f"For competing death, {self._failures[DEATH.name]}")
        if any("Convergence" in warning.category.__name__ for warning in caught):
            context.note(f"{self._estimator_name} warned that it may not have converged.")

    def _predict_uncalibrated(self, history: History, windows: Sequence[Window]) -> Floats:
        names = [endpoint.name for endpoint in self._endpoints]
        risks = self._hazards.compute_risks(history, windows, names)
        for index, endpoint in enumerate(self._endpoints):
            risks[:, index] *= endpoint.match_sex(history.people)[:, None]
        return risks
