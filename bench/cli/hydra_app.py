"""The only module that uses `hydra._internal`.

Hydra's public entry points do not serve: `hydra.main` owns `sys.argv`, error output and the exit
status, and `hydra.compose` rejects swept values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, cast

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_launcher import BasicLauncherConf
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper, BasicSweeperConf
from hydra._internal.hydra import Hydra as Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext
from hydra.version import setbase
from omegaconf import DictConfig, OmegaConf

from riskbench.cli.text_overrides import quote_text_values
from riskbench.core.errors import UserError


@contextmanager
def initialize_hydra(config_directory: str | None) -> Iterator[Hydra]:
    """Yield a Hydra that searches the built-in config files, then `config_directory`."""
    setbase("1.3")
    search_path = create_config_search_path("pkg://riskbench.conf")
    if config_directory and Path(config_directory).is_dir():
        url = f"file://{Path(config_directory).absolute()}"
        search_path.prepend("command-line", url, SearchPathQuery(provider="schema"))
    try:
        yield Hydra.create_main_hydra2("riskbench", search_path)
    finally:
        GlobalHydra.instance().clear()


@contextmanager
def open_multirun(hydra: Hydra, config: DictConfig) -> Iterator[HydraContext]:
    """Yield the context that a launcher needs, between the multirun callbacks of `config`."""
    callbacks, config_name = Callbacks(config), config.hydra.job.config_name
    callbacks.on_multirun_start(config=config, config_name=config_name)
    yield HydraContext(hydra.config_loader, callbacks)
    callbacks.on_multirun_end(config=config, config_name=config_name)


def has_basic_launcher(config: DictConfig) -> bool:
    """Return whether `config` selects the launcher that runs jobs serially in this process."""
    return bool(config.hydra.launcher["_target_"] == BasicLauncherConf._target_)


def get_overrides(config: DictConfig, kind: Literal["task", "hydra"]) -> list[str]:
    """Return the overrides of one `kind`, unresolved: each job resolves its own interpolations."""
    return cast(list[str], OmegaConf.to_container(config.hydra.overrides[kind], resolve=False))


def expand_sweep(config: DictConfig, context: HydraContext) -> list[list[str]]:
    """Return the overrides of each job: Hydra's Cartesian product of the values `config` sweeps."""
    sweeper = config.hydra.sweeper
    if sweeper["_target_"] != BasicSweeperConf._target_:
        raise UserError(
            f"hydra/sweeper must be basic, not {sweeper['_target_']}: jobs return no objective."
        )
    parameters = [
        quote_text_values(f"{key}={values}") for key, values in (sweeper.params or {}).items()
    ]
    parser = OverridesParser.create(context.config_loader)
    overrides = parser.parse_overrides([*parameters, *get_overrides(config, "task")])
    (combinations,) = BasicSweeper.split_arguments(overrides, None)
    if not combinations:
        swept = [override.input_line for override in overrides if override.is_sweep_override()]
        raise UserError(f"A swept setting has no values: {' '.join(map(str, swept))}.")
    return combinations
