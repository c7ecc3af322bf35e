"""Disclosure control of the tables of input ages and of tuning."""

import json
from collections.abc import Mapping

import pandas as pd

from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.settings_allowlist import PRIVATE, Visibility, format_setting

AGE_COLUMNS = ["median_years", "lower_quartile", "upper_quartile"]


def redact_model_details(
    tables: Mapping[str, pd.DataFrame], settings: Mapping[str, str], disclosure: DisclosureRule
) -> dict[str, pd.DataFrame]:
    """Return the exportable `input_ages` and `tuning` of `tables`, where they have rows.

    `settings` are the run's settings as the report shows them.
    """
    redacted = {}
    if len(input_ages := tables.get("input_ages", pd.DataFrame())):
        redacted["input_ages"] = _redact_input_ages(input_ages, disclosure)
    if len(tuning := tables.get("tuning", pd.DataFrame())):
        texts = [
            _format_candidate(f"models.{model}.grid", candidate_settings, settings)
            for model, candidate_settings in zip(tuning["model"], tuning["settings"], strict=True)
        ]
        scores = pd.Series(disclosure.round_significant(tuning["score"], 4), tuning.index)
        scores = scores.mask(disclosure.is_small(tuning["events"]))
        redacted["tuning"] = tuning.drop(columns="events").assign(settings=texts, score=scores)
    return redacted


def _redact_input_ages(table: pd.DataFrame, disclosure: DisclosureRule) -> pd.DataFrame:
    """Round counts and ages. A rare input is dropped, since its name may identify a person."""
    if not disclosure.hide_up_to:
        return table
    table = table[table["people"] - table["missing"] > disclosure.hide_up_to]
    counts = {name: disclosure.round_counts(table[name]) for name in ("people", "missing")}
    return table.assign(**counts).round(dict.fromkeys(AGE_COLUMNS, 1))


def _format_candidate(grid_key: str, candidate_json: str, settings: Mapping[str, str]) -> str:
    """Return a candidate's settings as text, with only the values that `settings` show."""

    def is_public(name: str) -> bool:
        key = f"{grid_key}.{name}"
        texts = [text for other, text in settings.items() if f"{other}.".startswith(f"{key}.")]
        is_default_grid = settings.get(grid_key) == "null"
        return is_default_grid or (bool(texts) and not any(PRIVATE in text for text in texts))

    texts = (
        f"{name}={format_setting(value, Visibility.PUBLIC)}" if is_public(name) else PRIVATE
        for name, value in json.loads(candidate_json).items()
    )
    return ", ".join(dict.fromkeys(texts))
