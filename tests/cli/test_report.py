"""`riskbench report`: rebuilding, comparing and exporting the reports of runs and sweeps."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

from riskbench import RiskModel
from riskbench.csv_tables import read_csv
from riskbench.io import run_directory
from tests.report.inspection import extract_text, find_leaks, inspect_page

TABLES = [f"{name}.csv" for name in (*run_directory.TABLES, "coefficients", "timings")]
SETTINGS = "cohort=tables cohort.path=data models=[cox] experiment=quick"
RUN = f"run {SETTINGS} protocols.recruitment.horizons=[10]"


class KeyedModel(RiskModel):
    def __init__(self, apikey, pin):
        self.apikey, self.pin = apikey, pin

    def fit(self, train, context):
        self.endpoint_count = len(train.endpoints)
        context.note(f"Signed in with {self.apikey}.")

    def predict(self, history, windows):
        risk = history.people["recruitment_age"].to_numpy() / 100
        return np.tile(risk[:, None, None], (1, self.endpoint_count, len(windows)))


@pytest.mark.slow
def test_a_run_is_rebuilt_from_its_tables_or_from_its_export(
    riskbench, tables, caplog, monkeypatch
):
    # Hydra removes the root logger's handlers.
    monkeypatch.setattr(logging.getLogger("riskbench"), "handlers", [caplog.handler])
    riskbench(f"{RUN} hydra.run.dir=out")
    page = Path("out/report/index.html").read_text()
    shutil.move("out/report", "export")
    assert riskbench(f"{RUN} hydra.run.dir=out eligibility.withdrawn=absent.csv")[0] == 2
    assert riskbench("report out")[0] == 0
    assert "from before a rerun that failed" in caplog.text
    assert Path("out/report/index.html").read_text() == page

    Path("export/index.html").unlink()
    Path("export/my_notes.txt").write_text("mine")
    assert riskbench("report export")[0] == 0
    assert Path("export/index.html").read_text() == page
    assert Path("export/my_notes.txt").read_text() == "mine"

    assert riskbench("report out --hide-up-to 0 --endpoints RARE --out all")[0] == 0
    assert list(read_csv(Path("all/auc.csv"))["events"]) == [13]
    assert Path("out/report/index.html").read_text() == page

    shutil.copytree("out", "partly", ignore=lambda directory, _: TABLES * (directory == "out"))
    assert riskbench("report partly out --out pair")[0] == 0

    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    for command, message in {
        "report nowhere": "is not a directory",
        "report data": "is not a run",
        "report out out/report": "given twice",
        "report out --endpoints comon": "Did you mean common?",
        "report out --models x": "There are: cox",
        "report out export --labels a": "one name for each",
        "report out export --metric c_index": "have no c_index",
        "report export --hide-up-to 0": "needs the run's own tables",
        "report export --endpoints common --out export": "is being read",
        "report out export --out site": "not from a riskbench report",
    }.items():
        status, _, error = riskbench(command)
        assert (status, message in error) == (2, True), error
    assert [path.read_text() for path in Path("site").iterdir()] == ["mine"]

    metrics = Path("export/data/metrics.csv")
    metrics.write_text("".join(metrics.read_text().splitlines(keepends=True)[:-1]))
    assert "metrics.csv is not as riskbench wrote it" in riskbench("report export")[2]
    record = Path("export/report.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": 99}))
    assert "has format 99" in riskbench("report export")[2]


@pytest.mark.slow
def test_sweep_over_overlapping_cohorts_discloses_no_small_count(riskbench, tables, tmp_path):
    ids = tables()["people"]["id"]
    for name, count in {"few": 3, "more": 9}.items():
        ids[:count].to_csv(f"{name}.csv", index=False)
    files = ",".join(str(tmp_path / f"{name}.csv") for name in ("few", "more", "absent"))
    status, stdout, _ = riskbench(f"{RUN} -m eligibility.withdrawn={files} hydra.sweep.dir=sweep")
    assert status == 2
    assert "Mean AUC" in stdout
    report = Path("sweep/report")
    assert find_leaks(report, ids, secrets=[tmp_path, "absent.csv", "few.csv"]) == []
    exported = read_csv(report / "data" / "metrics.csv")
    assert set(exported["metric"]) == {"auc", "oe_ratio"}
    assert "events" not in exported
    assert (exported["n"] % 25 == 0).all()
    assert exported.loc[exported["metric"] == "oe_ratio", "upper"].isna().all()
    assert set(exported.loc[exported["metric"] == "oe_ratio", "number"]) == {0}
    assert "eligibility.withdrawn" in read_csv(report / "runs.csv")
    rendered_page = inspect_page(report / "index.html")
    assert rendered_page.headings == ["Summary", "Failed jobs", "By setting", "By endpoint", "Runs"]
    assert (rendered_page.errors, rendered_page.requests) == ([], [])
    assert "2: eligibility.withdrawn=(private)" in rendered_page.text

    page = (report / "index.html").read_text()
    shutil.move(report, "export")
    assert riskbench("report sweep")[0] == 0
    assert (report / "index.html").read_text() == page

    shutil.move("sweep/0/private_report", "biobank")
    shutil.rmtree("sweep")
    assert riskbench("report biobank export --labels <i>A</i> =B --out both")[0] == 0
    assert all(
        name in extract_text(Path("both/endpoints_recruitment_10y.pdf"))
        for name in ("<i>A</i>", "=B")
    )
    assert list(read_csv(Path("both/summary.csv"))["source"]) == ["<i>A</i>", "=B", "=B"]


@pytest.mark.slow
def test_only_the_sweep_of_a_real_cohort_has_an_exportable_report(riskbench, tables):
    model = "+models.mine={_target_:tests.cli.test_report.KeyedModel,apikey:hunter,pin:1}"
    sweep = f"{RUN} -m {model} models.mine.pin=471147,815081 hydra.sweep.dir=sweep"
    status, _, error = riskbench(sweep)
    assert status == 0, error
    assert list(Path("sweep").rglob("report")) == [Path("sweep/report")]
    for directory in ("sweep/report", "sweep/0/private_report"):
        assert find_leaks(directory, ["471147", "815081"], secrets=["hunter"]) == []
    summary = read_csv(Path("sweep/report/summary.csv")).query("model == 'mine'")
    assert list(summary["models.mine.pin"]) == ["value 1", "value 2"]

    # A job's report may also be stored as `report/`, which a rebuild renames.
    Path("sweep/0/private_report").rename("sweep/0/report")
    Path("sweep/1/private_report").rename("sweep/1/report")
    Path("sweep/0/report/my_notes.txt").write_text("mine")
    assert "private_report" in riskbench("report sweep/0")[1]
    assert riskbench("report sweep")[0] == 0
    assert list(Path("sweep").rglob("report")) == [Path("sweep/report")]
    assert Path("sweep/0/private_report/my_notes.txt").read_text() == "mine"
