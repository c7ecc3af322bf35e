"""Hashes of declared input files."""

import hashlib
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from riskbench.cache.digest import compute_digest

# A smaller file is quick to hash again, which is safer than trusting its timestamps.
MIN_MEMOIZED_BYTES = 2**20
#: Replaces the hash of a file that changed during the computation. It matches no file.
CHANGED = "changed"


def list_files(path: Path) -> list[Path]:
    """Return the files below the directory `path`, or `path` itself if it is no directory."""
    if not path.is_dir():
        return [path]
    return sorted(
        Path(directory, name)
        for directory, _, names in os.walk(path, followlinks=True)
        if Path(directory).name != "__pycache__"
        for name in names
    )


def hash_path(name: str | Path) -> str:
    """Return a hash of the contents of a file or directory. Raise `OSError` if it is unreadable."""
    root, hashes = Path(name).expanduser().absolute(), []
    for path in list_files(root):
        status = path.stat()
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        hasher = _hash_file if status.st_size > MIN_MEMOIZED_BYTES else _hash_file.__wrapped__
        hashes.append((path.relative_to(root).as_posix(), hasher(path, stamp)))
    return compute_digest(hashes)


def is_unchanged(name: str, expected_hash: str) -> bool:
    """Return whether the path `name` is readable and has `expected_hash`."""
    try:
        return hash_path(name) == expected_hash
    except OSError:
        return False


def is_modified_since(name: str | Path, time_ns: int) -> bool:
    """Return whether a file at or below `name` changed after `time_ns`, or is unreadable."""
    try:
        statuses = [path.stat() for path in list_files(Path(name).expanduser())]
    except OSError:
        return True
    return any(max(status.st_mtime_ns, status.st_ctime_ns) > time_ns for status in statuses)


def mark_changed_inputs(input_hashes: Mapping[str, str]) -> dict[str, str]:
    """Return `input_hashes`, with `CHANGED` for each path that no longer has its hash."""
    return {
        name: expected if is_unchanged(name, expected) else CHANGED
        for name, expected in input_hashes.items()
    }


@lru_cache(10_000)
def _hash_file(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
