"""Discovery of the files in a tensor directory. Tensors have no ids, so rows align by index."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from riskbench.cohorts.lookup import resolve_cohort_file
from riskbench.cohorts.tensors.torch_files import TensorFile
from riskbench.core.errors import UserError
from riskbench.io.table import ParseOptions, Table, format_count
from riskbench.io.table_files import SUFFIXES, find_table, hash_file, read_table
from riskbench.io.table_search import select_primary_tables

# Each tensor's default file names, in order of precedence.
FILE_NAMES = {
    "y": ("Y_tensor.pt", "Y.pt"),
    "e": ("E_matrix_corrected.pt", "E_matrix.pt", "E.pt", "E_enrollment_full.pt"),
    "g": ("G_matrix.pt", "G.pt"),
}
ROW_ORDER_HINT = (
    "Rows are matched by position, so every file must list the same people in one order."
)


@dataclass(frozen=True, eq=False)
class TensorDirectory:
    """A directory of tensors and their tables.

    Attributes:
        path: The directory.
        parse_options: How to parse the tables.
        used_files: The files selected so far.
    """

    path: Path
    parse_options: ParseOptions
    used_files: list[Path] = field(default_factory=list)

    def resolve_file(self, setting: str, name: str | Path) -> Path:
        """Return the path of file `name`, the value of `cohort.<setting>`."""
        return resolve_cohort_file(self.path, f"cohort.{setting}", name)

    def find_tensor(self, setting: str, name: str | Path | None) -> Path | None:
        """Return the file `name`, or else the first default file for `setting`, or None."""
        files_by_name = {file.name.lower(): file for file in self.path.iterdir()}
        default_files = (
            files_by_name[key]
            for key in map(str.lower, FILE_NAMES[setting])
            if key in files_by_name
        )
        if file := next(default_files, None) if name is None else self.resolve_file(setting, name):
            self.used_files.append(file)
        return file

    def require_tensor(self, setting: str, name: str | Path | None) -> Path:
        """Return the result of `find_tensor`, and raise `UserError` if there is none."""
        if file := self.find_tensor(setting, name):
            return file
        raise UserError(
            f"{self.path} has no {FILE_NAMES[setting][0]}. Name the file with cohort.{setting}=..."
        )

    def find_people_table(self, name: str | Path | None) -> Path:
        """Return the file `name`, else `people` or `covariates`, else the only other table.

        Raises:
            UserError: No single table qualifies.
        """
        if name is not None:
            return self.resolve_file("people", name)
        if default_file := find_table(self.path, "people") or find_table(self.path, "covariates"):
            return default_file
        candidates = select_primary_tables(
            file
            for file in self.path.iterdir()
            if file.name.lower().endswith(SUFFIXES)
            and not file.name.lower().startswith(("censor_info.", "endpoints.", "."))
            and file not in self.used_files
        )
        if len(candidates) != 1:
            raise UserError(
                f"The tensors hold no age at recruitment, and {self.path} has no people.csv or "
                "covariates.csv. Name a table with cohort.people=...: a row for each row of Y, "
                "with the columns age and sex."
            )
        return candidates[0]

    def load_table(self, file: Path, expected_columns: Collection[str]) -> Table:
        """Read `file`, whose header is recognized by `expected_columns`."""
        self.used_files.append(file)
        return read_table(file, expected_columns, self.parse_options)

    def load_aligned_table(
        self, file: Path, expected_columns: Collection[str], y: TensorFile, rows: slice
    ) -> Table:
        """Read `rows` of `file`; raise `UserError` unless it has as many rows as `y`."""
        table = self.load_table(file, expected_columns)
        require_same_length(file, len(table), y)
        return replace(table, columns={key: cells[rows] for key, cells in table.columns.items()})

    def hash_used_files(self) -> dict[str, str]:
        """Return the hash of each used file, by file name."""
        return {file.name: hash_file(file) for file in self.used_files}


def require_same_length(file: Path, row_count: int, y: TensorFile) -> None:
    """Raise `UserError` unless `row_count`, the length of `file`, equals that of `y`."""
    if row_count != y.shape[0]:
        raise UserError(
            f"{file.name} has {format_count(row_count, 'row')}, and {y.path.name} has "
            f"{y.shape[0]:,}. {ROW_ORDER_HINT}"
        )
