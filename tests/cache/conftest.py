"""A fixture for plug-in source files that change between runs."""

import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Yield a function that writes files, and imports `mine` as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        for name, module in list(sys.modules.items()):
            if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__spec__")):
                del sys.modules[name]

    def write_and_import(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        unload_modules()
        invalidate_caches()
        return import_module("mine")

    yield write_and_import
    unload_modules()
