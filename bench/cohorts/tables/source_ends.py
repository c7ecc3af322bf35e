"""People columns that end the follow-up of some endpoints before `end_age`."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.endpoint_codes import CodeIndex
from riskbench.cohorts.tables.follow_up import MAX_AGE
from riskbench.core.arrays import Floats
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.data import icd
from riskbench.data.endpoint import Endpoint
from riskbench.data.records import CodedRecords

#: The age at the end of the cancer registry. It applies to each endpoint that includes a neoplasm.
REGISTRY_END_COLUMN = "cancer_registry_end_age"
_ICD10_NEOPLASM = re.compile(r"C\d|D[0-4]")
# ICD-9 and PheCode 1.2 both number the neoplasms from 140 to 239. PheCodeX has a prefix.
_NUMBERED_NEOPLASM = re.compile(r"1[4-9]\d|2[0-3]\d|CA_")


def format_end_column(endpoint_name: str) -> str:
    """Return the key of the people column with the end age of one endpoint's sources."""
    return normalize_column_name(f"source_end_age_{endpoint_name}")


def pop_source_end_ages(
    people: pd.DataFrame,
    baseline_columns: Collection[str],
    endpoints: Sequence[Endpoint],
    records: CodedRecords,
    index: CodeIndex,
) -> dict[str, Floats]:
    """Return `Cohort.source_end_ages`, and remove the endpoints' own columns from `people`.

    `REGISTRY_END_COLUMN` stays, so that it applies to endpoints defined later on saved tables.

    Raises:
        UserError: A column is among `baseline_columns`, holds a value that is not an age, or cannot
            be applied.
    """
    _validate_columns(people.columns, records)
    column_by_name = {endpoint.name: format_end_column(endpoint.name) for endpoint in endpoints}
    ages_by_column = {
        key: _parse_ages(people, key, baseline_columns)
        for key in (REGISTRY_END_COLUMN, *column_by_name.values())
        if key in people
    }
    end_ages = {
        name: ages_by_column[key] for name, key in column_by_name.items() if key in ages_by_column
    }
    for key in set(ages_by_column) - {REGISTRY_END_COLUMN}:
        del people[key]
    if (registry_ages := ages_by_column.get(REGISTRY_END_COLUMN)) is not None:
        for endpoint in endpoints:
            if any(_is_neoplasm(records, code) for code in index.match_codes(endpoint.codes)):
                stated_ages = end_ages.get(endpoint.name, np.inf)
                end_ages[endpoint.name] = np.minimum(registry_ages, stated_ages)
    return end_ages


def reject_unmatched_end_columns(keys: Collection[str]) -> None:
    """Raise `UserError` if `keys`, after `pop_source_end_ages`, still has an endpoint's end age."""
    for key in keys:
        if key.startswith("source_end_age_"):
            raise UserError(
                f"The people column {key!r} names no endpoint. Correct its name, or remove it."
            )


def _validate_columns(keys: Collection[str], records: CodedRecords) -> None:
    """Raise `UserError` if one of `keys` states the end of a source but would censor nothing."""
    for key in filter(re.compile(r"cancer_registry_end_date$|source_end_date_").match, keys):
        if (age_key := key.replace("_end_date", "_end_age", 1)) not in keys:
            raise UserError(f"The people column {key!r} is not read. Give ages in {age_key!r}.")
    if REGISTRY_END_COLUMN in keys and not any(code.vocabulary for code in records.codes):
        raise UserError(
            f"The people column {REGISTRY_END_COLUMN!r} needs a vocabulary to identify neoplasms. "
            "Set cohort.vocabulary, or give each endpoint a column source_end_age_<endpoint>."
        )


def _parse_ages(people: pd.DataFrame, key: str, baseline_columns: Collection[str]) -> Floats:
    """Return the column `key` as ages in years, with inf for a blank."""
    if key in baseline_columns:
        raise UserError(
            f"cohort.covariates may not include {key!r}. It is not known at recruitment."
        )
    ages = pd.to_numeric(people[key], errors="coerce").astype(float)
    if len(invalid := people[key][people[key].notna() & ~ages.between(0, MAX_AGE)]):
        raise UserError(
            f"The people column {key!r} needs ages in years from 0 to {MAX_AGE}, not "
            f"{str(invalid.iloc[0])!r}. Leave it blank where the source lasts until end_age."
        )
    return ages.fillna(np.inf).to_numpy(float)


def _is_neoplasm(records: CodedRecords, code_index: int) -> bool:
    """Return whether the code at `code_index`, or a PheCode that it maps to, is a neoplasm."""
    code = records.codes[code_index]
    is_icd10 = icd.REVISION_BY_VOCABULARY.get(code.vocabulary) == icd.ICD10
    pattern = _ICD10_NEOPLASM if is_icd10 else _NUMBERED_NEOPLASM
    names = records.diseases[code_index]
    return bool(code.vocabulary) and any(
        [pattern.match(code.text), *map(_NUMBERED_NEOPLASM.match, names)]
    )
