"""Simulation of the latent traits that determine hazards, and of the observed baseline columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from riskbench.cohorts.simulated.effects import BODY_SYSTEMS
from riskbench.cohorts.ukb.fields import PAPER_PRS
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.data.coded_inputs import GAIL_NULLIPAROUS

Traits = dict[str, Floats]
Columns = dict[str, Floats]

SCORES = sorted(PAPER_PRS)
PC_COUNT = 10
ANCESTRIES = ("european", "south_asian", "african", "east_asian", "admixed")
RACES = ("white", "other_asian", "black", "chinese", "other")
# The correlation of a measured polygenic score with the true score, by ancestry.
SCORE_ACCURACY = np.array([1.0, 0.8, 0.5, 0.7, 0.8])
# Each endpoint's share with an affected relative, and the trait that runs in those families.
FAMILY_HISTORIES = {
    "ASCVD": (0.40, "prs_cad"),
    "Stroke": (0.25, "prs_iss"),
    "Diabetes": (0.21, "prs_t2d"),
    "COPD": (0.15, "frailty_lung"),
    "Depression": (0.13, "frailty_mind"),
    "Lung_Cancer": (0.12, "smoker"),
    "Colorectal_Cancer": (0.11, "prs_crc"),
    "Prostate_Cancer": (0.08, "prs_pc"),
    "Parkinsons": (0.04, "prs_pd"),
}
CARRIER_SHARE = 0.004
# The share of people for whom each group of columns is missing.
MISSING_SHARES = {
    ("total_chol_mgdl", "hdl_mgdl", "egfr"): 0.06,
    ("hdl_mgdl",): 0.085,
    ("hba1c_pct",): 0.07,
    ("sbp_mmhg",): 0.05,
    ("bmi",): 0.01,
    ("uacr_mg_g",): 0.3,
    ("age_menarche",): 0.03,
    ("n_biopsies", "hyperplasia"): 0.1,
}
UNGENOTYPED_SHARE = 0.03


class SimulatedPeople(NamedTuple):
    """The observed baseline columns (`table`) and the true, partly latent `traits`."""

    table: pd.DataFrame
    traits: Traits


class _ParticipationSampler:
    """Sampler of the traits that affect participation, which accumulates sampling weights.

    The log probability of participation is linear in these traits. Drawing each from its
    exponentially tilted distribution is equivalent to inviting everyone and keeping 4%, and much
    faster.
    """

    def __init__(self, rng: np.random.Generator, n: int, volunteers: bool) -> None:
        self._rng, self._person_count, self._volunteers = rng, n, volunteers
        self.weight = np.ones(n)

    def draw_level(
        self,
        source_frequencies: Sequence[float] | Floats,
        participation_effect: Sequence[float] | Floats,
    ) -> Ints:
        """Draw a categorical trait. `participation_effect` is each level's log probability
        ratio.
        """
        shares = np.divide(source_frequencies, np.sum(source_frequencies))
        tilted = shares * np.exp(np.multiply(participation_effect, self._volunteers))
        tilted /= tilted.sum()
        level = self._rng.choice(len(shares), self._person_count, p=tilted)
        self.weight *= (shares / tilted)[level]
        return level

    def draw_normal(self, participation_effect: float) -> Floats:
        """Draw a trait that is standard normal in volunteers."""
        value = self._rng.standard_normal(self._person_count)
        if not self._volunteers:
            return value - participation_effect
        self.weight *= np.exp(-participation_effect * value - participation_effect**2 / 2)
        return value


def draw_people(rng: np.random.Generator, n: int, volunteers: bool) -> SimulatedPeople:
    """Draw `n` volunteers, or `n` people of the source population if `volunteers` is false.

    The column `weight` is the inverse probability of participation, scaled to a mean of 1.
    """
    sampler = _ParticipationSampler(rng, n, volunteers)
    age = 40 + sampler.draw_level(np.ones(30), 0.022 * np.arange(30)) + rng.random(n)
    male = sampler.draw_level([0.51, 0.49], [0, -0.12])
    smoker = sampler.draw_level([0.81, 0.19], [0, -0.75])
    decile = 1 + sampler.draw_level(np.ones(10), -0.09 * np.arange(10))
    ancestry_index = sampler.draw_level(
        [0.92, 0.03, 0.023, 0.004, 0.023], [0, -0.54, -0.39, -0.3, -0.27]
    )
    traits: Traits = {
        "age": (age - 56.5) / 8.5,
        "male": male.astype(float),
        "smoker": smoker.astype(float),
        "deprivation": (decile - 4.8) / 2.8,
        "bmi": sampler.draw_normal(-0.15),
        "carrier": (rng.random(n) < CARRIER_SHARE).astype(float),
        **{name: (ancestry_index == index).astype(float) for index, name in enumerate(ANCESTRIES)},
    }
    latent_names = [
        "frailty",
        *(f"frailty_{name}" for name in BODY_SYSTEMS),
        *(f"prs_{score}" for score in SCORES),
    ]
    traits |= {name: rng.standard_normal(n, dtype=np.float32) for name in latent_names}
    traits["prs_bmi"] = _draw_correlated(rng, traits["bmi"], 0.3)
    columns = {
        "recruitment_age": age,
        "weight": sampler.weight,
        "smoker": traits["smoker"],
        "sdi_decile": decile.astype(float),
        "carrier": traits["carrier"],
        **_add_clinic_visit(rng, traits),
        **_add_family_histories(rng, traits),
        **_add_breast_history(rng, traits, age),
    }
    for names, share in MISSING_SHARES.items():
        columns |= _mask_columns({name: columns[name] for name in names}, rng.random(n) < share)
    columns |= _mask_columns(
        _draw_genetic_columns(rng, traits, ancestry_index), rng.random(n) < UNGENOTYPED_SHARE
    )
    labels = {
        "sex": np.array(["female", "male"], dtype=object)[male],
        "ancestry": np.array(ANCESTRIES, dtype=object)[ancestry_index],
        "race": np.array(RACES, dtype=object)[ancestry_index],
    }
    return SimulatedPeople(pd.DataFrame({**labels, **columns}), traits)


def _add_clinic_visit(rng: np.random.Generator, traits: Traits) -> Columns:
    """Add the risk factors of PCE and PREVENT to `traits`, and return them in their units."""
    age, bmi, male = traits["age"], traits["bmi"], traits["male"] - 0.46
    metabolic, kidney = traits["frailty_metabolic"], traits["frailty_kidney"]

    def add_noise(mean: Floats, standard_deviation: float) -> Floats:
        return mean + standard_deviation * rng.standard_normal(len(mean))

    glycaemia = 0.3 * bmi + 0.2 * age + 0.25 * traits["prs_t2d"] + 0.2 * metabolic
    traits["diabetes"] = _draw_binary(
        rng, 0.013, 2.4 * glycaemia + 0.5 * male + traits["south_asian"]
    )
    traits["hba1c"] = add_noise(glycaemia + 0.25 * traits["prs_hba1c_df"], 0.83)
    traits["sbp"] = add_noise(0.33 * age + 0.18 * bmi + 0.3 * male + 0.2 * traits["prs_ht"], 0.89)
    traits["chol"] = add_noise(
        0.3 * traits["prs_ldl_sf"] - 0.3 * male + 1.5 * traits["carrier"], 0.93
    )
    traits["hdl"] = add_noise(0.3 * traits["prs_hdl"] - 0.35 * bmi - 0.85 * male, 0.78)
    traits["egfr"] = add_noise(-0.45 * age - 0.1 * bmi - 0.25 * kidney, 0.85)
    traits["uacr"] = add_noise(0.15 * traits["sbp"] + 0.2 * kidney + 0.7 * traits["diabetes"], 0.95)
    treatment_log_odds = 0.65 * age + 0.4 * metabolic + 1.6 * traits["diabetes"]
    traits["bp_treated"] = _draw_binary(
        rng, 0.135, treatment_log_odds + 0.4 * bmi + 0.4 * traits["sbp"]
    )
    traits["statin"] = _draw_binary(
        rng, 0.125, treatment_log_odds + 0.6 * male + 0.4 * traits["frailty_coronary"]
    )
    return convert_clinical_traits(traits)


def convert_clinical_traits(traits: Traits) -> Columns:
    """Return the risk factors of PCE and PREVENT in their units, given standardised `traits`."""
    return {
        "bmi": 27.0 * np.exp(0.17 * traits["bmi"]),
        "sbp_mmhg": 135.8 * np.exp(0.135 * traits["sbp"]),
        "total_chol_mgdl": 222.0 * np.exp(0.18 * traits["chol"] - 0.15 * traits["statin"]),
        "hdl_mgdl": 56.0 * np.exp(0.26 * traits["hdl"]),
        "hba1c_pct": 5.35 + 0.34 * traits["hba1c"] + 1.3 * traits["diabetes"],
        "egfr": 140.0 * expit(0.75 + 0.42 * traits["egfr"]),
        "uacr_mg_g": 8.0 * np.exp(0.9 * traits["uacr"]),
        **{name: traits[name] for name in ("diabetes", "bp_treated", "statin")},
    }


def _add_family_histories(rng: np.random.Generator, traits: Traits) -> Columns:
    histories = {
        f"family_history_{endpoint}": _draw_binary(rng, share, 0.3 * traits[cause])
        for endpoint, (share, cause) in FAMILY_HISTORIES.items()
    }
    traits |= histories
    return histories


def _add_breast_history(rng: np.random.Generator, traits: Traits, age: Floats) -> Columns:
    """Add the risk factors of the Gail model to `traits`, and return them in its coding."""
    n = len(age)
    relatives = rng.binomial(3, expit(-3.3 + 0.25 * traits["prs_bc"])).astype(float)
    biopsies = rng.binomial(3, 0.05, n).astype(float)
    menarche = np.clip(np.round(13 + 1.6 * _draw_correlated(rng, traits["prs_aam"], 0.3)), 8, 18)
    first_birth = np.floor(np.minimum(19 + rng.gamma(2.2, 3.2, n), np.minimum(age, 45)))
    childless = rng.random(n) < 0.18
    traits["n_relatives"], traits["n_biopsies"] = relatives, biopsies
    traits["hyperplasia"] = ((biopsies > 0) & (rng.random(n) < 0.08)).astype(float)
    traits["menarche"] = (menarche - 13) / 1.6
    traits["first_birth"] = (np.where(childless, 28, first_birth) - 26) / 4.5
    female_columns = {
        "n_relatives": relatives,
        "n_biopsies": biopsies,
        "hyperplasia": np.where(biopsies > 0, traits["hyperplasia"], np.nan),
        "age_menarche": menarche,
        "age_first_birth": np.where(childless, GAIL_NULLIPAROUS, first_birth),
    }
    return {
        "family_history_Breast_Cancer": (relatives > 0).astype(float),
        **_mask_columns(female_columns, traits["male"] == 1),
    }


def _draw_genetic_columns(
    rng: np.random.Generator, traits: Traits, ancestry_index: Ints
) -> Columns:
    """Draw principal components, and scores that are noisier and shifted in non-Europeans."""
    parameter_rng = np.random.default_rng(1)
    is_non_european = np.arange(len(ANCESTRIES)) > 0
    columns: Columns = {}
    for index in range(PC_COUNT):
        centre = is_non_european * parameter_rng.normal(0, 12 * 0.65**index, len(is_non_european))
        columns[f"pc_{index + 1}"] = centre[ancestry_index] + rng.standard_normal(
            len(ancestry_index)
        )
    for name in (f"prs_{score}" for score in SCORES):
        centre = is_non_european * parameter_rng.normal(0, 0.3, len(is_non_european))
        columns[name] = centre[ancestry_index] + _draw_correlated(
            rng, traits[name], SCORE_ACCURACY[ancestry_index]
        )
    return {name: values.astype(np.float32) for name, values in columns.items()}


def _draw_correlated(
    rng: np.random.Generator, trait: Floats, correlation: float | Floats
) -> Floats:
    noise = rng.standard_normal(len(trait))
    return correlation * trait + np.sqrt(1 - correlation**2) * noise


def _draw_binary(rng: np.random.Generator, base_share: float, log_odds_ratio: Floats) -> Floats:
    probability = expit(logit(base_share) + log_odds_ratio)
    return np.asarray(rng.random(len(probability)) < probability, dtype=float)


def _mask_columns(columns: Columns, missing: Bools) -> Columns:
    return {name: np.where(missing, np.nan, values) for name, values in columns.items()}
