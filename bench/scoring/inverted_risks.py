"""Notes on predictions whose metrics suggest survival probabilities in place of risks."""

import pandas as pd
from scipy.special import ndtri

from riskbench.core.errors import format_names
from riskbench.core.notes import Note, Private
from riskbench.scoring.scorer import OVERALL_STRATUM

DISCRIMINATION_METRICS = ("auc", "auc_binary", "c_index")
#: One-sided, for all of a model's tasks and endpoints together (Bonferroni).
SIGNIFICANCE_LEVEL = 0.025
SURVIVAL_QUESTION = "Are these survival probabilities, S(t), in place of risks, 1 - S(t)?"


def list_inversion_notes(metrics: pd.DataFrame, model: str) -> list[Note]:
    """Return a note for each sign that the predictions of `model` are 1 - risk.

    The signs are discrimination significantly below 0.5, and a mean predicted risk above 0.5 whose
    complement is nearer the observed risk by a factor of 4 or more.

    Args:
        metrics: `Results.metrics`. Only the unstratified rows are used.
        model: The model's name.
    """
    metrics = metrics[(metrics["model"] == model) & (metrics["stratum"] == OVERALL_STRATUM)]
    notes = []
    for metric in DISCRIMINATION_METRICS:
        rows = metrics[(metrics["metric"] == metric) & metrics["value"].notna()]
        critical_value = -ndtri(SIGNIFICANCE_LEVEL / max(len(rows), 1))
        inverted = rows[rows["value"] + critical_value * rows["se"] < 0.5]
        if len(inverted):
            lowest = inverted["value"].min()
            notes.append(
                Note(
                    "Discrimination is significantly below 0.5 for {endpoints}{values}. {question}",
                    endpoints=_format_endpoints(inverted),
                    values=Private(
                        f" (lowest {metric} {lowest:.3f}; {1 - lowest:.3f} if reversed)", ""
                    ),
                    question=SURVIVAL_QUESTION,
                )
            )
            break
    predicted, observed = (
        metrics[metrics["metric"] == metric].set_index(["task", "endpoint"])["value"]
        for metric in ("mean_risk", "observed_risk")
    )
    observed = observed.reindex(predicted.index)
    complement_error = (1 - predicted - observed).abs()
    is_complement = (observed < 1 / 3) & (4 * complement_error < predicted - observed)
    if len(complements := predicted[is_complement & (predicted > 0.5)]):
        notes.append(
            Note(
                "The mean predicted risk is near 1 minus the observed risk for {endpoints}. "
                "{question}",
                endpoints=_format_endpoints(complements.reset_index()),
                question=SURVIVAL_QUESTION,
            )
        )
    return notes


def _format_endpoints(rows: pd.DataFrame) -> Private:
    """An endpoint's name is private because a report omits the rare ones."""
    return Private(format_names(rows["endpoint"].unique()), "at least one endpoint")
