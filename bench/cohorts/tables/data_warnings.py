"""Warnings about input that is valid but probably a mistake."""

from collections.abc import Iterator
from itertools import compress, filterfalse

import numpy as np

from riskbench.cohorts.coding.codes import has_phecode_form
from riskbench.cohorts.coding.endpoint_codes import DEATH_PREFIX, ICD_INCLUDE, CodeIndex
from riskbench.cohorts.coding.phecodes import load_icd_endpoints
from riskbench.cohorts.tables.baseline import FAMILY_HISTORY_PREFIX
from riskbench.core.errors import format_names
from riskbench.core.notes import Note, Private
from riskbench.core.patterns import match_patterns
from riskbench.data import icd
from riskbench.data.cohort import Cohort
from riskbench.data.record_start import MIN_DIAGNOSES
from riskbench.data.records import CodedRecords


def iter_code_warnings(records: CodedRecords, has_endpoints_table: bool) -> Iterator[str]:
    """Yield warnings about codes whose vocabulary appears to be misidentified."""
    phecodes = {code.text for code in records.codes if code.vocabulary == icd.PHECODE}
    if invalid_codes := sorted(filterfalse(has_phecode_form, phecodes)):
        yield (
            f"These codes are not PheCodes, though the rest are: {format_names(invalid_codes)}. "
            "Each is a separate disease. If a spreadsheet converted them to dates, export them "
            "again."
        )
    if has_endpoints_table or any(code.vocabulary for code in records.codes):
        return
    plain_codes = [code.text for code in records.codes]
    if any("." in code and code[0].isdigit() for code in plain_codes):
        yield (
            "The codes do not seem to be PheCodes, so each is an endpoint. If they are, set "
            "cohort.phecodes=true for the paper's 28 endpoints."
        )
    if (
        sum(icd.normalize_code(code, icd.ICD10) is not None for code in plain_codes)
        > len(plain_codes) / 2
    ):
        yield (
            "The codes are taken as they are written. If they are ICD-10, set "
            "cohort.vocabulary=ICD10 to group them and to score the standard endpoints."
        )


def iter_endpoint_warnings(
    cohort: Cohort, records: CodedRecords, index: CodeIndex, has_endpoints_table: bool
) -> Iterator[str]:
    """Yield warnings about endpoints, endpoint codes and family histories that match nothing."""
    case_counts = dict(zip(cohort.onsets.names, cohort.onsets.count_people(), strict=True))
    if empty := [name for name, count in case_counts.items() if not count]:
        yield f"No diagnosis matches the codes of these endpoints: {format_names(empty)}."
    if cohort.source.simulated:
        return
    for endpoint in cohort.endpoints:
        has_icd_rules = any(code.startswith(ICD_INCLUDE) for code in endpoint.codes)
        if has_icd_rules or (case_counts[endpoint.name] and not has_endpoints_table):
            continue
        if child_codes := index.find_child_codes(endpoint.codes):
            yield Note(
                "{endpoint} does not include the recorded child codes{codes} of its codes: a code "
                "does not count for its parents. To include them, list them in the endpoints "
                "table, or end the parent code with *.",
                endpoint=Private(endpoint.name, "An endpoint"),
                codes=Private(f" ({format_names(child_codes)})", ""),
            )
    if has_endpoints_table:
        codes = {
            code
            for endpoint in cohort.endpoints
            if case_counts[endpoint.name]
            for code in endpoint.codes + endpoint.exclude
        }
        if unused := [code for code in sorted(codes) if not index.match_codes([code])]:
            unused_codes = format_names(unused)
            yield f"No diagnosis matches these codes of the endpoints table: {unused_codes}."
        if unmatched := _find_unmatched_icd10_codes(cohort, records):
            yield (
                "Codes are matched as they are written, so no endpoint has "
                f"{format_names(unmatched)}. If they are ICD-10, set cohort.vocabulary=ICD10."
            )
    fatal_endpoints = [
        endpoint.name
        for endpoint in cohort.endpoints
        if any(code.startswith(DEATH_PREFIX) for code in endpoint.codes)
    ]
    if fatal_endpoints and not any(code.cause_of_death for code in records.codes):
        names = format_names(fatal_endpoints)
        yield f"No cause of death is recorded, so {names} misses its fatal cases."
    history_columns = {
        key for key in cohort.baseline_columns if key.startswith(FAMILY_HISTORY_PREFIX)
    }
    known = {
        (FAMILY_HISTORY_PREFIX + name).lower()
        for name in (*case_counts, *load_icd_endpoints()["endpoint"])
    }
    if unknown_columns := sorted(key for key in history_columns if key.lower() not in known):
        yield f"These family_history columns match no endpoint: {format_names(unknown_columns)}."


def iter_follow_up_warnings(cohort: Cohort) -> Iterator[str]:
    """Yield warnings about absent deaths, absent `start_age` and rounded recruitment ages."""
    if not cohort.source.simulated and not cohort.people["died"].any():
        yield "No deaths are recorded, so there is no competing risk of death."
    recruitment_age = cohort.column("recruitment_age")
    if np.isnan(cohort.column("start_age")).all() and len(cohort.diagnoses) >= MIN_DIAGNOSES:
        yield Note(
            "start_age is not given, so each fit estimates it from its training people. In the "
            "whole cohort, records begin {bounds}.",
            bounds=cohort.estimate_record_start().describe_bounds(),
        )
    whole_years = not (recruitment_age % 1).any()
    # Diagnoses put at the middle of their year are whole-year data too.
    if whole_years and (cohort.diagnoses.age % 0.5).any() and not cohort.source.simulated:
        yield (
            "Ages at recruitment are whole years, but ages at diagnosis are not. If they were "
            "rounded down, diagnoses from the months before recruitment count as incident."
        )


def _find_unmatched_icd10_codes(cohort: Cohort, records: CodedRecords) -> list[str]:
    """Return codes without a vocabulary that would match as ICD-10, such as I219 for I21.9."""
    patterns = {code for endpoint in cohort.endpoints for code in endpoint.codes + endpoint.exclude}
    prefixes = tuple(filter(None, (icd.normalize_code(pattern, icd.ICD10) for pattern in patterns)))
    plain_codes = [code.text for code in records.codes if not code.vocabulary and code.in_history]
    candidates = [
        code
        for code in plain_codes
        if (icd.normalize_code(code, icd.ICD10) or "").startswith(prefixes)
    ]
    return list(compress(candidates, ~match_patterns(patterns, candidates)))
