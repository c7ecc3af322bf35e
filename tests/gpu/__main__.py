"""`python -m tests.gpu`: the GPU tests, then CPU and GPU risks and times side by side.

It runs the checkout's source without an installation, Hydra or a network, and exits with 1 if a
test fails, the devices disagree, or it takes more than eight minutes.
"""

import argparse
import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import monotonic

from tests.layout import ROOT, copy_source

TIMEOUT_SECONDS = 480


def find_gpu_test_files():
    """Other test modules are not collected, since they import libraries that a host may lack."""
    paths = sorted((ROOT / "tests").rglob("test_*.py"))
    return [str(path) for path in paths if "pytest.mark.gpu" in path.read_text(encoding="utf-8")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000, help="the timed cohort's size")
    options = parser.parse_args()
    deadline = monotonic() + TIMEOUT_SECONDS
    commands = [
        ["-c", "import torch; print(torch.__version__, torch.cuda.get_device_name())"],
        ["-m", "pytest", "-q", "--tb=short", "-m", "gpu", *find_gpu_test_files()],
        ["-m", "tests.gpu.compare_devices", str(options.people)],
    ]
    with TemporaryDirectory() as source_directory:
        copy_source(source_directory)
        search_path = filter(None, [source_directory, os.environ.get("PYTHONPATH")])
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(search_path)}
        statuses = []
        for command in commands:
            process = subprocess.run(
                [sys.executable, "-u", *command],
                cwd=ROOT,
                env=environment,
                timeout=deadline - monotonic(),
            )
            statuses.append(process.returncode)
            if statuses[0]:
                sys.exit("tests.gpu needs a GPU, and torch finds none.")
    print(f"Finished in {TIMEOUT_SECONDS - (deadline - monotonic()):.0f} s.")
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
