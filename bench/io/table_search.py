"""Discovery of table files by name, and suggestions for those that are absent."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import Path

from riskbench.core.errors import UserError, format_names
from riskbench.io.application_files import APPLICATION_SUFFIXES
from riskbench.io.compression import COMPRESSION_SUFFIXES, strip_compression

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
#: These take precedence, since an export is commonly kept beside its source file or archive.
PRIMARY_SUFFIXES = (*TEXT_SUFFIXES, *(suffix + ".gz" for suffix in TEXT_SUFFIXES), ".parquet")
SUFFIXES = (
    *(
        suffix + compression
        for suffix in (*TEXT_SUFFIXES, *APPLICATION_SUFFIXES)
        for compression in ("", *COMPRESSION_SUFFIXES)
    ),
    ".parquet",
)
MIN_NAME_SIMILARITY = 0.75


def select_primary_tables(paths: Iterable[Path]) -> list[Path]:
    """Return the `paths` with one of `PRIMARY_SUFFIXES`, or all if there are none, sorted."""
    paths = sorted(paths)
    return [path for path in paths if path.name.lower().endswith(PRIMARY_SUFFIXES)] or paths


def list_tables(paths: Iterable[Path]) -> list[Path]:
    """Return the table files among `paths`, sorted, with `select_primary_tables` for each name."""
    paths_by_stem: dict[Path, list[Path]] = {}
    for path in paths:
        # Other programs create lock files and resource forks with these prefixes.
        if path.name.lower().endswith(SUFFIXES) and not path.name.startswith((".", "~$")):
            paths_by_stem.setdefault(path.parent / strip_compression(path).stem, []).append(path)
    return sorted(path for group in paths_by_stem.values() for path in select_primary_tables(group))


def find_table(directory: Path, name: str) -> Path | None:
    """Return the only file in `directory` for table `name`, ignoring case, or None if absent."""
    paths = list_tables(
        path for path in directory.iterdir() if strip_compression(path).stem == name
    )
    if len(paths) > 1:
        names = " and ".join(path.name for path in paths)
        raise UserError(f"{directory} has more than one {name} table: {names}. Keep one.")
    return paths[0] if paths else None


def make_absent_table_error(directory: Path, name: str) -> UserError:
    """Return the error for a `directory` without the table `name`, naming similar files."""
    return UserError(
        f"{directory} has no {name} table.{format_similar_files(directory, name)} Add {name}.csv, "
        f"or {name} with one of the suffixes "
        f"{', '.join((*TEXT_SUFFIXES[1:], '.parquet', *APPLICATION_SUFFIXES))}."
    )


def format_similar_files(directory: Path, name: str) -> str:
    """Return a sentence, with a leading space, on the files in `directory` that resemble `name`.

    Suffixes and letter case are ignored. Returns "" if there are none.
    """
    try:
        file_names = sorted(path.name for path in directory.iterdir())
    except (OSError, ValueError):
        return ""
    stem = name.lower().partition(".")[0]

    def is_similar(file_name: str) -> bool:
        file_stem = file_name.lower().partition(".")[0]
        similarity = SequenceMatcher(None, stem, file_stem).ratio()
        return (len(stem) > 2 and stem in file_stem) or similarity >= MIN_NAME_SIMILARITY

    similar_names = [file_name for file_name in file_names if stem and is_similar(file_name)]
    return f" Found a similar name: {format_names(similar_names, 3)}." if similar_names else ""
