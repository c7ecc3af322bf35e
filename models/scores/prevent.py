"""The American Heart Association's PREVENT equations (Khan et al. 2024)."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import ClassVar, Literal, get_args

import numpy as np
import pandas as pd

from riskbench import MMOLL_PER_MGDL, Floats, UserError, validate_choice, validate_number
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
from riskbench.models.scores.kidney import read_egfr
from riskbench.models.scores.latest import MaxInputAge
from riskbench.models.scores.published import (
    compute_linear_predictor,
    load_table,
    pivot_coefficients,
)
from riskbench.models.scores.score import ClinicalScore

Outcome = Literal["total_cvd", "ascvd", "heart_failure", "chd", "stroke"]
Variant = Literal["base", "uacr", "hba1c", "sdi", "full", "auto"]
Terms = dict[str, Floats]

HORIZONS = 10, 30
AGES = {10: (30, get_float_below(80)), 30: (30, get_float_below(60))}
EGFR = (15, 140)
BMI = (18.5, get_float_below(40))
HBA1C = (4.5, 15)
UACR = (0.1, 25_000)
SDI = (1, 10)
INPUTS = (
    *("sbp_mmhg", "egfr", "bp_treated", "smoker", "diabetes"),
    *("total_chol_mgdl", "hdl_mgdl", "statin", "bmi"),
)
#: The input that each variant adds. The equations have terms for its absence.
OPTIONAL_INPUTS = {"uacr": "uacr_mg_g", "hba1c": "hba1c_pct", "sdi": "sdi_decile"}
ENDPOINTS = {
    "Hard_ASCVD": "ascvd",
    "ASCVD": "ascvd",
    "Heart_Failure": "heart_failure",
    "Stroke": "stroke",
}


class Prevent(ClinicalScore):
    """The PREVENT equations, by outcome, horizon and sex.

    risk = 1 / (1 + exp(−Σ coefficient × term)).

    Args:
        endpoints: The PREVENT outcome to predict for each endpoint.
        own_endpoints: The endpoints defined as PREVENT defines its outcome.
        variant: `base`, or one that adds optional inputs: `uacr`, `hba1c`, `sdi` or `full`.
            `auto` selects per person: `base` with no optional input, the matching variant with
            one, and `full` with more.
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.
        max_input_age: Older values count as missing: years before the cut-off, for all inputs or
            by input. None is no limit.
        impute: Whether to impute missing inputs from the training people.
        diabetes_codes: Codes or endpoints whose diagnosis sets the input `diabetes` to 1.
    """

    storage_name = published_name = "prevent"
    title = "PREVENT"
    citation = "The PREVENT equations (Khan et al., Circulation 2024)"
    uses_race = False
    outcome_descriptions: ClassVar = {
        "total_cvd": "a first heart attack, coronary death, stroke or heart failure",
        "ascvd": "a first heart attack, coronary death or stroke",
        "heart_failure": "heart failure with no earlier cardiovascular disease",
        "chd": "a heart attack or coronary death with no earlier cardiovascular disease",
        "stroke": "a stroke with no earlier cardiovascular disease",
    }
    allows_for_death = True
    optional_inputs = tuple(OPTIONAL_INPUTS.values())

    def __init__(
        self,
        endpoints: Mapping[str, str] = ENDPOINTS,
        own_endpoints: Sequence[str] = ("Hard_ASCVD",),
        variant: Variant = "base",
        out_of_range: OutOfRange = "reject",
        max_input_age: MaxInputAge = None,
        impute: bool = False,
        diabetes_codes: Sequence[str] = (),
    ) -> None:
        if not isinstance(endpoints, Mapping) or not endpoints:
            raise UserError(
                f"endpoints must map names to outcomes, as in {{CVD:total_cvd}}; not {endpoints!r}."
            )
        for name, outcome in endpoints.items():
            validate_choice(f"endpoints.{name}", outcome, get_args(Outcome))
        validate_choice("variant", variant, get_args(Variant))
        self._additions = [name for name in OPTIONAL_INPUTS if variant in (name, "full", "auto")]
        names = [*INPUTS, *(OPTIONAL_INPUTS[name] for name in self._additions)]
        super().__init__(
            endpoints, own_endpoints, out_of_range, names, max_input_age, impute, diabetes_codes
        )
        self.variant = variant
        self.settings = {
            "endpoints": endpoints,
            "own_endpoints": own_endpoints,
            "out_of_range": out_of_range,
            "max_input_age": max_input_age,
            "impute": impute,
            "variant": variant,
            "diabetes_codes": diabetes_codes,
        }

    def compute_risk(self, inputs: ScoreInputs, outcome: str, years: float) -> Floats:
        male = inputs.read_male_indicator()
        terms = _compute_shared_terms(inputs)
        terms |= (
            _compute_bmi_terms(inputs)
            if outcome == "heart_failure"
            else _compute_lipid_terms(inputs)
        )
        for name in self._additions:
            terms |= _OPTIONAL_TERMS[name](inputs)

        def compute_cumulative_hazard(horizon: int) -> Floats:
            name = "age" if horizon == 10 else f"age for the {horizon}-year equations"
            age = (inputs.apply_range_policy(name, inputs.age, AGES[horizon]) - 55) / 10
            all_terms = terms | {"age": age, "age_sq": age**2}

            def compute_log_odds(variant: str) -> Floats:
                return compute_linear_predictor(
                    _load_coefficients(variant, outcome, horizon), male, all_terms
                )

            if self.variant != "auto":
                return np.log1p(np.exp(compute_log_odds(self.variant)))
            has_input = [terms[f"{name}_missing"] == 0 for name in _OPTIONAL_TERMS]
            variant_log_odds = [compute_log_odds(variant) for variant in ("full", *_OPTIONAL_TERMS)]
            log_odds = np.select(
                [np.sum(has_input, axis=0) > 1, *has_input],
                variant_log_odds,
                compute_log_odds("base"),
            )
            return np.asarray(np.log1p(np.exp(log_odds)))

        def compute_monotone_hazard(horizon: int) -> Floats:
            if horizon == 10 or inputs.out_of_range == "extrapolate":
                return compute_cumulative_hazard(horizon)
            # The horizons were fitted separately, and can cross at extreme or clipped inputs.
            return np.maximum(compute_cumulative_hazard(10), compute_cumulative_hazard(horizon))

        return interpolate_risk(years, HORIZONS, compute_monotone_hazard)

    def describe_caveat(self, years: float) -> str | None:
        return describe_interpolation(HORIZONS, years)


def prevent_risk(
    people: pd.DataFrame,
    horizon: float = 10,
    *,
    outcome: Outcome = "total_cvd",
    variant: Variant = "base",
    out_of_range: OutOfRange = "reject",
) -> Floats:
    """Compute the PREVENT risk of `outcome`.

    Args:
        people: Columns `age`, `sex`, `sbp_mmhg`, `bp_treated`, `smoker`, `diabetes`, and `egfr`
            or creatinine; `bmi` for heart failure, and otherwise `statin` and total and HDL
            cholesterol in either unit.
        horizon: Years.
        outcome: `total_cvd`, `ascvd`, `heart_failure`, `chd` or `stroke`.
        variant: The optional inputs to use; see `Prevent`.
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.

    Returns:
        Probabilities, shape (person_count,), with NaN for no prediction.

    Raises:
        UserError: An argument is invalid or a required column is missing.
    """
    validate_number("horizon", horizon)
    validate_choice("outcome", outcome, get_args(Outcome))
    score = Prevent(variant=variant)
    return apply_to_frame(
        lambda inputs: score.compute_risk(inputs, outcome, horizon), people, out_of_range
    )


@cache
def _load_coefficients(variant: str, outcome: str, horizon: int) -> Terms:
    rows = load_table("prevent_coefficients")
    matches = rows[["model", "outcome", "horizon_years"]] == [variant, outcome, horizon]
    return pivot_coefficients(rows[matches.all(axis=1)], ["sex"])


def _compute_shared_terms(inputs: ScoreInputs) -> Terms:
    sbp = inputs.read_measurement("sbp_mmhg", SBP)
    egfr_values = inputs.fill_required("egfr", read_egfr(inputs), EGFR)
    egfr_values = inputs.apply_range_policy("egfr", egfr_values, EGFR)
    return {
        "intercept": np.ones(1),
        "sbp_low": (np.minimum(sbp, 110) - 110) / 20,
        "sbp_high": (np.maximum(sbp, 110) - 130) / 20,
        "egfr_low": (np.minimum(egfr_values, 60) - 60) / -15,
        "egfr_high": (np.maximum(egfr_values, 60) - 90) / -15,
        **{name: inputs.read_flag(name) for name in ("bp_treated", "smoker", "diabetes")},
    }


def _compute_lipid_terms(inputs: ScoreInputs) -> Terms:
    total = inputs.read_measurement("total_chol_mgdl", TOTAL_CHOL) * MMOLL_PER_MGDL
    hdl = inputs.read_measurement("hdl_mgdl", HDL) * MMOLL_PER_MGDL
    return {
        "non_hdl": total - hdl - 3.5,
        "hdl": (hdl - 1.3) / 0.3,
        "statin": inputs.read_flag("statin"),
    }


def _compute_bmi_terms(inputs: ScoreInputs) -> Terms:
    bmi = inputs.read_measurement("bmi", BMI)
    return {"bmi_low": (np.minimum(bmi, 30) - 25) / 5, "bmi_high": (np.maximum(bmi, 30) - 30) / 5}


def _compute_uacr_terms(inputs: ScoreInputs) -> Terms:
    uacr = inputs.read_numbers("uacr_mg_g", required=False)
    # Zero is a valid result: albumin below the detection limit.
    uacr = np.where((uacr >= 0) & (uacr < UACR[0]), UACR[0], uacr)
    uacr = inputs.apply_range_policy("uacr_mg_g", uacr, UACR, required=False)
    return {"ln_uacr": np.nan_to_num(np.log(uacr)), "uacr_missing": 1.0 * np.isnan(uacr)}


def _compute_hba1c_terms(inputs: ScoreInputs) -> Terms:
    hba1c = inputs.read_numbers("hba1c_pct", required=False)
    hba1c = inputs.apply_range_policy("hba1c_pct", hba1c, HBA1C, required=False)
    excess, diabetes = np.nan_to_num(hba1c - 5.3), inputs.read_flag("diabetes")
    return {
        "hba1c_diabetes": excess * diabetes,
        "hba1c_no_diabetes": excess * (1 - diabetes),
        "hba1c_missing": 1.0 * np.isnan(hba1c),
    }


def _compute_sdi_terms(inputs: ScoreInputs) -> Terms:
    decile = inputs.read_numbers("sdi_decile", required=False)
    inputs.exclusions["sdi_decile not a whole number"] = decile > np.floor(decile)
    decile = inputs.apply_range_policy("sdi_decile", decile, SDI, required=False)
    return {
        "sdi_4_6": 1.0 * ((decile >= 4) & (decile < 7)),
        "sdi_7_10": 1.0 * (decile >= 7),
        "sdi_missing": 1.0 * np.isnan(decile),
    }


_OPTIONAL_TERMS = {
    "uacr": _compute_uacr_terms,
    "hba1c": _compute_hba1c_terms,
    "sdi": _compute_sdi_terms,
}
