"""The time ranges and initial values of a network, from its training people."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from riskbench import TIME_TOLERANCE, Cohort, Floats, match_patterns
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.transformer.batches import Shard, compute_landmark_ranges, get_cause_follow_up
from riskbench.models.transformer.network import BASELINE_SDS, Network, TimeRanges

#: The ranges exclude this fraction of people at each end, where hazards are poorly estimated.
TAIL_FRACTION = 0.005
#: Pseudo-cases that shrink an initial rate ratio toward 1.
PRIOR_CASES = 2.0


def find_time_ranges(train: Cohort) -> TimeRanges:
    """Return the whole years of age, and since recruitment, that the landmarks' follow-up spans."""
    first, stop = compute_landmark_ranges(train)
    min_age = math.floor(np.quantile(train.column("recruitment_age") + first, TAIL_FRACTION))
    max_age = math.ceil(np.quantile(train.column("end_age"), 1 - TAIL_FRACTION))
    max_offset = math.ceil(np.quantile(stop, 1 - TAIL_FRACTION))
    return TimeRanges(min_age, max(max_age, min_age + 1), max(max_offset, 0))


@torch.no_grad()
def initialize_baseline(network: Network, shards: Sequence[Shard]) -> Floats:
    """Start each output at its crude rates, by sex and before or after recruitment.

    Returns:
        The weighted incident cases of each cause, shape (causes,).
    """
    shape, device = network.shape, network.log_rates.device
    cases, years = np.sum([_count_cases(shard, shape.auxiliary_count) for shard in shards], axis=0)
    rates = (cases.sum((0, 1)) + 0.5) / (years.sum((0, 1)) + 1)
    (female, male), (before, after) = (
        np.log((cases.sum(axis) + PRIOR_CASES) / (years.sum(axis) * rates + PRIOR_CASES))
        for axis in (0, 1)
    )
    network.log_rates[:] = as_tensor(np.log(rates) + (female + male) / 2 + after, device)
    terms = list(BASELINE_SDS)
    network.baseline[terms.index("sex")] = as_tensor(male - female, device)
    network.baseline[terms.index("before_recruitment")] = as_tensor(before - after, device)
    cause_cases: Floats = cases.sum((0, 1))[: shape.cause_count]
    return cause_cases


def tie_endpoint_embeddings(
    network: Network, train: Cohort, codes: Sequence[str], case_counts: Floats
) -> None:
    """Give each endpoint the mean embedding of its `codes`, weighted by `case_counts` (codes,)."""
    for shares, endpoint in zip(network.code_shares, train.endpoints, strict=False):
        counts = match_patterns(endpoint.codes, codes) * case_counts
        shares.copy_(as_tensor(counts / max(float(counts.sum()), 1.0), shares.device))


def _count_cases(shard: Shard, auxiliary_count: int) -> Floats:
    """Return the weighted cases and person-years, shape (2, periods, sexes, outputs).

    The periods are before and after recruitment. A code's person-years ignore earlier diagnoses.
    """
    cohort, timelines = shard.cohort, shard.timelines
    first, _ = compute_landmark_ranges(cohort)
    offsets = np.array([first, first.clip(0)])
    entry_ages = timelines.recruitment_age + offsets
    stop_ages = np.array([entry_ages[1], cohort.column("end_age")])
    event_age, exit_age = get_cause_follow_up(cohort)
    sex_weights = np.array([~timelines.is_male, timelines.is_male]) * cohort.weights
    person = np.repeat(np.arange(len(cohort)), np.diff(timelines.starts))
    totals = []
    for entry, stop, at_risk in zip(
        entry_ages, stop_ages, shard.find_at_risk(offsets), strict=True
    ):
        years = (np.minimum(exit_age, stop[:, None]) - entry[:, None]) * at_risk
        is_case = at_risk & (event_age <= stop[:, None] + TIME_TOLERANCE)
        is_incident = (timelines.age > entry[person] + TIME_TOLERANCE) & (
            timelines.age <= stop[person] + TIME_TOLERANCE
        )
        code_cases = [
            np.bincount(timelines.code, weights[person] * is_incident, auxiliary_count)
            for weights in sex_weights
        ]
        code_years = np.outer(sex_weights @ (stop - entry).clip(0), np.ones(auxiliary_count))
        totals.append(
            [
                np.hstack([sex_weights @ is_case, np.array(code_cases)[:, :auxiliary_count]]),
                np.hstack([sex_weights @ years, code_years]),
            ]
        )
    return np.array(totals).swapaxes(0, 1)
