"""Phenotypes and covariates of association tests, with one row per cohort member."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskbench.core.arrays import Ints
from riskbench.data.cohort import Cohort
from riskbench.data.covariates import Covariates

MAX_PCS = 20
AGE_COLUMN = "recruitment_age"


@dataclass(frozen=True, eq=False)
class Traits:
    """Phenotypes for an association engine.

    Attributes:
        values: One column per trait, under a key that is safe in any engine and file name.
        names: Display name of each key.
        binary: Whether the traits are case status: 0, 1 or NaN.
    """

    values: pd.DataFrame
    names: Mapping[str, str]
    binary: bool


def list_pc_columns(cohort: Cohort) -> list[str]:
    """Return the first `MAX_PCS` `pc_*` columns of `cohort`, in numeric order."""
    pc_columns = [name for name in cohort.people if str(name).startswith("pc_")]
    by_number = sorted(
        map(str, pc_columns), key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)]
    )
    return by_number[:MAX_PCS]


def build_covariates(cohort: Cohort, extra_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Return standardised sex, recruitment age, PCs and `extra_columns`, with NaN if missing."""
    resolved_columns = [
        str(cohort.get_design_column(name, "genetics.covariates").name) for name in extra_columns
    ]
    covariates = Covariates.learn(
        cohort.people, ["sex", AGE_COLUMN, *list_pc_columns(cohort), *resolved_columns]
    )
    standardised = (covariates.encode_unscaled(cohort.people) - covariates.mean) / covariates.scale
    keys = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in covariates.names]
    unique_keys = [f"{key}_{i}" if keys.count(key) > 1 else key for i, key in enumerate(keys)]
    return pd.DataFrame(standardised, columns=unique_keys)


def build_case_status(cohort: Cohort, case_rows: Ints) -> "pd.Series[float]":
    """Return 1 at `case_rows` and 0 elsewhere; if all cases are of one sex, NaN for the other."""
    is_case = np.bincount(case_rows, minlength=len(cohort)) > 0
    at_risk = np.isin(cohort.is_male, np.unique(cohort.is_male[is_case]))
    return pd.Series(np.where(at_risk, is_case, np.nan), dtype=np.float32)
