"""No data from after a cut-off leaks into a prediction made at that cut-off."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from riskbench import Cohort, Context, Measurements, Query, RiskModel, Study, Window
from riskbench.cohorts.coding.first_occurrences import group_events
from riskbench.cohorts.noise import noise
from riskbench.cohorts.simulated import simulate
from riskbench.core.patterns import match_patterns
from riskbench.design.splits import ColumnSplit, KFold
from tests.built_in import (
    ADAPTER_NAMES,
    NAMES,
    SCORE_NAMES,
    instantiate_built_in,
    load_model_settings,
)
from tests.toy_models import (
    ALL_PROTOCOLS,
    AUC_ONLY,
    Formula,
    collect_task_scores,
    evaluate_on_cpu,
    filter_rows,
    mark_training_rows,
)

PROSPECTIVE = [protocol for protocol in ALL_PROTOCOLS if protocol.name != "rolling"]
CUTOFFS = sorted({task.queries[0].cutoff for task in Study(PROSPECTIVE).tasks})
TRAIN_COUNT = 600
NOISE_TOLERANCE = 0.015


def resample_measurements(cohort, cutoff, delay=1 / 365):
    """Return measurements in which those after each finite `cutoff` are replaced by new ones.

    Each of these people gets someone else's value of each name, `delay` years after the cut-off.
    """
    rng, original = np.random.default_rng(0), cohort.measurements
    cutoff_ages = cohort.column("recruitment_age") + cutoff
    past, rows = original.truncate_at(cutoff_ages), np.flatnonzero(np.isfinite(cutoff))
    donors = np.concatenate(
        [rng.choice(indices, len(rows)) for indices in original.group_by_name()]
    )
    person = np.resize(rows, len(donors))
    return Measurements.from_entries(
        len(cohort),
        original.names,
        np.append(past.person, person),
        np.append(past.kind, original.kind[donors]),
        np.append(past.age, cutoff_ages[person] + delay),
        np.append(past.value, original.value[donors]),
    )


def resample_future(cohort, cutoff):
    """Return `cohort` with new diagnoses, measurements, exits and deaths after finite `cutoff`."""
    rng, original = np.random.default_rng(0), cohort.diagnoses
    recruited, end = cohort.column("recruitment_age"), cohort.column("end_age")
    is_changed = end > recruited + cutoff
    new_end = np.where(is_changed, recruited + np.maximum(cutoff, 0) + rng.uniform(1, 3), end)
    past = original.truncate_at(recruited + cutoff)
    person, kind = np.nonzero(
        is_changed[:, None] & (rng.random((len(cohort), len(original.names))) < 0.5)
    )
    # Some come a day after the cut-off.
    age = (recruited + cutoff)[person] + rng.choice([1 / 365, 0.5], len(person))
    entries = pd.DataFrame(
        {
            "person": np.append(past.person, person),
            "kind": np.append(past.kind, kind),
            "age": np.append(past.age, age),
        }
    )
    entries = entries.drop_duplicates(["person", "kind"]).sort_values("kind", kind="stable")
    diagnoses = replace(original, **{name: entries[name].to_numpy() for name in entries})

    def derive_onsets(attribute):
        masks = {
            endpoint.name: match_patterns(getattr(endpoint, attribute), original.names)
            for endpoint in cohort.endpoints
        }
        return group_events(
            diagnoses, {name: np.flatnonzero(mask).tolist() for name, mask in masks.items()}
        )

    return replace(
        cohort,
        people=cohort.people.assign(end_age=new_end, died=cohort.people["died"] ^ is_changed),
        diagnoses=diagnoses,
        measurements=resample_measurements(cohort, cutoff),
        onsets=derive_onsets("codes"),
        exclusions=derive_onsets("exclude"),
    )


def resample_last_measurements(cohort, cutoff):
    """Return `cohort` with new measurements a day before each finite `cutoff`, and none after."""
    return replace(cohort, measurements=resample_measurements(cohort, cutoff, -1 / 365))


def find_leaking_tasks(cohort, model, split=None, protocols=PROSPECTIVE, change=resample_future):
    """Return the tasks in which `change` alters a score from up to that person's cut-off."""
    split = split or ColumnSplit()
    is_changed = split(cohort, 0).fold == 0
    cutoff = np.where(is_changed, np.resize(CUTOFFS, len(cohort)), np.inf)
    before, after = (
        collect_task_scores(variant, model, protocols=protocols, split=split)
        for variant in (cohort, change(cohort, cutoff))
    )
    assert np.isfinite(next(iter(before.values()))[is_changed]).any(), "All predictions are NaN"
    differing = set()
    for task in before:
        same_past = is_changed & (cutoff >= task.queries[0].cutoff)
        # Sums in float32 depend a little on who shares a batch.
        if not np.allclose(before[task][same_past], after[task][same_past], 1e-3, 0, True):
            differing.add(task.name)
    return differing


@pytest.fixture(scope="module")
def small_cohort():
    cohort = simulate(TRAIN_COUNT + 140, diseases=20)
    common_indices = np.argsort(-cohort.onsets.count_people())[:2]
    endpoints = tuple(cohort.endpoints[index] for index in common_indices)
    names = [endpoint.name for endpoint in endpoints]
    onsets, exclusions = cohort.onsets.select(names), cohort.exclusions.select(names)
    cohort = replace(cohort, endpoints=endpoints, onsets=onsets, exclusions=exclusions)
    return mark_training_rows(cohort, TRAIN_COUNT)


@pytest.mark.parametrize("name", NAMES)
def test_future_data_does_not_change_predictions(small_cohort, name):
    # This cohort is too small for the endpoints that Gail predicts by default.
    overrides = (
        {"endpoints": list(small_cohort.onsets.names), "own_endpoints": []}
        if name == "gail"
        else {}
    )
    model = instantiate_built_in(name, epochs=5, max_epochs=3, measurements=["*"], **overrides)
    assert not find_leaking_tasks(small_cohort, model)


def score_measurement_count(history):
    return np.bincount(history.measurements.person, minlength=len(history)) / 1000


def test_two_day_leak_of_measurements_alone_is_detected(small_cohort, monkeypatch):
    model, all_tasks = Formula(score_measurement_count), Study(PROSPECTIVE).tasks
    assert not find_leaking_tasks(small_cohort, model)
    assert find_leaking_tasks(small_cohort, model, change=resample_last_measurements)
    monkeypatch.setattr(Cohort, "history", make_leaking_history(2 / 365))
    assert find_leaking_tasks(small_cohort, model) == {task.name for task in all_tasks}


@pytest.mark.parametrize(
    "name", [name for name in NAMES if "measurements" in load_model_settings(name)]
)
def test_measurements_before_the_cutoff_change_predictions(small_cohort, name):
    """A positive control: with the settings of the leak test, the models use measurements."""
    model = instantiate_built_in(name, epochs=5, max_epochs=3, measurements=["*"])
    windows, rows = (Window(0, 10),), np.arange(TRAIN_COUNT)
    model.fit(small_cohort.select_training_set(rows), Context((Query(0, *windows),)))
    changed = resample_last_measurements(small_cohort, np.zeros(len(small_cohort)))
    before, after = (model.predict(cohort.history(), windows) for cohort in (small_cohort, changed))
    assert not np.allclose(before, after, 1e-3, 0, True)


def test_future_data_does_not_leak_through_other_folds(small_cohort):
    assert not find_leaking_tasks(small_cohort, instantiate_built_in("cox"), KFold(3))


def make_leaking_history(years):
    """Return a faulty `Cohort.history` that includes records from `years` after the cut-off."""
    original_history = Cohort.history
    return lambda cohort, offset=0: replace(original_history(cohort, offset + years), offset=offset)


def score_diagnosis_count(history):
    return np.bincount(history.diagnoses.person, minlength=len(history)) / 100


def test_two_day_history_leak_is_detected(small_cohort, monkeypatch):
    model = Formula(score_diagnosis_count)
    assert find_leaking_tasks(small_cohort, model, protocols=ALL_PROTOCOLS) == {"rolling_10y"}
    monkeypatch.setattr(Cohort, "history", make_leaking_history(2 / 365))
    assert find_leaking_tasks(small_cohort, model) == {
        task.name for task in Study(PROSPECTIVE).tasks
    }


@cache
def make_noise_cohort():
    return mark_training_rows(noise(TRAIN_COUNT + 10_000), TRAIN_COUNT)


@cache
def compute_noise_aucs(config_key):
    """Return the AUCs of the configuration `config_key`, computed once for equivalent models."""
    name = next(name for name in NAMES if get_config_key(name) == config_key)
    # The libraries' fits take several times as long with the measurements' terms.
    measurements = [] if name in ADAPTER_NAMES else ["*"]
    model = instantiate_built_in(name, epochs=10, max_epochs=10, measurements=measurements)
    results = evaluate_on_cpu(
        make_noise_cohort(),
        {name: model},
        protocols=PROSPECTIVE,
        split=ColumnSplit(),
        metrics=AUC_ONLY,
    )
    return results.metrics


@cache
def get_config_key(name):
    """Return a key of the model's settings, except covariates and weights, which noise lacks."""
    settings = load_model_settings(name).items_ex(resolve=False)
    return str([item for item in settings if item[0] not in ("covariates", "weighted")])


@pytest.mark.parametrize("name", SCORE_NAMES)
def test_scores_decline_the_endpoints_of_noise(name):
    aucs = compute_noise_aucs(get_config_key(name))
    assert len(aucs) >= 20
    assert aucs["value"].isna().all()
    assert (aucs["note"] != "").all()


@pytest.mark.parametrize("name", [name for name in NAMES if name not in SCORE_NAMES])
def test_auc_on_noise_is_one_half(name):
    aucs = compute_noise_aucs(get_config_key(name))
    first_year = filter_rows(aucs, task="recruitment_1y")
    assert first_year["value"].count() == 20
    assert first_year["events"].mean() >= 300
    assert first_year["value"].mean() == pytest.approx(0.5, abs=NOISE_TOLERANCE)
    for task, task_aucs in aucs[aucs["task"] != "dynamic_median"].groupby("task"):
        standard_error = np.linalg.norm(task_aucs["se"]) / len(task_aucs)
        assert standard_error < 0.006, task
        assert task_aucs["value"].mean() == pytest.approx(0.5, abs=4 * standard_error + 1e-9), task


class BackdatedModel(RiskModel):
    """Advances the history's offset by one year, and predicts the same ages as before."""

    def __init__(self, model):
        self.model = model

    def fit(self, train, context):
        self.model.fit(train, context)

    def predict(self, history, windows):
        later = replace(history, offset=history.offset + 1)
        return self.model.predict(later, [Window(start - 1, stop - 1) for start, stop in windows])


def test_one_year_history_leak_inflates_paper_estimator_auc(monkeypatch):
    """A positive control: with the same epochs as the null test above, a leak is detected."""
    model = instantiate_built_in("aladynoulli_paper", epochs=10)
    monkeypatch.setattr(Cohort, "history", make_leaking_history(1))
    aucs = evaluate_on_cpu(
        make_noise_cohort(),
        {"leaking": BackdatedModel(model)},
        split=ColumnSplit(),
        metrics=AUC_ONLY,
    )
    assert aucs.metrics["value"].mean() > 0.5 + 2 * NOISE_TOLERANCE
