"""Reading `cohort=tables` at the size of UK Biobank, and at a tenth of it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.cohorts.tables import read_tables
from tests.speed.tools import get_peak_gigabytes, run_in_subprocess

PEOPLE, ROWS_PER_PERSON, ICD_CODES = 500_000, 16, 12_000
CASES = {
    "PheCodes, CSV": ("phecodes", "csv"),
    "PheCodes, Parquet": ("phecodes", "parquet"),
    "ICD-10 to PheCodes, CSV": ("mapped", "csv"),
    "ICD-10 to three characters, CSV": ("short", "csv"),
}


def run_benchmarks(dense_epoch_seconds):
    for case, (codes, suffix) in CASES.items():
        tenth, full = (
            _measure_reader(person_count, codes, suffix) for person_count in (PEOPLE // 10, PEOPLE)
        )
        name = f"Tables, 8 million rows, {case}"
        yield f"{name}: DE", full["wall"] / dense_epoch_seconds, 2
        yield f"{name}: DE of processor time", full["cpu"] / dense_epoch_seconds, None
        yield f"{name}: GB", full["peak"], 3
        yield f"{name}: time over a tenth's", full["wall"] / tenth["wall"], 12


def _measure_reader(person_count, codes, suffix):
    with TemporaryDirectory() as directory:
        run_in_subprocess(_write_tables, Path(directory), person_count, codes, suffix)
        return run_in_subprocess(_time_read, Path(directory), codes)


def _time_read(directory, codes):
    wall_start, cpu_start = perf_counter(), process_time()
    read_tables(directory, phecode_maps=[directory / "map.csv"] * (codes == "mapped"))
    wall, cpu = perf_counter() - wall_start, process_time() - cpu_start
    return {"wall": wall, "cpu": cpu, "peak": get_peak_gigabytes()}


def draw_dated_people(rng, person_count):
    """Return the required columns of a people table with dates, by name."""
    ids = rng.permutation(person_count) + 1_000_000
    recruited = np.datetime64("2007-01-01") + rng.integers(0, 1400, person_count)
    return {
        "id": ids,
        "sex": rng.choice(["Female", "Male"], person_count),
        "birth_date": recruited - rng.integers(40 * 365, 70 * 365, person_count),
        "recruitment_date": recruited,
        "end_date": recruited + 5000,
        "died": rng.random(person_count) < 0.1,
    }


def _write_tables(directory, person_count, codes, suffix):
    """Write people with dates, 36 scores and 10 PCs, and their unsorted diagnoses."""
    rng, rows = np.random.default_rng(0), person_count * ROWS_PER_PERSON
    people = draw_dated_people(rng, person_count)
    ids, recruited = people["id"], people["recruitment_date"]
    is_ungenotyped = rng.random(person_count) < 0.03
    genetics = [*(f"prs_{k}" for k in range(36)), *(f"pc_{k}" for k in range(1, 11))]
    for name in genetics:
        people[name] = pa.array(rng.normal(size=person_count).round(5), mask=is_ungenotyped)
    person, phecodes = rng.integers(0, person_count, rows), load_paper_diseases()["phecode"]
    diagnoses = {"id": ids[person], "date": recruited[person] + rng.integers(-4000, 5000, rows)}
    if codes == "phecodes":
        names = phecodes.tolist()
    else:
        numbers = rng.permutation(20_000)[:ICD_CODES]
        names = [f"{chr(ord('A') + number // 1000)}{number % 1000:03}" for number in numbers]
        diagnoses["vocabulary"] = pa.repeat("ICD10", rows)
        synthetic_map = {"ICD10": names[::2], "PheCode": rng.choice(phecodes, ICD_CODES // 2)}
        pd.DataFrame(synthetic_map).to_csv(directory / "map.csv", index=False)
    diagnoses["code"] = pa.array(names).take((len(names) * rng.random(rows) ** 3).astype(int))
    write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
    for name, columns in {"people": people, "diagnoses": diagnoses}.items():
        write(pa.table(columns), directory / f"{name}.{suffix}")
