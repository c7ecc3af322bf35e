"""`python -m tests.layout DIR` copies the source to DIR/riskbench, laid out as it installs.

`PYTHONPATH=DIR` then imports riskbench without an installation.
"""

import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE_PATHS = {"bench": "riskbench", "models": "riskbench/models", "conf": "riskbench/conf"}


def copy_source(output_directory):
    ignored = shutil.ignore_patterns("__pycache__")
    for source, package_path in PACKAGE_PATHS.items():
        shutil.copytree(ROOT / source, Path(output_directory, package_path), ignore=ignored)


if __name__ == "__main__":
    copy_source(sys.argv[1])
