"""The interface between the evaluator and a risk model."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.data.eligibility import DeathHandling
from riskbench.data.endpoint import Endpoint
from riskbench.data.history import History
from riskbench.data.provenance import TrainingProvenance
from riskbench.data.query import Query, Window
from riskbench.metrics.censoring import CensoringMethod
from riskbench.modeling.candidate_score import CandidateScore
from riskbench.modeling.specification import Coefficients, ModelDescription

Arrays = dict[str, Floats]


class Memo:
    """A store of arrays that one model shares between folds and, if cached, between jobs."""

    def __init__(self) -> None:
        self._arrays_by_key: dict[str, Arrays] = {}

    def __call__(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays stored under `key`, calling `compute` only if there are none.

        `key` must identify the people that the arrays were learned from. Otherwise one fold's
        training data would leak into the fit that scores those people.
        """
        if key not in self._arrays_by_key:
            self._arrays_by_key[key] = compute()
        return self._arrays_by_key[key]


@dataclass(frozen=True)
class Context:
    """The settings and callbacks that `RiskModel.fit` receives.

    Attributes:
        queries: Every cut-off and window that the fitted model will be asked to predict.
        seed: The seed for all of the model's randomness.
        device: The torch device, `cpu` or `cuda`.
        death: `compete` requests cumulative incidence with death as a competing event. `censor`
            requests the risk in the absence of death.
        batches: With `split=batches`, each training person's batch, shape (person_count,).
        baseline_history: For a model whose `learns` is False, the history of the entire cohort at
            recruitment. Otherwise None.
        memo: Stores arrays between folds.
        progress: Takes the completed fraction of the fit, from 0 to 1.
        note: Takes a note for the results and the report.
        censoring: The run's `metrics.censoring`, for a model that uses inverse probability of
            censoring weights.
    """

    queries: tuple[Query, ...]
    seed: int = 0
    device: str = "cpu"
    death: DeathHandling = "compete"
    batches: Ints | None = None
    baseline_history: History | None = None
    memo: Memo = field(default_factory=Memo)
    progress: Callable[[float], None] = lambda fraction: None
    note: Callable[[str], None] = lambda text: None
    censoring: CensoringMethod = "cox"


class RiskModel(ABC):
    """The base class of all models. A subclass implements `fit` and `predict`.

    The evaluator fits a separate deep copy for each fold. All other members are optional.
    `check_model` tests an implementation against this interface.
    """

    #: False for a fixed score. It needs no folds, and its `fit` gets a cohort without people.
    learns: bool = True
    #: True if predictions rank people but are not probabilities. They get ranking metrics only.
    ranks_only: bool = False
    #: True if `fit` uses `train.weights`. Otherwise a weighted run notes that it is unweighted.
    takes_weights: bool = False
    #: True if it reads a simulation's true risks. It is reported as an upper bound, unranked.
    knows_true_risks: bool = False
    #: The published model that it implements, such as "pce", for comparison with its results.
    published_name: str = ""
    #: Set by a saved fit, so that it is never scored on its training people.
    frozen: TrainingProvenance | None = None
    # The cache does not trust the hash of a file that changed after the class was loaded.
    _definition_time_ns: ClassVar[int]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._definition_time_ns = time.time_ns()

    @abstractmethod
    def fit(self, train: Cohort, context: Context) -> None:
        """Fit the model in place.

        Args:
            train: The training people, with complete follow-up. It has no people if `learns` is
                False.
            context: The queries to prepare for, the seed, the device and callbacks.
        """

    @abstractmethod
    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        """Predict the absolute risk of each endpoint in each window.

        Predict for every person, since the evaluator applies the exclusions. Keep no state between
        calls. A person's risk must not depend on the other people or the other windows.

        Args:
            history: What was known of each person at the cut-off.
            windows: Intervals `(start, stop]`, in years after the cut-off.

        Returns:
            Shape (person_count, endpoint_count, window_count), with endpoints in the order of
                `train.endpoints`. Each value is the probability of the endpoint in the window,
                given alive and event-free at its start, or NaN for no prediction. With
                `ranks_only`, it is any finite score that increases with risk.
        """

    def check(self, layout: Cohort) -> None:  # noqa: B027 (optional)
        """Validate the cohort's structure, before any model is fitted.

        Args:
            layout: A cohort with the columns, codes and endpoints, but no people.

        Raises:
            UserError: If the model cannot run on such a cohort.
        """

    def check_people(self, history: History) -> None:  # noqa: B027 (optional)
        """Validate the cohort's values, on a copy of the model that is then discarded.

        Args:
            history: The history of the entire cohort at recruitment.

        Raises:
            UserError: If the model cannot run on these people.
        """

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        """Return why the fitted model does not predict `endpoint` for `query`, or None if it does.

        The corresponding values of `predict` are not scored, and the reason appears in the results.
        """
        return None

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        """Return a caveat for `endpoint` and `query`, such as a derived horizon, or None."""
        return None

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        """Return, by reason, a mask of the people in `history` with a missing or out-of-range
        input.

        Each mask has shape (person_count,). The counts are written to `shortfalls.csv`.
        """
        return {}

    def measure_input_ages(self, history: History) -> Mapping[str, Floats]:
        """Return, by input, the years from its measurement to the cut-off, for `input_ages.csv`.

        Each array has shape (person_count,), with NaN where the input is missing or imputed.
        """
        return {}

    def list_candidate_scores(self) -> Sequence[CandidateScore]:
        """Return the settings that `fit` selected among, for `tuning.csv`."""
        return ()

    def describe(self) -> ModelDescription:
        """Return the fitted model's method and predictors, for the report and a saved fit."""
        return ModelDescription()

    def get_coefficients(self) -> Sequence[Coefficients]:
        """Return the fitted model's regressions, for `coefficients.csv`."""
        return ()

    def get_reference_values(self) -> Mapping[str, float | None]:
        """Return the value of each people column that `explain` compares a person's with.

        NaN is a missing value. A column with None or no entry is not explained, but a saved fit
        supplies the training means of the other columns that `describe` lists.
        """
        return {}

    def get_input_files(self) -> Sequence[str | Path] | None:
        """Return the files and directories that the model reads, or None to disable caching.

        A plug-in is cached only if its own class defines this method; inheriting it is not enough.
        Doing so promises that predictions depend only on the arguments of `fit` and `predict`, the
        unfitted model's attributes, its module or package, installed libraries, and these paths.
        """
        return ()

    def list_saved_fits(self) -> list[TrainingProvenance]:
        """Return the `frozen` provenance of this model and of any models that it contains."""
        return [self.frozen] if self.frozen else []
