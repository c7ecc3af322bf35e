"""Compaction and concatenation of row batches preserve every cell's value."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from riskbench.cohorts.coding.first_occurrences import find_first_occurrences
from riskbench.cohorts.tables import read_tables
from riskbench.core.errors import UserError
from riskbench.io import table_files, values
from riskbench.io.row_batches import compact_batch, concatenate_batches
from riskbench.io.table import ParseOptions, Table
from tests.cohorts.ehr.databases import get_history, write_tables


def make_batch(**columns):
    return Table("batch", {key: pa.array(cells) for key, cells in columns.items()}, ParseOptions())


@pytest.mark.parametrize(
    "irregular_id", ["007", "-07", "-0", "0x1f", "+7", "1E3", "a7", str(2**64), " 8 "]
)
def test_id_text_is_preserved_in_every_batch(irregular_id):
    batches = [["0", "7", "-31"], ["31", irregular_id], [str(-(2**63))]]
    table = concatenate_batches(compact_batch(make_batch(id=cells)) for cells in batches)
    assert list(values.parse_ids(table)) == [cell.strip() for cells in batches for cell in cells]


def test_concatenation_widens_dictionary_indices():
    names = [f"C{number}" for number in range(200)]
    table = concatenate_batches(
        make_batch(code=pd.Categorical(names[start : start + 100])) for start in (0, 100)
    )
    assert list(values.to_categorical(table["code"])) == names


def test_result_is_independent_of_batch_size(tmp_path, monkeypatch):
    """Each column can be cast in all batches but one."""
    ids = [*map(str, range(1, 40)), "007"]
    people = pd.DataFrame({"id": ids, "sex": "F", "birth_date": "1950-01-25", "died": "no"})
    people = people.assign(recruitment_age=50, end_age=70, bmi=[*map(str, range(20, 59)), " 21.5"])
    people.loc[5, ["birth_date", "bmi"]] = "25/01/1950", "n/a"
    dates = [*["2001-01-25"] * 39, "25JAN2002"]
    write_tables(
        tmp_path, people=people, diagnoses=pd.DataFrame({"id": ids, "code": "a", "date": dates})
    )
    single_batch = read_tables(tmp_path)
    monkeypatch.setattr(table_files, "BATCH_BYTES", 128)
    multiple_batches = read_tables(tmp_path)
    pd.testing.assert_frame_equal(multiple_batches.people, single_batch.people)
    assert get_history(multiple_batches) == get_history(single_batch)
    assert get_history(single_batch)["007", "a"] == pytest.approx(52, abs=0.01)
    assert single_batch.people["bmi"].sum() == sum(range(20, 59)) - 25 + 21.5


def test_a_row_of_missing_cells_is_an_empty_row(tmp_path):
    path = write_tables(tmp_path, people=["id,bmi", "1,NA", "NA,NA", "2,30"]) / "people.csv"
    table = table_files.read_table(path, ["id"], ParseOptions())
    assert {key: table[key].to_pylist() for key in table.columns} == {
        "id": ["1", "2"],
        "bmi": [None, "30"],
    }


def test_diagnoses_with_no_rows_are_refused_unless_predicting(tmp_path):
    people = ["id,sex,recruitment_age,end_age,died", "1,F,50,60,no"]
    write_tables(
        tmp_path, people=people, diagnoses=["id,code,age"], endpoints=["endpoint,code", "A,a"]
    )
    with pytest.raises(UserError, match=r"diagnoses\.csv .*has no rows"):
        read_tables(tmp_path)
    assert len(read_tables(tmp_path, to_predict=True)) == 1


@pytest.mark.parametrize("person_count", [7, 2**58])
@pytest.mark.parametrize("row_count", [0, 1, 300])
def test_earliest_selects_minimum_age_per_person_and_code(row_count, person_count):
    rng = np.random.default_rng(row_count)
    person = rng.integers(0, 7, row_count)
    kind = rng.integers(0, 9, row_count)
    age = rng.random(row_count)
    inputs = person.copy(), kind.copy(), age.copy()
    first = find_first_occurrences(person_count, (), *inputs)
    expected = pd.Series(age).groupby([kind, person]).min()
    assert list(zip(first.kind, first.person, strict=True)) == list(expected.index)
    assert first.age.tolist() == expected.tolist()
    np.testing.assert_array_equal(inputs, (person, kind, age))


def test_repetitive_parquet_strings_are_not_decoded(tmp_path, monkeypatch):
    codes = ["I10", None, " I10", "E11"] * 500 + ["C50"] * 1000
    frame = pd.DataFrame({"id": [f"person {index}" for index in range(3000)], "code": codes})
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=1000)
    monkeypatch.setattr(table_files, "BATCH_CELLS", 1400)
    table = table_files.read_table(tmp_path / "x.parquet", (), ParseOptions())
    assert pa.types.is_dictionary(table["code"].type)
    assert not pa.types.is_dictionary(table["id"].type)
    assert values.normalize_strings(table["code"]).to_pylist() == [
        code and code.strip() for code in codes
    ]
