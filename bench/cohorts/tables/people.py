"""Parsing of the people table, its joined columns, and the matching of ids to people."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.tables.baseline import (
    ALWAYS_VISIBLE,
    ColumnValues,
    list_optional_columns,
    read_column,
    select_visible_columns,
)
from riskbench.cohorts.tables.follow_up import AGE_COLUMNS, DATE_COLUMNS, MAX_AGE, read_follow_up
from riskbench.cohorts.tables.follow_up_synonyms import FollowUpEvent, reject_conflicting_columns
from riskbench.cohorts.tables.outcome_covariates import reject_outcome_covariates
from riskbench.cohorts.tables.unknown_ids import validate_id_overlap
from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.core.patterns import match_patterns
from riskbench.data.endpoint import SEX_BY_LABEL
from riskbench.data.record_start import CALENDAR_COLUMN
from riskbench.io import values
from riskbench.io.concurrency import open_thread_pool
from riskbench.io.dates import DAYS_PER_YEAR, parse_day_ordinals
from riskbench.io.table import Table

GREGORIAN_YEAR_DAYS = 365.2425
DUPLICATE_ID_REMEDY = "Keep one row for each person."


@dataclass(frozen=True, eq=False)
class ParsedPeople:
    """The included people, sorted by id as text.

    Attributes:
        frame: One row per person.
        baseline_columns: The optional columns that models see.
        birth_day: Each person's day number of birth, or None without `birth_date`.
        listed_ids: All ids in the table, including those of excluded people.
        exclusion_counts: Excluded rows by reason.
        notes: Assumptions made in parsing.
    """

    frame: pd.DataFrame
    baseline_columns: tuple[str, ...]
    birth_day: Floats | None
    listed_ids: "pd.Index[str]"
    exclusion_counts: dict[str, int]
    notes: tuple[str, ...]


def read_people(
    table: Table,
    joined: Sequence[Table],
    settings: ReaderSettings,
    has_outcomes: bool,
    source_ids: "pd.Index[str] | None" = None,
    is_saved: bool = False,
    measurement_names: Collection[str] = (),
) -> ParsedPeople:
    """Parse the people `table`, join additional columns, and exclude unusable rows.

    Args:
        table: The people table.
        joined: Tables of additional columns, which replace those of the same name in `table`.
        settings: The reader's settings.
        has_outcomes: If false, follow-up ends at recruitment.
        source_ids: All ids of the export, if the reader excluded some from `table`.
        is_saved: Whether `table` is a saved table, whose follow-up is final.
        measurement_names: The repeated measurements, which `settings.missing_codes` may name too.

    Raises:
        UserError: A column or value is invalid or contradicts follow-up, or no row is usable.
    """
    ids = values.parse_ids(table)
    values.reject_duplicate_ids(table, "id", ids.codes, DUPLICATE_ID_REMEDY)
    sex = read_sex(table, settings.female)
    follow_up = read_follow_up(table, settings.end_at_earlier, has_outcomes)
    column_sources, notes = _resolve_column_sources(table, joined)
    combined_table = replace(
        table, columns={key: source_table[key] for key, source_table in column_sources.items()}
    )
    visible = select_visible_columns(combined_table, settings.covariates)
    known_names = {*list_optional_columns(combined_table), *measurement_names}
    if absent := sorted(set(settings.missing_codes) - known_names):
        raise UserError(
            f"cohort.missing_codes names {absent[0]!r}, which is not an optional column of "
            f"{table.name}. Those are: "
            f"{format_names(list_optional_columns(combined_table)) or 'none'}."
            + f" The measurements are: {format_names(measurement_names)}."
            * bool(measurement_names)
        )
    declared = set(compress(visible, ~match_patterns(ALWAYS_VISIBLE, visible)))
    usable, exclusion_counts = apply_exclusions(
        {
            "people with no id": ids.isna(),
            "people with no sex": sex.isna(),
            f"people with a masked age (over {MAX_AGE})": follow_up.is_masked,
            "people with no age at recruitment": np.isnan(follow_up.recruitment_age),
            "people with no end of follow-up": np.isnan(follow_up.end_age),
            "people with no vital status": np.isnan(follow_up.died),
            "people whose records start after follow-up ends": (
                follow_up.start_age > follow_up.end_age + TIME_TOLERANCE
            ),
        }
    )
    if not usable.any():
        raise make_no_usable_rows_error(table, "people", exclusion_counts)

    person_ids = np.asarray(ids, object)
    rows = np.flatnonzero(usable)
    rows = rows[pc.sort_indices(pa.array(person_ids[rows])).to_numpy()]
    person_ids, joined_rows = person_ids[rows], {}
    listed_ids = ids.categories if source_ids is None else source_ids
    for joined_table in joined:
        joined_rows[joined_table] = _match_joined_rows(
            joined_table, pd.Index(person_ids), listed_ids, settings.people_subset
        )
        if has_outcomes:
            # The last element absorbs the people without a row.
            people_rows = np.full(len(joined_table) + 1, -1)
            people_rows[joined_rows[joined_table]] = rows
            reject_conflicting_columns(
                joined_table, follow_up.take_rows(people_rows[:-1]), list(FollowUpEvent)
            )
        if missing_count := np.count_nonzero(joined_rows[joined_table] < 0):
            notes.append(
                f"{joined_table.name} has no row for {missing_count:,} of the {len(rows):,} people."
            )

    column_notes: list[str] = []

    def read_optional_column(key: str) -> ColumnValues:
        cells = read_column(
            column_sources[key], key, key in visible, settings.missing_codes, column_notes
        )
        return (
            cells[rows]
            if column_sources[key] is table
            else _take_rows(cells, joined_rows[column_sources[key]])
        )

    optional = list_optional_columns(combined_table)
    with open_thread_pool(len(optional), len(table)) as map_columns:
        optional_values = dict(
            zip(optional, map_columns(read_optional_column, optional), strict=True)
        )
    columns = {
        "id": person_ids,
        "sex": np.asarray(sex, object)[rows],
        "recruitment_age": follow_up.recruitment_age[rows],
        "start_age": follow_up.start_age[rows],
        "end_age": follow_up.end_age[rows],
        "died": follow_up.died[rows] == 1,
        **optional_values,
    }
    birth_day = None if follow_up.birth_day is None else follow_up.birth_day[rows]
    recruitment_day = None
    if birth_day is not None:
        recruitment_day = birth_day + follow_up.recruitment_age[rows] * DAYS_PER_YEAR
    elif "recruitment_date" in table:
        try:
            recruitment_day = parse_day_ordinals(table, ["recruitment_date"])["recruitment_date"][
                rows
            ]
        except UserError as error:
            notes.append(f"The dates of recruitment are not used. {error}")
    if recruitment_day is not None:
        # Day 1 is in year 1, and the mean Gregorian year keeps the fraction within a day or two.
        columns[CALENDAR_COLUMN] = 1 + recruitment_day / GREGORIAN_YEAR_DAYS
    notes += [*follow_up.notes, *sorted(column_notes)]
    frame = pd.DataFrame(columns, copy=False)
    if has_outcomes:
        reject_outcome_covariates(frame, sorted(declared))
    if not is_saved:
        events = list(FollowUpEvent) if has_outcomes else [FollowUpEvent.RECORD_START]
        date_keys = DATE_COLUMNS if "birth_date" in table else ()
        reject_conflicting_columns(table, follow_up, events, (*AGE_COLUMNS, "died", *date_keys))
    return ParsedPeople(
        frame, tuple(visible), birth_day, ids.categories, exclusion_counts, tuple(notes)
    )


def find_people(
    table: Table,
    ids: pd.Categorical,
    usable_ids: "pd.Index[str]",
    listed_ids: "pd.Index[str]",
    key: str = "id",
) -> tuple[Ints, Bools]:
    """Match `ids`, the column `key` of `table`, to people.

    Returns:
        For each row, its index in `usable_ids` (-1 if absent), and whether its id is in
            `listed_ids`.

    Raises:
        UserError: No id is listed, or one matches only if zeros or letter case are ignored.
    """
    person = usable_ids.get_indexer(ids.categories)
    is_listed = person >= 0
    if not is_listed.all():
        is_listed[~is_listed] = ids.categories[~is_listed].isin(listed_ids)
    if not is_listed.all():
        misspelled = np.append(~is_listed, False)
        misspelled[misspelled] = _normalize_ids(ids.categories[~is_listed]).isin(
            _normalize_ids(listed_ids)
        )
        table.reject_rows(
            key,
            misspelled[ids.codes],
            "an id that matches a person's but for its zeros or letter case",
            "Write ids the same way in both tables; spreadsheets drop leading zeros.",
        )
    listed_rows = np.append(is_listed, False)[ids.codes]
    if len(ids.categories) and not listed_rows.any():
        raise UserError(
            f"{table.name}, column {key!r}: no id belongs to a person. It has "
            f"{ids.categories[0]!r}, and the people table has {listed_ids[0]!r}. Export both with "
            "the same ids."
        )
    return np.append(person, -1).astype(np.int32)[ids.codes], listed_rows


def validate_table_ids(
    table: Table, ids: pd.Categorical, is_listed: Bools, people_subset: bool
) -> None:
    """Raise `UserError` if too many distinct `ids` are on rows where `is_listed` is false."""
    if is_listed.all():
        return
    # A dictionary may hold ids that no row uses.
    unknown_count, known_count = (
        np.count_nonzero(np.bincount(ids.codes[rows & (ids.codes >= 0)]))
        for rows in (~is_listed, is_listed)
    )
    id_count = int(unknown_count + known_count)
    validate_id_overlap(table.name, int(unknown_count), id_count, people_subset)


def apply_exclusions(reasons: Mapping[str, Bools]) -> tuple[Bools, dict[str, int]]:
    """Return a mask of the rows that no mask in `reasons` excludes, and counts by reason.

    An excluded row is counted once, under the first reason that applies.
    """
    usable = np.ones_like(next(iter(reasons.values())))
    exclusion_counts = {}
    for reason, is_excluded in reasons.items():
        if count := int(np.count_nonzero(usable & is_excluded)):
            exclusion_counts[reason] = count
            usable &= ~is_excluded
    return usable, exclusion_counts


def make_no_usable_rows_error(
    table: Table,
    row_noun: str,
    exclusion_counts: Mapping[str, int],
    remedy: str = "Check the export.",
) -> UserError:
    """Return the error for a `table` without usable `row_noun`, listing `exclusion_counts`."""
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in exclusion_counts.items())
    return UserError(
        f"{table.name} has no usable {row_noun} ({reasons or 'it has no rows'}). {remedy}"
    )


def _normalize_ids(ids: "pd.Index[str]") -> "pd.Index[str]":
    return pd.Index([name.lower().removesuffix(".0").lstrip("0") for name in ids])


def _resolve_column_sources(
    table: Table, joined: Sequence[Table]
) -> tuple[dict[str, Table], list[str]]:
    """Return the source table of each column, and notes on ignored or replaced columns."""
    column_sources, notes = dict.fromkeys(table.columns, table), []
    for joined_table in joined:
        joined_keys = list_optional_columns(joined_table)
        if ignored := sorted(set(joined_table.columns) - {"id", *joined_keys}):
            notes.append(f"{joined_table.name} cannot change the cohort's {format_names(ignored)}.")
        # Principal components from different analyses must not be mixed.
        has_pcs = any(key.startswith("pc_") for key in joined_keys)
        replaced = [
            key
            for key in column_sources
            if key in joined_keys or (has_pcs and key.startswith("pc_"))
        ]
        for key in replaced:
            if (previous_table := column_sources.pop(key)) is not table:
                raise UserError(
                    f"cohort.join: {previous_table.name} gives {key}, and "
                    f"{joined_table.name} would replace it. "
                    "Rename the column, or join only one of the files."
                )
        if replaced:
            notes.append(f"{joined_table.name} replaces the cohort's {format_names(replaced)}.")
        column_sources |= dict.fromkeys(joined_keys, joined_table)
    return column_sources, notes


def _match_joined_rows(
    table: Table, usable_ids: "pd.Index[str]", listed_ids: "pd.Index[str]", people_subset: bool
) -> Ints:
    """Return the row index in `table` of each of `usable_ids`, or -1."""
    ids = values.parse_ids(table)
    if not len(ids.categories):
        raise make_no_usable_rows_error(table, "ids", {})
    person, is_listed = find_people(table, ids, usable_ids, listed_ids)
    validate_table_ids(table, ids, is_listed, people_subset)
    values.reject_duplicate_ids(table, "id", person, DUPLICATE_ID_REMEDY)
    rows = np.full(len(usable_ids), -1)
    rows[person[person >= 0]] = np.flatnonzero(person >= 0)
    return rows


def _take_rows(cells: ColumnValues, rows: Ints) -> ColumnValues:
    return np.asarray(pd.api.extensions.take(cells, rows, allow_fill=True))


def infer_female_code(table: Table, female: int | None, key: str = "sex") -> int | None:
    """Return `female` if set, else 0, for formats that code female as 0 and male as 1.

    If the column `key` contains a 2, the coding is another one, and the default is None.
    """
    is_default_coding = (
        female is None
        and not values.match_categories(values.to_categorical(table[key]), r"^2").any()
    )
    return 0 if is_default_coding else female


def read_sex(table: Table, female: int | None, key: str = "sex") -> pd.Categorical:
    """Parse the column `key` as `female` or `male`, or raise `UserError`.

    Numeric values require the code `female`: 1 is male in UK Biobank and PLINK, and female in many
    surveys.
    """
    meanings = dict(SEX_BY_LABEL)
    cells = values.to_categorical(table[key])
    if female is None:
        table.reject_rows(
            key,
            values.match_categories(cells, r"^[012](\.0)?$"),
            "a number, which could mean either sex",
            "Say which number means female, as in cohort.female=2, or write female and male.",
        )
    else:
        male = 1 if female != 1 else 0 if values.match_categories(cells, r"^0").any() else 2
        meanings |= {str(int(female)): "female", str(male): "male"}
    remedy = "Write female or male, or leave the cell blank to leave the person out."
    return values.parse_choices(table, key, meanings, remedy)
