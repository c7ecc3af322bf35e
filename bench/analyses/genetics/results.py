"""Reading of PLINK 2 `--glm` and REGENIE association results into one schema."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from scipy.special import ndtri_exp

from riskbench.core.arrays import Floats
from riskbench.core.errors import UserError

SCHEMA = pa.schema(
    {
        "chromosome": pa.dictionary(pa.int32(), pa.string()),
        "position": pa.int32(),
        "variant": pa.string(),
        "effect_allele": pa.string(),
        "other_allele": pa.string(),
        "frequency": pa.float32(),
        "n": pa.int32(),
        "beta": pa.float32(),
        "se": pa.float32(),
        "log10p": pa.float32(),
    }
)
# The engines' names for each column. Versions of PLINK 2 differ.
HEADERS = {
    "chromosome": ("#CHROM", "CHROM"),
    "position": ("POS", "GENPOS"),
    "variant": ("ID",),
    "effect_allele": ("A1", "ALLELE1"),
    "other_allele": ("AX", "ALLELE0"),
    "frequency": ("A1_FREQ", "A1FREQ"),
    "n": ("OBS_CT", "N"),
    "beta": ("BETA",),
    "se": ("SE",),
    "log10p": ("LOG10_P", "NEG_LOG10_P", "LOG10P"),
}
CHROMOSOME_ALIASES = {"23": "X", "25": "X", "XY": "X", "PAR1": "X", "PAR2": "X", "24": "Y"}
CHROMOSOME_ALIASES |= {"26": "MT", "M": "MT"}
# A burden test's id is GENE.MASK.BIN or GENE.DOMAIN.MASK.BIN, and any part may contain a dot.
BURDEN_ID_PATTERN = r"^(?P<stem>.+?)\.(?P<bin>singleton|all|0\.\d+|\d(?:\.\d+)?e-\d+)$"


def read_results(
    paths: str | Path | Sequence[Path], min_maf: float = 0.0, extra: Sequence[str] = ()
) -> pd.DataFrame:
    """Read one trait's additive tests, omitting those without a P-value.

    Args:
        paths: One or more result files.
        min_maf: Minimum minor allele frequency.
        extra: Further numeric columns, by the engine's header.

    Returns:
        The columns of `SCHEMA`, `extra`, and `file`, the index in `paths`. `beta` and `frequency`
            refer to `effect_allele`, and `log10p` is −log10 P.

    Raises:
        UserError: A file is unreadable or lacks a column.
    """
    tables = []
    for index, path in enumerate([Path(paths)] if isinstance(paths, str | Path) else paths):
        try:
            table = pa.concat_tables(_iter_result_blocks(path, min_maf, extra))
        except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
            raise UserError(f"{path} cannot be read as association results ({error}).") from error
        tables.append(table.append_column("file", pa.array(np.full(len(table), index, np.int16))))
    # Text stays in Arrow's buffers: as Python objects, ten million variants take gigabytes.
    frame: pd.DataFrame = pa.concat_tables(tables).to_pandas(
        types_mapper={pa.string(): pd.ArrowDtype(pa.string())}.get, split_blocks=True
    )
    normalised = [normalise_chromosome(name) for name in frame["chromosome"].cat.categories]
    chromosomes = pd.Categorical(
        normalised, sorted(set(normalised), key=get_chromosome_sort_key), ordered=True
    )
    frame["chromosome"] = chromosomes.take(frame["chromosome"].cat.codes.to_numpy())
    return frame


def read_burden(
    paths: str | Path | Sequence[Path], genes: Collection[str] | None = None
) -> pd.DataFrame:
    """Read REGENIE's burden tests, splitting each id into `gene`, `domain`, `mask` and `bin`.

    Args:
        paths: One or more result files.
        genes: The genes of the set list. Without them, a domain is recognised by the test of its
            whole gene, which REGENIE writes at the same position.

    Returns:
        One row per test. `domain` is empty for the test of a whole gene.

    Raises:
        UserError: A file is unreadable, or an id is not that of a burden test.
    """
    results = read_results(paths)
    ids = results["variant"].astype(object)
    parts = ids.str.extract(BURDEN_ID_PATTERN)
    if (is_unparsed := ~parts["stem"].str.contains(r".\..", na=False)).any():
        raise UserError(
            f"{ids[is_unparsed].iloc[0]!r} is not a burden test's id, GENE.MASK.BIN or "
            "GENE.DOMAIN.MASK.BIN."
        )
    names = list(map(_split_mask, parts["stem"].tolist(), results["effect_allele"], parts["bin"]))
    loci = list(zip(results["chromosome"], results["position"], strict=True))
    regions_by_locus: dict[object, set[str]] = {}
    for locus, (region, _) in zip(loci, names, strict=True):
        regions_by_locus.setdefault(locus, set()).add(region)
    rows = []
    for locus, (region, mask) in zip(loci, names, strict=True):
        prefixes = list(accumulate(region.split("."), "{}.{}".format))
        if genes is None:
            gene = next(prefix for prefix in prefixes if prefix in regions_by_locus[locus])
        else:
            gene = next((prefix for prefix in reversed(prefixes) if prefix in genes), region)
        rows.append((gene, region[len(gene) + 1 :], mask))
    table = pd.DataFrame(rows, columns=["gene", "domain", "mask"], dtype=object)
    return table.assign(bin=parts["bin"]).join(
        results.drop(columns=["variant", "effect_allele", "other_allele"])
    )


def normalise_chromosome(name: str) -> str:
    """Return the canonical `name`: "1" for `chr1` or `01`, and "X" for `chrX` or `23`."""
    stripped = name.upper().removeprefix("CHR").lstrip("0") or "0"
    return CHROMOSOME_ALIASES.get(stripped, stripped)


def get_chromosome_sort_key(name: str) -> tuple[float, str]:
    """Return a key that sorts canonical names as autosomes, X, Y, MT, then others."""
    return int(name) if name.isdecimal() else {"X": 23, "Y": 24, "MT": 26}.get(name, np.inf), name


def convert_log10p_to_z(log10p: Floats) -> Floats:
    """Return |Z| for a two-sided −log10 P, including where P would underflow."""
    return -ndtri_exp(-np.log(10) * np.asarray(log10p, float) - np.log(2))


def compute_min_carriers(results: pd.DataFrame) -> Floats:
    """Return a lower bound on each variant's minor-allele carriers: half its allele count."""
    frequency = results["frequency"].to_numpy()
    half_allele_count = np.minimum(frequency, 1 - frequency) * results["n"].to_numpy(np.float32)
    return np.ceil(half_allele_count - 0.1)  # the frequency has been rounded


def _split_mask(stem: str, effect_allele: str, frequency_bin: str) -> tuple[str, str]:
    """Split `stem` into GENE or GENE.DOMAIN, and MASK. REGENIE's `effect_allele` is MASK.BIN."""
    mask = effect_allele.removesuffix(f".{frequency_bin}")
    if not stem.endswith(f".{mask}"):
        mask = stem.rpartition(".")[2]
    return stem.removesuffix(f".{mask}"), mask


def _iter_result_blocks(path: Path, min_maf: float, extra: Sequence[str]) -> Iterator[pa.Table]:
    with pa.input_stream(path) as stream:
        lines = stream.read(1 << 20).splitlines() or [b""]
    comment_line_count = next(
        (index for index, line in enumerate(lines) if not line.startswith(b"##")), 0
    )
    header = lines[comment_line_count].decode()
    header_by_column = {}
    for name, aliases in HEADERS.items():
        header_by_column[name] = next((alias for alias in aliases if alias in header.split()), "")
        if not header_by_column[name]:
            raise UserError(
                f"{path} has no column {' or '.join(aliases)}. It must be as REGENIE writes "
                "it, or PLINK 2 with `--glm log10 cols=+ax,+a1freq,+beta`."
            )
    schema = pa.schema([*SCHEMA, *((name, pa.float32()) for name in extra)])
    headers = [*header_by_column.values(), *extra]
    types = dict(zip(headers, schema.types, strict=True)) | {"TEST": pa.string()}
    yield schema.empty_table()
    with pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(skip_rows=comment_line_count, block_size=1 << 22),
        pyarrow.csv.ParseOptions(delimiter="\t" if "\t" in header else " ", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ) as blocks:
        for block in blocks:
            frequency = block[header_by_column["frequency"]].to_numpy(zero_copy_only=False)
            # The tolerance keeps a frequency equal to min_maf despite float32 rounding.
            passes_maf = np.minimum(frequency, 1 - frequency) >= min_maf - 1e-7
            is_tested = pc.and_(
                pc.equal(block["TEST"], "ADD"), block[header_by_column["log10p"]].is_valid()
            )
            filtered = block.filter(pc.and_(is_tested, passes_maf))
            yield pa.table([filtered[name] for name in headers], schema=schema)
