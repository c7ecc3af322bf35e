"""Parsing of diagnosis codes, and restoration of PheCodes that were saved as numbers."""

import re

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.core.arrays import Bools
from riskbench.io import values
from riskbench.io.table import Table

_DECIMAL_PATTERN = re.compile(r"(\d{1,4})(?:\.(\d+))?")


def parse_code_column(table: Table, key: str = "code") -> pd.Categorical:
    """Return the column `key` of `table` as text codes, with decimal commas changed to points."""
    column = table[key]
    codes = values.to_categorical(column, rewrite=(r"^(\d+),(\d+)$", r"\1.\2"))
    # Codes with decimals, be they PheCodes or ICD-9, have three digits before the point.
    if values.is_typed_number(column) and any("." in code for code in codes.categories):
        return normalize_phecodes(codes)
    return codes


def reject_numeric_icd9(table: Table, key: str, codes: pd.Categorical, is_icd9: Bools) -> None:
    """Raise `UserError` if a code on an `is_icd9` row of `table` was saved as a number.

    Unlike a PheCode, it cannot be restored: 0389 is sepsis, and 389 is hearing loss.
    """
    if not is_icd9.any():
        return
    is_corrupted = is_icd9 & codes.notna()
    if not values.is_typed_number(table[key]):
        has_leading_zeros = (is_icd9 & values.match_categories(codes, r"^0\d\d")).any()
        is_truncated = values.match_categories(codes, r"^[1-9]\d?(\.\d+)?$") & ~has_leading_zeros
        is_corrupted &= is_truncated | values.match_categories(codes, r"^\d{4,}\.0$")
    remedy = "Export the codes again as text, with their leading and trailing zeros."
    table.reject_rows(key, is_corrupted, "an ICD-9 code that was saved as a number", remedy)


def normalize_phecodes(codes: pd.Categorical) -> pd.Categorical:
    """Apply `normalize_phecode` to each of `codes`."""
    return values.map_categories(codes, normalize_phecode)


def is_phecode_column(codes: pd.Categorical) -> bool:
    """Return whether at least half of `codes` are among the paper's 348, and none is ICD-9.

    Format alone is insufficient, since ICD-9 shares it. The 348 are the most frequent PheCodes, so
    they dominate any PheCode table, and match a few percent of ICD-9 codes by chance.
    """
    row_counts = np.bincount(codes.codes[codes.codes >= 0], minlength=len(codes.categories))
    used_codes = list(codes.categories[row_counts > 0])
    is_paper_code = np.isin(
        [normalize_phecode(code) for code in used_codes], load_paper_diseases()["phecode"]
    )
    return bool(
        used_codes
        and row_counts[row_counts > 0][is_paper_code].sum() >= row_counts.sum() / 2
        and not _has_significant_trailing_zeros(used_codes)
    )


def has_phecode_form(code: str) -> bool:
    """Return whether `code` has the format of PheCode 1.2 or PheCodeX."""
    return bool(_DECIMAL_PATTERN.fullmatch(re.sub("^[A-Z]{2}_", "", code)))


def is_child_code(code: str, parent: str) -> bool:
    """Return whether the dotted `code` is below `parent`, as 296.22 is below 296.2 and 296."""
    return code != parent and code.startswith(parent if "." in parent else f"{parent}.")


def normalize_phecode(code: str) -> str:
    """Return the canonical form of `code`: `008.5` for `8.5`, and `250` for `250.0`."""
    if not (parts := _DECIMAL_PATTERN.fullmatch(code)):
        return code
    return f"{int(parts[1]):03}.{parts[2] or ''}".rstrip("0").removesuffix(".")


def _has_significant_trailing_zeros(codes: list[str]) -> bool:
    """Detect ICD-9 by uneven zero padding, as in 250.00 beside 401.1 and 486.

    No PheCode has a last decimal of 0, and software that adds one pads all codes equally.
    """
    decimals = [parts[2] or "" for parts in map(_DECIMAL_PATTERN.fullmatch, codes) if parts]
    min_length = min(map(len, decimals), default=0)
    return any(digits.endswith("0") and len(digits) > min_length for digits in decimals)
