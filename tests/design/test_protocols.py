"""Every protocol on a 14-person cohort, with expected values derived from the definitions."""

import numpy as np
import pandas as pd
import pytest

from riskbench import Metrics, Study, UserError
from riskbench.cohorts.tables import from_tables
from riskbench.design import protocols, weights
from riskbench.design.splits import ColumnSplit
from tests.toy_models import (
    ALL_PROTOCOLS,
    Formula,
    collect_task_scores,
    evaluate_on_cpu,
    filter_rows,
    get_single_row,
    make_column_model,
    make_known_risk_cohort,
)

# At this age, (age + years) - age differs from years by a floating-point rounding error.
RECRUITMENT_AGE = 53.9
# The end of follow-up, and diagnoses, in years after recruitment. The endpoint is A or B, in women,
# and X excludes. H and G are only history.
FOLLOW_UP_BY_ID = {
    "healthy": (12, {"H": -0.25, "G": 3}),
    "day_0": (12, {"A": 0}),
    "last_month": (12, {"A": -0.05}),
    "old_b": (12, {"B": -3, "A": 0.5}),
    "month_6": (12, {"H": -0.1, "A": 0.5}),
    "year_1": (12, {"A": 1}),
    "year_10": (12, {"B": 10}),
    "dies": (2.5, {}),
    "dies_ill": (6, {"A": 6}),
    "leaves": (1, {}),
    "man": (12, {"A": 0.5}),
    "x_at_3": (12, {"X": 3, "A": 5.5}),
    "late_records": (12, {"A": 4.5}),
    "trainer": (12, {"A": 2, "T": -1}),
}


@pytest.fixture(scope="module")
def small_cohort():
    ids = np.array(list(FOLLOW_UP_BY_ID))
    people = {
        "id": ids,
        "sex": np.where(ids == "man", "male", "female"),
        "recruitment_age": RECRUITMENT_AGE,
        "start_age": np.where(ids == "late_records", RECRUITMENT_AGE + 2, 30),
        "end_age": [round(RECRUITMENT_AGE + end, 2) for end, _ in FOLLOW_UP_BY_ID.values()],
        "died": np.isin(ids, ["dies", "dies_ill"]),
        "split": np.where(ids == "trainer", "train", "test"),
        "prs_heart": np.linspace(-1, 1, len(ids)),
        "cause_of_death": np.where(ids == "dies", "accident", None),
    }
    diagnoses = [
        (name, code, round(RECRUITMENT_AGE + years, 2))
        for name, (_, codes) in FOLLOW_UP_BY_ID.items()
        for code, years in codes.items()
    ]
    endpoints = {"code": ["A", "B", "X"], "role": ["case", "case", "exclude"], "sex": "female"}
    return from_tables(
        pd.DataFrame(people),
        pd.DataFrame(diagnoses, columns=["id", "code", "age"]),
        pd.DataFrame({"endpoint": "heart", **endpoints}),
    )


def record_run(cohort, **settings):
    """Run all protocols; return the results, the spy model, and each task's outcomes by id."""
    spy, outcomes = Formula(lambda history: 0.1, learns=True), {}

    def collect_outcomes(sample, predictions):
        for task in Study(ALL_PROTOCOLS).tasks:
            at_risk = sample.select_risk_set(0, task.window)
            ids = cohort.people["id"].to_numpy()[at_risk.rows]
            outcomes[task.name] = pd.DataFrame(
                {"time": at_risk.time, "status": at_risk.status}, ids
            )

    results = evaluate_on_cpu(
        cohort,
        {"spy": spy},
        collect_outcomes,
        protocols=ALL_PROTOCOLS,
        split=ColumnSplit(),
        **settings,
    )
    return results, spy, outcomes


@pytest.fixture(scope="module")
def recorded_run(small_cohort):
    return record_run(small_cohort)


def format_events(events, people):
    ids, names = people["id"].to_numpy(), np.array(events.names, dtype=object)
    return set(ids[events.person] + ":" + names[events.kind])


FIRST_YEAR = "month_6 year_1", "healthy year_10 dies dies_ill leaves x_at_3"
DECADE = "month_6 year_1 year_10 dies_ill x_at_3", "healthy dies leaves"
SECOND_YEAR = "", "healthy year_10 dies dies_ill x_at_3"
SIXTH_YEAR = "dies_ill", "healthy year_10"
# Each task's horizon, its cases, and the non-cases in its risk set.
EXPECTED_RISK_SETS = {
    "recruitment_1y": (1, *FIRST_YEAR),
    "recruitment_10y": (10, *DECADE),
    "static_10y": (10, *DECADE),
    "rolling_10y": (10, *DECADE),
    "dynamic_0": (1, *FIRST_YEAR),
    "dynamic_1": (1, *SECOND_YEAR),
    "dynamic_2": (1, "", "healthy year_10 dies dies_ill x_at_3 late_records"),
    "dynamic_3": (1, "", "healthy year_10 dies_ill late_records"),
    "dynamic_4": (1, "late_records", "healthy year_10 dies_ill"),
    "dynamic_5": (1, *SIXTH_YEAR),
    "dynamic_6": (1, "", "healthy year_10"),
    "dynamic_9": (1, "year_10", "healthy"),
    "washout_1m_1y": (1, *FIRST_YEAR),
    "washout_6m_10y": (10, *DECADE),
    "washout_first_year": (9, "year_10 dies_ill x_at_3", "healthy dies"),
    "washout_2y_at_1": (1, *SECOND_YEAR),
    "washout_0y_at_5": (1, *SIXTH_YEAR),
    "washout_2y_at_5": (1, *SIXTH_YEAR),
}


@pytest.mark.parametrize("task", EXPECTED_RISK_SETS)
def test_risk_set_and_cases_match_definition(recorded_run, task):
    (results, _, outcomes), (horizon, cases, non_cases) = recorded_run, EXPECTED_RISK_SETS[task]
    task_outcomes = outcomes[task]
    assert set(task_outcomes.index) == {*cases.split(), *non_cases.split()}
    assert set(
        task_outcomes.index[(task_outcomes.status == 1) & (task_outcomes.time <= horizon)]
    ) == set(cases.split())
    auc = get_single_row(results.metrics, task=task, metric="auc")
    assert (auc.n, auc.events) == (len(task_outcomes), len(cases.split()))


def test_times_are_measured_from_window_start(recorded_run):
    assert recorded_run[2]["washout_first_year"].T.to_dict("list") == {
        "healthy": [11, 0],
        "year_10": [9, 1],
        "dies": [1.5, 2],
        "dies_ill": [5, 1],
        "x_at_3": [4.5, 1],
    }


AT_RECRUITMENT = "old_b:B healthy:H month_6:H last_month:A day_0:A"
AT_YEAR_1 = f"{AT_RECRUITMENT} old_b:A month_6:A man:A year_1:A"
EXPECTED_HISTORIES = {
    -1: "old_b:B",
    -0.5: "old_b:B",
    -0.25: "old_b:B healthy:H",
    -1 / 12: "old_b:B healthy:H month_6:H",
    0: AT_RECRUITMENT,
    1: AT_YEAR_1,
    3: f"{AT_YEAR_1} healthy:G x_at_3:X",
    9: f"{AT_YEAR_1} healthy:G x_at_3:X late_records:A x_at_3:A dies_ill:A",
}


@pytest.mark.parametrize("cutoff", EXPECTED_HISTORIES)
def test_history_contains_exactly_the_diagnoses_up_to_cutoff(recorded_run, cutoff):
    (history,) = [history for history, _ in recorded_run[1].calls if history.offset == cutoff]
    expected = set(EXPECTED_HISTORIES[cutoff].split())
    assert format_events(history.diagnoses, history.people) == expected
    assert set(history.diagnoses.names) == {entry[-1] for entry in expected}
    onsets = {f"{entry[:-2]}:heart" for entry in expected if entry[-1] in "AB"}
    assert format_events(history.onsets, history.people) == onsets


def test_outcomes_and_undeclared_columns_are_absent(recorded_run):
    visible_columns = {"id", "sex", "recruitment_age", "start_age", "prs_heart"}
    for history, _ in recorded_run[1].calls:
        assert set(vars(history)) == {"offset", "people", "diagnoses", "onsets", "measurements"}
        assert set(history.people.columns) == visible_columns
        assert (history.people["start_age"] <= history.age).all()
        # Omitting people who have died would leak their deaths to the model.
        assert set(history.people["id"]) == set(FOLLOW_UP_BY_ID) - {"trainer"}
    ((train, _),) = recorded_run[1].fits
    assert set(train.people.columns) == {*visible_columns, "end_age", "died"}
    assert format_events(train.diagnoses, train.people) == {"trainer:A", "trainer:T"}
    assert set(train.diagnoses.names) == {"A", "T"}


def test_all_protocols_need_one_predict_call_per_cutoff(recorded_run):
    windows_at = {history.offset: windows for history, windows in recorded_run[1].calls}
    assert len(recorded_run[1].calls) == 14
    assert sorted(windows_at) == [-1, -0.5, -0.25, -1 / 12, *range(10)]
    assert windows_at[-1] == [(2, 3)]
    assert windows_at[-0.25] == [(0.25, 1.25), (0.25, 10.25)]
    assert windows_at[0] == [(0, 1), (0, 10), (1, 2), (1, 10), (2, 3)]
    assert windows_at[7] == [(0, 1), (1, 2), (2, 3)]
    assert windows_at[9] == [(0, 1)]


class QueryEncoder(Formula):
    """Encodes the cut-off and window in the digits of its prediction."""

    def predict(self, history, windows):
        risks = [self.risk(history.offset, *window) for window in windows]
        return np.tile(risks, (len(history), 1, 1))


def test_each_task_uses_its_own_query(small_cohort):
    def encode_query(cutoff, start, stop):
        return (cutoff + 1) / 1e2 + start / 1e5 + stop / 1e8

    task_scores = collect_task_scores(
        small_cohort, QueryEncoder(encode_query), protocols=ALL_PROTOCOLS, split=ColumnSplit()
    )
    by_name = {task.name: score[0, 0] for task, score in task_scores.items()}
    expected_queries = {
        "recruitment_10y": (0, 0, 10),
        "static_10y": (0, 0, 1),
        "dynamic_4": (4, 0, 1),
        "washout_3m_10y": (-0.25, 0.25, 10.25),
        "washout_first_year": (0, 1, 10),
        "washout_2y_at_5": (3, 2, 3),
    }
    for task, query in expected_queries.items():
        assert by_name[task] == pytest.approx(encode_query(*query), rel=1e-12)


def test_rolling_compounds_yearly_risks_and_carries_the_last_forward(small_cohort):
    model = Formula(lambda history: (history.offset + 1) / 100)
    (score,) = collect_task_scores(
        small_cohort, model, protocols=[protocols.rolling()], split=ColumnSplit()
    ).values()
    score_by_id = dict(zip(small_cohort.people["id"], score[:, 0], strict=True))
    percents = {
        "healthy": range(1, 11),
        "month_6": range(1, 11),
        "dies": [1, 2, *[3] * 8],
        "dies_ill": [1, 2, 3, 4, 5, *[6] * 5],
        "leaves": [1] * 10,
    }
    for name, yearly in percents.items():
        assert score_by_id[name] == pytest.approx(1 - np.prod(1 - np.array(yearly) / 100))


def test_only_rolling_is_marked_not_prospective():
    results = evaluate_on_cpu(
        make_known_risk_cohort(weight=np.linspace(1, 2, 600), site=["a", "b"] * 300),
        {"a": make_column_model("risk"), "b": make_column_model("risk_blurred")},
        protocols=[protocols.static(), protocols.rolling(), protocols.dynamic(2)],
        metrics=Metrics(detailed=["static", "rolling"]),
        weights=weights.ColumnWeights(),
        strata=["site"],
    )
    marked = set()
    for name, table in results.tables.items():
        if "task" in table and len(table):
            is_marked = table["note"].str.contains("not prospective", na=False)
            assert is_marked.tolist() == (table["task"] == "rolling_10y").tolist()
            marked |= {name} if is_marked.any() else set()
    assert marked == {"metrics", "comparisons", "roc", "flow", "incidence", "heterogeneity"}


def test_rolling_declines_rank_only_models():
    model = Formula(lambda history: 10 * history.people["risk"].to_numpy() - 3, ranks_only=True)
    selected_protocols = [protocols.static(), protocols.rolling()]
    metrics = evaluate_on_cpu(
        make_known_risk_cohort(), {"m": model}, protocols=selected_protocols
    ).metrics
    assert get_single_row(metrics, task="static_10y").value > 0.7
    assert np.isnan(get_single_row(metrics, task="rolling_10y").value)
    assert "only ranks" in get_single_row(metrics, task="rolling_10y").note


def test_death_is_competing_or_censoring_by_setting(small_cohort, recorded_run):
    censored = record_run(small_cohort, death="censor")
    # Of 8, 2 are cases by year 1 and 1 is then censored. Of the other 5, 1 dies and 3 are cases.
    expected = {"compete": 2 / 8 + 6 / 8 * 3 / 5, "censor": 2 / 8 + 6 / 8 * 3 / 4}
    for death, (results, spy, outcomes) in {"compete": recorded_run, "censor": censored}.items():
        risk = get_single_row(results.metrics, task="recruitment_10y", metric="observed_risk")
        assert risk.value == pytest.approx(expected[death])
        status = outcomes["recruitment_10y"].status
        assert (status["dies"], status["dies_ill"]) == (2 if death == "compete" else 0, 1)
        assert spy.fits[0][1].death == death


def test_flow_counts_each_person_once(recorded_run):
    flow = recorded_run[0].flow
    steps = {
        task: dict(zip(task_flow.step, task_flow.people, strict=True))
        for task, task_flow in flow.groupby("task")
    }
    assert steps.pop("") == {"in the study": 14, "used for training only": 1}
    assert steps["dynamic_3"] == {
        "other sex": 1,
        "dead": 1,
        "not observed": 1,
        "records not yet started": 0,
        "already diagnosed": 5,
        "excluding code": 1,
        "scored": 4,
    }
    late_counts = {task: counts["records not yet started"] for task, counts in steps.items()}
    assert (late_counts["recruitment_10y"], late_counts["dynamic_1"], late_counts["dynamic_2"]) == (
        1,
        1,
        0,
    )
    assert len(steps) == 1 + 1 + 1 + 10 + 1 + 6 + 1 + 27
    for task, counts in steps.items():
        assert sum(counts.values()) == 13
        assert set(filter_rows(recorded_run[0].metrics, task=task)["n"]) == {counts["scored"]}


def test_first_year_washout_accepts_fractional_gap(small_cohort):
    half_year = [protocols.washout_first_year(gap=0.5)]
    results = evaluate_on_cpu(
        small_cohort, {"m": Formula(lambda _: 0.1)}, protocols=half_year, split=ColumnSplit()
    )
    auc = get_single_row(results.metrics, metric="auc")
    assert (auc.n, auc.events) == (7, 4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: protocols.recruitment(10), "horizons must be a list"),
        (lambda: protocols.recruitment([0]), "Each of horizons"),
        (lambda: protocols.dynamic(2.5), "must be an integer"),
        (lambda: protocols.washout_months([-1]), "Each of months"),
        (lambda: protocols.washout_first_year(gap=10), "shorter than horizon"),
        (lambda: protocols.washout_years(landmarks=[]), "must not be empty"),
    ],
)
def test_invalid_protocol_settings_are_rejected(build, message):
    with pytest.raises(UserError, match=message):
        build()
