"""Fixtures shared by all tests."""

from pathlib import Path

import pytest

from tests.programs import skip_outside_ci


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep training records out of the home directory, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("state")
        patch.setenv("RISKBENCH_STATE_DIR", str(directory))
        yield directory


@pytest.fixture(scope="session")
def shared():
    """The directory, beside the checkout, of reference data that may not be redistributed."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        skip_outside_ci("../shared is absent")
    return directory
