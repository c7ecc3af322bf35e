"""Converts Hydra's config to typed records, and validates it before any data is read."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.utils import instantiate, to_absolute_path
from omegaconf import DictConfig, OmegaConf

from riskbench.cache import Cache
from riskbench.core.errors import UserError
from riskbench.core.optional_packages import describe_missing_package
from riskbench.core.validation import validate_integer, validate_list
from riskbench.data.cohort import Cohort
from riskbench.data.provenance import TrainingProvenance
from riskbench.data.task import Task
from riskbench.design.selection import Eligibility
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.settings_allowlist import TUNED_TARGET
from riskbench.evaluation.evaluator import Study
from riskbench.evaluation.unsupported import UnavailableModel
from riskbench.modeling.model import RiskModel

TOP_LEVEL_KEYS = (
    *("cohort", "eligibility", "models", "protocols", "split", "weights", "metrics", "strata"),
    *("death", "seed", "device", "save_predictions", "report", "cache", "fold"),
    "skip_unsupported",
)


class MissingPackageError(UserError):
    """A setting needs the optional package that `reason` describes."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, eq=False)
class JobSettings:
    """A command's validated settings.

    Attributes:
        resolved: The config as plain containers, with interpolations resolved.
        reader: The cohort's reader, with its settings bound.
        saved_tasks: The tasks whose predictions are written to the run directory.
        fold: The only fold to fit, or None for a complete run.
    """

    resolved: dict[str, Any]
    reader: "partial[Cohort]"
    eligibility: Eligibility
    study: Study
    saved_tasks: list[Task]
    report: ReportSettings
    cache: Cache | None
    fold: int | None
    _model_instances: dict[str, RiskModel] = field(default_factory=dict)

    @classmethod
    def from_config(
        cls, config: DictConfig, extra_keys: Sequence[str] = (), lazy: bool = False
    ) -> Self:
        """Return the job that `config` describes, or raise `UserError` for an invalid setting.

        `extra_keys` are top-level keys that only this command accepts, and reads from `resolved`.
        If `lazy`, models are instantiated, and so validated, on first access.
        """
        if missing_keys := sorted(OmegaConf.missing_keys(config)):
            raise UserError(f"{missing_keys[0]} is needed. Set it with {missing_keys[0]}=...")
        resolved: Any = OmegaConf.to_container(config, resolve=True)
        if unknown_keys := sorted(set(resolved) - {*TOP_LEVEL_KEYS, *extra_keys}):
            raise UserError(
                f"There is no setting {unknown_keys[0]}. Valid keys: {', '.join(TOP_LEVEL_KEYS)}."
            )
        settings = {key: resolved.get(key) for key in TOP_LEVEL_KEYS}
        study = Study(
            protocols=list(_build_entries("protocols", settings["protocols"]).values()),
            split=build_setting("split", settings["split"]),
            weights=build_setting("weights", settings["weights"]),
            metrics=build_setting("metrics", settings["metrics"]),
            **{key: settings[key] for key in ("strata", "death", "seed", "device")},
            skip_unsupported=resolved.get("skip_unsupported", False),
        )
        saved_protocols = settings["save_predictions"]
        validate_list("save_predictions", saved_protocols, str)
        # Both default to `recruitment`, which a run need not have.
        valid_names = {"recruitment", *(protocol.name for protocol in study.protocols)}
        for key, names in {
            "save_predictions": saved_protocols,
            "metrics.detailed": study.metrics.detailed,
        }.items():
            if invalid_names := sorted(set(names) - valid_names):
                raise UserError(
                    f"{key} lists {invalid_names[0]}, which is not among this run's protocols."
                )
        _validate_entries("models", settings["models"])
        for name, entry in settings["models"].items():
            _resolve_tuned_name(f"models.{name}", entry, settings["models"])
        job = cls(
            resolved=resolved,
            reader=_bind_target("cohort", settings["cohort"]),
            eligibility=build_setting("eligibility", settings["eligibility"]),
            study=study,
            saved_tasks=[
                task
                for protocol in study.protocols
                if protocol.name in saved_protocols
                for task in protocol.tasks
            ],
            report=build_setting("report", settings["report"]),
            cache=_create_cache(settings["cache"]),
            fold=_parse_fold(settings["fold"]),
        )
        if not lazy:
            job.set_up_models()
        return job

    @property
    def models(self) -> dict[str, RiskModel]:
        """Every model, by name, instantiated on first access."""
        return self.set_up_models()

    def set_up_models(self) -> dict[str, RiskModel]:
        """Instantiate every model, and return them by name."""
        return {str(name): self.get_model(name) for name in self.resolved["models"]}

    def get_model(self, name: str) -> RiskModel:
        """Return the model `models.<name>`, instantiated once."""
        if name not in self._model_instances:
            entry = self.resolved["models"][name]
            try:
                model = build_setting(f"models.{name}", _defer_tuned_models(entry))
            except MissingPackageError as error:
                if not self.study.skip_unsupported:
                    raise
                model = UnavailableModel(error.reason)
            self._model_instances[name] = model
        return self._model_instances[name]

    def read_cohort(self, to_predict: TrainingProvenance | bool = False) -> Cohort:
        """Return the eligible cohort.

        `to_predict` goes to readers that accept it. Built-in cohorts do not: they have outcomes.
        """
        is_passed = to_predict and "to_predict" in inspect.signature(self.reader).parameters
        return self.eligibility(self.reader(to_predict=to_predict) if is_passed else self.reader())


def get_output_directory() -> Path:
    """Return the absolute output directory of the current Hydra job."""
    return Path(HydraConfig.get().runtime.output_dir)


def list_targets(entry: object) -> list[str]:
    """Return every `_target_` in the config `entry`, at any depth."""
    return [value for key, value in iter_leaves(entry) if key == "_target_"]


def iter_leaves(entry: object, key: object = None) -> Iterator[tuple[object, str]]:
    """Yield each scalar in `entry`, at any depth, as its innermost `key` and its value as text."""
    if isinstance(entry, dict | list):
        for child_key, child in entry.items() if isinstance(entry, dict) else enumerate(entry):
            yield from iter_leaves(child, child_key)
    else:
        yield key, str(entry)


def _resolve_tuned_name(key: str, entry: Any, models: Mapping[str, Any]) -> None:
    """If the `model` of a `tuned` entry names one of `models`, replace it by that one's entry."""
    if _is_tuned(entry) and isinstance(name := entry.get("model"), str):
        if name not in models or _is_tuned(models[name]):
            raise UserError(
                f"{key}.model={name} must name another model of the run. Add it to models=[...], "
                f"or give +models@{key}.model={name} instead."
            )
        entry["model"] = deepcopy(models[name])


def _defer_tuned_models(entry: Any) -> Any:
    """Return `entry` with the `model` of each `tuned` in it marked to be built as a factory."""
    if not isinstance(entry, Mapping):
        return entry
    entry = {key: _defer_tuned_models(child) for key, child in entry.items()}
    if _is_tuned(entry) and isinstance(entry.get("model"), Mapping):
        entry["model"]["_partial_"] = True
    return entry


def _is_tuned(entry: object) -> bool:
    return isinstance(entry, Mapping) and entry.get("_target_") == TUNED_TARGET


def _create_cache(settings: object) -> Cache | None:
    if not isinstance(settings, Mapping) or set(settings) != {"dir"}:
        raise UserError("cache has one setting: cache.dir=DIRECTORY, or cache.dir=null for none.")
    if (directory := settings["dir"]) is None:
        return None
    if type(directory) not in (str, int) or str(directory).lower() in ("", "none"):
        raise UserError(f"cache.dir must be a directory, or null for none; not {directory!r}.")
    return Cache(to_absolute_path(str(Path(str(directory)).expanduser())))


def _parse_fold(fold: Any) -> int | None:
    if fold in (None, "all"):
        return None
    validate_integer("fold, unless it is `all`,", fold, 0)
    return int(fold)


def _build_entries(key: str, entries: Any) -> dict[str, Any]:
    _validate_entries(key, entries)
    return {str(name): build_setting(f"{key}.{name}", entry) for name, entry in entries.items()}


def _validate_entries(key: str, entries: object) -> None:
    if not isinstance(entries, Mapping) or not entries:
        raise UserError(f"{key} must name at least one, as in {key}=[a,b].")
    if "_target_" in entries:
        raise UserError(f"A file in {key}/ must begin with the line `# @package {key}.<its name>`.")


def build_setting(key: str, entry: object) -> Any:
    """Return the result of calling `entry`'s `_target_`. Errors name the setting `key`."""
    factory = _bind_target(key, entry)
    try:
        return factory()
    except UserError as error:
        raise UserError(f"{key}: {error}") from error
    except (Exception, SystemExit) as error:
        if reason := describe_missing_package(error):
            raise MissingPackageError(f"{key} could not be set up: {reason}", reason) from error
        raise UserError(f"{key} could not be set up. {type(error).__name__}: {error}") from error


def _bind_target(key: str, entry: object) -> "partial[Any]":
    """Return `entry`'s `_target_` with its arguments bound. Errors name the setting `key`."""
    if not isinstance(entry, Mapping) or "_target_" not in entry:
        raise UserError(f"{key} has no _target_, which names the class or function to call.")
    try:
        factory: partial[Any] = instantiate(entry, _partial_=True, _convert_="all")
        inspect.signature(factory.func).bind(*factory.args, **factory.keywords)
    except InstantiationException as error:
        cause = error
        while cause.__cause__ is not None:
            cause = cause.__cause__  # type: ignore[assignment]
        target = str(entry["_target_"])
        module = target.partition(".")[0]
        shadowing, missing_package = _describe_shadowing(module), describe_missing_package(cause)
        message = f"{key}: {target} could not be set up: {shadowing or missing_package or cause}"
        if missing_package:
            raise MissingPackageError(message, missing_package) from error
        raise UserError(message) from error
    except TypeError as error:
        raise UserError(f"{key}: {error}.") from error
    return factory


def _describe_shadowing(module: str) -> str:
    """Return a message if an installed `module` shadows one in the launch directory, else ''."""
    local_path, loaded = Path(to_absolute_path(f"{module}.py")), sys.modules.get(module)
    if loaded and local_path.is_file() and getattr(loaded, "__file__", None) != str(local_path):
        return f"{local_path.name} has the name of a module that is installed. Rename it."
    return ""
