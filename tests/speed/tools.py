"""Timing and memory helpers for the `make speed` benchmarks."""

import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from time import perf_counter
from timeit import repeat


def run_in_subprocess(function, *arguments):
    """Call `function` with `arguments` in a new process, to isolate its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def get_peak_gigabytes():
    """Return this process's peak resident memory in GB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure_seconds(call, repeats=3):
    """Return the median wall time of `repeats` calls, after one warm-up call."""
    return median(repeat(call, number=1, repeat=repeats + 1)[1:])


def get_device():
    """Return the device selected by `--device`."""
    return os.environ.get("SPEED_DEVICE", "cpu")


def time_command(directory, *arguments):
    """Run `riskbench` in `directory`, and return its wall seconds and peak memory in GB."""
    return run_in_subprocess(_time_command, directory, arguments)


def _time_command(directory, arguments):
    start_time = perf_counter()
    command_line = [sys.executable, "-m", "riskbench", *map(str, arguments)]
    completed = subprocess.run(command_line, cwd=directory, capture_output=True, text=True)
    if completed.returncode:
        raise RuntimeError(f"{' '.join(command_line)} failed: {completed.stderr[-2000:]}")
    return perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
