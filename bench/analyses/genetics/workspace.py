"""Cached execution of engine commands.

Each step has a directory named by a hash of its command and inputs, and is complete only once it
has a marker file. A later run reuses complete steps, and never reads stale or partial output.
"""

import hashlib
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from filelock import FileLock

from riskbench.core.atomic_writes import create_staging_directory, write_text_atomically
from riskbench.core.errors import UserError
from riskbench.io.table_files import hash_file

FORMAT_VERSION = 1
SCRIPT_NAME, DONE_MARKER, LOG_NAME = "run.sh", "done", "messages.txt"
#: Placeholder, at the start of an argument, for the step's directory.
STEP_DIRECTORY = "{here}"
MAX_ERROR_LINES = 50


@dataclass(frozen=True)
class Program:
    """An external engine.

    Attributes:
        name: Display name.
        command: A name on the PATH, or a file.
        install_hint: Installation instructions, for error messages.
        arguments: Arguments that do not affect results, and so are not hashed.
    """

    name: str
    command: str
    install_hint: str
    arguments: tuple[str, ...] = ()


class EngineMissing(UserError):
    """`program` was not found. The pending commands have been written to a shell script."""

    def __init__(self, program: Program, script: Path, command: str) -> None:
        super().__init__(
            f"{program.name} was not found as {program.command!r}. "
            f"{program.install_hint} The inputs are written, and {script} holds the "
            f"commands, including:\n  {command}\nInstall it, or run that script where it is "
            f"installed. Then repeat this analysis with genetics.folder={script.parent}, which "
            "reuses the results."
        )
        self.program = program


@dataclass(frozen=True)
class EngineStep:
    """One engine command. Paths are relative to the workspace, except those of user files."""

    program: Program
    arguments: tuple[str, ...]
    directory: Path
    dependencies: tuple["EngineStep", ...]

    @property
    def command(self) -> list[str]:
        return [self.program.command, *self.arguments, *self.program.arguments]


@dataclass(eq=False)
class Workspace:
    """The engines' working directory. It is private: it holds ids, phenotypes and genotypes."""

    directory: Path
    notify: Callable[[str], None] = lambda message: None
    pending_steps: list[EngineStep] = field(default_factory=list)

    def write_input(self, name: str, writer: Callable[[Path], object]) -> Path:
        """Store the file that `writer` creates under its content hash; return its relative path."""
        (self.directory / "inputs").mkdir(parents=True, exist_ok=True)
        with create_staging_directory(self.directory) as staging:
            staged_path = staging / name
            writer(staged_path)
            path = Path(
                "inputs", f"{staged_path.stem}-{hash_file(staged_path)[:12]}{staged_path.suffix}"
            )
            staged_path.replace(self.directory / path)
        return path

    def write_directory(
        self, name: str, sources: Sequence[Path], writer: Callable[[Path], object]
    ) -> Path:
        """Fill a directory with `writer`, once per version of `sources`; return its path."""
        path = Path("inputs", f"{name}-{_hash_inputs(list(map(str, sources)), sources)}")
        (self.directory / "inputs").mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / "inputs" / "lock"):
            if not (self.directory / path).exists():
                with create_staging_directory(self.directory) as staging:
                    (staging / name).mkdir()
                    try:
                        writer(staging / name)
                    except OSError as error:
                        raise UserError(
                            f"{self.directory / path} cannot be written ({error})."
                        ) from error
                    (staging / name).replace(self.directory / path)
        return path

    def write_table(self, name: str, table: pd.DataFrame) -> Path:
        """Store `table` as unquoted TSV in float32, with `NA` for missing; return its path."""
        float32_table = table.astype(dict.fromkeys(table.select_dtypes("float"), "float32"))
        cells = {
            str(key): pa.array(column, from_pandas=True).cast(pa.string()).fill_null("NA")
            for key, column in float32_table.items()
        }

        def write_tsv(path: Path) -> None:
            with path.open("wb") as file:
                file.write("\t".join(cells).encode() + b"\n")
                options = pyarrow.csv.WriteOptions(
                    include_header=False, delimiter="\t", quoting_style="none"
                )
                pyarrow.csv.write_csv(pa.table(cells), file, options)

        return self.write_input(name, write_tsv)

    def write_text(self, name: str, text: str) -> Path:
        """Store `text` as UTF-8; return the file's relative path."""
        return self.write_input(name, lambda path: path.write_text(text, encoding="utf-8"))

    def write_lines(self, name: str, lines: Iterable[str]) -> Path:
        """Store `lines` in sorted order; return the file's relative path."""
        return self.write_text(name, "".join(f"{line}\n" for line in sorted(lines)))

    def plan_step(
        self,
        name: str,
        program: Program,
        arguments: Sequence[object],
        input_files: Sequence[Path] = (),
        after: Sequence[EngineStep] = (),
    ) -> EngineStep:
        """Plan a step, in a directory named by a hash of its arguments and input file stats.

        Args:
            name: Prefix of the step's directory.
            program: The engine.
            arguments: Its arguments, which may start with `STEP_DIRECTORY`.
            input_files: User files that `arguments` name only by prefix.
            after: Steps that must finish first.
        """
        tokens = [str(argument) for argument in arguments]
        files = [
            *input_files,
            *(Path(word) for word in tokens if word.startswith("/") and Path(word).is_file()),
        ]
        directory = Path(f"{name}-{_hash_inputs(tokens, files)}")
        resolved = (
            f"{directory}{word.removeprefix(STEP_DIRECTORY)}"
            if word.startswith(STEP_DIRECTORY)
            else word
            for word in tokens
        )
        return EngineStep(program, tuple(resolved), directory, tuple(after))

    def run_steps(self, steps: Sequence[EngineStep]) -> None:
        """Run the unfinished `steps`, each after its dependencies.

        Raises:
            EngineMissing: An engine is not installed.
            UserError: An engine failed.
        """
        unfinished = self._list_unfinished(steps)
        for index, step in enumerate(unfinished):
            if not shutil.which(step.program.command):
                self.pending_steps = list(dict.fromkeys([*self.pending_steps, *unfinished[index:]]))
                # If the requested engine is missing too, report it instead of its dependency.
                requested = unfinished[-1].program.command
                missing = step.program.command if shutil.which(requested) else requested
                first = next(s for s in unfinished[index:] if s.program.command == missing)
                raise EngineMissing(first.program, self._write_script(), shlex.join(first.command))
            (self.directory / step.directory).mkdir(parents=True, exist_ok=True)
            with FileLock(
                self.directory / step.directory / "lock"
            ):  # a sweep's jobs may share a step
                if not self._is_done(step):
                    self._execute_step(step)

    def find_output(self, step: EngineStep, pattern: str) -> Path:
        """Return the first output of `step` that matches the glob `pattern`, or raise
        `UserError`.
        """
        matches = sorted((self.directory / step.directory).glob(pattern))
        if not matches:
            raise self._build_error(step, f"wrote no {pattern}")
        return matches[0]

    def _is_done(self, step: EngineStep) -> bool:
        return (self.directory / step.directory / DONE_MARKER).exists()

    def _list_unfinished(self, steps: Sequence[EngineStep]) -> list[EngineStep]:
        unfinished = [step for step in steps if not self._is_done(step)]
        return list(
            dict.fromkeys(
                required
                for step in unfinished
                for required in (*self._list_unfinished(step.dependencies), step)
            )
        )

    def _execute_step(self, step: EngineStep) -> None:
        self.notify(f"{step.program.name}: {step.directory}")
        with (self.directory / step.directory / LOG_NAME).open("wb") as log_file:
            try:
                exit_code = subprocess.run(
                    step.command,
                    cwd=self.directory,
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=subprocess.STDOUT,
                ).returncode
            except OSError as error:
                raise self._build_error(step, f"could not be started ({error})") from error
        if exit_code:
            reason = (
                f"was stopped by signal {-exit_code}"
                if exit_code < 0
                else f"failed with exit {exit_code}"
            )
            raise self._build_error(step, reason)
        (self.directory / step.directory / DONE_MARKER).touch()

    def _build_error(self, step: EngineStep, reason: str) -> UserError:
        path = self.directory / step.directory / LOG_NAME
        log_text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
        # Engines overwrite progress indicators with backspaces; keep the final text.
        lines = [line.rpartition("\b")[2] for line in log_text.splitlines()]
        tail = [line for line in lines if line.strip()][-MAX_ERROR_LINES:] or ["(nothing)"]
        return UserError(
            f"{step.program.name} {reason}. The command, run in {self.directory}:\n"
            f"  {shlex.join(step.command)}\nIts last output was:\n  " + "\n  ".join(tail)
        )

    def _write_script(self) -> Path:
        hints = {step.program.name: step.program.install_hint for step in self.pending_steps}
        lines = [
            "#!/bin/sh",
            *(f"# Needs {name}. {hint}" for name, hint in hints.items()),
            "# Run it in place. If restarted, it resumes after the last finished step.",
            "set -eu",
            'cd -- "$(dirname -- "$0")"',
        ]
        for step in self.pending_steps:
            lines += [
                f"\nif [ ! -e {step.directory / DONE_MARKER} ]; then",
                f"    mkdir -p {step.directory}",
                f"    {shlex.join(step.command)}",
                f"    touch {step.directory / DONE_MARKER}",
                "fi",
            ]
        write_text_atomically(script := self.directory / SCRIPT_NAME, "\n".join(lines) + "\n")
        script.chmod(0o755)
        return script


def _hash_inputs(tokens: list[str], files: Sequence[Path]) -> str:
    """Return 12 hexadecimal digits for `tokens` and the size and modification time of `files`."""
    file_stats = [(file.stat().st_size, int(file.stat().st_mtime)) for file in files]
    return hashlib.sha256(repr((FORMAT_VERSION, tokens, file_stats)).encode()).hexdigest()[:12]
