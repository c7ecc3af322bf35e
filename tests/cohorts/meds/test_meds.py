"""Reading cohorts from MEDS datasets."""

import pandas as pd
import pytest

from riskbench.cohorts.meds import read_meds
from riskbench.core.errors import UserError
from riskbench.design.splits import TRAIN_ONLY_FOLD, ColumnSplit
from riskbench.io import table_files
from tests.cohorts.ehr.databases import (
    get_ages,
    get_history,
    simulate_dated_tables,
    write_events,
    write_meds,
    write_tables,
)

LARGE_ID = 2**62 + 1
BIRTHS = [(person_id, "1950-01-01", "MEDS_BIRTH") for person_id in (LARGE_ID, 2)]
SEXES = [(LARGE_ID, None, "GENDER//M"), (2, None, "GENDER//F")]
DIAGNOSES = [
    (person_id, "2005-01-01 09:30", "DIAGNOSIS//ICD//10//I10") for person_id in (LARGE_ID, 2)
]
RULE = {"recruitment_date": "2010-01-01", "records_end": "2020-01-01", "chapters": "A-Z"}


@pytest.fixture
def read_events(tmp_path):
    def write_and_read(events, splits=None, parents=None, **settings):
        frame = pd.DataFrame(events).rename(
            columns=dict(enumerate(["subject_id", "time", "code", "text_value"]))
        )
        return read_meds(write_events(tmp_path, frame, splits, parents), **RULE | settings)

    return write_and_read


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("DIAGNOSIS//ICD//10//I739", ("ICD10CM", "I739")),
        ("DIAGNOSIS//ICD//9//V103", ("ICD9CM", "V103")),
        ("DIAGNOSIS//ICD//10//V103", ("ICD10CM", "V103")),
        ("ICD10CM/H21.1x", ("ICD10CM", "H211X")),
        ("ICD9CM//250.00", ("ICD9CM", "25000")),
        ("icd10:e11", ("ICD10", "E11")),
        ("ICD10CM//E11.9//start", ("ICD10CM", "E119")),
        ("CONDITION//ICD10CM//E11.9", ("ICD10CM", "E119")),
        ("DIAGNOSIS//E119", ("ICD10CM", "E119")),
        ("LOCAL//17", ("ICD10CM", "J459")),
        *[
            (code, None)
            for code in (
                *("PROCEDURE//ICD//9//3722", "ICD10PCS/B211YZZ", "ICD9Proc/37.22", "LAB//250"),
                *("FAMILY_HISTORY//ICD10//C50", "ICD10CM//E11.9//end", "DIAGNOSIS//V103"),
                *("DIAGNOSIS//ICD//10//", "DIAGNOSIS//READ//G3011", "SNOMED/22298006"),
            )
        ],
    ],
)
def test_diagnosis_code_formats(read_events, code, expected):
    parents = {"LOCAL//17": ["ICD10CM/J45.9"], "FAMILY_HISTORY//ICD10//C50": ["ICD10/C50"]}
    cohort = read_events([*BIRTHS, *SEXES, *DIAGNOSES, (2, "2012-01-01", code)], parents=parents)
    actual = {(parsed.vocabulary, parsed.text) for parsed in cohort.records.codes}
    assert actual == {("ICD10CM", "I10"), expected} - {None}


@pytest.mark.parametrize(
    ("male", "female", "settings"),
    [
        (["Gender/M"], ["Gender/F"], {}),
        (["DEMOGRAPHICS//SEX//MALE"], ["sex//Female"], {}),
        (["Gender//8507"], ["SNOMED/248152002"], {}),
        (["GENDER", "Male"], ["GENDER", "F"], {}),
        (["SEX//1"], ["SEX//2"], {"male_code": "SEX//1", "female_code": "SEX//2"}),
    ],
)
def test_sex_code_formats(read_events, male, female, settings):
    events = [*BIRTHS, *DIAGNOSES, (LARGE_ID, None, *male), (2, "1950-01-01", *female)]
    people = read_events(events, **settings).people
    assert dict(zip(people["id"], people["sex"], strict=True)) == {
        str(LARGE_ID): "male",
        "2": "female",
    }


def test_events_at_birth_do_not_start_observation(read_events):
    cohort = read_events(
        [
            *BIRTHS,
            *SEXES,
            *DIAGNOSES,
            (2, "1950-01-01", "BLOOD//O"),
            (LARGE_ID, "2001-01-01", "LAB"),
        ]
    )
    assert get_ages(cohort, "start_age") == {str(LARGE_ID): 51, "2": 55}


def test_demographics_recorded_after_recruitment_are_ignored(read_events):
    races = [(LARGE_ID, "2005-01-01", "RACE//WHITE"), (2, "2012-01-01", "RACE//ASIAN")]
    assert read_events([*BIRTHS, *SEXES, *DIAGNOSES, *races]).people["race"].fillna(
        ""
    ).tolist() == ["", "WHITE"]


def test_duplicate_deaths_and_diagnoses_outside_lifespan(read_events):
    deaths = [(2, "2016-01-01 23:00", "MEDS_DEATH"), (2, "2017-01-01", "MEDS_DEATH")]
    outside_lifespan = [(2, "2016-06-01", "ICD10CM/J45"), (LARGE_ID, "1940-01-01", "ICD10CM/J45")]
    cohort = read_events(
        [
            *BIRTHS,
            *SEXES,
            *DIAGNOSES,
            *deaths,
            *outside_lifespan,
            (2, None, "CAUSE_OF_DEATH//ICD10//I21"),
        ]
    )
    assert get_ages(cohort, "end_age") == {str(LARGE_ID): 70, "2": 66}
    assert get_ages(cohort, "start_age") == {str(LARGE_ID): 55, "2": 55}
    assert get_history(cohort) == {(str(LARGE_ID), "I10"): 55, ("2", "I10"): 55, ("2", "I21"): 66}
    assert cohort.source.dropped_counts == {
        "further death records of one person": 1,
        "diagnoses before birth": 1,
        "diagnoses after the end of follow-up": 1,
    }


def test_subject_splits_define_folds(read_events):
    cohort = read_events(
        [*BIRTHS, *SEXES, *DIAGNOSES], splits={LARGE_ID: "held_out", 2: "tuning", 3: "train"}
    )
    assert cohort.people["meds_split"].tolist() == ["tuning", "held_out"]
    assert ColumnSplit()(cohort, 0).fold.tolist() == [TRAIN_ONLY_FOLD, 0]
    assert "meds_split" not in cohort.baseline_columns


def test_a_subject_may_span_batches(tmp_path, monkeypatch):
    people, diagnoses, _ = simulate_dated_tables(25)
    write_meds(tmp_path, people, diagnoses)
    write_tables(tmp_path, dates=people[["id", "recruitment_date"]])
    rule = {"recruitment_table": tmp_path / "dates.csv", "records_end": "2030-01-01"}
    unbatched = read_meds(tmp_path, **rule)
    monkeypatch.setattr(table_files, "BATCH_CELLS", 15)
    batched = read_meds(tmp_path, **rule)
    assert len(unbatched) == 25
    pd.testing.assert_frame_equal(batched.people, unbatched.people)
    assert get_history(batched) == get_history(unbatched)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([*SEXES, *DIAGNOSES], "no MEDS_BIRTH"),
        ([*BIRTHS, *DIAGNOSES], "cohort.female_code"),
        ([*BIRTHS, *SEXES, (2, "2005-01-01", "LOCAL//17")], "only codes such as LOCAL//17"),
        ([*BIRTHS, *SEXES, (2, "2005-01-01", "SNOMED/22298006")], "are SNOMED codes"),
    ],
)
def test_invalid_events_raise_user_error(read_events, events, message):
    with pytest.raises(UserError, match=message):
        read_events(events)


def test_non_meds_files_raise_user_error(tmp_path):
    with pytest.raises(UserError, match="root of the MEDS dataset"):
        read_meds(tmp_path, **RULE)
    (tmp_path / "data").mkdir()
    pd.DataFrame({"mrn": [1], "code": "X"}).to_parquet(tmp_path / "data" / "0.parquet")
    with pytest.raises(UserError, match=r"data/0\.parquet has no column 'subject_id'.*mrn, code"):
        read_meds(tmp_path, **RULE)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        *[("Race/5", "White"), ("Race/3", "Black"), ("Race/2.06", "Asian"), ("Race/8516", "Black")],
        ("RACE//38003615", "Middle Eastern or North African"),
        ("RACE//2000000008", "More than one population"),
    ],
)
def test_race_is_read_from_omop_concepts(read_events, code, expected):
    races = [(person_id, None, code) for person_id in (LARGE_ID, 2)]
    assert (
        read_events([*BIRTHS, *SEXES, *DIAGNOSES, *races]).people["race"].tolist() == [expected] * 2
    )


def test_a_recruitment_table_of_mostly_unknown_people_needs_people_subset(
    read_events, tmp_path_factory
):
    table = tmp_path_factory.mktemp("recruitment") / "recruitment.csv"
    ids = [LARGE_ID, 2, *range(100, 118)]
    pd.DataFrame({"subject_id": ids, "recruitment_date": "2010-01-01"}).to_csv(table, index=False)
    settings = {"recruitment_date": None, "recruitment_table": table}
    with pytest.raises(UserError, match=r"recruitment\.csv: 18 of 20 ids \(90%\).*people_subset"):
        read_events([*BIRTHS, *SEXES, *DIAGNOSES], **settings)
    assert len(read_events([*BIRTHS, *SEXES, *DIAGNOSES], people_subset=True, **settings)) == 2


def test_subjects_without_a_birth_are_not_unknown_ids(read_events):
    without_birth = [
        (person_id, "2005-01-01", "DIAGNOSIS//ICD//10//I10") for person_id in range(100, 118)
    ]
    assert len(read_events([*BIRTHS, *SEXES, *DIAGNOSES, *without_birth])) == 2


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("MIMIC_IV_Race/BLACK/AFRICAN AMERICAN", "BLACK/AFRICAN AMERICAN"),
        ("MIMIC_IV_Race/HISPANIC/LATINO - CUBAN", "Hispanic"),
        ("ETHNICITY//BLACK/CAPE VERDEAN", "Black"),
        ("DONOR_RACE//ASIAN", ""),
    ],
)
def test_race_is_read_from_mimic_codes(read_events, code, expected):
    races = [(2, "2005-01-01", code), (LARGE_ID, None, "Race/5")]
    people = read_events([*BIRTHS, *SEXES, *DIAGNOSES, *races]).people
    assert people["race"].fillna("").tolist() == [expected, "White"]


def test_lost_races_are_counted(read_events):
    races = [(LARGE_ID, None, "Race/9"), (2, "2012-01-01", "RACE//ASIAN")]
    notes = " ".join(read_events([*BIRTHS, *SEXES, *DIAGNOSES, *races]).source.notes)
    assert "after recruitment: 1." in notes
    assert "not recognised: 1 (9)." in notes


def test_other_diagnosis_vocabularies_are_counted(read_events):
    codes = ["ICD11/BA00", "READ//G3011", "PROBLEM//ICD10CM//E11", "ICD10PCS/B211YZZ", "READMIT//1"]
    events = [(2, "2012-01-01", code) for code in codes]
    assert read_events([*BIRTHS, *SEXES, *DIAGNOSES, *events]).source.dropped_counts == {
        f"diagnoses with the vocabulary {name}": 1 for name in ("ICD11", "READ", "PROBLEM//ICD10CM")
    }


def write_shard(directory, columns, **other_columns):
    events = pd.DataFrame([*BIRTHS, *SEXES, *DIAGNOSES], columns=columns).assign(**other_columns)
    (directory / "data").mkdir()
    events.to_parquet(directory / "data" / "0.parquet")


def test_meds_0_3_0_ids_and_splits(tmp_path):
    write_shard(tmp_path, ["patient_id", "time", "code"])
    (tmp_path / "metadata").mkdir()
    splits = pd.DataFrame({"patient_id": [LARGE_ID, 2], "split": ["held_out", "train"]})
    splits.to_parquet(tmp_path / "metadata" / "patient_splits.parquet")
    assert read_meds(tmp_path, **RULE).people["split"].tolist() == ["train", "test"]


@pytest.mark.parametrize(
    ("code_key", "other_key", "message"),
    [("code", "dod", "column 'dod'"), ("events", "static", "MEDS 0.1 and 0.2")],
)
def test_columns_outside_meds_are_named(tmp_path, code_key, other_key, message):
    write_shard(tmp_path, ["subject_id", "time", code_key], **{other_key: "2015-01-01"})
    with pytest.raises(UserError, match=message):
        read_meds(tmp_path, **RULE)


def test_the_end_of_a_visit_is_a_record(tmp_path):
    stays = [(2, "2012-01-01", "Visit/IP"), (LARGE_ID, "2012-01-01", "RxNorm/1")]
    events = pd.DataFrame(
        [*BIRTHS, *SEXES, *DIAGNOSES, *stays], columns=["subject_id", "time", "code"]
    )
    (tmp_path / "data").mkdir()
    events.assign(end=pd.Timestamp("2013-01-01")).to_parquet(tmp_path / "data" / "0.parquet")
    cohort = read_meds(tmp_path, observed_until="last_record", **RULE)
    assert get_ages(cohort, "end_age") == {"2": 63, str(LARGE_ID): 62}
