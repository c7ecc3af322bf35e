"""A risk model by cause-specific Cox regression on baseline covariates."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, Self, get_args

import numpy as np

from riskbench import (
    Bools,
    Coefficients,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    ModelDescription,
    Query,
    Saveable,
    SavedState,
    Window,
    parallel,
    validate_choice,
    validate_list,
    validate_number,
)
from riskbench.models.cox.baseline import build_step_baseline, fit_smooth_baseline
from riskbench.models.cox.design import (
    FAMILY_HISTORY,
    CoxDesign,
    resolve_shared_columns,
    select_family_history,
)
from riskbench.models.cox.follow_up import build_follow_up
from riskbench.models.cox.likelihood import AgeFollowUp, PartialLikelihood, Ties
from riskbench.models.cox.risk import (
    MIN_PEOPLE_PER_THREAD,
    Cause,
    CauseSpecificHazard,
    compute_absolute_risks,
    compute_relative_hazard,
)
from riskbench.models.cox.solver import CoxFit, fit_cox

BaselineShape = Literal["smooth", "step"]
ScoreType = Literal["risk", "linear_predictor"]

# A standard normal prior on each standardised coefficient, for likelihoods without a maximum.
FALLBACK_RIDGE = 1.0
CAUSES = ("event", "death")
BASELINE_LABELS = {"smooth": "a penalised spline in age", "step": "a step function of age"}


class Cox(Saveable):
    """Cause-specific Cox models of each endpoint and of death, with age as the time scale.

    People enter at recruitment, or when their records start if that is later.

    Args:
        covariates: Baseline columns; a trailing `*` matches a prefix. `family_history` selects the
            endpoint-specific column, else the general one, else nothing.
        baseline: "smooth" for a spline hazard in age, or "step" for a jump at each event, as in R.
        ties: "efron" or "breslow".
        ridge: The penalty is `ridge` / 2 times the sum of squared standardised coefficients.
        score: "risk" for absolute risk, or "linear_predictor", which ignores age and only ranks.
        weighted: Whether to fit with the run's sampling weights.
    """

    storage_name = "cox"

    def __init__(
        self,
        covariates: Sequence[str] = ("sex", FAMILY_HISTORY),
        baseline: BaselineShape = "smooth",
        ties: Ties = "efron",
        ridge: float = 0.0,
        score: ScoreType = "risk",
        weighted: bool = True,
    ) -> None:
        validate_list("covariates", covariates, str)
        validate_choice("baseline", baseline, get_args(BaselineShape))
        validate_choice("ties", ties, get_args(Ties))
        validate_number("ridge", ridge)
        validate_choice("score", score, get_args(ScoreType))
        validate_choice("weighted", weighted, (True, False))
        self.takes_weights = weighted
        self.covariates = tuple(covariates)
        self.baseline = baseline
        self.ties = ties
        self.ridge = float(ridge)
        self.ranks_only = score == "linear_predictor"

    def check(self, layout: Cohort) -> None:
        resolve_shared_columns(self.covariates, layout.people)

    def fit(self, train: Cohort, context: Context) -> None:
        self._endpoints = train.endpoints
        self._design = CoxDesign.learn(train.people, self.covariates, train.endpoints)
        self._hazards: dict[str, list[CauseSpecificHazard]] = {}
        warning_endpoints: dict[str, list[str]] = defaultdict(list)
        for endpoint in train.endpoints if FAMILY_HISTORY in self.covariates else ():
            if not select_family_history(self.covariates, train.people, endpoint):
                warning_endpoints["no family history column, so none is used"].append(endpoint.name)
        unmatched = (
            pattern
            for pattern in self.covariates
            if not resolve_shared_columns([pattern], train.people)
        )
        self._missing_column_notes = [
            f"no {pattern} column, so none is used"
            for pattern in unmatched
            if pattern != FAMILY_HISTORY
        ]
        for warning in self._missing_column_notes:
            warning_endpoints[warning] = [endpoint.name for endpoint in train.endpoints]
        competing = not self.ranks_only and context.death == "compete"
        fit = partial(self._fit_endpoint, train, self._design(train.people), competing)
        endpoint_count = len(train.endpoints)
        with parallel(min(endpoint_count, len(train) // MIN_PEOPLE_PER_THREAD)) as map_parallel:
            for index, (hazards, warnings) in enumerate(map_parallel(fit, range(endpoint_count))):
                self._hazards[train.endpoints[index].name] = hazards
                for warning in warnings:
                    warning_endpoints[warning].append(train.endpoints[index].name)
                context.progress((index + 1) / endpoint_count)
        for warning, names in warning_endpoints.items():
            distinct = list(dict.fromkeys(names))
            affects_all = len(distinct) == len(train.endpoints)
            context.note(
                f"For {'every endpoint' if affects_all else ', '.join(distinct)}: {warning}."
            )

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        return None if self._hazards[endpoint.name] else "no events among the training people"

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        return "; ".join(self._missing_column_notes) or None

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        get_terms = self._design(history.people)

        def get_causes(index: int) -> list[Cause]:
            x = get_terms(index)
            return [
                hazard.apply_predictor(x.dot)
                for hazard in self._hazards[self._endpoints[index].name]
            ]

        if not self.ranks_only:
            return compute_absolute_risks(history, windows, self._endpoints, get_causes)
        scores = np.full((len(history), len(self._endpoints), len(windows)), np.nan)
        for index, endpoint in enumerate(self._endpoints):
            for _, odds in get_causes(index):
                scores[:, index].T[:] = odds / (1 + odds) * endpoint.match_sex(history.people)
        return scores

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        return self._design.shared.describe_unknown_levels(history.people)

    def can_predict(self, query: Query) -> bool:
        return True

    def describe(self) -> ModelDescription:
        estimand = (
            "Its linear predictor ranks people, and ignores age."
            if self.ranks_only
            else f"The baseline hazard was {BASELINE_LABELS[self.baseline]}."
        )
        penalty = f" The ridge penalty was {self.ridge:g}." if self.ridge else ""
        method = (
            "Cause-specific Cox proportional hazards regression for each endpoint, with age as "
            f"the time scale, delayed entry and {self.ties.title()}'s method for ties.{penalty} "
            f"{estimand} Missing covariates were imputed with the training mean."
        )
        if any(covariates.terms for covariates in self._design.family_history):
            method += " Each endpoint's regression used only its own family history."
        return ModelDescription(method, self._design.columns, (), ())

    def get_coefficients(self) -> list[Coefficients]:
        coefficients = []
        for index, endpoint in enumerate(self._endpoints):
            terms, scales = self._design.get_term_names(index), self._design.get_term_scales(index)
            for cause, hazard in zip(CAUSES, self._hazards[endpoint.name], strict=False):
                errors = None if hazard.standard_errors is None else hazard.standard_errors / scales
                # A term that was left out has a coefficient of exactly 0.
                values = np.where(hazard.coef == 0, np.nan, hazard.coef / scales)
                coefficients.append(Coefficients(endpoint.name, cause, terms, values, errors))
        return coefficients

    def export_state(self) -> SavedState:
        return {
            "settings": {
                "covariates": self.covariates,
                "baseline": self.baseline,
                "ties": self.ties,
                "ridge": self.ridge,
                "score": "linear_predictor" if self.ranks_only else "risk",
            },
            "endpoints": self._endpoints,
            "design": vars(self._design),
            "hazards": {
                name: [hazard.to_state() for hazard in hazards]
                for name, hazards in self._hazards.items()
            },
            "missing_column_notes": self._missing_column_notes,
        }

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        model = cls(**state["settings"])
        model._endpoints, model._design = state["endpoints"], CoxDesign(**state["design"])
        model._missing_column_notes = state["missing_column_notes"]
        model._hazards = {
            name: list(map(CauseSpecificHazard.from_state, hazards))
            for name, hazards in state["hazards"].items()
        }
        return model

    def _fit_endpoint(
        self, train: Cohort, get_terms: Callable[[int], Floats], competing: bool, index: int
    ) -> tuple[list[CauseSpecificHazard], list[str]]:
        """Return the hazards of the endpoint and of death, where observed, and any warnings."""
        endpoint, hazards, warnings = train.endpoints[index], [], []
        rows, causes = build_follow_up(train, endpoint)
        if not causes["event"].event.any():
            return [], []
        x = get_terms(index)[rows]
        for cause in CAUSES if competing else CAUSES[:1]:
            if causes[cause].event.any():
                fit = self._fit_coefficients(x, causes[cause])
                hazards.append(self._build_hazard(fit, causes[cause]))
                warnings += self._list_warnings(
                    fit, cause, self._design.get_term_names(index), endpoint
                )
            else:
                warnings.append("no deaths in training, so death does not compete")
        return hazards, warnings

    def _fit_coefficients(self, x: Floats, follow_up: AgeFollowUp) -> CoxFit:
        likelihood = PartialLikelihood(x, follow_up, self.ties)
        fit = fit_cox(likelihood, self.ridge)
        if fit.converged or self.ridge >= FALLBACK_RIDGE:
            return fit
        return fit_cox(likelihood, FALLBACK_RIDGE)

    def _build_hazard(self, fit: CoxFit, follow_up: AgeFollowUp) -> CauseSpecificHazard:
        likelihood, coef = fit.likelihood, fit.point.coef
        baseline = fit_smooth_baseline(follow_up, compute_relative_hazard(likelihood.x @ coef))
        if self.baseline == "step":
            steps = likelihood.compute_baseline_steps(fit.point)
            baseline = build_step_baseline(likelihood.event_ages, steps, outside=baseline)
        errors = None
        if fit.converged and not fit.ridge:
            errors = fit.compute_standard_errors(robust=bool(np.ptp(follow_up.weight)))
        return CauseSpecificHazard(coef, baseline, errors)

    def _list_warnings(
        self, fit: CoxFit, cause: str, terms: list[str], endpoint: Endpoint
    ) -> list[str]:
        warnings = [
            f"{term} is constant or collinear among those at risk, and is left out"
            for term, estimable in zip(terms, fit.estimable, strict=True)
            if not estimable and not (endpoint.sex and term.startswith("sex="))
        ]
        if fit.ridge != self.ridge:
            warnings.append(
                f"a covariate separates the {cause}s from the rest, so their hazard is fitted "
                f"with ridge={FALLBACK_RIDGE:g}"
            )
        if not fit.converged:
            warnings.append(f"the hazard of {cause} did not converge; look for extreme covariates")
        return warnings
