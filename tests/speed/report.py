"""The full report of `experiment=fig5`. Its tables are the same size for any number of people."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from riskbench.csv_tables import read_csv
from riskbench.disclosure.settings import ReportSettings
from riskbench.io.run_directory import TABLES, read_record
from riskbench.report import RunMetadata, write_report
from tests.speed.tools import measure_seconds, time_command

SETTINGS = ["experiment=fig5", "cohort.n=6000", "split.folds=2", "cache.dir=null"]


def run_benchmarks(dense_epoch_seconds):
    with TemporaryDirectory() as temporary:
        directory = Path(temporary)
        time_command(directory, "run", *SETTINGS, "hydra.run.dir=.")
        report_seconds = (
            read_csv(directory / "timings.csv").set_index("stage").loc["report", "seconds"]
        )
        yield "The full fig5 report, in its run, DE", report_seconds / dense_epoch_seconds, 1.5
        tables = {name: read_csv(directory / f"{name}.csv") for name in TABLES}
        metadata = replace(RunMetadata(**read_record(directory)["about"]), simulated=False)
        redacted_seconds = measure_seconds(
            lambda: write_report(directory / "real", tables, metadata, ReportSettings()), 1
        )
        yield "The same with small counts hidden, DE", redacted_seconds / dense_epoch_seconds, 1.5
