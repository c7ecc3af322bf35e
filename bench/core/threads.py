"""Coarse-grained thread parallelism with single-threaded BLAS.

BLAS threads synchronise after every small operation, which gains little and is very slow on a
loaded machine. Here each task runs on one thread, so results do not depend on the thread count.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Protocol, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the controller scans)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# More threads would contend for the interpreter lock, and each one holds its own arrays.
MAX_THREADS = 8


class Map(Protocol):
    """The signature of the built-in `map` over one iterable."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


def get_thread_count() -> int:
    """Return the number of cores available to this process, capped by `OMP_NUM_THREADS`."""
    core_count, requested = cpu_count(), os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(core_count, int(requested) if requested.isdigit() else core_count))


@contextmanager
def parallel(max_threads: int, initializer: Callable[[], None] | None = None) -> Iterator[Map]:
    """Run tasks on a thread pool, with BLAS limited to one thread.

    Args:
        max_threads: The upper limit on threads. `MAX_THREADS` and `get_thread_count` also cap it.
            With 1 or less, tasks run in the calling thread.
        initializer: Called once in each pool thread. It is not called if there is no pool.

    Yields:
        An order-preserving `map`. Consume its results inside the `with` block, since pending tasks
            are cancelled on exit.
    """
    worker_count = min(max_threads, MAX_THREADS, get_thread_count()) if max_threads > 1 else 1
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        if worker_count == 1:
            yield map
            return
        pool = ThreadPoolExecutor(worker_count, initializer=initializer)
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    # Once glibc has freed a block this large, it reuses smaller ones instead of asking the kernel
    # for fresh pages each time, which costs more than the arithmetic done in them.
    np.empty(31 << 20, np.uint8)
    return ThreadpoolController()
