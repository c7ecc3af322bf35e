"""Reading and writing report directories, which hold the data needed to rebuild them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from riskbench.core.atomic_writes import create_staging_directory
from riskbench.core.errors import UserError
from riskbench.csv_tables import read_csv, write_csv
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.settings_allowlist import compute_fingerprint
from riskbench.io.manifest import compute_checksums, find_conflicts, publish_files
from riskbench.io.unlisted_outputs import migrate_report
from riskbench.report.metadata import RunMetadata
from riskbench.report.redacted_results import RedactedResults, cast_columns

FORMAT_VERSION = 1
RECORD, DATA_DIRECTORY = "report.json", "data"


def save_results(results: RedactedResults, directory: Path) -> None:
    """Write the tables and the record of a run's `results` to the report `directory`."""
    metadata, settings = asdict(results.metadata), asdict(results.settings)
    save_tables(directory, "run", results.tables, about=metadata, settings=settings)


def load_results(directory: Path, table_names: Sequence[str] = ()) -> RedactedResults:
    """Return the results that `save_results` wrote, with all tables or only `table_names`.

    Raises:
        UserError: A file in `directory` is missing, modified or in another format version.
    """
    record = read_record(directory)
    with wrap_read_errors(directory / RECORD):
        checksums = record["tables"]
        tables = {
            name: load_table(directory, name, checksums[name]) for name in table_names or checksums
        }
        return RedactedResults(
            RunMetadata(**record["about"]), ReportSettings(**record["settings"]), tables
        )


def save_tables(
    directory: Path, kind: str, tables: Mapping[str, pd.DataFrame], **content: Any
) -> None:
    """Write `tables` to `directory/data`, and `report.json` with `kind` and the keys of `content`.

    Call it after all other files are written, since the record lists them.
    """
    (directory / DATA_DIRECTORY).mkdir()
    for name, table in tables.items():
        write_csv(table, directory / DATA_DIRECTORY / f"{name}.csv")
    record = {"format_version": FORMAT_VERSION, "kind": kind, **content}
    record["tables"] = {
        name: _compute_checksum(directory / DATA_DIRECTORY / f"{name}.csv") for name in tables
    }
    record["files"] = sorted(path.name for path in directory.iterdir())
    text = json.dumps(record, indent=1, ensure_ascii=False)
    (directory / RECORD).write_text(text + "\n", encoding="utf-8")


def load_table(directory: Path, name: str, checksum: str) -> pd.DataFrame:
    """Return the table `name` of a report. Raise `UserError` unless it matches `checksum`."""
    with wrap_read_errors(path := directory / DATA_DIRECTORY / f"{name}.csv"):
        if _compute_checksum(path) != checksum:
            raise ValueError("it was edited, truncated, or saved again by a spreadsheet")
        return cast_columns(read_csv(path))


def read_record(directory: Path) -> dict[str, Any]:
    """Return the `report.json` of `directory`. Raise `UserError` if it cannot be read."""
    return read_versioned_record(directory / RECORD, FORMAT_VERSION)


def read_versioned_record(path: Path, version: int) -> dict[str, Any]:
    """Return the JSON record at `path`. Raise `UserError` unless its format is `version`."""
    with wrap_read_errors(path):
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record["format_version"] != version:
            raise UserError(
                f"{path} has format {record['format_version']}, and this riskbench reads "
                f"{version}. Use the version that made it."
            )
        return record


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Re-raise I/O and parsing errors as a `UserError` that names `path`."""
    try:
        yield
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Copy the whole directory.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not as riskbench wrote it ({str(error).strip()}). Use the original."
        ) from error


@contextmanager
def replace_report(directory: Path, *, is_managed: bool = False) -> Iterator[Path]:
    """Yield a staging directory, whose files then replace those of any report in `directory`.

    Unrelated files stay. One whose name conflicts is moved to a backup directory if `directory`
    already holds a report or `is_managed` says that riskbench owns it.

    Raises:
        UserError: A file name conflicts in any other directory.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(directory) as staging_directory:
        yield staging_directory
        if not migrate_report(directory):
            conflicts = find_conflicts(directory, compute_checksums(staging_directory))
            if conflicts and not is_managed:
                raise UserError(
                    f"{directory} has a {min(conflicts)} that is not from a riskbench report, "
                    "and it would be replaced. Choose another directory."
                )
        publish_files(staging_directory, directory)


def _compute_checksum(path: Path) -> str:
    """Return a checksum of the text at `path`, independent of its line endings."""
    return compute_fingerprint(path.read_text(encoding="utf-8-sig"), 16)
