"""Threads for independent reading steps. Arrow and NumPy release the GIL."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from math import inf

from riskbench.core.threads import Map, parallel

# Up to this row count, starting threads takes longer than reading serially.
MAX_SERIAL_ROWS = 1000


def open_thread_pool(task_count: int, row_count: float) -> AbstractContextManager[Map]:
    """Return a context that yields a `map` for `task_count` tasks, serial for a small
    `row_count`.
    """
    return parallel(task_count if row_count > MAX_SERIAL_ROWS else 1)


def run_concurrently[First, Second](
    first: Callable[[], First], second: Callable[[], Second], row_count: float = inf
) -> tuple[First, Second]:
    """Return the results of `first` and `second`, run concurrently unless `row_count` is small.

    If both raise, the error of `first` propagates.
    """
    with open_thread_pool(2, row_count) as map_tasks:
        second_result = map_tasks(lambda task: task(), [second])
        # `first` runs in this thread, so that Ctrl-C reaches it.
        return first(), next(second_result)


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, which must not contain None, computing the next one in another thread."""
    with ThreadPoolExecutor(1) as executor:
        next_item = executor.submit(next, items, None)
        while (item := next_item.result()) is not None:
            next_item = executor.submit(next, items, None)
            yield item
