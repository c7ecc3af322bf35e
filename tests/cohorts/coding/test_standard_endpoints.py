"""Tests that built-in endpoints do not depend on the PheCode map or the ICD edition."""

import pandas as pd
import pytest

from riskbench import TrainingProvenance
from riskbench.cohorts.coding.phecodes import load_paper_endpoints
from riskbench.cohorts.coding.standard_endpoints import get_endpoint_labels
from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.cohorts.tables.saving import save_tables

VOCABULARIES = ("ICD10", "ICD10CM", "ICD9", "ICD9CM")
# One condition in each of VOCABULARIES ("-" if it has no code there), and its endpoints.
EQUIVALENT_CODES = {
    "E11.9 E11.9 250.0 250.00": "Diabetes",
    "E14.9 E11.9 250.09 250.02": "Diabetes",
    "E11.3 E11.319 250.4 250.50": "Diabetes",
    "E11.2 E11.21 250.3 250.40": "",
    "E10.9 E10.9 250.01 250.01": "",
    "E10.3 E10.319 - 250.51": "",
    "I63.9 I63.9 434.9 434.91": "Stroke Hard_ASCVD",
    "I63.2 I63.239 - 433.11": "Stroke Hard_ASCVD",
    "I66.9 I66.9 - 434.90": "",
    "I61.9 I61.9 431 431": "Hard_ASCVD",
    "G45.9 G45.9 435.9 435.9": "Stroke",
    "G45.4 G45.4 - 437.7": "",
    "I25.3 I25.3 414.1 414.10": "",
    "I48.9 I48.91 427.3 427.31": "Atrial_Fib",
    "I50.0 I50.22 428.0 428.22": "Heart_Failure",
    "N18.5 N18.5 585.9 585.5": "CKD",
    "D62 D62 285.1 285.1": "",
    "D64.9 D64.9 285.9 285.9": "Anemia",
    "F32.9 F32.9 311.9 311": "Depression",
    "F33.2 F33.2 296.1 296.33": "Depression",
    "F31.1 F31.10 296.2 296.40": "Bipolar_Disorder",
    "F31.3 F31.30 296.3 296.50": "Bipolar_Disorder",
    "F32.1 F32.1 296.22 296.22": "Depression",
    "J44.9 J44.9 496.9 493.20": "COPD",
    "J46 J45.902 - 493.91": "",
    "M81.9 M81.0 733.0 733.01": "Osteoporosis",
    "L40.5 L40.50 696.0 696.0": "",
    "D01.0 D01.0 230.3 230.3": "All_Cancers Colorectal_Cancer",
    "C79.5 C79.51 198.5 198.5": "All_Cancers",
    "C25.9 C25.9 157.9 157.9": "",
}
RECORDS = [
    (code, vocabulary, set(names.split()))
    for codes, names in EQUIVALENT_CODES.items()
    for code, vocabulary in zip(codes.split(), VOCABULARIES, strict=True)
    if code != "-"
]
# Invented maps. The first contradicts the definitions, and the second is of PheCodeX.
MAPS = {
    "none": None,
    "1.2": "ICD10,E10.3,250.23\nICD10,I63.9,433.2\nICD10,C25.9,153.2\nICD9CM,296.2,296.22\n"
    "ICD9CM,296.4,296.1\n",
    "X": "ICD10,E10.3,EM_202.1\nICD9CM,431,CV_431\n",
}


def build_cohort(records, **settings):
    """One woman for each (code, vocabulary, ...), diagnosed before recruitment."""
    ids = [f"{index:05}" for index in range(len(records))]
    people = pd.DataFrame({"id": ids, "sex": "F", "recruitment_age": 50, "end_age": 60, "died": 0})
    diagnoses = pd.DataFrame([record[:2] for record in records], columns=["code", "vocabulary"])
    return from_tables(people, diagnoses.assign(id=ids, age=45), **settings)


def get_case_names(cohort):
    """For each person, the names of the endpoints of which they are a case."""
    names = [set() for _ in range(len(cohort))]
    for person, endpoint_index in zip(cohort.onsets.person, cohort.onsets.kind, strict=True):
        names[person].add(cohort.onsets.names[endpoint_index])
    return names


def write_maps(directory, map_name):
    if MAPS[map_name] is None:
        return []
    (path := directory / "map.csv").write_text("vocabulary_id,code,phecode\n" + MAPS[map_name])
    return [path]


@pytest.mark.parametrize("map_name", MAPS)
def test_equivalent_codes_give_the_same_cases_under_any_map(tmp_path, map_name):
    cohort = build_cohort(RECORDS, phecode_maps=write_maps(tmp_path, map_name))
    save_tables(cohort, tmp_path / "saved")
    reloaded = read_tables(tmp_path / "saved")
    assert reloaded.endpoints == cohort.endpoints
    for candidate in (cohort, reloaded):
        pairs = zip(RECORDS, get_case_names(candidate), strict=True)
        assert [(record, names) for record, names in pairs if names != record[2]] == []
        assert get_endpoint_labels(candidate.endpoints)["Stroke"] == "Stroke (ischaemic or TIA)"


def test_cases_match_paper_phecodes_except_known_map_differences(shared):
    catalog = pd.read_csv(shared / "cohorts/phecode12/phecode_icd10.csv.gz", dtype=str).dropna(
        subset="PheCode"
    )
    catalog = catalog[catalog["ICD10"] < "O"]
    codes = catalog["ICD10"].unique()
    cohort = build_cohort([(code, "ICD10") for code in codes])
    actual = {
        (code, name)
        for code, names in zip(codes, get_case_names(cohort), strict=True)
        for name in names & set(load_paper_endpoints()["endpoint"])
    }
    mapped = catalog.merge(load_paper_endpoints(), left_on="PheCode", right_on="code")
    expected = set(zip(mapped["ICD10"], mapped["endpoint"], strict=True))
    assert {code for code, _ in actual - expected} == {
        *("D05.0", "E05.2", "E05.8", "E13.3", "I63", "I63.1", "I63.2", "I63.9"),
        *("J17", "J17.3", "K51.1", "L40", "M81.3"),
    }
    assert {code for code, _ in expected - actual} == {
        *("B96.0", "B96.1", "E10.3", "E12.3", "E13.5", "F20.4", "F32.8", "I67")
    }


def test_who_icd9_is_harmonised_before_mapping(tmp_path):
    records = [("296.1", "ICD9"), ("296.2", "ICD9"), ("296.2", "ICD9CM")]
    history = build_cohort(records, phecode_maps=write_maps(tmp_path, "1.2")).diagnoses
    phecodes = {
        person: history.names[code_index]
        for person, code_index in zip(history.person, history.kind, strict=True)
    }
    assert phecodes == {0: "296.22", 1: "296.1", 2: "296.22"}


def test_endpoint_codes_include_history_diseases(tmp_path):
    for map_name, expected in {"none": {"I63*", "ICD9:434*"}, "1.2": {"433.2", "433.21"}}.items():
        cohort = build_cohort(RECORDS, phecode_maps=write_maps(tmp_path, map_name))
        assert expected <= set(
            next(endpoint.codes for endpoint in cohort.endpoints if endpoint.name == "Stroke")
        )


def test_supplied_phecodes_count_as_cases(tmp_path):
    fit = TrainingProvenance.from_cohort(
        build_cohort(RECORDS, phecode_maps=write_maps(tmp_path, "1.2"))
    )
    assert get_case_names(build_cohort([("250.2", "PheCode")], to_predict=fit)) == [{"Diabetes"}]
    mixed = build_cohort([("250.2", "PheCode"), ("E11.9", "ICD10"), ("I10", "ICD10")])
    save_tables(mixed, tmp_path / "saved")
    for cohort in (mixed, read_tables(tmp_path / "saved")):
        assert get_case_names(cohort) == [{"Diabetes"}, {"Diabetes"}, set()]


def test_only_the_builtin_definition_gets_a_label():
    assert "All_Cancers" in get_endpoint_labels(build_cohort([("250.2", "PheCode")]).endpoints)
    for code, vocabulary in [("I63", "ICD10"), ("433.21", "PheCode")]:
        table = pd.DataFrame({"endpoint": ["Stroke"], "code": [code]})
        cohort = build_cohort([(code, vocabulary)], endpoints=table)
        assert get_endpoint_labels(cohort.endpoints) == {}
