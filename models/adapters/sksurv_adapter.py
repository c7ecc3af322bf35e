"""The adapter for the estimators of scikit-survival."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import pandas as pd

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Coefficients,
    Floats,
    UserError,
    Window,
)
from riskbench.models.adapters.base import Adapter, CauseFit
from riskbench.models.adapters.curves import ForestCurves
from riskbench.models.adapters.sksurv_outputs import Output, classify_output, get_final_estimator
from riskbench.models.landmark import (
    STEP_YEARS,
)

# `min_samples_leaf="auto"` is this fraction of the endpoint's training people, within the bounds.
AUTO_LEAF_FRACTION, MIN_AUTO_LEAF_SIZE, MAX_AUTO_LEAF_SIZE = 0.025, 3, 200


class Sksurv(Adapter):
    """A scikit-survival estimator, or a pipeline of one. With no survival function it only ranks.

    A tree estimator's `min_samples_leaf` may be `"auto"`, which scales with the training people.
    """

    storage_name = "sksurv"
    WEIGHT_ARGUMENT, CURVES = "sample_weight", ForestCurves

    def check_saveable(self) -> None:
        if self.estimator is None:
            return
        from sksurv.ensemble import RandomSurvivalForest

        if type(self.estimator) is not RandomSurvivalForest or self.ranks_only:
            raise UserError(
                "of scikit-survival's estimators, only RandomSurvivalForest without low_memory can "
                f"be stored without a pickle. This is {self.estimator!r}."
            )

    def _validate_estimator(self, estimator: Any) -> None:
        self._output = classify_output(estimator)
        self.ranks_only = self._output is not Output.SURVIVAL_FUNCTION

    def _fit_estimator(
        self, x: pd.DataFrame, time: Floats, event: Bools, weight: Floats | None, seed: int
    ) -> Any:
        from sksurv.util import Surv

        estimator = deepcopy(self.estimator)
        leaf_size = np.clip(AUTO_LEAF_FRACTION * len(x), MIN_AUTO_LEAF_SIZE, MAX_AUTO_LEAF_SIZE)
        for key, value in estimator.get_params().items():
            match key.rpartition("__")[2], value:
                case "random_state", None:
                    estimator.set_params(**{key: seed})
                case "min_samples_leaf", "auto":
                    estimator.set_params(**{key: int(leaf_size)})
                case "fit_baseline_model", False:
                    # Without it, Coxnet has no survival function.
                    estimator.set_params(**{key: True})
        if getattr(get_final_estimator(estimator), "loss", None) == "ipcwls":
            # This loss rejects a negative log time. The unit of time does not affect the ranking.
            time = time / min(float(time.min()), 1.0)
        # A tree's time and memory grow with the distinct times. An event counts at the end of its
        # step, and the censored are at risk in a step if they saw half of it.
        steps = (time - TIME_TOLERANCE) / STEP_YEARS
        rounded = STEP_YEARS * np.maximum(np.where(event, np.ceil(steps), np.round(steps)), 0.5)
        weights = {} if weight is None else {self.WEIGHT_ARGUMENT: weight}
        return estimator.fit(
            x, Surv.from_arrays(event, time if self.ranks_only else rounded), **weights
        )

    def _read_coefficients(self, estimator: Any, endpoint: str, cause: str) -> list[Coefficients]:
        from sksurv.ensemble import ComponentwiseGradientBoostingSurvivalAnalysis
        from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis, IPCRidge
        from sksurv.svm import FastSurvivalSVM

        match estimator:
            case CoxPHSurvivalAnalysis() | IPCRidge() | FastSurvivalSVM():
                values = estimator.coef_
            case CoxnetSurvivalAnalysis():
                values = estimator.coef_[:, -1]
            case ComponentwiseGradientBoostingSurvivalAnalysis():
                values = estimator.coef_[1:]
            case _:
                return []
        terms = list(estimator.feature_names_in_)
        scale: Literal["weight", "log_hazard_ratio"] = (
            "weight" if self.ranks_only else "log_hazard_ratio"
        )
        return [Coefficients(endpoint, cause, terms, values, scale=scale)]

    def _predict_survival(
        self, estimator: Any, x: pd.DataFrame, grid: Floats
    ) -> tuple[Floats, Floats]:
        survival = estimator.predict_survival_function(x, return_array=True)
        return get_final_estimator(estimator).unique_times_, survival

    def _predict_risks(
        self, fits: list[CauseFit], x: pd.DataFrame, windows: Sequence[Window]
    ) -> Floats:
        if not self.ranks_only:
            return super()._predict_risks(fits, x, windows)
        score = fits[0].estimator.predict(fits[0].encoder(x))
        score = -score if self._output is Output.SURVIVAL_TIME else score
        return np.tile(0.5 + np.arctan(score)[:, None] / np.pi, len(windows))
