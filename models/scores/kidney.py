"""Estimated glomerular filtration rate, in mL/min/1.73 m²."""

import numpy as np
import pandas as pd

from riskbench import UNIT_PAIRS, Floats, Ints
from riskbench.models.scores.inputs import ScoreInputs, apply_to_frame

CREATININE = UNIT_PAIRS["creatinine_mgdl"]
# Each constant is indexed by sex: 0 female, 1 male.
_KNOT, _POWER_BELOW, _SCALE = np.array([[0.7, 0.9], [-0.241, -0.302], [142 * 1.012, 142]])


def egfr_from_creatinine(people: pd.DataFrame) -> Floats:
    """Compute eGFR by the race-free CKD-EPI 2021 equation (Inker et al. 2021).

    Args:
        people: Columns `age`, `sex`, and `creatinine_mgdl` or `creatinine_umoll`.

    Returns:
        eGFR in mL/min/1.73 m², shape (person_count,), with NaN for missing or invalid inputs.

    Raises:
        UserError: A column is missing or appears to be in the wrong unit.
    """
    return apply_to_frame(_read_ckd_epi, people, "reject")


def read_egfr(inputs: ScoreInputs) -> Floats:
    """Return the `egfr` column of `inputs`, with missing values computed from creatinine."""
    inputs.has_column("egfr", *CREATININE.columns)
    reported_egfr = inputs.read_numbers("egfr", required=False)
    if "egfr" in inputs.latest or not inputs.has_column(*CREATININE.columns, required=False):
        return reported_egfr
    return np.where(np.isnan(reported_egfr), _read_ckd_epi(inputs), reported_egfr)


def compute_ckd_epi(male: Ints, creatinine: Floats, age: Floats) -> Floats:
    """Return eGFR from `creatinine` in mg/dL and the `age` at the sample; `male` is 1 or 0."""
    ratio = np.where(creatinine > 0, creatinine, np.nan) / _KNOT[male]
    power = np.where(ratio < 1, _POWER_BELOW[male], -1.2)
    return np.asarray(_SCALE[male] * ratio**power * 0.9938**age)


def _read_ckd_epi(inputs: ScoreInputs) -> Floats:
    male, creatinine = inputs.read_male_indicator(), inputs.read_numbers(CREATININE.column)
    return compute_ckd_epi(male, creatinine, inputs.age)
