"""Stub models, cohort builders and helpers for tests of the evaluator."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskbench import Metrics, RiskModel, Study, evaluate
from riskbench.cohorts.tables import from_tables
from riskbench.design import protocols

ALL_PROTOCOLS = (
    protocols.recruitment(),
    protocols.static(),
    protocols.dynamic(),
    protocols.rolling(),
    protocols.washout_months(),
    protocols.washout_first_year(),
    protocols.washout_years(),
)
AUC_ONLY = Metrics(detailed=(), brief=())
ONE_YEAR = (protocols.recruitment([1]),)


class Formula(RiskModel):
    """Predicts `risk(history)` for every endpoint and window, and records its arguments."""

    def __init__(self, risk, *, learns=False, ranks_only=False, takes_weights=False):
        self.risk, self.learns = risk, learns
        self.ranks_only, self.takes_weights = ranks_only, takes_weights
        self.fits, self.calls = [], []

    def __deepcopy__(self, memo):
        return self

    def fit(self, train, context):
        self.fits.append((train, context))

    def predict(self, history, windows):
        self.calls.append((history, windows))
        risk = np.broadcast_to(self.risk(history), len(history))
        return np.tile(risk[:, None, None], (1, len(self.fits[-1][0].endpoints), len(windows)))


def make_column_model(column, **attributes):
    """Return a `Formula` whose risk is the people column `column`."""
    return Formula(lambda history: history.people[column].to_numpy(float), **attributes)


def make_onset_cohort(onset, end=12.0, died=False, **columns):
    """Return people recruited at 50, with one endpoint. `onset` and `end` are in years since."""
    ids = np.array([f"{row:05}" for row in range(len(onset))])
    defaults = {"id": ids, "sex": "female", "recruitment_age": 50.0, "died": died}
    people = pd.DataFrame({**defaults, **columns})
    people["end_age"] = people["recruitment_age"] + end
    diagnoses = pd.DataFrame({"id": ids, "code": "A", "age": people["recruitment_age"] + onset})
    # A cohort needs a diagnosis, even if nobody has the endpoint.
    filler_diagnosis = pd.DataFrame({"id": ids[:1], "code": "other", "age": 1.0})
    return from_tables(
        people,
        pd.concat([diagnoses[diagnoses["age"] <= people["end_age"]], filler_diagnosis]),
        pd.DataFrame({"endpoint": ["ill"], "code": ["A"]}),
        covariates=[name for name in columns if name.startswith("risk")],
    )


def make_known_risk_cohort(n=600, seed=0, end=12.0, **columns):
    """Return a cohort with the true 1-year risk in `risk`, and a noisy copy in `risk_blurred`."""
    rng = np.random.default_rng(seed)
    hazard = 0.08 * np.exp(rng.normal(size=n))
    noisy_hazard = hazard * np.exp(rng.normal(size=n))
    risks = {"risk": -np.expm1(-hazard), "risk_blurred": -np.expm1(-noisy_hazard)}
    return make_onset_cohort(rng.exponential(1 / hazard), end, **{**risks, **columns})


def with_columns(cohort, **columns):
    """Return `cohort` with `columns` assigned to its people table."""
    return replace(cohort, people=cohort.people.assign(**columns))


def mark_training_rows(cohort, train_count):
    """Return `cohort` with `split` set to `train` in the first `train_count` rows, else `test`."""
    return with_columns(
        cohort, split=np.where(np.arange(len(cohort)) < train_count, "train", "test")
    )


def evaluate_on_cpu(cohort, models, on_predictions=None, **settings):
    """Call `evaluate` with a `Study` of `settings`, by default for 1-year risk on the CPU."""
    study = Study(**{"protocols": ONE_YEAR, "device": "cpu", **settings})
    return evaluate(cohort, models, study, on_predictions=on_predictions)


def collect_task_scores(cohort, model, **settings):
    """Return the scores of `model` by task, each of shape (person_count, endpoint_count)."""
    scores_by_task = {}

    def collect_scores(sample, predictions):
        for protocol in settings.get("protocols", ONE_YEAR):
            for task in protocol.tasks:
                columns = [
                    predictions.compute_scores(task, index)
                    for index in range(len(cohort.endpoints))
                ]
                scores_by_task[task] = np.column_stack(columns)

    evaluate_on_cpu(cohort, {"model": model}, collect_scores, metrics=AUC_ONLY, **settings)
    return scores_by_task


def filter_rows(table, **labels):
    """Return the rows of `table` whose columns equal `labels`."""
    return table[(table[list(labels)] == pd.Series(labels)).all(axis=1)]


def get_single_row(table, **labels):
    """Return the only row of `table` that matches `labels`, as a named tuple."""
    (match,) = filter_rows(table, **labels).itertuples()
    return match


def compute_pairwise_auc(risk, case, pairs=True):
    """Return the uncensored AUC by enumeration. `pairs` are weights, shape (people, people)."""
    weight = np.outer(case, ~case) * pairs
    concordance = (np.sign(np.subtract.outer(risk, risk)) + 1) / 2
    return (weight * concordance).sum() / weight.sum()
