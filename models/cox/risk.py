"""Absolute risk (cumulative incidence) from cause-specific hazards."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from riskbench import Endpoint, Floats, History, SavedState, Window, parallel
from riskbench.models.cox.baseline import BaselineHazard

# Above this many vertices, those within HAZARD_RESOLUTION of cumulative hazard are merged.
MAX_VERTICES = 2000
HAZARD_RESOLUTION = 1e-3
BATCH_SIZE, MIN_PEOPLE_PER_THREAD = 16384, 5000
TINY = 1e-300
# Only extreme covariates reach this cap, and their risk is already 0 or 1.
MAX_LOG_HAZARD = 100.0


@dataclass(frozen=True, eq=False)
class CauseSpecificHazard:
    """A fitted cause-specific hazard: exp(x · `coef`) times the `baseline` hazard.

    `standard_errors` has the shape of `coef`, and is NaN for a term that was left out. It is None
    for a penalised fit.
    """

    coef: Floats
    baseline: BaselineHazard
    standard_errors: Floats | None = None

    def to_state(self) -> SavedState:
        """Return the hazard as part of a model's saved state."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: SavedState) -> Self:
        """Invert `to_state`."""
        return cls(state["coef"], BaselineHazard(**state["baseline"]), state["standard_errors"])

    def apply_predictor(
        self, predictor: Callable[[Floats], Floats], shift: Floats | float = 0
    ) -> "Cause":
        """Return the hazard of people whose linear predictor is `predictor(coef)` + `shift`."""
        return Cause(self.baseline, compute_relative_hazard(predictor(self.coef) + shift))


def compute_relative_hazard(predictor: Floats) -> Floats:
    """Return exp(`predictor`), capped at exp(`MAX_LOG_HAZARD`)."""
    return np.exp(np.minimum(predictor, MAX_LOG_HAZARD))


class Cause(NamedTuple):
    """A cause's `baseline` hazard, and each person's `relative` hazard, shape (people,)."""

    baseline: BaselineHazard
    relative: Floats


def compute_absolute_risks(
    history: History,
    windows: Sequence[Window],
    endpoints: Sequence[Endpoint],
    get_causes: Callable[[int], Sequence[Cause]],
) -> Floats:
    """Compute each endpoint's risk in each window, given being at risk at the window's start.

    Args:
        history: The people, with their ages at the cut-off.
        windows: Intervals in years from the cut-off.
        endpoints: The endpoints. Risk is 0 for people to whom one does not apply.
        get_causes: Maps an endpoint's index to its hazard, followed by that of death if it
            competes. An empty result gives NaN risks.

    Returns:
        Risks of shape (people, endpoints, windows), as float32.
    """
    # Consumers read one window and endpoint at a time, so people are contiguous in memory.
    risks = np.empty((len(windows), len(endpoints), len(history)), np.float32)
    # Looking up the baselines is several times as fast in order of age.
    age_order = np.argsort(history.age)
    ages, inverse_order = history.age[age_order], np.argsort(age_order)

    def fill_endpoint(index: int) -> None:
        causes = [Cause(baseline, relative[age_order]) for baseline, relative in get_causes(index)]
        if not causes:
            risks[:, index] = np.nan
            return
        applies = endpoints[index].match_sex(history.people)
        for row, risk in zip(
            risks[:, index], _iter_window_risks(causes, ages, windows), strict=True
        ):
            np.multiply(risk[inverse_order], applies, out=row, casting="same_kind")

    with parallel(min(len(endpoints), len(history) // MIN_PEOPLE_PER_THREAD)) as map_parallel:
        list(map_parallel(fill_endpoint, range(len(endpoints))))
    return risks.T


def _iter_window_risks(
    causes: Sequence[Cause], ages: Floats, windows: Sequence[Window]
) -> Iterator[Floats]:
    if len(causes) > 1 and not causes[0].baseline.smooth:
        (event, event_ratio), (death, death_ratio) = causes
        integrate_risk = CompetingRisk(event, death)
        yield from (
            integrate_risk(event_ratio, death_ratio, ages + start, ages + stop)
            for start, stop in windows
        )
        return

    @cache
    def compute_cumulative(years: float) -> list[Floats]:
        return [relative * baseline(ages + years) for baseline, relative in causes]

    @cache
    def compute_step(step: Window) -> tuple[Floats, Floats]:
        """Return minus the probability of any cause in `step`, and that of the first cause."""
        event, *death = map(
            np.subtract, compute_cumulative(step.stop), compute_cumulative(step.start)
        )
        log_survival = -TINY - sum(death, event)
        change = np.expm1(log_survival)
        return change, event / log_survival * change

    for window in windows:
        first, *later = window.split_intervals()
        (change, risk), survival = compute_step(first), np.ones(1)
        for step in later:
            survival = survival * (1 + change)
            change, step_risk = compute_step(step)
            risk = risk + survival * step_risk
        yield np.minimum(risk, 1)


class CompetingRisk:
    """The cumulative incidence of the event with death competing, for step baseline hazards.

    It is the integral of overall survival over the event's cumulative hazard. The two cumulative
    baselines trace a piecewise linear path, and on each segment the integral has a closed form.
    A large cohort has too many segments to integrate per person, so short ones are merged. That
    affects only the order of nearby deaths and events: the relative error is below
    `HAZARD_RESOLUTION` × the person's relative hazard of death.
    """

    def __init__(self, event: BaselineHazard, death: BaselineHazard) -> None:
        self._event, self._death = event, death
        ages = np.union1d(event.ages, death.ages)
        total_hazard, vertices = np.unique(event(ages) + death(ages), return_index=True)
        if len(vertices) > MAX_VERTICES:
            crosses = np.diff(total_hazard // HAZARD_RESOLUTION) > 0
            retained = np.append(crosses, True) | np.append(True, crosses)
            total_hazard, vertices = total_hazard[retained], vertices[retained]
        self._total_hazard = total_hazard
        self._event_at, self._death_at = event(ages[vertices]), death(ages[vertices])

    def __call__(
        self, event_ratio: Floats, death_ratio: Floats, start: Floats, stop: Floats
    ) -> Floats:
        """Return the risk over the ages (`start`, `stop`]. All arrays have shape (people,)."""
        risk = np.empty(len(start))
        # People of similar age span similar numbers of segments, and a batch fits in the CPU cache.
        for first in range(0, len(start), BATCH_SIZE):
            rows = slice(first, first + BATCH_SIZE)
            risk[rows] = self._integrate_path(
                event_ratio[rows], death_ratio[rows], start[rows], stop[rows]
            )
        return risk

    def _integrate_path(
        self, event_ratio: Floats, death_ratio: Floats, start: Floats, stop: Floats
    ) -> Floats:
        event, death, final_event = self._event(start), self._death(start), self._event(stop)
        vertex = np.searchsorted(self._total_hazard, event + death, side="right")
        segment_counts = np.searchsorted(self._event_at, final_event) - vertex + 1
        risk, survival = np.zeros(len(start)), np.ones(len(start))
        for offset in range(segment_counts.max()):
            next_event = self._event_at.take(vertex + offset, mode="clip")
            next_death = self._death_at.take(vertex + offset, mode="clip")
            increment = np.maximum(next_event - event, 0)
            hazard = event_ratio * increment
            total = hazard + death_ratio * np.maximum(next_death - death, 0)
            in_window = np.minimum(np.maximum(final_event - event, 0), increment) / (
                increment + TINY
            )
            risk -= survival * hazard / (total + TINY) * np.expm1(-total * in_window)
            survival *= np.exp(-total)
            event, death = next_event, next_death
        return np.minimum(risk, 1)
