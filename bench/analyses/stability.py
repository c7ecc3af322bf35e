"""Variability of φ between fits to disjoint batches of people."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskbench.analyses.alignment import align_signatures
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.names import Names
from riskbench.analyses.statistics import build_long_table
from riskbench.modeling.signatures import Signatures

ALL_SIGNATURES_LABEL = "All signatures"


def compute_standard_errors(
    batches: Sequence[Signatures], signatures: Signatures, names: Names
) -> pd.DataFrame:
    """Return `age, code, signature, se`: the SD of φ over the B `batches`, divided by √B.

    Each batch is first aligned to `signatures`, and only entries present in every batch are
    returned. Batches must be disjoint: cross-validation training sets overlap, and would greatly
    underestimate the SD.

    Raises:
        MissingInputError: There are fewer than two batches, or no common entries.
    """
    if len(batches) < 2:
        raise MissingInputError("Stability needs fits to at least two batches.")
    phi = np.stack([align_signatures(batch, signatures).phi for batch in batches])
    axes = {"age": signatures.ages, "code": signatures.diseases, "signature": names.signatures}
    table = build_long_table(axes, se=phi.std(0, ddof=1) / np.sqrt(len(batches))).dropna()
    if table.empty:
        raise MissingInputError(
            "No disease and age is common to all batch fits. Increase analyses.batch_size."
        )
    return table.reset_index(drop=True)


def stability(errors: pd.DataFrame) -> pd.DataFrame:
    """Summarise `errors` as `signature, mean, median, percentile_95`, with a pooled first row."""
    parts = [(ALL_SIGNATURES_LABEL, errors["se"]), *errors.groupby("signature", sort=False)["se"]]
    rows = [(name, se.mean(), se.median(), se.quantile(0.95)) for name, se in parts]
    return pd.DataFrame(rows, columns=["signature", "mean", "median", "percentile_95"])
