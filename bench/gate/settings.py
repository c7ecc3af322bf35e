"""The gate's tolerance settings, which are stored in the baseline."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from riskbench.core.errors import UserError
from riskbench.core.validation import validate_integer, validate_number
from riskbench.disclosure.settings import ReportSettings

#: Values by key. `cox.fall` overrides `fall` for the model `cox`.
GateSettings = Mapping[str, float]


class GateSetting(NamedTuple):
    """The default, description and valid range of one gate setting. The minimum is 0."""

    default: float
    description: str
    maximum: float = math.inf
    is_integer: bool = False


SETTINGS = {
    "fall": GateSetting(0.005, "how far an AUC or C index or the IPA may fall", maximum=1),
    "rise": GateSetting(0.02, "how far an AUC or C index may rise", maximum=1),
    "calibration": GateSetting(0.05, "how much further from the ideal calibration may move"),
    "mean_share": GateSetting(
        0.4, "the share of a tolerance that a mean over endpoints gets", maximum=1
    ),
    "min_events": GateSetting(
        0, "values that rest on fewer events may move freely", is_integer=True
    ),
    "hide_up_to": GateSetting(
        ReportSettings().hide_up_to, "a real cohort's counts up to this are hidden", is_integer=True
    ),
}
DEFAULTS: GateSettings = {name: setting.default for name, setting in SETTINGS.items()}


def split_key(key: str) -> tuple[str, str]:
    """Split `key` into the model, which is "" for all models, and the setting's name."""
    model, _, name = key.rpartition(".")
    return model, name


def validate_settings(settings: GateSettings) -> GateSettings:
    """Return `settings`, or raise `UserError` for an unknown name or an invalid value."""
    for key, value in settings.items():
        model, name = split_key(key)
        if name not in SETTINGS:
            raise UserError(f"The gate has no setting {key}. It has: {', '.join(SETTINGS)}.")
        if model and name == "hide_up_to":
            raise UserError(f"{name} is the same for all models. Set {name}, not {key}.")
        validate_number(key, value, maximum=SETTINGS[name].maximum)
        if SETTINGS[name].is_integer:
            validate_integer(key, int(value) if value == int(value) else value, 0)
    return settings


def get_setting(settings: GateSettings, model: str, name: str) -> float:
    """Return the value of the setting `name` for `model`, falling back to the general one."""
    return settings.get(f"{model}.{name}", settings[name])
