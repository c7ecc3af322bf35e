"""Discovery of genotype files, and matching of their samples to the cohort."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path

import pandas as pd
import pyarrow as pa

from riskbench.core.errors import UserError
from riskbench.io.table import format_count

# Suffixes of each format's variant file and sample file.
SIDECAR_SUFFIXES = {
    ".bed": (".bim", ".fam"),
    ".pgen": (".pvar", ".psam"),
    ".bgen": (".bgen", ".sample"),
}
PathSpec = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class GenotypeFile:
    """A genotype file with its sidecar files.

    Attributes:
        path: A .bed, .pgen or .bgen file.
        samples: Its .fam, .psam or .sample file.
        ref_first: Whether a .bgen lists the reference allele first.
    """

    path: Path
    samples: Path
    ref_first: bool = False

    @property
    def variants(self) -> Path:
        uncompressed = self.path.with_suffix(SIDECAR_SUFFIXES[self.path.suffix][0])
        compressed = uncompressed.with_suffix(".pvar.zst")
        return (
            compressed
            if uncompressed.suffix == ".pvar" and not uncompressed.exists()
            else uncompressed
        )

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, self.variants, self.samples

    @property
    def may_be_imputed(self) -> bool:
        """Whether the format can store dosages, and so has an INFO score; .bed cannot."""
        return self.path.suffix != ".bed"

    def count_variants(self) -> int:
        """Count the variants, from the .bgen header or the lines of the variant file."""
        with pa.input_stream(self.variants, buffer_size=1 << 20) as stream:
            if self.path.suffix == ".bgen":
                return int.from_bytes(stream.read(12)[8:], "little")
            return sum(not line.startswith("#") for line in TextIOWrapper(stream, "latin-1"))

    def read_samples(self) -> pd.DataFrame:
        """Return `FID` and `IID` in file order; raise `UserError` if the file is malformed."""
        try:
            lines = self.samples.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise UserError(f"{self.samples} cannot be read ({error}).") from error
        rows = [line.split()[:2] for line in lines if line.strip() and not line.startswith("##")]
        header = rows[0] if rows else []
        if self.path.suffix == ".bgen":
            rows = rows[2:] if header[1:] == ["ID_2"] else [["0", row[0]] for row in rows[2:]]
        elif header[:1] == ["#IID"]:
            rows = [["0", row[0]] for row in rows[1:]]
        elif header[:1] == ["#FID"]:
            rows = rows[1:]
        if short_row_count := sum(len(row) < 2 for row in rows):
            raise UserError(
                f"{self.samples} has {format_count(short_row_count, 'line')} without both an FID "
                "and an IID. Use the unedited sample file that came with the genotypes."
            )
        return pd.DataFrame(rows, columns=["FID", "IID"])


def find_genotypes(
    setting: str, path_spec: PathSpec, samples: str | Path | None = None, ref_first: bool = False
) -> tuple[GenotypeFile, ...]:
    """Find the genotype files that a setting specifies.

    Args:
        setting: Name of the setting, for error messages.
        path_spec: A file, a prefix, a pattern with `*`, or a list of these.
        samples: Sample file for .bgen files that have no .sample file of the same name.
        ref_first: Whether .bgen files list the reference allele first.

    Raises:
        UserError: An entry matches no file or several formats, or a sidecar file is missing.
    """
    entries = (
        [path_spec]
        if isinstance(path_spec, str) or not isinstance(path_spec, Sequence)
        else path_spec
    )
    if not entries:
        raise UserError(f"{setting} must not be empty.")
    genotype_files = []
    for path in dict.fromkeys(path for entry in entries for path in _expand_path(setting, entry)):
        sample_path = path.with_suffix(SIDECAR_SUFFIXES[path.suffix][1])
        if path.suffix == ".bgen" and samples is not None and not sample_path.is_file():
            sample_path = make_absolute(samples)
        genotype_files.append(GenotypeFile(path, sample_path, ref_first))
        if missing_files := [file for file in genotype_files[-1].files if not file.is_file()]:
            remedy = " Name it with genetics.samples=FILE." if path.suffix == ".bgen" else ""
            raise UserError(
                f"{setting}: {path.name} needs {missing_files[0]}, which is missing.{remedy}"
            )
    return tuple(genotype_files)


def match_people(ids: "pd.Series[str]", files: Sequence[GenotypeFile]) -> pd.DataFrame:
    """Return `FID` and `IID` of the `ids` that are IIDs in `files`, with the index of `ids`.

    Raises:
        UserError: A file has none of `ids`, or an id is duplicated or has several FIDs.
    """
    matched_parts = []
    for file in {file.samples: file for file in files}.values():
        people = file.read_samples()
        matched = people[people["IID"].isin(ids)]
        if matched.empty:
            raise UserError(
                f"No cohort id is in {file.samples}. The cohort's ids, such as {ids.iloc[0]!r}, "
                f"must match its IIDs, such as {''.join(people['IID'][:1])!r}."
            )
        _reject_duplicate_ids(matched, f"more than once in {file.samples}")
        matched_parts.append(matched)
    all_matched = pd.concat(matched_parts).drop_duplicates()
    _reject_duplicate_ids(all_matched, "under different family ids in different genotype files")
    family_ids = ids.astype(object).map(all_matched.set_index("IID")["FID"])
    return pd.DataFrame({"FID": family_ids, "IID": ids}).dropna()


def make_absolute(path: str | Path) -> Path:
    """Make `path` absolute without resolving symlinks, since sidecar files are next to the link."""
    return Path(str(path)).expanduser().absolute()


def _expand_path(setting: str, entry: str | Path) -> list[Path]:
    path = make_absolute(entry)
    pattern = "*".join(glob.escape(part) for part in str(path).split("*"))
    by_format = {}
    for suffix in [""] if path.suffix in SIDECAR_SUFFIXES else SIDECAR_SUFFIXES:
        if names := glob.glob(pattern + suffix):  # noqa: PTH207 (the pattern is absolute)
            by_format[suffix] = [Path(name) for name in sorted(names, key=lambda n: (len(n), n))]
    if not by_format:
        raise UserError(f"{setting}={entry} names no .bed, .pgen or .bgen file.")
    if len(by_format) > 1:
        raise UserError(f"{setting}={entry} could be {' or '.join(by_format)}. Add the extension.")
    return by_format.popitem()[1]


def _reject_duplicate_ids(people: pd.DataFrame, description: str) -> None:
    repeated = people["IID"][people["IID"].duplicated()]
    if len(repeated):
        raise UserError(
            f"The genotypes list {format_count(repeated.nunique(), 'id')} of the cohort "
            f"{description}, such as {repeated.iloc[0]!r}. Give each person one FID and a unique "
            "IID."
        )
