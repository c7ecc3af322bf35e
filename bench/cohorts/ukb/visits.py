"""Repeated measurements from the UK Biobank visits after recruitment."""

from collections import Counter

import numpy as np
import pyarrow as pa

from riskbench.cohorts.ehr.measurements import merge_measurement_rows
from riskbench.cohorts.ehr.results import MeasurementRows
from riskbench.cohorts.ukb import fields
from riskbench.cohorts.ukb.baseline import read_visit_columns
from riskbench.cohorts.ukb.export import UkbExport
from riskbench.cohorts.ukb.family import read_family_history
from riskbench.core.arrays import Bools
from riskbench.core.notes import Note


def read_later_visits(
    export: UkbExport, is_female: Bools, included: Bools, included_ids: pa.Array
) -> tuple[dict[str, pa.Array] | None, Counter[str]]:
    """Derive the baseline reader's numeric columns at each later visit, dated by that visit.

    Args:
        export: The export, whose later visits are released.
        is_female: Mask over the export's people.
        included: Mask of the people who are in the cohort.
        included_ids: The ids of those people.

    Returns:
        The columns of the measurements table (None if it has no rows), and the number of excluded
            values by reason.
    """
    parts: list[MeasurementRows] = []
    exclusion_counts: Counter[str] = Counter()
    for visit in fields.LATER_VISITS:
        visit_export = export.select_visit(visit)
        day = visit_export.pop_scalar(fields.VISIT)
        columns = read_visit_columns(visit_export) | read_family_history(
            visit_export, {}, is_female
        )
        for name, values in columns.items():
            has_value = ~np.isnan(values)
            person = np.flatnonzero(has_value & (day > 0))
            reason = Note("values of {name} from a later visit with no date in field 53", name=name)
            exclusion_counts[reason] += int(has_value.sum()) - len(person)
            if len(person):
                kind = np.zeros(len(person), np.int32)
                parts.append(MeasurementRows([name], kind, person, day[person], values[person]))
    return merge_measurement_rows(parts, included, included_ids, exclusion_counts), exclusion_counts
