"""Reader for R's `.rds` files. rdata parses the file; R's column classes are converted here.

rdata alone returns dates as day counts, and 64-bit integers as the floats with the same bits.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, BinaryIO, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.core.arrays import Floats
from riskbench.core.errors import UserError
from riskbench.io.values import normalize_strings

#: The header that R's `write.csv` gives a vector.
VECTOR_HEADER = "x"
# Further east, local midnight cannot be distinguished from noon in Europe.
_MAX_UTC_OFFSET = timedelta(hours=11)
_DAY_SECONDS, _UTC_OFFSET_STEP_SECONDS, _MAX_DAYLIGHT_SAVING_SECONDS = 86_400, 900, 7200


class _ClassedObject(NamedTuple):
    """An R object that has a `class` attribute."""

    value: Any
    attributes: Mapping[str, Any]


class _Constructors(Mapping[str | bytes, Callable[[Any, Mapping[str, Any]], Any]]):
    """Maps every R class to `_ClassedObject`, so that rdata never discards attributes."""

    def __getitem__(self, key: str | bytes) -> type[_ClassedObject]:
        return _ClassedObject

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def read_rds(file: BinaryIO, file_name: str, encoding: str | None) -> list[tuple[str, pa.Array]]:
    """Return the (header, column) pairs of the data frame or vector in `file`, without row names.

    `encoding` applies to strings only if the file declares none (serialization version 2).

    Raises:
        UserError: The object is of another kind, or has duplicate column names.
    """
    import rdata

    parsed = rdata.parser.parse_file(file, extension=".rds")
    r_object = rdata.conversion.convert(
        parsed, _Constructors(), default_encoding=parsed.extra.encoding or encoding or "utf-8"
    )
    value, attributes = _split_attributes(r_object)
    if "data.frame" not in list(attributes.get("class", ())):
        if (column := _convert_vector(r_object)) is None:
            raise UserError(f"{file_name} does not hold a data frame. Save one with saveRDS().")
        return [(VECTOR_HEADER, column)]
    if len(value) != len(attributes["names"]):
        raise UserError(f"{file_name} has two columns of the same name. Rename or remove one.")
    columns = {str(name): _convert_vector(vector) for name, vector in value.items()}
    row_count = max((len(column) for column in columns.values() if column is not None), default=0)
    # The placeholder is an error only where the column is used as a number or date.
    placeholder = pa.repeat("<R list or matrix>", row_count)
    return [(name, placeholder if column is None else column) for name, column in columns.items()]


def _split_attributes(r_object: Any) -> _ClassedObject:
    return r_object if isinstance(r_object, _ClassedObject) else _ClassedObject(r_object, {})


def _convert_vector(r_object: Any) -> pa.Array | None:
    """Return an R vector or one-column matrix as an Arrow array, and None for any other object."""
    value, attributes = _split_attributes(r_object)
    if not hasattr(value, "shape") or value.shape[1:] not in ((), (1,)):
        return None
    classes, cells = list(attributes.get("class", ())), np.ma.getdata(value).ravel()
    if "integer64" in classes:
        integers = cells.astype(np.float64).view(np.int64)
        return pa.array(integers, mask=integers == np.iinfo(np.int64).min)
    if cells.dtype.kind in "OSU":
        column = pa.array(cells.tolist()).cast(pa.string())
    else:
        cells = cells.astype(cells.dtype.newbyteorder("="))
        column = pa.array(cells, mask=np.ma.getmaskarray(value).ravel() | (cells != cells))
    if "factor" in classes:
        levels = pa.array(attributes["levels"].tolist()).cast(pa.string())
        return levels.take(pc.subtract(column.cast(pa.int32()), 1))
    if "Date" in classes:
        return pc.floor(column).cast(pa.int32()).cast(pa.date32())
    if "POSIXct" in classes:
        return _convert_timestamps(column, str(attributes.get("tzone", [""])[0]))
    if "haven_labelled" in classes and attributes.get("labels") is not None:
        return _apply_labels(column, attributes["labels"])
    return column


def _convert_timestamps(epoch_seconds: pa.Array, zone_name: str) -> pa.Array:
    """Return the dates in the time zone `zone_name`, or in `_infer_time_zone` if it is blank."""
    encoded = epoch_seconds.dictionary_encode()
    zone = ZoneInfo(zone_name) if zone_name else _infer_time_zone(encoded.dictionary.to_numpy())
    dates = [datetime.fromtimestamp(value, zone).date() for value in encoded.dictionary.to_pylist()]
    return pa.array(dates, pa.date32()).take(encoded.indices)


def _infer_time_zone(epoch_seconds: Floats) -> timezone:
    """Return UTC, or an offset that recovers the dates if `epoch_seconds` are local midnights.

    R does not store the writer's time zone by default. `as.POSIXct("2010-07-01")` in London is
    23:00 on 30 June in UTC, so UTC alone would move the dates of every zone east of it.
    """
    times_of_day = (epoch_seconds + _MAX_UTC_OFFSET.total_seconds()) % _DAY_SECONDS
    is_midnight = (
        len(times_of_day) > 0
        and not (times_of_day % _UTC_OFFSET_STEP_SECONDS).any()
        and np.ptp(times_of_day) <= _MAX_DAYLIGHT_SAVING_SECONDS
    )
    return timezone(_MAX_UTC_OFFSET) if is_midnight else UTC


def _apply_labels(column: pa.Array, labels: Any) -> pa.Array:
    """Replace the values that have one of haven's `labels` (a named vector) by its name."""
    if not hasattr(labels, "coords"):  # rdata discards the names of a character vector
        return column
    cells = normalize_strings(column)
    codes = normalize_strings(pa.array(labels.values.tolist()))
    names = pa.array(labels.coords[labels.dims[0]].values.tolist(), cells.type)
    cell_labels = names.take(pc.index_in(cells, codes, skip_nulls=True))
    return column if cell_labels.null_count == len(column) else pc.coalesce(cell_labels, cells)
