"""Assignment of people to training and validation folds."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.core.hashing import hash_to_uniform
from riskbench.core.validation import validate_choice, validate_integer, validate_number
from riskbench.data.cohort import Cohort
from riskbench.data.groups import FAMILY_COLUMN, broadcast_within_groups, find_families, find_groups
from riskbench.design.recruitment_dates import (
    choose_split_date,
    parse_split_date,
    read_recruitment_days,
)
from riskbench.io.dates import DAYS_PER_YEAR

MissingLabels = Literal["refuse", "train"]

#: The fold of people who are used for training and never scored.
TRAIN_ONLY_FOLD = -1
#: A family of at most this size is never refused for being larger than a fold.
MAX_UNCHECKED_FAMILY_SIZE = 100


@dataclass(frozen=True, eq=False)
class Folds:
    """The result of a split. Each array has shape (person_count,).

    Attributes:
        fold: Each person's fold, which is scored by a fit to `select_training_rows`, or
            `TRAIN_ONLY_FOLD`.
        batch: Each person's batch, with `split=batches`.
        groups: Labels of the people who are never divided between the training and validation
            sets, in a model's inner splits too.
        censoring_ages: The age at which each person's follow-up is administratively censored before
            any fit; inf for the scored people. None leaves all follow-up complete.
        date: The ISO date of that censoring, with `split=temporal`.
    """

    fold: Ints
    batch: Ints | None = None
    groups: Ints | None = None
    censoring_ages: Floats | None = None
    date: str | None = None

    @property
    def scored_folds(self) -> list[int]:
        """The sorted folds that are scored."""
        return [fold for fold in np.unique(self.fold).tolist() if fold != TRAIN_ONLY_FOLD]

    def select_training_rows(self, fold: int) -> Ints:
        """Return the rows of the people outside `fold` whose group has no member in it."""
        is_held_out = self.fold == fold
        if self.groups is not None:
            is_held_out = np.isin(self.groups, self.groups[is_held_out])
        return np.flatnonzero(~is_held_out)

    def censor_training_people(self, cohort: Cohort) -> Cohort:
        """Return `cohort` without the follow-up after `censoring_ages`."""
        return cohort if self.censoring_ages is None else cohort.censor_at(self.censoring_ages)

    def compute_training_years(self, cohort: Cohort) -> float | None:
        """Return the longest training follow-up in years, or None without `censoring_ages`."""
        if self.censoring_ages is None:
            return None
        end_ages = np.minimum(cohort.column("end_age"), self.censoring_ages)
        years = end_ages - cohort.column("recruitment_age")
        return max(
            float(years[self.select_training_rows(fold)].max()) for fold in self.scored_folds
        )


Split = Callable[[Cohort, int], Folds]


@dataclass(frozen=True)
class KFold:
    """K-fold cross-validation, with folds from a seeded hash of the id.

    Duplicated records share a fold, as do people with the same `family_id`.

    Attributes:
        folds: The number of folds.
        group: A people column whose equal values also share a fold.
    """

    folds: int = 5
    group: str | None = None

    def __post_init__(self) -> None:
        validate_integer("folds", self.folds, 2, 1000)

    def __call__(self, cohort: Cohort, seed: int) -> Folds:
        """Return the folds of `cohort`. Raises `UserError` if a fold would be empty."""
        return _assign_folds(cohort, self.folds, self.group, seed)


@dataclass(frozen=True)
class Batches:
    """The ALADYNOULLI paper's split: at least three batches, of which batch 0 is never scored.

    Attributes:
        size: The target number of people per batch.
        group: A people column whose equal values share a batch.
    """

    size: int = 10_000
    group: str | None = None

    def __post_init__(self) -> None:
        validate_integer("size", self.size)

    def __call__(self, cohort: Cohort, seed: int) -> Folds:
        """Return the folds and batches of `cohort`. Raises `UserError` if one would be empty."""
        fold_count = max(3, round(len(cohort) / self.size))
        validate_integer("The number of batches, which split.size sets,", fold_count, 3, 1000)
        folds = _assign_folds(cohort, fold_count, self.group, seed)
        return Folds(
            np.where(folds.fold == 0, TRAIN_ONLY_FOLD, folds.fold), folds.fold, folds.groups
        )


@dataclass(frozen=True)
class ColumnSplit:
    """Holdout validation: a fit to the people whose `split` is `train` scores those with `test`."""

    def __call__(self, cohort: Cohort, seed: int) -> Folds:
        """Return fold 0 for `test` and `TRAIN_ONLY_FOLD` for `train`; `seed` is unused.

        Raises:
            UserError: If the column lacks either value, has another, or separates relatives or
                duplicated records.
        """
        labels = cohort.get_design_column("split", "split=column")
        if unlabelled_count := int((~labels.isin(["train", "test"])).sum()):
            raise UserError(
                f"split=column needs `train` or `test` in the people's `split` column, and "
                f"{unlabelled_count:,} rows have neither."
            )
        for label in ("train", "test"):
            if not (labels == label).any():
                raise UserError(
                    f"split=column needs at least one person whose `split` is `{label}`."
                )
        is_test, groups = (labels == "test").to_numpy(bool), find_groups(cohort)
        is_linked = is_test & np.isin(groups, groups[~is_test])
        if is_linked.any():
            raise UserError(
                f"split=column: {is_linked.sum():,} of the {is_test.sum():,} `test` people have a "
                f"duplicated record or the same {FAMILY_COLUMN} among the `train` people (ids "
                f"{format_names(cohort.people['id'][is_linked], 5)}). Give each family one `split` "
                "value, and remove the duplicates."
            )
        return Folds(np.where(is_test, 0, TRAIN_ONLY_FOLD), groups=groups)


@dataclass(frozen=True)
class Temporal:
    """Temporal validation: the people recruited before a date train, and all others are scored.

    The training people's follow-up is censored at that date, so a fit uses only what was known
    then. Someone with a duplicate or a relative among the scored people is not used for training.

    Attributes:
        date: The date, in ISO format, or a year for its 1 January. None uses `quantile`.
        quantile: The quantile of the dates of recruitment. It is rounded to the first of a month.
        group: A people column whose equal values are treated as relatives.
    """

    date: datetime.date | str | int | None = None
    quantile: float = 0.7
    group: str | None = None

    def __post_init__(self) -> None:
        validate_number("quantile", self.quantile, 0.01, 0.99)
        if self.date is not None:
            parse_split_date(self.date)

    def __call__(self, cohort: Cohort, seed: int) -> Folds:
        """Return fold 0 for the later recruits, and the censoring ages; `seed` is unused.

        Raises:
            UserError: If a date of recruitment is missing, either side of the date is empty, or the
                training people have no follow-up by then.
        """
        days = read_recruitment_days(cohort)
        date = (
            choose_split_date(days, self.quantile)
            if self.date is None
            else parse_split_date(self.date)
        )
        years = (date.toordinal() - days) / DAYS_PER_YEAR
        is_early = years > 0
        if is_early.all() or not is_early.any():
            first, last = (datetime.date.fromordinal(int(day)) for day in (days.min(), days.max()))
            raise UserError(
                f"split=temporal: nobody was recruited {'from' if is_early.all() else 'before'} "
                f"{date}. Recruitment lasted from {first} to {last}. Set split.date within that "
                "period, or use another split."
            )
        # A diagnosis that is dated to the year of age may come after a date within that year.
        years = np.floor(years) if cohort.source.whole_years else years
        folds = Folds(
            np.where(is_early, TRAIN_ONLY_FOLD, 0),
            groups=find_groups(cohort, self.group),
            censoring_ages=np.where(is_early, cohort.column("recruitment_age") + years, np.inf),
            date=date.isoformat(),
        )
        _validate_training_sets(folds, "temporal", self.group)
        if (folds.compute_training_years(cohort) or 0) <= TIME_TOLERANCE:
            raise UserError(
                f"split=temporal: the people recruited before {date} have no follow-up by that "
                "date. Set a later split.date."
            )
        return folds


@dataclass(frozen=True)
class LeaveOneGroupOut:
    """Internal-external validation: each level of a column is scored by a fit to the others.

    A fit omits the duplicates and relatives that the held-out people have in other levels.

    Attributes:
        column: The people column, such as the centre. Letter case is ignored in its values.
        missing: Whether people without a value stop the run (`refuse`), or are in every training
            set and never scored (`train`).
        max_levels: The largest number of levels, each of which costs one fit of each model.
        group: A people column whose equal values are treated as relatives.
    """

    column: str
    missing: MissingLabels = "refuse"
    max_levels: int = 50
    group: str | None = None

    def __post_init__(self) -> None:
        validate_choice("missing", self.missing, get_args(MissingLabels))
        validate_integer("max_levels", self.max_levels, 2, 1000)

    def __call__(self, cohort: Cohort, seed: int) -> Folds:
        """Return one fold per level, numbered in alphabetical order; `seed` is unused.

        Raises:
            UserError: If a value is missing, there are under two levels or over `max_levels`, or a
                level has no training set.
        """
        labels = cohort.get_labels(self.column, "split.column").map(str.lower, na_action="ignore")
        fold, levels = pd.factorize(labels, sort=True)
        if (is_missing := fold < 0).any() and self.missing == "refuse":
            raise UserError(
                f"split=groups: {is_missing.sum():,} of the {len(cohort):,} people have no "
                f"{self.column} (ids {format_names(cohort.people['id'][is_missing], 5)}). Complete "
                "the column, or set split.missing=train to use them for training only."
            )
        if len(levels) < 2:
            raise UserError(
                f"split=groups needs at least two levels of {self.column}, which has {len(levels)}."
            )
        if len(levels) > self.max_levels:
            raise UserError(
                f"split.column={self.column} has {len(levels):,} levels, more than "
                f"split.max_levels={self.max_levels}, and each costs one fit. Raise that limit, or "
                f"cross-validate whole levels with split=kfold split.group={self.column}."
            )
        fold = np.where(is_missing, TRAIN_ONLY_FOLD, fold)
        folds = Folds(fold, groups=find_groups(cohort, self.group))
        _validate_training_sets(folds, "groups", self.group)
        return folds


def _validate_training_sets(folds: Folds, split_name: str, column: str | None) -> None:
    """Refuse `folds` if groups leave a fold without training people; `column` is `split.group`."""
    if not all(len(folds.select_training_rows(fold)) for fold in folds.scored_folds):
        raise UserError(
            f"split={split_name} leaves no training people: each shares a duplicated record, a "
            f"{FAMILY_COLUMN} or split.group={column or 'null'} with someone in the validation set."
        )


def _assign_folds(cohort: Cohort, fold_count: int, column: str | None, seed: int) -> Folds:
    """Return `count` folds that separate no group; `column` is the setting `split.group`."""
    ids, groups = cohort.people["id"], find_groups(cohort, column)
    position = hash_to_uniform(ids, seed, "fold")
    if column is not None:
        labels = cohort.get_labels(column, "split.group")
        position = np.where(labels.isna(), position, hash_to_uniform(labels, seed, "group"))
    if column != FAMILY_COLUMN:
        _validate_family_sizes(cohort, fold_count)
    fold = (broadcast_within_groups(position, groups, ids) * fold_count).astype(np.int64)
    if len(np.unique(fold)) < fold_count:
        raise UserError(
            f"The {len(cohort):,} people, in {len(np.unique(groups)):,} groups by duplicated "
            f"record, {FAMILY_COLUMN} and split.group={column or 'null'}, are too few to fill "
            f"{fold_count} folds. Use fewer folds, or use split=column."
        )
    return Folds(fold, groups=groups)


def _validate_family_sizes(cohort: Cohort, fold_count: int) -> None:
    """Refuse a `family_id` larger than a fold, which is most likely a missing-value code."""
    families = find_families(cohort)
    sizes = np.bincount(families[families >= 0], minlength=1)
    if sizes.max() > max(MAX_UNCHECKED_FAMILY_SIZE, len(cohort) / fold_count):
        value = cohort.people[FAMILY_COLUMN][families == sizes.argmax()].iloc[0]
        raise UserError(
            f"{FAMILY_COLUMN}={value} has {sizes.max():,} of the {len(cohort):,} people, more than "
            f"one of {fold_count} folds. If it means no known family, leave it blank; if it is one "
            f"family, set split.group={FAMILY_COLUMN}."
        )
