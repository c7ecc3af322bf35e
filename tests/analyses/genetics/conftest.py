"""Fixtures for the genetic tests: engines and a simulated biobank."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.analyses.genetics.simulator import simulate_biobank
from tests.programs import require_program


@pytest.fixture(scope="session")
def plink2():
    return require_program("plink2")


@pytest.fixture(scope="session")
def ldsc():
    return require_program("ldsc.py", str(Path(__file__).parents[3] / "build/ldsc/bin/ldsc.py"))


@pytest.fixture(scope="session")
def mock_regenie(plink2, tmp_path_factory):
    path = tmp_path_factory.mktemp("mock") / "regenie"
    command = shlex.join([sys.executable, str(Path(__file__).with_name("mock_regenie.py"))])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture(scope="session")
def bank():
    return simulate_biobank()


@pytest.fixture(scope="session")
def cohort(bank):
    return bank.build_cohort()


@pytest.fixture(scope="session")
def files(bank, tmp_path_factory):
    return bank.write_files(tmp_path_factory.mktemp("biobank"))
