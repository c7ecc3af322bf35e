"""`evaluate`, and its `Results` with their summary table, figures and report."""

from riskbench.results.results import Results
from riskbench.results.study import evaluate

__all__ = ["Results", "evaluate"]
