"""Readers for the native files of Excel, Stata, SAS and R. Each is loaded into memory whole."""

import io
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.core.errors import UserError
from riskbench.io.compression import open_decompressed, strip_compression
from riskbench.io.r_objects import read_rds
from riskbench.io.table import ParseOptions, convert_to_arrow
from riskbench.io.workbooks import read_workbook

APPLICATION_SUFFIXES = (".xlsx", ".dta", ".sas7bdat", ".rds")
_STATA_EPOCH = pd.Timestamp("1960-01-01")


def is_application_file(path: Path) -> bool:
    """Return whether `path`, compressed or not, has one of `APPLICATION_SUFFIXES`."""
    return strip_compression(path).suffix in APPLICATION_SUFFIXES


def read_application_file(
    path: Path,
    expected: Collection[str],
    parse_options: ParseOptions,
    names: Sequence[str] | None = None,
) -> pa.RecordBatch:
    """Return all rows of `path`. Parameters are as in `read_table`; `names` applies to Excel only.

    Raises:
        UserError: The file is not a table in the format of its suffix.
    """
    suffix = strip_compression(path).suffix
    with open_decompressed(path) as stream:
        file = io.BytesIO(stream.read())
    try:
        if suffix == ".xlsx":
            columns = read_workbook(file, path.name, expected, names, parse_options.decimal)
        elif suffix == ".rds":
            columns = read_rds(file, path.name, parse_options.encoding)
        else:
            frame = _read_stata(file) if suffix == ".dta" else _read_sas(file, parse_options)
            columns = [(str(name), _convert_series(cells)) for name, cells in frame.items()]
        return pa.record_batch([cells for _, cells in columns], [name for name, _ in columns])
    except (UserError, ImportError, MemoryError):
        raise
    except Exception as error:  # the parsers raise arbitrary exception types for corrupt files
        raise UserError(
            f"{path} cannot be read as {suffix} ({type(error).__name__}: {error}). "
            "Export it again, or as CSV."
        ) from error


def _read_stata(file: io.BytesIO) -> pd.DataFrame:
    """Read with value labels as text. Weekly to yearly periods remain numbers, not dates."""
    frame = pd.read_stata(io.BytesIO(file.getvalue()))
    if date_names := list(frame.select_dtypes("datetime").columns):
        numbers = pd.read_stata(
            file, columns=date_names, convert_dates=False, convert_categoricals=False
        )
        for name in date_names:
            days = (frame[name].dt.as_unit("s") - _STATA_EPOCH.as_unit("s")).dt.days
            is_daily = ((numbers[name] - days).abs() <= 1) | days.isna()
            is_timestamp = ((numbers[name] / 86_400_000 - days).abs() <= 1) | days.isna()
            if not (is_daily.all() or is_timestamp.all()):
                frame[name] = numbers[name]
    return frame


def _read_sas(file: io.BytesIO, parse_options: ParseOptions) -> pd.DataFrame:
    """Read with the encoding that the file declares, or else with `parse_options.encoding`."""
    try:
        return pd.read_sas(io.BytesIO(file.getvalue()), format="sas7bdat", encoding="infer")
    except LookupError:
        return pd.read_sas(file, format="sas7bdat", encoding=parse_options.encoding or "utf-8")


def _convert_series(cells: "pd.Series[float]") -> pa.Array:
    """Convert to Arrow. Stata's default float32 is widened as a decimal: 50.1, not 50.099998."""
    column = convert_to_arrow(cells)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    # Integral columns remain float32, by which `parse_ids` detects lost digits.
    if column.type == pa.float32() and pc.any(pc.not_equal(pc.floor(column), column)).as_py():
        return column.cast(pa.string()).cast(pa.float64())
    return column
