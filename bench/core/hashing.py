"""Deterministic hashes and pseudorandom numbers that do not depend on row order."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskbench.core.arrays import Floats

Hashes = NDArray[np.uint64]


def hash_labels(labels: "pd.Series[str]", seed: int, purpose: str) -> Hashes:
    """Return a 64-bit hash of each label, independent between values of `seed` and `purpose`."""
    key = hashlib.sha256(f"{purpose} {seed}".encode()).hexdigest()[:16]
    return pd.util.hash_array(labels.astype(str).to_numpy(object), hash_key=key, categorize=False)


def hash_to_uniform(labels: "pd.Series[str]", seed: int, purpose: str) -> Floats:
    """Return a deterministic uniform draw in [0, 1) for each of `labels`.

    Equal labels get equal draws. Draws are independent between values of `seed` and `purpose`.
    """
    return (hash_labels(labels, seed, purpose) >> np.uint64(11)) / 2.0**53
