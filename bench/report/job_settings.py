"""Anonymous labels for a comparison's private settings, and redaction of its failed jobs."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from riskbench.disclosure.settings_allowlist import (
    FILTER,
    PRIVATE,
    PUBLIC_TOP_LEVEL_KEYS,
    Visibility,
    format_setting,
    list_settings,
)
from riskbench.io.run_directory import RECORD, read_record
from riskbench.report.runs import ComparedRun

LABEL = re.compile(r"value \d+")
OVERRIDE = re.compile(r"([\w.@/]+)=(.*?)(?= [+~]*[\w.@/]+=|$)")
CONFIG_GROUPS = ("cohort", "models", "protocols", "split", "weights", "metrics", "experiment")
FAILURE = "The job failed. Its error message may quote the data, and is in its job.log."


def label_private_settings(
    runs: Sequence[ComparedRun], origins: Sequence[Path]
) -> list[ComparedRun]:
    """Return `runs` with each private setting that varies as "value 1", "value 2" and so on.

    `origins` has the directory that each run was read from. The labels follow the order of the
    runs, so unlike a hash they reveal nothing of a value. An exported report has no exact values,
    so its private settings count as different from those of any other origin.
    """
    exact_values = {origin: _read_exact_values(origin) for origin in origins}
    identities = defaultdict[str, dict[int, tuple[Path | None, str]]](dict)
    for index, (run, origin) in enumerate(zip(runs, origins, strict=True)):
        for key, text in run.metadata.settings.items():
            if text == PRIVATE or LABEL.fullmatch(text):
                is_known = key in exact_values[origin]
                identities[key][index] = (
                    (None, exact_values[origin][key]) if is_known else (origin, text)
                )
    settings = [dict(run.metadata.settings) for run in runs]
    for key, by_run in identities.items():
        if len(distinct := list(dict.fromkeys(by_run.values()))) > 1:
            is_comparable = len({origin for origin, _ in distinct}) == 1
            for index, identity in by_run.items():
                label = f"value {distinct.index(identity) + 1}"
                settings[index][key] = label if is_comparable else f"{PRIVATE} {label}"
    return [
        replace(run, metadata=replace(run.metadata, settings=labelled))
        for run, labelled in zip(runs, settings, strict=True)
    ]


def redact_failures(failed: Mapping[str, str], runs: Sequence[ComparedRun]) -> dict[str, str]:
    """Return the `failed` jobs without their error messages and their private settings.

    A job is named by its overrides. A value is shown only if that key is public in `runs`.
    """
    texts = defaultdict[str, list[str]](list)
    for run in runs:
        for key, text in run.metadata.settings.items():
            texts[key].append(text)
    public_keys = {*PUBLIC_TOP_LEVEL_KEYS, *CONFIG_GROUPS} | {
        key
        for key, values in texts.items()
        if not any(PRIVATE in text or LABEL.fullmatch(text) for text in values)
        # A path or a filter that is unset is public, whereas its value would not be.
        and set(values) - {"null", "[]"}
        and key != FILTER
    }

    def redact_override(match: re.Match[str]) -> str:
        key, value = match[1], match[2].strip()
        is_public = key in public_keys and "{" not in value
        items = re.split(r"[\[\],'\"]", value)
        is_public &= not any(PRIVATE in format_setting(item, Visibility.PUBLIC) for item in items)
        return f"{key}={value if is_public else PRIVATE}"

    def redact_name(name: str) -> str:
        # A quoted value may itself contain ` key=`, so nothing after a quote is parsed.
        return OVERRIDE.sub(redact_override, re.sub(r"['\"].*", "{", name, flags=re.DOTALL))

    return {redact_name(name): FAILURE for name in failed}


def _read_exact_values(directory: Path) -> dict[str, str]:
    """Return each setting of the run in `directory` as JSON, or nothing for an exported report."""
    if not (directory / RECORD).is_file():
        return {}
    settings = list_settings(read_record(directory)["config"])
    return {setting.key: json.dumps(setting.value, sort_keys=True) for setting in settings}
