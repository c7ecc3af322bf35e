"""Migration of tables that were saved in format 1, before the input guards existed.

The files are left unchanged. Whatever a reader would now refuse in them is resolved, with a note.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.tables.baseline import ALWAYS_VISIBLE, format_codes, list_evident_codes
from riskbench.cohorts.tables.outcome_covariates import detect_restated_outcome
from riskbench.core.columns import normalize_column_name
from riskbench.core.notes import Note
from riskbench.core.patterns import match_patterns
from riskbench.data.units import PLAUSIBLE_RANGES, find_implausible, has_other_unit
from riskbench.io.table import Table

ZERO_START_AGE_NOTE = Note(
    "These tables were saved in format 1, which wrote 0 for a start_age that was not given. It is "
    "0 for everyone, so it is read as not given."
)


def migrate_people(
    path: Path, people: Table, settings: ReaderSettings
) -> tuple[Table, ReaderSettings, list[str]]:
    """Return the `people` table read from `path`, the `settings` to read it with, and notes.

    A `start_age` of 0 for everyone is missing. Evident missing-value codes are missing too, in
    columns without an entry in `settings.missing_codes`. A measurement in another unit is renamed,
    and a covariate that restates an outcome is no longer declared, so that models see neither.
    """
    frame = pd.read_parquet(path).rename(columns=normalize_column_name)
    columns, notes = dict(people.columns), list[str]()
    if "start_age" in frame and (frame["start_age"] == 0).all():
        del columns["start_age"]
        notes.append(ZERO_START_AGE_NOTE)

    covariates, missing_codes = list(map(normalize_column_name, settings.covariates)), {}
    keys = list(frame.columns)
    for key in frame.columns[match_patterns([*ALWAYS_VISIBLE, *covariates], keys)]:
        if key in covariates and (outcome := detect_restated_outcome(frame, key)):
            covariates = [name for name in covariates if name != key]
            template = "The saved covariate {key} gives {outcome}, so models do not see it."
            notes.append(Note(template, key=key, outcome=outcome))
        elif frame[key].dtype == float:
            values = frame[key].to_numpy(float)
            if key in PLAUSIBLE_RANGES:
                if has_other_unit(key, values):
                    columns[f"{key}_as_saved"] = columns.pop(key)
                    covariates = [name for name in covariates if name != key]
                    template = (
                        "Most saved values of {key} are implausible in its unit, so it is renamed "
                        "{key}_as_saved, and models do not see it."
                    )
                    notes.append(Note(template, key=key))
                    continue
                values = values[~find_implausible(key, values)]
            if key not in settings.missing_codes and (codes := list_evident_codes(key, values)):
                missing_codes[key] = tuple(codes)
                template = (
                    "The saved column {key} has the apparent missing-value codes {codes}, which "
                    "are read as missing. To keep them, set 'cohort.missing_codes={{{key}:[]}}'."
                )
                notes.append(Note(template, key=key, codes=format_codes(codes)))
    settings = replace(
        settings,
        covariates=tuple(covariates),
        missing_codes={**missing_codes, **settings.missing_codes},
    )
    return replace(people, columns=columns), settings, notes
