"""Without lifelines or scikit-survival, a run that needs one stops before it reads data."""

import importlib.util
import sys

import pytest


@pytest.fixture(autouse=True)
def block_packages(monkeypatch):
    for name in {"lifelines", "sksurv", *sys.modules}:
        if name.partition(".")[0] in ("lifelines", "sksurv"):
            monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize(
    ("model", "package"), [("lifelines", "lifelines"), ("sksurv", "scikit-survival")]
)
def test_error_names_the_missing_package(riskbench, model, package):
    status, _, errors = riskbench(f"run models=[{model}] cohort=tables cohort.path=absent")
    assert status == 2
    message = " ".join(errors.split())
    assert f"{package} is not installed" in message
    assert "Python 3.14" in message


def test_the_adapters_import_without_the_packages():
    spec = importlib.util.find_spec("riskbench.models.adapters")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.Sksurv.WEIGHT_ARGUMENT == "sample_weight"
