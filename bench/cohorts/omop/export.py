"""Discovery and reading of the table files of an OMOP export."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from riskbench.cohorts.ehr.database import PERSON_ID_COLUMNS
from riskbench.cohorts.lookup import find_first_column
from riskbench.core.arrays import Bools, Floats
from riskbench.core.errors import UserError
from riskbench.io import limits
from riskbench.io.concurrency import prefetch_items
from riskbench.io.dates import parse_day_ordinals
from riskbench.io.row_batches import compact_batch, concatenate_batches
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import SUFFIXES, find_table, read_batches
from riskbench.io.table_search import list_tables

CHUNK_ROWS = 1 << 20


@dataclass(frozen=True, eq=False)
class OmopExport:
    """A directory of OMOP tables.

    Attributes:
        directory: The export's root.
        parse_options: How to parse the files.
        used_files: The files read so far.
    """

    directory: Path
    parse_options: ParseOptions
    used_files: list[Path] = field(default_factory=list)

    def find_files(self, name: str) -> list[Path]:
        """Return the files of table `name`, or an empty list.

        A table is one file, numbered files as BigQuery writes them, or a directory of partitions.

        Raises:
            UserError: The table is present in more than one of these forms.
        """
        suffix_pattern = "|".join(map(re.escape, SUFFIXES))
        entries = sorted(self.directory.iterdir())
        numbered = [
            path
            for path in list_tables(entries)
            if re.fullmatch(rf"{name}[_-]?\d+({suffix_pattern})", path.name, re.I)
        ]
        partitions = [
            path
            for subdirectory in entries
            if subdirectory.name.lower() in (name, f"{name}.parquet") and subdirectory.is_dir()
            for path in list_tables(subdirectory.rglob("*"))
            if not path.name.startswith("_")
        ]
        single = [path for path in [find_table(self.directory, name)] if path and path.is_file()]
        forms = [files for files in (single, numbered, partitions) if files]
        if len(forms) > 1:
            raise UserError(
                f"{self.directory} has more than one {name} table: {forms[0][0].name} and "
                f"{forms[1][0].relative_to(self.directory)}. Keep one."
            )
        return forms[0] if forms else []

    def iter_tables(
        self,
        files: Iterable[Path],
        columns: Collection[str],
        row_filter: Callable[[Table], Bools] | None = None,
    ) -> Iterator[Table]:
        """Yield the id and `columns` of each of `files`, in the rows that pass `row_filter`."""
        for file in files:
            yield concatenate_batches(
                self._iter_batches(file, columns, row_filter), limits.DIAGNOSES
            )

    def iter_chunks(
        self, files: Iterable[Path], columns: Collection[str], row_filter: Callable[[Table], Bools]
    ) -> Iterator[Table]:
        """Yield the rows of `iter_tables` as non-empty tables of about `CHUNK_ROWS` rows or fewer.

        One filtered batch could have too few rows to show the order of day and month.
        """
        for file in files:
            batches: list[Table] = []
            row_count = 0
            for batch in filter(len, self._iter_batches(file, columns, row_filter)):
                batches.append(batch)
                row_count += len(batch)
                if row_count >= CHUNK_ROWS:
                    chunk, batches, row_count = concatenate_batches(batches), [], 0
                    yield chunk
            if batches:
                yield concatenate_batches(batches)

    def _iter_batches(
        self, file: Path, columns: Collection[str], row_filter: Callable[[Table], Bools] | None
    ) -> Iterator[Table]:
        column_keys = (*PERSON_ID_COLUMNS, *columns)
        repeating = [key for key in columns if not key.endswith(("datetime", "_as_number"))]
        if file not in self.used_files:
            self.used_files.append(file)
        batches = read_batches(file, column_keys, self.parse_options, column_keys, bare_tabs=True)
        for batch in prefetch_items(batches):
            rows = batch if row_filter is None else batch.filter_rows(row_filter(batch))
            yield compact_batch(rows, (), repeating)


def read_first_available_day(table: Table, keys: Sequence[str]) -> Floats:
    """Return each row's ordinal day from the first non-blank column among `keys`, or NaN."""
    find_first_column(table, keys)
    present_keys = [key for key in keys if key in table]
    day = parse_day_ordinals(table, present_keys[:1])[present_keys[0]]
    for key in present_keys[1:]:
        if (is_blank := np.isnan(day)).any():
            day[is_blank] = parse_day_ordinals(table.filter_rows(is_blank), [key])[key]
    return day
