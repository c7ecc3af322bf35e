"""A simulated cohort with four optional planted effects.

It does not use ALADYNOULLI's generative model: diseases depend on latent frailties of five body
systems, which drift with age.

- Subtypes: `fatigue` is associated with the `gut` and `mind` types, each with a polygenic score.
- Pathways: `infarct` follows the `sugar` or the `lung` type.
- Carriers: their `heart` frailty increases with age.
- Ancestry: the group `south` has higher `mind` frailty.

With `planted=False`, the types, scores, carriers and groups exist but have no such effects.
"""

import numpy as np
import pandas as pd

from riskbench.cohorts.tables import from_tables

SYSTEMS = ("gut", "heart", "lung", "mind", "sugar")
TYPES = ("gut", "mind", "sugar", "lung")
DISEASES_PER_SYSTEM, FIRST_AGE, YEARS = 8, 36, 44


def simulate_planted_tables(n=4000, seed=0, planted=True):
    """Return the people and diagnoses tables of `n` people, with effects if `planted`."""
    rng = np.random.default_rng([seed, planted])
    ancestry = rng.choice(["north", "south", "east"], n, p=[0.75, 0.15, 0.1])
    people = pd.DataFrame(
        {
            "id": 7_351_000 + 100_000 * seed + np.arange(n),
            "sex": rng.choice(["female", "male"], n),
            "start_age": float(FIRST_AGE),
            "recruitment_age": rng.uniform(45, 60, n).round(2),
            "end_age": (FIRST_AGE + YEARS - rng.uniform(0, 6, n)).round(2),
            "died": False,
            "ancestry": ancestry,
            "carrier": (rng.random(n) < 0.15).astype(int),
            "type": rng.choice(["none", *TYPES], n, p=[0.6, 0.1, 0.1, 0.1, 0.1]),
            **{f"prs_{name}": rng.normal(size=n) for name in ("gut", "mind", "a", "b", "c")},
            "pc_1": 4 * (ancestry == "south") + rng.normal(size=n),
            "pc_2": 4 * (ancestry == "east") + rng.normal(size=n),
        }
    )
    time = np.linspace(-1, 1, YEARS)
    level = dict(zip(SYSTEMS, rng.normal(0, 0.8, (len(SYSTEMS), n)), strict=True))
    slope = dict(zip(SYSTEMS, rng.normal(0, 0.8, (len(SYSTEMS), n)), strict=True))
    has_type = {system: (people["type"] == system).to_numpy() for system in TYPES}
    for system in TYPES:
        level[system] = 0.5 * level[system] + 2 * has_type[system] - 0.5
    if planted:
        for system in ("gut", "mind"):
            people[f"prs_{system}"] += 0.8 * has_type[system]
        slope["heart"] += 3 * people["carrier"].to_numpy()
        level["mind"] += 0.7 * (ancestry == "south")
    frailty = {
        system: np.exp(level[system][:, None] + slope[system][:, None] * time) for system in SYSTEMS
    }

    ageing = np.exp(0.5 * time)
    hazards = {
        f"{system}_{k}": 0.003 * ageing * frailty[system]
        for system in SYSTEMS
        for k in range(DISEASES_PER_SYSTEM)
    }
    for code, (first_type, second_type) in {"fatigue": TYPES[:2], "infarct": TYPES[2:]}.items():
        risk = (
            np.where(has_type[first_type] | has_type[second_type], 5, 0.3)
            if planted
            else np.ones(n)
        )
        hazards[code] = 0.005 * ageing**2 * risk[:, None]
    parts = []
    for code, hazard in hazards.items():
        years = (hazard.cumsum(1) < rng.exponential(size=(n, 1))).sum(1)
        age = (FIRST_AGE + years + rng.uniform(0.01, 1, n)).round(2)
        is_observed = age < people["end_age"]
        parts.append(
            pd.DataFrame({"id": people["id"][is_observed], "code": code, "age": age[is_observed]})
        )
    return people, pd.concat(parts, ignore_index=True)


def simulate_planted_cohort(n=4000, seed=0, planted=True, without=()):
    """Return the cohort of `simulate_planted_tables`, omitting the codes in `without`."""
    people, diagnoses = simulate_planted_tables(n, seed, planted)
    endpoints = pd.DataFrame({"endpoint": ["infarct", "fatigue"], "code": ["infarct", "fatigue"]})
    return from_tables(people, diagnoses[~diagnoses["code"].isin(without)], endpoints)
