"""Extraction and execution of the code blocks in Markdown pages."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

from riskbench.cli import main
from tests.layout import ROOT
from tests.programs import require_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block is a file if the paragraph before it names one.
CODE_BLOCK = re.compile(r"(?:[Ss]ave this as `([^`]+)`[^`]*)?```(\w*)\n(.*?)```", re.DOTALL)
# test_install.py runs this page.
INSTALL_PAGE = "install.md"
# .ci/run runs these lines.
CI_COMMANDS = ("make run", "make test", ". .venv/bin/activate")


def read_code_blocks(page):
    """Each block of `page` as (file name or "", language, text)."""
    return CODE_BLOCK.findall(page.read_text(encoding="utf-8"))


def run_examples(page, directory, monkeypatch):
    """Run the blocks of `page` in order, in the empty `directory`."""
    if page.name == "genetics.md":
        require_program("plink2")
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copytree(ROOT / "tests" / "fixtures" / "ukb_samples", "ukb_samples")
    for file_name, language, text in read_code_blocks(page):
        if language == "sh":
            run_commands(text)
            continue
        assert file_name or language == "python", "A block must run, or be saved for one that does."
        path = Path(file_name or "example.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if file_name:
            # Two versions of a page define modules of the same name.
            sys.modules.pop(path.stem, None)
        else:
            runpy.run_path(str(path))


def run_commands(script):
    for line in script.replace("\\\n", "").splitlines():
        arguments = shlex.split(line, comments=True)
        if arguments and " ".join(arguments) not in CI_COMMANDS:
            assert arguments[0] == "riskbench"
            assert main(arguments[1:]) == 0, line
