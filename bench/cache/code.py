"""Identifies the code that a result depends on: riskbench, the libraries and plug-ins."""

import hashlib
import sys
from importlib.metadata import distributions
from pathlib import Path
from platform import machine, python_version

SITE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
#: The packages whose objects built-in models hold. Their behaviour follows from their version.
LIBRARY_PACKAGES = {
    *("riskbench", "numpy", "pandas", "pyarrow", "scipy", "torch"),
    *("sklearn", "sksurv", "lifelines", *sys.stdlib_module_names),
}
_HARNESS_DIRECTORY = Path(__file__).parents[1]
# In a checkout, `models/` is a sibling of the harness directory instead of a subdirectory.
_MODELS_DIRECTORY = (
    _HARNESS_DIRECTORY / "models"
    if (_HARNESS_DIRECTORY / "models").is_dir()
    else _HARNESS_DIRECTORY.parent / "models"
)


def _hash_installation() -> str:
    hasher = hashlib.sha256(f"{python_version()} {machine()}".encode())
    for directory in (_HARNESS_DIRECTORY, _MODELS_DIRECTORY):
        for path in sorted(directory.rglob("[!.]*")):
            if path.is_file() and "__pycache__" not in path.parts:
                hasher.update(path.relative_to(directory).as_posix().encode() + path.read_bytes())
    for search_path in dict.fromkeys(sys.path):
        if Path(search_path).name in SITE_DIRECTORY_NAMES:
            # RECORD has the hash of each file, so it distinguishes two builds of one version.
            records = (
                distribution.read_text("RECORD") or f"{distribution.name} {distribution.version}"
                for distribution in distributions(path=[search_path])
            )
            for text in sorted(records):
                # Scripts are skipped, because they contain the environment's absolute path.
                lines = (line for line in text.splitlines() if not line.startswith(".."))
                hasher.update("".join(lines).encode())
    return hasher.hexdigest()


#: The hash of riskbench's files and every installed library. It is computed on import, so that it
#: describes the loaded code even if the files change later.
INSTALLATION_HASH = _hash_installation()


def is_library_module(module_name: str) -> bool:
    """Return whether the module belongs to riskbench or to one of `LIBRARY_PACKAGES`."""
    return module_name.partition(".")[0] in LIBRARY_PACKAGES


def list_source_files(module_name: str) -> dict[str, Path]:
    """Return the file of a loaded module and the `.py` files of its top-level package.

    The keys do not depend on where the package is. The result is empty if the module has no file,
    as in a notebook.
    """
    file_name = getattr(sys.modules.get(module_name), "__file__", None)
    if file_name is None or not Path(file_name).is_file():
        return {}
    files, package_name = {module_name: Path(file_name)}, module_name.partition(".")[0]
    for root in map(Path, getattr(sys.modules.get(package_name), "__path__", ())):
        for path in sorted(root.rglob("[!.]*.py")):
            files[f"{package_name}/{path.relative_to(root).as_posix()}"] = path
    return files
