"""The built-in endpoints: their definitions in ICD codes, and their display labels."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from riskbench.cohorts.coding.endpoint_codes import (
    DEATH_PREFIX,
    ICD_EXCEPT,
    ICD_INCLUDE,
    parse_icd_prefixes,
)
from riskbench.cohorts.coding.grouping import CodeGrouping
from riskbench.cohorts.coding.phecodes import (
    load_icd_endpoints,
    load_paper_endpoints,
    read_label_qualifiers,
)
from riskbench.data import icd
from riskbench.data.endpoint import Endpoint

_EXCEPTION_MARK = "!"
_CATEGORY_PATTERN = re.compile(r"(ICD9:)?\w{3}\*")


def build_icd_endpoints(grouping: CodeGrouping) -> tuple[Endpoint, ...]:
    """Return the 30 built-in endpoints for a cohort with ICD codes.

    The ICD rules select the cases, and do not depend on `grouping`. Each endpoint also lists the
    diseases of the history that correspond to it, which models read from `Endpoint.codes`.
    """
    endpoints = []
    for endpoint in _load_icd_definitions().values():
        codes = {*endpoint.codes, *_get_history_diseases(endpoint, grouping)}
        endpoints.append(replace(endpoint, codes=tuple(sorted(codes))))
    return tuple(endpoints)


def get_endpoint_labels(endpoints: Iterable[Endpoint]) -> dict[str, str]:
    """Return display labels by name, such as `{"Stroke": "Stroke (ischaemic or TIA)"}`.

    An endpoint has a label only if both its name and its codes are those of a built-in endpoint
    whose definition differs from what the name suggests.
    """
    qualifiers = read_label_qualifiers()
    return {
        endpoint.name: f"{endpoint.name} ({qualifiers[endpoint.name]})"
        for endpoint in endpoints
        if endpoint.name in qualifiers and _has_builtin_codes(endpoint)
    }


def _has_builtin_codes(endpoint: Endpoint) -> bool:
    rules = {code for code in endpoint.codes if code.startswith((ICD_INCLUDE, ICD_EXCEPT))}
    if rules:
        return rules == set(_load_icd_definitions()[endpoint.name].codes)
    return set(endpoint.codes) == _load_phecode_definitions()[endpoint.name]


def _get_history_diseases(endpoint: Endpoint, grouping: CodeGrouping) -> set[str]:
    """Return patterns for the PheCodes or three-character categories of `endpoint`."""
    if not grouping.phecodes:
        rules = (code for code in endpoint.codes if code.startswith(ICD_INCLUDE))
        prefixes = (rule.removeprefix(ICD_INCLUDE) for rule in rules)
        return {prefix for prefix in prefixes if _CATEGORY_PATTERN.fullmatch(prefix)}
    if not grouping.paper_version:
        return set()
    phecodes = set(_load_phecode_definitions().get(endpoint.name, ()))
    if endpoint.name == "Stroke" and not grouping.supplied_phecodes:
        # The WHO map puts unspecified cerebral infarction outside the paper's PheCodes.
        phecodes.update(grouping.maps("I639", icd.ICD10))
    return phecodes


@cache
def _load_phecode_definitions() -> dict[str, frozenset[str]]:
    rows_by_name = load_paper_endpoints().groupby("endpoint")
    return {str(name): frozenset(rows["code"]) for name, rows in rows_by_name}


@cache
def _load_icd_definitions() -> dict[str, Endpoint]:
    endpoints = {}
    for name, rows in load_icd_endpoints().groupby("endpoint", sort=False):
        patterns: dict[str, set[str]] = {"case": set(), "death": set(), "exclude": set()}
        for role, revision, code in rows[["role", "vocabulary", "code"]].to_numpy():
            rule = ICD_EXCEPT if code.startswith(_EXCEPTION_MARK) else ICD_INCLUDE
            prefixes = parse_icd_prefixes(code.removeprefix(_EXCEPTION_MARK), revision)
            patterns[role].update(
                (DEATH_PREFIX if role == "death" else rule) + prefix for prefix in prefixes
            )
        sex = rows["sex"].iloc[0]
        endpoints[str(name)] = Endpoint(
            str(name),
            codes=tuple(sorted(patterns["case"] | patterns["death"])),
            exclude=tuple(sorted(patterns["exclude"])),
            sex=None if sex == "both" else sex,
        )
    return endpoints
