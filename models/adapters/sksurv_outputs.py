"""Classifies what an unfitted scikit-survival estimator will predict."""

from enum import Enum, auto
from typing import Any

from riskbench import UserError


class Output(Enum):
    """The most informative prediction of an estimator."""

    SURVIVAL_FUNCTION = auto()
    #: Increases with risk.
    RISK_SCORE = auto()
    #: Decreases with risk.
    SURVIVAL_TIME = auto()


def get_final_estimator(estimator: Any) -> Any:
    """Return the last step of a pipeline, or any other `estimator` itself."""
    from sklearn.pipeline import Pipeline

    return get_final_estimator(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def classify_output(estimator: Any) -> Output:
    """Return what `estimator` predicts once it is fitted.

    Raises:
        UserError: If it is not a survival regression, or its predictions cannot be scored.
    """
    from sksurv.base import SurvivalAnalysisMixin
    from sksurv.ensemble import (
        ComponentwiseGradientBoostingSurvivalAnalysis,
        GradientBoostingSurvivalAnalysis,
    )
    from sksurv.meta import Stacking

    estimator = get_final_estimator(estimator)
    if not isinstance(estimator, SurvivalAnalysisMixin):
        raise UserError(
            "estimator._target_ must be an estimator of scikit-survival, such as "
            f"sksurv.ensemble.RandomSurvivalForest, or a Pipeline that ends in one; "
            f"not {estimator!r}."
        )
    if isinstance(estimator, Stacking):
        return _classify_ensemble(estimator)
    # Boosting defines `_predict_risk_score` only after it is fitted.
    if isinstance(
        estimator, GradientBoostingSurvivalAnalysis | ComponentwiseGradientBoostingSurvivalAnalysis
    ):
        return Output.SURVIVAL_FUNCTION if estimator.loss == "coxph" else Output.SURVIVAL_TIME
    if not getattr(estimator, "_predict_risk_score", True):
        return Output.SURVIVAL_TIME
    has_curves = hasattr(estimator, "predict_survival_function")
    is_low_memory = getattr(estimator, "low_memory", False)
    return Output.SURVIVAL_FUNCTION if has_curves and not is_low_memory else Output.RISK_SCORE


def _classify_ensemble(ensemble: Any) -> Output:
    from sksurv.meta import MeanEstimator
    from sksurv.meta.ensemble_selection import MeanRankEstimator

    name = type(ensemble).__name__
    if isinstance(ensemble.meta_estimator, MeanRankEstimator):
        raise UserError(
            f"{name} averages ranks among the people predicted together, so a person's score would "
            "depend on the others in the fold. Use sksurv.meta.Stacking with a survival regression "
            "as its meta_estimator."
        )
    if not isinstance(ensemble.meta_estimator, MeanEstimator):
        return classify_output(ensemble.meta_estimator)
    is_time = {
        classify_output(estimator) is Output.SURVIVAL_TIME
        for _, estimator in ensemble.base_estimators
    }
    if len(is_time) > 1:
        raise UserError(
            f"{name} would average risk scores with survival times, which run in opposite "
            "directions. Give base_estimators of one kind."
        )
    return Output.SURVIVAL_TIME if True in is_time else Output.RISK_SCORE
