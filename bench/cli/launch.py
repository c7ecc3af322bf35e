"""Composes a command's config, and runs the command in this process or as launcher jobs."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from riskbench.cli.hydra_app import (
    Hydra,
    get_overrides,
    has_basic_launcher,
    initialize_hydra,
    open_multirun,
)
from riskbench.cli.jobs import Command
from riskbench.cli.messages import BUILTIN_CONFIG_DIRECTORY, translate_errors
from riskbench.cli.text_overrides import quote_text_values
from riskbench.core.errors import UserError
from riskbench.io.run_directory import list_sweep_jobs, mark_runs_superseded

# The user's overrides follow these, and take precedence. `inspect` writes no output directory.
DEFAULT_OVERRIDES = {
    "inspect": ["hydra.run.dir=."],
    "fit": ["models=[aladynoulli]"],
    "predict": ["models=[saved]"],
    "analyse": ["models=[aladynoulli]"],
}


def launch_command(options: Namespace, unknown_arguments: Sequence[str]) -> None:
    """Run the command in `options`, the parsed command line.

    `unknown_arguments`, which the parser rejected, raise `UserError` like any invalid override:
    after earlier results in the output directory have been marked as superseded.
    """
    command = Command(options.command, str(Path.cwd()))
    overrides = [
        *DEFAULT_OVERRIDES.get(command.name, ()),
        *map(quote_text_values, options.settings),
    ]
    has_root_config = (BUILTIN_CONFIG_DIRECTORY / f"{command.name}.yaml").exists()
    config_name = command.name if has_root_config else "config"
    with translate_errors(), initialize_hydra(options.config_dir) as hydra:
        config = _compose_valid_overrides(hydra, config_name, [*overrides, *unknown_arguments])
        HydraConfig.instance().set_config(config)
        multirun = options.multirun or config.hydra.mode == RunMode.MULTIRUN
        writes_run = command.is_run and not options.show_config
        with (
            mark_runs_superseded(_list_run_directories(config, multirun) if writes_run else []),
            translate_errors(),
        ):
            _validate_arguments(options, unknown_arguments, config, multirun)
            if options.show_config:
                hydra.show_cfg(config_name, overrides, "job", None)
            elif multirun or (command.is_run and _needs_launcher(config)):
                from riskbench.cli.sweep import run_on_launcher, run_sweep

                mode = RunMode.MULTIRUN if multirun else RunMode.RUN
                config = hydra.compose_config(config_name, overrides, mode)
                with open_multirun(hydra, config) as context:
                    (run_sweep if multirun else run_on_launcher)(config, context, command)
            else:
                _run_in_process(hydra, command, config_name, overrides)


def _compose_valid_overrides(hydra: Hydra, config_name: str, overrides: list[str]) -> DictConfig:
    """Compose without the invalid `overrides`, so that the output directory is still known."""
    compose = partial(
        hydra.compose_config, config_name, run_mode=RunMode.MULTIRUN, validate_sweep_overrides=False
    )
    with suppress(Exception):
        return compose(overrides)
    config, valid_overrides = compose([]), list[str]()
    for override in overrides:
        with suppress(Exception):
            config = compose([*valid_overrides, override])
            valid_overrides.append(override)
    return config


def _needs_launcher(config: DictConfig) -> bool:
    """Return whether a single run is split into jobs. Hydra itself ignores a launcher there."""
    return config.get("fold") == "all" or not has_basic_launcher(config)


def _is_overridden(config: DictConfig, key: str) -> bool:
    """Return whether the command line, rather than a config file, set the `hydra.*` `key`."""
    overrides = OverridesParser.create().parse_overrides(get_overrides(config, "hydra"))
    return any(override.key_or_group == key for override in overrides)


def _list_run_directories(config: DictConfig, multirun: bool) -> list[Path]:
    """Return the directories whose earlier results could be mistaken for this command's."""

    def select_paths(key: str, is_used: bool) -> list[Path]:
        path = OmegaConf.select(config, key, throw_on_resolution_failure=False)
        is_selected = path is not None and (is_used or _is_overridden(config, key))
        return [Path(str(path)).absolute()] if is_selected else []

    sweep_directories = select_paths("hydra.sweep.dir", multirun)
    job_directories = [job for directory in sweep_directories for job in list_sweep_jobs(directory)]
    return [*select_paths("hydra.run.dir", not multirun), *job_directories]


def _validate_arguments(
    options: Namespace, unknown_arguments: Sequence[str], config: DictConfig, multirun: bool
) -> None:
    if unknown_arguments:
        raise UserError(f"Unknown option {unknown_arguments[0]}. `riskbench --help` lists options.")
    if multirun and options.command == "inspect":
        raise UserError("`riskbench inspect` does not support -m.")
    if multirun and _is_overridden(config, "hydra.run.dir"):
        raise UserError(f"-m takes hydra.sweep.dir, not hydra.run.dir={config.hydra.run.dir}.")
    if options.config_dir:
        _validate_config_directory(Path(options.config_dir))


def _validate_config_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise UserError(f"--config-dir {directory} is not a directory.")
    for path in sorted(directory.glob("*/*.yaml")):
        builtin_path = BUILTIN_CONFIG_DIRECTORY / path.relative_to(directory)
        if builtin_path.exists() and not builtin_path.samefile(path):
            raise UserError(f"{path} has the name of a built-in file, which shadows it. Rename it.")


def _run_in_process(hydra: Hydra, command: Command, config_name: str, overrides: list[str]) -> None:
    errors: list[Exception] = []

    def run_job(config: DictConfig) -> None:
        # If the exception reached Hydra, it would print the overrides before the error message.
        try:
            command(config)
        except Exception as error:
            errors.append(error)

    hydra.run(config_name, run_job, overrides)
    if errors:
        raise errors[0]
