"""Tests that a code has one meaning in the diagnoses, the endpoints table and the PheCode maps."""

from dataclasses import replace

import pandas as pd
import pytest

from riskbench import TrainingProvenance, UserError
from riskbench.cohorts.coding.phecode_maps import read_maps
from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.cohorts.tables.saving import save_tables


def make_people(person_count):
    return pd.DataFrame(
        {"id": range(person_count), "sex": "F", "recruitment_age": 50.5, "end_age": 70, "died": 0}
    )


def build_cohort(codes, endpoints=None, columns=None, **settings):
    """Build a cohort in which person `i` has `codes[i]`, in ICD-10 unless `columns` is given."""
    columns = {"vocabulary": "ICD10"} if columns is None else columns
    diagnoses = pd.DataFrame({"id": range(len(codes)), "code": codes, "age": 55.0, **columns})
    endpoints = endpoints and pd.DataFrame({"endpoint": "Outcome", **endpoints})
    return from_tables(make_people(len(codes)), diagnoses, endpoints, **settings)


def get_case_ids(cohort):
    return sorted(int(cohort.people["id"][person]) for person in cohort.onsets.person)


def join_notes(cohort):
    return "\n".join(cohort.source.notes)


@pytest.fixture
def write_map(tmp_path):
    def write_file(text):
        (tmp_path / "map.csv").write_text(text)
        return [tmp_path / "map.csv"]

    return write_file


@pytest.mark.parametrize(
    "header", ["vocab_id", "Coding System", "code_type", "terminology", "source", "list_kind"]
)
def test_endpoint_vocabulary_column_is_used_or_named(header):
    codes, columns = ["V103", "V103", "K401"], {"vocabulary": ["ICD9", "ICD10", "ICD10"]}
    cohort = build_cohort(codes, {"code": ["V10.3"], header: "ICD9 codes"}, columns)
    assert get_case_ids(cohort) == [0]
    key = header.lower().replace(" ", "_")
    with pytest.raises(UserError, match=f"column '{key}'.*OPCS-4"):
        build_cohort(codes, {"code": ["K40.1"], header: "OPCS-4"}, columns)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"icd_version": 10, "code_type": "Procedure"}, "'code_type'.*a procedure code"),
        ({"vocabulary": "ICD10", "vocab_id": "OPCS4"}, "'vocab_id'.*contradicts"),
        ({"ICD9 code": "550"}, "'icd9_code'.*outside the column 'code'"),
        ({"vocabulary": "ICD9", "code": [389]}, "saved as a number"),
    ],
)
def test_ambiguous_endpoint_list_raises_user_error(columns, message):
    with pytest.raises(UserError, match=message):
        build_cohort(["K401"], {"code": ["K40"], **columns})


def test_unrelated_columns_do_not_state_vocabulary():
    endpoints = {"code": ["G71", "D57", "I21"], "label": ["DMD", "Sickle", "MI"], "version": 2}
    columns = {"type": ["primary", "secondary"], "flag": [1, 10], "source": ["hospital", "ctv3"]}
    columns["coding"] = [{"a": 1}, {"a": 2}]
    cohort = build_cohort(["G710", "I219"], endpoints, columns, vocabulary="ICD10")
    assert get_case_ids(cohort) == [0, 1]


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"vocab_id": ["ICD10", "ICD9", "OPCS4"]}, "OPCS4"),
        ({"DX_TYPE": ["10", "09", "SM"]}, "SM"),
        ({"system": ["http://hl7.org/fhir/sid/icd-10-cm", "ICD-9", "local"]}, "local"),
        ({"icd_version": [10, 9, 10], "code_type": ["dx", "dx", "px"]}, "procedure"),
        ({"vocabulary": ["ICD10CM", None, "Read"], "icd_version": ["10", "9", None]}, "Read"),
    ],
)
def test_diagnosis_vocabulary_columns_are_read_from_files(tmp_path, columns, reason):
    make_people(3).to_csv(tmp_path / "people.csv", index=False)
    diagnoses = {"id": range(3), "code": ["I219", "V103", "K401"], "age": 55, **columns}
    pd.DataFrame(diagnoses).to_csv(tmp_path / "diagnoses.csv", index=False)
    cohort = read_tables(tmp_path, vocabulary="ICD10")
    assert cohort.diagnoses.names == ("I21", "ICD9:V10")
    assert cohort.source.dropped_counts == {f"diagnoses with the vocabulary {reason}": 1}


@pytest.mark.parametrize(("setting", "expected"), [(None, "ICD10"), ("ICD10CM", "ICD10CM")])
def test_bare_revision_number_has_edition_of_setting(setting, expected):
    cohort = build_cohort(["I219"], columns={"icd_version": 10}, vocabulary=setting)
    assert [code.vocabulary for code in cohort.records.codes] == [expected]


@pytest.mark.parametrize("code", ["J46X", "j46x", "J46.X", "J46XX", "J46X Asthma", "J46X-J47X"])
@pytest.mark.parametrize("vocabulary", ["ICD10", None])
def test_padded_endpoint_code_matches_every_spelling(code, vocabulary):
    cohort = build_cohort(["J46", "J46X", "J459"], {"code": [code], "vocabulary": vocabulary})
    assert get_case_ids(cohort) == [0, 1]


@pytest.mark.parametrize("code", ["436X", "436.xx", "435.x - 436.x"])
def test_padded_icd9_codes_match(code):
    cohort = build_cohort(["436", "436X", "4370"], {"code": [code]}, {"vocabulary": "ICD9"})
    assert get_case_ids(cohort) == [0, 1]


def test_padded_codes_in_maps_and_disease_lists_match(write_map, tmp_path):
    maps = write_map("icd10,phecode\nG20X,332\n")
    assert build_cohort(["G20"], phecode_maps=maps).diagnoses.names == ("332",)
    (tmp_path / "list.csv").write_text("code\nG20X\n")
    assert build_cohort(["G20", "I10"], diseases=tmp_path / "list.csv").diagnoses.names == ("G20",)


def test_icd9cm_endpoint_selects_who_codes_by_meaning(tmp_path):
    # Renal diabetes is 250.3 in WHO's edition and 250.4 in CM; WHO's 250.4 is ophthalmic.
    columns = {"vocabulary": ["ICD9", "ICD9", "ICD9CM"]}
    endpoints = {"code": ["250.4"], "vocabulary": "ICD9CM"}
    cohort = build_cohort(["2503", "2504", "25040"], endpoints, columns)
    save_tables(cohort, tmp_path / "saved")
    assert get_case_ids(cohort) == get_case_ids(read_tables(tmp_path / "saved")) == [0, 2]


@pytest.mark.parametrize(("parent", "child"), [("RE_475", "RE_475.1"), ("495", "495.2")])
@pytest.mark.parametrize("is_rolled_up", [False, True])
def test_parent_phecodes_follow_one_rule_in_every_map(write_map, parent, child, is_rolled_up):
    text = f"icd10,phecode\nJ45.9,{parent}\nJ46,{child}\n" + f"J46,{parent}\n" * is_rolled_up
    settings = {"phecode_maps": write_map(text), "diseases": "all"}
    cohort = build_cohort(["J459", "J46"], {"code": [parent]}, **settings)
    assert (len(cohort.diagnoses), get_case_ids(cohort)) == (2, [0])
    assert f"Outcome does not include the recorded child codes ({child})" in join_notes(cohort)
    assert ("lists a parent PheCode" in join_notes(cohort)) == is_rolled_up
    cohort = build_cohort(["J459", "J46"], {"code": [f"{parent}*"]}, **settings)
    assert get_case_ids(cohort) == [0, 1]
    assert "child codes" not in join_notes(cohort)


@pytest.mark.parametrize(
    ("keeps_parents", "expected"), [(False, ("495.2",)), (True, ("495", "495.2"))]
)
def test_saved_fit_determines_whether_parents_count(write_map, keeps_parents, expected):
    settings = {"phecode_maps": write_map("icd10,phecode\nJ46,495\nJ46,495.2\n"), "diseases": "all"}
    fit = TrainingProvenance.from_cohort(build_cohort(["J46"], **settings))
    cohort = build_cohort(
        ["J46"],
        columns={"vocabulary": "ICD10", "age": 45.0},
        to_predict=replace(fit, parent_phecodes=keeps_parents),
        **settings,
    )
    assert cohort.diagnoses.names == expected


def test_published_who_map_keeps_its_assigned_parents(shared):
    maps = read_maps([shared / "cohorts/phecode12/phecode_icd10.csv.gz"], "utf-8")
    assert maps("M751", "ICD10") == ("726", "726.1")


def test_endpoint_without_cases_names_child_codes_privately():
    cohort = build_cohort(["008.52", "008.6"], {"code": ["8.5"]}, {}, phecodes=True)
    (note,) = (note for note in cohort.source.notes if "child codes" in note)
    assert "(008.52)" in note
    assert "008" not in note.public_text
    cohort = build_cohort(["008.52", "008.6"], {"code": ["8.5*"]}, {}, phecodes=True)
    assert get_case_ids(cohort) == [0]


@pytest.mark.parametrize("map_edition", ["ICD10", "ICD10CM"])
@pytest.mark.parametrize("edition", ["ICD10", "ICD10CM"])
def test_map_of_other_edition_is_reported(write_map, map_edition, edition):
    maps = write_map(f"icd10,vocab_id,phecode\nJ45,{map_edition},495\n")
    cohort = build_cohort(["J45"], columns={"vocabulary": edition}, phecode_maps=maps)
    assert ("differ in meaning" in join_notes(cohort)) == (map_edition != edition)


def test_map_rows_are_used_or_counted(write_map):
    maps = read_maps(write_map("ICD-10,ICD-9,phecode\nJ45,493,495\n,332,332\n"), "utf-8")
    assert set(maps.entries) == {("ICD10", "J45"), ("ICD9", "493"), ("ICD9", "332")}
    maps = read_maps(write_map("code,system,phecode\nJ45,ICD10,495\nK40,OPCS4,411\n"), "utf-8")
    assert set(maps.entries) == {("ICD10", "J45")}
    assert "1 row without a supported vocabulary (OPCS4)" in maps.notes[0]
