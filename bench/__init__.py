"""Prospective benchmarks of disease-risk models. The public names are those of `riskbench.api`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from riskbench.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `riskbench --help` does not wait for pandas.
        if find_spec(f"riskbench.{name}") is not None:
            return import_module(f"riskbench.{name}")
        api = import_module("riskbench.api")
        if name in ("__all__", *api.__all__):
            return getattr(api, name)
        raise AttributeError(f"module 'riskbench' has no attribute {name!r}")
