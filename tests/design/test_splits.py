"""Fold assignment, and out-of-fold prediction under each split."""

from collections import defaultdict

import numpy as np
import pytest

from riskbench import UserError
from riskbench.cohorts.noise import noise
from riskbench.design.splits import TRAIN_ONLY_FOLD, Batches, ColumnSplit, KFold
from tests.built_in import instantiate_built_in
from tests.toy_models import (
    Formula,
    collect_task_scores,
    evaluate_on_cpu,
    get_single_row,
    mark_training_rows,
    with_columns,
)


@pytest.fixture(scope="module")
def cohort():
    return noise(1000, diseases=6)


def test_fold_depends_only_on_id_and_seed(cohort):
    fold = KFold()(cohort, 0).fold
    subset_rows = np.random.default_rng(0).permutation(len(cohort))[:300]
    assert KFold()(cohort.take(subset_rows), 0).fold.tolist() == fold[subset_rows].tolist()
    assert np.bincount(fold) == pytest.approx([200] * 5, abs=45)
    assert np.mean(KFold()(cohort, 1).fold == fold) == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("split", [KFold(group="family"), Batches(200, group="family")])
def test_group_members_share_a_fold_and_missing_groups_do_not(cohort, split):
    family = np.append(np.arange(900) // 3, np.full(100, np.nan))
    fold = split(with_columns(cohort, family=family), 0).fold
    assert not np.ptp(fold[:900].reshape(-1, 3), axis=1).any()
    assert len(set(fold[:900])) == len(set(fold[900:])) == 5


@pytest.mark.parametrize("split", [KFold(), Batches(250), ColumnSplit()])
def test_each_person_is_predicted_once_out_of_fold(cohort, split):
    cohort, spy = mark_training_rows(cohort, 700), Formula(lambda _: 0.1, learns=True)
    evaluate_on_cpu(cohort, {"spy": spy}, split=split)
    ids, predicted = cohort.people["id"], []
    for (train, _), (history, _) in zip(spy.fits, spy.calls, strict=True):
        assert sorted([*train.people["id"], *history.people["id"]]) == sorted(ids)
        predicted += history.people["id"].tolist()
    assert sorted(predicted) == sorted(ids[split(cohort, 0).fold != TRAIN_ONLY_FOLD])


def test_fixed_and_fitted_models_are_scored_on_same_people(cohort):
    fixed, fitted = Formula(lambda _: 0.1), Formula(lambda _: 0.1, learns=True)
    metrics = evaluate_on_cpu(
        mark_training_rows(cohort, 700), {"a": fixed, "b": fitted}, split=ColumnSplit()
    ).metrics
    (train, _), ((history, _),) = fixed.fits[-1], fixed.calls
    assert len(train) == 0
    assert history.people["id"].tolist() == cohort.people["id"][700:].tolist()
    at_risk = (cohort.onsets.ages_at("disease_1") > cohort.column("recruitment_age"))[700:]
    for model in "ab":
        assert (
            get_single_row(metrics, model=model, endpoint="disease_1", metric="auc").n
            == at_risk.sum()
        )


def test_batch_0_is_train_only(cohort):
    folds = Batches(250)(cohort, 0)
    assert set(folds.batch) == {0, 1, 2, 3}
    assert folds.fold.tolist() == np.where(folds.batch == 0, TRAIN_ONLY_FOLD, folds.batch).tolist()
    assert set(Batches(10_000)(cohort, 0).batch) == {0, 1, 2}


def test_paper_estimator_fits_each_batch_once_and_averages_the_others(cohort, monkeypatch):
    model, split = instantiate_built_in("aladynoulli_paper", epochs=5), Batches(250)
    batch_by_id = dict(zip(cohort.people["id"], split(cohort, 0).batch, strict=True))
    model_class, fits, phi_by_batch = type(model), defaultdict(list), {}
    training, predict = model_class.start_training, model_class.predict

    def get_batch(people):
        (batch_index,) = {batch_by_id[batch_fits] for batch_fits in people["id"]}
        return batch_index

    def record_training(self, train, context):
        state = training(self, train, context)
        fits[get_batch(train.people)].append(state.population)
        return state

    def record_predict(self, history, windows):
        phi_by_batch[get_batch(history.people)] = self.population.phi.detach().numpy()
        return predict(self, history, windows)

    monkeypatch.setattr(model_class, "start_training", record_training)
    monkeypatch.setattr(model_class, "predict", record_predict)
    collect_task_scores(cohort, model, split=split)
    assert {index: len(person_id) for index, person_id in fits.items()} == {0: 1, 1: 1, 2: 1, 3: 1}
    assert set(phi_by_batch) == {1, 2, 3}
    phis = np.array([fits[index][0].phi.detach().numpy() for index in range(4)])
    for index, phi in phi_by_batch.items():
        assert phi == pytest.approx(np.delete(phis, index, axis=0).mean(0), abs=1e-5)
        assert phi != pytest.approx(phis.mean(0), abs=1e-5)


@pytest.mark.parametrize(
    ("split", "columns", "message"),
    [
        (ColumnSplit(), {}, "needs a people column 'split'"),
        (ColumnSplit(), {"split": ["train", "test", None, "test"] * 250}, "250 rows have neither"),
        (ColumnSplit(), {"split": "train"}, "one person whose `split` is `test`"),
        (KFold(group="sex"), {}, "too few to fill 5 folds"),
        (KFold(group="end_age"), {}, "not known at recruitment"),
    ],
)
def test_invalid_splits_are_rejected(cohort, split, columns, message):
    with pytest.raises(UserError, match=message):
        split(with_columns(cohort, **columns), 0)
