"""The models in conf/models, so that a new one is included in the shared model tests."""

from importlib.resources import files

from hydra import compose, initialize_config_module
from hydra.utils import instantiate

from tests.programs import require_package

CONFIGURED_NAMES = sorted(
    file.name.removesuffix(".yaml")
    for file in (files("riskbench.conf") / "models").iterdir()
    if file.name.endswith(".yaml")
)
# These need a file from the user, and have test modules of their own.
FILE_BASED_NAMES = ["external", "saved"]
# The oracle looks up true risks by id, so it uses more than the history.
NAMES = [name for name in CONFIGURED_NAMES if name not in (*FILE_BASED_NAMES, "oracle")]
# These predict only their own endpoints, none of which `noise` has.
SCORE_NAMES = ["gail", "pce", "prevent", "stacked"]
ADAPTER_NAMES = ["lifelines", "sksurv"]


def load_model_settings(name):
    """Return the configuration in conf/models/`name`.yaml."""
    with initialize_config_module("riskbench.conf", version_base=None):
        return compose(f"models/{name}").models[name]


def instantiate_built_in(name, **overrides):
    """Instantiate conf/models/`name`.yaml, applying the `overrides` that it has as settings."""
    if name in ADAPTER_NAMES:
        require_package(name)
    settings = load_model_settings(name)
    applicable = {key: value for key, value in overrides.items() if key in settings}
    return instantiate(settings, _convert_="all", **applicable)
