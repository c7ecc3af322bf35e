"""The config that corresponds to a study's Python objects, for the report's Methods and settings.

The allowlist then classifies its values as it does those of the command line.
"""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import partial
from itertools import accumulate
from pathlib import PurePath
from typing import Any

import numpy as np

from riskbench.core.columns import format_label
from riskbench.data.cohort import Cohort
from riskbench.data.task import Protocol
from riskbench.design.selection import Eligibility
from riskbench.disclosure.settings_allowlist import (
    FILTER,
    PRIVATE,
    TARGET,
    TUNED_TARGET,
    format_settings,
    list_settings,
)
from riskbench.evaluation.evaluator import Study
from riskbench.modeling.model import RiskModel
from riskbench.report.metadata import make_level_check

#: Deeper values, which may be cyclic, are withheld.
MAX_DEPTH = 8


def build_config(
    models: Mapping[str, RiskModel], study: Study, eligibility: Eligibility
) -> dict[str, Any]:
    """Return the config of an evaluation, in plain containers. It has no `cohort` entry."""
    return {
        "strata": list(study.strata),
        "death": study.death,
        "seed": study.seed,
        "skip_unsupported": study.skip_unsupported,
        "eligibility": _describe_object(eligibility),
        "models": {name: _describe_object(model) for name, model in models.items()},
        "protocols": {
            protocol.name: {
                TARGET: _get_import_path(Protocol),
                "tasks": [task.name for task in protocol.tasks],
            }
            for protocol in study.protocols
        },
        **{
            name: _describe_object(getattr(study, name)) for name in ("split", "weights", "metrics")
        },
    }


def format_filter_by_threshold(cohort: Cohort, config: Mapping[str, Any]) -> dict[int, str]:
    """Return the report's text of `eligibility.filter`, from each `hide_up_to` that changes it.

    A level is withheld once the threshold reaches its number of people. The first key is 0.
    """
    thresholds = {0}
    for column, rule in (config["eligibility"]["filter"] or {}).items():
        if not isinstance(rule, Mapping):
            counts = cohort.get_labels(column, FILTER).str.lower().value_counts()
            levels = rule if isinstance(rule, list) else [rule]
            thresholds |= {int(counts.get(format_label(level).lower(), 0)) for level in levels}
    settings = list_settings({"eligibility": config["eligibility"]})
    return {
        threshold: format_settings(
            settings, make_level_check(cohort, {"report": {"hide_up_to": threshold}})
        )[FILTER]
        for threshold in sorted(thresholds)
    }


def _describe_object(value: Any, depth: int = 0) -> dict[str, Any]:
    """Return the config entry of an instance, a class, a function or a partial of either."""
    target: Any
    if isinstance(value, partial):
        target, arguments = value.func, value.keywords
    elif inspect.isclass(value) or inspect.isroutine(value):
        target, arguments = value, {}
    else:
        target, arguments = type(value), _read_arguments(value)
    entry = {name: _describe_value(child, depth + 1) for name, child in arguments.items()}
    return {TARGET: _get_import_path(target), **entry}


def _describe_value(value: Any, depth: int) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if depth > MAX_DEPTH:
        return PRIVATE
    if isinstance(value, Mapping):
        return {str(key): _describe_value(child, depth + 1) for key, child in value.items()}
    if isinstance(value, list | tuple | range):
        return [_describe_value(child, depth + 1) for child in value]
    if isinstance(value, RiskModel | partial | type) or hasattr(type(value), "get_params"):
        return _describe_object(value, depth)
    return PRIVATE


def _read_arguments(instance: Any) -> dict[str, Any]:
    """Return the constructor's arguments: from `get_params`, or else the attributes so named."""
    if hasattr(type(instance), "get_params"):
        return dict(instance.get_params(deep=False))
    owners = [instance, *filter(is_dataclass, getattr(instance, "__dict__", {}).values())]
    attributes = {
        name.lstrip("_"): value
        for owner in reversed(owners)
        for name, value in getattr(owner, "__dict__", {}).items()
    }
    parameters = dict(list(inspect.signature(type(instance).__init__).parameters.items())[1:])
    arguments = {name: attributes[name] for name in parameters if name in attributes}
    if _get_import_path(type(instance)) == TUNED_TARGET:
        grid = {name: [row[name] for row in instance.settings] for name in instance.settings[0]}
        grid = {name: list({repr(v): v for v in values}.values()) for name, values in grid.items()}
        return {"model": instance.candidates[0], "grid": grid, **arguments}
    if type(instance).__module__.startswith("riskbench."):
        return arguments
    # A plug-in's text arguments are removed from its notes, under whichever name it stores them.
    if len(arguments) < len(parameters):
        arguments |= {name: text for name, text in attributes.items() if isinstance(text, str)}
    # As on the command line, a plug-in's default is not a setting.
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    return {name: value for name, value in arguments.items() if value is not defaults.get(name)}


def _get_import_path(target: Any) -> str:
    """Return the shortest dotted path of a class or a function, which is its `_target_`."""
    named = target if hasattr(target, "__name__") else type(target)
    name, module = named.__name__, str(named.__module__)
    packages = accumulate(module.split("."), "{}.{}".format)
    exporters = (
        package
        for package in packages
        if getattr(sys.modules.get(package), "__dict__", {}).get(name) is target
    )
    return f"{next(exporters, module)}.{name}"
