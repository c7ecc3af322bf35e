"""Readers for delimited text and Parquet, and the entry point for all other table formats.

Arrow decodes and parses the rows. The header and delimiter are located by the expected column
names: `csv.Sniffer` fails on title rows, padded empty rows and space-aligned columns.
"""

import csv
import hashlib
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.io.application_files import is_application_file, read_application_file
from riskbench.io.compression import open_decompressed, strip_compression
from riskbench.io.limits import SizeLimit
from riskbench.io.row_batches import concatenate_batches
from riskbench.io.table import ParseOptions, Table, format_count
from riskbench.io.table_search import SUFFIXES as SUFFIXES
from riskbench.io.table_search import find_table as find_table
from riskbench.io.table_search import format_similar_files

#: Column names, compared by `normalize_column_name`, or a predicate on the raw header.
#: None selects all.
ColumnSelector = Collection[str] | Callable[[str], bool] | None

DELIMITERS = ",;\t|"
# Limits of the search for the header.
MAX_HEADER_BYTES, MAX_HEADER_LINES = 1 << 22, 50
BATCH_BYTES, BATCH_CELLS = 1 << 23, 1 << 23
# A plainly encoded Parquet string takes at least 4 bytes, for its length.
MAX_INDEX_BYTES = 3
# The most frequent missing values are nulled by the parser; `normalize_strings` nulls the others.
DEFAULT_NULL_VALUES = ("", "NA")
_DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
# Formats that would otherwise be misreported as text in the wrong encoding.
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".sav", ".xpt", ".rdata", ".rda", ".7z", ".tar")


class _Header(NamedTuple):
    """A candidate header. `end_offset` is the first data row's offset in the UTF-8 stream."""

    names: list[str]
    delimiter: str
    end_offset: int
    quoted: bool = False


def require_file(setting: str, file: str | Path) -> Path:
    """Return `file` as a path, or raise `UserError` naming `setting` if it is not a file."""
    path = Path(str(file)).expanduser()
    if not path.is_file():
        suggestion = format_similar_files(path.parent, path.name)
        raise UserError(f"{setting}={file} is not a file.{suggestion}")
    return path


def require_directory(path: str | Path, content: str) -> Path:
    """Return `cohort.path` as a directory, or raise `UserError` naming its expected `content`."""
    directory = Path(str(path)).expanduser()
    if not directory.is_dir():
        raise UserError(f"cohort.path={path} is not a directory. It must contain {content}.")
    return directory


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_header(path: Path, expected: Collection[str], encoding: str | None = None) -> list[str]:
    """Return the column names as written. The rows of text and Parquet are not parsed.

    `expected` is as in `read_table`. `encoding` is `cohort.encoding`, or None for a file that must
    be UTF-8.
    """
    with _wrap_read_errors(path, encoding):
        if _is_parquet(path):
            return list(pyarrow.parquet.read_schema(path).names)
        if is_application_file(path):
            rows = read_application_file(path, expected, ParseOptions(encoding=encoding))
            return list(rows.column_names)
        return _find_header(path, expected, encoding).names


def read_table(
    path: Path,
    expected: Collection[str],
    parse_options: ParseOptions,
    columns: ColumnSelector = None,
    *,
    names: Sequence[str] | None = None,
    null_values: Sequence[str] = DEFAULT_NULL_VALUES,
    limit: SizeLimit | None = None,
    compact: Callable[[Table], Table] = lambda batch: batch,
) -> Table:
    """Read the selected `columns` of `path` into one table. Absent columns are omitted.

    The header is the line with the most `expected` column keys. Text is decoded with
    `parse_options.encoding`, and its cells remain strings, which preserves a code such as `008.5`.
    `names` are the column names of a text file or sheet without a header. `null_values` mark
    missing cells in text.
    `compact` is applied to each batch. Raises `UserError` if the row count exceeds `limit`.
    """
    if limit and _is_parquet(path):
        with _wrap_read_errors(path):
            limit.validate_count(path.name, pyarrow.parquet.read_metadata(path).num_rows)
    batches = read_batches(
        path,
        expected,
        parse_options,
        columns,
        names=names,
        null_values=null_values,
        keep_dictionaries=True,
    )
    return concatenate_batches(map(compact, batches), limit)


def read_batches(
    path: Path,
    expected: Collection[str],
    parse_options: ParseOptions,
    columns: ColumnSelector = None,
    *,
    names: Sequence[str] | None = None,
    null_values: Sequence[str] = DEFAULT_NULL_VALUES,
    bare_tabs: bool = False,
    keep_dictionaries: bool = False,
) -> Iterator[Table]:
    """Yield the rows as one or more tables of bounded size. Parameters are as in `read_table`.

    With `bare_tabs`, quoting is disabled for a tab-separated file whose header has no quotes.
    With `keep_dictionaries`, Parquet's repetitive strings remain dictionary-encoded, and a batch's
    dictionary may then have values that only other batches use.
    """
    with _wrap_read_errors(path, parse_options.encoding):
        if _is_parquet(path):
            delimiter, batches = None, _read_parquet_batches(path, columns, keep_dictionaries)
        elif is_application_file(path):
            rows = read_application_file(path, expected, parse_options, names)
            rows = rows.select(_select_column_indices(rows.column_names, columns))
            delimiter, batches = None, iter([rows])
        else:
            header = _find_header(path, expected, parse_options.encoding)
            if names is not None:
                header = header._replace(names=list(names), end_offset=0)
            if not bare_tabs or header.delimiter != "\t":
                header = header._replace(quoted=True)
            delimiter = header.delimiter
            column_indices = _select_column_indices(header.names, columns)
            batches = _read_text_batches(
                path, header, column_indices, null_values, parse_options.encoding
            )
        for batch in batches:
            cells = zip(batch.column_names, batch.columns, strict=True)
            yield Table.from_columns(path.name, cells, parse_options, delimiter)


@contextmanager
def _wrap_read_errors(path: Path, encoding: str | None = None) -> Iterator[None]:
    """Re-raise I/O, decoding and parsing errors as `UserError`, naming the file."""
    try:
        yield
    except (UnicodeError, OSError, csv.Error, pa.ArrowException, *_DECOMPRESSION_ERRORS) as error:
        # Arrow has no exception type for invalid UTF-8, and quotes such bytes in a row as U+FFFD.
        if isinstance(error, UnicodeError) or re.search("invalid UTF8|\ufffd", str(error)):
            raise UserError(_format_decoding_error(path, encoding)) from error
        raise UserError(f"{path} cannot be read ({error}). Export it again.") from error


def _format_decoding_error(path: Path, encoding: str | None) -> str:
    if encoding is None:
        return f"{path.name} is not UTF-8 text. Save it as CSV UTF-8."
    return (
        f"{path.name} is not {encoding.upper()} text (cohort.encoding={encoding}). Set "
        "cohort.encoding to the encoding of all the cohort's text files, such as utf-8, cp1252 or "
        "utf-16, or convert this file."
    )


def _select_column_indices(headers: Sequence[str], columns: ColumnSelector) -> list[int]:
    if columns is None or callable(columns):
        return [index for index, name in enumerate(headers) if columns is None or columns(name)]
    keys = set(map(normalize_column_name, columns))
    return [index for index, name in enumerate(headers) if normalize_column_name(name) in keys]


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _read_parquet_batches(
    path: Path, columns: ColumnSelector, keep_dictionaries: bool
) -> Iterator[pa.RecordBatch]:
    encoded_names = _list_repetitive_columns(path) if keep_dictionaries else None
    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, read_dictionary=encoded_names) as file:
        headers = file.schema_arrow.names
        names = [headers[index] for index in _select_column_indices(headers, columns)]
        if not file.metadata.num_rows or not names:
            yield pa.RecordBatch.from_pylist([], file.read(names).schema)
        else:
            yield from file.iter_batches(BATCH_CELLS // len(names), columns=names)


def _list_repetitive_columns(path: Path) -> list[str]:
    """Return the string columns of a Parquet file that it stores as small dictionary indices."""
    metadata = pyarrow.parquet.read_metadata(path)
    if not metadata.num_row_groups:
        return []
    row_group = metadata.row_group(0)
    return [
        chunk.path_in_schema
        for index, chunk in enumerate(map(row_group.column, range(row_group.num_columns)))
        if metadata.schema.column(index).logical_type.type == "STRING"
        and chunk.path_in_schema == metadata.schema.column(index).name  # not nested
        and chunk.has_dictionary_page
        and chunk.total_uncompressed_size < MAX_INDEX_BYTES * row_group.num_rows
    ]


def open_text(path: Path, encoding: str | None) -> pa.NativeFile:
    """Open `path` as a decompressed UTF-8 stream. UTF-8 input is passed through unchanged."""
    if (suffix := strip_compression(path).suffix) in _UNSUPPORTED_SUFFIXES:
        raise UserError(f"{path.name}: the format {suffix} is not supported. Save it as CSV.")
    return pa.transcoding_input_stream(open_decompressed(path), encoding or "utf-8", "utf-8")


def _find_header(path: Path, expected: Collection[str], encoding: str | None) -> _Header:
    """Return the line and delimiter that match the most `expected` keys; the first on a tie."""
    with open_text(path, encoding) as stream:
        prefix = stream.read(MAX_HEADER_BYTES)
    lines = prefix.splitlines(keepends=True)
    if len(prefix) == MAX_HEADER_BYTES and len(lines) > 1:
        lines.pop()  # truncated, possibly within a multibyte character
    space_delimiter = "" if {".csv", ".tsv"} & set(map(str.lower, path.suffixes)) else " "
    candidates, end_offset = [], 0
    for line in lines[:MAX_HEADER_LINES]:
        end_offset += len(line)
        if line_text := line.decode("utf-8-sig").strip("\r\n"):
            candidates += [
                _Header(names, delimiter, end_offset, '"' in line_text)
                for delimiter in DELIMITERS + space_delimiter
                if (names := _split_line(line_text, delimiter))
            ]
    if not candidates:
        raise UserError(f"{path.name} is empty. It needs a header and a row for each record.")
    keys = set(expected)
    header = max(
        candidates,
        key=lambda line: (
            len(keys.intersection(map(normalize_column_name, set(line.names)))),
            len(line.names) > 1 and line.delimiter != " ",
            len(line.names) > 1 and not keys,
        ),
    )
    data_lines = prefix[header.end_offset :].split(b"\n", MAX_HEADER_LINES)[:MAX_HEADER_LINES]
    rows = [text for line in data_lines if (text := line.decode(errors="replace").strip("\r"))]
    # A header of one name does not show the delimiter.
    for delimiter in header.delimiter if len(header.names) > 1 else DELIMITERS + space_delimiter:
        if _has_row_names(header._replace(delimiter=delimiter), rows):
            return header._replace(names=["", *header.names], delimiter=delimiter)
    return header


def _has_row_names(header: _Header, lines: list[str]) -> bool:
    """Return whether `lines` start with the row names that R's `write.table` omits from `header`.

    R quotes them by default; unquoted ones must count from 1. Trailing delimiters and unquoted
    decimal commas also add a cell to each row, and are not accepted.
    """
    rows = [_split_line(line, header.delimiter) for line in lines]
    if not rows or any(len(row) != len(header.names) + 1 for row in rows):
        return False
    first_cells = [row[0] for row in rows]
    if header.quoted and all(line.startswith('"') for line in lines):
        is_row_name = len(set(first_cells)) == len(rows)
    else:
        row_numbers = [str(number) for number in range(1, len(rows) + 1)]
        is_row_name = header.delimiter != "," and first_cells == row_numbers
    return is_row_name and any(row[-1].strip() for row in rows)


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split()) if " " in line else ""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # with the wrong delimiter, a wide header exceeds csv.field_size_limit
        return []


def _read_text_batches(
    path: Path,
    header: _Header,
    column_indices: list[int],
    null_values: Sequence[str],
    encoding: str | None,
) -> Iterator[pa.RecordBatch]:
    invalid_rows: list[str] = []

    def record_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(header.delimiter, "").strip():
            invalid_rows.append(row.text[:80])
        return "skip"

    labels = [str(index) for index in range(len(header.names))]
    selected_labels = [labels[index] for index in column_indices]
    schema = pa.schema(
        [(label, pa.string()) for label in dict.fromkeys([*selected_labels, labels[-1]])]
    )
    names = [header.names[index] for index in column_indices]
    with open_text(path, encoding) as stream:
        stream.read(header.end_offset)
        try:
            reader = pyarrow.csv.open_csv(
                _collapse_spaces(stream) if header.delimiter == " " else stream,
                pyarrow.csv.ReadOptions(
                    column_names=labels, use_threads=False, block_size=BATCH_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=header.delimiter,
                    quote_char='"' if header.quoted else False,
                    newlines_in_values=True,
                    invalid_row_handler=record_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=schema,
                    include_columns=schema.names,
                    strings_can_be_null=True,
                    null_values=null_values,
                ),
            )
        except pa.ArrowInvalid as error:
            if "Empty CSV" not in str(error):
                raise
            reader = []
        rows = None
        for batch in reader:
            if not invalid_rows:
                _reject_unclosed_quotes(path, batch[labels[-1]], header)
                rows = _drop_empty_rows(batch)
                yield rows.select(selected_labels).rename_columns(names)
    if invalid_rows:
        raise UserError(
            f"{path.name}: {format_count(len(invalid_rows), 'row')} without the header's "
            f"{len(labels)} cells, such as {invalid_rows[0]!r}. Remove notes and totals, and "
            f"quote any cell that contains {header.delimiter!r}."
        )
    if rows is None:
        yield pa.RecordBatch.from_pylist([], schema).select(selected_labels).rename_columns(names)


def _collapse_spaces(stream: pa.NativeFile) -> pa.NativeFile:
    """Replace each sequence of spaces by one, since PLINK 1 aligns its columns with spaces."""
    lines = (b" ".join(line.split()) for line in stream.read().splitlines())
    return pa.BufferReader(b"\n".join(filter(None, lines)))


def _drop_empty_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    is_empty = pa.scalar(True)
    for column in rows.columns:
        is_empty = pc.and_(is_empty, pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True))
        if not pc.any(is_empty).as_py():
            return rows
    return rows.filter(pc.invert(is_empty))


def _reject_unclosed_quotes(path: Path, last_column: pa.Array, header: _Header) -> None:
    """Detect an unclosed quote in the last column, which Arrow parses as one multiline cell."""
    multiline_cells = last_column.filter(pc.match_substring(last_column, "\n"))
    for cell in multiline_cells.to_pylist():
        first_line, later_lines = cell.split("\n", 1)
        if later_lines.count(header.delimiter) >= len(header.names) - 1:
            raise UserError(
                f"{path.name}: the quote before {first_line[:80]!r} is not closed on its line, and "
                "encloses the following rows. Close or remove it."
            )
