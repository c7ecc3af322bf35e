"""Logistic recalibration of any model's risks, on its training people.

Each cut-off and window start has a fixed grid of horizons, the knots, with an intercept and a slope
per endpoint and knot. Between knots, risks are interpolated along the model's uncalibrated risk
curve. So risk is monotone in the horizon, and independent of which other horizons are requested.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.hashing import hash_to_uniform
from riskbench.core.threads import parallel
from riskbench.data.cohort import Cohort
from riskbench.data.eligibility import risk_set
from riskbench.data.history import History
from riskbench.data.query import Query, Window, group_windows_by_cutoff
from riskbench.modeling.landmark_covariates import LandmarkCovariates
from riskbench.modeling.model import Context
from riskbench.modeling.recalibration_line import compute_log_odds, fit_calibration_line

PredictFunction = Callable[[History, Sequence[Window]], Floats]

HORIZON_GRID = (1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 200)
MAX_SAMPLE_SIZE = 30_000
PEOPLE_PER_THREAD = 10_000
IDENTITY_COEFFICIENTS = (0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Recalibration:
    """A fitted logistic recalibration. Build it with `learn`, and apply it with `predict`.

    Attributes:
        coefficients: By (cut-off, knot), the intercepts and slopes on the log-odds scale, shape (2,
            endpoint_count).
    """

    coefficients: dict[tuple[float, Window], Floats]

    @classmethod
    def learn(cls, predict: PredictFunction, train: Cohort, context: Context) -> Self:
        """Fit the recalibration to the outcomes of at most `MAX_SAMPLE_SIZE` training people.

        Args:
            predict: The uncalibrated model, with the signature of `RiskModel.predict`.
            train: The training cohort.
            context: Gives the queries to cover, the seed, and the handling of death and censoring.
        """
        rows = cls.sample_rows(train, context.seed)
        sample = _CalibrationSample(train, rows, context)
        coefficients: dict[tuple[float, Window], Floats] = {}
        for cutoff, windows in group_windows_by_cutoff(context.queries).items():
            knots = list_recalibration_knots(windows)
            fit_endpoint = partial(
                sample.fit_coefficients,
                cutoff,
                knots,
                predict(sample.cohort.history(cutoff), knots),
            )
            with parallel(len(rows) // PEOPLE_PER_THREAD) as parallel_map:
                estimates = np.array(list(parallel_map(fit_endpoint, range(len(train.endpoints)))))
            coefficients |= {
                (cutoff, knot): estimates[:, index].T for index, knot in enumerate(knots)
            }
        return cls(coefficients)

    @staticmethod
    def sample_rows(train: Cohort, seed: int) -> Ints:
        """Return the row indices of `train` that `learn` uses with this `seed`."""
        return np.argsort(hash_to_uniform(train.people["id"], seed, "recalibration"))[
            :MAX_SAMPLE_SIZE
        ]

    def can_recalibrate(self, query: Query) -> bool:
        """Return whether the knots that `query` needs were fitted."""
        return (query.cutoff, _list_knots(query.window)[-1]) in self.coefficients

    def predict(
        self, predict: PredictFunction, history: History, windows: Sequence[Window]
    ) -> Floats:
        """Return recalibrated risks, shape (person_count, endpoint_count, window_count).

        Args:
            predict: The uncalibrated model that was passed to `learn`.
            history: What was known of each person at the cut-off.
            windows: Intervals in years after the cut-off.

        Raises:
            UserError: If the queries given to `learn` do not cover a window at this cut-off.
        """
        for window in windows:
            if not self.can_recalibrate(Query(history.offset, window)):
                raise UserError(
                    f"The model was not recalibrated for the window ({window.start:g}, "
                    f"{window.stop:g}] at {history.offset:g} years after recruitment. Fit it with "
                    "that Query in its Context."
                )
        all_windows = sorted({*windows, *list_recalibration_knots(windows)})
        # Each value has shape (endpoint_count, person_count).
        raw_risks = dict(zip(all_windows, predict(history, all_windows).T, strict=True))
        knot_risks = {
            knot: _apply_coefficients(self.coefficients[history.offset, knot], raw_risks[knot])
            for knot in list_recalibration_knots(windows)
        }
        return np.stack(interpolate_between_knots(knot_risks, raw_risks, windows)).T


def interpolate_between_knots(
    knot_risks: Mapping[Window, Floats], curve: Mapping[Window, Floats], windows: Sequence[Window]
) -> list[Floats]:
    """Interpolate risks between knots, monotonically in the horizon.

    Args:
        knot_risks: The risks at each of `list_recalibration_knots(windows)`. Their running maximum
            over horizons is used.
        curve: Risks of the same shape at the knots and at `windows`. They give the fraction of the
            increase between two knots that each window has reached.
        windows: The windows to return.

    Returns:
        One array of risks per window.
    """
    risks: dict[Window, Floats] = {}
    for knot in sorted(knot_risks):
        lower_knots = _list_knots(knot)[:-1]
        risks[knot] = (
            np.maximum(knot_risks[knot], risks[lower_knots[-1]])
            if lower_knots
            else knot_risks[knot]
        )
    for window in set(windows) - set(risks):
        *lower_knots, upper_knot = _list_knots(window)
        lower_curve, lower_risk = (
            (curve[lower_knots[-1]], risks[lower_knots[-1]]) if lower_knots else (0, 0)
        )
        increase = np.maximum(curve[upper_knot] - lower_curve, 1e-30)
        fraction = np.clip((curve[window] - lower_curve) / increase, 0, 1)
        risks[window] = lower_risk + fraction * (risks[upper_knot] - lower_risk)
    return [risks[window] for window in windows]


def _list_knots(window: Window) -> list[Window]:
    """Return the knots that share the window's start, up to the first that reaches its stop."""
    knot_count = 1 + sum(years < window.length - TIME_TOLERANCE for years in HORIZON_GRID)
    return [Window(window.start, window.start + years) for years in HORIZON_GRID[:knot_count]]


def list_recalibration_knots(windows: Iterable[Window]) -> list[Window]:
    """Return the sorted knots that must be recalibrated to cover `windows`."""
    return sorted({knot for window in windows for knot in _list_knots(window)})


def _apply_coefficients(coefficients: Floats, risks: Floats) -> Floats:
    """Apply each endpoint's intercept and slope to `risks`, of shape (endpoints, people)."""
    recalibrated = np.empty(risks.shape, risks.dtype)
    for (intercept, slope), risk, out in zip(
        coefficients.T.tolist(), risks, recalibrated, strict=True
    ):
        odds = np.exp(np.minimum(intercept + slope * compute_log_odds(risk), 80))
        np.divide(odds * (risk != 0), 1 + odds, out=out)
    return recalibrated


def _extrapolate_line(
    line: tuple[float, float], previous_risk: Floats, risk: Floats
) -> tuple[float, float]:
    """Return the previous knot's `line` for a knot beyond all follow-up, whose risks are `risk`.

    The slope and the mean correction stay the same. With the same intercept instead, a slope below
    1 would shrink the risks toward the shorter horizon's mean.
    """
    intercept, slope = line
    increase = (compute_log_odds(risk) - compute_log_odds(previous_risk))[previous_risk > 0]
    return (intercept + (1 - slope) * float(increase.mean()), slope) if len(increase) else line


class _CalibrationSample:
    """A subsample of the training people, with cases reweighted to the full training set's rate."""

    def __init__(self, train: Cohort, rows: Ints, context: Context) -> None:
        self.cohort, self._death, onsets = train.take(rows), context.death, train.onsets
        self._covariates = LandmarkCovariates(self.cohort, context.censoring)
        self._weight = self.cohort.weights / self.cohort.weights.mean()
        normalized_weights = np.zeros((2, len(train)))
        normalized_weights[0] = train.weights / train.weights.sum()
        normalized_weights[1, rows] = self._weight / len(rows)
        onset_times = onsets.age - train.column("recruitment_age")[onsets.person]
        entries_by_endpoint = (
            np.flatnonzero(onsets.kind == index) for index in range(len(train.endpoints))
        )
        self._onsets = [
            (onset_times[entries], normalized_weights[:, onsets.person[entries]])
            for entries in entries_by_endpoint
        ]

    def fit_coefficients(
        self, cutoff: float, knots: Sequence[Window], risks: Floats, endpoint_index: int
    ) -> list[tuple[float, float]]:
        """Return the (intercept, slope) at each of `knots` for one endpoint."""
        coefficients = []
        for index, knot in enumerate(knots):
            window = Window(cutoff + knot.start, cutoff + knot.stop)
            if len(_list_knots(knot)) == 1:
                at_risk = risk_set(
                    self.cohort,
                    self.cohort.endpoints[endpoint_index],
                    window,
                    self._death,
                    truncate=False,
                )
                knot_coefficients, weight = IDENTITY_COEFFICIENTS, self._weight[at_risk.rows]
                covariates = self._covariates.select_people(at_risk.rows, window.start)
            risk = risks[:, endpoint_index, index][at_risk.rows]
            case_weight = self._compute_case_weight(endpoint_index, window)
            line = fit_calibration_line(risk, at_risk, weight, knot.length, case_weight, covariates)
            if line is None and len(_list_knots(knot)) > 1:
                previous_risk = risks[:, endpoint_index, index - 1][at_risk.rows]
                line = _extrapolate_line(knot_coefficients, previous_risk, risk)
            knot_coefficients = line or knot_coefficients
            coefficients.append(knot_coefficients)
        return coefficients

    def _compute_case_weight(self, endpoint_index: int, window: Window) -> float:
        """Return the training set's case rate over the subsample's, which is noisy if cases are
        few.
        """
        onset_times, normalized_weights = self._onsets[endpoint_index]
        training_rate, sample_rate = normalized_weights @ (
            (onset_times > window.start + TIME_TOLERANCE) & (onset_times <= window.stop)
        )
        return training_rate / sample_rate if sample_rate else 1.0
