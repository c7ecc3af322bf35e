"""Tests of the simulated cohort against its UK Biobank calibration targets."""

import numpy as np
import pandas as pd
import pytest

from riskbench import UserError, Window, risk_set
from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.cohorts.simulated import reference_sample, simulate
from riskbench.cohorts.simulated.calibrate import TEN_YEAR_PERCENT


@pytest.fixture(scope="module")
def cohort():
    return simulate(n=60_000, seed=1)


def test_baseline_characteristics_match_uk_biobank(cohort):
    people = cohort.people
    assert len(cohort.diagnoses) / len(cohort) == pytest.approx(8.1, abs=0.2)
    assert (people["sex"] == "female").mean() == pytest.approx(0.54, abs=0.01)
    assert people["died"].mean() == pytest.approx(0.113, abs=0.01)
    assert (people["end_age"] - people["recruitment_age"]).median() == pytest.approx(14, abs=0.5)
    assert people["recruitment_age"].between(40, 70, inclusive="left").all()
    assert people["start_age"].min() >= 30
    assert people["end_age"].max() <= 82
    means = {"bmi": 27.4, "sbp_mmhg": 137, "total_chol_mgdl": 220, "smoker": 0.1, "statin": 0.17}
    assert people[list(means)].mean().to_dict() == pytest.approx(means, rel=0.05)
    assert people["hdl_mgdl"].notna().mean() == pytest.approx(0.86, abs=0.01)
    assert [people.filter(regex=f"^{prefix}_").shape[1] for prefix in ("prs", "pc")] == [36, 10]


def test_no_rows_are_excluded(cohort):
    assert not cohort.source.dropped_counts
    assert not cohort.source.notes


def test_measurements_are_noisy_repeats_of_the_baseline_columns(cohort):
    measurements = cohort.measurements
    assert 10 < len(measurements) / len(cohort) < 15
    assert (measurements.age >= cohort.column("start_age")[measurements.person]).all()
    assert (measurements.age <= cohort.column("end_age")[measurements.person]).all()
    years = measurements.age - cohort.column("recruitment_age")[measurements.person]
    for name, entries in zip(measurements.names, measurements.group_by_name(), strict=True):
        baseline = cohort.column(name)[measurements.person]
        pairs = pd.DataFrame({"repeat": measurements.value[entries], "baseline": baseline[entries]})
        near, far = pairs[np.abs(years[entries]) < 1].dropna(), pairs[years[entries] > 10]
        assert near["repeat"].median() == pytest.approx(near["baseline"].median(), rel=0.1), name
        assert 0.3 < far.corr().iloc[0, 1] < near.corr().iloc[0, 1] < 1, name


def test_code_frequencies_and_sex_restrictions_hold(cohort):
    table = load_paper_diseases()
    diagnoses = cohort.diagnoses.select(list(table["phecode"]))
    assert np.corrcoef(np.log(diagnoses.count_people()), np.log(table["ukb_cases"]))[0, 1] > 0.98
    allowed = table["sex"].to_numpy()[diagnoses.kind]
    assert (
        (allowed == "both") | (allowed == cohort.people["sex"].to_numpy()[diagnoses.person])
    ).all()


def test_ten_year_incidence_matches_targets(cohort):
    assert len(cohort.endpoints) == 28
    for endpoint in cohort.endpoints:
        if percent := TEN_YEAR_PERCENT.get(endpoint.name):
            at_risk = risk_set(cohort, endpoint, Window(0, 10))
            events = ((at_risk.status == 1) & (at_risk.time <= 10)).sum()
            expected = percent / 100 * len(at_risk.rows)
            assert abs(events - expected) < 0.04 * expected + 3.5 * np.sqrt(expected), endpoint.name


def test_linked_codes_occur_on_same_day_or_within_months(cohort):
    angina, atherosclerosis = (cohort.diagnoses.ages_at(code) for code in ("411.3", "411.4"))
    has_both_codes = np.isfinite(angina + atherosclerosis) & (angina > cohort.column("start_age"))
    delay = atherosclerosis[has_both_codes] - angina[has_both_codes]
    assert (delay == 0).mean() > 0.2
    assert ((delay > 0) & (delay < 0.5)).sum() > 3 * ((delay < 0) & (delay > -0.5)).sum()


def test_only_chronic_conditions_are_prevalent_at_start_age(cohort):
    start_age = cohort.column("start_age")
    assert (cohort.diagnoses.ages_at("495") == start_age).mean() > 0.005
    assert not (cohort.diagnoses.ages_at("540.11") == start_age).any()


@pytest.mark.parametrize(
    ("column", "threshold", "endpoint"),
    [
        ("prs_cad", 0, "ASCVD"),
        ("family_history_ASCVD", 0, "ASCVD"),
        ("total_chol_mgdl", 260, "ASCVD"),
        ("carrier", 0, "ASCVD"),
        ("n_relatives", 0, "Breast_Cancer"),
        ("smoker", 0, "Lung_Cancer"),
    ],
)
def test_risk_factors_increase_incidence(cohort, column, threshold, endpoint):
    diagnosed, values = np.isfinite(cohort.onsets.ages_at(endpoint)), cohort.column(column)
    # Sex and statins would confound the comparison.
    in_stratum = (cohort.people["sex"] == "female") & (cohort.column("statin") == 0)
    exposed = diagnosed[in_stratum & (values > threshold)]
    unexposed = diagnosed[in_stratum & (values <= threshold)]
    assert exposed.mean() > 1.2 * unexposed.mean()


def test_comorbidity_is_associated_with_mortality_at_same_age(cohort):
    prior_diagnosis_counts = np.bincount(cohort.history().diagnoses.person, minlength=len(cohort))
    died, in_age_band = cohort.column("died"), np.abs(cohort.column("recruitment_age") - 60) < 2
    assert (
        died[in_age_band & (prior_diagnosis_counts >= 5)].mean()
        > 1.3 * died[in_age_band & (prior_diagnosis_counts <= 1)].mean()
    )


def test_weights_correct_participation_bias(cohort):
    source = simulate(n=60_000, seed=1, population="source")
    for measure in (
        lambda sample: sample.column("smoker"),
        lambda sample: sample.column("sdi_decile") > 7,
        lambda sample: sample.column("bmi") > 30,
        lambda sample: np.isfinite(sample.onsets.ages_at("COPD")),
    ):
        expected = measure(source).mean()
        assert measure(cohort).mean() < 0.9 * expected
        weighted = np.average(measure(cohort), weights=cohort.column("weight"))
        assert weighted == pytest.approx(expected, rel=0.05)


def test_reference_sample_has_source_population_baseline_columns(cohort):
    survey = reference_sample(n=5000)
    assert survey["smoker"].mean() == pytest.approx(0.19, abs=0.02)
    assert set(cohort.baseline_columns) < set(survey.columns)
    assert not {"end_age", "died", "weight"} & set(survey.columns)


def test_settings_reproduce_cohort_and_seeds_give_disjoint_ids():
    original = simulate(n=300, seed=4, diseases=30)
    reproduced = simulate(**original.source.settings)
    reseeded = simulate(n=300, seed=5, diseases=30)
    pd.testing.assert_frame_equal(original.people, reproduced.people)
    assert np.array_equal(original.diagnoses.age, reproduced.diagnoses.age)
    assert np.array_equal(original.measurements.value, reproduced.measurements.value)
    assert set(original.people["id"]).isdisjoint(reseeded.people["id"])


def test_diseases_setting_selects_most_frequent_codes():
    small = simulate(n=500, diseases=5)
    assert set(small.diagnoses.names) == {"401.1", "716.9", "272.11", "550.2", "495"}
    assert [endpoint.name for endpoint in small.endpoints] == ["Asthma"]


@pytest.mark.parametrize(
    ("key", "value"),
    [("n", 0), ("n", "many"), ("seed", -1), ("diseases", 4), ("diseases", 349), ("population", "")],
)
def test_invalid_setting_is_named_in_error(key, value):
    with pytest.raises(UserError, match=f"cohort.{key} "):
        simulate(**{key: value})
