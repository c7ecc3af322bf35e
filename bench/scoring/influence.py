"""Influence values summed within buckets of people, which give the covariance of any estimates.

A person's bucket is a hash of their id alone, so it is the same for every endpoint, model and run.
Buckets are then independent, and the covariance of two estimates is the inner product of their
sums. A bucket may hold a single case, so the sums are person-level data and are never exported.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.core.hashing import hash_labels
from riskbench.io.run_directory import INFLUENCE_FILE

#: A standard error from this many buckets has a relative standard deviation of 2.2%.
BUCKET_COUNT = 1024
FORMAT_METADATA = {b"format_version": b"1"}

BucketSums = NDArray[np.float32]


class EstimateKey(NamedTuple):
    """An unstratified estimate: a row of `metrics`, `comparisons` or `head_to_head`.

    `reference` is set only for a difference, and `is_common` only for the common sample.
    """

    task: str
    endpoint: str
    metric: str
    model: str
    reference: str = ""
    is_common: bool = False


class Influence(NamedTuple):
    """An exact `value`, and the `sums` of its influence values, shape (`BUCKET_COUNT`,)."""

    value: float
    sums: BucketSums | Floats


@dataclass(frozen=True, eq=False, repr=False)
class InfluenceSums:
    """The `Influence` of a run's discrimination estimates. It is empty if a run stored none."""

    by_key: Mapping[EstimateKey, Influence] = field(default_factory=dict)

    def get_influence(self, key: EstimateKey) -> Influence | None:
        """Return the influence of `key`, or None.

        A difference is stored in one direction, and not at all if it is that of two stored rows.
        """
        if key in self.by_key or not key.reference:
            return self.by_key.get(key)
        if mirrored := self.by_key.get(key._replace(model=key.reference, reference=key.model)):
            return Influence(-mirrored.value, -mirrored.sums)
        first, second = (
            self.by_key.get(key._replace(model=name, reference=""))
            for name in (key.model, key.reference)
        )
        if first is None or second is None:
            return None
        return Influence(first.value - second.value, first.sums - second.sums)

    def compute_mean(self, keys: Iterable[EstimateKey]) -> Influence | None:
        """Return the influence of the mean of the estimates `keys`, or None if one is absent."""
        terms = [self.get_influence(key) for key in sorted(keys)]
        present = [term for term in terms if term is not None]
        if not present or len(present) < len(terms):
            return None
        values, sums = zip(*present, strict=True)
        return Influence(float(np.mean(values)), np.mean(sums, axis=0, dtype=float))

    def save(self, run_directory: Path) -> None:
        """Write the sums to `run_directory`, as an Arrow file with a row per estimate."""
        entries = self.by_key.values()
        sums = np.array([entry.sums for entry in entries], np.float32).ravel()
        columns = {
            **{name: [getattr(key, name) for key in self.by_key] for name in EstimateKey._fields},
            "value": [entry.value for entry in entries],
            "sums": pa.FixedSizeListArray.from_arrays(pa.array(sums), BUCKET_COUNT),
        }
        table = pa.table(columns, metadata=FORMAT_METADATA)
        with (
            (run_directory / INFLUENCE_FILE).open("wb") as file,
            pa.ipc.new_file(file, table.schema) as writer,
        ):
            writer.write_table(table)

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        """Return the sums that `save` wrote, memory-mapped. They are empty if there is no file.

        Raises:
            UserError: The file is unreadable, truncated or in another format version.
        """
        if not (path := run_directory / INFLUENCE_FILE).is_file():
            return cls()
        try:
            with pa.memory_map(str(path)) as file:
                table = pa.ipc.open_file(file).read_all()
            if table.schema.metadata != FORMAT_METADATA:
                raise ValueError("its format version is not 1")
            if not table.num_rows:
                return cls()
            sums = table["sums"].chunk(0).flatten().to_numpy().reshape(table.num_rows, BUCKET_COUNT)
            columns = [table[name].to_pylist() for name in EstimateKey._fields]
            entries = map(Influence, table["value"].to_pylist(), sums)
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"{path} cannot be read ({error}). Restore the original, or remove it to "
                "rebuild the report without the intervals that need it."
            ) from error
        return cls(dict(zip(map(EstimateKey, *columns), entries, strict=True)))


def assign_buckets(ids: "pd.Series[str]") -> Ints:
    """Return the bucket of each of `ids`, shape (people,). It depends on no seed."""
    return (hash_labels(ids, 0, "influence") % np.uint64(BUCKET_COUNT)).astype(np.int64)
