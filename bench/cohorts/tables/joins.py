"""Readers of `cohort.join` files: polygenic scores, principal components, or any table with ids."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from riskbench.cohorts.tables.score_files import (
    convert_scores,
    drop_reference_samples,
    is_score_table,
)
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.io.table import ID_KEYS, ParseOptions, Table
from riskbench.io.table_files import hash_file, read_header, read_table, require_file

# R's read.table renames PLINK's #IID to X.IID.
ID_COLUMNS = ("iid", "#iid", "x.iid", *ID_KEYS)
_FAMILY_IDS = ("fid", "#fid", "x.fid", "sid")
_SUFFIX_PATTERN = r"\.sscore\b.*|\.\w+(\.(gz|zst|bz2|xz|zip))?$"
_CHROMOSOME_PATTERN = r"(?<![a-z])chr(om(osome)?)?_?(\d+|x|y)(?![a-z])"


class JoinedTables(NamedTuple):
    """The tables to join, their files' hashes by name, and notes on how they were read."""

    tables: list[Table]
    hashes: dict[str, str]
    notes: list[str]


def read_joined_tables(files: Sequence[str | Path], parse_options: ParseOptions) -> JoinedTables:
    """Read `files` as tables with an `id` column and the people table's column names.

    Raises:
        UserError: A file is missing or lacks ids or values, or a score is split by chromosome.
    """
    paths = [require_file("cohort.join", file) for file in files]
    tables, notes, score_files = [], [], set()
    for path in paths:
        table = drop_reference_samples(_read_file(path, parse_options))
        if not (id_key := next((key for key in ID_COLUMNS if key in table), None)):
            raise table.make_missing_column_error("'id' or 'IID'")
        if _has_suffix(path, ".sscore") or is_score_table(table):
            score_files.add(path.name.lower())
            file_stem = re.sub(_SUFFIX_PATTERN, "", path.name.lower())
            table, score_notes = convert_scores(table, id_key, file_stem)
            notes += score_notes
        else:
            table = _rename_columns(table, id_key)
        tables.append(table)
    if len({re.sub(_CHROMOSOME_PATTERN, "", name) for name in score_files}) < len(score_files):
        raise UserError(
            "cohort.join has a score in one file for each chromosome, and averages cannot be "
            "added. Score with cols=+scoresums, add up the _SUM columns, and join that one file."
        )
    hashes = {f"join/{index}/{path.name}": hash_file(path) for index, path in enumerate(paths, 1)}
    return JoinedTables(tables, hashes, notes)


def _has_suffix(path: Path, suffix: str) -> bool:
    return suffix in map(str.lower, path.suffixes)


def _read_file(path: Path, parse_options: ParseOptions) -> Table:
    has_components, names = _has_suffix(path, ".eigenvec"), None
    if has_components:
        parse_options = replace(parse_options, decimal=None)
    headers = read_header(path, ID_COLUMNS, parse_options.encoding) if has_components else []
    if headers and set(ID_COLUMNS).isdisjoint(map(normalize_column_name, headers)):
        component_count = (
            len(read_header(path, (), parse_options.encoding)) - 2
        )  # PLINK 1.9 writes no header
        names = ["fid", "iid", *(f"pc{number}" for number in range(1, component_count + 1))]
    return read_table(path, () if names else ID_COLUMNS, parse_options, names=names)


def _rename_columns(table: Table, id_key: str) -> Table:
    """Return `table` with `id_key` as `id`, `pc1` as `pc_1`, and no other id columns."""
    columns = [
        (re.sub(r"^pc(\d+)$", r"pc_\1", name), column)
        for name, column in table.columns.items()
        if name not in (*ID_COLUMNS, *_FAMILY_IDS)
    ]
    if not columns:
        raise table.make_missing_column_error("beside its ids")
    return Table.from_columns(
        table.name, [("id", table[id_key]), *columns], table.parse_options, table.delimiter
    )
