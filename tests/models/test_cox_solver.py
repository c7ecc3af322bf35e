"""The Cox solver: agreement with R and lifelines, collinearity and separation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

from riskbench.models.cox.likelihood import AgeFollowUp, PartialLikelihood
from riskbench.models.cox.solver import fit_cox

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "metrics"
EXPECTED = pd.read_csv(FIXTURE_DIRECTORY / "cox_expected.csv").set_index(
    ["case", "weighted", "ties"]
)
TERMS = ["sex", "family_history", "biomarker"]


def build_likelihood(table, terms=TERMS, cause=1, weighted=False, ties="efron"):
    weight = table.weight.to_numpy(float) if weighted else np.ones(len(table))
    entry, exit_age = table.entry_age.to_numpy(float), table.exit_age.to_numpy(float)
    follow_up = AgeFollowUp(entry, exit_age, (table.event == cause).to_numpy(), weight)
    return PartialLikelihood(table[terms].to_numpy(float), follow_up, ties)


@pytest.fixture
def table():
    return pd.read_csv(FIXTURE_DIRECTORY / "cox_continuous.csv")


@pytest.mark.parametrize(("cause", "name"), [(1, "event"), (2, "death")])
@pytest.mark.parametrize(("case", "weighted", "ties"), EXPECTED.index.unique())
def test_agrees_with_r(case, weighted, ties, cause, name):
    rows = EXPECTED[EXPECTED.index == (case, weighted, ties)].set_index(["quantity", "term"])
    likelihood = build_likelihood(
        pd.read_csv(FIXTURE_DIRECTORY / f"{case}.csv"), TERMS, cause, weighted, ties
    )
    fit = fit_cox(likelihood)
    coef = rows.loc[[(f"coef_{name}", term) for term in TERMS]]
    assert fit.converged
    np.testing.assert_allclose(fit.point.coef, coef.value, atol=1e-8)
    np.testing.assert_allclose(fit.compute_standard_errors(), coef.se, atol=1e-8)
    np.testing.assert_allclose(fit.compute_standard_errors(robust=True), coef.robust_se, atol=1e-8)
    for term_name, point in [
        ("at_zero", likelihood.evaluate_at(np.zeros(3))),
        ("at_optimum", fit.point),
    ]:
        assert point.log_likelihood == pytest.approx(
            rows.value[f"loglik_{name}", term_name], abs=1e-8
        )


@pytest.mark.parametrize("ridge", [0.0, 50.0])
def test_agrees_with_lifelines(ridge):
    table = pd.read_csv(FIXTURE_DIRECTORY / "cox_tied.csv")
    table[TERMS] = (table[TERMS] - table[TERMS].mean()) / table[TERMS].std()
    frame = table[[*TERMS, "entry_age", "exit_age"]].assign(event=table.event == 1)
    # lifelines penalises the mean log likelihood.
    reference = CoxPHFitter(penalizer=ridge / len(table))
    reference.fit(frame, "exit_age", "event", entry_col="entry_age")
    actual = fit_cox(build_likelihood(table), ridge)
    np.testing.assert_allclose(actual.point.coef, reference.params_, atol=1e-5)


def test_constant_and_collinear_terms_are_not_estimable(table):
    table = table.assign(one=1.0, zero=0.0, mix=table.sex - 2 * table.biomarker)
    fit = fit_cox(build_likelihood(table, ["one", *TERMS, "zero", "mix"]))
    assert fit.converged
    assert fit.estimable.tolist() == [False, True, True, True, False, False]
    np.testing.assert_allclose(
        fit.point.coef, [0, *fit_cox(build_likelihood(table)).point.coef, 0, 0]
    )
    assert (np.isfinite(fit.compute_standard_errors(robust=True)) == fit.estimable).all()


def test_separation_converges_only_with_ridge(table):
    table = table.assign(event=table.event * table.sex)
    likelihood = build_likelihood(table, ["sex"])
    assert not fit_cox(likelihood).converged
    assert fit_cox(likelihood, ridge=1.0).converged


def test_monotone_likelihood_does_not_converge(table):
    table = table.assign(youth=(60 - table.exit_age) / 10)
    assert not fit_cox(build_likelihood(table, ["youth"])).converged


def test_step_halving_recovers_strong_rare_effect():
    rng = np.random.default_rng(0)
    carrier = np.arange(3000) < 30
    time = rng.exponential(np.where(carrier, 0.2, 100))
    table = pd.DataFrame(
        {"carrier": carrier, "entry_age": 0, "exit_age": time.clip(max=5), "event": time < 5}
    )
    fit = fit_cox(build_likelihood(table, ["carrier"]))
    assert fit.converged
    assert abs(fit.point.coef[0] - np.log(500)) < 2 * fit.compute_standard_errors()[0] < 1
