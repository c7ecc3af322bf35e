"""Eligibility filters and lists of withdrawn ids."""

import numpy as np
import pytest

from riskbench import UserError
from riskbench.design.selection import Eligibility
from riskbench.design.splits import ColumnSplit
from tests.toy_models import (
    Formula,
    evaluate_on_cpu,
    filter_rows,
    make_onset_cohort,
    mark_training_rows,
)


@pytest.fixture(scope="module")
def cohort():
    return make_onset_cohort(
        [0.5, 99, 0.5, 99, 99, 0.5],
        recruitment_age=[39.9, 40, 55, 70, 70.1, 60],
        ancestry=["EUR", "AFR", "EUR", None, "SAS", "EUR"],
        smoker=[1, 0, 0, 1, np.nan, 1],
        unasked=None,
    )


@pytest.mark.parametrize(
    ("rules", "expected_rows"),
    [
        ({"recruitment_age": {"min": 40, "max": 70}}, [1, 2, 3, 5]),
        ({"ancestry": "eur"}, [0, 2, 5]),
        ({"Ancestry": ["AFR", "SAS"]}, [1, 4]),
        ({"smoker": False}, [1, 2]),
        ({"smoker": {"max": 1}}, [0, 1, 2, 3, 5]),
        ({"smoker": 1, "ancestry": "EUR"}, [0, 5]),
    ],
)
def test_filter_selects_people_and_their_records(cohort, rules, expected_rows):
    selected = Eligibility(rules)(cohort)
    assert selected.people["id"].astype(int).tolist() == expected_rows
    assert (
        selected.onsets.ages_at("ill").tolist()
        == cohort.onsets.ages_at("ill")[expected_rows].tolist()
    )


def test_flow_counts_exclusions_under_first_reason(cohort, tmp_path):
    (tmp_path / "withdrawn.csv").write_text("00000\n00002\n")
    selected = Eligibility({"recruitment_age": {"min": 50}}, tmp_path / "withdrawn.csv")(cohort)
    results = evaluate_on_cpu(
        mark_training_rows(selected, 1), {"m": Formula(lambda _: 0.1)}, split=ColumnSplit()
    )
    study_flow = filter_rows(results.flow, task="")
    assert dict(zip(study_flow.step, study_flow.people, strict=True)) == {
        "people who withdrew": 2,
        "people outside the filter on recruitment_age": 1,
        "in the study": 3,
        "used for training only": 1,
    }
    assert "withdrawn/withdrawn.csv" in results.input_hashes


@pytest.mark.parametrize(
    ("text", "expected_count", "note"),
    [
        ("00001\r\n00003\r\n\r\n", 4, None),
        ('\ufeff"00001",\n"00003",\n', 4, None),
        ("eid\n00001\n00003\n", 4, None),
        ("Withdrawals\n\ndate;ID\n2020-01-01;00001\n2021-01-01;00003\n", 4, None),
        ("00001", 5, None),
        ("", 6, None),
        ("00001\n99999\n", 5, "Some withdrawn ids"),
        ("1\n3\n", 6, "None of the withdrawn ids"),
    ],
)
def test_withdrawn_id_file_formats_are_parsed(cohort, tmp_path, text, expected_count, note):
    (tmp_path / "w.txt").write_bytes(text.encode())
    selected = Eligibility(withdrawn=tmp_path / "w.txt")(cohort)
    assert len(selected) == expected_count
    added_notes = selected.source.notes[len(cohort.source.notes) :]
    assert [added_note.startswith(note) for added_note in added_notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"1,000,012"\n"1,000,345"\n', "2 rows with more than one value"),
        ("1.00001E+06\n", "lost digits"),
        ("person,date\n00001,2020-01-01\n", "no column 'id'"),
    ],
)
def test_ambiguous_withdrawn_id_files_are_rejected(cohort, tmp_path, text, message):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        Eligibility(withdrawn=tmp_path / "w.csv")(cohort)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filter": {"ancestry": "European"}}, "values include: eur"),
        ({"filter": {"unasked": "x"}}, "values include: none"),
        ({"filter": {"ancestry": {"min": 1}}}, "must be numeric"),
        ({"filter": {"smoker": {"least": 1}}}, "`min`, `max` or both"),
        ({"filter": {"recruitment_age": {"min": 90}}}, "excludes all 6 people"),
        ({"filter": {"died": 0}}, "not known at recruitment"),
        ({"filter": {"height": 1}}, "needs a people column 'height'"),
        ({"filter": "smoker == 1"}, "must map columns"),
        ({"withdrawn": "absent.csv"}, "is not a file"),
    ],
)
def test_invalid_eligibility_settings_are_rejected(cohort, settings, message):
    with pytest.raises(UserError, match=message):
        Eligibility(**settings)(cohort)
