"""Storage for one model's results: the cache if it has a safe key, else a temporary directory."""

from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from riskbench.cache.digest import UncacheableError, compute_digest
from riskbench.cache.keys import ModelKey, compute_model_key
from riskbench.cache.store import Cache, CacheEntry, CacheError, EntryWriter
from riskbench.core.atomic_writes import describe_os_error
from riskbench.core.notes import Note, collect_public_texts
from riskbench.modeling.model import Arrays, Memo


class ModelCache:
    """The entries of one `model`: in `cache` if possible, else in `temporary_directory`.

    Attributes:
        key: The model's key, which is empty if the model is not cached.
        uncacheable_reason: Why the model is not cached. Empty if it is, or if `cache` is None.
    """

    def __init__(self, cache: Cache | None, temporary_directory: Path, model: object) -> None:
        self._temporary_directory, self._cache = temporary_directory, cache
        self.key, self.uncacheable_reason = ModelKey("", {}), ""
        if cache is not None:
            try:
                self.key = compute_model_key(model)
            except UncacheableError as error:
                self._cache, self.uncacheable_reason = None, str(error)

    @property
    def is_cached(self) -> bool:
        """Whether the entries persist in the cache."""
        return self._cache is not None

    def get_or_create_entry(
        self, label: str, write_entry: EntryWriter, wait: bool = True
    ) -> CacheEntry | None:
        """Return the entry for `label`, as `Cache.get_or_create_entry` does.

        `label` must identify everything that the entry depends on, other than the model. Raises
        `CacheError` if the entry cannot be written.
        """
        if self._cache is not None:
            return self._cache.get_or_create_entry(
                compute_digest(self.key.digest, label), write_entry, self.key.input_hashes, wait
            )
        try:
            directory = Path(mkdtemp(dir=self._temporary_directory))
            return CacheEntry(directory, write_entry(directory))
        except OSError as error:
            raise CacheError(
                f"The temporary directory {self._temporary_directory.parent} cannot be written: "
                f"{describe_os_error(error)}. Free disk space, or set TMPDIR to another directory."
            ) from error


class CachedMemo(Memo):
    """A `Memo` that also shares its arrays between jobs, through `model_cache`.

    `label` identifies the data and the study. `notes` collects the current fit's notes; those of a
    memoized computation are replayed into it.
    """

    def __init__(self, model_cache: ModelCache, label: str) -> None:
        super().__init__()
        self._model_cache, self._label = model_cache, label
        self._notes_by_key: dict[str, list[str]] = {}
        self.notes: list[str] = []

    def __call__(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays for `key`, calling `compute` only if no job has stored them."""

        def compute_with_notes() -> Arrays:
            note_count = len(self.notes)
            try:
                self._arrays_by_key[key] = compute()
            except OSError as error:
                raise _AbortEntry from error
            self._notes_by_key[key] = self.notes[note_count:]
            return self._arrays_by_key[key]

        def write_entry(directory: Path) -> dict[str, Any]:
            arrays = compute_with_notes()
            if not _is_array_mapping(arrays):
                raise _AbortEntry
            np.savez(directory / "arrays.npz", *arrays.values())
            notes = self._notes_by_key[key]
            return {
                "names": list(arrays),
                "notes": notes,
                "public_texts": collect_public_texts(notes),
            }

        if key not in self._arrays_by_key:
            try:
                entry = self._model_cache.get_or_create_entry(
                    compute_digest(self._label, "memo", key), write_entry
                )
            except _AbortEntry as abort:
                if abort.__cause__:
                    raise abort.__cause__ from None
            else:
                if entry is not None and entry.reused:
                    self._load_entry(key, entry)
        self.notes += self._notes_by_key[key]
        return self._arrays_by_key[key]

    def _load_entry(self, key: str, entry: CacheEntry) -> None:
        with np.load(entry.directory / "arrays.npz") as stored:
            self._arrays_by_key[key] = dict(
                zip(entry.record["names"], stored.values(), strict=True)
            )
        public_texts = entry.record["public_texts"]
        self._notes_by_key[key] = [
            Note.from_texts(text, public_texts[text]) if text in public_texts else text
            for text in entry.record["notes"]
        ]


class _AbortEntry(Exception):
    """Aborts writing a cache entry. Its cause, if any, is the model's own error."""


def _is_array_mapping(value: object) -> bool:
    return type(value) is dict and all(
        type(name) is str and type(array) is np.ndarray and not array.dtype.hasobject
        for name, array in value.items()
    )
