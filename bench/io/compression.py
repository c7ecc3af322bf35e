"""Decompression of input files, selected by the file name's suffix."""

import lzma
import zipfile
from pathlib import Path, PurePosixPath

import pyarrow as pa

from riskbench.core.errors import UserError, format_names

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
COMPRESSION_SUFFIXES = (*_ARROW_CODECS, ".xz", ".zip")


def strip_compression(path: Path) -> Path:
    """Return the lower-case file name of `path` without its compression suffix."""
    name = Path(path.name.lower())
    return Path(name.stem) if name.suffix in COMPRESSION_SUFFIXES else name


def open_decompressed(path: Path) -> pa.NativeFile:
    """Open `path` as a stream of decompressed bytes. A ZIP archive must contain one file."""
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return pa.PythonFile(lzma.LZMAFile(path), "r")
    if suffix != ".zip" or not _has_zip_signature(path):  # a gate baseline may have any name
        return pa.input_stream(path, compression=_ARROW_CODECS.get(suffix))
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden resource fork for each file.
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise UserError(
                f"{path.name} must contain one table, but has {len(names)} files: "
                f"{format_names(names)}. Extract them."
            )
        if archive.getinfo(names[0]).flag_bits & 1:
            raise UserError(f"{path.name} is encrypted. Extract it with its password.")
        return pa.PythonFile(archive.open(names[0]), "r")


def _has_zip_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"
