"""Onset years and last observed years from `Y` and `E`. Years index the last axis of `Y`."""

from dataclasses import dataclass

import numpy as np

from riskbench.cohorts.coding.first_occurrences import find_first_occurrences
from riskbench.cohorts.tensors.torch_files import SLICE_CELLS, TensorFile
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError
from riskbench.io.table import format_count


@dataclass(frozen=True, eq=False)
class TensorOnsets:
    """First diagnoses, sorted by person, and the end of each person's observation.

    Attributes:
        person: Person index, shape (onset_count,).
        disease: Disease index, shape (onset_count,).
        year: Year of onset, shape (onset_count,).
        is_after_e: Whether the onset is later than its entry in `E`, shape (onset_count,).
        last_year: Last observed year according to `E`, shape (person_count,).
        has_every_disease: The people with no censored entry in `E`, for whom `last_year` is only a
            lower bound, shape (person_count,).
    """

    person: Ints
    disease: Ints
    year: Ints
    is_after_e: Bools
    last_year: Ints
    has_every_disease: Bools

    def is_capped_at_enrolment(self, recruitment_years: Floats) -> bool:
        """Return whether `E` omits most of the onsets in `Y` after `recruitment_years`."""
        is_incident = (self.year > recruitment_years[self.person]) & ~self.is_after_e
        has_follow_up = (self.last_year > np.maximum(recruitment_years, 0)).any()
        return bool(not has_follow_up or self.is_after_e.sum() > is_incident.sum())

    def is_uncensored(self, year_count: int) -> bool:
        """Return whether `E` follows everyone to the last of `year_count` years."""
        return bool((self.last_year[~self.has_every_disease] == year_count - 1).all())


def read_onsets(y: TensorFile, e: TensorFile) -> TensorOnsets:
    """Read the onsets in `y` and check them against `e`, the only evidence that rows align.

    Raises:
        UserError: `y` is not binary, `e` is not year indices, or the two disagree.
    """
    person_count, disease_count, year_count = y.shape
    person, disease, year = _find_first_diagnoses(y)
    e_at_onset, last_year = np.empty_like(year), np.empty(person_count, dtype=np.int64)
    is_inconsistent = np.zeros(person_count, dtype=bool)
    has_every_disease = np.bincount(person, minlength=person_count) == disease_count
    batch_size = max(1, SLICE_CELLS // disease_count // 4)
    for start in range(0, person_count, batch_size):
        rows = slice(start, start + batch_size)
        e_values = _read_year_indices(e.slice_axis(rows.start, rows.stop), year_count)
        onset_rows = slice(*np.searchsorted(person, [rows.start, rows.stop]))
        cells = person[onset_rows] - start, disease[onset_rows]
        e_at_onset[onset_rows] = e_values[cells]
        censored = np.ones(e_values.shape, dtype=bool)
        censored[cells] = False
        last_year[rows] = e_values.max(1, where=censored | has_every_disease[rows, None], initial=0)
        is_inconsistent[rows] = (
            e_values.min(1, where=censored, initial=year_count) < last_year[rows]
        )
    is_after_e = e_at_onset < year
    is_inconsistent[
        person[(e_at_onset > year) | (is_after_e & (e_at_onset != last_year[person]))]
    ] = True
    if is_inconsistent.any():
        raise UserError(
            f"{e.path.name} disagrees with {y.path.name} in "
            f"{format_count(int(is_inconsistent.sum()), 'row')}, such as row "
            f"{np.argmax(is_inconsistent)}. E must have the year of each diagnosis, counted "
            "from 0, and the person's last year for all other diseases. Check that both files "
            "list the same people and diseases in the same order."
        )
    return TensorOnsets(person, disease, year, is_after_e, last_year, has_every_disease)


def _find_first_diagnoses(y: TensorFile) -> tuple[Ints, Ints, Ints]:
    coordinates = []
    for positions, cell_values in y.iter_nonzero():
        if (invalid_values := cell_values[cell_values != 1]).size:
            raise UserError(
                f"{y.path.name} holds {invalid_values[0]:g}, and Y may hold only 0 and 1. Check "
                "that cohort.y names the diagnoses, not predicted hazards."
            )
        coordinates.append(positions.astype(np.int32))
    person, disease, year = np.concatenate(coordinates, axis=1)
    # Swap the person and disease arguments, so that the result is sorted by person.
    first = find_first_occurrences(y.shape[1], (), disease, person, year)
    return first.kind, first.person, first.age.astype(np.int64)


def _read_year_indices(e: TensorFile, year_count: int) -> Ints:
    cells = e.map_array()
    if not (valid := (cells >= 0) & (cells < year_count) & (cells == cells.round())).all():
        raise UserError(
            f"{e.path.name} holds {cells[~valid][0]:g}, and E may hold only integers from 0 "
            f"to {year_count - 1}: indices on Y's last axis, not ages."
        )
    return cells.astype(np.int32)
