"""Repeated measurements from MEDS events."""

import pandas as pd
import pytest

from riskbench.cohorts.meds import measurements, read_meds
from riskbench.core.errors import UserError
from riskbench.io import table_files
from tests.cohorts.ehr.databases import get_measurements, write_events, write_tables

BIRTH = "1960-01-01"
COLUMNS = ["subject_id", "time", "code", "numeric_value", "unit", "text_value"]
PEOPLE = [
    (subject, time, code, None, None, None)
    for subject in (1, 2, 3)
    for time, code in ((None, "GENDER//F"), (BIRTH, "MEDS_BIRTH"), ("2008-01-01", "ICD10CM/I10"))
]
RULE = {"recruitment_date": "2010-01-01", "records_end": "2010-12-31"}


@pytest.fixture
def read_events(tmp_path):
    """A function that reads rows of (code, number, unit, text) as daily events of subject 3."""

    def write_and_read(*rows, parents=None, extra=(), **settings):
        events = [(3, f"2009-01-{day:02} 09:30", *row) for day, row in enumerate(rows, start=1)]
        frame = pd.DataFrame([*PEOPLE, *events, *extra], columns=COLUMNS)
        frame = frame.astype({"numeric_value": "float32", "unit": "string", "text_value": "string"})
        return read_meds(write_events(tmp_path, frame, parents=parents), **RULE | settings)

    return write_and_read


def get_values(cohort):
    return {
        name: list(series.values())
        for (subject, name), series in get_measurements(cohort, BIRTH).items()
        if subject == "3" and name != "diabetes"
    }


@pytest.mark.parametrize("batch_cells", [16, 1 << 20])
def test_codes_and_units_of_common_converters(read_events, monkeypatch, batch_cells):
    monkeypatch.setattr(table_files, "BATCH_CELLS", batch_cells)
    cohort = read_events(
        ("LOINC/8480-6", 130, "mmHg"),
        ("LOINC//2093-3", 5.172, "8753"),
        ("Observation//LOINC//4548-4", 6.1, "%"),
        ("LAB//2085-9//mg/dL", 50),
        ("LAB//RESULT//50912//mg/dL", 0.9),
        ("LAB//50912//UNK", 0.9),
        ("LOINC/8480-6", 17, "kPa"),
        ("LOINC/8480-6", None, "mmHg"),
        ("LOINC/72166-2", None, None, "Never smoker"),
        ("SNOMED/77176002",),
        ("FAMILY_HISTORY//SNOMED//8517006",),
        parents=dict.fromkeys(("LAB//RESULT//50912//mg/dL", "LAB//50912//UNK"), ("LOINC/2160-0",)),
        extra=[
            (1, None, "LOINC/39156-5", 25, "kg/m2"),
            (2, "2009-01-01", "LOINC/8480-6", 99, "8876"),
        ],
    )
    assert get_values(cohort) == {
        **{"sbp_mmhg": [130], "total_chol_mgdl": [200], "hba1c_pct": [6.1], "hdl_mgdl": [50]},
        **{"creatinine_mgdl": [0.9], "smoker": [0, 1]},
    }
    assert 0.9 in cohort.measurements.value
    assert get_measurements(cohort, BIRTH)["2", "sbp_mmhg"] == {"2009-01-01": 99}
    counts = cohort.source.dropped_counts
    assert {reason: count for reason, count in counts.items() if "records of" in reason} == {
        "records of bmi with no date": 1,
        "records of creatinine_mgdl with no unit": 1,
        "records of sbp_mmhg with an unknown unit, 'kPa'": 1,
        "records of sbp_mmhg with no numeric value": 1,
    }


OTHER_EVENTS = [
    *(("LAB//ALT", 30, "U/L"), ("LAB//ALT", 0.5, "ukat/L"), ("LAB//K//mEq/L", 4, "mEq/L")),
    *(("HR", 60), ("RxNorm//1//start", 28), ("LOINC/8480-6", 130, "mmHg")),
]
UNREAD = "numeric events whose code is in neither the measurement map nor numeric_codes"


@pytest.mark.parametrize(
    ("settings", "expected_names", "unread_count"),
    [
        ({}, {"lab//alt_ul", "lab//alt_ukatl", "lab//k//meq/l", "hr", "sbp_mmhg"}, 1),
        ({"numeric_codes": "lab//a*"}, {"lab//alt_ul", "lab//alt_ukatl", "sbp_mmhg"}, 3),
        ({"numeric_codes": []}, {"sbp_mmhg"}, 5),
        ({"read_measurements": False}, set(), None),
    ],
)
def test_other_numeric_codes(read_events, settings, expected_names, unread_count):
    cohort = read_events(*OTHER_EVENTS, **settings)
    assert set(get_values(cohort)) == expected_names
    assert cohort.source.dropped_counts.get(UNREAD) == unread_count


@pytest.mark.parametrize("limit", ["MAX_OTHER_NAMES", "MAX_OTHER_EVENTS"])
def test_limit_on_other_numeric_codes(read_events, monkeypatch, limit):
    monkeypatch.setattr(measurements, limit, 3)
    cohort = read_events(*OTHER_EVENTS)
    assert (get_values(cohort), cohort.source.dropped_counts[UNREAD]) == ({"sbp_mmhg": [130]}, 5)
    assert "cohort.numeric_codes" in " ".join(cohort.source.notes)
    with pytest.raises(UserError, match="which is the limit"):
        read_events(*OTHER_EVENTS, numeric_codes=["*"])


def test_custom_map_with_drugs(read_events, tmp_path):
    rows = ["name,code,unit", "statin,MEDICATION//START//Atorvastatin,", "hdl_mmoll,HDL,none"]
    rows += ["hdl_mmoll,HDL,mg/dL"]  # without a factor, a known unit is still converted
    cohort = read_events(
        ("MEDICATION//START//Atorvastatin",),
        ("HDL", 1.5),
        ("HDL//mg/dL", 50),
        ("MEDICATION//START//Atorvastatin//END",),
        measurement_map=write_tables(tmp_path, map=rows) / "map.csv",
    )
    series = get_measurements(cohort, BIRTH)
    assert series["3", "statin"] == {"2008-01-01": 0, "2009-01-01": 1, "2010-01-01": 0}
    assert series["2", "statin"] == {"2008-01-01": 0, "2010-01-01": 0}
    assert get_values(cohort)["hdl_mmoll"] == [1.5, 1.293]
    assert "bp_treated" not in cohort.measurements.names


def test_one_invalid_measurement_leaves_the_others(read_events):
    rows = [("LOINC/8480-6", 130, "mmHg"), ("LOINC/2085-9", 1.3, "mg/dL"), ("HR", 70)]
    cohort = read_events(*rows)
    assert get_values(cohort) == {"hr": [70], "sbp_mmhg": [130]}
    assert cohort.source.dropped_counts["measurements of a name with invalid values"] == 1
    (note,) = [note for note in cohort.source.notes if "is not read" in note]
    assert "hdl_mgdl" in note
    assert note.public_text == "A measurement is not read."
    with pytest.raises(UserError, match="hdl_mgdl"):
        read_events(*rows, read_measurements=True)
