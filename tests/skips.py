"""A pytest plug-in that lists the expected skips. In CI, any other skip is a failure."""

import os
import sys

import pytest

NO_GPU = "needs a GPU"
HAS_GPU = "needs a machine without a GPU"
NO_BUILD = "has no build for this Python"
NO_CHANGED_EXAMPLES = "got empty parameter set for (released_page)"
EXPECTED_REASONS = (NO_GPU, HAS_GPU, NO_BUILD, NO_CHANGED_EXAMPLES)
# These modules import lifelines or scikit-survival, which Python 3.15 lacks.
PYTHON_3_14_MODULES = (
    "cache/test_keys.py",
    "metrics/test_reference.py",
    "models/test_adapter_estimators.py",
    "models/test_adapter_outputs.py",
    "models/test_adapters.py",
    "models/test_baselines.py",
    "models/test_cox_solver.py",
)


def pytest_collectstart(collector):
    if sys.version_info >= (3, 15) and collector.nodeid.endswith(PYTHON_3_14_MODULES):
        collector.collect = lambda: pytest.skip(f"a dependency {NO_BUILD}", allow_module_level=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip(NO_GPU)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return reject_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return reject_unexpected_skip((yield))


def reject_unexpected_skip(report):
    if report.skipped and os.environ.get("CI"):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
        if not reason.endswith(EXPECTED_REASONS):
            report.outcome = "failed"
            report.longrepr = f"tests/skips.py does not list this skip: {reason}"
    return report
