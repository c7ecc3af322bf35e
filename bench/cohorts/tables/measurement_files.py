"""Discovery and reading of the optional measurements file of `cohort=tables`."""

import re
from collections.abc import Sequence
from pathlib import Path

from riskbench.cohorts.settings import File
from riskbench.cohorts.tables.column_types import reject_nested_columns
from riskbench.cohorts.tables.measurement_names import (
    COLUMNS,
    EXACT_AGE,
    REQUIRED_COLUMNS,
    UNIT_COLUMNS,
    validate_layout,
)
from riskbench.cohorts.tables.measurement_values import split_value_column
from riskbench.core.errors import UserError
from riskbench.io import limits
from riskbench.io.concurrency import prefetch_items
from riskbench.io.row_batches import compact_batch, concatenate_batches
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import find_table, read_batches, read_header

_SIMILAR_NAME = re.compile(r"mea?sure?ment", re.IGNORECASE)
_DOCUMENT_SUFFIXES = (".md", ".pdf", ".docx", ".html", ".log", ".py", ".r", ".sql", ".ipynb")


def find_measurements_file(directory: Path, joined_files: Sequence[File]) -> Path | None:
    """Return the measurements table in `directory`, or None. `joined_files` are not candidates.

    Raises:
        UserError: There is none, but a file has a similar name or an unsupported format.
    """
    joined_paths = {Path(file).expanduser().resolve() for file in joined_files}
    if path := find_table(directory, "measurements"):
        return None if path.resolve() in joined_paths else path
    for path in sorted(directory.iterdir()):
        is_other = path.suffix.lower() in _DOCUMENT_SUFFIXES or path.resolve() in joined_paths
        if _SIMILAR_NAME.match(path.name) and not is_other:
            raise UserError(
                f"{path} would not be read. Save it as measurements.csv or measurements.parquet, "
                "or move it."
            )
    return None


def read_measurements_file(path: Path, parse_options: ParseOptions) -> Table:
    """Read the `COLUMNS` of the measurements table `path`, or raise `UserError`."""

    def compact(batch: Table) -> Table:
        if any(batch.columns.keys().isdisjoint(options) for options in REQUIRED_COLUMNS):
            # The message lists the columns that were not read, too.
            validate_layout(path.name, read_header(path, COLUMNS, parse_options.encoding))
        reject_nested_columns(batch, COLUMNS)
        batch = compact_batch(batch, ["age", EXACT_AGE], ["name", "date", *UNIT_COLUMNS])
        return split_value_column(batch)

    batches = read_batches(path, COLUMNS, parse_options, COLUMNS, keep_dictionaries=True)
    return concatenate_batches(map(compact, prefetch_items(batches)), limits.MEASUREMENTS)
