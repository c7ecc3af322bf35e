"""Reading a wide UK Biobank export at its real size, and at a tenth of it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from riskbench.cohorts.ukb import fields, read_ukb
from tests.speed.tools import get_peak_gigabytes, run_in_subprocess

PEOPLE, ROWS_PER_PERSON, ICD_CODES, ARRAYS, UNUSED_FIELDS = 500_000, 16, 12_000, 259, 200
BATCH_SIZE = 10_000


def run_benchmarks(dense_epoch_seconds):
    for tool in ("RAP", "ukbconv"):
        (tenth_seconds, _, _), (wall, cpu, peak) = (
            _measure_reader(person_count, tool) for person_count in (PEOPLE // 10, PEOPLE)
        )
        name = f"UK Biobank, 8 million diagnoses, {tool}"
        yield f"{name}: DE", wall / dense_epoch_seconds, 2
        yield f"{name}: DE of processor time", cpu / dense_epoch_seconds, None
        yield f"{name}: GB", peak, 3
        yield f"{name}: time over a tenth's", wall / tenth_seconds, 15


def _measure_reader(person_count, tool):
    with TemporaryDirectory() as directory:
        run_in_subprocess(_write_export, Path(directory) / "export.csv", person_count, tool)
        return run_in_subprocess(_time_read, directory)


def _time_read(directory):
    wall_start, cpu_start = perf_counter(), process_time()
    cohort = read_ukb(directory, "2022-10-31")
    elapsed = perf_counter() - wall_start, process_time() - cpu_start
    assert len(cohort.diagnoses) > 10 * len(cohort)
    return *elapsed, get_peak_gigabytes()


def _write_export(path, person_count, tool):
    rng = np.random.default_rng(0)
    ids = rng.permutation(person_count) + 1_000_000
    numbers = rng.permutation(14_000)[:ICD_CODES]
    names = pa.array([f"{chr(ord('A') + number // 1000)}{number % 1000:03}" for number in numbers])
    with path.open("wb") as file:
        for first in range(0, person_count, BATCH_SIZE):
            columns = _simulate_columns(rng, ids[first : first + BATCH_SIZE], names, tool)
            options = pyarrow.csv.WriteOptions(include_header=not first, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def _simulate_columns(rng, ids, names, tool):
    """Return 36 scores, 10 PCs, the measurements, the diagnoses and half-empty unused fields."""
    person_count = len(ids)

    def format_header(field, array=0):
        return f"p{field}_i0_a{array}" if tool == "RAP" else f"{field}-0.{array}"

    def mask_randomly(cells, fraction):
        return pa.array(cells, mask=rng.random(person_count) > fraction)

    visit = np.datetime64("2007-01-01") + rng.integers(0, 1300, person_count)
    field_means = {21001: 27, 30690: 5.7, 30760: 1.5, 30700: 72, 30750: 36, 4080: 137}
    columns = {
        "eid": ids,
        format_header(31): rng.integers(0, 2, person_count),
        format_header(34): rng.integers(1937, 1968, person_count),
        format_header(52): rng.integers(1, 13, person_count),
        format_header(53): visit,
        format_header(54): rng.integers(11001, 11015, person_count),
        format_header(40000): mask_randomly(visit + rng.integers(3000, 5500, person_count), 0.1),
        format_header(20110): rng.choice([1, 5, -17], person_count),
        format_header(20116): rng.integers(0, 3, person_count),
        **{
            format_header(field): mask_randomly(
                rng.normal(mean, mean / 8, person_count).round(2), 0.94
            )
            for field, mean in field_means.items()
        },
        **{
            format_header(field.id): mask_randomly(rng.normal(size=person_count).round(5), 0.97)
            for field in fields.PRS.values()
        },
        **{
            format_header(22009, k): mask_randomly(rng.normal(size=person_count).round(5), 0.97)
            for k in range(1, 11)
        },
        **{
            format_header(100_000 + k): mask_randomly(rng.integers(0, 1000, person_count), 0.5)
            for k in range(UNUSED_FIELDS)
        },
    }
    count = np.minimum(rng.geometric(1 / (ROWS_PER_PERSON + 1), person_count) - 1, ARRAYS)
    count[0] = ARRAYS
    starts = np.append(0, np.cumsum(count))
    codes = names.take((len(names) * rng.random(starts[-1]) ** 3).astype(int))
    dates = pa.array(np.datetime64("1997-01-01") + rng.integers(0, 9430, starts[-1]))
    array_indices = [pa.array(starts[:-1] + k, mask=count <= k) for k in range(ARRAYS)]
    if tool == "RAP":
        columns["p41270"] = pc.binary_join(pa.ListArray.from_arrays(starts, codes), "|")
    else:
        columns |= {
            format_header(41270, k): codes.take(indices) for k, indices in enumerate(array_indices)
        }
    return columns | {
        format_header(41280, k): dates.take(indices) for k, indices in enumerate(array_indices)
    }
