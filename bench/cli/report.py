"""The `riskbench report` command: rebuilds a run's report, or compares runs and sweeps."""

import argparse
import re
from collections.abc import Sequence

from riskbench.core.errors import UserError

EPILOG = """\
The report of a single DIR is rebuilt in place. With several, or with a selection, the report is
written to a new directory under outputs/reports, or to --out.

examples:
  riskbench report my_run
  riskbench report my_run --endpoints ASCVD,Diabetes --models aladynoulli,cox --out figures
  riskbench report my_run --reference pce --display-name cox 'Age and sex' --out paper
  riskbench report ukb/report aou/report --labels 'UK Biobank' 'All of Us' --out both
"""


def main(arguments: Sequence[str]) -> int:
    """Write the report that `arguments` select, and return 0. Raise `UserError` on failure."""
    options = vars(_build_parser().parse_intermixed_args(arguments))
    if settings := [path for path in options["paths"] if re.match(r"\+?report\.[\w.]+=", path)]:
        raise UserError(
            f"{settings[0]} is a setting of `riskbench run`. Here, use --reference MODEL, "
            "--display-name NAME LABEL or --hide-up-to N."
        )
    options["display_names"] = dict(options["display_names"] or ())
    # Deferred, so that `--help` does not import pandas.
    from riskbench.cli.terminal import create_console, show_comparison, show_notes
    from riskbench.report.rebuild import rebuild

    try:
        report = rebuild(**options)
    except OSError as error:
        destination = options["out"] or error.filename or "The report"
        raise UserError(f"{destination} cannot be written: {error.strerror}. Use --out.") from error
    terminal = create_console()
    show_comparison(terminal, report.table)
    show_notes(terminal, [f"job {job} failed. {message}" for job, message in report.failed.items()])
    terminal.print(f"Report: {report.page}", soft_wrap=True)
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riskbench report",
        description="Rebuild one run's report, or compare runs and sweeps.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("paths", metavar="DIR", nargs="+", help="a run, a sweep, or the report/ of either")
    add_argument("-o", "--out", metavar="DIR", help="the directory for index.html and the figures")
    add_argument("--endpoints", metavar="NAME", nargs="+", action="extend", help="show only these")
    add_argument("--models", metavar="NAME", nargs="+", action="extend", help="show only these")
    add_argument("--labels", metavar="NAME", nargs="+", help="a name for each DIR, in a comparison")
    add_argument(
        "--metric", metavar="NAME", help="compare by auc, auc_binary, auc_matched or c_index"
    )
    add_argument("--hide-up-to", metavar="N", type=int, help="suppress counts from 1 to N")
    add_argument("--reference", metavar="MODEL", help="compare the other models with this one")
    add_argument(
        "--display-name",
        dest="display_names",
        metavar=("NAME", "LABEL"),
        nargs=2,
        action="append",
        help="show a model, task, endpoint, metric, variable or level as LABEL; may be repeated",
    )
    return parser
