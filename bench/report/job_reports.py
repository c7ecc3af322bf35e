"""The location of the report of a sweep's job.

Disclosure control applies to each report separately, so the reports of two jobs on nearly the same
people are open to differencing. For a real cohort, only the sweep therefore has a `report/`, and
each job has a `private_report/`.
"""

from pathlib import Path

from riskbench.core.errors import UserError
from riskbench.io.run_directory import list_sweep_jobs

REPORT, PRIVATE_REPORT = "report", "private_report"


def choose_report_name(run_directory: Path, *, simulated: bool, hide_up_to: int) -> str:
    """Return `PRIVATE_REPORT` for a sweep's job whose small counts are hidden, else `REPORT`."""
    directory = run_directory.resolve()
    is_job = any(
        directory == job.resolve()
        for parent in directory.parents
        for job in list_sweep_jobs(parent)
    )
    return PRIVATE_REPORT if is_job and hide_up_to and not simulated else REPORT


def find_report_directory(run_directory: Path) -> Path:
    """Return the run's `private_report/` if it has one, and otherwise its `report/`."""
    private = run_directory / PRIVATE_REPORT
    return private if (private / "report.json").is_file() else run_directory / REPORT


def move_report(directory: Path, name: str) -> None:
    """Rename `directory/report`, if riskbench wrote one, to `directory/name`."""
    if name == REPORT or not (directory / REPORT / "index.html").is_file():
        return
    if (directory / name).exists():
        raise UserError(
            f"{directory} has both {REPORT}/ and {name}/. The report of a sweep's job is not for "
            f"export, so remove {REPORT}/."
        )
    (directory / REPORT).rename(directory / name)
