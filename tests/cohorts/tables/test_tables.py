"""Tests of the parsing, exclusions and validation errors of `from_tables`."""

import numpy as np
import pandas as pd
import pytest

from riskbench import CohortSource, Endpoint, UserError
from riskbench.cohorts.coding.first_occurrences import find_first_occurrences
from riskbench.cohorts.tables import from_tables


def make_people(**columns):
    defaults = {
        "id": [1, 2, 10],
        "sex": ["female", "male", "female"],
        "recruitment_age": [50.5, 60.0, 40.0],
        "end_age": [60.5, 65.0, 55.0],
        "died": [False, True, False],
    }
    return pd.DataFrame(
        {key: values for key, values in (defaults | columns).items() if values is not None}
    )


def make_dated_people(**columns):
    dates = {
        "birth_date": ["1950-01-01", "1940-01-01", "1960-01-01"],
        "recruitment_date": ["2010-01-01", "2008-01-01", "2008-01-01"],
        "end_date": ["2022-01-01", "2016-01-01", "2020-01-01"],
        "death_date": [None, "2016-01-01", None],
    }
    return make_people(**{"recruitment_age": None, "end_age": None, "died": None} | dates | columns)


def make_diagnoses(*rows, time="age"):
    return pd.DataFrame(rows or [(1, "I21", 55.0)], columns=["id", "code", time])


def make_diagnoses_from_codes(codes):
    return pd.DataFrame({"id": 1, "code": codes, "age": 55.0})


def list_events(cohort, events):
    ids = cohort.people["id"].to_numpy()[events.person]
    return list(zip(ids, np.array(events.names)[events.kind], events.age, strict=True))


def test_people_are_typed_and_sorted_by_id_as_text():
    table = make_people(
        sex=["F", " Male ", "female"], died=["no", "TRUE", 0], split=["Train", "TEST", ""]
    )
    actual = from_tables(table, make_diagnoses()).people
    assert actual.drop(columns=["split", "start_age"]).to_dict("list") == {
        "id": ["1", "10", "2"],
        "sex": ["female", "female", "male"],
        "recruitment_age": [50.5, 40.0, 60.0],
        "end_age": [60.5, 55.0, 65.0],
        "died": [False, False, True],
    }
    assert actual["start_age"].isna().all()
    assert actual["died"].dtype == bool
    assert actual["split"].fillna("").tolist() == ["train", "", "test"]


def test_row_order_is_irrelevant_and_inputs_are_not_mutated():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "id": rng.choice([1, 2, 10], 40),
            "code": pd.Categorical(rng.choice(list("CAB"), 40), categories=list("ZCBA")),
            "age": rng.uniform(20, 55, 40),
        }
    )
    table = make_people(died=[np.nan, 1.0, np.nan], start_age=[np.nan, 1.0, 2.0])
    input_copies = table.copy(), rows.copy()
    cohort = from_tables(table, rows)
    shuffled = from_tables(table[::-1], rows.sample(frac=1, random_state=0))

    first_occurrences = rows.astype({"id": str, "code": str}).groupby(["code", "id"])["age"].min()
    assert list_events(cohort, cohort.diagnoses) == [
        (id_, code, age) for (code, id_), age in first_occurrences.items()
    ]
    assert list_events(shuffled, shuffled.diagnoses) == list_events(cohort, cohort.diagnoses)
    assert cohort.diagnoses.names == ("A", "B", "C")
    pd.testing.assert_frame_equal(shuffled.people, cohort.people)
    pd.testing.assert_frame_equal(table, input_copies[0])
    pd.testing.assert_frame_equal(rows, input_copies[1])


def test_64_bit_ids_remain_distinct():
    cohort = from_tables(
        make_people(id=[2**62, 2**62 + 1, -(2**62)]), make_diagnoses((2**62 + 1, "A", 61))
    )
    assert list_events(cohort, cohort.diagnoses) == [("4611686018427387905", "A", 61)]


def test_every_unusable_row_is_counted_once():
    rows = make_diagnoses(
        (1, "A", 52),
        (1, "A", 30),
        (1, "B", 60.5 + 4e-6),
        (1, "C", 60.6),
        (1, "C", -1),
        (1, "C", None),
        (1, " ", 52),
        (None, "A", 52),
        (7, "A", None),
        (2, "A", 61),
    )
    source = CohortSource("mine", dropped_counts={"diagnoses with no code": 5}, notes=("Earlier.",))
    cohort = from_tables(make_people(sex=["f", None, "f"], start_age=45), rows, source=source)
    assert list_events(cohort, cohort.diagnoses) == [("1", "A", 30), ("1", "B", 60.5)]
    assert cohort.source.notes[0] == "Earlier."
    assert cohort.source.dropped_counts == {
        "people with no sex": 1,
        "diagnoses with no id": 1,
        "diagnoses with an unknown id": 1,
        "diagnoses of people left out": 1,
        "diagnoses with no code": 6,
        "diagnoses with no age": 1,
        "diagnoses before birth": 1,
        "diagnoses after the end of follow-up": 1,
        "repeats of an earlier diagnosis": 1,
    }


def test_blank_and_post_recruitment_start_ages_are_preserved():
    cohort = from_tables(make_people(start_age=[None, 62, 30]), make_diagnoses())
    np.testing.assert_array_equal(cohort.people["start_age"], [np.nan, 30, 62])
    assert "start_age is blank in 1 row" in cohort.source.notes[0]


@pytest.mark.parametrize("zone", [None, "Pacific/Auckland"])
def test_dates_become_ages_and_the_time_of_day_is_ignored(zone):
    table = make_dated_people(end_date=["2022-01-01", None, "2020-01-01"], start_date="1954-01-01")
    rows = make_diagnoses((2, "A", pd.Timestamp("2016-01-01 09:30", tz=zone)), time="date")
    cohort = from_tables(table.assign(recruitment_age=[59.2, 68, 48]), rows)
    calendar_times = cohort.people.pop("recruitment_calendar_time")
    assert calendar_times.tolist() == pytest.approx([2010, 2008, 2008], abs=0.005)
    assert cohort.people.drop(columns=["id", "sex"]).to_dict("list") == {
        "recruitment_age": [60, 48, 68],
        "start_age": [4, 0, 5114 / 365.25],
        "end_age": [72, 60, 76],
        "died": [False, False, True],
    }
    assert list_events(cohort, cohort.diagnoses) == [("2", "A", 76)]


def test_end_at_earlier_truncates_follow_up():
    table = make_dated_people(death_date=["2023-01-01", "2012-01-01", None])
    with pytest.raises(UserError, match=r"2 rows with a death.*cohort\.end_at_earlier=true"):
        from_tables(table, make_diagnoses())
    actual = from_tables(table, make_diagnoses(), end_at_earlier=True).people
    assert actual["end_age"].tolist() == [72, 60, 72]
    assert actual["died"].tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("sex", "female"), [([2, 1, 2], 2), ([1, 2, 1], 1), ([1, 0, 1], 1), ([0, 1, 0], 0)]
)
def test_numeric_sex_requires_female_setting(sex, female):
    with pytest.raises(UserError, match=r"cohort\.female="):
        from_tables(make_people(sex=sex), make_diagnoses())
    actual = from_tables(make_people(sex=sex), make_diagnoses(), female=female).people
    assert actual["sex"].tolist() == ["female", "female", "male"]


def test_models_see_known_and_declared_columns_only():
    table = make_people(
        PRS_CAD=["0.5", "NA", "-1"],
        smoker=["Yes", "no", None],
        family_history_ascvd=[True, False, True],
        race=["White", "white", "White"],
        Exercise=["yes", "no", "no"],
        centre=["a", "b", "a"],
        family=["007", "7", "8"],
        weight=[1, 2, 3],
    )
    endpoints = pd.DataFrame({"endpoint": ["ASCVD"], "code": ["I21"]})
    cohort = from_tables(
        table, make_diagnoses(), endpoints, covariates=["Exercise", "centre", "sex"]
    )
    visible = ("centre", "exercise", "family_history_ASCVD", "prs_cad", "race", "smoker")
    assert cohort.baseline_columns == visible
    np.testing.assert_array_equal(cohort.people["prs_cad"], [0.5, -1, np.nan])
    np.testing.assert_array_equal(cohort.people["smoker"], [1, np.nan, 0])
    assert cohort.people["exercise"].tolist() == [1, 0, 0]
    assert cohort.people["race"].tolist() == ["White"] * 3
    assert cohort.people["family"].tolist() == ["007", "8", "7"]
    assert cohort.weights.tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["died", "End Age", "end_*", "weight", "split", "date_of_death"])
def test_outcomes_cannot_be_covariates(name):
    with pytest.raises(UserError, match=r"cohort\.covariates may not include"):
        from_tables(make_people(date_of_death="2020-01-01"), make_diagnoses(), covariates=[name])


def test_onset_is_earliest_matching_diagnosis():
    rows = make_diagnoses(
        (1, "I21.0", 55), (1, "I22", 53), (2, "I21", 62), (2, "I25", 50), (10, "I2", 45)
    )
    endpoints = pd.DataFrame(
        [
            ("MI", "I21*", "both", "case"),
            ("MI", "I22", None, None),
            ("MI", "I23", None, None),
            ("MI", "I25", None, "Exclude"),
            ("Breast", "C50", "F", "case"),
        ],
        columns=["endpoint", "code", "sex", "role"],
    )
    cohort = from_tables(make_people(), rows, endpoints)
    assert cohort.endpoints == (
        Endpoint("MI", ("I21*", "I22", "I23"), exclude=("I25",)),
        Endpoint("Breast", ("C50",), sex="female"),
    )
    assert list_events(cohort, cohort.onsets) == [("1", "MI", 53), ("2", "MI", 62)]
    assert list_events(cohort, cohort.exclusions) == [("2", "MI", 50)]
    assert cohort.source.notes == (
        "No diagnosis matches the codes of these endpoints: Breast.",
        "No diagnosis matches these codes of the endpoints table: I23.",
    )


@pytest.mark.parametrize(
    "codes",
    [
        ["008.5", "250", "411.2"],
        ["8.5", "250.0", "411.2"],
        ["8,50", "250,00", "411,20"],
        np.array([8.5, 250, 411.2]),
        np.array([8.5, 250, 411.2], np.float32),
    ],
)
def test_phecodes_are_restored_and_get_the_papers_endpoints(codes):
    cohort = from_tables(make_people(), make_diagnoses_from_codes(codes))
    assert cohort.diagnoses.names == ("008.5", "250", "411.2")
    assert len(cohort.endpoints) == 28
    assert list_events(cohort, cohort.onsets) == [("1", "ASCVD", 55)]


@pytest.mark.parametrize(
    "codes", [["250.00", "401.1", "411.1"], ["1", "2", "185"], ["411.2", "E11", "I21"]]
)
def test_each_plain_code_is_an_endpoint_unless_phecodes_is_set(codes):
    assert {
        endpoint.name
        for endpoint in from_tables(make_people(), make_diagnoses_from_codes(codes)).endpoints
    } == set(codes)
    assert (
        len(from_tables(make_people(), make_diagnoses_from_codes(codes), phecodes=True).endpoints)
        == 28
    )


def test_whole_year_recruitment_ages_get_a_note():
    cohort = from_tables(make_people(recruitment_age=[50, 60, 40]), make_diagnoses((1, "A", 50.3)))
    assert "whole years" in cohort.source.notes[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_people(end_age=None), "no column 'end_age' .or 'end_date' with 'birth_date'"),
        (make_people(id=[1, 2, 2]), "column 'id': 1 row with a duplicate id, such as '2'"),
        (make_people(id=[1, 2, 2.0**62]), "1 row with an id that has lost digits"),
        (make_people(id=["1", "2", "1.23457E+18"]), "1 row with an id that has lost digits"),
        (make_people(id=["01", "02", "10"]), "but for its zeros"),
        (make_people(id=["a", "b", "c"]), "column .id.: no id belongs to a person"),
        (
            make_people(end_age=[60, 5, 55]),
            r"'end_age': 1 row with an end before recruitment.*\(id 2\)",
        ),
        (make_people(end_age=[22000, 23000, 55]), "2 rows with an age outside 0 to 130.*365.25"),
        (make_people(end_age=[None, 65, None]), "2 rows with no value.*last moment"),
        (make_people(sex=["f", "m", "x"]), "'sex': 1 row with an unknown value, such as 'x'"),
        (make_people(sex=[None] * 3), r"no usable people \(people with no sex: 3\)"),
        (make_people(died=[1, 2, 1]), "'died': 1 row with neither yes nor no"),
        (make_people(bmi=["20", "high", "30"]), "'bmi': 1 row.*finite number, such as 'high'"),
        (make_people(pc_1=[0, np.inf, 1]), "'pc_1': 1 row.*finite number"),
        (make_people(income=["1", "2", "lots"]), "'income': 1 row.*such as 'lots'"),
        (make_people(split=["train", "val", "test"]), "Write train or test"),
        (make_people(Sex="f"), "two columns named 'sex'"),
        (make_dated_people(died=False), "a date though died is no"),
        (
            make_dated_people(death_date=[None, "2001-01-01", None]),
            "'death_date': 1 row with an end before",
        ),
        (make_dated_people(recruitment_age=30), "over a year from that at recruitment_date"),
    ],
)
def test_invalid_people_table_raises_user_error(table, message):
    with pytest.raises(UserError, match=message):
        from_tables(table, make_diagnoses(), covariates=["income"] if "income" in table else [])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_diagnoses((1, "A", 20000)), "1 row with an age over 130"),
        (
            make_diagnoses((1, "A", 99)),
            "no usable diagnoses .diagnoses after the end of follow-up: 1",
        ),
        (
            make_diagnoses((1, "A", "2010-01-01"), time="date"),
            "with 'birth_date' in the people table",
        ),
        (make_diagnoses()[:0], "Add an endpoints table"),
    ],
)
def test_invalid_diagnoses_table_raises_user_error(rows, message):
    with pytest.raises(UserError, match=message):
        from_tables(make_people(), rows)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sex": ["female", "male"]}, "'MI' is marked female and male"),
        ({"role": "exclude"}, "only codes that exclude"),
        ({"role": "control"}, "Write case, exclude or death"),
        ({"endpoint": ["MI", "mi"]}, "a second spelling"),
        ({"endpoint": ["MI", None]}, "1 row with no endpoint"),
        ({"code": ["I21, I22", "I23"]}, "more than one code"),
    ],
)
def test_invalid_endpoints_table_raises_user_error(columns, message):
    endpoints = pd.DataFrame({"endpoint": "MI", "code": ["I21", "I22"]} | columns)
    with pytest.raises(UserError, match=message):
        from_tables(make_people(), make_diagnoses(), endpoints)


def test_negative_measurements_are_missing():
    table = make_people(bmi=[-1, 25, -9], n_biopsies=[0, -3, 1], prs_cad=[-1, -3, 0])
    cohort = from_tables(table, make_diagnoses())
    actual = cohort.people.set_index("id").loc[["1", "2", "10"], ["bmi", "n_biopsies", "prs_cad"]]
    np.testing.assert_array_equal(actual, [[np.nan, 0, -1], [25, np.nan, -3], [np.nan, 1, 0]])
    assert "bmi is a missing-value code or outside 7 to 98 in 2 rows" in cohort.source.notes[0]


@pytest.mark.parametrize(
    ("codes", "note"),
    [
        (["411.2", "250.2", "08.Mai"], "not PheCodes, though the rest are: 08.Mai."),
        (["I21", "I219", "E11"], "no endpoint has I219."),
        (["I21", "I10", "E11"], None),
        (["411.2", "8.5", "1010"], None),
    ],
)
def test_unmatched_code_variants_produce_warning(codes, note):
    endpoints = pd.DataFrame({"endpoint": ["MI"], "code": codes[:1]})
    notes = from_tables(
        make_people(start_age=30), make_diagnoses_from_codes(codes), endpoints
    ).source.notes
    assert [note in message for message in notes] == [True] if note else not notes


def test_dotless_icd9_codes_written_as_floats_are_rejected():
    with pytest.raises(UserError, match="ICD-9 code that was saved as a number"):
        from_tables(
            make_people(), make_diagnoses_from_codes(["4109.0", "389.0"]), vocabulary="ICD9"
        )


@pytest.mark.parametrize("person_count", [20, 1 << 58])
@pytest.mark.parametrize("row_count", [0, 1, 10, 500])
def test_first_occurrences_match_groupby_minimum(person_count, row_count):
    rng = np.random.default_rng(row_count)
    records = pd.DataFrame(rng.integers(0, 20, (row_count, 2)), columns=["kind", "person"])
    records["age"] = rng.uniform(0, 80, row_count)
    first_occurrences = find_first_occurrences(
        person_count, (), *(records[key].to_numpy() for key in ("person", "kind", "age"))
    )
    expected = records.groupby(["kind", "person"], as_index=False).min()
    np.testing.assert_array_equal(
        np.transpose([first_occurrences.kind, first_occurrences.person, first_occurrences.age]),
        expected,
    )


def test_threading_preserves_cohort_and_first_error(monkeypatch):
    monkeypatch.setattr("riskbench.core.threads.get_thread_count", lambda: 3)
    monkeypatch.setattr("riskbench.io.concurrency.MAX_SERIAL_ROWS", 0)
    cohort = from_tables(make_people(bmi=[20, 30, 40], prs_a=[1, 2, 3]), make_diagnoses())
    assert cohort.people[["bmi", "prs_a"]].to_numpy().tolist() == [[20, 1], [40, 3], [30, 2]]
    assert list_events(cohort, cohort.diagnoses) == [("1", "I21", 55.0)]
    with pytest.raises(UserError, match="column 'bmi'"):
        from_tables(make_people(bmi="high", prs_a="low"), make_diagnoses().drop(columns="code"))
