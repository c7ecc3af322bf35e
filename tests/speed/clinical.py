"""Reading OMOP, MEDS and tensors at the size of UK Biobank, and at a tenth of it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from riskbench.cohorts.meds import read_meds
from riskbench.cohorts.omop import read_omop
from riskbench.cohorts.tensors import read_tensors
from tests.speed.tools import get_peak_gigabytes, run_in_subprocess

PEOPLE, ROWS_PER_PERSON, ICD_CODES, SHARDS = 500_000, 16, 12_000, 10
# As float32, Y is then 3.6 GB: three times what reading it may take.
TENSOR_PEOPLE, DISEASES, YEARS = 50_000, 348, 52
RULE = {"recruitment_date": "2010-01-01", "records_end": "2022-01-01"}


def run_benchmarks(dense_epoch_seconds):
    for name, write, read, people, max_dense_epochs, max_gigabytes in (
        ("OMOP, 8 million rows of CSV", _write_omop, _read_omop, PEOPLE, 2, 3),
        ("MEDS, 8 million diagnoses", _write_meds, _read_meds, PEOPLE, 2, 3),
        ("Tensors, a Y of 3.6 GB", _write_tensors, read_tensors, TENSOR_PEOPLE, None, 1.2),
    ):
        (tenth_seconds, _), (full_seconds, peak) = (
            _measure_reader(write, read, person_count) for person_count in (people // 10, people)
        )
        yield f"{name}: DE", full_seconds / dense_epoch_seconds, max_dense_epochs
        yield f"{name}: GB", peak, max_gigabytes
        yield f"{name}: cost over a tenth's", full_seconds / tenth_seconds, 15


def _measure_reader(write, read, person_count):
    with TemporaryDirectory() as directory:
        run_in_subprocess(write, Path(directory), person_count)
        return run_in_subprocess(_time_reader, read, Path(directory))


def _time_reader(read, directory):
    start = process_time()
    read(directory)
    return process_time() - start, get_peak_gigabytes()


def _read_omop(directory):
    return read_omop(directory, **RULE)


def _read_meds(directory):
    return read_meds(directory, **RULE)


def _simulate_records(person_count):
    """Return 64-bit ids, births, codes, and each unsorted diagnosis's person, code and date."""
    rng, rows = np.random.default_rng(0), person_count * ROWS_PER_PERSON
    numbers = rng.permutation(20_000)[:ICD_CODES]
    codes = [f"{chr(ord('A') + k // 1000)}{k // 10 % 100:02}.{k % 10}" for k in numbers]
    return (
        rng.integers(-(2**63), 2**63, person_count),
        np.datetime64("1940-01-01") + rng.integers(0, 11_000, person_count),
        pa.array(codes),
        rng.integers(0, person_count, rows),
        (ICD_CODES * rng.random(rows) ** 3).astype(int),
        np.datetime64("1998-01-01") + rng.integers(0, 8700, rows),
    )


def _write_omop(directory, person_count):
    ids, born, codes, person, kind, day = _simulate_records(person_count)
    tables = {
        "person": {
            "person_id": ids,
            "gender_concept_id": np.where(ids % 2, 8507, 8532),
            "year_of_birth": born.astype("M8[Y]").astype(int) + 1970,
        },
        "observation_period": {
            "person_id": ids,
            "observation_period_start_date": np.full(person_count, np.datetime64("1998-01-01")),
            "observation_period_end_date": np.full(person_count, np.datetime64("2022-01-01")),
        },
        "condition_occurrence": {
            "condition_occurrence_id": np.arange(len(kind)),
            "person_id": ids[person],
            "condition_concept_id": 300_000 + kind,
            "condition_start_date": day,
            "condition_source_value": codes.take(kind),
            "condition_source_concept_id": 45_000_000 + kind,
        },
        "concept": {
            "concept_id": 45_000_000 + np.arange(ICD_CODES),
            "vocabulary_id": pa.repeat("ICD10CM", ICD_CODES),
            "concept_code": codes,
        },
        "death": {
            "person_id": ids[::10],
            "death_date": np.full(person_count // 10, np.datetime64("2021-12-01")),
        },
    }
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), directory / f"{name}.csv")


def _write_meds(directory, person_count):
    ids, born, codes, person, kind, day = _simulate_records(person_count)
    names = [f"ICD10CM/{code}" for code in codes.to_pylist()]
    names = pa.array([*names, "MEDS_BIRTH", "GENDER//F", "GENDER//M"])
    all_people = np.arange(person_count)
    person = np.concatenate([all_people, all_people, person])
    kind = np.concatenate([ICD_CODES + 1 + ids % 2, np.full(person_count, ICD_CODES), kind])
    day = np.concatenate([np.full(person_count, np.datetime64("NaT", "D")), born, day])
    (directory / "data").mkdir()
    order = np.lexsort((day.astype(int), person))
    starts = np.searchsorted(person[order], np.arange(1, SHARDS) * person_count // SHARDS)
    for shard, rows in enumerate(np.split(order, starts)):
        columns = {
            "subject_id": ids[person[rows]],
            "time": day[rows].astype("M8[us]"),
            "code": names.take(kind[rows]),
        }
        pyarrow.parquet.write_table(pa.table(columns), directory / "data" / f"{shard}.parquet")


def _write_tensors(directory, person_count):
    import torch

    from riskbench.cohorts.coding.phecodes import load_paper_diseases

    rng = np.random.default_rng(0)
    age = rng.integers(40, 70, person_count)
    last = np.minimum(age - 30 + 14, YEARS - 1)
    has_disease = (rng.random((person_count, DISEASES)) < 8 / DISEASES) & load_paper_diseases()[
        "sex"
    ].eq("both").to_numpy()
    e = np.where(has_disease, rng.integers(0, last[:, None] + 1, has_disease.shape), last[:, None])
    y = torch.zeros(person_count, DISEASES, YEARS)
    y[(*np.nonzero(has_disease), e[has_disease])] = 1
    tensors = {
        "Y_tensor": y,
        "E_matrix_corrected": e,
        "G_matrix": rng.normal(size=(person_count, 36)),
    }
    for name, cells in tensors.items():
        torch.save(torch.as_tensor(cells), directory / f"{name}.pt")
    pyarrow.csv.write_csv(pa.table({"age": age, "sex": age % 2}), directory / "covariates.csv")
