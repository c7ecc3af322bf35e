"""Comparison of genotype files with the formats that REGENIE accepts."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

import pandas as pd

from riskbench.analyses.genetics.genotypes import GenotypeFile
from riskbench.analyses.genetics.results import normalise_chromosome
from riskbench.analyses.genetics.variant_files import iter_lines, iter_variants
from riskbench.core.errors import UserError

#: REGENIE's number for X, Y and the pseudo-autosomal regions alike.
SEX_CHROMOSOME = 23
CHROMOSOME_NUMBERS = {str(number): number for number in range(1, SEX_CHROMOSOME)}
CHROMOSOME_NUMBERS |= {"X": SEX_CHROMOSOME, "Y": SEX_CHROMOSOME}
ACCEPTED_CHROMOSOME = re.compile(r"(chr)?(0?[1-9]|1\d|2[0-3]|X|Y|XY|PAR1|PAR2)")
PVAR_COLUMNS = ["#CHROM", "POS", "ID", "REF", "ALT"]
SEX_CODES = {"1": "1", "M": "1", "m": "1", "2": "2", "F": "2", "f": "2"}


@dataclass(frozen=True)
class VariantSummary:
    """The properties of a file's variants that matter to REGENIE.

    Attributes:
        testable_count: Biallelic variants on chromosomes 1 to 22, X and Y.
        excluded_count: All other variants.
        has_autosomes: Whether a testable variant is autosomal.
        is_accepted: Whether REGENIE accepts the variants, once their file is decompressed.
        y_variants: Position and id of each variant on Y, which REGENIE reports as on X.
    """

    testable_count: int
    excluded_count: int
    has_autosomes: bool
    is_accepted: bool
    y_variants: frozenset[tuple[int, str]]


def summarise_variants(file: GenotypeFile) -> VariantSummary:
    """Scan the variants of `file`, once per version of it; raise `UserError` if it has none."""
    stat = file.variants.stat()
    return _summarise_variants(file, (stat.st_size, stat.st_mtime_ns))


def has_unique_ids(file: GenotypeFile) -> bool:
    """Return whether all variant ids of `file` differ, as selection with `--extract` needs."""
    ids = [variant_id for _, _, variant_id, _ in iter_variants(file)]
    return len(set(ids)) == len(ids)


def convert_samples(file: GenotypeFile) -> str | None:
    """Return the sample file of `file` in REGENIE's format, or None if REGENIE accepts it as is.

    The text keeps the order, ids and sex of the samples. A repeated id, which cannot be a cohort
    member's, gets a suffix.
    """
    samples, suffix = file.read_samples(), file.path.suffix
    text = file.samples.read_bytes().decode()
    rows = [line.split() for line in text.removeprefix("\ufeff").splitlines()]
    has_clean_lines = all(rows) and "\r" not in text and not text.startswith(("\ufeff", "##"))
    rows = [row for row in rows if row and not row[0].startswith("##")]
    header_rows, rows = rows[: len(rows) - len(samples)], rows[len(rows) - len(samples) :]
    names = [name.upper() for name in header_rows[0]] if header_rows else [*"....", "SEX", "."]
    sex_index = names.index("SEX") if "SEX" in names else None
    sexes = ["0" if sex_index is None or len(row) <= sex_index else row[sex_index] for row in rows]
    repeat_numbers = (
        (samples["FID"] + "_" + samples["IID"]).to_frame("key").groupby("key").cumcount()
    )
    if suffix == ".bgen":  # REGENIE takes the fourth column as sex, whatever its name
        header, line_format = "ID_1 ID_2 missing sex\n0 0 0 D\n", "{} {} 0 {}\n"
        has_header = [row[:2] for row in header_rows] == [["ID_1", "ID_2"], ["0", "0"]]
        has_header &= sex_index == (3 if len(names) > 3 else None)
    elif suffix == ".pgen":
        header, line_format = "#FID IID SEX\n", "{} {} {}\n"
        has_header = names[:2] == ["#FID", "IID"] and sex_index is not None
    else:
        header, line_format, has_header = "", "{} {} 0 0 {} -9\n", not header_rows
    if (
        has_header
        and has_clean_lines
        and all(len(row) >= len(names) for row in rows)
        and set(sexes) <= {"0", "1", "2", *["NA"] * (suffix != ".bed")}
        and not repeat_numbers.any()
    ):
        return None
    ids = samples["IID"].mask(repeat_numbers > 0, samples["IID"] + "#" + repeat_numbers.astype(str))
    codes = pd.Series(sexes).map(SEX_CODES).fillna("0")
    return header + "".join(map(line_format.format, samples["FID"], ids, codes))


@lru_cache(maxsize=256)
def _summarise_variants(file: GenotypeFile, _version: tuple[int, int]) -> VariantSummary:
    testable_count, excluded_count, y_variants = 0, 0, set()
    codes, numbers = list[str](), list[int]()  # of each run of variants on one chromosome
    normalise = cache(normalise_chromosome)
    for code, position, variant_id, allele_count in iter_variants(file):
        number = CHROMOSOME_NUMBERS.get(chromosome := normalise(code))
        if number is None or allele_count != 2:
            excluded_count += 1
            continue
        testable_count += 1
        if not codes or codes[-1] != code:
            codes.append(code)
            numbers.append(number)
        if chromosome == "Y":
            y_variants.add((position, variant_id))
    if not testable_count + excluded_count:
        raise UserError(f"{file.variants} has no variants.")
    is_accepted = (
        not excluded_count
        and numbers == sorted(numbers)
        and len(codes) == len(set(codes))  # PLINK 2, which filters the array, needs this
        and all(map(ACCEPTED_CHROMOSOME.fullmatch, codes))
        and _has_accepted_layout(file)
    )
    has_autosomes = any(number < SEX_CHROMOSOME for number in numbers)
    return VariantSummary(
        testable_count, excluded_count, has_autosomes, is_accepted, frozenset(y_variants)
    )


def _has_accepted_layout(file: GenotypeFile) -> bool:
    """Return whether the variant file has REGENIE's columns, Unix newlines and no blank line."""
    if file.path.suffix == ".bgen":
        return True
    lines = (line for line in iter_lines(file.variants) if not line.startswith("##"))
    first_line = next(lines)
    fields = first_line.split()
    is_pvar = file.path.suffix == ".pgen"
    has_columns = fields[:5] == PVAR_COLUMNS if is_pvar else len(fields) == 6
    return has_columns and "\r" not in first_line and not any(map(str.isspace, lines))
