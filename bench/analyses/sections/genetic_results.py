"""Formatting and disclosure control of association results in the report."""

from decimal import Decimal

import numpy as np
import pandas as pd

from riskbench.analyses.genetics.results import compute_min_carriers
from riskbench.analyses.output import AnalysisOutput

FEW_CARRIERS_NOTICE = "Results with few carriers are suppressed here; see the directory tables."
COMPOSITIONAL_NOTICE = (
    "Loadings sum to 1, so an effect on one signature induces effects of either sign on the "
    "others, which often also reach significance. Check which signature has the most significant "
    "association."
)


def suppress_few_carriers(results: pd.DataFrame, output: AnalysisOutput) -> pd.DataFrame:
    """Drop the `results` whose minimum possible carrier count is small."""
    is_small = output.disclosure.is_small(compute_min_carriers(results))
    return results[~is_small] if is_small.any() else results  # avoid copying a full GWAS


def redact_counts(table: pd.DataFrame, output: AnalysisOutput, *count_columns: str) -> pd.DataFrame:
    """Apply small-count suppression and rounding to `n` and `count_columns` of `table`."""
    return output.disclosure.redact_table(table.assign(note=""), ("n", *count_columns))


def format_p_values(log10p: "pd.Series[float]") -> "pd.Series[str]":
    """Format −log10 P as P in scientific notation, including below the range of a float."""

    def format_value(value: float) -> str:
        return "" if np.isnan(value) else f"{Decimal(10) ** Decimal(-value):.1e}"

    return log10p.astype(float).map(format_value)


def format_threshold(threshold: float) -> str:
    """Format `threshold` as in "P < 5e-8"."""
    return f"P < {threshold:.3g}".replace("e-0", "e-")
