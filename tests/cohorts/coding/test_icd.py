"""Tests of ICD code parsing, PheCode mapping, and endpoints on raw codes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import TrainingProvenance, UserError
from riskbench.cohorts.coding.phecodes import load_paper_endpoints
from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.cohorts.tables.saving import save_tables
from riskbench.io import limits

PEOPLE = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "sex": ["female", "male", "female"],
        "recruitment_age": 50.5,
        "start_age": 40,
        "end_age": 70,
        "died": [False, True, True],
    }
)
# Invented maps, in the catalog's layouts.
MAPS = {
    "who.csv": """"ICD10","ICD10 String","PheCode"
I21,"a, b",411.2
I21.9,,411.2
I25.1,,411.4
I73.9,,443.9
I63.9,,433.2
M19.9,,740.9
E10.3,,250.23
E10.3,,250.7
C50,,174.11
C61,,185
A00,,008
N18,,585.3
K74.6,,
Z95.1,,411.4
""",
    "cm.csv": """icd10cm,icd10cm_str,phecode
H21.1x,,364
H21.1,,379
I63.9,,433.21
N18.3,,585.33
M19.91,,740.11
""",
    "nine.csv": "ICD9,PheCode\nV10.3,174.11\n008.45,008.52\n410,411.2\n",
}


@pytest.fixture
def maps(tmp_path):
    (directory := tmp_path / "maps").mkdir()
    for name, text in MAPS.items():
        (directory / name).write_text(text)
    (directory / "definitions.csv").write_text("phecode,phenotype\n008,Infection\n")
    return directory


def make_diagnoses(*records):
    """Build a table from prefixes of (code, vocabulary, id, age, cause_of_death) tuples."""
    defaults = ("I21", "ICD10", 1, 55.0, False)
    complete_records = [(*record, *defaults[len(record) :]) for record in records]
    return pd.DataFrame(
        complete_records, columns=["code", "vocabulary", "id", "age", "cause_of_death"]
    )


def list_events(cohort, events, *names):
    ids = cohort.people["id"]
    indexed_events = zip(events.person, events.kind, events.age, strict=True)
    named_events = sorted(
        (ids[person], events.names[kind], age) for person, kind, age in indexed_events
    )
    return [event for event in named_events if not names or event[1] in names]


def map_code(files, code, vocabulary="ICD10", **settings):
    table = make_diagnoses((code, vocabulary), ("I21", "ICD10", 3))
    cohort = from_tables(PEOPLE, table, phecode_maps=files, **{"diseases": "all", **settings})
    return [name for id_, name, _ in list_events(cohort, cohort.diagnoses) if id_ == "1"]


@pytest.mark.parametrize(
    ("code", "vocabulary", "phecodes"),
    [
        *((code, "ICD10", ["443.9"]) for code in ("I739", " i73.9 ", "I73 9", "I73.9 PVD, other")),
        ("I21 (acute infarction)", "ICD10", ["411.2"]),
        ("C50.9 B-cell tumour", "ICD10", ["174.11"]),
        ("I21 I22", "ICD10", []),
        ("H21.1X", "ICD-10-CM", ["364"]),
        ("H21.1X9", "icd10cm", ["364"]),
        ("I63.9", "10", ["433.2"]),
        ("I63.9", "ICD10CM", ["433.21"]),
        ("I25.10", "ICD10CM", ["411.4"]),
        ("M1991", "ICD10", ["740.9"]),
        ("M1991", "ICD10CM", ["740.11"]),
        ("N183", "ICD10", ["585.33"]),
        ("N184", "ICD10", ["585.3"]),
        ("C61X", "ICD10", []),
        ("C50X", "ICD10", ["174.11"]),
        ("E103", "ICD10", ["250.23", "250.7"]),
        ("K746", "ICD10", []),
        ("Z951", "ICD10", []),
        ("V103", "ICD10", []),
        ("V103", "ICD9", ["174.11"]),
        ("00845", "ICD 9 CM", ["008.52"]),
        ("41071", "9", ["411.2"]),
    ],
)
def test_icd_codes_map_to_expected_phecodes(maps, code, vocabulary, phecodes):
    assert map_code(maps, code, vocabulary) == phecodes


def test_chapters_and_diseases_settings_filter_history(maps, tmp_path):
    assert map_code(maps, "Z951", chapters="A-NZ") == ["411.4"]
    assert map_code(maps, "A00") == ["008"]
    assert map_code(maps, "A00", diseases=None) == []
    for text in ("8\n411.2\n", "name,phecode\nx,008\ny,411.20\n"):
        (tmp_path / "list.csv").write_text(text)
        assert map_code(maps, "A00", diseases=tmp_path / "list.csv") == ["008"]
        assert map_code(maps, "I739", diseases=tmp_path / "list.csv") == []


@pytest.mark.parametrize(
    ("code", "vocabulary", "phecodes"),
    [
        ("I739", "ICD10", ["443.9"]),
        ("F329", "ICD10", ["296.22"]),
        ("I489", "ICD10", ["427.2"]),
        ("N183", "ICD10", ["585.3"]),
        ("V103", "ICD9", ["174.11"]),
        ("V103", "ICD10", []),
    ],
)
def test_published_catalog_maps_give_expected_phecodes(shared, code, vocabulary, phecodes):
    directory = shared / "cohorts" / "phecode12"
    files = directory if vocabulary == "ICD9" else directory / "phecode_icd10.csv.gz"
    assert map_code(files, code, vocabulary, diseases="paper") == phecodes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "phecode,ICD,flag,phecode_unrolled\n411.2,I21,10,411\n174.11,V10.3,9,174.1\n"
            "174.11,V10.3,9,174\n1,V10.3,10,1\n",
            "174.11",
        ),
        ("phecode,ICD,flag\nCV_404.1,I21,10\nCA_105,V10.3,9\n", "CA_105"),
        ("vocabulary_id;code;phecode\nICD10;I21;411,2\nICD9CM;V10.3;8,5\n", "008.5"),
    ],
)
def test_phetk_and_phewas_map_layouts_are_read(tmp_path, text, expected):
    (tmp_path / "map.csv").write_text(text)
    assert map_code([tmp_path / "map.csv"], "V103", "ICD9") == [expected]


def test_excluded_rows_are_counted_by_reason(maps):
    table = make_diagnoses(
        *[("I219",), ("I21.9", "ICD10", 1, 60), ("K746",), ("K74.6", "ICD10", 2), ("Z951",)],
        *[("A00",), ("C61",), ("",), ("fever",), ("22298006", "SNOMED"), ("sinus rhythm", "")],
        *[("I21", "ICD10", 2, -1), ("I21", "ICD10", 2, 70.1), ("I251", "ICD10", 1, None, True)],
    )
    cohort = from_tables(PEOPLE, table, phecode_maps=maps)
    assert list_events(cohort, cohort.diagnoses) == [("1", "411.2", 55)]
    history = " (only from the history)"
    assert cohort.source.dropped_counts == {
        "diagnoses with no code": 1,
        "diagnoses with a code that cannot be ICD10": 1,
        "diagnoses with the vocabulary SNOMED": 1,
        "diagnoses with no vocabulary": 1,
        "causes of death of people alive when follow-up ends": 1,
        "diagnoses before birth": 1,
        "diagnoses after the end of follow-up": 1,
        "repeats of an earlier diagnosis": 1,
        "diagnoses with no PheCode" + history: 2,
        "diagnoses with a code outside ICD-10's chapters A-N" + history: 1,
        "diagnoses with a disease that cohort.diseases does not list" + history: 1,
        "diagnoses of the other sex's diseases" + history: 1,
    }
    assert cohort.records.unmapped["K74.6", "ICD10", "no PheCode"] == 2
    assert {f"phecode_maps/{name}" for name in MAPS} == set(cohort.source.hashes)


def test_history_uses_icd_categories_without_map():
    table = make_diagnoses(
        ("I21.9",), ("I210", "ICD10", 1, 52), ("250.00", "ICD9CM"), ("E8501", "ICD9")
    )
    cohort = from_tables(PEOPLE, table)
    assert list_events(cohort, cohort.diagnoses) == [
        *[("1", "I21", 52), ("1", "ICD9:250", 55), ("1", "ICD9:E850", 55)]
    ]
    assert list_events(cohort, cohort.onsets) == [
        *[("1", "ASCVD", 52), ("1", "Diabetes", 55), ("1", "Hard_ASCVD", 52)]
    ]
    paper = load_paper_endpoints().drop_duplicates("endpoint")
    assert [(endpoint.name, endpoint.sex or "both") for endpoint in cohort.endpoints[:28]] == list(
        zip(paper["endpoint"], paper["sex"], strict=True)
    )


@pytest.mark.parametrize("with_maps", [False, True])
def test_clinical_score_endpoints_have_expected_onsets_and_exclusions(maps, with_maps):
    table = make_diagnoses(
        *[("I251", "ICD10", 1, 45), ("I639", "ICD10", 1, 60), ("I259", "ICD10", 2, None, True)],
        *[("I209", "ICD10", 3, 60), ("D059", "ICD10", 3, 48), ("C509", "ICD10", 3, 70.2, True)],
    )
    cohort = from_tables(PEOPLE, table, phecode_maps=[maps] * with_maps)
    score_endpoints = [endpoint.name for endpoint in cohort.endpoints[28:]]
    assert score_endpoints == ["Hard_ASCVD", "Invasive_Breast_Cancer"]
    assert list_events(cohort, cohort.onsets, *score_endpoints) == [
        *[
            ("1", score_endpoints[0], 60),
            ("2", score_endpoints[0], 70),
            ("3", score_endpoints[1], 70),
        ]
    ]
    assert list_events(cohort, cohort.exclusions) == [
        *[
            ("1", score_endpoints[0], 45),
            ("2", score_endpoints[0], 70),
            ("3", score_endpoints[0], 60),
            ("3", score_endpoints[1], 48),
        ]
    ]
    assert ("3", "Breast_Cancer", 48) in list_events(cohort, cohort.onsets)


def test_endpoints_may_mix_phecodes_and_raw_codes(maps):
    endpoints = pd.DataFrame(
        [
            ("Phecode", "411.2", "", ""),
            ("Raw", "i21", "", ""),
            ("Raw", "410-412", "ICD9", ""),
            ("Fatal", "411.2", "", "death"),
            ("Cycling", "V10.3", "ICD10", ""),
            ("Cancer", "C*", "", ""),
        ],
        columns=["endpoint", "code", "vocabulary", "role"],
    )
    table = make_diagnoses(
        *[("I219",), ("4119", "ICD9", 2), ("V103", "ICD9", 2), ("V103", "ICD10", 3)],
        *[("I21", "ICD10", 3, 70, True), ("C61", "ICD10", 2, 60)],
    )
    cohort = from_tables(PEOPLE, table, endpoints, phecode_maps=maps)
    assert list_events(cohort, cohort.onsets) == [
        *[("1", "Phecode", 55), ("1", "Raw", 55), ("2", "Cancer", 60), ("2", "Raw", 55)],
        *[("3", "Cycling", 55), ("3", "Fatal", 70), ("3", "Phecode", 70), ("3", "Raw", 70)],
    ]
    with pytest.raises(UserError, match="could be ICD-9 or ICD-10, such as 'V10"):
        from_tables(PEOPLE, table, endpoints.iloc[4:, :2])


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (
            make_diagnoses(("I21",), ("V103", "")),
            {},
            "'V103' have no vocabulary.*cohort.vocabulary",
        ),
        (make_diagnoses(("22298006", "SNOMED")), {}, "no ICD code.*SNOMED"),
        (make_diagnoses(("410", "ICD10")), {}, "cannot be ICD10"),
        (make_diagnoses(("I21",), *[("410",)] * 21), {}, "21 codes such as '410' cannot be ICD10"),
        (make_diagnoses((389, "ICD9")), {}, "saved as a number"),
        (make_diagnoses(("8.45", "ICD9"), ("410", "ICD9")), {}, "saved as a number"),
        (make_diagnoses(("I21", "ICD10", 2, 60, True)), {}, "over a year before the death"),
        (
            make_diagnoses(("I21", "")),
            {"phecode_maps": "."},
            "no vocabulary, though cohort.phecode_maps",
        ),
        (make_diagnoses(("I21",)), {"phecodes": True}, "Name the catalog's map files"),
        (make_diagnoses(("I21",)), {"diseases": "paper"}, "lists PheCodes"),
        (make_diagnoses(("Z21",)), {}, "no usable diagnoses.*chapters A-N"),
        (make_diagnoses(("I21",)), {"chapters": "N-A"}, "cohort.chapters must be"),
        (make_diagnoses(("I21",)), {"vocabulary": "Read"}, "cohort.vocabulary must be"),
        (
            make_diagnoses(("I21",)),
            {"phecode_maps": ["absent.csv"]},
            "absent.csv, and there is no such",
        ),
        (make_diagnoses(("I21",)), {"map": "x"}, "no setting cohort.map"),
    ],
)
def test_ambiguous_or_invalid_codes_raise_user_error(table, settings, message):
    with pytest.raises(UserError, match=message):
        from_tables(PEOPLE, table, **settings)


def test_min_cases_counts_training_people_only():
    table = make_diagnoses(("I21",), ("I21", "ICD10", 2), ("E11", "ICD10", 2), ("E11", "ICD10", 3))
    cohort = from_tables(PEOPLE, table, min_cases=2)
    assert cohort.select_training_set(np.array([0, 1])).diagnoses.names == ("I21",)
    assert cohort.select_training_set(np.array([1, 2])).diagnoses.names == ("E11",)
    assert cohort.records is not None
    assert cohort.select_training_set(np.array([0])).records is cohort.get_layout().records is None


def test_saved_fit_determines_code_grouping(maps):
    def read_history(fit, table, **settings):
        return from_tables(PEOPLE, table, to_predict=fit, **settings).diagnoses.names

    diagnoses = make_diagnoses(
        ("I21.9", "ICD10", 1, 45), ("Z95.1", "ICD10", 1, 45), ("A00", "ICD10", 1, 45)
    )
    category_fit = TrainingProvenance.from_cohort(from_tables(PEOPLE, diagnoses, chapters="A-Z"))
    assert (
        read_history(category_fit, diagnoses)
        == read_history(category_fit, diagnoses, phecode_maps=maps)
        == ("A00", "I21", "Z95")
    )
    phecodes = TrainingProvenance.from_cohort(
        from_tables(PEOPLE, diagnoses, phecode_maps=maps, chapters="A-Z")
    )
    assert read_history(phecodes, diagnoses, phecode_maps=maps) == ("008", "411.2", "411.4")
    without_vocabulary = diagnoses[["id", "code", "age"]]
    assert read_history(
        TrainingProvenance.from_cohort(from_tables(PEOPLE, without_vocabulary)), diagnoses
    ) == (
        "A00",
        "I21.9",
        "Z95.1",
    )
    for fit, table, message in [
        (category_fit, without_vocabulary, "no vocabulary, though the fit was made from ICD codes"),
        (phecodes, diagnoses, "the fit has PheCodes. Name the catalog's map files"),
        (replace(phecodes, icd_chapters=""), without_vocabulary, "not a PheCode, as the fit's are"),
    ]:
        with pytest.raises(UserError, match=message):
            read_history(fit, table)


@pytest.mark.parametrize("coding", ["mapped", "three characters", "as written"])
def test_saved_tables_round_trip(maps, tmp_path, coding):
    rng, n = np.random.default_rng(0), 60
    people = PEOPLE.sample(n, replace=True, random_state=0).assign(
        id=[f"0{number}" for number in range(n)], Site=rng.choice(["a", "b"], n), x=rng.random(n)
    )
    icd10 = ["I219", "I251", "I639", "C509", "C61", "E103", "A00", "K746", "Z951", "V103"]
    codes = [*((code, "ICD10") for code in icd10), ("V103", "ICD9"), ("4101", "ICD9CM")]
    table = make_diagnoses(*(codes[index] for index in rng.integers(len(codes), size=400))).assign(
        id=rng.choice(people["id"], 400), age=rng.uniform(40, 69, 400)
    )
    table.loc[:40, ["age", "cause_of_death"]] = np.nan, True
    table = table.drop(columns="vocabulary") if coding == "as written" else table
    settings = {"covariates": ["site"], "min_cases": 3, "chapters": "A-V"}
    original = from_tables(people, table, phecode_maps=[maps] * (coding == "mapped"), **settings)
    save_tables(original, tmp_path / "saved")
    reloaded = read_tables(tmp_path / "saved")
    pd.testing.assert_frame_equal(original.people, reloaded.people)
    assert TrainingProvenance.from_cohort(original) == TrainingProvenance.from_cohort(reloaded)
    assert (original.baseline_columns, original.min_cases) == (
        reloaded.baseline_columns,
        reloaded.min_cases,
    )
    for attribute in ("diagnoses", "onsets", "exclusions"):
        assert getattr(original, attribute).names == getattr(reloaded, attribute).names
        assert list_events(original, getattr(original, attribute)) == list_events(
            reloaded, getattr(reloaded, attribute)
        )
    assert len(original.onsets) > 50
    with pytest.raises(UserError, match="is there already"):
        save_tables(original, tmp_path / "saved")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("limit", ["PEOPLE", "DIAGNOSES", "CODES"])
def test_exceeding_size_limit_raises_user_error(tmp_path, monkeypatch, limit, suffix):
    for name, table in {
        "people": PEOPLE,
        "diagnoses": make_diagnoses(("I21",), ("I22",), ("I23",)),
    }.items():
        getattr(table, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(max_count=2))
    with pytest.raises(UserError, match=f"{suffix} has more than 2 .*, which is the limit"):
        read_tables(tmp_path)
