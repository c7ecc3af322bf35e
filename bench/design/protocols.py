"""Constructors of the built-in protocols, each named after its `protocols` setting.

Times are in years unless stated. An argument out of range raises `UserError`.
"""

from collections.abc import Sequence

from riskbench.core.errors import UserError
from riskbench.core.validation import validate_integer, validate_list, validate_number
from riskbench.data.query import Query, Window
from riskbench.data.task import Protocol, Task

MIN_YEARS, MAX_YEARS = 0.001, 100


def recruitment(horizons: Sequence[float] = (1, 10)) -> Protocol:
    """Return one task per horizon in `horizons`: the risk from the history at recruitment."""
    tasks = [
        _build_task(f"recruitment_{horizon:g}y", 0, 0, horizon)
        for horizon in _parse_times("horizons", horizons)
    ]
    return Protocol("recruitment", tuple(tasks))


def static(horizon: float = 10) -> Protocol:
    """Return a task that ranks the 1-year risk at recruitment against outcomes by `horizon`."""
    validate_number("horizon", horizon, MIN_YEARS, MAX_YEARS)
    task = Task(f"static_{horizon:g}y", Window(0, horizon), (Query(0, Window(0, 1)),))
    return Protocol("static", (task,))


def dynamic(years: int = 10) -> Protocol:
    """Return 1-year risk tasks at `years` annual landmarks, starting at recruitment."""
    validate_integer("years", years, 1, MAX_YEARS)
    tasks = [_build_task(f"dynamic_{year}", year, year, year + 1) for year in range(years)]
    return Protocol("dynamic", tuple(tasks), summaries=("median", "pooled"))


def rolling(years: int = 10) -> Protocol:
    """Return a task that compounds `years` 1-year risks, each from an updated history.

    It is not prospective: the later histories overlap the outcome window.
    """
    validate_integer("years", years, 2, MAX_YEARS)
    queries = tuple(Query(year, Window(0, 1)) for year in range(years))
    return Protocol("rolling", (Task(f"rolling_{years}y", Window(0, years), queries),))


def washout_months(
    months: Sequence[float] = (1, 3, 6), horizons: Sequence[float] = (1, 10)
) -> Protocol:
    """Return `recruitment` tasks whose histories end each of `months` before recruitment."""
    tasks = [
        _build_task(f"washout_{washout:g}m_{horizon:g}y", -washout / 12, 0, horizon)
        for washout in _parse_times("months", months)
        for horizon in _parse_times("horizons", horizons)
    ]
    return Protocol("washout_months", tuple(tasks))


def washout_first_year(gap: float = 1, horizon: float = 10) -> Protocol:
    """Return a task for the risk in `(gap, horizon]`, from the history at recruitment."""
    validate_number("gap", gap, 0, MAX_YEARS)
    validate_number("horizon", horizon, MIN_YEARS, MAX_YEARS)
    if horizon < gap + MIN_YEARS:
        raise UserError(f"gap ({gap:g} years) must be shorter than horizon ({horizon:g}).")
    return Protocol("washout_first_year", (_build_task("washout_first_year", 0, gap, horizon),))


def washout_years(
    years: Sequence[float] = (0, 1, 2), landmarks: Sequence[float] = tuple(range(1, 10))
) -> Protocol:
    """Return 1-year risk tasks at `landmarks`, with histories that end `years` earlier."""
    tasks = [
        _build_task(
            f"washout_{washout:g}y_at_{landmark:g}", landmark - washout, landmark, landmark + 1
        )
        for landmark in _parse_times("landmarks", landmarks, minimum=0)
        for washout in _parse_times("years", years, minimum=0)
    ]
    return Protocol("washout_years", tuple(tasks))


def _build_task(name: str, cutoff: float, start: float, stop: float) -> Task:
    """Return a task for `(start, stop]` from the history at `cutoff`, in years after
    recruitment.
    """
    query = Query(cutoff, Window(start - cutoff, stop - cutoff))
    return Task(name, Window(start, stop), (query,))


def _parse_times(name: str, values: Sequence[float], minimum: float = MIN_YEARS) -> list[float]:
    """Validate the list setting `name`, and return its sorted distinct `values`."""
    validate_list(name, values, allow_empty=False)
    for value in values:
        validate_number(f"Each of {name}", value, minimum, MAX_YEARS)
    return sorted(set(values))
