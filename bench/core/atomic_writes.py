"""Temporary directories for atomic writes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

PREFIX = ".partial-riskbench-"
# The owner holds LOCK for its lifetime. It creates LOCKED_MARKER only once it has the lock, so a
# directory that is still being set up, or is on a file system without locks, never looks abandoned.
LOCK, LOCKED_MARKER = "owner.lock", "owner.locked"
LOCK_MODE = 0o660


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty, owner-only directory below `parent`, and remove it on exit.

    It is on the file system of `parent`, so `Path.replace` moves it or its files atomically.
    """
    remove_abandoned_directories(parent)
    root = Path(mkdtemp(prefix=PREFIX, dir=parent))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, root, ignore_errors=True)
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(root / LOCK, mode=LOCK_MODE))
            (root / LOCKED_MARKER).touch()
        (directory := root / "files").mkdir()
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        yield directory


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the temporary directories in `parent` whose free lock proves that the owner died."""
    for root in parent.glob(f"{PREFIX}*"):
        # `filelock.Timeout`, raised while the owner lives, is an OSError.
        with suppress(OSError, NotImplementedError):
            if not root.is_symlink() and (root / LOCKED_MARKER).exists():
                with FileLock(root / LOCK, timeout=0, mode=LOCK_MODE):
                    shutil.rmtree(root / "files", ignore_errors=True)
                shutil.rmtree(root)


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with create_staging_directory(path.parent) as staging:
        (staging / path.name).write_text(text, encoding="utf-8")
        (staging / path.name).replace(path)


def describe_os_error(error: OSError) -> str:
    """Return the system's description of `error`, without any file name."""
    return os.strerror(error.errno) if error.errno else str(error)
