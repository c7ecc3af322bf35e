"""Reading cohorts from OMOP tables."""

import pandas as pd
import pytest

from riskbench.cohorts.omop import read_omop
from riskbench.core.errors import UserError
from tests.cohorts.ehr.databases import get_ages, get_history, write_tables

LARGE_ID = "-9007199254740993"
PERSON = "person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth"
CONDITION = "person_id,condition_start_date,condition_source_value,condition_source_concept_id"
PERIOD = "person_id,observation_period_start_date,observation_period_end_date"
TABLES = {
    "person": [PERSON, f"{LARGE_ID},8507,1950,1,1", "2,8532,1960,1,1"],
    "observation_period": [PERIOD, f"{LARGE_ID},2000-01-01,2018-01-01", "2,2005-01-01,2030-01-01"],
    "condition_occurrence": [CONDITION, f"{LARGE_ID},2005-01-25,I739,1", "2,2015-01-01,V103,2"],
    "concept": [
        "concept_id,concept_name,vocabulary_id,concept_code",
        "0,No matching concept,None,No matching concept",
        "1,Vascular disease,ICD10CM,I73.9",
        "2,Past breast cancer,ICD9CM,V10.3",
        "3,Cycling accident,ICD10,V10.3",
        "4,Infarction,ICD10CM,I21.9",
        "5,Infarction,SNOMED,22298006",
        "6,Infarction,Read,G3011",
    ],
}
HISTORY = {(LARGE_ID, "I73"): 55.1, ("2", "ICD9:V10"): 55}
RULE = {"recruitment_date": "2010-01-01", "records_end": "2020-01-01", "chapters": "A-Z"}


@pytest.fixture
def read_database(tmp_path):
    def write_and_read(settings=(), **tables):
        return read_omop(write_tables(tmp_path, **TABLES | tables), **RULE | dict(settings))

    return write_and_read


def make_conditions(*rows):
    return [CONDITION, *(f"2,2015-01-01,{row}" for row in rows)]


def get_codes(cohort):
    return {(code.vocabulary, code.text) for code in cohort.records.codes}


def test_minimal_database(read_database):
    cohort = read_database()
    assert cohort.people["sex"].tolist() == ["male", "female"]
    assert get_ages(cohort, "recruitment_age") == {LARGE_ID: 60, "2": 50}
    assert get_ages(cohort, "start_age") == {LARGE_ID: 50, "2": 45}
    assert get_ages(cohort, "end_age") == {LARGE_ID: 68, "2": 60}
    assert get_history(cohort) == HISTORY
    assert set(cohort.source.hashes) == {f"{name}.csv" for name in TABLES}


@pytest.mark.parametrize("form", ["upper", "parquet", "numbered", "directory", "spreadsheet"])
def test_file_layouts_give_the_same_cohort(form, tmp_path):
    for name, lines in TABLES.items():
        path = write_tables(tmp_path / "clean", **{name: lines}) / f"{name}.csv"
        frame = pd.read_csv(path, keep_default_na=False).iloc[:, ::-1]
        if form == "upper":
            frame.rename(columns=str.upper).to_csv(tmp_path / f"{name.upper()}.CSV", sep="\t")
        elif form == "parquet":
            dated = {key: pd.to_datetime(frame[key], utc=True) for key in frame if "date" in key}
            frame.assign(**dated).to_parquet(tmp_path / f"{name}.parquet")
        elif form == "spreadsheet":
            for key in frame.filter(like="date"):
                frame[key] = pd.to_datetime(frame[key]).dt.strftime("%d %b %Y")
            text = frame.rename(columns=lambda key: key.replace("_", " ").title()).to_csv(
                sep=";", index=False, lineterminator="\r\n\r\n"
            )
            (tmp_path / f"{name}.csv").write_text("An export\r\n" + text, encoding="utf-8-sig")
        else:
            (tmp_path / name).mkdir()
            for number, part in enumerate([frame[:1], frame[1:]]):
                stem = f"{name}_{number:012}" if form == "numbered" else f"{name}/part-{number}"
                part.to_csv(tmp_path / f"{stem}.csv.gz", index=False)
    cohort = read_omop(tmp_path, **RULE)
    assert get_history(cohort) == HISTORY
    assert get_ages(cohort, "end_age") == {LARGE_ID: 68, "2": 60}


def test_source_concept_determines_vocabulary(read_database):
    cohort = read_database(
        condition_occurrence=make_conditions(
            "V103,2", "V103,3", "local,4", "I10,5", "G3011,6", "J45,0"
        )
    )
    assert get_codes(cohort) == {
        *(("ICD9CM", "V103"), ("ICD10", "V103")),
        *(("ICD10CM", "I219"), ("ICD10CM", "I10"), ("ICD10CM", "J45")),
    }
    assert cohort.source.dropped_counts == {"diagnoses with the vocabulary Read": 1}


def test_float_formatted_concept_ids(read_database):
    header, *rows = TABLES["concept"]
    assert (
        get_history(read_database(concept=[header, *(row.replace(",", ".0,", 1) for row in rows)]))
        == HISTORY
    )


def test_prediction_mode_accepts_no_diagnoses(read_database):
    assert (
        len(read_database({"to_predict": True, "phecodes": True}, condition_occurrence=[CONDITION]))
        == 2
    )


def test_endpoints_table_in_directory_is_used(read_database):
    assert read_database(endpoints=["endpoint,code", "PAD,I73"]).onsets.ages_at("PAD")[0] < 56


def test_athena_file_with_unbalanced_quotes(read_database):
    lines = [line.replace(",", "\t").replace("Vascular", '"Vascular') for line in TABLES["concept"]]
    assert get_history(read_database(concept=lines)) == HISTORY


@pytest.mark.parametrize(
    ("vocabulary", "stated"), [(None, set()), ("ICD9CM", {("ICD9CM", "V103")})]
)
def test_ambiguous_code_without_concept_is_excluded(read_database, vocabulary, stated):
    rows = make_conditions(
        "I739  ,1", "4019 ,7", "V103,2", ",0", "Sinus Rhythm,0", "ICD10:H21.1x,0"
    )
    cohort = read_database({"vocabulary": vocabulary}, concept=None, condition_occurrence=rows)
    assert get_codes(cohort) == {
        ("ICD10CM", "I739"),
        ("ICD9CM", "4019"),
        ("ICD10", "H211X"),
        *stated,
    }
    ambiguous_reason = "diagnoses with a code that could be either ICD-9 or ICD-10"
    assert cohort.source.dropped_counts == {
        "diagnoses with no code": 1,
        "diagnoses with text that is not an ICD code": 1,
        **({} if stated else {ambiguous_reason: 1}),
    }


@pytest.mark.parametrize(("others", "is_read"), [([], True), (["4019,0"], False)])
def test_single_revision_database_resolves_ambiguous_codes(read_database, others, is_read):
    rows = make_conditions(*["I10,0"] * 100, "E876,0", *others)
    assert (
        ("ICD10CM", "E876") in get_codes(read_database(concept=None, condition_occurrence=rows))
    ) == is_read


def test_phecodes_are_not_parsed_as_icd9(read_database):
    cohort = read_database(
        concept=None, condition_occurrence=make_conditions("008.5,0", "250.2,0", "401.1,0")
    )
    assert cohort.diagnoses.names == ("008.5", "250.2", "401.1")


def test_numeric_icd9_column_is_rejected(read_database, tmp_path):
    rows = {"person_id": [2], "condition_start_date": "2015-01-01", "condition_source_value": 389}
    pd.DataFrame(rows).to_parquet(tmp_path / "condition_occurrence.parquet")
    with pytest.raises(UserError, match="saved as a number"):
        read_database(condition_occurrence=None)


@pytest.mark.parametrize("concept", [TABLES["concept"], None])
def test_icd_codes_in_observation_table(read_database, concept):
    header = "person_id,observation_date,observation_source_value,observation_source_concept_id"
    rows = ["2,2012-01-01,I219,4", "2,2013-01-01,Z85.3,0", "2,2013-01-01,G0439,0", "2,?,250,0"]
    diagnosis_ages = get_history(read_database(concept=concept, observation=[header, *rows]))
    assert {
        code: age
        for (person_id, code), age in diagnosis_ages.items()
        if person_id == "2" and "V" not in code
    } == {
        "Z85": 53,
        **({"I21": 52} if concept else {}),
    }


def test_all_of_us(read_database):
    cohort = read_database(
        person=[
            "person_id,gender_concept_id,sex_at_birth_concept_id,date_of_birth,race,ethnicity",
            "1,45878463,45880669,1950-06-15 00:00:00 UTC,White,Hispanic or Latino",
            "2,45880669,45878463,1960-06-15 00:00:00 UTC,PMI: Skip,Not Hispanic or Latino",
            "3,45880669,903096,1960-06-15 00:00:00 UTC,Asian,",
            "4,45880669,45880669,1960-06-15 00:00:00 UTC,Black or African American,Hispanic",
        ],
        icd=[
            "person_id,date,ICD,vocabulary_id",
            *(f"{person_id},2005-06-15 00:00:00+00:00,V10.3,ICD9CM" for person_id in "1234"),
            "2,2013-06-15 00:00:00+00:00,E11.9,ICD10CM",
        ],
        aou_death=[
            "person_id,death_date,primary_death_record",
            *("1,2014-06-15,false", "1,2016-06-15,true", "1,,false", "2,,true"),
        ],
        **dict.fromkeys(["condition_occurrence", "observation_period", "concept"]),
    )
    assert cohort.people["sex"].tolist() == ["male", "female", "male"]
    assert cohort.people["race"].fillna("").tolist() == [
        "Hispanic",
        "",
        "Black or African American",
    ]
    assert get_ages(cohort, "end_age") == {"1": 66, "2": 53, "4": 59.5}
    assert cohort.people["died"].tolist() == [True, True, False]
    assert cohort.source.dropped_counts["people with no sex"] == 1
    assert set(cohort.diagnoses.names) == {"ICD9:V10", "E11"}


def test_duplicate_deaths_and_diagnoses_outside_lifespan(read_database):
    cohort = read_database(
        death=[
            "person_id,death_date,cause_source_concept_id",
            *("2,2017-01-01,4", "2,2016-01-01,0", f"{LARGE_ID},2019-01-01,4"),
        ],
        condition_occurrence=[CONDITION, "2,1959-01-01,I10,0", "2,2016-06-01,J45,0"],
    )
    assert get_ages(cohort, "end_age") == {LARGE_ID: 68, "2": 56}
    assert cohort.people["died"].tolist() == [False, True]
    assert get_history(cohort) == {("2", "I21"): 56}
    assert cohort.source.dropped_counts == {
        "further death records of one person": 1,
        "causes of death of people alive when follow-up ends": 1,
        "diagnoses before birth": 1,
        "diagnoses after the end of follow-up": 1,
    }


def test_follow_up_is_the_period_containing_the_landmark(read_database):
    spans = ["1990-01-01,1995-01-01", "2004-01-01,2011-12-31", "2012-01-01,2014-01-01"]
    periods = [PERIOD, *(f"2,{span}" for span in [*spans, "2016-01-01,"])]
    periods += [f"{LARGE_ID},2000-01-01,2009-01-01", f"{LARGE_ID},2011-01-01,2019-01-01"]
    rows = [*TABLES["condition_occurrence"], "2,1992-01-01,I10,0"]
    cohort = read_database(observation_period=periods, condition_occurrence=rows)
    assert (get_ages(cohort, "start_age"), get_ages(cohort, "end_age")) == ({"2": 44}, {"2": 54})
    assert get_history(cohort) == {("2", "I10"): 32}
    until_records_end = read_database({"observed_until": "records_end"}, observation_period=periods)
    assert get_ages(until_records_end, "end_age") == {LARGE_ID: 70, "2": 60}


def test_periods_derived_from_records_require_observed_until(read_database):
    tables = {
        "person": [PERSON, *(f"{person_id},8507,1950,1,1" for person_id in range(12))],
        "observation_period": [
            PERIOD,
            *(f"{person_id},2000-01-01,2015-01-01" for person_id in range(12)),
        ],
        "condition_occurrence": [
            CONDITION,
            *(f"{person_id},2015-01-01,I10,0" for person_id in range(12)),
        ],
    }
    with pytest.raises(UserError, match=r"cohort\.observed_until=records_end"):
        read_database(**tables)
    assert set(
        get_ages(read_database({"observed_until": "period_end"}, **tables), "end_age").values()
    ) == {65}


def test_partial_birth_dates_are_imputed(read_database):
    rows = ["1950,,,", "1950,3,,", "1950,,,1950-12-01", "1950,,,1900-01-01", "2009,,,"]
    cohort = read_database(
        person=[PERSON + ",birth_datetime", *(f"{n},8507,{row}" for n, row in enumerate(rows))],
        observation_period=[PERIOD, *(f"{n},2009-02-01," for n in range(5))],
        condition_occurrence=[CONDITION, "4,2009-02-01,I10,0"],
    )
    assert list(get_ages(cohort, "recruitment_age").values()) == [59.5, 59.8, 59.1, 59.5, 0.9]
    assert get_history(cohort) == {("4", "I10"): 0}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"person": None}, "no person table"),
        ({"condition_occurrence": None}, "no condition_occurrence table"),
        ({"person": [PERSON]}, "no usable people"),
        ({"person": [PERSON, "2,8507,1950,1,1", "2,8507,1950,1,1"]}, "duplicate id"),
        ({"person": [PERSON, "-9.0072E+15,8507,1950,1,1"]}, "lost digits"),
        ({"person": [PERSON, "2,8507,1950,2,30"]}, "day past its month"),
        ({"person": [PERSON, "2,8507,50,2,3"]}, "year_of_birth"),
        ({"person": ["person_id,sex_at_birth,year_of_birth", "2,1,1950"]}, "cohort.female"),
        ({"person_001": TABLES["person"]}, "more than one person table"),
        ({"observation_period": [PERIOD, "2,2012-01-01,2011-01-01"]}, "end before the start"),
        ({"condition_occurrence": [CONDITION, "2,03/04/2010,I10,0"]}, "cohort.date_order"),
        ({"condition_occurrence": [CONDITION, "7,2010-01-01,I10,0"]}, "no id belongs"),
        ({"condition_occurrence": ["person_id,condition_start_date"]}, "condition_source_value"),
        ({"condition_occurrence": [CONDITION]}, "no usable diagnoses"),
        ({"condition_occurrence": make_conditions("22298006,5")}, "SNOMED codes"),
        ({"condition_occurrence": make_conditions("V103,0")}, "either ICD-9 or ICD-10.*vocabulary"),
        ({"condition_occurrence": make_conditions("Asthma,0")}, "only text such as Asthma"),
        ({"condition_occurrence": make_conditions(",0")}, "every code is blank"),
    ],
)
def test_invalid_tables_raise_user_error(read_database, tables, message):
    with pytest.raises(UserError, match=message):
        read_database(**tables)


def test_the_mimic_demo(shared):
    directory = shared / "cohorts" / "mimic_iv_demo_omop"
    cohort = read_omop(
        directory,
        years_after_first_record=0,
        records_end="2220-01-01",
        observed_until="period_end",
        phecode_maps=[shared / "cohorts" / "phecode12"],
    )
    ids = pd.read_csv(directory / "person.csv.gz", dtype=str)["person_id"]
    assert sorted(cohort.people["id"]) == sorted(ids)
    rows = pd.read_csv(directory / "condition_occurrence.csv.gz", dtype=str)
    source_values = rows["condition_source_value"].str.strip()
    # Essential hypertension, in both revisions.
    expected = set(rows["person_id"][source_values.isin(["4010", "4011", "4019", "I10"])])
    assert {person_id for person_id, code in get_history(cohort) if code == "401.1"} == expected
    assert not get_codes(cohort) & {(name, "E8798") for name in ("ICD9CM", "ICD10CM")}
    assert cohort.people["died"].sum() == 15


def test_snomed_only_synthea_is_rejected(shared):
    with pytest.raises(UserError, match=r"CONDITION_OCCURRENCE.*are SNOMED codes"):
        read_omop(shared / "cohorts" / "synthea_omop", **RULE)


@pytest.mark.parametrize(
    ("rule", "recruited"),
    [({}, 50), ({"recruitment_date": None, "years_after_first_record": 2}, 47)],
)
def test_records_before_birth_do_not_start_observation(read_database, rule, recruited):
    cohort = read_database(
        rule,
        observation_period=[PERIOD],
        condition_occurrence=[CONDITION, "2,1900-01-01,I739,1", "2,2005-01-01,I219,4"],
        visit_occurrence=["person_id,visit_start_date", "2,1901-01-01"],
    )
    assert get_ages(cohort, "start_age") == {"2": 45}
    assert get_ages(cohort, "recruitment_age") == {"2": recruited}
    assert cohort.source.dropped_counts["diagnoses before birth"] == 1


def test_conditions_of_mostly_unknown_people_need_people_subset(read_database):
    rows = [*TABLES["condition_occurrence"], *(f"{n},2015-01-01,I739,1" for n in range(100, 118))]
    with pytest.raises(UserError, match=r"18 of 20 diagnosis rows \(90%\).*people_subset"):
        read_database(condition_occurrence=rows)
    cohort = read_database({"people_subset": True}, condition_occurrence=rows)
    assert cohort.source.dropped_counts["diagnoses with an unknown id"] == 18
    assert get_codes(cohort) == get_codes(read_database())


def test_cdm_6_deaths_and_causes(read_database):
    cohort = read_database(
        person=[
            PERSON + ",death_datetime",
            f"{LARGE_ID},8507,1950,1,1,",
            "2,8532,1960,1,1,2016-01-01 08:00:00",
        ],
        condition_occurrence=[
            CONDITION + ",condition_status_concept_id",
            *(f"{LARGE_ID},2012-01-01,I219,4,32911", "2,2011-01-01,I739,1,32902"),
            "2,2016-02-01,I219,4,32897",
        ],
    )
    assert get_ages(cohort, "end_age") == {LARGE_ID: 62, "2": 56}
    assert cohort.people["died"].all()
    assert get_history(cohort) == {(LARGE_ID, "I21"): 62, ("2", "I73"): 51, ("2", "I21"): 56}
    assert {code.text for code in cohort.records.codes if code.cause_of_death} == {"I219"}


def test_discharge_as_dead_is_contradicted_by_later_records(read_database):
    visits = ["person_id,visit_start_date,visit_end_date,discharged_to_concept_id"]
    visits += [f"{person_id},2011-12-01,2012-01-01,4216643" for person_id in (LARGE_ID, 2)]
    cohort = read_database(visit_occurrence=visits)
    assert cohort.people["died"].tolist() == [True, False]
    assert get_ages(cohort, "end_age") == {LARGE_ID: 62, "2": 60}
    assert any(note.endswith("over 60 days: 1.") for note in cohort.source.notes)


def test_cause_with_only_a_standard_concept_is_counted(read_database):
    cohort = read_database(death=["person_id,death_date,cause_concept_id", "2,2016-01-01,4329847"])
    assert cohort.source.dropped_counts == {"diagnoses with no code": 1}


@pytest.mark.parametrize(("key", "value"), [("deceased", 1), ("died", 1), ("dod", "2016-01-01")])
def test_other_death_columns_of_person_are_named(read_database, key, value):
    rows = [f"{PERSON},{key}", f"{LARGE_ID},8507,1950,1,1,", f"2,8532,1960,1,1,{value}"]
    with pytest.raises(UserError, match=f"column '{key}'"):
        read_database(person=rows)


@pytest.mark.parametrize("cells", ["2000001401,", "0,W", "0,White/Asian", "8552,"])
def test_unrecognised_race_is_counted(read_database, cells):
    header = PERSON + ",race_concept_id,race_source_value"
    cohort = read_database(
        person=[header, f"{LARGE_ID},8507,1950,1,1,8516,", f"2,8532,1960,1,1,{cells}"]
    )
    assert cohort.people["race"].fillna("").tolist() == ["Black", ""]
    note = next(note for note in cohort.source.notes if "no race" in note)
    assert "recognised: 1 (" in note
    assert "recognised: some." in note.public_text


@pytest.mark.parametrize(
    ("header", "cells", "is_dead"),
    [
        ("death_date", "2016-01-01", True),
        ("died,end_date", "yes,2016-01-01", True),
        ("died,end_age", "yes,56", True),
        ("end_age", "56", False),
        ("cohort_end_date", "2016-01-01", None),
    ],
)
def test_follow_up_columns_of_the_recruitment_table(
    read_database, tmp_path, header, cells, is_dead
):
    settings = {"recruitment_date": None, "recruitment_table": tmp_path / "recruited.csv"}
    rows = [f"person_id,index_date,{header}", f"2,2010-01-01,{cells}"]
    if is_dead is None:
        with pytest.raises(UserError, match=r"recruited\.csv, column 'cohort_end_date'"):
            read_database(settings, recruited=rows)
    else:
        cohort = read_database(settings, recruited=rows)
        assert get_ages(cohort, "end_age") == {"2": 56}
        assert cohort.people["died"].tolist() == [is_dead]


def test_rounded_end_age_does_not_censor_a_death(read_database, tmp_path):
    cohort = read_database(
        {"recruitment_date": None, "recruitment_table": tmp_path / "recruited.csv"},
        recruited=["person_id,index_date,end_age", "2,2010-01-01,56"],
        death=["person_id,death_date", "2,2016-07-01"],
    )
    assert (get_ages(cohort, "end_age"), cohort.people["died"].tolist()) == ({"2": 56.5}, [True])


@pytest.mark.parametrize(
    ("header", "cells", "vocabulary"),
    [
        ("icd", "I73.9", "ICD10CM"),
        ("condition_source_value,source", "I73.9,EHR", "ICD10CM"),
        ("condition_source_value,type,version", "I73.9,primary,2", "ICD10CM"),
        ("icd,flag", "I73.9,10", "ICD10CM"),
        ("condition_source_value,source,system", "I73.9,EHR,ICD-10", "ICD10"),
    ],
)
def test_ambiguous_columns_count_only_if_they_name_vocabularies(
    read_database, header, cells, vocabulary
):
    conditions = [f"person_id,condition_start_date,{header}", f"2,2015-01-01,{cells}"]
    assert get_codes(read_database(condition_occurrence=conditions)) == {(vocabulary, "I739")}
