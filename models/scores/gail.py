"""The Gail model of invasive breast cancer, as in the US National Cancer Institute's BCRAT."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from riskbench import (
    GAIL_FACTORS,
    GAIL_NULLIPAROUS,
    GAIL_UNKNOWN,
    TIME_TOLERANCE,
    Bools,
    Cohort,
    Context,
    Floats,
    History,
    Ints,
    UserError,
    validate_list,
)
from riskbench.models.scores.inputs import OutOfRange, ScoreInputs, apply_to_frame
from riskbench.models.scores.latest import MaxInputAge
from riskbench.models.scores.published import (
    compute_linear_predictor,
    load_table,
    pivot_coefficients,
)
from riskbench.models.scores.races import GROUPS, RaceEncoder
from riskbench.models.scores.score import ClinicalScore

MIN_AGE, MAX_AGE, BAND_YEARS = 20, 90, 5
BAND_COUNT = (MAX_AGE - MIN_AGE) // BAND_YEARS
#: The model's highest category of a count, and an age in the category of no live birth.
MAX_COUNT, NULLIPAROUS_AGE = 2, 27
_FIRST_BAND_FROM_50 = (50 - MIN_AGE) // BAND_YEARS
_COEFFICIENTS = pivot_coefficients(load_table("gail_coefficients"), ["race"])
_RATES = load_table("gail_rates").sort_values(["race", "age_from"])


class Gail(ClinicalScore):
    """The Gail model: a five-factor relative risk on race-specific incidence and mortality.

    An unknown factor takes the lowest category, as the model prescribes, unless it is imputed.

    Args:
        endpoints: The endpoints to predict.
        own_endpoints: Those defined as invasive breast cancer.
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.
        races: Additional race labels, mapped to the model's groups.
        max_input_age: Older values count as missing: years before the cut-off, for all inputs or
            by input. None is no limit.
        impute: Whether to impute missing inputs from the training people.
    """

    storage_name = published_name = "gail"
    title = "Gail"
    citation = "The Gail model (Breast Cancer Risk Assessment Tool; Gail et al., JNCI 1989)"
    missing_input_rule = "An unknown factor took its lowest category, as the model prescribes."
    fitted_attributes = (*ClinicalScore.fitted_attributes, "missing_columns")
    outcome_descriptions: ClassVar = {"breast_cancer": "invasive breast cancer"}
    allows_for_death = True
    optional_inputs = ("hyperplasia",)

    def __init__(
        self,
        endpoints: Sequence[str] = ("Invasive_Breast_Cancer", "Breast_Cancer"),
        own_endpoints: Sequence[str] = ("Invasive_Breast_Cancer",),
        out_of_range: OutOfRange = "reject",
        races: Mapping[str, str] | None = None,
        max_input_age: MaxInputAge = None,
        impute: bool = False,
    ) -> None:
        validate_list("endpoints", endpoints, str, allow_empty=False)
        outcomes = dict.fromkeys(endpoints, "breast_cancer")
        super().__init__(outcomes, own_endpoints, out_of_range, GAIL_FACTORS, max_input_age, impute)
        self._races = RaceEncoder(races)
        self.settings = {
            "endpoints": endpoints,
            "own_endpoints": own_endpoints,
            "out_of_range": out_of_range,
            "max_input_age": max_input_age,
            "impute": impute,
            "races": races,
        }

    def fit(self, train: Cohort, context: Context) -> None:
        super().fit(train, context)
        available_names = {*train.people.columns, *self._available_inputs}
        self._missing_columns = [
            name for name in ("race", *GAIL_FACTORS) if name not in available_names
        ]

    def encode_for_imputation(self, inputs: ScoreInputs) -> dict[str, Floats]:
        encoded, is_male = {}, inputs.read_male_indicator() == 1
        for name, values in super().encode_for_imputation(inputs).items():
            values = np.where(is_male | (values == GAIL_UNKNOWN) | (values < 0), np.nan, values)
            if name in ("n_biopsies", "n_relatives"):
                values = np.minimum(values, MAX_COUNT)
            encoded[name] = np.where(values == GAIL_NULLIPAROUS, NULLIPAROUS_AGE, values)
        return encoded

    def compute_risk(self, inputs: ScoreInputs, outcome: str, years: float | Floats) -> Floats:
        if inputs.has_column("sex", required=False):
            inputs.exclusions["male"] = inputs.read_male_indicator() == 1
        race, inputs.caveats["race unknown"] = self._races.read_groups(inputs, required=False)
        start, stop = _compute_age_interval(inputs, years)
        return compute_absolute_risk(race, *compute_relative_risks(inputs, race), start, stop)

    def describe_caveat(self, years: float) -> str | None:
        if not self._missing_columns:
            return None
        return (
            f"scored as unknown for everyone, lacking a column: {', '.join(self._missing_columns)}"
        )

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        is_female = (history.people["sex"] == "female").to_numpy()
        return {reason: mask & is_female for reason, mask in super().shortfalls(history).items()}


def gail_risk(
    people: pd.DataFrame,
    horizon: float | Floats = 5,
    *,
    out_of_range: OutOfRange = "reject",
    races: Mapping[str, str] | None = None,
) -> Floats:
    """Compute the Gail risk of invasive breast cancer.

    Args:
        people: Columns `age`, `race` and the `GAIL_FACTORS`, in which a blank or 99 is unknown.
            An `age_first_birth` of 98 means no live birth. Without `sex`, all are taken as women.
        horizon: Years; a scalar or shape (person_count,).
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.
        races: Additional race labels, mapped to the model's groups.

    Returns:
        Probabilities, shape (person_count,), with NaN for no prediction.

    Raises:
        UserError: An argument is invalid or a required column is missing.
    """
    years = np.asarray(horizon)
    if years.dtype.kind not in "iuf" or years.shape not in ((), (len(people),)):
        raise UserError(
            "horizon must be a number of years, or one for each person; "
            f"got dtype {years.dtype} and shape {years.shape}."
        )
    score = Gail(races=races)
    return apply_to_frame(
        lambda inputs: score.compute_risk(inputs, "breast_cancer", years), people, out_of_range
    )


def compute_relative_risks(inputs: ScoreInputs, race: Ints) -> tuple[Floats, Floats]:
    """Return the relative risks below age 50 and from 50, each of shape (person_count,).

    `race` holds indices into `GROUPS`.
    """
    biopsies, hyperplasia, menarche, first_birth, relatives = _read_risk_factors(inputs, race)
    is_white, is_black = _is_in_groups(race, "white", "other"), _is_in_groups(race, "black")
    is_us_born = _is_in_groups(race, "hispanic_us_born")
    is_hispanic = is_us_born | _is_in_groups(race, "hispanic_foreign_born")
    # Comparisons with NaN are false, which assigns unknown values to category 0. An imputed count
    # is a mean, and lies between categories.
    birth_category_3 = (first_birth >= 20) * 1.0 + (first_birth >= 30)
    birth_category_4 = np.where(
        first_birth == GAIL_NULLIPAROUS, 2, birth_category_3 + (first_birth >= 25)
    )
    terms = {
        "biopsies": np.nan_to_num(biopsies).clip(0, MAX_COUNT - is_hispanic),
        "menarche": ((menarche < 14) * 1.0 + ((menarche < 12) & ~is_black)) * ~is_us_born,
        "first_birth": np.where(is_hispanic, birth_category_3, birth_category_4) * ~is_black,
        "relatives": np.nan_to_num(relatives).clip(0, 1 + (is_white | is_black)),
    }
    coefficients = {name: _COEFFICIENTS[name] for name in (*terms, "first_birth_x_relatives")}
    atypia = np.select([hyperplasia == 0, hyperplasia == 1], [0.93, 1.82], 1)
    under_50 = atypia * np.exp(compute_linear_predictor(coefficients, race, terms))
    return under_50, under_50 * np.exp(_COEFFICIENTS["biopsies_x_age50"][race] * terms["biopsies"])


def compute_absolute_risk(
    race: Ints, under_50: Floats, from_50: Floats, start: Floats, stop: Floats
) -> Floats:
    """Return the cumulative incidence from age `start` to `stop`, with competing death.

    The first and last age bands extend below 20 and above 90.

    Args:
        race: Indices into `GROUPS`. All arguments have shape (person_count,).
        under_50: Relative risk below age 50.
        from_50: Relative risk from age 50.
        start: Initial age in years.
        stop: Final age in years.
    """
    incidence, mortality = _RATES["incidence"].to_numpy(), _RATES["mortality"].to_numpy()
    under_50 = under_50 * _COEFFICIENTS["one_minus_ar_under_50"][race]
    from_50 = from_50 * _COEFFICIENTS["one_minus_ar_50_plus"][race]
    band_ends = np.append(MIN_AGE + BAND_YEARS * np.arange(1, BAND_COUNT), np.inf)
    band = np.clip((start - MIN_AGE) / BAND_YEARS, 0, BAND_COUNT - 1).astype(int)
    risk, survival = np.zeros(len(race)), np.ones(len(race))
    # Each woman starts at her own age band, so a 10-year horizon takes three iterations.
    while (start < stop).any():
        end, rate_index = np.minimum(band_ends[band], stop), race * BAND_COUNT + band
        hazard = incidence[rate_index] * np.where(band < _FIRST_BAND_FROM_50, under_50, from_50)
        total_hazard = hazard + mortality[rate_index]
        exit_probability = survival * -np.expm1(total_hazard * (start - end))
        risk += exit_probability * hazard / total_hazard
        survival -= exit_probability
        start, band = end, np.minimum(band + 1, BAND_COUNT - 1)
    return risk


def _compute_age_interval(inputs: ScoreInputs, years: float | Floats) -> tuple[Floats, Floats]:
    """Return the ages to integrate between. The interval is empty where they are invalid."""
    start, stop = inputs.age, inputs.age + years
    is_invalid = ~(np.isfinite(stop) & (start > 0) & (start < stop))
    inputs.exclusions["age or horizon missing or impossible"] = is_invalid
    reasons = inputs.exclusions if inputs.out_of_range == "reject" else inputs.caveats
    reasons[f"age under {MIN_AGE}"] = start < MIN_AGE
    reasons[f"age over {MAX_AGE} by the horizon"] = stop > MAX_AGE + TIME_TOLERANCE
    return np.where(is_invalid, MIN_AGE, start), np.where(is_invalid, MIN_AGE, stop)


def _read_risk_factors(inputs: ScoreInputs, race: Ints) -> list[Floats]:
    """Return the `GAIL_FACTORS`, with NaN for unknown, and exclude impossible values."""
    inputs.has_column(*GAIL_FACTORS)
    raw_factors = (inputs.read_numbers(name, required=False) for name in GAIL_FACTORS)
    factors = [np.where(values == GAIL_UNKNOWN, np.nan, values) for values in raw_factors]
    biopsies, hyperplasia, menarche, first_birth, relatives = factors
    for name, values in zip(GAIL_FACTORS, factors, strict=True):
        inputs.caveats[f"{name} unknown"] = np.isnan(values) & (name not in inputs.imputed)
    inputs.caveats["hyperplasia unknown"] &= biopsies != 0

    has_hyperplasia_result = ~np.isnan(hyperplasia)
    # The Black women's model does not use the first birth.
    uses_first_birth = (first_birth != GAIL_NULLIPAROUS) & ~_is_in_groups(race, "black")
    inputs.exclusions |= {
        "n_biopsies not a count": (biopsies < 0) | (biopsies > np.floor(biopsies)),
        "n_relatives not a count": (relatives < 0) | (relatives > np.floor(relatives)),
        "hyperplasia given without a biopsy (leave it blank)": has_hyperplasia_result
        & ~(biopsies > 0),
        "hyperplasia not 0, 1 or 99": has_hyperplasia_result
        & (hyperplasia != 0)
        & (hyperplasia != 1),
        "age_menarche impossible": (menarche <= 0) | (menarche > inputs.age),
        "age_first_birth impossible": uses_first_birth
        & ((first_birth <= 0) | (first_birth < menarche) | (first_birth > inputs.age)),
    }
    return [
        inputs.fill_missing(name, values, (0, np.inf))
        for name, values in zip(GAIL_FACTORS, factors, strict=True)
    ]


def _is_in_groups(race: Ints, *groups: str) -> Bools:
    return np.isin(GROUPS, groups).take(race)
