"""riskbench deletes only the files that it wrote, and only dead processes' temporary files."""

import json
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from riskbench import UserError
from riskbench.core.atomic_writes import PREFIX, create_staging_directory
from riskbench.io.manifest import MANIFEST, stage_outputs
from riskbench.io.run_directory import CONTENTS, stage_run, validate_sweep_files
from riskbench.report.directories import replace_report

RECORDS = (MANIFEST, "run.json", "report.json")
FIRST_RUN = ("metrics.csv", "predictions/cox/ten.parquet", "report/index.html", "report/old.png")
SECOND_RUN = ("metrics.csv", "predictions/pce/ten.parquet", "report/index.html", "report/new.png")
USER_FILES = (
    *("notes.txt", "predictions/qrisk3.csv", "predictions/cox/ten_copy.parquet"),
    *("report/figure.png", "report/data/mine.csv", "report/drafts/paper.docx"),
)


def write_files(directory, names, text):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name not in RECORDS)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def write_run(directory, names, text, contents=CONTENTS, command="run"):
    with stage_run(directory, {}, contents, command) as (staging, _):
        write_files(staging, names, text)


def write_run_without_manifest(directory):
    write_files(directory, [*FIRST_RUN, "report/data/metrics.csv"], "first")
    record = {"format_version": 1, "status": "finished", "config": {"models": {"cox": {}}}}
    (directory / "run.json").write_text(json.dumps({**record, "risk_sets": {"ten": {}}}))
    report = {"files": ["data", "index.html", "old.png"], "tables": {"metrics": ""}}
    (directory / "report/report.json").write_text(json.dumps({"format_version": 1, **report}))


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_rerun_replaces_all_of_its_own_files_and_no_others(tmp_path, has_manifest):
    if has_manifest:
        write_run(tmp_path, FIRST_RUN, "first")
    else:
        write_run_without_manifest(tmp_path)
    write_files(tmp_path, USER_FILES, "user")
    write_run(tmp_path, SECOND_RUN, "second")
    expected = dict.fromkeys(SECOND_RUN, "second") | dict.fromkeys(USER_FILES, "user")
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "backup"),
    [
        ("metrics.csv", "backup-1/metrics.csv"),
        ("predictions/pce", "backup-1/predictions/pce"),
        ("report/new.png", "report/backup-1/new.png"),
        ("report/new.png/a.txt", "report/backup-1/new.png/a.txt"),
        ("report/old.png", "report/backup-1/old.png"),
    ],
)
def test_an_edited_or_conflicting_file_is_backed_up(tmp_path, monkeypatch, name, backup):
    warnings = []
    monkeypatch.setattr("logging.Logger.warning", lambda self, *parts: warnings.append(parts))
    write_run(tmp_path, FIRST_RUN, "first")
    write_files(tmp_path, [name], "user")
    for _ in range(2):
        write_run(tmp_path, SECOND_RUN, "second")
    assert read_files(tmp_path) == {**dict.fromkeys(SECOND_RUN, "second"), backup: "user"}
    assert len(warnings) == 1


def test_an_analysis_without_a_manifest_is_backed_up(tmp_path):
    previous = ["report/index.html", "report/old.png", "tables/old.csv", "people/old.parquet"]
    write_files(tmp_path, [*previous, "timings.csv"], "first")
    write_files(tmp_path, ["report/paper.docx", "metrics.csv"], "user")
    record = {"format_version": 1, "status": "finished", "config": {}, "command": "analyse"}
    (tmp_path / "run.json").write_text(json.dumps(record))
    current = ["report/index.html", "tables/new.csv", "timings.csv"]
    write_run(tmp_path, current, "second", ("timings.csv", "report", "tables", "people"), "analyse")
    assert read_files(tmp_path) == {
        **dict.fromkeys(current, "second"),
        **{f"backup-1/{name}": "first" for name in previous},
        **dict.fromkeys(["report/paper.docx", "metrics.csv"], "user"),
    }


@pytest.mark.parametrize("move_count", range(6))
def test_an_interrupted_rerun_leaves_nothing_stale(tmp_path, monkeypatch, move_count):
    def move_until_interrupted(source, target):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        source.replace(target)

    write_run_without_manifest(tmp_path)
    remaining = iter(range(move_count))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", move_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            write_run(tmp_path, SECOND_RUN, "second")
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "running"
    write_run(tmp_path, ["metrics.csv", "report/index.html"], "third")
    assert read_files(tmp_path) == {"metrics.csv": "third", "report/index.html": "third"}


def test_a_rebuilt_report_is_replaced_by_the_next_run(tmp_path):
    write_run(tmp_path, FIRST_RUN, "first")
    with replace_report(tmp_path / "report") as staging:
        write_files(staging, ["index.html", "rebuilt.png"], "rebuilt")
    write_run(tmp_path, SECOND_RUN, "second")
    assert read_files(tmp_path) == dict.fromkeys(SECOND_RUN, "second")


def test_a_report_that_the_rerun_does_not_write_is_removed(tmp_path):
    write_run_without_manifest(tmp_path)
    write_run(tmp_path, ["metrics.csv"], "second")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metrics.csv", MANIFEST, "run.json"]


def test_outputs_replace_only_their_own_contents(tmp_path):
    write_run(tmp_path, ["metrics.csv"], "run")
    for name in ("tables/old.csv", "tables/new.csv"):
        with stage_outputs(tmp_path, ["tables"]) as staging:
            write_files(staging, [name], "analysis")
    assert read_files(tmp_path) == {"metrics.csv": "run", "tables/new.csv": "analysis"}
    write_run(tmp_path, ["roc.csv"], "run")
    assert read_files(tmp_path) == {"roc.csv": "run", "tables/new.csv": "analysis"}


@pytest.mark.parametrize("name", ["sweep.json", "multirun.yaml"])
def test_a_sweep_is_refused_where_it_would_replace_a_users_file(tmp_path, name):
    write_files(tmp_path, [name], "{}")
    with pytest.raises(UserError, match=f"{name} that is not from a sweep"):
        validate_sweep_files(tmp_path)


def test_a_report_is_refused_where_it_would_replace_a_users_page(tmp_path):
    write_files(tmp_path, ["index.html"], "user")
    with (
        pytest.raises(UserError, match="not from a riskbench"),
        replace_report(tmp_path) as staging,
    ):
        write_files(staging, ["index.html"], "report")
    assert read_files(tmp_path) == {"index.html": "user"}


def test_a_manifest_lists_nothing_outside_its_directory(tmp_path):
    write_run(tmp_path / "run", FIRST_RUN, "first")
    write_files(tmp_path, ["metrics.csv"], "first")
    manifest = tmp_path / "run" / MANIFEST
    manifest.write_text(manifest.read_text().replace('"metrics.csv"', '"../metrics.csv"'))
    write_run(tmp_path / "run", SECOND_RUN, "second")
    assert (tmp_path / "metrics.csv").read_text() == "first"


LOCK_OWNER_SOURCE = """
import sys
from pathlib import Path
from riskbench.core.atomic_writes import create_staging_directory
with create_staging_directory(Path(sys.argv[1])) as directory:
    (directory / "risks").touch()
    print(directory, flush=True)
    sys.stdin.read()
"""


def test_a_temporary_directory_is_removed_only_once_its_owner_is_dead(tmp_path):
    (without_lock_file := tmp_path / f"{PREFIX}host-999999999-0").mkdir()
    command, pipe = [sys.executable, "-c", LOCK_OWNER_SOURCE, str(tmp_path)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as owner:
        directory = Path(owner.stdout.readline().strip())
        with create_staging_directory(tmp_path) as outer, create_staging_directory(tmp_path):
            assert outer.is_dir()
        assert (directory / "risks").exists()
        assert stat.S_IMODE(directory.parent.stat().st_mode) == 0o700
        owner.kill()
        assert owner.wait() == -signal.SIGKILL
    with create_staging_directory(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == [without_lock_file]
