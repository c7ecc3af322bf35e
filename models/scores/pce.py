"""The Pooled Cohort Equations (Goff et al. 2014)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, get_args

import numpy as np
import pandas as pd

from riskbench import Bools, Floats, Ints, validate_choice, validate_list, validate_number
from riskbench.models.scores.horizons import describe_interpolation, interpolate_risk
from riskbench.models.scores.inputs import (
    HDL,
    SBP,
    TOTAL_CHOL,
    OutOfRange,
    ScoreInputs,
    apply_to_frame,
    get_float_below,
)
from riskbench.models.scores.latest import MaxInputAge
from riskbench.models.scores.published import (
    compute_linear_predictor,
    load_table,
    pivot_coefficients,
)
from riskbench.models.scores.races import GROUPS, RaceEncoder
from riskbench.models.scores.score import ClinicalScore

Variant = Literal["extended", "table_a"]

AGES = 40, get_float_below(80)
HORIZONS = {"extended": (5, 10), "table_a": (10,)}
INPUTS = ("sbp_mmhg", "total_chol_mgdl", "hdl_mgdl", "bp_treated", "smoker", "diabetes")


class Pce(ClinicalScore):
    """The Pooled Cohort Equations, stratified by sex and by Black or other race.

    risk = 1 − s0 ^ exp(Σ coefficient × term − mean).

    Args:
        endpoints: The endpoints to predict.
        own_endpoints: Those defined as hard ASCVD.
        variant: `extended`, at the precision that calculators use, or the guideline's `table_a`.
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.
        races: Additional race labels, mapped to the model's groups.
        max_input_age: Older values count as missing: years before the cut-off, for all inputs or
            by input. None is no limit.
        impute: Whether to impute missing inputs from the training people.
        diabetes_codes: Codes or endpoints whose diagnosis sets the input `diabetes` to 1.
    """

    storage_name = published_name = "pce"
    title = "PCE"
    citation = "The Pooled Cohort Equations (Goff et al., Circulation 2014)"
    outcome_descriptions: ClassVar = {"ascvd": "a first heart attack, coronary death or stroke"}
    allows_for_death = False

    def __init__(
        self,
        endpoints: Sequence[str] = ("Hard_ASCVD", "ASCVD"),
        own_endpoints: Sequence[str] = ("Hard_ASCVD",),
        variant: Variant = "extended",
        out_of_range: OutOfRange = "reject",
        races: Mapping[str, str] | None = None,
        max_input_age: MaxInputAge = None,
        impute: bool = False,
        diabetes_codes: Sequence[str] = (),
    ) -> None:
        validate_list("endpoints", endpoints, str, allow_empty=False)
        validate_choice("variant", variant, get_args(Variant))
        outcomes = dict.fromkeys(endpoints, "ascvd")
        super().__init__(
            outcomes, own_endpoints, out_of_range, INPUTS, max_input_age, impute, diabetes_codes
        )
        self.variant, self._races = variant, RaceEncoder(races)
        self.settings = {
            "endpoints": endpoints,
            "own_endpoints": own_endpoints,
            "out_of_range": out_of_range,
            "max_input_age": max_input_age,
            "impute": impute,
            "variant": variant,
            "races": races,
            "diabetes_codes": diabetes_codes,
        }

    def compute_risk(self, inputs: ScoreInputs, outcome: str, years: float) -> Floats:
        rows = load_table("pce_coefficients")
        coefficients = pivot_coefficients(rows[rows["variant"] == self.variant], ["race", "sex"])
        defined_horizons = HORIZONS[self.variant]
        baseline_survival = {
            horizon: coefficients.pop(f"s0_{horizon}y") for horizon in defined_horizons
        }
        mean = coefficients.pop("mean_sum")

        race, is_unknown = self._races.read_groups(inputs, required=True)
        is_black = inputs.fill_required("race", _encode_black(race, is_unknown), (0, 1)) > 0.5
        is_other_race = ~is_black & ~is_unknown & (race != GROUPS.index("white"))
        inputs.caveats["the white equations, being neither Black nor white"] = is_other_race
        group = 2 * ~is_black + inputs.read_male_indicator()
        relative_hazard = np.exp(
            compute_linear_predictor(coefficients, group, _compute_terms(inputs)) - mean[group]
        )
        return interpolate_risk(
            years,
            defined_horizons,
            lambda horizon: -np.log(baseline_survival[horizon])[group] * relative_hazard,
        )

    def encode_for_imputation(self, inputs: ScoreInputs) -> dict[str, Floats]:
        is_black = _encode_black(*self._races.read_groups(inputs, required=True))
        return super().encode_for_imputation(inputs) | {"race": is_black}

    def describe_caveat(self, years: float) -> str | None:
        return describe_interpolation(HORIZONS[self.variant], years)


def pce_risk(
    people: pd.DataFrame,
    horizon: float = 10,
    *,
    variant: Variant = "extended",
    out_of_range: OutOfRange = "reject",
    races: Mapping[str, str] | None = None,
) -> Floats:
    """Compute the Pooled Cohort Equations' risk of hard ASCVD.

    Args:
        people: Columns `age`, `sex`, `race`, total and HDL cholesterol in either unit,
            `sbp_mmhg`, `bp_treated`, `smoker` and `diabetes`.
        horizon: Years.
        variant: `extended` or `table_a`; see `Pce`.
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.
        races: Additional race labels, mapped to the model's groups.

    Returns:
        Probabilities, shape (person_count,), with NaN for no prediction.

    Raises:
        UserError: An argument is invalid or a required column is missing.
    """
    validate_number("horizon", horizon)
    score = Pce(variant=variant, races=races)
    return apply_to_frame(
        lambda inputs: score.compute_risk(inputs, "ascvd", horizon), people, out_of_range
    )


def _encode_black(race: Ints, is_unknown: Bools) -> Floats:
    """Return 1 for Black, 0 for any other `race` in `GROUPS`, and NaN where `is_unknown`."""
    return np.where(is_unknown, np.nan, race == GROUPS.index("black"))


def _compute_terms(inputs: ScoreInputs) -> dict[str, Floats]:
    ln_age = np.log(inputs.apply_range_policy("age", inputs.age, AGES))
    ln_sbp = np.log(inputs.read_measurement("sbp_mmhg", SBP))
    treated = inputs.read_flag("bp_treated")
    return {
        "ln_age": ln_age,
        "ln_age_sq": ln_age**2,
        "ln_tc": np.log(inputs.read_measurement("total_chol_mgdl", TOTAL_CHOL)),
        "ln_hdl": np.log(inputs.read_measurement("hdl_mgdl", HDL)),
        "ln_sbp_treated": ln_sbp * treated,
        "ln_sbp_untreated": ln_sbp * (1 - treated),
        "smoker": inputs.read_flag("smoker"),
        "diabetes": inputs.read_flag("diabetes"),
    }
