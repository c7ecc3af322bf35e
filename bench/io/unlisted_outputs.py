"""Manifests for output directories that have none, rebuilt from the records that they do have."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskbench.io.manifest import (
    REPORT_RECORD,
    back_up_unlisted_outputs,
    create_manifest,
    read_manifest,
)

#: The tables of a run directory from before manifests.
RUN_TABLES = (
    *("metrics", "comparisons", "head_to_head", "head_to_head_roc", "calibration", "roc"),
    *("decision", "flow", "incidence", "balance", "shortfalls", "timings"),
)


def migrate_report(directory: Path) -> bool:
    """Give a report a manifest from its `report.json`, if needed. Return whether it now has one."""
    if read_manifest(directory) is not None:
        return True
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        record = json.loads((directory / REPORT_RECORD).read_bytes())
        if "format_version" in record:
            tables = [f"data/{name}.csv" for name in record["tables"]]
            create_manifest(directory, [REPORT_RECORD, *record["files"], *tables])
            return True
    return False


def migrate_run(directory: Path, record: Mapping[str, Any], contents: Collection[str]) -> None:
    """Give a run or an analysis a manifest from `record`, its `run.json`, if needed.

    `contents` are the command's top-level outputs. An analysis recorded no file names, so the
    files that may be its results are moved to a backup directory.
    """
    has_results, report = record["status"] in ("finished", "partial"), directory / "report"
    is_report_unlisted = not migrate_report(report) and (report / "index.html").exists()
    unlisted = ["report"] if is_report_unlisted else []
    has_manifest = read_manifest(directory) is not None
    if not has_manifest:
        unlisted += [name for name in ("tables", "people") if name in contents]
    if has_results:
        back_up_unlisted_outputs(directory, unlisted)
    if has_results and not has_manifest:
        names = [f"{name}.csv" for name in RUN_TABLES if f"{name}.csv" in contents]
        names += [
            f"predictions/{model}/{task}.parquet"
            for model in record["config"].get("models", ())
            for task in record.get("risk_sets", ())
        ]
        create_manifest(directory, names)
