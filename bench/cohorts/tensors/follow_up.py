"""Each person's vital status and last observed year. Years index the last axis of `Y`."""

from collections.abc import Sequence

import numpy as np

from riskbench.cohorts.lookup import find_first_column
from riskbench.cohorts.tables.follow_up import read_died
from riskbench.cohorts.tensors.directory import ROW_ORDER_HINT
from riskbench.cohorts.tensors.onsets import TensorOnsets
from riskbench.cohorts.tensors.people import LAST_AGE
from riskbench.cohorts.tensors.torch_files import TensorFile
from riskbench.core.arrays import Floats
from riskbench.core.errors import UserError
from riskbench.io import values
from riskbench.io.dates import DAYS_PER_YEAR, parse_day_ordinals
from riskbench.io.table import Table


def validate_censoring_ages(
    onsets: TensorOnsets,
    last_years: Floats,
    recruitment_years: Floats,
    table: Table,
    e: TensorFile,
    year_count: int,
) -> None:
    """Check the censoring ages in `table` against `E`, allowing one year for rounding.

    Args:
        onsets: The contents of `Y` and `E`.
        last_years: Last observed year according to `table`, shape (person_count,).
        recruitment_years: Year of recruitment, shape (person_count,).
        table: The table with the censoring ages.
        e: The file of `E`, for messages.
        year_count: Length of the last axis of `Y`.

    Raises:
        UserError: Over half of the ages are missing, or an age conflicts with `E`.
    """
    key = find_first_column(table, LAST_AGE)
    if np.isnan(last_years).mean() > 0.5:
        table.reject_rows(
            key, np.isnan(last_years), "no value", "Give each person's last observed age."
        )
    if onsets.is_uncensored(year_count):
        return
    expected = np.clip(last_years, 0, year_count - 1)
    differs = np.abs(onsets.last_year - expected) > 1
    if onsets.is_capped_at_enrolment(recruitment_years):
        differs = onsets.last_year > expected + 1
    table.reject_rows(
        key,
        differs & ~onsets.has_every_disease,
        f"an age other than the last in {e.path.name}",
        ROW_ORDER_HINT,
    )


def infer_last_years(
    onsets: TensorOnsets,
    recruitment_years: Floats,
    e: TensorFile,
    year_count: int,
    followed_to_end: bool,
) -> Floats:
    """Return each person's last observed year from `E` alone, shape (person_count,).

    Raises:
        UserError: `E` is capped at enrolment, or is uncensored and `followed_to_end` is false.
    """
    remedy = (
        "Use E_matrix_corrected.pt, or add censor_info.csv with each person's last observed age "
        "in the column max_censor."
    )
    if followed_to_end and onsets.is_uncensored(year_count):
        return np.full(len(onsets.last_year), year_count - 1.0)
    if onsets.is_uncensored(year_count):
        raise UserError(
            f"{e.path.name} has no censoring before the last year of Y, so unobserved years would "
            f"count as event-free. {remedy} If everyone was observed that long, "
            "set cohort.followed_to_end=true."
        )
    if onsets.is_capped_at_enrolment(recruitment_years):
        raise UserError(
            f"{e.path.name} is capped at enrolment, so it does not say how long anyone was "
            f"followed. {remedy}"
        )
    return np.where(
        onsets.has_every_disease, np.fmax(onsets.last_year, recruitment_years), onsets.last_year
    )


def read_vital_status(tables: Sequence[Table], last_ages: Floats) -> Floats:
    """Return `died` of the first of `tables` that has it, or else zeros, shape (person_count,).

    Args:
        tables: The tables whose rows are aligned with `Y`.
        last_ages: Last observed age in whole years, shape (person_count,).

    Raises:
        UserError: A table states a death that `died` omits, unless it is dated after `last_ages`.
    """
    statuses = [(table, read_died(table, {}, [])) for table in tables if "died" in table]
    died = statuses[0][1] if statuses else np.zeros(len(last_ages))
    for table, status in statuses[1:]:
        problem = f"a vital status other than the one in {statuses[0][0].name}"
        table.reject_rows("died", np.abs(status - died) == 1, problem, ROW_ORDER_HINT)
    for table in tables:
        if "death_date" not in table:
            continue
        is_omitted = values.to_categorical(table["death_date"]).notna() & (died != 1)
        if is_omitted.any() and "birth_date" in table:
            days = parse_day_ordinals(table, ["birth_date", "death_date"])
            death_ages = (days["death_date"] - days["birth_date"]) / DAYS_PER_YEAR
            is_omitted &= ~(death_ages >= last_ages + 1)
        table.reject_rows(
            "death_date",
            is_omitted,
            "a death that the column died does not state",
            "The tensors have ages, not dates. Give died as yes where follow-up ended in death, "
            "and remove the dates of later deaths.",
        )
    return died
