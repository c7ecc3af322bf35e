"""Sampling weights from a column or a participation model, in fitting and scoring."""

import numpy as np
import pandas as pd
import pytest

from riskbench import Metrics, UserError
from riskbench.design import protocols, splits
from riskbench.design.participation import Participation
from riskbench.design.weights import ColumnWeights
from tests.built_in import instantiate_built_in
from tests.toy_models import (
    evaluate_on_cpu,
    filter_rows,
    get_single_row,
    make_column_model,
    make_known_risk_cohort,
    make_onset_cohort,
    mark_training_rows,
    with_columns,
)

# Half of the source population smokes, and a fifth of the participants.
HAZARDS = np.array([0.02, 0.1])
RISKS = -np.expm1(-5 * HAZARDS)
SOURCE_RISK, SAMPLE_RISK = RISKS @ [0.5, 0.5], RISKS @ [0.8, 0.2]
FIVE_YEARS = {
    "protocols": [protocols.recruitment([5])],
    "metrics": Metrics(full=["observed_risk", "mean_risk"]),
}


@pytest.fixture(scope="module")
def volunteers():
    """A cohort whose smoking is hidden from models, so only weights can correct their bias."""
    rng, n = np.random.default_rng(0), 6000
    smokes = (np.arange(n) % 5 == 0).astype(int)
    return make_onset_cohort(
        rng.exponential(1 / HAZARDS[smokes]),
        end=6.0,
        recruitment_age=rng.uniform(50, 55, n),
        smokes=smokes,
        site=rng.choice(["North", "South"], n),
        weight=np.where(smokes, 40.0, 10.0),
        risk=RISKS[smokes],
    )


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "recruitment_age": rng.uniform(50, 55, 2000),
            "smokes": ["yes", "no"] * 1000,
            "site": rng.choice(["north", "SOUTH"], 2000),
        }
    )


@pytest.mark.parametrize(
    ("use", "weights_fitting", "weights_scoring"),
    [("both", True, True), ("fit", True, False), ("score", False, True)],
)
def test_use_selects_weighting_of_fit_and_score(volunteers, use, weights_fitting, weights_scoring):
    spy = make_column_model("risk", learns=True, takes_weights=True)
    results = evaluate_on_cpu(volunteers, {"spy": spy}, weights=ColumnWeights(use), **FIVE_YEARS)
    for train, _ in spy.fits:
        is_smoker = train.column("risk") > RISKS.mean()
        assert train.weights == pytest.approx(np.where(is_smoker, 40, 10) if weights_fitting else 1)
    expected = SOURCE_RISK if weights_scoring else SAMPLE_RISK
    assert get_single_row(results.metrics, metric="mean_risk").value == pytest.approx(expected)
    assert get_single_row(results.metrics, metric="observed_risk").value == pytest.approx(
        expected, abs=0.02
    )
    assert get_single_row(results.incidence, weighted=True).value == pytest.approx(
        SOURCE_RISK, abs=0.02
    )
    assert get_single_row(results.incidence, weighted=False).value == pytest.approx(
        SAMPLE_RISK, abs=0.02
    )
    assert results.effective_size == pytest.approx(6000 * 16**2 / 400)


def test_weight_column_is_ignored_by_default(volunteers):
    spy = make_column_model("risk", learns=True, takes_weights=True)
    results = evaluate_on_cpu(volunteers, {"spy": spy}, **FIVE_YEARS)
    assert set(spy.fits[0][0].weights) == {1}
    assert get_single_row(results.metrics, metric="mean_risk").value == pytest.approx(SAMPLE_RISK)


def test_integer_weights_equal_replicated_rows():
    rng = np.random.default_rng(0)
    onset, end, copies = rng.exponential(2, 200), rng.uniform(0.2, 3, 200), rng.integers(1, 4, 200)
    risk, repeated_rows = rng.random(200), np.repeat(np.arange(200), copies)
    models = {"m": make_column_model("risk")}
    # The Cox censoring model selects covariates by tests, which count copies as new evidence.
    metrics = Metrics(censoring="km")
    cohort = make_onset_cohort(onset, end, risk=risk, weight=copies)
    weighted = evaluate_on_cpu(cohort, models, weights=ColumnWeights(), metrics=metrics)
    repeated = evaluate_on_cpu(
        make_onset_cohort(onset[repeated_rows], end[repeated_rows], risk=risk[repeated_rows]),
        models,
        metrics=metrics,
    )
    # The knots of the ICI's curve are unweighted quantiles.
    is_comparable = weighted.metrics["metric"] != "ici"
    assert weighted.metrics["value"][is_comparable].tolist() == pytest.approx(
        repeated.metrics["value"][is_comparable].tolist()
    )


def test_model_without_weight_support_gets_a_note():
    models = {
        "cannot": make_column_model("risk", learns=True),
        "can": make_column_model("risk", learns=True, takes_weights=True),
        "fixed": make_column_model("risk"),
    }
    results = evaluate_on_cpu(
        make_known_risk_cohort(weight=np.linspace(1, 2, 600)), models, weights=ColumnWeights()
    )
    aucs = filter_rows(results.metrics, metric="auc")
    assert aucs["note"].tolist() == ["fitted without weights", "", ""]
    paired = get_single_row(results.comparisons, model="can", reference="cannot", metric="auc")
    assert paired.note == "cannot: fitted without weights"


@pytest.mark.parametrize("name", ["cox", "aladynoulli", "aladynoulli_paper"])
def test_weighted_fit_estimates_source_population_risk(volunteers, name):
    cohort = mark_training_rows(volunteers, 5500)
    # Without recalibration, it is the loss itself that must use the weights.
    settings = {"recalibrate": False, "max_epochs": 30, "epochs": 30}
    models = {
        f"{use}": instantiate_built_in(name, weighted=use, **settings) for use in (True, False)
    }
    metrics = evaluate_on_cpu(
        cohort, models, weights=ColumnWeights("fit"), split=splits.ColumnSplit(), **FIVE_YEARS
    ).metrics
    weighted, unweighted = filter_rows(metrics, metric="mean_risk")["value"]
    assert weighted / unweighted == pytest.approx(SOURCE_RISK / SAMPLE_RISK, rel=0.15)


def test_participation_recovers_the_true_weights(volunteers, survey):
    weights = Participation(survey, list(survey.columns))(volunteers, 0)
    assert weights.values == pytest.approx(volunteers.column("weight") / 16, rel=0.1)
    assert weights.values.sum() == pytest.approx(len(volunteers))
    smoking = get_single_row(weights.balance, term="smokes")
    assert (smoking.source, smoking.unweighted) == pytest.approx((0.5, 0.2))
    assert smoking.smd_unweighted == pytest.approx(-0.3 / np.sqrt((0.25 + 0.16) / 2))
    assert smoking.weighted == pytest.approx(0.5, abs=0.02)


def test_participation_weights_are_trimmed(volunteers, survey):
    older = survey.assign(recruitment_age=50 + 5 * np.linspace(0, 1, 2000) ** 0.5)
    weight = Participation(older, ["recruitment_age"])(volunteers, 0).values
    assert (weight == weight.max()).mean() == pytest.approx(0.01, abs=0.001)
    assert (weight == weight.min()).mean() == pytest.approx(0.01, abs=0.001)


def test_reference_in_spreadsheet_format_gives_same_weights(volunteers, survey, tmp_path):
    path, variables = tmp_path / "survey.csv", list(survey.columns)
    titled = survey.rename(columns=lambda name: name.replace("_", " ").title())
    titled.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig")
    from_file = Participation(path, variables)(volunteers, 0)
    assert from_file.values == pytest.approx(Participation(survey, variables)(volunteers, 0).values)
    assert list(from_file.input_hashes) == ["reference/survey.csv"]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table.replace({"SOUTH": "S"}), "no row whose site is 'South'"),
        (lambda table: table.assign(site=None), "'site' is blank throughout"),
        (lambda table: table.drop(columns="smokes"), "no column 'smokes'"),
        (lambda table: table.assign(smokes=[1, 2] * 1000), "same unit and coding"),
        (
            lambda table: table.assign(recruitment_age=[52] * 1999 + [999]),
            "1 row with a number far",
        ),
        (lambda table: table[:20], "needs 50 people or more"),
    ],
)
def test_invalid_reference_is_rejected(volunteers, survey, corrupt, message):
    with pytest.raises(UserError, match=message):
        Participation(corrupt(survey), list(survey.columns))(volunteers, 0)


def test_participation_requires_a_reference(volunteers):
    with pytest.raises(UserError, match=r"needs weights\.reference"):
        Participation()(volunteers, 0)


@pytest.mark.parametrize("invalid_weight", [0, -1, np.nan])
def test_non_positive_weights_are_rejected(volunteers, invalid_weight):
    with pytest.raises(UserError, match="3,000 people have a `weight`"):
        ColumnWeights()(with_columns(volunteers, weight=[1, invalid_weight] * 3000), 0)
