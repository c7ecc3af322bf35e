"""The interface of a model that can be saved without pickles, and loaded as a saved fit."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from riskbench.core.errors import UserError
from riskbench.data.cohort import Cohort
from riskbench.data.query import Query
from riskbench.modeling.fit_files import FitFiles, require_no_fit
from riskbench.modeling.model import Context, RiskModel
from riskbench.modeling.saved_state import NamedArrays, NestedModel, SavedState, encode_state
from riskbench.modeling.training_record import TrainingRecord
from riskbench.modeling.training_summary import TrainingSummary


class Saveable(RiskModel):
    """A model that `riskbench fit` can save. A subclass adds `export_state` and `import_state`."""

    #: Identifies the class in `fit.json`. The default is `module.ClassName`; it is not inherited.
    storage_name: ClassVar[str]
    #: The subclasses that have been defined, by `storage_name`. Loading a fit imports no plug-in.
    classes: ClassVar[dict[str, type["Saveable"]]] = {}
    _training: tuple[TrainingSummary, TrainingRecord] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "storage_name" not in vars(cls):
            cls.storage_name = f"{cls.__module__}.{cls.__qualname__}"
        Saveable.classes[cls.storage_name] = cls

    @abstractmethod
    def export_state(self) -> SavedState:
        """Return everything that the fitted model needs to predict, and nothing about any person.

        Returns:
            A dict of None, booleans, numbers, text, numeric NumPy arrays, and lists, tuples and
                dicts of these. It may also hold `Covariates`, `MeasurementFeatures`,
                `Recalibration`, `RecordStart`, `Endpoint`, `Query`, `Window`, and other fitted
                `Saveable` models. A named tuple is restored as a plain one.
        """

    @classmethod
    @abstractmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        """Return a fitted model, from the `state` of `export_state`, to predict on `device`.

        `predict`, `declines`, `remarks` and `shortfalls` must work on it, without a call to `fit`.
        """

    def check_saveable(self) -> None:
        """Raise `UserError` if the model's settings rule out saving. It is called before `fit`."""

    def can_predict(self, query: Query) -> bool:
        """Return whether the fit supports `query`, although it was not in `Context.queries`."""
        return False

    def record_training(self, train: Cohort, context: Context) -> None:
        """Record the arguments of the last `fit`, for `save`. `riskbench.fit` calls it."""
        summary = TrainingSummary.from_cohort(train, context, self.describe())
        self._training = summary, TrainingRecord.from_cohort(train)

    def save(self, directory: str | Path) -> None:
        """Write the fit to `directory`, and its private training record to the state directory.

        Raises:
            UserError: If `riskbench.fit` has not fitted the model, its settings rule out saving,
                or `directory` already has a fit.
        """
        self.check_saveable()
        if self._training is None:
            raise UserError("Fit the model with riskbench.fit(model, cohort) before saving it.")
        require_no_fit(directory := Path(directory).expanduser())
        summary, training_record = self._training
        arrays: NamedArrays = {}
        state = encode_state(self.export_state(), arrays, _export_model)
        if len(training_record.id_hashes):
            training_record.write_file(summary.frozen.training_people.digest, directory)
        FitFiles(self.storage_name, summary, state, arrays).write_directory(directory)


def require_saveable(label: str, model: object) -> Saveable:
    """Return `model` if it can be saved once fitted, or raise `UserError` citing `label`."""
    if not isinstance(model, Saveable):
        raise UserError(
            f"{label} cannot be saved: {type(model).__name__} is not a riskbench.Saveable, with "
            "export_state and import_state. See docs/saved-fits.md."
        )
    try:
        model.check_saveable()
    except UserError as error:
        raise UserError(f"{label} cannot be saved: {error}") from error
    return model


def _export_model(value: object) -> NestedModel | None:
    if not isinstance(value, Saveable):
        return None
    return NestedModel(value.storage_name, value.export_state())
