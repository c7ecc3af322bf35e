"""A model's cache key: its settings, its source, the installation and its declared input files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riskbench.cache.code import INSTALLATION_HASH, is_library_module, list_source_files
from riskbench.cache.digest import Definition, Digest, UncacheableError, compute_digest
from riskbench.cache.files import hash_path, is_modified_since
from riskbench.modeling.model import RiskModel

OPT_IN_INSTRUCTIONS = (
    "To opt in, define get_input_files(self) in that class, and return the paths of the files "
    "that it reads, or [] (see docs/your-model.md)"
)


@dataclass(frozen=True)
class ModelKey:
    """A model's key `digest`, and the `input_hashes` of its declared paths, which it covers."""

    digest: str
    input_hashes: dict[str, str]


def compute_model_key(model: object) -> ModelKey:
    """Return the key of an unfitted `model`, which covers any models inside it.

    Raise `UncacheableError`, with the reason, unless every part is built in or has opted in.
    """
    try:
        return _compute_model_key(model)
    except UncacheableError:
        raise
    except Exception as error:
        raise UncacheableError(
            f"its settings or input files cannot be read ({type(error).__name__}: {error})"
        ) from error


def _compute_model_key(model: object) -> ModelKey:
    settings = Digest(model)
    input_hashes: dict[str, str] = {}
    source_hashes: dict[str, str] = {}
    for part, definitions in settings.definitions_by_model:
        names, sources = _get_declared_paths(part), _collect_sources(part, definitions)
        input_hashes |= {name: hash_path(name) for name in names}
        source_hashes |= {name: hash_path(path) for name, path in sources.items()}
        if _is_plug_in(part):
            _validate_timestamps(part, [*sources.values(), *map(Path, names)])
    return ModelKey(
        compute_digest(INSTALLATION_HASH, settings.hex, source_hashes, input_hashes), input_hashes
    )


def _is_plug_in(model: RiskModel) -> bool:
    return not type(model).__module__.startswith("riskbench.")


def _get_declared_paths(model: RiskModel) -> list[str]:
    class_name = type(model).__name__
    # An inherited declaration says nothing about what the subclass reads.
    if _is_plug_in(model) and "get_input_files" not in vars(type(model)):
        raise UncacheableError(
            f"{class_name} does not declare its input files. {OPT_IN_INSTRUCTIONS}"
        )
    paths = model.get_input_files()
    if paths is None or isinstance(paths, str | bytes | Path):
        raise UncacheableError(
            f"{class_name}.get_input_files() returned {paths!r}, not a list of paths"
        )
    return [str(Path(path)) for path in paths]


def _collect_sources(model: RiskModel, definitions: Sequence[Definition]) -> dict[str, Path]:
    """Return the source files of the non-library classes and functions that `model` holds."""
    sources: dict[str, Path] = {}
    for module_name, name in definitions:
        if "<locals>" in name:
            raise UncacheableError(
                f"{name} is a local class. Define it at the top level of a module"
            )
        is_defining_module = _is_plug_in(model) and module_name == type(model).__module__
        if is_library_module(module_name) and not is_defining_module:
            continue
        if not _is_plug_in(model):
            raise UncacheableError(
                f"{type(model).__name__} holds {module_name}.{name}, whose inputs are unknown. "
                f"Write a subclass of {type(model).__name__}. {OPT_IN_INSTRUCTIONS}"
            )
        if not (files := list_source_files(module_name)):
            raise UncacheableError(
                f"{name} has no source file. Define it in a module, and import it"
            )
        sources |= files
    return sources


def _validate_timestamps(model: RiskModel, paths: Sequence[Path]) -> None:
    """Raise `UncacheableError` if one of `paths` changed after the model's class was defined."""
    for path in paths:
        if is_modified_since(path, model._definition_time_ns):
            raise UncacheableError(
                f"{path} changed after {type(model).__name__} was imported. A new Python process "
                "will cache it"
            )
