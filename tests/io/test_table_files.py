"""Format variants of a file give the same cohort, or an error that names the cause."""

import gzip
import hashlib
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskbench import UserError
from riskbench.cohorts.tables import read_tables
from riskbench.io import table_files
from riskbench.io.dates import parse_day_ordinals
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import read_batches, read_header, read_table
from riskbench.io.values import parse_numbers

PEOPLE = """id,sex,recruitment_age,end_age,died,bmi
9007199254740993,female,50.5,60.25,no,27.5
9007199254740992,male,61.5,70.5,yes,
"""
DIAGNOSES = """id,code,age
9007199254740993,008.5,40.5
9007199254740993,411.2,55.5
9007199254740992,250,65.5
"""


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "people.csv").write_text(PEOPLE)
    (tmp_path / "diagnoses.csv").write_text(DIAGNOSES)
    return tmp_path


def assert_equals_sample(cohort):
    assert cohort.people.fillna(-1).to_dict("list") == {
        "id": ["9007199254740992", "9007199254740993"],
        "sex": ["male", "female"],
        "recruitment_age": [61.5, 50.5],
        "start_age": [-1, -1],
        "end_age": [70.5, 60.25],
        "died": [True, False],
        "bmi": [-1, 27.5],
    }
    assert cohort.diagnoses.names == ("008.5", "250", "411.2")
    assert cohort.diagnoses.person.tolist() == [1, 0, 1]
    assert cohort.diagnoses.age.tolist() == [40.5, 65.5, 55.5]
    assert not cohort.source.dropped_counts


FORMAT_VARIANTS = {
    "clean": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals and spaces": lambda text: text.upper().replace("_", " "),
    "empty rows": lambda text: text.replace("\n", "\n\n , ,\n,,,,,\n"),
    "title": lambda text: "Export, March 2024\n\n" + text,
    "padding": lambda text: text.replace(",", " , "),
    "quotes after spaces": lambda text: text.replace(",008.5,40.5", ', "008.5", "40.5"'),
    "codes kept as text by a formula": lambda text: text.replace("008.5", '"=""008.5"""'),
    "NA": lambda text: text.replace(",\n", ",NA\n"),
    "unnamed column": lambda text: text.replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_the_same_cohort(tmp_path, variant):
    (tmp_path / "people.csv").write_bytes(FORMAT_VARIANTS[variant](PEOPLE).encode())
    (tmp_path / "Diagnoses.tsv.gz").write_bytes(
        gzip.compress(FORMAT_VARIANTS[variant](DIAGNOSES).encode())
    )
    assert_equals_sample(read_tables(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["sites.csv", "sites.csv.gz"])
def test_stated_encoding_is_decoded_across_batches(tmp_path, monkeypatch, name, encoding):
    monkeypatch.setattr(table_files, "BATCH_BYTES", 63)
    content = ("Données €\r\nid;région\r\n" + "007;Côte €\r\n" * 50).encode(encoding)
    (path := tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)
    assert read_header(path, ["id"], encoding) == ["id", "région"]
    table = read_table(path, ["id"], ParseOptions(encoding=encoding))
    assert table["id"].to_pylist() == ["007"] * 50
    assert table["région"].to_pylist() == ["Côte €"] * 50


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("valid_row_count", [0, 500])
def test_decoding_error_names_file_and_setting(tmp_path, monkeypatch, encoding, valid_row_count):
    monkeypatch.setattr(table_files, "MAX_HEADER_BYTES", 64)
    monkeypatch.setattr(table_files, "BATCH_BYTES", 64)
    (path := tmp_path / "sites.csv").write_bytes(
        b"id,site\n" + b"1,a\n" * valid_row_count + b"2,\x81\n"
    )
    with pytest.raises(UserError, match=rf"sites\.csv is not .*cohort\.encoding={encoding}"):
        read_table(path, ["id"], ParseOptions(encoding=encoding))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_undecodable_invalid_row_names_the_setting(tmp_path):
    (path := tmp_path / "sites.csv").write_bytes(b"id,site\n" + b"1,a\n" * 60 + b"R\xe9sum\xe9\n")
    with pytest.raises(UserError, match=r"sites\.csv is not .*cohort\.encoding=utf-8"):
        read_table(path, ["id"], ParseOptions(encoding="utf-8"))


def test_decoding_error_omits_the_setting_where_it_does_not_apply(tmp_path):
    (path := tmp_path / "risks.csv").write_bytes(b"id\n\xe9\n")
    with pytest.raises(UserError, match=r"risks\.csv is not UTF-8 text\. Save it as CSV UTF-8"):
        read_table(path, ["id"], ParseOptions())


@pytest.mark.parametrize("encoding", ["ansi-ish", "hex", "", 1252])
def test_invalid_encoding_is_rejected(encoding):
    with pytest.raises(UserError, match=rf"cohort\.encoding must be .* not {encoding!r}"):
        ParseOptions(encoding=encoding)


def test_cohort_encoding_applies_to_every_input_file(tmp_path):
    contents = {
        "people.csv": "id,sex,recruitment_age,end_age,died\né,F,50,60,no\n",
        "diagnoses.csv": "id,code,age,vocabulary\né,I10,55,ICD10\n",
        "endpoints.csv": "endpoint,code\nHypertonie,401.1\n",
        "map.csv": "icd10,phecode\nI10,401.1\n",
        "diseases.csv": "phecode\n401.1\n",
        "pcs.eigenvec": "é é 0.25\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content, encoding="utf-16")
    cohort = read_tables(
        tmp_path,
        encoding="utf-16",
        phecode_maps=[tmp_path / "map.csv"],
        diseases=tmp_path / "diseases.csv",
        join=[tmp_path / "pcs.eigenvec"],
    )
    assert cohort.people[["id", "pc_1"]].to_numpy().tolist() == [["é", 0.25]]
    assert cohort.diagnoses.names == ("401.1",)
    with pytest.raises(UserError, match=r"\.csv is not UTF-8 text \(cohort\.encoding=utf-8\)"):
        read_tables(tmp_path)


@pytest.mark.parametrize("code_type", [float, "category"])
def test_parquet_with_numeric_codes_and_an_index(tmp_path, code_type):
    pd.read_csv(io.StringIO(PEOPLE), index_col="id").to_parquet(tmp_path / "people.parquet")
    diagnoses = pd.read_csv(io.StringIO(DIAGNOSES)).astype({"code": code_type})
    diagnoses.to_parquet(tmp_path / "diagnoses.parquet", row_group_size=2)
    assert_equals_sample(read_tables(tmp_path))


def test_ids_written_as_floats_still_match(directory):
    (directory / "people.csv").write_text(PEOPLE.replace("900719925474099", ""))
    (directory / "diagnoses.csv").write_text("id,code,age\n3.0,A,55\n,A,55\n")
    assert read_tables(directory).diagnoses.person.tolist() == [1]


def test_each_file_is_hashed(directory):
    assert read_tables(directory).source.hashes == {
        name: hashlib.sha256((directory / name).read_bytes()).hexdigest()
        for name in ("people.csv", "diagnoses.csv")
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("people.parquet", b"", "more than one people table: people.csv and people.parquet"),
        ("people.csv", b"", "people.csv is empty"),
        ("people.csv", PEOPLE.encode("utf-16"), "people.csv is not UTF-8"),
        ("people.csv", PEOPLE.replace("id", "eid").encode(), "no column 'id'.*: eid, sex"),
        ("people.csv", PEOPLE.encode()[:-9], "1 row without the header's 6 cells"),
        ("people.csv", PEOPLE.replace("27.5", '"27.5').encode(), "quote.*is not closed"),
        ("endpoints.parquet", b"endpoint,code", "endpoints.parquet cannot be read"),
        ("endpoints.xlsx", b"", "endpoints.xlsx cannot be read"),
        ("endpoints.xls", b"", "endpoints.xls would not be read"),
    ],
)
def test_unreadable_files_are_named(directory, name, content, message):
    (directory / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_tables(directory)


def test_missing_files_and_unknown_settings_are_named(directory):
    with pytest.raises(UserError, match=r"cohort\.date_order must be one of dmy, mdy"):
        read_tables(directory, date_order="ymd")
    with pytest.raises(UserError, match=r"cohort\.path=.*absent is not a directory"):
        read_tables(directory / "absent")
    (directory / "diagnoses.csv").unlink()
    with pytest.raises(UserError, match="has no diagnoses table"):
        read_tables(directory)


def make_table(cells, delimiter=",", **parse_options):
    table = Table.from_frame("x.csv", pd.DataFrame({"x": cells}), ParseOptions(**parse_options))
    return Table(table.name, table.columns, table.parse_options, delimiter)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (make_table(["1.234", "−2e1", "n/a"]), [1.234, -20, np.nan]),
        (make_table(["1,234", "1,234.5"]), [1234, 1234.5]),
        (make_table(["1,234", "0,5"]), [1.234, 0.5]),
        (make_table(["1,234"], ";"), [1.234]),
        (make_table(["1.234", "0.5"], ";"), [1.234, 0.5]),
        (make_table(["1.234", "1\xa0250,5"], ";"), [1234, 1250.5]),
        (make_table(["1.234"], ";", decimal="point"), [1.234]),
        (make_table(["1.234"], ";", decimal="comma"), [1234]),
    ],
)
def test_decimal_and_thousands_separators_are_parsed(table, expected):
    np.testing.assert_array_equal(parse_numbers(table, "x"), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_table(["1.234", "7"], ";"), "cohort.decimal=point or cohort.decimal=comma"),
        (make_table(["1,234", "7"]), "cohort.decimal=point or cohort.decimal=comma"),
        (make_table(["27.412", "27,5"]), "cohort.decimal=point or cohort.decimal=comma"),
        (make_table(["1,5", "2,5", "3.5"], ";"), "finite number, such as '3.5'"),
    ],
)
def test_ambiguous_numbers_are_rejected(table, message):
    with pytest.raises(UserError, match=message):
        parse_numbers(table, "x")


@pytest.mark.parametrize(
    "cell",
    [
        *("2010-03-25", "2010/3/25", "20100325", 20100325, "2010-03-25T23:59:00+01:00"),
        *("25/03/2010", "25.3.2010 08:00", "3/25/2010 8:00 PM", "25MAR2010:08:00:00"),
        *("25th March 2010", "Thu, Mar 25, 2010"),
    ],
)
def test_date_formats_give_the_same_ordinal(cell):
    assert parse_day_ordinals(make_table([cell]), ["x"])["x"].tolist() == [
        pd.Timestamp(2010, 3, 25).toordinal()
    ]


@pytest.mark.parametrize(
    ("table", "month"),
    [
        (make_table(["03/04/2010"], date_order="dmy"), 4),
        (make_table(["03/04/2010"], date_order="mdy"), 3),
        (make_table(["03/04/2010", "13/04/2010"]), 4),
        (make_table(["03/04/2010", "04/13/2010"]), 3),
    ],
)
def test_date_order_comes_from_the_setting_or_from_other_dates(table, month):
    assert pd.Timestamp.fromordinal(int(parse_day_ordinals(table, ["x"])["x"][0])).month == month


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2010"], "cohort.date_order=dmy or cohort.date_order=mdy"),
        (["13/04/2010", "04/13/2010"], "where other dates have the day first"),
        *(
            ([cell], "a full date")
            for cell in ("25/03/10", "2010-02-30", "40262", "2010", "2010-03")
        ),
    ],
)
def test_ambiguous_dates_are_rejected(cells, message):
    with pytest.raises(UserError, match=message):
        parse_day_ordinals(make_table(cells), ["x"])


@pytest.mark.parametrize("name", ["wide.csv", "wide.tab", "wide.txt.gz", "wide.parquet"])
def test_columns_are_selected_from_a_wide_file(tmp_path, name):
    headers = ["f.eid", *(f"participant.p41280_i0_a{number}" for number in range(6000))]
    cells = np.arange(3 * len(headers)).reshape(3, -1).astype(str)
    path = tmp_path / name
    if name.endswith("parquet"):
        pq.write_table(pa.table(list(cells.T), headers), path)
    else:
        text = "\n".join(("," if "csv" in name else "\t").join(row) for row in [headers, *cells])
        path.write_bytes(gzip.compress(text.encode()) if "gz" in name else text.encode())
    assert read_header(path, ["f.eid"]) == headers
    for selector in (["F.EID", headers[8], "absent"], lambda name: name.endswith(("eid", "_a7"))):
        table = read_table(path, ["f.eid"], ParseOptions(), selector)
        actual = {key: column.to_pylist() for key, column in table.columns.items()}
        assert actual == {"f.eid": list(cells[:, 0]), headers[8]: list(cells[:, 8])}


def test_batches_cover_all_rows_and_detect_an_invalid_last_row(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "BATCH_BYTES", 64)
    text = "id,note\n" + "".join(f'{number},"a\nb"\n' for number in range(100))
    (path := tmp_path / "long.csv").write_text(text)
    batches = list(read_batches(path, ["id"], ParseOptions(), ["id"]))
    assert len(batches) > 5
    assert [int(id_) for batch in batches for id_ in batch["id"].to_pylist()] == list(range(100))
    path.write_text(text + "Total\n")
    with pytest.raises(UserError, match="1 row without the header's 2 cells"):
        list(read_batches(path, ["id"], ParseOptions(), ["id"]))


@pytest.mark.parametrize("text", ['id\tname\n1\t"a\n2\tb\n', '"id"\t"name"\n"1"\t"""a"\n2\tb\n'])
def test_bare_tabs_disables_quoting_unless_the_header_is_quoted(tmp_path, text):
    (path := tmp_path / "concept.csv").write_text(text)
    (table,) = read_batches(path, ["id"], ParseOptions(), bare_tabs=True)
    assert table["name"].to_pylist() == ['"a', "b"]
