"""Person-period rows: each person's follow-up for an endpoint, split into intervals."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from riskbench import TIME_TOLERANCE, Cohort, Endpoint, Floats, Ints, UserError, Window, risk_set


class PersonPeriods(NamedTuple):
    """One row per person and interval that they enter at risk. Each array has shape (row_count,).

    Attributes:
        person: The person's row index in the cohort.
        interval: The index of the interval.
        years: The time at risk within the interval.
        status: 1 if the endpoint occurs in the interval, 2 for competing death in it, otherwise 0.
    """

    person: Ints
    interval: Ints
    years: Floats
    status: Ints


def build_person_periods(
    cohort: Cohort,
    endpoint: Endpoint,
    intervals: Sequence[float],
    landmark: float = 0,
    death: Literal["compete", "censor"] = "compete",
) -> PersonPeriods:
    """Split the follow-up of the people at risk of `endpoint` at `landmark` into `intervals`.

    Args:
        cohort: The people, with complete follow-up.
        endpoint: One of `cohort.endpoints`.
        intervals: The end of each interval, inclusive, in years after `landmark`. The first starts
            at 0, and follow-up is censored at the end of the last.
        landmark: Years after recruitment.
        death: Whether death is a competing event or censoring.

    Raises:
        UserError: If `intervals` is empty, or is not positive and increasing.
    """
    validate_intervals(intervals)
    edges = np.array([0, *intervals], float)
    at_risk = risk_set(cohort, endpoint, Window(landmark, landmark + edges[-1]), death)
    row_counts = 1 + np.searchsorted(edges[1:-1], at_risk.time - TIME_TOLERANCE)
    member = np.repeat(np.arange(len(row_counts)), row_counts)
    stops = np.cumsum(row_counts)
    interval = np.arange(len(member)) - (stops - row_counts)[member]
    years = np.minimum(at_risk.time[member], edges[interval + 1]) - edges[interval]
    status = np.zeros(len(member), np.int8)
    status[stops - 1] = at_risk.status
    return PersonPeriods(at_risk.rows[member], interval, years, status)


def validate_intervals(intervals: Sequence[float]) -> None:
    """Raise `UserError` unless `intervals` is a non-empty sequence of positive, increasing ends."""
    if not len(intervals) or not all(start < stop for start, stop in pairwise([0, *intervals])):
        raise UserError(
            f"intervals={list(intervals)} must list the end of each interval in years, positive "
            "and increasing, such as [1,3,6,10]."
        )
