"""Stacking of other models' risks and baseline columns by IPCW logistic regression."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from riskbench import (
    Bools,
    Coefficients,
    Cohort,
    Context,
    Covariates,
    Endpoint,
    Floats,
    History,
    Ints,
    LandmarkCovariates,
    ModelDescription,
    Note,
    Query,
    RiskModel,
    Saveable,
    SavedState,
    TrainingProvenance,
    UserError,
    Window,
    group_windows_by_cutoff,
    interpolate_between_knots,
    list_recalibration_knots,
    require_saveable,
    risk_set,
    select_covariate_columns,
    validate_integer,
    validate_list,
)
from riskbench.metrics import Outcomes
from riskbench.models.cox.tuning import INITIAL_SD, TUNING_STEPS, update_penalties
from riskbench.models.cross_fitting import fit_copy, list_inner_splits, predict_validated

# Prior standard deviations on the log-odds scale: of the intercept, and of each part's weight.
INTERCEPT_SD, WEIGHT_SD = 1.0, 0.3

#: Fitted copies of one part, each with its held-out training rows.
CrossFit = list[tuple[RiskModel, Ints]]


class Stacked(Saveable):
    """logit(risk) = intercept + Σ weight · logit(part's risk) + Σ coefficient · column.

    There is one regression for each endpoint, cut-off and knot of `Recalibration`'s horizon grid.

    Args:
        parts: The models to combine, by name. A single part is recalibrated.
        columns: Baseline columns to add; a trailing `*` matches a prefix.
        folds: Number of folds of the training set in which a part that learns is cross-fitted.

    Raises:
        UserError: If `parts` is empty, a part is not a model of absolute risk, or a setting is
            invalid.
    """

    storage_name = "stacked"
    takes_weights = True

    def __init__(
        self, parts: Mapping[str, RiskModel], columns: Sequence[str] = (), folds: int = 5
    ) -> None:
        if not isinstance(parts, Mapping) or not parts:
            raise UserError(
                f"parts must name at least one model, not {parts!r}. See docs/baselines.md."
            )
        for name, part in parts.items():
            if not isinstance(part, RiskModel):
                raise UserError(
                    f"parts.{name} must be a model, such as '${{models.{name}}}', not {part!r}."
                )
            if part.ranks_only:
                raise UserError(f"parts.{name} only ranks people, and a part must give risks.")
        validate_list("columns", columns, str)
        validate_integer("folds", folds, 2, 100)
        self.parts = dict(parts)
        self.columns = tuple(columns)
        self.folds = folds

    def check(self, layout: Cohort) -> None:
        for pattern in self.columns:
            if not select_covariate_columns([pattern], layout.people.columns):
                raise UserError(f"columns lists {pattern}, which matches no column.")
        for part in self.parts.values():
            part.check(layout)

    def check_people(self, history: History) -> None:
        for part in self.parts.values():
            part.check_people(history)

    def list_saved_fits(self) -> list[TrainingProvenance]:
        return [fit for part in self.parts.values() for fit in part.list_saved_fits()]

    def fit(self, train: Cohort, context: Context) -> None:
        self._endpoints = train.endpoints
        self._covariates = Covariates.learn(train.people, self.columns)
        requested_windows = group_windows_by_cutoff(context.queries)
        horizon_grids = {
            cutoff: list_recalibration_knots(windows)
            for cutoff, windows in requested_windows.items()
        }
        knots = [
            Query(cutoff, knot)
            for cutoff, horizon_grid in horizon_grids.items()
            for knot in horizon_grid
        ]
        context = replace(context, queries=tuple(sorted({*context.queries, *knots})))
        self._fitted_parts: dict[str, RiskModel] = {}
        cross_fits = []
        for completed_count, name in enumerate(self.parts, 1):
            cross_fits.append(self._fit_part(name, train, context))
            context.progress(completed_count / len(self.parts))
        self._coefficients: dict[tuple[Query, str], Floats] = {}
        censoring = LandmarkCovariates(train, context.censoring)
        for cutoff, horizon_grid in horizon_grids.items():
            history = train.history(cutoff)
            log_odds = [
                self._predict_held_out(fits, train, cutoff, horizon_grid) for fits in cross_fits
            ]
            self._fit_horizon_grid(
                train, context, history, horizon_grid, np.stack(log_odds, axis=3), censoring
            )

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        knot = _find_upper_knot(query)
        for name, part in self._fitted_parts.items():
            if reason := part.declines(endpoint, query):
                return f"{name}: {reason}"
            if reason := part.declines(endpoint, knot):
                return f"the stack needs {name} at {knot.window.stop:g} years too: {reason}"
        if (knot, endpoint.name) not in self._coefficients:
            return "no training people with follow-up have a prediction from every part"
        return None

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        remarks = {name: part.remarks(endpoint, query) for name, part in self._fitted_parts.items()}
        return "; ".join(f"{name}: {remark}" for name, remark in remarks.items() if remark) or None

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        return {
            f"{name}: {reason}": people
            for name, part in self._fitted_parts.items()
            for reason, people in part.shortfalls(history).items()
        }

    def measure_input_ages(self, history: History) -> Mapping[str, Floats]:
        ages: dict[str, Floats] = {}
        for name, part in self._fitted_parts.items():
            for input_name, years in part.measure_input_ages(history).items():
                ages[f"{input_name} ({name})" if input_name in ages else input_name] = years
        return ages

    def describe(self) -> ModelDescription:
        parts = {name: part.describe() for name, part in self._fitted_parts.items()}
        method = (
            "A logistic regression of the outcome on the log-odds predicted by its parts"
            + " and on further covariates" * bool(self._covariates.terms)
            + ", with inverse probability of censoring weights, for each endpoint, landmark and "
            f"horizon. Parts that learn from data were cross-fitted in {self.folds} folds of the "
            "training set."
        )
        method += "".join(f" Part {name}: {p.method}" for name, p in parts.items() if p.method)
        description = ModelDescription(method, self._covariates.columns, (), ())
        return description.merge_predictors(parts.values())

    def get_coefficients(self) -> list[Coefficients]:
        covariates, coefficients = self._covariates, []
        for (knot, endpoint), values in self._coefficients.items():
            start, stop = knot.window
            component = f"stack for ({start:g}, {stop:g}] years from landmark {knot.cutoff:g}"
            weights, slopes = np.split(values, [1 + len(self._fitted_parts)])
            slopes = slopes / covariates.scale
            weights = np.append(weights[0] - slopes @ covariates.mean, weights[1:])
            terms = ["(intercept)", *(f"logit({name})" for name in self._fitted_parts)]
            coefficients += [
                Coefficients(endpoint, component, terms, weights, scale="weight"),
                Coefficients(endpoint, component, covariates.names, slopes, scale="log_odds_ratio"),
            ]
        return coefficients + [
            replace(regression, component=f"{name}: {regression.component}")
            for name, part in self._fitted_parts.items()
            for regression in part.get_coefficients()
        ]

    def get_reference_values(self) -> Mapping[str, float | None]:
        parts = self._fitted_parts.values()
        return {name: x for part in parts for name, x in part.get_reference_values().items()}

    def check_saveable(self) -> None:
        for name, part in self.parts.items():
            require_saveable(f"parts.{name}", part)

    def can_predict(self, query: Query) -> bool:
        knot = _find_upper_knot(query)
        return any(fitted == knot for fitted, _ in self._coefficients) and (
            query == knot
            or all(
                isinstance(part, Saveable) and part.can_predict(query)
                for part in self._fitted_parts.values()
            )
        )

    def export_state(self) -> SavedState:
        return {
            "parts": self._fitted_parts,
            "folds": self.folds,
            "endpoints": self._endpoints,
            "covariates": self._covariates,
            "coefficients": self._coefficients,
        }

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        model = cls(state["parts"], folds=state["folds"])
        model._fitted_parts, model._endpoints = state["parts"], state["endpoints"]
        model._covariates, model._coefficients = state["covariates"], state["coefficients"]
        return model

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        knots = list_recalibration_knots(windows)
        all_windows = sorted({*windows, *knots})
        log_odds = [
            self._predict_log_odds(part, history, all_windows)
            for part in self._fitted_parts.values()
        ]
        parts = dict(zip(all_windows, np.moveaxis(np.stack(log_odds, axis=3), 2, 0), strict=True))
        applies = np.column_stack(
            [endpoint.match_sex(history.people) for endpoint in self._endpoints]
        )
        # Between knots, risk follows the shape of the parts' mean curve.
        curve = {window: expit(parts[window].mean(axis=2)) for window in all_windows}
        columns, knot_risks = self._covariates(history.people), {}
        for knot in knots:
            combined = self._combine_parts(Query(history.offset, knot), parts[knot], columns)
            curve[knot][np.isnan(combined)] = np.nan
            # A NaN at a short horizon that a part declines must not propagate to longer ones.
            knot_risks[knot] = np.nan_to_num(expit(combined))
        filled_curve = {window: np.nan_to_num(risk) for window, risk in curve.items()}
        risks = np.stack(interpolate_between_knots(knot_risks, filled_curve, windows), axis=2)
        for column, window in enumerate(windows):
            query = Query(history.offset, window)
            is_missing = np.isnan(curve[window] + curve[_find_upper_knot(query).window])
            risks[is_missing, column] = np.nan
            other_sex = ~applies & [
                not self.declines(endpoint, query) for endpoint in self._endpoints
            ]
            risks[other_sex, column] = 0
        return risks

    def _fit_part(self, name: str, train: Cohort, context: Context) -> CrossFit:
        part, all_rows = self.parts[name], np.arange(len(train))
        if part.learns and not part.takes_weights and np.ptp(train.weights) > 0:
            context.note(f"{name} is fitted without weights.")

        def forward_note(text: str) -> None:
            context.note(Note("{name}: {text}", name=name, text=text))

        self._fitted_parts[name] = fit_copy(part, train, all_rows, context, forward_note)
        if not part.learns:
            return [(self._fitted_parts[name], all_rows)]
        splits = list_inner_splits(train, self.folds, context.seed, "stacked")
        return [(fit_copy(part, train, rows, context), held_out) for rows, held_out in splits]

    def _predict_held_out(
        self, fits: CrossFit, train: Cohort, cutoff: float, windows: Sequence[Window]
    ) -> Floats:
        log_odds = np.empty((len(train), len(self._endpoints), len(windows)))
        for model, rows in fits:
            log_odds[rows] = self._predict_log_odds(
                model, train.take(rows).history(cutoff), windows
            )
        return log_odds

    def _predict_log_odds(
        self, part: RiskModel, history: History, windows: Sequence[Window]
    ) -> Floats:
        risks = predict_validated(part, history, windows, self._endpoints)
        return np.asarray(logit(np.clip(risks, 1e-9, 1 - 1e-6)))

    def _fit_horizon_grid(
        self,
        train: Cohort,
        context: Context,
        history: History,
        horizon_grid: Sequence[Window],
        log_odds: Floats,
        censoring: LandmarkCovariates,
    ) -> None:
        """Fit each knot's regression to `log_odds` (people, endpoints, knots, parts)."""
        columns, cutoff = self._covariates(history.people), history.offset
        for index, endpoint in enumerate(self._endpoints):
            latest_coefficients: dict[float, Floats] = {}
            for column, knot in enumerate(horizon_grid):
                parts = log_odds[:, index, column]
                window = Window(cutoff + knot.start, cutoff + knot.stop)
                has_prediction = np.isfinite(parts.sum(axis=1))
                people = risk_set(train, endpoint, window, context.death, has_prediction)
                rows = people.rows
                outcomes = Outcomes(
                    people.time,
                    people.status,
                    knot.length,
                    train.weights[rows],
                    censoring_covariates=censoring.select_people(rows, window.start),
                )
                # Beyond all follow-up, the previous knot's coefficients are carried forward.
                if not outcomes.undefined_reason:
                    latest_coefficients[knot.start] = _fit_logistic(
                        parts[rows], columns[rows], outcomes
                    )
                if knot.start in latest_coefficients:
                    self._coefficients[Query(cutoff, knot), endpoint.name] = latest_coefficients[
                        knot.start
                    ]

    def _combine_parts(self, knot: Query, parts: Floats, columns: Floats) -> Floats:
        """Return the log-odds (people, endpoints) from `parts` (people, endpoints, parts)."""
        combined = np.full(parts.shape[:2], np.nan)
        for index, endpoint in enumerate(self._endpoints):
            if (coefficients := self._coefficients.get((knot, endpoint.name))) is not None:
                combined[:, index] = (
                    coefficients[0] + np.hstack([parts[:, index], columns]) @ coefficients[1:]
                )
        return combined


def _find_upper_knot(query: Query) -> Query:
    return Query(query.cutoff, list_recalibration_knots([query.window])[-1])


def _fit_logistic(parts: Floats, columns: Floats, outcomes: Outcomes) -> Floats:
    """Return the intercept, the parts' weights and the columns' coefficients, as one vector.

    The IPCW logistic regression is shrunk toward the parts' mean log-odds.
    """
    # Unequal weights are rescaled to sum to the effective sample size.
    weight = outcomes.ipcw * outcomes.ipcw.sum() / (outcomes.ipcw @ outcomes.ipcw)
    part_count = parts.shape[1]
    part_slice, column_slice = slice(1, 1 + part_count), slice(1 + part_count, None)
    # About this centre, the intercept and the weights are nearly independent.
    centre = np.average(parts, axis=0, weights=weight * expit(parts.mean(axis=1)))
    terms = np.column_stack([np.ones(len(parts)), parts - centre, columns])
    sizes = [1, part_count, columns.shape[1]]
    prior = np.repeat([centre.mean(), 1 / part_count, 0], sizes)
    ridge = np.repeat([INTERCEPT_SD, WEIGHT_SD, INITIAL_SD], sizes) ** -2
    coefficients, tuning_count = prior.copy(), 0
    for _ in range(200):
        fitted = expit(terms @ coefficients)
        gradient = (weight * (outcomes.case - fitted)) @ terms - ridge * (coefficients - prior)
        information = (terms.T * (weight * fitted * (1 - fitted))) @ terms
        covariance = np.linalg.inv(information + np.diag(ridge))
        step = covariance @ gradient
        max_step = np.abs(step).max()
        coefficients += step / max(1, max_step)
        if max_step > 1e-3:
            continue
        if not columns.size or tuning_count == TUNING_STEPS:
            break
        ridge[column_slice] = update_penalties(
            ridge[column_slice], coefficients[column_slice], np.diag(covariance)[column_slice]
        )
        tuning_count += 1
    coefficients[0] -= coefficients[part_slice] @ centre
    return coefficients
