"""The private, person-level record of a saved fit's training set.

It is stored in the user's state directory, never with the fit or in the cache, and is found by the
fit's digest of its training set. So it survives moving the fit and clearing the cache.
"""

import hashlib
import io
import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskbench.core.arrays import Bools, Floats
from riskbench.core.atomic_writes import create_staging_directory
from riskbench.core.errors import UserError
from riskbench.core.hashing import Hashes, hash_labels
from riskbench.data.cohort import Cohort
from riskbench.data.duplicates import (
    CORE_COLUMNS,
    hash_columns,
    hash_diagnoses,
    select_significant_matches,
)
from riskbench.data.fingerprint import FALSE_ALARM_RATE

FORMAT_VERSION = 1
STATE_VARIABLE = "RISKBENCH_STATE_DIR"
#: In years. It covers an export that rounds or truncates recruitment ages to whole years.
AGE_TOLERANCE = 1.0


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """Arrays with one entry per training person, and the `codes` and `columns` that were hashed.

    `record_hashes` cover sex, ages, vital status and diagnoses; `covariate_hashes` the `columns`.
    """

    id_hashes: Hashes
    is_male: Bools
    recruitment_ages: Floats
    record_hashes: Hashes
    covariate_hashes: Hashes
    codes: NDArray[np.str_]
    columns: NDArray[np.str_]

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Hash every person of `cohort`."""
        people = cohort.people
        return cls(
            hash_labels(people["id"], 0, "training record"),
            cohort.is_male,
            cohort.column("recruitment_age"),
            hash_columns(people, CORE_COLUMNS) + hash_diagnoses(cohort.diagnoses),
            hash_columns(people, cohort.baseline_columns),
            np.array(cohort.diagnoses.names, str),
            np.array(cohort.baseline_columns, str),
        )

    def find_members(self, cohort: Cohort) -> Bools:
        """Return which people of `cohort` are training people, by id or by their data."""
        columns = tuple(self.columns.tolist())
        columns = columns if set(columns) <= set(cohort.people.columns) else ()
        diagnoses = cohort.diagnoses.select(self.codes.tolist())
        cohort = replace(cohort, diagnoses=diagnoses, baseline_columns=columns)
        other = self.from_cohort(cohort)
        training_hashes, hashes = (
            record.record_hashes + record.covariate_hashes if columns else record.record_hashes
            for record in (self, other)
        )
        is_match = np.isin(hashes, training_hashes)
        if is_match.any():
            # A match under the same id had one candidate, and any other had all of them.
            has_same_id = np.isin(hashes + other.id_hashes, training_hashes + self.id_hashes)
            counts = np.where(has_same_id, 1, len(training_hashes))
            is_match = select_significant_matches(
                cohort, is_match, columns, counts, FALSE_ALARM_RATE
            )
        return is_match | self._match_ids(other)

    def _match_ids(self, other: Self) -> Bools:
        """Return who in `other` has a training id, if the cohorts use ids for the same people.

        They do if sex and age agree for at least half of the shared ids, or if sex always agrees
        and that is not chance, as after a change of the landmark age. Unrelated biobanks that both
        number their people from 1 meet neither condition.
        """
        index = pd.Index(self.id_hashes).get_indexer(pd.Index(other.id_hashes))
        is_shared = index >= 0
        if not is_shared.any():
            return is_shared
        is_male, index = other.is_male[is_shared], index[is_shared]
        same_sex = self.is_male[index] == is_male
        age_difference = self.recruitment_ages[index] - other.recruitment_ages[is_shared]
        agreement = np.mean(same_sex & (np.abs(age_difference) < AGE_TOLERANCE))
        chance = (is_male.mean() ** 2 + (1 - is_male.mean()) ** 2) ** len(index)
        return is_shared & (agreement >= 0.5 or (same_sex.all() and chance < FALSE_ALARM_RATE))

    def write_file(self, digest: str, fit_directory: Path) -> None:
        """Store the record, readable by its owner only, under the training set's `digest`."""
        buffer = io.BytesIO()
        np.savez(buffer, format_version=FORMAT_VERSION, **vars(self))
        # Fits to the same people can differ in codes and covariates, so each has its own file.
        content = np.sort(self.record_hashes + self.covariate_hashes).tobytes()
        name = f"{digest}-{hashlib.sha256(content).hexdigest()[:16]}.npz"
        directory = prepare_record_directory(fit_directory)
        try:
            with create_staging_directory(directory) as staging:
                path = staging / name
                path.touch(0o600)
                path.write_bytes(buffer.getvalue())
                path.replace(directory / name)
        except OSError as error:
            raise _describe_write_error(directory, error) from error

    @classmethod
    def read_all(cls, digest: str) -> list[Self]:
        """Return this workspace's records of the training set with `digest`, if it has any."""
        records = []
        for path in sorted(get_record_directory().glob(f"{digest}-*.npz")):
            try:
                with np.load(io.BytesIO(path.read_bytes())) as arrays:
                    if (version := arrays["format_version"]) != FORMAT_VERSION:
                        raise ValueError(f"format_version={version} needs a newer riskbench")
                    records.append(cls(*(arrays[field.name] for field in fields(cls))))
            except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
                raise UserError(
                    f"The training record {path} cannot be read ({error}). Restore it, or delete "
                    "it to use the approximate overlap check."
                ) from error
        return records


def get_record_directory() -> Path:
    """Return the directory of training records, which does not depend on the working directory."""
    if configured := os.environ.get(STATE_VARIABLE):
        state_directory = Path(configured).expanduser()
        if not state_directory.is_absolute():
            raise UserError(f"{STATE_VARIABLE}={configured} must be an absolute path.")
    else:
        base = Path(os.environ.get("XDG_STATE_HOME", ""))
        state_directory = (
            base if base.is_absolute() else Path.home() / ".local/state"
        ) / "riskbench"
    return state_directory / "training_records"


def prepare_record_directory(fit_directory: Path) -> Path:
    """Create and return the record directory; it must be writable and outside `fit_directory`."""
    directory = get_record_directory()
    if directory.resolve().is_relative_to(fit_directory.resolve()):
        raise UserError(
            f"The fit directory {fit_directory} would contain the person-level training records in "
            f"{directory}. Choose another directory, or set {STATE_VARIABLE}."
        )
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise _describe_write_error(directory, error) from error
    return directory


def _describe_write_error(directory: Path, error: OSError) -> UserError:
    return UserError(
        f"The fit's training record cannot be written to {directory} ({error.strerror}). Set "
        f"{STATE_VARIABLE} to a private, persistent directory."
    )
