"""The paper's 348 diseases and 28 endpoints. `data/README.md` credits their sources."""

from importlib.resources import files

import pandas as pd

SCORE_ENDPOINTS = ("Hard_ASCVD", "Invasive_Breast_Cancer")


def load_paper_diseases() -> pd.DataFrame:
    """Return `phecode`, `name`, `category`, `sex` and `ukb_cases`, in the paper's order."""
    return _read_packaged_table("diseases.csv")


def load_sex_restrictions() -> dict[str, str]:
    """Return, by PheCode, the sex to which each sex-specific disease is restricted."""
    diseases = load_paper_diseases()
    return dict(diseases.loc[diseases["sex"] != "both", ["phecode", "sex"]].to_numpy())


def load_paper_endpoints() -> pd.DataFrame:
    """Return the paper's 28 endpoints as a table of `endpoint`, `code` and `sex`."""
    table = _read_packaged_table("endpoints.csv").rename(
        columns={"phecode": "code", "sex_restriction": "sex"}
    )
    return table[["endpoint", "code", "sex"]]


def load_icd_endpoints() -> pd.DataFrame:
    """Return the paper's endpoints and `SCORE_ENDPOINTS` in ICD codes, one code or range per row.

    A code that starts with `!` is an exception to a shorter code.
    """
    rows = _read_packaged_table("icd_endpoints.csv").melt(
        ["endpoint", "sex", "role"], var_name="vocabulary", value_name="code", ignore_index=False
    )
    return rows.assign(code=rows["code"].str.split()).explode("code").sort_index(kind="stable")


def read_label_qualifiers() -> dict[str, str]:
    """Return, by endpoint name, the text that its display label adds in parentheses."""
    return dict(_read_packaged_table("endpoint_labels.csv").to_numpy())


def _read_packaged_table(name: str) -> pd.DataFrame:
    with (files("riskbench.cohorts.coding") / "data" / name).open("rb") as file:
        return pd.read_csv(file, dtype={"phecode": str, "ICD9": str})
