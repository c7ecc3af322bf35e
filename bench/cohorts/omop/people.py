"""Reader for OMOP's `person` table."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.cohorts.ehr.database import PERSON_ID_COLUMNS
from riskbench.cohorts.ehr.demographics import SEX_LABELS, find_race_group, parse_race
from riskbench.cohorts.lookup import find_first_column
from riskbench.cohorts.omop.export import OmopExport, read_first_available_day
from riskbench.cohorts.tables.follow_up import AGE_COLUMNS, DATE_COLUMNS
from riskbench.cohorts.tables.follow_up_synonyms import classify_column
from riskbench.cohorts.tables.people import DUPLICATE_ID_REMEDY, make_no_usable_rows_error
from riskbench.core.arrays import Floats
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.io import limits, values
from riskbench.io.table import Table
from riskbench.io.table_files import read_header
from riskbench.io.table_search import format_similar_files

# In All of Us, gender is gender identity.
SEX_AT_BIRTH = ("sex_at_birth_concept_id", "sex_at_birth", "sex", "sex_at_birth_source_value")
GENDER = ("gender_concept_id", "gender", "gender_source_concept_id", "gender_source_value")
# CDM 6 has no death table.
DEATH_DATE = ("death_datetime", "death_date", "date_of_death")
BIRTH_PARTS = ("year_of_birth", "month_of_birth", "day_of_birth")
BIRTH_DATE = ("birth_datetime", "date_of_birth", "birth_date")
RACE, ETHNICITY = (
    (f"{name}_concept_id", name, f"{name}_source_concept_id", f"{name}_source_value")
    for name in ("race", "ethnicity")
)
_COLUMNS = (*SEX_AT_BIRTH, *GENDER, *BIRTH_PARTS, *BIRTH_DATE, *DEATH_DATE, *RACE, *ETHNICITY)


@dataclass(frozen=True, eq=False)
class PersonTable:
    """The people of an OMOP export. Arrays have shape (person_count,).

    Attributes:
        ids: The person ids.
        birth: Ordinal day of birth, estimated if only partly recorded.
        earliest_birth: Lower bound on the day of birth.
        death: Ordinal day of death, or NaN.
        columns: `sex`, `race`, `ethnicity`, and any columns that must agree with follow-up.
        exclusion_counts: Number of excluded rows, by reason.
        notes: Warnings for the user.
    """

    ids: "pd.Index[str]"
    birth: Floats
    earliest_birth: Floats
    death: Floats
    columns: Mapping[str, pa.Array]
    exclusion_counts: Counter[str]
    notes: list[str]


def read_persons(export: OmopExport) -> PersonTable:
    """Read the `person` table of `export`.

    Raises:
        UserError: The table is missing, or has no ids, duplicate ids or invalid birth dates.
    """
    if not (files := export.find_files("person")):
        raise UserError(
            f"{export.directory} has no person table. Give the directory that holds person.csv "
            "or person.parquet, and the other OMOP tables."
            + format_similar_files(export.directory, "person")
        )
    follow_up_keys = _list_follow_up_columns(export, files[0])
    table = _concatenate_tables(list(export.iter_tables(files, (*_COLUMNS, *follow_up_keys))))
    limits.PEOPLE.validate_count(table.name, len(table))
    key = find_first_column(table, PERSON_ID_COLUMNS)
    ids = values.parse_ids(table, key)
    values.reject_duplicate_ids(table, key, ids.codes, DUPLICATE_ID_REMEDY)
    exclusion_counts = Counter({"people with no id": int(ids.isna().sum())})
    if ids.isna().all():
        raise make_no_usable_rows_error(table, "people", +exclusion_counts)
    table = table.filter_rows(ids.notna())

    notes: list[str] = []
    birth, earliest_birth = _read_birth_days(table, notes)
    columns = {"sex": _read_sex(table, notes)}
    for name, keys in {"race": RACE, "ethnicity": ETHNICITY}.items():
        columns[name] = _read_race_column(table, keys)
    columns |= {key: table[key] for key in follow_up_keys}
    death = np.full(len(table), np.nan)
    if any(key in table for key in DEATH_DATE):
        death = read_first_available_day(table, DEATH_DATE)
    id_index = pd.Index(np.asarray(ids.dropna(), object))
    return PersonTable(id_index, birth, earliest_birth, death, columns, exclusion_counts, notes)


def _list_follow_up_columns(export: OmopExport, file: Path) -> list[str]:
    """Return the columns of the person `file` that are outside the CDM and bear on follow-up.

    Raises:
        UserError: One has a name that the reader derives from other tables.
    """
    headers = read_header(file, (*PERSON_ID_COLUMNS, *_COLUMNS), export.parse_options.encoding)
    keys = [key for key in map(normalize_column_name, headers) if key not in _COLUMNS]
    for key in keys:
        if key in (*AGE_COLUMNS, *DATE_COLUMNS, "died") and not key.startswith("recruitment"):
            raise UserError(
                f"{file.name} has the column {key!r}, which is not part of OMOP's person table. "
                "Move it to cohort.recruitment_table to use it, or remove it."
            )
    return list(filter(classify_column, keys))


def _map_labels(table: Table, key: str, map_label: Callable[[str], str | None]) -> pa.Array:
    """Return `map_label` of each cell of column `key`, as strings."""
    cells = values.map_categories(values.to_categorical(table[key], (r"\.0$", "")), map_label)
    return pa.array(np.asarray(cells, object), pa.large_string(), from_pandas=True)


def _read_race_column(table: Table, keys: Sequence[str]) -> pa.Array:
    """Return each row's first recognised value among `keys`, or else its first other value."""
    present_keys = [key for key in keys if key in table]
    return pc.coalesce(
        *(
            _map_labels(table, key, find_race_group if "source" in key else _select_race_label)
            for key in present_keys
        ),
        *(
            _map_labels(table, key, lambda label: None if label == "0" else label)
            for key in present_keys
            if not key.endswith("source_value")
        ),
        # Unrecognised free text is unmapped, which is concept 0.
        *(_map_labels(table, key, lambda _: "0") for key in present_keys if "value" in key),
        pa.nulls(len(table), pa.large_string()),
    )


def _select_race_label(label: str) -> str | None:
    """Return `label` if it is a race or an explicit non-Hispanic ethnicity, and otherwise None."""
    return label if label == "38003564" else parse_race(label)


def _concatenate_tables(parts: list[Table]) -> Table:
    if len(parts) == 1:
        return parts[0]
    columns = {
        key: pa.concat_arrays([values.normalize_strings(part[key]) for part in parts])
        for key in parts[0].columns
    }
    return replace(parts[0], columns=columns)


def _read_sex(table: Table, notes: list[str]) -> pa.Array:
    """Return sex, with null for other answers. Codes 0, 1 and 2 are left to `cohort.female`."""
    key = find_first_column(table, (*SEX_AT_BIRTH, *GENDER))
    cells = values.to_categorical(table[key], rewrite=(r"\.0$", ""))
    if key.startswith("gender") and values.match_categories(cells, r"^4\d{7}$").any():
        notes.append(
            f"Sex is taken from {key}, which in All of Us is gender identity. Add "
            f"sex_at_birth_concept_id to {table.name}."
        )
    sex_by_label = dict(SEX_LABELS)
    if not key.endswith("concept_id") and values.match_categories(cells, r"^[12]$").any():
        sex_by_label |= {number: number for number in "012"}
    sex = _map_labels(table, key, lambda label: sex_by_label.get(label.lower()))
    # Only unmapped rows use the source columns, and gender never replaces sex at birth.
    is_unmapped = cells.isna() | values.match_categories(cells, r"^0$")
    for other_key in filter(table.__contains__, GENDER if key in GENDER else SEX_AT_BIRTH):
        source_sex = _map_labels(table, other_key, lambda label: SEX_LABELS.get(label.lower()))
        sex = pc.if_else(is_unmapped, pc.coalesce(sex, source_sex), sex)
    return sex


def _read_birth_days(table: Table, notes: list[str]) -> tuple[Floats, Floats]:
    """Return the day of birth (mid-month or mid-year if incomplete) and its lower bound."""
    find_first_column(table, (BIRTH_PARTS[0], *BIRTH_DATE))
    unknown = np.full(len(table), np.nan)
    year, month, day = (
        _read_birth_part(table, key, minimum, maximum) if key in table else unknown
        for key, minimum, maximum in zip(BIRTH_PARTS, (1000, 1, 1), (9999, 12, 31), strict=True)
    )
    day = np.where(np.isnan(month), np.nan, day)
    earliest = _to_ordinal_day(year, np.nan_to_num(month, nan=1), np.nan_to_num(day, nan=1))
    middle_day = np.where(np.isnan(month), 1, np.nan_to_num(day, nan=15))
    birth = _to_ordinal_day(year, np.nan_to_num(month, nan=7), middle_day)
    if "day_of_birth" in table:
        next_month = _to_ordinal_day(year, month + 1, np.ones(len(table)))
        table.reject_rows(
            "day_of_birth", birth >= next_month, "a day past its month's end", "Correct them."
        )
    is_estimated = np.isnan(day) | np.isnan(year)
    if is_estimated.any() and any(key in table for key in BIRTH_DATE):
        stated_birth = read_first_available_day(table, BIRTH_DATE)
        period_end = _to_ordinal_day(year, np.nan_to_num(month, nan=12) + 1, np.ones(len(table)))
        is_consistent = (
            is_estimated
            & ~np.isnan(stated_birth)
            & ~(stated_birth < earliest)
            & ~(stated_birth >= period_end)
        )
        birth = np.where(is_consistent, stated_birth, birth)
        is_estimated = is_estimated & ~is_consistent
    if estimated_count := np.count_nonzero(is_estimated & ~np.isnan(birth)):
        notes.append(
            f"Birth dates imputed (the 15th if the day is missing, 1 July if the month is): "
            f"{estimated_count:,}."
        )
    return birth, earliest


def _read_birth_part(table: Table, key: str, minimum: int, maximum: int) -> Floats:
    number = values.parse_numbers(table, key)
    number[number == 0] = np.nan
    is_invalid = (number < minimum) | (number > maximum) | (number > np.floor(number))
    remedy = "Correct them, or leave the cell blank."
    table.reject_rows(
        key, is_invalid, f"something other than an integer from {minimum} to {maximum}", remedy
    )
    return number


def _to_ordinal_day(year: Floats, month: Floats, day: Floats) -> Floats:
    months = (year - 1970) * 12 + month - 1
    month_start = (
        np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[D]").astype(np.int64)
    )
    return np.where(np.isnan(months), np.nan, month_start + date(1970, 1, 1).toordinal() + day - 1)
