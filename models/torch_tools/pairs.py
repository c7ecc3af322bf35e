"""Sparse products between per-person arrays, such as the loadings θ, and a table."""

import warnings
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from riskbench import Floats, Ints
from riskbench.models.torch_tools.tensors import sum_last_axis

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module=__name__)


class SparsePairs:
    """A sparse matrix of shape (cells, entries), as (cell, entry) pairs with an `amount` each.

    A cell is one person in one age band, and so a row of the flattened θ. An entry is one disease
    in one band, and so a row of the flattened hazard table. Both have a column per signature.
    Duplicate pairs are summed. The pairs are indexed in both orders, so no sum needs atomic
    additions and results are deterministic on a GPU.
    """

    def __init__(
        self, cell: Ints, entry: Ints, amount: Floats, shape: tuple[int, int], device: torch.device
    ) -> None:
        coordinates = cell.astype(np.int32), entry.astype(np.int32)
        self._matrix = matrix = csr_array((amount.astype(np.float32), coordinates), shape=shape)
        self.entry_count = shape[1]
        self.amount = torch.as_tensor(matrix.data, device=device)
        self.entry = self._to_index_tensor(matrix.indices)
        self._cell_starts = self._to_index_tensor(matrix.indptr[:-1])

    def __len__(self) -> int:
        return len(self.amount)

    @cached_property
    def cell(self) -> Tensor:
        """The cell index of each pair."""
        counts = np.diff(self._matrix.indptr)
        return self._to_index_tensor(np.repeat(np.arange(len(counts), dtype=np.int32), counts))

    def with_amount(self, amount: Tensor) -> Self:
        """Return a copy with the same sparsity pattern and a new `amount` for each pair."""
        other = copy(self)
        other.amount = amount
        return other

    def gather_entries(self, table: Tensor) -> Tensor:
        """Return table[entry], of shape (pairs, signatures)."""
        return _flatten_rows(table).index_select(0, self.entry)

    def compute_hazards(self, theta: Tensor, gathered_entries: Tensor) -> Tensor:
        """Return each pair's hazard π = θ[cell] · table[entry], given `gather_entries(table)`."""
        return sum_last_axis(_flatten_rows(theta).index_select(0, self.cell).mul_(gathered_entries))

    def compute_hazards_fused(self, theta: Tensor, table: Tensor) -> Tensor:
        """Return the same as `compute_hazards`, without gathering the rows of `table`."""
        product = torch.sparse.sampled_addmm(
            self._pattern, _flatten_rows(theta), _flatten_rows(table).T, beta=0
        )
        return product.values()

    def get_pair_slice(self, first: int, stop: int) -> slice:
        """Return the slice of pairs whose cell is in `range(first, stop)`."""
        return slice(*self._matrix.indptr[[first, stop]].tolist())

    def sum_entries_by_cell(self, factor: Tensor, table: Tensor) -> Tensor:
        """Return Σ factor · table[entry] over each cell's pairs, as (cells, signatures)."""
        return _sum_segments(table, self.entry, self._cell_starts, factor)

    def sum_by_cell(self, values: Tensor) -> Tensor:
        """Sum `values` (pairs, columns) over each cell's pairs, giving (cells, columns)."""
        return _sum_segments(values, self._pair_indices, self._cell_starts)

    def sum_cells_by_entry(self, factor: Tensor, theta: Tensor) -> Tensor:
        """Return Σ factor · θ[cell] over each entry's pairs, as (entries, signatures)."""
        order, cells, starts = self._by_entry
        return _sum_segments(theta, cells, starts, factor.index_select(0, order))

    @cached_property
    def _pattern(self) -> Tensor:
        starts, matrix = self._to_index_tensor(self._matrix.indptr), self._matrix
        return torch.sparse_csr_tensor(
            starts,
            self.entry,
            self.amount,
            matrix.shape,
            device=starts.device,
            check_invariants=False,
        )

    @cached_property
    def _pair_indices(self) -> Tensor:
        return self._to_index_tensor(np.arange(len(self), dtype=np.int32))

    @cached_property
    def _by_entry(self) -> tuple[Tensor, ...]:
        matrix = self._matrix
        pair_indices = csr_array(
            (np.arange(matrix.nnz, dtype=np.int32), matrix.indices, matrix.indptr), matrix.shape
        )
        by_column = pair_indices.tocsc()
        return tuple(
            map(self._to_index_tensor, (by_column.data, by_column.indices, by_column.indptr[:-1]))
        )

    def _to_index_tensor(self, values: Ints) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int32, device=self.amount.device)


def _sum_segments(
    table: Tensor, rows: Tensor, starts: Tensor, factor: Tensor | None = None
) -> Tensor:
    return torch.embedding_bag(_flatten_rows(table), rows, starts, per_sample_weights=factor)[0]


def _flatten_rows(array: Tensor) -> Tensor:
    return array.flatten(0, -2)
