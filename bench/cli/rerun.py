"""Caches complete runs, so that an unchanged rerun imports no model and draws no figure."""

import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from platform import node
from typing import Any, Self

from riskbench.cache import Cache
from riskbench.cache.code import INSTALLATION_HASH
from riskbench.cache.digest import UncacheableError, compute_cohort_digest, compute_digest
from riskbench.cache.files import hash_path, is_modified_since
from riskbench.cache.keys import compute_model_key
from riskbench.cli.config import JobSettings, list_targets
from riskbench.data.cohort import Cohort
from riskbench.evaluation.evaluator import CacheStats


class RunCache:
    """The cached runs that have one job's settings, keyed by cohort.

    A built-in model is identified by its settings and by the input files that it declared when the
    run was stored. Any other model is instantiated, and identified by its `ModelKey`.
    """

    def __init__(self, job: JobSettings, cache: Cache) -> None:
        settings, self._cache = job.resolved, cache
        models, self._start_time_ns = settings["models"], time.time_ns()
        plugin_keys = [
            compute_model_key(job.get_model(name)).digest
            for name, entry in models.items()
            if not _is_built_in(entry)
        ]
        # Converted to text, because Hydra parses a file name such as 2024 as an integer.
        reference = settings["weights"].get("reference")
        reference_hash = None if reference is None else hash_path(str(reference))
        # Resolving device=auto needs torch, a slow import, so the host and its GPUs are the key.
        device_identity = job.study.device == "auto" and (
            node(),
            os.environ.get("CUDA_VISIBLE_DEVICES"),
        )
        self._key = compute_digest(
            INSTALLATION_HASH, "run", settings, plugin_keys, reference_hash, device_identity
        )

    @classmethod
    def from_job(cls, job: JobSettings) -> Self | None:
        """Return the run cache of `job`, or None if it has no cache or no safe key.

        A user-defined split or protocol, for example, has no safe key.
        """
        other_settings = [
            entry for key, entry in job.resolved.items() if key not in ("cohort", "models")
        ]
        try:
            return cls(job, job.cache) if job.cache and _is_built_in(other_settings) else None
        except (UncacheableError, OSError):
            return None

    def has_runs(self) -> bool:
        """Return whether a run with these settings has been stored, for any cohort."""
        return self._cache.find_entry(self._key) is not None

    def restore_run(self, cohort: Cohort, directory: Path) -> dict[str, Any] | None:
        """Copy the run on `cohort` into `directory`, and return its record; None on a miss."""
        entry = self._cache.find_entry(self._compute_key(cohort), repair=True)
        if entry is None:
            return None
        _copy_contents(entry.directory / "run", directory)
        record: dict[str, Any] = entry.record
        return record

    def store_run(
        self,
        cohort: Cohort,
        directory: Path,
        record: dict[str, Any],
        cache_stats: Mapping[str, CacheStats],
    ) -> None:
        """Store the run on `cohort`: the files in `directory`, and the JSON `record`.

        `cache_stats` is by model name. Nothing is stored if a model is uncacheable, or if one of
        its input files was modified during the run.
        """

        def write_entry(entry_directory: Path) -> dict[str, Any]:
            _copy_contents(directory, entry_directory / "run")
            return record

        input_hashes = {
            name: value
            for stats in cache_stats.values()
            for name, value in stats.input_hashes.items()
        }
        # A model may have read its file before the hash was taken.
        is_input_modified = any(
            is_modified_since(name, self._start_time_ns) for name in input_hashes
        )
        if not is_input_modified and not any(
            stats.uncacheable_reason for stats in cache_stats.values()
        ):
            self._cache.store_entry(self._compute_key(cohort), write_entry, input_hashes)
            if self._cache.find_entry(self._key, repair=True) is None:
                self._cache.store_entry(self._key, lambda entry_directory: None)

    def _compute_key(self, cohort: Cohort) -> str:
        return compute_digest(self._key, compute_cohort_digest(cohort))


def _is_built_in(entry: object) -> bool:
    return all(target.startswith("riskbench.") for target in list_targets(entry))


def _copy_contents(source: Path, target: Path) -> None:
    """Copy the files without their permissions, which differ between the cache and a run."""
    target.mkdir(exist_ok=True)
    for path in sorted(source.rglob("*")):
        destination = target / path.relative_to(source)
        if path.is_dir():
            destination.mkdir()
        else:
            shutil.copyfile(path, destination)
