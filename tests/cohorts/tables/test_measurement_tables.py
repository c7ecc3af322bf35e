"""The measurements table: parsing, exclusions by reason and name, files and saved tables."""

import json

import numpy as np
import pandas as pd
import pytest

from riskbench import CohortSource, UserError
from riskbench.cache.digest import compute_cohort_digest
from riskbench.cohorts.simulated import simulate
from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.cohorts.tables.saving import save_tables
from riskbench.io import limits

PEOPLE = pd.DataFrame(
    {
        "id": ["007", "1", "2"],
        "sex": ["female", "male", None],
        "recruitment_age": 50.25,
        "end_age": 70.5,
        "died": [0, 1, 0],
    }
)
DIAGNOSES = pd.DataFrame({"id": ["1"], "code": ["ill"], "age": [55.5]})
COLUMNS = ["id", "name", "value", "age", "unit"]


def build_cohort(*rows, people=PEOPLE, diagnoses=DIAGNOSES, columns=COLUMNS, **settings):
    table = pd.DataFrame(rows, columns=columns[: len(rows[0])])
    return from_tables(people, diagnoses, measurements=table, **settings)


def make_series(name, cells, unit=()):
    return [("1", name, cell, 40.5 + index / 4, *unit) for index, cell in enumerate(cells)]


def list_entries(cohort):
    table = cohort.measurements
    ids, names = cohort.people["id"].to_numpy()[table.person], np.array(table.names)[table.kind]
    return list(zip(ids, names, table.value, table.age, strict=True))


def get_exclusions(cohort):
    counts = cohort.source.dropped_counts.items()
    return {key.partition(" ")[2]: n for key, n in counts if key.startswith("measurements")}


def write_directory(directory, text, file_name="measurements.csv"):
    PEOPLE.to_csv(directory / "people.csv", index=False)
    DIAGNOSES.to_csv(directory / "diagnoses.csv", index=False)
    (directory / file_name).write_text(text, encoding="utf-8")
    return directory


def test_each_excluded_row_is_counted_once_by_reason_and_name():
    valid = make_series("SBP mmHg", [120, 130, 140])
    invalid = {
        "with no id": (None, "crp", 1, 50.5),
        "with an unknown id": ("99", "crp", 1, 50.5),
        "of people left out": ("2", "crp", 1, 50.5),
        "with no age": ("1", "crp", 1, None),
        "before birth": ("1", "crp", 1, -0.5),
        "after the end of follow-up": ("1", "crp", 1, 70.6),
        "with no value": ("1", "crp", "NA", 50.5),
        "with no name": ("1", None, 1, 50.5),
        "with a non-numeric value": ("1", "sbp_mmhg", "refused", 50.5),
        "with an implausible value": ("1", "sbp_mmhg", 1300, 50.5),
        "with one of cohort.missing_codes": ("1", "sbp_mmhg", 88, 50.5),
        "merged with another of the same person, name and age": valid[0],
    }
    cohort = build_cohort(*invalid.values(), *valid[::-1], missing_codes={"sbp_mmhg": [88]})
    assert list_entries(cohort) == make_series("sbp_mmhg", [120, 130, 140])
    assert cohort.measurements.names == ("sbp_mmhg",)
    assert get_exclusions(cohort) == dict.fromkeys(invalid, 1)
    notes = {note: note.public_text for note in cohort.source.notes}
    for reason, (_, name, *_) in invalid.items():
        label = (name or "no name").replace("SBP mmHg", "sbp_mmhg")
        public_label = label if label == "sbp_mmhg" else "names not exported"
        public_text = notes[f"Measurements {reason}: {label} (1)."]
        assert public_text == f"Measurements {reason}: {public_label}."


def test_limits_flags_and_same_age_values():
    cohort = build_cohort(
        *make_series("crp", ["<5", "≥ 10.5", "7", "N"]),
        *make_series("drug", ["Yes", "FALSE", "1"]),
        *[("007", name, value, 70.5) for name in ("smoker", "drug") for value in (0, 1, 1)],
        *[("007", "crp", value, 70.5) for value in (0, 3, 3)],
    )
    assert [entry[1:3] for entry in list_entries(cohort)] == [
        *[("crp", 1.5), ("drug", 1), ("smoker", 1)],
        *[("crp", 5), ("crp", 10.5), ("crp", 7), ("drug", 1), ("drug", 0), ("drug", 1)],
    ]
    assert get_exclusions(cohort)["with a non-numeric value"] == 1
    assert any("read as that limit: crp (2)" in note for note in cohort.source.notes)


def test_unit_column_becomes_part_of_the_name():
    cases = {
        ("HDL", "mmol/L", 1.2): "hdl_mmoll",
        ("hdl_mgdl", "MG/DL", 50): "hdl_mgdl",
        ("hdl_mgdl", None, 51): "hdl_mgdl",
        ("creatinine", "µmol/L", 80): "creatinine_umoll",
        ("hba1c", "%", 5.5): "hba1c_pct",
        ("hba1c_mmol_mol", "mmol/mol", 40): "hba1c_mmol_mol",
        ("sbp", "mm[Hg]", 120): "sbp_mmhg",
        ("bmi", "kg/m²", 25): "bmi",
        ("egfr", "mL/min/{1.73_m2}", 90): "egfr",
        ("ldl", "mmol/L", 3): "ldl_mmoll",
        ("ldl", "mg/dL", 116): "ldl_mgdl",
        ("alt_u_l", "U/L", 30): "alt_u_l",
        ("smoker", "flag", 1): "smoker",
        ("hdl", "g/L", 0.5): None,
        ("hdl", None, 52): None,
        ("sbp_mmhg", "kPa", 45): None,
    }
    cohort = build_cohort(
        *(("1", name, value, value / 2 + 0.1, unit) for name, unit, value in cases)
    )
    actual = {value: name for _, name, value, _ in list_entries(cohort)}
    assert actual == {value: name for (_, _, value), name in cases.items() if name}
    assert get_exclusions(cohort) == {"with an unknown unit": 3}
    assert "hdl in g/L (1), hdl in no unit (1), sbp_mmhg in kPa (1)" in cohort.source.notes[0]


def test_score_inputs_in_an_unknown_unit_are_retained_and_named():
    cohort = build_cohort(*make_series("hdl", [50]), *make_series("sbp_kpa", [16, 17]))
    assert cohort.measurements.names == ("hdl", "sbp_kpa")
    assert "scores do not use" in cohort.source.notes[0]
    assert "sbp_kpa (2), hdl (1)" in cohort.source.notes[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_series("hdl_mgdl", [50, 1.2, 1.4]), "measurement 'hdl_mgdl'.*mmol/L.*'hdl_mmoll'"),
        (make_series("sbp_mmhg", np.linspace(14, 20, 12)), "'sbp_mmhg'.*outside 40 to 350"),
        (make_series("smoker", ["no", "no", "former"]), "'smoker'.*neither yes nor no.*'former'"),
        (make_series("statin", [0, 1, 2]), "'statin'.*neither yes nor no"),
        (make_series("bp", ["120/80", "130/85", "120"]), "'bp'.*2 rows with text.*'120/80'"),
        (make_series("ldl", [*np.linspace(2, 5, 20), -9]), r"missing_codes=\{ldl:\[-9\]\}"),
        (make_series("ldl_mgdl", [3], ["mmol/L"]), "contradicts the name 'ldl_mgdl'.*'mmol/L'"),
        ([("7", "ldl", 3, 50.5)], "zeros or letter case"),
        ([("x", "ldl", 3, 50.5)], "no id belongs to a person"),
        ([(str(number), "ldl", 3, 50.5) for number in (1, *range(10, 30))], "people_subset"),
        ([("1", "ldl", 3, 20_000)], "days / 365.25"),
        ([("1", "ldl", 3, 80.5)], "no usable measurements.*after the end of follow-up: 1"),
        ([("1", "ldl", 3)], "no column 'age'"),
    ],
)
def test_invalid_table_is_refused_by_name(rows, message):
    with pytest.raises(UserError, match=message):
        build_cohort(*rows)


def test_row_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(limits, "MEASUREMENTS", limits.MEASUREMENTS._replace(max_count=2))
    with pytest.raises(UserError, match="more than 2 measurements"):
        build_cohort(*make_series("ldl", [1, 2, 3]))


def test_dates_are_converted_and_prediction_reads_nothing_after_recruitment():
    people = pd.DataFrame(
        {"id": [1], "sex": "F", "birth_date": "1960-01-01", "recruitment_date": "2010-03-25"}
    )
    rows = [(1.0, "ldl", 3, "25/03/2010 14:30"), (1.0, "ldl", 4, "26/03/2010")]
    settings = {"people": people, "columns": ["ID", "Name", "Value", "Date"], "to_predict": True}
    settings["diagnoses"] = DIAGNOSES.assign(age=40.5)
    cohort = build_cohort(*rows, **settings)
    assert list_entries(cohort) == [("1", "ldl", 3, 18_346 / 365.25)]
    assert get_exclusions(cohort) == {"after recruitment": 1}
    assert not len(build_cohort(rows[1], **settings).measurements)


@pytest.mark.parametrize(
    ("recruitment_age", "onset_age", "settings", "latest_age"),
    [
        (50.25, 55.5, {}, 49),
        (50, 55.5, {}, 49),
        (50, 55, {}, 50),
        (50.25, 55.5, {"columns": ["id", "name", "value", "exact_age"]}, 50),
    ],
)
def test_value_dated_by_year_is_unknown_until_that_year_ends(
    recruitment_age, onset_age, settings, latest_age
):
    cohort = build_cohort(
        *(("1", "ldl", age, age) for age in range(45, 60)),
        people=PEOPLE.assign(recruitment_age=recruitment_age),
        diagnoses=DIAGNOSES.assign(age=onset_age),
        **settings,
    )
    assert cohort.history().measurements.value.max() == latest_age


def test_rare_measurement_is_dated_by_year_like_the_others():
    rows = [("1", "ldl", 3, age) for age in range(55, 65)]
    cohort = build_cohort(*rows, ("1", "troponin", 90, 50), ("1", "crp", 1, 50.1))
    assert cohort.history().measurements.names == ("crp",)


def test_exact_baseline_ages_do_not_make_later_whole_ages_exact():
    people = PEOPLE.assign(recruitment_age=[50, 50.25, 50])
    later = [("1", "ldl", 9, age) for age in range(50, 60)]
    cohort = build_cohort(("007", "ldl", 2, 50), ("1", "ldl", 3, 50.25), *later, people=people)
    assert cohort.history().measurements.value.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("name", "key"),
    [("people", "died"), ("diagnoses", "code"), *(("measurements", key) for key in COLUMNS[:4])],
)
def test_column_of_lists_is_refused_by_name(tmp_path, name, key):
    measurements = pd.DataFrame(make_series("ldl", [3]), columns=COLUMNS[:4])
    tables = {"people": PEOPLE, "diagnoses": DIAGNOSES, "measurements": measurements}
    tables[name] = tables[name].assign(**{key: [[cell] for cell in tables[name][key]]})
    for table_name, table in tables.items():
        table.to_parquet(tmp_path / f"{table_name}.parquet")
    for read in (lambda: from_tables(**tables), lambda: read_tables(tmp_path)):
        with pytest.raises(UserError, match=f"{name}.*column '{key}'.*one value per row"):
            read()


def test_whole_year_cohort_hides_the_year_after_the_cutoff_and_saves_exactly(tmp_path):
    cohort = build_cohort(
        ("1", "ldl", 3, 50),
        people=PEOPLE.assign(recruitment_age=50),
        source=CohortSource("tensors", whole_years=True),
    )
    assert [len(cohort.history(offset).measurements) for offset in (0, 1)] == [0, 1]
    save_tables(cohort, tmp_path)
    assert list_entries(read_tables(tmp_path)) == list_entries(cohort)


@pytest.mark.parametrize(
    "text",
    [
        "id,name,value,age\n007,ldl,3.25,50.5\n1,crp,<5,51\n1,drug,yes,52\n",
        "\ufeffID;Name;Value;Age\r\n007;LDL;3,25;50,5\r\n1.0; crp ;< 5;51\r\n;;;\r\n"
        "1;drug;Y;52\r\n",
        'Export\nage\tvalue\tname\tid\tsite\n52\tTRUE\tdrug\t1\ta\n50.5\t"3,25"\tldl\t007\t\n'
        "51\t<=5\tcrp\t1\tb\n",
    ],
)
def test_file_is_read_as_users_save_it(tmp_path, text):
    cohort = read_tables(write_directory(tmp_path, text, "Measurements.CSV"))
    expected = [("007", "ldl", 3.25, 50.5), ("1", "crp", 5, 51), ("1", "drug", 1, 52)]
    assert list_entries(cohort) == expected
    assert "Measurements.CSV" in cohort.source.hashes


def test_batches_with_and_without_text_are_combined(tmp_path, monkeypatch):
    monkeypatch.setattr("riskbench.io.table_files.BATCH_BYTES", 100)
    cells = [*range(10, 30), "<5", *range(30, 50), "lost", ">1.5", *range(50, 70)]
    table = pd.DataFrame(make_series("crp", cells), columns=COLUMNS[:4])
    cohort = read_tables(write_directory(tmp_path, table.to_csv(index=False)))
    expected = [*range(10, 30), 5, *range(30, 50), 1.5, *range(50, 70)]
    assert cohort.measurements.value.tolist() == expected


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("measurement.csv", "id,name,value,age\n1,ldl,3,50\n", "measurement.csv would not be read"),
        ("measurements.json", "[]", "would not be read"),
        ("measurements.csv", "id,age,ldl,crp\n1,50,3,5\n", "id, age, ldl, crp.*long format"),
        ("measurements.csv", "id,name,value,day\n1,ldl,3,50\n", "no column 'age'.*value, day"),
        ("measurements.csv", "eid,ldl\n1,3\n", "eid, ldl.*long format"),
        ("measurements.csv", "id,name,value,age\n", "no usable measurements"),
        ("measurements.csv", 'id,name,value,age\n1,ldl,"1,234",50\n', "cohort.decimal"),
    ],
)
def test_unusable_file_is_refused(tmp_path, file_name, text, message):
    with pytest.raises(UserError, match=message):
        read_tables(write_directory(tmp_path, text, file_name))


def test_joined_file_named_measurements_gives_people_columns(tmp_path):
    write_directory(tmp_path, "id,bmi\n1,30\n")
    cohort = read_tables(tmp_path, join=[tmp_path / "measurements.csv"])
    assert (cohort.baseline_columns, len(cohort.measurements)) == (("bmi",), 0)


def test_saved_tables_restore_measurements_exactly(tmp_path):
    declared = make_series("ldl", [*np.linspace(2, 5, 20), -9])
    cohorts = simulate(300, diseases=5), build_cohort(*declared, missing_codes={"ldl": []})
    for index, cohort in enumerate(cohorts):
        save_tables(cohort, tmp_path / str(index))
        restored = read_tables(tmp_path / str(index))
        assert list_entries(restored) == list_entries(cohort)
        assert not get_exclusions(restored)


def test_saved_tables_of_format_2_open_without_measurements(tmp_path):
    save_tables(from_tables(PEOPLE, DIAGNOSES), tmp_path)
    metadata = json.loads((tmp_path / "riskbench.json").read_text())
    (tmp_path / "riskbench.json").write_text(json.dumps(metadata | {"format_version": 2}))
    assert not len(read_tables(tmp_path).measurements)


def test_cache_key_depends_on_values_but_not_on_row_order_or_use():
    rows = make_series("ldl", [3, 4]) + make_series("crp", [1])
    cohort = build_cohort(*rows)
    digest = compute_cohort_digest(cohort)
    cohort.take(np.arange(1))
    assert compute_cohort_digest(cohort) == digest
    assert compute_cohort_digest(build_cohort(*rows[::-1])) == digest
    assert compute_cohort_digest(build_cohort(*rows[:2], *make_series("crp", [2]))) != digest
