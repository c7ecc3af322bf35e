"""The two files of a saved fit, `fit.json` and `fit.safetensors`, and their checksums."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.numpy

from riskbench.core.atomic_writes import create_staging_directory
from riskbench.core.errors import UserError
from riskbench.core.version import VERSION
from riskbench.modeling.fit_migration import migrate_record, validate_unsigned_record
from riskbench.modeling.saved_state import NamedArrays
from riskbench.modeling.training_summary import TrainingSummary

FORMAT_VERSION = 4
FIRST_CHECKSUM_VERSION = 3
CHECKSUM_KEY = "record_sha256"
RECORD_FILE, TENSORS_FILE = "fit.json", "fit.safetensors"


@dataclass(frozen=True, eq=False)
class FitFiles:
    """The contents of a saved fit.

    Attributes:
        storage_name: That of the model's class.
        summary: The training set and study.
        state: The model's state, from `encode_state`.
        arrays: The arrays that `state` refers to.
        format_version: The format that it was read from.
    """

    storage_name: str
    summary: TrainingSummary
    state: Any
    arrays: NamedArrays
    format_version: int = FORMAT_VERSION

    @property
    def has_checksum(self) -> bool:
        """Whether a checksum covered all of `fit.json`."""
        return self.format_version >= FIRST_CHECKSUM_VERSION

    def write_directory(self, directory: Path) -> None:
        """Write both files to `directory`."""
        blob = safetensors.numpy.save(self.arrays)
        record = {
            "format_version": FORMAT_VERSION,
            "riskbench": VERSION,
            "estimator": self.storage_name,
            "tensors_sha256": hashlib.sha256(blob).hexdigest(),
            **self.summary.to_record(),
            "state": self.state,
        }
        text = json.dumps(record | {CHECKSUM_KEY: compute_checksum(record)}, indent=1)
        directory.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(directory) as staging:
            # fit.json is written last, since its presence marks a complete fit.
            for name, content in {TENSORS_FILE: blob, RECORD_FILE: text.encode()}.items():
                (staging / name).write_bytes(content)
                (staging / name).replace(directory / name)

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read and verify the fit in `directory`, migrating an older format.

        Raises:
            UserError: If it is missing, damaged, edited or of a newer format.
        """
        if not (directory / RECORD_FILE).is_file():
            raise UserError(
                f"{directory} has no {RECORD_FILE}. Set path to the output of `riskbench fit`."
            )
        try:
            record = json.loads((directory / RECORD_FILE).read_bytes())
            if (version := record["format_version"]) > FORMAT_VERSION:
                raise UserError(
                    f"{directory} was saved by riskbench {record['riskbench']}, in a newer format "
                    f"({version}). Upgrade riskbench."
                )
            if version < FIRST_CHECKSUM_VERSION and CHECKSUM_KEY not in record:
                validate_unsigned_record(record)
            elif record[CHECKSUM_KEY] != compute_checksum(record):
                raise ValueError(f"fit.json was changed after saving: it fails its {CHECKSUM_KEY}")
            blob = (directory / TENSORS_FILE).read_bytes()
            if hashlib.sha256(blob).hexdigest() != record["tensors_sha256"]:
                raise ValueError(
                    f"{TENSORS_FILE} is not the file that was saved with {RECORD_FILE}"
                )
            arrays = dict(sorted(safetensors.numpy.load(blob).items()))
            if version < FORMAT_VERSION:
                record, arrays = migrate_record(record, arrays)
            summary = TrainingSummary.from_record(record)
            if not re.fullmatch("[0-9a-f]{64}", summary.frozen.training_people.digest):
                raise ValueError("training_people.digest is not a SHA-256")
            return cls(record["estimator"], summary, record["state"], arrays, version)
        except UserError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"The fit in {directory} is damaged ({error}). Copy it again."
            ) from error


def require_no_fit(directory: Path) -> None:
    """Raise `UserError` if `directory` has either file of a saved fit."""
    if (directory / RECORD_FILE).exists() or (directory / TENSORS_FILE).exists():
        raise UserError(f"{directory} holds a fit already. Remove it, or choose another directory.")


def compute_checksum(record: Mapping[str, Any]) -> str:
    """Return the SHA-256 of the JSON values in `record`, ignoring whitespace and key order."""
    content = {key: value for key, value in record.items() if key != CHECKSUM_KEY}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
