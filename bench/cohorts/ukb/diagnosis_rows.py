"""A common representation of diagnoses from any source, and their merge into one table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from riskbench.cohorts.tables.people import apply_exclusions
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.io.dates import to_date_array
from riskbench.io.table import ParseOptions, Table

EXPORT_NAME = "The UK Biobank export"


@dataclass(frozen=True, eq=False)
class DiagnosisRows:
    """Diagnoses of one source and vocabulary. Each array has shape (row_count,).

    Attributes:
        source: The diagnosis source, such as `hospital`.
        vocabulary: The ICD revision of `labels`.
        labels: The distinct codes.
        person: Index into the export's ids, or -1 for an unknown id.
        code: Index into `labels`, or -1 for no code.
        day: Ordinal day; NaN if blank, and negative for a placeholder date.
    """

    source: str
    vocabulary: str
    labels: "pd.Index[str]"
    person: Ints
    code: Ints
    day: Floats


def build_diagnoses_table(
    diagnosis_parts: Sequence[DiagnosisRows], ids: pa.Array, included: Bools
) -> tuple[Table, Counter[str]]:
    """Merge `diagnosis_parts` into a diagnoses table.

    Args:
        diagnosis_parts: The diagnoses of all sources.
        ids: The ids of the included people.
        included: Mask over all the export's people.

    Returns:
        The table, and the number of excluded rows by reason.
    """
    included_index = (np.cumsum(included) - 1).astype(np.int32)
    exclusion_counts: Counter[str] = Counter()
    people, label_indices, dates = [], [], []
    labels: list[tuple[str, str, bool]] = []
    for part in diagnosis_parts:
        is_included, reasons = apply_exclusions(
            {
                "diagnoses with an unknown id": part.person < 0,
                "diagnoses of people left out": ~included[part.person],
                "diagnoses with a placeholder for a date": part.day < 0,
            }
        )
        exclusion_counts.update(reasons)
        rows = is_included if reasons else slice(None)
        people.append(included_index[part.person[rows]])
        label_indices.append(np.add(part.code[rows], len(labels) + 1, dtype=np.int32))
        dates.append(to_date_array(part.day[rows]))
        labels += [(code, part.vocabulary, part.source == "death") for code in ("", *part.labels)]
    label_index = pa.array(np.concatenate(label_indices))
    codes, vocabularies, is_cause_of_death = map(pa.array, zip(*labels, strict=True))
    columns = {
        "id": pa.DictionaryArray.from_arrays(
            np.concatenate(people), ids if len(label_index) else ids[:0]
        ),
        "date": pa.concat_arrays(dates),
        "code": pa.DictionaryArray.from_arrays(label_index, codes),
        "vocabulary": pa.DictionaryArray.from_arrays(label_index, vocabularies),
        "cause_of_death": is_cause_of_death.take(label_index),
    }
    return Table(EXPORT_NAME, columns, ParseOptions()), exclusion_counts
