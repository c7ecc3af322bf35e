"""Covariates from a UK Biobank visit and from the genotype fields."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from riskbench.cohorts.tables.baseline import ColumnValues
from riskbench.cohorts.ukb import codings, fields
from riskbench.cohorts.ukb.export import UkbExport
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.data.coded_inputs import GAIL_NULLIPAROUS

_RACES = {1: "White", 2: "Mixed", 3: "Asian", 4: "Black", 5: "Chinese", 6: "Other"}
_MEDICATION_CODES = {"statin": 1, "bp_treated": 2}
_CURRENT_SMOKER = 2
_ALBUMIN_DETECTION_LIMIT = 6.7  # mg/L


def read_baseline_columns(export: UkbExport) -> dict[str, ColumnValues]:
    """Return the covariates whose fields are in `export`, by name, each of shape
    (person_count,).
    """
    columns = dict(_iter_genetic_columns(export))
    if fields.ETHNICITY in export:
        answer = export.pop_scalar(fields.ETHNICITY)
        columns["race"] = label_codes(np.where(answer > 1000, answer // 1000, answer), _RACES)
    return {**columns, **read_visit_columns(export)}


def read_visit_columns(export: UkbExport) -> dict[str, Floats]:
    """Return the numeric covariates of the selected visit, each of shape (person_count,)."""
    return dict([*_iter_measurement_columns(export), *_iter_questionnaire_columns(export)])


def label_codes(codes: Floats | Ints, labels: Mapping[int, str]) -> ColumnValues:
    """Map numeric `codes` to an object array of their `labels`, with NaN for unlisted codes."""
    return pd.Series(codes).map(labels).to_numpy(object)


def _iter_genetic_columns(export: UkbExport) -> Iterator[tuple[str, ColumnValues]]:
    for name, field in fields.PRS.items():
        if field in export:
            yield f"prs_{name}", export.pop_scalar(field)
    pcs = export.pop_arrays(fields.PCS)
    # Some tools index the arrays from 0. The lowest index is still the first component.
    yield from ((f"pc_{array + (0 in pcs)}", pc) for array, pc in pcs.items())
    if fields.ANCESTRY in export:
        yield "ancestry", label_codes(export.pop_scalar(fields.ANCESTRY), codings.ANCESTRIES.labels)
    elif fields.WHITE_BRITISH in export:
        # A blank means "not White British" or "not genotyped". The PCs distinguish the two.
        other_code = np.where(np.isnan(next(iter(pcs.values()), 0)), np.nan, 0)
        ancestry_code = np.fmax(export.pop_scalar(fields.WHITE_BRITISH), other_code)
        yield "ancestry", label_codes(ancestry_code, {1: "White British", 0: "Other"})


def _iter_measurement_columns(export: UkbExport) -> Iterator[tuple[str, Floats]]:
    for name, field in fields.MEASUREMENTS.items():
        if field in export:
            yield name, export.pop_scalar(field)
    if fields.PRESSURE in export or fields.MANUAL_PRESSURE in export:
        automated, manual = (
            pd.DataFrame(export.pop_arrays(field), range(len(export)), dtype=float).mean(axis=1)
            for field in (fields.PRESSURE, fields.MANUAL_PRESSURE)
        )
        yield "sbp_mmhg", automated.fillna(manual).to_numpy(float)
    if fields.ALBUMIN in export and fields.URINE_CREATININE in export:
        albumin = export.pop_scalar(fields.ALBUMIN)
        undetected = np.isnan(albumin) & (export.pop_scalar(fields.ALBUMIN_FLAG) == 1)
        albumin[undetected] = _ALBUMIN_DETECTION_LIMIT
        micromoles = export.pop_scalar(fields.URINE_CREATININE)
        yield "uacr_mg_mmol", albumin / np.where(micromoles > 0, micromoles / 1000, np.nan)


def _iter_questionnaire_columns(export: UkbExport) -> Iterator[tuple[str, Floats]]:
    for name, field, positive_code in (
        ("smoker", fields.SMOKING, _CURRENT_SMOKER),
        ("diabetes", fields.DIABETES, 1),
    ):
        if field in export:
            answer = export.pop_scalar(field)
            yield name, _encode_binary(answer == positive_code, is_answered=answer >= 0)
    if medication_entries := [
        export.pop_entries(field) for field in fields.MEDICATIONS if field in export
    ]:
        person = np.concatenate([entries.row for entries in medication_entries])
        selected_codes = np.concatenate([entries.value for entries in medication_entries])
        all_people = np.arange(len(export))
        is_answered = np.isin(
            all_people, person[~np.isin(selected_codes, list(codings.UNANSWERED))]
        )
        for name, medication_code in _MEDICATION_CODES.items():
            yield (
                name,
                _encode_binary(
                    np.isin(all_people, person[selected_codes == medication_code]), is_answered
                ),
            )
    if any(field in export for field in (fields.BIRTHS, fields.FIRST_BIRTH, fields.ONLY_BIRTH)):
        age = np.fmin(export.pop_scalar(fields.FIRST_BIRTH), export.pop_scalar(fields.ONLY_BIRTH))
        yield (
            "age_first_birth",
            np.where(export.pop_scalar(fields.BIRTHS) == 0, GAIL_NULLIPAROUS, age),
        )


def _encode_binary(is_positive: Bools, is_answered: Bools) -> Floats:
    return np.where(is_answered, is_positive, np.nan)
