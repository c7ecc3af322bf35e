"""Decoding and validation of each UK Biobank field."""

import numpy as np
import pandas as pd
import pytest

from riskbench.cohorts.ukb import read_ukb
from riskbench.core.errors import UserError
from tests.cohorts.ukb.exports import (
    CENSOR,
    DEFAULT_PARTICIPANT,
    compute_age,
    get_event_ages,
    write_export,
)

nan = np.nan
PLACEHOLDER_DATES = [
    *("1900-01-01", "1901-01-01", "1909-09-09", "2037-07-07", "Code has no event date"),
    "Code has event date before participant's date of birth",
]
AT_BIRTH = [
    *("1902-02-02", "1903-03-03", "Code has event date matching participant's date of birth"),
    "Code has event date after participant's date of birth and falls in the same calendar year "
    "as date of birth",
]


@pytest.fixture
def read_export(tmp_path):
    """A function that writes and reads the given people, with any other file in `tmp_path`."""

    def write_and_read(*people, without=(), censor=CENSOR, **settings):
        write_export(tmp_path / "export.csv", *people, without=without)
        return read_ukb(tmp_path, censor, **settings)

    return write_and_read


def assert_column(cohort, key, expected):
    assert key in cohort.baseline_columns
    np.testing.assert_allclose(cohort.column(key), expected)


def get_onset_ages(cohort, endpoint):
    return {
        eid: onset_age
        for (eid, name), onset_age in get_event_ages(cohort, cohort.onsets).items()
        if name == endpoint
    }


def has_note(cohort, substring):
    return any(substring in note for note in cohort.source.notes)


def test_placeholder_dates_are_excluded_and_counted(read_export):
    people = [{"p41270": "I21", "p41280_a0": day, "p131298": day} for day in PLACEHOLDER_DATES]
    cohort = read_export(
        *people, {}, censor="2040-01-01", sources=["hospital", "first_occurrences"]
    )
    assert list(get_event_ages(cohort, cohort.diagnoses)) == [("7", "I10")]
    assert cohort.source.dropped_counts == {"diagnoses with a placeholder for a date": 12}


def test_a_first_occurrence_at_birth_is_a_prevalent_case(read_export):
    people = [{"p41270": "I50", "p41280_a0": day, "p131298": day} for day in AT_BIRTH]
    cohort = read_export(*people, sources=["hospital", "first_occurrences"])
    assert get_onset_ages(cohort, "ASCVD") == dict.fromkeys("1234", 0)
    assert cohort.source.dropped_counts == {"diagnoses with a placeholder for a date": 4}


def test_blank_codes_and_diagnoses_outside_lifespan_are_excluded(read_export):
    dates = ["1949-01-01", "2010-01-01", "2011-01-01", "2015-01-01", "2015-01-04"]
    dated = {f"p41280_a{index}": day for index, day in enumerate(dates)}
    for codes in ("A00||I739|I50|J45", "['A00', None, 'I739', 'I50', 'J45']"):
        cohort = read_export({"p41270": codes, "p40000_i0": "2015-01-01", **dated})
        expected = {
            ("1", "I73"): compute_age("2011-01-01"),
            ("1", "I50"): compute_age("2015-01-01"),
        }
        assert get_event_ages(cohort, cohort.diagnoses) == expected
        assert cohort.source.dropped_counts == {
            "diagnoses before birth": 1,
            "diagnoses with no code": 1,
            "diagnoses after the end of follow-up": 1,
        }


def test_arrays_pair_in_numeric_index_order(read_export):
    dates = {f"p41280_a{k}": f"{2000 + k}-01-01" for k in sorted(range(12), key=str)}
    cohort = read_export({"p41270": "|".join(f"A{k:02}" for k in range(12)), **dates})
    expected = {("1", f"A{k:02}"): compute_age(f"{2000 + k}-01-01") for k in range(12)}
    assert get_event_ages(cohort, cohort.diagnoses) == expected


def test_the_vocabulary_comes_from_the_field(read_export, tmp_path):
    (tmp_path / "endpoints.csv").write_text(
        "endpoint,code,vocabulary\nBike,V10.3,ICD10\nPast,V10.3,ICD9\n"
    )
    cohort = read_export(
        {"p41270": "V103"},
        {
            "p41271": "V103|0389 Unspecified septicaemia",
            **dict.fromkeys(("p41281_a0", "p41281_a1"), "1990-02-01"),
        },
    )
    assert set(get_event_ages(cohort, cohort.onsets)) == {("1", "Bike"), ("2", "Past")}
    assert get_event_ages(cohort, cohort.diagnoses)["2", "ICD9:038"] == compute_age("1990-02-01")


def test_numeric_icd9_column_is_rejected(tmp_path):
    row = {"eid": 1, **DEFAULT_PARTICIPANT, "p41271": 389, "p41281_a0": "1990-02-01"}
    pd.DataFrame([row]).to_parquet(tmp_path / "export.parquet")
    with pytest.raises(UserError, match=r"'p41271'.* saved as a number"):
        read_ukb(tmp_path, CENSOR)


@pytest.mark.parametrize("use_record_tables", [False, True])
def test_deaths_and_their_causes(use_record_tables, read_export, tmp_path):
    # eid, record, date, underlying cause, contributory cause
    records = [
        (1, 0, "2015-02-01", "I251", "J189"),
        (2, 0, "2016-03-09", "C349", "I251"),
        (3, 0, "2017-05-20", "R99", ""),
        (3, 1, "2017-05-02", "I219", ""),
        (4, 0, "2023-04-01", "I219", "J189"),
        (5, 0, "2015-01-01", "I219", ""),
    ]
    people = [{}, {}, {}, {}, {"p191": "2012-01-01"}]
    deaths, causes = ["eid,ins_index,date_of_death"], ["eid,ins_index,level,cause_icd10"]
    for eid, k, day, cause, other in records:
        deaths.append(f"{eid},{k},{day}")
        causes += [f"{eid},{k},1,{cause}", *([f"{eid},{k},2,{other}"] if other else [])]
        if not use_record_tables:
            people[eid - 1] |= {
                f"p40000_i{k}": day,
                f"p40001_i{k}": cause,
                f"p40002_i{k}_a1": other,
            }
    if use_record_tables:
        (tmp_path / "death.csv").write_text("\n".join(deaths))
        (tmp_path / "death_cause.csv").write_text("\n".join(causes))
    cohort = read_export(*people, without=["p40000_i0"] * use_record_tables)
    ends = ["2015-02-01", "2016-03-09", "2017-05-02", "2023-03-31", "2012-01-01"]
    assert list(cohort.people["end_age"]) == [compute_age(day) for day in ends]
    assert list(cohort.people["died"]) == [True, True, True, False, False]
    # A coronary death needs the underlying cause.
    assert get_onset_ages(cohort, "Hard_ASCVD") == {
        "1": compute_age(ends[0]),
        "3": compute_age(ends[2]),
    }
    assert get_onset_ages(cohort, "Pneumonia") == {"1": compute_age(ends[0])}
    assert has_note(cohort, "different dates for 1 participant")
    underlying_only = read_export(
        *people, without=["p40000_i0"] * use_record_tables, sources=["hospital", "death"]
    )
    assert not get_onset_ages(underlying_only, "Pneumonia")


def test_the_cancer_registry_pairs_by_instance(read_export):
    registry = {"p40005_i0": "1985-01-01", "p40013_i0": "1749", "p40006_i1": "C187"}
    registry |= {"p40005_i10": "2012-01-01", "p40006_i10": "C349 Bronchus or lung, unspecified"}
    cohort = read_export(
        {**registry, "p40005_i1": "2011-01-01", "p41270": "C34", "p41280_a0": "2013-01-01"}
    )
    assert get_onset_ages(cohort, "Breast_Cancer") == {"1": compute_age("1985-01-01")}
    assert get_onset_ages(cohort, "Colorectal_Cancer") == {"1": compute_age("2011-01-01")}
    assert get_onset_ages(cohort, "Lung_Cancer") == {"1": compute_age("2012-01-01")}
    assert not {"diagnoses with no code", "diagnoses with no date"} & set(
        cohort.source.dropped_counts
    )


def test_first_occurrences_are_opt_in(read_export):
    person = {"p130708": "2003-01-01", "p130709": 30, "p132032": "2012-01-01"}
    cohort = read_export(person)
    assert len(cohort.diagnoses) == 1
    assert has_note(cohort, "First occurrences are not read")
    cohort = read_export(person, sources=["first_occurrences"])
    expected = {("1", "E11"): compute_age("2003-01-01"), ("1", "N18"): compute_age("2012-01-01")}
    assert get_event_ages(cohort, cohort.diagnoses) == expected


def test_main_diagnoses_are_the_fallback(read_export):
    cohort = read_export(
        {"p41202": "J45", "p41262_a0": "2012-01-01"}, without=["p41270", "p41280_a0"]
    )
    assert get_onset_ages(cohort, "Asthma") == {"1": compute_age("2012-01-01")}
    assert has_note(cohort, "only the main diagnoses")


def test_nonresponse_codes_are_missing(read_export):
    births = [
        (0, "", ""),
        (1, "", 31),
        (3, 24, ""),
        (2, -4, ""),
        (2, "Do not remember", ""),
        (-3, "", ""),
    ]
    menarche = [13, -1, -3, "Do not know", "Prefer not to answer", 11]
    medicines = ["−7", -1, -3, "", "4|2", "None of the above"]
    keys = ("p2734_i0", "p2754_i0", "p3872_i0", "p2714_i0", "p6153_i0")
    rows = zip(births, menarche, medicines, strict=True)
    cohort = read_export(*(dict(zip(keys, (*a, b, c), strict=True), p26227=-1) for a, b, c in rows))
    assert_column(cohort, "age_first_birth", [98, 31, 24, nan, nan, nan])
    assert_column(cohort, "age_menarche", [13, nan, nan, nan, nan, 11])
    assert_column(cohort, "bp_treated", [0, nan, nan, nan, 1, 0])
    assert_column(cohort, "prs_cad", [-1] * 6)


def test_blood_pressure_and_uacr_derivation(read_export):
    cohort = read_export(
        {"p4080_i0_a1": 120, "p93_i0_a0": 180, "p30500_i0": 20, "p30510_i0": 8000},
        {"p93_i0_a0": 130, "p93_i0_a1": 134, "p30505_i0": "<6.7", "p30510_i0": 10000},
        {"p30510_i0": 10000, "p30750_i0": 48},
    )
    assert_column(cohort, "sbp_mmhg", [120, 132, nan])
    assert_column(cohort, "uacr_mg_mmol", [2.5, 0.67, nan])
    assert_column(cohort, "hba1c_mmol_mol", [nan, nan, 48])


def test_later_visits_are_not_people_columns(read_export):
    later = {"p21001_i1": 30, "p4080_i2_a0": 150, "p20110_i1": 1, "p6153_i1": 1, "p2443_i1": 1}
    cohort = read_export({"p21001_i0": "", "p53_i1": "2013-01-01", "p54_i1": 11004, **later})
    assert cohort.baseline_columns == ("bmi",)
    assert_column(cohort, "bmi", [nan])
    assert cohort.people["recruitment_age"][0] == compute_age("2008-06-12")
    assert cohort.people["nation"][0] == "England"


def test_family_history(read_export):
    answers = [
        ("1|-21", "-11|5", "-17|5"),
        ("-11|-27", "-13|-23", ""),
        ("-11|13", "-17|-21", "-11|-21"),
        ("", "", ""),
    ]
    keys = ("p20107_i0", "p20110_i0", "p20111_i0")
    people = [dict(zip(keys, row, strict=True)) for row in answers]
    cohort = read_export(*people, family_history={"Asthma": ["Heart disease", 13]})
    assert_column(cohort, "family_history_ASCVD", [1, nan, 0, nan])
    assert_column(cohort, "family_history_Breast_Cancer", [1, nan, nan, nan])
    assert_column(cohort, "family_history_Prostate_Cancer", [0, 0, 1, nan])
    assert_column(cohort, "family_history_Asthma", [1, 0, 1, nan])
    assert_column(cohort, "n_relatives", [2, nan, nan, nan])


def test_ancestry(read_export):
    cohort = read_export({"p30079": "European ancestry (EUR)"}, {"p30079": "AFR"}, {"p22006": 1})
    assert list(cohort.people["ancestry"].fillna("")) == ["EUR", "AFR", ""]
    cohort = read_export({"p22006": "Caucasian", "p22009_a1": 1}, {"p22009_a1": 2}, {})
    assert list(cohort.people["ancestry"].fillna("")) == ["White British", "Other", ""]


def test_extra_fields_are_covariates_only_if_listed(read_export):
    cohort = read_export(
        {"p22189": -1, "p1160_i0": 7, "p1558_i0": "Never"},
        {"p22189": 2.5, "p1160_i0": -3, "p1558_i0": "Prefer not to answer"},
        fields={"townsend": 22189, "alcohol": "p1558_i0"},
        covariates=["townsend", "p1160_i0"],
    )
    assert cohort.baseline_columns == ("p1160_i0", "townsend")
    assert_column(cohort, "townsend", [-1, 2.5])
    assert_column(cohort, "p1160_i0", [7, nan])
    assert list(cohort.people["alcohol"].fillna("")) == ["Never", ""]


def test_people_without_follow_up_are_excluded_and_counted(read_export):
    cohort = read_export(
        *({}, {"eid": -2}, {"eid": -3}, {"eid": ""}, {"p40000_i0": "2007-01-01"}),
        *({"p40000_i0": "1900-01-01"}, {"p31": ""}),
    )
    assert list(cohort.people["id"]) == ["1"]
    assert cohort.source.dropped_counts == {
        "people who have withdrawn": 2,
        "people with no id": 1,
        "people with no sex": 1,
        "people who died or were lost before recruitment": 1,
        "people who died or were lost on an unknown date": 1,
        "diagnoses of people left out": 5,
    }


@pytest.mark.parametrize(("rows", "expected_ids"), [("2,I10,2001-01-20", "123"), ("2,,", "12")])
def test_absent_people_are_retained_only_if_file_lists_only_cases(
    rows, expected_ids, read_export, tmp_path
):
    (tmp_path / "codes.csv").write_text(f"eid,p41270,p41280_a0\n1,I10,2001-01-20\n{rows}\n")
    cohort = read_export({}, {}, {}, without=["p41270", "p41280_a0"])
    assert list(cohort.people["id"]) == list(expected_ids)


def test_codes_and_dates_from_different_releases_are_rejected(read_export, tmp_path):
    rows = [f"{eid},{'E119|I10' if eid % 2 else 'I10'}" for eid in range(1, 301)]
    (tmp_path / "codes.csv").write_text("\n".join(["eid,p41270", *rows]))
    with pytest.raises(UserError, match="150 of 450 entries have a code or a date but not both"):
        read_export(*[{"p41280_a1": ""}] * 300, without=["p41270"])


def test_censor_and_records_start_settings(read_export):
    cohort = read_export(
        {"p52": ""},
        {"p54_i0": "Glasgow"},
        censor="31/10/2022",
        records_start={"scotland": "1997-01-01"},
    )
    assert list(cohort.people["end_age"]) == [
        compute_age("2022-10-31", "1950-07-01"),
        compute_age("2022-10-31"),
    ]
    assert cohort.people["start_age"][1] == compute_age("1997-01-01")
    assert not has_note(cohort, "ICD-9")
    without_icd9 = read_export({"p54_i0": "Glasgow"})
    assert has_note(without_icd9, "no ICD-9 hospital diagnoses")
    assert without_icd9.people["start_age"][0] == compute_age("1996-04-01")


def test_prediction_mode_ignores_outcomes(read_export):
    later = {"p41270": "I10|I21", "p41280_a1": "2010-01-01", "p40001_i0": "I21"}
    cohort = read_export(later, without=["p191", "p40000_i0"], censor=None, to_predict=True)
    assert list(get_event_ages(cohort, cohort.diagnoses)) == [("1", "I10")]
    assert cohort.people["end_age"][0] == compute_age("2008-06-12")


def test_prediction_mode_accepts_no_diagnoses(read_export, tmp_path):
    (tmp_path / "endpoints.csv").write_text("endpoint,code\nMI,I21*\n")
    cohort = read_export({"p41270": "", "p41280_a0": ""}, censor=None, to_predict=True)
    assert (len(cohort), len(cohort.diagnoses)) == (1, 0)


def test_sex_coded_1_and_2_requires_female_setting(read_export):
    with pytest.raises(UserError, match=r"cohort\.female=2"):
        read_export({"p31": 1}, {"p31": 2})
    assert list(read_export({"p31": 1}, {"p31": 2}, female=2).people["sex"]) == ["male", "female"]


def test_ambiguous_dates_require_date_order(read_export):
    person = {"p53_i0": "03/04/2008", "p41280_a0": "05/06/2010"}
    with pytest.raises(UserError, match=r"cohort\.date_order=dmy"):
        read_export(person)
    for cohort in (
        read_export(person, date_order="dmy"),
        read_export(person | {"p41280_a0": "25/06/2010"}),
    ):
        assert cohort.people["recruitment_age"][0] == compute_age("2008-04-03")


@pytest.mark.parametrize(
    ("person", "settings", "message"),
    [
        ({}, {"censor": None}, "does not say when its hospital records end"),
        ({}, {"censor": {"wales": "2022-05-31"}}, r"Add cohort\.censor\.england="),
        ({}, {"censor": {"ulster": "2022-05-31"}}, "not 'ulster'"),
        ({}, {"censor": 2022}, "dates written as 2022-05-31, not 2022"),
        ({}, {"censor": "2002-10-31"}, "before the recruitment of 1 participant"),
        ({}, {"records_start": "2030-01-01"}, "must be later than"),
        ({}, {"without": ["p54_i0"]}, "lacks field 54"),
        ({"p53_i1": "2013-01-01"}, {"without": ["p53_i0"]}, "lacks field 53"),
        ({}, {"without": ["p40000_i0"]}, "deaths would count as event-free"),
        ({}, {"without": ["eid"]}, "no column 'eid'"),
        ({}, {"without": ["p41280_a0"]}, r"has field 41270 .* but not field 41280"),
        ({}, {"without": ["p41270"]}, r"has field 41280 .* but not field 41270"),
        ({}, {"without": ["p41270", "p41280_a0"]}, "no hospital diagnoses"),
        (
            {"p41271": "", "p41281_a0": ""},
            {"without": ["p41270", "p41280_a0"]},
            "only those in ICD-9",
        ),
        ({"p41270": "I10|I21|J45"}, {}, "2 values of field 41270 .* from index 1 on"),
        ({"p41280_a1": "2010-01-01"}, {}, "1 value of field 41280 .* from index 1 on"),
        ({"p41280_a0": "soon"}, {}, "'p41280_a0': 1 row with something other than a full date"),
        ({"p41271": "4109.0", "p41281_a0": "1990-01-01"}, {}, "saved as a number"),
        ({"p54_i0": "Belfast"}, {}, r"'p54_i0'.* such as 'Belfast'"),
        ({"p6153_i0": "1|9"}, {}, r"'p6153_i0'.* such as '9' \(id 1\)"),
        ({"p34": 48}, {}, "is not a year, such as 48"),
        ({"p30690_i0": 220}, {}, "look like mg/dL"),
        ({"31-0.0": 1}, {}, "field 31 twice"),
        ({}, {"sources": ["cancer"]}, "lists cancer, which the export lacks"),
        ({}, {"sources": ["gp"]}, "must be one of hospital"),
        ({"p21001_i2": 30}, {"covariates": ["p21001_i2"]}, "not known at recruitment"),
        ({"p40007_i0": 70}, {"fields": {"x": 40007}}, "not known at recruitment"),
        ({}, {"fields": {"x": 22189}}, "which the export lacks"),
        ({}, {"fields": {"died": 31}}, "is reserved"),
        ({}, {"family_history": {"MI": ["gout"]}}, "must be among: 1 Heart disease"),
    ],
)
def test_invalid_input_raises_user_error(person, settings, message, read_export):
    with pytest.raises(UserError, match=message):
        read_export(person, **settings)


@pytest.mark.parametrize(
    ("hesin", "message"),
    [
        (None, "Add the hesin table"),
        ("1,1,2010-01-01", "an episode that the hesin table lacks"),
        ("1,0,2010-01-01\n1,0,2011-01-01", "1 episode with two dates"),
        ("1,,2010-01-01", "an invalid episode index"),
    ],
)
def test_inconsistent_record_tables_raise_user_error(hesin, message, read_export, tmp_path):
    (tmp_path / "hesin_diag.csv").write_text("eid,ins_index,diag_icd10\n1,0,I21\n")
    if hesin:
        (tmp_path / "hesin.csv").write_text(f"eid,ins_index,epistart\n{hesin}\n")
    with pytest.raises(UserError, match=message):
        read_export({})


def test_non_export_files_raise_user_error(read_export, tmp_path):
    (tmp_path / "people.csv").write_text("id,sex\n1,F\n")
    (tmp_path / "no_rows.txt").write_text(",".join(["eid", *DEFAULT_PARTICIPANT]))
    for name, message in {
        "absent.csv": "does not exist",
        "people.csv": "is not a UK Biobank export",
        "no_rows.txt": "a header but no rows",
    }.items():
        with pytest.raises(UserError, match=message):
            read_ukb(tmp_path / name, CENSOR)
    with pytest.raises(UserError, match="a duplicate id"):
        read_export({}, {"eid": 1})


def test_label_in_later_batch_of_numeric_column(read_export, monkeypatch):
    monkeypatch.setattr("riskbench.io.table_files.BATCH_BYTES", 256)
    answers = [*[12.5, 13, ""] * 2, 11, 14, "Do not know"]
    cohort = read_export(*({"p2714_i0": answer} for answer in answers))
    assert_column(cohort, "age_menarche", [*[12.5, 13, nan] * 2, 11, 14, nan])


def test_record_tables_of_mostly_unknown_people_need_people_subset(read_export, tmp_path):
    episodes = pd.DataFrame({"eid": [1, *range(100, 118)], "ins_index": 0})
    episodes.assign(diag_icd10="I21").to_csv(tmp_path / "hesin_diag.csv", index=False)
    episodes.assign(epistart="2010-01-01").to_csv(tmp_path / "hesin.csv", index=False)
    with pytest.raises(UserError, match=r"18 of \d+ diagnosis rows.*people_subset"):
        read_export({})
    cohort = read_export({}, people_subset=True)
    assert len(cohort) == 1
    assert cohort.source.dropped_counts["diagnoses with an unknown id"] == 18
