"""Calibration of the base rates in `data/rates.csv`. After changing an effect or link, run:

python -m riskbench.cohorts.simulated.calibrate
"""

from pathlib import Path

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.phecodes import load_paper_diseases, load_paper_endpoints
from riskbench.cohorts.simulated.diseases import (
    RATES_FILE,
    DiseaseParameters,
    build_disease_parameters,
)
from riskbench.cohorts.simulated.people import Traits, draw_people
from riskbench.cohorts.simulated.trajectories import add_follow_up
from riskbench.core.arrays import Bools, Floats

DIAGNOSES_PER_PERSON = 8.1
# UK Biobank's ten-year event rates in percent, from the ALADYNOULLI authors' results. Their 5.08
# for All_Cancers is omitted, because it is inconsistent with the rates of its component cancers.
TEN_YEAR_PERCENT = {
    "ASCVD": 8.68,
    "Diabetes": 5.94,
    "COPD": 4.20,
    "Prostate_Cancer": 4.14,
    "Breast_Cancer": 3.96,
    "Atrial_Fib": 3.82,
    "Pneumonia": 3.62,
    "Osteoporosis": 2.29,
    "CKD": 2.25,
    "Heart_Failure": 2.05,
    "Stroke": 1.42,
    "Colorectal_Cancer": 1.23,
    "Lung_Cancer": 0.83,
    "Bladder_Cancer": 0.54,
    "Ulcerative_Colitis": 0.50,
    "Parkinsons": 0.46,
    "Crohns_Disease": 0.31,
}
PILOT_SAMPLE_SIZE, ITERATION_COUNT = 60_000, 20


def calibrate_log_rates() -> Floats:
    """Return the base log hazard of each of the paper's diseases, by iterative scaling.

    The endpoints match `TEN_YEAR_PERCENT`, and other codes have frequencies proportional to UK
    Biobank's. Cascades are approximated as immediate.

    Raises:
        RuntimeError: A code's frequency is more than 3% from its target.
    """
    rng = np.random.default_rng(3)
    people, traits = draw_people(rng, PILOT_SAMPLE_SIZE, volunteers=True)
    add_follow_up(rng, people, traits)
    case_counts = load_paper_diseases()["ukb_cases"].to_numpy(float)
    diseases = build_disease_parameters(np.zeros(len(case_counts)))
    ten_year_age = np.minimum(people["recruitment_age"] + 10, people["end_age"])
    by_recruitment, by_ten_years, by_end = (
        _compute_expected_episodes(diseases, people, traits, np.asarray(age))
        for age in (people["recruitment_age"], ten_year_age, people["end_age"])
    )
    male = traits["male"] == 1
    rows_by_endpoint = load_paper_endpoints().groupby("endpoint")
    target_frequency = case_counts / case_counts.sum() * DIAGNOSES_PER_PERSON
    rates = target_frequency / by_end.mean(axis=0)
    record_probabilities = _add_cascade_probabilities(diseases, diseases.record_probabilities)
    for _ in range(ITERATION_COUNT):
        expected = [
            by_end[male == sex] @ (rates[:, None] * record_probabilities[sex]) for sex in (0, 1)
        ]
        frequency = -np.expm1(-np.concatenate(expected)).mean(axis=0)
        untargeted = np.ones(len(case_counts), dtype=bool)
        for name, percent in TEN_YEAR_PERCENT.items():
            rows = rows_by_endpoint.get_group(name)
            codes = np.isin(diseases.codes, rows["code"])
            direct = diseases.compute_record_probability(set(rows["code"]))[:, :, None]
            per_episode = rates * _add_cascade_probabilities(diseases, direct)[:, :, 0]
            event_free_at_entry, event_free_at_horizon = (
                _compute_event_free_probability(episodes, per_episode, male)
                for episodes in (by_recruitment, by_ten_years)
            )
            is_eligible = people["sex"].isin(rows["sex"]) | (rows["sex"].iloc[0] == "both")
            ten_year_risk = (
                1
                - event_free_at_horizon[is_eligible].sum() / event_free_at_entry[is_eligible].sum()
            )
            target_frequency[codes] *= (
                frequency[codes].sum()
                / target_frequency[codes].sum()
                * percent
                / 100
                / ten_year_risk
            )
            untargeted &= ~codes
        remaining_frequency = DIAGNOSES_PER_PERSON - target_frequency[~untargeted].sum()
        target_frequency[untargeted] *= remaining_frequency / target_frequency[untargeted].sum()
        rates *= target_frequency / frequency
    if unconverged := np.array(diseases.codes)[
        np.abs(frequency / target_frequency - 1) > 0.03
    ].tolist():
        raise RuntimeError(f"No rate fits {unconverged}. Weaken the links that lead to them.")
    return np.asarray(np.log(rates))


def _compute_expected_episodes(
    diseases: DiseaseParameters, people: pd.DataFrame, traits: Traits, end_age: Floats
) -> Floats:
    """Return the expected episode counts by `end_age`, shape (person_count, disease_count)."""
    episodes = []
    for hazard, unrecorded_years in zip(diseases.hazards, diseases.unrecorded_years, strict=True):
        first_age = people["start_age"].to_numpy() - unrecorded_years
        episodes.append(
            hazard.compute_rate(traits, first_age) * hazard.integrate_over(end_age - first_age)
        )
    return np.transpose(episodes)


def _compute_event_free_probability(episodes: Floats, per_episode: Floats, male: Bools) -> Floats:
    """Return each person's probability of no record, given their expected `episodes`.

    `per_episode` is the expected records per episode, shape (2, disease_count), female first.
    """
    as_female, as_male = per_episode @ episodes.T
    return np.asarray(np.exp(-np.where(male, as_male, as_female)))


def _add_cascade_probabilities(diseases: DiseaseParameters, direct: Floats) -> Floats:
    """Add the sequel's contribution to an episode's `direct` probability of each record.

    Both arrays have shape (2, disease_count, record_count), female first.
    """
    total = direct.copy()
    for disease, cascade in diseases.cascades.items():
        sequel_probability = cascade.probability * direct[:, diseases.get_sequel_index(disease)]
        total[:, disease] += (1 - direct[:, disease]) * sequel_probability
    return total


if __name__ == "__main__":
    table = load_paper_diseases()[["phecode"]].assign(log_rate=calibrate_log_rates())
    table.to_csv(Path(str(RATES_FILE)), index=False, float_format="%.3f")
