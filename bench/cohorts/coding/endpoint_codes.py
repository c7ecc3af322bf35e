"""Endpoint code patterns, each specific to one vocabulary, and their matching to records.

A PheCode or a code with no vocabulary is as written. An ICD code is a prefix without its dot:
`I21*` in ICD-10, and `ICD9:410*`. `death:I25*` matches only a cause of death.
`ICD9CM:2962*` matches by CM's meaning, in the subcategories that WHO's ICD-9 numbers differently.

The built-in endpoints use ICD rules, which no PheCode map affects: `icd:E11*` includes a prefix,
and `except:E112*` removes a part of it. Beside ICD rules, a plain code names a disease of the
history for the models, and selects only records that were supplied as PheCodes.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

from riskbench.cohorts.coding.codes import is_child_code, normalize_phecode
from riskbench.cohorts.coding.first_occurrences import group_events
from riskbench.cohorts.coding.grouping import CodeGrouping
from riskbench.data import icd
from riskbench.data.events import Events
from riskbench.data.records import CodedRecords

DEATH_PREFIX = "death:"
ICD_INCLUDE, ICD_EXCEPT = "icd:", "except:"
#: Matches a PheCode, supplied or mapped, even beside ICD rules.
ANY_PHECODE = "phecode:"
_ICD9CM_PREFIX = f"{icd.ICD9CM}:"
_PHECODE_PATTERN = re.compile(r"(\d{1,4}(\.\d*)?|[A-Z]{2}_[\d.]*)\*?")
_SHORT_PREFIX = {icd.ICD9: re.compile(r"(\d\d?|V\d)\*"), icd.ICD10: re.compile(r"[A-Z]\d?\*")}


def list_interpretations(
    code: str, vocabulary: str | None, grouping: CodeGrouping
) -> list[list[str]]:
    """Return a list of patterns for each possible interpretation of an endpoint's `code`.

    `vocabulary` is None if the row states none. The result is empty for an invalid code, and has
    two items for a code that could be ICD-9 or ICD-10.
    """
    literal_patterns = [[_normalize_phecode_pattern(code) if grouping.phecodes else code]]
    if vocabulary in icd.REVISION_BY_VOCABULARY:
        patterns = parse_icd_prefixes(code, icd.REVISION_BY_VOCABULARY[vocabulary])
        if vocabulary == icd.ICD9CM:
            patterns = list(map(_mark_cm_meaning, patterns))
        return [patterns] if patterns else []
    if (
        vocabulary
        or not grouping.revisions
        or (grouping.phecodes and _PHECODE_PATTERN.fullmatch(code))
    ):
        return literal_patterns
    patterns_by_revision = {
        revision: patterns
        for revision in _SHORT_PREFIX
        if (patterns := parse_icd_prefixes(code, revision))
    }
    recorded_patterns = [
        patterns
        for revision, patterns in patterns_by_revision.items()
        if revision in grouping.revisions
    ]
    return recorded_patterns or list(patterns_by_revision.values())[:1] or literal_patterns


def _normalize_phecode_pattern(pattern: str) -> str:
    """Normalise a PheCode, or restore the leading zeros of a prefix such as `8.5*`."""
    if prefix := re.fullmatch(r"(\d{1,2})(\.\d*\*)", pattern):
        return prefix[1].zfill(3) + prefix[2]
    return normalize_phecode(pattern)


def _mark_cm_meaning(pattern: str) -> str:
    prefix = pattern.removeprefix(f"{icd.ICD9}:")
    return _ICD9CM_PREFIX + prefix if icd.is_renumbered(prefix) else pattern


def parse_icd_prefixes(code: str, revision: str) -> list[str]:
    """Return the patterns of a code or range of the ICD `revision`; none if it is invalid."""
    code = code.upper()
    if range_match := re.fullmatch(
        r"([A-Z]?)(\d{2,3})(?:\.?X+)?\s*[-–]\s*\1(\d{2,3})(?:\.?X+)?", code
    ):
        numbers = range(int(range_match[2]), int(range_match[3]) + 1)
        prefixes = [
            icd.normalize_code(f"{range_match[1]}{number:0{len(range_match[2])}}", revision)
            for number in numbers
        ]
    elif _SHORT_PREFIX[revision].fullmatch(code):
        # A lone letter would also begin PheCodeX's names.
        prefixes = (
            [code[0] + digit for digit in "0123456789"] if code[:-1].isalpha() else [code[:-1]]
        )
    else:
        prefixes = [icd.strip_filler(icd.normalize_code(code, revision) or "")]
    return [icd.add_vocabulary_prefix(prefix, revision) + "*" for prefix in prefixes if prefix]


class CodeIndex:
    """A sorted index of recorded codes, searchable by code or by mapped disease."""

    def __init__(self, records: CodedRecords) -> None:
        entries = []
        for code_index, (code, diseases) in enumerate(
            zip(records.codes, records.diseases, strict=True)
        ):
            is_icd = code.vocabulary in icd.REVISION_BY_VOCABULARY
            names = [
                *diseases,
                *([icd.add_vocabulary_prefix(code.text, code.vocabulary)] if is_icd else []),
            ]
            harmonised = icd.harmonize_code(code.text, code.vocabulary)
            if icd.REVISION_BY_VOCABULARY.get(code.vocabulary) == icd.ICD9:
                names.append(_ICD9CM_PREFIX + harmonised)
            names += [DEATH_PREFIX + name for name in names if code.cause_of_death]
            names += [ANY_PHECODE + disease for disease in diseases]
            if is_icd:
                name = icd.add_vocabulary_prefix(harmonised, code.vocabulary)
                names += [ICD_INCLUDE + name, ICD_EXCEPT + name]
            entries += [(name, code_index) for name in names]
        self._entries, self._first_occurrences = sorted(entries), records.first_records
        # Saved tables hold the ICD records outside the history, beside PheCodes mapped from them.
        has_mapped_rows = any(
            code.vocabulary in icd.REVISION_BY_VOCABULARY and not code.in_history
            for code in records.codes
        )
        self._supplied_phecodes = {
            code_index
            for code_index, code in enumerate(records.codes)
            if code.vocabulary == icd.PHECODE and not has_mapped_rows
        }

    def match_codes(self, patterns: Sequence[str]) -> list[int]:
        """Return the sorted indices of the recorded codes that `patterns` select together."""

        def match_rule(*markers: str) -> set[int]:
            return self._match_patterns(
                pattern for pattern in patterns if pattern.startswith(markers)
            )

        if not any(pattern.startswith(ICD_INCLUDE) for pattern in patterns):
            return sorted(self._match_patterns(patterns))
        return sorted(
            (match_rule(ICD_INCLUDE) - match_rule(ICD_EXCEPT))
            | match_rule(DEATH_PREFIX, ANY_PHECODE)
            | (self._match_patterns(patterns) & self._supplied_phecodes)
        )

    def find_child_codes(self, patterns: Sequence[str]) -> list[str]:
        """Return the recorded diseases below the exact codes in `patterns` that none selects."""
        selected_indices = set(self.match_codes(patterns))
        return sorted(
            {
                name.removeprefix(DEATH_PREFIX)
                for pattern in patterns
                for name, code_index in self._get_entries(f"{pattern}*")
                if is_child_code(name, pattern) and code_index not in selected_indices
            }
        )

    def _match_patterns(self, patterns: Iterable[str]) -> set[int]:
        return {code_index for pattern in patterns for _, code_index in self._get_entries(pattern)}

    def _get_entries(self, pattern: str) -> list[tuple[str, int]]:
        """Return the (name, code index) pairs whose name matches the code or prefix `pattern`."""
        prefix = pattern.removesuffix("*")
        upper_bound = prefix + ("\0" if prefix == pattern else "\U0010ffff")
        start, stop = (bisect_left(self._entries, (name,)) for name in (prefix, upper_bound))
        return self._entries[start:stop]

    def find_first_occurrences(self, patterns: Mapping[str, Sequence[str]]) -> Events:
        """Return, for each name in `patterns`, each person's first record that they select."""
        return group_events(
            self._first_occurrences,
            {name: self.match_codes(name_patterns) for name, name_patterns in patterns.items()},
        )
