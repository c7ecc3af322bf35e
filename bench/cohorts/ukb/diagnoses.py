"""Extraction of dated diagnoses from the array fields of a wide export."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskbench.cohorts.ukb import fields
from riskbench.cohorts.ukb.decoding import AT_BIRTH
from riskbench.cohorts.ukb.diagnosis_rows import DiagnosisRows
from riskbench.cohorts.ukb.export import UkbExport
from riskbench.cohorts.ukb.fields import Field
from riskbench.cohorts.ukb.wide import VOCABULARIES, FieldEntries
from riskbench.core.arrays import Bools, Floats
from riskbench.core.errors import UserError
from riskbench.data import icd
from riskbench.io.table import format_count

_MAX_UNPAIRED_COUNT, _MAX_UNPAIRED_FRACTION = 100, 0.05
_DATED_SOURCES = (
    ("hospital", fields.HOSPITAL_10_DATES, (fields.HOSPITAL_10,)),
    ("hospital", fields.HOSPITAL_9_DATES, (fields.HOSPITAL_9,)),
    ("hospital", fields.MAIN_10_DATES, (fields.MAIN_10,)),
    ("hospital", fields.MAIN_9_DATES, (fields.MAIN_9,)),
    ("cancer", fields.CANCER_DATES, (fields.CANCER_10, fields.CANCER_9)),
)


def iter_dated_diagnoses(export: UkbExport, birth_day: Floats) -> Iterator[DiagnosisRows]:
    """Yield the diagnoses of each dated source. `birth_day` has one ordinal day per person."""
    for source, date_field, code_fields in _DATED_SOURCES:
        codes = {field: export.pop_entries(field) for field in code_fields if field in export}
        if date_field in export and not codes:
            raise _make_missing_field_error(date_field, code_fields[0])
        if codes and date_field not in export:
            raise _make_missing_field_error(next(iter(codes)), date_field)
        if codes:
            yield from _match_codes_to_dates(export, source, codes, date_field)
    if fields.FIRST_OCCURRENCES in export:
        first_occurrences = export.pop_entries(fields.FIRST_OCCURRENCES)
        labels = pd.Index(list(fields.load_first_occurrence_codes().values()), dtype=object)
        day = np.where(
            first_occurrences.value == AT_BIRTH,
            birth_day[first_occurrences.row],
            first_occurrences.value,
        )
        yield DiagnosisRows(
            "first_occurrences",
            icd.ICD10,
            labels,
            first_occurrences.row,
            first_occurrences.position,
            day,
        )


def iter_causes_of_death(export: UkbExport, death_day: Floats) -> Iterator[DiagnosisRows]:
    """Yield the causes in all death records, dated by `death_day` (one day per person)."""
    for source, field in (("death", fields.CAUSE), ("contributory", fields.OTHER_CAUSES)):
        if field in export:
            causes = export.pop_entries(field)
            yield DiagnosisRows(
                source, icd.ICD10, causes.labels, causes.row, causes.value, death_day[causes.row]
            )


def _match_codes_to_dates(
    export: UkbExport, source: str, codes: dict[Field, FieldEntries], date_field: Field
) -> Iterator[DiagnosisRows]:
    """Pair each code with the date at the same position. Blanks do not shift positions."""
    dates = export.pop_entries(date_field)
    _require_paired_columns(codes, date_field, dates)
    # Allocate each person contiguous slots, up to their highest position.
    slot_counts = np.zeros(len(export), np.int32)
    for entries in (dates, *codes.values()):
        np.maximum.at(slot_counts, entries.row, entries.position + 1)
    starts = np.cumsum(slot_counts) - slot_counts
    person = np.repeat(np.arange(len(export), dtype=np.int32), slot_counts)

    def scatter_entries(
        field: Field, entries: FieldEntries, slot_values: NDArray[Any]
    ) -> NDArray[Any]:
        slots = starts[entries.row]
        slots += entries.position
        slot_values[slots] = entries.value
        export.reject_conflicts(str(field), entries.row[slot_values[slots] != entries.value])
        return slot_values

    day = scatter_entries(date_field, dates, np.full(len(person), np.nan))
    slot_codes = {
        field: scatter_entries(field, entries, np.full(len(person), -1, np.int32))
        for field, entries in codes.items()
    }
    has_code, has_date = np.any([code >= 0 for code in slot_codes.values()], axis=0), ~np.isnan(day)
    is_date_only, first_field = has_date & ~has_code, next(iter(codes))
    if source == "hospital" and export.is_in_separate_files(first_field, date_field):
        in_both = (export.mark_listed_people(first_field) & export.mark_listed_people(date_field))[
            person
        ]
        _require_same_release(first_field, date_field, (has_code != has_date)[in_both])
    for index, (field, code) in enumerate(slot_codes.items()):
        is_selected = (code >= 0) | (is_date_only & (index == 0))
        rows = slice(None) if is_selected.all() else is_selected
        vocabulary, labels = VOCABULARIES[field.kind], codes[field].labels
        yield DiagnosisRows(source, vocabulary, labels, person[rows], code[rows], day[rows])


def _require_paired_columns(
    codes: dict[Field, FieldEntries], date_field: Field, dates: FieldEntries
) -> None:
    """Reject a truncated array, which would drop diagnoses of the people with the most."""
    code_positions = frozenset().union(*(entries.exported_positions for entries in codes.values()))
    pairs = [
        (field, entries, date_field, dates.exported_positions) for field, entries in codes.items()
    ]
    pairs.append((date_field, dates, next(iter(codes)), code_positions))
    for field, entries, paired_field, exported in pairs:
        if entries.exported_positions <= exported:
            continue
        counts = np.bincount(entries.position)
        if missing_positions := sorted(set(np.flatnonzero(counts)) - exported):
            raise UserError(
                f"The export has {format_count(int(counts[missing_positions].sum()), 'value')} of "
                f"{field} with no column of {paired_field} to pair with, from index "
                f"{missing_positions[0]} on. Export all the columns of both, from one release: "
                "`riskbench fields` lists them."
            )


def _require_same_release(field: Field, date_field: Field, unpaired: Bools) -> None:
    """Reject mixed releases: each inserts codes, which misaligns another release's dates."""
    if unpaired.sum() > max(_MAX_UNPAIRED_COUNT, _MAX_UNPAIRED_FRACTION * len(unpaired)):
        raise UserError(
            f"In the files of {field} and {date_field}, {int(unpaired.sum()):,} of "
            f"{len(unpaired):,} entries have a code or a date but not both. Export the two from "
            "one release."
        )


def _make_missing_field_error(present: Field, absent: Field) -> UserError:
    return UserError(
        f"The export has {present} but not {absent}. Add the file that has it to cohort.path, or "
        "export it: `riskbench fields` lists what is needed."
    )
