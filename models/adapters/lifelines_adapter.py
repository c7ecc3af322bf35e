"""The adapter for the regression fitters of lifelines."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from riskbench import (
    Bools,
    Coefficients,
    Cohort,
    Endpoint,
    Floats,
    History,
    UserError,
    format_names,
    match_patterns,
    normalize_column_name,
    select_covariate_columns,
    validate_list,
)
from riskbench.models.adapters.base import Adapter
from riskbench.models.adapters.curves import WeibullCurves
from riskbench.models.adapters.formulas import clip_splines
from riskbench.models.cox.design import FAMILY_HISTORY
from riskbench.models.landmark import (
    AGE,
)


class Lifelines(Adapter):
    """A regression fitter of lifelines, such as `WeibullAFTFitter` or `CoxPHFitter`.

    A stratum may be any baseline column or feature. The other arguments are those of `Adapter`.

    Args:
        formula: A lifelines formula over the features, which are then in their own units. None
            gives a linear term for each standardised feature.
        fit_arguments: Further arguments of the fitter's `fit`, such as `ancillary` or `regressors`.
    """

    storage_name = "lifelines"
    WEIGHT_ARGUMENT, CURVES = "weights_col", WeibullCurves
    #: The adapter builds the follow-up, and has no entry times or clusters to pass.
    RESERVED_ARGUMENTS = (
        "df",
        "duration_col",
        "event_col",
        "weights_col",
        "entry_col",
        "cluster_col",
    )

    def __init__(
        self,
        estimator: Any,
        covariates: Sequence[str] = ("sex", FAMILY_HISTORY),
        codes: Sequence[str] = (),
        weighted: bool = True,
        formula: str | None = None,
        fit_arguments: Mapping[str, Any] | None = None,
        measurements: Sequence[str] | str = (),
    ) -> None:
        super().__init__(estimator, covariates, codes, weighted, measurements)
        if not isinstance(fit_arguments, Mapping | None):
            raise UserError(f"fit_arguments={fit_arguments!r} must be a mapping of arguments.")
        self.fit_arguments = dict(fit_arguments or {})
        self.formula = self.fit_arguments.pop("formula", formula)
        if not isinstance(self.formula, str | None):
            raise UserError(f"formula={self.formula!r} must be text, such as 'age + sex'.")
        parameters = inspect.signature(estimator.fit).parameters
        valid_names = [name for name in parameters if name not in self.RESERVED_ARGUMENTS]
        if invalid_names := sorted(set(self.fit_arguments) - set(valid_names)):
            raise UserError(
                f"fit_arguments.{invalid_names[0]} cannot be passed to {type(estimator).__name__}. "
                f"Choose from: {', '.join(valid_names)}."
            )
        if self.formula and "regressors" in self.fit_arguments:
            raise UserError("Set either formula or fit_arguments.regressors, not both.")
        strata = self.fit_arguments.get("strata") or getattr(estimator, "strata", None) or []
        self._strata = [strata] if isinstance(strata, str) else strata
        validate_list("strata", self._strata, str)
        self._has_formula = (
            bool(self.formula)
            or "regressors" in self.fit_arguments
            or isinstance(self.fit_arguments.get("ancillary"), str)
        )

    def _validate_estimator(self, estimator: Any) -> None:
        from lifelines import CoxTimeVaryingFitter
        from lifelines.fitters import RegressionFitter

        if not isinstance(estimator, RegressionFitter):
            raise UserError(
                "estimator._target_ must be a regression fitter of lifelines, such as "
                f"lifelines.WeibullAFTFitter; not {estimator!r}."
            )
        if isinstance(estimator, CoxTimeVaryingFitter):
            raise UserError(
                "CoxTimeVaryingFitter needs time-varying covariates and predicts no survival "
                "function. The features are fixed at the landmark, so "
                "estimator._target_=lifelines.CoxPHFitter fits the same model."
            )

    def check(self, layout: Cohort) -> None:
        super().check(layout)
        for name in self._strata:
            is_feature = name in (AGE, FAMILY_HISTORY) or match_patterns(self.codes, [name]).any()
            if not is_feature:
                try:
                    select_covariate_columns([name], layout.people.columns)
                except UserError as error:
                    raise UserError(f"strata={self._strata}: {error}") from error

    def check_saveable(self) -> None:
        if self.estimator is None:
            return
        from lifelines import WeibullAFTFitter

        if (
            type(self.estimator) is not WeibullAFTFitter
            or self._has_formula
            or self.estimator.model_ancillary
            or self.fit_arguments.get("ancillary") is not None
        ):
            raise UserError(
                "of lifelines' fitters, only WeibullAFTFitter without a formula or ancillary terms "
                f"can be stored without a pickle. This is {type(self.estimator).__name__}, with "
                f"formula={self.formula!r} and fit_arguments={self.fit_arguments}."
            )

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        masks = dict(super().shortfalls(history))
        if not self._strata:
            return masks
        is_unknown = np.zeros(len(history), bool)
        for endpoint, x in self._iter_endpoint_features(history):
            if endpoint.name in self._fits:
                encoder = self._fits[endpoint.name][0].encoder
                is_known = encoder.match_known_strata(encoder(x))
                is_unknown |= ~is_known & endpoint.match_sex(history.people)
        return masks | {"no prediction: the stratum has no training people": is_unknown}

    def _iter_endpoint_features(self, history: History) -> Iterator[tuple[Endpoint, pd.DataFrame]]:
        if not (self._has_formula or self._strata):
            yield from super()._iter_endpoint_features(history)
            return
        columns = {normalize_column_name(name): name for name in history.people.columns}
        stratum_keys = set(map(normalize_column_name, self._strata))
        for (endpoint, standardized), unscaled in zip(
            super()._iter_endpoint_features(history),
            self._features.iter_unscaled(history),
            strict=True,
        ):
            x = unscaled if self._has_formula else standardized
            # A stratum replaces its own terms, which are constant within it.
            x = x.drop(
                columns=[
                    term
                    for term in x.columns
                    if normalize_column_name(term.partition("=")[0]) in stratum_keys
                ]
            )
            for name in self._strata:
                if name in unscaled:
                    x[name] = unscaled[name]
                elif column := columns.get(normalize_column_name(name)):
                    x[name] = history.people[column].array
                else:
                    raise UserError(
                        f"strata lists {name}, which is not a feature of {endpoint.name}. The "
                        f"features are: {format_names(unscaled.columns)}."
                    )
            yield endpoint, x

    def _select_rank_rows(self, event: Bools) -> Bools:
        # A term that is collinear among the events can separate them, and the fit then diverges.
        return event

    def _fit_estimator(
        self, x: pd.DataFrame, time: Floats, event: Bools, weight: Floats | None, seed: int
    ) -> Any:
        arguments = self._build_formula_arguments(list(x.columns)) | deepcopy(self.fit_arguments)
        for argument in arguments.keys() & {"formula", "ancillary", "regressors"}:
            arguments[argument] = clip_splines(arguments[argument])
        outcomes = {"duration_col": time, "event_col": event, self.WEIGHT_ARGUMENT: weight}
        for argument, values in outcomes.items():
            if values is not None:
                # The underscores keep these columns apart from a covariate such as `weight`.
                arguments[argument] = f"__{argument}__"
                x = x.assign(**{arguments[argument]: values})
        fitter = deepcopy(self.estimator)
        fitter.fit(x, **arguments)
        return fitter

    def _build_formula_arguments(self, features: Sequence[str]) -> dict[str, Any]:
        """Return the argument of the fitter's `fit` that selects its terms among `features`."""
        from lifelines import CRCSplineFitter, GeneralizedGammaRegressionFitter

        if "regressors" not in inspect.signature(self.estimator.fit).parameters:
            return {"formula": self.formula} if self.formula else {}
        # By default these two regress their shape parameters too, and the first has no intercept.
        if isinstance(self.estimator, GeneralizedGammaRegressionFitter | CRCSplineFitter):
            formula = self.formula or " + ".join(["1", *(f"`{name}`" for name in features)])
            return {
                "regressors": {
                    name: formula if name in ("mu_", "beta_") else "1"
                    for name in self.estimator._fitted_parameter_names
                }
            }
        if not self.formula:
            return {}
        return {"regressors": dict.fromkeys(self.estimator._fitted_parameter_names, self.formula)}

    def _read_coefficients(self, estimator: Any, endpoint: str, cause: str) -> list[Coefficients]:
        from lifelines import AalenAdditiveFitter, CoxPHFitter

        # Its coefficients are functions of time.
        if isinstance(estimator, AalenAdditiveFitter):
            return []
        table = pd.DataFrame({"value": estimator.params_, "error": estimator.standard_errors_})
        # A parametric fitter has one regression for each parameter of its distribution.
        parts: dict[Any, pd.DataFrame] = (
            {name: part.droplevel(0) for name, part in table.groupby(level=0, sort=False)}
            if table.index.nlevels > 1
            else {"beta_": table}
        )
        has_errors = not (np.any(self.estimator.penalizer) or self._has_weights)
        coefficients = []
        for name, part in parts.items():
            is_cox = isinstance(estimator, CoxPHFitter) and name == "beta_"
            if len(part := part.drop(index="Intercept", errors="ignore")):
                coefficients.append(
                    Coefficients(
                        endpoint,
                        cause if is_cox else f"{cause}: {name}",
                        list(part.index),
                        part["value"].to_numpy(float),
                        part["error"].to_numpy(float) if has_errors else None,
                        "log_hazard_ratio" if is_cox else "weight",
                    )
                )
        return coefficients

    def _predict_survival(
        self, estimator: Any, x: pd.DataFrame, grid: Floats
    ) -> tuple[Floats, Floats]:
        # A stratified fitter returns its columns in the order of the strata.
        curves = estimator.predict_survival_function(x, times=grid[1:])[x.index]
        return curves.index.to_numpy(float), curves.to_numpy(float).T
