"""Cohort assembly from ALADYNOULLI's tensors `Y`, `E` and `G`, and a row-aligned people table.

The tensors resolve age to integer years. Diagnoses are assigned to mid-year, and recruitment and
the end of follow-up to birthdays, so that no year is both history and outcome.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.cohorts.coding.codes import parse_code_column
from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.cohorts.lookup import add_default_endpoints, expand_ids, find_first_column
from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.synthetic import make_numbered_labels
from riskbench.cohorts.tables.cohort import from_tables
from riskbench.cohorts.tables.follow_up import DATE_COLUMNS, MAX_AGE
from riskbench.cohorts.tensors.directory import TensorDirectory
from riskbench.cohorts.tensors.follow_up import (
    infer_last_years,
    read_vital_status,
    validate_censoring_ages,
)
from riskbench.cohorts.tensors.onsets import read_onsets
from riskbench.cohorts.tensors.people import (
    HEADERS,
    ID,
    LAST_AGE,
    RECRUITMENT_AGE,
    read_genetics,
    read_sexes,
    read_year_indices,
    require_possible_sexes,
    require_same_ids,
)
from riskbench.cohorts.tensors.torch_files import TensorFile
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice, validate_integer, validate_list
from riskbench.data.cohort import Cohort, CohortSource
from riskbench.data.provenance import TrainingProvenance
from riskbench.io.concurrency import run_concurrently
from riskbench.io.table import ParseOptions, Table, format_count
from riskbench.io.table_files import find_table, require_directory

NOTES = {
    "seen": "Ages are whole years. Diagnoses are assigned to mid-year and recruitment to the next "
    "birthday, so diagnoses in the year of recruitment are history, not outcomes.",
    "scored": "Ages are whole years. Diagnoses are assigned to mid-year and recruitment to the "
    "previous birthday, so diagnoses in the year of recruitment are outcomes, though some preceded "
    "the visit.",
}


def read_tensors(
    path: str | Path,
    *,
    y: str | Path | None = None,
    e: str | Path | None = None,
    g: str | Path | None = None,
    people: str | Path | None = None,
    codes: str | Path | None = None,
    rows: Sequence[int] | None = None,
    first_age: int = 30,
    recruitment_year: Literal["seen", "scored"] = "seen",
    followed_to_end: bool = False,
    to_predict: TrainingProvenance | bool = False,
    **shared: Any,
) -> Cohort:
    """Read a cohort from ALADYNOULLI's tensors.

    Args:
        path: The directory that holds the files.
        y: File of `Y`, shape (person_count, disease_count, year_count): 1 in the year of onset.
        e: File of `E`, shape (person_count, disease_count): the index of the year of onset, or
            else of the last observed year.
        g: File of `G`, shape (person_count, score_count): polygenic scores.
        people: File of the people table, with one row per row of `Y`.
        codes: File with one code per disease, in order.
        rows: Start and stop of the rows to read; all by default.
        first_age: The age in years at index 0 of the last axis of `Y`.
        recruitment_year: Whether diagnoses in the year of recruitment are history (`seen`) or
            outcomes (`scored`).
        followed_to_end: Whether everyone was observed until the last year of `Y`.
        to_predict: If set, read for prediction: follow-up ends at recruitment.
        **shared: The settings common to all cohort readers.

    Returns:
        The cohort, marked as having whole-year resolution.

    Raises:
        UserError: A setting is invalid, a file is missing or malformed, the files disagree, or the
            end of follow-up cannot be determined.
    """
    settings = ReaderSettings.from_keywords(shared)
    validate_integer("cohort.first_age", first_age, 0, MAX_AGE)
    validate_choice("cohort.recruitment_year", recruitment_year, NOTES)
    validate_choice("cohort.followed_to_end", followed_to_end, (True, False))
    directory = TensorDirectory(require_directory(path, "the tensors"), settings.parse_options)
    y_file = TensorFile.from_path(directory.require_tensor("y", y), ("people", "diseases", "years"))
    e_file = TensorFile.from_path(directory.require_tensor("e", e), ("people", "diseases"))
    person_count, disease_count, year_count = y_file.shape
    if e_file.shape != y_file.shape[:2] or first_age + year_count > MAX_AGE:
        raise UserError(
            f"{y_file.path.name} has the shape {y_file.shape}, and {e_file.path.name} "
            f"{e_file.shape}. Y must be people x diseases x years, from age {first_age} to at most "
            f"{MAX_AGE}, and E people x diseases."
        )
    row_range = _parse_row_range(rows, person_count)
    names = _read_disease_names(directory, codes, y_file)
    table = directory.load_aligned_table(
        directory.find_people_table(people), HEADERS, y_file, row_range
    )
    censoring_path = find_table(directory.path, "censor_info")
    censoring_table = (
        directory.load_aligned_table(censoring_path, HEADERS, y_file, row_range)
        if censoring_path
        else table
    )
    require_same_ids(table, censoring_table)
    genetics = read_genetics(directory.find_tensor("g", g), y_file, row_range)
    sex = read_sexes(table, genetics.pop("sex", None), settings.female)
    recruited_year = read_year_indices(table, RECRUITMENT_AGE, first_age)

    onsets, hashes = run_concurrently(
        lambda: read_onsets(
            y_file.slice_axis(row_range.start, row_range.stop),
            e_file.slice_axis(row_range.start, row_range.stop),
        ),
        directory.hash_used_files,
    )
    if codes is None and disease_count == len(load_paper_diseases()):
        require_possible_sexes(onsets, sex, table)
    landmark = recruited_year + (recruitment_year == "seen")
    if to_predict:
        last_year = landmark - 1
    elif any(key in censoring_table for key in LAST_AGE):
        last_year = read_year_indices(censoring_table, LAST_AGE, first_age)
        validate_censoring_ages(
            onsets, last_year, recruited_year, censoring_table, e_file, year_count
        )
    else:
        last_year = infer_last_years(onsets, recruited_year, e_file, year_count, followed_to_end)
    end = last_year + 1 if to_predict else np.minimum(last_year + 1, year_count)
    start_year = (
        read_year_indices(table, ["start_age"], first_age)
        if "start_age" in table
        else np.zeros(len(end))
    )
    ages = {"recruitment_age": landmark, "start_age": np.maximum(start_year, 0), "end_age": end}

    id_key = next((key for key in ID if key in table), None)
    consumed_keys = (id_key, *DATE_COLUMNS, *LAST_AGE)
    columns = {key: cells for key, cells in table.columns.items() if key not in consumed_keys}
    columns |= genetics | {key: pa.array(first_age + year) for key, year in ages.items()}
    columns["id"] = (
        table[id_key] if id_key else pa.array(np.arange(row_range.start, row_range.stop))
    )
    columns["sex"] = pa.array(sex)
    # A death after the last year of Y is outside the follow-up.
    died = (
        np.zeros(len(end))
        if to_predict
        else read_vital_status([table, censoring_table], first_age + last_year)
    )
    columns["died"] = pa.array(np.where(last_year >= year_count, 0, died))
    is_excluded = end < landmark
    is_retained = ~is_excluded[onsets.person]
    diagnoses = {
        "id": expand_ids(columns["id"], onsets.person[is_retained]),
        "code": pa.DictionaryArray.from_arrays(onsets.disease[is_retained], names),
        "age": pa.array(first_age + onsets.year[is_retained] + 0.5),
    }
    exclusion_counts = {
        "people whose years in the tensors end before recruitment": int(is_excluded.sum()),
        "diagnoses of people left out": int((~is_retained).sum()),
    }
    if rows is not None:
        shared["people_subset"] = True
    return from_tables(
        replace(table, columns=columns).filter_rows(~is_excluded),
        Table(y_file.path.name, diagnoses, ParseOptions()),
        source=CohortSource(
            "tensors",
            hashes=hashes,
            dropped_counts=exclusion_counts,
            notes=(NOTES[recruitment_year],),
            whole_years=True,
        ),
        to_predict=to_predict,
        **add_default_endpoints(directory.path, {**shared, "female": None}),
    )


def _parse_row_range(rows: Sequence[int] | None, person_count: int) -> slice:
    if rows is None:
        return slice(0, person_count)
    validate_list("cohort.rows", rows)
    if len(rows) != 2:
        raise UserError(f"cohort.rows must be a start and a stop, such as [0,10000], not {rows}.")
    validate_integer("The start of cohort.rows", rows[0], 0, person_count - 1)
    validate_integer("The stop of cohort.rows", rows[1], rows[0] + 1)
    return slice(rows[0], min(rows[1], person_count))


def _read_disease_names(
    directory: TensorDirectory, codes: str | Path | None, y: TensorFile
) -> list[str]:
    disease_count, paper_codes = y.shape[1], load_paper_diseases()["phecode"]
    if codes is None:
        return (
            list(paper_codes)
            if disease_count == len(paper_codes)
            else make_numbered_labels("disease_", disease_count)
        )
    table = directory.load_table(directory.resolve_file("codes", codes), ("code", "phecode"))
    key = find_first_column(table, ("code", "phecode"))
    names = parse_code_column(table, key)
    repeated = pd.Series(names).duplicated().to_numpy()
    table.reject_rows(key, names.isna() | repeated, "a blank or repeated code", "List each once.")
    if len(names) != disease_count:
        raise UserError(
            f"{table.name} has {format_count(len(names), 'code')}, and {y.path.name} has "
            f"{format_count(disease_count, 'disease')}. List one code for each, in order."
        )
    return list(names)
