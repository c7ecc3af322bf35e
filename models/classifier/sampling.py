"""Case-base samples of person-periods, in which the odds of a case are proportional to the hazard.

Each event gives a case row. Each person-period, with or without an event, gives a base row whose
weight is its time at risk. So censoring and competing death within an interval cause no bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from riskbench import TIME_TOLERANCE, Bools, Cohort, Endpoint, Floats, Ints
from riskbench.models.classifier.design import Design, Terms
from riskbench.models.classifier.periods import build_person_periods

#: The total weight of a cause's base rows over that of its case rows.
BASE_RATIO = 10
MAX_CASE_ROWS, MIN_BASE_ROWS, MAX_BASE_ROWS = 15_000, 2_000, 100_000
#: Landmarks share the weight of a period in proportion to exp(−years since the landmark / this).
LANDMARK_DECAY_YEARS = 10.0
EVENT, DIED = 1, 2
# An endpoint without codes has no cases, so follow-up ends only at death or censoring.
DEATH = Endpoint("", ())


@dataclass(frozen=True, eq=False)
class CauseSample:
    """The case rows and base rows of one cause. Each array has shape (row_count,).

    Attributes:
        row: The index in `LandmarkTable.encoded`.
        interval: The index of the interval.
        is_case: The label.
        weight: The weights. Those of the case rows sum to the effective number of events.
        hazard_per_odds: The hazard per year at which a row is as likely a case as not.
        follow_up_years: The longest time at risk after a landmark.
    """

    row: Ints
    interval: Ints
    is_case: Bools
    weight: Floats
    hazard_per_odds: float
    follow_up_years: float

    def thin_rows(self, fraction: float, rng: np.random.Generator) -> Self:
        """Return about `fraction` of the rows, with the same expected odds."""
        if fraction >= 1:
            return self
        return self.take_rows(np.flatnonzero(draw_counts(np.full(len(self.row), fraction), rng)))

    def take_rows(self, indices: Ints) -> Self:
        """Return the rows at `indices`."""
        return replace(
            self,
            row=self.row[indices],
            interval=self.interval[indices],
            is_case=self.is_case[indices],
            weight=self.weight[indices],
        )


class LandmarkTable:
    """The features of the training people at each of `landmarks` that they reach.

    Attributes:
        design: Their encoder.
        encoded: One row per landmark and person.
        person: Each row's index in `train`.
    """

    def __init__(self, train: Cohort, design: Design, landmarks: Sequence[float]) -> None:
        self.design, self._train, self._landmarks = design, train, landmarks
        years = train.column("end_age") - train.column("recruitment_age")
        is_present = years > np.array(landmarks)[:, None] + TIME_TOLERANCE / 2
        self._row = np.cumsum(is_present).reshape(is_present.shape) - 1
        self.person = np.nonzero(is_present)[1]
        self.encoded = Terms.concatenate(
            [
                design.encode_history(train.history(landmark).take(np.flatnonzero(mask)))
                for landmark, mask in zip(landmarks, is_present, strict=True)
            ]
        )
        # Follow-up from successive landmarks overlaps, and an event must count once in all.
        lags = np.add.outer(landmarks, design.midpoints)[:, :, None] - np.array(landmarks)
        totals = np.where(lags > 0, np.exp(-np.abs(lags) / LANDMARK_DECAY_YEARS), 0).sum(axis=2)
        self._period_weight = np.exp(-design.midpoints / LANDMARK_DECAY_YEARS) / totals

    def build_dense(self, sample: CauseSample) -> Floats:
        """Return the dense terms of the rows of `sample`."""
        return self.design.expand_dense(self.encoded.dense, sample.row, sample.interval)

    def build_terms(self, sample: CauseSample) -> Terms:
        """Return the features of the rows of `sample`."""
        return self.design.expand_rows(self.encoded, sample.row, sample.interval)

    def draw_sample(self, endpoint: Endpoint, rng: np.random.Generator) -> CauseSample | None:
        """Sample the person-periods at risk of `endpoint` or `DEATH`; None if it has no events."""
        parts, edges = [], self.design.edges
        for index, landmark in enumerate(self._landmarks):
            periods = build_person_periods(self._train, endpoint, edges[1:].tolist(), landmark)
            weight = self._period_weight[index, periods.interval]
            weight *= self._train.weights[periods.person]
            is_event = periods.status == (DIED if endpoint is DEATH else EVENT)
            row = self._row[index, periods.person]
            parts.append((row, periods.interval, periods.years, is_event, weight))
        row, interval, years, is_event, weight = map(np.concatenate, zip(*parts, strict=True))
        events = np.flatnonzero(is_event & (weight > 0))
        if not len(events):
            return None
        cases, case_weight = events, weight[events]
        if len(events) > MAX_CASE_ROWS:
            indices, case_weight = _sample_by_weight(case_weight, MAX_CASE_ROWS, rng)
            cases = events[indices]
        person_weight = np.bincount(self.person[row[cases]], case_weight)
        event_count = person_weight.sum() ** 2 / np.square(person_weight).sum()
        exposure = weight * years
        base_count = np.clip(BASE_RATIO * event_count, MIN_BASE_ROWS, MAX_BASE_ROWS)
        base, base_weight = _sample_by_weight(exposure, base_count, rng)
        selected = np.append(cases, base)
        weights = case_weight / case_weight.sum(), BASE_RATIO * base_weight / base_weight.sum()
        return CauseSample(
            row[selected],
            interval[selected],
            np.arange(len(selected)) < len(cases),
            event_count * np.concatenate(weights),
            float(BASE_RATIO * weight[events].sum() / exposure.sum()),
            float((edges[interval] + years).max()),
        )


def draw_counts(expected: Floats, rng: np.random.Generator) -> Ints:
    """Round each of `expected` up or down without bias, by systematic sampling."""
    totals = np.floor(np.cumsum(expected) + rng.random())
    return np.diff(totals, prepend=0).astype(np.int64)


def _sample_by_weight(
    weight: Floats, row_count: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Sample up to `row_count` rows in proportion to `weight`. Return indices and new weights."""
    expected = weight * (row_count / weight.sum())
    indices = np.flatnonzero(draw_counts(np.minimum(expected, 1), rng))
    return indices, np.maximum(expected[indices], 1)
