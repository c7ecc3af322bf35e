"""Conversion of polygenic score files, as pgsc_calc and PLINK write them, to `prs_*` columns."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import format_names
from riskbench.core.notes import Note, Private
from riskbench.io import values
from riskbench.io.table import Table

# pgsc_calc's value columns, in order of precedence. The Z-scores are adjusted for ancestry with a
# reference panel, and are present only if the user requested them.
_LONG_VALUE_KEYS = ("z_norm2", "z_norm1", "z_mostsimilarpop", "avg", "sum")
# Columns that distinguish a score file from a covariate table with a column such as `sbp_avg`.
_MARKER_KEYS = ("sampleset", "denom", "allele_ct", "nmiss_allele_ct", "named_allele_dosage_sum")
_SCORE_KEY_PATTERN = re.compile(r"(score\d+|pgs\d{6}.*)_(sum|avg)")
# PLINK's column names for a score that the weights file did not name.
_GENERIC_NAME_PATTERN = re.compile(r"|score\d*|beta|effect_weight|weight|effect")


def drop_reference_samples(table: Table) -> Table:
    """Return `table` without the rows of pgsc_calc's reference panel, if it has any."""
    if "sampleset" not in table:
        return table
    samplesets = values.to_categorical(table["sampleset"])
    return table.filter_rows(~values.match_categories(samplesets, "(?i)^reference$"))


def is_score_table(table: Table) -> bool:
    """Return whether the columns of `table` are those of a score file, whatever its name."""
    return (
        _is_long_layout(table)
        or any(map(_SCORE_KEY_PATTERN.fullmatch, table.columns))
        or (any(key in table for key in (*_MARKER_KEYS, "cnt2")) and bool(_select_scores(table)))
    )


def convert_scores(table: Table, id_key: str, file_stem: str) -> tuple[Table, list[str]]:
    """Return a table of `id` and one column per score, and notes on the values used.

    Other columns are dropped, since PLINK's phenotypes may be outcomes.

    Args:
        table: A score file, with one row per person (wide) or per person and score (long).
        id_key: The column of person ids.
        file_stem: The name given to a score that has only a generic name, such as `SCORE1`.

    Raises:
        UserError: There is no score, or a long table has an unnamed or repeated score.
    """
    notes: list[str] = []
    if _is_long_layout(table):
        value_key = next(key for key in _LONG_VALUE_KEYS if key in table)
        ids, scores = _pivot_scores(table, id_key, value_key)
        notes.append(
            Note(
                "The polygenic scores of {file}{names} are read from its column {key}.",
                file=Private(table.name, "a pgsc_calc file"),
                names=Private(f" ({format_names([name for name, _ in scores])})", ""),
                key=value_key.upper(),
            )
        )
    else:
        ids, scores = table[id_key], list(_select_scores(table).items())
    if not scores:
        raise table.make_missing_column_error("such as SCORE1_AVG, or no rows of scores")
    columns = [(_build_score_key(name, file_stem, len(scores)), cells) for name, cells in scores]
    # These tools write decimal points. A semicolon indicates that a spreadsheet saved the file.
    parse_options = (
        table.parse_options
        if table.delimiter == ";"
        else replace(table.parse_options, decimal=None)
    )
    wide_table = Table.from_columns(
        table.name, [("id", ids), *columns], parse_options, table.delimiter
    )
    return wide_table, notes


def _is_long_layout(table: Table) -> bool:
    """Return whether `pgs` holds the names of scores, not values, beside a value column."""
    if "pgs" not in table or not any(key in table for key in _LONG_VALUE_KEYS):
        return False
    labels = values.normalize_strings(table.columns["pgs"]).drop_null()
    is_number = values.match_strings(labels, r"^[-+]?[\d.,]+([eE][-+]?\d+)?$")
    return len(labels) == 0 or not is_number.all()


def _select_scores(table: Table) -> dict[str, pa.Array]:
    """Return each score's average, or else its sum, by name. The name may be empty."""
    # PLINK 1.9's .profile has CNT2, and SCORE or SCORESUM.
    patterns = ("()scoresum", "()score") if "cnt2" in table else ("(.*_|)sum", "(.*_|)avg")
    return {
        match[1].removesuffix("_"): column
        for pattern in patterns
        for key, column in table.columns.items()
        if (match := re.fullmatch(pattern, key)) and key not in _MARKER_KEYS
    }


def _pivot_scores(
    table: Table, id_key: str, value_key: str
) -> tuple[pa.Array, list[tuple[str, pa.Array]]]:
    """Return the distinct ids, and each score's name and unparsed values in that order."""
    ids, names = values.parse_ids(table, id_key), values.to_categorical(table["pgs"])
    table.reject_rows("pgs", names.isna(), "no score name", "Name the score on every row.")
    table.reject_rows(id_key, ids.isna(), "no id", "Give the person's id on every row.")
    ids, names = ids.remove_unused_categories(), names.remove_unused_categories()
    row_indices = np.arange(len(table))
    rows_by_score = np.full((len(names.categories), len(ids.categories)), -1)
    rows_by_score[names.codes, ids.codes] = row_indices
    table.reject_rows(
        id_key,
        rows_by_score[names.codes, ids.codes] != row_indices,
        "a second value of one score (PGS) for one person",
        "Keep one sampleset, and one row for each person and score.",
    )
    scores = [
        (re.sub("(?i)_sum$", "", name), table[value_key].take(pa.array(rows, mask=rows < 0)))
        for name, rows in zip(names.categories, rows_by_score, strict=True)
    ]
    return pa.array(ids.categories, pa.string()), scores


def _build_score_key(name: str, file_stem: str, score_count: int) -> str:
    """Return `prs_<name>`, or `pc_<number>` for a projection on a principal component."""
    name = normalize_column_name(name)
    if _GENERIC_NAME_PATTERN.fullmatch(name):
        name = re.sub(r"\W+", "_", file_stem if score_count == 1 else f"{file_stem}_{name}")
    if component := re.fullmatch(r"pc(\d+)", name):
        return f"pc_{component[1]}"
    return "prs_" + name.removeprefix("prs_")
