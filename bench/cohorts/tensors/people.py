"""Ages, sex and genetic covariates for the rows of `Y`, from the people table and `G`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.cohorts.lookup import find_first_column
from riskbench.cohorts.synthetic import make_numbered_labels
from riskbench.cohorts.tables.follow_up import MAX_AGE, find_masked_ages
from riskbench.cohorts.tables.people import infer_female_code, read_sex
from riskbench.cohorts.tensors.directory import ROW_ORDER_HINT, require_same_length
from riskbench.cohorts.tensors.onsets import TensorOnsets
from riskbench.cohorts.tensors.torch_files import TensorFile
from riskbench.cohorts.ukb.fields import PAPER_PRS
from riskbench.core.arrays import Floats
from riskbench.core.errors import UserError
from riskbench.io import values
from riskbench.io.table import Table

PAPER_PC_COUNT = 10
ID = ("id", "eid", "identifier")
RECRUITMENT_AGE = ("recruitment_age", "enrollment_age", "enrolment_age", "age")
LAST_AGE = ("max_censor", "end_age")
HEADERS = (*ID, *RECRUITMENT_AGE, *LAST_AGE, "sex")


def read_year_indices(table: Table, keys: Sequence[str], first_age: int) -> Floats:
    """Convert the ages in the first column among `keys` to indices on the last axis of `Y`.

    Raises:
        UserError: There is no such column, or an age is out of range.
    """
    key = find_first_column(table, keys)
    ages = values.parse_numbers(table, key)
    if key in RECRUITMENT_AGE:
        ages = np.where(find_masked_ages(ages), np.nan, ages)
    impossible = (ages < 0) | (ages > MAX_AGE)
    table.reject_rows(key, impossible, f"an age outside 0 to {MAX_AGE}", "Give ages in years.")
    return np.floor(ages) - first_age


def read_genetics(file: Path | None, y: TensorFile, rows: slice) -> dict[str, pa.Array]:
    """Return the `rows` of `G` as named columns, or no columns if `file` is None.

    36 columns are the paper's polygenic scores, and 47 add sex and 10 principal components.
    Any other matrix is read as numbered scores.

    Raises:
        UserError: `G` has infinities, or a different row count from `y`.
    """
    if file is None:
        return {}
    g = TensorFile.from_path(file, ("people", "scores"))
    require_same_length(file, g.shape[0], y)
    cells = np.array(g.slice_axis(rows.start, rows.stop).map_array(), dtype=float)
    names = [f"prs_{name}" for name in PAPER_PRS]
    column_count = cells.shape[1]
    if (
        column_count == len(names) + 1 + PAPER_PC_COUNT
        and len(np.unique(cells[:, len(names)])) <= 2
    ):
        # The column may have been standardised.
        cells[:, len(names)] = cells[:, len(names)] > 0
        names += ["sex", *(f"pc_{number}" for number in range(1, PAPER_PC_COUNT + 1))]
    elif column_count != len(names):
        names = make_numbered_labels("prs_", column_count)
    if np.isinf(cells).any():
        raise UserError(f"{g.path.name} holds infinities. Write a missing score as NaN.")
    return {name: pa.array(column) for name, column in zip(names, cells.T, strict=True)}


def read_sexes(table: Table, sex_in_g: pa.Array | None, female: int | None) -> pd.Categorical:
    """Return sex from `table`, or else from `sex_in_g`; raise `UserError` if they conflict."""
    if "sex" not in table and sex_in_g is not None:
        return read_sex(replace(table, columns={"sex": sex_in_g}), 0)
    sex = read_sex(table, infer_female_code(table, female))
    if sex_in_g is not None:
        differs = ~sex.isna() & ((sex == "male") != (sex_in_g.to_numpy() == 1))
        table.reject_rows("sex", differs, "a sex other than the one in G", ROW_ORDER_HINT)
    return sex


def require_same_ids(table: Table, other: Table) -> None:
    """Raise `UserError` if `table` and `other` both have ids, and these differ in any row."""
    if all(any(key in candidate for key in ID) for candidate in (table, other)):
        key = find_first_column(other, ID)
        ids = values.parse_ids(table, find_first_column(table, ID))
        other_ids = values.parse_ids(other, key)
        differs = np.asarray(ids, str) != np.asarray(other_ids, str)
        other.reject_rows(key, differs, f"an id other than the one in {table.name}", ROW_ORDER_HINT)


def require_possible_sexes(onsets: TensorOnsets, sex: pd.Categorical, table: Table) -> None:
    """Raise `UserError` if over a quarter (and at least 10) sex-specific onsets mismatch `sex`.

    A few mismatches occur in real data, but shuffled rows give about one half.
    """
    disease_sex = load_paper_diseases()["sex"].to_numpy()
    restricted = np.flatnonzero(
        (disease_sex != "both")[onsets.disease] & ~sex.isna()[onsets.person]
    )
    mismatch_count = int(
        (
            np.asarray(sex)[onsets.person[restricted]] != disease_sex[onsets.disease[restricted]]
        ).sum()
    )
    if mismatch_count >= 10 and mismatch_count > len(restricted) / 4:
        raise UserError(
            f"According to {table.name}, {mismatch_count:,} of the {len(restricted):,} "
            f"sex-specific diagnoses are in the other sex. {ROW_ORDER_HINT} If they do, check "
            "cohort.female, and name the diseases with cohort.codes unless they are the paper's "
            "348 in its order."
        )
