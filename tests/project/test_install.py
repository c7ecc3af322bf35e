"""riskbench as it is installed outside the checkout, by the commands of docs/install.md."""

import os
import re
import shlex
import shutil
import subprocess
import zipfile
from importlib.metadata import requires

import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.examples import INSTALL_PAGE, read_code_blocks
from tests.layout import PACKAGE_PATHS, ROOT
from tests.programs import skip_outside_ci

NETWORK_GUARD_SOURCE = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("used the network:", event, arguments, file=sys.stderr)
        raise RuntimeError(event)

sys.addaudithook(refuse)
"""
PLUG_IN_SOURCE = """
import numpy as np
from riskbench import RiskModel

class Older(RiskModel):
    def fit(self, train, context):
        self.endpoints = len(train.endpoints)

    def predict(self, history, windows):
        return np.tile(history.age[:, None, None] / 1000, (1, self.endpoints, len(windows)))
"""
PLUG_IN_CONFIG = "# @package models.older\n_target_: models.older.Older\n"
SMALL_RUN_OVERRIDES = "cohort.n=1000 cohort.diseases=30 hydra.run.dir=run"
OPTIONAL_FEATURES = {
    "'models=[lifelines]'": "lifelines",
    "'models=[sksurv]'": "scikit-survival",
    "cohort=nafld": "survival",
}


def run_shell(script, directory, **variables):
    """Run `script` in `directory`; assert success without network use, and return its stdout."""
    process = subprocess.run(
        ["bash", "-euc", script],
        cwd=directory,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "used the network" not in process.stdout + process.stderr
    return process.stdout


def find_interpreter(version):
    """The executable of Python `version`. A version manager's shim may exist and yet not run."""
    for directory in os.get_exec_path():
        if path := shutil.which(f"python{version}", path=directory):
            process = subprocess.run(
                [path, "-c", "import sys; print(sys.executable)"], capture_output=True, text=True
            )
            if process.returncode == 0:
                return process.stdout.strip()
    return skip_outside_ci(f"python{version} is not installed")


def test_make_names_the_python_version_that_it_needs(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    process = subprocess.run(["make", "PYTHON=false"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode != 0
    assert "needs Python 3.14 or later" in process.stderr


def test_the_lock_pins_every_installed_dependency():
    pinned = set(re.findall(r"^([\w.-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    pending, visited = [Requirement("riskbench[nafld,slurm,dev]")], set()
    while pending:
        requirement = pending.pop()
        if (key := (canonicalize_name(requirement.name), *requirement.extras)) not in visited:
            visited.add(key)
            extras = [{"extra": extra} for extra in ("", *requirement.extras)]
            for child in map(Requirement, requires(requirement.name) or []):
                if child.marker is None or any(map(child.marker.evaluate, extras)):
                    pending.append(child)
    assert {name for name, *_ in visited} - pinned == {"riskbench"}


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.14", "3.15"])
def test_a_wheel_and_a_git_url_run_offline_in_any_directory(tmp_path, version):
    python_function = f'python3() {{ {shlex.quote(find_interpreter(version))} "$@"; }}\n'
    from_git, download, offline, gpu = (
        text for _, _, text in read_code_blocks(ROOT / "docs" / INSTALL_PAGE)
    )
    files = run_shell("git ls-files --cached --others --exclude-standard", ROOT).splitlines()
    files = [name for name in files if (ROOT / name).exists()]
    for name in files:
        (tmp_path / "riskbench" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "riskbench" / name)
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test commit -qm all"
    run_shell(commit, tmp_path / "riskbench")
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard" / "sitecustomize.py").write_text(NETWORK_GUARD_SOURCE)

    def run_models(settings, name, user_files=()):
        (tmp_path / name).mkdir()
        for path, text in user_files:
            (tmp_path / name / path).parent.mkdir(parents=True)
            (tmp_path / name / path).write_text(text)
        command = f"../env/bin/riskbench run {settings} {SMALL_RUN_OVERRIDES}"
        variables = {"PYTHONPATH": str(tmp_path / "guard"), "PYTHONWARNINGS": "default"}
        output = run_shell(f"{command} 2>&1", tmp_path / name, **variables)
        assert not re.search(r"site-packages/riskbench/.*(Deprecation|Future)Warning", output)
        assert (tmp_path / name / "run" / "report" / "index.html").is_file()
        metrics = pd.read_csv(tmp_path / name / "run" / "metrics.csv").dropna(subset="value")
        return set(metrics["model"])

    run_shell(python_function + download + offline + gpu, tmp_path)
    assert run_shell("env/bin/python -V", tmp_path).startswith(f"Python {version}.")
    with zipfile.ZipFile(next((tmp_path / "wheels").glob("riskbench-*.whl"))) as wheel:
        parts = [name.split("/", 1) for name in files]
        sources = {
            f"{PACKAGE_PATHS[top]}/{rest[0]}" for top, *rest in parts if top in PACKAGE_PATHS
        }
        assert sources == {name for name in wheel.namelist() if name.startswith("riskbench/")}
    assert run_models("experiment=quick", "empty") == {"aladynoulli", "cox"}
    for settings, package in OPTIONAL_FEATURES.items() if version == "3.15" else ():
        output = run_shell(f"env/bin/riskbench run {settings} 2>&1 || echo status $?", tmp_path)
        assert package in output
        assert "3.14" in output
        assert output.endswith("status 2\n")

    run_shell(python_function + "env/bin/pip uninstall -y riskbench\n" + from_git, tmp_path)
    assert "git+file" in run_shell("env/bin/pip freeze", tmp_path)
    plug_in_files = [
        ("models/older.py", PLUG_IN_SOURCE),
        ("conf/models/older.yaml", PLUG_IN_CONFIG),
    ]
    settings = "--config-dir conf experiment=quick 'models=[pce,older]'"
    assert run_models(settings, "own", plug_in_files) == {"pce", "older"}
    # Each environment takes 10 GB, and pytest keeps the directories of three runs.
    for name in ("env", "wheels"):
        shutil.rmtree(tmp_path / name)
