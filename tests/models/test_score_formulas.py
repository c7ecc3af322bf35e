"""The score functions, against reference implementations and published values."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from riskbench import UserError
from riskbench.models.scores import egfr_from_creatinine, gail_risk, pce_risk, prevent_risk
from riskbench.models.scores.gail import compute_absolute_risk, compute_relative_risks
from riskbench.models.scores.inputs import ScoreInputs
from riskbench.models.scores.races import GROUPS

DATA = Path(__file__).parents[1] / "fixtures" / "scores"
PCE, PREVENT, GAIL, EGFR = (
    pd.read_csv(DATA / f"{name}_expected.csv") for name in ("pce", "prevent", "gail", "egfr")
)
GAIL["age"] = GAIL["age_start"]
OUTCOMES = ("total_cvd", "ascvd", "heart_failure", "chd", "stroke")
PCE_COLUMNS = {
    "risk_10y": {},
    "risk_5y": {"horizon": 5},
    "risk_10y_table_a": {"variant": "table_a"},
}
PREVENT_COLUMNS = {
    f"{variant}_{outcome}_{horizon}y": {"variant": variant, "outcome": outcome, "horizon": horizon}
    for variant, outcome, horizon in product(
        ("base", "uacr", "hba1c", "sdi", "full"), OUTCOMES, (10, 30)
    )
}
WOMAN = pd.DataFrame({"age": [45], "race": "white", "n_relatives": 1})


def assert_close(actual, expected):
    assert_allclose(actual, np.asarray(expected, float), rtol=1e-9)


def copy_first_person(people, **columns):
    """Repeat the first row of `people` once per value in `columns`, and assign those values."""
    count = max(np.size(values) for values in columns.values())
    return people.iloc[[0] * count].assign(**columns)


@pytest.mark.parametrize(("column", "settings"), PCE_COLUMNS.items())
def test_pce_matches_the_reference(column, settings):
    assert_close(pce_risk(PCE, out_of_range="extrapolate", **settings), PCE[column])
    assert_close(pce_risk(PCE, **settings), PCE[column].where(PCE["in_range"] == 1))


@pytest.mark.parametrize("column", PREVENT_COLUMNS)
def test_prevent_matches_the_reference(column):
    settings = PREVENT_COLUMNS[column]
    assert_close(prevent_risk(PREVENT, out_of_range="extrapolate", **settings), PREVENT[column])
    inside = PREVENT[PREVENT["in_range" if settings["horizon"] == 10 else "in_range_30y"] == 1]
    assert_close(prevent_risk(inside, **settings), inside[column])


def test_prevent_rejects_only_on_the_inputs_of_the_outcome():
    outside = PREVENT[PREVENT["kind"] == "outside"]
    scored = {
        outcome: outside["case_id"][~np.isnan(prevent_risk(outside, outcome=outcome))]
        for outcome in OUTCOMES
    }
    assert list(scored["ascvd"].str[-2:]) == ["73", "74", "75"]  # BMI
    assert list(scored["heart_failure"].str[-2:]) == ["65", "66", "67", "68"]  # cholesterol
    assert list(np.isnan(prevent_risk(copy_first_person(PREVENT, age=[59.9, 60]), 30))) == [
        False,
        True,
    ]


def test_prevent_auto_picks_by_the_optional_inputs_given():
    has_input = PREVENT[["uacr_mg_g", "hba1c_pct", "sdi_decile"]].notna()
    single_variant = has_input.idxmax(axis=1).str.split("_").str[0]
    selected_variants = single_variant.mask(has_input.sum(axis=1) > 1, "full").mask(
        ~has_input.any(axis=1), "base"
    )
    assert selected_variants.nunique() == 5
    expected = [
        PREVENT.loc[row, f"{variant}_total_cvd_10y"] for row, variant in selected_variants.items()
    ]
    assert_close(prevent_risk(PREVENT, variant="auto", out_of_range="extrapolate"), expected)


def test_prevent_checks_ranges_of_optional_inputs():
    risks = prevent_risk(copy_first_person(PREVENT, uacr_mg_g=[0, 0.1, -1, 30_000]), variant="uacr")
    assert_close(risks, [risks[1], risks[1], np.nan, np.nan])
    assert risks[1] > 0
    assert np.isnan(
        prevent_risk(copy_first_person(PREVENT, sdi_decile=[0, 3.5, 11]), variant="sdi")
    ).all()


def test_egfr_matches_the_reference_in_either_unit():
    assert_close(egfr_from_creatinine(EGFR), EGFR["egfr"])
    metric = EGFR[["age", "sex"]].assign(creatinine_umoll=EGFR["creatinine_mgdl"] * 88.4)
    assert_close(egfr_from_creatinine(metric), EGFR["egfr"])


def test_missing_egfr_is_computed_from_creatinine():
    people = copy_first_person(
        PREVENT, age=41.13, egfr=[np.nan, 50, np.nan], creatinine_mgdl=[0.7, 0.7, 0]
    )
    expected = prevent_risk(
        copy_first_person(PREVENT, age=41.13, egfr=[111.269571272011, 50, np.nan])
    )
    assert_close(prevent_risk(people), expected)


def test_gail_matches_the_reference():
    years = (GAIL["age_end"] - GAIL["age_start"]).to_numpy()
    assert_close(gail_risk(GAIL, years), GAIL["risk"])
    assert_close(gail_risk(GAIL.replace(99, np.nan), years), GAIL["risk"])
    valid = GAIL[GAIL["valid"] == 1]
    race = valid["race"].map(GROUPS.index).to_numpy()
    assert_close(
        compute_relative_risks(ScoreInputs(valid, "reject", "age"), race),
        valid[["rr_under_50", "rr_50_plus"]].T,
    )


def test_published_examples_match():
    for row in pd.read_csv(DATA / "published_examples.csv").itertuples():
        risk, people, columns = {
            "pce": (pce_risk, PCE, PCE_COLUMNS),
            "prevent": (prevent_risk, PREVENT, PREVENT_COLUMNS),
        }[row.score]
        [actual] = risk(people[people["case_id"] == row.case_id], **columns[row.column])
        assert actual == pytest.approx(row.printed, abs=row.tolerance)


def test_gail_matches_published_table():
    table = pd.read_csv(DATA / "gail_published.csv")
    relative, start, stop = table[["relative_risk", "age_start", "age_end"]].to_numpy(float).T
    risk = compute_absolute_risk(
        table["race"].map(GROUPS.index).to_numpy(), relative, relative, start, stop
    )
    assert (abs(100 * risk - table["printed_pct"]) <= table["tolerance_pct"]).all()


def test_other_horizons_are_at_constant_hazard_between_the_defined_ones():
    people = PCE[PCE["in_range"] == 1]
    five, ten = 1 - people["risk_5y"], 1 - people["risk_10y"]
    assert_close(pce_risk(people, 1), 1 - five**0.2)
    assert_close(pce_risk(people, 7.5), 1 - np.sqrt(five * ten))
    assert_close(pce_risk(people, 15), 1 - ten * ten / five)
    assert_close(
        pce_risk(people, 1, variant="table_a"), 1 - (1 - people["risk_10y_table_a"]) ** 0.1
    )
    people = PREVENT[PREVENT["in_range_30y"] == 1]
    ten, thirty = 1 - people["base_total_cvd_10y"], 1 - people["base_total_cvd_30y"]
    assert_close(prevent_risk(people, 1), 1 - ten**0.1)
    assert_close(prevent_risk(people, 20), 1 - np.sqrt(ten * thirty))


@pytest.mark.parametrize("policy", ["reject", "clip"])
@pytest.mark.parametrize(
    ("risk", "people"), [(pce_risk, PCE), (prevent_risk, PREVENT), (gail_risk, GAIL)]
)
def test_risks_rise_with_the_horizon(risk, people, policy):
    horizons = 0.5, 1, 4, 5, 6, 10, 11, 29, 30, 40
    risks = np.array([risk(people, years, out_of_range=policy) for years in horizons])
    assert np.isfinite(risks[-1]).sum() > 30
    assert not (np.diff(risks, axis=0) < -1e-15).any()


def test_clipping_uses_nearest_limit_except_for_missing_codes():
    people = copy_first_person(PCE, age=[30, 55, 55, 55], sbp_mmhg=[120, 230, -1, np.nan])
    nearest = copy_first_person(PCE, age=[40, 55, 55, 55], sbp_mmhg=[120, 200, np.nan, np.nan])
    assert_close(pce_risk(people, out_of_range="clip"), pce_risk(nearest))
    old = copy_first_person(WOMAN, age=[85, 93])
    assert_close(
        gail_risk(old, out_of_range="clip"), gail_risk(copy_first_person(WOMAN, age=[85, 85]))
    )


def test_wrong_unit_column_is_rejected_and_isolated_values_are_missing():
    with pytest.raises(UserError, match=r"'hdl_mgdl' is in mg/dL.*like mmol/L.*name 'hdl_mmoll'"):
        pce_risk(PCE.assign(hdl_mgdl=PCE["hdl_mgdl"] * 0.02586))
    with pytest.raises(UserError, match=r"'total_chol_mmoll'.*look like mg/dL, such as 213"):
        pce_risk(PCE.rename(columns={"total_chol_mgdl": "total_chol_mmoll"}))
    with pytest.raises(UserError, match=r"'creatinine_umoll'.*look like mg/dL"):
        egfr_from_creatinine(EGFR.rename(columns={"creatinine_mgdl": "creatinine_umoll"}))
    with pytest.raises(UserError, match=r"'hba1c_pct'.*look like mmol/mol"):
        prevent_risk(copy_first_person(PREVENT, hba1c_pct=[36]))
    one_wrong_unit = copy_first_person(PCE, total_chol_mgdl=[5.5] + [213] * 19)
    assert_close(
        pce_risk(one_wrong_unit, out_of_range="clip"), [np.nan] + [PCE["risk_10y"][0]] * 19
    )


def test_race_labels_are_mapped_and_never_guessed():
    white, black = PCE["risk_10y"][[0, 2]]
    expected = {
        **dict.fromkeys(["Black or African American", "BLACK/AFRICAN", "Caribbean", "4002"], black),
        **dict.fromkeys(["White", "British", "Asian", "Non-Hispanic White", "Mixed"], white),
        **dict.fromkeys(["Prefer not to answer", None, "Schwarz", "2", "not black"], np.nan),
    }
    assert_close(pce_risk(copy_first_person(PCE, race=list(expected))), list(expected.values()))
    assert_close(
        pce_risk(copy_first_person(PCE, race=[2.0, 1.0]), races={2: "black", 1: "white"}),
        [black, white],
    )
    labels = ["Chinese", "Indian", "Asian or Asian British", "African American", None]
    groups = ["chinese", "other_asian", "other_asian", "black", "other"]
    risks = gail_risk(copy_first_person(WOMAN, race=labels))
    assert_array_equal(risks, gail_risk(copy_first_person(WOMAN, race=groups)))
    assert len(set(risks)) == 4


def test_gail_excludes_men_and_impossible_values():
    assert list(np.isnan(gail_risk(copy_first_person(WOMAN, sex=["F", "male"])))) == [False, True]
    for column in ("n_biopsies", "age_menarche", "age_first_birth", "n_relatives"):
        assert np.isnan(gail_risk(WOMAN.assign(**{column: -3})))


@pytest.mark.parametrize(
    ("people", "settings", "message"),
    [
        (PCE.drop(columns=["race", "hdl_mgdl"]), {}, "columns: race; hdl_mgdl or hdl_mmoll"),
        (PCE.assign(sex=1), {}, "'sex' must be female or male, not '1'"),
        (PCE.assign(smoker=2), {}, "'smoker' must be 1 or 0, not 2"),
        (PCE.assign(smoker="yes"), {}, "'smoker' must hold numbers"),
        (PCE, {"out_of_range": "drop"}, "one of reject, clip, extrapolate"),
        (PCE, {"races": {"B": "african"}}, "races.B must be one of black, chinese"),
        (PCE, {"horizon": -1}, "horizon must be a number"),
    ],
)
def test_invalid_input_raises_user_error(people, settings, message):
    with pytest.raises(UserError, match=message):
        pce_risk(people, **settings)
