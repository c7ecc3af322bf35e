"""The reference model of a run, and the verdicts on the other models' differences from it."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from riskbench.core.errors import UserError, format_names
from riskbench.metrics.estimate import FEW_CASES
from riskbench.report.metadata import RunMetadata

#: The `published_name` of the models that are the default reference, from least to most preferred.
REFERENCE_MODELS = ("aladynoulli_paper", "aladynoulli")
BETTER, WORSE, MIXED = "better", "worse", "mixed"
NOT_SIGNIFICANT = "no significant difference"
UNTESTED = "too few cases"
HIDDEN = "hidden for privacy"
VERDICTS = (BETTER, WORSE, MIXED, NOT_SIGNIFICANT, UNTESTED, HIDDEN)
#: Display labels of the verdicts, where they differ from the exported values.
VERDICT_LABELS = {HIDDEN: "suppressed for disclosure control"}
VERDICT_PHRASES = {
    BETTER: "significantly higher",
    WORSE: "significantly lower",
    MIXED: "mixed",
    NOT_SIGNIFICANT: "not significantly different",
    UNTESTED: f"not tested, with fewer than {FEW_CASES} cases,",
    HIDDEN: VERDICT_LABELS[HIDDEN],
}


def validate_reference(setting: str, reference: str | None, models: Collection[str]) -> None:
    """Raise `UserError`, naming `setting`, unless `reference` is None or one of `models`."""
    if reference is not None and reference not in models:
        names = format_names(models, 30)
        raise UserError(f"{setting} is {reference!r}, which is not among the models: {names}.")


def choose_reference(requested: str | None, metadata: RunMetadata, headline: pd.DataFrame) -> str:
    """Return `requested` if it has rows in `headline`, and otherwise the default reference.

    The default is ALADYNOULLI, or else the first of the models that predict the most endpoints. It
    is an oracle only if all models are, and it never depends on an estimate.

    Args:
        requested: The setting `report.reference`.
        metadata: The run's metadata.
        headline: The unstratified rows of the metrics table for the headline metric.
    """
    models: list[str] = list(headline["model"].unique())
    if requested is not None and requested in models:
        return requested
    # A suppressed count is positive.
    endpoint_counts = headline[headline["n"].fillna(1) > 0].groupby("model")["endpoint"].nunique()
    oracles = metadata.oracle_models
    preference = {
        name: REFERENCE_MODELS.index(published_name)
        for name, published_name in metadata.get_design().published_names.items()
        if published_name in REFERENCE_MODELS
    }
    return max(
        models,
        key=lambda name: (
            name not in oracles,
            preference.get(name, -1),
            int(endpoint_counts.get(name, 0)),
        ),
    )


def tabulate_verdicts(differences: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return one of `VERDICTS` across endpoints, for each combination of the columns `keys`.

    `differences` is a result of `ranking.add_difference_tests`. The other columns describe the
    tested endpoints: their number, the mean difference and its limits, the numbers that are
    significantly `better` and `worse`, and the range of their sample sizes.
    """
    is_tested, is_significant = differences["p_holm"].notna(), differences["clear"]
    rows = differences.assign(
        **{name: differences[name].where(is_tested) for name in ("value", "lower", "upper")},
        better=is_significant & (differences["value"] > 0),
        worse=is_significant & (differences["value"] < 0),
        n_tested=differences["n"].where(is_tested),
    )
    groups = rows.groupby(list(keys), sort=False)
    table = groups.agg(
        endpoints=("value", "count"),
        mean_difference=("value", "mean"),
        better=("better", "sum"),
        worse=("worse", "sum"),
        n_min=("n_tested", "min"),
        n_max=("n_tested", "max"),
        lower=("lower", "mean"),
        upper=("upper", "mean"),
    )
    is_better, is_worse = table["better"] > 0, table["worse"] > 0
    conditions = [
        is_better & is_worse,
        is_better,
        is_worse,
        table["endpoints"] > 0,
        groups["n"].count() > 0,
    ]
    verdict = np.select(conditions, [MIXED, BETTER, WORSE, NOT_SIGNIFICANT, UNTESTED], HIDDEN)
    return table.assign(verdict=verdict).reset_index()


def describe_verdicts(
    verdicts: pd.DataFrame, column: str, get_label: Callable[[str], str], preposition: str
) -> list[str]:
    """Return a clause for each verdict, such as "significantly higher for Cox (+0.012)".

    Args:
        verdicts: Rows of a result of `tabulate_verdicts`.
        column: The key column that names each row.
        get_label: Returns the text for a value of `column`.
        preposition: The word before those names.
    """
    subjects: dict[str, list[str]] = {verdict: [] for verdict in VERDICTS}
    for row in verdicts.to_dict("records"):
        counts = {"higher": row["better"], "lower": row["worse"]}
        if row["endpoints"] == 1:
            detail = f" ({row['mean_difference']:+z.3f})"
        elif row["verdict"] == MIXED:
            directions = " and ".join(f"{word} for {count:,}" for word, count in counts.items())
            detail = f" ({directions} of {row['endpoints']:,} endpoints)"
        elif count := sum(counts.values()):
            detail = f" ({count:,} of {row['endpoints']:,} endpoints)"
        elif row["verdict"] == NOT_SIGNIFICANT:
            # The mean difference across the endpoints may still be significant.
            detail = f" (each of {row['endpoints']:,} endpoints)"
        else:
            detail = ""
        subjects[row["verdict"]].append(get_label(row[column]) + detail)
    return [
        f"{VERDICT_PHRASES[verdict]} {preposition} {format_names(names)}"
        for verdict, names in subjects.items()
        if names
    ]
