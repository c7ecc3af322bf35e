"""A run's study design, as typed values that the report can branch on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from riskbench.data.cohort import Cohort
from riskbench.design import splits
from riskbench.design.participation import Participation
from riskbench.design.weights import Weighting
from riskbench.modeling.model import RiskModel


class ModelKind(StrEnum):
    """The origin of a model's predictions."""

    #: Fitted to the training people of this run.
    FITTED = "fitted"
    #: A saved fit, applied without refitting.
    SAVED = "saved"
    #: A published score, or predictions made elsewhere.
    FIXED = "fixed"
    #: The true risks of a simulation.
    ORACLE = "oracle"


class Validation(StrEnum):
    """The validation scheme, which the `split` setting selects."""

    CROSS_VALIDATION = "cross_validation"
    BATCHES = "batches"
    HOLDOUT = "holdout"
    TEMPORAL = "temporal"
    LEAVE_ONE_GROUP_OUT = "leave_one_group_out"
    CUSTOM = "custom"


# A record without a `design` has only the class names in its settings. These tables migrate it.
_STORED_VALIDATIONS = {
    "KFold": Validation.CROSS_VALIDATION,
    "Batches": Validation.BATCHES,
    "Column": Validation.HOLDOUT,
}
_STORED_MODELS = {
    "Aladynoulli": (ModelKind.FITTED, "aladynoulli"),
    "AladynoulliPaper": (ModelKind.FITTED, "aladynoulli_paper"),
    **dict.fromkeys(
        ("Cox", "CoxHistory", "Lifelines", "Sksurv", "Stacked"), (ModelKind.FITTED, "")
    ),
    "Saved": (ModelKind.SAVED, "aladynoulli"),
    "External": (ModelKind.FIXED, ""),
    "Oracle": (ModelKind.ORACLE, ""),
    **{name: (ModelKind.FIXED, name.lower()) for name in ("Pce", "Prevent", "Gail")},
}


@dataclass(frozen=True)
class StudyDesign:
    """A run's validation scheme, weighting and model kinds. It contains no private data."""

    validation: Validation = Validation.CUSTOM
    #: The number of folds of a cross-validation, or the target size of a batch.
    folds: int | None = None
    batch_size: int | None = None
    has_participation_weights: bool = False
    #: By model name. A model is absent if the record does not say.
    model_kinds: dict[str, ModelKind] = field(default_factory=dict)
    #: `RiskModel.published_name` by model name, for those that have one.
    published_names: dict[str, str] = field(default_factory=dict)
    #: The ISO date of a temporal split, and its longest training follow-up, to 0.1 years.
    split_date: str | None = None
    training_years: float | None = None
    #: The people column of a leave-one-group-out validation, whose levels are its `folds`.
    split_column: str | None = None
    #: Whether that validation had people without a level, who were used only for training.
    has_unlabelled_people: bool = False

    @classmethod
    def from_study(
        cls, split: splits.Split, weights: Weighting, models: Mapping[str, RiskModel]
    ) -> Self:
        """Describe the evaluation of `models`, by name, with a `Study`'s `split` and `weights`."""
        validation, folds, batch_size, split_column = Validation.CUSTOM, None, None, None
        match split:
            case splits.KFold():
                validation, folds = Validation.CROSS_VALIDATION, split.folds
            case splits.Batches():
                validation, batch_size = Validation.BATCHES, split.size
            case splits.ColumnSplit():
                validation = Validation.HOLDOUT
            case splits.Temporal():
                validation = Validation.TEMPORAL
            case splits.LeaveOneGroupOut():
                validation, split_column = Validation.LEAVE_ONE_GROUP_OUT, str(split.column)
        return cls(
            validation,
            folds,
            batch_size,
            isinstance(weights, Participation),
            {name: classify_model(model) for name, model in models.items()},
            {name: model.published_name for name, model in models.items() if model.published_name},
            split_column=split_column,
        )

    def add_fold_details(self, cohort: Cohort, folds: splits.Folds) -> Self:
        """Return the design with the facts that depend on the `folds` of `cohort`."""
        if self.validation is Validation.LEAVE_ONE_GROUP_OUT:
            has_unlabelled_people = bool((folds.fold == splits.TRAIN_ONLY_FOLD).any())
            return replace(
                self, folds=len(folds.scored_folds), has_unlabelled_people=has_unlabelled_people
            )
        years = folds.compute_training_years(cohort)
        return replace(self, split_date=folds.date, training_years=years and round(years, 1))

    def describe_structured_split(self, *, may_be_fitted: bool) -> list[str]:
        """Return the Methods sentences of a temporal or a leave-one-group-out validation."""
        if self.validation is Validation.TEMPORAL:
            if not may_be_fitted:
                return [f"Participants recruited from {self.split_date} formed the validation set."]
            return [
                f"In a temporal validation, models were fitted to participants recruited before "
                f"{self.split_date}, whose follow-up was administratively censored at that date, "
                "and validated in those recruited from that date, with their full follow-up.",
                f"The longest training follow-up was {self.training_years} years, and fitted "
                "models' risks beyond it were extrapolated.",
            ]
        column = self.split_column
        if not may_be_fitted:
            return [f"All participants with a value of {column} formed the validation set."]
        return [
            f"In a leave-one-group-out (internal-external) cross-validation, each of the "
            f"{self.folds} levels of {column} was predicted by models fitted to the other levels.",
            *[f"Participants without a value of {column} were used only for training."]
            * self.has_unlabelled_people,
        ]

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Parse the plain values that `dataclasses.asdict` produced from a design."""
        kinds = {name: ModelKind(kind) for name, kind in record["model_kinds"].items()}
        enum_fields = {"validation": Validation(record["validation"]), "model_kinds": kinds}
        return cls(**{**record, **enum_fields})

    @classmethod
    def from_settings(cls, settings: Mapping[str, str], *, simulated: bool) -> Self:
        """Recover the design of a run that stored none, from its flattened `settings`."""
        models = {
            key.removeprefix("models."): _STORED_MODELS[class_name]
            for key, class_name in settings.items()
            if key.startswith("models.") and class_name in _STORED_MODELS
        }
        models = {
            name: entry
            for name, entry in models.items()
            if simulated or entry[0] is not ModelKind.ORACLE
        }
        folds, size = (settings.get(f"split.{key}", "") for key in ("folds", "size"))
        return cls(
            _STORED_VALIDATIONS.get(settings.get("split", ""), Validation.CUSTOM),
            int(folds) if folds.isdigit() else None,
            int(size) if size.isdigit() else None,
            settings.get("weights") == "Participation",
            {name: kind for name, (kind, _) in models.items()},
            {name: published for name, (_, published) in models.items() if published},
        )

    def get_models(self, kind: ModelKind) -> list[str]:
        """Return the names of the models of this `kind`."""
        return [name for name, model_kind in self.model_kinds.items() if model_kind is kind]


def classify_model(model: RiskModel) -> ModelKind:
    """Return the kind that the model's attributes declare."""
    if model.knows_true_risks:
        return ModelKind.ORACLE
    if model.learns:
        return ModelKind.FITTED
    return ModelKind.SAVED if model.list_saved_fits() else ModelKind.FIXED
