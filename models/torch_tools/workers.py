"""Thread pools that parallelize over tiles, with single-threaded torch operations."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from riskbench import Map, parallel


@contextmanager
def limit_torch_threads() -> Iterator[int]:
    """Limit torch to one intra-op thread, and yield the previous thread count."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield thread_count
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def open_thread_pool(tile_count: int) -> Iterator[Map]:
    """Yield an ordered parallel `map` with at most `tile_count` threads."""
    with (
        limit_torch_threads() as thread_count,
        parallel(min(thread_count, tile_count), partial(torch.set_num_threads, 1)) as parallel_map,
    ):
        yield parallel_map
