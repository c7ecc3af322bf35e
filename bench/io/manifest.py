"""The manifest of the files that riskbench wrote in a directory. Only those are ever deleted."""

import json
import logging
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePath

from riskbench.core.atomic_writes import create_staging_directory, write_text_atomically
from riskbench.core.errors import format_names

FORMAT_VERSION = 1
MANIFEST = "riskbench-manifest.json"
#: Subdirectories with their own manifest, since `riskbench report` rebuilds them alone.
REPORT_DIRECTORIES, REPORT_RECORD = ("report", "private_report"), "report.json"
BLOCK_BYTES = 2**20
OUTPUT_SUFFIXES = (".csv", ".parquet", ".html", ".pdf", ".png")

#: Each file's checksum, by its POSIX path relative to the directory.
Checksums = dict[str, str]


def compute_checksum(path: Path) -> str:
    """Return the file's size and CRC-32, in hexadecimal. A CRC is faster than any disk."""
    with path.open("rb", buffering=0) as file:
        size = crc = 0
        while block := file.read(BLOCK_BYTES):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return f"{size:x}x{crc:08x}"


def compute_checksums(directory: Path) -> Checksums:
    """Return the checksum of every file below `directory`."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): compute_checksum(path) for path in paths}


def read_manifest(directory: Path) -> Checksums | None:
    """Return the manifest of `directory`, or None if it is absent or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((directory / MANIFEST).read_bytes())
        if record["format_version"] == FORMAT_VERSION:
            checksums = dict(record["files"])
            return {name: checksums[name] for name in _filter_files(directory, checksums)}
    return None


def create_manifest(directory: Path, names: Iterable[str]) -> None:
    """List the files `names` as riskbench's, in a `directory` that was written with no manifest."""
    checksums = {
        name: compute_checksum(directory / name) for name in _filter_files(directory, names)
    }
    write_text_atomically(directory / MANIFEST, _format_manifest(checksums))


@contextmanager
def stage_outputs(directory: Path, contents: Collection[str]) -> Iterator[Path]:
    """Yield a temporary directory to fill, and on success `publish_outputs` it to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(directory) as staging:
        yield staging
        publish_outputs(staging, directory, contents)


def publish_outputs(source: Path, target: Path, contents: Collection[str]) -> None:
    """As `publish_files` for the top-level names `contents`, with each report published alone."""
    for name in REPORT_DIRECTORIES:
        if name in contents and ((source / name).is_dir() or read_manifest(target / name)):
            (source / name).mkdir(exist_ok=True)
            if not (target / name).is_dir():
                move_to_backup(target, find_conflicts(target, [name]))
            publish_files(source / name, target / name)
            if not read_manifest(target / name):
                delete_files(target, [f"{name}/{MANIFEST}"])
    publish_files(source, target, contents)


def publish_files(source: Path, target: Path, contents: Collection[str] | None = None) -> None:
    """Move the files below `source` into `target`, in place of those in its manifest.

    `contents`, if given, limits the replaced files to these top-level names. Other files stay. One
    that is in the way, or was edited since riskbench wrote it, is moved to a backup directory. The
    manifest lists all of riskbench's files at each step, so an interrupted call leaves none that
    the next would miss.
    """
    (source / MANIFEST).unlink(missing_ok=True)
    current, listed = compute_checksums(source), read_manifest(target) or {}
    previous = {
        name
        for name in listed
        if contents is None or PurePath(name).parts[0] in contents or name in current
    }
    retained = {name: listed[name] for name in listed if name not in previous}
    # Written first, so that a full disk stops the call before anything is deleted.
    (source / MANIFEST).write_text(_format_manifest(retained | current), encoding="utf-8")
    edited = {name for name in previous if compute_checksum(target / name) != listed[name]}
    # A report's record goes first and arrives last, since a directory without one is no report.
    delete_files(target, sorted(previous - edited, key=REPORT_RECORD.__ne__))
    move_to_backup(target, edited | find_conflicts(target, current))
    for name in (MANIFEST, *sorted(current, key=REPORT_RECORD.__eq__)):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        # A rename, unless the user has linked a subdirectory to another file system.
        shutil.move(source / name, target / name)


def find_conflicts(directory: Path, names: Iterable[str]) -> set[str]:
    """Return the paths in `directory` that writing the files `names` would have to replace."""
    conflicts = set()
    for name in names:
        for path in (PurePath(name), *PurePath(name).parents[:-1]):
            is_usable_parent = path != PurePath(name) and (directory / path).is_dir()
            if os.path.lexists(directory / path) and not is_usable_parent:
                conflicts.add(path.as_posix())
    return conflicts


def delete_files(directory: Path, names: Iterable[str]) -> None:
    """Delete the files `names` below `directory`, and the subdirectories that this leaves empty."""
    for name in _filter_files(directory, names):
        (directory / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in PurePath(name).parents[:-1]:
                (directory / parent).rmdir()


def back_up_unlisted_outputs(directory: Path, subdirectories: Iterable[str]) -> None:
    """Move what may be earlier results out of `subdirectories`, for which no file list exists."""
    paths = (path for name in subdirectories for path in (directory / name).glob("*"))
    outputs = (path for path in paths if path.suffix in OUTPUT_SUFFIXES and path.is_file())
    move_to_backup(directory, [path.relative_to(directory).as_posix() for path in outputs])


def move_to_backup(directory: Path, names: Collection[str]) -> None:
    """Move the paths `names` to a new `backup-N` in `directory`, and log a warning."""
    if not names:
        return
    candidates = (directory / f"backup-{number}" for number in count(1))
    backup = next(path for path in candidates if not os.path.lexists(path))
    for name in sorted(names):
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(directory / name, backup / name)
    logging.getLogger(__name__).warning(
        "Moved to %s, since riskbench has no record of writing their contents: %s.",
        backup,
        format_names(sorted(names)),
    )


def _filter_files(directory: Path, names: Iterable[str]) -> list[str]:
    """Return those of `names` that are regular files below `directory`."""
    return [
        name
        for name in names
        if not PurePath(name).anchor and ".." not in PurePath(name).parts
        if (directory / name).is_file() and not (directory / name).is_symlink()
    ]


def _format_manifest(checksums: Mapping[str, str]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "files": checksums}, indent=1) + "\n"
