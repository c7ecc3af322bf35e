"""Risk sets: the people at risk of an endpoint at the start of a window, and their outcomes."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Literal

import numpy as np

from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.data.endpoint import Endpoint
from riskbench.data.query import Window

DeathHandling = Literal["compete", "censor"]
CENSORED, EVENT, DIED = 0, 1, 2
RECORDS_NOT_STARTED = "records not yet started"


@dataclass(frozen=True, eq=False)
class RiskSet:
    """The people at risk of an endpoint at the start of a window, and their follow-up.

    Attributes:
        rows: Their row indices in the cohort, shape (at_risk_count,).
        time: Years from the window's start to the first of the endpoint, death, the end of
            follow-up and, by default, the window's stop; shape (at_risk_count,).
        status: What happens at `time`: 1 for the endpoint, 2 for competing death, 0 for neither;
            shape (at_risk_count,). A 0 before the window's stop is loss to follow-up.
        exclusion_counts: The number of other people, each under the first reason that applies.
    """

    rows: Ints
    time: Floats
    status: Ints
    exclusion_counts: dict[str, int]


def find_ineligible(cohort: Cohort, endpoint: Endpoint, entry_age: Floats) -> dict[str, Bools]:
    """Return, by reason, a mask of the people not at risk of `endpoint` at `entry_age`.

    All records up to and including `entry_age` count. A person can have several reasons.
    """
    cutoff_age = entry_age + TIME_TOLERANCE
    onset_age, end_age, died = cohort.get_follow_up(endpoint)
    has_exited = end_age <= cutoff_age
    return {
        "other sex": cohort.is_male == (endpoint.sex == "female")
        if endpoint.sex
        else np.zeros_like(has_exited),
        "dead": has_exited & died,
        "not observed": has_exited & ~died,
        # A missing start_age is never after recruitment, so no risk set depends on its estimate.
        RECORDS_NOT_STARTED: cohort.column("start_age") > cutoff_age,
        "already diagnosed": onset_age <= cutoff_age,
        "excluding code": cohort.exclusions.ages_at(endpoint.name) <= cutoff_age,
    }


def is_eligible(cohort: Cohort, endpoint: Endpoint, entry_age: Floats) -> Bools:
    """Return a mask of the people at risk of `endpoint` at `entry_age`.

    `entry_age` is in years, with shape (..., person_count). The mask has the same shape.
    """
    return ~reduce(or_, find_ineligible(cohort, endpoint, entry_age).values())


def risk_set(
    cohort: Cohort,
    endpoint: Endpoint,
    window: Window,
    death: DeathHandling = "compete",
    among: Bools | None = None,
    *,
    truncate: bool = True,
) -> RiskSet:
    """Return the people at risk of `endpoint` at the start of `window`, with their outcomes.

    A person is at risk if they are of the endpoint's sex, alive, under observation, and free of the
    endpoint and its `exclude` codes. A diagnosis on the day of death is an event. Follow-up is
    censored at the end of the endpoint's sources, and at the stop of `window`.

    Args:
        cohort: The people, with complete follow-up.
        endpoint: One of `cohort.endpoints`.
        window: The outcome window, in years after recruitment.
        death: `compete` treats death as a competing event, and `censor` as censoring.
        among: A mask of the people to consider, shape (person_count,). None selects all.
        truncate: If False, follow-up continues after the window, with its later events and deaths.
    """
    entry_age = cohort.column("recruitment_age") + window.start
    is_at_risk = np.ones(len(cohort), dtype=bool) if among is None else among.copy()
    exclusion_counts = {}
    for reason, is_excluded in find_ineligible(cohort, endpoint, entry_age).items():
        exclusion_counts[reason] = int(np.count_nonzero(is_at_risk & is_excluded))
        is_at_risk &= ~is_excluded
    rows = np.flatnonzero(is_at_risk)
    onset_age, end_age, died = cohort.get_follow_up(endpoint)
    onset_age, has_competing_event = onset_age[rows], died[rows] & (death == "compete")
    status = np.where(np.isfinite(onset_age), EVENT, np.where(has_competing_event, DIED, CENSORED))
    # Rounding restores the ties between people that subtracting their ages breaks.
    time = np.round(np.minimum(onset_age, end_age[rows]) - entry_age[rows], 9)
    time[np.abs(time - window.length) <= TIME_TOLERANCE] = window.length
    if truncate:
        status[time > window.length] = CENSORED
        time = np.minimum(time, window.length)
    return RiskSet(rows, time, status.astype(np.int8), exclusion_counts)
