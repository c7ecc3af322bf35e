"""Reading a run directory, and reducing its metrics to the rows that a baseline may contain."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from riskbench.core.errors import UserError, format_names
from riskbench.csv_tables import read_csv
from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.small_counts import COUNT_FREE_METRICS, ESTIMATE_COLUMNS, redact_metrics
from riskbench.gate.baseline import LABEL_COLUMNS, NUMERIC_COLUMNS, RESULT_COLUMNS
from riskbench.gate.risk_sets import DIGEST_KEYS, Digests
from riskbench.gate.rules import GATED_METRICS
from riskbench.io.run_directory import FORMAT_VERSION, RECORD, list_sweep_jobs, read_record
from riskbench.metrics.censoring import CensoringMethod

HIDDEN, UNDEFINED = "hidden", "undefined"
SIGNIFICANT_DIGITS = 4
RERUN_HINT = "Repeat the run."


@dataclass(frozen=True, eq=False)
class GatedRun:
    """The parts of a finished run that the gate uses.

    Attributes:
        metrics: The rows of `metrics.csv`, with exact counts.
        digests: The risk set digests, for each version in `DIGEST_KEYS` that the run recorded.
        headline: The headline metric.
        simulated: Whether the cohort is simulated, and so exempt from disclosure control.
        hide_up_to: The run's `report.hide_up_to`.
        censoring: The run's `metrics.censoring`.
    """

    metrics: pd.DataFrame
    digests: dict[str, Digests]
    headline: str
    simulated: bool
    hide_up_to: int
    censoring: CensoringMethod

    def build_rows(self, hide_up_to: int, digest_version: str) -> pd.DataFrame:
        """Return the gated rows after disclosure control, with the run's note in `run_note`.

        Args:
            hide_up_to: The largest count to suppress in a real cohort.
            digest_version: The key of `DIGEST_KEYS` that selects the checksums.

        Raises:
            UserError: If the run lacks the digests.
        """
        if digest_version not in self.digests:
            raise UserError(
                f"The run's {RECORD} lacks {DIGEST_KEYS[digest_version]}, which the baseline's "
                f"checksums need: an older riskbench wrote it. {RERUN_HINT}"
            )
        rule = DisclosureRule(0 if self.simulated else hide_up_to)
        gated = GATED_METRICS.intersection(COUNT_FREE_METRICS) if rule.hide_up_to else GATED_METRICS
        exact = self.metrics[self.metrics["metric"].isin(gated)]
        disclosed = redact_metrics(exact, rule).astype(dict.fromkeys(NUMERIC_COLUMNS, float))
        disclosed["value"] = [
            float(f"{value:.{SIGNIFICANT_DIGITS}g}") + 0 for value in disclosed["value"]
        ]
        note = np.select(
            [disclosed["events"].isna(), disclosed["value"].isna()], [HIDDEN, UNDEFINED], ""
        )
        run_note = disclosed["note"].map(
            {text: rule.redact_text(text) for text in disclosed["note"].unique()}
        )
        checksums = self._compute_checksums(exact, digest_version)
        return disclosed.assign(risk_set=checksums, note=note, run_note=run_note)[
            [*RESULT_COLUMNS, "run_note"]
        ]

    def _compute_checksums(self, rows: pd.DataFrame, version: str) -> list[str]:
        """Return a checksum of each row's risk set digests and exact counts.

        The digests stay in the run directory, so the counts cannot be recovered by brute force.
        """
        tasks = self.metrics.groupby("protocol")["task"].unique()
        keys = ["protocol", "task", "endpoint", "n", "events"]
        row_keys = list(rows[keys].itertuples(index=False, name=None))
        checksums, by_task = {}, self.digests[version]
        for row_key in set(row_keys):
            protocol, task, endpoint, person_count, events = row_key
            # A summary over landmarks depends on all tasks of its protocol.
            task_names = [task] if task in by_task else sorted(tasks[protocol])
            digests = "".join(by_task.get(name, {}).get(endpoint, "") for name in task_names)
            if not digests:
                raise UserError(f"{RECORD} has no risk set for {endpoint} in {task}. {RERUN_HINT}")
            checksum = hashlib.sha256(f"{digests} {person_count:.0f} {events:.0f}".encode())
            checksums[row_key] = f"{version}{checksum.hexdigest()[:10]}"
        return [checksums[row_key] for row_key in row_keys]


class UnfinishedRunError(UserError):
    """The run failed, entirely or for some models, or is still in progress."""


def read_run(run_directory: Path) -> GatedRun:
    """Read the finished run in `run_directory`.

    Raises:
        UnfinishedRunError: If the run failed or is still in progress.
        UserError: If the directory is not a run, is damaged, or has a newer format version.
    """
    record = _read_run_record(run_directory)
    if staging_directory := next(run_directory.glob(".partial-*"), None):
        raise UnfinishedRunError(
            f"A run into {run_directory} is in progress, or was killed and left "
            f"{staging_directory.name}. Wait for it to finish, or rerun into an empty directory."
        )
    if failure := _describe_failure(record):
        # The run's error message may quote individual-level data, so it is not repeated here.
        raise UnfinishedRunError(f"The run in {run_directory} {failure}. See its {RECORD}.")
    if not (run_directory / "metrics.csv").is_file():
        raise UserError(f"{run_directory} has no metrics.csv. Pass a `riskbench run` directory.")
    try:
        metadata, hide_up_to = record["about"], record["config"]["report"]["hide_up_to"]
        digests = {"r": record[DIGEST_KEYS["r"]]}
        digests |= {version: record[key] for version, key in DIGEST_KEYS.items() if key in record}
        fields = digests, metadata["headline"], metadata["simulated"], hide_up_to
    except (KeyError, TypeError) as error:
        raise UserError(f"{run_directory / RECORD} lacks {error}. {RERUN_HINT}") from error
    # A run that records no method predates the Cox censoring model.
    if (censoring := record.get("censoring", "km")) not in get_args(CensoringMethod):
        raise UserError(
            f"{run_directory / RECORD} has the unknown censoring={censoring!r}. {RERUN_HINT}"
        )
    return GatedRun(_read_metrics(run_directory / "metrics.csv"), *fields, censoring)


def _read_run_record(run_directory: Path) -> dict[str, Any]:
    if not (run_directory / RECORD).is_file():
        raise UserError(_explain_invalid_directory(run_directory))
    try:
        record = read_record(run_directory)
        is_newer, _ = record["format_version"] > FORMAT_VERSION, record["status"]
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{run_directory / RECORD} cannot be read ({error}). {RERUN_HINT}"
        ) from error
    if is_newer:
        raise UserError(f"{run_directory} was written by a newer riskbench. Upgrade riskbench.")
    return record


def _explain_invalid_directory(run_directory: Path) -> str:
    if not run_directory.exists():
        return f"There is no directory {run_directory}. Pass a `riskbench run` directory."
    jobs = [f"{job} ({settings})" for job, settings in list_sweep_jobs(run_directory).items()]
    if runs := jobs or sorted(str(path.parent) for path in run_directory.glob(f"*/{RECORD}")):
        run_list = format_names(runs)
        description = "is a sweep, with a run for each job" if jobs else "holds runs"
        return (
            f"{run_directory} {description}. Check one at a time, each with its own baseline: "
            f"{run_list}."
        )
    if ((parent := run_directory.resolve().parent) / RECORD).is_file():
        return f"{run_directory} is only part of a run. Pass the run directory: {parent}."
    return f"{run_directory} has no {RECORD}. Pass a `riskbench run` directory."


def _describe_failure(record: dict[str, Any]) -> str:
    if record["status"] == "finished":
        stale = "is left from before a rerun that failed or has not ended"
        return stale if "failed_rerun" in record else ""
    if failed := record.get("failed_models"):
        return f"has no results for {format_names(failed)}, which failed"
    descriptions = {"failed": "failed", "running": "is in progress, or was killed"}
    return descriptions.get(record["status"], f"has the status {record['status']}")


def _read_metrics(path: Path) -> pd.DataFrame:
    types = {**dict.fromkeys(ESTIMATE_COLUMNS, float), "n": int, "events": int, "note": str}
    try:
        metrics = read_csv(path).astype(types)
        repeated = metrics.duplicated(["protocol", *LABEL_COLUMNS]).any()
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{path} cannot be parsed as a metrics table. {RERUN_HINT}") from error
    if repeated:
        raise UserError(f"{path} has duplicate rows. {RERUN_HINT}")
    # Reading a baseline trims its cells.
    return metrics.assign(stratum=metrics["stratum"].str.strip())
