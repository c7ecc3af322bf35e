"""Results equal those of an uncached run, after cache hits, corruption, races and failures."""

import errno
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest

from riskbench import ModelsFailed, Note, Private, RiskModel, Study, UserError, evaluate
from riskbench.cache import Cache
from riskbench.cache.model_cache import CachedMemo, ModelCache
from riskbench.design import protocols
from riskbench.design.splits import Batches, KFold
from riskbench.design.weights import ColumnWeights
from riskbench.evaluation import evaluator
from tests.toy_models import AUC_ONLY, ONE_YEAR, make_known_risk_cohort

COHORT = make_known_risk_cohort(200, weight=np.linspace(1, 2, 200), site=np.arange(200) % 2)
STUDY = Study(ONE_YEAR, KFold(3), metrics=AUC_ONLY, device="cpu")


class LoggingModel(RiskModel):
    """Emits every kind of note, and logs each fit. It fails after FAILS_AFTER logged fits."""

    def get_input_files(self):
        return []

    def fit(self, train, context):
        if str(count_logged_fits()) == os.environ.get("FAILS_AFTER"):
            raise RuntimeError("not now")
        log_fit()
        self.level = train.column("risk").mean()
        context.note(f"trained on {len(train)}")

    def predict(self, history, windows):
        risk = self.level * history.people["risk_blurred"].to_numpy(np.float32)
        return np.tile(risk[:, None, None], (1, 1, len(windows)))

    def declines(self, endpoint, query):
        return "too far" if query.window.stop > 5 else None

    def remarks(self, endpoint, query):
        return "a guess"

    def shortfalls(self, history):
        return {"low": history.people["risk"].to_numpy() < 0.05}


class ScalarMemoModel(LoggingModel):
    def get_input_files(self):
        return []

    def fit(self, train, context):
        self.level = context.memo("constant", lambda: log_fit() or {"level": 0.5})["level"]


class BatchMemoModel(LoggingModel):
    def get_input_files(self):
        return []

    def fit(self, train, context):
        def compute_batch_mean(batch):
            log_fit()
            context.note(f"batch {batch}")
            return {"mean": np.array([train.column("risk")[context.batches == batch].mean()])}

        fits = [
            context.memo(str(b), lambda b=b: compute_batch_mean(b))
            for b in np.unique(context.batches)
        ]
        self.level = np.mean([arrays["mean"] for arrays in fits])


def log_fit():
    with Path("log").open("a") as file:
        file.write("x")


def count_logged_fits():
    return Path("log").stat().st_size if Path("log").exists() else 0


def run_evaluation(cache="cache", model=LoggingModel, study=STUDY):
    return evaluate(COHORT, {"m": model()}, study, cache=cache)


def assert_results_equal(actual, expected):
    assert actual.notes == expected.notes
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(actual.tables[name], table, check_exact=True)


def list_entry_files():
    return sorted(path for path in Path("cache").glob("*/*/*/*"))


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_rerun_reuses_all_folds_and_preserves_notes():
    study = Study([protocols.recruitment()], KFold(3), ColumnWeights(), ["site"], device="cpu")
    expected = run_evaluation(None, study=study)
    assert {"too far"} < {part for note in expected.metrics["note"] for part in note.split("; ")}
    assert len(expected.notes["m"]) > 1
    assert expected.shortfalls["people"].item() == (COHORT.column("risk") < 0.05).sum()
    assert_results_equal(run_evaluation(study=study), expected)
    assert_results_equal(run_evaluation(study=study), expected)
    assert count_logged_fits() == 6


@pytest.mark.parametrize(
    "change",
    [{"weights": ColumnWeights("score")}, {"metrics": replace(AUC_ONLY, headline="c_index")}],
)
def test_scoring_change_reuses_predictions(change):
    run_evaluation()
    actual, fits = run_evaluation(study=replace(STUDY, **change)), count_logged_fits()
    assert_results_equal(actual, run_evaluation(None, study=replace(STUDY, **change)))
    assert fits == 3


def test_failure_is_not_cached_but_earlier_folds_are(monkeypatch):
    monkeypatch.setenv("FAILS_AFTER", "2")
    with pytest.raises(ModelsFailed, match="not now"):
        run_evaluation()
    monkeypatch.delenv("FAILS_AFTER")
    actual = run_evaluation()
    assert (actual.work["m"].reused, count_logged_fits()) == (2, 3)
    assert_results_equal(actual, run_evaluation(None))


@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: path.write_bytes(path.read_bytes().replace(b"a guess", b"a truth") + b" "),
        Path.unlink,
    ],
)
def test_corrupt_entry_is_detected_and_recomputed(corrupt_file):
    expected = run_evaluation()
    for name in ("0.risks", "entry.json"):
        before = {path: path.read_bytes() for path in list_entry_files()}
        corrupt_file(next(path for path in before if path.name == name))
        assert_results_equal(run_evaluation(), expected)
        assert {path: path.read_bytes() for path in list_entry_files()} == before


def test_memo_is_shared_between_fold_jobs():
    study = replace(STUDY, split=Batches(40))
    for fold in (3, 1, 4, 2):
        evaluator.fill_cache(COHORT, {"m": BatchMemoModel()}, study, fold, "cache")
    actual = run_evaluation(model=BatchMemoModel, study=study)
    assert (actual.work["m"].reused, count_logged_fits()) == (4, 5)
    assert_results_equal(actual, run_evaluation(None, BatchMemoModel, study))


def test_non_array_memo_stays_in_memory():
    assert run_evaluation(model=ScalarMemoModel).work["m"].uncacheable_reason == ""
    assert count_logged_fits() == 1
    assert not list(Path("cache").rglob("*.npz"))


def test_locked_entry_is_not_recomputed():
    cache, started, resume = Cache("cache"), threading.Event(), threading.Event()
    cache.prepare_directory()

    def write_slowly(directory):
        started.set()
        resume.wait(60)
        return "first"

    with ThreadPoolExecutor() as pool:
        pool.submit(cache.get_or_create_entry, "key", write_slowly)
        started.wait(60)
        assert cache.get_or_create_entry("key", lambda directory: "second", wait=False) is None
        waiting = pool.submit(cache.get_or_create_entry, "key", lambda directory: "third")
        resume.set()
        assert waiting.result().record == "first"


def test_concurrent_writers_without_locks_store_one_entry(monkeypatch):
    def raise_no_locks(*arguments, **settings):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", raise_no_locks)
    cache, inner = Cache("cache"), []
    cache.prepare_directory()

    def write_concurrently(directory):
        inner.append(cache.get_or_create_entry("key", lambda directory: 1))
        return 1

    assert cache.get_or_create_entry("key", write_concurrently) == inner[0]


@pytest.mark.parametrize(("cache", "expected_setting"), [("cache", "cache.dir"), (None, "TMPDIR")])
def test_full_disk_raises_and_leaves_no_partial_entry(monkeypatch, cache, expected_setting):
    def raise_disk_full(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(UserError, match=f"No space left on device.*{expected_setting}"):
        run_evaluation(cache)
    assert not list_entry_files()


@pytest.mark.parametrize(
    ("initial_mode", "expected_group_bits"),
    [(None, 0), (0o777, 0), (0o2750, 0), (0o2770, 0o060), (0o2777, 0o060)],
)
def test_group_access_requires_setgid_and_group_write_bits(initial_mode, expected_group_bits):
    if initial_mode:
        Path("cache").mkdir()
        Path("cache").chmod(initial_mode)
    run_evaluation()
    assert stat.S_IMODE(Path("cache").stat().st_mode) == (initial_mode or 0o700)
    assert {path.stat().st_mode & 0o067 for path in Path("cache").rglob("*")} == {
        expected_group_bits
    }


def test_clearing_keeps_user_files_at_any_depth():
    expected = run_evaluation()
    entry = next(Path("cache").rglob("0.risks")).parent
    user_files = {directory / "notes.txt" for directory in (entry, *entry.parents[:2])}
    user_files.add(entry.parents[1] / "drafts" / "notes.txt")
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (entry / "entry.json").write_text("damaged")
    Cache("cache").clear_entries()
    assert set(filter(Path.is_file, Path("cache").rglob("[!.]*"))) == user_files
    assert_results_equal(run_evaluation(), expected)
    assert run_evaluation().work["m"].reused == 3


def test_clearing_skips_locked_entries():
    cache, key = Cache("cache"), "a" * 64
    cache.prepare_directory()

    def write_entry(directory):
        (directory / "0.risks").write_text("risks")
        cache.clear_entries()

    assert (
        cache.get_or_create_entry(key, write_entry).directory / "0.risks"
    ).read_text() == "risks"


def test_clearing_deletes_unused_or_all_entries():
    run_evaluation()
    Path("cache/mine.txt").write_text("keep")
    cache, stale_directory = Cache("cache"), next(Path("cache").rglob("0.risks")).parents[1]
    os.utime(stale_directory, (0, 0))
    cache.clear_entries(unused_days=30)
    assert run_evaluation().work["m"].reused == 2
    assert cache.compute_size() > 4 * len(COHORT)
    cache.clear_entries()
    assert (list_entry_files(), Path("cache/mine.txt").read_text()) == ([], "keep")


def test_a_note_keeps_its_public_text_in_a_reused_memo():
    cache, note = Cache("cache"), Note("Fitted at {site}.", site=Private("Torshavn", "one site"))
    cache.prepare_directory()
    cold, warm = (
        CachedMemo(ModelCache(cache, Path(), BatchMemoModel()), "label") for _ in range(2)
    )
    cold("key", lambda: cold.notes.append(note) or {"values": np.zeros(1)})
    warm("key", dict)
    assert [(restored, restored.public_text) for restored in warm.notes] == [
        (note, "Fitted at one site.")
    ]
