"""Detection of overlap between a saved fit's training set and the people to be scored."""

from collections.abc import Mapping

import numpy as np

from riskbench.core.errors import UserError
from riskbench.core.notes import Note
from riskbench.data.cohort import Cohort
from riskbench.data.fingerprint import compute_people_digest
from riskbench.data.provenance import TrainingProvenance
from riskbench.design.splits import TRAIN_ONLY_FOLD, Folds
from riskbench.modeling.model import RiskModel
from riskbench.modeling.training_record import TrainingRecord

APPROXIMATE_CHECK = Note(
    "The check for overlap with the training set was approximate, since this workspace has no "
    "record of that set. It found none, but can miss a small overlap or people under new ids."
)


def check_training_overlap(
    cohort: Cohort, folds: Folds, models: Mapping[str, RiskModel]
) -> dict[str, str]:
    """Raise `UserError` if a saved fit in `models` was trained on people whom `folds` score.

    Returns a note, by model name, for each model that could be checked only approximately.
    """
    notes: dict[str, str] = {}
    for name, model in models.items():
        for fit in model.list_saved_fits():
            if not _check_fit(name, fit, cohort, folds):
                notes[name] = APPROXIMATE_CHECK
    return notes


def _check_fit(name: str, fit: TrainingProvenance, cohort: Cohort, folds: Folds) -> bool:
    """Raise `UserError` on overlap. Otherwise return whether the check was exact."""
    is_scored = folds.fold != TRAIN_ONLY_FOLD
    source, people = cohort.source, cohort.people[is_scored]
    if len(folds.scored_folds) == 1:
        training_people = cohort.people.take(folds.select_training_rows(folds.scored_folds[0]))
        if fit.training_people.digest == compute_people_digest(training_people):
            return True
    if fit.cohort and fit.cohort == source.people_digest:
        same_split = bool(fit.marked_train) and fit.marked_train == source.train_digest
        if not same_split or (people["split"] == "train").any():
            raise _describe_overlap(name, "this is the cohort that it was fitted to")
        return True
    if records := TrainingRecord.read_all(fit.training_people.digest):
        is_member = is_scored & np.any([record.find_members(cohort) for record in records], axis=0)
        if is_member.any():
            raise _describe_overlap(
                name,
                f"its training set has {is_member.sum():,} of the {len(people):,} to be scored, "
                f"such as id {cohort.people['id'][is_member].iloc[0]} (if these are other people "
                "with the same ids, give their ids a prefix)",
            )
        return True
    if fit.training_people.has_overlap(people):
        raise _describe_overlap(name, "they match the sketch of its training set")
    return False


def _describe_overlap(name: str, evidence: str) -> UserError:
    return UserError(
        f"models.{name} was fitted on these people, or on some of them: {evidence}. Score only "
        "other people, or give split=column or split=temporal to both fit and run."
    )
