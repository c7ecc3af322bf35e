"""The on-disk store of cache entries.

An entry is a directory, `<key>/<digest of its record>`, whose record has the checksum of each of
its files. It is created by an atomic rename and is immutable, so readers need no lock. Locks only
prevent duplicate computation.
"""

import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from riskbench.cache.files import is_unchanged, mark_changed_inputs
from riskbench.core.atomic_writes import (
    LOCK,
    PREFIX,
    create_staging_directory,
    describe_os_error,
    remove_abandoned_directories,
)
from riskbench.core.errors import UserError
from riskbench.io.manifest import compute_checksum, compute_checksums, delete_files

#: The only subdirectory that is created in `cache.dir`. Its name includes the format version.
STORE_DIRECTORY = "riskbench-cache-1"
RECORD_FILE = "entry.json"
KEY_LOCK_FILE = "lock"
KEY_NAME, ENTRY_NAME = re.compile("[0-9a-f]{64}"), re.compile("[0-9a-f]{32}")
ENTRY_FILE_NAME = re.compile(r"\d+\.risks|arrays\.npz|entry\.json|run/.+")
GROUP_SHARED_BITS = stat.S_ISGID | stat.S_IWGRP

#: Writes an entry's files into the given directory, and returns its JSON-serialisable record.
EntryWriter = Callable[[Path], Any]


class CacheError(UserError):
    """The cache, or the temporary directory that replaces it, cannot be written."""


@dataclass(frozen=True)
class CacheEntry:
    """An entry's `directory` and JSON `record`. `reused` is true for a cache hit."""

    directory: Path
    record: Any
    reused: bool = False


class Cache:
    """A `directory` of person-level data, readable only by its owner.

    If `directory` already exists with the group's write and setgid bits, the group shares it.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self._store_directory = self.directory / STORE_DIRECTORY

    def is_initialized(self) -> bool:
        """Return whether the directory contains a cache."""
        return self._store_directory.is_dir()

    def prepare_directory(self) -> None:
        """Create the directory, and raise `CacheError` unless it is writable."""
        with self._wrap_write_errors():
            self.directory.mkdir(0o700, parents=True, exist_ok=True)
            self._create_directory(self._store_directory)
            with create_staging_directory(self._store_directory) as staging:
                (staging / ".gitignore").write_text("*\n")
                self._restrict_permissions(staging / ".gitignore")
                (staging / ".gitignore").replace(self._store_directory / ".gitignore")

    def find_entry(self, key: str, repair: bool = False) -> CacheEntry | None:
        """Return an entry for `key` with valid checksums and unchanged inputs, or None.

        `repair` deletes corrupt entries. Set it only when about to replace them.
        """
        for directory in _list_directories(self._store_directory / key, ENTRY_NAME):
            try:
                entry = _load_entry(directory)
            except OSError:
                if repair:
                    with suppress(OSError):
                        _delete_entry(directory)
                continue
            if entry:
                with suppress(OSError):
                    os.utime(directory.parent)
                return entry
        return None

    def store_entry(
        self, key: str, write_entry: EntryWriter, input_hashes: Mapping[str, str] | None = None
    ) -> CacheEntry:
        """Store and return an entry for `key`. If `write_entry` raises, nothing is stored.

        Args:
            key: The digest of everything that the entry depends on.
            write_entry: Writes the files and returns the record.
            input_hashes: The hash of each input file before the computation. If one has changed by
                the end, the entry is never reused.

        Raises:
            CacheError: If the cache cannot be written.
        """
        with (
            self._wrap_write_errors(),
            create_staging_directory(
                self._create_directory(self._store_directory / key)
            ) as staging,
        ):
            self._restrict_permissions(staging.parent)
            self._restrict_permissions(staging)
            record = write_entry(staging)
            checksums = compute_checksums(staging)
            input_hashes = mark_changed_inputs(input_hashes or {})
            stored = {"key": key, "record": record, "inputs": input_hashes, "files": checksums}
            text = json.dumps(stored).encode()
            (staging / RECORD_FILE).write_bytes(text)
            for path in staging.rglob("*"):
                self._restrict_permissions(path)
            directory = self._store_directory / key / _compute_entry_name(text)
            try:
                staging.replace(directory)
            except OSError:
                # Another run has stored the same bytes, or a user's file outlived the entry.
                for name in (*checksums, RECORD_FILE):
                    for parent in reversed(Path(name).parents):
                        self._create_directory(directory / parent)
                    (staging / name).replace(directory / name)
        return CacheEntry(directory, json.loads(text)["record"])

    def get_or_create_entry(
        self,
        key: str,
        write_entry: EntryWriter,
        input_hashes: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> CacheEntry | None:
        """Return the entry for `key`. On a miss, lock the key and call `store_entry`.

        If another process holds the lock, block, or return None if `wait` is false.
        """
        if entry := self.find_entry(key):
            return entry
        with ExitStack() as stack:
            with self._wrap_write_errors():
                try:
                    stack.enter_context(
                        self._create_lock(self._create_directory(self._store_directory / key), wait)
                    )
                except Timeout:
                    return None
                except (OSError, NotImplementedError):
                    pass  # Some network file systems have no locks. The work may be duplicated.
            return self.find_entry(key, repair=True) or self.store_entry(
                key, write_entry, input_hashes
            )

    def compute_size(self) -> int:
        """Return the total size of the cache's files, in bytes."""
        total_bytes = 0
        for directory, _, names in os.walk(self._store_directory):
            for name in names:
                with suppress(FileNotFoundError):
                    total_bytes += Path(directory, name).stat().st_size
        return total_bytes

    def clear_entries(self, unused_days: float = 0) -> None:
        """Delete the entries unused for `unused_days`, but no locked entry or user's file."""
        with self._wrap_write_errors():
            for directory in _list_directories(self._store_directory, KEY_NAME):
                idle_days = (time.time() - directory.stat().st_mtime) / 86_400
                if not unused_days or idle_days > unused_days:
                    self._clear_key(directory)

    def _clear_key(self, directory: Path) -> None:
        remove_abandoned_directories(directory)
        with ExitStack() as stack:
            try:
                stack.enter_context(self._create_lock(directory, wait=False))
            except Timeout:
                return
            except (OSError, NotImplementedError):
                pass  # Without locks, only complete entries are deleted.
            else:
                # With the key locked, a temporary directory without a lock file is abandoned.
                for temporary in directory.glob(f"{PREFIX}*"):
                    if not (temporary / LOCK).exists():
                        shutil.rmtree(temporary, ignore_errors=True)
            for entry_directory in _list_directories(directory, ENTRY_NAME):
                _delete_entry(entry_directory)
        delete_files(directory, [KEY_LOCK_FILE])
        with suppress(OSError):
            directory.rmdir()

    def _create_lock(self, directory: Path, wait: bool) -> BaseFileLock:
        return FileLock(directory / KEY_LOCK_FILE, -1 if wait else 0, self._get_mode() & 0o666)

    def _get_mode(self) -> int:
        return (
            0o2770
            if self.directory.stat().st_mode & GROUP_SHARED_BITS == GROUP_SHARED_BITS
            else 0o700
        )

    def _create_directory(self, directory: Path) -> Path:
        with suppress(FileExistsError):
            directory.mkdir(self._get_mode())
            self._restrict_permissions(directory)
        return directory

    def _restrict_permissions(self, path: Path) -> None:
        # Some file systems have no permissions to set.
        with suppress(PermissionError):
            path.chmod(self._get_mode() & (0o7777 if path.is_dir() else 0o666))

    @contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CacheError(
                f"The cache in {self.directory} cannot be written: {describe_os_error(error)}. "
                "Free disk space (see `riskbench cache`), or set cache.dir to another directory "
                "or to null."
            ) from error


def _load_entry(directory: Path) -> CacheEntry | None:
    """Return the entry, or None if its inputs have changed. Raise `OSError` if it is corrupt."""
    text = (directory / RECORD_FILE).read_bytes()
    if _compute_entry_name(text) == directory.name:
        stored = json.loads(text)
        if not all(is_unchanged(*item) for item in stored["inputs"].items()):
            return None
        if all(
            compute_checksum(directory / name) == checksum
            for name, checksum in stored["files"].items()
        ):
            return CacheEntry(directory, stored["record"], reused=True)
    raise OSError(f"{directory} is corrupt")


def _compute_entry_name(record: bytes) -> str:
    return hashlib.sha256(record).hexdigest()[:32]


def _list_directories(parent: Path, pattern: re.Pattern[str]) -> list[Path]:
    return sorted(path for path in parent.glob("*/") if pattern.fullmatch(path.name))


def _delete_entry(directory: Path) -> None:
    """Delete the files that the entry's record lists, and the record.

    If the record is corrupt, the files are matched by name, so that no person-level data remains.
    """
    text = (directory / RECORD_FILE).read_bytes() if (directory / RECORD_FILE).exists() else b""
    if _compute_entry_name(text) == directory.name:
        delete_files(directory, [*json.loads(text)["files"], RECORD_FILE])
    else:
        names = (path.relative_to(directory).as_posix() for path in directory.rglob("*"))
        delete_files(directory, list(filter(ENTRY_FILE_NAME.fullmatch, names)))
    with suppress(OSError):
        directory.rmdir()
