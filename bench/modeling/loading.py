"""Rebuilding of a model from a saved fit."""

from importlib import import_module
from pathlib import Path

from riskbench.core.errors import UserError
from riskbench.modeling.fit_files import RECORD_FILE, TENSORS_FILE, FitFiles
from riskbench.modeling.saveable import Saveable
from riskbench.modeling.saved_state import NestedModel, SavedState, decode_state

#: The module under `riskbench.models` that defines each built-in `storage_name`.
BUILT_IN_MODULES = {
    **dict.fromkeys(("aladynoulli", "aladynoulli_paper"), "aladynoulli"),
    **dict.fromkeys(("cox", "cox_history"), "cox"),
    **dict.fromkeys(("pce", "prevent", "gail"), "scores"),
    **dict.fromkeys(("lifelines", "sksurv"), "adapters"),
    **{name: name for name in ("classifier", "stacked", "transformer", "tuned")},
}


class LoadedFit:
    """The verified files of the saved fit in `directory`.

    Attributes:
        paths: The two files.
        files: Their contents.
        nested_classes: The classes that `decode_state` has used, so that a cache key covers them.

    Raises:
        UserError: If the fit is missing, damaged, edited or of a newer format.
    """

    def __init__(self, directory: Path) -> None:
        self.paths = [directory / RECORD_FILE, directory / TENSORS_FILE]
        self.files = FitFiles.from_directory(directory)
        self.nested_classes: dict[str, type[Saveable]] = {}

    def find_model_class(self) -> type[Saveable]:
        """Return the class of the saved model, or raise `UserError` if it is not defined."""
        return _find_class(self.files.storage_name)

    def decode_state(self, device: str) -> SavedState:
        """Return a new copy of the model's state, with any nested models on `device`."""

        def import_model(model: NestedModel) -> Saveable:
            model_class = self.nested_classes[model.storage_name] = _find_class(model.storage_name)
            return model_class.import_state(model.state, device)

        return decode_state(self.files.state, self.files.arrays, import_model)


def _find_class(storage_name: str) -> type[Saveable]:
    # Importing a module that the file names would let a shared fit run code.
    if storage_name in BUILT_IN_MODULES:
        import_module(f"riskbench.models.{BUILT_IN_MODULES[storage_name]}")
    if storage_name not in Saveable.classes:
        module = storage_name.rpartition(".")[0] or "MODULE"
        raise UserError(
            f"The fit needs the plug-in {storage_name!r}, and loading a fit imports no code by "
            f"itself. If you trust it, import its module first: models.saved.imports=[{module}]."
        )
    return Saveable.classes[storage_name]
