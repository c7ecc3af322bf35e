"""The default ALADYNOULLI estimator, which integrates λ out for calibrated risks.

A fit has three stages: stochastic variational inference for the signatures (`training`), Poisson
regression for the direct effects (`direct_fit`), and recalibration.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from riskbench import (
    Bools,
    Coefficients,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    ModelDescription,
    Note,
    Query,
    Recalibration,
    UserError,
    Window,
    match_patterns,
    select_measurement_names,
    summarize_measurements,
    validate_choice,
    validate_integer,
    validate_list,
    validate_number,
)
from riskbench.models.aladynoulli import training
from riskbench.models.aladynoulli.direct_effects import DirectEffects
from riskbench.models.aladynoulli.direct_fit import fit_direct_effects
from riskbench.models.aladynoulli.direct_terms import DirectTerms
from riskbench.models.aladynoulli.elbo import build_minibatches
from riskbench.models.aladynoulli.estimator import Estimator
from riskbench.models.aladynoulli.layout import EstimatorSettings, ModelLayout, shuffle_cohort
from riskbench.models.aladynoulli.population import Population
from riskbench.models.aladynoulli.predictor import DrawCounts, Predictor
from riskbench.models.aladynoulli.records import RiskRecords, get_endpoint_sexes
from riskbench.models.aladynoulli.storage import FitDescription, StoredFit
from riskbench.models.torch_tools.tensors import as_tensor


class Aladynoulli(Estimator):
    """ALADYNOULLI by variational inference, with competing death and recalibration.

    Args:
        signatures: Number of disease signatures, excluding the healthy one. None selects a quarter
            of the disease count, from 4 to 20.
        covariates: Baseline columns; a trailing `*` matches a prefix.
        min_cases: Minimum number of training people with a code for it to be modelled.
        ages: Bounds of the age grid in years. None takes them from the training set.
        band_years: Width of an age band, in years.
        max_epochs: Maximum number of epochs before learning-rate decay.
        tolerance: Convergence threshold on the ELBO's gain per epoch, person and disease. With 0,
            all `max_epochs` run.
        direct_effects: Whether covariates and earlier diagnoses also act directly on endpoints.
        recalibrate: Whether to recalibrate risks by endpoint and query.
        weighted: Whether to fit with the run's sampling weights.
        measurements: Repeated measurements for the direct effects; a trailing `*` matches a prefix.

    Raises:
        UserError: If a setting is invalid.
    """

    storage_name = published_name = "aladynoulli"
    population: Population
    recalibration: Recalibration | None

    def __init__(
        self,
        signatures: int | None = None,
        covariates: Sequence[str] = ("sex", "prs_*", "pc_*", "family_history*"),
        min_cases: int = 5,
        ages: Sequence[float] | None = None,
        band_years: int = 4,
        max_epochs: int = 200,
        tolerance: float = 7e-5,
        direct_effects: bool = True,
        recalibrate: bool = True,
        weighted: bool = True,
        measurements: Sequence[str] | str = (),
    ) -> None:
        self.settings = EstimatorSettings(signatures, covariates, min_cases, ages)
        validate_integer("band_years", band_years, 1, 20)
        validate_integer("max_epochs", max_epochs)
        validate_number("tolerance", tolerance)
        validate_choice("direct_effects", direct_effects, (True, False))
        validate_choice("recalibrate", recalibrate, (True, False))
        validate_choice("weighted", weighted, (True, False))
        self.measurements = [measurements] if isinstance(measurements, str) else measurements
        validate_list("measurements", self.measurements, str)
        if self.measurements and not direct_effects:
            raise UserError(
                f"measurements=[{','.join(self.measurements)}] needs direct_effects=true, since "
                "measurements enter the model only through the direct effects."
            )
        self.takes_weights, self.direct_effects = weighted, direct_effects
        self.band_years, self.recalibrate = band_years, recalibrate
        self.max_epochs, self.tolerance = max_epochs, tolerance

    @property
    def psi(self) -> Tensor:
        return self.population.diseases.psi[:-1]

    def check(self, layout: Cohort) -> None:
        super().check(layout)
        select_measurement_names(self.measurements, layout.measurements.names)

    def fit(self, train: Cohort, context: Context) -> None:
        """Fit the signatures, the direct effects and the recalibration to `train`."""
        train = shuffle_cohort(self._estimate_start_ages(train), context.seed)
        layout = ModelLayout.from_cohort(train, self.settings, self.band_years)
        self.description = FitDescription.from_cohort(layout, train, context)
        self._note_omitted_follow_up(train, context)
        stop = self.settings.compute_stop_ages(train)
        diagnoses = layout.build_records(train, stop, _has_died(train, stop))
        onsets = RiskRecords.from_people(train.people, train.onsets, stop, layout.bands)
        onsets = onsets.filter_by_sex(get_endpoint_sexes(train.endpoints))
        self._endpoints_with_cases = (
            onsets.events.filter_entries(onsets.is_incident).drop_rare_names().names
        )
        weight = train.weights / train.weights.mean()

        self.population = population = Population(layout, len(train.endpoints))
        population.initialize_parameters(
            layout, train.endpoints, diagnoses, onsets, weight, context.seed
        )
        batches = build_minibatches(
            population.to(context.device),
            diagnoses.filter_by_sex(population.allowed),
            onsets,
            layout.covariates(train.people),
            weight,
            layout.bands,
            training.choose_batch_count(len(train)),
        )
        self.convergence = training.train_population(
            population, batches, self.max_epochs, self.tolerance, context.seed, context.progress
        )
        del batches
        if self.tolerance and not self.convergence.converged:
            context.note(Note("The fit did not converge within max_epochs={n}.", n=self.max_epochs))
        self.predictor = self._build_predictor(DrawCounts())
        optimism: Floats = np.zeros((len(train), 1))
        if self.direct_effects:
            terms = DirectTerms.learn(
                layout, train, self.measurements, population.compute_membership()
            )
            population.direct = DirectEffects(terms, len(train.endpoints)).to(context.device)
            optimism = fit_direct_effects(self.predictor, train, self.settings.max_age, weight)
        ids = pd.Index(train.people["id"])

        def predict_leave_one_out(history: History, windows: Sequence[Window]) -> Floats:
            person_optimism = optimism[ids.get_indexer(pd.Index(history.people["id"]))]
            return self.predictor.predict_risks(history, windows, person_optimism)

        self.recalibration = (
            Recalibration.learn(predict_leave_one_out, train, context) if self.recalibrate else None
        )

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        """Return absolute risks of shape (people, endpoints, windows)."""
        history = self._fill_start_ages(history)
        if self.recalibration is None:
            return self.predictor.predict_risks(history, windows)
        return self.recalibration.predict(self.predictor.predict_risks, history, windows)

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        return (
            None
            if endpoint.name in self._endpoints_with_cases
            else "no incident cases in the training set"
        )

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        names = self.population.direct.terms.measurements.measurements
        counts = summarize_measurements(history, names).value_count
        return {
            **super().shortfalls(history),
            **{
                f"has no {name} by the cut-off; predicted as unmeasured": name_counts == 0
                for name, name_counts in zip(names, counts.T, strict=True)
            },
        }

    def describe(self) -> ModelDescription:
        direct = self.population.direct
        method = (
            "ALADYNOULLI (Urbut et al.), a Bayesian model of the age-specific hazards of all "
            "diseases through shared latent signatures, fitted by variational inference. Risks "
            "were averaged over each person's posterior, given their earlier diagnoses. Missing "
            "covariates were imputed with the training mean."
        )
        if direct.is_fitted:
            method += (
                " Direct effects of the predictors on each cause-specific hazard were estimated by "
                "landmark Poisson regression, with the signatures' hazard as offset and an "
                "empirical-Bayes shrinkage prior."
            )
        if self.recalibration is not None:
            method += " Risks were recalibrated by logistic regression in the training set."
        return ModelDescription(
            method,
            self.layout.covariates.columns,
            self.layout.diseases,
            direct.terms.measurements.measurements,
        )

    def get_coefficients(self) -> list[Coefficients]:
        """Return the direct effects of each endpoint that has cases and of death, and then Γ."""
        direct = self.population.direct
        names = [endpoint.name for endpoint in self.description.endpoints]
        regressions = direct.get_coefficients(names) if direct.is_fitted else []
        fitted_names = {"", *self._endpoints_with_cases}
        return [
            *(regression for regression in regressions if regression.endpoint in fitted_names),
            *super().get_coefficients(),
        ]

    def can_predict(self, query: Query) -> bool:
        return self.recalibration is None or self.recalibration.can_recalibrate(query)

    @classmethod
    def from_stored(cls, stored: StoredFit, device: str, unrecorded: Collection[str] = ()) -> Self:
        model, description = cls(), stored.description
        model.description, model._endpoints_with_cases = (
            description,
            tuple(stored.details["endpoints_with_cases"]),
        )
        model._restore_record_start(stored)
        model.population = population = Population(description.layout, len(description.endpoints))
        terms = DirectTerms(description.layout, **stored.details.get("direct_terms", {}))
        population.direct = DirectEffects(terms, len(description.endpoints))
        population.load_state_dict(stored.tensors)
        is_recorded = as_tensor(~match_patterns(unrecorded, description.layout.diseases))
        population.diseases.sex_factor[:, :-1] *= is_recorded
        population.to(device)
        model.predictor = model._build_predictor(DrawCounts(*stored.details["draws"]))
        model.recalibration = None
        if (lines := stored.details["recalibration"]) is not None:
            model.recalibration = Recalibration(
                {(cutoff, Window(*knot)): np.array(line) for cutoff, knot, line in lines}
            )
        return model

    def _get_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        hazards = self.population.diseases
        return hazards.compute_phi()[:, :-1], hazards()[:, :, :-1], self.population.loadings.gamma

    def _build_records(self, cohort: Cohort, stop: Floats) -> RiskRecords:
        return self.layout.build_records(cohort, stop, _has_died(cohort, stop)).filter_by_sex(
            self.population.allowed
        )

    def _make_theta_function(self) -> Callable[[RiskRecords, Floats], Tensor]:
        return self.predictor.compute_mean_theta

    def _get_details(self) -> dict[str, Any]:
        lines = self.recalibration and [
            (*key, line) for key, line in self.recalibration.coefficients.items()
        ]
        return {
            "endpoints_with_cases": self._endpoints_with_cases,
            "recalibration": lines,
            "draws": self.predictor.draw_counts,
            "direct_terms": self.population.direct.terms.to_state(),
        }

    def _build_predictor(self, draws: DrawCounts) -> Predictor:
        description = self.description
        return Predictor(
            description.layout,
            self.population,
            description.death == "compete",
            description.seed,
            draws,
        )


def _has_died(cohort: Cohort, stop: Floats) -> Bools:
    return cohort.people["died"].to_numpy(bool) & (cohort.column("end_age") <= stop)
