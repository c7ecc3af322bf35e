"""Duplicated records and relatives share a fold."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import Study, UserError, fit, hash_to_uniform
from riskbench.cohorts.tables import from_tables
from riskbench.data.duplicates import find_duplicates
from riskbench.design import weights
from riskbench.design.column_notes import (
    DUPLICATES_GROUPED,
    UNUSED_SPLIT,
    UNUSED_WEIGHT,
    add_design_notes,
)
from riskbench.design.splits import Batches, ColumnSplit, KFold
from riskbench.models.stacked import Stacked
from tests.toy_models import ONE_YEAR, Formula, evaluate_on_cpu, mark_training_rows, with_columns


def generate_cohort(count, copy_count=0, decimals=4, seed=0):
    """Return `count` people, and copies of the first `copy_count` with the id suffix `b`."""
    random = np.random.default_rng(seed)
    ids, age = [f"{index:06}" for index in range(count)], random.uniform(40, 70, count)
    people = pd.DataFrame({"id": ids, "sex": random.choice(["F", "M"], count), "died": False})
    people["recruitment_age"] = age.round(decimals)
    people["end_age"] = people["recruitment_age"] + 10
    onsets = (age + random.exponential(10, (3, count))).round(decimals)
    # The codes A and B are always recorded together.
    diagnoses = pd.concat(
        pd.DataFrame({"id": ids, "code": code, "age": onset})[onset < people["end_age"]]
        for code, onset in zip("ABCD", onsets[[0, 0, 1, 2]], strict=True)
    )
    tables = [
        pd.concat(
            [table, table[table["id"].isin(ids[:copy_count])].assign(id=lambda t: t.id + "b")]
        )
        for table in (people, diagnoses)
    ]
    return from_tables(*tables)


def compute_id_folds(cohort):
    return (hash_to_uniform(cohort.people["id"], 0, "fold") * 5).astype(int)


@pytest.fixture(scope="module")
def cohort():
    return generate_cohort(900)


@pytest.mark.parametrize("split", [KFold(), Batches(200)])
@pytest.mark.parametrize("copy_count", [10, 600])
def test_duplicates_share_a_fold_in_any_row_order(split, copy_count):
    cohort = generate_cohort(600, copy_count)
    fold = split(cohort, 0).fold
    has_diagnosis = np.isin(np.arange(len(cohort)), cohort.diagnoses.person)
    pairs = pd.Series(fold)[has_diagnosis].groupby(cohort.people["id"].str[:6])
    assert (pairs.size() == 2).sum() > copy_count / 2
    assert (pairs.nunique() == 1).all()
    assert split(cohort.take(np.arange(len(cohort))[::-1]), 0).fold.tolist() == fold[::-1].tolist()


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_chance_matches_in_coarse_data_are_not_duplicates(decimals):
    cohort = generate_cohort(20_000, decimals=decimals)
    assert (find_duplicates(cohort) == -1).all()
    assert (KFold()(cohort, 0).fold == compute_id_folds(cohort)).all()


def test_covariate_collinear_with_age_is_not_evidence_of_duplication():
    cohort = generate_cohort(4000, decimals=0)
    cohort = with_columns(cohort, birth_year=2010 - cohort.people["recruitment_age"])
    assert (find_duplicates(replace(cohort, baseline_columns=("birth_year",))) == -1).all()


def test_bulk_duplicates_are_detected_in_whole_year_data():
    cohort = generate_cohort(600, 600, decimals=0)
    labels = find_duplicates(cohort)
    diagnosis_counts = np.bincount(cohort.diagnoses.person, minlength=len(cohort))
    assert np.mean(labels[diagnosis_counts == 4] >= 0) > 0.9
    assert (labels[diagnosis_counts == 0] == -1).all()
    assert np.bincount(labels[labels >= 0]).max() <= 6


def test_relatives_share_a_fold_and_other_folds_are_unchanged(cohort):
    family = np.concatenate([1 + np.arange(600) // 3, 1000 + np.arange(100), [0, np.nan] * 100])
    fold = KFold()(with_columns(cohort, family_id=family), 0).fold
    assert not np.ptp(fold[:600].reshape(-1, 3), axis=1).any()
    assert (fold[600:] == compute_id_folds(cohort)[600:]).all()


def test_families_and_the_group_column_are_joined_transitively(cohort):
    index = np.arange(900)
    site = np.where(index % 3 == 0, np.nan, index // 3)
    family = np.where(index % 3 == 2, np.nan, index // 3)
    fold = KFold(group="site")(with_columns(cohort, family_id=family, site=site), 0).fold
    assert not np.ptp(fold.reshape(-1, 3), axis=1).any()


def test_family_larger_than_a_fold_is_rejected(cohort):
    family = np.where(np.arange(900) < 300, 999, np.arange(900))
    with pytest.raises(UserError, match="family_id=999 has 300 of the 900 people"):
        KFold()(with_columns(cohort, family_id=family), 0)


def test_column_split_rejects_separated_relatives_and_duplicates(cohort):
    families = with_columns(cohort, family_id=np.arange(900) // 3)
    assert (ColumnSplit()(mark_training_rows(families, 600), 0).fold == 0).sum() == 300
    with pytest.raises(UserError, match="2 of the 299 `test` people have a duplicated record"):
        ColumnSplit()(mark_training_rows(families, 601), 0)
    copied = generate_cohort(600, 600)
    labels = np.where(copied.people["id"].str.endswith("b"), "test", "train")
    with pytest.raises(UserError, match=r"\d{3} of the 600 `test` people"):
        ColumnSplit()(with_columns(copied, split=labels), 0)


@pytest.mark.parametrize("command", ["run", "fit"])
@pytest.mark.parametrize(("column", "split"), [("family_id", KFold(2)), ("kin", KFold(2, "kin"))])
def test_stacked_inner_folds_do_not_separate_relatives(cohort, command, column, split):
    cohort = with_columns(cohort, **{column: np.arange(900) // 3})
    spy = Formula(lambda _: 0.1, learns=True)
    if command == "run":
        evaluate_on_cpu(cohort, {"stack": Stacked({"spy": spy})}, split=split)
    else:
        fit(Stacked({"spy": spy}), cohort, Study(ONE_YEAR, split, device="cpu"))
    assert len(spy.fits) >= 6
    for train, _ in spy.fits:
        assert set((train.people["id"].astype(int) // 3).value_counts()) == {3}


def test_unused_design_columns_and_duplicates_produce_notes(cohort, caplog):
    def get_notes(cohort, split, weighting):
        return add_design_notes(cohort, split, weighting).source.notes[len(cohort.source.notes) :]

    designed = with_columns(mark_training_rows(cohort, 600), weight=2.0)
    assert get_notes(cohort, KFold(), weights.Unweighted()) == ()
    assert get_notes(designed, ColumnSplit(), weights.ColumnWeights()) == ()
    assert get_notes(designed, KFold(), weights.Unweighted()) == (UNUSED_SPLIT, UNUSED_WEIGHT)
    assert get_notes(generate_cohort(600, 10), KFold(), weights.ColumnWeights()) == (
        DUPLICATES_GROUPED,
    )
    evaluate_on_cpu(designed, {"fixed": Formula(lambda _: 0.1)})
    assert caplog.messages == [UNUSED_SPLIT, UNUSED_WEIGHT]
