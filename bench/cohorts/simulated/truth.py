"""Each person's true risk, given their traits and every episode up to the cut-off.

The episodes that record one of an endpoint's codes are a thinned Poisson process, and remain one
when delayed by a cascade. The probability of no such record in the t years after the cut-off is

    S(t) = exp(−Σ_d h_d [r_d A_d(t) + (1 − r_d) p_d r_d' (A_d(t) − W_d(t))]) · Π_j (1 − q_j(t))

h_d is disease d's hazard at the cut-off, h_d A_d(t) its expected episodes, and r_d the probability
that one records the endpoint. Its cascade leads to d' with probability p_d, and h_d W_d(t) of the
episodes would still be pending at t. q_j(t) is the probability that an episode j from before the
cut-off, with no sequel so far, produces a record by t. Its simulated outcome lies after the
cut-off, and is not used.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import exprel

from riskbench.cohorts.simulated.diseases import DEATH_HAZARD
from riskbench.cohorts.simulated.trajectories import Lives
from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.data.eligibility import DeathHandling
from riskbench.data.query import Window

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)


def true_risks(
    trajectories: Lives,
    rows: Ints,
    code_sets: Sequence[Sequence[str]],
    offset: float,
    windows: Sequence[Window],
    death: DeathHandling,
) -> Floats:
    """Return the probability of a record of any code of a set within each window.

    The risks are conditional on being alive and event-free at the start of the window.

    Args:
        trajectories: The simulated people and their latent state.
        rows: Indices of the people to predict for.
        code_sets: The PheCodes of each endpoint.
        offset: Years from recruitment to the cut-off.
        windows: Prediction windows, in years after the cut-off.
        death: `compete` gives cumulative incidence; `censor` gives net risk.

    Returns:
        Shape (len(rows), len(code_sets), len(windows)).
    """
    cutoff = _CutoffState.from_trajectories(trajectories, rows, offset)
    death_hazard = DEATH_HAZARD.compute_rate(cutoff.traits, cutoff.age) * (death == "compete")
    risks = np.empty((len(rows), len(code_sets), len(windows)))
    for column, window in enumerate(windows):
        # Cohort membership is conditional on survival to recruitment.
        mortality_start = min(max(window.start, -offset), window.stop)
        half_width = (window.stop - mortality_start) / 2
        times = np.append(mortality_start + half_width * (NODES + 1), window.stop)
        exit_probabilities = _compute_exit_probabilities(
            death_hazard, mortality_start, times, half_width * NODE_WEIGHTS
        )
        for index, codes in enumerate(code_sets):
            cumulative = cutoff.compute_cumulative_hazard(codes, np.append(window.start, times))
            record_probabilities = -np.expm1(cumulative[:, :1] - cumulative[:, 1:])
            risks[:, index, column] = np.einsum(
                "it,it->i", record_probabilities, exit_probabilities
            )
    return np.clip(risks, 0, 1, out=risks)


def _compute_exit_probabilities(
    hazard: Floats, start: float, times: Floats, weights: Floats
) -> Floats:
    """Return the probability of leaving the risk set at `times`; (person_count, time_count).

    Exit is by death at a quadrature node, or by the end of the window at the last time. The risk is
    the expected probability of a record by the exit time.
    """
    integrated_baseline = DEATH_HAZARD.integrate_over(times) - DEATH_HAZARD.integrate_over(
        np.array(start)
    )
    probabilities: Floats = np.exp(-np.outer(hazard, integrated_baseline))
    probabilities[:, :-1] *= np.outer(hazard, weights * np.exp(DEATH_HAZARD.slope * times[:-1]))
    return probabilities


@dataclass(frozen=True, eq=False)
class _CutoffState:
    """The latent state of the selected people at their cut-offs.

    `pending` holds, for each cascade, the person indices of episodes with no sequel so far, and the
    probability that the sequel is still to occur.
    """

    trajectories: Lives
    traits: Mapping[str, Floats]
    age: Floats
    pending: Mapping[int, tuple[Ints, Floats]]

    @classmethod
    def from_trajectories(cls, trajectories: Lives, rows: Ints, offset: float) -> Self:
        ages = trajectories.people["recruitment_age"].to_numpy() + offset
        row_index = np.full(len(ages), -1)
        row_index[rows] = np.arange(len(rows))
        pending = {}
        for disease, (person, age, sequel_age) in trajectories.triggers.items():
            cascade = trajectories.diseases.cascades[disease]
            cutoff_age = ages[person] + TIME_TOLERANCE
            unresolved = (row_index[person] >= 0) & (age <= cutoff_age) & (sequel_age > cutoff_age)
            delay_probability = cascade.probability * np.exp(
                -cascade.rate * (cutoff_age - age)[unresolved]
            )
            pending[disease] = (
                row_index[person[unresolved]],
                delay_probability / (delay_probability + 1 - cascade.probability),
            )
        traits = {name: values[rows] for name, values in trajectories.traits.items()}
        return cls(trajectories, traits, ages[rows], pending)

    def compute_cumulative_hazard(self, codes: Sequence[str], times: Floats) -> Floats:
        """Return −log S(t) for `codes`, shape (person_count, len(times))."""
        diseases, male = self.trajectories.diseases, self.traits["male"].astype(int)
        record_probabilities = diseases.compute_record_probability(codes)
        initial_hazards, time_profiles = [], []
        for disease in np.flatnonzero(record_probabilities.any(axis=0)).tolist():
            hazard = diseases.hazards[disease]
            initial_hazards.append(
                hazard.compute_rate(self.traits, self.age) * record_probabilities[male, disease]
            )
            time_profiles.append(hazard.integrate_over(times))
        pending_hazard = np.zeros((len(self.age), len(times)))
        for disease, cascade in diseases.cascades.items():
            sequel_probabilities = record_probabilities[:, diseases.get_sequel_index(disease)]
            if not sequel_probabilities.any():
                continue
            hazard = diseases.hazards[disease]
            probability = (
                (1 - record_probabilities[:, disease]) * cascade.probability * sequel_probabilities
            )
            growth = np.exp(hazard.slope * times)
            still_pending = growth * times * exprel(-(hazard.slope + cascade.rate) * times)
            initial_hazards.append(hazard.compute_rate(self.traits, self.age) * probability[male])
            time_profiles.append(hazard.integrate_over(times) - still_pending)
            person, pending_probability = self.pending[disease]
            expected_records: Floats = pending_probability * sequel_probabilities[male[person]]
            arrival_probability: Floats = -np.expm1(-cascade.rate * times)
            arrived = np.outer(expected_records, arrival_probability)
            np.subtract.at(pending_hazard, person, np.log1p(-arrived))
        return np.asarray(pending_hazard + np.transpose(initial_hazards) @ np.array(time_profiles))
