"""External programs and optional packages that some tests need."""

import os
import shutil
import sys

import pytest

from tests.skips import NO_BUILD


def skip_outside_ci(reason):
    """Skip the test for `reason`, or fail it in CI, where all dependencies are installed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(*names):
    """Return the path of the first of `names` that is installed, or call `skip_outside_ci`."""
    path = next(filter(None, map(shutil.which, names)), None)
    return path or skip_outside_ci(f"{names[0]} is not installed; .ci/programs installs it")


def require_package(name):
    """Skip on Python 3.15 and later, where the package `name` cannot be installed."""
    if sys.version_info >= (3, 15):
        pytest.importorskip(name, reason=f"{name} {NO_BUILD}")
