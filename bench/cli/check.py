"""The `riskbench check` command: compares a run with a baseline, or updates the baseline."""

import argparse
from collections.abc import Sequence

EPILOG = """\
settings, which --update stores in the baseline. A prefix selects one model: cox.fall=0.001
  fall         the tolerated decrease in an AUC
  rise         the tolerated increase in an AUC; a larger one suggests data leakage
  calibration  the tolerated increase in miscalibration (O/E, slope, intercept and ICI)
  mean_share   the fraction of each tolerance that applies to a mean over endpoints
  min_events   estimates based on fewer events are not compared
  hide_up_to   a real cohort's counts up to this value are suppressed in the baseline

The exit status is 0 for a pass, 1 for a regression or a failed run, and 2 for invalid input.

examples:
  riskbench check my_run --baseline baseline.csv --update
  riskbench check my_run --baseline baseline.csv --set fall=0.002
"""


def main(arguments: Sequence[str]) -> int:
    """Run the command with `arguments`. Return 0 for a pass or an update, and 1 for a failure."""
    options = _build_parser().parse_args(arguments)
    # Deferred, so that `--help` does not import pandas.
    from riskbench import gate
    from riskbench.cli.verdict import show_verdict

    settings = dict(options.set)
    if options.update:
        verdict = gate.update(options.run, options.baseline, settings)
    else:
        verdict = gate.check(options.run, options.baseline, settings, strict=options.strict)
    show_verdict(verdict, options.baseline, updated=options.update, show_all=options.all)
    return 0 if options.update or verdict.passed else 1


def _parse_setting(text: str) -> tuple[str, float]:
    key, _, value = text.partition("=")
    try:
        return key.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected KEY=NUMBER, like fall=0.01, not {text}"
        ) from None


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riskbench check",
        description="Compare a run with a committed baseline, and print the changes.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("run", metavar="DIR", help="a run directory, or one job of a sweep")
    parser.add_argument("--baseline", metavar="FILE", required=True, help="a CSV file")
    parser.add_argument("--update", action="store_true", help="make this run the baseline")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        type=_parse_setting,
        action="append",
        default=[],
        help="see below",
    )
    parser.add_argument("--strict", action="store_true", help="fail on new rows too")
    parser.add_argument("--all", action="store_true", help="list every changed row")
    return parser
