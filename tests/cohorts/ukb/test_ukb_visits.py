"""Repeated measurements from UK Biobank's later visits."""

import re

import pandas as pd
import pytest

from riskbench.cohorts.ukb import fields, read_ukb
from riskbench.core.errors import UserError
from tests.cohorts.ehr.databases import get_measurements
from tests.cohorts.ukb.exports import CENSOR, assert_same_cohort, write_export

BIRTH, REPEAT, IMAGING = "1950-03-15", "2013-02-01", "2019-07-09"
BASELINE = {"p21001_i0": 25, "p6153_i0": "-7", "p4080_i0_a0": 120}
LATER = {
    **{"p53_i1": REPEAT, "p53_i2": IMAGING, "p53_i3": "", "p21001_i1": 26.5, "p21001_i3": 28},
    **{"p4080_i1_a0": 140, "p4080_i1_a1": 130, "p4080_i2_a0": "", "p93_i2_a0": 150},
    **{"p30690_i1": 5.5, "p30500_i1": "", "p30505_i1": "<6.7", "p30510_i1": 13400},
    **{"p20116_i1": "Current", "p20116_i2": -3, "p2443_i2": 1, "p6153_i1": "1|2", "p6153_i2": "2"},
    **{"p2734_i1": 0, "p20110_i2": "5|1", "p20111_i2": "5"},
}
EXPECTED = {
    ("1", name): series
    for name, series in {
        **{"bmi": {REPEAT: 26.5}, "sbp_mmhg": {REPEAT: 135, IMAGING: 150}},
        **{"total_chol_mmoll": {REPEAT: 5.5}, "uacr_mg_mmol": {REPEAT: 0.5}},
        **{"smoker": {REPEAT: 1}, "diabetes": {IMAGING: 1}, "n_relatives": {IMAGING: 2}},
        **{"statin": {REPEAT: 1, IMAGING: 0}, "bp_treated": {REPEAT: 1, IMAGING: 1}},
        "age_first_birth": {REPEAT: 98},
    }.items()
}


@pytest.mark.parametrize(
    "template", ["p{0}_i{1}_a{2}", "{0}-{1}.{2}", "f.{0}.{1}.{2}", "{3} | Instance {1} | Array {2}"]
)
def test_later_visits_in_each_spelling(tmp_path, template):
    def format_header(name):
        field, instance, array = re.fullmatch(r"p(\d+)(?:_i(\d+))?(?:_a(\d+))?", name).groups()
        return template.format(field, instance or 0, array or 0, fields.BY_ID[int(field)].title)

    path = write_export(tmp_path / "x.csv", BASELINE | LATER, {})
    table = pd.read_csv(path, dtype=str, index_col="eid").rename(columns=format_header)
    table.rename_axis("Participant ID" if "|" in template else "eid").to_csv(path)
    cohort = read_ukb(path, CENSOR)
    assert get_measurements(cohort, BIRTH) == EXPECTED
    assert cohort.source.dropped_counts == {
        "values of bmi from a later visit with no date in field 53": 1
    }
    assert_same_cohort(cohort, read_ukb(write_export(tmp_path / "y.csv", BASELINE, {}), CENSOR))


def test_later_visits_in_a_file_of_attendees(tmp_path):
    write_export(tmp_path / "baseline.csv", BASELINE, {}, {})
    pd.DataFrame([{"eid": 1, **LATER}]).to_csv(tmp_path / "visits.csv", index=False)
    cohort = read_ukb(tmp_path, CENSOR)
    assert (len(cohort), get_measurements(cohort, BIRTH)) == (3, EXPECTED)
    for settings in ({"read_measurements": False}, {"to_predict": True}):
        assert not len(read_ukb(tmp_path, CENSOR, **settings).measurements)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"p2443_i1": "?!"}, "does not have"),
        ({"p53_i1": "2024-01-01"}, "after the end of follow-up"),
    ],
)
def test_invalid_later_visits_are_skipped_unless_required(tmp_path, cells, message):
    path = write_export(tmp_path / "x.csv", {"p53_i1": REPEAT, "p21001_i1": 30, **cells})
    cohort = read_ukb(path, CENSOR)
    assert not len(cohort.measurements)
    assert message in cohort.source.notes[-1]
    with pytest.raises(UserError, match=message):
        read_ukb(path, CENSOR, read_measurements=True)
