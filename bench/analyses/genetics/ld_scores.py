"""Discovery and reading of LD score files in LDSC's format."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.csv

from riskbench.analyses.genetics.genotypes import make_absolute
from riskbench.core.errors import UserError

LD_SCORE_SUFFIX = ".l2.ldscore"


@dataclass(frozen=True)
class LdScores:
    """A set of LD score files.

    Attributes:
        prefix: The prefix that LDSC takes.
        per_chromosome: Whether the chromosome number follows `prefix`, or replaces its `@`.
        files: The matching files.
    """

    prefix: str
    per_chromosome: bool
    files: tuple[Path, ...]

    @classmethod
    def from_prefix(cls, setting: str, path: str | Path) -> Self:
        """Find the LD scores at `path`, or raise a `UserError` that names `setting`."""
        prefix = str(make_absolute(path)).removesuffix(".gz").removesuffix(LD_SCORE_SUFFIX)
        if "," in prefix:
            raise UserError(f"{setting}={prefix} contains a comma, which LDSC does not accept.")
        if single_file := _find_score_files(prefix):
            return cls(prefix, False, single_file)
        prefix += "/" * Path(prefix).is_dir()
        pattern = prefix if "@" in prefix else f"{prefix}@"
        chromosome_files = [
            file
            for number in range(1, 23)
            for file in _find_score_files(pattern.replace("@", str(number)))
        ]
        if not chromosome_files:
            raise UserError(
                f"{setting}={path} names no LD scores. Give the prefix before "
                f"{LD_SCORE_SUFFIX}.gz, or before 1{LD_SCORE_SUFFIX}.gz if there is one file per "
                "chromosome."
            )
        return cls(prefix, True, tuple(chromosome_files))

    def build_arguments(self, flag: str) -> list[str]:
        """Return LDSC's `flag` and the prefix, using the `-chr` form for per-chromosome files."""
        return [f"{flag}-chr" if self.per_chromosome else flag, self.prefix]

    def require_one_column(self) -> None:
        """Raise `UserError` unless there is one score per variant, as regression weights need."""
        if (
            len(
                set(_read_score_file(self.files[0]).column_names)
                - {"CHR", "SNP", "BP", "CM", "MAF"}
            )
            > 1
        ):
            raise UserError(
                f"{self.files[0].name} has partitioned LD scores, which cannot weight the "
                "regression. Specify unpartitioned LD scores with genetics.ld_weights=PREFIX."
            )

    def read_variant_ids(self) -> pa.Array:
        """Read the variant ids of all files."""
        return pa.concat_tables(_read_score_file(file, "SNP") for file in self.files)[
            "SNP"
        ].combine_chunks()


def _find_score_files(prefix: str) -> tuple[Path, ...]:
    matches = glob.glob(f"{glob.escape(prefix)}{LD_SCORE_SUFFIX}*")  # noqa: PTH207 (the pattern is absolute)
    return tuple(map(Path, sorted(matches)[-1:]))


def _read_score_file(file: Path, *columns: str) -> pa.Table:
    try:
        return pyarrow.csv.read_csv(
            file,
            parse_options=pyarrow.csv.ParseOptions(delimiter="\t"),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types={"SNP": pa.string()}, include_columns=columns
            ),
        )
    except (OSError, pa.ArrowException) as error:
        raise UserError(
            f"{file} is not a file of LD scores as LDSC writes it ({error})."
        ) from error
