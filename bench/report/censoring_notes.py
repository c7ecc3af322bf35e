"""Summary sentences for the censoring-weight warnings in a metrics table."""

import pandas as pd

from riskbench.core.errors import format_names
from riskbench.metrics.censoring import CensoringWarning


def list_censoring_notes(metrics: pd.DataFrame) -> list[str]:
    """Return a sentence for each `CensoringWarning` in the `note` column, naming its tasks."""
    notes = []
    for warning in CensoringWarning:
        has_warning = metrics["note"].astype(str).str.contains(warning.value, regex=False)
        if tasks := list(metrics.loc[has_warning, "task"].unique()):
            notes.append(f"In {format_names(tasks)}, {warning.value}.")
    return notes
