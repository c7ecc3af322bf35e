"""Repeated measurements from OMOP's measurement, observation and drug_exposure tables."""

import shutil

import numpy as np
import pandas as pd
import pytest

from riskbench import Context, Query, Window
from riskbench.cohorts.omop import export, read_omop
from riskbench.core.errors import UserError
from riskbench.core.notes import Note
from riskbench.io import table_files
from riskbench.models.scores import Pce, Prevent, pce_risk, prevent_risk
from tests.cohorts.ehr.databases import get_measurements, write_tables

BIRTH = "1960-01-01"
PERSON = "person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth,race_concept_id"
CONDITION = "person_id,condition_start_date,condition_source_value"
MEASUREMENT = (
    "person_id,measurement_date,measurement_concept_id,value_as_number,unit_concept_id,"
    "unit_source_value,operator_concept_id,measurement_source_value"
)
OBSERVATION = (
    "person_id,observation_date,observation_concept_id,value_as_concept_id,value_as_string"
)
DRUG = "person_id,drug_exposure_start_date,drug_concept_id,drug_exposure_end_date"
ANCESTOR = "ancestor_concept_id,descendant_concept_id"
CONCEPT = "concept_id,concept_name,vocabulary_id,concept_code"
# 11 is a statin, 12 a statin with an antihypertensive, and 13 neither.
ANCESTORS = [ANCESTOR, "1545958,11", "1545958,12", "1332418,12", "99,13"]
CONCEPTS = [
    CONCEPT,
    "11,Atorvastatin 20 MG Oral Tablet [Lipitor],RxNorm,1",
    "12,amlodipine 5 MG / atorvastatin 10 MG Oral Tablet,RxNorm Extension,2",
    "13,nystatin 100000 UNT/ML,RxNorm,3",
    "14,Allergy to atorvastatin,SNOMED,4",
]
DRUGS = [
    DRUG,
    *("1,2009-06-01,11,2030-01-01", "1,2010-03-01,11,", "1,2012-06-01,12,2012-06-02"),
    *("2,2009-06-01,13,", "2,2009-06-01,14,"),
]
TABLES = {
    "person": [PERSON, "1,8507,1960,1,1,8527", "2,8532,1960,1,1,8527", "3,8532,1960,1,1,8527"],
    "condition_occurrence": [
        CONDITION,
        "1,2009-01-01,I10",
        "2,2009-01-01,I10",
        "2,2011-05-05,E11.9",
    ],
}
RULE = {"recruitment_date": "2010-01-01", "records_end": "2012-12-31"}
STATUS_DAYS = ("2009-01-01", "2010-01-01", "2011-01-01", "2012-01-01", "2012-12-31")
NEVER = dict.fromkeys(STATUS_DAYS, 0)


@pytest.fixture
def read_database(tmp_path):
    def write_and_read(settings=(), map_rows=None, **tables):
        settings = RULE | dict(settings)
        if map_rows:
            settings["measurement_map"] = write_tables(tmp_path, map=map_rows) / "map.csv"
        return read_omop(write_tables(tmp_path / "omop", **TABLES | tables), **settings)

    return write_and_read


def make_results(*rows):
    """Return a measurement table of person 1. A row starts with its concept, and may be short."""
    return [
        MEASUREMENT,
        *(
            f"1,2009-01-{day:02},{row}{',' * (5 - row.count(','))}"
            for day, row in enumerate(rows, start=1)
        ),
    ]


def get_values(cohort, name, person_id="1"):
    return list(get_measurements(cohort, BIRTH).get((person_id, name), {}).values())


def test_units_are_converted(read_database):
    expected = {
        "3027114,200,8840": ("total_chol_mgdl", 200),
        "3019900,5.172,8753": ("total_chol_mgdl", 200),
        "3007070,1.293,0,mmol/l": ("hdl_mgdl", 50),
        "0,55,,MG/DL,,2085-9": ("hdl_mgdl", 55),
        "3020564,88.4,8749,mg/dL": ("creatinine_mgdl", 1),
        "3016723,176.8,,µmol/L": ("creatinine_mgdl", 2),
        "3004410,6.5,8554,,4172703": ("hba1c_pct", 6.5),
        "40762352,50,9579": ("hba1c_pct", 6.726),
        "3034485,10,44777612": ("uacr_mg_g", 88.4),
        "3001802,30,,mg/g{creat}": ("uacr_mg_g", 30),
        "1619025,75,,mL/min/{1.73_m2}": ("egfr", 75),
        "3004249.0,135,8876.0": ("sbp_mmhg", 135),
        "3038553,27.5,,kg/m²": ("bmi", 27.5),
    }
    cohort = read_database(measurement=make_results(*expected))
    names = sorted({name for name, _ in expected.values()})
    assert {name: get_values(cohort, name) for name in names} == {
        name: [value for key, value in expected.values() if key == name] for name in names
    }
    assert not any("records of" in reason for reason in cohort.source.dropped_counts)
    assert not set(names) & set(cohort.people)


def test_unusable_rows_are_counted_by_name(read_database):
    rows = make_results(
        *("3004249,120,8876", "3004249,121", "3004249,16,,kPa", "3004249,,8876"),
        *("3004249,high,8876", "3004249,2000,8876", "3007070,50,8554,mg/dL"),
        *("1619025,60,720870,,4172704", "3025315,70,9529", "3025315,71,9529", "0,5"),
    )
    rows += [f"{row},3004249,120,8876,,," for row in ("1,", "9,2009-01-01", "3,2009-01-01")]
    cohort = read_database(measurement=rows)
    assert (get_values(cohort, "sbp_mmhg"), get_values(cohort, "egfr")) == ([120], [60])
    assert any("read as that limit: egfr (1)." in note for note in cohort.source.notes)
    assert cohort.source.dropped_counts == {
        "people not under observation at recruitment": 1,
        "records of sbp_mmhg with no unit": 1,
        "records of sbp_mmhg with an unknown unit, 'kPa'": 1,
        "records of sbp_mmhg with no numeric value": 2,
        "records of sbp_mmhg with no date": 1,
        "records of sbp_mmhg with an unknown id": 1,
        "records of hdl_mgdl with an unknown unit, '%'": 1,
        "rows of measurement whose concept is not in the measurement map": 3,
        "measurements of people left out": 1,
        "measurements with an implausible value": 1,
    }
    texts = [*cohort.source.notes, *cohort.source.dropped_counts]
    assert "3025315 (2), 0 (1)" in " ".join(texts)
    public_text = " ".join(text.public_text for text in texts if isinstance(text, Note))
    assert "kPa" not in public_text
    assert "3025315" not in public_text


def test_smoking_status(read_database):
    rows = {
        "43054909,45881517,": 1,
        "43054909,45883458,": 0,
        "43054909,0,Smokes tobacco daily (finding)": 1,
        "4310250,,": 0,
        "4298794,4188539,": 1,
        "4298794,4188540,": None,
        "43054909,45885135,": None,
        "43054909,,": None,
    }
    lines = [f"1,2009-01-{day:02},{row}" for day, row in enumerate(rows, start=1)]
    cohort = read_database(observation=[OBSERVATION, *lines])
    assert get_values(cohort, "smoker") == [value for value in rows.values() if value is not None]
    assert {key for key in cohort.source.dropped_counts if "smoker" in key} == {
        "records of smoker with an unknown answer, '4188540'",
        "records of smoker with an unknown answer, '45885135'",
        "records of smoker with no answer",
    }


@pytest.mark.parametrize("vocabulary", [{"concept_ancestor": ANCESTORS}, {"concept": CONCEPTS}])
def test_drug_exposure_and_diabetes(read_database, vocabulary):
    assert get_measurements(read_database(drug_exposure=DRUGS, **vocabulary), BIRTH) == {
        ("1", "statin"): {
            **{"2009-01-01": 0, "2009-06-01": 1, "2010-01-01": 1, "2011-01-01": 1},
            **{"2011-03-01": 0, "2012-01-01": 0, "2012-06-01": 1, "2012-12-31": 1},
        },
        ("1", "bp_treated"): NEVER | {"2012-06-01": 1, "2012-12-31": 1},
        ("1", "diabetes"): NEVER,
        ("2", "statin"): NEVER,
        ("2", "bp_treated"): NEVER,
        ("2", "diabetes"): NEVER | dict.fromkeys(("2011-05-05", *STATUS_DAYS[3:]), 1),
    }


@pytest.mark.parametrize(
    ("drugs", "tables", "settings", "expected_names", "note"),
    [
        (["1545958", "11"], {}, {}, set(), "does not list those drugs' products"),
        (["1545958", "11"], {}, {"exact_drugs": True}, {"statin", "bp_treated"}, "matches bp_tr"),
        (["1545958", "1308216"], {}, {}, {"statin", "bp_treated"}, "previous 365 days"),
        (["11", "13"], {"concept_ancestor": ANCESTORS[:2]}, {}, {"statin"}, "(bp_treated) is not"),
        (["11", "0", "0"], {"concept_ancestor": ANCESTORS}, {}, set(), "2 of the 3 rows"),
        ([], {"concept_ancestor": ANCESTORS}, {}, set(), "has no rows"),
    ],
)
def test_nobody_is_unexposed_unless_drugs_can_be_classified(
    read_database, drugs, tables, settings, expected_names, note
):
    rows = [DRUG, *(f"1,2009-06-01,{drug}," for drug in drugs)]
    cohort = read_database(settings, drug_exposure=rows, **tables)
    assert set(cohort.measurements.names) - {"diabetes"} == expected_names
    assert note in " ".join(cohort.source.notes)


@pytest.mark.parametrize("setting", ["recruitment_table", "join"])
def test_absence_of_records_does_not_override_a_stated_column(read_database, tmp_path, setting):
    rows = ["id,statin,diabetes,date", "1,0,1,2010-01-01", "2,1,0,2010-01-01"]
    settings = {setting: write_tables(tmp_path, stated=rows) / "stated.csv"}
    settings |= {"recruitment_date": None} if setting == "recruitment_table" else {}
    cohort = read_database(settings, drug_exposure=DRUGS, concept_ancestor=ANCESTORS)
    assert get_values(cohort, "statin", "2") == get_values(cohort, "diabetes", "1") == []
    assert get_values(cohort, "statin", "1") == [1, 0, 1]
    assert get_values(cohort, "diabetes", "2") == [1]


def test_custom_map(read_database):
    map_rows = [
        "Name,kind,concept_id,code,unit,factor,shift,value,label",
        "sbp_mmhg,,,,none,,,,",
        "sbp_mmhg,,,,kPa,7.5,,,",
        "temperature_c,,,TEMP,degF,0.5555556,-17.77778,,",
        "triglycerides_mgdl,,,LOINC/2571-8,mg/dL,,,,",
        "body_mass,,3038553,,*,,,,",
        "antifungal,drug,,,,,,,nystatin",
        "hypertension,diagnosis,,ICD10/I10,,,,,",
        "absent,,77,,none,,,,",
    ]
    cohort = read_database(
        {"exposure_days": 30},
        map_rows,
        measurement=make_results(
            *("3004249,121", "3004249,16,,kPa", "0,212,,degF,,temp", "15,150,8840", "3038553,30")
        ),
        concept=[*CONCEPTS, "15,Triglyceride,LOINC,2571-8"],
        drug_exposure=DRUGS,
    )
    expected = {"sbp_mmhg": [121, 120], "temperature_c": [100], "triglycerides_mgdl": [150]}
    expected |= {"body_mass": [30], "bmi": [], "hypertension": [1] * 5}
    assert {name: get_values(cohort, name) for name in expected} == expected
    antifungal = get_measurements(cohort, BIRTH)["2", "antifungal"]
    assert antifungal == NEVER | {"2009-06-01": 1, "2009-07-01": 0}
    assert "No usable record matches absent." in " ".join(cohort.source.notes)
    assert "measurement_map/map.csv" in cohort.source.hashes
    assert read_database(
        {"default_map": False}, map_rows[:3] + map_rows[5:6]
    ).measurements.names == ("body_mass",)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["name,concept_id", "ldl,5"], "gives no unit for concept/5"),
        (["name,concept_id,unit", "ldl,5,*", "apob,5,*"], "conflicting rows"),
        (["name,concept_id,unit", "ldl,2093-3,*"], "no positive integer"),
        (["name,concept_id,units", "ldl,5,*"], "the column 'units'"),
        (["name,concept_id,factor", "bmi,5,2"], "needs a unit"),
        (["name,code,unit", "ldl,A,mg/dL", "ldl,B,mmol/L"], "neither has a factor"),
        (["name,kind,code", "bmi,drug,X"], "also has the kind result"),
        (["name,kind,code", "gout,diagnosis,M10"], "with its vocabulary"),
        (["name,kind,code", "gout,lab,M10"], "Write result, drug or diagnosis"),
        (["name,code", ",M10"], "no name"),
    ],
)
def test_invalid_map_is_rejected(read_database, rows, message):
    with pytest.raises(UserError, match=message):
        read_database(map_rows=rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["person_id,test,result", "1,SBP,120"], "no column 'measurement_concept_id'"),
        ([MEASUREMENT, "1,soon,3004249,120,8876,,,"], "other than a full date"),
        ([MEASUREMENT, *["7,2009-01-01,3004249,120,8876,,,"] * 11], "match no person"),
        (make_results("3027114,5.2,8840", "3027114,4.8,8840"), "look like mmol/L"),
    ],
)
def test_invalid_table_is_skipped_unless_required(read_database, rows, message):
    cohort = read_database(measurement=rows)
    assert len(cohort) == 2
    assert set(cohort.measurements.names) <= {"diabetes"}  # derived from the diagnoses
    assert message in " ".join(cohort.source.notes)
    with pytest.raises(UserError, match=message):
        read_database({"read_measurements": True})
    assert "measurement.csv" not in read_database({"read_measurements": False}).source.hashes


def simulate_tables(rng, person_count):
    """Return an export with every input of PCE and PREVENT, at random dates."""

    def draw_rows(date_column, row_count, **columns):
        days = np.datetime64("2007-01-01") + rng.integers(0, 2100, row_count).astype("m8[D]")
        people = rng.integers(0, person_count, row_count)
        return pd.DataFrame({"person_id": people, date_column: days, **columns})

    tests = np.array([[3004249, 8876, 130], [3019900, 8753, 5], [3007070, 8840, 50]])
    tests = np.vstack([tests, [[3016723, 8840, 1], [3038553, 9531, 27]]])
    concept, unit, mean = tests[rng.integers(0, 5, count := 40 * person_count)].T
    results = {"measurement_concept_id": concept, "unit_concept_id": unit}
    results["value_as_number"] = (mean * rng.uniform(0.8, 1.2, count)).round(2)
    answers = rng.choice([45881517, 45879404], 8 * person_count)
    codes = rng.choice(["I21.9", "E11.9", "J06.9", "J06.9"], 3 * person_count)
    return {
        "person": [
            PERSON,
            *(f"{n},{8507 if n % 2 else 8532},1960,1,1,8527" for n in range(person_count)),
        ],
        "condition_occurrence": draw_rows("condition_start_date", len(codes), code=codes),
        "measurement": draw_rows("measurement_date", count, **results),
        "observation": draw_rows(
            "observation_date",
            len(answers),
            observation_concept_id=43054909,
            value_as_concept_id=answers,
        ),
        "drug_exposure": draw_rows(
            "drug_exposure_start_date",
            len(codes),
            drug_concept_id=rng.choice([11, 12, 13], len(codes)),
        ),
        "concept_ancestor": ANCESTORS,
    }


def test_history_ignores_later_rows_row_order_and_batches(tmp_path, monkeypatch):
    tables, cutoff = simulate_tables(np.random.default_rng(0), 40), "2011-01-01"
    cohort = read_omop(write_tables(tmp_path / "all", **tables), **RULE)
    for name in ("measurement", "observation", "drug_exposure"):
        tables[name] = tables[name][tables[name].iloc[:, 1] <= cutoff].sample(
            frac=1, random_state=0
        )
    monkeypatch.setattr(table_files, "BATCH_BYTES", 2048)
    monkeypatch.setattr(export, "CHUNK_ROWS", 100)
    truncated = read_omop(write_tables(tmp_path / "truncated", **tables), **RULE)
    assert len(truncated.measurements) < len(cohort.measurements)
    expected = get_measurements(cohort.history(1), BIRTH)
    assert get_measurements(truncated.history(1), BIRTH) == expected
    assert len({name for _, name in expected}) == 9


def test_prediction_mode_reads_the_history_at_recruitment(tmp_path):
    directory = write_tables(tmp_path, **simulate_tables(np.random.default_rng(1), 20))
    expected = get_measurements(read_omop(directory, **RULE).history(), BIRTH)
    assert get_measurements(read_omop(directory, **RULE, to_predict=True), BIRTH) == expected


def test_scores_use_the_latest_values_at_a_landmark(tmp_path):
    tables = simulate_tables(np.random.default_rng(2), 60)
    cohort = read_omop(write_tables(tmp_path, **tables), **RULE)
    ids, cutoff = cohort.people["id"].astype(int), pd.Timestamp("2012-01-01")
    results, answers, drugs, conditions = (
        rows[rows.iloc[:, 1] <= cutoff].rename(columns={rows.columns[1]: "date"})
        for rows in map(
            tables.get, ("measurement", "observation", "drug_exposure", "condition_occurrence")
        )
    )
    daily = results.groupby(["person_id", "measurement_concept_id", "date"])["value_as_number"]
    latest = daily.mean().groupby(level=[0, 1]).last().unstack().reindex(ids)
    answers = answers.assign(smoker=answers["value_as_concept_id"] == 45881517)
    smoker = answers.groupby(["person_id", "date"])["smoker"].max().groupby(level=0).last()
    drugs = drugs[drugs["date"] > "2011-01-01"].groupby("drug_concept_id")["person_id"].unique()
    people = latest.set_axis(
        ["sbp_mmhg", "hdl_mgdl", "creatinine_mgdl", "total_chol_mmoll", "bmi"], axis=1
    ).assign(
        age=cohort.column("recruitment_age") + 2,
        sex=cohort.people["sex"].to_numpy(),
        race="white",
        smoker=smoker.astype(float),
        statin=np.isin(ids, [*drugs[11], *drugs[12]]),
        bp_treated=np.isin(ids, drugs[12]),
        diabetes=np.isin(ids, conditions.query("code == 'E11.9'")["person_id"]),
    )
    endpoint = [endpoint.name for endpoint in cohort.endpoints].index("Hard_ASCVD")
    # PREVENT derives eGFR at the age when creatinine was measured, which is up to 5 years earlier.
    for model, expected, tolerance in (
        (Pce(), pce_risk(people), 1e-9),
        (Prevent(), prevent_risk(people, 10, outcome="ascvd"), 0.05),
    ):
        model.fit(cohort, Context((Query(2, Window(0, 10)),)))
        risk = model.predict(cohort.history(2), [Window(0, 10)])[:, endpoint, 0]
        assert np.isfinite(risk).mean() > 0.9
        np.testing.assert_allclose(risk, expected, rtol=tolerance)


def test_synthea_sample(shared, tmp_path):
    sample = shared / "cohorts" / "synthea_omop"
    for name in ("PERSON", "MEASUREMENT"):
        shutil.copy(sample / f"{name}.csv.gz", tmp_path)
    rows = pd.read_csv(sample / "MEASUREMENT.csv.gz")
    ids = rows["person_id"].unique()
    write_tables(tmp_path, condition=[CONDITION, *(f"{n},2022-01-01,I10" for n in ids)])
    cohort = read_omop(tmp_path, recruitment_date="2023-01-01", to_predict=True)
    summary = cohort.measurements.summarize()
    for name, codes in {
        **{"sbp_mmhg": ["8480-6"], "bmi": ["39156-5"], "total_chol_mgdl": ["2093-3"]},
        **{"hdl_mgdl": ["2085-9"], "creatinine_mgdl": ["2160-0", "38483-4"]},
        **{"hba1c_pct": ["4548-4"], "uacr_mg_g": ["14959-1"]},
    }.items():
        results = rows[rows["measurement_source_value"].isin(codes)]
        results = results[results["value_as_number"] < (20 if "creat" in name else 1000)]
        results = results.drop_duplicates(["person_id", "measurement_date", "value_as_number"])
        daily = results.groupby(["person_id", "measurement_date"])["value_as_number"].mean()
        expected = daily.groupby("person_id").last().reindex(cohort.people["id"].astype(int))
        latest = summary.latest[:, cohort.measurements.names.index(name)]
        np.testing.assert_allclose(latest, expected)
