"""Parsing of the endpoints table, and the default endpoints of a cohort without one."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.codes import has_phecode_form, parse_code_column, reject_numeric_icd9
from riskbench.cohorts.coding.endpoint_codes import ANY_PHECODE, DEATH_PREFIX, list_interpretations
from riskbench.cohorts.coding.grouping import CodeGrouping
from riskbench.cohorts.coding.phecodes import SCORE_ENDPOINTS, load_paper_endpoints
from riskbench.cohorts.coding.standard_endpoints import build_icd_endpoints
from riskbench.cohorts.coding.vocabulary_columns import (
    find_procedure_rows,
    find_vocabulary_keys,
    parse_vocabulary_columns,
)
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.data import icd
from riskbench.data.endpoint import SEX_BY_LABEL, Endpoint
from riskbench.data.events import Events
from riskbench.io import limits, values
from riskbench.io.table import ParseOptions, Table

_SEXES = SEX_BY_LABEL | dict.fromkeys(("both", "all", "any"), "both")
_COLUMNS = ("endpoint", "code", "sex", "role")
# Columns in which other tools' code lists mark a code as excluding, or list the excluding codes.
_EXCLUSION_KEY = re.compile(r"(is_)?exclu(de|ded|sion|sions)(_codes?)?")
_ROLES = {"case": "case", "exclude": "exclude", "death": "death"}


def read_endpoints(table: Table, grouping: CodeGrouping) -> tuple[Endpoint, ...]:
    """Return the endpoints of `table` in order of first appearance.

    `grouping` determines how codes without a vocabulary are interpreted.

    Raises:
        UserError: The table is empty, or a name, code, role or sex is invalid or ambiguous.
    """
    names, codes = values.to_categorical(table["endpoint"]), parse_code_column(table)
    limits.ENDPOINTS.validate_count(table.name, len(names.categories))
    if not len(table):
        raise UserError(f"{table.name} has no rows. List each endpoint's codes, or remove it.")
    table.reject_rows("code", names.isna(), "no endpoint", "Name the endpoint on every row.")
    table.reject_rows("endpoint", codes.isna(), "no code", "Give one code on each row.")
    table.reject_rows(
        "code",
        values.match_categories(codes, r"\*.|^\w*\d[\w.*]*\s*[,;|]\s*\w*\d"),
        "more than one code or prefix",
        "Give one code on each row, with * only at its end.",
    )
    _reject_exclusion_columns(table)
    rows = pd.DataFrame({"name": names, "role": None, "sex": None}).astype(object)
    rows["codes"] = pd.Series(_parse_patterns(table, codes, grouping), dtype=object)
    if "role" in table:
        rows["role"] = values.parse_choices(table, "role", _ROLES, "Write case, exclude or death.")
    if "sex" in table:
        rows["sex"] = values.parse_choices(table, "sex", _SEXES, "Write female, male or both.")
    spellings = rows.groupby(rows["name"].map(normalize_column_name))["name"].transform("first")
    table.reject_rows(
        "endpoint",
        (rows["name"] != spellings).to_numpy(),
        "a second spelling of an endpoint's name",
        "Use one spelling for each name.",
    )
    return tuple(
        _build_endpoint(table, str(name), endpoint_rows)
        for name, endpoint_rows in rows.groupby("name", sort=False)
    )


def build_default_endpoints(
    history: Events, grouping: CodeGrouping
) -> tuple[tuple[Endpoint, ...], list[str]]:
    """Return the default endpoints, and notes that describe them.

    PheCodes get the paper's 28, and ICD codes also `SCORE_ENDPOINTS`. Otherwise each code of
    `history` is an endpoint.
    """
    if grouping.revisions:
        endpoints = build_icd_endpoints(grouping)
        note = (
            f"The endpoints are the paper's 28, {' and '.join(SCORE_ENDPOINTS)}, defined on ICD "
            "codes. PheCode maps do not change their cases."
        )
        if grouping.supplied_phecodes and grouping.paper_version:
            endpoints = tuple(map(_add_mapped_phecodes, endpoints))
            note = (
                "The diagnoses mix ICD codes and PheCodes, so a case of the paper's 28 endpoints "
                "has one of its ICD codes or one of its PheCodes, supplied or mapped."
            )
        return endpoints, [note]
    if not grouping.phecodes:
        return _build_endpoint_per_code(history), []
    table = Table.from_frame("The default endpoints", load_paper_endpoints(), ParseOptions())
    note = "The codes are taken as PheCodes, and the endpoints are the paper's 28."
    return read_endpoints(table, grouping), [note]


def _add_mapped_phecodes(endpoint: Endpoint) -> Endpoint:
    """Saved tables do not distinguish supplied PheCodes from mapped ones, so both must count."""
    patterns = [ANY_PHECODE + code for code in endpoint.codes if has_phecode_form(code)]
    return replace(endpoint, codes=tuple(sorted([*endpoint.codes, *patterns])))


def _build_endpoint_per_code(diagnoses: Events) -> tuple[Endpoint, ...]:
    if not 0 < len(diagnoses.names) <= limits.ENDPOINTS.max_count:
        raise UserError(
            f"Without an endpoints table each code is an endpoint, which needs from 1 to "
            f"{limits.ENDPOINTS.max_count:,} codes, and the diagnoses have "
            f"{len(diagnoses.names):,}. "
            "Add an endpoints table with the columns endpoint and code, or state the vocabulary "
            "of ICD codes, as in cohort.vocabulary=ICD10."
        )
    return tuple(Endpoint(code, (code,)) for code in diagnoses.names)


def _reject_exclusion_columns(table: Table) -> None:
    """Raise `UserError` if a column other than `role` states an exclusion."""
    for key in filter(_EXCLUSION_KEY.fullmatch, table.columns):
        cells = values.to_categorical(table[key])
        table.reject_rows(
            key,
            cells.notna() & ~values.match_categories(cells, r"(?i)^(0|0\.0|f|false|n|no|none)$"),
            "an exclusion outside the column 'role'",
            "Give each excluding code its own row with the role exclude, and remove this column.",
        )


def _read_vocabularies(table: Table, grouping: CodeGrouping) -> pd.Categorical:
    """Return each row's canonical vocabulary, or missing. Any extra column may state it.

    Raises:
        UserError: A vocabulary is unsupported or absent from the diagnoses, a code is a procedure,
            or a second column holds ICD codes.
    """
    extra_keys = [key for key in table.columns if key not in _COLUMNS]
    keys = find_vocabulary_keys(table, extra_keys)
    vocabularies = parse_vocabulary_columns(table, keys)
    is_icd = vocabularies.isin(list(icd.REVISION_BY_VOCABULARY))
    is_phecode = vocabularies.isin([icd.PHECODE])
    for key in keys:
        is_stated = values.to_categorical(table[key]).notna()
        table.reject_rows(
            key,
            is_stated & ~is_icd & ~is_phecode,
            "an unknown value",
            f"Write {icd.VOCABULARY_CHOICES}, and remove the rows of other vocabularies.",
        )
        table.reject_rows(
            key,
            is_stated & is_icd & (not grouping.revisions),
            "an ICD code, though no diagnosis is stated to be one",
            "State the diagnoses' vocabulary, as in cohort.vocabulary=ICD10.",
        )
        table.reject_rows(
            key,
            is_stated & is_phecode & (not grouping.phecodes),
            "a PheCode, though the history has none",
            "Name the maps from ICD codes with cohort.phecode_maps=[...].",
        )
    if not grouping.revisions:
        return vocabularies
    for key, is_procedure in find_procedure_rows(table).items():
        remedy = "Remove these rows: the codes would be matched to ICD diagnoses."
        table.reject_rows(key, is_procedure, "a procedure code", remedy)
    for key in () if keys else extra_keys:
        if key.startswith("icd") and icd.parse_vocabulary(key):
            cells, codes = parse_code_column(table, key), parse_code_column(table)
            table.reject_rows(
                key,
                cells.notna() & (np.asarray(cells, object) != np.asarray(codes, object)),
                "a code outside the column 'code'",
                "Give each code its own row, with its revision in a column named vocabulary.",
            )
    return vocabularies


def _parse_patterns(table: Table, codes: pd.Categorical, grouping: CodeGrouping) -> list[list[str]]:
    row_vocabularies = _read_vocabularies(table, grouping)
    reject_numeric_icd9(table, "code", codes, row_vocabularies.isin([icd.ICD9, icd.ICD9CM]))
    vocabularies = [None if pd.isna(name) else name for name in row_vocabularies]
    interpretations = [
        list_interpretations(*row, grouping) for row in zip(codes, vocabularies, strict=True)
    ]
    interpretation_counts = np.array([len(options) for options in interpretations])
    remedy = "Write a code such as I25.2, or a range such as I20-I25."
    table.reject_rows(
        "code", interpretation_counts == 0, "a code that its vocabulary cannot have", remedy
    )
    remedy = "State ICD9 or ICD10 in a column named vocabulary."
    table.reject_rows(
        "code", interpretation_counts > 1, "a code that could be ICD-9 or ICD-10", remedy
    )
    return [options[0] for options in interpretations]


def _build_endpoint(table: Table, name: str, rows: pd.DataFrame) -> Endpoint:
    sexes = sorted(rows["sex"].dropna().unique())
    if len(sexes) > 1:
        raise UserError(
            f"{table.name}, column 'sex': the endpoint {name!r} is marked {' and '.join(sexes)}. "
            "Give all of its rows the same sex, or make two endpoints."
        )
    is_exclusion = rows["role"] == "exclude"
    if is_exclusion.all():
        raise UserError(
            f"{table.name}, column 'role': the endpoint {name!r} has only codes that exclude. "
            "Add a row with the role case."
        )
    codes = {
        (DEATH_PREFIX if role == "death" else "") + code
        for role, patterns in rows.loc[~is_exclusion, ["role", "codes"]].to_numpy()
        for code in patterns
    }
    return Endpoint(
        name,
        codes=tuple(sorted(codes)),
        exclude=tuple(
            sorted({code for patterns in rows["codes"][is_exclusion] for code in patterns})
        ),
        sex=sexes[0] if sexes and sexes != ["both"] else None,
    )
