"""Discovery of an export's files, and of their contents from the headers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riskbench.cohorts.settings import File
from riskbench.cohorts.ukb import fields
from riskbench.cohorts.ukb.fields import Field
from riskbench.cohorts.ukb.headers import (
    ID_KEYS,
    RECORD_TABLES,
    TITLED_ID,
    FieldColumn,
    parse_header,
)
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.io.table_files import read_header
from riskbench.io.table_search import PRIMARY_SUFFIXES, list_tables

RECORD_COLUMNS = (
    *("ins_index", "epistart", "admidate", "diag_icd9", "diag_icd10"),
    *("date_of_death", "level", "cause_icd10"),
)


@dataclass(frozen=True, eq=False)
class FileLayout:
    """The columns of one export file.

    Attributes:
        path: The file.
        id_key: Key of the participant id column.
        columns: Column key of each field column.
        records: Column key of each of the `RECORD_COLUMNS` present.
    """

    path: Path
    id_key: str
    columns: dict[FieldColumn, str]
    records: dict[str, str]

    def has_record_column(self, *record_columns: str) -> bool:
        """Return whether the file has any of `record_columns`."""
        return any(name in self.records for name in record_columns)

    def get_field_keys(self, field: Field) -> dict[FieldColumn, str]:
        """Return the keys of the columns of `field`, excluding other visits."""
        if field is fields.FIRST_OCCURRENCES:
            array_indices = {
                field_id: index
                for index, field_id in enumerate(fields.load_first_occurrence_codes())
            }
            return {
                FieldColumn(field.id, 0, array_indices[column.field]): key
                for column, key in self.columns.items()
                if column.field in array_indices
            }
        return {
            column: key
            for column, key in self.columns.items()
            if column.field == field.id
            and (field.has_record_instances or column.instance == field.visit)
        }


def find_layouts(path: File | Sequence[File], encoding: str) -> tuple[list[FileLayout], list[Path]]:
    """Read the headers of the files and directories in `path`.

    Returns:
        The layout of each export file, and the other table files in the directories.

    Raises:
        UserError: A path does not exist, a named file is not an export, or no file has fields.
    """
    layouts: dict[Path, FileLayout] = {}
    other_files = []
    for given_path in path if isinstance(path, list | tuple) else [path]:
        expanded_path = Path(str(given_path)).expanduser()
        if not expanded_path.exists():
            raise UserError(
                f"cohort.path: {given_path} does not exist. Give the export's file or directory."
            )
        for file in (
            list_tables(expanded_path.iterdir()) if expanded_path.is_dir() else [expanded_path]
        ):
            try:
                headers = read_header(file, ID_KEYS, encoding)
            except UserError:
                # An unrelated workbook or archive in the directory is listed as not read.
                if not expanded_path.is_dir() or file.name.lower().endswith(PRIMARY_SUFFIXES):
                    raise
                headers = []
            if layout := _parse_layout(file, headers):
                layouts[file.resolve()] = layout
            elif expanded_path.is_dir():
                other_files.append(file)
            else:
                raise UserError(
                    f"{file.name} is not a UK Biobank export: its columns are "
                    f"{format_names(headers, 5)}. "
                    "It needs eid and fields such as p31 or 31-0.0, or the columns of a record "
                    "table. Give other tables as cohort.join."
                )
    if not any(layout.columns for layout in layouts.values()):
        raise UserError(
            f"cohort.path={path} has no file with a row for each participant and columns such as "
            "p31 or 31-0.0. `riskbench fields` lists what to export."
        )
    return list(layouts.values()), other_files


def _parse_layout(path: Path, headers: list[str]) -> FileLayout | None:
    keys = [normalize_column_name(header) for header in headers]
    columns: dict[FieldColumn, str] = {}
    titled = TITLED_ID in keys
    for key in keys:
        if column := parse_header(key, titled):
            if column in columns:
                raise UserError(
                    f"{path.name} has field {column.field} twice, as {columns[column]!r} and "
                    f"{key!r}. Remove one."
                )
            columns[column] = key
    prefixes = ("", *(f"{table}." for table in RECORD_TABLES))
    records = {
        name: prefix + name
        for name in RECORD_COLUMNS
        for prefix in prefixes
        if prefix + name in keys
    }
    if not columns and not set(records) - {"ins_index", "level"}:
        return None
    id_key = next((key for key in ID_KEYS if key in keys), None)
    if id_key is None:
        raise UserError(
            f"{path.name} has no column 'eid'. Export it with the participants' ids; its columns "
            f"are {format_names(headers, 5)}."
        )
    return FileLayout(path, id_key, columns, records)
