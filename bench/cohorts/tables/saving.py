"""Serialisation of a cohort as Parquet tables, from which `read_tables` rebuilds it."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from riskbench.cohorts.coding.endpoint_codes import DEATH_PREFIX
from riskbench.cohorts.coding.first_occurrences import group_events
from riskbench.cohorts.coding.phecodes import load_sex_restrictions
from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.tables.baseline import ALWAYS_VISIBLE, list_evident_codes
from riskbench.cohorts.tables.measurement_names import EXACT_AGE
from riskbench.cohorts.tables.source_ends import format_end_column
from riskbench.core.atomic_writes import create_staging_directory
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.core.patterns import match_patterns
from riskbench.data import icd
from riskbench.data.cohort import Cohort
from riskbench.data.events import Events
from riskbench.data.records import Code, CodedRecords

FORMAT_VERSION = 3
METADATA_FILE = "riskbench.json"


def validate_output_directory(directory: Path) -> None:
    """Raise `UserError` unless `directory` is absent or empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UserError(
            f"{directory} is there already. Set save_tables to a new or empty directory."
        )


def save_tables(cohort: Cohort, path: str | Path) -> None:
    """Write `cohort` to the directory `path`, which must be absent or empty.

    The files hold individual-level data, so they must stay in the secure workspace.
    """
    directory = Path(str(path)).expanduser().resolve()
    validate_output_directory(directory)
    directory.parent.mkdir(parents=True, exist_ok=True)
    visible_columns, measurements = cohort.baseline_columns, cohort.measurements
    metadata = {
        "format_version": FORMAT_VERSION,
        "covariates": list(
            compress(visible_columns, ~match_patterns(ALWAYS_VISIBLE, visible_columns))
        ),
        "chapters": cohort.source.icd_chapters or ReaderSettings.chapters,
        "min_cases": cohort.min_cases,
        "whole_years": cohort.source.whole_years,
        # Values that look like missing-value codes, and were accepted when the cohort was read.
        "missing_codes": {
            normalize_column_name(name): []
            for name in visible_columns
            if cohort.people[name].dtype == float and list_evident_codes(name, cohort.column(name))
        }
        | {
            name: []
            for name, entries in zip(measurements.names, measurements.group_by_name(), strict=True)
            if list_evident_codes(name, measurements.value[entries])
        },
    }
    with create_staging_directory(directory.parent) as staging_directory:
        _serialize_people(cohort).to_parquet(staging_directory / "people.parquet", index=False)
        pyarrow.parquet.write_table(
            _serialize_diagnoses(cohort), staging_directory / "diagnoses.parquet"
        )
        _serialize_endpoints(cohort).to_parquet(
            staging_directory / "endpoints.parquet", index=False
        )
        if len(measurements):
            pyarrow.parquet.write_table(
                _serialize_measurements(cohort), staging_directory / "measurements.parquet"
            )
        (staging_directory / METADATA_FILE).write_text(
            json.dumps(metadata, indent=1), encoding="utf-8"
        )
        validate_output_directory(directory)
        if not directory.exists():
            staging_directory.replace(directory)
            return
        # Move the people table last, so that a partial directory cannot be read as a cohort.
        for file in sorted(staging_directory.iterdir(), key=lambda file: file.stem == "people"):
            file.replace(directory / file.name)


def apply_saved_settings(
    directory: Path, settings: ReaderSettings
) -> tuple[ReaderSettings, bool, int | None]:
    """Fill unset `settings` from those with which the tables in `directory` were saved.

    Returns:
        The settings, whether ages are whole years, and the format version (None for tables that
            `save_tables` did not write).

    Raises:
        UserError: The metadata is corrupt, is of a newer format, or conflicts with
            `settings.chapters`.
    """
    if not (directory / METADATA_FILE).is_file():
        return settings, False, None
    try:
        metadata = json.loads((directory / METADATA_FILE).read_bytes())
        if metadata["format_version"] > FORMAT_VERSION:
            raise UserError(f"{directory} was saved in a newer format. Upgrade riskbench.")
        if settings.chapters not in (ReaderSettings.chapters, metadata["chapters"]):
            raise UserError(f"{directory} was saved with cohort.chapters={metadata['chapters']}.")
        settings = replace(
            settings,
            covariates=(*metadata["covariates"], *settings.covariates),
            chapters=metadata["chapters"],
            min_cases=settings.min_cases or metadata["min_cases"],
            missing_codes={**metadata.get("missing_codes", {}), **settings.missing_codes},
        )
        return settings, bool(metadata["whole_years"]), metadata["format_version"]
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise UserError(
            f"{directory / METADATA_FILE} is damaged. Save the tables again."
        ) from error


def _serialize_people(cohort: Cohort) -> pd.DataFrame:
    """Return `cohort.people`, with a column for each of `cohort.source_end_ages`."""
    end_columns = {
        format_end_column(name): np.where(np.isfinite(ages), ages, np.nan)
        for name, ages in cohort.source_end_ages.items()
    }
    return cohort.people.assign(**end_columns) if end_columns else cohort.people


def _serialize_diagnoses(cohort: Cohort) -> pa.Table:
    """Return the history, followed by the other records on which endpoints can be defined."""
    vocabulary = icd.PHECODE if cohort.source.phecodes else ""
    parts = [(cohort.diagnoses, [Code(name, vocabulary) for name in cohort.diagnoses.names])]
    if records := cohort.records:
        parts.append(
            (records.first_records, [code._replace(in_history=False) for code in records.codes])
        )
        if vocabulary:
            parts.append(_collect_extra_phecodes(records, cohort.diagnoses.names))
    ids = pa.array(cohort.people["id"], pa.string())
    return pa.concat_tables(_serialize_events(ids, events, codes) for events, codes in parts)


def _collect_extra_phecodes(
    records: CodedRecords, history: Sequence[str]
) -> tuple[Events, list[Code]]:
    """Return mapped PheCodes that the history lacks, since the maps are not saved."""
    complete_diseases = set(history) - set(load_sex_restrictions())
    members: dict[Code, list[int]] = {}
    for code_index, (code, diseases) in enumerate(
        zip(records.codes, records.diseases, strict=True)
    ):
        for disease in diseases if code.vocabulary in icd.REVISION_BY_VOCABULARY else ():
            if code.cause_of_death or disease not in complete_diseases:
                mapped = Code(disease, icd.PHECODE, code.cause_of_death, in_history=False)
                members.setdefault(mapped, []).append(code_index)
    members_by_name = {repr(code): code_indices for code, code_indices in members.items()}
    return group_events(records.first_records, members_by_name), list(members)


def _serialize_events(ids: pa.Array, events: Events, codes: Sequence[Code]) -> pa.Table:
    def expand_text(cells: list[str]) -> pa.Array:
        return pa.array(cells, pa.string()).dictionary_encode().take(events.kind)

    def expand_flags(cells: list[bool]) -> pa.Array:
        return pa.array(cells, pa.bool_()).take(events.kind)

    code_texts = [
        icd.format_dotted_code(code.text, code.vocabulary)
        if code.vocabulary in icd.REVISION_BY_VOCABULARY
        else code.text
        for code in codes
    ]
    return pa.table(
        {
            "id": ids.take(events.person),
            "code": expand_text(code_texts),
            "age": pa.array(events.age, pa.float64()),
            "vocabulary": expand_text([code.vocabulary for code in codes]),
            "cause_of_death": expand_flags([code.cause_of_death for code in codes]),
            "in_history": expand_flags([code.in_history for code in codes]),
        }
    )


def _serialize_measurements(cohort: Cohort) -> pa.Table:
    measurements = cohort.measurements
    return pa.table(
        {
            "id": pa.array(cohort.people["id"], pa.string()).take(measurements.person),
            "name": pa.DictionaryArray.from_arrays(measurements.kind, measurements.names),
            "value": measurements.value,
            EXACT_AGE: measurements.age,
        }
    )


def _serialize_endpoints(cohort: Cohort) -> pd.DataFrame:
    rows = []
    has_icd = cohort.records and any(
        code.vocabulary in icd.REVISION_BY_VOCABULARY for code in cohort.records.codes
    )
    for endpoint in cohort.endpoints:
        for role, patterns in {"case": endpoint.codes, "exclude": endpoint.exclude}.items():
            for pattern in patterns:
                code = pattern.removeprefix(DEATH_PREFIX) if role == "case" else pattern
                is_icd10 = has_icd and re.fullmatch(r"[A-Z]\d\w*\*", code)
                rows.append(
                    {
                        "endpoint": endpoint.name,
                        "code": code,
                        "vocabulary": icd.ICD10 if is_icd10 else "",
                        "sex": endpoint.sex or "both",
                        "role": role if code == pattern else "death",
                    }
                )
    return pd.DataFrame(rows)
