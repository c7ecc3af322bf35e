"""Landmark Poisson regression that estimates the direct effects.

As in prediction, the features come from a History and the outcomes from the years after it. For
each cause, landmark and risk interval, cases ~ Poisson(expected · hazard ratio), where `expected`
is the signatures' cumulative hazard over the person's time at risk.
"""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskbench import TIME_TOLERANCE, Cohort, Floats, Ints, Measurements, Window, is_eligible
from riskbench.models.aladynoulli.cascades import count_sequelae, estimate_cascades
from riskbench.models.aladynoulli.direct_effects import compute_mean_decay
from riskbench.models.aladynoulli.direct_terms import FAMILY_HISTORY, Term
from riskbench.models.aladynoulli.predictor import Predictor, TileForecast
from riskbench.models.aladynoulli.regression_block import RegressionBlock
from riskbench.models.aladynoulli.sparse_regression import fit_poisson_regression
from riskbench.models.torch_tools.tensors import as_tensor

# Years after recruitment. A landmark's risk intervals end at the next, so no case counts twice.
LANDMARKS = range(-15, 35, 5)
RISK_INTERVALS = (Window(0, 1), Window(1, 5))
RECRUITMENT_INDEX = LANDMARKS.index(0)
# Landmarks before this one help small cohorts only, so they use a limited number of people.
FIRST_FULL_LANDMARK, MAX_EARLY_PEOPLE = -5, 15_000
#: The prior mean log hazard ratio of `family_history_<endpoint>` for that endpoint.
FAMILY_HISTORY_LOG_RATIO = 0.3


class _LandmarkTile(NamedTuple):
    """A tile's `rows` in the training cohort, its `block`, and its part of `recent_years`."""

    rows: Ints
    block: RegressionBlock
    recent_years: Tensor


@torch.no_grad()
def fit_direct_effects(
    predictor: Predictor, train: Cohort, max_age: float, weight: Floats
) -> Floats:
    """Set `predictor.population.direct` in place, with the signatures' hazards as offsets.

    Args:
        predictor: Holds the fitted signatures.
        train: The training cohort, in random order. Each endpoint is followed until its own
            sources end.
        max_age: The age in years at which all follow-up is censored; may be inf.
        weight: Each person's weight, with mean 1.

    Returns:
        The optimism (people, causes): how much a person's own outcomes raised their log hazard
            ratio, by a one-step approximation to leave-one-out.
    """
    direct = predictor.population.direct
    follow_up = _LandmarkFollowUp(predictor, train, max_age, weight)
    tiles = [
        tile
        for landmark_index in range(len(LANDMARKS))
        for tile in follow_up.build_blocks(landmark_index)
    ]
    optimism = np.zeros((len(train), len(direct.level)), dtype=np.float32)
    if not tiles:
        return optimism
    decay = direct.level.new_tensor([compute_mean_decay(*interval) for interval in RISK_INTERVALS])
    blocks, (persistent_terms, decaying_terms) = [tile.block for tile in tiles], direct.list_terms()
    terms = persistent_terms + decaying_terms
    prior_centre = as_tensor(_build_family_history_centres(terms, train), decay.device)
    recent_years = reduce(Tensor.add_, (tile.recent_years for tile in tiles))
    estimate = partial(estimate_cascades, follow_up.count_sequelae(), recent_years, blocks)
    # Recording differs by period, before recruitment above all, and histories grow with time.
    # An intercept per landmark and risk interval keeps that from confounding the history terms.
    regression = fit_poisson_regression(
        blocks, terms, prior_centre, estimate, decay, len(LANDMARKS)
    )
    totals = regression.observed, regression.expected
    observed, expected = (total[RECRUITMENT_INDEX:].sum((0, 1)) + 1 for total in totals)
    direct.level[:] = (observed / expected).log()
    direct.lasting[:], direct.fading[:] = regression.persistent, regression.decaying

    residual = np.zeros_like(optimism)
    for rows, block, _ in tiles:
        residual[rows] += block.compute_residuals().cpu().numpy()
        if block.landmark_index == RECRUITMENT_INDEX:
            leverage = block.compute_leverage(regression.centre, regression.variance)
            optimism[rows] = leverage.cpu().numpy()
    return np.multiply(optimism, residual, out=optimism)


def _build_family_history_centres(terms: list[Term], train: Cohort) -> Floats:
    """Return prior centres (terms, causes), which are 0 but for an endpoint's family history."""
    centres = np.zeros((len(terms), len(train.endpoints) + 1))
    indices = {term.name.lower(): index for index, term in enumerate(terms)}
    for cause, endpoint in enumerate(train.endpoints):
        if (index := indices.get(f"{FAMILY_HISTORY}_{endpoint.name}".lower())) is not None:
            centres[index, cause] = FAMILY_HISTORY_LOG_RATIO * terms[index].scale
    return centres


class _LandmarkFollowUp:
    """Observed and expected events of the training people after each landmark."""

    def __init__(self, predictor: Predictor, train: Cohort, max_age: float, weight: Floats) -> None:
        self._predictor, self._weight = predictor, weight
        self._terms = predictor.population.direct.terms
        self._covariates = np.array(
            predictor.layout.covariates(train.people), np.float32, order="C"
        )
        # Each landmark's History need not copy the covariates again. Only measurements read them.
        self._train = (
            train
            if self._terms.measurements.measurements
            else replace(
                train, baseline_columns=(), measurements=Measurements.create_empty(len(train))
            )
        )
        self._ages = np.add.outer(LANDMARKS, train.column("recruitment_age"))
        end_age = train.column("end_age")
        death_age = np.where(train.people["died"], end_age, np.inf)
        follow_ups = [train.get_follow_up(endpoint) for endpoint in train.endpoints]
        # `_onset` and `_stop` are (people, causes), and `_at_risk` is (landmarks, people, causes).
        self._onset = np.column_stack([*(item.onset_age for item in follow_ups), death_age])
        self._stop = np.column_stack([*(item.end_age for item in follow_ups), end_age])
        np.minimum(self._stop, max_age, out=self._stop)
        # Nobody is at risk of death before recruitment.
        at_risk_of_death = np.broadcast_to(
            np.greater_equal(LANDMARKS, 0)[:, None], self._ages.shape
        )
        at_risk = [is_eligible(train, endpoint, self._ages) for endpoint in train.endpoints]
        self._at_risk = np.stack([*at_risk, at_risk_of_death], axis=2)

    def count_sequelae(self) -> Tensor:
        """Return the result of `cascades.count_sequelae` for all follow-up."""
        train, start_age = self._train, self._train.column("start_age")
        diagnoses = train.diagnoses.select(self._predictor.layout.diseases)
        is_incident = diagnoses.age > start_age[diagnoses.person] + TIME_TOLERANCE
        exit_ages = np.minimum(self._onset, self._stop, dtype=np.float32)
        for cause, endpoint in enumerate(train.endpoints):
            exit_ages[~is_eligible(train, endpoint, start_age), cause] = 0
        return count_sequelae(
            diagnoses.filter_entries(is_incident),
            train.column("recruitment_age"),
            exit_ages,
            self._onset <= self._stop + TIME_TOLERANCE,
            self._weight,
            self._predictor.population.direct.level.device,
        )

    def build_blocks(self, landmark_index: int) -> list[_LandmarkTile]:
        """Return the tiles of the people under observation at one landmark."""
        landmark_age = self._ages[landmark_index] + TIME_TOLERANCE
        # Death, the last cause, has the longest follow-up.
        rows = np.flatnonzero(
            (self._train.column("start_age") <= landmark_age) & (landmark_age < self._stop[:, -1])
        )
        if LANDMARKS[landmark_index] < FIRST_FULL_LANDMARK:
            rows = rows[:MAX_EARLY_PEOPLE]
        if not len(rows):
            return []
        history = self._train.history(LANDMARKS[landmark_index]).take(rows)
        build_block = partial(self._build_block, landmark_index, rows)
        inputs = self._terms.encode_inputs(history, self._covariates[rows])
        return self._predictor.map_tiles(history, inputs, RISK_INTERVALS, build_block)

    def _build_block(
        self, landmark_index: int, landmark_rows: Ints, tile: TileForecast
    ) -> _LandmarkTile:
        rows = landmark_rows[tile.people]
        hazards = tile.forecast.compute_cumulative_hazards(RISK_INTERVALS)
        age = self._ages[landmark_index, rows, None]
        follow_up_years = (self._stop[rows] - age).astype(np.float32)
        event_time = (self._onset[rows] - age).astype(np.float32)
        event_time[~self._at_risk[landmark_index, rows]] = -np.inf
        start, stop = np.array(RISK_INTERVALS, np.float32).T[:, :, None, None]
        cases = (event_time > start + TIME_TOLERANCE) & (
            event_time <= np.minimum(follow_up_years, stop) + TIME_TOLERANCE
        )
        fraction_at_risk = np.clip(
            (np.minimum(event_time, follow_up_years) - start) / (stop - start), 0, 1
        )
        weight = as_tensor(self._weight[rows, None], hazards.device)
        exposure = as_tensor(fraction_at_risk, hazards.device).mul_(weight)
        recent = tile.features.decaying.sparse
        recent_years = recent.sum_cells_by_entry(recent.amount, exposure[0])
        device_cases, expected = (
            torch.from_numpy(cases).to(hazards.device),
            exposure.mul_(hazards.mT),
        )
        block = RegressionBlock(landmark_index, tile.features, device_cases, weight, expected)
        return _LandmarkTile(rows, block, recent_years)
