"""Elapsed time, peak memory and progress of a run's stages."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pandas as pd
import psutil
from rich.markup import escape
from rich.progress import Progress, TaskID

SAMPLING_INTERVAL_SECONDS = 0.02


class Monitor:
    """Collects the rows of `timings.csv`, and updates the progress `bars` if given."""

    def __init__(self, bars: Progress | None = None) -> None:
        self._bars = bars or Progress(disable=True)
        self._task_ids: dict[str, TaskID] = {}
        self._rows: list[tuple[str, str, float, float]] = []

    @contextmanager
    def measure_stage(self, stage: str, model: str = "") -> Iterator[None]:
        """Record the time and peak memory of the enclosed block, unless it raises."""
        process, finished = psutil.Process(), threading.Event()
        peak_bytes = process.memory_info().rss

        def sample_memory() -> None:
            nonlocal peak_bytes
            while not finished.wait(SAMPLING_INTERVAL_SECONDS):
                peak_bytes = max(peak_bytes, process.memory_info().rss)

        threading.Thread(target=sample_memory, daemon=True).start()
        start_time = time.perf_counter()
        try:
            yield
        finally:
            finished.set()
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        self._rows.append((stage, model, time.perf_counter() - start_time, peak_bytes / 1e6))

    def record_empty_stage(self, stage: str, model: str = "") -> None:
        """Record 0 seconds for `stage`, so that it has a row even if it was fully cached."""
        self._rows.append((stage, model, 0, psutil.Process().memory_info().rss / 1e6))

    def make_progress_callback(
        self, label: str, segment_index: int = 0, segment_count: int = 1
    ) -> Callable[[float], None]:
        """Return a callback that takes the completed fraction of one segment of a progress bar.

        The bar `label` has `segment_count` equal segments, and the callback fills `segment_index`.
        """
        if label not in self._task_ids:
            self._task_ids[label] = self._bars.add_task(escape(label), total=1)
        task_id = self._task_ids[label]
        return lambda fraction: self._bars.update(
            task_id, completed=(segment_index + fraction) / segment_count
        )

    def summarize_timings(self) -> pd.DataFrame:
        """Return `seconds` summed over folds, and the process's `peak_mb`, by stage and model."""
        rows = pd.DataFrame(self._rows, columns=["stage", "model", "seconds", "peak_mb"])
        grouped = rows.groupby(["stage", "model"], sort=False, as_index=False)
        return grouped.agg({"seconds": "sum", "peak_mb": "max"}).round({"seconds": 3, "peak_mb": 0})
