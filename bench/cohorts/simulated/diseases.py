"""The population's fixed parameters: a hazard for each of the paper's diseases, and for death."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.cohorts.simulated.effects import (
    BODY_SYSTEMS,
    CHRONIC_CODES,
    CODE_EFFECTS,
    DEATH_EFFECTS,
    DEATH_SLOPE,
    UNRECORDED_YEARS,
)
from riskbench.cohorts.simulated.hazard import GompertzHazard
from riskbench.cohorts.simulated.links import CASCADES, Cascade, compute_same_day_probabilities
from riskbench.core.arrays import Floats, Ints
from riskbench.core.patterns import match_patterns

DEATH_HAZARD = GompertzHazard(log_rate=-6.01, slope=DEATH_SLOPE, effects=DEATH_EFFECTS)
RATES_FILE = files("riskbench.cohorts.simulated") / "data" / "rates.csv"


@dataclass(frozen=True, eq=False)
class DiseaseParameters:
    """The simulator's disease parameters. Diseases are indexed as in `codes`.

    Attributes:
        codes: The PheCodes.
        hazards: The episode hazard of each disease.
        unrecorded_years: How long before the start of records an onset is still recorded.
        record_probabilities: Entry [male, d, c] is the probability that an episode of disease d
            records the code c on the same day.
        cascades: By index of the triggering disease.
        by_frequency: Disease indices in descending order of UK Biobank case count.
    """

    codes: tuple[str, ...]
    hazards: tuple[GompertzHazard, ...]
    unrecorded_years: Floats
    record_probabilities: Floats
    cascades: Mapping[int, Cascade]
    by_frequency: Ints

    def get_sequel_index(self, disease: int) -> int:
        """Return the index of the disease to which the cascade from `disease` leads."""
        return self.codes.index(self.cascades[disease].code)

    def compute_record_probability(self, codes: Collection[str]) -> Floats:
        """Return the probability that an episode records any of `codes` on the same day.

        The shape is (2, disease_count), female first.
        """
        is_selected = [code in codes for code in self.codes]
        return np.asarray(1 - np.prod(1 - self.record_probabilities[:, :, is_selected], axis=2))


@cache
def load_disease_parameters() -> DiseaseParameters:
    """Return the disease parameters with the calibrated base rates of `data/rates.csv`."""
    with RATES_FILE.open("rb") as file:
        rates = pd.read_csv(file, dtype={"phecode": str}).set_index("phecode")["log_rate"]
    return build_disease_parameters(rates.loc[load_paper_diseases()["phecode"]].to_numpy(float))


def build_disease_parameters(log_rates: Floats) -> DiseaseParameters:
    """Return the disease parameters with `log_rates`: log hazards at age 60 with all traits 0."""
    table = load_paper_diseases()
    codes = tuple(table["phecode"])
    rng = np.random.default_rng(2)
    allowed_by_sex = np.array([table["sex"].isin(["both", sex]) for sex in ("female", "male")])
    return DiseaseParameters(
        codes=codes,
        hazards=tuple(
            _draw_hazard(rng, code, sex, float(log_rate))
            for code, sex, log_rate in zip(codes, table["sex"], log_rates, strict=True)
        ),
        unrecorded_years=UNRECORDED_YEARS * match_patterns(CHRONIC_CODES, codes),
        record_probabilities=compute_same_day_probabilities(table) * allowed_by_sex[:, None, :],
        cascades={codes.index(code): cascade for code, cascade in CASCADES.items()},
        by_frequency=np.argsort(-table["ukb_cases"].to_numpy(), kind="stable"),
    )


def get_body_system(code: str) -> str:
    """Return the body system whose frailty has the largest effect on the PheCode `code`."""
    range_starts = [
        (start, name) for name, system in BODY_SYSTEMS.items() for start in system.starts
    ]
    return max(entry for entry in range_starts if entry[0] <= float(code))[1]


def _draw_hazard(rng: np.random.Generator, code: str, sex: str, log_rate: float) -> GompertzHazard:
    system = get_body_system(code)
    # The key `age` accumulates the Gompertz slope and is removed below. It is not the trait `age`.
    effects: dict[str, float] = defaultdict(float, BODY_SYSTEMS[system].effects)
    effects["age"] += BODY_SYSTEMS[system].slope + rng.normal(0, 0.012)
    effects["male"] += rng.normal(0, 0.12)
    effects["deprivation"] += rng.uniform(0, 0.1)
    effects["frailty"] += rng.uniform(0.3, 0.6)
    effects[f"frailty_{system}"] += rng.uniform(0.5, 0.9)
    effects[f"frailty_{rng.choice(list(BODY_SYSTEMS))}"] += rng.uniform(0, 0.35)
    for pattern, code_effects in CODE_EFFECTS.items():
        if match_patterns([pattern], [code])[0]:
            for name, effect in code_effects.items():
                effects[name] += effect
    slope = effects.pop("age")
    return GompertzHazard(log_rate, slope, dict(effects), sex)
