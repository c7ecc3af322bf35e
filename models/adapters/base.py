"""What the adapters of survival regression libraries share."""

import inspect
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any, Self

import numpy as np
import pandas as pd

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Coefficients,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    ModelDescription,
    Query,
    Saveable,
    SavedState,
    UserError,
    Window,
    format_names,
    match_patterns,
    select_measurement_names,
    validate_choice,
    validate_list,
)
from riskbench.models.adapters.curves import ForestCurves, WeibullCurves
from riskbench.models.adapters.feature_encoder import FeatureEncoder, find_collinear_columns
from riskbench.models.cox.design import FAMILY_HISTORY, CoxDesign, resolve_shared_columns
from riskbench.models.cox.follow_up import build_follow_up
from riskbench.models.cox.likelihood import AgeFollowUp
from riskbench.models.landmark import (
    LandmarkFeatures,
    build_time_grid,
    compute_window_risk,
    parse_measurements,
    validate_codes,
)

# A forest's prediction holds a whole survival curve for each person.
PREDICTION_CHUNK_SIZE = 8192
CAUSES = ("event", "death")


@dataclass(frozen=True, eq=False)
class CauseFit:
    """One cause's fitted `estimator`, its feature `encoder`, and its time `grid` in years."""

    estimator: Any
    encoder: FeatureEncoder
    grid: Floats


class Adapter(Saveable):
    """Fits, for each endpoint, one copy of `estimator` to the endpoint and one to competing death.

    The time scale is years since recruitment, and age is a feature. At a later cut-off, time
    restarts at 0 with the age and diagnoses at that cut-off.

    Args:
        estimator: An unfitted regression estimator of the library.
        covariates: Baseline columns, named as for `Cox`.
        codes: Earlier diagnoses to add as indicators; a trailing `*` matches a prefix.
        weighted: Whether to fit with the run's sampling weights, if the estimator accepts them.
        measurements: Repeated measurements; a trailing `*` matches a prefix.

    Raises:
        UserError: If a setting is invalid, or from `fit` if the estimator fails for every endpoint.
    """

    #: The argument of the library's `fit` that takes weights.
    WEIGHT_ARGUMENT: str
    #: The saved form of the library's default estimator.
    CURVES: type[WeibullCurves | ForestCurves]
    _strata: Sequence[str] = ()
    #: Whether the features are in their own units, for a formula.
    _has_formula = False

    def __init__(
        self,
        estimator: Any,
        covariates: Sequence[str] = ("sex", FAMILY_HISTORY),
        codes: Sequence[str] = (),
        weighted: bool = True,
        measurements: Sequence[str] | str = (),
    ) -> None:
        self._validate_estimator(estimator)
        validate_list("covariates", covariates, str)
        validate_codes(codes)
        validate_choice("weighted", weighted, (True, False))
        self.estimator = estimator
        self.covariates = tuple(covariates)
        self.codes = tuple(codes)
        self.measurements = parse_measurements(measurements)
        self.takes_weights = (
            weighted and self.WEIGHT_ARGUMENT in inspect.signature(estimator.fit).parameters
        )

    @abstractmethod
    def _validate_estimator(self, estimator: Any) -> None:
        """Set `ranks_only`; raise `UserError` unless `estimator` is a regression of the library."""

    @abstractmethod
    def _fit_estimator(
        self, x: pd.DataFrame, time: Floats, event: Bools, weight: Floats | None, seed: int
    ) -> Any:
        """Return a copy of the estimator fitted to `x` (people, features) and `time` in years."""

    @abstractmethod
    def _predict_survival(
        self, estimator: Any, x: pd.DataFrame, grid: Floats
    ) -> tuple[Floats, Floats]:
        """Return increasing times, at or between those of `grid`, and survival (people, times)."""

    @abstractmethod
    def _read_coefficients(self, estimator: Any, endpoint: str, cause: str) -> list[Coefficients]:
        """Return any coefficients of the fitted `estimator`, per unit of the features it got."""

    def check(self, layout: Cohort) -> None:
        resolve_shared_columns(self.covariates, layout.people)
        select_measurement_names(self.measurements, layout.measurements.names)

    def fit(self, train: Cohort, context: Context) -> None:
        # A forest draws its samples by row number.
        train = train.take(np.argsort(train.people["id"].to_numpy(str)))
        self._endpoints, self._estimator_name = train.endpoints, type(self.estimator).__name__
        self._features = LandmarkFeatures.learn(
            train, self.covariates, self.codes, self.measurements
        )
        for pattern in self.codes:
            if not match_patterns([pattern], self._features.codes).any():
                context.note(f"codes: {pattern} matches no code with enough prevalent cases.")
        self._has_weights = self.takes_weights and bool(np.ptp(train.weights))
        self._death_competes = context.death == "compete" and not self.ranks_only
        self._fits: dict[str, list[CauseFit]] = {}
        self._failures: dict[str, str] = {}
        for completed_count, (endpoint, x) in enumerate(
            self._iter_endpoint_features(train.history()), 1
        ):
            rows, causes = build_follow_up(train, endpoint, delayed_entry=False)
            cause_names = CAUSES if self._death_competes else CAUSES[:1]
            if causes["event"].event.any():
                observed_causes = [
                    causes[cause] for cause in cause_names if causes[cause].event.any()
                ]
                self._fit_endpoint(endpoint.name, x.iloc[rows], observed_causes, context)
            context.progress(completed_count / len(train.endpoints))
        self._coefficients = list(self._iter_coefficients())
        if self._failures and not self._fits:
            raise UserError(
                f"For every endpoint, {next(iter(self._failures.values())).removesuffix('.')}. "
                f"The features are: {format_names(x.columns)}."
            )

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        if endpoint.name in self._fits:
            return None
        return self._failures.get(endpoint.name, "no events among the training people")

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        if self.ranks_only or endpoint.name not in self._fits:
            return None
        fits, remarks = self._fits[endpoint.name], []
        if self._death_competes and len(fits) == 1:
            remarks.append("no deaths in training, so death does not compete")
        if _to_model_time(query.cutoff, query.window).stop > fits[0].grid[-1] + TIME_TOLERANCE:
            remarks.append("beyond the training follow-up, the mean hazard is extrapolated")
        return "; ".join(remarks) or None

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        risks = np.full((len(history), len(self._endpoints), len(windows)), np.nan)
        model_windows = [_to_model_time(history.offset, window) for window in windows]
        for index, (endpoint, x) in enumerate(self._iter_endpoint_features(history)):
            if endpoint.name in self._fits:
                for first in range(0, len(x), PREDICTION_CHUNK_SIZE):
                    rows = slice(first, first + PREDICTION_CHUNK_SIZE)
                    risks[rows, index] = self._predict_risks(
                        self._fits[endpoint.name], x.iloc[rows], model_windows
                    )
                risks[~endpoint.match_sex(history.people), index] = 0
        return risks

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        return self._features.design.shared.describe_unknown_levels(history.people)

    def can_predict(self, query: Query) -> bool:
        return True

    def describe(self) -> ModelDescription:
        causes = ", and another for competing death" if self._death_competes else ""
        method = (
            f"One {self._estimator_name} for each endpoint{causes}, with time since recruitment as "
            "the time scale and age as a predictor. Missing values were imputed from the training "
            "set. At a later landmark, time restarted with the predictors known then."
        )
        features = self._features
        return ModelDescription(
            method, features.design.columns, features.codes, features.measurements.measurements
        )

    def get_coefficients(self) -> list[Coefficients]:
        return self._coefficients

    def export_state(self) -> SavedState:
        self.check_saveable()

        def export_fit(fit: CauseFit) -> SavedState:
            is_plain = isinstance(fit.estimator, self.CURVES)
            curves = fit.estimator if is_plain else self.CURVES.from_estimator(fit.estimator)
            return {"curves": vars(curves), "means": fit.encoder.means, "grid": fit.grid}

        return {
            "endpoints": self._endpoints,
            "estimator_name": self._estimator_name,
            "features": vars(self._features) | {"design": vars(self._features.design)},
            "death_competes": self._death_competes,
            "fits": {name: list(map(export_fit, fits)) for name, fits in self._fits.items()},
            "failures": self._failures,
            "coefficients": list(map(vars, self._coefficients)),
        }

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        def import_fit(fit: SavedState) -> CauseFit:
            encoder = FeatureEncoder(pd.DataFrame([fit["means"]]), strata=(), drop_constant=False)
            return CauseFit(cls.CURVES(**fit["curves"]), encoder, fit["grid"])

        # The constructor needs the library, which prediction does not.
        model = cls.__new__(cls)
        model.estimator = None
        model._endpoints, model._estimator_name = state["endpoints"], state["estimator_name"]
        design = CoxDesign(**state["features"]["design"])
        model._features = LandmarkFeatures(**state["features"] | {"design": design})
        model._death_competes, model._failures = state["death_competes"], state["failures"]
        model._fits = {name: list(map(import_fit, fits)) for name, fits in state["fits"].items()}
        model._coefficients = [Coefficients(**entry) for entry in state["coefficients"]]
        return model

    def _iter_coefficients(self) -> Iterator[Coefficients]:
        """Yield the coefficients of every fit, per original unit of each feature."""
        for index, endpoint in enumerate(self._endpoints):
            scales = {} if self._has_formula else self._features.get_scales(index)
            for cause, fit in zip(CAUSES, self._fits.get(endpoint.name, ()), strict=False):
                for entry in self._read_coefficients(fit.estimator, endpoint.name, cause):
                    scale = np.array([scales.get(term, 1.0) for term in entry.terms])
                    errors = entry.standard_errors
                    yield replace(
                        entry,
                        terms=[
                            f"code:{term}" if term in self._features.codes else term
                            for term in entry.terms
                        ],
                        values=entry.values / scale,
                        standard_errors=None if errors is None else errors / scale,
                    )

    def _iter_endpoint_features(self, history: History) -> Iterator[tuple[Endpoint, pd.DataFrame]]:
        return zip(self._endpoints, self._features.iter_standardized(history), strict=True)

    def _select_rank_rows(self, event: Bools) -> Bools:
        """Return a mask of the rows in which the measurements' terms must not be collinear."""
        return np.ones(len(event), bool)

    def _build_encoder(self, x: pd.DataFrame, event: Bools) -> FeatureEncoder:
        if not self._has_formula:
            # With one value per person, for instance, the latest equals the mean.
            rows, terms = self._select_rank_rows(event), self._features.measurements.names
            x = x.drop(columns=find_collinear_columns(x[rows], terms))
        return FeatureEncoder(x, self._strata, drop_constant=not self._has_formula)

    def _fit_endpoint(
        self, name: str, x: pd.DataFrame, causes: list[AgeFollowUp], context: Context
    ) -> None:
        encoders = [self._build_encoder(x, cause.event) for cause in causes]
        time = causes[0].exit - causes[0].entry
        weight = causes[0].weight if self.takes_weights and np.ptp(causes[0].weight) else None
        fits: list[CauseFit] = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                for cause, encoder in zip(causes, encoders, strict=True):
                    estimator = self._fit_estimator(
                        encoder(x), time, cause.event, weight, context.seed
                    )
                    fits.append(CauseFit(estimator, encoder, build_time_grid(float(time.max()))))
                # Some estimators fail only at prediction time.
                if not np.isfinite(self._predict_risks(fits, x.iloc[:100], [Window(0, 1)])).all():
                    raise FloatingPointError("its predictions are not finite")
            except Exception as error:  # The libraries have no common exception type.
                stage = " for competing death" if 0 < len(fits) < len(causes) else ""
                message = shorten(str(error) or repr(error), 200)
                self._failures[name] = f"{self._estimator_name} failed{stage}: {message}"
                return
        self._fits[name] = fits
        if any("Convergence" in warning.category.__name__ for warning in caught):
            context.note(
                f"For {name}: {self._estimator_name} warned that it may not have converged."
            )

    def _predict_risks(
        self, fits: list[CauseFit], x: pd.DataFrame, windows: Sequence[Window]
    ) -> Floats:
        """Return risks (people, windows) from `fits`: the endpoint's, then any for death.

        A person whose stratum has no training people gets NaN.
        """
        tables, risks = [fit.encoder(x) for fit in fits], np.full((len(x), len(windows)), np.nan)
        is_known = fits[0].encoder.match_known_strata(tables[0])
        if not is_known.any():
            return risks
        hazards = []
        for fit, table in zip(fits, tables, strict=True):
            encoded = table[is_known].reset_index(drop=True)
            # Extreme features overflow on the way to a survival of 0.
            with np.errstate(over="ignore"):
                if isinstance(fit.estimator, self.CURVES):
                    times, survival = fit.estimator.predict_survival(encoded, fit.grid)
                else:
                    times, survival = self._predict_survival(fit.estimator, encoded, fit.grid)
            time_indices = np.searchsorted(times, fit.grid + TIME_TOLERANCE)
            grid_survival = np.pad(survival, ((0, 0), (1, 0)), constant_values=1)[:, time_indices]
            grid_survival[:, 0] = 1
            # Aalen's additive model can give a survival that rises.
            hazards.append(
                -np.log(np.minimum.accumulate(np.clip(grid_survival, 1e-300, 1), axis=1))
            )
        risks[is_known] = np.column_stack(
            [compute_window_risk(hazards, window) for window in windows]
        )
        return risks


def _to_model_time(cutoff: float, window: Window) -> Window:
    """Shift `window` to years since recruitment if `cutoff` is before recruitment."""
    shift = min(cutoff, 0)
    return Window(window.start + shift, window.stop + shift)
