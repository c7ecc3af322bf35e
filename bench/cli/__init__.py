"""The command line. Slow imports are deferred until a command runs, so `--help` is fast."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from riskbench.core.errors import ModelError, UserError

# Each command is a module of this package. A Hydra command defines `execute_command(config)`, and
# an argparse command defines `main(arguments)`.
HYDRA_COMMANDS = ("run", "inspect", "fit", "predict", "analyse")
ARGPARSE_COMMANDS = ("report", "check", "fields", "cache")
ERROR_PREFIX = "riskbench: error: "
USAGE = """\
commands:
  run       fit, predict, score and report
  inspect   read a cohort, and summarise its contents and exclusions
  fit       fit a model to the whole cohort, and save it
  predict   apply a saved fit or a score to new people
  analyse   analyse a fit's signatures
  report    rebuild a run's report, or compare runs and sweeps
  check     compare a run with a committed baseline
  fields    list the UK Biobank fields to export
  cache     show or clear the cached results of earlier runs

settings, as key=value:
  cohort       simulated, paper_simulation, noise, nafld, tables, ukb, omop, meds, tensors;
               cohort.path, cohort.n
  models       [aladynoulli,aladynoulli_paper,cox,cox_pcs,cox_history,pce,prevent,gail,lifelines,
               sksurv,stacked,external,saved,oracle]; models.<name>.<key>
  protocols    [recruitment,static,dynamic,rolling,washout_months,washout_first_year,washout_years]
  split        kfold, batches, column
  weights      none, column, participation
  strata       [people columns]
  death        compete, censor
  experiment   fig5, paper, washout, ipw, ancestry, quick
  device       auto, cpu, cuda
  seed         a non-negative integer
  save_tables  a directory, for `inspect` to write the cohort's tables to
  cache.dir    a directory (outputs/cache), or null for none
  fold         all: a job for each fold of each sweep point; a number: only cache that fold
  hydra/launcher=joblib or submitit_slurm runs a sweep's points, or a run's folds, in parallel

examples:
  riskbench run cohort=nafld
  riskbench inspect cohort=tables cohort.path=my_data
  riskbench run 'models=[cox]' 'protocols.recruitment.horizons=[1,5]' hydra.run.dir=my_run
  riskbench run -m models.aladynoulli.signatures=10,20,30 seed=0,1 hydra/launcher=joblib
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv[1:]`), and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if arguments and arguments[0] in ARGPARSE_COMMANDS:
            return int(import_module(f"riskbench.cli.{arguments[0]}").main(arguments[1:]))
        # Unknown arguments are rejected later, after an earlier run is marked as superseded.
        options, unknown_arguments = _build_parser().parse_known_intermixed_args(arguments)
        if options.command in ARGPARSE_COMMANDS:
            raise UserError(f"Put the command first: riskbench {options.command} ...")
        import_module("riskbench.cli.launch").launch_command(options, unknown_arguments)
    except (UserError, ModelError) as error:
        print(f"{ERROR_PREFIX}{error}", file=sys.stderr)
        return get_exit_status(error)
    except KeyboardInterrupt:
        return 130
    return 0


def get_exit_status(error: BaseException | None) -> int:
    """Return 2 if `error` is a `UserError`, or a `ModelError` caused by one; otherwise 1."""
    while isinstance(error, ModelError):
        error = error.__cause__
    return 2 if isinstance(error, UserError) else 1


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riskbench",
        description="Benchmark disease-risk models, using only data available at the landmark.",
        epilog=USAGE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=[*HYDRA_COMMANDS, *ARGPARSE_COMMANDS], metavar="command")
    parser.add_argument("settings", nargs="*", default=[], metavar="key=value")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values a,b,c")
    parser.add_argument("--config-dir", metavar="DIR", help="a directory of your YAML files")
    parser.add_argument("--show-config", action="store_true", help="print the settings and exit")
    return parser
