"""The seven-person sample gives one cohort in every header style, partition and file format."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from riskbench.cohorts.ukb import fields, read_ukb
from riskbench.core.errors import UserError
from tests.cohorts.ukb.exports import (
    CENSOR,
    SAMPLES,
    assert_same_cohort,
    compute_age,
    get_event_ages,
    read_sample,
)

LABELS = "rap_table_exporter_labels.csv"
LIST_COLUMNS = ["p6153_i0", "p6177_i0", "p20110_i0", "p41270"]
nan = np.nan
# Only the hesin tables have ICD-9 codes, which would move this default to 1981.
ICD10_START = {"scotland": "1996-04-01"}


@pytest.fixture(scope="module")
def sample_cohort():
    return read_ukb(SAMPLES / "rap_table_exporter_raw.csv", CENSOR)


def write_csv_file(table, path, **options):
    table.to_csv(path, index=False, **options)
    return path


def test_sample_people_match_expected_values(sample_cohort):
    birth_months = ["1948-03", "1961-11", "1941-07", "1966-02", "1952-09", "1957-12", "1944-05"]
    england, scotland, wales = "1997-01-01", "1996-04-01", "1998-01-01"
    dates = {
        "recruitment_age": read_sample()["p53_i0"],
        "start_age": [england, scotland, wales, england, england, wales, england],
        "end_age": [
            *("2023-03-31", "2022-08-31", "2015-03-09", "2023-03-31"),
            *("2012-05-31", "2022-05-31", "2021-01-17"),
        ],
    }
    expected = {
        **{
            key: [
                compute_age(day, f"{month}-15")
                for day, month in zip(days, birth_months, strict=True)
            ]
            for key, days in dates.items()
        },
        "sex": ["male", "female", "male", "female", "female", "male", "female"],
        "died": [False, False, True, False, False, False, True],
        "race": ["White", "White", "White", "Black", "Asian", nan, "White"],
        "sbp_mmhg": [146, 120, 161, nan, 133, 131, 152],
        "smoker": [0, 0, 1, nan, 0, 0, 0],
        "diabetes": [0, 0, 1, nan, 0, 0, 0],
        "statin": [0, 0, 1, nan, 0, 0, 1],
        "bp_treated": [1, 0, 1, nan, 0, 0, 0],
        "total_chol_mmoll": [5.91, 5.2, 4.38, nan, 6.44, 5.05, 7.02],
        "hdl_mmoll": [1.12, 1.74, 0.94, nan, nan, 1.31, 1.58],
        "creatinine_umoll": [84.2, 61, 112.7, nan, 58.8, 79.5, 66.3],
        "prs_cad": [1.21, -0.43, 0.65, nan, -1.37, 0.08, 0.92],
        "pc_2": [3.6, 4.2, 2.1, nan, -108.2, 1.9, 5],
        "family_history_ASCVD": [1, 0, nan, 0, 0, 0, 0],
        "family_history_Hard_ASCVD": [1, 0, nan, 0, 0, 0, 1],
        "family_history_Breast_Cancer": [0, 1, nan, 0, 0, 0, 0],
        "n_relatives": [nan, 1, nan, 0, 0, nan, 0],
    }
    actual = sample_cohort.people[list(expected)].fillna(nan)
    pd.testing.assert_frame_equal(actual, pd.DataFrame(expected), check_dtype=False, rtol=1e-12)
    assert not {"centre", "nation"} & set(sample_cohort.baseline_columns)


def test_sample_diagnoses_match_expected_values(sample_cohort):
    history = get_event_ages(sample_cohort, sample_cohort.diagnoses)
    onsets = get_event_ages(sample_cohort, sample_cohort.onsets)
    assert history["9000001", "I10"] == compute_age("2005-11-21", "1948-03-15")
    assert history["9000003", "M47"] == compute_age("2003-01-15", "1941-07-15")
    assert onsets["9000003", "Atrial_Fib"] == compute_age("2013-08-22", "1941-07-15")
    # V103 is a cycling accident, and C61 came after the Welsh records end.
    assert not {"9000004", "9000006"} & {eid for eid, _ in [*history, *onsets]}
    # G20 has no date, which must not shift the other dates. The stroke is prevalent.
    assert {name for eid, name in history if eid == "9000007"} == {"I63", "M81"}
    baseline_history = sample_cohort.history()
    assert ("9000007", "Stroke") in get_event_ages(sample_cohort, baseline_history.onsets)
    assert sample_cohort.source.dropped_counts["diagnoses with no date"] == 1
    assert sample_cohort.source.dropped_counts["diagnoses after the end of follow-up"] == 1


def test_sample_codes_map_to_phecodes(shared):
    maps = [shared / "cohorts" / "phecode12"]
    cohort = read_ukb(SAMPLES / LABELS, CENSOR, phecode_maps=maps, diseases="all", chapters="A-Z")
    history = get_event_ages(cohort, cohort.diagnoses)
    third_person_codes = {code[:3] for eid, code in history if eid == "9000003"}
    assert third_person_codes == {"250", "427", "428", "585", "721"}
    assert not any(code.startswith("174") for eid, code in history if eid == "9000006")


@pytest.mark.parametrize("name", [LABELS, "rap_extract_dataset.csv", "ukbconv.csv", "ukbconv.tab"])
def test_every_sample_gives_the_same_cohort(name, sample_cohort):
    cohort = read_ukb(SAMPLES / name, CENSOR)
    assert_same_cohort(cohort, sample_cohort)
    assert cohort.source.dropped_counts == sample_cohort.source.dropped_counts


def test_overlapping_samples_merge_without_conflict(sample_cohort):
    assert_same_cohort(read_ukb(SAMPLES, CENSOR, records_start=ICD10_START), sample_cohort)


@pytest.mark.parametrize("form", ["rap", "portal", "dx", "joined", "parquet"])
def test_the_hesin_tables_give_the_same_cohort(form, sample_cohort, tmp_path):
    write_csv_file(read_sample().filter(regex="^(?!p412)"), tmp_path / "participants.csv")
    tables = {name: read_sample(f"{name}.csv") for name in ("hesin", "hesin_diag")}
    if form == "joined":
        tables = {"both": tables["hesin"].merge(tables["hesin_diag"])}
    for name, table in tables.items():
        if form == "portal":
            table = table.replace(r"(\d{4})-(\d\d)-(\d\d)", r"\3/\2/\1", regex=True)
            write_csv_file(table, tmp_path / f"{name}.txt", sep="\t")
        elif form == "parquet":
            pd.read_csv(SAMPLES / f"{name}.csv").to_parquet(tmp_path / f"{name}.parquet")
        else:
            write_csv_file(
                table.add_prefix(f"{name}." * (form == "dx")), tmp_path / f"my_{name}.csv"
            )
    cohort = read_ukb(tmp_path, CENSOR, records_start=ICD10_START)
    assert_same_cohort(cohort, sample_cohort)
    assert cohort.source.dropped_counts == sample_cohort.source.dropped_counts


@pytest.mark.parametrize(
    ("eid", "pattern"),
    [
        ("userID", r"x\1_\2_\3"),
        ("eid", r"a_title_of_2_words_f\1_\2_\3"),
        ("eid", r"X\1.\2.\3"),
        ("n_eid", r"n_\1_\2_\3"),
        (" EID ", r" P\1_I\2_A\3 "),
    ],
)
def test_header_formats_in_any_column_order(eid, pattern, sample_cohort, tmp_path):
    table = read_sample("ukbconv.csv").rename(columns={"eid": eid})
    table = table.rename(columns=lambda name: re.sub(r"(\d+)-(\d+)\.(\d+)", pattern, name))
    assert_same_cohort(
        read_ukb(write_csv_file(table.iloc[::-1, ::-1], tmp_path / "x.csv"), CENSOR), sample_cohort
    )


@pytest.mark.parametrize("style", ["UKB-FORMAT", "FIELD-TITLE"])
def test_table_exporter_header_styles(style, sample_cohort, tmp_path):
    def format_header(name):
        field, instance, array = re.fullmatch(r"p(\d+)(?:_i(\d+))?(?:_a(\d+))?", name).groups()
        if style == "UKB-FORMAT":
            return f"{field}-{instance or 0}.{array or 0}"
        title = fields.BY_ID[int(field)].title.replace("PRS", "PRS for coronary artery disease")
        parts = [title, instance and f"Instance {instance}", array and f"Array {array}"]
        return " | ".join(filter(None, parts))

    table = read_sample(LABELS).set_index("eid").rename(columns=format_header)
    table.rename_axis("eid" if style == "UKB-FORMAT" else "Participant ID").to_csv(
        tmp_path / "x.csv"
    )
    assert_same_cohort(read_ukb(tmp_path, CENSOR), sample_cohort)


@pytest.mark.parametrize("name", ["rap_table_exporter_raw.csv", LABELS])
@pytest.mark.parametrize("write", [str, json.dumps, lambda items: str(np.array(items))])
def test_python_list_formats(name, write, sample_cohort, tmp_path):
    def format_list(cell):
        items = cell.split("|") if cell else []
        return write([int(item) if item.lstrip("-").isdigit() else item for item in items])

    table = read_sample(name)
    table[LIST_COLUMNS] = table[LIST_COLUMNS].map(format_list)
    assert_same_cohort(read_ukb(write_csv_file(table, tmp_path / "x.csv"), CENSOR), sample_cohort)


def test_typed_parquet_and_float_csv_columns(sample_cohort, tmp_path):
    table = pd.read_csv(SAMPLES / "ukbconv.csv", parse_dates=["53-0.0", "41280-0.1"])
    assert_same_cohort(
        read_ukb(write_csv_file(table, tmp_path / "floats.csv.gz"), CENSOR), sample_cohort
    )
    table.to_parquet(tmp_path / "wide.parquet")
    assert_same_cohort(read_ukb(tmp_path / "wide.parquet", CENSOR), sample_cohort)
    table = pd.read_csv(SAMPLES / "rap_extract_dataset.csv")
    for key in LIST_COLUMNS:
        table[f"participant.{key}"] = table[f"participant.{key}"].map(json.loads, "ignore")
    table.to_parquet(tmp_path / "lists.parquet")
    assert_same_cohort(read_ukb(tmp_path / "lists.parquet", CENSOR), sample_cohort)


def test_spreadsheet_formatted_csv(sample_cohort, tmp_path):
    table = read_sample(LABELS).replace({"Male": "M", "Female": "female", "Yes": "TRUE", "No": "n"})
    table = table.replace(r"^(-?\d+)\.(\d+)$", r"\1,\2", regex=True)
    table = table.replace(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", regex=True)
    text = table.rename(columns=str.upper).to_csv(index=False, sep=";", lineterminator="\r\n")
    (tmp_path / "x.csv").write_bytes(f"My export\r\n\r\n{text};;\r\n\r\n".encode("utf-8-sig"))
    assert_same_cohort(read_ukb(tmp_path, CENSOR), sample_cohort)


@pytest.mark.parametrize("seed", range(4))
def test_random_partition_into_files(seed, sample_cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("riskbench.io.table_files.BATCH_BYTES", 256)
    rng, table = np.random.default_rng(seed), read_sample("ukbconv.csv").set_index("eid")
    group = rng.integers(0, 3, table.shape[1])
    for part in range(3):
        columns = table.loc[:, group == part].sample(frac=1, random_state=seed + part)
        split_row = rng.integers(4, 6)
        columns[:split_row].to_csv(tmp_path / f"{part}a.csv")
        columns[split_row:].to_csv(tmp_path / f"{part}b.csv")
    assert_same_cohort(read_ukb(sorted(tmp_path.iterdir()), CENSOR), sample_cohort)


def test_directory_with_endpoints_and_unrelated_files(tmp_path):
    shutil.copy(SAMPLES / "ukbconv.tab", tmp_path)
    (tmp_path / "fields.txt").write_text("eid\np31\n")
    (tmp_path / "._ukbconv.tab").write_bytes(b"\xff\x00")
    (tmp_path / "imaging.csv").write_text("eid,p25010_i2\n9000001,50\n")
    (tmp_path / "endpoints.csv").write_text("endpoint,code\nMI,I21*\n")
    (tmp_path / "notes.xlsx").write_bytes(b"not a workbook")
    cohort = read_ukb(tmp_path, CENSOR)
    assert list(get_event_ages(cohort, cohort.onsets)) == [("9000001", "MI")]
    assert "No field was read from: imaging.csv, fields.txt, notes.xlsx." in cohort.source.notes
    assert set(cohort.source.hashes) == {"ukbconv.tab", "endpoints/endpoints.csv"}


@pytest.mark.parametrize(
    ("key", "cell", "field"),
    [("p30690_i0", "6", 30690), ("p41280_a1", "2001-01-01", 41280), ("p41270", "A00", 41270)],
)
def test_conflicting_files_are_rejected(key, cell, field, tmp_path):
    table = read_sample()
    write_csv_file(table, tmp_path / "old.csv")
    table.loc[0, key] = cell
    write_csv_file(table, tmp_path / "new.csv")
    with pytest.raises(UserError, match=f"disagree on field {field} .* 1 participant, .* 9000001"):
        read_ukb(tmp_path, CENSOR)


@pytest.mark.parametrize("other", ["ukbconv.csv", "hesin_diag.csv"])
def test_ids_from_another_application_are_rejected(other, tmp_path):
    write_csv_file(read_sample().drop(columns="p26227"), tmp_path / "main.csv")
    shutil.copy(SAMPLES / "hesin.csv", tmp_path)
    table = read_sample(other).filter(regex="eid|26227|ins_index|diag")
    write_csv_file(table.assign(eid=table["eid"].astype(int) + 5), tmp_path / "other.csv")
    with pytest.raises(UserError, match=r"other\.csv: only 2 of .* between applications"):
        read_ukb(tmp_path, CENSOR)
