"""Files of R, Stata, SAS and Excel, and compressed files, have the same meaning as plain CSV."""

import bz2
import gzip
import lzma
import re
import time
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import rdata

from riskbench import UserError
from riskbench.cohorts.auxiliary_files import read_withdrawn
from riskbench.cohorts.tables import read_tables
from riskbench.io import values
from riskbench.io.dates import parse_day_ordinals
from riskbench.io.r_objects import _convert_timestamps
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import read_header, read_table, require_file
from riskbench.io.table_search import find_table, make_absent_table_error

DATA_DIRECTORY = Path(__file__).parent / "data"
COMPRESSIONS = ("", ".gz", ".bz2", ".xz", ".zst", ".zip")
FORMATS = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".dta", ".rds")


def load_table(path, **options):
    return read_table(path, ["id", "sex", "date"], ParseOptions(**options))


def make_table(cells):
    return Table("x.csv", {"id": pa.array(cells)}, ParseOptions(), ",")


def get_strings(table, key):
    return values.normalize_strings(table[key]).to_pylist()


def get_dates(table, key):
    ordinals = parse_day_ordinals(table, [key])[key]
    return [None if np.isnan(day) else str(date.fromordinal(int(day))) for day in ordinals]


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def compress_file(path, suffix):
    if not suffix:
        return path
    content, compressed_path = path.read_bytes(), path.with_name(path.name + suffix)
    if suffix == ".zip":
        with zipfile.ZipFile(compressed_path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(path.name, content)
            archive.writestr(f"__MACOSX/._{path.name}", b"\0")
    elif suffix == ".zst":
        compressed_path.write_bytes(pa.compress(content, "zstd", asbytes=True))
    else:
        module = {".gz": gzip, ".bz2": bz2, ".xz": lzma}[suffix]
        compressed_path.write_bytes(module.compress(content))
    path.unlink()
    return compressed_path


@pytest.mark.parametrize(
    "name",
    [
        *("write_csv.csv", "write_csv2.csv", "write_table.txt", "write_table.tsv"),
        *("frame.rds", "version_2.rds", "frame.sas7bdat"),
    ],
)
def test_files_written_by_r_keep_their_values(name):
    table = load_table(DATA_DIRECTORY / name)
    assert list(table.columns) == ["id", "sex", "code", "date", "time", "died", "count", "bmi"]
    assert list(values.parse_ids(table)) == ["100000", "12000000", "1234567"]
    assert get_strings(table, "sex") == ["male", None, "female"]
    assert get_strings(table, "code") == ["008.5", None, "São Paulo"]
    assert get_dates(table, "date") == ["1950-03-04", "2010-12-31", None]
    assert get_dates(table, "time") == ["2010-07-01", None, "1969-12-31"]
    np.testing.assert_array_equal(values.parse_flags(table, "died"), [1, np.nan, 0])
    np.testing.assert_array_equal(values.parse_numbers(table, "count"), [1, np.nan, 3])
    np.testing.assert_array_equal(values.parse_numbers(table, "bmi"), [27.5, np.nan, 31.25])


def test_column_classes_of_r_packages_are_converted():
    table = load_table(DATA_DIRECTORY / "classes.rds")
    assert get_strings(table, "id") == [str(2**53 + 1), None, "7"]
    assert get_dates(table, "date") == ["1970-01-01", None, "2010-03-25"]
    assert get_strings(table, "sex") == ["female", "male", None]
    assert values.parse_numbers(table, "score").tolist() == [-1, 0, 1]
    with pytest.raises(UserError, match="R list or matrix"):
        values.parse_numbers(table, "nested")
    with pytest.raises(UserError, match="does not hold a data frame"):
        load_table(DATA_DIRECTORY / "list.rds")


@pytest.mark.parametrize(
    "text", ["id,sex,age\n1,F,50,5\n2,M,60,5\n", "id\tsex\n1\tF\t\n2\tM\t\n", "id\tsex\n7\tF\t1\n"]
)
def test_other_extra_cells_are_not_read_as_row_names(tmp_path, text):
    (tmp_path / "x.txt").write_text(text)
    with pytest.raises(UserError, match="without the header's"):
        load_table(tmp_path / "x.txt")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *[("1e+05", 100000), ("1e5", 100000), ("1,2e+07", 12000000), ("1.23e+08", 123000000)],
        *[("1.000001E+06", 1000001), ("1.000000000000000000e+05", 100000), ("-2e+05", -200000)],
    ],
)
def test_exact_scientific_ids_equal_their_integers(cell, expected):
    assert list(values.parse_ids(make_table([cell, str(expected)]))) == [str(expected)] * 2


@pytest.mark.parametrize(
    "cell", ["1.23457E+11", "1.20E+07", "1E+11", "1.23e+07", "1.20e+08", "1e+15", "1.55e+01"]
)
def test_rounded_scientific_ids_are_rejected(cell):
    with pytest.raises(UserError, match="lost digits"):
        values.parse_ids(make_table([cell, "7"]))


def test_hexadecimal_ids_are_not_expanded():
    assert list(values.parse_ids(make_table(["1e5", "1f5"]))) == ["1e5", "1f5"]


@pytest.mark.parametrize("code", [".", ".a", ".z", ".B", "._", "A", "_"])
def test_special_missing_values_are_missing(code):
    numbers = values.parse_numbers(make_table(["27.5", code]), "id")
    np.testing.assert_array_equal(numbers, [27.5, np.nan])
    assert get_dates(make_table(["25MAR2010", code]), "id") == ["2010-03-25", None]


def test_letters_among_coded_levels_are_not_missing():
    with pytest.raises(UserError, match="'A'"):
        values.parse_numbers(make_table(["1", "2", "A"]), "id")


def test_stata_labels_dates_and_floats_keep_their_meaning(tmp_path):
    days = pd.to_datetime(["1950-03-04", "2010-03-25"])
    frame = pd.DataFrame(
        {
            "id": np.float32([2**24 + 2, 1]),
            "sex": [2, 1],
            "code": np.float32([411.2, 250]),
            "count": np.int8([3, 77]),
            **dict.fromkeys(("date", "time", "month", "year"), days),
        }
    )
    path = tmp_path / "x.dta"
    frame.to_stata(
        path,
        write_index=False,
        convert_dates={"date": "td", "time": "tc", "month": "tm", "year": "ty"},
        value_labels={"sex": {1: "Male", 2: "Female"}},
        time_stamp=datetime(2020, 1, 1),
    )
    content = path.read_bytes()
    offset = content.rindex(bytes([77]), 0, content.rindex(b"sex"))
    path.write_bytes(content[:offset] + bytes([102]) + content[offset + 1 :])  # .a
    table = load_table(path)
    assert get_strings(table, "sex") == ["Female", "Male"]
    assert get_strings(table, "code") == ["411.2", "250"]
    assert get_strings(table, "count") == ["3", None]
    assert get_strings(table, "year") == ["1950", "2010"]
    assert get_dates(table, "date") == get_dates(table, "time") == ["1950-03-04", "2010-03-25"]
    with pytest.raises(UserError, match="other than a full date"):
        get_dates(table, "month")
    with pytest.raises(UserError, match="lost digits"):
        values.parse_ids(table)


def test_workbook_table_is_located_by_its_header(tmp_path):
    rows = [
        *(["Export of March"], [], [None, "ID", "Date", "bmi"]),
        *([None, "007", datetime(2010, 3, 25, 9), 1.234], [], [None, 8, "26/03/2010", "NA"]),
    ]
    path = write_workbook(tmp_path / "x.xlsx", notes=[["See the next sheet"]], data=rows)
    table = load_table(path, decimal="comma")
    assert read_header(path, ["id"]) == ["ID", "Date", "bmi"]
    assert list(values.parse_ids(table)) == ["007", "8"]
    assert get_dates(table, "date") == ["2010-03-25", "2010-03-26"]
    np.testing.assert_array_equal(values.parse_numbers(table, "bmi"), [1.234, np.nan])


def test_saved_formula_results_are_read(tmp_path):
    rows = [["id", "bmi"], [1, "=A2"], [2, "=A3"]]
    source_path = write_workbook(tmp_path / "source.xlsx", data=rows, notes=[["Total", "=1+1"]])
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(tmp_path / "x.xlsx", "w") as copy:
        for name in source.namelist():
            content = re.sub(
                rb"<f>A2</f><v ?(/>|></v>)", b"<f>A2</f><v>27.5</v>", source.read(name)
            )
            copy.writestr(name, content.replace(b'<c r="B3"', b'<c r="B3" t="str"'))
    assert get_strings(load_table(tmp_path / "x.xlsx"), "bmi") == ["27.5", None]


@pytest.mark.parametrize(
    ("writer_zone", "clock_times"),
    [
        *((zone, ("00:00", "00:00")) for zone in ("Europe/London", "Asia/Kolkata")),
        *((zone, ("00:00", "00:00")) for zone in ("Australia/Sydney", "America/Los_Angeles")),
        ("UTC", ("23:30", "08:30")),
        ("UTC", ("12:00", "12:00")),
    ],
)
def test_r_timestamps_without_a_zone_ignore_the_local_zone(monkeypatch, writer_zone, clock_times):
    expected = [date(1950, 1, 4), date(2010, 7, 1)]
    seconds = [
        pd.Timestamp(f"{day} {clock_time}", tz=writer_zone).timestamp()
        for day, clock_time in zip(expected, clock_times, strict=True)
    ]
    for local_zone in ("WEST+11", "EAST-13"):
        with monkeypatch.context() as patch:
            patch.setenv("TZ", local_zone)
            time.tzset()
            dates = _convert_timestamps(pa.array([*seconds, None]), "").to_pylist()
        time.tzset()
        assert dates == [*expected, None]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({}, "is empty"),
        ({"a": [["id"], [1]], "b": [["id"], [2]]}, "more than one sheet.*a, b"),
        ({"a": [["id"], [1234567890123450]]}, "lost digits"),
        ({"a": [["id", "died"], [1, 0], [2, "=A2"]]}, "sheet 'a'.*without a saved result: B3"),
        ({"a": [["id", "date"], [1, date(2010, 3, 4)], [2, "25/03/2010"]]}, "swapped"),
    ],
)
def test_ambiguous_workbooks_are_rejected(tmp_path, sheets, message):
    with pytest.raises(UserError, match=message):
        values.parse_ids(load_table(write_workbook(tmp_path / "x.xlsx", **sheets)))


@pytest.mark.parametrize(
    "suffix",
    [".xlsx", ".dta", ".sas7bdat", ".rds", ".xls", *(f".csv{s}" for s in COMPRESSIONS[1:])],
)
def test_corrupt_files_are_named(tmp_path, suffix):
    (path := tmp_path / f"x{suffix}").write_bytes(b"PK,id\n1,F\n" * 40)
    with pytest.raises(UserError, match=path.name):
        load_table(path)


@pytest.mark.parametrize("suffix", COMPRESSIONS[1:])
def test_truncated_compressed_files_are_rejected(tmp_path, suffix):
    (tmp_path / "x.csv").write_text("id\n" + "\n".join(map(str, range(3000))))
    path = compress_file(tmp_path / "x.csv", suffix)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match="cannot be read"):
        load_table(path)


def test_withdrawn_ids_are_read_from_every_format(tmp_path):
    ids = [100000, 12000000, 1234567]
    (tmp_path / "w.txt").write_text("\n".join(map(str, ids)))
    pd.DataFrame({"eid": ids}).to_stata(tmp_path / "w.dta", write_index=False)
    for path in [
        *(DATA_DIRECTORY / name for name in ("ids.rds", "ids.csv", "ids.txt")),
        compress_file(tmp_path / "w.txt", ".xz"),
        write_workbook(tmp_path / "w.xlsx", a=[[number] for number in ids]),
        tmp_path / "w.dta",
    ]:
        assert read_withdrawn(path)[0] == set(map(str, ids)), path


def test_text_table_takes_precedence_over_its_source_file(tmp_path):
    for name in ("people.xlsx", "people.csv", "people.csv.zip", "codes.dta", "codes.rds"):
        (tmp_path / name).touch()
    assert find_table(tmp_path, "people") == tmp_path / "people.csv"
    with pytest.raises(UserError, match="more than one codes table"):
        find_table(tmp_path, "codes")


@pytest.mark.parametrize("name", ["diagnosis.csv", "Diagnoses.xls", "hes_diagnoses_2024.csv"])
def test_absent_table_error_names_a_similar_file(tmp_path, name):
    (tmp_path / name).touch()
    (tmp_path / "people.csv").touch()
    expected = f"Found a similar name: {name}."
    assert expected in str(make_absent_table_error(tmp_path, "diagnoses"))
    with pytest.raises(UserError, match=expected):
        require_file("cohort.join", tmp_path / "diagnoses.csv")


@pytest.mark.parametrize("id_count", [1, 50, 60_000])
def test_integer_ids_are_encoded_in_order_of_appearance(id_count):
    ids = np.random.default_rng(0).integers(-7, id_count - 7, 100_000)
    cells, (expected_codes, expected_ids) = values.parse_ids(make_table(ids)), pd.factorize(ids)
    np.testing.assert_array_equal(cells.codes, expected_codes)
    assert list(cells.categories) == list(map(str, expected_ids))


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def format_column(rng, name, cells, decimal_mark):
    """Return `cells` as text in a random accepted spelling."""
    if name == "id":
        formats = ["{}", "{}.0", "{:.9e}", " {} "]
        return [choose_item(rng, formats).format(cell) for cell in cells]
    if name in ("sex", "died"):
        spellings = {
            "female": ["F", "female", "Woman"],
            "male": ["m", "MALE", "man"],
            True: ["yes", "TRUE", "1", "Y"],
            False: ["No", "false", "0", "n"],
        }
        return [choose_item(rng, spellings[cell]) for cell in cells]
    if name.endswith("date"):
        formats = ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%d%b%Y", "%B %d, %Y", "%Y-%m-%d 13:05:00"]
        return list(cells.dt.strftime(choose_item(rng, formats)))
    if name == "bmi":
        missing = choose_item(rng, ["", "NA", ".", ".a", ".Z", "A", "NULL", "#N/A"])
        return [missing if np.isnan(x) else str(x).replace(".", decimal_mark) for x in cells]
    return list(cells)


def write_random_spelling(rng, frame, path):
    """Write `frame` in the format of `path`, with random spellings, layout and compression."""
    delimiter = {".csv": choose_item(rng, ",;"), ".tsv": "\t"}.get(path.suffix, "|")
    is_text = path.suffix in FORMATS[:3]
    frame = frame.sample(frac=1, random_state=rng).reset_index(drop=True)
    for name in frame:
        if is_text or rng.random() < 0.5 or (path.suffix == ".rds" and name.endswith("date")):
            mark = "," if is_text and delimiter == ";" else "."
            frame[name] = pd.Series(format_column(rng, name, frame[name], mark), dtype=object)
    frame = frame[rng.permutation(frame.columns)]
    frame = frame.rename(columns=choose_item(rng, [str.lower, str.upper, str.title]))
    if is_text:
        text = frame.to_csv(sep=delimiter, index=rng.random() < 0.5, quoting=int(rng.integers(2)))
        text = choose_item(rng, ["", "\ufeff", "Exported table\n\n"]) + text + "\n"
        path.write_text(text, encoding="utf-8", newline=choose_item(rng, ["\n", "\r\n"]))
    elif path.suffix == ".xlsx":
        frame.to_excel(path, startrow=int(rng.integers(3)), index=rng.random() < 0.5)
    elif path.suffix == ".dta":
        frame.to_stata(path, write_index=False, version=choose_item(rng, [114, 117, 118]))
    elif path.suffix == ".rds":
        text_columns = frame.select_dtypes(object).columns
        rdata.write_rds(path, frame.astype(dict.fromkeys(text_columns, "string")))
    else:
        frame.to_parquet(path)
        return
    compress_file(path, choose_item(rng, COMPRESSIONS))


@pytest.mark.parametrize("seed", range(28))
def test_random_cohort_is_read_back_from_random_spellings(tmp_path, seed):
    rng, person_count, row_count = np.random.default_rng(seed), 12, 40
    birth = pd.Timestamp("1945-01-01") + pd.to_timedelta(rng.integers(0, 7000, person_count), "D")
    recruitment_days = rng.integers(16_000, 20_000, person_count)
    people = pd.DataFrame(
        {
            "id": (rng.permutation(80)[:person_count] + 10) * 100_000,
            "sex": rng.choice(["female", "male"], person_count),
            "birth_date": birth,
            "recruitment_date": birth + pd.to_timedelta(recruitment_days, "D"),
            "end_date": birth + pd.to_timedelta(recruitment_days + 3000, "D"),
            "died": rng.random(person_count) < 0.3,
            "bmi": np.where(np.arange(person_count) < 2, np.nan, rng.normal(27, 2, 12).round(2)),
        }
    )
    person, days = rng.integers(0, person_count, row_count), rng.integers(9000, 19_000, row_count)
    diagnoses = pd.DataFrame(
        {
            "id": people["id"].to_numpy()[person],
            "code": rng.choice(["008.5", "250.2", "401.1", "411.2"], row_count),
            "date": birth[person] + pd.to_timedelta(days, "D"),
        }
    )
    write_random_spelling(rng, people, tmp_path / f"people{FORMATS[seed % len(FORMATS)]}")
    write_random_spelling(rng, diagnoses, tmp_path / f"diagnoses{FORMATS[seed // 4]}")

    cohort = read_tables(tmp_path)
    expected = people.assign(
        id=people["id"].astype(str),
        recruitment_age=recruitment_days / 365.25,
        end_age=(recruitment_days + 3000) / 365.25,
    ).sort_values("id")
    for name in ("id", "sex", "died"):
        assert cohort.people[name].tolist() == expected[name].tolist()
    for name in ("recruitment_age", "end_age", "bmi"):
        np.testing.assert_allclose(cohort.people[name], expected[name], rtol=1e-6)
    events, ids = cohort.diagnoses, cohort.people["id"].tolist()
    first_ages = {
        (int(ids[index]), events.names[code_index]): age
        for index, code_index, age in zip(events.person, events.kind, events.age, strict=True)
    }
    expected_ages = diagnoses.assign(age=days / 365.25).groupby(["id", "code"])["age"].min()
    assert first_ages == pytest.approx(expected_ages.to_dict())
