"""Translates Hydra's errors and the operating system's into `UserError` messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

import riskbench.conf
from riskbench.core.errors import UserError

BUILTIN_CONFIG_DIRECTORY = Path(riskbench.conf.__file__).parent
LAUNCHER_REQUIREMENTS = {
    "joblib": "'hydra-joblib-launcher<1.3'",
    **dict.fromkeys(["submitit_local", "submitit_slurm"], "'hydra-submitit-launcher<1.3'"),
}


@contextmanager
def translate_errors() -> Iterator[None]:
    """Re-raise errors from Hydra, OmegaConf, YAML and file access as one-line `UserError`s."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(_format_config_error(error)) from error
    except OSError as error:
        raise UserError(f"{error.filename or 'A file'}: {error.strerror or error}.") from error


def _format_config_error(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, value = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher" and (requirement := LAUNCHER_REQUIREMENTS.get(value)):
            return f"hydra/launcher={value} is not installed. Install it: pip install {requirement}"
        builtin_files = (BUILTIN_CONFIG_DIRECTORY / group).glob("*.yaml")
        options = error.options or sorted(path.stem for path in builtin_files)
        return f"There is no {group}={value}. Choose from: {', '.join(options)}."
    if isinstance(error, OverrideParseException):
        return (
            f"The setting {error.override} cannot be read. Write key=value. A value with =, a "
            "comma, brackets or non-ASCII letters needs inner quotes: cohort.path='\"a,b\"'."
        )
    lines = str(error).strip().splitlines()
    # Hydra has no exception type for an unknown key.
    if lines[0].startswith("Could not override"):
        unknown_key = lines[0].split("'")[1]
        return (
            f"There is no setting {unknown_key}. Add --show-config to list the valid settings. "
            "A new argument of an estimator or a plug-in needs a + before its key."
        )
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {lines[0]}"
    return " ".join(line.strip() for line in lines).split("Config search path")[0].strip()
