"""Metrics of the oracle model on the simulated cohort, against their known true values."""

import numpy as np
import pytest

from riskbench import Metrics
from riskbench.cohorts.simulated import simulate
from riskbench.design import protocols
from riskbench.design.participation import Participation
from riskbench.models.oracle import Oracle
from riskbench.scoring.panel import ModelScores, ScoredPeople, ScoringPanel
from riskbench.scoring.summaries import summarise_landmarks
from tests.toy_models import Formula, evaluate_on_cpu, filter_rows, get_single_row

PERSON_COUNT, DISEASE_COUNT = 60_000, 12
REPLICATE_COUNT, SAMPLE_SIZE = 600, 3000
DECADE, DYNAMIC = protocols.recruitment([10]), protocols.dynamic(3)
WASHOUT = protocols.washout_months([6], [1])


@pytest.fixture(scope="module")
def population():
    return simulate(PERSON_COUNT, diseases=DISEASE_COUNT)


@pytest.fixture(scope="module")
def scored(population):
    """Return the metrics table, and each task's risk set and scores for ASCVD."""
    ascvd = [endpoint.name for endpoint in population.endpoints].index("ASCVD")
    at_risk, scores = {}, {}

    def record_scores(sample, predictions):
        for task in (*DECADE.tasks, *DYNAMIC.tasks, *WASHOUT.tasks):
            at_risk[task.name], _ = sample.build_scored_people(ascvd, task.window)
            scores[task.name, predictions.name] = predictions.compute_scores(task, ascvd)

    models = {"oracle": Oracle(), "age": Formula(lambda history: history.age / 1000)}
    metric_settings = Metrics(detailed=(), brief=["oe_ratio", "cal_slope"])
    results = evaluate_on_cpu(
        population,
        models,
        record_scores,
        protocols=[DECADE, DYNAMIC, WASHOUT],
        metrics=metric_settings,
    )
    return results.metrics, at_risk, scores


def build_panel(scored, task, sampled_rows, learns=False):
    """Return the task's panel for the rows `sampled_rows`, which are drawn with replacement."""
    _, at_risk, scores = scored
    risk_set = at_risk[task]
    position = np.full(PERSON_COUNT, -1)
    position[risk_set.rows] = np.arange(len(risk_set.rows))
    present = np.flatnonzero(position[sampled_rows] >= 0)
    risk_set_indices = position[sampled_rows[present]]
    people = ScoredPeople(
        present,
        risk_set.outcomes.take_rows(risk_set_indices),
        present % 5,
        risk_set.match_group[risk_set_indices],
    )
    names = ("oracle", "age")
    return ScoringPanel(
        people,
        {
            name: ModelScores(scores[task, name][sampled_rows], learns, False, "", "")
            for name in names
        },
    )


def compute_estimates(scored, sampled_rows):
    decade = build_panel(scored, "recruitment_10y", sampled_rows)
    folded = build_panel(scored, "recruitment_10y", sampled_rows, learns=True)
    years = [
        build_panel(scored, task.name, sampled_rows).estimate_metric("oracle", "auc")
        for task in DYNAMIC.tasks
    ]
    return {
        "auc": decade.estimate_metric("oracle", "auc").estimate,
        "auc within folds": folded.estimate_metric("oracle", "auc").estimate,
        "difference": decade.estimate_difference("oracle", "age", "auc").estimate,
        "difference within folds": folded.estimate_difference("oracle", "age", "auc").estimate,
        "dynamic_pooled": summarise_landmarks("pooled", years).estimate,
    }


def test_confidence_intervals_cover_population_value(scored):
    rng, truth = np.random.default_rng(0), compute_estimates(scored, np.arange(PERSON_COUNT))
    samples = [
        compute_estimates(scored, rng.integers(PERSON_COUNT, size=SAMPLE_SIZE))
        for _ in range(REPLICATE_COUNT)
    ]
    for name, true_estimate in truth.items():
        coverage = np.mean(
            [sample[name].lower <= true_estimate.value <= sample[name].upper for sample in samples]
        )
        assert 0.92 <= coverage <= 0.98, name


@pytest.mark.parametrize("metric", ["oe_ratio", "cal_slope"])
def test_the_oracle_is_calibrated_in_every_task(scored, metric):
    table = filter_rows(scored[0], model="oracle", metric=metric)
    assert (abs(table["value"] - 1) < 3.5 * table["se"]).all()
    assert filter_rows(table, task="recruitment_10y")["value"].tolist() == pytest.approx(
        [1] * table["endpoint"].nunique(), abs=0.05
    )


def test_washout_lowers_the_one_year_auc_where_there_are_cascades(scored):
    without_washout, with_washout = (
        get_single_row(scored[0], model="oracle", endpoint="ASCVD", metric="auc", task=task)
        for task in ("dynamic_0", "washout_6m_1y")
    )
    assert (without_washout.n, without_washout.events) == (with_washout.n, with_washout.events)
    assert with_washout.value < without_washout.value - 0.003


def test_participation_weights_recover_source_population_risks():
    def compute_risks(cohort, **settings):
        metric_settings = Metrics(detailed=(), brief=["observed_risk", "mean_risk"])
        table = evaluate_on_cpu(
            cohort, {"m": Oracle()}, protocols=[DECADE], metrics=metric_settings, **settings
        ).metrics
        # For the other endpoints, volunteers' older age offsets their better health.
        table = table[table["endpoint"].isin(["Atrial_Fib", "Anemia", "Thyroid_Disorders"])]
        return table.groupby("metric")["value"].sum()[list(metric_settings.brief)]

    source = compute_risks(simulate(40_000, diseases=30, population="source"))
    volunteers = simulate(40_000, diseases=30)
    unweighted = compute_risks(volunteers)
    weighted = compute_risks(volunteers, weights=Participation())
    assert (abs(weighted - source) < abs(unweighted - source) / 2).all()
