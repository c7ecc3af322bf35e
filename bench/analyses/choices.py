"""Resolution of the diseases, signature, person and columns named in the analysis settings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

import numpy as np
import pandas as pd

from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.names import get_disease_names
from riskbench.cohorts.coding.standard_endpoints import get_endpoint_labels
from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.core.columns import format_label, normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.core.patterns import match_patterns
from riskbench.data.cohort import Cohort
from riskbench.modeling.signatures import Signatures

#: A code, PheCode name, endpoint or person id. Hydra parses an unquoted 411.2 as a float.
Identifier = str | float
PAPER_ENDPOINTS = ("ASCVD", "Breast_Cancer", "Depression")
MIN_DEFAULT_CASES = 100
MAX_GROUPS = 20
EXAMPLE_DIAGNOSIS_COUNT = 8
CARRIER_STATUS_BY_LABEL = {
    **dict.fromkeys(("1", "2", "yes", "y", "true", "t", "carrier"), 1.0),
    **dict.fromkeys(("0", "no", "n", "false", "f", "noncarrier", "non_carrier"), 0.0),
}


@dataclass(frozen=True, eq=False)
class Cases:
    """All cases of one endpoint or diagnosis code.

    Attributes:
        name: Endpoint or disease name, used in file names and settings.
        label: Display name: `name`, with the qualifier of a built-in endpoint that has one.
        codes: Diagnosis codes, in descending order of frequency.
        rows: Cohort row of each case, shape (case_count,).
        ages: Age at onset in years, shape (case_count,).
        incident_indices: Indices into `rows` of the cases with onset after the start of records.
    """

    name: str
    label: str
    codes: tuple[str, ...]
    rows: Ints
    ages: Floats
    incident_indices: Ints

    @classmethod
    def of(cls, disease: Identifier, cohort: Cohort, setting: str = "disease") -> Self:
        """Find the cases of `disease`: an endpoint, a code or a PheCode name.

        Raises:
            UserError: `disease` is unknown or ambiguous. The message names `setting`.
        """
        diagnoses = cohort.diagnoses
        endpoints = {endpoint.name: endpoint for endpoint in cohort.endpoints}
        names = get_disease_names(diagnoses.names, cohort)
        key = _resolve_identifier(disease, {name: name for name in endpoints} | names, setting)
        if key in endpoints:
            ages = np.where(
                endpoints[key].match_sex(cohort.people), cohort.onsets.ages_at(key), np.inf
            )
            code_indices = np.flatnonzero(match_patterns(endpoints[key].codes, diagnoses.names))
            order = code_indices[np.argsort(-diagnoses.count_people()[code_indices], kind="stable")]
            codes = tuple(diagnoses.names[code_index] for code_index in order)
        else:
            ages, codes = diagnoses.ages_at(key), (key,)
        rows = np.flatnonzero(np.isfinite(ages))
        incident_indices = np.flatnonzero(ages[rows] > cohort.start_ages[rows] + TIME_TOLERANCE)
        name = names.get(key, key)
        return cls(
            name,
            get_endpoint_labels(cohort.endpoints).get(key, name),
            codes,
            rows,
            ages[rows],
            incident_indices,
        )

    def select_with_lookback(self, years: float, age_grid: Floats) -> tuple[Ints, Floats]:
        """Return rows and onset ages of incident cases whose preceding `years` lie in
        `age_grid`.
        """
        rows, ages = self.rows[self.incident_indices], self.ages[self.incident_indices]
        is_in_range = (ages - years >= age_grid[0] - 0.5) & (ages <= age_grid[-1] + 0.5)
        return rows[is_in_range], ages[is_in_range]


def select_default_diseases(cohort: Cohort) -> list[str]:
    """Select up to three endpoints, preferring the paper's if they have enough cases.

    The others are ranked by closeness to a prevalence of 50%, because the cases of a near-universal
    endpoint are indistinguishable from the cohort.
    """
    counts = pd.Series(cohort.onsets.count_people(), cohort.onsets.names)
    paper_endpoints = [name for name in PAPER_ENDPOINTS if counts.get(name, 0) >= MIN_DEFAULT_CASES]
    distance_from_half = (counts[counts > 0] - len(cohort) / 2).abs().sort_values(kind="stable")
    return list(dict.fromkeys([*paper_endpoints, *distance_from_half.index]))[
        : len(PAPER_ENDPOINTS)
    ]


def find_assigned_signature(cases: Cases, signatures: Signatures, setting: str) -> int:
    """Return the index of the signature assigned the most frequent modelled code of `cases`.

    Raises:
        MissingInputError: The fit has none of the codes. The message names `setting`.
    """
    for code in cases.codes:
        if code in signatures.diseases:
            return int(signatures.primary_signatures[signatures.diseases.index(code)])
    raise MissingInputError(f"The fit lacks {cases.name}. Set {setting} to a disease in the fit.")


def find_person_row(person_id: Identifier, cohort: Cohort, setting: str) -> int:
    """Return the cohort row of `person_id`, or raise a `UserError` that names `setting`."""
    rows = np.flatnonzero(cohort.people["id"] == format_label(person_id).strip())
    if not len(rows):
        raise UserError(f"{setting}: no person in the study has the id {person_id}.")
    return int(rows[0])


def select_example_row(cohort: Cohort, cases: Cases | None) -> int:
    """Return the row of the person whose diagnosis count is nearest `EXAMPLE_DIAGNOSIS_COUNT`.

    The candidates are the incident `cases`, or the whole cohort if there are none.
    """
    candidate_rows = (
        cases.rows[cases.incident_indices]
        if cases and len(cases.incident_indices)
        else np.arange(len(cohort))
    )
    counts = np.bincount(cohort.diagnoses.person, minlength=len(cohort))[candidate_rows]
    return int(candidate_rows[np.abs(counts - EXAMPLE_DIAGNOSIS_COUNT).argmin()])


def get_default_group_column(cohort: Cohort) -> str | None:
    """Return "ancestry" if `cohort` has that column with at most `MAX_GROUPS` values, else None."""
    people = cohort.people
    return (
        "ancestry" if "ancestry" in people and people["ancestry"].nunique() <= MAX_GROUPS else None
    )


def read_groups(cohort: Cohort, column: str, setting: str) -> pd.Categorical:
    """Return each person's value of `column`, with categories in descending order of size.

    Raises:
        UserError: `column` has more than `MAX_GROUPS` values. The message names `setting`.
    """
    labels = cohort.get_labels(column, setting)
    sizes = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(sizes) > MAX_GROUPS:
        raise UserError(
            f"{setting}: the column {column!r} has {len(sizes):,} distinct values, and the limit "
            f"is {MAX_GROUPS}. Specify a categorical column."
        )
    return pd.Categorical(labels, sizes.index)


def read_carrier_columns(
    cohort: Cohort, columns: Sequence[str] | None, setting: str
) -> dict[str, Floats]:
    """Return carrier status by column name.

    If `columns` is None, every valid column with the word `carrier` in its name is used.
    """
    if columns is not None:
        return {column: read_carrier_status(cohort, column, setting) for column in columns}
    status_by_column = {}
    for column in cohort.people.columns:
        if "carrier" in normalize_column_name(column).split("_"):
            with suppress(UserError):
                status_by_column[column] = read_carrier_status(cohort, column, setting)
    return status_by_column


def read_carrier_status(cohort: Cohort, column: str, setting: str) -> Floats:
    """Parse `column` as 1 for carriers, 0 for non-carriers and NaN for untested people.

    Raises:
        UserError: A value is not in `CARRIER_STATUS_BY_LABEL`. The message names `setting`.
    """
    labels = cohort.get_labels(column, setting)
    status_by_label = {
        value: CARRIER_STATUS_BY_LABEL.get(normalize_column_name(value))
        for value in labels.dropna().unique()
    }
    if invalid_labels := [value for value, status in status_by_label.items() if status is None]:
        raise UserError(
            f"{setting}: {labels.isin(invalid_labels).sum():,} people have a {column!r} that is "
            f"neither yes nor no ({format_names(map(repr, invalid_labels), 3)}). Write yes or no, "
            "or the copies carried (0, 1 or 2), and leave it blank for those who were not tested."
        )
    return labels.map(status_by_label).to_numpy(float, na_value=np.nan)


def _resolve_identifier(identifier: Identifier, names: Mapping[str, str], setting: str) -> str:
    """Return the key of `names` that `identifier` matches, by key or by display name."""
    if isinstance(identifier, str):
        key = normalize_column_name(identifier)
        matches = [candidate for candidate in names if candidate == identifier]
        matches = matches or [
            candidate for candidate in names if normalize_column_name(candidate) == key
        ]
        matches = matches or [
            candidate for candidate, name in names.items() if normalize_column_name(name) == key
        ]
    else:
        numbers = pd.to_numeric(pd.Series(list(names), list(names), object), errors="coerce")
        matches = list(numbers.index[numbers == identifier])
    if len(matches) > 1:
        raise UserError(
            f"{setting}: {identifier!r} is ambiguous: it matches {' or '.join(matches)}. Give the "
            f"exact code, with inner quotes: '\"{matches[0]}\"'."
        )
    if not matches:
        valid_names = list(dict.fromkeys([*names.values(), *names]))
        suggestions = get_close_matches(str(identifier), valid_names, 5) or valid_names
        raise UserError(
            f"{setting}: {identifier!r} is not an endpoint or code of the cohort. Candidates: "
            f"{format_names(suggestions)}."
        )
    return matches[0]
