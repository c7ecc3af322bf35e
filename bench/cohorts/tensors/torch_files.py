"""Memory-mapped, slice-wise reading of PyTorch tensor files, without executing pickled code."""

import math
import pickle
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from riskbench.core.arrays import Ints
from riskbench.core.errors import UserError

SLICE_CELLS = 1 << 24
# A zip entry's local header ends with the lengths of the two fields that follow it.
_ENTRY_HEADER = struct.Struct("<26xHH")
_SAVE_HINT = "Save it again with torch.save(torch.as_tensor(array), path)."


@dataclass(frozen=True)
class TensorFile:
    """The location of a dense tensor's data within its file.

    The data is mapped read-only. `torch.load(mmap=True)` maps it writable, which Linux refuses
    for a file larger than memory, as the paper's 30 GB can be.

    Attributes:
        path: The file.
        dtype: The element type.
        shape: The tensor's shape.
        strides: Stride of each axis, in bytes.
        offset: Position of the first element in the file, in bytes.
    """

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def from_path(cls, path: Path, axes: tuple[str, ...]) -> Self:
        """Read the metadata of the tensor in `path`, whose dimensions are named by `axes`.

        Raises:
            UserError: The file is not one non-empty, dense, real tensor of that rank.
        """
        import torch

        try:
            offset = _find_data_offset(path)
            _require_dense(path)
            tensor = torch.load(path, map_location="meta", weights_only=True)
        except pickle.UnpicklingError as error:
            raise UserError(
                f"{path.name} holds Python objects other than a tensor, such as a NumPy array. "
                f"Loading those could run code, so it is not read. {_SAVE_HINT}"
            ) from error
        except (zipfile.BadZipFile, OSError, RuntimeError) as error:
            raise UserError(
                f"{path.name} is truncated, or was not saved by PyTorch 1.6 or later ({error}). "
                + _SAVE_HINT
            ) from error
        if not isinstance(tensor, torch.Tensor):
            kind = type(tensor).__name__
            raise UserError(f"{path.name} holds a {kind}, not one dense tensor. {_SAVE_HINT}")
        if tensor.ndim != len(axes) or not tensor.numel():
            raise UserError(
                f"{path.name} has the shape {tuple(tensor.shape)}, and should be "
                f"{' x '.join(axes)}. Check that it is the right file."
            )
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in np.sctypeDict or tensor.is_complex():
            raise UserError(f"{path.name} holds {name}. Save it as float32.")
        item_size = tensor.element_size()
        strides = tuple(step * item_size for step in tensor.stride())
        offset += int(tensor.storage_offset()) * item_size
        return cls(path, np.dtype(name), tuple(tensor.shape), strides, offset)

    def slice_axis(self, start: int, stop: int, axis: int = 0) -> Self:
        """Return the sub-tensor from index `start` up to `stop` along `axis`."""
        shape = list(self.shape)
        shape[axis] = min(stop, shape[axis]) - start
        return replace(self, shape=tuple(shape), offset=self.offset + start * self.strides[axis])

    def map_array(self) -> NDArray[Any]:
        """Return a read-only view. Its pages count as resident memory only while it exists."""
        span = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        flat = np.memmap(self.path, self.dtype, "r", self.offset, span // self.dtype.itemsize + 1)
        return as_strided(flat, self.shape, self.strides, writeable=False)

    def iter_nonzero(self) -> Iterator[tuple[Ints, NDArray[Any]]]:
        """Yield each slice's nonzero coordinates, shape (axis_count, cell_count), and values.

        Slices follow storage order, which is not by person for an array from R.
        """
        order = np.argsort(self.strides, kind="stable")[::-1]
        for origin, part in self._iter_slices(order.tolist(), np.zeros(len(order), dtype=int)):
            cells = part.map_array().transpose(order.tolist())
            coordinates = np.unravel_index(np.flatnonzero(cells != 0), cells.shape)
            yield np.array(coordinates)[np.argsort(order)] + origin[:, None], cells[coordinates]

    def _iter_slices(self, axes: list[int], origin: Ints) -> Iterator[tuple[Ints, Self]]:
        cell_count = math.prod(self.shape)
        if cell_count <= SLICE_CELLS:
            yield origin, self
            return
        axis, *inner_axes = axes
        step = max(1, SLICE_CELLS * self.shape[axis] // cell_count)
        for start in range(0, self.shape[axis], step):
            slice_origin = origin + start * (np.arange(len(origin)) == axis)
            yield from self.slice_axis(start, start + step, axis)._iter_slices(
                inner_axes, slice_origin
            )


def _require_dense(path: Path) -> None:
    """Raise `UserError` for a sparse tensor, which newer PyTorch cannot load without its data."""
    with zipfile.ZipFile(path) as archive:
        pickles = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        if any(b"_rebuild_sparse" in archive.read(name) for name in pickles):
            raise UserError(
                f"{path.name} holds a sparse tensor, not one dense tensor. Save it again with "
                "torch.save(tensor.to_dense(), path)."
            )


def _find_data_offset(path: Path) -> int:
    """Return the byte offset of the zip entry `data/0`, which holds the first tensor's data."""
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith("/data/0")]
    if not entries:
        return 0
    if entries[0].compress_type != zipfile.ZIP_STORED:
        raise UserError(
            f"{path.name} has been compressed, so it cannot be read in slices. {_SAVE_HINT}"
        )
    with path.open("rb") as file:
        file.seek(entries[0].header_offset)
        field_lengths = _ENTRY_HEADER.unpack(file.read(_ENTRY_HEADER.size))
    return int(entries[0].header_offset + _ENTRY_HEADER.size + sum(field_lengths))
