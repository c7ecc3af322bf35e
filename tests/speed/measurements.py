"""Reading 20 million repeated measurements, and building a landmark's features from them."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from riskbench.cohorts.tables import read_tables
from riskbench.data.measurement_features import MeasurementFeatures
from tests.speed.tables import draw_dated_people
from tests.speed.tools import get_peak_gigabytes, measure_seconds, run_in_subprocess

PEOPLE, ROWS_PER_PERSON, LANDMARK = 500_000, 40, 5
MEANS = {
    **{"sbp_mmhg": 135, "bmi": 27, "hdl_mgdl": 55, "total_chol_mgdl": 210, "egfr": 85},
    **{f"test_{number}": 10.0 * number for number in range(1, 16)},
}
CASES = {"CSV": ("csv", 0), "CSV with 1% of <5": ("csv", 0.01), "Parquet": ("parquet", 0)}


def run_benchmarks(dense_epoch_seconds):
    for case, (suffix, text_share) in CASES.items():
        full = _measure_reader(PEOPLE, suffix, text_share)
        name = f"Measurements, 20 million rows, {case}"
        yield f"{name}: DE", full["wall"] / dense_epoch_seconds, 3
        yield f"{name}: DE of processor time", full["cpu"] / dense_epoch_seconds, None
        yield f"{name}: GB", full["peak"], 3
    name = "Measurements, a landmark's features"
    seconds, tenth_of_rows, tenth_of_people = full["features"]
    yield f"{name} from 20 million rows: DE", seconds / dense_epoch_seconds, None
    yield f"{name}: time over that for a tenth of the rows", seconds / tenth_of_rows, 12
    # The features of a tenth of the people fit the processor cache. Quadratic growth gives 100.
    yield f"{name}: time over that for a tenth of the people", seconds / tenth_of_people, 20


def _measure_reader(person_count, suffix, text_share):
    with TemporaryDirectory() as directory:
        run_in_subprocess(_write_tables, Path(directory), person_count, suffix, text_share)
        return run_in_subprocess(_time_read, Path(directory), suffix == "parquet")


def _time_read(directory, times_features):
    wall_start, cpu_start = perf_counter(), process_time()
    cohort = read_tables(directory)
    wall, cpu, peak = perf_counter() - wall_start, process_time() - cpu_start, get_peak_gigabytes()
    features = MeasurementFeatures.learn(cohort.take(np.arange(10_000)), "*")
    sparse = cohort.measurements.filter_entries(np.arange(len(cohort.measurements)) % 10 == 0)
    samples = (
        cohort,
        replace(cohort, measurements=sparse),
        cohort.take(np.arange(len(cohort) // 10)),
    )
    feature_seconds = [
        measure_seconds(lambda sample=sample: features(sample.history(LANDMARK)))
        for sample in (samples if times_features else ())
    ]
    return {"wall": wall, "cpu": cpu, "peak": peak, "features": feature_seconds}


def _write_tables(directory, person_count, suffix, text_share):
    """Write people with dates, a diagnosis each, and their unsorted measurements."""
    rng, row_count = np.random.default_rng(0), person_count * ROWS_PER_PERSON
    people = draw_dated_people(rng, person_count)
    ids, recruited = people["id"], people["recruitment_date"]
    diagnoses = {"id": ids, "code": pa.repeat("ill", person_count), "date": recruited + 100}
    person, kind = (rng.integers(0, count, row_count) for count in (person_count, len(MEANS)))
    values = (np.array([*MEANS.values()])[kind] * rng.lognormal(0, 0.15, row_count)).round(2)
    if text_share:
        is_text = (rng.random(row_count) < text_share * len(MEANS)) & (kind == len(MEANS) - 1)
        values = pc.if_else(is_text, "<5", pa.array(values).cast(pa.string()))
    measurements = {
        "id": ids[person],
        "name": pa.array([*MEANS]).take(kind),
        "value": values,
        "date": recruited[person] + rng.integers(-4000, 5100, row_count),
    }
    write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
    tables = {"people": people, "diagnoses": diagnoses, "measurements": measurements}
    for name, columns in tables.items():
        write(pa.table(columns), directory / f"{name}.{suffix}")
