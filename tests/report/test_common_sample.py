"""Rankings compare the same people and endpoints, in the terminal, the report and a comparison."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import PathPatch
from rich.console import Console
from sklearn.metrics import roc_auc_score

from riskbench import Metrics, Study, evaluate
from riskbench.cli.terminal import show_summary
from riskbench.csv_tables import write_csv
from riskbench.design import protocols
from riskbench.disclosure.settings import ReportSettings
from riskbench.metrics.censoring import CensoringWarning
from riskbench.report import RunMetadata, figures, ranking, write_report
from riskbench.report.across_runs import Comparison
from riskbench.report.comparison import compare_runs, load_comparison
from riskbench.report.page import Page
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.runs import ComparedRun, redact_runs
from riskbench.report.style import assign_styles
from riskbench.report.summary import add_summary_section
from riskbench.report.view import ReportView, compute_common_means
from riskbench.scoring.common_sample import label_samples, select_comparison_sets
from riskbench.scoring.overview import build_overview
from tests.report.inspection import extract_text
from tests.toy_models import filter_rows, get_single_row, make_column_model, make_onset_cohort

PEOPLE_COUNT, TASK = 3000, "recruitment_1y"
INDEX = np.arange(PEOPLE_COUNT)
#: The outcome is predictable for these people only, so any model has a higher AUC on them.
IS_PREDICTABLE = INDEX < 1500
PROTOCOLS = (
    protocols.recruitment([1]),
    protocols.dynamic(2),
    protocols.washout_years([0, 1], [1]),
)


@cache
def build_cohort():
    """Return the cohort, each model's risks, and the years to onset, which are uncensored."""
    random = np.random.default_rng(0)
    signal, noise = random.normal(size=(2, PEOPLE_COUNT))
    onset = random.exponential(1 / (0.15 * np.exp(1.5 * signal * IS_PREDICTABLE)))
    sharp, blurred = (1 / (1 + np.exp(2 - score)) for score in (signal, signal + 0.6 * noise))
    risks = {
        "full": sharp,
        "partial": np.where(IS_PREDICTABLE, blurred, np.nan),
        "odd": np.where(INDEX % 2, sharp, np.nan),
        "disjoint": np.where(IS_PREDICTABLE, np.nan, sharp),
        "nearly_full": np.where(INDEX < 5, np.nan, blurred),
    }
    return (
        make_onset_cohort(onset, **{f"risk_{name}": risk for name, risk in risks.items()}),
        risks,
        onset,
    )


@cache
def run_models(*names):
    cohort = build_cohort()[0]
    metrics = Metrics(full=("auc", "observed_risk", "mean_risk", "oe_ratio"))
    study = Study(PROTOCOLS, metrics=metrics, device="cpu")
    results = evaluate(cohort, {name: make_column_model(f"risk_{name}") for name in names}, study)
    config = {
        "models": {name: {"_target_": "tests.toy_models.Formula"} for name in names},
        "seed": 0,
    }
    return results.tables, RunMetadata.from_run(cohort, study, results, [], config)


def build_release(*names, hide_up_to=0):
    return RedactedResults.from_tables(*run_models(*names), ReportSettings(hide_up_to))


def compute_auc(model, is_included, year=0):
    """Return the AUC for the year after the landmark `year`, and its number of cases."""
    _, risks, onset = build_cohort()
    at_risk = is_included & (onset > year)
    is_case = onset[at_risk] <= year + 1
    return roc_auc_score(is_case, risks[model][at_risk]), is_case.sum()


def write_summary(results, output_directory):
    page = Page(output_directory, "")
    add_summary_section(page, ReportView.from_results(results), {})
    blocks = [block for block in page.sections[-1]["blocks"] if block["kind"] != "table"]
    return [text for block in blocks for text in block.get("texts", [block.get("text")])]


def summarize_run(*names):
    tables, _ = run_models(*names)
    return build_overview(tables["metrics"], "auc", tables["head_to_head"], tables["flow"])


def test_model_specific_samples_reverse_the_ranking():
    full, partial = compute_auc("full", INDEX >= 0), compute_auc("partial", IS_PREDICTABLE)
    assert full[0] < partial[0] < compute_auc("full", IS_PREDICTABLE)[0]


@pytest.mark.parametrize("model", ["full", "partial"])
def test_every_task_is_summarized_on_the_common_sample(model):
    summary = filter_rows(summarize_run("partial", "full"), model=model).set_index("task")
    aucs, case_counts = np.transpose([compute_auc(model, IS_PREDICTABLE, year) for year in (0, 1)])
    expected = {
        TASK: aucs[0],
        "dynamic_1": aucs[1],
        "washout_0y_at_1": aucs[1],
        "dynamic_pooled": np.average(aucs, weights=case_counts),
    }
    assert summary["mean"][list(expected)].to_dict() == pytest.approx(expected)
    assert set(summary["comparison_set"]) == {1}
    expected_events = build_cohort()[1][model][IS_PREDICTABLE].sum()
    assert summary["oe_ratio"][TASK] == pytest.approx(case_counts[0] / expected_events)


def test_equal_sample_sizes_do_not_imply_a_common_sample():
    summary = filter_rows(summarize_run("partial", "odd"), task=TASK)
    is_common = IS_PREDICTABLE & (INDEX % 2 == 1)
    assert list(summary["n_max"]) == [750, 750]
    assert list(summary["mean"]) == pytest.approx(
        [compute_auc(m, is_common)[0] for m in summary["model"]]
    )


def test_the_terminal_shows_the_common_sample_and_its_size(tmp_path):
    tables, metadata = run_models("partial", "full")
    for name, table in tables.items():
        write_csv(table, tmp_path / f"{name}.csv")
    console = Console(width=160, record=True)
    show_summary(console, tmp_path, metadata)
    expected = f"{TASK} full 1 1,500 {compute_auc('full', IS_PREDICTABLE)[0]:.3f}"
    assert expected in " ".join(console.export_text().split())
    show_summary(console, tmp_path, metadata, "full")
    expected = f"AUC compared with full: {TASK}: significantly lower for partial (-0."
    assert expected in " ".join(console.export_text().split())


@pytest.mark.parametrize("hide_up_to", [0, 20])
def test_the_report_ranks_on_the_common_sample(hide_up_to, tmp_path):
    verdicts = write_summary(build_release("partial", "full", hide_up_to=hide_up_to), tmp_path)
    assert len(verdicts) == 2
    for verdict in verdicts:
        assert "Compared with partial, the AUC is significantly higher for full" in verdict
    overview = filter_rows(pd.read_csv(tmp_path / "overview.csv"), task=TASK)
    expected = [compute_auc(model, IS_PREDICTABLE)[0] for model in ("partial", "full")]
    assert list(overview["mean"]) == pytest.approx(expected, abs=1e-4)
    assert overview["difference"].iloc[1] == pytest.approx(expected[1] - expected[0], abs=1e-4)
    assert list(overview["n_max"]) == [1500, 1500]
    full = get_single_row(pd.read_csv(tmp_path / "summary.csv"), task=TASK, model="full")
    assert full.mean == pytest.approx(compute_auc("full", IS_PREDICTABLE)[0], abs=1e-4)
    assert (full.n_min, full.first) == (1500, 1)


def test_figures_draw_the_common_sample():
    results = build_release("partial", "full")
    view = ReportView(results, assign_styles(results.models))
    expected = pytest.approx(compute_auc("full", IS_PREDICTABLE)[0])
    assert get_single_row(view.by_endpoint_samples, task=TASK, model="full").value == expected
    means = compute_common_means(view.select_protocol("dynamic", view.headline_samples), "start")
    assert get_single_row(means, model="full", start=0).value == expected


def test_models_with_no_people_in_common_are_not_ranked(tmp_path):
    verdict = write_summary(build_release("partial", "disjoint"), tmp_path)[0]
    assert "Not compared with partial, for lack of a common sample: disjoint" in verdict
    assert list(filter_rows(summarize_run("partial", "disjoint"), task=TASK)["comparison_set"]) == [
        1,
        2,
    ]


def test_a_stored_task_without_a_common_sample_is_not_ranked(tmp_path):
    results = build_release("partial", "full")
    tables = {
        **results.tables,
        "head_to_head": filter_rows(results.tables["head_to_head"], task=TASK),
    }
    write_summary(replace(results, tables=tables), tmp_path)
    pooled = filter_rows(pd.read_csv(tmp_path / "overview.csv"), task="dynamic_pooled")
    assert list(pooled["comparison_set"]) == [1, 2]


def test_a_ratio_on_a_common_sample_of_nearly_everyone_is_not_exported():
    def list_ratios(hide_up_to):
        results = build_release("full", "nearly_full", hide_up_to=hide_up_to)
        return list(
            filter_rows(results.tables["head_to_head"], task=TASK, metric="oe_ratio")["model"]
        )

    assert (list_ratios(0), list_ratios(20)) == (["full", "nearly_full"], [])


def build_runs(*jobs, hide_up_to=0):
    releases = (build_release(*names, hide_up_to=hide_up_to) for names in jobs)
    return [
        ComparedRun.from_results(str(number), results) for number, results in enumerate(releases)
    ]


def test_a_sweep_ranks_on_the_common_sample_of_its_job(tmp_path):
    runs = build_runs(("partial", "full"))
    display_table = compare_runs(tmp_path, runs, {})
    expected = f"full has the highest mean AUC, {compute_auc('full', IS_PREDICTABLE)[0]:.3f}"
    assert f"{expected} across 1 endpoint (n = 1,500)" in extract_text(tmp_path / "index.html")
    assert set(display_table["n"]) == {"1,500"}
    assert Comparison(load_comparison(tmp_path)[0], "auc").summary.equals(
        Comparison(runs, "auc").summary
    )


@pytest.mark.parametrize(
    ("jobs", "expected_sets"),
    [
        ((("partial",), ("full",)), [1, 2]),
        ((("partial",), ("odd",)), [1, 2]),
        ((("partial",), ("partial", "full")), [1, 1, 1]),
    ],
)
def test_jobs_are_ranked_together_only_on_the_same_people(jobs, expected_sets):
    summary = filter_rows(Comparison(build_runs(*jobs), "auc").summary, task=TASK)
    assert list(summary["comparison_set"]) == expected_sets


def test_only_the_first_common_sample_of_a_real_cohort_keeps_its_ratio():
    runs = redact_runs(build_runs(("full", "partial"), ("full", "odd"), hide_up_to=20))
    counts = [
        len(filter_rows(run.metrics, task=TASK, metric="oe_ratio", is_common=True)) for run in runs
    ]
    assert counts == [2, 0]


def test_a_comparison_set_has_the_same_endpoints():
    values = {"a": [0.6, 0.6, 0.9], "b": [0.7, 0.7, np.nan], "score": [0.95, np.nan, np.nan]}
    table = pd.DataFrame(values).assign(endpoint=list("xyz")).melt("endpoint", var_name="model")
    selected = select_comparison_sets(label_samples(table.assign(task="t", n=100, partial=False)))
    endpoints = selected.groupby(["comparison_set", "model"])["endpoint"].agg("".join)
    assert endpoints.to_dict() == {
        **{(1, model): "xy" for model in ("a", "b")},
        **{(2, model): "x" for model in values},
    }
    assert list(ranking.rank_models(filter_rows(selected, comparison_set=1)).index) == ["b", "a"]


def test_summaries_show_endpoint_labels_and_censoring_warnings(tmp_path):
    tables, metadata = run_models("partial", "full")
    warning, endpoint = CensoringWarning.EXTREME_WEIGHTS.value, tables["metrics"]["endpoint"][0]
    tables = {**tables, "metrics": tables["metrics"].assign(note=warning)}
    metadata = replace(metadata, endpoint_labels={endpoint: f"{endpoint} (subset)"})
    # An endpoint is named only if there are several sets, so one model gets another endpoint.
    other = filter_rows(tables["metrics"], model="full").assign(endpoint="other", n=PEOPLE_COUNT)
    for name, table in {**tables, "metrics": pd.concat([tables["metrics"], other])}.items():
        write_csv(table, tmp_path / f"{name}.csv")
    console = Console(width=160, record=True)
    show_summary(console, tmp_path, metadata)
    output = console.export_text()
    assert warning in output
    assert f"{endpoint} (subset)" in output
    write_report(tmp_path / "report", tables, metadata, ReportSettings())
    assert (
        warning
        in extract_text(tmp_path / "report/index.html").partition("Endpoints ranked first")[0]
    )


@pytest.mark.parametrize("has_common_curves", [True, False])
def test_decision_curves_are_overlaid_only_on_the_same_people(has_common_curves):
    results = build_release("partial", "full")
    tables = dict(results.tables)
    if not has_common_curves:
        del tables["head_to_head_decision"]
    view = ReportView.from_results(replace(results, tables=tables))
    texts = [text.get_text() for text in figures.draw_decision_curves(view).texts]
    assert (texts.count("ill"), "sample of partial" in texts) == (
        (1, False) if has_common_curves else (2, True)
    )
    _, risks, onset = build_cohort()
    is_included = IS_PREDICTABLE if has_common_curves else INDEX >= 0
    benefit = (risks["full"] >= 0.2) * ((onset <= 1) - 0.2) / 0.8
    point = get_single_row(figures.select_decision_points(view, TASK), model="full", threshold=0.2)
    assert point.net_benefit == pytest.approx(benefit[is_included].mean())


def test_calibration_plots_have_a_band_and_a_histogram_for_each_model():
    view = ReportView.from_results(build_release("partial", "full"))
    areas = figures.draw_calibration(view).findobj(PathPatch)
    assert len(areas) == 2
    for area in areas:
        band, histogram = area.get_path().to_polygons(closed_only=False)
        # Canvas coordinates increase downwards.
        assert band[:, 1].max() < histogram[:, 1].min() < histogram[:, 1].max()


def test_every_detailed_protocol_is_plotted():
    cohort = build_cohort()[0]
    metrics = Metrics(detailed=("recruitment", "washout_years"), full=("auc",))
    study = Study(PROTOCOLS, metrics=metrics, device="cpu")
    results = evaluate(cohort, {"full": make_column_model("risk_full")}, study)
    metadata = RunMetadata.from_run(cohort, study, results, [], {})
    redacted = RedactedResults.from_tables(results.tables, metadata, ReportSettings())
    view = ReportView.from_results(redacted)
    assert view.curve_tasks == [TASK, "washout_0y_at_1", "washout_1y_at_1"]
    assert all(figures.draw_calibration(view, task) for task in view.curve_tasks)
