"""Training minibatches: people at yearly landmarks, with their outcomes after each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskbench import TIME_TOLERANCE, Bools, Cohort, Floats, Ints, is_eligible
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.transformer.inputs import InputEncoder, Inputs, Landmarks, Timelines
from riskbench.models.transformer.network import MAX_AUXILIARY_CODES, RISK_INTERVALS

#: Landmarks begin at most this many years before recruitment.
MAX_LOOKBACK_YEARS = 15
#: The auxiliary outputs are followed for this many years after a landmark.
AUXILIARY_YEARS = 10.0


class Targets(NamedTuple):
    """The outcomes after a batch's landmarks, on the device.

    Attributes:
        weight: The person's weight, shape (rows, 1).
        follow_up: Years to the end of follow-up, shape (rows, 1).
        entry: Years to the start of the time at risk in each interval, shape (rows, intervals).
        time: Years at risk of each cause, and 0 if not at risk; shape (rows, causes).
        event_interval: The index of the risk interval with the event, or −1; shape (rows, causes).
        code_cell: For each auxiliary code that is diagnosed by `AUXILIARY_YEARS` after a landmark,
            its flat index in an array of shape (rows, auxiliary codes).
        code_time: Years from the landmark to that diagnosis, and 0 if it is not later.
        code_event: The row's weight if it is later, and else 0.
    """

    weight: Tensor
    follow_up: Tensor
    entry: Tensor
    time: Tensor
    event_interval: Tensor
    code_cell: Tensor
    code_time: Tensor
    code_event: Tensor


class Batch(NamedTuple):
    """A minibatch. `person` has each row's index in its `Shard`, on the host."""

    inputs: Inputs
    targets: Targets
    person: Ints


def get_cause_follow_up(cohort: Cohort) -> tuple[Floats, Floats]:
    """Return the ages at the event (inf if none) and at exit, each of shape (people, causes)."""
    end_age = cohort.column("end_age")
    follow_ups = [cohort.get_follow_up(endpoint) for endpoint in cohort.endpoints]
    death_age = np.where(cohort.people["died"], end_age, np.inf)
    event_age = np.column_stack([*(follow_up.onset_age for follow_up in follow_ups), death_age])
    end_ages = np.column_stack([*(follow_up.end_age for follow_up in follow_ups), end_age])
    return event_age, np.minimum(event_age, end_ages)


def compute_landmark_ranges(cohort: Cohort) -> tuple[Ints, Ints]:
    """Return each person's first landmark, and their last plus 1, in years since recruitment."""
    recruitment_age = cohort.column("recruitment_age")
    first = np.ceil(cohort.column("start_age") - recruitment_age - TIME_TOLERANCE)
    stop = np.ceil(cohort.column("end_age") - recruitment_age - TIME_TOLERANCE)
    return np.maximum(first, -MAX_LOOKBACK_YEARS).astype(np.int64), stop.astype(np.int64)


class Shard:
    """Training people whose minibatches are built together and fit in memory.

    Args:
        cohort: The people, with their normalised weights.
        encoder: The fit's encoder.
        batch_size: The approximate number of people per minibatch.

    Attributes:
        timelines: The people's encoded records.
        batch_count: The number of minibatches.
    """

    def __init__(self, cohort: Cohort, encoder: InputEncoder, batch_size: int) -> None:
        self.cohort, self._encoder = cohort, encoder
        self.timelines = encoder.encode_timelines(cohort)
        self._slices = self.timelines.split_batches(batch_size)
        self._first, self._stop = compute_landmark_ranges(cohort)
        self.batch_count = len(self._slices)

    def find_at_risk(self, offsets: Ints) -> Bools:
        """Return a mask (landmarks, people, causes) for `offsets` (landmarks, people or 1)."""
        cohort = self.cohort
        ages = cohort.column("recruitment_age") + offsets
        # Nobody is at risk of death before recruitment.
        can_die = (offsets >= np.maximum(self._first, 0)) & (offsets < self._stop)
        at_risk = [is_eligible(cohort, endpoint, ages) for endpoint in cohort.endpoints]
        return np.stack([*at_risk, can_die], axis=2)

    def iter_batches(self, stride: int, phase: int, device: torch.device) -> Iterator[Batch]:
        """Yield the minibatches of the landmarks at `phase` + multiples of `stride` years."""
        offsets = np.arange(self._first.min(), self._stop.max())
        offsets = offsets[offsets % stride == phase]
        is_observed = (self._first[:, None] <= offsets) & (offsets < self._stop[:, None])
        if not is_observed.any():
            return
        at_risk = self.find_at_risk(offsets[:, None])
        event_age, exit_age = get_cause_follow_up(self.cohort)
        end_age = self.cohort.column("end_age")
        people, indices = np.nonzero(is_observed)
        measurements = self._encode_measurements(people, offsets[indices])
        for batch in self._slices:
            rows = slice(*np.searchsorted(people, [batch.start, batch.stop]))
            person, index = people[rows], indices[rows]
            if not len(person):
                continue
            age = self.timelines.recruitment_age[person] + offsets[index]
            landmarks = Landmarks(person, age, offsets[index].astype(float), measurements[rows])
            time = (exit_age[person] - age[:, None]) * at_risk[index, person]
            targets = _build_targets(
                self.timelines,
                landmarks,
                self.cohort.weights[person],
                end_age[person] - age,
                time,
                np.isfinite(event_age[person]),
                min(len(self._encoder.codes), MAX_AUXILIARY_CODES),
                device,
            )
            inputs = self._encoder.build_inputs(self.timelines, landmarks, device)
            yield Batch(inputs, targets, person)

    def _encode_measurements(self, people: Ints, offsets: Ints) -> Floats:
        """Return the terms (rows, terms) known of each of `people` at the matching offset."""
        features, cohort = self._encoder.measurements, self.cohort
        terms = np.empty((len(people), len(features.names)), np.float32)
        if features.measurements:
            cohort = replace(cohort, diagnoses=cohort.diagnoses.select(()))
            for offset in np.unique(offsets).tolist():
                rows = np.flatnonzero(offsets == offset)
                terms[rows] = features(cohort.history(offset))[people[rows]]
        return terms


def _build_targets(
    timelines: Timelines,
    landmarks: Landmarks,
    weight: Floats,
    follow_up: Floats,
    time: Floats,
    has_event: Bools,
    auxiliary_count: int,
    device: torch.device,
) -> Targets:
    # Recording differs before recruitment, so an interval that spans recruitment starts there.
    starts, stops = np.transpose(RISK_INTERVALS)
    recruitment = -landmarks.offset[:, None]
    entry = np.where(recruitment < stops, np.maximum(starts, recruitment), starts)
    row, cause = np.nonzero(has_event & (time > 0) & (time <= stops[-1] + TIME_TOLERANCE))
    interval = np.searchsorted(stops + TIME_TOLERANCE, time[row, cause])
    event_interval = np.full(time.shape, -1, np.int8)
    is_counted = time[row, cause] > entry[row, interval] + TIME_TOLERANCE
    event_interval[row, cause] = np.where(is_counted, interval, -1)

    row, token, years_since = landmarks.list_pairs(timelines)
    horizon = np.minimum(follow_up, AUXILIARY_YEARS) + TIME_TOLERANCE
    code = timelines.code[token]
    pairs = np.flatnonzero((code < auxiliary_count) & (-years_since <= horizon[row]))
    row, code_time = row[pairs], -years_since[pairs]
    is_later = code_time > TIME_TOLERANCE
    return Targets(
        as_tensor(weight[:, None], device),
        as_tensor(follow_up[:, None], device),
        as_tensor(entry, device),
        as_tensor(time, device),
        torch.as_tensor(event_interval, device=device),
        torch.as_tensor(row * auxiliary_count + code[pairs], device=device),
        as_tensor(code_time * is_later, device),
        as_tensor(weight[row] * is_later, device),
    )
