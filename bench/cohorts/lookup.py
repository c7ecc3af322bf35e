"""Lookup of files, columns and ids, shared by the cohort readers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from riskbench.core.arrays import Ints
from riskbench.io.table import Table
from riskbench.io.table_files import find_table, require_file


def resolve_cohort_file(directory: Path, setting: str, name: str | Path) -> Path:
    """Return the file `name` in the cohort's `directory`, or else in the working directory.

    Raises:
        UserError: Neither exists. The message names `setting`.
    """
    path = directory / str(name)
    return path if path.is_file() else require_file(setting, name)


def add_default_endpoints(directory: Path, reader_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `reader_settings`, with the endpoints table in `directory` if they name none."""
    endpoints = reader_settings.get("endpoints")
    return {
        **reader_settings,
        "endpoints": find_table(directory, "endpoints") if endpoints is None else endpoints,
    }


def find_first_column(table: Table, keys: Sequence[str]) -> str:
    """Return the first of the column `keys` that `table` has, or raise `UserError`."""
    for key in keys:
        if key in table:
            return key
    raise table.make_missing_column_error(" or ".join(map(repr, keys)))


def expand_ids(ids: pa.Array, person: Ints) -> pa.Array:
    """Return `ids[person]`, dictionary-encoded so that the text is not copied for each row."""
    return ids.dictionary_encode().take(person) if len(person) else ids[:0]
