"""The published ALADYNOULLI estimator: MAP under a wide prior, with death as censoring.

Prediction freezes the population parameters and refits λ to the History. Then

    risk_i = 1 − Π_d Π_t (1 − π_idt)^(e_it),

over the endpoint's diseases d, where e_it is the part of year of age t in the window.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from riskbench import (
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    Ints,
    ModelDescription,
    Query,
    Window,
    match_patterns,
    normalize_column_name,
    validate_choice,
    validate_integer,
)
from riskbench.models.aladynoulli.bernoulli_likelihood import (
    MIN_HAZARD,
    MIN_SURVIVAL,
    BernoulliLikelihood,
)
from riskbench.models.aladynoulli.estimator import Estimator
from riskbench.models.aladynoulli.layout import EstimatorSettings, ModelLayout, shuffle_cohort
from riskbench.models.aladynoulli.paper_initialization import InitialValues, compute_initial_values
from riskbench.models.aladynoulli.paper_objective import PaperPopulation
from riskbench.models.aladynoulli.paper_training import (
    PaperTraining,
    refit_lambdas,
    sample_refit_offset,
)
from riskbench.models.aladynoulli.records import RiskRecords, get_endpoint_sexes
from riskbench.models.aladynoulli.storage import FitDescription, StoredFit
from riskbench.models.aladynoulli.tile import TILE_SIZE, Tile
from riskbench.models.torch_tools.tensors import as_tensor, compute_softmax
from riskbench.models.torch_tools.workers import limit_torch_threads, open_thread_pool

#: Saved fits of these formats refit λ from its prior mean, with this floor on π.
LEGACY_FORMATS, LEGACY_MIN_HAZARD = (1, 2), 1e-12
#: The standard polygenic scores that UK Biobank added after the paper's 36.
LATER_SCORES = frozenset({"prs_rhr", "prs_tch", "prs_ttg"})


class AladynoulliPaper(Estimator):
    """ALADYNOULLI as published.

    Args:
        signatures: Number of disease signatures, excluding the healthy one. None selects a quarter
            of the disease count, from 4 to 20.
        covariates: Baseline columns; a trailing `*` matches a prefix, except in `LATER_SCORES`.
        min_cases: Minimum number of training people with a code for it to be modelled.
        ages: Bounds of the age grid in years. None takes them from the training set.
        epochs: Number of full-batch Adam steps, in the fit and in each prediction.
        weighted: Whether to weight the likelihood by the run's sampling weights.
        max_pcs: How many principal components a prefix in `covariates` selects, in numeric order.
            None selects all.

    Raises:
        UserError: If a setting is invalid.
    """

    storage_name = published_name = "aladynoulli_paper"
    population: PaperPopulation
    #: The floor on π in the loss that refits λ.
    _min_hazard = MIN_HAZARD

    def __init__(
        self,
        signatures: int | None = None,
        covariates: Sequence[str] = ("sex", "prs_*", "pc_*"),
        min_cases: int = 1,
        ages: Sequence[float] | None = None,
        epochs: int = 200,
        weighted: bool = True,
        max_pcs: int | None = 10,
    ) -> None:
        self.settings = EstimatorSettings(signatures, covariates, min_cases, ages, max_pcs)
        validate_integer("epochs", epochs)
        validate_choice("weighted", weighted, (True, False))
        self.epochs, self.takes_weights = epochs, weighted

    @property
    def psi(self) -> Tensor:
        return self.population.psi

    def fit(self, train: Cohort, context: Context) -> None:
        """Fit each batch from the first batch's initial values, and average the parameters."""
        train = self._estimate_start_ages(self._drop_later_scores(train))
        self._note_omitted_follow_up(train, context)
        labels = np.zeros(len(train), dtype=int) if context.batches is None else context.batches
        batch_ids = np.unique(labels).tolist()
        batches = [train.take(np.flatnonzero(labels == batch_id)) for batch_id in batch_ids]
        self.initialize_fit(batches[0], context)
        # Concurrent folds share these fits, so each starts after its held-out batch.
        held_out_batch = min(set(range(len(batch_ids) + 1)) - set(batch_ids))
        fits: dict[int, dict[str, Floats]] = {}
        for index in np.roll(np.arange(len(batch_ids)), -held_out_batch).tolist():

            def report_progress(fraction: float) -> None:
                context.progress((len(fits) + fraction) / len(batch_ids))

            fit = partial(self._fit_batch, batches[index], context, report_progress)
            # A batch has the same people in every fold that trains on it. A plain fold has not.
            # Their estimated start ages may differ by fold, so the key has a digest of those.
            start_ages = [batches[batch_index].column("start_age") for batch_index in (0, index)]
            digest = hashlib.sha256(np.concatenate(start_ages).tobytes()).hexdigest()
            key = (
                f"batch {batch_ids[index]} from the start of batch {batch_ids[0]}, "
                f"start ages {digest}"
            )
            fits[index] = fit() if context.batches is None else context.memo(key, fit)
        self.description = FitDescription.from_cohort(self.layout, train, context)
        self.population = PaperPopulation(self._initial_values, self.layout.bands).to(
            context.device
        )
        for key, parameter in self.population.named_parameters():
            parameter.data.copy_(
                torch.as_tensor(np.mean([fits[k][key] for k in sorted(fits)], axis=0))
            )
        self.population.refit_offset.copy_(
            sample_refit_offset(self.layout.bands, self.layout.signatures + 1, context.seed)
        )
        self._min_hazard = MIN_HAZARD

    @threadpool_limits.wrap(limits=1)
    def initialize_fit(self, first_batch: Cohort, context: Context) -> None:
        """Derive the layout and the initial values that all batches share from `first_batch`."""
        first_batch = shuffle_cohort(first_batch, context.seed)
        layout = ModelLayout.from_cohort(first_batch, self.settings, band_years=1)
        self.description = FitDescription.from_cohort(layout, first_batch, context)
        self._initial_values = compute_initial_values(
            *self._build_inputs(first_batch), layout.bands, layout.signatures, context.seed
        )

    @limit_torch_threads()
    @threadpool_limits.wrap(limits=1)
    def start_training(self, batch: Cohort, context: Context) -> PaperTraining:
        """Return the training state of `batch` before its first epoch, after `initialize_fit`."""
        records, covariates, weight = self._build_inputs(shuffle_cohort(batch, context.seed))
        bands, records = self.layout.bands, records.filter_by_sex(self._initial_values.allowed)
        population = PaperPopulation(self._initial_values, bands).to(context.device)
        return PaperTraining.from_records(
            population, records, covariates, weight, bands, context.seed
        )

    @torch.no_grad()
    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        """Return net risks of shape (people, endpoints, windows)."""
        history = self._fill_start_ages(history)
        layout, bands, device = self.layout, self.layout.bands, self.population.phi.device
        endpoints, allowed = self.description.endpoints, self.population.allowed
        membership = np.array(
            [match_patterns(endpoint.codes, layout.diseases) for endpoint in endpoints]
        )
        disease_indices = np.flatnonzero(membership.any(0))
        infer_theta = self._make_theta_function()
        with limit_torch_threads():
            hazards = [
                table[:, disease_indices.tolist()].double()
                for table in self.population.compute_hazards()
            ]
        covariates, ages = layout.covariates(history.people), history.age
        records = layout.build_records(history, ages).filter_by_sex(allowed.bool().cpu().numpy())

        risks = np.empty((len(history), len(membership), len(windows)), dtype=np.float32)
        membership_by_sex = as_tensor(
            get_endpoint_sexes(endpoints)[:, :, None] * membership[:, disease_indices], device
        )

        @torch.no_grad()
        def predict_tile(tile: tuple[Ints, RiskRecords]) -> None:
            people, tile_records = tile
            hazard = (
                infer_theta(tile_records, covariates[people]) @ hazards[tile_records.sex[0]].mT
            ).float()
            log_survival = hazard.clamp_(max=1 - MIN_SURVIVAL).neg_().log1p_().transpose(0, 1)
            starts, stops = (np.add.outer(ages[people], ends) for ends in np.transpose(windows))
            years = as_tensor(bands.split_intervals(starts, stops), device)
            by_endpoint = membership_by_sex[tile_records.sex[0]] @ (years @ log_survival).mT
            risks[people] = by_endpoint.expm1().abs().cpu().numpy()

        tiles = records.split_tiles(TILE_SIZE[device.type])
        with open_thread_pool(len(tiles)) as parallel_map:
            list(parallel_map(predict_tile, tiles))
        return risks

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        has_modelled_code = match_patterns(endpoint.codes, self.layout.diseases).any()
        return None if has_modelled_code else "none of its codes is among the model's diseases"

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        death = "ignores competing death" if self.description.death == "compete" else None
        return "; ".join(filter(None, [death, super().remarks(endpoint, query)]))

    def describe(self) -> ModelDescription:
        method = (
            "ALADYNOULLI as published (Urbut et al.), a Bayesian model of the age-specific hazards "
            "of all diseases through shared latent signatures, fitted by maximum a posteriori "
            "estimation. Each person's loadings were refitted to their earlier diagnoses, with the "
            "population parameters fixed. Death was treated as censoring, and missing covariates "
            "were imputed with the training mean."
        )
        return ModelDescription(method, self.layout.covariates.columns, self.layout.diseases, ())

    @classmethod
    def from_stored(cls, stored: StoredFit, device: str, unrecorded: Collection[str] = ()) -> Self:
        model, layout = cls(epochs=stored.details["epochs"]), stored.description.layout
        initial_values = InitialValues(
            *(stored.tensors[name].numpy() for name in InitialValues._fields)
        )
        model.description = stored.description
        model._restore_record_start(stored)
        model.population = population = PaperPopulation(initial_values, layout.bands)
        if stored.format_version in LEGACY_FORMATS:
            model._min_hazard = LEGACY_MIN_HAZARD
            population.load_state_dict(stored.tensors | {"refit_offset": population.refit_offset})
        else:
            model._min_hazard = stored.details["min_hazard"]
            population.load_state_dict(stored.tensors)
        population.allowed.mul_(as_tensor(~match_patterns(unrecorded, layout.diseases)))
        population.to(device)
        return model

    def _get_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        population = self.population
        return (
            population.phi,
            torch.stack(population.compute_hazards()),
            torch.nn.functional.pad(population.gamma, (0, 1)),
        )

    def _build_records(self, cohort: Cohort, stop: Floats) -> RiskRecords:
        allowed = self.population.allowed.bool().cpu().numpy()
        return self.layout.build_records(cohort, stop).filter_by_sex(allowed)

    @limit_torch_threads()
    def _make_theta_function(self) -> Callable[[RiskRecords, Floats], Tensor]:
        # Adam at the published rate magnifies rounding errors, which in float32 would make a
        # person's risk depend on who shares their tile.
        population, device = deepcopy(self.population).double(), self.psi.device
        likelihoods = [
            BernoulliLikelihood(table, self._min_hazard) for table in population.compute_hazards()
        ]

        def infer_theta(records: RiskRecords, covariates: Floats) -> Tensor:
            tile = Tile.from_records(records, self.layout.bands, device).to_float64()
            genetics = torch.tensor(covariates, device=device)
            likelihood = likelihoods[tile.sex]
            return compute_softmax(
                refit_lambdas(population, likelihood, tile, genetics, self.epochs)
            )

        return infer_theta

    def _get_details(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "min_hazard": self._min_hazard}

    def _drop_later_scores(self, train: Cohort) -> Cohort:
        """Return `train` without the `LATER_SCORES` that `covariates` does not name in full."""
        unused = LATER_SCORES - set(map(normalize_column_name, self.settings.covariates))
        return replace(
            train,
            people=train.people.drop(columns=list(unused), errors="ignore"),
            baseline_columns=tuple(name for name in train.baseline_columns if name not in unused),
        )

    def _build_inputs(self, cohort: Cohort) -> tuple[RiskRecords, Floats, Floats]:
        """Return the records, covariates and mean-1 weights of `cohort`."""
        records = self.layout.build_records(cohort, self.settings.compute_stop_ages(cohort))
        return (
            records,
            self.layout.covariates(cohort.people),
            cohort.weights / cohort.weights.mean(),
        )

    def _fit_batch(
        self, batch: Cohort, context: Context, progress: Callable[[float], None]
    ) -> dict[str, Floats]:
        training = self.start_training(batch, context)
        training.run_epochs(self.epochs, progress)
        parameters = training.population.named_parameters()
        return {name: value.detach().cpu().numpy() for name, value in parameters}
