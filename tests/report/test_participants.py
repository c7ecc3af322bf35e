"""Table 1 by outcome, and the flow diagram's sample of each model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench.data.measurements import Measurements
from riskbench.design import protocols
from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.settings import ReportSettings
from riskbench.report.baseline_table import format_characteristics, select_split_endpoints
from riskbench.report.characteristics import redact_characteristics, summarize_characteristics
from riskbench.report.flow_diagram import draw_flow_diagram
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.view import ReportView
from tests.report import planted
from tests.toy_models import filter_rows, get_single_row, make_onset_cohort

(TASK,) = protocols.recruitment([5]).tasks


def build_cohort(event_count, no_event_count, prevalent_count, **columns):
    """Return a cohort whose people have an event by 5 years, none, or a prevalent diagnosis."""
    onset = np.repeat([2, 7, -1], [event_count, no_event_count, prevalent_count])
    return make_onset_cohort(onset, **columns)


def tabulate_cohort(cohort, hide_up_to):
    summaries = summarize_characteristics(cohort, [], TASK)
    return redact_characteristics(summaries, DisclosureRule(hide_up_to))


def build_view(hide_up_to, **selection):
    results = RedactedResults.from_tables(*planted.compute_results(), ReportSettings(hide_up_to))
    return ReportView.from_results(results, **selection)


@pytest.mark.parametrize("seed", range(3))
def test_statistics_by_outcome_equal_those_of_pandas(seed):
    random, size = np.random.default_rng(seed), 300
    onset, end = random.uniform(-1, 9, size), random.uniform(1, 9, size)
    people = pd.DataFrame({"risk_x": random.normal(size=size).round(3)})
    people["risk_level"] = random.choice(list("abc"), size)
    people = people.mask(random.uniform(size=people.shape) < 0.2)
    table = tabulate_cohort(make_onset_cohort(onset, end, **people), 0)
    outcomes = np.select(
        [onset <= 0, onset <= np.minimum(end, 5)], ["not at risk", "event"], "no event"
    )
    for outcome, members in [("", people), *people.groupby(outcomes)]:
        row = get_single_row(table, variable="risk_x", outcome=outcome)
        expected = members["risk_x"].quantile([0.25, 0.5, 0.75])
        assert [row.q1, row.median, row.q3] == pytest.approx(list(expected))
        assert row.missing == members["risk_x"].isna().sum()
        assert not outcome or row.n == len(members)
        rows = filter_rows(table, variable="risk_level", outcome=outcome).set_index("level")
        assert rows["people"].to_dict() == members["risk_level"].value_counts().to_dict()
        assert set(rows["missing"]) == {members["risk_level"].isna().sum()}


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((20, 200, 50), {}),
        ((200, 20, 50), {}),
        ((21, 42, 20), {"event": 0, "no event": 1}),
        ((83, 84, 41), {"event": 1, "no event": 3, "not at risk": 0}),
    ],
)
def test_small_groups_and_their_quartiles_are_suppressed(sizes, expected):
    table = tabulate_cohort(build_cohort(*sizes, risk_x=np.arange(sum(sizes)) / 7), 20)
    groups = table[(table["outcome"] != "") & (table["variable"] == "risk_x")].set_index("outcome")
    assert groups[["q1", "median", "q3"]].count(axis="columns").to_dict() == expected
    assert groups[["mean", "sd"]].isna().all(axis=None)
    assert (table[["people", "missing", "n"]].fillna(0) % 25 == 0).all(axis=None)


def test_a_small_total_is_not_attributed_to_a_group():
    index = np.arange(404)
    columns = {
        "risk_x": np.where(index < 400, index, np.nan),
        "risk_flag": index >= 401,
        "risk_site": np.where(index >= 402, "Faroe", "Oslo"),
    }
    table = tabulate_cohort(build_cohort(200, 200, 4, **columns), 20)
    assert set(table["outcome"]) == {"", "event", "no event"}
    assert filter_rows(table, variable="risk_x")["missing"].isna().all()
    assert (
        list(filter_rows(table, variable="risk_flag", level="yes")["people"].isna()) == [True] * 3
    )
    sites = filter_rows(table, variable="risk_site")
    assert (
        set(sites.dropna(subset="people")["level"]) == set(sites["level"]) - {"(other)"} == {"Oslo"}
    )


def test_the_latest_measurement_at_recruitment_is_summarized():
    person = np.tile(np.arange(100), 3)
    ages, values = np.repeat([40.0, 49.0, 51.0], 100), np.repeat([1.0, 2.0, 3.0], 100)
    entries = np.column_stack([person, np.zeros(300), ages, values])
    # The second measurement is rare, and the third is taken only after recruitment.
    entries = np.vstack([entries[entries[:, 0] >= 10], [0, 1, 45, 9], [0, 2, 55, 9]])
    person, kind = entries[:, :2].astype(int).T
    measurements = Measurements.from_entries(
        100, ["ldl", "viral_load", "later"], person, kind, *entries[:, 2:].T
    )
    cohort = replace(build_cohort(50, 50, 0), measurements=measurements)
    table = tabulate_cohort(cohort, 0)
    row = get_single_row(table, variable="ldl:latest", outcome="event")
    assert (row.median, row.missing) == (2, 10)
    for hide_up_to, expected in {0: ["ldl", "viral_load"], 20: ["ldl"]}.items():
        variables = tabulate_cohort(cohort, hide_up_to)["variable"].unique()
        assert [name[:-7] for name in variables if name.endswith(":latest")] == expected


def test_table_1_is_split_by_a_selected_endpoint():
    assert select_split_endpoints(build_view(20)) == ["common"]
    view = build_view(0, endpoints=["early"])
    assert select_split_endpoints(view) == ["early"]
    events = get_single_row(view.headline, model="sharp", task="recruitment_10y").events
    table = format_characteristics(view, "early").set_index("Characteristic")
    assert list(table.columns[1:]) == [
        "Overall (n=1,507)",
        f"Event (n={events})",
        f"No event (n={1507 - events:,})",
    ]
    assert list(table.loc["Age at recruitment (years)"])[1:] == ["50 (50 to 50)"] * 3


@pytest.mark.parametrize(
    ("hide_up_to", "excluded", "reason"), [(0, "6", "6"), (20, "fewer than 25", "20 or fewer")]
)
def test_the_flow_diagram_shows_whom_a_model_excludes(hide_up_to, excluded, reason):
    figure = draw_flow_diagram(build_view(hide_up_to, endpoints=["common"]))
    lines = [text.get_text() for text in figure.texts]
    start = lines.index("blurred, sharp")
    assert lines[start + 1 : start + 3] == ["Analysed: everyone at risk", "gaps"]
    assert f"Excluded for lack of a prediction: {excluded}" in lines[start + 3 :]
    assert lines[-1] == f"− no measurement: {reason}"
