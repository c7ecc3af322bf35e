"""Family history for each endpoint, from the illnesses of parents and siblings."""

from collections.abc import Mapping, Sequence

import numpy as np

from riskbench.cohorts.tables.baseline import FAMILY_HISTORY_PREFIX
from riskbench.cohorts.ukb.codings import ILLNESSES
from riskbench.cohorts.ukb.export import UkbExport
from riskbench.cohorts.ukb.fields import FATHER, MOTHER, SIBLINGS
from riskbench.cohorts.ukb.wide import FieldEntries
from riskbench.core.arrays import Bools, Floats
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError

IllnessesByEndpoint = Mapping[str, Sequence[int | str] | int | str]

_BREAST_CANCER, _PROSTATE_CANCER = 5, 13
DEFAULT_ILLNESSES = {
    **dict.fromkeys(("ASCVD", "Atrial_Fib", "Heart_Failure"), (1,)),
    "Hard_ASCVD": (1, 2),
    "Stroke": (2,),
    "Lung_Cancer": (3,),
    "Colorectal_Cancer": (4,),
    **dict.fromkeys(("Breast_Cancer", "Invasive_Breast_Cancer"), (_BREAST_CANCER,)),
    "Prostate_Cancer": (_PROSTATE_CANCER,),
    "All_Cancers": (3, 4, _BREAST_CANCER, _PROSTATE_CANCER),
    "COPD": (6,),
    "Diabetes": (9,),
    "Parkinsons": (11,),
    "Depression": (12,),
}
# There were two questions, each with its own "do not know" and "prefer not to answer".
_FIRST_QUESTION = (1, 2, 6, 8, 9, 10)
_UNANSWERED = {True: (-11, -13), False: (-21, -23)}
_NOT_ASKED = {FATHER: _BREAST_CANCER, MOTHER: _PROSTATE_CANCER}


def resolve_illnesses(overrides: IllnessesByEndpoint | None) -> dict[str, tuple[int, ...]]:
    """Return the illness codes of each endpoint: `DEFAULT_ILLNESSES`, updated by `overrides`.

    Raises:
        UserError: `overrides` is not a mapping, or has an unknown illness code or label.
    """
    if not isinstance(overrides, Mapping | None):
        raise UserError(
            f"cohort.family_history must map endpoints to illnesses, as in {{MI:[1]}}, "
            f"not {overrides!r}."
        )
    illnesses = {
        normalize_column_name(name): numbers for name, numbers in DEFAULT_ILLNESSES.items()
    }
    for name, specification in (overrides or {}).items():
        numbers = [
            ILLNESSES.parse_answer(answer)
            for answer in (
                specification if isinstance(specification, list | tuple) else [specification]
            )
        ]
        if not numbers or not all(number > 0 for number in numbers):
            choices = "; ".join(
                f"{code} {label}" for code, label in ILLNESSES.labels.items() if code > 0
            )
            raise UserError(
                f"cohort.family_history.{name} must be among: {choices}. Got {specification}."
            )
        illnesses[normalize_column_name(str(name))] = tuple(map(int, numbers))
    return illnesses


def read_family_history(
    export: UkbExport, illnesses: Mapping[str, Sequence[int]], is_female: Bools
) -> dict[str, Floats]:
    """Return the family-history columns, each of shape (person_count,).

    An endpoint's column is 1 if any relative had one of its `illnesses`, else 0 if any
    relative is reported unaffected, else NaN. For women, `n_relatives` counts the reports of
    breast cancer (mother, siblings).
    """
    answers = {
        relative: export.pop_entries(relative)
        for relative in (FATHER, MOTHER, SIBLINGS)
        if relative in export
    }

    def encode_reports(illness_codes: Sequence[int]) -> list[Floats]:
        return [
            _encode_illness(len(export), entries, illness)
            for relative, entries in answers.items()
            for illness in illness_codes
            if _NOT_ASKED.get(relative) != illness
        ]

    columns = {
        FAMILY_HISTORY_PREFIX + name: np.fmax.reduce(reports)
        for name, illness_codes in illnesses.items()
        if (reports := encode_reports(illness_codes))
    }
    if reports := encode_reports([_BREAST_CANCER]):
        is_answered = is_female & ~np.isnan(np.array(reports)).all(axis=0)
        columns["n_relatives"] = np.where(is_answered, np.nansum(reports, axis=0), np.nan)
    return columns


def _encode_illness(person_count: int, answers: FieldEntries, illness: int) -> Floats:
    """Return 1 for the people who report `illness`, 0 for those who do not, NaN if unanswered."""
    report = np.full(person_count, np.nan)
    report[answers.row] = 0
    report[answers.row[np.isin(answers.value, _UNANSWERED[illness in _FIRST_QUESTION])]] = np.nan
    report[answers.row[answers.value == illness]] = 1
    return report
