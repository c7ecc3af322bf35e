"""Detection of declared covariates that leak vital status or the end of follow-up."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools, Floats
from riskbench.core.errors import UserError

MIN_PEOPLE_PER_GROUP = 20
MIN_CORRELATION = 0.999


def reject_outcome_covariates(people: pd.DataFrame, covariates: Iterable[str]) -> None:
    """Raise `UserError` if one of `covariates` restates vital status, follow-up or `end_age`."""
    for name in covariates:
        if outcome := detect_restated_outcome(people, name):
            raise UserError(
                f"cohort.covariates may not include {name!r}: it gives {outcome}, which is not "
                "known at recruitment. Remove it from the list."
            )


def detect_restated_outcome(people: pd.DataFrame, name: str) -> str | None:
    """Return the outcome that the column `name` of `people` restates, in words, or None."""
    column = people[name]
    if column.dtype == float:
        values, end = column.to_numpy(float), people["end_age"].to_numpy(float)
        recruitment = people["recruitment_age"].to_numpy(float)
        if _is_collinear(values, end - recruitment):
            return "the length of follow-up"
        if _is_collinear(values, end) and _is_collinear(values - recruitment, end - recruitment):
            return "the age at the end of follow-up"
    levels, labels = pd.factorize(column, use_na_sentinel=False)
    groups = [column.isna().to_numpy(), *([levels == 0] if len(labels) == 2 else [])]
    died = people["died"].to_numpy(bool)
    return "vital status" if any(_is_same_split(group, died) for group in groups) else None


def _is_same_split(group: Bools, died: Bools) -> bool:
    if min(died.sum(), (~died).sum()) < MIN_PEOPLE_PER_GROUP:
        return False
    return bool((group == died).all() or (group != died).all())


def _is_collinear(values: Floats, outcome: Floats) -> bool:
    """Test for near-perfect positive correlation.

    A negative correlation is allowed: the year of recruitment has one by design.
    """
    values, outcome = values[~np.isnan(values)], outcome[~np.isnan(values)]
    if len(values) < 2 * MIN_PEOPLE_PER_GROUP or min(np.ptp(values), np.ptp(outcome)) < 1e-6:
        return False
    return bool(np.corrcoef(values, outcome)[0, 1] > MIN_CORRELATION)
