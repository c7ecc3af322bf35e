"""Risk factor effects on the hazards. The values are invented, of sizes usual in epidemiology.

An effect is a log hazard ratio for one of the traits that `people.py` draws: per standard
deviation of a measurement or score, or for a binary trait.
"""

from collections.abc import Mapping
from typing import NamedTuple

Effects = Mapping[str, float]


class BodySystem(NamedTuple):
    """A group of diseases that share a frailty.

    Attributes:
        starts: The first PheCode of each range, which ends at the next start of any system.
        slope: The mean increase in log hazard per year of age.
        effects: Log hazard ratios by trait.
    """

    starts: tuple[float, ...]
    slope: float
    effects: Effects


_ARTERIAL_EFFECTS = {
    "smoker": 0.6,
    "diabetes": 0.55,
    "sbp": 0.22,
    "bp_treated": 0.25,
    "egfr": -0.08,
}

BODY_SYSTEMS = {
    "infection": BodySystem((0, 994), 0.05, {"diabetes": 0.5, "smoker": 0.3, "bmi": 0.15}),
    "cancer": BodySystem((140,), 0.065, {"smoker": 0.3}),
    "growth": BodySystem((208, 228, 1010), 0.03, {}),
    "thyroid": BodySystem((240,), 0.05, {"male": -1.2, "bmi": 0.15}),
    "metabolic": BodySystem((250, 278, 401), 0.075, {"bmi": 0.4, "male": 0.25, "south_asian": 0.5}),
    "kidney": BodySystem(
        (275, 580), 0.09, {"egfr": -0.3, "uacr": 0.2, "diabetes": 0.7, "sbp": 0.1}
    ),
    "blood": BodySystem((280,), 0.06, {"egfr": -0.15, "diabetes": 0.4}),
    "mind": BodySystem((290,), 0.02, {"smoker": 0.6, "deprivation": 0.15, "prs_scz": 0.1}),
    "nerves": BodySystem((320,), 0.04, {"bmi": 0.1}),
    "eye": BodySystem((360,), 0.09, {"diabetes": 0.4}),
    "ear_nose_throat": BodySystem((380, 465, 520), 0.015, {"smoker": 0.2}),
    "heart": BodySystem((394, 414, 458, 747), 0.09, {"male": 0.5, "bmi": 0.25, "bp_treated": 0.35}),
    "coronary": BodySystem(
        (411,),
        0.06,
        {
            "male": 0.65,
            "chol": 0.2,
            "hdl": -0.2,
            "hba1c": 0.06,
            "south_asian": 0.5,
            **_ARTERIAL_EFFECTS,
        },
    ),
    "vessels": BodySystem((433,), 0.075, {"male": 0.3, "chol": 0.08, **_ARTERIAL_EFFECTS}),
    "lung": BodySystem((480,), 0.07, {"smoker": 0.8, "deprivation": 0.12}),
    "upper_gut": BodySystem((530, 550), 0.045, {"bmi": 0.15, "smoker": 0.15}),
    "bowel": BodySystem((454, 540, 555, 578, 785), 0.035, {"bmi": 0.05}),
    "liver": BodySystem((570,), 0.035, {"bmi": 0.4, "male": -0.3}),
    "urinary": BodySystem((590,), 0.055, {"male": 0.3}),
    "gynaecological": BodySystem((218, 610), -0.02, {"bmi": 0.1}),
    "skin": BodySystem((680, 939), 0.035, {"bmi": 0.15}),
    "joints": BodySystem((710, 726, 835), 0.055, {"bmi": 0.3, "male": -0.2}),
    "spine": BodySystem((720, 760), 0.035, {"bmi": 0.2, "smoker": 0.2}),
}

# Added to the system's effects, for each code that matches. `age` adds to its slope.
CODE_EFFECTS: Mapping[str, Effects] = {
    "153*": {"prs_crc": 0.4, "family_history_Colorectal_Cancer": 0.35, "male": 0.35},
    "165.1": {"smoker": 1.6, "family_history_Lung_Cancer": 0.4, "age": 0.025},
    "172.11": {"prs_mel": 0.4},
    "174*": {
        "prs_bc": 0.5,
        "n_relatives": 0.45,
        "n_biopsies": 0.25,
        "hyperplasia": 0.6,
        "menarche": -0.07,
        "first_birth": 0.1,
        "smoker": -0.25,
        "age": -0.04,
    },
    "184.11": {"prs_eoc": 0.3},
    "185": {"prs_pc": 0.65, "family_history_Prostate_Cancer": 0.45, "african": 0.7, "age": 0.035},
    "189*": {"male": 1.0, "smoker": 0.6},
    "250.1": {"prs_t1d": 0.6, "diabetes": 2.5},
    "250.2*": {"prs_t2d": 0.35, "family_history_Diabetes": 0.4, "hba1c": 0.4, "diabetes": 2.6},
    "250.7": {"diabetes": 3.5},
    "272*": {"chol": 0.25, "statin": 1.3, "carrier": 1.0},
    "278.1": {"bmi": 0.8},
    "296.1": {"prs_bd": 0.45},
    "296.22": {"family_history_Depression": 0.5, "male": -0.4},
    "300.1": {"male": -0.5},
    "318": {"smoker": 2.2},
    "332": {"prs_pd": 0.4, "family_history_Parkinsons": 0.6, "male": 0.6, "age": 0.08},
    "335": {"prs_ms": 0.6, "male": -0.8, "age": -0.03},
    "362.29": {"prs_amd": 0.5},
    "365*": {"prs_poag": 0.5, "prs_iop": 0.2},
    "401*": {"sbp": 0.5, "bp_treated": 1.3, "prs_ht": 0.1, "african": 0.4},
    "411*": {"prs_cad": 0.3, "prs_cvd": 0.1, "family_history_ASCVD": 0.3, "carrier": 0.7},
    "415": {"prs_vte": 0.35},
    "427.2": {"prs_af": 0.45, "prs_height": 0.1},
    "428*": {"diabetes": 0.6, "smoker": 0.5, "sbp": 0.12, "egfr": -0.15, "uacr": 0.15},
    "433*": {"prs_iss": 0.2, "family_history_Stroke": 0.2},
    "451.2": {"prs_vte": 0.4},
    "495": {"prs_ast": 0.4, "smoker": -0.7, "age": -0.04},
    "496*": {"smoker": 0.9, "family_history_COPD": 0.4},
    "550.1": {"male": 2.2},
    "555.1": {"prs_cd": 0.55},
    "555.2": {"prs_uc": 0.55},
    "557.1": {"prs_ced": 0.8},
    "585.3*": {"egfr": -0.6},
    "611.3": {"male": -3.0},
    "696.41": {"prs_pso": 0.55},
    "714.1": {"prs_ra": 0.4, "male": -0.5},
    "743*": {"prs_op": 0.3, "prs_ebmdt": -0.15, "male": -1.4, "bmi": -0.6, "age": 0.035},
}

DEATH_SLOPE = 0.095
DEATH_EFFECTS: Effects = {
    "male": 0.45,
    "smoker": 0.8,
    "diabetes": 0.5,
    "deprivation": 0.12,
    "bmi": 0.08,
    "frailty": 0.5,
    "frailty_cancer": 0.5,
    "frailty_lung": 0.25,
    "frailty_heart": 0.2,
    "frailty_coronary": 0.2,
    "frailty_kidney": 0.2,
}

# An onset of a chronic condition up to this long before records begin is dated at their start.
UNRECORDED_YEARS = 8.0
CHRONIC_CODES = (
    *("242", "244*", "250*", "272*", "278.1", "296*", "300.1", "332", "335", "345", "401*"),
    *("411*", "427.2", "495", "496*", "555*", "557.1", "696.41", "714.1", "716.9"),
)
