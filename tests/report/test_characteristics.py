"""Summary statistics of a cohort's baseline characteristics."""

import numpy as np
import pytest

from riskbench.report.characteristics import summarize_characteristics
from tests.toy_models import make_onset_cohort


@pytest.mark.parametrize(("columns", "is_reported"), [({}, False), ({"start_age": 30}, True)])
def test_years_of_records_require_start_age(columns, is_reported):
    variables = [
        summary["variable"]
        for summary in summarize_characteristics(make_onset_cohort(np.ones(3), **columns), [])
    ]
    assert ("Years of records before it" in variables) == is_reported


def test_missing_value_codes_are_excluded_from_means():
    columns = {
        "age_first_birth": [20, 25, 30, 98, 98, 99],
        "n_relatives": [0, 1, 2, 99, 99, -1],
        "hyperplasia": [0, 1, 1, 99, 99, 99],
        "sbp_mmhg": [98, 99, 130, -3, -1, np.nan],
        "hdl_mgdl": [40, 50, 60, 50, 50, 50],
    }
    columns = {name: values * 2 for name, values in columns.items()}
    columns["hdl_mgdl"][-1] = 1.3
    summaries = {
        summary["variable"]: summary
        for summary in summarize_characteristics(make_onset_cohort(np.ones(12), **columns), [])
    }
    expected = {"age_first_birth": 25, "n_relatives": 1, "sbp_mmhg": 109, "hdl_mgdl": 50}
    assert {name: summaries[name]["mean"] for name in expected} == pytest.approx(expected)
    assert summaries["hyperplasia"]["levels"] == {"yes": 4, "no": 2}
    assert (summaries["Live birth"]["levels"], summaries["Live birth"]["missing"]) == (
        {"yes": 6, "no": 4},
        2,
    )
