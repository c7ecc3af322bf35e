"""A discrete-time hazard model for any scikit-learn-style classifier, and its building blocks."""

from riskbench.models.classifier.boosting import GradientBoosting
from riskbench.models.classifier.features import HistoryFeatures
from riskbench.models.classifier.model import Classifier
from riskbench.models.classifier.periods import PersonPeriods, build_person_periods

__all__ = [
    "Classifier",
    "GradientBoosting",
    "HistoryFeatures",
    "PersonPeriods",
    "build_person_periods",
]
