"""The allowlist of settings whose values a report may show. Any other value is `PRIVATE`."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from fnmatch import fnmatchcase
from pkgutil import resolve_name
from typing import Any, NamedTuple

from riskbench.core.columns import normalize_column_name

PRIVATE = "(private)"
TARGET, FILTER = "_target_", "eligibility.filter"
TUNED_TARGET = "riskbench.models.tuned.Tuned"
# These affect where and how a run is executed, but not its results.
EXECUTION_KEYS = ("cache", "fold", "hydra", "device", "save_predictions", "report")
PUBLIC_TOP_LEVEL_KEYS = ("seed", "death", "strata", "skip_unsupported")
#: The public settings of riskbench's own classes and functions, by section.
PUBLIC_SETTINGS = {
    "metrics": "*",
    "protocols": "*",
    "split": "*",
    "weights": "use variables rate decimal",
    "cohort": (
        "n seed diseases hazard population covariates recruitment_date years_after_first_record "
        "missing_codes people_subset encoding "
        "records_end observed_until date_order decimal female end_at_earlier phecodes vocabulary "
        "chapters min_cases censor records_start sources fields family_history female_code "
        "male_code first_age recruitment_year followed_to_end source_ends "
        "read_measurements default_map exposure_days exact_drugs numeric_codes"
    ),
    "models": (
        "covariates weighted baseline ties ridge score signatures min_cases ages epochs band_years "
        "max_epochs tolerance direct_effects recalibrate patterns updates endpoints own_endpoints "
        "max_input_age impute diabetes_codes samples metric max_tasks max_people seed "
        "width layers heads dropout regularization "
        "variant out_of_range codes columns folds model ignore_unknown_ids "
        "ignore_unknown_endpoints decimal prs pcs unrecorded imports formula fit_arguments max_pcs "
        "measurements scores pooled intervals max_iter learning_rate max_depth min_samples_leaf "
        "l2_regularization"
    ),
}
#: Built-in settings that name files. A report shows a short fingerprint of the path.
PATH_SETTINGS = {
    "cohort": (
        "path join endpoints recruitment_table phecode_maps diagnoses y e g people codes rows "
        "measurement_map"
    ),
    "eligibility": "withdrawn",
    "weights": "reference",
    "models": "path",
}
#: Built-in settings that may quote levels or ids of the data. `FILTER` is screened by level.
DATA_SETTINGS = {"eligibility": "filter", "models": "races grid"}
#: The estimators that the built-in adapters wrap. Their settings are hyperparameters.
LIBRARY_PREFIXES = ("sksurv.", "lifelines.", "sklearn.")
# A public setting may also accept a file, as `cohort.diseases` does.
FILE_NAME = re.compile(r"(?<!<)/|[\\@]|^~|\.[A-Za-z]\w*$")

#: Given a column of `eligibility.filter` and one of its levels, whether the level may be named.
LevelCheck = Callable[[str, object], bool]


class Visibility(Enum):
    """Whether a report shows a setting's value, only its fingerprint, or neither."""

    PUBLIC = auto()
    FINGERPRINT = auto()
    PRIVATE = auto()


class ClassifiedSetting(NamedTuple):
    """A setting's dotted `key`, its exact `value`, and how much of it a report may show."""

    key: str
    value: Any
    visibility: Visibility


def compute_fingerprint(value: object, length: int = 4) -> str:
    """Return `length` letters that distinguish values. A short `value` can be brute-forced."""
    digest = hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).digest()
    return "".join(chr(ord("a") + byte % 26) for byte in digest[:length])


def list_settings(
    config: Mapping[str, Any], *, import_targets: bool = False
) -> list[ClassifiedSetting]:
    """Flatten a resolved `config`. The value of an entry with a `_target_` is its last name.

    `report.public_settings` adds keys to the allowlist. With `import_targets`, so does the
    attribute `public_settings` of each plug-in; never set it for a config read from a file.
    """
    patterns = (config.get("report") or {}).get("public_settings", ())

    def flatten_setting(
        key: str, value: Any, visibility: Visibility
    ) -> Iterator[ClassifiedSetting]:
        if any(fnmatchcase(key, pattern) for pattern in patterns):
            visibility = Visibility.PUBLIC
        if isinstance(value, Mapping) and TARGET in value:
            target = str(value[TARGET])
            yield ClassifiedSetting(key, _get_target_label(target), Visibility.PUBLIC)
            declared = _get_declared_settings(target) if import_targets else ()
            for name, child in value.items():
                if target == TUNED_TARGET and name == "grid" and isinstance(child, Mapping):
                    for parameter, values in child.items():
                        is_public = _is_public_parameter(
                            value.get("model"), parameter, import_targets
                        )
                        visibility = Visibility.PUBLIC if is_public else Visibility.PRIVATE
                        yield from flatten_setting(f"{key}.grid.{parameter}", values, visibility)
                elif name != TARGET:
                    child_visibility = get_visibility(key.partition(".")[0], target, name)
                    is_unset = child is None and target.startswith("riskbench.")
                    child_visibility = (
                        Visibility.PUBLIC if name in declared or is_unset else child_visibility
                    )
                    yield from flatten_setting(f"{key}.{name}", child, child_visibility)
        elif _is_group(key, value, visibility, patterns):
            for name, child in value.items():
                yield from flatten_setting(f"{key}.{name}", child, visibility)
        else:
            yield ClassifiedSetting(key, value, visibility)

    return [
        setting
        for key, value in config.items()
        if key not in EXECUTION_KEYS
        for setting in flatten_setting(
            key, value, Visibility.PUBLIC if key in PUBLIC_TOP_LEVEL_KEYS else Visibility.PRIVATE
        )
    ]


def get_visibility(section: str, target: str, name: str) -> Visibility:
    """Return the visibility of the setting `name` of `target`, in the config's `section`."""
    if target.startswith(LIBRARY_PREFIXES):
        return Visibility.PUBLIC
    if not target.startswith("riskbench."):
        return Visibility.PRIVATE
    if name in PATH_SETTINGS.get(section, "").split():
        return Visibility.FINGERPRINT
    if name in DATA_SETTINGS.get(section, "").split():
        return Visibility.PRIVATE
    allowed = PUBLIC_SETTINGS.get(section, "").split()
    return Visibility.PUBLIC if "*" in allowed or name in allowed else Visibility.PRIVATE


def format_settings(settings: Sequence[ClassifiedSetting], is_common: LevelCheck) -> dict[str, str]:
    """Return each setting as a report shows it, by key. `is_common` screens a filter's levels."""
    return {
        setting.key: _format_filter(setting.value, is_common)
        if setting.key == FILTER
        else format_setting(setting.value, setting.visibility)
        for setting in settings
    }


def format_setting(value: Any, visibility: Visibility) -> str:
    """Return `value` as one would type it, or `PRIVATE` and, for a path, its fingerprint."""
    if visibility is Visibility.PRIVATE:
        return PRIVATE
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Mapping):
        # The arguments of an object inside a list have not been classified.
        if TARGET in value:
            return PRIVATE
        pairs = (f"{name}:{format_setting(child, visibility)}" for name, child in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(format_setting(item, visibility) for item in value)}]"
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    is_path = isinstance(value, str) and FILE_NAME.search(text)
    return (
        f"{PRIVATE} {compute_fingerprint(text)}"
        if is_path or visibility != Visibility.PUBLIC
        else text
    )


def list_private_values(settings: Sequence[ClassifiedSetting]) -> list[str]:
    """Return the text values of private settings, which a plug-in's note could repeat."""
    return [
        setting.value
        for setting in settings
        if setting.visibility is Visibility.PRIVATE and isinstance(setting.value, str)
    ]


def _is_group(key: str, value: Any, visibility: Visibility, patterns: Sequence[str]) -> bool:
    """Whether `value` is a mapping whose keys may be shown. Those of a private one may be ids."""
    if not isinstance(value, Mapping) or not value or key == FILTER:
        return False
    return (
        visibility is Visibility.PUBLIC
        or "." not in key
        or any(pattern.startswith(f"{key}.") for pattern in patterns)
        or all(isinstance(child, Mapping) and TARGET in child for child in value.values())
    )


def _is_public_parameter(model: Any, parameter: str, import_targets: bool) -> bool:
    """Whether `parameter` of a search is public in the entry `model`. None is a built-in model."""
    name, entry = re.split(r"\.|__", str(parameter))[0], model if isinstance(model, Mapping) else {}
    target = str(entry.get(TARGET, TUNED_TARGET))
    if isinstance(argument := entry.get(name), Mapping) and TARGET in argument:
        return str(argument[TARGET]).startswith(LIBRARY_PREFIXES)
    is_declared = import_targets and name in _get_declared_settings(target)
    return is_declared or get_visibility("models", target, name) is Visibility.PUBLIC


def _get_declared_settings(target: str) -> Sequence[str]:
    with suppress(ImportError, AttributeError, ValueError):
        names: Sequence[str] = resolve_name(target).public_settings
        return [names] if isinstance(names, str) else names
    return ()


def _format_filter(rules: Mapping[str, Any] | None, is_common: LevelCheck) -> str:
    if rules is None:
        return "null"

    def format_rule(column: str, rule: Any) -> str:
        levels = rule if isinstance(rule, list | tuple) else [rule]
        is_public = normalize_column_name(column) != "id" and (
            isinstance(rule, Mapping) or all(is_common(column, level) for level in levels)
        )
        return format_setting(rule, Visibility.PUBLIC if is_public else Visibility.PRIVATE)

    return f"{{{','.join(f'{name}:{format_rule(name, rule)}' for name, rule in rules.items())}}}"


def _get_target_label(target: str) -> str:
    """Return the name under which reports store `target`, which is normally its last component.

    Stored runs have `Column` for these two classes, and a comparison must find the settings equal.
    """
    if target in ("riskbench.design.splits.ColumnSplit", "riskbench.design.weights.ColumnWeights"):
        return "Column"
    return target.rsplit(".", 1)[-1]
