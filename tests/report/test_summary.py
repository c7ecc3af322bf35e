"""The statements of a report's Summary section, on cohorts with known true risks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from riskbench import Metrics, Study, evaluate
from riskbench.design import protocols
from riskbench.disclosure.settings import ReportSettings
from riskbench.report import RunMetadata, figures
from riskbench.report.page import Page
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.stratum_comparison import compare_within_strata
from riskbench.report.summary import add_summary_section
from riskbench.report.view import ReportView
from tests.toy_models import filter_rows, make_column_model, make_known_risk_cohort

PERSON_COUNT = 6000
GROUP = np.select(
    [np.arange(PERSON_COUNT) < end for end in (30, 2000, 4000)],
    ["few", "superior", "inferior"],
    "tied",
)


def build_view(columns, config=None, attributes=None, reference=None, **study):
    """Return the report view of models that predict the people `columns`, by model name.

    The column `risk` is the true risk. `attributes` are set on the models, by model name.
    """
    cohort = make_known_risk_cohort(PERSON_COUNT)
    true_risk, blurred = cohort.people["risk"], cohort.people["risk_blurred"]
    cohort = make_known_risk_cohort(
        PERSON_COUNT,
        ancestry=GROUP,
        risk_ours=np.where(GROUP == "inferior", true_risk, blurred),
        risk_mine=np.where(GROUP == "superior", true_risk, blurred),
    )
    study = Study([protocols.recruitment([1])], metrics=Metrics(full=("auc",)), **study)
    models = {name: make_column_model(column) for name, column in columns.items()}
    for name, values in (attributes or {}).items():
        vars(models[name]).update(values)
    results = evaluate(cohort, models, study)
    metadata = replace(
        RunMetadata.from_run(cohort, study, results, [], config or {}), simulated=True
    )
    redacted = RedactedResults.from_tables(
        results.tables, metadata, ReportSettings(reference=reference)
    )
    return ReportView.from_results(redacted)


def render_summary(view, directory):
    page = Page(directory, "")
    add_summary_section(page, view, compare_within_strata(view))
    blocks = [block for block in page.sections[-1]["blocks"] if block["kind"] != "table"]
    return [text for block in blocks for text in block.get("texts", [block.get("text", "")])]


def read_opening_table(view, directory):
    page = Page(directory, "")
    add_summary_section(page, view, {})
    block = page.sections[-1]["blocks"][0]
    return pd.DataFrame(block["rows"], columns=block["headers"])


def replace_tables(view, **tables):
    results = replace(view.results, tables={**view.results.tables, **tables})
    return ReportView.from_results(results)


def test_a_mean_over_endpoints_with_few_cases_is_called_imprecise(tmp_path):
    view = build_view({"only": "risk"})
    assert "imprecise" not in " ".join(render_summary(view, tmp_path))
    metrics = pd.concat([view["metrics"], view["metrics"].assign(endpoint="rare", events=2)])
    results = replace(view.results, tables={**view.results.tables, "metrics": metrics})
    assert (
        "fewer than 10 cases for 1 of the endpoints"
        in render_summary(ReportView(results, view.styles), tmp_path)[0]
    )


def test_models_are_compared_with_aladynoulli_within_strata(tmp_path):
    columns = {"cox": "risk_blurred", "mine": "risk_mine", "renamed": "risk_ours"}
    attributes = {"renamed": {"published_name": "aladynoulli"}}
    view = build_view(columns, attributes=attributes, strata=["ancestry"])
    comparison = compare_within_strata(view)["ancestry"]
    verdicts = filter_rows(comparison.verdicts, model="mine", reference="renamed")
    assert dict(zip(verdicts["group"], verdicts["verdict"], strict=True)) == {
        "superior": "better",
        "inferior": "worse",
        "tied": "no significant difference",
        "few": "too few cases",
    }
    tested = filter_rows(comparison.differences, model="mine").query("group != 'few'")
    p = 2 * norm.sf((tested["value"] / tested["se"]).abs().fillna(0))
    assert list(tested["p_holm"]) == pytest.approx(multipletests(p, method="holm")[1], 1e-9, 0)
    sentence = next(text for text in render_summary(view, tmp_path) if text.startswith("mine:"))
    assert "significantly higher in Superior (+0." in sentence
    assert "significantly lower in Inferior (-0." in sentence


@pytest.mark.parametrize(("p_value", "has_verdicts"), [(0.004, True), (0.4, False)])
def test_stratum_verdicts_need_significant_heterogeneity(p_value, has_verdicts, tmp_path):
    view = build_view({"a": "risk_mine", "b": "risk_ours"}, reference="b", strata=["ancestry"])
    # Only the first row tests the difference from the reference.
    tests = pd.DataFrame({"model": "a", "reference": ["b", "", "c"], "p_value": [p_value, 0, 0]})
    tests = tests.assign(task="recruitment_1y", endpoint="ill", variable="ancestry", metric="auc")
    view = replace_tables(view, heterogeneity=tests)
    sentence = " ".join(render_summary(view, tmp_path)[1:])
    assert f"(p = {p_value:.3f})" in sentence
    assert ("higher in Superior" in sentence) == ("varies" in sentence) == has_verdicts


def test_strata_keep_the_order_of_their_levels():
    view = build_view({"a": "risk_mine", "b": "risk_ours"}, strata=["ancestry"])
    names = {"inferior": "<9", "superior": "9 to <10", "tied": "10+"}
    names = {f"ancestry={level}": f"ancestry={name}" for level, name in names.items()}
    tables = {name: view[name].replace({"stratum": names}) for name in ("metrics", "comparisons")}
    view = replace_tables(view, **{**tables, "comparisons": tables["comparisons"][::-1]})
    expected = ["<9", "9 to <10", "10+"]
    assert list(compare_within_strata(view)["ancestry"].verdicts["group"]) == ["few", *expected]
    for draw in (figures.draw_subgroups, figures.draw_subgroup_differences):
        texts = [text.get_text() for text in draw(view, "ancestry").texts]
        assert texts[:4] == [*expected, "Overall"]


@pytest.mark.parametrize("order", [("good", "poor"), ("poor", "good")])
def test_the_default_reference_is_the_first_model_whatever_its_results(order):
    columns = {"good": "risk", "poor": "risk_blurred"}
    assert build_view({name: columns[name] for name in order}).reference == order[0]


def test_the_opening_table_compares_each_model_with_the_reference(tmp_path):
    view = build_view({"good": "risk", "cox": "risk_blurred"}, reference="cox")
    cohort = make_known_risk_cohort(PERSON_COUNT)
    is_case = cohort.onsets.ages_at("ill") <= 51
    good, poor = (roc_auc_score(is_case, cohort.people[name]) for name in ("risk", "risk_blurred"))
    table = read_opening_table(view, tmp_path)
    assert list(table["Model"]) == ["Cox", "good"]
    assert [cell[:7] for cell in table["AUC (95% CI)"]] == [f"{poor:.3f} (", f"{good:.3f} ("]
    reference_cell, difference = table["Difference from Cox (95% CI)"]
    assert (reference_cell, difference[:8]) == ("Reference", f"{good - poor:+.3f} (")
    assert list(table["n"]) == ["6,000", "6,000"]
    assert list(table["Events"]) == [f"{is_case.sum():,}"] * 2
    assert render_summary(view, tmp_path) == [
        "1-year risk. Compared with Cox, the AUC is significantly higher for good "
        f"({good - poor:+.3f})."
    ]


def test_oracle_is_reported_but_not_ranked(tmp_path):
    columns = {"truth": "risk", "good": "risk_mine", "poor": "risk_blurred"}
    config = {"models": {"truth": {"_target_": "my_models.Oracle"}}}
    verdict = render_summary(build_view(columns, config), tmp_path)[0]
    assert "truth ranks first, and discriminates better" in verdict
    attributes = {"truth": {"knows_true_risks": True}}
    view = build_view(columns, attributes=attributes)
    assert view.reference == "good"
    assert "truth" not in render_summary(view, tmp_path)[0]
    assert "truth (upper bound)" in set(read_opening_table(view, tmp_path)["Model"])
    assert list(pd.read_csv(tmp_path / "leaders.csv")["model"]) == ["good"]
    assert build_view({"truth": "risk"}, None, attributes).reference == "truth"


@pytest.mark.parametrize(
    ("reference", "expected_rows", "expected_verdict"),
    [
        (
            None,
            [["3 endpoints", "good"], ["", "poor"], ["ill", "good"], ["", "score"]],
            "higher for score (+0.",
        ),
        ("score", [["ill", "score"], ["", "good"], ["", "poor"]], "lower for good (-0."),
    ],
)
def test_a_score_is_compared_on_its_own_endpoint(
    reference, expected_rows, expected_verdict, tmp_path
):
    columns = {"good": "risk_mine", "poor": "risk_blurred", "score": "risk"}
    view, tables = build_view(columns, reference=reference), {}
    for name in ("metrics", "comparisons"):
        general_models = view[name][~view[name].isin(["score"]).any(axis="columns")]
        added_endpoints = [general_models.assign(endpoint=endpoint) for endpoint in "xy"]
        tables[name] = pd.concat([view[name], *added_endpoints], ignore_index=True)
    view = replace_tables(view, **tables)
    table = read_opening_table(view, tmp_path)
    assert table[["Endpoint", "Model"]].to_numpy().tolist() == expected_rows
    assert expected_verdict in render_summary(view, tmp_path)[0]


def test_an_endpoint_without_an_interval_widens_that_of_the_mean(tmp_path):
    view = build_view({"only": "risk"})
    rare = view["metrics"].assign(endpoint="rare", events=1, value=0.9, lower=np.nan, upper=np.nan)
    (row,) = view.headline.itertuples()
    view = replace_tables(view, metrics=pd.concat([view["metrics"], rare], ignore_index=True))
    expected = f"{(row.value + 0.9) / 2:.3f} ({row.lower / 2:.3f} to {(row.upper + 1) / 2:.3f})"
    assert list(read_opening_table(view, tmp_path)["Mean AUC (95% CI)"]) == [expected]


def test_a_value_from_one_case_is_not_drawn():
    view = build_view({"good": "risk", "poor": "risk_blurred"})
    table = view.headline.assign(lower=np.nan, upper=np.nan, events=[1, 500])
    assert list(view.build_forest_plot(table, view.tasks).plotted_rows["events"]) == [500]
