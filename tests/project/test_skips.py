"""The plug-in that turns unexpected skips into failures in CI."""

import subprocess
import sys

from tests.layout import ROOT


def test_only_an_unlisted_skip_fails_in_ci(tmp_path, monkeypatch):
    (tmp_path / "test_module_skip.py").write_text("import pytest\npytest.importorskip('absent')\n")
    (tmp_path / "test_function_skips.py").write_text(
        "import pytest\n"
        "def test_listed(): pytest.skip('needs a GPU')\n"
        "def test_unlisted(): pytest.skip('the model is broken')\n"
    )
    monkeypatch.setenv("CI", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    options = ["-p", "tests.skips", "--continue-on-collection-errors"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 failed, 1 skipped, 1 error" in process.stdout
