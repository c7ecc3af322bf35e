"""One person's risk, explained by predicting for variants of their history. Any model will do."""

from riskbench.explanation.contributions import explain
from riskbench.explanation.over_time import predict_over_time

__all__ = ["explain", "predict_over_time"]
