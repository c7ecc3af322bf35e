"""The `transformer` risk model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import torch

from riskbench import (
    Bools,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    ModelDescription,
    Note,
    Query,
    Recalibration,
    Saveable,
    SavedState,
    UserError,
    Window,
    select_covariate_columns,
    select_measurement_names,
    validate_choice,
    validate_integer,
    validate_list,
    validate_number,
)
from riskbench.models.torch_tools.workers import limit_torch_threads
from riskbench.models.transformer import initialization
from riskbench.models.transformer.inputs import InputEncoder
from riskbench.models.transformer.layers import ParameterFactory
from riskbench.models.transformer.network import Network, NetworkShape
from riskbench.models.transformer.optimism import estimate_optimism
from riskbench.models.transformer.risk import Predictor
from riskbench.models.transformer.shards import choose_stride, prepare_people, split_shards
from riskbench.models.transformer.training import Schedule, Trainer


class Transformer(Saveable):
    """One causal transformer over the age-stamped history, for all endpoints and death.

    Args:
        covariates: Baseline columns; a trailing `*` matches a prefix.
        measurements: Repeated measurements; a trailing `*` matches a prefix.
        min_cases: The minimum number of training people who ever have a code for it to be used.
        width: The size of an embedding, a multiple of `heads`.
        layers: The number of self-attention blocks.
        heads: The number of attention heads.
        dropout: The probability of dropping a unit of the final state in training.
        regularization: A factor on the precision of the network's Gaussian priors.
        learning_rate: Adam's step size for the embeddings.
        max_epochs: The maximum number of epochs before the learning-rate decay.
        recalibrate: Whether to recalibrate the risks for each endpoint and `Query`.
        weighted: Whether to fit with the run's sampling weights.

    Attributes:
        predictor: The fitted network, without recalibration.
        convergence: The validation losses of the last `fit`.

    Raises:
        UserError: If a setting is invalid.
    """

    storage_name = "transformer"
    predictor: Predictor
    _recalibration: Recalibration | None

    def __init__(
        self,
        covariates: Sequence[str] = ("sex", "prs_*", "pc_*", "family_history*"),
        measurements: Sequence[str] | str = (),
        min_cases: int = 5,
        width: int = 32,
        layers: int = 1,
        heads: int = 2,
        dropout: float = 0.1,
        regularization: float = 1.0,
        learning_rate: float = 0.02,
        max_epochs: int = 50,
        recalibrate: bool = True,
        weighted: bool = True,
    ) -> None:
        measurements = [measurements] if isinstance(measurements, str) else measurements
        validate_list("covariates", covariates, str)
        validate_list("measurements", measurements, str)
        validate_integer("min_cases", min_cases)
        validate_integer("width", width, 1, 1024)
        validate_integer("layers", layers, 0, 24)
        validate_integer("heads", heads)
        if width % heads:
            raise UserError(f"width={width} must be a multiple of heads={heads}.")
        validate_number("dropout", dropout, 0, 0.9)
        validate_number("regularization", regularization, 0.001, 1000)
        validate_number("learning_rate", learning_rate, 1e-5, 0.2)
        validate_integer("max_epochs", max_epochs)
        validate_choice("recalibrate", recalibrate, (True, False))
        validate_choice("weighted", weighted, (True, False))
        self.covariates, self.measurements = tuple(covariates), tuple(measurements)
        self.min_cases, self.width, self.layers, self.heads = min_cases, width, layers, heads
        self.dropout, self.regularization = dropout, regularization
        self.learning_rate, self.max_epochs = learning_rate, max_epochs
        self.recalibrate, self.takes_weights = recalibrate, weighted

    def check(self, layout: Cohort) -> None:
        select_covariate_columns(self.covariates, layout.people.columns)
        select_measurement_names(self.measurements, layout.measurements.names)

    def fit(self, train: Cohort, context: Context) -> None:
        """Fit the network and the recalibration to `train`."""
        self._record_start = train.estimate_record_start()
        train = train.fill_start_ages(self._record_start)
        with limit_torch_threads():
            optimism = self._fit_network(prepare_people(train, context.seed), context)

        def predict_without_optimism(history: History, windows: Sequence[Window]) -> Floats:
            values = optimism.reindex(history.people["id"], fill_value=0).to_numpy(float)
            return self.predictor.predict_risks(history, windows, values)

        self._recalibration = None
        if self.recalibrate:
            self._recalibration = Recalibration.learn(predict_without_optimism, train, context)

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        """Return absolute risks of shape (people, endpoints, windows)."""
        history = replace(history, people=self._record_start.fill_ages(history.people, history.age))
        if self._recalibration is None:
            return self.predictor.predict_risks(history, windows)
        return self._recalibration.predict(self.predictor.predict_risks, history, windows)

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        has_cases = endpoint.name in self.predictor.endpoints_with_cases
        return None if has_cases else "no incident cases in the training set"

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        return self.predictor.encoder.covariates.describe_unknown_levels(history.people)

    def can_predict(self, query: Query) -> bool:
        return self._recalibration is None or self._recalibration.can_recalibrate(query)

    def describe(self) -> ModelDescription:
        method = (
            "A causal transformer over age-stamped first diagnoses, with a piecewise-exponential "
            "hazard head for all endpoints and death, and sparse direct effects of covariates and "
            "diagnoses. It was trained at yearly landmarks, with the diagnosis codes as auxiliary "
            "outcomes and early stopping within the training set. Missing covariates were imputed "
            "with the training mean."
        )
        if self._recalibration is not None:
            method += " Risks were recalibrated by logistic regression in the training set."
        encoder = self.predictor.encoder
        return ModelDescription(
            method,
            encoder.covariates.columns,
            sorted(encoder.codes),
            encoder.measurements.measurements,
        )

    def export_state(self) -> SavedState:
        return {
            "predictor": self.predictor.to_state(),
            "record_start": self._record_start,
            "recalibration": self._recalibration,
        }

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        model = cls()
        model.predictor = Predictor.from_state(state["predictor"], torch.device(device))
        model._record_start, model._recalibration = state["record_start"], state["recalibration"]
        return model

    def _fit_network(self, train: Cohort, context: Context) -> pd.DataFrame:
        """Set `predictor` and `convergence`, and return the result of `estimate_optimism`."""
        encoder = InputEncoder.learn(train, self.covariates, self.measurements, self.min_cases)
        training, validation = split_shards(train, encoder, context.seed)
        shape = NetworkShape(
            width=self.width,
            layer_count=self.layers,
            head_count=self.heads,
            code_count=len(encoder.codes),
            cause_count=len(train.endpoints) + 1,
            covariate_count=len(encoder.covariates.terms),
            measurement_count=len(encoder.measurements.names),
        )
        factory = ParameterFactory(context.seed, torch.device(context.device))
        code_cases = train.diagnoses.select(encoder.codes).count_people().astype(float)
        network = Network(shape, initialization.find_time_ranges(train), factory, code_cases)
        initialization.tie_endpoint_embeddings(network, train, encoder.codes, code_cases)
        cause_cases = initialization.initialize_baseline(network, [*training, *validation])
        schedule = Schedule(
            learning_rate=self.learning_rate,
            regularization=self.regularization,
            dropout=self.dropout,
            max_epochs=self.max_epochs,
            stride=choose_stride(train),
            seed=context.seed,
        )
        trainer = Trainer(network, factory.priors, schedule)
        self.convergence = trainer.run_epochs(training, validation, context.progress)
        if not self.convergence.has_stopped:
            template = "The validation loss had not levelled off at max_epochs={n}."
            context.note(Note(template, n=self.max_epochs))
        self.predictor = Predictor(
            encoder,
            trainer.average,
            train.endpoints,
            tuple(train.endpoints[index].name for index in np.flatnonzero(cause_cases[:-1])),
            has_competing_death=context.death == "compete",
        )
        shards = [*training, *validation] if self.recalibrate else []
        return estimate_optimism(
            trainer.average, shards, trainer.direct_variance, cause_cases, self.regularization
        )
