"""Notes on how a study treats the cohort's design columns and duplicated records."""

import logging
from dataclasses import replace

import numpy as np

from riskbench.core.notes import Note, Private
from riskbench.data.cohort import Cohort
from riskbench.data.duplicates import find_duplicates
from riskbench.data.groups import find_families
from riskbench.design import splits, weights

UNUSED_SPLIT = Note(
    "The people table has a split column, which is not used to choose the training set. "
    "Set split=column to use it."
)
UNUSED_WEIGHT = Note(
    "The people table has a weight column, which is not used as sampling weights. "
    "Set weights=column to use it."
)
DUPLICATES_GROUPED = Note(
    "Some records are duplicated under different ids. Duplicates are never split between "
    "the training and validation sets, but confidence intervals count them as independent people."
)
FAMILIES_GROUPED = Note(
    "People with the same family_id are never split between the training and validation sets."
)
_STRUCTURED_SPLITS = splits.Temporal, splits.LeaveOneGroupOut
_SPLITS_WITHOUT_COLUMN = splits.KFold, splits.Batches, *_STRUCTURED_SPLITS


def describe_unused_columns(
    cohort: Cohort, split: splits.Split, weighting: weights.Weighting
) -> list[str]:
    """Return a note for a `split` column that `split` ignores, and likewise for `weight`."""
    notes: list[str] = []
    # A simulator always adds its true sampling weights, which the user did not supply.
    has_weight = "weight" in cohort.people and not cohort.source.simulated
    if "split" in cohort.people and isinstance(split, _SPLITS_WITHOUT_COLUMN):
        notes.append(UNUSED_SPLIT)
    if has_weight and not isinstance(weighting, weights.ColumnWeights):
        notes.append(UNUSED_WEIGHT)
    return notes


def warn_unused_columns(cohort: Cohort, split: splits.Split, weighting: weights.Weighting) -> None:
    """Log a warning for each unused column, unless `add_design_notes` has already reported it."""
    for note in describe_unused_columns(cohort, split, weighting):
        if note not in cohort.source.notes:
            logging.getLogger(__name__).warning(note)


def add_design_notes(cohort: Cohort, split: splits.Split, weighting: weights.Weighting) -> Cohort:
    """Return `cohort` with notes on unused columns, groups and the split in `source.notes`."""
    notes = describe_unused_columns(cohort, split, weighting)
    if isinstance(split, (*_SPLITS_WITHOUT_COLUMN, splits.ColumnSplit)):
        if (find_duplicates(cohort) >= 0).any():
            notes.append(DUPLICATES_GROUPED)
        if (find_families(cohort) >= 0).any():
            notes.append(FAMILIES_GROUPED)
    if isinstance(split, _STRUCTURED_SPLITS):
        notes += _describe_training_sets(cohort, split(cohort, 0))
    return replace(cohort, source=replace(cohort.source, notes=(*cohort.source.notes, *notes)))


def _describe_training_sets(cohort: Cohort, folds: splits.Folds) -> list[str]:
    """Return notes on the follow-up and the people that `folds` omit from training."""
    notes: list[str] = []
    if years := folds.compute_training_years(cohort):
        template = (
            "People recruited before {date} form the training set, with their follow-up to that "
            "date: at most {years:.1f} years. A fitted model's risks beyond that are extrapolated."
        )
        notes.append(Note(template, date=folds.date, years=years))
    is_omitted = np.zeros(len(cohort), bool)
    for fold in folds.scored_folds:
        other_rows = np.flatnonzero(folds.fold != fold)
        is_omitted[np.setdiff1d(other_rows, folds.select_training_rows(fold), True)] = True
    if is_omitted.any():
        template = (
            "{count:,} people are omitted from a training set, since a duplicate, a relative or a "
            "member of their split.group is in its validation set."
        )
        notes.append(Note(template, count=Private(int(is_omitted.sum()), "Some")))
    return notes
