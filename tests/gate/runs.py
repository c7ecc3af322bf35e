"""Run directories for gate tests, written without the slow report step."""

import json

import numpy as np
import pandas as pd

from riskbench import Study, evaluate
from riskbench.cohorts.tables import from_tables
from riskbench.csv_tables import read_csv, write_csv
from riskbench.design import protocols
from riskbench.gate.risk_sets import build_gate_record
from tests.toy_models import make_column_model

# Includes names that a spreadsheet would convert or evaluate, or a parser could read as missing.
COMMON_ENDPOINTS = ("008.5", "250.10", "=1+1", "MARCH1", "NA", "asthma", "gout", "é, <b>x</b>")
RARE_ENDPOINT, RARE_CASES = "rare", 13
STUDY = Study(protocols=[protocols.recruitment([5])], device="cpu")


def simulate_tables(person_count=1200):
    """Return people with their true five-year `risk` of the common endpoints, and diagnoses."""
    rng = np.random.default_rng(0)
    hazard = 0.04 * np.exp(rng.normal(size=person_count))
    people = pd.DataFrame(
        {
            "id": [str(7_351_000 + row) for row in range(person_count)],
            "sex": rng.choice(["female", "male"], person_count),
            "recruitment_age": rng.uniform(40, 70, person_count).round(2),
            "died": False,
            "risk": -np.expm1(-5 * hazard),
            "risk_blurred": -np.expm1(-5 * hazard * np.exp(rng.normal(size=person_count))),
        }
    )
    people["end_age"] = people["recruitment_age"] + 12
    onset_times = {name: rng.exponential(1 / hazard).round(2) + 0.01 for name in COMMON_ENDPOINTS}
    onset_times[RARE_ENDPOINT] = np.where(np.arange(person_count) < RARE_CASES, 1, np.inf)
    diagnoses = pd.concat(
        people[["id"]].assign(code=name, age=people["recruitment_age"] + onset_time)[
            onset_time < 12
        ]
        for name, onset_time in onset_times.items()
    )
    return people, diagnoses.reset_index(drop=True)


def build_cohort(people, diagnoses):
    """Return the cohort of the tables from `simulate_tables`."""
    endpoints = pd.DataFrame(
        {"endpoint": [*COMMON_ENDPOINTS, RARE_ENDPOINT], "code": [*COMMON_ENDPOINTS, RARE_ENDPOINT]}
    )
    # NA is a missing cell in a user's table, but a plug-in cohort may use any name.
    replacements = {"NA": "not NA"}
    return from_tables(
        people,
        diagnoses.replace({"code": replacements}),
        endpoints.replace(replacements),
        covariates=["risk", "risk_blurred"],
        phecodes=False,
    )


def write_run(run_directory, people, diagnoses, study=STUDY):
    """Evaluate two fixed models, and write `metrics.csv` and `run.json` to `run_directory`."""
    test_cohort = build_cohort(people, diagnoses)
    models = {"true": make_column_model("risk"), "blurred": make_column_model("risk_blurred")}
    record = {
        "format_version": 1,
        "status": "finished",
        "config": {"report": {"hide_up_to": 20}},
        "about": {"simulated": False, "headline": "auc"},
        **build_gate_record(test_cohort, study),
    }
    run_directory.mkdir(exist_ok=True)
    write_csv(evaluate(test_cohort, models, study).metrics, run_directory / "metrics.csv")
    (run_directory / "run.json").write_text(json.dumps(record).replace('"not NA"', '"NA"'))
    transform_metrics(run_directory, lambda rows: rows.replace({"endpoint": {"not NA": "NA"}}))
    return run_directory


def transform_metrics(run_directory, transform):
    """Replace the run's `metrics.csv` with `transform` applied to it."""
    write_csv(transform(read_csv(run_directory / "metrics.csv")), run_directory / "metrics.csv")


def set_metric_values(run_directory, query, **columns):
    """Set `columns` in the metric rows matching `query`, to values or functions of old values."""

    def set_values(rows):
        selected = rows.eval(query)
        assert selected.any()
        for name, new in columns.items():
            rows.loc[selected, name] = new(rows.loc[selected, name]) if callable(new) else new
        return rows

    transform_metrics(run_directory, set_values)


def update_record(run_directory, **entries):
    """Merge `entries` into the run's `run.json`."""
    path = run_directory / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
