"""Streaming of the variants of a .bim, .pvar or .bgen file, without their genotypes."""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing
from io import SEEK_CUR, TextIOWrapper
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from riskbench.analyses.genetics.genotypes import GenotypeFile
from riskbench.core.errors import UserError

#: Chromosome code, position in bases, id and allele count.
Variant = tuple[str, int, str, int]
BGEN_INDEX_QUERY = (
    "SELECT chromosome, position, rsid, number_of_alleles FROM Variant ORDER BY file_start_position"
)


def iter_variants(file: GenotypeFile) -> Iterator[Variant]:
    """Yield the variants of `file` in file order; raise `UserError` if it is malformed."""
    try:
        if file.path.suffix != ".bgen":
            yield from _iter_text_variants(file.variants)
        elif (index_path := file.path.with_suffix(".bgen.bgi")).is_file():
            with closing(sqlite3.connect(f"{index_path.as_uri()}?immutable=1", uri=True)) as index:
                yield from index.execute(BGEN_INDEX_QUERY)
        else:
            yield from _iter_bgen_variants(file.path)
    except (OSError, ValueError, struct.error, sqlite3.Error) as error:
        raise UserError(f"The variants of {file.variants} cannot be read ({error}).") from error


def iter_lines(path: Path) -> Iterator[str]:
    """Yield the lines of the variant file `path`, decompressed, with their line terminators."""
    with pa.input_stream(path, buffer_size=1 << 20) as stream:
        yield from TextIOWrapper(stream, "utf-8", newline="")


def _iter_text_variants(path: Path) -> Iterator[Variant]:
    # Without a header the columns are those of a .bim, of which the centimorgans are optional.
    position_index, id_index, alt_index = -3, 1, -2
    for number, line in enumerate(iter_lines(path), 1):
        if not (fields := line.split()) or line.startswith("##"):
            continue
        if fields[0] == "#CHROM":
            position_index, id_index, alt_index = map(fields.index, ("POS", "ID", "ALT"))
        elif len(fields) < max(5, position_index + 1, id_index + 1, alt_index + 1):
            raise ValueError(f"line {number} has only {len(fields)} fields")
        else:
            allele_count = 2 + fields[alt_index].count(",")
            yield fields[0], int(fields[position_index]), fields[id_index], allele_count


def _iter_bgen_variants(path: Path) -> Iterator[Variant]:
    with path.open("rb") as stream:
        offset, header_size, variant_count, sample_count = struct.unpack("<4I", stream.read(16))
        stream.seek(header_size)
        flags = _read_integer(stream, "<I")
        is_compressed, is_layout_1 = bool(flags & 3), (flags >> 2) & 15 == 1
        stream.seek(offset + 4)
        for _ in range(variant_count):
            stream.seek(4 * is_layout_1, SEEK_CUR)
            _, rsid, chromosome = (
                stream.read(_read_integer(stream, "<H")).decode() for _ in range(3)
            )
            position = _read_integer(stream, "<I")
            allele_count = 2 if is_layout_1 else _read_integer(stream, "<H")
            for _ in range(allele_count):
                stream.seek(_read_integer(stream, "<I"), SEEK_CUR)
            is_fixed_size = is_layout_1 and not is_compressed
            stream.seek(
                6 * sample_count if is_fixed_size else _read_integer(stream, "<I"), SEEK_CUR
            )
            yield chromosome, position, rsid, allele_count


def _read_integer(stream: BinaryIO, layout: str) -> int:
    return int(struct.unpack(layout, stream.read(struct.calcsize(layout)))[0])
