"""A cohort with constant hazards, so that everyone's true risk has a closed form."""

import numpy as np
import pandas as pd

from riskbench import Cohort, CohortSource, Context, Endpoint, Events, Measurements, Query, Window

YEAR, DECADE = Window(0, 1), Window(0, 10)
DEATH_RATE = 0.04
ENDPOINTS = (
    Endpoint("disease", ("D",)),
    Endpoint("of_women", ("D",), sex="female"),
    Endpoint("never", ("N",)),
)


def compute_hazard(people, has_cause):
    return 0.02 * np.exp(0.5 * people["prs_0"].to_numpy() + has_cause)


def compute_true_risk(history, years, death_rate=DEATH_RATE):
    """Return the risk over `years` (people,), if no code `cause` occurs after the cut-off."""
    rate = compute_hazard(history.people, np.isfinite(history.diagnoses.ages_at("cause")))
    return rate / (rate + death_rate) * -np.expm1(-(rate + death_rate) * years)


def simulate_cohort(person_count, seed=0, cause_after=-2.0, noise_code_count=20):
    """Simulate a cohort in which 30% get the code `cause`, `cause_after` years from recruitment.

    Only that code and `prs_0` affect the hazard. `noise_code_count` further codes have no effect.
    """
    rng = np.random.default_rng(seed)
    age = rng.uniform(40, 70, person_count)
    scores = {f"prs_{index}": rng.normal(size=person_count) for index in range(10)}
    people = pd.DataFrame(scores).assign(
        id=[f"{seed}-{row}" for row in range(person_count)],
        sex=rng.choice(["female", "male"], person_count),
        recruitment_age=age,
        start_age=age - 10,
    )
    is_exposed = rng.random(person_count) < 0.3
    event_threshold = rng.exponential(size=person_count)
    exposure_time = max(cause_after, 0)
    before, after = compute_hazard(people, False), compute_hazard(people, is_exposed)
    onset_time = np.where(
        event_threshold < before * exposure_time,
        event_threshold / before,
        exposure_time + (event_threshold - before * exposure_time) / after,
    )
    death_time = rng.exponential(1 / DEATH_RATE, person_count)
    censoring_time = rng.uniform(8, 14, person_count)
    end = age + np.minimum(death_time, censoring_time)
    people = people.assign(end_age=end, died=death_time < censoring_time)

    def build_events(ages):
        table = np.column_stack(list(ages.values()))
        person, kind = np.nonzero(table <= end[:, None])
        return Events(person_count, tuple(ages), person, kind, table[person, kind])

    no_onset = np.full(person_count, np.inf)
    codes = {
        f"idle{code}": age + rng.uniform(-10, 200, person_count) for code in range(noise_code_count)
    }
    diagnoses = build_events({**codes, "cause": np.where(is_exposed, age + cause_after, np.inf)})
    onsets = build_events(
        {"disease": age + onset_time, "of_women": age + onset_time, "never": no_onset}
    )
    exclusions = build_events({endpoint.name: no_onset for endpoint in ENDPOINTS})
    source = CohortSource("test")
    return Cohort(
        people,
        (*scores,),
        diagnoses,
        ENDPOINTS,
        onsets,
        exclusions,
        np.ones(person_count),
        source,
        Measurements.create_empty(person_count),
    )


def fit_model(model, cohort, windows=(YEAR, DECADE), cutoff=0, **context):
    """Fit `model` to `cohort` for `windows` from `cutoff`, and return it."""
    queries = tuple(Query(cutoff, window) for window in windows)
    model.fit(cohort.select_training_set(np.arange(len(cohort))), Context(queries, **context))
    return model


def compute_log_rmse(risk, truth):
    """Return the root mean squared log ratio of `risk` to `truth`."""
    return np.sqrt(np.mean(np.log(risk / truth) ** 2))
