"""Normalisation of column names and values for comparison."""

import re
from functools import lru_cache


@lru_cache(maxsize=1 << 16)  # every batch of a wide file repeats its headers
def normalize_column_name(header: str) -> str:
    """Return `header` in snake case, so that `Recruitment Age` equals ` recruitment-age`."""
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


def format_label(value: object) -> str:
    """Return `value` as a category label, so that 1, 1.0 and True all become `1`."""
    if isinstance(value, bool | float) and float(value).is_integer():
        return str(int(value))
    return str(value)
