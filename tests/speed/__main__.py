"""`make speed`: measure each speed target against a same-run baseline. Exits 1 on a miss.

Each benchmark is a module whose `run_benchmarks(dense_epoch_seconds)` yields rows of (name, value,
upper limit or None).
"""

import argparse
import os
import sys
from importlib import import_module
from tempfile import TemporaryDirectory

from tests.speed.tools import run_in_subprocess
from tests.speed.unit import time_dense_epoch

BENCHMARKS = (
    *("aladynoulli", "metrics", "cox", "scores", "tables", "measurements", "ukb", "clinical"),
    *("classifier", "transformer", "rerun", "report", "analyses", "genetics", "fig5"),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(*BENCHMARKS, "growth"), default=BENCHMARKS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options, any_missed = parser.parse_args(), False
    os.environ["SPEED_DEVICE"] = options.device
    dense_epoch_seconds = run_in_subprocess(time_dense_epoch)
    print(
        f"One dense epoch (DE) on this machine's CPU: {dense_epoch_seconds:.2f} s. "
        f"Device: {options.device}.",
        flush=True,
    )
    for benchmark in options.only:
        module = import_module(f"tests.speed.{benchmark}")
        for name, value, limit in module.run_benchmarks(dense_epoch_seconds):
            is_missed = limit is not None and bool(value > limit)
            target = "" if limit is None else f"at most {limit:.3g}{': MISSED' * is_missed}"
            print(f"{name:<80} {value:>9.3g}  {target}", flush=True)
            any_missed |= is_missed
    return int(any_missed)


if __name__ == "__main__":
    with TemporaryDirectory() as state_directory:
        os.environ["RISKBENCH_STATE_DIR"] = state_directory
        sys.exit(main())
