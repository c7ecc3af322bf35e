"""Matching of names against exact and prefix patterns."""

from collections.abc import Iterable

import numpy as np

from riskbench.core.arrays import Bools


def match_patterns(patterns: Iterable[str], names: Iterable[str]) -> Bools:
    """Return whether each of `names` matches any of `patterns`, where a final `*` is a wildcard."""
    exact_names = set(patterns)
    prefixes = tuple(pattern[:-1] for pattern in exact_names if pattern.endswith("*"))
    return np.array(
        [name in exact_names or name.startswith(prefixes) for name in names], dtype=bool
    )
