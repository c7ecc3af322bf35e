"""The start of records for people whose `start_age` is missing, learned from training people.

Records that begin late leave a change point in the rate of first diagnoses. It is sought on three
time scales: years before recruitment, calendar time and age. Without one, records begin at birth.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.core.hashing import hash_to_uniform
from riskbench.data.events import Events

#: The people column with the date of recruitment in years, such as 2008.5. Readers add it if they
#: have dates and some `start_age` is missing.
CALENDAR_COLUMN = "recruitment_calendar_time"

MAX_PEOPLE = 20_000
#: People without a `start_age` who have fewer diagnoses than this follow those who have one.
MIN_DIAGNOSES = 200
BIN_YEARS, AGE_STRATUM_YEARS, AGE_WINDOW_YEARS = 0.05, 2, 2
#: The rate before a change point over the rate after it, under the alternative hypothesis. Age has
#: the lower ratio, because incidence rises with age in complete records too.
PERIOD_RATE_RATIO, AGE_RATE_RATIO = 0.1, 0.02
MIN_LOG_LIKELIHOOD_RATIO = 12


@dataclass(frozen=True)
class RecordStart:
    """Records begin at the latest of these bounds, and never after recruitment.

    The default is birth. All values are in years, on a grid of `BIN_YEARS`.

    Attributes:
        age: The age before which nothing is recorded.
        lookback: The years before recruitment that records cover. None is no limit.
        calendar_time: The date before which nothing is recorded. None is no limit.
        undated_lookback: Replaces `calendar_time` for people without dates.
    """

    age: float = 0.0
    lookback: float | None = None
    calendar_time: float | None = None
    undated_lookback: float | None = None

    @classmethod
    def from_training_data(cls, people: pd.DataFrame, diagnoses: Events) -> Self:
        """Estimate the bounds from training `people`, with `end_age`, and their `diagnoses`.

        The people without a `start_age` are used if nobody has one or they have `MIN_DIAGNOSES`.
        Otherwise the bounds summarise the given values. Row order has no effect.
        """
        start = people["start_age"].to_numpy(float)
        is_missing = np.isnan(start)
        if not len(people):
            return cls()
        if not is_missing.all() and np.count_nonzero(is_missing[diagnoses.person]) < MIN_DIAGNOSES:
            recruitment = people["recruitment_age"].to_numpy(float)
            return cls._summarize_ages(start[~is_missing], recruitment[~is_missing])
        rows = np.flatnonzero(is_missing)
        order = np.argsort(hash_to_uniform(people["id"].iloc[rows], 0, "record start"))
        rows = rows[order[:MAX_PEOPLE]]
        return cls._find_change_points(people.iloc[rows], diagnoses.take(rows))

    def compute_ages(self, people: pd.DataFrame) -> Floats:
        """Return each person's `start_age`: the given one, or else the one these bounds imply."""
        recruitment = people["recruitment_age"].to_numpy(float)
        start = np.full(len(people), float(self.age))
        if self.lookback is not None:
            start = np.maximum(start, recruitment - self.lookback)
        if self.calendar_time is not None:
            lookback = _get_calendar_times(people) - self.calendar_time
            lookback[np.isnan(lookback)] = self.undated_lookback
            start = np.maximum(start, recruitment - lookback)
        given = people["start_age"].to_numpy(float)
        return np.where(np.isnan(given), np.minimum(start, recruitment), given)

    def fill_ages(self, people: pd.DataFrame, cutoff_ages: Floats | None = None) -> pd.DataFrame:
        """Return `people` with no `start_age` missing, nor later than `cutoff_ages` if given."""
        if not people["start_age"].isna().any():
            return people
        ages = self.compute_ages(people)
        return people.assign(
            start_age=ages if cutoff_ages is None else np.minimum(ages, cutoff_ages)
        )

    def describe_bounds(self) -> str:
        """Return the bounds as words that complete "records begin ..."."""
        if self.lookback == 0:
            return "at recruitment"
        bounds = [f"at age {self.age:.0f}"] if self.age else []
        if self.lookback is not None:
            bounds.append(f"{self.lookback:.1f} years before recruitment")
        if self.calendar_time is not None:
            bounds.append(f"in {int(self.calendar_time)}")
        return " or ".join(bounds or ["at birth"]) + ", whichever is later" * (len(bounds) > 1)

    @classmethod
    def _summarize_ages(cls, start: Floats, recruitment: Floats) -> Self:
        """Return the median age or the median lookback, whichever is closer to `start`."""
        start = np.minimum(start, recruitment)
        age, lookback = np.median(start), np.median(recruitment - start)
        if (
            np.abs(start - age).mean()
            <= np.abs(recruitment - start - lookback).mean() + TIME_TOLERANCE
        ):
            return cls(age=_round_to_grid(age))
        return cls(lookback=_round_to_grid(lookback))

    @classmethod
    def _find_change_points(cls, people: pd.DataFrame, diagnoses: Events) -> Self:
        """Add bounds by decreasing evidence, each judged on the time that the others leave."""
        recruitment = people["recruitment_age"].to_numpy(float)
        end, dates = people["end_age"].to_numpy(float), _get_calendar_times(people)
        # Conditions present at baseline are often dated at recruitment, and are not incident.
        years = diagnoses.age - recruitment[diagnoses.person]
        if not (years < -BIN_YEARS / 2).any():
            return cls(lookback=0.0)
        diagnoses = diagnoses.filter_entries(np.abs(years) > BIN_YEARS / 2)

        def build_observation(bounds: Self) -> _Observation:
            start = bounds.compute_ages(people)
            events = diagnoses.filter_entries(diagnoses.age > start[diagnoses.person])
            return _Observation(start, recruitment, end, events)

        bounds, origins = cls(), {"lookback": -recruitment}
        if not np.isnan(dates).any():
            origins["calendar_time"] = dates - recruitment
        while origins:
            observed = build_observation(bounds)
            points = {scale: _scan_period(observed, origin) for scale, origin in origins.items()}
            scale = max(points, key=lambda name: points[name].log_likelihood_ratio)
            log_likelihood_ratio, time = points[scale]
            if log_likelihood_ratio < MIN_LOG_LIKELIHOOD_RATIO:
                break
            del origins[scale]
            if scale == "lookback":
                bounds = replace(bounds, lookback=max(0.0, -time))
            else:
                lookback = _round_to_grid(max(0.0, float(np.median(dates)) - time))
                bounds = replace(bounds, calendar_time=time, undated_lookback=lookback)
        log_likelihood_ratio, age = _scan_age(build_observation(bounds))
        return (
            bounds if log_likelihood_ratio < MIN_LOG_LIKELIHOOD_RATIO else replace(bounds, age=age)
        )


class _Observation(NamedTuple):
    """Each person's ages at the start of records, recruitment and the end, and their events."""

    start: Floats
    recruitment: Floats
    end: Floats
    events: Events


class _ChangePoint(NamedTuple):
    """`time` ends the first bin with records, so bulk-entered diagnoses in it are prevalent."""

    log_likelihood_ratio: float
    time: float


def _scan_period(observed: _Observation, origin: Floats) -> _ChangePoint:
    """Find the best change point before recruitment on the time scale age + `origin`.

    The likelihood is Poisson, conditional on the number of events in each stratum of age.
    """
    start, recruitment, end, events = observed
    edges = _make_edges(float((start + origin).min()), float((recruitment + origin).max()))
    stratum = (events.age // AGE_STRATUM_YEARS).astype(np.int64)
    event_counts = np.bincount(stratum)
    is_before_recruitment = events.age < recruitment[events.person]
    event_times = np.sort((events.age + origin[events.person])[is_before_recruitment])
    log_likelihood_ratios = np.searchsorted(event_times, edges) * np.log(PERIOD_RATE_RATIO)
    for index in np.flatnonzero(event_counts):
        ages = index * AGE_STRATUM_YEARS, (index + 1) * AGE_STRATUM_YEARS
        entry = np.clip(start, *ages)
        if (total_time := (np.clip(end, *ages) - entry).sum()) > 0:
            time_before = _sum_time_before(
                entry + origin, np.clip(recruitment, *ages) + origin, edges
            )
            log_likelihood_ratios -= event_counts[index] * np.log1p(
                (PERIOD_RATE_RATIO - 1) * time_before / total_time
            )
    return _select_change_point(edges, log_likelihood_ratios)


def _scan_age(observed: _Observation) -> _ChangePoint:
    """Find the best change point in age, comparing `AGE_WINDOW_YEARS` on either side of it."""
    start, recruitment, end, events = observed
    edges = _make_edges(float(start.min()), float(recruitment.max()))
    windows = np.add.outer([-AGE_WINDOW_YEARS, 0, AGE_WINDOW_YEARS], edges)
    counts: Ints = np.diff(np.searchsorted(np.sort(events.age), windows), axis=0)
    person_years = np.diff(_sum_time_before(start, end, windows), axis=0)
    share_before = np.clip(person_years[0] / np.maximum(person_years.sum(0), TIME_TOLERANCE), 0, 1)
    log_likelihood_ratios = counts[0] * np.log(AGE_RATE_RATIO)
    log_likelihood_ratios -= counts.sum(0) * np.log1p((AGE_RATE_RATIO - 1) * share_before)
    return _select_change_point(edges, log_likelihood_ratios)


def _make_edges(first: float, last: float) -> Floats:
    """Return bin edges halfway between grid points, so that round times lie inside a bin."""
    return (np.arange(np.floor(first / BIN_YEARS), np.ceil(last / BIN_YEARS) + 1) - 0.5) * BIN_YEARS


def _select_change_point(edges: Floats, log_likelihood_ratios: Floats) -> _ChangePoint:
    best_index = int(np.argmax(log_likelihood_ratios))
    return _ChangePoint(
        float(log_likelihood_ratios[best_index]),
        _round_to_grid(edges[best_index] + 1.5 * BIN_YEARS),
    )


def _sum_time_before(entry: Floats, exit_time: Floats, edges: Floats) -> Floats:
    """Return the total length of the intervals `(entry, exit_time]` that precedes each edge."""

    def sum_elapsed(times: Floats) -> Floats:
        times = np.sort(times)
        count = np.searchsorted(times, edges)
        return np.asarray(count * edges - np.append(0, np.cumsum(times))[count])

    nonempty = exit_time > entry
    return sum_elapsed(entry[nonempty]) - sum_elapsed(exit_time[nonempty])


def _round_to_grid(years: float | np.floating) -> float:
    return round(round(float(years) / BIN_YEARS) * BIN_YEARS, 6)


def _get_calendar_times(people: pd.DataFrame) -> Floats:
    if CALENDAR_COLUMN not in people:
        return np.full(len(people), np.nan)
    return people[CALENDAR_COLUMN].to_numpy(float)
