"""Grouping of recorded codes into the history's diseases: PheCodes or ICD categories."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import Self

import numpy as np

from riskbench.cohorts.coding.codes import normalize_phecode, parse_code_column
from riskbench.cohorts.coding.first_occurrences import group_events
from riskbench.cohorts.coding.phecode_maps import PhecodeMap, read_maps
from riskbench.cohorts.coding.phecodes import load_paper_diseases, load_sex_restrictions
from riskbench.cohorts.settings import ReaderSettings
from riskbench.core.arrays import Bools
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.core.notes import Note
from riskbench.data import icd
from riskbench.data.events import Events
from riskbench.data.provenance import TrainingProvenance
from riskbench.data.records import Code, CodedRecords
from riskbench.io.table_files import hash_file, read_header, read_table, require_file

NO_PHECODE = "no PheCode"
# The WHO map omits most codes with these prefixes, which cover most hospital-recorded depression.
DEPRESSION_PHECODE, DEPRESSION_ICD10_PREFIXES = "296.22", ("F32", "F33")


@dataclass(frozen=True, eq=False)
class CodeGrouping:
    """The rules that map a cohort's recorded codes to diseases.

    Attributes:
        phecodes: Whether the diseases are PheCodes.
        revisions: The ICD revisions among the recorded codes.
        prepared: Whether the table has `in_history`, in which case ICD codes are not grouped.
        maps: The maps from ICD codes to PheCodes.
        chapters: The first letters of the ICD-10 codes in the history, such as `A-N`.
        selected_diseases: The diseases to keep, or None for all.
        hashes: The hashes of the map files and the disease list, by name.
    """

    phecodes: bool
    revisions: frozenset[str]
    prepared: bool
    maps: PhecodeMap
    chapters: str
    selected_diseases: frozenset[str] | None
    #: Whether PheCodes are those of version 1.2, which the paper's lists use.
    paper_version: bool
    hashes: dict[str, str]
    #: Whether any diagnosis is recorded as a PheCode.
    supplied_phecodes: bool = False

    @classmethod
    def from_codes(
        cls,
        codes: Sequence[Code],
        settings: ReaderSettings,
        fit: TrainingProvenance | None,
        prepared: bool,
    ) -> Self:
        """Derive the grouping of `codes`. A saved `fit` takes precedence over `settings`.

        Raises:
            UserError: PheCodes are required but no map is given, or a map or disease list is
                invalid.
        """
        vocabularies = {code.vocabulary for code in codes}
        revisions = frozenset(
            icd.REVISION_BY_VOCABULARY[vocabulary]
            for vocabulary in vocabularies & set(icd.REVISION_BY_VOCABULARY)
        )
        needs_mapping = bool(revisions) and not prepared and (fit is None or fit.phecodes)
        maps = read_maps(
            settings.phecode_maps if needs_mapping else (),
            settings.encoding,
            keep_parents=bool(fit and fit.parent_phecodes),
        )
        supplied_codes = {code.text for code in codes if code.vocabulary == icd.PHECODE}
        phecodes = bool(
            supplied_codes or maps.entries or settings.phecodes or (fit and fit.phecodes)
        )
        if needs_mapping and phecodes and not supplied_codes and not maps.entries:
            raise UserError(
                f"The diagnoses are ICD codes, and {'the fit has' if fit else 'you ask for'} "
                "PheCodes. Name the catalog's map files with cohort.phecode_maps=[...]."
            )
        paper_version = phecodes and not any(
            re.match(r"[A-Z]{2}_", phecode) for phecode in supplied_codes | maps.phecodes
        )
        default_selection = (
            "paper" if maps.entries and paper_version and not settings.min_cases else "all"
        )
        selected_diseases, hashes = _read_selected_diseases(
            "all" if fit else settings.diseases or default_selection, settings, phecodes
        )
        if selected_diseases is not None and not phecodes and revisions:
            selected_diseases = frozenset(
                icd.strip_filler(icd.normalize_code(code, icd.ICD10) or "") or code
                for code in selected_diseases
            )
        chapters = (fit and fit.icd_chapters) or settings.chapters
        return cls(
            *(phecodes, revisions, prepared, maps, chapters, selected_diseases, paper_version),
            maps.hashes | hashes,
            supplied_phecodes=bool(supplied_codes),
        )

    def map_code(self, code: Code) -> tuple[str, ...]:
        """Return the diseases of `code`, whether or not they are in `selected_diseases`."""
        if code.vocabulary not in icd.REVISION_BY_VOCABULARY:
            return (code.text,)
        if self.prepared or self._is_outside_chapters(code):
            return ()
        if not self.phecodes:
            return (
                icd.add_vocabulary_prefix(
                    icd.get_category(code.text, code.vocabulary), code.vocabulary
                ),
            )
        return (
            (DEPRESSION_PHECODE,)
            if self._is_unmapped_depression(code)
            else self.maps(code.text, code.vocabulary)
        )

    def build_history(self, records: CodedRecords, is_male: Bools) -> tuple[Events, dict[str, int]]:
        """Return first diagnoses by disease, and counts by reason of the records excluded.

        Endpoints may still use the excluded records. `is_male` has shape (person_count,).
        """
        members: dict[str, list[int]] = {}
        exclusion_counts: Counter[str] = Counter()
        person_counts = records.first_records.count_people().tolist()
        for index, (code, diseases) in enumerate(zip(records.codes, records.diseases, strict=True)):
            selected = [
                disease
                for disease in diseases
                if self.selected_diseases is None or disease in self.selected_diseases
            ]
            if code.in_history and person_counts[index]:
                for disease in selected:
                    members.setdefault(disease, []).append(index)
                if not selected:
                    exclusion_counts[f"diagnoses with {self.get_exclusion_reason(code)}"] += (
                        person_counts[index]
                    )
        history = group_events(records.first_records, dict(sorted(members.items())))
        if self.maps.entries:
            sex = np.array(list(map(load_sex_restrictions().get, history.names)), object)
            is_other_sex = np.where(
                is_male[history.person],
                (sex == "female")[history.kind],
                (sex == "male")[history.kind],
            )
            if is_other_sex.any():
                exclusion_counts["diagnoses of the other sex's diseases"] = int(is_other_sex.sum())
                history = history.filter_entries(~is_other_sex).drop_rare_names()
        return history, {
            f"{reason} (only from the history)": count for reason, count in exclusion_counts.items()
        }

    def get_exclusion_reason(self, code: Code) -> str:
        """Return the reason why `code`, which is not in the history, was excluded."""
        if self.map_code(code):
            return "a disease that cohort.diseases does not list"
        if self._is_outside_chapters(code):
            return f"a code outside ICD-10's chapters {self.chapters}"
        return NO_PHECODE

    def iter_notes(self, records: CodedRecords) -> Iterator[str]:
        """Yield notes on how the ICD codes of `records` were grouped, and on gaps in the maps."""
        codes = [code for code in records.codes if code.vocabulary in icd.REVISION_BY_VOCABULARY]
        if self.prepared or not codes:
            return
        if not self.phecodes:
            yield "The history is three-character ICD codes. For PheCodes, set cohort.phecode_maps."
            return
        for revision in sorted(
            self.revisions
            - {icd.REVISION_BY_VOCABULARY[vocabulary] for vocabulary in self.maps.vocabularies}
        ):
            yield f"cohort.phecode_maps has no {revision} map, so those codes get no PheCode."
        yield from self.maps.notes
        yield from self._iter_edition_notes(records)
        if long_codes := [
            code.text for code in codes if code.vocabulary == icd.ICD10 and len(code.text) > 6
        ]:
            yield f"Codes such as {long_codes[0]} are too long for WHO's ICD10. Are they ICD10CM?"
        if imputed_codes := {
            icd.format_dotted_code(code.text, code.vocabulary)
            for code in codes
            if self._is_unmapped_depression(code)
        }:
            yield (
                f"No map has a PheCode for {format_names(sorted(imputed_codes))}, "
                f"so {DEPRESSION_PHECODE} (major depressive disorder) is used."
            )

    def _iter_edition_notes(self, records: CodedRecords) -> Iterator[str]:
        """Yield notes on codes that were mapped only with another edition's map (WHO or CM)."""
        vocabularies = {code.vocabulary for code in records.codes}
        unmapped = {entry.vocabulary for entry in records.unmapped if entry.reason == NO_PHECODE}
        icd10_maps = self.maps.vocabularies & {icd.ICD10, icd.ICD10CM}
        if icd10_maps == {icd.ICD10CM} and icd.ICD10 in vocabularies:
            yield Note(
                "Only the ICD-10-CM map is named, but diagnoses are stated as WHO's ICD10, where "
                "some codes differ in meaning. Add the WHO map to cohort.phecode_maps, or state US "
                "codes as ICD10CM."
            )
        elif icd10_maps == {icd.ICD10} and icd.ICD10CM in vocabularies:
            yield Note(
                "Only the WHO map of ICD-10 is named, but diagnoses are stated as ICD10CM, where "
                "some codes differ in meaning. Add the ICD-10-CM map to cohort.phecode_maps."
            )
        elif icd10_maps == {icd.ICD10} and icd.ICD10 in unmapped:
            yield "Only the WHO map of ICD-10 is named. The ICD-10-CM map fills many of its gaps."
        if icd.ICD9 in vocabularies and self.maps.vocabularies & {icd.ICD9, icd.ICD9CM}:
            yield Note(
                "PheCode maps of ICD-9 follow ICD-9-CM, but diagnoses are stated as WHO's ICD9. "
                "Four-digit codes under 250 and 296 are translated. State US codes as ICD9CM."
            )

    def _is_outside_chapters(self, code: Code) -> bool:
        return (
            icd.REVISION_BY_VOCABULARY.get(code.vocabulary) == icd.ICD10
            and code.text[0] not in self._chapter_letters
        )

    @cached_property
    def _chapter_letters(self) -> set[str]:
        return set(re.findall(f"[{self.chapters}]", ascii_uppercase))

    def _is_unmapped_depression(self, code: Code) -> bool:
        return (
            code.text.startswith(DEPRESSION_ICD10_PREFIXES)
            and not self._is_outside_chapters(code)
            and DEPRESSION_PHECODE in self.maps.entries.get((icd.ICD10, "F331"), ())
            and not self.maps(code.text, code.vocabulary)
        )


def _read_selected_diseases(
    selection: object, settings: ReaderSettings, phecodes: bool
) -> tuple[frozenset[str] | None, dict[str, str]]:
    if selection == "all":
        return None, {}
    if selection == "paper":
        if not phecodes:
            raise UserError(
                "cohort.diseases=paper lists PheCodes. Name the maps from ICD codes with "
                "cohort.phecode_maps=[...], or set cohort.phecodes=true if the codes are PheCodes."
            )
        return frozenset(load_paper_diseases()["phecode"]), {}
    path, keys = require_file("cohort.diseases", str(selection)), ("phecode", "code")
    headers = [normalize_column_name(name) for name in read_header(path, keys, settings.encoding)]
    key = next((key for key in keys if key in headers), "code")
    is_headerless = len(headers) == 1 and key not in headers
    table = read_table(path, keys, settings.parse_options, names=[key] if is_headerless else None)
    codes = parse_code_column(table, key).categories
    selected_diseases = frozenset(map(normalize_phecode, codes) if phecodes else codes)
    return selected_diseases, {f"diseases/{path.name}": hash_file(path)}
